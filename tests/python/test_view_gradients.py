"""Gradients through views, and through writes to them."""

import random
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tenslet as tl


def leaf(values):
    return tl.tensor(values, tl.float64, requires_grad=True)


def test_siblings_survive_each_others_writes():
    x = leaf([1, 1, 1, 1])
    u, v = tl.split(x * 1, 2)
    u *= 2
    v *= 3
    (u.sum() + v.sum()).backward()
    assert x.grad.tolist() == [2, 2, 3, 3]


@pytest.mark.parametrize("axis", [0, 1])
def test_a_saved_view_survives_a_write_to_its_sibling_but_not_to_itself(axis):
    x = leaf([[1, 2], [3, 4]])
    u, v = tl.unstack(x * 1, axis=axis)
    squares = u * u
    v *= 3
    expected = [[2, 4], [3, 3]] if axis == 0 else [[2, 3], [6, 3]]
    assert tl.grad(squares + v, x, retain_graph=True)[0].tolist() == expected
    u *= 2
    with pytest.raises(tl.AutogradError, match="was changed"):
        squares.backward()


def test_an_older_view_follows_a_write():
    w, y = leaf(2), tl.zeros(3, tl.float64)
    older = y[1:]
    assert not older.requires_grad
    y[1] = w * w
    assert older.requires_grad
    assert not older.is_leaf
    assert older.grad_fn.outputs[0].id == older.id
    (older * 5).sum().backward()
    assert (w.grad.item(), older.grad.tolist(), y.grad.tolist()) == (20, [5, 5], [0, 5, 5])


def test_the_parts_of_complex_numbers_follow_a_write():
    x = leaf([1, 2])
    z = tl.complex(x, 3 * x)
    real, imaginary = z.real[::-1], z.imag[1:]
    z *= 1 + 2j
    assert tl.grad(real, x, retain_graph=True)[0].tolist() == [-5, -5]
    assert tl.grad(imaginary, x)[0].tolist() == [0, 5]


def test_a_view_that_was_taken_under_no_grad_does_not_start_to_have_gradients():
    y = leaf([1, 2]) * 1
    with tl.no_grad():
        target = y[:1]
    y *= 2
    assert not target.requires_grad
    with pytest.raises(tl.AutogradError, match="taken under no_grad"):
        target * 2
    assert (target.detach() * 2).tolist() == [4]


def random_view(draw, x):
    axis = draw.randrange(x.ndim) if x.ndim else None
    if axis is None or x.size == 0:
        return x[None]
    start = draw.randrange(x.shape[axis])
    before = (slice(None),) * axis
    return x[draw.choice([(*before, start, ...), (*before, slice(start, None, draw.choice([1, 2, -1]))), ...])]


def random_program(seed, xp, x):
    """The same views, reads and writes in NumPy or in Tenslet."""
    draw = random.Random(seed)
    root = draw.choice([lambda: x * 1, lambda: (x.T * 1).T, lambda: (x * 1).reshape(6, 4)])()
    views, total = [root], 0
    for step in range(14):
        view = draw.choice(views)
        for _ in range(draw.randrange(4)):
            view = view.T if draw.random() < 0.3 else random_view(draw, view)
        if draw.random() < 0.5:
            views.append(view)
        weights = np.cos(np.arange(view.size) + step).reshape(view.shape)
        action = draw.randrange(9)
        if action == 0:
            view *= x[0, step % 6]
        elif action == 1:
            view += xp.sin(view * weights)
        elif action == 2:
            view[...] = x[1, step % 6] * weights
        elif action == 3:
            total = total + xp.sin(view.reshape(-1)[[0, -1, 0]]).sum()
        elif action == 4:
            total = total + xp.sin(view.reshape(-1)[1:] * 2).sum()
        elif action == 5:
            total = total + xp.sin(xp.broadcast_to(view, (3, *view.shape))[1:] * weights).sum()
        elif action == 6 and view.ndim > 0:
            view[[0, -1, 0]] = x[2, step % 6] * weights[[0, 0, -1]]
        else:
            total = total + xp.sin(view * weights).sum()
    return total + sum(xp.sin(view * 2).sum() for view in views[-2:])


@pytest.mark.parametrize("seed", range(60))
def test_random_programs_match_finite_differences(seed):
    values, direction = np.random.default_rng(seed).uniform(-1, 1, (2, 4, 6))

    def loss(at):
        return random_program(seed, np, at)

    steps = 1e-6 * np.eye(24).reshape(24, 4, 6)
    expected = np.reshape([(loss(values + step) - loss(values - step)) / 2e-6 for step in steps], (4, 6))
    x = leaf(values)
    result = random_program(seed, tl, x)
    result.backward(retain_graph=True)
    assert_allclose(x.grad, expected, atol=1e-6)
    (slope,) = tl.grad(result, x, create_graph=True)
    assert_allclose(slope.detach(), expected, atol=1e-6)
    curvature = (loss(values + 1e-4 * direction) - 2 * loss(values) + loss(values - 1e-4 * direction)) / 1e-8
    assert_allclose((tl.grad(slope, x, tl.asarray(direction))[0] * direction).sum(), curvature, rtol=1e-4, atol=1e-4)


def test_views_that_are_held_or_asked_for_get_their_gradients():
    x = leaf(np.zeros((2, 3)))
    turned = x.T
    loss = turned[0].sum() + 2 * turned[2].sum() + 4 * x[1].sum()
    assert tl.grad(loss, [turned, x], retain_graph=True)[0].tolist() == [[1, 1], [0, 0], [2, 2]]
    loss.backward()
    assert (turned.grad.tolist(), x.grad.tolist()) == ([[1, 1], [0, 0], [2, 2]], [[1, 0, 2], [5, 4, 6]])


def test_a_gradient_that_the_program_holds_is_not_written_to():
    x, y, seed = leaf([1, 2]), tl.zeros(2, tl.float64), tl.ones(2, tl.float64)
    y[0] = x[0]
    y[1] = x[1]
    assert [g.tolist() for g in tl.grad(y, [y, x], seed)] == [[1, 1], [1, 1]]
    y.backward(seed)
    assert (seed.tolist(), y.grad.tolist()) == ([1, 1], [1, 1])


def test_overlapping_windows_add_up():
    x = leaf(np.zeros(6))
    loss = x[1:5].sliding_window(0, 3).sum() + x[2:].sliding_window(0, 2).sum() + x[0]
    assert tl.grad(loss, x)[0].tolist() == [1, 1, 3, 4, 3, 1]


def filled(x, index):
    out = tl.zeros(x.shape)
    for row in range(len(x)):
        out[index(row)] = x[row]
    return [out]


def recurrent(x):
    out = tl.zeros(x.size).reshape(x.shape)
    for row in range(len(x)):
        out[row] += x[row] + out[row - 1] * out[row - 1] * 0
    return [out]


def scaled_in_place(x):
    rows = tl.unstack(x * 0.5)
    for row in rows:
        row *= 2
    return rows


LOOPS = {
    "index": list,
    "slice": lambda x: [x[row : row + 1] for row in range(len(x))],
    "unstack": tl.unstack,
    "split": lambda x: tl.split(x, len(x)),
    "view of a view": lambda x: [x.T[:, row] for row in range(len(x))],
    "flattened": lambda x: [x.flatten()[row * 512 : (row + 1) * 512] for row in range(len(x))],
    "index tensor": lambda x: [x[[row]] for row in range(len(x))],
    "fill": lambda x: filled(x, int),
    "fill by index tensors": lambda x: filled(x, lambda row: [row]),
    "recurrence": recurrent,
    "in place": scaled_in_place,
}


@pytest.mark.parametrize("loop", LOOPS)
def test_backward_through_a_loop_over_rows_is_linear(loop):
    def cost(rows):
        x = tl.ones((rows, 512), requires_grad=True)
        loss = sum(part.sum() for part in LOOPS[loop](x))
        times = []
        for _ in range(2):
            start = time.thread_time()
            (gradient,) = tl.grad(loss, x, retain_graph=True)
            times.append(time.thread_time() - start)
        assert tl.all(gradient == 1)
        return min(times)

    assert cost(5000) < 35 * cost(500)
