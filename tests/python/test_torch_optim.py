"""Optimizers, schedules and clipping against PyTorch, where it is installed."""

import inspect

import numpy as np
import pytest
import torch

import tenslet as tl


def twins(arrays):
    ours = [tl.asarray(array.copy(order="K")) for array in arrays]
    for tensor in ours:
        tensor.requires_grad = True
    return ours, [torch.tensor(array, requires_grad=True) for array in arrays]


def give_gradients(ours, theirs, random):
    for mine, other in zip(ours, theirs, strict=True):
        gradient = random.normal(size=mine.shape).astype(other.detach().numpy().dtype)
        mine.grad, other.grad = tl.asarray(gradient.copy()), torch.tensor(gradient)


def groups(params):
    return [{"params": params[:1], "lr": 0.03}, {"params": params[1:]}]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float64, 1e-14)])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
        ("SGD", {"lr": 0.05, "momentum": 0.9, "nesterov": True, "maximize": True, "weight_decay": 0.01}),
        ("Adam", {}),
        ("Adam", {"lr": 0.1, "betas": (0.3, 0.8), "eps": 1e-3, "weight_decay": 0.1, "amsgrad": True, "maximize": True}),
        ("AdamW", {}),
        ("AdamW", {"lr": 0.1, "weight_decay": 0.3, "amsgrad": True, "maximize": True}),
    ],
)
def test_steps_match(name, options, dtype, tolerance):
    random = np.random.default_rng(0)
    channels_last = random.normal(size=(64, 3, 3, 70)).astype(dtype).transpose(0, 3, 1, 2)
    ours, theirs = twins([channels_last, random.normal(size=(33, 5)).astype(dtype), np.ones(3, dtype)])
    optimizers = getattr(tl.optim, name)(groups(ours), **options), getattr(torch.optim, name)(groups(theirs), **options)
    for step in range(10):
        give_gradients(ours, theirs, random)
        if step % 3 == 0:
            ours[2].grad = theirs[2].grad = None
        for optimizer in optimizers:
            optimizer.step()
    for mine, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(np.asarray(mine.detach()), other.detach().numpy(), tolerance, tolerance)
    state = optimizers[0].state_dict()
    for index, entries in optimizers[1].state_dict()["state"].items():
        for key, tensor in entries.items():
            np.testing.assert_allclose(np.asarray(state[f"state.{index}.{key}"]), tensor.numpy(), tolerance, tolerance)


SCHEDULES = [
    lambda s, o: [s.StepLR(o, 4)],
    lambda s, o: [s.MultiStepLR(o, [0, 3, 3, 9], 0.5)],
    lambda s, o: [s.ExponentialLR(o, 0.8), s.StepLR(o, 5, 0.5)],
    lambda s, o: [s.LinearLR(o, 0.9, 0.1, 7)],
    lambda s, o: [s.CosineAnnealingLR(o, 6, 0.001)],
    lambda s, o: [s.OneCycleLR(o, [1.0, 2.0], 31)],
    lambda s, o: [s.OneCycleLR(o, 1.0, None, 3, 11, 0.25, "linear", True, [0.5, 0.6], 0.9, 10, 100, True)],
    lambda s, o: [s.LambdaLR(o, [lambda t: 0.9**t, lambda t: t])],
    lambda s, o: [s.SequentialLR(o, [s.LinearLR(o, 0.1), s.CosineAnnealingLR(o, 9), s.ExponentialLR(o, 0.9)], [5, 12])],
]


@pytest.mark.parametrize("name", ["SGD", "AdamW"])
@pytest.mark.parametrize("make", SCHEDULES)
def test_schedules_match(make, name):
    histories = []
    for package, params in zip((tl, torch), twins([np.ones(1), np.ones(1)]), strict=True):
        optimizer = getattr(package.optim, name)(groups(params), lr=0.5)
        schedules = make(package.optim.lr_scheduler, optimizer)
        histories.append([])
        for _ in range(30):
            for group in optimizer.param_groups:
                histories[-1] += [group["lr"], group["momentum"] if name == "SGD" else group["betas"][0]]
            optimizer.step()
            for schedule in schedules:
                schedule.step()
    np.testing.assert_allclose(*histories, 1e-12, 1e-15)


@pytest.mark.parametrize("order", [1, 2, float("inf")])
def test_clipping_matches(order):
    ours, theirs = twins([np.ones((50, 30), np.float32), np.ones(7, np.float32)])
    give_gradients(ours, theirs, np.random.default_rng(0))
    norm = tl.nn.utils.clip_grad_norm_(ours, 2, order).item()
    assert norm == pytest.approx(torch.nn.utils.clip_grad_norm_(theirs, 2, order).item(), 1e-6)
    tl.nn.utils.clip_grad_value_(ours, 0.05)
    torch.nn.utils.clip_grad_value_(theirs, 0.05)
    for mine, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(np.asarray(mine.grad), other.grad.numpy(), 2e-6)


def test_arguments_have_the_same_names_order_and_defaults():
    modules = [
        (tl.optim, torch.optim),
        (tl.optim.lr_scheduler, torch.optim.lr_scheduler),
        (tl.nn.utils, torch.nn.utils),
    ]
    for ours, theirs in modules:
        for name in set(ours.__all__) - {"Optimizer", "LRScheduler", "lr_scheduler"}:
            mine, other = (inspect.signature(getattr(module, name)).parameters for module in (ours, theirs))
            for position, (key, argument) in enumerate(mine.items()):
                assert (argument.default, argument.kind) == (other[key].default, other[key].kind), (name, key)
                assert argument.kind == argument.KEYWORD_ONLY or list(other)[position] == key
