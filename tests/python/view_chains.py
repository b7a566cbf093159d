"""Random chains of views, applied to a Tenslet tensor and to a NumPy array over the same memory."""

from math import prod

import numpy as np
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import tenslet as tl

INTEGERS = ["uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"]
FLOATS = ["float16", "float32", "float64"]
COMPLEX = ["complex64", "complex128"]
DTYPES = ["bool", *INTEGERS, *FLOATS]
LARGEST = 60_000

extents = st.one_of(st.integers(1, 5), st.sampled_from([0, 16, 17, 33, 70, 130, 300, 1100]))
shapes = st.lists(extents, max_size=5).filter(lambda shape: prod(max(extent, 1) for extent in shape) <= LARGEST)


def values(draw, shape, dtype):
    """Few distinct values, so that ties are common, and small ones, so that most sums are exact."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    if dtype in COMPLEX:
        return np.asarray((random.integers(-12, 13, shape) + 1j * random.integers(-12, 13, shape)) / 4, dtype)
    if dtype in FLOATS:
        return np.asarray(random.integers(-12, 13, shape) / 4, dtype)
    return np.asarray(random.integers(0 if dtype[0] in "ub" else -9, 2 if dtype == "bool" else 10, shape), dtype)


def axis_of(draw, array):
    return draw(st.integers(-array.ndim, array.ndim - 1))


def axes_of(draw, array):
    return tuple(draw(st.permutations(range(array.ndim)))[: draw(st.integers(0, array.ndim))])


def permute(draw, tensor, array):
    axes = draw(st.permutations(range(array.ndim)))
    return tensor.permute(axes), array.transpose(axes)


def flip(draw, tensor, array):
    axes = axes_of(draw, array)
    return tensor.flip(axes), array[
        (*(slice(None, None, -1 if axis in axes else 1) for axis in range(array.ndim)), ...)
    ]


def index(draw, tensor, array):
    def item(extent):
        steps = st.builds(slice, st.none(), st.none(), st.sampled_from([1, -1, 2, 3, -2]))
        bound = st.none() | st.integers(-extent - 2, extent + 2)
        anything = st.builds(slice, bound, bound, st.sampled_from([None, -1, 2, 5]))
        return draw(st.one_of(steps, steps, anything, st.integers(-extent, extent - 1) if extent else steps))

    key = [item(extent) for extent in array.shape]
    start = draw(st.integers(0, len(key)))
    key[start : start + draw(st.integers(0, 2))] = [...]
    if draw(st.booleans()):
        key.insert(draw(st.integers(0, len(key))), None)
    return tensor[tuple(key)], array[tuple(key)]


def reshape(draw, tensor, array):
    shape = []
    left = array.size
    while left > 1 and len(shape) < 3:
        shape.append(draw(st.sampled_from([factor for factor in range(1, 40) if left % factor == 0])))
        left //= shape[-1]
    return tensor.reshape(*shape, left), array.reshape(*shape, left)


def broadcast(draw, tensor, array):
    shape = (draw(st.integers(1, 3)), *(draw(st.integers(1, 4)) if extent == 1 else extent for extent in array.shape))
    return tensor.broadcast_to(shape), np.broadcast_to(array, shape)


def windows(draw, tensor, array):
    if array.size == 0 or array.ndim == 0:
        return tensor, array
    axis = axis_of(draw, array) % array.ndim
    size, step = draw(st.integers(1, min(array.shape[axis], 5))), draw(st.integers(1, 3))
    expected = sliding_window_view(array, size, axis)[(slice(None),) * axis + (slice(None, None, step),)]
    if draw(st.booleans()):
        return tensor.sliding_window(axis, size, step), expected
    return tensor.unfold(axis, size, step), np.moveaxis(expected, -1, axis + 1)


def diagonal(draw, tensor, array):
    if array.ndim < 2:
        return tensor, array
    arguments = (draw(st.integers(-2, 2)), *draw(st.permutations(range(array.ndim)))[:2])
    return tensor.diagonal(*arguments), array.diagonal(*arguments)


WRITABLE = [permute, flip, index]
ALL = [*WRITABLE, permute, reshape, broadcast, windows, diagonal]


def apply_chain(draw, tensor, array, steps=ALL):
    for step in draw(st.lists(st.sampled_from(steps), max_size=4)):
        if array.size <= LARGEST and array.ndim < 7:
            tensor, array = step(draw, tensor, array)
    return tensor, array


def view(draw, dtypes=DTYPES):
    array = values(draw, draw(shapes), draw(st.sampled_from(dtypes)))
    return apply_chain(draw, tl.asarray(array), array)


def laid_out(draw, shape, dtype):
    """A tensor of exactly this shape, with its axes in any order, direction and step."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, -1, 2])) if prod(shape) <= LARGEST // 4 else 1 for _ in shape]
    base = values(draw, [shape[axis] * abs(steps[axis]) for axis in order], dtype)
    array = base.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]
    return tl.asarray(array), array
