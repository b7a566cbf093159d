"""Complex numbers, against NumPy."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from view_chains import COMPLEX, DTYPES, axes_of, axis_of, laid_out, view

import tenslet as tl

UNARY = "abs negative conj square reciprocal sign round sqrt exp exp2 expm1 log log2 log10 log1p angle"
TRIGONOMETRIC = "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
EDGES = [0.0, -0.0, 1.0, -2.5, np.inf, -np.inf, np.nan]


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def check(tensor, expected, dtype, ulps=8):
    actual = np.asarray(tensor)
    assert (actual.shape, actual.dtype) == (np.shape(expected), dtype)
    tolerance = ulps * np.finfo(dtype).eps
    assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("name", f"{UNARY} {TRIGONOMETRIC}".split())
def test_functions(name, dtype):
    # The real and imaginary axes, from both sides, are where the branch cuts lie.
    parts = [0.0, -0.0, 0.3, -0.7, 1.5, -4.0]
    array = np.array([complex(*pair) for pair in itertools.product(parts, parts) if any(pair)], dtype)
    check(getattr(tl, name)(array), getattr(np, name)(array.astype("c16")), getattr(np, name)(array).dtype)


@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("name", f"abs sqrt exp log isnan isinf isfinite {TRIGONOMETRIC}".split())
def test_infinities_and_nan(name, dtype):
    array = np.array([complex(*pair) for pair in itertools.product(EDGES, EDGES)], dtype)
    actual, expected = np.asarray(getattr(tl, name)(array)), getattr(np, name)(array)
    assert_allclose([actual.real, actual.imag], [expected.real, expected.imag], rtol=1e-6)


def test_extreme_magnitudes():
    assert tl.abs(tl.asarray([3e300 + 4e300j, 3e-320 + 4e-320j], tl.complex128)).tolist() == [5e300, 5e-320]
    assert (tl.asarray(1e300 + 1e300j, tl.complex128) / (1e300 - 1e300j)).item() == 1j
    assert_allclose(np.asarray(tl.sign(tl.asarray([3e38 + 3e38j, 1e-45 + 1e-45j]))), [(1 + 1j) / 2**0.5] * 2, 1e-6)
    tiny = tl.asarray(1e-20 + 2e-20j, tl.complex128)
    assert tl.expm1(tiny).item() == tl.log1p(tiny).item() == 1e-20 + 2e-20j
    assert (tl.asarray([0j, 0j, 1 + 2j]) ** tl.asarray([0, 2, 2])).tolist() == [1, 0, -3 + 4j]


@pytest.mark.usefixtures("each_target")
@given(st.data())
def test_arithmetic_on_views(data):
    left, a = view(data.draw, COMPLEX)
    right, b = laid_out(
        data.draw, a.shape[data.draw(st.integers(0, a.ndim)) :], data.draw(st.sampled_from(DTYPES + COMPLEX))
    )
    dtype = np.promote_types(a.dtype, b.dtype) if b.dtype.kind in "fc" else a.dtype
    for name in ("add", "subtract", "multiply"):
        check(getattr(tl, name)(right, left), getattr(np, name)(b, a), dtype, 0)
    check(right / (left + 5), b / (a.astype("c16") + 5), dtype)
    assert_array_equal(np.asarray(left == right), a == b, strict=True)
    assert_array_equal(np.asarray(tl.complex(left.imag, left.real)), a.imag + 1j * a.real, strict=True)


@given(st.data())
def test_reductions_and_products_of_views(data):
    tensor, array = view(data.draw, COMPLEX)
    wide, axes = array.astype("c16"), axes_of(data.draw, array)
    check(tensor.sum(axes), wide.sum(axes), array.dtype, 0)
    assert_array_equal(np.asarray(tensor.any(axes)), array.any(axes))
    check(tensor.vector_norm(axes), np.sqrt((abs(wide) ** 2).sum(axes)), array.real.dtype, 256)
    if array.size:
        check(tensor.mean(axes), wide.mean(axes), array.dtype)
        check(tensor.std(axes), wide.std(axes), array.real.dtype, 256)
    if array.ndim:
        axis = axis_of(data.draw, array)
        check(tensor.cumulative_sum(axis), wide.cumsum(axis), array.dtype, 0)
        turns = tl.exp(tensor.real / 8 * 1j)
        exact = np.asarray(turns).astype("c16")
        check(turns.prod(axis), exact.prod(axis), array.dtype, 8 + array.shape[axis])
        check(turns.cumulative_prod(axis), exact.cumprod(axis), array.dtype, 8 + array.shape[axis])
        other, b = laid_out(data.draw, (array.shape[-1], 5), data.draw(st.sampled_from([array.dtype.name, "int8"])))
        check(tensor @ other, wide @ b, array.dtype, 0)


def test_promotion():
    for real, expected in {
        "bool": 64,
        "int64": 64,
        "float16": 64,
        "bfloat16": 64,
        "float32": 64,
        "float64": 128,
    }.items():
        x = tl.ones(2, real)
        assert (x + 1j).dtype.name == (x * tl.asarray([1j, 2])).dtype.name == f"complex{expected}"
        assert (x + tl.ones(2, tl.complex128)).dtype == tl.complex128
    assert (tl.asarray(1j) * 2.0).dtype == tl.asarray([1, 2.5, 1j]).dtype == tl.full(2, 1j).dtype == tl.complex64
    assert (tl.ones(1, tl.float64) + [0.1j]).item() == 1 + 0.1j  # noqa: RUF005
    assert tl.asarray(2**24 + 1) != 2**24 + 0j


def test_parts_are_views():
    z = tl.asarray([[1 + 2j, 3 + 4j]]).flip()
    assert (z.real.tolist(), z.imag.tolist(), z.imag.strides[1]) == ([[3, 1]], [[4, 2]], -2)
    z.real *= 2
    z.imag[0, 1] = 7
    z += z.imag
    assert z.tolist() == [[10 + 4j, 9 + 7j]]
    assert repr(z.conj()) == "tensor([[10.-4.j,  9.-7.j]], dtype=complex64)"
    assert complex(z[0, 0]) == 10 + 4j


def test_gradients_point_uphill():
    z = tl.tensor([3 + 4j], requires_grad=True)
    x = tl.tensor([2.0], requires_grad=True)
    (abs(z * x) ** 2).backward()
    assert z.grad.tolist() == pytest.approx([24 + 32j])
    assert (x.grad.dtype, x.grad.tolist()) == (tl.float32, [100])
    with pytest.raises(tl.AutogradError, match="real or imaginary part"):
        (z * 2).real[0] = 1


@pytest.mark.parametrize(
    "call",
    [
        lambda z: z.astype(tl.float32),
        lambda z: tl.zeros(2).assign(z),
        lambda z: tl.zeros(2).__iadd__(z),
        lambda z: tl.zeros(2).__setitem__([0], 1j),
        lambda z: tl.full(2, 1j, tl.float64),
        lambda z: tl.asarray([1j], tl.int32),
        lambda z: tl.arange(1j),
        lambda z: tl.linspace(0, 1j, 3, dtype=tl.float32),
        lambda z: float(z[0]),
        lambda z: z < 1,
        lambda z: z.max(initial=0),
        lambda z: tl.zeros(2).clip(1j),
    ],
)
def test_the_imaginary_part_is_never_dropped(call):
    with pytest.raises(tl.DTypeError):
        call(tl.asarray([1j, 2]))


@pytest.mark.parametrize("side", [0.0, -0.0])
@pytest.mark.parametrize("name", ["asin", "acos", "asinh", "acosh", "atan", "atanh", "sqrt", "log"])
def test_gradients_on_branch_cuts(name, side):
    for place in (-2.0, -0.5, 2.0):
        points = [
            complex(side, place + step) if name in ("asinh", "atan") else complex(place + step, side)
            for step in (0, 1e-6, -1e-6)
        ]
        z = tl.tensor(points[0], tl.complex128, requires_grad=True)
        slope = (getattr(np, name)(points[1]) - getattr(np, name)(points[2])) / (points[1] - points[2])
        assert tl.grad(getattr(tl, name)(z), [z])[0].item() == pytest.approx(slope.conjugate(), rel=1e-6)


def test_a_real_tensor_has_no_imaginary_part_to_write():
    x = tl.ones(2)
    assert x.imag.tolist() == [0, 0]
    with pytest.raises(tl.ArgumentError, match="read-only"):
        x.imag[0] = 4


def test_zeros_have_the_signs_that_the_array_api_gives_them():
    assert repr(tl.expm1(tl.asarray(complex(-0.0, 0))).item()) == "0j"
    assert repr(tl.tanh(tl.asarray(complex(np.inf, 2))).item()) == "(1+0j)"
    assert repr(tl.sign(tl.asarray([complex(-0.0, 0), complex(-0.0, -0.0)])).tolist()) == "[0j, 0j]"
