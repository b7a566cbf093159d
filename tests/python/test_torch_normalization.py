"""The normalisations and attention, against PyTorch: results, gradients, and gradients of gradients."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import tenslet as tl

pytestmark = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def noise(dtype, *shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape).astype(dtype) for shape in shapes]


def assert_close(ours, theirs):
    expected = theirs.detach().numpy()
    tolerance = (2e-5 if expected.dtype == np.float32 else 1e-11) * max(np.abs(expected).max(), 1)
    assert_allclose(np.asarray(ours.detach()), expected, rtol=0, atol=tolerance, strict=True)


def compare(call, arrays, constants=()):
    """`call` takes the module of functions, and then tensors. It may write to those made of `constants`."""
    ours = [tl.asarray(array) for array in arrays]
    theirs = [torch.from_numpy(array) for array in arrays]
    for tensor in ours + theirs:
        tensor.requires_grad = True
    our_constants = [tl.asarray(array.copy()) for array in constants]
    their_constants = [torch.from_numpy(array.copy()) for array in constants]
    result = call(tl.nn.functional, *ours, *our_constants)
    # PyTorch's fused attention has no second derivative.
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        expected = call(torch.nn.functional, *theirs, *their_constants)

    loss = tl.sum(tl.sin(result))
    first = torch.autograd.grad(expected.sin().sum(), theirs, create_graph=True)
    second = torch.autograd.grad(sum(gradient.sin().sum() for gradient in first), theirs)
    fused = tl.grad(loss, ours, retain_graph=True)
    composed = tl.grad(loss, ours, create_graph=True)
    pairs = [([result], [expected]), (our_constants, their_constants), (fused, first), (composed, first)]
    if arrays[0].dtype == np.float64:
        pairs.append((tl.grad(sum(tl.sum(tl.sin(gradient)) for gradient in composed), ours), second))
    for actual, wanted in pairs:
        for pair in zip(actual, wanted, strict=True):
            assert_close(*pair)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("shape", [(5, 6, 11), (4, 66, 9, 7), (6, 48, 2, 2), (2, 3, 4, 5, 6)])
def test_channels(dtype, shape, last):
    x, weight, bias, mean, var = noise(dtype, shape, *[shape[1]] * 4)
    leaves = [np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1) if last else x, weight, bias]
    running = [mean, np.abs(var) + 0.5]
    for own in (False, True):
        compare(lambda nn, x, w, b, m, v, own=own: nn.batch_norm(x, m, v, w, b, own, 0.3, 1e-3), leaves, running)
        compare(lambda nn, x, w, b, m, v, own=own: nn.instance_norm(x, m, v, w, b, own, eps=0.1), leaves, running)
    compare(lambda nn, x, w, b: nn.group_norm(x, 3, w, b), leaves)
    compare(lambda nn, x: nn.batch_norm(x, None, None, training=True), leaves[:1])


@pytest.mark.parametrize(("shape", "count"), [((4, 33, 128), 1), ((3, 5, 7), 2), ((19,), 1)])
def test_layers(dtype, shape, count):
    last = shape[-count:]
    leaves = noise(dtype, shape, last, last)
    compare(lambda nn, x, w, b: nn.layer_norm(x, last, w, b), leaves)
    compare(lambda nn, x, w: nn.rms_norm(x, last, w), leaves[:2])
    compare(lambda nn, x: nn.rms_norm(x * 1e-4, last), leaves[:1])
    for p in (1.0, 2.0, 3.5):
        compare(lambda nn, x, p=p: nn.normalize(x, p, -1), leaves[:1])


@pytest.mark.parametrize(("queries", "keys"), [(1, 300), (9, 9), (128, 128), (290, 150)])
def test_attention(dtype, queries, keys):
    *leaves, mask = noise(dtype, (2, 4, queries, 32), (2, 4, keys, 32), (2, 4, keys, 20), (4, queries, keys))
    compare(lambda nn, *inputs: nn.scaled_dot_product_attention(*inputs), leaves)
    compare(lambda nn, *inputs: nn.scaled_dot_product_attention(*inputs, is_causal=True, scale=0.3), leaves)
    compare(lambda nn, *inputs: nn.scaled_dot_product_attention(*inputs), [*leaves, mask])
    compare(lambda nn, *inputs: nn.scaled_dot_product_attention(*inputs), leaves, [mask > 1])
    compare(lambda nn, q, k, v: nn.scaled_dot_product_attention(q, k[:, :2], v[:, 2:], enable_gqa=True), leaves)
