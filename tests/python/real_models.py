"""Where the real models are, and inputs like those that they were trained on."""

import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image, ImageDraw, ImageFont

ROOT = Path(__file__).parents[2]
MODELS = Path(os.environ.get("TENSLET_MODELS", ROOT / "build" / "models"))
TOLERANCE = 1e-3
OCR_SHAPES = {
    "detector": [(1, 320, 704), (2, 96, 160), (1, 64, 288)],
    "recognizer": [(1, 48, 320), (3, 48, 600), (2, 48, 41)],
    "classifier": [(1, 48, 192), (4, 48, 192), (2, 32, 100)],
}

LINES = (
    "Any op on any view runs near memory speed",
    "A tensor is storage, a shape and strides",
    "The quick brown fox jumps over 13 lazy dogs",
    "Results do not depend on the thread count",
)


def model_path(name):
    if not (MODELS / name).exists():
        pytest.skip(f"there is no {MODELS / name}: run `make test-models`, or set TENSLET_MODELS")
    return MODELS / name


def reference_session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def check_close(result, expected):
    result = np.asarray(result)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    error = np.abs(result - expected).max() / np.abs(expected).max()
    print(f"error: {error:.1e} of the largest value")
    assert error <= TOLERANCE


def page():
    """A picture of LINES, and the left, top, right and bottom of each."""
    picture = Image.new("RGB", (700, 330), "white")
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(26)
    boxes = []
    for row, line in enumerate(LINES):
        corner = (40 + 15 * row, 35 + 70 * row)
        pen.text(corner, line, "black", font)
        boxes.append(pen.textbbox(corner, line, font))
    return picture, boxes


def ocr_feeds(kind):
    """Parts of a page for the detector, and its lines for the others, with every second one upside down."""
    picture, boxes = page()
    for count, height, width in OCR_SHAPES[kind]:
        if kind == "detector":
            parts = [picture.crop((30 * index, 30, 30 * index + width, 30 + height)) for index in range(count)]
            parts = [picture.resize((width, height))] if width > picture.width else parts
        else:
            parts = [picture.crop(box).resize((width, height)).rotate(180 * (row % 2)) for row, box in enumerate(boxes)]
        yield {"x": np.stack(parts[:count]).transpose(0, 3, 1, 2).astype(np.float32) / 127.5 - 1}


def voice(seconds, rate):
    """A buzz of wavering pitch, shaped by two moving resonances into something like vowels."""
    time = np.arange(int(seconds * rate)) / rate
    pitch = 125 + 25 * np.sin(2 * np.pi * 1.3 * time)
    phase = 2 * np.pi * np.cumsum(pitch) / rate
    formants = (550 + 220 * np.sin(2 * np.pi * 3.1 * time), 1500 + 550 * np.sin(2 * np.pi * 2.3 * time + 1), 2600)
    sound = sum(
        np.sin(harmonic * phase)
        * sum(1 / (1 + ((harmonic * pitch - formant) / 90) ** 2) for formant in formants)
        / harmonic**0.5
        for harmonic in range(1, 25)
    )
    return 0.3 * sound * (0.6 + 0.4 * np.sin(2 * np.pi * 4 * time))


def conversation(turns, rate):
    """Turns of 2 seconds of quiet and 2 of voice."""
    sound = np.tile(np.concatenate([np.zeros(2 * rate), voice(2, rate)]), turns)
    return (sound + np.random.default_rng(0).normal(0, 0.002, sound.size)).astype(np.float32)
