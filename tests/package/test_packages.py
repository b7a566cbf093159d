"""Uses each package in dist/ from outside the checkout. `make test-packages` makes them and runs this."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

ROOT = Path(__file__).parents[2]
MODEL = Path(os.environ.get("TENSLET_MODELS", ROOT / "build/models")) / "ocr_classifier.onnx"


@pytest.fixture(autouse=True)
def outside(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).with_name("user"), tmp_path / "user")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def check_program(*command):
    before, after = map(float, output_of(*command, MODEL).split())
    ramp = np.linspace(-1, 1, 3 * 48 * 192, dtype=np.float32).reshape(1, 3, 48, 192)
    expected = onnxruntime.InferenceSession(MODEL).run(None, {"x": ramp})[0][0, 0]
    assert before == pytest.approx(expected, abs=1e-4)
    assert after < before - 1e-4


def check_project(option):
    output_of("cmake", "-S", "user", "-B", "build", "-G", "Ninja", "-DCMAKE_BUILD_TYPE=Release", option)
    output_of("cmake", "--build", "build")
    check_program("build/user")


def check_install(requirement):
    output_of(sys.executable, "-m", "venv", "clean")
    output_of("clean/bin/pip", "install", requirement)
    check_program("clean/bin/python", "user/user.py")
    assert "Conv" in output_of("clean/bin/tenslet", "inspect", MODEL)


def test_the_deb(tmp_path):
    (package,) = ROOT.glob("dist/*.deb")
    depends = output_of("dpkg-deb", "--field", package, "Depends")
    assert all(f"lib{name}" in depends for name in ("webp", "exif", "sndfile"))
    output_of("dpkg-deb", "--extract", package, "root")
    check_project(f"-DCMAKE_PREFIX_PATH={tmp_path / 'root/usr'}")
    assert "Conv" in output_of("root/usr/bin/tenslet", "inspect", MODEL)
    assert next(Path("root").rglob("libtenslet.so")).stat().st_size <= 12_000_000


def test_add_subdirectory():
    check_project(f"-DTENSLET_SOURCE={ROOT}")


def test_the_wheel():
    (wheel,) = ROOT.glob("dist/*.whl")
    check_install(wheel)
    needed = output_of("ldd", next(Path("clean").rglob("tenslet/_core*.so")))
    assert "tenslet.libs/libhwy" in needed
    assert "libsndfile" not in needed
    needed = output_of("ldd", next(Path("clean").rglob("tenslet/_codecs*.so")))
    assert all(f"tenslet.libs/lib{name}" in needed for name in ("webp", "exif", "sndfile"))


def test_a_git_url():
    check_install(f"git+{ROOT.as_uri()}")
