"""`optimize`: what it writes is standard ONNX, gives the model's results in ONNX Runtime, and is smaller."""

import collections

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from onnx import TensorProto, helper, numpy_helper

import tenslet as tl

RNG = np.random.default_rng(0)
node = helper.make_node


def normal(*shape, scale=1.0):
    return (RNG.standard_normal(shape) * scale).astype(np.float32)


def model_of(nodes, inputs, outputs, weights, opset=17):
    def declared(name, value):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)

    graph = helper.make_graph(
        nodes,
        "graph",
        [declared(name, value) for name, value in inputs.items()],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * rank) for name, rank in outputs.items()],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8).SerializeToString()


def run_ort(model, inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options).run(None, inputs)


def optimized(original, inputs, folder, tolerance, **options):
    """Checks the written file against the original, and gives its operators and its size."""
    path = folder / "optimized.onnx"
    tl.optimize(tl.Model.load(original), **options).save(path)
    onnx.checker.check_model(path, full_check=True)
    expected = run_ort(original, inputs)
    for results in (run_ort(path, inputs), tl.Model.load(path).run(inputs).values()):
        for got, wanted in zip(results, expected, strict=True):
            assert_allclose(got, wanted, atol=tolerance * np.abs(wanted).max())
    return collections.Counter(each.op_type for each in onnx.load(path).graph.node), path.stat().st_size


def convolutional(opset):
    weights = {
        "stem": normal(32, 3, 3, 3, scale=0.2),
        **{name: normal(32) for name in ("gamma", "beta", "mean")},
        "variance": np.abs(normal(32)) + 0.5,
        "wide": normal(64, 32, 3, 3, scale=0.06) * RNG.uniform(0.01, 1, (64, 1, 1, 1)).astype(np.float32),
        "flat_bias": normal(64),
        "bias_shape": np.array([1, -1, 1, 1]),
        "up": normal(64, 8, 2, 2, scale=0.1),
        "half": np.float32(0.5),
        "head": normal(10, 8 * 8 * 8, scale=0.05),
        "head_bias": normal(10),
        "unused": normal(50, 50),
    }
    nodes = [
        node("Conv", ["x", "stem"], ["a"]),
        node("BatchNormalization", ["a", "gamma", "beta", "mean", "variance"], ["b"], epsilon=0.01),
        node("Relu", ["b"], ["c"]),
        node("Identity", ["c"], ["d"]),
        node("Conv", ["d", "wide"], ["e"]),
        node("Reshape", ["flat_bias", "bias_shape"], ["bias"]),
        node("Add", ["bias", "e"], ["f"]),
        node("Dropout", ["f"], ["g"]),
        node("ConvTranspose", ["g", "up"], ["h"], strides=[2, 2]),
        node("Mul", ["h", "half"], ["i"]),
        node("Flatten", ["i"], ["j"]),
        node("Gemm", ["j", "head", "head_bias"], ["y"], transB=1),
        node("Sigmoid", ["x"], ["dead"]),
    ]
    inputs = {"x": normal(4, 3, 8, 8)}
    return model_of(nodes, inputs, {"y": 2}, weights, opset), inputs


def textual(opset):
    weights = {"table": normal(300, 80), "mix": normal(80, 80, scale=0.1), "bias": normal(80)}
    nodes = [
        node("Gather", ["table", "ids"], ["a"]),
        node("MatMul", ["a", "mix"], ["b"]),
        node("Add", ["b", "bias"], ["c"]),
        node("Transpose", ["mix"], ["turned"]),
        node("MatMul", ["c", "turned"], ["d"]),
        node("MatMul", ["a", "mix"], ["e"]),
        node("Add", ["d", "e"], ["y"]),
    ]
    inputs = {"ids": RNG.integers(-300, 300, (2, 9))}
    return model_of(nodes, inputs, {"y": 3}, weights, opset), inputs


@pytest.mark.parametrize("opset", [9, 17])
def test_folds_and_simplifies(opset, tmp_path):
    operators, _ = optimized(*convolutional(opset), tmp_path, 1e-5)
    assert operators == {"Conv": 2, "Relu": 1, "ConvTranspose": 1, "Flatten": 1, "Gemm": 1}


def test_leaves_what_it_may_not_fold(tmp_path):
    branch = helper.make_graph(
        [node("Neg", ["alias"], ["negated"])], "branch", [], [helper.make_tensor_value_info("negated", 1, None)]
    )
    nodes = [
        node("Conv", ["x", "weight"], ["read_twice"]),
        node("Mul", ["read_twice", "channels"], ["scaled"]),
        node("Conv", ["scaled", "weight"], ["a"]),
        node("Add", ["a", "columns"], ["b"]),
        node("Add", ["b", "read_twice"], ["c"]),
        node("Identity", ["c"], ["alias"]),
        node("If", ["yes"], ["y"], then_branch=branch, else_branch=branch),
        node("ConstantOfShape", ["large"], ["zeros"]),
        node("Add", ["zeros", "columns"], ["z"]),
    ]
    weights = {"weight": normal(4, 4, 1, 1), "channels": normal(4, 1, 1), "columns": normal(4), "yes": True}
    inputs = {"x": normal(1, 4, 4, 4)}
    original = model_of(nodes, inputs, {"y": 4, "z": 2}, weights | {"large": np.array([10_000, 4])})
    operators, _ = optimized(original, inputs, tmp_path, 1e-5)
    assert operators == collections.Counter(each.op_type for each in nodes)


@pytest.mark.parametrize("make", [convolutional, textual])
@pytest.mark.parametrize("opset", [9, 11, 17])
def test_float16_halves_the_weights(make, opset, tmp_path):
    original, inputs = make(opset)
    _, plain = optimized(original, inputs, tmp_path, 1e-5)
    _, size = optimized(original, inputs, tmp_path, 2e-3, quantize="float16")
    assert size < 0.52 * plain


@pytest.mark.parametrize("make", [convolutional, textual])
@pytest.mark.parametrize(("opset", "calibrated"), [(9, False), (11, False), (17, False), (11, True), (17, True)])
def test_int8_thirds_the_weights(make, opset, calibrated, tmp_path):
    original, inputs = make(opset)
    _, plain = optimized(original, inputs, tmp_path, 1e-5)
    operators, size = optimized(original, inputs, tmp_path, 0.04, quantize="int8", calibration=[inputs] * calibrated)
    assert size < plain / 3
    assert ("QuantizeLinear" in operators) == calibrated
    assert ("MatMulInteger" in operators) == (opset >= 11 and not calibrated)
    steps = [step.op for step in tl.Model.load(tmp_path / "optimized.onnx").profile(inputs)]
    assert any("integer" in op for op in steps) == (opset >= 11)


def test_a_nearly_dead_channel_keeps_its_bias(tmp_path):
    inputs = {"x": normal(1, 32, 4, 4)}
    weights = {
        "first": normal(32, 32, 1, 1, scale=0.1),
        "bias": np.ones(32, np.float32),
        "second": np.eye(32, dtype="f")[..., None, None],
    }
    weights["first"][0] *= 1e-6
    nodes = [node("Conv", ["x", "first", "bias"], ["a"]), node("Conv", ["a", "second"], ["y"])]
    optimized(model_of(nodes, inputs, {"y": 4}, weights), inputs, tmp_path, 0.04, quantize="int8", calibration=[inputs])


def test_a_nearly_dead_channel_keeps_a_bias_that_is_added_afterwards(tmp_path):
    inputs = {"x": normal(3, 40)}
    weights = {"w": normal(40, 40, scale=0.1), "bias": np.full(40, 3, np.float32), "last": np.eye(40, dtype="f")}
    weights["w"][:, 0] *= 1e-6
    nodes = [
        node("MatMul", ["x", "w"], ["first"]),
        node("MatMul", ["first", "w"], ["second"]),
        node("Add", ["second", "bias"], ["shifted"]),
        node("MatMul", ["shifted", "last"], ["y"]),
    ]
    optimized(model_of(nodes, inputs, {"y": 2}, weights), inputs, tmp_path, 0.04, quantize="int8", calibration=[inputs])


def test_simplifying_keeps_tied_weights_tied(tmp_path):
    inputs = {"ids": np.array([1, 5])}
    nodes = [
        node("Gather", ["table", "ids"], ["rows"]),
        node("Transpose", ["table"], ["columns"]),
        node("MatMul", ["rows", "columns"], ["y"]),
    ]
    original = model_of(nodes, inputs, {"y": 2}, {"table": normal(500, 40)})
    assert optimized(original, inputs, tmp_path, 1e-5)[1] < 1.01 * len(original)


@pytest.mark.parametrize("scale", [1e5, 1e-9])
def test_float16_leaves_weights_that_it_cannot_hold(scale, tmp_path):
    inputs = {"x": normal(2, 32)}
    original = model_of([node("MatMul", ["x", "w"], ["y"])], inputs, {"y": 2}, {"w": normal(32, 32, scale=scale)})
    assert optimized(original, inputs, tmp_path, 1e-5, quantize="float16")[0] == {"MatMul": 1}


def test_shares_nothing_with_the_original():
    original, inputs = textual(17)
    model = tl.Model.load(original)
    simple = tl.optimize(model)
    with tl.no_grad():
        for parameter in model.parameters():
            parameter *= 0
    assert_allclose(simple.run(inputs)["y"], run_ort(original, inputs)[0], atol=1e-5)


def test_bad_arguments():
    original, inputs = convolutional(17)
    model = tl.Model.load(original)
    with pytest.raises(tl.ArgumentError, match="'int8' or 'float16'"):
        tl.optimize(model, quantize="int4")
    with pytest.raises(tl.ArgumentError, match="for int8 alone"):
        tl.optimize(model, calibration=[inputs])
    with pytest.raises(tl.ArgumentError, match="infinite or NaN"):
        tl.optimize(model, quantize="int8", calibration=[{"x": inputs["x"] * np.nan}])
    with pytest.raises(tl.ShapeError, match="expected the input x"):
        tl.optimize(model, quantize="int8", calibration=[{"x": inputs["x"][0]}])
    with pytest.raises(tl.ArgumentError, match="needs opset 10"):
        tl.optimize(tl.Model.load(convolutional(9)[0]), quantize="int8", calibration=[inputs])
