"""Compares run_tailored, built for the PP-OCR classifier, with the same program on the whole library.

`make test-tailored` builds both and runs this.
"""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

ROOT = Path(__file__).parents[2]
CLASSIFIER = Path(os.environ.get("TENSLET_TAILOR", ROOT / "build/models/ocr_classifier.onnx"))
TAILORED = ROOT / "build/tailored/examples/run_tailored"
WHOLE = ROOT / "build/dev/examples/run_tailored"


def run(program, model, inputs, folder, target=None):
    """The first output, or the message of a failure."""
    files = [folder / f"{index}.npy" for index in range(len(inputs))]
    for file, values in zip(files, inputs, strict=True):
        np.save(file, values)
    environment = os.environ | ({"TENSLET_SIMD": target} if target else {})
    command = [program, model, *files, folder / "output.npy"]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode in (0, 1), done.stderr
    return done.stderr if done.returncode else np.load(folder / "output.npy")


def check(model, inputs, folder, target=None):
    result = run(TAILORED, model, inputs, folder, target)
    assert not isinstance(result, str), result
    np.testing.assert_array_equal(result, run(WHOLE, model, inputs, folder, target), strict=True)
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    expected = session.run(None, {each.name: values for each, values in zip(session.get_inputs(), inputs, strict=True)})
    np.testing.assert_allclose(result, expected[0], rtol=1e-4, atol=1e-5)


def written(graph, folder):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 15]> graph {graph}'), folder / "model.onnx")
    return folder / "model.onnx"


def test_the_stripped_program_is_at_most_two_megabytes(tmp_path):
    subprocess.run(["strip", "-o", tmp_path / "stripped", TAILORED], check=True)
    assert (tmp_path / "stripped").stat().st_size <= 2_000_000


@pytest.mark.parametrize("target", [None, "baseline", "avx2"])
@pytest.mark.parametrize("shape", [(1, 3, 48, 192), (5, 3, 48, 37), (2, 3, 97, 320)])
def test_the_classifier_gives_the_same_bits(shape, target, tmp_path):
    check(CLASSIFIER, [np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)], tmp_path, target)


@pytest.mark.parametrize(
    "graph",
    [
        "(float[2,8,9,9] x, float[16,8,3,3] w) => (float[] y) { y = Conv <pads = [1,1,1,1]> (x, w) }",
        "(float[2,8,9] x, float[8,1,3] w) => (float[] y) { y = Conv <group = 8, dilations = [2]> (x, w) }",
        "(float[2,3,7,8] x) => (int64[] i) { y, i = MaxPool <kernel_shape = [2,3], storage_order = 1> (x) }",
        "(int64[3,40] a, int64[40,5] b) => (int64[] y) { y = MatMul (a, b) }",
        "(float[4,30,17] a, float[17,50] b) => (float[] y) { p = MatMul (a, b) y = Softmax <axis = 1> (p) }",
        "(float[3,4] x) => (int32[] y) { i = Cast <to = 6> (x) j = Mul (i, i) y = Concat <axis = 1> (i, j) }",
        """(float[4,3,5] x, float[3] s, float[3] b, float[3] m, float[3] v) => (float[] y) {
            y, mean, variance = BatchNormalization <training_mode = 1> (x, s, b, m, v) }""",
        """(float[4,3,5] x, float[3] s, float[3] b, float[3] m) => (float[] y) {
            v = Mul (s, s) y = BatchNormalization (x, s, b, m, v) }""",
    ],
)
def test_branches_that_the_classifier_does_not_take_are_kept(graph, tmp_path):
    model = written(graph, tmp_path)
    types = [each.type.tensor_type for each in onnx.load(model).graph.input]
    generator = np.random.default_rng(0)
    inputs = [
        generator.uniform(-2, 2, [axis.dim_value for axis in each.shape.dim]).astype(
            onnx.helper.tensor_dtype_to_np_dtype(each.elem_type)
        )
        for each in types
    ]
    check(model, inputs, tmp_path)


def test_a_model_that_needs_more_is_refused_with_the_names(tmp_path):
    graph = "(double[2] x) => (float16[2] y) { a = Relu (x) b = Tanh (a) c = Erf (b) y = Cast <to = 10> (c) }"
    message = run(TAILORED, written(graph, tmp_path), [], tmp_path)
    assert "leaves out: the operator Erf, the operator Tanh, the type float16, the type float64\n" in message


def test_a_paddle_model_is_refused(tmp_path):
    program = Path(os.environ.get("TENSLET_MODELS", ROOT / "build/models")) / "ocr_classifier.pdmodel"
    assert "leaves out: the importer Paddle" in run(TAILORED, program, [], tmp_path)
