"""The workloads of the GPU benchmark. Each builds the calls to time, for Tenslet and for PyTorch."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cases
import numpy as np
import torch
from export_models import export, resnet50
from networks import NETWORKS, training_step
from torch import nn

import tenslet as tl

Call = Callable[[], Any]


@dataclass(frozen=True)
class Calls:
    ours: Call
    peer: Call
    # The same under torch.compile, which takes a while to make.
    make_compiled: Callable[[], Call] | None = None
    # Another way to run PyTorch eagerly. The faster of the two counts.
    tuned: Call | None = None
    # The bytes that have to be read and written, where that bounds the time.
    traffic: int = 0
    # On the norm of the difference between the first results, relative to PyTorch's.
    tolerance: float = 1e-4


@dataclass(frozen=True)
class Setup:
    device: str
    peer_device: str
    # The side of the matrices.
    side: int


Workloads = Iterator[tuple[str, Callable[[], Calls]]]


def compiled_afresh(function: Any) -> Any:
    """PyTorch counts compilations across modules, and after a few it takes dynamic shapes, or gives up."""
    torch.compiler.reset()
    return torch.compile(function, dynamic=False)


def both(setup: Setup, shape: tuple[int, ...], dtype: str) -> tuple[Any, Any]:
    """The same random values in both libraries."""
    drawn = tl.random.integers(0, 256, shape) if dtype == "uint8" else tl.randn(shape)
    ours = drawn.astype(getattr(tl, dtype))
    return ours.to(setup.device), torch.from_dlpack(ours).to(setup.peer_device)


def expression(setup: Setup, case: cases.Case, compiled: bool = False) -> Calls:
    operands = zip(*(both(setup, shape, case.dtype) for shape in case.shapes), strict=True)
    parameters = ", ".join("xyz"[: len(case.shapes)])
    ours, peer = (eval(f"lambda {parameters}: {case.code[xp.__name__]}", {"xp": xp}) for xp in (tl, torch))
    our_operands, peer_operands = operands
    return Calls(
        partial(tl.compile(ours) if compiled else ours, *our_operands),
        partial(peer, *peer_operands),
        (lambda: partial(compiled_afresh(peer), *peer_operands)) if compiled else None,
        traffic=case.traffic,
        tolerance=1e-2 if case.dtype == "bfloat16" else 1e-4,
    )


def views(setup: Setup) -> Workloads:
    side = setup.side
    shape = (side, side)
    eager = [
        *cases.matrix_cases(shape),
        *cases.other_view_cases((side // 32, 512, 512, 3), side * side // 4, (side * side // 16**5 or 1, *[16] * 5)),
        *cases.elementwise_cases(2 * side.bit_length() - 2),
    ]
    for case in eager:
        yield case.name, partial(expression, setup, case)
    for chain in ("xp.tanh(x * y + 1) * 0.5", "xp.where(x > 0, x, y.T * 0.1) + 1", "x * xp.sigmoid(1.702 * x) - y"):
        case = cases.Case("", chain, (shape, shape), cases.code(chain), traffic=12 * side * side)
        yield f"compiled {chain.replace('xp.', '')}", partial(expression, setup, case, compiled=True)


def products(setup: Setup) -> Workloads:
    for dtype in ("float32", "bfloat16"):
        for size in (setup.side // 8, setup.side // 4, setup.side // 2, setup.side):
            yield (
                f"{size} x {size}, {dtype}",
                partial(expression, setup, cases.matmul_case(size, size, size, dtype=dtype)),
            )


def training(setup: Setup) -> Workloads:
    def calls(name: str) -> Calls:
        step = partial(training_step, torch, name, device=setup.peer_device)
        ours = training_step(tl, name, False, setup.device)
        return Calls(ours, step(False), lambda: step(True, wrap=compiled_afresh), step(True))

    for name in NETWORKS:
        yield name, partial(calls, name)


class MiniLM(nn.Module):  # type: ignore[misc]
    """The layers of all-MiniLM-L6-v2, with random weights."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.positions, self.norm = nn.Embedding(30522, 384), nn.Embedding(512, 384), nn.LayerNorm(384)
        shapes = ((384, 384), (384, 384), (384, 384), (384, 384), (384, 1536), (1536, 384))
        self.layers = nn.ModuleList(
            nn.ModuleList([*(nn.Linear(*shape) for shape in shapes), nn.LayerNorm(384), nn.LayerNorm(384)])
            for _ in range(6)
        )

    def forward(self, ids: Any, mask: Any) -> Any:
        x = self.norm(self.words(ids) + self.positions.weight[: ids.shape[1]])
        bias = (1 - mask[:, None, None, :].float()) * torch.finfo(torch.float32).min
        for query, key, value, merge, widen, narrow, first_norm, second_norm in self.layers:
            heads = [part(x).view(x.shape[0], -1, 12, 32).transpose(1, 2) for part in (query, key, value)]
            attended = nn.functional.scaled_dot_product_attention(*heads, attn_mask=bias)
            x = first_norm(x + merge(attended.transpose(1, 2).flatten(2)))
            x = second_norm(x + narrow(nn.functional.gelu(widen(x))))
        return x


def export_minilm(network: Any, path: Path) -> None:
    ids = torch.ones(2, 128, dtype=torch.int64)
    axes = {name: {0: "batch"} for name in ("ids", "mask")}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(), (ids, ids), path, input_names=list(axes), dynamic_axes=axes, opset_version=17, dynamo=False
        )


def inference(setup: Setup) -> Workloads:
    random = np.random.default_rng(0)

    def pictures(batch: int) -> dict[str, np.ndarray]:
        return {"x": random.standard_normal((batch, 3, 224, 224), "f")}

    def tokens(batch: int) -> dict[str, np.ndarray]:
        return {"ids": random.integers(2000, 3000, (batch, 128)), "mask": np.ones((batch, 128), np.int64)}

    def calls(network: Any, model: tl.Model, feed: dict[str, np.ndarray]) -> Calls:
        ours = {name: tl.asarray(array, device=setup.device) for name, array in feed.items()}
        theirs = [torch.asarray(array, device=setup.peer_device) for array in feed.values()]

        def timed(function: Any) -> Call:
            return partial(torch.inference_mode()(function), *theirs)

        return Calls(
            lambda: next(iter(model.run(ours).values())), timed(network), lambda: timed(compiled_afresh(network))
        )

    for name, make, write, feed in (
        ("ResNet-50", resnet50, export, pictures),
        ("MiniLM", MiniLM, export_minilm, tokens),
    ):
        torch.manual_seed(0)
        network = make()
        with TemporaryDirectory() as folder:
            write(network, Path(folder, "model.onnx"))
            model = tl.Model.load(Path(folder, "model.onnx"), device=setup.device)
        network.to(setup.peer_device)
        for batch in (1, 32) if setup.peer_device == "cuda" else (1,):
            yield f"{name}, batch {batch}", partial(calls, network, model, feed(batch))


SECTIONS = {"views": views, "products": products, "training": training, "inference": inference}
