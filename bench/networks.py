"""The networks of the training benchmark. Tenslet has PyTorch's names, so one definition serves both."""

from collections.abc import Callable
from typing import Any

import numpy as np

VOCABULARY = 1000


def mlp(xp: Any) -> Any:
    nn = xp.nn
    return nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))


def cnn(xp: Any) -> Any:
    """The network of examples/train_cnn.cpp."""
    nn = xp.nn

    def stage(inputs: int, outputs: int) -> list[Any]:
        return [
            nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
            nn.MaxPool2d(2),
        ]

    return nn.Sequential(
        *stage(1, 32), *stage(32, 64), nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)
    )


def resnet18(xp: Any) -> Any:
    nn = xp.nn

    def convolution(inputs: int, outputs: int, size: int, stride: int) -> Any:
        return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))

    class Block(nn.Module):  # type: ignore[name-defined, misc]
        def __init__(self, inputs: int, outputs: int, stride: int) -> None:
            super().__init__()
            self.body = nn.Sequential(
                convolution(inputs, outputs, 3, stride), nn.ReLU(), convolution(outputs, outputs, 3, 1)
            )
            self.shortcut = nn.Identity() if stride == 1 else convolution(inputs, outputs, 1, stride)

        def forward(self, x: Any) -> Any:
            return xp.relu(self.body(x) + self.shortcut(x))

    blocks = [Block(64, 64, 1), Block(64, 64, 1)]
    for width in (128, 256, 512):
        blocks += [Block(width // 2, width, 2), Block(width, width, 1)]
    stem = [convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))


def transformer(xp: Any) -> Any:
    nn = xp.nn
    layers = [nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, batch_first=True) for _ in range(4)]
    return nn.Sequential(nn.Embedding(VOCABULARY, 128), *layers, nn.Linear(128, VOCABULARY), nn.Flatten(0, 1))


# For each, the network, the shape of a batch, the number of labels and of classes, and the optimizer.
NETWORKS: dict[str, tuple[Callable[[Any], Any], tuple[int, ...], int, int, str]] = {
    "784-256-10 MLP, batch 128, Adam": (mlp, (128, 784), 128, 10, "Adam"),
    "Fashion-MNIST CNN, batch 64, AdamW": (cnn, (64, 1, 28, 28), 64, 10, "AdamW"),
    "ResNet-18, 16 x 3 x 64 x 64, SGD with momentum": (resnet18, (16, 3, 64, 64), 16, 1000, "SGD"),
    "4-layer, 128-wide transformer, 16 x 128 tokens, AdamW": (transformer, (16, 128), 16 * 128, VOCABULARY, "AdamW"),
}


def training_step(
    xp: Any, name: str, tuned: bool, device: str = "cpu", wrap: Callable[[Any], Any] = lambda network: network
) -> Callable[[], Any]:
    """One optimizer step, which returns the loss. Every library starts from the same weights and batch.

    `tuned` gives PyTorch the options that its defaults leave off: channels-last memory and a fused optimizer. `wrap`
    may compile the network.
    """
    make, shape, label_count, classes, optimizer_name = NETWORKS[name]
    random = np.random.default_rng(0)
    network = make(xp)
    with xp.no_grad():
        for _, parameter in network.named_parameters():
            extents = tuple(parameter.shape)
            scale = np.prod(extents[1:]) ** -0.5 if len(extents) > 1 else 0.5
            parameter[...] = xp.asarray(random.standard_normal(extents, "f") * np.float32(scale))
    batch = xp.asarray(
        random.integers(0, VOCABULARY, shape) if make is transformer else random.standard_normal(shape, "f")
    )
    labels = xp.asarray(random.integers(0, classes, label_count))
    network, batch, labels = network.to(device), batch.to(device), labels.to(device)
    options: dict[str, Any] = {"lr": 1e-3, "momentum": 0.9} if optimizer_name == "SGD" else {"lr": 1e-4}
    if tuned:
        options["fused"] = True
        if len(shape) == 4:
            network, batch = network.to(memory_format=xp.channels_last), batch.to(memory_format=xp.channels_last)
    optimizer = getattr(xp.optim, optimizer_name)(network.parameters(), **options)
    forward = wrap(network)

    def step() -> Any:
        optimizer.zero_grad()
        loss = xp.nn.functional.cross_entropy(forward(batch), labels)
        loss.backward()
        optimizer.step()
        return loss

    return step
