"""The models of the inference benchmark, their inputs, and how each runtime loads one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Inputs = dict[str, np.ndarray]
Shape = tuple[int, ...]

# On the norm of the difference between two runtimes' results, relative to the result's.
TOLERANCE = 1e-3
# How much further than ONNX Runtime's a quantized result may lie from the float model's.
QUANTIZED_MARGIN = 1.25


def tokens(shape: Shape) -> Inputs:
    """Common words, between the marks that start and end a text."""
    ids = np.random.default_rng(0).integers(2000, 3000, shape)
    ids[:, 0], ids[:, -1] = 101, 102
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def noise(shape: Shape) -> Inputs:
    return {"x": np.random.default_rng(0).standard_normal(shape, "f")}


def page(shape: Shape) -> Inputs:
    """Lines of dark strokes on white. A text detector finds nothing in noise, which would leave nothing to check."""
    height, width = shape[2:]
    strokes = np.random.default_rng(0).random((height // 4, width // 2)) < 0.4
    in_line = np.arange(height) % 48 // 12 % 3 != 0
    ink = strokes.repeat(4, 0).repeat(2, 1) & in_line[:, None]
    return {"x": np.broadcast_to(np.where(ink, -1, 1), shape).astype(np.float32, order="C")}


def file_bytes(shape: Shape) -> Inputs:
    return {"bytes": np.resize(np.frombuffer(Path(np.__file__).read_bytes(), np.uint8), shape).astype(np.int32)}


def sound(shape: Shape) -> Inputs:
    samples = np.random.default_rng(0).uniform(-0.3, 0.3, shape).astype(np.float32)
    return {"input": samples, "state": np.zeros((2, shape[0], 128), np.float32), "sr": np.array(16000)}


@dataclass(frozen=True)
class Workload:
    file: str
    inputs: Callable[[Shape], Inputs]
    shape: Shape
    # Shapes of about the same size, on which a first run is compared with a repeated one.
    new_shapes: tuple[Shape, ...] = ()
    # It is reported on one thread, even where the others have two.
    one_thread: bool = False
    # For a quantized model, the one that it was made from.
    float_file: str = ""


MINILM = partial(Workload, "minilm.onnx", tokens)
MODELS = {
    "MiniLM, 1 x 16 tokens": MINILM((1, 16)),
    "MiniLM, 1 x 128 tokens": MINILM((1, 128), tuple((1, length) for length in range(121, 128))),
    "MiniLM, 16 x 128 tokens": MINILM((16, 128)),
    "ResNet-50, 224 x 224": Workload("resnet50.onnx", noise, (1, 3, 224, 224)),
    "MobileNetV2, 224 x 224": Workload("mobilenetv2.onnx", noise, (1, 3, 224, 224)),
    "PP-OCRv4 detector, 640 x 640": Workload(
        "ocr_detector.onnx",
        page,
        (1, 3, 640, 640),
        tuple((1, 3, 640 + step, 640 - step) for step in (-96, -64, -32, 32, 64)),
    ),
    "PP-OCRv4 recogniser, 48 x 320": Workload("ocr_recognizer.onnx", page, (1, 3, 48, 320)),
    "Magika": Workload("magika.onnx", file_bytes, (1, 2048)),
    # A chunk comes with the 64 samples before it.
    "Silero VAD, 512 samples, one thread": Workload("silero_vad.onnx", sound, (1, 576), one_thread=True),
}
QUANTIZED_MODELS = {
    f"int8 MiniLM, {batch} x {length} tokens": Workload(
        "minilm_quantized.onnx", tokens, (batch, length), float_file="minilm.onnx"
    )
    for batch, length in ((1, 16), (1, 128), (16, 128))
}
WORKLOADS = MODELS | QUANTIZED_MODELS


def load(package: Any, path: Path, threads: int) -> Callable[[Inputs], list[Any]]:
    """Loads a model in Tenslet or in ONNX Runtime, and returns the function that runs it."""
    if package.__name__ == "tenslet":
        model = package.Model.load(path)
        return lambda inputs: list(model.run(inputs).values())
    options = package.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = package.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.log_severity_level = 3
    return partial(package.InferenceSession(path, options, providers=["CPUExecutionProvider"]).run, None)


def save_results(package: Any, folder: Path, workload: Workload, results: list[Any], path: Path) -> None:
    """Saves a runtime's results for `check_agreement`, with those of the float model if this one is quantized."""
    arrays: dict[str, Any] = {f"result {index}": np.asarray(result) for index, result in enumerate(results)}
    if workload.float_file:
        exact = load(package, folder / workload.float_file, 1)(workload.inputs(workload.shape))
        arrays = {"result 0": np.asarray(exact[0]), "quantized": arrays["result 0"]}
    np.savez(path, **arrays)


def distance(actual: np.ndarray, expected: np.ndarray) -> float:
    if actual.shape != expected.shape:
        return np.inf
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def check_agreement(name: str, files: list[str]) -> None:
    """Compares the results that the runtimes saved. The last one's are the expected ones."""
    *others, expected = (dict(np.load(file)) for file in files)
    for results in others:
        for key, wanted in expected.items():
            error, allowed = distance(results[key], wanted), TOLERANCE
            if key == "quantized":
                # Rounding to 8 bits at every layer turns a difference in the last bit into whole steps: ONNX Runtime
                # differs from itself by a tenth between its levels of optimisation. So the float model is the measure.
                exact = expected["result 0"]
                error, allowed = distance(results[key], exact), QUANTIZED_MARGIN * distance(wanted, exact)
            if not error <= allowed:
                raise SystemExit(f"{key} is off by {error:.3g} in {name}, where {allowed:.3g} is allowed")
