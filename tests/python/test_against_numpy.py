"""Seeded property tests: random chains of views, and ops on them, against NumPy."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from view_chains import (
    DTYPES,
    FLOATS,
    INTEGERS,
    WRITABLE,
    apply_chain,
    axes_of,
    axis_of,
    laid_out,
    shapes,
    values,
    view,
)

import tenslet as tl

TOLERANCES = {"float16": 1e-3, "float32": 2e-6, "float64": 1e-13}


@pytest.fixture(autouse=True)
def quiet_numpy():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)
        yield


def check(tensor, expected, dtype=None):
    """Floats are compared with a wider result, at the precision of their own dtype."""
    actual = np.asarray(tensor)
    assert actual.shape == np.shape(expected)
    assert actual.dtype == (dtype or expected.dtype)
    tolerance = TOLERANCES.get(actual.dtype.name)
    if tolerance:
        assert_allclose(actual, np.asarray(expected).astype(actual.dtype), rtol=tolerance, atol=tolerance)
    else:
        assert_array_equal(actual, expected)


def floating(dtype):
    return dtype if dtype.kind == "f" else np.dtype("float32")


def promoted(first, second):
    if (first.kind == "f") != (second.kind == "f"):
        return first if first.kind == "f" else second
    return np.promote_types(first, second)


def partner_dtypes(dtype):
    return [
        name
        for name in DTYPES
        if {dtype.name, np.dtype(name).kind} != {"uint64", "i"} and {name, dtype.kind} != {"uint64", "i"}
    ]


@pytest.mark.usefixtures("each_target")
@given(st.data())
def test_views_copies_and_casts(data):
    tensor, array = view(data.draw)
    assert_array_equal(np.asarray(tensor), array, strict=True)
    assert_array_equal(np.asarray(tensor.copy()), array, strict=True)
    dtype = data.draw(st.sampled_from(DTYPES))
    expected = np.maximum(array, 0) if array.dtype.kind == "f" and dtype[0] == "u" else array
    assert_array_equal(np.asarray(tensor.astype(dtype)), expected.astype(dtype), strict=True)


@given(st.data())
def test_gradients_of_views_count_each_use(data):
    shape = data.draw(shapes)
    leaf = tl.zeros(shape, tl.float64, requires_grad=True)
    tensor, positions = apply_chain(data.draw, leaf, np.arange(leaf.size).reshape(shape))
    weights = values(data.draw, positions.shape, "float64")
    tensor.backward(weights)
    assert_array_equal(np.asarray(leaf.grad), np.bincount(positions.ravel(), weights.ravel(), leaf.size).reshape(shape))


@given(st.data())
def test_writes_between_overlapping_views(data):
    expected = values(data.draw, data.draw(shapes), data.draw(st.sampled_from(INTEGERS + FLOATS)))
    tensor = tl.tensor(expected)
    target, target_array = apply_chain(data.draw, tensor, expected, WRITABLE)
    source, source_array = apply_chain(data.draw, tensor, expected)
    if source_array.shape != target_array.shape:
        source, source_array = target.flip(), np.flip(target_array)
    if data.draw(st.booleans()):
        target -= source
        target_array -= source_array.copy()
    else:
        target[...] = source
        target_array[...] = source_array.copy()
    assert_array_equal(np.asarray(tensor), expected)


EXACT_UNARY = [
    "abs",
    "negative",
    "sign",
    "square",
    "floor",
    "ceil",
    "trunc",
    "round",
    "isnan",
    "signbit",
    "logical_not",
]
FLOATING_UNARY = [
    *("sqrt", "reciprocal", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan"),
    *("asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
]


@given(st.data())
def test_unary_ops(data):
    tensor, array = view(data.draw, INTEGERS + FLOATS)
    name = data.draw(st.sampled_from(EXACT_UNARY))
    check(getattr(tl, name)(tensor), getattr(np, name)(array))
    name = data.draw(st.sampled_from(FLOATING_UNARY))
    check(getattr(tl, name)(tensor), getattr(np, name)(array.astype("float64")), floating(array.dtype))


ANY_BINARY = [
    *("add", "multiply", "maximum", "minimum", "equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
    *("logical_and", "logical_or", "logical_xor"),
]
NUMERIC_BINARY = ["subtract", "remainder", "fmod", "floor_divide"]
INTEGER_BINARY = ["bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_left_shift", "bitwise_right_shift"]


@pytest.mark.usefixtures("each_target")
@given(st.data())
def test_binary_ops_broadcast_and_promote(data):
    left, a = view(data.draw)
    shape = [data.draw(st.sampled_from([extent, extent, 1])) for extent in a.shape[data.draw(st.integers(0, 1)) :]]
    right, b = laid_out(data.draw, shape, data.draw(st.sampled_from(partner_dtypes(a.dtype))))
    dtype = promoted(a.dtype, b.dtype)
    a, b = a.astype(dtype), b.astype(dtype)
    name = data.draw(
        st.sampled_from(ANY_BINARY + NUMERIC_BINARY * (dtype.kind != "b") + INTEGER_BINARY * (dtype.kind in "iu"))
    )
    check(getattr(tl, name)(left, right), getattr(np, name)(a, b))
    name = data.draw(st.sampled_from(["divide", "atan2", "hypot", "logaddexp", "copysign"]))
    check(getattr(tl, name)(right, left), getattr(np, name)(b.astype("float64"), a.astype("float64")), floating(dtype))
    check(tl.where(right > 0, left, right), np.where(b > 0, a, b))
    check(tl.clip(left, right, True), np.clip(a, b, True))


@pytest.mark.usefixtures("each_target")
@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_arithmetic_over_the_whole_range(dtype):
    info = np.iinfo(dtype)
    edges = [
        value for value in (info.min, info.min + 1, -3, -1, 0, 1, 2, 7, info.max - 1, info.max) if value >= info.min
    ]
    drawn = np.random.default_rng(0).integers(info.min, info.max, 90, dtype)
    a = np.concat([np.array(edges, dtype), drawn, drawn >> info.bits // 2])
    b = a[:, None]
    for name in ["add", "subtract", "multiply", "floor_divide", "remainder", "fmod", "less", *INTEGER_BINARY]:
        check(getattr(tl, name)(a, b), getattr(np, name)(a, b))
    check(tl.pow(a, np.maximum(b, 0)), np.pow(a, np.maximum(b, 0)))
    check(tl.trunc_divide(a, b), np.floor_divide(a - np.fmod(a, b), b))


@pytest.mark.usefixtures("each_target")
@given(st.data())
def test_reductions(data):
    tensor, array = view(data.draw)
    options = {"axis": data.draw(st.none() | st.just(axes_of(data.draw, array))), "keepdims": data.draw(st.booleans())}
    is_float = array.dtype.kind == "f"
    wide = array.astype("float64")
    check(tensor.sum(**options), (wide if is_float else array).sum(**options), array.dtype if is_float else None)
    check(tensor.max(initial=1, **options), array.max(initial=1, **options))
    check(tensor.min(initial=1, **options), array.min(initial=1, **options))
    for name in ["any", "all"] if is_float else ["any", "all", "prod"]:
        check(getattr(tensor, name)(**options), getattr(array, name)(**options))
    for name in ["mean", "var", "std"]:
        check(getattr(tensor, name)(**options), getattr(wide, name)(**options), floating(array.dtype))
    order = data.draw(st.sampled_from([0, 1, 2, 3, np.inf]))
    if array.size:
        expected = np.linalg.vector_norm(wide, ord=order, **options)
        check(tensor.vector_norm(ord=order, **options), expected, floating(array.dtype))


@pytest.mark.usefixtures("each_target")
@pytest.mark.parametrize("dtype", ["float32", "float64", "uint64"])
def test_reductions_of_rows_far_longer_than_a_tile(dtype):
    array = np.random.default_rng(0).uniform(5, 100, (2, 1_000_003)).astype(dtype)
    array[0, [8192, 31_295]] = array[1, [-1, 16_383]] = [1, 200]
    tensor, wide = tl.asarray(array), array.astype("float64")
    for axis in (1, None):
        check(tensor.sum(axis), wide.sum(axis), dtype)
        check(tensor.vector_norm(axis=axis), np.linalg.vector_norm(wide, axis=axis), floating(array.dtype))
        for name in ["min", "max", "argmin", "argmax"]:
            check(getattr(tensor, name)(axis), getattr(array, name)(axis))
    if dtype != "uint64":
        array[1, 9000] = np.nan
        check(tl.asarray(array).max(1), array.max(1))


@pytest.mark.usefixtures("each_target")
@given(st.data())
def test_ops_along_an_axis(data):
    tensor, array = view(data.draw)
    if array.size == 0 or array.ndim == 0:
        tensor, array = laid_out(data.draw, (3, 40), array.dtype.name)
    axis = axis_of(data.draw, array)
    is_float = array.dtype.kind == "f"
    wide = array.astype("float64")
    for along in (axis, None):
        check(tensor.argmax(along), array.argmax(along))
        check(tensor.argmin(along), array.argmin(along))
    check(tensor.cumulative_sum(axis), (wide if is_float else array).cumsum(axis), array.dtype if is_float else None)
    axes = data.draw(st.sampled_from([axis, axes_of(data.draw, array)]))
    shares = np.exp(wide) / np.exp(wide).sum(axes, keepdims=True)
    check(tensor.softmax(axes), shares, floating(array.dtype))
    check(tensor.log_softmax(axes), np.log(shares), floating(array.dtype))

    indices = np.random.default_rng(0).integers(
        -array.shape[axis], array.shape[axis], data.draw(st.sampled_from([(), (0,), (5,), (2, 3)]))
    )
    check(tensor.take(np.asarray(indices), axis), array.take(indices, axis))
    check(tl.concat([tensor, tensor.flip()], axis), np.concat([array, np.flip(array)], axis))
    check(tl.stack([tensor.flip(), tensor], axis), np.stack([np.flip(array), array], axis))
    for part, expected in zip(tl.split(tensor, [1, 4], axis), np.split(array, [1, 4], axis), strict=True):
        check(part, expected)


@pytest.mark.usefixtures("each_target")
@given(st.data())
def test_nan_wins_in_any_layout(data):
    tensor, array = laid_out(
        data.draw, data.draw(st.sampled_from([(70, 130), (9000,), (3, 5, 700)])), data.draw(st.sampled_from(FLOATS))
    )
    array[np.random.default_rng(data.draw(st.integers(0, 99))).random(array.shape) < 0.002] = np.nan
    axis = data.draw(st.none() | st.just(axis_of(data.draw, array)))
    for name in ["max", "min", "argmax", "argmin"]:
        check(getattr(tensor, name)(axis), getattr(array, name)(axis))


@given(st.data())
def test_pad(data):
    shape = data.draw(st.lists(st.integers(1, 6), min_size=1, max_size=3))
    tensor, array = laid_out(data.draw, shape, data.draw(st.sampled_from(DTYPES)))
    widths = [(data.draw(st.integers(0, 14)), data.draw(st.integers(0, 14))) for _ in shape]
    mode = data.draw(st.sampled_from(["constant", "reflect", "edge", "wrap"]))
    check(tl.pad(tensor, widths, mode), np.pad(array, widths, mode))


@pytest.mark.usefixtures("each_target")
@given(st.data())
def test_matmul(data):
    sizes = st.one_of(st.integers(0, 8), st.sampled_from([13, 16, 64, 65, 100, 280, 410]))
    m, k, n = data.draw(st.tuples(sizes, sizes, sizes).filter(lambda extents: np.prod(extents) < 3e6))
    batches = data.draw(st.sampled_from([((), ()), ((), ()), ((3,), ()), ((), (2,)), ((2, 1), (3,))]))
    left_shape = data.draw(st.sampled_from([(*batches[0], m, k)] * 5 + [(k,)]))
    right_shape = data.draw(st.sampled_from([(*batches[1], k, n)] * 5 + [(k,)]))
    left, a = laid_out(data.draw, left_shape, data.draw(st.sampled_from(["float32"] * 6 + INTEGERS + FLOATS)))
    right, b = laid_out(
        data.draw, right_shape, data.draw(st.sampled_from([a.dtype.name] * 20 + partner_dtypes(a.dtype)))
    )
    dtype = promoted(a.dtype, b.dtype)
    wide = "float64" if dtype.kind == "f" else dtype
    check(left @ right, a.astype(wide) @ b.astype(wide), dtype)
