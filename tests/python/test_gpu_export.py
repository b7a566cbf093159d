"""Exporting modules and functions whose tensors are on a GPU."""

import numpy as np
import pytest
from gpus import on_every_gpu

import tenslet as tl

pytestmark = on_every_gpu


@pytest.mark.parametrize("dynamic_batch", [False, True])
def test_a_module_gives_the_file_that_it_does_on_the_cpu(device, dynamic_batch, tmp_path):
    network = tl.nn.Sequential(tl.nn.Linear(4, 3), tl.nn.BatchNorm1d(3), tl.nn.ReLU())
    for name, place in (("here", "cpu"), ("there", device)):
        tl.export(network.to(place), tl.ones((2, 4), device=place), tmp_path / name, dynamic_batch=dynamic_batch)
    assert (tmp_path / "there").read_bytes() == (tmp_path / "here").read_bytes()


def test_constants_writes_and_moves(device, tmp_path):
    def function(x):
        y = tl.tensor([[1.0, 2.0]] * 3, device=device)
        y[1:] += x.to(device)[[1, 0]] * [10, 100]
        return y.cpu()

    tl.export(function, tl.ones((2, 2)), tmp_path / "f.onnx")
    result = tl.Model.load(tmp_path / "f.onnx")(np.array([[1, 2], [3, 4]], np.float32))
    assert result.tolist() == [[1, 2], [31, 402], [11, 202]]


def test_no_stale_memory_goes_into_the_file(device, tmp_path):
    def function(x):
        return x + tl.empty(64, device=device)

    example = tl.ones(64, device=device)
    stale = [tl.full(64, 7.0, device=device) for _ in range(8)]
    del stale
    tl.export(function, example, tmp_path / "f.onnx")
    assert tl.Model.load(tmp_path / "f.onnx")(tl.zeros(64)).tolist() == [0] * 64


@pytest.mark.parametrize("read", [lambda x: x.sum().item(), lambda x: x.cpu().tolist(), lambda x: x[x > 0]])
def test_reading_an_input_is_refused(device, read, tmp_path):
    with pytest.raises(tl.ArgumentError, match="depends on the inputs"):
        tl.export(lambda x: [read(x), x][1], tl.ones(2, device=device), tmp_path / "f.onnx")
