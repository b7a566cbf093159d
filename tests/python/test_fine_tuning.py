"""Which constants of a model are parameters, and training them."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node
from onnx_graphs import make_model, run_ort

import tenslet as tl

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def constant(name, value):
    return make_node("Constant", [], [name], value=numpy_helper.from_array(np.asarray(value)))


def load(proto, **options):
    return tl.Model.load(proto.SerializeToString(), **options)


def names(model):
    return [name for name, _ in model.named_parameters()]


def trainable(model):
    return [name for name, parameter in model.named_parameters() if parameter.requires_grad]


X = normal(8, 3, 6, 6)
WEIGHTS = {
    "stem.weight": normal(16, 3, 3, 3) / 5,
    "norm.scale": normal(16),
    "norm.shift": normal(16),
    "norm.mean": normal(16),
    "norm.variance": 1 + normal(16) ** 2,
    "head.weight": normal(16, 400) / 4,
}
NETWORK = make_model(
    [
        make_node("Conv", ["x", "stem.weight"], ["stem"]),
        make_node("BatchNormalization", ["stem", "norm.scale", "norm.shift", "norm.mean", "norm.variance"], ["norm"]),
        make_node("Relu", ["norm"], ["active"]),
        make_node("GlobalAveragePool", ["active"], ["pooled"]),
        make_node("Flatten", ["pooled"], ["features"]),
        make_node("MatMul", ["features", "head.weight"], ["product"]),
        constant("head.bias", normal(400)),
        make_node("Add", ["product", "head.bias"], ["y"]),
    ],
    {"x": helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 3, "height", "width"])},
    ["y"],
    WEIGHTS,
)
PARAMETERS = ["stem.weight", "norm.scale", "norm.shift", "head.weight", "head.bias"]


def loss_of(model):
    return tl.nn.functional.cross_entropy(model.run({"x": X})["y"], tl.arange(8))


def take_steps(model, optimizer, count):
    for _ in range(count):
        optimizer.zero_grad()
        loss_of(model).backward()
        tl.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()


USES = {
    "through views and a cast": (
        [("Cast", "w", "a", {"to": 1}), ("Transpose", "a", "b"), ("Reshape", "b s", "c"), ("MatMul", "x c", "y")],
        {"w": normal(2, 8).astype(np.float16), "s": np.array([4, 4])},
        ["w"],
    ),
    "in parts": (
        [("Mul", "v g", "a"), ("Mul", "a half", "b"), ("Concat", "b u", "c", {"axis": 1}), ("MatMul", "x c", "y")],
        {"v": normal(4, 2), "g": normal(2), "half": np.float32([0.5]), "u": normal(4, 1)},
        ["v", "g", "u"],
    ),
    "a layer norm spelt out": (
        [("Add", "x epsilon", "a"), ("Pow", "a two", "b"), ("Mul", "b scale", "c"), ("Add", "shift c", "y")],
        {"epsilon": np.float32([1e-5]), "two": np.float32(2), "scale": normal(4), "shift": normal(4)},
        ["scale", "shift"],
    ),
    "statistics spelt out": (
        [("Sub", "x mean", "a"), ("Add", "var eps", "b"), ("Sqrt", "b", "c"), ("Div", "a c", "y")],
        {"mean": normal(4), "var": normal(4) ** 2, "eps": np.float32(1e-5)},
        [],
    ),
    "the bias of one output": (
        [("MatMul", "x w", "a"), ("Add", "a bias", "y")],
        {"w": normal(4, 1), "bias": normal(1)},
        ["w", "bias"],
    ),
    "the three of a hard swish": (
        [("MatMul", "x w", "a"), ("Add", "a three", "b"), ("Mul", "a b", "y")],
        {"w": normal(4, 1), "three": np.float32([3])},
        ["w"],
    ),
    "a mask": ([("Add", "x mask", "y")], {"mask": np.float32([0, 0, -np.inf, -np.inf])}, []),
    "a causal mask that multiplies": (
        [("Slice", "mask start end", "a"), ("Mul", "x a", "y")],
        {"mask": np.tri(4, dtype=np.float32), "start": [0], "end": [3]},
        [],
    ),
    "a mask that is turned into a bias": (
        [("Sub", "one mask", "a"), ("Mul", "a large", "b"), ("Add", "x b", "y")],
        {"one": np.float32(1), "mask": np.float32([1, 1, 0, 0]), "large": np.float32(-1e4)},
        [],
    ),
    "a mask of windows": (
        [("MatMul", "x w", "a"), ("Add", "a mask", "y")],
        {"w": normal(4, 4), "mask": np.float32([0, 0, -100, -100])},
        ["w"],
    ),
    "a mask that hides nothing": (
        [("Add", "x bias", "a"), ("Add", "a mask", "b"), ("Softmax", "b", "y")],
        {"bias": np.zeros(4, np.float32), "mask": np.zeros((1, 1, 3, 4), np.float32)},
        ["bias"],
    ),
    "a mask over a weight": (
        [("Mul", "w mask", "a"), ("MatMul", "x a", "y")],
        {"w": normal(4, 4), "mask": np.eye(4, dtype=np.float32)[::-1]},
        ["w"],
    ),
    "a causal decay": (
        [("MatMul", "x w", "a"), ("MatMul", "a t", "b"), ("Mul", "b decay", "y")],
        {"w": normal(4, 4), "t": normal(4, 3), "decay": np.float32([[1, 0, 0], [0.5, 1, 0], [0.25, 0.5, 1]])},
        ["w", "t"],
    ),
    "running sums and means": (
        [("MatMul", "means x", "a"), ("MatMul", "a sums", "y")],
        {"means": np.float32(np.tri(3) / [[1], [2], [3]]), "sums": np.tri(4, dtype=np.float32).T},
        [],
    ),
    "layers that have not been trained yet": (
        [("MatMul", "x w", "a"), ("Add", "a gates", "b"), ("Mul", "b scale", "c"), ("Add", "c shift", "y")],
        {
            "w": np.eye(4, dtype=np.float32),
            "gates": np.float32([0, 1, 0, 0]),
            "scale": np.ones(4, np.float32),
            "shift": np.zeros(4, np.float32),
        },
        ["w", "gates", "scale", "shift"],
    ),
    "a table of positions": (
        [("Gather", "table rows", "a"), ("Add", "x a", "y")],
        {"table": normal(9, 4), "rows": np.arange(3)},
        ["table"],
    ),
    "sinusoidal and rotary positions": (
        [("Gather", "waves rows", "a"), ("Add", "x a", "b"), ("Gather", "cosines rows", "c"), ("Mul", "b c", "y")],
        {
            "waves": np.float32([[f(row * rate) for rate in (1, 0.01) for f in (np.sin, np.cos)] for row in range(50)]),
            "cosines": np.float32(np.cos(np.outer(np.arange(50), [1, 0.01, 1, 0.01]))),
            "rows": np.arange(3),
        },
        [],
    ),
    "arithmetic on a shape": (
        [("Shape", "x", "a"), ("Cast", "a", "b", {"to": 1}), ("Mul", "b factors", "y")],
        {"factors": np.float32([1, 2])},
        [],
    ),
    "a dequantized weight": (
        [("DequantizeLinear", "w scales", "a"), ("MatMul", "x a", "b"), ("Add", "b bias", "y")],
        {"w": np.ones((4, 2), np.int8), "scales": normal(2), "bias": normal(2)},
        ["bias"],
    ),
    "the scales of an integer product": (
        [
            ("DynamicQuantizeLinear", "x", "q scale zero"),
            ("MatMulInteger", "q w zero", "a"),
            ("Cast", "a", "b", {"to": 1}),
            ("Mul", "scale scales", "c"),
            ("Mul", "b c", "y"),
        ],
        {"w": np.ones((4, 2), np.int8), "scales": normal(2)},
        [],
    ),
    "an unused weight": ([("MatMul", "x w", "a"), ("Relu", "x", "y")], {"w": normal(4, 4)}, []),
}


@pytest.mark.parametrize("use", USES)
def test_weights_are_told_by_their_use(use):
    steps, constants, expected = USES[use]
    nodes = [make_node(op, reads.split(), makes.split(), **dict(*more)) for op, reads, makes, *more in steps]
    assert names(load(make_model(nodes, {"x": normal(3, 4)}, ["y"], constants))) == expected


def test_weights_in_branches_functions_and_lists_are_trained_and_saved(tmp_path):
    def branch(output):
        nodes = [constant("w", normal(4, 4)), make_node("MatMul", ["b", "w"], [output])]
        return helper.make_graph(nodes, output, [], [helper.make_tensor_value_info(output, 1, [None, 4])])

    inputs = {"x": normal(3, 4), "which": np.array(True)}
    nodes = [
        make_node("Shift", ["x"], ["a"], domain="local"),
        make_node("Shift", ["a"], ["b"], domain="local"),
        make_node("If", ["which"], ["y"], then_branch=branch("first"), else_branch=branch("second")),
    ]
    proto = make_model([make_node("Relu", ["x"], ["y"])], inputs, ["y"])
    proto.graph.ClearField("node")
    proto.graph.node.extend(nodes)
    shift = [make_node("Constant", [], ["by"], value_floats=[1, 2, 3, 4.0]), make_node("Add", ["p", "by"], ["q"])]
    proto.functions.append(helper.make_function("local", "Shift", ["p"], ["q"], shift, proto.opset_import))
    proto.opset_import.append(helper.make_opsetid("local", 1))

    model = load(proto).train()
    assert names(model) == ["w", "w#2", "Shift.by"]
    untaken, taken, by = model.parameters()
    model.run(inputs)["y"].sum().backward()
    assert untaken.grad is None
    np.testing.assert_allclose(by.grad, 2 * 3 * taken.detach().sum(1), rtol=1e-5)
    tl.optim.SGD(model.parameters(), lr=0.1).step()
    model.save(tmp_path / "tuned.onnx")
    onnx.checker.check_model(tmp_path / "tuned.onnx", full_check=True)
    expected = (inputs["x"] + 2 * np.asarray(by.detach())) @ np.asarray(taken.detach())
    np.testing.assert_allclose(run_ort(onnx.load(tmp_path / "tuned.onnx"), inputs)[0], expected, rtol=1e-5, atol=1e-5)


def test_only_training_records():
    model = load(NETWORK)
    assert names(model) == trainable(model) == PARAMETERS
    assert not model.training
    before = model.run({"x": X})["y"]
    assert not before.requires_grad
    assert model.train() is model
    assert model.training
    during = model.run({"x": X})["y"]
    assert during.requires_grad
    np.testing.assert_allclose(during.detach(), before, atol=1e-5)
    assert model.run({"x": X}, out={"y": tl.empty((8, 400))})["y"].requires_grad
    with tl.no_grad():
        assert not model.run({"x": X})["y"].requires_grad
    assert not model.eval().run({"x": X})["y"].requires_grad


def test_a_model_that_is_not_training_passes_gradients_to_its_inputs():
    model = load(NETWORK)
    x = tl.tensor(X, requires_grad=True)
    model.run({"x": x})["y"].sum().backward()
    assert x.grad is not None
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize("mmap", [False, True])
def test_training_changes_the_compiled_model_and_the_saved_one(mmap, tmp_path):
    path = tmp_path / "model.onnx"
    padded = onnx.ModelProto.FromString(NETWORK.SerializeToString())
    # Only a large file is mapped.
    padded.graph.initializer.append(numpy_helper.from_array(np.zeros(1 << 20, np.float32), "ballast"))
    load(padded).save(path)
    original = path.read_bytes()
    model = tl.Model.load(path, mmap=mmap)
    optimizer = tl.optim.AdamW(model.parameters(), lr=0.03)
    losses = [float(loss_of(model))]
    for _ in range(2):
        assert path.read_bytes() == original
        take_steps(model.train(), optimizer, 10)
        losses.append(float(loss_of(model.eval())))
        model.save(path)
        original = path.read_bytes()
        np.testing.assert_allclose(model.run({"x": X})["y"], run_ort(onnx.load(path), {"x": X})[0], atol=1e-4)
    assert losses[2] < losses[1] < losses[0] / 2
    saved = {each.name: numpy_helper.to_array(each) for each in onnx.load(path).graph.initializer}
    assert [name for name in WEIGHTS if np.array_equal(saved[name], WEIGHTS[name])] == ["norm.mean", "norm.variance"]


def test_a_compiled_function_follows_the_mode_and_the_weights():
    model = load(NETWORK)
    function = tl.compile(lambda x: 2 * model.run({"x": x})["y"])
    assert not function(tl.asarray(X)).requires_grad
    model.train()
    assert function(tl.asarray(X)).requires_grad
    take_steps(model, tl.optim.SGD(model.parameters(), lr=0.5), 2)
    model.eval()
    np.testing.assert_allclose(function(tl.asarray(X)), 2 * model.run({"x": X})["y"], atol=1e-4)


def test_an_input_that_replaces_a_weight_prevails():
    inputs = {"x": normal(3, 4), "w": normal(4, 2)}
    model = load(make_model([make_node("MatMul", ["x", "w"], ["y"])], inputs, ["y"], {"w": normal(4, 2)})).train()
    assert names(model) == ["w"]
    np.testing.assert_allclose(model.run(inputs)["y"], inputs["x"] @ inputs["w"], atol=1e-5)


def test_freezing():
    model = load(NETWORK).train()
    assert trainable(model.freeze("norm.*")) == ["stem.weight", "head.weight", "head.bias"]
    assert trainable(model.freeze().unfreeze("[sh]*.weigh?")) == ["stem.weight", "head.weight"]
    assert trainable(model.eval().train().freeze("stem.weight")) == ["head.weight"]
    before = {name: tensor.copy() for name, tensor in model.state_dict().items()}
    take_steps(model, tl.optim.AdamW(model.parameters(), lr=0.1), 1)
    assert [name for name, now in model.state_dict().items() if not np.array_equal(now, before[name])] == [
        "head.weight"
    ]
    model.zero_grad(set_to_none=False)
    assert not np.asarray(dict(model.named_parameters())["head.weight"].grad).any()
    model.zero_grad()
    assert all(parameter.grad is None for parameter in model.parameters())
    assert trainable(model.unfreeze()) == PARAMETERS
    with pytest.raises(tl.ArgumentError, match=r"no parameter of the model matches 'heads\*'; it has 'head.weight'"):
        model.freeze("heads*")


def exported_layers(exporter):
    """Three linear layers, whose matrices have lost their names as they do in each of PyTorch's exporters."""
    nodes, weights = [], {}
    for index in range(3):
        module, given = f"net.layer.{index}.lin", f"h{index}"
        weights[f"val_{index}"] = normal(4, 4)
        nodes.append(make_node("Transpose", [f"val_{index}"], [f"turned{index}"]))
        product = make_node("MatMul", [given, f"turned{index}"], [f"product{index}"], f"node_MatMul_{index}")
        if exporter == "by node name":
            product.name = f"/net/layer/layer.{index}/lin/MatMul"
        if exporter == "by metadata":
            scopes = ["", "net", f"net.layer.{index}", module, "linear"]
            product.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(scopes))
        if exporter == "by bias":
            weights[f"{module}.bias"] = normal(4)
            nodes += [product, make_node("Add", [f"product{index}", f"{module}.bias"], [f"h{index + 1}"])]
        else:
            nodes += [product, make_node("Relu", [f"product{index}"], [f"h{index + 1}"])]
    return load(make_model(nodes, {"h0": normal(2, 4)}, ["h3"], weights))


@pytest.mark.parametrize("exporter", ["by node name", "by metadata", "by bias"])
def test_a_pattern_matches_the_layer_that_uses_a_weight(exporter):
    def matrices(model):
        return [name for name in trainable(model) if name.startswith("val")]

    model = exported_layers(exporter)
    assert matrices(model.freeze("*.layer.[0-1].*")) == ["val_2"]
    assert matrices(model.unfreeze("net.layer.0.lin.weight")) == ["val_0", "val_2"]
    assert matrices(model.freeze("net.layer.2.lin")) == ["val_0"]
    assert matrices(model.with_outputs("product1").unfreeze("*.layer.1.*")) == ["val_0", "val_1"]
    assert trainable(model.unfreeze().freeze("*.weight")) == [name for name in names(model) if name.endswith("bias")]


def test_a_name_is_taken_as_it_is_before_it_is_taken_as_a_pattern():
    nodes = [make_node("Mul", ["x", "w[0]"], ["a"]), make_node("Add", ["a", "w0"], ["y"])]
    model = load(make_model(nodes, {"x": normal(4)}, ["y"], {"w[0]": normal(4), "w0": normal(4)}))
    assert trainable(model.freeze("w[0]")) == ["w0"]


def test_a_run_resumes_from_a_checkpoint(tmp_path):
    def start():
        model = load(NETWORK).train()
        return {"model": model, "optimizer": tl.optim.AdamW(model.parameters(), lr=0.01)}

    first, second = start(), start()
    take_steps(*first.values(), 2)
    tl.save_checkpoint(tmp_path / "run.safetensors", first)
    tl.load_checkpoint(tmp_path / "run.safetensors", second)
    for parts in (first, second):
        take_steps(*parts.values(), 2)
    assert float(loss_of(first["model"].eval())) == float(loss_of(second["model"].eval()))


def test_a_state_that_does_not_fit_changes_nothing():
    model = load(NETWORK)
    state = {"head.weight": np.zeros((16, 400), np.float32), "head.bias": np.ones(400), "other": normal(1)}
    before = model.run({"x": X})["y"]
    with pytest.raises(tl.ArgumentError, match=r"missing: stem.weight(.|\n)*unexpected: other"):
        model.load_state_dict(state)
    np.testing.assert_array_equal(model.run({"x": X})["y"], before)
    assert model.load_state_dict(state, strict=False) == (PARAMETERS[:3], ["other"])
    np.testing.assert_array_equal(model.run({"x": X})["y"], np.ones((8, 400)))


def test_a_backbone_shares_its_weights(tmp_path):
    model = load(NETWORK)
    assert model.value_names == ["stem", "norm", "active", "pooled", "features", "product", "y"]
    before = model.run({"x": X})["y"]
    backbone = model.freeze("stem.*").with_outputs(["features", "stem"])
    assert (names(backbone), trainable(backbone)) == (PARAMETERS[:3], PARAMETERS[1:3])
    assert [(each.name, len(each.shape)) for each in backbone.outputs] == [("features", 2), ("stem", 4)]

    backbone.train().run({"x": X})["features"].sum().backward()
    assert not model.training
    tl.optim.SGD(model.parameters(), lr=0.01).step()
    results = backbone.eval().run({"x": X})
    after = model.run({"x": X})["y"]
    assert not np.allclose(before, after)
    state = model.state_dict()
    np.testing.assert_allclose(after, results["features"] @ state["head.weight"] + state["head.bias"], atol=1e-5)

    backbone.save(tmp_path / "backbone.onnx")
    onnx.checker.check_model(tmp_path / "backbone.onnx", full_check=True)
    saved = onnx.load(tmp_path / "backbone.onnx")
    assert (len(saved.graph.node), len(saved.graph.initializer)) == (5, 5)
    for result, expected in zip(results.values(), run_ort(saved, {"x": X}), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-5)


def test_an_inner_value_keeps_its_dtype_and_what_its_subgraphs_capture():
    def branch(op):
        return helper.make_graph([make_node(op, ["a"], [op])], op, [], [helper.make_empty_tensor_value_info(op)])

    nodes = [
        make_node("ArgMax", ["x"], ["a"]),
        make_node("If", ["which"], ["b"], then_branch=branch("Neg"), else_branch=branch("Abs")),
        make_node("Cast", ["b"], ["y"], to=1),
    ]
    inputs = {"x": normal(3, 4), "which": np.array(True)}
    part = load(make_model(nodes, inputs, ["y"])).with_outputs("b")
    assert part.outputs[0].dtype == tl.int64
    np.testing.assert_array_equal(part.run(inputs)["b"], -inputs["x"].argmax(0)[None])


@pytest.mark.parametrize(
    ("outputs", "error", "message"),
    [
        (["feature"], tl.ArgumentError, "no value 'feature'; it has 'features'"),
        ([""], tl.ArgumentError, "no value ''"),
        (["y", "y"], tl.ArgumentError, "'y' twice"),
        ([], tl.ArgumentError, "at least one name"),
        ([3], tl.DTypeError, "to be a str, got int"),
        (3, tl.DTypeError, "a name or a list of names"),
    ],
)
def test_wrong_outputs_are_refused(outputs, error, message):
    with pytest.raises(error, match=message):
        load(NETWORK).with_outputs(outputs)
