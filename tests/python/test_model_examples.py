"""The examples that run real models, on inputs whose answers are known."""

import gzip
import re
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from real_models import MODELS, ROOT, conversation, model_path, page, reference_session

import tenslet as tl
from tenslet import nn

EXAMPLES = ROOT / "build" / "dev" / "examples"


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()


@pytest.mark.parametrize("name", ["minilm.onnx", "minilm_quantized.onnx"])
def test_sentence_similarity(name):
    sentences = ["The market fell sharply.", "A kitten naps on the rug.", "The cat is asleep."]
    files = [ROOT / "examples" / "sentence_similarity.py", model_path(name), model_path("minilm_tokenizer.json")]
    lines = output_of(sys.executable, *files, "The cat is asleep.", *sentences)
    assert [line[8:] for line in lines] == sentences[::-1]
    assert lines[0].startswith(" 1.000")


@pytest.mark.parametrize("name", ["ocr_detector.onnx", "ocr_detector.pdmodel"])
def test_detect_text(name, tmp_path):
    picture, expected = page()
    picture.save(tmp_path / "page.png")
    lines = output_of(EXAMPLES / "detect_text", model_path(name), tmp_path / "page.png", tmp_path / "boxes.png")
    boxes = [[int(word) for word in line.split()] for line in lines]
    np.testing.assert_allclose(boxes, expected, atol=10)
    with Image.open(tmp_path / "boxes.png") as drawn:
        assert all(drawn.getpixel((left, top)) == (255, 0, 0) for left, top, _, _ in boxes)


def test_detect_text_reads_a_transparent_picture_that_lies_on_its_side(tmp_path):
    picture, expected = page()
    ink = Image.new("RGBA", picture.size)
    ink.putalpha(picture.convert("L").point(lambda level: 255 - level))
    exif = Image.Exif()
    exif[0x112] = 6
    ink.rotate(90, expand=True).save(tmp_path / "page.webp", exif=exif)
    files = [model_path("ocr_detector.onnx"), tmp_path / "page.webp", tmp_path / "boxes.png"]
    boxes = [[int(word) for word in line.split()] for line in output_of(EXAMPLES / "detect_text", *files)]
    np.testing.assert_allclose(boxes, expected, atol=10)
    with Image.open(tmp_path / "boxes.png") as drawn:
        assert (drawn.size, drawn.getpixel((0, 0))) == (picture.size, (255, 255, 255))


def write_wav(path, sound, rate):
    with wave.open(str(path), "wb") as file:
        file.setparams((sound.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes((sound * 32767).astype("<i2").tobytes())
    return path


@pytest.mark.parametrize(("rate", "channels"), [(16000, 1), (44100, 2)])
def test_detect_speech(tmp_path, rate, channels):
    file = write_wav(tmp_path / "talk.wav", np.tile(conversation(2, rate)[:, None], channels), rate)
    command = [EXAMPLES / "detect_speech", model_path("silero_vad.onnx")]
    lines = output_of(*command, file)
    times = [[float(number) for number in re.findall(r"[\d.]+", line)] for line in lines]
    np.testing.assert_allclose(times, [[2, 4], [6, 8]], atol=0.2)
    assert subprocess.check_output([*command, "/dev/stdin"], input=file.read_bytes()).decode().splitlines() == lines


def fashion_mnist(name, header):
    path = Path(f"/usr/share/datasets/fashion-mnist/{name}-ubyte.gz")
    if not path.exists() or not MODELS.exists():
        pytest.skip("it trains on Fashion-MNIST: run `make test-models`")
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)


class FashionCnn(nn.Module):
    """That of examples/fashion_cnn.h."""

    def __init__(self):
        super().__init__()
        stages = [
            nn.Sequential(nn.Conv2d(a, b, 3, padding=1, bias=False), nn.BatchNorm2d(b), nn.ReLU(), nn.MaxPool2d(2))
            for a, b in ((1, 32), (32, 64))
        ]
        self.features = nn.Sequential(*stages, nn.Flatten())
        self.hidden = nn.Linear(64 * 7 * 7, 128)
        self.output = nn.Linear(128, 10)

    def forward(self, images):
        return self.output(tl.relu(self.hidden(self.features(images[:, None] / 255 - 0.286))))


def test_int8_costs_the_cnn_less_than_a_point(tmp_path):
    images, labels = fashion_mnist("t10k-images-idx3", 16).reshape(-1, 28, 28), fashion_mnist("t10k-labels-idx1", 8)
    samples = [{"input": fashion_mnist("train-images-idx3", 16).reshape(-1, 28, 28)[:256]}]
    checkpoint = tmp_path / "run.safetensors"
    trained = output_of(EXAMPLES / "train_cnn", "--epochs", "2", "--checkpoint", checkpoint)[-1]
    net = FashionCnn()
    tl.load_checkpoint(checkpoint, {"model": net})
    tl.export(net, [images[:2]], tmp_path / "float.onnx", dynamic_batch=True)
    for name, calibration in (("dynamic", []), ("calibrated", samples)):
        model = tl.optimize(tl.Model.load(tmp_path / "float.onnx"), quantize="int8", calibration=calibration)
        model.save(tmp_path / f"{name}.onnx")

    for name in ("float", "dynamic", "calibrated"):
        path = tmp_path / f"{name}.onnx"
        onnx.checker.check_model(path, full_check=True)
        model, session = tl.Model.load(path), reference_session(path)
        batches = [{"input": batch} for batch in np.split(images, 100)]
        ours = np.concatenate([model.run(batch)["output"] for batch in batches])
        theirs = np.concatenate([session.run(None, batch)[0] for batch in batches])
        accuracies = [np.mean(scores.argmax(1) == labels) for scores in (ours, theirs)]
        print(name, path.stat().st_size, *accuracies)
        assert min(accuracies) > float(trained.removeprefix("test accuracy: ")) - 0.01
        assert name == "float" or path.stat().st_size < (tmp_path / "float.onnx").stat().st_size / 3


def test_fine_tune(tmp_path):
    fashion_mnist("t10k-labels-idx1", 8)
    path = tmp_path / "fashion.onnx"
    lines = output_of(EXAMPLES / "fine_tune", model_path("ocr_classifier.onnx"), path, "--images", "2560")
    assert float(lines[-1].removeprefix("test accuracy: ")) > 0.5
    onnx.checker.check_model(path, full_check=True)
    inputs = {"pictures": np.random.default_rng(0).random((3, 1, 28, 28), np.float32)}
    expected = reference_session(path).run(None, inputs)[0]
    np.testing.assert_allclose(tl.Model.load(path).run(inputs)["scores"], expected, atol=1e-3)
