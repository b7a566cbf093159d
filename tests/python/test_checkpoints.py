"""Version 1 of the checkpoint format, spelled out: every later release has to read these bytes."""

import json
import struct

import numpy as np
import pytest

import tenslet as tl
from tenslet.optim import SGD, AdamW, lr_scheduler

PACKING = {"F32": "f", "F64": "d", "I64": "q", "U64": "Q", "BOOL": "?"}

VERSION_1 = {
    "model.weight": ("F32", [1, 2]),
    "sgd.param_groups.0.lr": ("F64", 0.5),
    "sgd.param_groups.0.weight_decay": ("F64", 0),
    "sgd.param_groups.0.maximize": ("BOOL", False),
    "sgd.param_groups.0.momentum": ("F64", 0.25),
    "sgd.param_groups.0.dampening": ("F64", 0),
    "sgd.param_groups.0.nesterov": ("BOOL", False),
    "sgd.param_groups.0.params": ("I64", [0]),
    "sgd.state.0.momentum_buffer": ("F32", [4, 8]),
    "adamw.param_groups.0.lr": ("F64", 0.125),
    "adamw.param_groups.0.initial_lr": ("F64", 1),
    "adamw.param_groups.0.weight_decay": ("F64", 2),
    "adamw.param_groups.0.maximize": ("BOOL", True),
    "adamw.param_groups.0.betas": ("F64", [0.5, 0.75]),
    "adamw.param_groups.0.eps": ("F64", 0),
    "adamw.param_groups.0.amsgrad": ("BOOL", True),
    "adamw.param_groups.0.decoupled_weight_decay": ("BOOL", True),
    "adamw.param_groups.0.params": ("I64", [0, 1]),
    "adamw.state.1.step": ("I64", 1),
    "adamw.state.1.exp_avg": ("F32", [1]),
    "adamw.state.1.exp_avg_sq": ("F32", [2]),
    "adamw.state.1.max_exp_avg_sq": ("F32", [7]),
    "schedule.last_epoch": ("I64", 2),
    "schedule.milestones": ("I64", [10, 20, 30, 40, 50, 60]),
    "schedule.schedulers.0.step_size": ("I64", 3),
    "schedule.schedulers.0.gamma": ("F64", 0.5),
    "schedule.schedulers.1.milestones": ("I64", [1, 4]),
    "schedule.schedulers.1.gamma": ("F64", 0.25),
    "schedule.schedulers.2.gamma": ("F64", 0.75),
    "schedule.schedulers.3.start_factor": ("F64", 0.5),
    "schedule.schedulers.3.end_factor": ("F64", 0.25),
    "schedule.schedulers.3.total_iters": ("I64", 7),
    "schedule.schedulers.4.T_max": ("I64", 9),
    "schedule.schedulers.4.eta_min": ("F64", 0.125),
    "schedule.schedulers.5.max_lr": ("F64", [3]),
    "schedule.schedulers.5.total_steps": ("I64", 11),
    "schedule.schedulers.5.pct_start": ("F64", 0.25),
    "schedule.schedulers.5.anneal_linearly": ("BOOL", True),
    "schedule.schedulers.5.cycle_momentum": ("BOOL", False),
    "schedule.schedulers.5.base_momentum": ("F64", [0.5]),
    "schedule.schedulers.5.max_momentum": ("F64", [0.75]),
    "schedule.schedulers.5.div_factor": ("F64", 8),
    "schedule.schedulers.5.final_div_factor": ("F64", 16),
    "schedule.schedulers.5.three_phase": ("BOOL", True),
    "batcher.seed": ("U64", 2**64 - 1),
    "batcher.epoch": ("I64", 6),
    "batcher.position": ("I64", 1),
    "batcher.order": ("I64", [2, 0, 3, 1]),
    "generator.seed": ("U64", 12),
    "generator.draws": ("U64", 34),
    "default_generator.seed": ("U64", 56),
    "default_generator.draws": ("U64", 78),
}
METADATA = {
    "tenslet_checkpoint_version": "1",
    "tenslet_checkpoint_parts": "model,sgd,adamw,schedule,batcher,generator,default_generator",
    "note": "kept",
}


def file_bytes(entries, metadata):
    header, data = {"__metadata__": metadata | {"tenslet_format_version": "1"}}, b""
    for key, (dtype, value) in entries.items():
        packed = struct.pack(f"<{np.size(value)}{PACKING[dtype]}", *(value if isinstance(value, list) else [value]))
        header[key] = {"dtype": dtype, "shape": np.shape(value), "data_offsets": [len(data), len(data) + len(packed)]}
        data += packed
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def leaf(*numbers):
    tensor = tl.asarray(numbers, dtype=tl.float32)
    tensor.requires_grad = True
    return tensor


class Model:
    def __init__(self):
        self.weight = leaf(0, 0)

    def state_dict(self):
        return {"weight": self.weight}

    def check_state_dict(self, state):
        if list(state) != ["weight"]:
            raise ValueError(f"expected a weight, got {list(state)}")

    def load_state_dict(self, state):
        self.weight.detach()[...] = state["weight"]


@pytest.fixture
def parts():
    model, adamw = Model(), AdamW([leaf(0), leaf(4)])
    members = [
        lr_scheduler.StepLR(adamw, 1),
        lr_scheduler.MultiStepLR(adamw, []),
        lr_scheduler.ExponentialLR(adamw, 1),
        lr_scheduler.LinearLR(adamw),
        lr_scheduler.CosineAnnealingLR(adamw, 1),
        lr_scheduler.OneCycleLR(adamw, 1, 100),
        lr_scheduler.LambdaLR(adamw, lambda epoch: 1),
    ]
    return {
        "model": model,
        "sgd": SGD([model.weight]),
        "adamw": adamw,
        "schedule": lr_scheduler.SequentialLR(adamw, members, range(1, 7)),
        "batcher": tl.Batcher([np.array([10, 11, 12, 13])], 2),
        "generator": tl.Generator(0),
    }


@pytest.fixture
def path(tmp_path):
    file = tmp_path / "run.safetensors"
    file.write_bytes(file_bytes(VERSION_1, METADATA))
    return file


def test_version_1_keeps_its_meaning(parts, path):
    assert tl.load_checkpoint(path, parts) == {"note": "kept"}
    assert (parts["generator"].seed, parts["generator"].draws) == (12, 34)
    assert (tl.default_generator().seed, tl.default_generator().draws) == (56, 78)
    assert parts["batcher"].epoch == 6
    assert [batch.tolist() for (batch,) in parts["batcher"]] == [[10, 13], [11]]

    weight = parts["model"].weight
    weight.backward()
    parts["sgd"].step()
    assert weight.tolist() == [1 - 0.5 * (1 + 1), 2 - 0.5 * (2 + 1)]

    # The mean becomes 0.5 + 0.5 * -4, and the mean square 1.5 + 4, which is under its maximum of 7.
    trained = parts["adamw"].param_groups[0]["params"][1]
    (4 * trained).backward()
    parts["adamw"].step()
    assert trained.item() == pytest.approx(4 * (1 - 0.125 * 2) - 0.125 * (-1.5 / 0.75) / (7 / (1 - 0.75**2)) ** 0.5)
    parts["schedule"].step()
    assert parts["adamw"].lr == 0.0625


def test_what_is_saved_is_version_1(parts, path):
    def contents():
        tensors = {key: (tensor.dtype, tensor.tolist()) for key, tensor in tl.load(path).items()}
        return tensors, tl.load_metadata(path)

    expected = contents()
    metadata = tl.load_checkpoint(path, parts)
    path.unlink()
    tl.save_checkpoint(str(path), parts, metadata=metadata)
    assert contents() == expected


def test_a_newer_version_is_refused(parts, path):
    path.write_bytes(file_bytes(VERSION_1, METADATA | {"tenslet_checkpoint_version": "2"}))
    with pytest.raises(tl.FormatError, match="expected checkpoint version 1, got version 2"):
        tl.load_checkpoint(path, parts)


@pytest.mark.parametrize(
    ("key", "entry"),
    [
        ("sgd.param_groups.0.lr", ("F64", float("nan"))),
        ("adamw.param_groups.0.betas", ("F64", [0.5, 1])),
        ("adamw.state.1.step", ("I64", 2**63 - 1)),
        ("schedule.last_epoch", ("I64", -1)),
        ("schedule.milestones", ("I64", [1])),
        ("schedule.schedulers.0.step_size", ("I64", 0)),
        ("schedule.schedulers.5.max_lr", ("F64", [])),
        ("batcher.position", ("I64", 5)),
        ("batcher.order", ("I64", [0, 1, 2, 4])),
    ],
)
def test_a_value_out_of_range_is_listed_beside_other_faults_and_changes_nothing(parts, path, key, entry):
    path.write_bytes(file_bytes(VERSION_1 | {key: entry, "model.bias": ("F32", [0])}, METADATA))
    with pytest.raises(tl.ArgumentError, match=rf"part 'model': expected a weight.*\npart '{key.split('.')[0]}'"):
        tl.load_checkpoint(path, parts)
    assert parts["generator"].seed == 0
    assert parts["sgd"].lr == 1e-3


def test_bad_arguments_are_refused(parts, path):
    with pytest.raises(tl.DTypeError, match="expected part 'epoch' to be a Generator or to have a method state_dict"):
        tl.save_checkpoint(path, {"epoch": 3})
    with pytest.raises(tl.DTypeError, match="expected a path first, got dict"):
        tl.save_checkpoint(parts, path)
    with pytest.raises(tl.DTypeError, match="each value of metadata"):
        tl.save_checkpoint(path, parts, metadata={"epoch": 3})
    assert path.read_bytes() == file_bytes(VERSION_1, METADATA)
