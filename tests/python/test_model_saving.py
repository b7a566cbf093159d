"""What Model.save writes, as the onnx package and ONNX Runtime see it."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import AttributeProto, TensorProto, helper, numpy_helper
from onnx.helper import make_node
from onnx_graphs import make_model, run_ort
from test_onnx_node_cases import FOLDER, NAMES, arrays

import tenslet as tl

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2, 50)).astype(np.float32)


def saved(proto, path, **options):
    tl.Model.load(proto.SerializeToString()).save(path, **options)
    onnx.checker.check_model(path, full_check=True)
    return onnx.load(path)


def perceptron():
    weights = {
        name: RANDOM.normal(size=shape).astype(np.float32)
        for name, shape in (("first", (50, 33)), ("bias", (33,)), ("second", (33, 41)))
    }
    nodes = [make_node("Gemm", ["x", "first", "bias"], ["h"], "hidden"), make_node("MatMul", ["h", "second"], ["y"])]
    declared = {"x": helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 50])}
    return make_model(nodes, declared, ["y"], weights), weights


def check_file(path, weights):
    expected = (X @ weights["first"] + weights["bias"]) @ weights["second"]
    np.testing.assert_allclose(onnxruntime.InferenceSession(path).run(None, {"x": X})[0], expected, atol=1e-3)
    np.testing.assert_allclose(tl.Model.load(path).run({"x": X})["y"], expected, atol=1e-3)


def run_seeded(path, feeds):
    tl.manual_seed(0)
    return tl.Model.load(path, compile=False).run(feeds).values()


@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith("test_image_decoder")])
def test_a_node_case(name, tmp_path):
    source, path = FOLDER / name / "model.onnx", tmp_path / "model.onnx"
    tl.Model.load(source).save(path)
    # The onnx package cannot infer the shapes of its own function for this one, in the original either.
    onnx.checker.check_model(path, full_check=name != "test_mvn")
    original, written = onnx.load(source), onnx.load(path)
    inputs = arrays(FOLDER / name / "test_data_set_0", "input")
    feeds = {value.name: array for value, array in zip(original.graph.input, inputs, strict=True)}
    # NumPy's bfloat16 is an extension, which a tensor is made from by way of float32.
    tensors = {
        key: tl.asarray(x.astype("f4"), dtype=tl.bfloat16) if x.dtype.kind == "V" else x for key, x in feeds.items()
    }
    for actual, expected in zip(run_seeded(path, tensors), run_seeded(source, tensors), strict=True):
        assert (actual.dtype, repr(actual.tolist())) == (expected.dtype, repr(expected.tolist()))

    try:
        references = run_ort(original, feeds)
    except Exception:  # ONNX Runtime lacks some operators, types and opsets, and its errors have no common base.
        return
    for actual, expected in zip(run_ort(written, feeds), references, strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_names_extents_and_metadata_are_kept(tmp_path):
    proto, weights = perceptron()
    helper.set_model_props(proto, {"author": "Zoë", "empty": ""})
    proto.MergeFrom(
        onnx.ModelProto(producer_name="a", producer_version="2", domain="b", model_version=7, doc_string="c")
    )
    written = saved(proto, tmp_path / "model.onnx")
    for field in (
        "ir_version",
        "metadata_props",
        "producer_name",
        "producer_version",
        "domain",
        "model_version",
        "doc_string",
    ):
        assert getattr(written, field) == getattr(proto, field)
    for field in ("name", "node", "input"):
        assert getattr(written.graph, field) == getattr(proto.graph, field)
    assert [(each.domain, each.version) for each in written.opset_import] == [("", 21)]
    assert [each.doc_string for each in written.graph.initializer] == [""] * 3
    check_file(tmp_path / "model.onnx", weights)
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


@pytest.mark.parametrize("length", range(1, 130, 9))
def test_large_weights_are_aligned(length, tmp_path):
    proto, weights = perceptron()
    proto.graph.node[0].name = "n" * length
    saved(proto, tmp_path / "model.onnx")
    content = (tmp_path / "model.onnx").read_bytes()
    assert [content.index(weights[name].tobytes()) % 64 for name in ("first", "second")] == [0, 0]


@pytest.mark.parametrize("dtype", ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"])
def test_constants_of_every_dtype(dtype, tmp_path):
    values = {f"c{len(shape)}": RANDOM.integers(0, 3, shape).astype(dtype) for shape in ((), (0,), (70, 80))}
    nodes = [make_node("Identity", [name], [f"{name}_copy"]) for name in values]
    written = saved(make_model(nodes, {}, [f"{name}_copy" for name in values], values), tmp_path / "model.onnx")
    for initializer, value in zip(written.graph.initializer, values.values(), strict=True):
        np.testing.assert_array_equal(numpy_helper.to_array(initializer), value, strict=True)


def test_nodes_are_put_in_order(tmp_path):
    proto, weights = perceptron()
    proto.graph.node.reverse()
    assert [node.op_type for node in saved(proto, tmp_path / "model.onnx").graph.node] == ["Gemm", "MatMul"]
    check_file(tmp_path / "model.onnx", weights)


def test_a_function_keeps_its_references_and_defaults(tmp_path):
    inner = make_node("LeakyRelu", ["p"], ["q"])
    inner.attribute.append(AttributeProto(name="alpha", ref_attr_name="slope", type=AttributeProto.FLOAT))
    proto = make_model([make_node("Relu", ["x"], ["y"])], {"x": X}, ["y"])
    proto.graph.node[0].CopyFrom(make_node("Leak", ["x"], ["y"], domain="local"))
    defaults = [helper.make_attribute("slope", 0.25)]
    proto.functions.append(
        helper.make_function("local", "Leak", ["p"], ["q"], [inner], proto.opset_import, [], defaults)
    )
    proto.opset_import.append(helper.make_opsetid("local", 1))
    written = saved(proto, tmp_path / "model.onnx")
    assert written.functions == proto.functions
    np.testing.assert_array_equal(run_ort(written, {"x": X})[0], np.where(X > 0, X, X / 4))


def test_external_data_is_replaced_under_a_loaded_model(tmp_path):
    path = tmp_path / "model.onnx"
    for _ in range(2):
        proto, weights = perceptron()
        saved(proto, path, external_data=True)
        assert sorted(each.name for each in tmp_path.iterdir()) == ["model.onnx", "model.onnx.data"]
        assert path.stat().st_size < 1000
        check_file(path, weights)
    tl.Model.load(path).save(path, external_data=True)
    check_file(path, weights)


def test_external_data_leaves_the_target_of_a_link_whole(tmp_path):
    (tmp_path / "runs").mkdir()
    old, old_weights = perceptron()
    saved(old, tmp_path / "runs/first.onnx")
    (tmp_path / "latest.onnx").symlink_to("runs/first.onnx")
    new, new_weights = perceptron()
    tl.Model.load(new.SerializeToString()).save(tmp_path / "latest.onnx", external_data=True)
    check_file(tmp_path / "latest.onnx", new_weights)
    check_file(tmp_path / "runs/first.onnx", old_weights)


def test_a_failure_leaves_the_old_file(tmp_path):
    path = tmp_path / "model.onnx"
    proto, weights = perceptron()
    saved(proto, path)
    other = tl.Model.load(perceptron()[0].SerializeToString())
    (tmp_path / "model.onnx.data").mkdir()
    with pytest.raises(OSError, match=r"model\.onnx\.data"):
        other.save(path, external_data=True)
    with pytest.raises(OSError, match="missing"):
        other.save(tmp_path / "missing" / "model.onnx")
    with pytest.raises(tl.DTypeError, match="expected a path, got int"):
        other.save(3)
    assert len(list(tmp_path.iterdir())) == 2
    check_file(path, weights)


def annotated():
    """A model with a note in every place that takes one."""
    proto = onnx.parser.parse_model("""<ir_version: 11, opset_import: ["" : 21, "local" : 1]>
        g (float[batch, 2] x, bool c) => (float[batch, 2] y) <float[batch, 2] h, float[batch, 2] s, float[2] k> {
            k = Constant<value = float[2] named {0, 0}>()
            s = Add(x, k)
            h = local.Twice(s)
            y = If(c) <then_branch = t () => (float[batch, 2] a) <float[batch, 2] n> { n = Neg(h) a = Relu(n) },
                       else_branch = e () => (float[batch, 2] b) { p = MatMul(h, wide) b = MatMul(p, narrow) }> }
        <domain: "local", opset_import: ["" : 21]> Twice (p) => (q) { r = Add(p, p) q = Relu(r) }""")
    graph = proto.graph
    graph.node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(np.float32([1, 2]), "named"))
    for name, shape in (("wide", (2, 600)), ("narrow", (600, 2)), ("scale", ())):
        graph.initializer.append(numpy_helper.from_array(np.ones(shape, np.float32), name))
    proto.functions[0].value_info.append(helper.make_tensor_value_info("r", TensorProto.FLOAT, [None, 2]))
    graph.input[0].type.denotation = "TENSOR"
    graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_FEATURE"
    graph.quantization_annotation.add(tensor_name="h").quant_parameter_tensor_names.add(
        key="SCALE_TENSOR", value="scale"
    )
    proto.configuration.add(name="pair", num_devices=2)
    graph.node[1].device_configurations.add(configuration_id="pair")
    proto.training_info.add().algorithm.name = "step"

    def annotate(message):
        for field, value in message.ListFields():
            if field.message_type and field.name != "training_info":
                for each in [value] if hasattr(value, "ListFields") else value:
                    annotate(each)
        if hasattr(message, "doc_string"):
            message.doc_string = f"About a {type(message).__name__}"
        if hasattr(message, "metadata_props"):
            message.metadata_props.add(key="z", value="first")
            message.metadata_props.add(key="a", value="second")

    annotate(proto)
    return proto


def without_defaults(message):
    """The same message, without the empty domains that a writer may leave out."""
    return str(message).replace('domain: ""', "").split()


@pytest.mark.parametrize("external_data", [False, True])
def test_every_note_is_kept(external_data, tmp_path):
    proto, first, second = annotated(), tmp_path / "first.onnx", tmp_path / "other.onnx"
    tl.Model.load(proto.SerializeToString()).save(first, external_data=external_data)
    tl.Model.load(first).save(second, external_data=external_data)
    onnx.checker.check_model(second, full_check=True)
    written = onnx.load(second)
    for initializer in written.graph.initializer:
        initializer.ClearField("data_location")
    assert without_defaults(written) == without_defaults(proto)
    assert first.stat().st_size == second.stat().st_size


def test_a_model_made_from_another_keeps_the_notes_on_what_it_has(tmp_path):
    proto = annotated()
    model, path = tl.Model.load(proto.SerializeToString()), tmp_path / "model.onnx"
    for made, inner, is_annotated in [
        (tl.optimize(model), ["h", "s", "k"], True),
        (model.with_outputs("h"), ["s", "k"], True),
        (model.with_outputs("s"), ["k"], False),
    ]:
        made.save(path)
        onnx.checker.check_model(path, full_check=True)
        written = onnx.load(path)
        graph = written.graph
        assert [value.name for value in graph.value_info] == inner
        assert (
            len(graph.quantization_annotation) == ("scale" in [each.name for each in graph.initializer]) == is_annotated
        )
        assert (graph.input, written.metadata_props) == (proto.graph.input, proto.metadata_props)
        assert not written.training_info
        for message in (graph, *graph.node, *graph.output, *graph.value_info):
            assert (message.doc_string, len(message.metadata_props)) == (f"About a {type(message).__name__}", 2)
