"""Runs the `tenslet` command in this process, which is quicker than starting another."""

import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_graphs import make_model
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

    def run(line, status=0, remark=None):
        returned = _run_command([os.fsencode(word) for word in line.split()])
        printed = capfd.readouterr()
        assert returned == status, printed
        assert remark in printed.err if remark else not (printed.out if status else printed.err)
        return printed.err if status else printed.out

    threads = tl.num_threads()
    yield run
    tl.set_num_threads(threads)


def as_input(tenslet, options, shape, dtype=TensorProto.FLOAT, file="picture.png"):
    """What a model with such an input is given."""
    save_identity(shape, dtype)
    tenslet(f"run identity.onnx -i {file} {options} -o y.npy")
    return np.load("y.npy")
