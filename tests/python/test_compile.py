"""`compile`, frozen and not: a compiled function gives what the function would, whatever has become of its tensors."""

import collections
import functools
import gc
import resource
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
from compile_inputs import normal, own
from numpy.testing import assert_allclose, assert_array_equal

import tenslet as tl


@pytest.fixture(params=["deferred", "frozen"])
def compile(request):
    return functools.partial(tl.compile, frozen=request.param == "frozen")


def test_nested_arguments_and_results(compile):
    Pair = collections.namedtuple("Pair", "low high")

    @compile(strict=True)
    def fast(items, *, scale):
        return {"pair": Pair(items[0] * scale, items[1]["y"] + 1), "count": len(items), "none": None}

    for scale in [2, 2.5, 2, True]:
        result = fast([tl.arange(3), {"y": tl.arange(2)}], scale=scale)
        assert_array_equal(result["pair"].low, np.arange(3) * scale)
        assert result["pair"].low.dtype == (tl.arange(3) * scale).dtype
        assert (result["pair"].high.tolist(), result["count"], result["none"]) == ([1, 2], 2, None)


def test_the_sign_of_a_zero_argument_counts(compile):
    fast = compile(lambda x, y: tl.copysign(x, y))
    assert [fast(tl.ones(1), zero).item() for zero in (0.0, -0.0)] == [1, -1]


def test_results_are_the_callers_own(compile):
    constant = tl.ones(3)
    fast = compile(lambda x: (x, constant, tl.zeros(2), (y := x + 1), y[:]), strict=True)
    x = tl.zeros(3)
    for _ in range(2):
        results = fast(x)
        assert [each.tolist() for each in results] == [[0] * 3, [1] * 3, [0] * 2, [1] * 3, [1] * 3]
        for each in results:
            each += 5
        assert results[4].tolist() == [6] * 3


@pytest.mark.parametrize("size", [4, 100])
@pytest.mark.parametrize("change", ["in place", "through numpy", "shared from the start", "rebound"])
def test_changed_weights_are_seen(compile, change, size):
    array, x = normal(size, size), normal(3, size)
    weights = [tl.asarray(array) if change == "shared from the start" else own(array)]
    fast = compile(lambda x: x @ (weights[0].T * 2), strict=True)
    for _ in range(3):
        assert_allclose(fast(x), x @ (array.T * 2), rtol=1e-4, atol=1e-4)
        array += 1
        if change == "in place":
            weights[0] += 1
        elif change == "through numpy":
            np.asarray(weights[0])[...] += 1
        elif change == "rebound":
            weights[0] = own(array)


def test_a_captured_number_that_is_read_is_watched(compile):
    factor = tl.ones(())
    fast = compile(lambda x: x * factor.item(), strict=True)
    assert fast(tl.ones(1)).item() == 1
    factor += 1
    assert fast(tl.ones(1)).item() == 2


def test_shapes_that_depend_on_data(compile):
    fast = compile(lambda x: x[x > 0] * 2)
    for _ in range(40):
        x = normal(30)
        assert_array_equal(fast(x), x[x > 0] * 2)


def test_writes_to_temporaries(compile):
    def function(x):
        y = x * 2
        row = y[0]
        before = row + 0
        y += 1
        y *= x[0]
        constant = tl.zeros(3)
        constant[1] = 5
        return y + constant, row, before

    fast = compile(function, strict=True)
    for _ in range(2):
        x = own(normal(2, 3))
        for got, expected in zip(fast(x), function(x), strict=True):
            assert_array_equal(got, expected)


def write_input(x):
    x += 1
    return x * 2


def write_part(x):
    y = x * 2
    y[0] = 7
    return y


def write_into_constant(x):
    total = tl.zeros(3)
    total += x
    return total


def swallow_the_error(x):
    try:
        return x * float(x[0])
    except Exception:
        return x


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (write_input, "writes to an input"),
        (write_part, "writes to part of a traced tensor"),
        (write_into_constant, "writes a traced value into a constant"),
        (lambda x: x * x[0].item(), "reads a floating value"),
        (swallow_the_error, "reads a floating value"),
        (lambda x: tl.asarray(np.asarray(x) * 2), "looks at the memory"),
        (lambda x: x * len(str(x)), "looks at the memory"),
        (lambda x: x + tl.rand(3), "draws random numbers"),
    ],
)
def test_what_cannot_be_traced_runs_eagerly(compile, function, reason):
    fast = compile(function)
    for seed in range(3):
        array = normal(3)
        first, second = own(array), own(array)
        tl.manual_seed(seed)
        got = fast(first)
        tl.manual_seed(seed)
        assert_array_equal(got, function(second))
        assert_array_equal(first, second)
    with pytest.raises(tl.ArgumentError, match=reason):
        compile(function, strict=True)(tl.ones(3))


def write_used_constant(x):
    constant = tl.ones(3)
    y = x + constant
    constant += 1
    return y * constant


@pytest.mark.parametrize("function", [write_used_constant, lambda x: x.as_strided((2,), (1,), 1) * 2])
def test_what_only_a_frozen_function_cannot_trace(compile, function):
    fast = compile(function)
    for _ in range(3):
        x = own(normal(3))
        assert_array_equal(fast(x), function(x))


def test_an_embedding_of_random_ids_has_one_plan(compile):
    table = tl.nn.Embedding(30_000, 8)
    fast, weight = compile(table, strict=True), np.asarray(table.weight.detach().copy())
    with tl.no_grad():
        for ids in np.random.default_rng(0).integers(0, 30_000, (40, 2, 5)):
            assert_array_equal(fast(own(ids)), weight[ids])
        for bad in (-1, 30_000):
            with pytest.raises(IndexError, match=str(bad)):
                fast(tl.full((2, 5), bad))
        assert fast.ops(own(ids))[-1] == "gather"
    assert fast.plan_count == 1


def test_captured_state_is_written_once_a_call(compile):
    count = tl.zeros(())
    state = {}

    def counting(x):
        count[...] = count + 1
        return x * count

    def starting_its_own_count(x):
        state.setdefault("count", tl.zeros(()))
        state["count"] += 1
        return x * state["count"]

    def rebinding(x):
        state["step"] = state.get("step", tl.zeros(())) + 1
        return x * state["step"]

    for function in (counting, starting_its_own_count, rebinding):
        fast = compile(function)
        assert [fast(tl.ones(1)).item() for _ in range(12)] == list(range(1, 13))


def test_gradients_run_eagerly(compile):
    weight = tl.full(3, 2.0)
    fast = compile(lambda x: (x * weight).sum())
    x = tl.ones(3)
    fast(x)
    weight.requires_grad = True
    fast(x).backward()
    x.requires_grad = True
    fast(x).backward()
    assert (x.grad.tolist(), weight.grad.tolist()) == ([2] * 3, [2] * 3)
    with tl.no_grad():
        assert fast.ops(x) == ["multiply", "sum"]


def test_errors_are_the_functions_own(compile):
    table = tl.arange(5)
    fast = compile(lambda index: table[index], strict=True)
    assert fast(tl.asarray([4])).tolist() == [4]
    with pytest.raises(IndexError, match="7"):
        fast(tl.asarray([7]))
    with pytest.raises(tl.ShapeError, match="matmul"):
        compile(lambda x: x @ x)(tl.ones((2, 3)))
    with pytest.raises(ZeroDivisionError):
        compile(lambda x: 1 / 0)(tl.ones(1))
    assert fast(tl.asarray([2])).tolist() == [2]


def test_arguments_that_may_change_unseen_run_eagerly(compile):
    class Settings:
        scale = 1

    fast, settings = compile(lambda x, settings: x * settings.scale), Settings()
    for settings.scale in (1, 2):
        assert fast(tl.ones(1), settings).item() == settings.scale


def test_nesting_and_methods(compile):
    inner = compile(tl.exp)

    class Net(tl.nn.Module):
        @compile
        def forward(self, x):
            return inner(x) + 1

    assert_allclose(Net()(tl.zeros(2)), [2, 2])
    assert compile(lambda x: inner(x) + 1).ops(tl.zeros(2)) == ["elementwise_chain"]


def test_a_preferred_kernel_runs(compile):
    fast, x = compile(lambda x: tl.sum(x, axis=0), strict=True), normal(50, 7)
    fast(x)
    tl.KernelRegistry.global_().prefer("reference")
    try:
        assert_array_equal(fast(x), tl.sum(tl.asarray(x), axis=0))
    finally:
        tl.KernelRegistry.global_().prefer("")


def test_threads_share_a_function(compile):
    array = normal(200, 200)
    weight = own(array)
    fast = compile(lambda x: tl.relu(x @ weight), max_plans=3, strict=True)
    inputs = [normal(rows, 200) for rows in range(1, 6)]
    errors = []

    def work():
        for x in inputs * 10:
            errors.append(np.abs(np.asarray(fast(x)) - np.maximum(x @ array, 0)).max())

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(errors) == 200
    assert max(errors) < 1e-3


def test_a_plan_keeps_no_input_alive(compile):
    x = normal(4)
    alive = weakref.ref(x)
    fast = compile(lambda x: x + 1)
    fast(x)
    del x
    gc.collect()
    assert alive() is None


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def test_memory_stays_flat_at_changing_shapes(compile):
    weight, table = own(normal(128, 128)), own(normal(512, 128))
    fast = compile(lambda x: tl.tanh((x + tl.exp(table[: len(x)])) @ weight), max_plans=8, strict=True)
    sizes = []
    for call in range(3000):
        fast(tl.ones((1 + call * 7 % 500, 128)))
        if call % 1000 == 999:
            sizes.append(resident_bytes())
    # Keeping every plan's constants would add 128 MB each time.
    assert sizes[-1] - sizes[0] < 8 << 20


def test_a_long_function_compiles(compile):
    def function(x):
        for _ in range(10_000):
            x = -tl.flip(x + 1)
        return x

    assert compile(function, strict=True)(tl.arange(3)).tolist() == [0, 1, 2]


def test_changes_to_arguments_reach_the_caller(compile):
    @compile
    def step(x, cache):
        cache["total"] = cache["total"] + x
        return cache["total"] * 1

    cache = {"total": tl.zeros(())}
    assert [step(tl.ones(()), cache).item() for _ in range(3)] == [1, 2, 3]


def test_gradients_are_never_taken_for_constants(compile):
    parameter = tl.nn.Parameter(tl.ones(1))
    optimizer = tl.optim.SGD([parameter], lr=0.5)
    clear, step = compile(optimizer.zero_grad), compile(optimizer.step)
    step()
    for _ in range(3):
        clear()
        parameter.sum().backward()
        step()
    assert parameter.item() == -0.5


def test_several_functions_see_a_tensor_dropped(compile):
    weights = [tl.ones(1)]
    functions = compile(lambda x: x * weights[0]), compile(lambda x: x + weights[0])
    assert [function(tl.ones(1)).item() for function in functions] == [1, 2]
    weights[0] = tl.full(1, 5.0)
    assert [function(tl.ones(1)).item() for function in functions] == [5, 6]


def test_an_array_that_the_function_rewrites(compile):
    def function(x):
        scratch = np.zeros(2, np.float32)
        for value in (0, 3, 0):
            scratch[:] = value
            x = x + scratch
        return x

    assert compile(function)(tl.ones(2)).tolist() == [4, 4]


def test_what_tells_calls_apart(compile):
    class Scale:
        factor = 1

        @compile
        def __call__(self, x):
            return x * self.factor

    scale, x = Scale(), tl.ones((), dtype=tl.int64)
    for scale.factor in (1, 3):
        assert scale(x).item() == scale.factor
    same = compile(lambda x, y: x * (2 if x is y else 3))
    assert (same(x, x).item(), same(x, x + 0).item()) == (2, 3)
    by_key = compile(lambda x, table: x * next(iter(table)))
    assert (by_key(x, {1: 0}).dtype, by_key(x, {1.0: 0}).dtype) == (tl.int64, tl.float32)


def test_a_function_may_handle_an_error_of_its_data(compile):
    @compile
    def pick(index):
        try:
            return tl.arange(3)[index]
        except IndexError:
            return -index

    assert [pick(tl.asarray([index])).item() for index in (2, 7, 1)] == [2, -7, 1]


def test_tracing_backs_off_while_weights_keep_changing(compile):
    weight = tl.zeros(())
    fast = compile(lambda x: x + weight)
    for count in range(1, 20):
        weight += 1
        assert fast(tl.zeros(())).item() == count
    assert fast.ops(tl.zeros(())) == ["add"]
