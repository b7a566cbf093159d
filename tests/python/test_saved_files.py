"""Checkpoints and pickles that earlier releases wrote keep opening, whole. saved_files.py says how they were made."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from file_samples import ALL_DTYPES, assert_same
from saved_files import PROTOCOLS, SAVED_STEP, Run, arrays, modules

import tenslet as tl


@pytest.fixture(params=["913b4f3"])
def folder(request):
    return Path(__file__).parent / "saved" / request.param


def assert_goes_on(run, folder):
    actual, expected = run.finish(), json.loads((folder / "run.json").read_text())
    for step, unbroken in zip(actual["steps"], expected["steps"][SAVED_STEP:], strict=True):
        assert step["samples"] == unbroken["samples"]
        assert step["rates"] == pytest.approx(unbroken["rates"], 1e-12)
        assert step["loss"] == pytest.approx(unbroken["loss"], 1e-4)
    assert list(actual["weights"]) == list(expected["weights"])
    for key, values in expected["weights"].items():
        np.testing.assert_allclose(actual["weights"][key], values, 1e-4, 1e-5)


def test_a_checkpoint_is_restored_whole_and_its_run_goes_on(folder, tmp_path):
    run = Run(1).make_schedules()
    assert tl.load_checkpoint(folder / "run.safetensors", run.parts()) == {"note": "café"}
    tl.save_checkpoint(tmp_path / "again.safetensors", run.parts())
    assert_same(*map(safetensors.numpy.load_file, [tmp_path / "again.safetensors", folder / "run.safetensors"]))
    assert (run.batcher.epoch, run.batcher.position, run.noise.seed, run.noise.draws) == (1, 8, 8, SAVED_STEP)
    assert_goes_on(run, folder)


def test_its_schedules_may_be_made_after_its_optimizers_are_loaded(folder):
    run = Run(1)
    tl.load_checkpoint(folder / "run.safetensors", run.parts() | {"default_generator": tl.default_generator()})
    run.make_schedules()
    tl.load_checkpoint(folder / "run.safetensors", {"warm_up": run.warm_up, "cycle": run.cycle})
    assert_goes_on(run, folder)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_pickled_values(folder, protocol):
    values = pickle.loads((folder / f"values-{protocol}.pickle").read_bytes())
    assert_same(values["tensors"], arrays())
    assert all(type(x) is tl.Tensor and not x.is_read_only() for x in values["tensors"].values())
    assert values["dtypes"] == [getattr(tl, name) for name in ALL_DTYPES]
    leaf, parameter, generator = values["leaf"], values["parameter"], values["generator"]
    (leaf * parameter).sum().backward()
    assert (leaf.tolist(), leaf.grad.tolist()) == ([1.5, -2], [4, 4])
    assert (type(parameter), parameter.tolist(), parameter.grad.tolist()) == (tl.nn.Parameter, [4], [-0.5])
    assert (generator.seed, generator.draws) == (2**64 - 1, 3)


def test_pickled_modules(folder):
    loaded = pickle.loads((folder / "modules.pickle").read_bytes())
    assert list(loaded) == list(modules())
    for name, (made, x) in modules().items():
        module = loaded[name]
        assert (type(module), repr(module), module.training) == (type(made), repr(made), made.training)
        assert [p.requires_grad for p in module.parameters()] == [p.requires_grad for p in made.parameters()]
        assert_same(module.state_dict(), made.state_dict())
        assert module(x)[0].tolist() == made(x)[0].tolist()
    own = loaded["own"]
    assert own.second.weight is own.first.weight
    assert (own.scale.tolist(), own.label) == ([2, 3], "kept")
