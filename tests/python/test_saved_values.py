"""A gradient is right or is an error, whoever writes to the memory that the tape saved."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tenslet as tl

F = tl.nn.functional


def leaf(values):
    return tl.tensor(values, tl.float64, requires_grad=True)


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


@pytest.mark.parametrize(
    "borrow", [lambda a: a, tl.asarray, tl.from_dlpack, read_only, lambda a: tl.asarray(memoryview(a))]
)
@pytest.mark.parametrize("size", [1, 1000])
def test_a_buffer_that_is_refilled(borrow, size):
    w, buffer = leaf(np.ones(size)), np.empty(size)
    borrowed = borrow(buffer)
    loss = 0
    for value in (1, 2, 3):
        buffer[:] = value
        loss += (w * borrowed).sum()
    loss.backward()
    assert_array_equal(w.grad, np.full(size, 6.0))


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a,
        lambda a: a.T,
        lambda a: a[::-1, ::-3],
        lambda a: a[3:, 5],
        lambda a: a[:0],
        lambda a: a[2, 2, ...],
        lambda a: np.broadcast_to(a[:, None, ::2], (20, 3, 15)),
        lambda a: np.lib.stride_tricks.sliding_window_view(a, 4, axis=1),
    ],
)
def test_borrowed_memory_of_any_layout(view):
    memory = np.arange(600.0).reshape(20, 30)
    expected = view(memory).copy()
    w = leaf(np.ones(expected.shape))
    loss = (w * view(memory)).sum() + (w * view(memory)).sum()
    memory[:] = -1
    assert_array_equal(tl.grad(loss, w)[0], 2 * expected)


HAND_OUTS = [
    np.asarray,
    np.from_dlpack,
    tl.Tensor.numpy,
    lambda x: np.frombuffer(memoryview(x)),
    lambda x: np.ndarray(x.shape, buffer=x),
    lambda x: tl.asarray(x.numpy()),
    lambda x: tl.from_dlpack(x.__dlpack__()),
]


@pytest.mark.parametrize("hand_out", HAND_OUTS)
@pytest.mark.parametrize("before", [False, True])
def test_memory_that_is_handed_out(hand_out, before):
    w, x = leaf([1, 1]), tl.tensor([2.0, 3.0], tl.float64)
    array = hand_out(x) if before else None
    loss = (w * x).sum() + (w * x[::-1]).sum() + (w * x).sum()
    (array if before else hand_out(x))[...] = 100
    assert x.tolist() == [100, 100]
    for _ in range(2):
        assert tl.grad(loss, w, retain_graph=True)[0].tolist() == [7, 8]


def test_a_saved_output_or_weight_that_is_logged_or_overwritten():
    w = leaf([0.5, 1.0])
    y = tl.exp(w * w)
    assert_allclose(y.detach().numpy(), np.exp([0.25, 1]))
    y.detach().numpy()[:] = 0
    w.detach().numpy()[:] = 7
    (slope,) = tl.grad(y, w, create_graph=True)
    x = np.array([0.5, 1])
    assert_allclose(slope.detach(), 2 * x * np.exp(x * x))
    assert_allclose(tl.grad(slope, w)[0], (2 + 4 * x * x) * np.exp(x * x))


def test_a_buffer_that_is_borrowed_twice():
    buffer, w = np.array([2.0, 3.0]), leaf([1, 1])
    first, second = tl.asarray(buffer), tl.asarray(buffer)
    loss = (w * first).sum()
    second += 10
    assert tl.grad(loss, w)[0].tolist() == [2, 3]


@pytest.mark.parametrize("make", [np.array, tl.tensor])
@pytest.mark.parametrize("part", [slice(None), slice(1)])
def test_a_write_by_tenslet_is_an_error_even_if_the_memory_is_handed_out_afterwards(make, part):
    w, x = leaf([1, 1]), tl.asarray(make([2.0, 3.0]))
    loss = (w * x).sum()
    x[part] += 1
    x.numpy()
    with pytest.raises(tl.AutogradError, match=r"multiply: input 1 .* was changed"):
        loss.backward()


def test_indices_masks_and_classes():
    w = leaf([[1, 2], [3, 4]])
    rows, mask, classes = np.array([0, 0]), np.array([[True, False], [False, False]]), np.array([0, 0])
    losses = [w[rows], w[mask], tl.where(mask, w, 0), F.embedding(rows, w), F.cross_entropy(w, classes)]
    expected = [tl.grad(loss, w, retain_graph=True)[0].tolist() for loss in losses]
    assert expected[:4] == [[[2, 2], [0, 0]], [[1, 0], [0, 0]], [[1, 0], [0, 0]], [[2, 2], [0, 0]]]
    rows[:], mask[:], classes[:] = 1, True, 1
    assert [tl.grad(loss, w)[0].tolist() for loss in losses] == expected


def test_what_a_function_saves():
    scratch = np.empty(2)

    class Square(tl.Function):
        @staticmethod
        def forward(ctx, x):
            np.multiply(x.detach().numpy(), 2, out=scratch)
            ctx.save_for_backward(tl.asarray(scratch))
            return x * x

        @staticmethod
        def backward(ctx, grad):
            slope = ctx.saved_tensors[0].numpy()
            slope *= grad.numpy()
            return tl.asarray(slope)

    x = leaf([1, 2])
    loss = Square.apply(x) + Square.apply(10 * x)
    for _ in range(2):
        assert tl.grad(loss, x, retain_graph=True)[0].tolist() == [202, 404]


MEMORY = """
import resource, numpy as np, tenslet as tl
tl.set_cache_limit(0)
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
w = tl.ones(2048, requires_grad=True)
{setup}
before = peak()
losses = [{loss} for step in range(16)]
print(peak() - before)
"""


@pytest.mark.parametrize(
    ("setup", "loss", "copies"),
    [
        ("m = np.ones((2048, 2048), np.float32)", "m @ w", 1),
        ("m = np.ones((2048, 2048), np.float32)", "m[:, step] @ w", 0),
        ("m = tl.ones((2048, 2048)); m.numpy().sum(); np.from_dlpack(m).sum()", "m @ w", 0),
    ],
)
def test_copies_are_few(setup, loss, copies):
    mebibytes = int(subprocess.check_output([sys.executable, "-c", MEMORY.format(setup=setup, loss=loss)]))
    assert mebibytes < 16 * copies + 12
