"""What a loss leaves out reaches neither the loss nor its gradients."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tenslet as tl

F = tl.nn.functional

LOSSES = {
    "plain": F.cross_entropy,
    "smoothed": lambda x, y: F.cross_entropy(x, y, label_smoothing=0.1),
    "weighted": lambda x, y: F.cross_entropy(x, y, weight=tl.tensor([1.0, 2.0, 3.0]), label_smoothing=0.1),
    "summed": lambda x, y: F.cross_entropy(x, y, reduction="sum", label_smoothing=0.1),
    "nll": lambda x, y: F.nll_loss(tl.log_softmax(x, -1), y),
}


def derivatives(loss, rows, classes):
    x = tl.tensor(rows, requires_grad=True)
    value = loss(x, tl.tensor(classes))
    (first,) = tl.grad(value, x, retain_graph=True)
    (recorded,) = tl.grad(value, x, create_graph=True)
    (second,) = tl.grad((recorded * recorded).sum(), x)
    return value.item(), np.stack([first, recorded.detach(), second])


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("filler", [-np.inf, np.inf, np.nan])
def test_an_ignored_row_gets_zeros(loss, filler):
    value, gradients = derivatives(LOSSES[loss], [[1.0, 2.0, 0.5], [filler] * 3], [0, -100])
    expected_value, expected = derivatives(LOSSES[loss], [[1.0, 2.0, 0.5]], [0])
    assert_allclose(value, expected_value, rtol=1e-6)
    assert_allclose(gradients[:, :1], expected, rtol=1e-5, equal_nan=False)
    assert gradients[:, 1].tolist() == [[0, 0, 0]] * 3


@pytest.mark.parametrize(
    "loss",
    [
        lambda x: F.cross_entropy(x, tl.tensor([[1.0, 0.0, 0.0]] * 2), reduction="sum") / 2,
        lambda x: F.cross_entropy(x, tl.tensor([0, 2]), weight=tl.tensor([1.0, 1.0, 0.0])),
    ],
)
def test_a_masked_class_with_no_share_counts_for_nothing(loss):
    x = tl.tensor([0.0, 0.0, -np.inf], requires_grad=True)
    value = loss(x.broadcast_to((2, 3)))
    assert_allclose(value.item(), np.log(2), rtol=1e-6)
    assert_allclose(tl.grad(value, x)[0], [-0.5, 0.5, 0], rtol=1e-6)
