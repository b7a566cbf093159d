"""What a model's memory belongs to, and how much of it loading, looping and optimizing take."""

import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node
from onnx_graphs import make_model
from paddle_models import Program
from test_model_graphs import load, parse

import tenslet as tl

MEBIBYTE = 1 << 20
ONES = np.ones(2 * MEBIBYTE, np.float32)

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")


def growth(statement, folder):
    """By how many MiB the statement raises the peak memory of a new process."""
    program = f"""
import re, numpy as np, tenslet as tl
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
before = peak()
{statement}
print(peak() - before)
"""
    package = str(Path(tl.__file__).parents[1])
    done = subprocess.run(
        [sys.executable, "-c", program],
        capture_output=True,
        text=True,
        cwd=folder,
        env={**os.environ, "PYTHONPATH": package},
    )
    assert done.returncode == 0, done.stderr
    return int(done.stdout) / 1024


def save_adder(kind, folder, addend):
    folder.mkdir()
    if kind == "paddle":
        program = Program()
        inputs = {"X": program.feed("x", ONES), "Y": program.weight("w", addend)}
        program.add("elementwise_add", inputs, {"Out": program.declare("y", np.dtype(np.float32), [-1])}, axis=-1)
        program.fetch("y")
        return program.save(folder)
    proto = make_model([make_node("Add", ["x", "w"], ["y"])], {"x": ONES}, ["y"], {"w": addend})
    # This writer aligns the weights, as a mapping needs them.
    load(proto).save(folder / "model.onnx", external_data=kind == "external")
    return folder / "model.onnx"


@pytest.mark.parametrize("kind", ["onnx", "external", "paddle"])
@pytest.mark.parametrize("compiled", [False, True])
def test_a_loaded_model_outlives_its_files(kind, compiled, tmp_path):
    model = tl.Model.load(save_adder(kind, tmp_path / "first", ONES), compile=compiled)
    save_adder(kind, tmp_path / "other", 5 * ONES)
    assert np.all(np.asarray(model.run({"x": ONES})["y"]) == 2)
    for path in (tmp_path / "other").iterdir():
        shutil.copyfile(path, tmp_path / "first" / path.name)
    assert np.all(np.asarray(model.run({"x": ONES})["y"]) == 2)
    for path in (tmp_path / "first").iterdir():
        path.write_bytes(b"")
    assert np.all(np.asarray(model.run({"x": ONES})["y"]) == 2)


@needs_proc
@pytest.mark.parametrize("kind", ["onnx", "external", "paddle"])
def test_loading_holds_no_byte_twice_and_mapping_holds_none(kind, tmp_path):
    name = save_adder(kind, tmp_path / "model", np.ones(8 * MEBIBYTE, np.float32)).name
    assert 30 < growth(f"model = tl.Model.load({name!r})", tmp_path / "model") < 44
    if kind != "paddle":
        assert growth(f"model = tl.Model.load({name!r}, mmap=True)", tmp_path / "model") < 12


@needs_proc
@pytest.mark.parametrize(("code", "field"), [(TensorProto.DOUBLE, "double_data"), (TensorProto.INT64, "int64_data")])
def test_typed_fields_are_read_straight_into_their_tensors(code, field, tmp_path):
    proto = make_model([], {}, ["w"])
    weight = proto.graph.initializer.add(name="w", data_type=code, dims=[2 * MEBIBYTE])
    getattr(weight, field).extend([3] * (2 * MEBIBYTE))
    onnx.save(proto, tmp_path / "model.onnx")
    assert growth("model = tl.Model.load('model.onnx')", tmp_path) < 28


@pytest.mark.parametrize("compiled", [False, True])
def test_outputs_share_memory_with_nothing(compiled):
    proto = parse("""g (float[2, 2] x) => (float[2, 2] x, same, turned, sum, again, flat, left, right, float[2] w, view)
        <float[2] w = {7, 8}> {
            same = Identity(x) turned = Transpose(x) sum = Add(x, x) again = Identity(sum) flat = Flatten(sum)
            left, right = Split<num_outputs = 2>(sum) view = Cast<to = 1>(w) }""")
    # A node that depends on data cuts the compiled model into parts.
    in_parts = parse(
        """g (float[2, 2] x) => (bits, same, sum, again) {
        bits = BitCast<to = 1>(x) same = Identity(bits) sum = Add(same, x) again = BitCast<to = 1>(sum) }""",
        26,
    )
    for model in (load(proto, compile=compiled), load(in_parts, compile=compiled)):
        for _ in range(2):
            x = np.float32([[1, 2], [3, 4]])
            outputs = [np.asarray(output) for output in model.run({"x": x}).values()]
            for first, second in itertools.combinations([x, *outputs], 2):
                assert not np.shares_memory(first, second)
            x[...] = 0
            assert outputs[1].tolist() == [[1, 2], [3, 4]]


def test_a_copied_output_passes_gradients():
    x = tl.ones(3, requires_grad=True)
    outputs = load(parse("g (float[3] x) => (a, b) { a = Identity(x) b = Identity(x) }")).run({"x": x})
    (outputs["a"] + 2 * outputs["b"]).sum().backward()
    assert x.grad.tolist() == [3, 3, 3]


RUNNING_SUM = """g (int64[n] x) => (int64[n] y) <int64 zero = {0}> {
    doubled = Add(x, x)
    last, sums = Scan<num_scan_inputs = 1, body = b (s, e) => (t, t) { t = Add(s, e) }>(zero, doubled)
    y = Neg(sums) }"""


@pytest.mark.parametrize("length", [1, 1024, 1025, 2048, 9000])
def test_only_a_short_scan_is_unrolled(length):
    model, x = load(parse(RUNNING_SUM)), np.arange(length)
    np.testing.assert_array_equal(model.run({"x": x})["y"], -2 * np.cumsum(x))
    ops = [step.op for step in model.profile({"x": x})]
    assert ("Scan" in ops) == (length == 9000)
    # The nodes around it are compiled either way.
    assert "Neg" not in ops


@needs_proc
def test_a_long_scan_takes_memory_for_its_results_alone(tmp_path):
    onnx.save(parse(RUNNING_SUM), tmp_path / "model.onnx")
    statement = """y = tl.Model.load("model.onnx").run({"x": np.ones(250_000, np.int64)})["y"]
assert int(y[-1]) == -500_000"""
    # Unrolled it takes 400 MiB, and a tensor for each trip 70.
    assert growth(statement, tmp_path) < 50


def test_short_scans_within_each_other_are_not_unrolled():
    model = load(
        parse("""g (int64[m, n] x) => (int64 y) <int64 zero = {0}> {
        y = Scan<num_scan_inputs = 1, body = outer (s, row) => (t) {
            t = Scan<num_scan_inputs = 1, body = inner (u, e) => (v) { v = Add(u, e) }>(s, row) }>(zero, x) }""")
    )
    inputs = {"x": np.ones((100, 100), np.int64)}
    assert int(model.run(inputs)["y"]) == 10000
    assert [step.op for step in model.profile(inputs)] == ["Scan"]


LARGE = {
    "ConstantOfShape": ([[8192, 8192]], {"value": numpy_helper.from_array(np.float32([1]))}),
    "Tile": ([np.ones((1, 1), np.float32), [8192, 8192]], {}),
    "Range": ([np.float32(0), np.float32(1 << 26), np.float32(1)], {}),
    "Pad": ([np.ones((1, 1), np.float32), [0, 0, 8192, 8192]], {"mode": "edge"}),
    "Add": ([np.ones((8192, 1), np.float32), np.ones(8192, np.float32)], {}),
    "MatMul": ([np.ones((8192, 1), np.float32), np.ones((1, 8192), np.float32)], {}),
    "Gather": ([np.ones((1, 8192), np.float32), np.zeros(8192, np.int64)], {}),
    "OneHot": ([np.arange(8192), 8192, np.float32([0, 1])], {}),
    "Resize": ([np.ones((1, 1), np.float32), np.float32([]), np.float32([8192, 8192])], {}),
}


@needs_proc
def test_optimize_leaves_a_node_that_would_make_a_large_constant(tmp_path):
    nodes, constants = [], {}
    for op, (operands, attributes) in LARGE.items():
        named = {f"{op}_{index}": operand for index, operand in enumerate(operands)}
        constants |= named
        nodes += [make_node(op, list(named), [op], **attributes), make_node("Mul", ["x", op], [f"{op}_out"])]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1])
    onnx.save(make_model(nodes, {"x": x}, [f"{op}_out" for op in LARGE], constants), tmp_path / "model.onnx")
    # Each result takes 256 MiB.
    assert growth("tl.optimize(tl.Model.load('model.onnx')).save('simple.onnx')", tmp_path) < 32
    onnx.checker.check_model(tmp_path / "simple.onnx", full_check=True)
    assert [node.op_type for node in onnx.load(tmp_path / "simple.onnx").graph.node] == [each.op_type for each in nodes]


def test_an_optimized_model_shares_no_constant_of_a_function():
    model = load(
        parse("""g (float[2] x) => (float[2] y) { y = local.Shift(x) }
        function Shift (a) => (b) { by = Constant<value = float[2] {1, 2}>() b = Add(a, by) }""")
    )
    simple = tl.optimize(model)
    model.load_state_dict({"Shift.by": tl.zeros(2)})
    assert simple.run({"x": [0, 0]})["y"].tolist() == [1, 2]
