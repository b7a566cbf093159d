import numpy as np
import pytest

import tenslet as tl
from tenslet.nn import functional as F


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def definition(x, w, grad_of, stride, padding, dilation, groups):
    """The result, a gradient for it, and the gradients of the input and the weight, tap by tap."""
    padded = np.pad(x, [(0, 0), (0, 0)] + [(padding, padding)] * (x.ndim - 2))
    extents = [(n - dilation * (k - 1) - 1) // stride + 1 for n, k in zip(padded.shape[2:], w.shape[2:], strict=True)]
    y = np.zeros((len(x), len(w), *extents))
    dy, dx, dw = grad_of(y.shape), np.zeros(padded.shape), np.zeros(w.shape)
    for group in range(groups):
        ins = slice(group * w.shape[1], (group + 1) * w.shape[1])
        outs = slice(group * len(w) // groups, (group + 1) * len(w) // groups)
        for tap in np.ndindex(w.shape[2:]):
            steps = [
                slice(t * dilation, t * dilation + (n - 1) * stride + 1, stride)
                for t, n in zip(tap, extents, strict=True)
            ]
            window, matrix = (slice(None), ins, *steps), (outs, slice(None), *tap)
            y[:, outs] += np.moveaxis(np.tensordot(w[matrix], padded[window], (1, 1)), 0, 1)
            dx[window] += np.moveaxis(np.tensordot(w[matrix], dy[:, outs], (0, 1)), 0, 1)
            others = [0, *range(2, x.ndim)]
            dw[matrix] = np.tensordot(dy[:, outs], padded[window], (others, others))
    return y, dy, dx[(..., *(slice(padding, padding + n) for n in x.shape[2:]))], dw


def leaf(array, dtype):
    tensor = tl.asarray(array.astype(dtype))
    tensor.requires_grad = True
    return tensor


def stored_as(array, order):
    """The same values, with the first two axes in one of the orders in memory that the kernels tell apart."""
    spatial = list(range(2, array.ndim))
    axes = {"row-major": [0, 1, *spatial], "channels-last": [0, *spatial, 1], "fastest": [*spatial, 1, 0]}[order]
    return np.ascontiguousarray(array.transpose(axes)).transpose(np.argsort(axes))


def assert_close(actual, expected, dtype):
    assert actual.shape == expected.shape
    tolerance = 32 * np.finfo(dtype).eps * np.abs(expected).max()
    np.testing.assert_allclose(np.asarray(actual.detach()), expected, rtol=0, atol=tolerance)


# The input's shape, the weight's, stride, padding, dilation and groups.
LAYERS = [
    ((3, 3, 40, 37), (64, 3, 7, 7), 2, 3, 1, 1),
    ((9, 1, 28, 28), (32, 1, 3, 3), 1, 1, 1, 1),
    ((12, 32, 14, 14), (64, 32, 3, 3), 1, 1, 1, 1),
    ((5, 64, 9, 8), (128, 64, 3, 3), 2, 1, 1, 1),
    ((4, 64, 8, 8), (128, 64, 1, 1), 2, 0, 1, 1),
    ((7, 200, 2, 2), (260, 200, 3, 3), 1, 1, 1, 1),
    ((1, 144, 25, 25), (24, 144, 1, 1), 1, 0, 1, 1),
    ((1, 16, 6, 6), (1100, 16, 1, 1), 1, 0, 1, 1),
    ((2, 70, 30, 31), (70, 1, 3, 3), 1, 1, 1, 70),
    ((2, 48, 15, 15), (48, 1, 5, 5), 2, 2, 1, 48),
    ((2, 6, 9, 9), (12, 1, 3, 3), 1, 1, 1, 6),
    ((2, 40, 11, 13), (96, 20, 3, 2), 2, 4, 3, 2),
    ((2, 18, 3000), (20, 18, 5), 3, 6, 2, 1),
    ((1, 17, 9, 12, 11), (33, 17, 3, 3, 3), 1, 1, 1, 1),
    ((2, 4, 7, 8, 9), (6, 2, 2, 3, 4), 2, 1, 1, 2),
]


@pytest.mark.parametrize("layer", LAYERS, ids=str)
def test_layers_and_their_gradients_match_numpy(layer):
    input_shape, weight_shape, stride, padding, dilation, groups = layer
    x, w, b = noise(*input_shape), noise(*weight_shape, seed=1), noise(weight_shape[0], seed=2)
    y, dy, dx, dw = definition(x, w, lambda shape: noise(*shape, seed=3), stride, padding, dilation, groups)
    count = x.ndim - 2
    expected = [y + b.reshape(-1, *[1] * count), dx, dw, dy.sum((0, *range(2, x.ndim)))]
    for order, dtype in [("row-major", "f"), ("channels-last", "f"), ("fastest", "f"), ("fastest", "d")]:
        images = x if order == "row-major" else stored_as(x, "channels-last")
        leaves = [leaf(images, dtype), leaf(stored_as(w, order), dtype), leaf(b, dtype)]
        result = getattr(F, f"conv{count}d")(*leaves, stride, padding, dilation, groups)
        gradients = tl.grad(result, leaves, tl.asarray(dy.astype(dtype)))
        for actual, wanted in zip([result, *gradients], expected, strict=True):
            assert_close(actual, wanted, dtype)

        extra = [
            (n + 2 * padding - dilation * (k - 1) - 1) % stride for n, k in zip(x.shape[2:], w.shape[2:], strict=True)
        ]
        source = leaf(dy, dtype)
        adjoint = getattr(F, f"conv_transpose{count}d")(
            source, leaves[1], None, stride, padding, extra, groups, dilation
        )
        gradients = tl.grad(adjoint, [source, leaves[1]], leaves[0].detach())
        for actual, wanted in zip([adjoint, *gradients], [dx, y, dw], strict=True):
            assert_close(actual, wanted, dtype)


@pytest.mark.parametrize("order", ["row-major", "channels-last", "fastest"])
def test_the_result_is_channels_last_and_a_weights_gradient_has_its_order(order):
    weight = leaf(stored_as(noise(4, 3, 2, 2), order), "f")
    result = F.conv2d(tl.ones((2, 3, 6, 7)), weight)
    result.backward()
    assert result.strides == (120, 1, 24, 4)
    assert weight.grad.strides == weight.strides


def test_padding_by_name_and_no_batch():
    x, w = noise(1, 9), noise(1, 1, 4, seed=1)
    for name in ["same", "valid"]:
        padded = np.pad(x[0], (1, 2)) if name == "same" else x[0]
        assert_close(F.conv1d(tl.asarray(x), tl.asarray(w), padding=name), np.correlate(padded, w[0, 0])[None], "d")


def test_a_bias_has_a_gradient_beside_frozen_weights():
    bias = leaf(np.zeros(2), "f")
    F.conv1d(tl.ones((3, 1, 5)), tl.ones((2, 1, 2)), bias).backward()
    assert bias.grad.tolist() == [12, 12]


@pytest.mark.parametrize(("batch", "channels"), [(0, 3), (2, 0)])
def test_empty_operands(batch, channels):
    x, w, b = (
        leaf(np.ones((batch, channels, 4)), "f"),
        leaf(np.ones((2, channels, 2)), "f"),
        leaf(np.array([1, 2]), "f"),
    )
    result = F.conv1d(x, w, b)
    assert result.tolist() == [[[1] * 3, [2] * 3]] * batch
    result.backward()
    assert x.grad.shape == x.shape
    assert w.grad.tolist() == np.zeros(w.shape).tolist()
    assert b.grad.tolist() == [3 * batch] * 2


def test_a_nan_reaches_only_its_windows():
    x = np.ones((1, 7), "f")
    x[0, 3] = np.nan
    np.testing.assert_array_equal(F.conv1d(tl.asarray(x), tl.ones((1, 1, 3)), padding=1), [[2, 3, *[np.nan] * 3, 3, 2]])


def test_the_largest_options():
    most = 2**31 - 1
    x, w = leaf(np.full((1, 1, 1, 1), 2), "f"), leaf(np.arange(9).reshape(1, 1, 3, 3), "f")
    result = F.conv2d(x, w, stride=most, padding=most, dilation=most)
    result.backward()
    assert (result.item(), x.grad.item(), w.grad.flatten().tolist()) == (8, 4, [0, 0, 0, 0, 2, 0, 0, 0, 0])


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"input": tl.ones((5, 5))}, ValueError, r"conv2d: expected an input with 3 or 4 axes, got shape \[5, 5\]"),
        ({"input": tl.ones((1, 3, 5, 5))}, ValueError, "conv2d: expected 4 input channels .* got 3"),
        ({"input": tl.ones((1, 4, 2, 5))}, ValueError, "conv2d: expected a padded extent of at least .* 3 .* got 2"),
        ({"input": tl.ones((1, 4, 0, 5))}, ValueError, "conv2d: expected spatial extents of at least 1"),
        ({"input": tl.ones((4, 5, 5), dtype=tl.float64)}, TypeError, "conv2d: .* weight's dtype, float32, got float64"),
        ({"input": tl.ones((4, 5, 5), dtype=tl.int32)}, TypeError, "conv2d: expected a real floating input, got int32"),
        ({"weight": tl.ones((6, 4, 3))}, ValueError, "conv2d: expected a weight with 4 axes"),
        ({"bias": tl.ones(5)}, ValueError, r"conv2d: expected a bias of shape \[6\], got \[5\]"),
        ({"bias": tl.ones(6, dtype=tl.float16)}, TypeError, "conv2d: expected a bias .* float32, got float16"),
        ({"stride": 0}, ValueError, "conv2d: expected a stride from 1"),
        ({"stride": (1, 1, 1)}, ValueError, "conv2d: expected one stride or 2"),
        ({"padding": -1}, ValueError, "conv2d: expected a padding from 0"),
        ({"padding": 2**31 - 1}, ValueError, "conv2d: "),
        ({"padding": "full"}, ValueError, 'expected widths, "same" or "valid", got "full"'),
        ({"padding": "same", "stride": 2}, ValueError, "conv2d: expected a stride of 1"),
        ({"groups": 0}, ValueError, "conv2d: expected at least 1 group, got 0"),
        ({"groups": 4}, ValueError, "conv2d: expected a weight whose first axis splits into 4 groups"),
    ],
)
def test_bad_arguments(change, error, words):
    with pytest.raises(error, match=words):
        F.conv2d(**{"input": tl.ones((1, 4, 5, 5)), "weight": tl.ones((6, 4, 3, 3)), **change})


def test_bad_arguments_of_a_transposed_convolution():
    x, w = tl.ones((1, 2, 3)), tl.ones((2, 1, 2))
    with pytest.raises(ValueError, match="conv_transpose1d: expected an output_padding below"):
        F.conv_transpose1d(x, w, stride=2, output_padding=2)
    with pytest.raises(ValueError, match="conv_transpose1d: expected a padding that leaves an extent of at least 1"):
        F.conv_transpose1d(x, w, padding=2)
