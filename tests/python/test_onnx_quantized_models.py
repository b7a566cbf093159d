"""Compiled quantized models run on the packed integer op, and agree with their eager runs and with ONNX Runtime."""

import collections

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx.helper import make_node
from onnx_graphs import make_model, run_ort
from onnxruntime import quantization

import tenslet as tl

FUSED = "packed_integer_product"


@pytest.fixture
def rng():
    return np.random.default_rng(6)


def normal(rng, *shape, scale=1.0):
    return rng.standard_normal(shape, np.float32) * np.float32(scale)


def integers(rng, shape, dtype):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def run_both(model, inputs):
    """The compiled results, the eager ones, and how often the plan runs each op."""
    compiled, eager = (tl.Model.load(model.SerializeToString(), compile=flag) for flag in (True, False))
    results = [[np.asarray(each.run(inputs)[out.name]) for out in model.graph.output] for each in (compiled, eager)]
    return *results, collections.Counter(step.op for step in compiled.profile(inputs))


def check(model, inputs, tolerance=1e-5):
    """Compares within a share of the largest value, and gives the plan's ops."""
    compiled, eager, ops = run_both(model, inputs)
    for actual, expected in zip(compiled, eager, strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(np.float64(expected)).max())
    return ops


def perceptron(rng):
    nodes = [
        make_node("MatMul", ["x", "w1"], ["a"]),
        make_node("Add", ["b1", "a"], ["b"]),
        make_node("Relu", ["b"], ["c"]),
        make_node("MatMul", ["c", "w2"], ["d"]),
        make_node("Add", ["d", "b2"], ["e"]),
        make_node("Add", ["e", "x"], ["y"]),
    ]
    weights = {"w1": (70, 100), "b1": (100,), "w2": (100, 70), "b2": (70,)}
    return nodes, {"x": normal(rng, 2, 19, 70)}, weights, 2


def convolutional(rng):
    nodes = [
        make_node("Conv", ["x", "w1", "b1"], ["a"], pads=[1, 1, 1, 1]),
        make_node("Relu", ["a"], ["b"]),
        make_node("Conv", ["b", "w2"], ["c"], group=40, strides=[2, 2]),
        make_node("Conv", ["c", "w3", "b3"], ["d"], group=2),
        make_node("Flatten", ["d"], ["e"]),
        make_node("Gemm", ["e", "w4", "b4"], ["y"], transB=1),
    ]
    weights = {"w1": (40, 16, 3, 3), "b1": (40,), "w2": (40, 1, 3, 3), "w3": (36, 20, 3, 3), "b3": (36,)}
    return nodes, {"x": normal(rng, 3, 16, 9, 9)}, {**weights, "w4": (50, 144), "b4": (50,)}, 3


class Samples(quantization.CalibrationDataReader):
    def __init__(self, inputs):
        self.left = [inputs]

    def get_next(self):
        return self.left.pop() if self.left else None


@pytest.mark.parametrize("network", [perceptron, convolutional])
@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
@pytest.mark.parametrize("per_channel", [False, True])
def test_models_from_onnx_runtimes_quantizer(rng, tmp_path, network, form, per_channel):
    nodes, inputs, shapes, products = network(rng)
    weights = {name: normal(rng, *shape, scale=0.1) for name, shape in shapes.items()}
    source = make_model(nodes, inputs, ["y"], weights, opset=17)
    path = tmp_path / "quantized.onnx"
    # With 7 bits, ONNX Runtime's own kernels cannot saturate.
    options = {"per_channel": per_channel, "reduce_range": True}
    if form == "dynamic":
        weight_type = quantization.QuantType.QInt8 if network is perceptron else quantization.QuantType.QUInt8
        quantization.quantize_dynamic(source, path, weight_type=weight_type, **options)
    else:
        if form == "QOperator":
            # The others would become operators of ONNX Runtime's own domain.
            options |= {"op_types_to_quantize": ["MatMul", "Conv"], "activation_type": quantization.QuantType.QUInt8}
            products -= network is convolutional
        quantization.quantize_static(source, path, Samples(inputs), quantization.QuantFormat[form], **options)
    model = onnx.load(path)

    (compiled,), (eager,), ops = run_both(model, inputs)
    assert ops[FUSED] == products
    assert not {"integer_matmul", "integer_conv"} & set(ops)
    for expected in (eager, run_ort(model, inputs)[0]):
        # A sum that rounds the other way moves a few results by one step of 255.
        errors = np.abs(compiled - expected) / np.ptp(expected)
        assert errors.max() < 1.5 / 255
        assert np.median(errors) < 1e-6


def scaled_product(rng, tail=(), outputs=("y",), scale_shape=(45,)):
    """`y` is a dynamically quantized product of `x`, before the nodes of `tail`."""
    nodes = [
        make_node("DynamicQuantizeLinear", ["x"], ["q", "x_scale", "x_zero"]),
        make_node("MatMulInteger", ["q", "w", "x_zero", "w_zero"], ["sums"]),
        make_node("Cast", ["sums"], ["floats"], to=TensorProto.FLOAT),
        make_node("Mul", ["x_scale", "w_scale"], ["scale"]),
        make_node("Mul", ["floats", "scale"], ["y"]),
        *tail,
    ]
    constants = {"w": integers(rng, (45, 45), np.uint8), "w_zero": integers(rng, 45, np.uint8)}
    constants |= {"w_scale": normal(rng, *scale_shape, scale=1e-3), "bias": normal(rng, 45)}
    inputs = {"x": normal(rng, 45, 45)}
    return make_model(nodes, inputs, outputs, constants), inputs


def test_bias_residual_and_activation_join_the_product(rng):
    tail = [
        make_node("Add", ["y", "bias"], ["biased"]),
        make_node("Sin", ["x"], ["residual"]),
        make_node("Add", ["residual", "biased"], ["total"]),
        make_node("Gelu", ["total"], ["active"]),
        make_node("Cos", ["active"], ["z"]),
    ]
    ops = check(*scaled_product(rng, tail, ["z"]))
    assert ops == dict.fromkeys(["quantization_parameters", "quantize", "multiply", "sin", FUSED, "cos"], 1)


@pytest.mark.parametrize(
    "options",
    [
        {"outputs": ["sums", "y"]},
        {"outputs": ["floats", "y"]},
        {"scale_shape": ()},
        {"scale_shape": (45, 1)},
        {"scale_shape": (2, 1, 45)},
        {"tail": [make_node("Transpose", ["y"], ["t"]), make_node("Add", ["t", "bias"], ["z"])], "outputs": ["z"]},
        {"tail": [make_node("Mul", ["y", "bias"], ["z"])], "outputs": ["z"]},
    ],
)
def test_only_what_fits_joins_the_product(rng, options):
    assert check(*scaled_product(rng, **options), tolerance=0)[FUSED] == 1


def dequantized(rng, name, shape, dtype, parameter_shape=(), **attributes):
    """The node that gives `name`, and its three operands."""
    operands = {
        f"{name}_q": integers(rng, shape, dtype),
        f"{name}_scale": np.asarray(rng.uniform(0.01, 0.02, parameter_shape), np.float32),
        f"{name}_zero": integers(rng, parameter_shape, dtype),
    }
    return make_node("DequantizeLinear", list(operands), [name], **attributes), operands


@pytest.mark.parametrize(
    ("x_options", "w_options", "is_fused"),
    [
        ({}, {}, True),
        ({"dtype": np.int8}, {"dtype": np.uint8, "parameter_shape": (72,), "axis": 1}, True),
        ({}, {"parameter_shape": (72,), "axis": 0}, False),
        ({}, {"parameter_shape": (9, 72), "axis": 0, "block_size": 8}, False),
        ({"parameter_shape": (72,)}, {}, False),
        ({"dtype": np.uint16}, {}, False),
        ({}, {"dtype": np.int16}, False),
    ],
)
def test_products_of_dequantized_operands(rng, x_options, w_options, is_fused):
    x_node, x = dequantized(rng, "x", (72, 5), **{"dtype": np.uint8, **x_options, "axis": 0})
    w_node, w = dequantized(rng, "w", (72, 72), **{"dtype": np.int8, **w_options})
    inputs = {name: x.pop(name) for name in ("x_q", "x_scale")}
    nodes = [x_node, w_node, make_node("Gemm", ["x", "w"], ["y"], transA=1, alpha=0.5)]
    assert check(make_model(nodes, inputs, ["y"], x | w), inputs)[FUSED] == is_fused


def test_a_sum_too_long_for_int32_stays_in_floats():
    inputs = {"x_q": np.full((1, 40000), 255, np.uint8)}
    nodes = [make_node("DequantizeLinear", [f"{name}_q", "one"], [name]) for name in "xw"]
    constants = {"w_q": np.full((40000, 2), 255, np.uint8), "one": np.float32(1)}
    model = make_model([*nodes, make_node("MatMul", ["x", "w"], ["y"])], inputs, ["y"], constants)
    np.testing.assert_allclose(run_both(model, inputs)[0][0], 40000 * 255.0**2, rtol=1e-3)


@pytest.mark.parametrize(("parameter_shape", "axis", "gathers"), [((), 0, 1), ((300,), 0, 3), ((40,), 1, 3)])
def test_only_the_gathered_rows_are_dequantized(rng, parameter_shape, axis, gathers):
    node, table = dequantized(rng, "table", (300, 40), np.int8, parameter_shape, axis=axis)
    inputs = {"ids": rng.integers(-300, 300, (2, 7))}
    model = make_model([node, make_node("Gather", ["table", "ids"], ["y"])], inputs, ["y"], table)
    assert check(model, inputs, tolerance=0) == {"gather": gathers, "dequantize": 1}
