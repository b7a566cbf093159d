"""Sorting, searching and sets, against NumPy."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from view_chains import DTYPES, FLOATS, axis_of, laid_out, view

import tenslet as tl

SPECIALS = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1.0, -1.0]


def check(tensor, expected):
    assert_array_equal(np.asarray(tensor), expected, strict=True)


def stable_order(array, axis, descending):
    if not descending:
        return np.argsort(array, axis, kind="stable")
    # Reversing before and after keeps equal elements in their order.
    return array.shape[axis] - 1 - np.flip(np.argsort(np.flip(array, axis), axis, kind="stable"), axis)


def spread(dtype, size, seed=0):
    """Values from the whole of a dtype's range, with repeats."""
    random = np.random.default_rng(seed)
    if dtype == "bool":
        return random.random(size) < 0.5
    pool = np.frombuffer(random.bytes(size * np.dtype(dtype).itemsize), dtype)
    if dtype in FLOATS:
        pool = np.concatenate([pool[~np.isnan(pool)], np.array(SPECIALS * (size // 50 + 1), dtype)])
    return random.choice(pool, size)


@settings(max_examples=120)
@given(st.data(), st.booleans())
def test_sorts_of_views(data, descending):
    tensor, array = view(data.draw)
    assume(array.ndim > 0)
    axis = axis_of(data.draw, array)
    order = stable_order(array, axis, descending)
    check(tl.argsort(tensor, axis=axis, descending=descending), order)
    check(tl.sort(tensor, axis=axis, descending=descending), np.take_along_axis(array, order, axis))

    k = data.draw(st.integers(0, array.shape[axis]))
    best = tl.top_k(tensor, k, axis, largest=descending)
    check(best.indices, order.take(range(k), axis))
    check(best.values, np.take_along_axis(array, order.take(range(k), axis), axis))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(70_000,), (30, 700), (300, 12)])
@pytest.mark.parametrize("descending", [False, True])
def test_sorts_keep_every_bit(dtype, shape, descending):
    array = spread(dtype, np.prod(shape)).reshape(shape)
    tensor = tl.asarray(array)
    order = stable_order(array, -1, descending)
    check(tensor.argsort(descending=descending), order)
    assert np.asarray(tensor.sort(descending=descending)).tobytes() == np.take_along_axis(array, order, -1).tobytes()
    check(tl.top_k(tensor, 7, largest=descending).indices, order[..., :7])


def test_bfloat16_sorts_as_its_values_do():
    tensor = tl.asarray(spread("float32", 3000)).astype(tl.bfloat16)
    array = np.asarray(tensor.astype(tl.float32))
    check(tl.argsort(tensor), np.argsort(array, kind="stable"))
    check(tl.sort(tensor).astype(tl.float32), np.sort(array))
    check(tl.unique_counts(tensor).counts, np.unique(array, return_counts=True, equal_nan=False)[1])


def test_gradients_go_to_the_elements_that_were_picked():
    x = tl.asarray([2.0, 1.0, 2.0, 5.0])
    x.requires_grad = True
    weights = tl.asarray([1.0, 10.0, 100.0, 1000.0])
    assert tl.grad(tl.sort(x) * weights, [x])[0].tolist() == [10, 1, 100, 1000]
    assert tl.grad(tl.sort(x, descending=True) * weights, [x])[0].tolist() == [10, 1000, 100, 1]
    assert tl.grad(tl.top_k(x, 2).values * weights[:2], [x])[0].tolist() == [10, 0, 0, 1]
    assert tl.grad(tl.unique_values(x) * weights[:3], [x])[0].tolist() == [10, 1, 0, 100]
    assert not tl.argsort(x).requires_grad


@settings(max_examples=60)
@given(st.data(), st.sampled_from(["left", "right"]))
def test_searchsorted_of_views(data, side):
    values, wanted = view(data.draw)
    unsorted, array = laid_out(data.draw, [data.draw(st.sampled_from([0, 1, 2, 7, 100]))], wanted.dtype.name)
    expected = np.asarray(np.searchsorted(np.sort(array), wanted, side))
    check(tl.searchsorted(tl.sort(unsorted, descending=True)[::-1], values, side=side), expected)
    check(tl.searchsorted(unsorted, values, side=side, sorter=tl.argsort(unsorted).astype(tl.uint8)), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("count", [100, 5000])
def test_searchsorted_over_the_whole_range(dtype, side, count):
    pool = spread(dtype, 8000)
    array = np.sort(pool)[::2]
    check(
        tl.searchsorted(tl.asarray(array), tl.asarray(pool[:count]), side=side), array.searchsorted(pool[:count], side)
    )


@pytest.mark.parametrize(
    ("array", "value", "expected"),
    [
        (np.array([0, 100, 255], "uint8"), 256, 3),
        (np.array([0, 100, 255], "uint8"), -1, 0),
        (np.array([0, 100, 255], "uint8"), 100.5, 2),
        (np.array([0, 100, 255], "uint8"), np.array(-1, "int8"), 0),
        (np.array([0, 100, 255], "uint8"), float("nan"), 3),
        (np.array([2**62, 2**62 + 1]), 2**62 + 1, 1),
        (np.array([2**63, 2**64 - 1], "uint64"), 2**64 - 1, 1),
        (np.array([2**24 + 3, 2**24 + 5]), np.array(2**24 + 4, "float32"), 1),
        (np.array([2048, 2050], "float16"), np.array(2049, "int16"), 1),
        (np.array([0.1, 0.2], "float32"), 0.2, 1),
        (np.array([False, True]), 0.5, 1),
    ],
)
def test_searchsorted_across_dtypes(array, value, expected):
    check(tl.searchsorted(tl.asarray(array), value), np.array(expected))


def check_sets(tensor, array):
    values, indices, inverse, counts = np.unique(array, True, True, True, equal_nan=False)
    expected = {"values": values, "indices": indices, "inverse_indices": inverse.reshape(array.shape), "counts": counts}
    for result in (tl.unique_all(tensor), tl.unique_counts(tensor), tl.unique_inverse(tensor)):
        for name, part in result._asdict().items():
            check(part, expected[name])
    assert np.asarray(tl.unique_values(tensor)).tobytes() == array.ravel()[indices].tobytes()


@settings(max_examples=60)
@given(st.data())
def test_sets_of_views(data):
    check_sets(*view(data.draw))


@pytest.mark.parametrize("dtype", DTYPES)
def test_sets_over_the_whole_range(dtype):
    array = spread(dtype, 3000).reshape(30, 100).T
    check_sets(tl.asarray(array), array)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_sets_of_complex_numbers(dtype):
    array = np.random.default_rng(0).choice([-1.5, -0.0, 0.0, 2, np.inf], (9, 40)).view("complex128").astype(dtype)
    array[0, 3] = complex(-7, np.nan)
    check_sets(tl.asarray(array), array)
    assert tl.unique_counts(tl.asarray(np.full(3, complex(np.nan, 1), dtype))).counts.tolist() == [1, 1, 1]


@pytest.mark.parametrize("flags", list(np.ndindex(2, 2, 2)))
def test_unique_gives_the_parts_that_are_asked_for(flags):
    array = np.array([[3, 1, 3], [2, 1, 3]])
    flags = [bool(flag) for flag in flags]
    actual, expected = tl.unique(tl.asarray(array), *flags), np.unique(array, *flags)
    for part, wanted in zip(actual, expected, strict=True) if any(flags) else [(actual, expected)]:
        check(part, wanted)


VECTOR = tl.asarray([1.0, 2.0, 3.0])
COMPLEX = tl.asarray(np.array([1j, 2j]))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: tl.sort(VECTOR, axis=1), tl.IndexError, "^sort: "),
        (lambda: tl.argsort(VECTOR[0]), tl.IndexError, "^argsort: "),
        (lambda: tl.sort(COMPLEX), tl.DTypeError, "^sort: expected a real dtype, got complex128"),
        (lambda: tl.top_k(VECTOR, 4), tl.ShapeError, "^top_k: expected k from 0 to 3.* got 4"),
        (lambda: tl.top_k(VECTOR, -1), tl.ShapeError, "^top_k: .* got -1"),
        (lambda: tl.top_k(VECTOR, 1, -2), tl.IndexError, "^top_k: "),
        (lambda: tl.searchsorted(VECTOR[None], 1), tl.ShapeError, "^searchsorted: expected a vector"),
        (lambda: tl.searchsorted(VECTOR, 1j), tl.DTypeError, "^searchsorted: expected a real dtype"),
        (lambda: tl.searchsorted(VECTOR, 1, side="middle"), tl.ArgumentError, "^searchsorted: .*middle"),
        (lambda: tl.searchsorted(VECTOR, 1, sorter=VECTOR), tl.DTypeError, "^searchsorted: .*integer sorter"),
        (lambda: tl.searchsorted(VECTOR, 1, sorter=tl.arange(2)), tl.ShapeError, r"^searchsorted: .*\[3\], got \[2\]"),
        (lambda: tl.searchsorted(VECTOR, 1, sorter=tl.arange(1, 4)), tl.IndexError, "^searchsorted: .*to 2, got 3"),
        (lambda: tl.searchsorted(VECTOR, 1, sorter=tl.arange(-1, 2)), tl.IndexError, "^searchsorted: .*got -1"),
    ],
)
def test_errors(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("length", [3, 100, 70_000])
def test_any_byte_but_zero_is_one_true(length):
    raw = np.resize(np.array([255, 0, 2], "u1"), length)
    mask = tl.asarray(raw.view(bool))
    assert tl.sort(mask).tolist() == sorted(raw != 0)
    assert mask.argsort(0).tolist() == np.argsort(raw != 0, stable=True).tolist()
    assert tl.top_k(mask, 2).indices.tolist() == [0, 2]
    assert tl.unique(mask).tolist() == [False, True]
