"""By default a compiled function runs in every call, once, and gives what it would give without `compile`."""

import dataclasses
import itertools
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from compile_inputs import normal, own
from numpy.testing import assert_allclose, assert_array_equal

import tenslet as tl

# Whatever the function depends on.


def test_a_changed_number_is_seen_and_becomes_an_input():
    settings = types.SimpleNamespace(scale=2.0)
    fast = tl.compile(lambda x: x * settings.scale + 2.0, strict=True)
    for settings.scale in [2.0, 2.0, 3.0, 2.0, *np.linspace(4, 5, 100).tolist()]:
        assert_array_equal(fast(tl.ones(2)), np.float32([settings.scale] * 2) + 2)
    assert fast.plan_count == 1


def test_a_changed_option_of_a_module_is_seen():
    class Sampler(tl.nn.Module):
        def __init__(self):
            super().__init__()
            self.config = types.SimpleNamespace(temperature=1.0, axis=0)

        def forward(self, x):
            return tl.softmax(x / self.config.temperature, self.config.axis)

    sampler, x = Sampler(), normal(3, 4)
    fast = tl.compile(sampler, strict=True)
    for sampler.config.temperature, sampler.config.axis in [(1.0, 0), (0.5, 0), (0.5, 1), (2.0, 0)]:
        powers = np.exp(x / sampler.config.temperature)
        assert_allclose(fast(x), powers / powers.sum(sampler.config.axis, keepdims=True), rtol=1e-5)


def test_numpys_draws_are_new_in_each_call():
    rng, twin = np.random.default_rng(0), np.random.default_rng(0)
    fast = tl.compile(lambda x: x + rng.standard_normal(2), strict=True)
    for _ in range(4):
        assert_array_equal(fast(tl.zeros(2)), twin.standard_normal(2))
    assert fast.plan_count == 1


def test_a_read_does_not_start_the_function_again():
    steps = itertools.count()
    fast = tl.compile(lambda x: x + next(steps) + float(x.sum()))
    assert [fast(tl.ones(2)).tolist() for _ in range(3)] == [[3, 3], [4, 4], [5, 5]]
    assert next(steps) == 3


@pytest.mark.parametrize("size", [3, 10_000])
def test_a_captured_tensor_that_keeps_changing_becomes_an_input(size):
    tensors = [tl.full(size, float(step)) for step in range(100)]
    chosen = iter(tensors)
    fast = tl.compile(lambda x: x + next(chosen) * 2, strict=True)
    assert [fast(tl.ones(size))[-1].item() for _ in tensors] == [1 + 2 * step for step in range(100)]
    assert fast.plan_count == 1


def test_weights_are_packed_again_once_they_stop_changing():
    array, x = normal(80, 80), own(normal(3, 80))
    weight = own(array)
    fast = tl.compile(lambda x: x @ weight)
    assert fast.ops(x) == ["packed_matmul"]
    for step in range(30):
        if step < 10:
            weight += 1
            array += 1
        assert_allclose(fast(x), np.asarray(x.copy()) @ array, rtol=1e-4, atol=1e-3)
        if step == 9:
            assert fast.ops(x) == ["matmul"]
    assert fast.ops(x) == ["packed_matmul"]


def test_layers_that_are_alike_each_keep_their_packed_weight():
    weights = [own(normal(80, 80)) / 9 for _ in range(10)]

    def function(x):
        for weight in weights:
            x = x @ weight
            if x[0, 0] > 1e6:
                break
        return x

    fast, x = tl.compile(function), own(normal(3, 80))
    for _ in range(8):
        assert fast.ops(x).count("packed_matmul") == 10
    assert_allclose(fast(x), function(x), rtol=1e-4, atol=1e-4)


def test_changes_to_a_module_are_seen():
    net = tl.nn.Sequential(tl.nn.Linear(4, 4), tl.nn.BatchNorm1d(4)).eval()
    fast, x = tl.compile(net), own(normal(6, 4))
    changes = [
        lambda: None,
        lambda: net.load_state_dict({name: value + 1 for name, value in net.state_dict().items()}),
        lambda: setattr(net[0], "weight", tl.nn.Parameter(own(normal(4, 4)))),
        net.train,
        net.eval,
    ]
    with tl.no_grad():
        for change in changes:
            change()
            assert_allclose(fast(x), net(x), rtol=1e-4, atol=1e-5)
    assert net[1].num_batches_tracked.item() == 3


def test_a_module_may_keep_state():
    class Counter(tl.nn.Module):
        def __init__(self):
            super().__init__()
            self.total, self.calls = tl.zeros(()), 0

        def forward(self, x):
            self.total = self.total + x
            self.calls += 1
            return self.total * self.calls

    fast = tl.compile(Counter())
    assert [fast(tl.ones(())).item() for _ in range(10)] == [count**2 for count in range(1, 11)]


# Arguments and results.


def test_any_object_may_be_an_argument_or_a_result():
    @dataclasses.dataclass
    class Batch:
        x: tl.Tensor
        names: np.ndarray

    fast = tl.compile(lambda batch, names: Batch(batch.x * 2 + 1, names), strict=True)
    for step in range(12):
        names = np.array(["a", str(step)])
        result = fast(Batch(tl.full(2, step), None), names)
        assert result.x.tolist() == [2 * step + 1] * 2
        assert result.names is names


def test_changes_to_a_container_of_arrays_reach_the_caller():
    @tl.compile
    def step(history, state):
        history.append(history[0] + len(history))
        state["calls"] += 1
        return history

    first = np.zeros(2, np.float32)
    history, state = [first], {"calls": 0, "array": first}
    for _ in range(3):
        step(history, state)
    assert history[0] is state["array"] is first
    assert ([each.tolist() for each in history], state["calls"]) == ([[0, 0], [1, 1], [2, 2], [3, 3]], 3)


def test_a_container_that_the_function_keeps_is_returned_as_it_is():
    cache = [tl.ones(1)]
    first = cache[0]
    fast = tl.compile(lambda x: cache.append(x * 2) or cache)
    assert fast(tl.ones(1)) is cache
    assert cache[0] is first
    assert cache[1].item() == 2


def test_a_tensor_that_is_returned_twice_is_one_object():
    first, second = tl.compile(lambda x: (y := x + 1, y))(tl.ones(1))
    assert first is second


# Tensors that escape.


def test_kept_tensors_and_their_views_have_values():
    kept = []

    def keeping(x):
        y = x * 2
        kept.extend([y[::-1], (y + 1).detach()])
        return y.sum()

    fast = tl.compile(keeping, strict=True)
    assert [fast(tl.arange(3) + step).item() for step in range(2)] == [6, 12]
    assert [each.tolist() for each in kept] == [[4, 2, 0], [1, 3, 5], [6, 4, 2], [3, 5, 7]]


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_what_was_stored_before_an_exception_has_values(error):
    state = {"total": tl.zeros(())}

    @tl.compile
    def step(x, fails):
        state["total"] = state["total"] + x
        if fails:
            raise error
        return x

    x = tl.ones(())
    for fails in (True, False, True, True):
        try:
            step(x, fails)
        except error:
            x *= 2
    assert state["total"].item() == 1 + 2 + 2 + 4


@pytest.mark.parametrize("size", [3, 100_000])
def test_other_threads_may_read_and_write(size):
    weight = tl.ones(size)

    def function(x):
        y = x * weight
        with ThreadPoolExecutor(2) as pool:
            pool.submit(lambda: weight.__iadd__(1)).result()
            parts = list(pool.map(lambda part: part + 1, [y * 2, y * weight]))
        return y + parts[0] + parts[1]

    fast = tl.compile(function)
    for old in (1, 2, 3):
        assert_array_equal(fast(tl.ones(size)), np.full(size, old + (2 * old + 1) + (old * (old + 1) + 1)))


# Memory that NumPy shares.


@pytest.mark.parametrize("size", [2, 30_000, 300_000])
def test_an_array_is_read_when_the_op_is_asked_for(size):
    buffer = np.zeros(size, np.float32)

    def function(x):
        total = x * 1
        for value in (1, 2, 3):
            buffer[:] = value
            total = total + x * 10 + buffer
        buffer[:] = 0
        return total

    fast = tl.compile(function, strict=True)
    for _ in range(2):
        assert_array_equal(fast(buffer), np.full(size, 66))


def test_an_input_may_be_written_through_numpy():
    def function(x):
        before = x * 2
        np.asarray(x)[...] = 5
        return before + x

    assert tl.compile(function)(tl.ones(2)).tolist() == [7, 7]


# Errors.


@pytest.mark.parametrize(
    ("attempt", "good", "bad"),
    [
        (lambda x: tl.arange(3)[x + 0], [2], [7]),
        (lambda x: tl.index_add(tl.zeros(3), x, 1.0, axis=0), [2], [3]),
        (lambda x: tl.linalg.inv(x * 2), [[2.0]], [[0.0]]),
        (lambda x: tl.linalg.cholesky(x * 2), [[2.0]], [[-1.0]]),
        (lambda x: tl.nn.functional.cross_entropy(tl.zeros((1, 2)), x * 1), [1], [2]),
    ],
)
def test_an_error_of_the_data_arises_at_its_op(attempt, good, bad):
    reached = []

    @tl.compile
    def function(x):
        try:
            result = attempt(x)
        except tl.Error:
            return None
        reached.append(None)
        return result

    for _ in range(2):
        assert_allclose(function(tl.asarray(good)), attempt(tl.asarray(good)))
        assert function(tl.asarray(bad)) is None
    assert len(reached) == 2


# Growth.


def test_branches_have_a_plan_for_each_part():
    fast = tl.compile(lambda x: x * 2 if x.sum() > 0 else x[:1] - 1, strict=True)
    for sign in [1, -1, 1, -1]:
        assert fast(tl.full(2, sign)).tolist() == ([2, 2] if sign > 0 else [-2])
    assert fast.plan_count == 3


def test_the_cache_is_bounded():
    fast = tl.compile(lambda x: x + 1, max_plans=3)
    for size in range(1, 400):
        assert fast(tl.ones(size)).sum().item() == 2 * size
    assert fast.plan_count == 3


def peak_growth(work):
    def field(name):
        return 1024 * int(Path("/proc/self/status").read_text().split(name)[1].split()[0])

    tl.empty_cache()
    Path("/proc/self/clear_refs").write_text("5")
    before = field("VmRSS:")
    work()
    return field("VmHWM:") - before


def test_a_loop_over_new_tensors_does_not_hold_them_all():
    @tl.compile
    def total(x):
        for _ in range(100):
            x = x + tl.ones(2**21)
        return x

    assert peak_growth(lambda: assert_array_equal(total(tl.zeros(2**21))[:2], [100, 100])) < 200 << 20


def test_a_long_loop_runs_in_pieces_that_share_plans():
    @tl.compile(strict=True)
    def count(x):
        for _ in range(100_000):
            x = x + 1
        return x

    assert peak_growth(lambda: assert_array_equal(count(tl.zeros(2)), [100_000] * 2)) < 64 << 20
    assert count.plan_count == 2


# Random programs.


class World:
    """All that a random program can read or change."""

    def __init__(self, size):
        self.size, self.scale, self.steps, self.log = size, 1, itertools.count(), []
        self.array = np.ones((2, size), np.int64)
        self.weight, self.state = tl.ones((2, size), tl.int64), tl.zeros((2, size), tl.int64)


def in_place(world, a, b):
    a += b
    return a


def write_row(world, a, b):
    a[0] = b[1]
    return a


def refill(world, a, b):
    world.array[:] = next(world.steps) % 5
    return a + world.array


def keep(world, a, b):
    world.log.append(a[1, ::-1])
    world.state = a - b
    return b


def through_numpy(world, a, b):
    np.asarray(a)[1] += 1
    return a


STEPS = [
    lambda world, a, b: a + b,
    lambda world, a, b: (a * b) % 7,
    lambda world, a, b: a * world.scale,
    lambda world, a, b: a.flip(0),
    lambda world, a, b: b.T.copy().T,
    lambda world, a, b: a - world.weight * 2,
    lambda world, a, b: a + world.state,
    lambda world, a, b: world.weight,
    lambda world, a, b: a + next(world.steps) % 3,
    lambda world, a, b: a + b.sum(0) + tl.arange(world.size),
    lambda world, a, b: tl.zeros((2, world.size), tl.int64),
    lambda world, a, b: a if b[0, 0] % 2 == 0 else b + 1,
    lambda world, a, b: a[b[:, 0] % 2],
    lambda world, a, b: a + tl.random.integers(0, 5, (world.size,)),
    *(in_place, in_place, write_row, refill, keep, through_numpy),
]


@pytest.mark.parametrize("size", [3, 3000, 40_000])
def test_random_programs_do_what_they_do_eagerly(size):
    for seed in range(150 if size == 3 else 30):
        rng = np.random.default_rng(seed)
        choices = rng.integers(0, 1000, (rng.integers(2, 14), 4)).tolist()

        def program(world, x, y, choices=choices):
            values = [x, y, x * 1]
            for step, first, second, place in choices:
                values[place % 3] = STEPS[step % len(STEPS)](world, values[first % 3], values[second % 3])
            return [value + 0 for value in values]

        def history(function, seed=seed):
            world, seen, changes = World(size), [], np.random.default_rng(seed)
            tl.manual_seed(seed)
            for _ in range(8):
                if changes.random() < 0.3:
                    world.scale += 1
                if changes.random() < 0.3:
                    world.weight += 1
                x, y = (own(changes.integers(0, 9, (2, size))) for _ in range(2))
                y = x if changes.random() < 0.2 else y
                results = function(world, x, y)
                seen += [np.asarray(each.copy()) for each in (*results, x, y, world.weight, world.state)]
            return [*seen, *map(np.asarray, world.log), next(world.steps)]

        for got, expected in zip(history(tl.compile(program)), history(program), strict=True):
            assert np.array_equal(got, expected), f"seed {seed}"
