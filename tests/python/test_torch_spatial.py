"""Pooling and resampling beside PyTorch: results and gradients from the same inputs."""

import itertools

import numpy as np
import pytest
import torch

import tenslet as tl
from tenslet.nn import functional


def image(random, rank, dtype=np.float64, ties=False):
    shape = (random.integers(1, 3), random.choice([1, 3, 8, 20, 70]), *random.integers(1, [40, 14, 8][rank - 1], rank))
    x = (random.integers(0, 3, shape) if ties else random.standard_normal(shape)).astype(dtype)
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1) if random.random() < 0.5 else x


def integers(random, low, high, rank):
    return tuple(random.integers(low, high + 1, rank).tolist())


def compare(name, arrays, *arguments, tolerance=1e-10, **options):
    theirs = [torch.tensor(np.ascontiguousarray(array), requires_grad=True) for array in arrays]
    ours = [tl.asarray(array) for array in arrays]
    for tensor in ours:
        tensor.requires_grad = True
    expected = getattr(torch.nn.functional, name)(*theirs, *arguments, **options)
    actual = getattr(functional, name)(*ours, *arguments, **options)
    note = f"{name} {[array.shape for array in arrays]} {arguments} {options}"
    if options.get("return_indices"):
        np.testing.assert_array_equal(np.asarray(actual[1]), expected[1].numpy(), note, strict=True)
        actual, expected = actual[0], expected[0]
    weights = np.random.default_rng(0).standard_normal(expected.shape).astype(arrays[0].dtype)
    expected.backward(torch.tensor(weights))
    gradients = tl.grad(tl.sum(actual * tl.asarray(weights)), ours, allow_unused=True)
    for got, wanted in zip([actual, *gradients], [expected, *(tensor.grad for tensor in theirs)], strict=True):
        wanted = wanted.detach().numpy()
        allowed = tolerance * max(1, np.abs(wanted).max())
        np.testing.assert_allclose(np.asarray(got.detach()), wanted, 0, allowed, err_msg=note, strict=True)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_pooling(rank):
    random = np.random.default_rng(rank)
    for trial in range(150):
        x = image(random, rank, np.float32 if trial % 2 else np.float64, ties=True)
        x = x[0] if trial % 5 == 0 else x
        dilation = integers(random, 1, 2, rank)
        widest = np.minimum((np.array(x.shape[-rank:]) - 1) // dilation + 1, 5)
        size = integers(random, 1, widest, rank)
        padding = tuple(int(random.integers(0, k // 2 + 1)) for k in size)
        windows = (size, integers(random, 1, 3, rank), padding)
        ceil_mode, include = (random.random(2) < 0.5).tolist()
        common = {"tolerance": 2e-6 if trial % 2 else 1e-12}
        compare(f"max_pool{rank}d", [x], *windows, dilation, ceil_mode, return_indices=True, **common)
        compare(f"avg_pool{rank}d", [x], *windows, ceil_mode, include, **common)
        if rank > 1:
            compare(f"avg_pool{rank}d", [x], *windows, ceil_mode, divisor_override=7, **common)
        output_size = integers(random, 1, 6, rank)
        compare(f"adaptive_max_pool{rank}d", [x], output_size, return_indices=True, **common)
        compare(f"adaptive_avg_pool{rank}d", [x], output_size, **common)


@pytest.mark.parametrize(
    ("mode", "rank"),
    [
        *itertools.product(["nearest", "nearest-exact", "area"], [1, 2, 3]),
        *[("linear", 1), ("bilinear", 2), ("bicubic", 2), ("trilinear", 3)],
    ],
)
def test_interpolate(mode, rank):
    random = np.random.default_rng(rank)
    for trial in range(120):
        x = image(random, rank, np.float32)
        options = {"mode": mode}
        if trial % 2:
            options["size"] = integers(random, 1, [90, 30, 10][rank - 1], rank)
        else:
            factors = [random.choice([f for f in (0.3, 0.5, 1, 1.5, 1.7, 2, 3) if n * f >= 1]) for n in x.shape[2:]]
            options["scale_factor"] = [float(factor) for factor in factors]
            options["recompute_scale_factor"] = trial % 4 == 0
        if mode.endswith(("linear", "cubic")):
            options["align_corners"] = bool(random.random() < 0.5)
            # PyTorch 2.13 repeats the first row of an antialiased result that has one column.
            width = options["size"][-1] if trial % 2 else x.shape[-1] * factors[-1]
            options["antialias"] = bool(rank == 2 and width >= 2 and random.random() < 0.5)
        compare("interpolate", [x], tolerance=2e-5, **options)


@pytest.mark.parametrize(
    ("mode", "rank"), [("bilinear", 2), ("nearest", 2), ("bicubic", 2), ("bilinear", 3), ("nearest", 3)]
)
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample(mode, rank, padding):
    random = np.random.default_rng(rank)
    for trial in range(40):
        x = image(random, rank, np.float32 if trial % 2 else np.float64)
        grid = random.standard_normal((len(x), *integers(random, 1, 7, rank), rank)).astype(x.dtype) * 1.5
        compare("grid_sample", [x, grid], mode, padding, trial % 4 < 2, tolerance=5e-5 if trial % 2 else 1e-10)


@pytest.mark.filterwarnings("ignore:Since version 1.3.0")
@pytest.mark.parametrize("size", [(2, 3, 4, 5), (1, 1, 1, 3), (2, 1, 3, 2, 4)])
@pytest.mark.parametrize("align_corners", [False, True])
def test_affine_grid(size, align_corners):
    theta = np.random.default_rng(0).standard_normal((size[0], len(size) - 2, len(size) - 1))
    compare("affine_grid", [theta], size, align_corners)
