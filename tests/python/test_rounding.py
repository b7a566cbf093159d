"""Where a result is rounded: plain numbers beside 16-bit floats, floor division, and norms at the ends of the range."""

import math
import operator
from fractions import Fraction

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tenslet as tl

HALVES = [tl.float16, tl.bfloat16]
NAMES = ["add", "subtract", "multiply", "divide", "floor_divide", "remainder", "fmod", "pow", "logaddexp"]
UPDATES = {
    "add": operator.iadd,
    "subtract": operator.isub,
    "multiply": operator.imul,
    "divide": operator.itruediv,
    "floor_divide": operator.ifloordiv,
    "remainder": operator.imod,
    "pow": operator.ipow,
}


def wide(x):
    return x.detach().astype(tl.float64).numpy()


def samples(dtype):
    return tl.asarray(np.geomspace(1e-3, 1e3, 301)).astype(dtype)


def in_float32(name, x1, x2, dtype):
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(*(np.float32(x).astype(np.float64) for x in (x1, x2)))
    return wide(tl.asarray(exact).astype(tl.float32).astype(dtype))


def test_a_number_beyond_float16_scales_it():
    assert (tl.tensor([1000], tl.float16) / 1e5).tolist() == [np.float16(0.01)]
    assert (tl.tensor([0.001], tl.float16) * 65536.0).tolist() == [65.5625]


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", [*NAMES, "hypot", "atan2"])
@pytest.mark.parametrize("number", [0.1, 1e-8, 100_000, 1.0001])
def test_a_number_stays_in_float32(dtype, name, number):
    x, op = samples(dtype), getattr(tl, name)
    assert op(x, number).dtype == op(number, x).dtype == dtype
    assert_array_equal(wide(op(x, number)), in_float32(name, wide(x), number, dtype))
    assert_array_equal(wide(op(number, x)), in_float32(name, number, wide(x), dtype))
    if name in UPDATES:
        assert_array_equal(wide(UPDATES[name](x.copy(), number)), wide(op(x, number)))
        assert_array_equal(wide(UPDATES[name](x.copy().requires_grad_() * 1, number)), wide(op(x, number)))


@pytest.mark.parametrize(
    ("function", "at", "seed", "slope"),
    [
        (lambda x: x / 1e5, 1000, 1000, 0.01),
        (lambda x: x * 65536.0, 0.001, 2**-10, 64),
        (lambda x: 1e5 / x, 100, 1, -10),
        (lambda x: operator.imul(x * 1, 1e5), 0.001, 2**-10, 1e5 / 1024),
        (lambda x: x**1.0004, 1000, 1, 1.0004 * 1000**0.0004),
    ],
)
def test_gradients_use_the_same_number(function, at, seed, slope):
    x = tl.tensor([at], tl.float16, requires_grad=True)
    for create_graph in (False, True):
        (gradient,) = tl.grad(function(x), x, tl.tensor([seed], tl.float16), create_graph=create_graph)
        assert (gradient.dtype, gradient.tolist()) == (tl.float16, [np.float16(slope)])


def scaled(x):
    y = tl.abs(x / 1e5 + 1e-4) * 65536.0
    y *= 1.0004
    return 1e5 / y - 0.1, x // 0.1, x > 1e-8


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("kernels", ["simd", "reference"])
def test_compiled_results_have_the_same_bits(dtype, kernels):
    x, registry = samples(dtype), tl.KernelRegistry.global_()
    expected = scaled(x)
    registry.prefer(kernels)
    try:
        results = tl.compile(scaled, strict=True)(x)
    finally:
        registry.prefer("simd")
    for result, eager in zip(results, expected, strict=True):
        assert result.dtype == eager.dtype
        assert_array_equal(wide(result), wide(eager))


def run_exported(function, inputs, path):
    tl.export(function, tuple(inputs), path)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    return session.run(None, {given.name: x.numpy() for given, x in zip(session.get_inputs(), inputs, strict=True)})


@pytest.mark.parametrize("name", NAMES)
def test_exported_results_agree(name, tmp_path):
    def function(x):
        return getattr(tl, name)(x, 1.0004), getattr(tl, name)(1e5, x)

    x = samples(tl.float16)
    for result, eager in zip(run_exported(function, [x], tmp_path / "f.onnx"), function(x), strict=True):
        assert_array_equal(result, eager.numpy(), strict=True)


def test_a_comparison_rounds_a_number_only_within_the_range():
    x = tl.tensor([0, 0.1, 65504, math.inf], tl.float16)
    assert (x == 0.1).tolist() == [False, True, False, False]
    assert tl.all(tl.clip(x, max=0.3) <= 0.3)
    for number in (1e-8, -1e-8, 1e-60, 1e5, 100_000, 1e60, math.inf, 0):
        for compare in (operator.lt, operator.le, operator.eq, operator.ne, operator.ge, operator.gt):
            assert compare(x, number).tolist() == [compare(value, number) for value in x.tolist()]


@pytest.mark.parametrize("dtype", HALVES)
def test_picking_a_number_rounds_it(dtype):
    x = tl.tensor([0, 1], dtype)
    tenth = tl.tensor(0.1, dtype).item()
    for result in (tl.maximum(x, 0.1), tl.clip(x, 0.1), tl.where(x > 0, x, 0.1)):
        assert (result.dtype, result.tolist()) == (dtype, [tenth, 1])


def test_floor_division_follows_python():
    one = tl.tensor([1.0], tl.float64)
    assert ((one // 0.1).item(), (one % 0.1).item()) == divmod(1.0, 0.1) == (9, 0.09999999999999995)
    divisor = tl.tensor([0.1], tl.float64, requires_grad=True)
    assert [tl.grad(op(one, divisor), divisor)[0].item() for op in (tl.remainder, tl.fmod)] == [-9, -9]


def near_multiples(dtype):
    """Dividends and divisors whose quotients lie at or beside integers, and some with a quotient that underflows."""
    random = np.random.default_rng(0)
    bits = 10 if dtype in HALVES else 23 if dtype == tl.float32 else 52
    divisors = tl.asarray(random.uniform(0.01, 10, 1000) * random.choice([-1, 1], 1000)).astype(dtype)
    counts = np.round(2 ** random.uniform(0, bits + 2, 1000)) * random.choice([-1, 1], 1000)
    dividends = tl.asarray(wide(divisors) * counts).astype(dtype)
    dividends[:20] = tl.nextafter(tl.zeros(20, dtype), dividends[:20])
    return dividends, divisors


@pytest.mark.parametrize("dtype", [*HALVES, tl.float32, tl.float64])
def test_floor_division_is_exact(dtype):
    x, y = near_multiples(dtype)
    exact = [float(Fraction(a) // Fraction(b)) for a, b in zip(x.tolist(), y.tolist(), strict=True)]
    assert (x // y).tolist() == tl.tensor(exact, dtype).tolist()


INF, NAN = math.inf, math.nan
SPECIAL_QUOTIENTS = [
    (INF, 2, INF),
    (INF, -2, -INF),
    (INF, INF, NAN),
    (1, INF, 0.0),
    (1, -INF, -0.0),
    (-1, INF, -0.0),
    (-1, -INF, 0.0),
    (1, 0.0, INF),
    (1, -0.0, -INF),
    (0.0, 0.0, NAN),
    (-0.0, 2, -0.0),
    (0.0, -2, -0.0),
    (NAN, 1, NAN),
]


@pytest.mark.parametrize("dtype", [*HALVES, tl.float32, tl.float64])
def test_floor_division_has_the_special_cases_of_the_array_api(dtype):
    x, y, expected = tl.tensor(SPECIAL_QUOTIENTS, dtype).T
    assert str((x // y).tolist()) == str(expected.tolist())


@pytest.mark.parametrize("dtype", [tl.float16, tl.float32, tl.float64])
def test_exported_floor_division(dtype, tmp_path):
    special = tl.tensor(SPECIAL_QUOTIENTS, dtype).T
    x, y = (tl.concat([part, more]) for part, more in zip(near_multiples(dtype), special[:2], strict=True))
    (result,) = run_exported(tl.floor_divide, [x, y], tmp_path / "f.onnx")
    counted = ~(np.abs(wide(x // y)) > 2 / tl.finfo(dtype).eps) | np.isinf(result)
    assert str(result[counted].tolist()) == str((x // y).numpy()[counted].tolist())


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_the_norm_of_float64_has_its_whole_range(axis):
    rows = np.random.default_rng(0).normal(size=(6, 70)) * np.array([[1e300], [1e160], [1], [1e-160], [1e-305], [0]])
    for x in (rows, rows[3:], rows.T):
        expected = math.hypot(*x.flat) if axis is None else np.apply_along_axis(lambda v: math.hypot(*v), axis, x)
        assert_allclose(tl.vector_norm(x, axis=axis), expected, rtol=1e-14)
    assert tl.vector_norm(np.array([INF, 1])).item() == INF
