"""Lists, NumPy arrays and CPU tensors beside tensors on a GPU."""

import numpy as np
import pytest
from gpus import on_every_gpu

import tenslet as tl

pytestmark = on_every_gpu

ARRAY = np.arange(12, dtype=np.float32).reshape(3, 4)
ROW = [1.0, 2.0, 3.0, 4.0]
KEYS = [[2, 0], [], ([0, 2], [1, 3]), (..., np.array([[1], [2]])), [True, False, True], ARRAY > 4, True, range(2)]


def check(tensor, expected, device):
    assert tensor.device == tl.Device(device)
    np.testing.assert_allclose(tensor.detach().cpu().numpy(), expected, rtol=1e-5)


@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
def test_indices_on_the_host(device, key):
    x, expected = tl.tensor(ARRAY, device=device, requires_grad=True), ARRAY.copy()
    check(x[key], ARRAY[key], device)
    x[key].sum().backward()
    chosen = np.zeros_like(ARRAY)
    chosen[key] = 1
    check(x.grad, chosen, device)
    x = x.detach()
    x[key] = expected[key] = -ARRAY[key]
    check(x, expected, device)


def test_indices_in_a_cpu_tensor(device):
    x = tl.tensor(ARRAY, device=device)
    check(x[tl.tensor([2, 0]), tl.tensor([1, 3], device=device)], [9, 3], device)
    x[tl.tensor(ARRAY > 4)] = 0
    check(x, ARRAY * (ARRAY <= 4), device)


@pytest.mark.parametrize("row", [ROW, np.array(ROW, np.float32)], ids=["list", "array"])
@pytest.mark.parametrize(
    "function",
    [
        lambda xp, x, row: row - x,
        lambda xp, x, row: x > row,
        lambda xp, x, row: x @ row,
        lambda xp, x, row: x.__imul__(row),
        lambda xp, x, row: x.__setitem__(0, row) or x,
        lambda xp, x, row: xp.maximum(row, x),
        lambda xp, x, row: xp.clip(x, row, 9),
        lambda xp, x, row: xp.where(x > 4, row, 0),
        lambda xp, x, row: xp.where([True, False, True, True], row, x),
        lambda xp, x, row: xp.stack([row, x[0]]),
        lambda xp, x, row: xp.einsum("ij,j", x, row),
        lambda xp, x, row: xp.meshgrid(x[0], row)[1],
        lambda xp, x, row: xp.searchsorted(x[0], row),
        lambda xp, x, row: xp.repeat(x, [1, 2, 0], 0),
        lambda xp, x, row: xp.take_along_axis(x, np.array([[0], [3], [1]]), 1),
    ],
)
def test_operands_on_the_host_follow_the_tensor(device, function, row):
    check(function(tl, tl.tensor(ARRAY, device=device), row), function(np, ARRAY.copy(), row), device)


def test_assigning_an_array_of_another_dtype(device):
    x = tl.zeros((2, 4), device=device)
    x[0], x[1] = np.array(ROW) / 3, np.arange(4)
    check(x, [np.array(ROW) / 3, range(4)], device)


def test_a_cpu_tensor_does_not_follow(device):
    with pytest.raises(tl.ArgumentError, match="one device"):
        tl.tensor(ARRAY, device=device) + tl.tensor(ROW)


def test_rank_0_cpu_tensors(device):
    x = tl.tensor(ROW, device=device, requires_grad=True)
    check(tl.einsum("i,", x, tl.tensor(2.0)), np.multiply(ROW, 2), device)
    tl.nn.functional.cross_entropy(x, tl.tensor(1)).backward()
    check(x.grad, np.exp(ROW) / np.exp(ROW).sum() - [0, 1, 0, 0], device)


@pytest.mark.parametrize("frozen", [False, True])
def test_lists_in_a_compiled_function(device, frozen):
    fast = tl.compile(lambda x: x[[2, 0]] * ROW, frozen=frozen)
    for step in range(4):
        check(fast(tl.tensor(ARRAY + step, device=device)), (ARRAY + step)[[2, 0]] * ROW, device)


def test_a_gradient_rule_makes_tensors_on_the_ops_device(device):
    class Scaled(tl.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * ROW

        @staticmethod
        def backward(ctx, gradient):
            return gradient * tl.tensor(ROW) * tl.asarray([1.0]) * tl.ones(4)

    x = tl.ones(4, device=device, requires_grad=True)
    Scaled.apply(x).sum().backward()
    check(x.grad, ROW, device)


@pytest.mark.parametrize("order", [1, -1])
def test_clipping_gradients_on_two_devices(device, order):
    parameters = [tl.ones(1, device=place, requires_grad=True) for place in ("cpu", device)]
    for parameter, slope in zip(parameters, (3, 4), strict=True):
        (parameter * slope).sum().backward()
    assert tl.nn.utils.clip_grad_norm_(parameters[::order], 1).item() == pytest.approx(5)
    check(parameters[0].grad, [0.6], "cpu")
    check(parameters[1].grad, [0.8], device)
