"""The dtypes and ranks of the outputs that a file does not declare."""

import numpy as np
import onnx
import pytest
from onnx_graphs import run_ort
from test_model_graphs import load, parse
from test_onnx_node_cases import FOLDER, NAMES

import tenslet as tl


def saved_outputs(model, path):
    """The dtype's code and the rank of each output, or None for a rank that is not declared."""
    model.save(path)
    types = [output.type.tensor_type for output in onnx.load(path).graph.output]
    return [(each.elem_type, len(each.shape.dim) if each.HasField("shape") else None) for each in types]


def test_the_types_of_every_node_case_are_found_again(tmp_path):
    for name in NAMES:
        if name.startswith("test_image_decoder"):
            continue
        proto = onnx.load(FOLDER / name / "model.onnx")
        declared = load(proto).outputs
        for output in proto.graph.output:
            output.ClearField("type")
        model = load(proto)
        assert [each.dtype for each in model.outputs] == [each.dtype for each in declared], name
        for (_, rank), wanted in zip(saved_outputs(model, tmp_path / "model.onnx"), declared, strict=True):
            assert rank in (None, len(wanted.shape)), name


def test_dtypes_are_followed_through_functions_and_subgraphs():
    proto = parse("""g (double[n] x, bool c) => (shape, chosen, trips, halves) <int64 none = {0}> {
        shape = local.Extents(x)
        chosen = If(c) <then_branch = t () => (a) { a = Less(x, x) }, else_branch = e () => (b) { b = IsNaN(x) }>
        trips, halves = Loop(none, c) <body = b (i, go) => (go, i, h) { h = Cast<to = 10>(x) }> }
        function Extents (a) => (b) { b = Shape(a) }""")
    model = load(proto)
    results = model.run({"x": np.ones(2), "c": np.array(True)})
    expected = [tl.int64, tl.bool, tl.int64, tl.float16]
    assert [each.dtype for each in model.outputs] == [each.dtype for each in results.values()] == expected


LOOP = """g (float[n, 2] x, int64 count, bool go) => (float[] y)
    <int64 three = {{3}}, int64[3] parts = {{3, -1, 2}}> {{
    last, all = Loop({limits}, x) <body = b (int64 i, bool c, float[n, 2] s)
        => (bool d, float[n, 2] t, float[n, 2] u) {{
        d = Identity(c) t = Add(s, x) u = Neg(t) }}>
    {after}
    y = Relu(inner) }}"""


@pytest.mark.parametrize(
    ("limits", "after", "expected"),
    [
        ("count, go", "inner = Neg(last)", (1, 2)),
        ("count, go", "inner = Neg(all)", (1, 3)),
        ("count, go", "inner = Shape(all)", (7, 1)),
        # Only a run tells the rank of an Einsum. The first of these loops never ends.
        ('"", go', 'inner = Einsum<equation = "ijk->ij">(all)', (1, 2)),
        ("three, go", 'r = Reshape(all, parts) inner = Einsum<equation = "ijk->i">(r)', (1, 1)),
    ],
)
def test_a_value_past_a_loop_is_saved_with_its_type(limits, after, expected, tmp_path):
    proto = parse(LOOP.format(limits=limits, after=after))
    assert saved_outputs(load(proto).with_outputs("inner"), tmp_path / "part.onnx") == [expected]
    onnx.checker.check_model(tmp_path / "part.onnx", full_check=True)
    if limits.startswith('""'):
        return
    inputs = {"x": np.float32([[1, 2]]), "count": np.array(2), "go": np.array(True)}
    (result,) = run_ort(onnx.load(tmp_path / "part.onnx"), inputs)
    np.testing.assert_array_equal(load(proto).with_outputs("inner").run(inputs)["inner"], result, strict=True)


def test_a_rank_is_found_though_no_made_up_input_fits(tmp_path):
    proto = parse("""g (float[n] x) => (float[] y) <int64[2] shape = {7, 11}> { a = Reshape(x, shape) y = Neg(a) }""")
    assert saved_outputs(load(proto).with_outputs("a"), tmp_path / "part.onnx") == [(1, 2)]


def test_finding_a_rank_takes_no_random_draw():
    model = load(parse("g (float[2, 1] x) => (float[] y) { a = RandomNormalLike(x) b = Squeeze(a) y = Neg(b) }"))
    tl.manual_seed(0)
    expected = tl.rand(3).tolist()
    tl.manual_seed(0)
    assert model.with_outputs("b").outputs[0].shape == (None,)
    assert tl.rand(3).tolist() == expected
