"""What the files under saved/ hold. Each folder there was written by one release, and never changes:

    PYTHONPATH=THAT_RELEASE:tests/python python -c "import saved_files; saved_files.write('tests/python/saved/NAME')"

`run.safetensors` is a checkpoint from the middle of an epoch, and `run.json` is how that run went on without a break.
The pickles hold tensors and generators in each protocol, and modules.
"""

import json
import pickle
from pathlib import Path

import numpy as np
from file_samples import ALL_DTYPES

import tenslet as tl
from tenslet import nn
from tenslet.optim import SGD, AdamW, lr_scheduler

SAVED_STEP = 6
PROTOCOLS = (0, 2, 4, 5)


class Run:
    """Draws from two generators, and steps one schedule by batches and another by epochs."""

    def __init__(self, seed):
        tl.manual_seed(seed)
        self.model = nn.Sequential(nn.Linear(3, 4, bias=False), nn.BatchNorm1d(4), nn.Dropout(0.25), nn.Linear(4, 1))
        self.adamw = AdamW([{"params": self.model[index].parameters()} for index in (0, 1)], lr=0.05, amsgrad=True)
        self.sgd = SGD(self.model[3].parameters(), lr=0.1, momentum=0.5)
        inputs = np.sin(np.arange(48, dtype="float32") ** 2).reshape(16, 3)
        self.batcher = tl.Batcher([np.arange(16), inputs, inputs.sum(1, keepdims=True)], 4, seed=seed)
        self.noise = tl.Generator(seed + 1)

    def make_schedules(self):
        phases = [lr_scheduler.LinearLR(self.adamw, 0.25, total_iters=8), lr_scheduler.CosineAnnealingLR(self.adamw, 6)]
        self.warm_up = lr_scheduler.SequentialLR(self.adamw, phases, [8])
        self.cycle = lr_scheduler.OneCycleLR(self.sgd, 0.1, total_steps=5)
        return self

    def parts(self):
        return dict(vars(self))

    def finish(self, after_step=lambda: None):
        steps = []
        while self.batcher.epoch < 3:
            for samples, x, y in self.batcher:
                self.model.zero_grad()
                loss = tl.mean(tl.square(self.model(x + 0.1 * tl.randn(4, 3, generator=self.noise)) - y))
                loss.backward()
                steps.append({"samples": samples.tolist(), "rates": [self.adamw.lr, self.sgd.lr], "loss": loss.item()})
                self.adamw.step()
                self.sgd.step()
                self.warm_up.step()
                after_step()
            self.cycle.step()
        return {"steps": steps, "weights": {key: value.tolist() for key, value in self.model.state_dict().items()}}


def arrays():
    numbers = np.array([[0, 1, 2], [3, 100, 0]])
    typed = {name: (numbers * (1 - 2j) if "complex" in name else numbers).astype(name) for name in ALL_DTYPES}
    odd = {
        "transposed": numbers.T,
        "scalar": np.array(-2.5),
        "empty": np.zeros((0, 2)),
        "nan": np.array([np.nan, -0.0]),
    }
    return typed | odd


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(2, 2), nn.Linear(2, 2, bias=False)
        self.second.weight = self.first.weight
        self.first.bias.requires_grad = False
        self.register_buffer("scale", tl.asarray([2.0, 3.0]), persistent=False)
        self.activation, self.label = nn.functional.relu, "kept"

    def forward(self, x):
        return self.second(self.activation(self.first(x))) * self.scale


def modules():
    """Each with an input. Their weights follow a formula."""
    spatial = [nn.Conv2d(1, 2, 2, padding=1), nn.BatchNorm2d(2, eps=0.5), nn.LeakyReLU(0.25), nn.MaxPool2d(2)]
    made = {
        "own": (Scaled(), (3, 2)),
        "spatial": (nn.Sequential(*spatial, nn.Flatten()).eval(), (1, 1, 3, 3)),
        "recurrent": (nn.GRU(1, 1), (2, 1, 1)),
        "attention": (nn.TransformerEncoderLayer(2, 1, 2, dropout=0.0), (3, 1, 2)),
    }
    for module, _ in made.values():
        for number, parameter in enumerate(module.parameters()):
            parameter.detach()[...] = np.cos(np.arange(parameter.size) + number).reshape(parameter.shape)
    return {name: (module, tl.sin(tl.arange(np.prod(shape))).reshape(shape)) for name, (module, shape) in made.items()}


def write(name):
    folder = Path(name)
    run = Run(7).make_schedules()

    def save():
        if run.warm_up.last_epoch == SAVED_STEP:
            tl.save_checkpoint(folder / "run.safetensors", run.parts(), metadata={"note": "café"})

    (folder / "run.json").write_text(json.dumps(run.finish(save)) + "\n")
    leaf = tl.asarray([1.5, -2.0])
    leaf.requires_grad = True
    values = {
        "tensors": {key: tl.asarray(array) for key, array in arrays().items()},
        "dtypes": [getattr(tl, dtype) for dtype in ALL_DTYPES],
        "leaf": leaf,
        "parameter": nn.Parameter(tl.asarray([4.0])),
        "generator": tl.Generator(2**64 - 1, 3),
    }
    for protocol in PROTOCOLS:
        (folder / f"values-{protocol}.pickle").write_bytes(pickle.dumps(values, protocol))
    (folder / "modules.pickle").write_bytes(pickle.dumps({key: module for key, (module, _) in modules().items()}, 4))
