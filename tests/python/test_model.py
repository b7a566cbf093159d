"""Model's interface: what it tells, what it takes, and what it refuses."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node
from onnx_graphs import make_model, single_node_model

import tenslet as tl
from tenslet import onnx_backend

WEIGHT = np.arange(6, dtype=np.float32).reshape(3, 2) - 2
X = np.arange(12, dtype=np.float32).reshape(4, 3) - 5


def dense():
    nodes = [make_node("MatMul", ["x", "w"], ["h"], name="product"), make_node("Relu", ["h"], ["y"])]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 3])
    return make_model(nodes, {"x": x}, ["y", "h"], {"w": WEIGHT})


@pytest.fixture(params=[False, True], ids=["eager", "compiled"])
def load(request):
    return lambda proto: tl.Model.load(proto.SerializeToString(), compile=request.param)


def test_it_describes_itself(load):
    proto = dense()
    proto.graph.input.append(helper.make_tensor_value_info("mask", TensorProto.BOOL, [None, -1, 0]))
    helper.set_model_props(proto, {"author": "é"})
    model = load(proto)
    assert (model.input_names, model.output_names, model.metadata) == (["x", "mask"], ["y", "h"], {"author": "é"})
    assert [(value.name, value.dtype, value.shape) for value in model.inputs] == [
        ("x", tl.float32, ("batch", 3)),
        ("mask", tl.bool, (None, None, 0)),
    ]
    assert model.outputs[0].shape is None
    assert "x: float32 [batch, 3]" in repr(model)
    assert repr(model.inputs[1]) == "ModelValue(mask: bool [?, ?, 0])"


def test_it_loads_from_paths_and_buffers(tmp_path):
    content = dense().SerializeToString()
    path = tmp_path / "any name.bin"
    path.write_bytes(content)
    for source in (path, str(path), content, bytearray(content), memoryview(content)):
        np.testing.assert_array_equal(tl.Model.load(source).run({"x": X})["h"], X @ WEIGHT)
    with pytest.raises(tl.DTypeError, match="expected a path or a file's bytes, got int"):
        tl.Model.load(3)
    with pytest.raises(FileNotFoundError, match=r"absent\.onnx"):
        tl.Model.load(tmp_path / "absent.onnx")
    with pytest.raises(tl.IoError):
        tl.Model.load(tmp_path)


def test_inputs_may_have_any_strides_and_batch(load):
    model = load(dense())
    for x in (X, X[::-1], X[::2, ::-1], np.asfortranarray(X), np.broadcast_to(X[0], (5, 3)), X[:0]):
        for given in (x, tl.asarray(x)):
            outputs = model.run({"x": given})
            assert list(outputs) == ["y", "h"]
            np.testing.assert_array_equal(outputs["y"], np.maximum(x @ WEIGHT, 0))


def test_a_run_leaves_its_inputs_alone(load):
    x = tl.asarray(X).copy()
    load(single_node_model("Relu", {"x": X})).run({"x": x})
    np.testing.assert_array_equal(x, X)


def test_lists_take_the_models_dtype_unless_they_lose_by_it(load):
    doubles = load(single_node_model("Neg", {"x": np.zeros(1)}))
    assert doubles.run({"x": [0.1]})["output0"].tolist() == [-0.1]
    integers = load(single_node_model("Neg", {"x": np.int32(0)}))
    assert integers.run({"x": 7})["output0"].tolist() == -7
    for bad in (0.5, 2**40):
        with pytest.raises(tl.DTypeError):
            integers.run({"x": bad})


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ({}, tl.ArgumentError, r"'x' is missing; the model takes x: float32 \[batch, 3\]"),
        ({"z": X}, tl.ArgumentError, r"no input 'z'; it takes x: float32 \[batch, 3\]"),
        ({"x": X, "w": WEIGHT}, tl.ArgumentError, "no input 'w'"),
        ({"x": X.astype(np.float64)}, tl.DTypeError, r"x: float32 \[batch, 3\], got float64"),
        ({"x": X[0]}, tl.ShapeError, r"x: float32 \[batch, 3\], got the shape"),
        ({"x": X.T}, tl.ShapeError, r"x: float32 \[batch, 3\], got the shape"),
        ({"x": "text"}, tl.DTypeError, "cannot make a tensor of 'x'"),
        ({0: X}, tl.DTypeError, "each name to be a str"),
        ([X], tl.DTypeError, "a dict of tensors by name, got list"),
    ],
)
def test_a_wrong_input_says_what_is_expected(load, inputs, error, message):
    with pytest.raises(error, match=message):
        load(dense()).run(inputs)


def test_an_error_keeps_its_type_and_names_the_node(load):
    nodes = [make_node("Add", ["a", "b"], ["sum"], name="adder"), make_node("Gather", ["sum", "i"], ["y"])]
    inputs = {"a": X, "b": X, "i": np.array([0])}
    model = load(make_model(nodes, inputs, ["y"]))
    with pytest.raises(tl.ShapeError, match="in the Add node 'adder'"):
        model.run(inputs | {"b": X.T})
    with pytest.raises(tl.IndexError, match="in the Gather node that makes 'y'"):
        model.run(inputs | {"i": np.array([9])})
    np.testing.assert_array_equal(model.run(inputs)["y"], 2 * X[:1])


def test_an_initializer_among_the_inputs_is_optional(load):
    proto = dense()
    proto.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [3, 2]))
    model = load(proto)
    assert model.input_names == ["x"]
    for inputs, weight in (({}, WEIGHT), ({"w": -WEIGHT}, -WEIGHT), ({}, WEIGHT)):
        np.testing.assert_array_equal(model.run({"x": X} | inputs)["h"], X @ weight)


def test_writing_to_an_output_leaves_the_model_alone(load):
    one = helper.make_tensor("one", TensorProto.FLOAT, [1], [1])
    nodes = [
        make_node("Transpose", ["w"], ["view"]),
        make_node("Constant", [], ["constant"], value=one),
        make_node("ConstantOfShape", ["single"], ["single_fill"], value=one),
        make_node("ConstantOfShape", ["shape"], ["fill"], value=one),
        make_node("Neg", ["w"], ["folded"]),
    ]
    expected = {"w": WEIGHT, "view": WEIGHT.T, "folded": -WEIGHT, "constant": [1], "single_fill": [1], "fill": [1, 1]}
    model = load(make_model(nodes, {}, expected, {"w": WEIGHT, "shape": [2], "single": [1]}))
    for _ in range(3):
        outputs = model.run({})
        for name, value in expected.items():
            np.testing.assert_array_equal(outputs[name], value)
        for output in outputs.values():
            output[...] = 99


def test_out_receives_the_outputs(load):
    model = load(dense())
    out = {"y": tl.zeros((2, 4)).T, "h": np.zeros((4, 2), np.float32)}
    assert model.run({"x": X}, out)["y"] is out["y"]
    np.testing.assert_array_equal(out["h"], X @ WEIGHT)
    np.testing.assert_array_equal(out["y"], np.maximum(X @ WEIGHT, 0))


def test_a_wrong_out_is_refused_before_anything_is_written(load):
    model = load(dense())
    y = tl.zeros((4, 2))
    frozen = np.zeros((4, 2), np.float32)
    frozen.flags.writeable = False
    for out, error in (
        ({}, tl.ArgumentError),
        ({"h": y, "other": y}, tl.ArgumentError),
        ({"h": tl.zeros((1, 4, 2))}, tl.ShapeError),
        ({"h": tl.zeros((4, 2), dtype=tl.float64)}, tl.DTypeError),
        ({"h": tl.broadcast_to(tl.zeros(2), (4, 2))}, tl.ShapeError),
        ({"h": frozen}, tl.ArgumentError),
        ({"h": frozen.tolist()}, tl.ArgumentError),
    ):
        with pytest.raises(error):
            model.run({"x": X}, {"y": y} | out)
        assert not np.any(y)


def test_out_may_be_the_inputs(load):
    nodes = [make_node("Identity", ["b"], ["first"]), make_node("Identity", ["a"], ["second"])]
    a, b = X.copy(), -X
    load(make_model(nodes, {"a": a, "b": b}, ["first", "second"])).run({"a": a, "b": b}, {"first": a, "second": b})
    np.testing.assert_array_equal([a, b], [-X, X])


def test_gradients_reach_the_inputs_that_ask(load):
    model = load(dense())
    assert not model.run({"x": X})["y"].requires_grad
    x = tl.asarray(X).copy()
    x.requires_grad = True
    model.run({"x": x})["y"].sum().backward()
    np.testing.assert_array_equal(x.grad, (X @ WEIGHT > 0) @ WEIGHT.T)


def test_many_threads_run_one_model(load):
    model = load(dense())

    def check(seed):
        x = np.random.default_rng(seed).integers(-9, 9, (1 + seed % 7, 3)).astype(np.float32)
        np.testing.assert_array_equal(model.run({"x": x})["y"], np.maximum(x @ WEIGHT, 0))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(check, range(400)))


def test_profile_times_each_node():
    times = tl.Model.load(dense().SerializeToString(), compile=False).profile({"x": X})
    assert [(time.node, time.op) for time in times] == [("product", "MatMul"), ("y", "Relu")]
    assert all(time.seconds > 0 for time in times)


def test_names_need_not_be_utf8():
    content = single_node_model("Neg", {"name": X}).SerializeToString().replace(b"name", b"n\xffme")
    model = tl.Model.load(content)
    assert r"n\xffme" in repr(model)
    np.testing.assert_array_equal(model.run({model.input_names[0]: X})["output0"], -X)


def test_the_backend():
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("CUDA")
    for inputs in (X, [X], {"x": X}):
        outputs = onnx_backend.run_model(dense(), inputs)
        np.testing.assert_array_equal(outputs["h"], X @ WEIGHT)
        assert outputs[1] is outputs["h"]
    (clipped,) = onnx_backend.run_node(make_node("Clip", ["x", "", "top"], ["y"]), [X, np.float32(1)])
    np.testing.assert_array_equal(clipped, np.minimum(X, 1))
    with pytest.raises(tl.ArgumentError, match="expected 1 inputs"):
        onnx_backend.prepare(dense()).run([X, X])
    with pytest.raises(tl.ArgumentError, match="CUDA"):
        onnx_backend.prepare(dense(), "CUDA")


def test_importing_tenslet_does_not_import_onnx():
    subprocess.run([sys.executable, "-c", "import sys, tenslet; assert 'onnx' not in sys.modules"], check=True)
