"""The array API's manipulation, creation and inspection functions, against NumPy, and a library that builds on them."""

import numpy as np
import pytest
from einops import array_api as einops
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from view_chains import COMPLEX, DTYPES, FLOATS, INTEGERS, axes_of, axis_of, laid_out

import tenslet as tl

NAMES = DTYPES + COMPLEX


def operand(draw, least_rank=0, dtypes=NAMES):
    shape = draw(st.lists(st.sampled_from([0, 1, 2, 3, 4, 17]), min_size=least_rank, max_size=3))
    return laid_out(draw, shape, draw(st.sampled_from(dtypes)))


def same(actual, expected):
    assert_array_equal(np.asarray(actual), expected, strict=True)


@given(st.data())
def test_rearranging(data):
    tensor, array = operand(data.draw)
    axes = axes_of(data.draw, array)
    places = data.draw(st.permutations(range(-array.ndim, 0)))[: len(axes)]
    counts = data.draw(st.lists(st.integers(0, 3), max_size=4))
    shifts = [data.draw(st.integers(-40, 40)) for _ in axes]
    same(tl.moveaxis(tensor, axes, places), np.moveaxis(array, axes, places))
    same(tl.tile(tensor, counts), np.tile(array, counts))
    same(tl.repeat(tensor, len(counts)), np.repeat(array, len(counts)))
    same(tl.roll(tensor, 5), np.roll(array, 5))
    if axes:
        same(tl.roll(tensor, shifts, axes), np.roll(array, shifts, axes))
        same(tl.roll(tensor, shifts[0], axes), np.roll(array, shifts[0], axes))
    same(tl.count_nonzero(tensor, axes), np.count_nonzero(array, axes))
    for result in (tl.tile(tensor, ()), tl.repeat(tensor, 1), tl.roll(tensor, 0), tl.roll(tensor, (), ())):
        assert not result.shares_storage(tensor)


@given(st.data())
def test_along_one_axis(data):
    tensor, array = operand(data.draw, 1)
    axis = axis_of(data.draw, array)
    counts = np.array([data.draw(st.integers(0, 3)) for _ in range(array.shape[axis])], "u1")
    order = data.draw(st.integers(0, 5))
    same(tl.repeat(tensor, counts, axis), np.repeat(array, counts, axis))
    same(tl.diff(tensor, axis=axis, n=order), np.diff(array, order, axis))
    one = array.dtype.type(1)
    same(tl.diff(tensor, axis=axis, prepend=one.item(), append=tensor), np.diff(array, 1, axis, one, array))
    parts = tl.unstack(tensor, axis=axis)
    assert [part.tolist() for part in parts] == [part.tolist() for part in np.unstack(array, axis=axis)]
    if array.dtype.name in INTEGERS:
        same(
            tl.cumulative_prod(tensor, axis=axis, include_initial=True),
            np.cumulative_prod(array, axis=axis, include_initial=True),
        )


@given(st.data(), st.integers(-20, 20))
def test_triangles(data, k):
    tensor, array = operand(data.draw, 2)
    same(tl.tril(tensor, k=k), np.tril(array, k))
    same(tl.triu(tensor, k=k), np.triu(array, k))


@given(st.data())
def test_fold_adds_windows_back(data):
    tensor, array = operand(data.draw, 1, INTEGERS + FLOATS + COMPLEX)
    axis = axis_of(data.draw, array)
    extent = array.shape[axis]
    size, step = data.draw(st.integers(0, extent)), data.draw(st.integers(1, 3))
    uses = np.zeros(extent, array.dtype)
    for start in range(0, extent - size + 1, step):
        uses[start : start + size] += 1
    same(
        tensor.unfold(axis, size, step).fold(axis, step, extent),
        np.moveaxis(np.moveaxis(array, axis, -1) * uses, -1, axis),
    )


def test_the_gradient_of_a_running_product_with_zeros():
    x = tl.tensor([2.0, 0, 3, 0, 5], requires_grad=True)
    assert tl.grad(x.cumulative_prod(), [x])[0].tolist() == [1, 2 + 6, 0, 0, 0]


@pytest.mark.parametrize("indexing", ["xy", "ij"])
@pytest.mark.parametrize("lengths", [(), (2,), (2, 3), (2, 0, 4)])
def test_meshgrid(lengths, indexing):
    vectors = [np.arange(length) for length in lengths]
    for actual, expected in zip(
        tl.meshgrid(*vectors, indexing=indexing), np.meshgrid(*vectors, indexing=indexing), strict=True
    ):
        same(actual, expected)


@pytest.mark.parametrize("endpoint", [True, False])
@pytest.mark.parametrize("ends", [(1, 100), (-8, -0.5), (1j, 20j), (-1 + 1j, 3 - 2j)])
@pytest.mark.parametrize("name", ["linspace", "logspace", "geomspace"])
def test_spaced_values(name, ends, endpoint):
    for num in (0, 1, 7):
        expected = getattr(np, name)(*ends, num, endpoint=endpoint)
        actual = getattr(tl, name)(*ends, num, endpoint=endpoint, dtype=expected.dtype)
        assert_allclose(np.asarray(actual), expected, rtol=1e-13, strict=True)
    assert tl.geomspace(1, 256, 9, dtype=tl.int32).tolist() == [2**power for power in range(9)]


@pytest.mark.usefixtures("each_target")
@pytest.mark.parametrize("dtype", FLOATS)
def test_nextafter(dtype):
    limits = np.finfo(dtype)
    numbers = np.array([0, 1, limits.smallest_subnormal, limits.smallest_normal, limits.max, np.inf, np.nan], dtype)
    numbers = np.concat([numbers, -numbers])
    with np.errstate(all="ignore"):
        same(tl.nextafter(numbers[:, None], numbers), np.nextafter(numbers[:, None], numbers))
    assert tl.nextafter(tl.ones((), tl.bfloat16), 2).item() == 1 + 2**-7


@pytest.mark.parametrize("name", NAMES)
def test_what_is_said_of_a_dtype(name):
    dtype, theirs = getattr(tl, name), np.dtype(name)
    for kind in (
        "bool",
        "signed integer",
        "unsigned integer",
        "integral",
        "real floating",
        "complex floating",
        "numeric",
    ):
        assert tl.isdtype(dtype, kind) == np.isdtype(theirs, kind)
    for other in NAMES:
        same_kind = any({theirs.kind, np.dtype(other).kind} <= set(kinds) for kinds in ("b", "iu", "fc"))
        assert tl.can_cast(dtype, other) == (same_kind and np.can_cast(name, other))
    if theirs.kind in "fc":
        for field in ("bits", "eps", "max", "min", "smallest_normal"):
            assert getattr(tl.finfo(dtype), field) == getattr(np.finfo(name), field)
    if theirs.kind in "iu":
        assert (tl.iinfo(dtype).min, tl.iinfo(dtype).max) == (np.iinfo(name).min, np.iinfo(name).max)


def test_inspection():
    x = tl.zeros(2, device="cpu")
    info = tl.__array_namespace_info__()
    assert x.__array_namespace__(api_version="2024.12") is tl
    assert x.to_device(info.default_device()) is x
    assert info.dtypes().keys() == np.__array_namespace_info__().dtypes().keys()
    assert tl.result_type(tl.int8, 1, tl.uint8) == tl.int16
    assert tl.result_type(1j, tl.float64, x) == tl.complex128
    assert (tl.finfo(tl.bfloat16).eps, tl.finfo(tl.bfloat16).max) == (2**-7, 2.0**128 - 2.0**120)
    with pytest.raises(tl.ArgumentError, match="cuda"):
        x.to_device("cuda")


def test_matmul_in_place_and_divmod():
    x = tl.asarray([[1, 2], [3, 4]])
    row = x[0]
    x @= x
    assert row.tolist() == [7, 10]
    assert [part.tolist() for part in divmod(-row, 4)] == [[-2, -3], [1, 2]]
    with pytest.raises(tl.ShapeError, match="in place"):
        x @= tl.ones((2, 3), tl.int64)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x: tl.tile(x, (-1,)), tl.ShapeError),
        (lambda x: tl.tile(x, (2**62, 2**62)), tl.ShapeError),
        (lambda x: tl.repeat(x, [1, -1], 0), tl.ShapeError),
        (lambda x: tl.repeat(x, [2**62, 2**62], 0), tl.ShapeError),
        (lambda x: tl.repeat(x, [1, 2], 1), tl.ShapeError),
        (lambda x: tl.roll(x, (1, 2, 3), (0, 1)), tl.ShapeError),
        (lambda x: tl.moveaxis(x, (0, 1), (0, 0)), tl.IndexError),
        (lambda x: tl.tril(x[0]), tl.ShapeError),
        (lambda x: tl.fold(x, 0, 1, 9), tl.ShapeError),
        (lambda x: tl.meshgrid(x), tl.ShapeError),
        (lambda x: tl.diff(x, n=-1), tl.ArgumentError),
        (lambda x: tl.geomspace(-1, 1), tl.ArgumentError),
        (lambda x: tl.finfo(tl.int8), tl.DTypeError),
    ],
)
def test_bad_arguments(call, error):
    with pytest.raises(error):
        call(tl.zeros((2, 3)))


def test_einops():
    array = np.arange(48.0).reshape(2, 4, 6)
    x = tl.tensor(array, requires_grad=True)
    calls = [
        lambda x: einops.rearrange(x, "b (h p) w -> (b h) w p", p=2),
        lambda x: einops.rearrange([x, x], "n b h w -> h (n b w)"),
        lambda x: einops.repeat(x, "b h w -> b h (w 2) c", c=3),
        lambda x: einops.pack([x, x[:, 0]], "b * w")[0],
        lambda x: einops.unpack(x, [[1], [], [2]], "b * w")[2],
        *(
            lambda x, how=how: einops.reduce(x, "b (h 2) w -> w h", how)
            for how in ("sum", "mean", "max", "min", "prod")
        ),
    ]
    for call in calls:
        result = call(x)
        assert result.requires_grad
        same(result.detach(), call(array))
    same(einops.asnumpy(x.detach()), array)


@pytest.mark.usefixtures("each_target")
@pytest.mark.parametrize("dtype", FLOATS)
def test_sine_and_cosine_peak_at_one(dtype):
    turns = np.arange(-8, 9)
    assert tl.cos((turns * np.pi).astype(dtype)).tolist() == np.cos((turns * np.pi).astype(dtype)).tolist()
    assert (
        tl.sin(((turns + 0.5) * np.pi).astype(dtype)).tolist() == np.sin(((turns + 0.5) * np.pi).astype(dtype)).tolist()
    )


def test_a_diagonal_may_be_any_distance_away():
    assert tl.eye(2, k=2**70).tolist() == tl.eye(2, k=-(2**70)).tolist() == [[0, 0], [0, 0]]
