"""Indexing by arrays and masks, against NumPy."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from view_chains import COMPLEX, DTYPES, INTEGERS, axis_of, laid_out, values

import tenslet as tl

small_shapes = st.lists(st.sampled_from([0, 1, 2, 3, 3, 4, 5, 19]), max_size=4)
filled_shapes = st.lists(st.sampled_from([1, 2, 3, 4, 19]), min_size=1, max_size=4)


def operand(draw, shapes=small_shapes, dtypes=DTYPES + COMPLEX):
    return laid_out(draw, draw(shapes), draw(st.sampled_from(dtypes)))


def indices(draw, shape, extent):
    dtype = draw(st.sampled_from(INTEGERS))
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    array = np.asarray(random.integers(0 if dtype[0] == "u" else -extent, max(extent, 1), shape[::-1]), dtype)
    return array.T if draw(st.booleans()) else array.T.copy()


def general_key(draw, shape):
    """Any mixture of items. The index arrays broadcast together, but a mask's count may not fit them."""
    block = draw(st.lists(st.integers(0, 3), max_size=2))
    key = []
    left = list(shape)
    has_ellipsis = False
    while left and draw(st.integers(0, 7)):
        kind = draw(st.sampled_from(["array", "array", "mask", "slice", "integer", "new", "ellipsis"]))
        if kind == "array" and left[0]:
            own = [draw(st.sampled_from([extent, 1])) for extent in block[draw(st.integers(0, len(block))) :]]
            key.append(indices(draw, own, left.pop(0)))
        elif kind == "mask":
            count = draw(st.integers(0, len(left)))
            key.append(values(draw, left[:count], "bool"))
            left = left[count:]
        elif kind == "integer" and left[0]:
            extent = left.pop(0)
            key.append(draw(st.integers(-extent, extent - 1)))
        elif kind == "new":
            key.append(None)
        elif kind == "ellipsis" and not has_ellipsis:
            has_ellipsis = True
            key.append(...)
            left = left[draw(st.integers(0, len(left))) :]
        else:
            key.append(draw(st.slices(left.pop(0))))
    return (*key, *[slice(None)] * (len(left) if has_ellipsis else 0))


def fitting_key(draw, array):
    key = general_key(draw, array.shape)
    try:
        array[key]
    except IndexError:
        assume(False)
    return key


@given(st.data())
def test_reading(data):
    tensor, array = operand(data.draw)
    key = general_key(data.draw, array.shape)
    try:
        expected = array[key]
    except IndexError:
        with pytest.raises(tl.IndexError):
            tensor[key]
    else:
        assert_array_equal(np.asarray(tensor[key]), expected, strict=True)


@given(st.data())
def test_assigning(data):
    tensor, array = operand(data.draw)
    key = fitting_key(data.draw, array)
    shape = np.shape(array[key])
    shape = [
        data.draw(st.sampled_from([extent, extent, 1])) for extent in shape[data.draw(st.integers(0, len(shape))) :]
    ]
    source, source_array = laid_out(data.draw, shape, array.dtype.name)
    # NumPy does not say which of repeated indices wins, so the values are stored one at a time.
    positions = np.arange(array.size).reshape(array.shape)[key]
    expected = array.copy()
    for position, value in zip(
        np.ravel(positions), np.broadcast_to(source_array, np.shape(positions)).flat, strict=True
    ):
        expected.flat[position] = value
    tensor[key] = source
    assert_array_equal(array, expected)


@given(st.data())
def test_gradients_of_reading_and_assigning(data):
    shape = data.draw(small_shapes)
    numbers = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    key = fitting_key(data.draw, numbers)
    positions = np.ravel(numbers[key])
    x = tl.zeros(shape, tl.float64, requires_grad=True)
    weights = values(data.draw, np.shape(numbers[key]), "float64")
    (read,) = tl.grad(x[key], [x], weights)
    assert_array_equal(np.ravel(read), np.bincount(positions, weights.ravel(), numbers.size))

    assume(positions.size)
    source = tl.zeros(weights.shape, tl.float64, requires_grad=True)
    y = x.copy()
    y[key] = source
    to_x, to_source = tl.grad(y, [x, source], numbers + 1.0, allow_unused=True)
    last = {position: index for index, position in enumerate(positions)}
    assert to_x.flatten().tolist() == [0 if number in last else number + 1 for number in range(numbers.size)]
    assert to_source.flatten().tolist() == [(at + 1) * (last[at] == index) for index, at in enumerate(positions)]


@given(st.data())
def test_along_an_axis(data):
    tensor, array = operand(data.draw, filled_shapes)
    axis = axis_of(data.draw, array)
    shape = [data.draw(st.sampled_from([extent, 1])) for extent in array.shape]
    shape[axis] = data.draw(st.integers(0, 6))
    picks = indices(data.draw, shape, array.shape[axis])
    assert_array_equal(np.asarray(tl.take_along_axis(tensor, picks, axis=axis)), np.take_along_axis(array, picks, axis))

    key = list(np.indices(shape, sparse=True))
    key[axis] = picks
    key = tuple(key)
    assert_array_equal(np.asarray(tl.gather(tensor, picks, axis)), array[key], strict=True)
    source, source_array = laid_out(data.draw, shape, array.dtype.name)
    added, stored = array.copy(), array.copy()
    np.add.at(added, key, source_array)
    for at in np.ndindex(*shape):
        stored[tuple(np.broadcast_to(part, shape)[at] for part in key)] = source_array[at]
    assert_array_equal(np.asarray(tl.scatter_add(tensor, picks, source, axis)), added, strict=True)
    assert_array_equal(np.asarray(tl.scatter(tensor, picks, source, axis)), stored, strict=True)

    expected = array.copy()
    np.put_along_axis(expected, picks, 1, axis)
    tl.put_along_axis(tensor, picks, 1, axis)
    assert_array_equal(array, expected)


@pytest.mark.parametrize("density", [0, 0.001, 0.5, 0.999, 1])
def test_large_masks(density):
    random = np.random.default_rng(0)
    array = random.standard_normal((37, 41, 53))
    # Any byte but 0 is true.
    mask = ((random.random(array.shape) < density) * random.integers(1, 256, array.shape)).astype("u1").view(bool)
    assert_array_equal(np.asarray(tl.asarray(array)[mask]), array[mask.view("u1") != 0])
    assert_array_equal([np.asarray(axis) for axis in tl.nonzero(mask)], np.nonzero(mask.view("u1")))


def test_python_values_as_indices():
    x = tl.arange(12).reshape(3, 4)
    assert x[[2, 0], 1:3].tolist() == [[9, 10], [1, 2]]
    assert x[[True, False, True], -1].tolist() == [3, 11]
    assert x[(0, 1), (1, 2)].tolist() == [1, 6]
    assert x[range(3), range(3)].tolist() == [0, 5, 10]
    assert (x[[]].shape, x[True].shape, x[False].shape) == ((0, 4), (1, 3, 4), (0, 3, 4))
    assert x[np.int64(1)].shares_storage(x)
    assert not x[tl.asarray(1)].shares_storage(x)
    x[[0, 0], 0] += 100
    x[x == 5] = -1
    x[[2]] = [4, 3, 2, 1]
    assert x.tolist() == [[100, 1, 2, 3], [4, -1, 6, 7], [4, 3, 2, 1]]


def test_indices_and_values_may_be_the_destination():
    x = tl.asarray([1, 2, 3, 0])
    x[x] = x.flip()
    assert x.tolist() == [1, 0, 3, 2]
    mask = tl.asarray([True, False, True])
    mask[mask] = False
    assert mask.tolist() == [False] * 3


@pytest.mark.parametrize(
    ("key", "words"),
    [
        (([0, 3],), "index 3 is out of range for axis 0, of extent 3"),
        ((0, None, [1, -5]), "index -5 is out of range for axis 1, of extent 4"),
        (([0], np.array([2**63], "u8")), "index 9223372036854775808 is out of range for axis 1, of extent 4"),
        ((slice(0, 0), [4]), "index 4 is out of range for axis 1, of extent 4"),
        (([0, 1], [0, 1, 2]), "cannot broadcast indices"),
        (([True, False],), r"expected a mask of shape \[3\]"),
        (([0.5],), "integers or bools, got float32"),
        (([0], [0], [0]), "at most 2 indices"),
        ((..., ..., [True] * 4), "at most one ellipsis"),
        (("a",), "got str"),
    ],
)
def test_bad_indices_change_nothing(key, words):
    x = tl.zeros((3, 4))
    with pytest.raises(tl.IndexError, match=words):
        x[key]
    with pytest.raises(tl.IndexError, match=words):
        x[key] = 1
    assert not x.any()
    assert x.version == 0


def test_refused_writes():
    with pytest.raises(tl.ShapeError, match="overlap"):
        tl.zeros(1).broadcast_to(3)[[0]] = 1
    with pytest.raises(tl.ShapeError, match=r"values of shape \[3\] to the selection, of shape \[2\]"):
        tl.zeros(3)[[0, 1]] = [1, 2, 3]
    with pytest.raises(tl.AutogradError, match="leaf"):
        tl.zeros(3, requires_grad=True)[[0]] = 1
    with pytest.raises(tl.DTypeError, match="out of range for uint8"):
        tl.zeros(3, tl.uint8)[[0]] = 256
    with pytest.raises(tl.IndexError, match="take: index 5 is out of range for axis 0, of extent 3"):
        tl.take(tl.zeros((3, 0)), [5], axis=0)


def test_bincount_and_one_hot():
    classes = np.array([3, 0, 3, 1], "u1")
    weights = tl.tensor([0.5, 1, 2, 4], requires_grad=True)
    assert_array_equal(np.asarray(tl.bincount(classes, minlength=6)), np.bincount(classes, minlength=6), strict=True)
    totals = tl.bincount(classes, weights)
    assert totals.tolist() == [1, 4, 0, 2.5]
    assert tl.grad(totals, [weights], tl.arange(4.0))[0].tolist() == [3, 0, 3, 1]
    assert tl.bincount([]).shape == (0,)
    assert_array_equal(
        np.asarray(tl.one_hot(classes.reshape(2, 2))), np.eye(4, dtype="i8")[classes.reshape(2, 2)], strict=True
    )
    assert tl.one_hot(1, 3, tl.float16).tolist() == [0, 1, 0]
    for call in (tl.bincount, tl.one_hot):
        with pytest.raises(tl.IndexError, match="no negative integer, got -1"):
            call([0, -1])
    with pytest.raises(tl.IndexError, match="one_hot: index 3 is out of range for axis 1, of extent 3"):
        tl.one_hot(classes, 3)


def test_one_element_of_a_foreign_array_is_no_integer():
    class Foreign:
        """As a PyTorch tensor is, an array that converts to an integer and is no sequence."""

        def __array__(self, dtype=None, copy=None):
            return np.array([False])

        def __index__(self):
            return 0

    assert tl.ones((1, 2))[Foreign()].shape == (0, 2)


@pytest.mark.parametrize("depth", [1, 2, 40])
def test_a_view_survives_recorded_writes_through_it(depth):
    w = tl.tensor(2.0, requires_grad=True)
    y = tl.zeros(4).reshape(2, 2)
    for _ in range(depth - 1):
        y = y.flip()
    older = y[1]
    y[0, 0] = w
    y[0] += w
    y[[1], 0] = 3 * w
    assert tl.grad((y * [[1, 10], [100, 0]]).sum(), [w], retain_graph=True)[0].item() == 2 + 10 + 300
    assert tl.grad(older.sum(), [w], retain_graph=True)[0].item() == 3
    y.T[1][1] = w
    assert tl.grad(y[1, 1], [w])[0].item() == 1
