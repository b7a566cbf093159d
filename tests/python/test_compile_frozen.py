"""A frozen function is traced once for each layout of its inputs, and skipped from then on."""

import numpy as np
import pytest
from compile_inputs import normal, own
from numpy.testing import assert_allclose, assert_array_equal

import tenslet as tl


def counted(function, **options):
    calls = []

    def counting(*args, **kwargs):
        calls.append(None)
        return function(*args, **kwargs)

    return tl.compile(counting, frozen=True, **options), calls


def test_traces_once_for_each_layout():
    fast, calls = counted(lambda x: tl.tanh(x) * 2 + x.sum(), strict=True)
    for shape in [(3, 4), (3, 4), (5,), (3, 4), (), (0, 2)]:
        x = normal(*shape)
        assert_allclose(fast(tl.asarray(x)), np.tanh(x) * 2 + x.sum(), rtol=1e-5, atol=1e-6)
    assert len(calls) == fast.plan_count == 4


def test_serves_any_strides_and_offset():
    fast, calls = counted(lambda x: x[1:, ::-1] * 2, strict=True)
    whole = normal(8, 8)
    for view in [whole[:3, :3], whole[4:7, 2:5], whole[::-1, ::2], whole.T, np.broadcast_to(whole[0], (3, 8))]:
        assert_array_equal(fast(view), view[1:, ::-1] * 2)
    assert len(calls) == 4


def test_the_cache_is_bounded():
    fast, calls = counted(lambda x: x + 1, max_plans=3)
    for size in [1, 2, 3, 1, 4, 1, 2]:
        fast(tl.ones(size))
    assert fast.plan_count == 3
    assert len(calls) == 5


def test_control_flow_is_guarded():
    fast, calls = counted(lambda x: x * 2 if x.sum() > 0 else x[:1] - 1, strict=True)
    for sign in [1, -1, 1, -1]:
        assert fast(tl.full(2, sign)).tolist() == ([2, 2] if sign > 0 else [-2])
    assert len(calls) == 2


def test_a_kept_tensor_is_never_stale():
    kept = []

    def keeping(x):
        kept.append(x * 2)
        return x

    fast = tl.compile(keeping, frozen=True)
    for value in (1.0, 2.0):
        fast(tl.full(1, value))
        assert kept[-1].item() == 2 * value
    for use in (lambda x: x + 1, lambda x: x.item(), np.asarray, lambda x: x.tolist(), tl.compile(lambda x: x + 1)):
        with pytest.raises((tl.ArgumentError, BufferError), match="escaped from a frozen function"):
            use(kept[0])


def test_plans_with_large_constants_make_room_for_each_other():
    masked = tl.compile(lambda x: tl.ones((2**24 + len(x), 1), tl.int32)[-1] * x, strict=True, frozen=True)
    for length in range(1, 6):
        assert masked(tl.arange(length)).tolist() == list(range(length))
    assert masked.plan_count == 1


def test_changes_to_a_modules_tensors_are_seen():
    net = tl.nn.Sequential(tl.nn.Linear(4, 4), tl.nn.BatchNorm1d(4)).eval()
    fast, x = tl.compile(net, frozen=True, strict=True), own(normal(6, 4))
    changes = [
        lambda: None,
        lambda: net.load_state_dict({name: value + 1 for name, value in net.state_dict().items()}),
        lambda: setattr(net[0], "weight", tl.nn.Parameter(own(normal(4, 4)))),
    ]
    with tl.no_grad():
        for change in changes:
            change()
            assert_allclose(fast(x), net(x), rtol=1e-4, atol=1e-5)


def write_used_constant(x):
    constant = tl.ones(3)
    y = x + constant
    constant += 1
    return y * constant


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (write_used_constant, "writes to a constant that it has already used"),
        (lambda x: x.as_strided((2,), (1,), 1), "asks where in its storage"),
        (lambda x: (x, object()), "returns a object"),
    ],
)
def test_strict_refuses_a_function_that_cannot_be_skipped(function, reason):
    with pytest.raises(tl.ArgumentError, match=reason):
        tl.compile(function, frozen=True, strict=True)(tl.ones(3))
