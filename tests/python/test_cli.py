"""The `tenslet` command. Most tests call it in this process, which is quicker than starting another."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper
from onnx_graphs import make_model, run_ort
from paddle_models import Program
from PIL import Image

import tenslet as tl
from tenslet._core import _run_command

A = np.arange(6, dtype=np.float32).reshape(2, 3)
B = np.ones((2, 3), np.float32)
PIXELS = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)


def declare(name, shape, dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def save_identity(shape, dtype=TensorProto.FLOAT):
    onnx.save(
        make_model([helper.make_node("Identity", ["x"], ["y"])], {"x": declare("x", shape, dtype)}, ["y"]),
        "identity.onnx",
    )


@pytest.fixture
def tenslet(tmp_path, monkeypatch, capfd):
    """Runs a command line in a folder with a model and its inputs. Gives what it printed, or its error."""
    monkeypatch.chdir(tmp_path)
    nodes = [
        helper.make_node("Sub", ["a", "b"], ["difference"], name='the "first"'),
        helper.make_node("MatMul", ["difference", "w"], ["product"], name="second"),
    ]
    inputs = {name: declare(name, ["batch", "width"]) for name in "ab"}
    onnx.save(make_model(nodes, inputs, ["difference", "product"], {"w": A.T}), "two.onnx")
    np.save("a.npy", A)
    np.save("b.npy", B)
    np.savez("both.npz", a=A, b=B)
    Image.fromarray(PIXELS).save("picture.png")

    def run(line, status=0):
        returned = _run_command([os.fsencode(word) for word in line.split()])
        printed = capfd.readouterr()
        assert returned == status, printed
        assert not (printed.out if status else printed.err)
        return printed.err if status else printed.out

    threads = tl.num_threads()
    yield run
    tl.set_num_threads(threads)


@pytest.mark.parametrize(
    "inputs",
    [
        "-i b=b.npy -i a=a.npy",
        "-i both.npz --no-compile",
        "-i a=both.npz -i b=b.safetensors",
        "-i a=a.npy -i b=x=1.npy",
    ],
)
def test_run_saves_the_outputs(tenslet, inputs):
    safetensors.numpy.save_file({"anything": B}, "b.safetensors")
    np.save("x=1.npy", B)
    assert tenslet(f"run {inputs} two.onnx -o out.npz") == ""
    with np.load("out.npz") as outputs:
        assert_array_equal(outputs["difference"], A - B)
        assert_array_equal(outputs["product"], (A - B) @ A.T)


@pytest.mark.parametrize(
    ("options", "shrinks", "operator"),
    [
        ("", 1, "MatMul"),
        ("--quantize float16", 1.9, "Cast"),
        ("--quantize int8", 3.3, "QuantizeLinear"),
        ("--quantize int8 --dynamic", 3.3, "MatMulInteger"),
    ],
)
def test_optimize_reports_the_sizes_and_the_change(tenslet, options, shrinks, operator):
    x, weight = np.random.default_rng(0).standard_normal((2, 128, 128), np.float32)
    nodes = [helper.make_node("Identity", ["x"], ["same"]), helper.make_node("MatMul", ["same", "w"], ["y"])]
    onnx.save(make_model(nodes, {"x": x}, ["y"], {"w": weight}), "large.onnx")
    np.save("x.npy", x)
    line = f"optimize large.onnx -o small.onnx --sample x.npy {options}"
    assert "largest change" in tenslet(line)
    report = json.loads(tenslet(f"{line} --json"))

    sizes = [report[side]["bytes"] for side in ("before", "after")]
    assert sizes == [os.path.getsize(name) for name in ("large.onnx", "small.onnx")]
    assert sizes[0] / sizes[1] > 0.99 * shrinks
    written = onnx.load("small.onnx")
    assert operator in [node.op_type for node in written.graph.node]
    change = abs(run_ort(written, {"x": x})[0] - x @ weight).max()
    assert report["outputs"][0]["largest_difference"] == pytest.approx(change, rel=0.05, abs=1e-4)


def test_optimize_counts_the_external_data_that_is_used(tenslet):
    model = make_model([helper.make_node("Add", ["x", "w"], ["y"])], {"x": A[0, :1]}, ["y"], {"w": np.ones(5000, "f")})
    onnx.save(model, "outer.onnx", save_as_external_data=True, location="weights")
    Path("inner.onnx.data").write_bytes(bytes(50000))
    report = json.loads(tenslet("optimize outer.onnx -o inner.onnx --json"))
    assert report["before"]["bytes"] == os.path.getsize("outer.onnx") + 20000
    assert report["after"]["bytes"] == os.path.getsize("inner.onnx")


def test_a_batch_of_grey_pictures_gets_one(tenslet):
    save_identity(["batch", 20, 30])
    tenslet("run identity.onnx -i picture.png -o out.npy")
    assert_allclose(np.load("out.npy") * 255, np.array(Image.open("picture.png").convert("L"))[None], atol=2)


def test_convert_refuses_to_overflow(tenslet):
    np.save("large.npy", np.float32([1e5, -np.inf]))
    assert "too large for float16" in tenslet("convert large.npy half.npy --dtype float16", 1)


def test_run_summarises_the_outputs(tenslet):
    assert "difference: float32 [2, 3]\n  -1, 0, 1, 2, 3, 4\n" in tenslet("run two.onnx -i both.npz")
    product = json.loads(tenslet("run two.onnx -i both.npz --json"))["outputs"][1]
    values = ((A - B) @ A.T).ravel()
    assert (product["name"], product["shape"], product["values"]) == ("product", [2, 2], values.tolist())
    assert (product["min"], product["mean"], product["max"]) == (values.min(), values.mean(), values.max())


def test_run_shows_the_top_classes(tenslet):
    save_identity([1, 100])
    np.save("scores.npy", np.roll(np.arange(100, dtype=np.float32), 8)[None])
    Path("labels.txt").write_text("".join(f"class {index}\r\n" for index in range(100)))
    lines = tenslet("run identity.onnx -i scores.npy --top 2 --labels labels.txt").splitlines()
    assert lines[1] == "  min 0, mean 49.5, max 99"
    assert [line.split() for line in lines[-2:]] == [["7", "99.0000", "class", "7"], ["6", "98.0000", "class", "6"]]
    top = json.loads(tenslet("run identity.onnx -i scores.npy --json"))["outputs"][0]["top"]
    assert [entry["index"] for entry in top] == [7, 6, 5, 4, 3]
    Path("labels.txt").write_text("cat\ndog\n")
    assert "has 2 lines" in tenslet("run identity.onnx -i scores.npy --labels labels.txt", 1)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.array([np.nan, np.inf], np.float32), [None, None]),
        (np.array([2**62 + 1]), [2**62 + 1]),
        (np.array(True), [True]),
        (np.zeros(0, np.float16), None),
    ],
)
def test_json_holds_any_value(tenslet, values, expected):
    save_identity(values.shape, helper.np_dtype_to_tensor_dtype(values.dtype))
    np.save("x.npy", values)
    assert json.loads(tenslet("run identity.onnx -i x.npy --json"))["outputs"][0].get("values") == expected
    assert tenslet("run identity.onnx -i x.npy").startswith(f"y: {values.dtype}")


def as_input(tenslet, options, shape, dtype=TensorProto.FLOAT, picture="picture.png"):
    save_identity(shape, dtype)
    tenslet(f"run identity.onnx -i {picture} {options} -o y.npy")
    return np.load("y.npy")


def test_a_picture_is_normalised(tenslet):
    result = as_input(tenslet, "--bgr --mean 0.1,0.2,0.3 --std 0.5", [None, 3, None, None])
    assert_allclose(result[0].transpose(1, 2, 0), (PIXELS[..., ::-1] / 255 - [0.1, 0.2, 0.3]) / 0.5, atol=1e-6)
    assert_array_equal(as_input(tenslet, "--divisor 1 --mean -4", [1, None, None, 3])[0], PIXELS + 4.0)
    assert_array_equal(as_input(tenslet, "", [None, None, 3], TensorProto.UINT8), PIXELS)
    grey = np.asarray(Image.fromarray(PIXELS).convert("L"))
    assert_allclose(as_input(tenslet, "--divisor 1", [1, 1, 20, 30])[0, 0], grey, atol=2)


def test_a_picture_is_resized_as_pillow_does(tenslet):
    picture = Image.fromarray(PIXELS)
    for options, shape, expected in (
        ("", [8, 12], picture.resize((12, 8), Image.BILINEAR)),
        ("", [40, None], picture.resize((60, 40), Image.BILINEAR)),
        ("--resize 9x45", [None, None], picture.resize((45, 9), Image.BILINEAR)),
        ("--multiple-of 16", [None, None], picture.resize((32, 16), Image.BILINEAR)),
        ("--crop", [10, 10], picture.crop((5, 0, 25, 20)).resize((10, 10), Image.BILINEAR)),
    ):
        assert_allclose(as_input(tenslet, f"--divisor 1 {options}", [1, *shape, 3])[0], np.asarray(expected), atol=1)


def test_a_jpeg_is_read_whatever_its_name(tenslet):
    Image.fromarray(PIXELS).save("photo", "JPEG", subsampling=0)
    with Image.open("photo") as decoded:
        assert_allclose(as_input(tenslet, "--divisor 1", [20, 30, 3], picture="photo"), np.asarray(decoded), atol=3)


def test_a_paddle_model_gets_the_size_that_it_was_exported_for(tenslet):
    program = Program()
    program.feed("x", B, shape=[-1, 3, 8, 12])
    program.add("relu", {"X": "x"}, {"Out": "y"})
    program.fetch("y")
    program.save(Path())
    assert "[1, 3, 8, 12]" in tenslet("run inference.pdmodel -i picture.png")
    assert "[1, 3, 8, 12]" in tenslet("bench inference.pdmodel --runs 1")
    assert json.loads(tenslet("inspect inference.pdmodel --json"))["producer"] == "Paddle 2.6.2"


def test_inspect_a_model(tenslet):
    report = json.loads(tenslet("inspect two.onnx --json"))
    assert report["inputs"][0] == {"name": "a", "dtype": "float32", "shape": ["batch", "width"]}
    assert (report["opsets"], report["operators"]) == ({"ai.onnx": 21}, {"MatMul": 1, "Sub": 1})
    assert (report["weights"], report["weight_bytes"], report["problem"]) == (6, 24, None)
    Path("two.onnx").rename("download")
    assert re.search(r"input +a: float32 \[batch, width\]", tenslet("inspect download"))


def test_inspect_describes_a_model_that_cannot_run(tenslet):
    model = onnx.load("two.onnx")
    model.graph.node[0].op_type = "Imagined"
    onnx.save(model, "two.onnx")
    assert re.search(r"a: float32.*cannot run it.*Imagined", tenslet("inspect two.onnx"), re.DOTALL)
    assert "Imagined" in tenslet("run two.onnx -i both.npz", 1)


def test_inspect_draws_the_graph(tenslet):
    drawing = tenslet("inspect two.onnx --dot")
    labels = dict(re.findall(r'(n\d+) \[shape=\w+, label="(\w+)', drawing))
    edges = {f"{labels[start]}>{labels[end]}" for start, end in re.findall(r"(n\d+) -> (n\d+)", drawing)}
    assert edges == {"a>Sub", "b>Sub", "Sub>MatMul", "Sub>difference", "MatMul>product"}
    assert r'"Sub\nthe \"first\""' in drawing
    assert r'"MatMul\nsecond\n[3, 2]"' in drawing


def test_inspect_tensor_files(tenslet):
    safetensors.numpy.save_file({"a": A, "n": np.arange(3)}, "weights.bin", {"note": "one\ntwo"})
    report = json.loads(tenslet("inspect weights.bin --json"))
    assert {"name": "a", "dtype": "float32", "shape": [2, 3]} in report["tensors"]
    assert (report["bytes"], report["metadata"]) == (48, {"note": "one\ntwo"})
    assert re.search(r"b +float32 +\[2, 3\] +24 B", tenslet("inspect both.npz"))
    assert "0, 1, 2, 3, 4, 5" in tenslet("inspect a.npy")


def test_bench(tenslet):
    report = json.loads(tenslet("bench two.onnx --shape a=5x3 --runs 7 --threads 1 --no-compile --profile --json"))
    assert [entry["shape"] for entry in report["inputs"]] == [[5, 3], [5, 3]]
    assert (report["runs"], report["threads"], report["compiled"]) == (7, 1, False)
    assert 0 < report["fastest_seconds"] <= report["median_seconds"] <= report["p90_seconds"]
    assert [(step["node"], step["op"]) for step in report["profile"]] == [('the "first"', "Sub"), ("second", "MatMul")]
    assert re.search(
        r"b: float32 \[2, 3\].*median.*slowest nodes",
        tenslet("bench two.onnx -i a=a.npy --seconds 0.01 --profile"),
        re.DOTALL,
    )


def test_convert(tenslet):
    safetensors.numpy.save_file({"a": A, "n": np.arange(3)}, "in.safetensors", {"note": "kept"})
    tenslet("convert in.safetensors half.safetensors --dtype float16")
    converted = safetensors.numpy.load_file("half.safetensors")
    assert_array_equal(converted["a"], A.astype(np.float16), strict=True)
    assert_array_equal(converted["n"], np.arange(3), strict=True)
    assert tl.load_metadata("half.safetensors") == {"note": "kept"}
    tenslet("convert in.safetensors one.npy --name a")
    tenslet("convert one.npy one.npz --name w --compress")
    with np.load("one.npz") as archive:
        assert_array_equal(archive["w"], A, strict=True)


def test_kernels(tenslet):
    report = json.loads(tenslet("kernels --json"))
    assert report["simd"] == tl.simd_target()
    assert {"add", "conv", "cholesky"} <= {kernel["op"] for kernel in report["kernels"]}
    assert re.search(r"matmul +simd .*float32", tenslet("kernels matmul"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run missing.onnx", "missing.onnx"),
        ("run a.npy", "holds no model"),
        ("run two.onnx -i a=a.npy", "b: float32"),
        ("run two.onnx -i a.npy", "say which input"),
        ("run two.onnx -i c=a.npy", "no input 'c'; its inputs are a: float32"),
        ("run two.onnx -i a=missing.npy", "missing.npy"),
        ("run two.onnx -i a=a.npy -i both.npz", "'a' is given twice"),
        ("run two.onnx -i both.npz -o out.npy", "2 outputs"),
        ("run two.onnx -i both.npz -o no/folder.npz", "folder.npz"),
        ("run two.onnx -i a=picture.png", "a picture needs"),
        ("run identity.onnx -i cut.png", "cannot be decoded"),
        ("run identity.onnx -i picture.png --mean 1,2", "each of 3 channels"),
        ("bench two.onnx", "--shape a="),
        ("bench two.onnx --shape 2x3", "say which"),
        ("bench two.onnx --shape a=2x4", "second"),
        ("inspect picture.png", "expected an ONNX or Paddle model"),
        ("inspect a.npy --dot", "no graph"),
        ("convert both.npz out.npy", "choose one with --name"),
        ("convert both.npz out.npz --name c", "no tensor 'c'"),
        ("kernels nothing", "nothing"),
    ],
)
def test_bad_input_exits_with_1(tenslet, line, message):
    save_identity([1, 3, None, None])
    Path("cut.png").write_bytes(Path("picture.png").read_bytes()[:200])
    assert message in tenslet(line, 1)


@pytest.mark.parametrize(
    "line",
    [
        "",
        "walk",
        "run",
        "run two.onnx --fast",
        "run two.onnx --threads 0",
        "run two.onnx -o out.txt",
        "run identity.onnx -i picture.png --resize 4",
        "run identity.onnx -i picture.png --std 0",
        "bench two.onnx --shape a=2x",
        "bench two.onnx --shape a=-1x3",
        "inspect two.onnx --dot --json",
        "convert a.npy b.npy --dtype int8",
        "convert a.npy b.txt",
        "run two.onnx -i both.npz --mean 100",
        "optimize two.onnx",
        "optimize two.onnx -o two.pdmodel",
        "optimize two.onnx -o out.onnx --quantize int4",
        "optimize two.onnx -o out.onnx --dynamic",
    ],
)
def test_bad_usage_exits_with_2(tenslet, line):
    save_identity([1, 3, None, None])
    assert tenslet(line, 2)


@pytest.mark.parametrize("command", ["run", "inspect", "bench", "optimize", "convert", "kernels"])
def test_every_option_is_documented(tenslet, command):
    options = set(re.findall(r"--[a-z-]+", tenslet(f"{command} --help")))
    assert "--help" in options
    assert options <= set(re.findall(r"--[a-z-]+", (Path(__file__).parents[2] / "docs" / "cli.md").read_text()))


def test_the_package_runs_as_a_program(tenslet):
    environment = {**os.environ, "PYTHONPATH": str(Path(tl.__file__).parents[1])}
    for arguments, status in ((["inspect", "a.npy"], 0), (["inspect", "missing"], 1), (["--version"], 0)):
        result = subprocess.run([sys.executable, "-m", "tenslet", *arguments], capture_output=True, env=environment)
        assert result.returncode == status
    assert result.stdout.decode() == f"tenslet {tl.__version__}\n"
