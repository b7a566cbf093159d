"""ONNX's quantization operators, against ONNX Runtime, ONNX's reference evaluator and exact arithmetic."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx_graphs import run_ort, run_ours, run_reference, single_node_model

import tenslet as tl

BYTES = [np.uint8, np.int8]


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def integers(rng, shape, dtype):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def scales(rng, shape, low=0.01, high=0.05):
    return np.asarray(rng.uniform(low, high, shape), np.float32)


def assert_same(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def check(op, inputs, oracle=run_ort, constants=(), **options):
    """With every operand as an input, and then with `constants` in the model."""
    expected = oracle(single_node_model(op, inputs, **options), inputs)
    for fixed in {(), tuple(constants)}:
        assert_same(run_ours(single_node_model(op, inputs, constants=fixed, **options), inputs), expected)


GRANULARITIES = {
    "tensor": ((), {}),
    "one element": ((1,), {}),
    "default axis": ((10,), {}),
    "last axis": ((67,), {"axis": -1}),
    "blocks": ((3, 2, 67), {"axis": 1, "block_size": 5}),
    "a short last block": ((3, 10, 5), {"axis": 2, "block_size": 16}),
    "one short block": ((1, 10, 67), {"axis": 0, "block_size": 4}),
}


@pytest.mark.parametrize("dtype", [*BYTES, np.uint16, np.int16])
@pytest.mark.parametrize("granularity", GRANULARITIES)
def test_conversions_match_onnx_runtime(rng, dtype, granularity):
    shape, attributes = GRANULARITIES[granularity]
    parameters = {"scale": scales(rng, shape), "zero": integers(rng, shape, dtype)}
    x = (rng.standard_normal((3, 10, 67)) * np.iinfo(dtype).max / 50).astype(np.float32)
    check("QuantizeLinear", {"x": x, **parameters}, **attributes)
    check("DequantizeLinear", {"x": integers(rng, x.shape, dtype), **parameters}, **attributes)


def test_ties_round_to_even_and_extremes_saturate():
    x = np.tile(np.float32([0.25, 0.75, 1.25, -0.25, -0.75, 1e30, -1e30, np.inf, -np.inf]), 5)
    inputs = {"x": x, "scale": np.float32(0.5), "zero": np.int8(1)}
    expected = np.tile(np.int8([1, 3, 3, 1, -1, 127, -128, 127, -128]), 5)
    assert_same(run_ours(single_node_model("QuantizeLinear", inputs), inputs), [expected])


def test_zero_points_may_be_left_out(rng):
    inputs = {"x": rng.standard_normal((4, 5), np.float32), "scale": scales(rng, 5)}
    check("QuantizeLinear", inputs, opset=13)
    check("QuantizeLinear", inputs, run_reference, output_dtype=TensorProto.INT16)
    check("DequantizeLinear", {"x": integers(rng, (4, 5), np.int32), "scale": scales(rng, ())}, opset=10)


def test_float16_and_the_precision_of_the_division(rng):
    x = rng.standard_normal(4000).astype(np.float16)
    parameters = {"scale": np.float16(0.013), "zero": np.int8(0)}
    check("QuantizeLinear", {"x": x, **parameters})
    check("DequantizeLinear", {"x": integers(rng, 99, np.int8), **parameters})
    expected = np.rint(x / parameters["scale"]).clip(-128, 127).astype(np.int8)
    check("QuantizeLinear", {"x": x, **parameters}, lambda *_: [expected], opset=23, precision=TensorProto.FLOAT16)
    check("QuantizeLinear", {"x": x, **parameters}, lambda *_: [expected], opset=23)
    wide = np.rint(x.astype(np.float32) / np.float32(parameters["scale"])).clip(-128, 127).astype(np.int8)
    assert (wide != expected).any()
    check("QuantizeLinear", {"x": x, **parameters}, lambda *_: [wide], opset=23, precision=TensorProto.FLOAT)
    by_row = {"x": x.reshape(4, -1), "scale": np.float16([0.013] * 4), "zero": np.zeros(4, np.int8)}
    check("QuantizeLinear", by_row, lambda *_: [expected.reshape(4, -1)], opset=23, axis=0)


@pytest.mark.parametrize(("low", "high"), [(-3, 5), (1, 2), (-7, -1), (0, 0), (-1e-3, 1e4)])
def test_dynamic_quantization_matches_onnx_runtime(rng, low, high):
    x = rng.uniform(low, high, (37, 1001)).astype(np.float32)
    for view in (x, x.T, x[::-2, 1::3]):
        check("DynamicQuantizeLinear", {"x": view}, outputs=3)


def exact_product(a, b, a_zero, b_zero):
    return np.asarray((a.astype(np.int64) - a_zero) @ (b.astype(np.int64) - b_zero)).astype(np.int32)


@pytest.mark.parametrize("left", BYTES)
@pytest.mark.parametrize("right", BYTES)
@pytest.mark.parametrize(
    "shapes",
    [
        ((19, 70), (70, 45), (), ()),
        ((2, 19, 70), (70, 45), (1,), (45,)),
        ((19, 70), (70, 45), (19,), (45,)),
        ((2, 1, 5, 9), (3, 9, 4), (2, 1, 5, 1), (3, 1, 4)),
        ((9,), (2, 9, 4), (), ()),
        ((5, 9), (9,), (), ()),
        ((9,), (9,), (), ()),
        ((5, 0), (0, 3), (), ()),
    ],
)
def test_integer_products_are_exact(rng, left, right, shapes):
    a, b, a_zero, b_zero = (integers(rng, *pair) for pair in zip(shapes, (left, right) * 2, strict=True))
    expected = exact_product(a, b, a_zero[:, None] if a_zero.size > 1 and a_zero.ndim == 1 else a_zero, b_zero)
    inputs = {"a": a, "b": b, "a_zero": a_zero, "b_zero": b_zero}
    check("MatMulInteger", inputs, lambda *_: [expected], ["b", "b_zero"])


# Each is the shapes of the input and the weight, and the attributes.
CONVOLUTIONS = [
    ((2, 3, 11, 10), (40, 3, 3, 3), {"pads": [1, 0, 2, 1]}),
    ((1, 8, 11, 10), (36, 4, 3, 2), {"group": 2, "strides": [2, 1], "dilations": [1, 2]}),
    ((1, 24, 9, 9), (24, 1, 3, 3), {"group": 24, "auto_pad": "SAME_UPPER", "strides": [2, 2]}),
    ((1, 200, 9), (4, 100, 3), {"group": 2}),
    ((1, 2, 4, 5, 6), (3, 2, 2, 2, 3), {"pads": [1] * 6}),
]


@pytest.mark.parametrize(("x_shape", "w_shape", "attributes"), CONVOLUTIONS)
def test_integer_convolutions_match_onnx_runtime(rng, x_shape, w_shape, attributes):
    shapes = {"x": x_shape, "w": w_shape, "x_zero": (), "w_zero": ()}
    inputs = {name: integers(rng, shape, np.uint8) for name, shape in shapes.items()}
    check("ConvInteger", inputs, constants=["w", "w_zero"], **attributes)


def qlinear_operands(rng, x_shape, w_shape, scale_shape, dtype):
    """ONNX Runtime's kernels can saturate without VNNI, unless signed weights have 7 bits."""
    is_signed = dtype == np.int8
    return {
        "x": integers(rng, x_shape, np.uint8),
        "x_scale": scales(rng, ()),
        "x_zero": np.uint8(120),
        "w": integers(rng, w_shape, dtype) // dtype(1 + is_signed),
        "w_scale": scales(rng, scale_shape),
        "w_zero": np.full(scale_shape, 0 if is_signed else 131, dtype),
        "y_scale": np.float32(0.7),
        "y_zero": np.uint8(99),
    }


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("scale_shape", [(), (45,)])
def test_qlinear_matmul_matches_onnx_runtime(rng, dtype, scale_shape):
    inputs = qlinear_operands(rng, (2, 60, 70), (70, 45), scale_shape, dtype)
    check("QLinearMatMul", inputs, constants=list(inputs)[1:])


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize(("x_shape", "w_shape", "attributes"), CONVOLUTIONS)
def test_qlinear_conv_matches_onnx_runtime(rng, dtype, x_shape, w_shape, attributes):
    inputs = qlinear_operands(rng, x_shape, w_shape, w_shape[:1], dtype)
    inputs["bias"] = rng.integers(-9000, 9000, w_shape[0], np.int32)
    check("QLinearConv", inputs, constants=list(inputs)[1:], **attributes)


FLOATS = np.ones((2, 6), np.float32)
MATRIX = np.ones((3, 3), np.uint8)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "error", "words"),
    [
        ("QuantizeLinear", [FLOATS, FLOATS[0, :5]], {}, tl.ShapeError, "along axis 1"),
        ("QuantizeLinear", [FLOATS, FLOATS[0]], {"axis": 2}, IndexError, "axis"),
        ("QuantizeLinear", [FLOATS, FLOATS[:, :2]], {"block_size": 2}, tl.ShapeError, "blocks of 2"),
        ("QuantizeLinear", [FLOATS, FLOATS], {"block_size": -1}, tl.FormatError, "block_size"),
        ("DequantizeLinear", [MATRIX, np.float32(1), np.int8(0)], {}, tl.DTypeError, "zero point"),
        ("MatMulInteger", [MATRIX, MATRIX[:2]], {}, tl.ShapeError, "cannot multiply"),
        ("MatMulInteger", [MATRIX, MATRIX, MATRIX[0, :2]], {}, tl.ShapeError, "each row"),
        ("MatMulInteger", [MATRIX, MATRIX, None, MATRIX], {}, tl.ShapeError, "each column"),
        ("MatMulInteger", [MATRIX, np.int16(MATRIX)], {}, tl.DTypeError, "int8"),
        ("ConvInteger", [MATRIX[None], MATRIX[None], MATRIX[0]], {}, tl.ShapeError, "single zero point"),
    ],
)
def test_bad_operands_are_refused(op, operands, attributes, error, words):
    inputs = {f"input{index}": value for index, value in enumerate(operands)}
    with pytest.raises(error, match=words):
        run_ours(single_node_model(op, inputs, **attributes), inputs)
