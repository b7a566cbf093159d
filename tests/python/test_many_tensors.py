"""Ten times the tensors take about ten times as long."""

import gc
import pickle
import time

import pytest

import tenslet as tl
from tenslet import nn


def parameters(count):
    return [nn.Parameter(tl.ones(2)) for _ in range(count)]


def module_of(tensors):
    module = nn.Module()
    for number, tensor in enumerate(tensors):
        setattr(module, f"weight{number}", tensor)
    return module


def loading(count, folder):
    module, state = module_of(parameters(count)), module_of(parameters(count)).state_dict()
    return lambda: module.load_state_dict(state)


def registering(count, folder):
    tensors = parameters(count)
    return lambda: pickle.loads(pickle.dumps(nn.ModuleList([module_of(tensors), *(nn.Module() for _ in tensors)])))


def listing(count, folder):
    def work():
        modules = nn.ModuleList()
        return [modules.append(nn.Module())[index] for index in range(count)]

    return work


def loading_through_a_hook(count, folder):
    modules = nn.ModuleList(module_of([tensor]) for tensor in parameters(count // 4))
    modules.register_load_state_dict_post_hook(lambda module, keys: None)
    state = modules.state_dict()
    return lambda: modules.load_state_dict(state)


def grouping(count, folder):
    groups = [{"params": tensor} for tensor in parameters(count)]

    def work():
        optimizer = tl.optim.SGD(groups)
        return [optimizer.param_groups[index]["lr"] for index in range(count)]

    return work


def stepping(count, folder):
    # The columns of one matrix lie among each other, so no two are stepped together.
    columns = [nn.Parameter(column) for column in tl.ones((2, count)).T]
    for column in columns:
        column.grad = tl.ones(2)
    return tl.optim.SGD(columns).step


def checkpointing(count, folder):
    parts = {f"part{number}": tl.Generator(number) for number in range(count)}
    tl.save_checkpoint(folder / "run.safetensors", parts)
    return lambda: tl.load_checkpoint(folder / "run.safetensors", parts)


def seconds(work):
    times = []
    gc.disable()
    try:
        for _ in range(3):
            start = time.thread_time()
            work()
            times.append(time.thread_time() - start)
    finally:
        gc.enable()
    return min(times)


@pytest.mark.parametrize(
    "prepare", [loading, registering, listing, loading_through_a_hook, grouping, stepping, checkpointing]
)
def test_time_grows_in_proportion(prepare, tmp_path):
    assert seconds(prepare(20_000, tmp_path)) < 40 * seconds(prepare(2_000, tmp_path))
