"""Exports ResNet-50 and MobileNetV2 from PyTorch to ONNX, with random weights, into the folder that is named."""

import os
import sys
import warnings
from pathlib import Path
from typing import Any

# PyTorch's exporter may import ONNX Runtime.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import torch
from torch import nn


class Residual(nn.Module):  # type: ignore[misc]
    def __init__(self, body: Any, shortcut: Any) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut

    def forward(self, x: Any) -> Any:
        return self.body(x) + self.shortcut(x)


def convolution(inputs: int, outputs: int, size: int = 1, stride: int = 1, groups: int = 1) -> Any:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs, momentum=None))


def classifier(inputs: int) -> list[Any]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000)]


def resnet50() -> Any:
    layers = [convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    inputs = 64
    for width, count in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(count):
            stride = 2 if block == 0 and width > 64 else 1
            body = nn.Sequential(
                convolution(inputs, width),
                nn.ReLU(),
                convolution(width, width, 3, stride),
                nn.ReLU(),
                convolution(width, 4 * width),
            )
            shortcut = convolution(inputs, 4 * width, 1, stride) if block == 0 else nn.Identity()
            layers += [Residual(body, shortcut), nn.ReLU()]
            inputs = 4 * width
    return nn.Sequential(*layers, *classifier(inputs))


def mobilenetv2() -> Any:
    layers = [convolution(3, 32, 3, 2), nn.ReLU6(), convolution(32, 32, 3, groups=32), nn.ReLU6(), convolution(32, 16)]
    inputs = 16
    for width, count, first_stride in ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)):
        for block in range(count):
            hidden = 6 * inputs
            body = nn.Sequential(
                convolution(inputs, hidden),
                nn.ReLU6(),
                convolution(hidden, hidden, 3, first_stride if block == 0 else 1, groups=hidden),
                nn.ReLU6(),
                convolution(hidden, width),
            )
            layers.append(body if block == 0 else Residual(body, nn.Identity()))
            inputs = width
    return nn.Sequential(*layers, convolution(inputs, 1280), nn.ReLU6(), *classifier(1280))


def export(network: Any, path: Path) -> None:
    with torch.no_grad():
        for layer in network.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.weight.uniform_(0.3, 0.9)
                layer.bias.normal_(0.2, 0.2)
        # One batch gives the normalisations real statistics, so that activations neither vanish nor overflow.
        network.train()(torch.randn(2, 3, 224, 224))
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        torch.onnx.export(
            network.eval(),
            (torch.randn(1, 3, 224, 224),),
            path,
            input_names=["x"],
            output_names=["logits"],
            dynamic_axes={"x": {0: "batch"}, "logits": {0: "batch"}},
            opset_version=17,
            dynamo=False,
        )


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for make in (resnet50, mobilenetv2):
        path = folder / f"{make.__name__}.onnx"
        if not path.exists():
            torch.manual_seed(0)
            export(make(), path)


if __name__ == "__main__":
    main()
