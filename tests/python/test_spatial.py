"""Pooling and resampling against NumPy and values worked out by hand."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import tenslet as tl
from tenslet.nn import functional


def run(name, *arguments, **options):
    arguments = [tl.asarray(value) if isinstance(value, np.ndarray) else value for value in arguments]
    result = getattr(functional, name)(*arguments, **options)
    return tuple(map(np.asarray, result)) if isinstance(result, tuple) else np.asarray(result)


def line(*values, dtype=np.float64):
    return np.array([[values]], dtype)


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


def windows(x, size, stride, padding, dilation, fill):
    """Each window's elements, along a new last axis."""
    rank = x.ndim - 2
    padded = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * rank, constant_values=fill)
    every = sliding_window_view(padded, [(size - 1) * dilation + 1] * rank, range(2, x.ndim))
    chosen = every[(..., *[slice(None, None, stride)] * rank, *[slice(None, None, dilation)] * rank)]
    return chosen.reshape(*chosen.shape[: x.ndim], -1)


@pytest.mark.parametrize("shape", [(2, 20, 17), (2, 5, 9, 8), (1, 3, 5, 6, 7)])
@pytest.mark.parametrize("geometry", [(2, 2, 0, 1), (3, 2, 1, 1), (3, 1, 1, 2), (2, 3, 1, 1)])
@pytest.mark.parametrize("layout", [np.asarray, channels_last, np.flip])
def test_pooling_matches_windows(shape, geometry, layout):
    x = layout(np.random.default_rng(0).integers(-3, 3, shape).astype(np.float64))
    suffix = f"pool{x.ndim - 2}d"
    values, indices = run(f"max_{suffix}", x, *geometry, return_indices=True)
    candidates = windows(x, *geometry, -np.inf)
    positions = windows(np.broadcast_to(np.arange(x[0, 0].size).reshape(shape[2:]), shape), *geometry, -1)
    assert_array_equal(values, candidates.max(-1), strict=True)
    assert_array_equal(run(f"max_{suffix}", x, *geometry), values)
    assert_array_equal(indices, np.take_along_axis(positions, candidates.argmax(-1)[..., None], -1)[..., 0])

    plain = geometry[:3]
    assert_allclose(run(f"avg_{suffix}", x, *plain), windows(x, *plain, 1, 0).mean(-1), atol=1e-12)
    inside = np.nanmean(windows(x, *plain, 1, np.nan), -1)
    assert_allclose(run(f"avg_{suffix}", x, *plain, count_include_pad=False), inside, atol=1e-12)
    fifths = windows(x, *plain, 1, 0).sum(-1) / 5
    assert_allclose(run(f"avg_{suffix}", x[0], *plain, divisor_override=5), fifths[0], atol=1e-12)


def test_ceil_mode_drops_a_window_that_starts_in_the_padding():
    assert run("max_pool3d", np.zeros((1, 2, 3, 6, 5)), 3, 3, 1, ceil_mode=True).shape == (1, 2, 2, 3, 2)
    assert_array_equal(run("max_pool1d", line(1, 2, 3, 4, 5), 2, ceil_mode=True), line(2, 4, 5))
    assert_allclose(run("avg_pool1d", line(3, 3, 3, 3), 3, 2, 1, ceil_mode=True), line(2, 3, 1.5))


def test_the_first_maximum_or_nan_wins_and_gets_the_gradient():
    x = tl.asarray(line(3, np.nan, np.nan, 2, 5, 5, -np.inf, -np.inf, -np.inf))
    x.requires_grad = True
    values, indices = functional.max_pool1d_with_indices(x, 3)
    assert_array_equal(values.detach(), line(np.nan, 5, -np.inf))
    assert indices.tolist() == [[[1, 4, 6]]]
    values.backward()
    assert_array_equal(x.grad, line(0, 1, 0, 0, 1, 0, 1, 0, 0))


def test_a_window_of_padding_alone_has_no_winner():
    x = tl.asarray(line(1, 2))
    x.requires_grad = True
    values, indices = functional.max_pool1d(x, 2, 1, 1, 3, return_indices=True)
    assert (values.tolist(), indices.tolist()) == ([[[-np.inf]]], [[[-1]]])
    values.backward()
    assert_array_equal(x.grad, line(0, 0))


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64])
def test_integers_are_exact(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = line(low, high - 2, high - 1, low + 1, low, dtype=dtype)
    assert_array_equal(run("max_pool1d", x, 2, padding=1), line(low, high - 1, low + 1, dtype=dtype), strict=True)
    assert_array_equal(run("interpolate", x, scale_factor=2), x.repeat(2, -1), strict=True)


@pytest.mark.parametrize("size", [1, 3, 7, 10])
def test_adaptive_windows(size):
    x = channels_last(np.random.default_rng(0).standard_normal((2, 9, 4, 7)))
    parts = [x[..., i * 7 // size : -(-(i + 1) * 7 // size)] for i in range(size)]
    assert_array_equal(run("adaptive_max_pool2d", x, (None, size)), np.stack([part.max(-1) for part in parts], -1))
    means = np.stack([part.mean((-2, -1)) for part in parts], -1)[:, :, None]
    assert_allclose(run("adaptive_avg_pool2d", x, (1, size)), means)
    assert_allclose(run("interpolate", x, (1, size), mode="area"), means)


@pytest.mark.parametrize(("mode", "shape"), [("linear", (7,)), ("bilinear", (7, 4)), ("trilinear", (3, 7, 4))])
@pytest.mark.parametrize("align_corners", [False, True])
def test_linear_interpolation(mode, shape, align_corners):
    expected = x = np.random.default_rng(0).standard_normal((2, 3, *shape))
    for axis, n in enumerate(shape, 2):
        positions = np.linspace(0, n - 1, 5) if align_corners else (np.arange(5) + 0.5) * n / 5 - 0.5
        matrix = np.stack([np.interp(positions, np.arange(n), unit) for unit in np.eye(n)])
        expected = np.moveaxis(np.moveaxis(expected, axis, -1) @ matrix, -1, axis)
    assert_allclose(run("interpolate", x, 5, mode=mode, align_corners=align_corners), expected, atol=1e-12)


def test_other_interpolations():
    x = line(0, 1, 2, 3, 4)
    assert_array_equal(run("interpolate", x, 2), line(0, 2))
    assert_array_equal(run("interpolate", x, 2, mode="nearest-exact"), line(1, 3))
    assert_allclose(run("interpolate", x, scale_factor=0.5, mode="linear"), line(0.5, 2.5))
    assert_allclose(run("interpolate", x, None, 0.5, "linear", recompute_scale_factor=True), line(0.75, 3.25))
    assert_allclose(run("interpolate", line(7, 0, 14, 0), 2, mode="linear", antialias=True), line(5, 6))
    bytes_ = run("interpolate", line(0, 255, dtype=np.uint8), 4, mode="linear")
    assert_array_equal(bytes_, line(0, 64, 191, 255, dtype=np.uint8), strict=True)
    # Halfway between elements, the cubic's weights are -3, 19, 19 and -3 over 32.
    cubic = run("interpolate", line(0, 0, 32, 0, 0)[None], (1, 9), mode="bicubic", align_corners=True)
    assert_allclose(cubic[0], line(0, -3, 0, 19, 32, 19, 0, -3, 0), atol=1e-12)


@pytest.mark.parametrize(
    ("padding", "expected"),
    [("zeros", (0, 0.5, 1.5, 2, 0, 0.5)), ("border", (1, 1, 1.5, 4, 4, 1)), ("reflection", (1.5, 1, 1.5, 4, 3, 1))],
)
def test_grid_sample_padding(padding, expected):
    grid = np.stack([line(-1.5, -1, -0.5, 1, 1.75, np.nan), np.zeros((1, 1, 6))], -1)
    assert_allclose(run("grid_sample", line(1, 2, 3, 4)[None], grid, padding_mode=padding)[0], line(*expected))


@pytest.mark.parametrize(
    ("mode", "shape"), [("nearest", (4, 5)), ("bilinear", (4, 5)), ("bicubic", (4, 5)), ("bilinear", (3, 4, 5))]
)
@pytest.mark.parametrize("align_corners", [False, True])
def test_an_affine_grid_can_mirror(mode, shape, align_corners):
    x = np.random.default_rng(0).standard_normal((1, 2, *shape))
    theta = np.eye(len(shape), len(shape) + 1)[None]
    theta[0, 0, 0] = -1
    grid = run("affine_grid", theta, x.shape, align_corners)
    assert_allclose(run("grid_sample", x, grid, mode, align_corners=align_corners), x[..., ::-1], atol=1e-12)


def test_empty_batches():
    x = tl.zeros((0, 3, 4, 4))
    x.requires_grad = True
    results = [
        functional.max_pool2d(x, 2, return_indices=True)[0],
        functional.avg_pool2d(x, 2),
        functional.interpolate(x, 2, mode="bicubic"),
        functional.grid_sample(x, tl.zeros((0, 2, 2, 2))),
    ]
    assert [result.shape for result in results] == [(0, 3, 2, 2)] * 4
    tl.stack(results).backward()
    assert x.grad.shape == x.shape


@pytest.mark.parametrize(
    ("error", "name", "arguments", "options"),
    [
        (tl.ShapeError, "max_pool1d", [2], {}),
        (tl.ShapeError, "max_pool2d", [5], {}),
        (tl.ShapeError, "max_pool2d", [2, 0], {}),
        (tl.ShapeError, "max_pool2d", [2, 2, 2], {}),
        (tl.ShapeError, "max_pool2d", [(2, 2, 2)], {}),
        (tl.ShapeError, "max_pool2d", [2], {"dilation": 2**62}),
        (tl.ArgumentError, "avg_pool2d", [2], {"divisor_override": 0}),
        (tl.ShapeError, "adaptive_avg_pool2d", [0], {}),
        (tl.ArgumentError, "interpolate", [], {}),
        (tl.ArgumentError, "interpolate", [2, 2], {}),
        (tl.ArgumentError, "interpolate", [2], {"mode": "cubic"}),
        (tl.ArgumentError, "interpolate", [2], {"align_corners": True}),
        (tl.ShapeError, "interpolate", [2], {"mode": "linear"}),
        (tl.ShapeError, "interpolate", [], {"scale_factor": float("nan")}),
        (tl.ShapeError, "interpolate", [], {"scale_factor": 1e30}),
        (tl.ShapeError, "grid_sample", [np.zeros((2, 3, 3, 2))], {}),
        (tl.DTypeError, "grid_sample", [np.zeros((1, 3, 3, 2), np.float32)], {}),
        (tl.ArgumentError, "grid_sample", [np.zeros((1, 3, 3, 2)), "area"], {}),
        (tl.ShapeError, "affine_grid", [(1, 1, 4, 4)], {}),
    ],
)
def test_bad_arguments(error, name, arguments, options):
    with pytest.raises(error, match=f"^{name}: expected .*, got "):
        run(name, np.zeros((1, 1, 4, 4)), *arguments, **options)
