"""Where the real models are, and inputs like those that they were trained on."""

import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image, ImageDraw, ImageFont

ROOT = Path(__file__).parents[2]
MODELS = Path(os.environ.get("TENSLET_MODELS", ROOT / "build" / "models"))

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
