"""Linear layers, embeddings, activations and losses beside PyTorch's, if it is installed."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import tenslet as tl

random = np.random.default_rng(0)
INPUTS = {"x": random.standard_normal((4, 5, 3)) * 3, "p": random.random((4, 5, 3)), "w": random.random(5)}
CLASSES = random.integers(0, 5, (4, 3))


@pytest.mark.parametrize(
    "code",
    [
        "f.linear(x, p[0], w)",
        "f.embedding(t, x[0], padding_idx=1)",
        "f.relu6(x) + f.hardswish(x) + f.prelu(x, w)",
        "f.hardsigmoid(x)",
        "f.pad(x, (2, -1, -2, 1), value=3)",
        *(f"f.pad(x, (1, 2, 3, 0), '{mode}')" for mode in ("reflect", "replicate", "circular")),
        "f.binary_cross_entropy((x * 20).sigmoid(), p.detach())",
        "f.relu(x) + f.gelu(x) + f.sigmoid(x) + f.tanh(x)",
        *(
            f"f.{call}, reduction='{reduction}')"
            for reduction in ("none", "mean", "sum")
            for call in (
                "mse_loss(x, p",
                "l1_loss(x, p",
                "huber_loss(x, p, delta=2",
                "cross_entropy(x, t, w.detach(), ignore_index=3, label_smoothing=0.2",
                "cross_entropy(x, p, w.detach(), label_smoothing=0.2",
                "nll_loss(x, t, w.detach(), ignore_index=3",
                "binary_cross_entropy(x.sigmoid(), p, w[:3].detach()",
                "binary_cross_entropy_with_logits(x, p, w[:3].detach(), pos_weight=w[2:].detach()",
            )
        ),
    ],
)
def test_outputs_and_gradients(code):
    results = []
    for library in (tl, torch):
        leaves = {name: library.tensor(array, requires_grad=True) for name, array in INPUTS.items()}
        result = eval(code, {"f": library.nn.functional, "t": library.tensor(CLASSES), **leaves})
        (result**2).sum().backward()
        results.append(
            [
                np.asarray(one)
                for one in (result.detach(), *(leaf.grad for leaf in leaves.values() if leaf.grad is not None))
            ]
        )
    for ours, theirs in zip(*results, strict=True):
        # PyTorch's hardsigmoid has a gradient of 1/6 in single precision.
        assert_allclose(ours, theirs, rtol=1e-6 if "hardsigmoid" in code else 1e-9, strict=True)
