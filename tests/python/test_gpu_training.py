"""Training, files and printing, with tensors on a GPU."""

import copy
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from gpus import on_every_gpu

import tenslet as tl

sys.path.append(str(Path(__file__).parents[2] / "bench"))
from networks import NETWORKS, training_step

pytestmark = on_every_gpu


@pytest.mark.parametrize("name", NETWORKS)
def test_training_steps_match_the_cpus_and_repeat(name, device):
    def train(place):
        networks = []
        step = training_step(tl, name, False, place, lambda network: networks.append(network) or network)
        losses = [step() for _ in range(2)]
        return [loss.item() for loss in losses], [p.grad.cpu().numpy().ravel() for p in networks[0].parameters()]

    fallbacks = tl.cpu_fallbacks()
    losses, gradients = train(device)
    assert tl.cpu_fallbacks() == fallbacks
    expected_losses, expected = train("cpu")
    np.testing.assert_allclose(losses, expected_losses, rtol=1e-5)
    # A few activations lie within rounding of a ReLU's corner, and each changes the gradients behind it.
    assert np.linalg.norm(np.concatenate(gradients) - np.concatenate(expected)) < 1e-2 * np.linalg.norm(
        np.concatenate(expected)
    )
    again_losses, again = train(device)
    assert again_losses == losses
    np.testing.assert_array_equal(np.concatenate(again), np.concatenate(gradients))


def test_a_step_never_waits(device):
    step = training_step(tl, next(iter(NETWORKS)), False, device)
    step()
    before = tl._core._gpu_counts(device)
    step()
    after = tl._core._gpu_counts(device)
    assert after["launches"] > before["launches"]
    assert [after[count] for count in ("waits", "uploads")] == [before[count] for count in ("waits", "uploads")]


@pytest.mark.parametrize("suffix", ["npz", "safetensors"])
def test_saving_a_view(device, suffix, tmp_path):
    array = np.arange(12, dtype=np.float32).reshape(3, 4)
    tl.save(tmp_path / f"x.{suffix}", {"x": tl.asarray(array, device=device).T[::-2]})
    np.testing.assert_array_equal(tl.load(tmp_path / f"x.{suffix}")["x"], array.T[::-2])


def test_printing_pickling_and_numpy(device):
    x = tl.arange(3, device=device)
    assert f"device={x.device}" in repr(x).replace("'", "")
    for same in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x)):
        assert same.tolist() == [0, 1, 2]
    assert copy.deepcopy(x).device == x.device
    with pytest.raises(tl.ArgumentError, match=r"\.cpu\(\)"):
        np.asarray(x)


@pytest.mark.parametrize("resumes_on_cpu", [False, True])
def test_a_checkpoint_resumes_on_any_device(device, resumes_on_cpu, tmp_path):
    def parts(place):
        tl.manual_seed(0)
        network = tl.nn.Linear(4, 3).to(place)
        batcher = tl.Batcher([tl.randn(16, 4).to(place), tl.random.integers(0, 3, 16).to(place)], batch_size=4)
        return {"model": network, "optimizer": tl.optim.Adam(network.parameters()), "batcher": batcher}

    def epoch(model, optimizer, batcher):
        for x, labels in batcher:
            optimizer.zero_grad()
            tl.nn.functional.cross_entropy(model(x), labels).backward()
            optimizer.step()
        return model.weight.detach().cpu().numpy()

    first, second = parts(device), parts("cpu" if resumes_on_cpu else device)
    epoch(**first)
    tl.save_checkpoint(tmp_path / "run.safetensors", first)
    tl.load_checkpoint(tmp_path / "run.safetensors", second)
    np.testing.assert_allclose(epoch(**second), epoch(**first), rtol=0, atol=1e-6 if resumes_on_cpu else 0)
