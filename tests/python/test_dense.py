"""Linear layers, embeddings, dropout and losses, against their formulas in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tenslet as tl
from tenslet.nn import functional

random = np.random.default_rng(0)
LOGITS = random.standard_normal((4, 5, 3))
CLASSES = random.integers(0, 5, (4, 3))
WEIGHTS = random.random(5)
SHARES = random.random(LOGITS.shape)
LOGS = LOGITS - np.log(np.exp(LOGITS).sum(1, keepdims=True))
PICKED = -np.take_along_axis(LOGS, CLASSES[:, None], 1)[:, 0]
COUNTED = WEIGHTS[CLASSES] * (CLASSES != 2)
GAPS = abs(LOGITS - SHARES)
SIGMOID = 1 / (1 + np.exp(-LOGITS))

CASES = {
    "linear": (lambda x: functional.linear(x, SHARES[0], WEIGHTS), LOGITS @ SHARES[0].T + WEIGHTS),
    "mse": (lambda x: functional.mse_loss(x, SHARES), (GAPS**2).mean()),
    "l1": (lambda x: functional.l1_loss(x, SHARES, reduction="sum"), GAPS.sum()),
    "huber": (
        lambda x: functional.huber_loss(x, SHARES, "none", 0.7),
        np.where(GAPS < 0.7, GAPS**2 / 2, 0.7 * (GAPS - 0.35)),
    ),
    "classes": (lambda x: functional.cross_entropy(x, CLASSES.astype("u1")), PICKED.mean()),
    "one row": (lambda x: functional.cross_entropy(x[0, :, 0], CLASSES[0, 0]), PICKED[0, 0]),
    "smoothed": (
        lambda x: functional.cross_entropy(x, CLASSES, WEIGHTS, ignore_index=2, label_smoothing=0.1),
        (0.9 * PICKED * COUNTED - 0.02 * (LOGS * WEIGHTS[:, None]).sum(1) * (CLASSES != 2)).sum() / COUNTED.sum(),
    ),
    "probabilities": (
        lambda x: functional.cross_entropy(x, SHARES, WEIGHTS),
        -(LOGS * SHARES * WEIGHTS[:, None]).sum(1).mean(),
    ),
    "nll": (
        lambda x: functional.nll_loss(x.log_softmax(1), CLASSES, WEIGHTS, ignore_index=2),
        (PICKED * COUNTED).sum() / COUNTED.sum(),
    ),
    "binary": (
        lambda x: functional.binary_cross_entropy(x.sigmoid(), SHARES, WEIGHTS[:3]),
        -((SHARES * np.log(SIGMOID) + (1 - SHARES) * np.log(1 - SIGMOID)) * WEIGHTS[:3]).mean(),
    ),
    "binary logits": (
        lambda x: functional.binary_cross_entropy_with_logits(x, SHARES, pos_weight=WEIGHTS[:3]),
        -(SHARES * np.log(SIGMOID) * WEIGHTS[:3] + (1 - SHARES) * np.log(1 - SIGMOID)).mean(),
    ),
    "hardswish": (lambda x: functional.hardswish(x * 3), LOGITS * np.clip(LOGITS * 3 + 3, 0, 6) / 2),
    "prelu": (lambda x: functional.prelu(x, WEIGHTS), np.where(LOGITS > 0, LOGITS, LOGITS * WEIGHTS[:, None])),
}


@pytest.mark.parametrize(("function", "expected"), CASES.values(), ids=CASES)
def test_values_and_gradients(function, expected):
    x = tl.tensor(LOGITS, requires_grad=True)
    result = function(x)
    assert_allclose(np.asarray(result.detach()), expected, rtol=1e-12, strict=True)
    direction = random.standard_normal(LOGITS.shape)
    ahead, behind = (function(tl.asarray(LOGITS + step * direction)).sum().item() for step in (1e-6, -1e-6))
    assert (tl.grad(result, [x])[0] * direction).sum().item() == pytest.approx((ahead - behind) / 2e-6, rel=1e-6)


def test_extreme_inputs_stay_finite():
    logits = tl.tensor([[1e4, 1e4 - 1, -np.inf], [np.nan] * 3], requires_grad=True)
    loss = functional.cross_entropy(logits, [1, -100])
    loss.backward()
    assert loss.item() == pytest.approx(np.log(1 + np.e))
    assert_allclose(np.asarray(logits.grad), [[1 / (1 + 1 / np.e), -1 / (1 + 1 / np.e), 0], [0, 0, 0]], rtol=1e-6)
    sure = tl.tensor([0.0, 1.0, 0.0], requires_grad=True)
    loss = functional.binary_cross_entropy(sure, [1.0, 0.0, 0.0], reduction="none")
    assert loss.tolist() == [100, 100, 0]
    assert tl.isfinite(tl.grad(loss, [sure])[0]).all()
    assert functional.binary_cross_entropy_with_logits([200.0, -200.0], [0.0, 0.0]).item() == 100
    assert functional.mse_loss(tl.full(4, 300, tl.float16) * [1, 0, 0, 0], tl.zeros(4, tl.float16)).item() == 22496


def test_binary_cross_entropy_has_a_bounded_gradient_where_it_is_sure_and_wrong():
    sure = tl.tensor([0.0, 1.0, 1e-40, 0.0], requires_grad=True)
    functional.binary_cross_entropy(sure, [1.0, 0.0, 1.0, 0.0], reduction="sum").backward()
    assert_allclose(np.asarray(sure.grad), [-1e12, 1e12, -1e12, 0], rtol=1e-6)


@pytest.mark.parametrize("dtype", [tl.float16, tl.bfloat16, tl.float32, tl.float64])
@pytest.mark.parametrize("target", [0, 1])
def test_binary_cross_entropy_of_a_saturated_sigmoid_has_finite_gradients(dtype, target):
    logits = tl.arange(-120, 120).astype(dtype).requires_grad_()
    loss = functional.binary_cross_entropy(logits.sigmoid(), tl.full_like(logits, target), reduction="sum")
    assert (abs(tl.grad(loss, [logits])[0]) <= 1.01).all()


def test_binary_cross_entropy_has_second_derivatives_and_a_gradient_for_its_target():
    p, t = SIGMOID, SHARES
    x, target = tl.tensor(p, requires_grad=True), tl.tensor(t, requires_grad=True)
    loss = functional.binary_cross_entropy(x, target, reduction="sum")
    to_x, to_target = tl.grad(loss, [x, target], create_graph=True)
    assert_allclose(np.asarray(to_target.detach()), -LOGITS)
    assert_allclose(np.asarray(tl.grad(to_x, [x])[0]), t / p**2 + (1 - t) / (1 - p) ** 2)


@pytest.mark.parametrize("name", ["relu", "relu6", "leaky_relu", "elu", "silu", "hardsigmoid", "hardswish"])
def test_inplace_gives_the_same_result_in_the_input(name):
    function, x = getattr(functional, name), tl.tensor(LOGITS)
    assert_array_equal(np.asarray(function(x, inplace=True)), np.asarray(function(LOGITS)))
    assert_array_equal(np.asarray(x), np.asarray(function(LOGITS)))


def test_softmax_needs_an_axis_above_rank_two():
    assert_allclose(np.asarray(functional.log_softmax(LOGITS, 1)), LOGS)
    assert_allclose(np.asarray(functional.softmax(LOGITS[:, :, 0])), np.exp(LOGS[:, :, 0]))
    for name in ("softmax", "log_softmax"):
        with pytest.raises(tl.ArgumentError, match=rf"^{name}: expected an axis for an input of shape \[4, 5, 3\]"):
            getattr(functional, name)(LOGITS)


def test_pad_lists_the_last_axis_first():
    for mode, by_numpy in {
        "constant": "constant",
        "reflect": "reflect",
        "replicate": "edge",
        "circular": "wrap",
    }.items():
        expected = np.pad(LOGITS, [(0, 0), (3, 0), (1, 2)], by_numpy)
        assert_array_equal(np.asarray(functional.pad(LOGITS, (1, 2, 3, 0), mode)), expected)
    expected = np.pad(LOGITS[:, :3, 1:], [(0, 0), (0, 0), (0, 2)], constant_values=7)
    assert_array_equal(np.asarray(functional.pad(LOGITS, (-1, 2, 0, -2), value=7)), expected)


def test_embedding():
    table = tl.tensor(SHARES[0], requires_grad=True)
    rows = functional.embedding([[4, 0], [4, 1]], table, padding_idx=-5)
    rows.backward()
    assert_array_equal(np.asarray(rows.detach()), SHARES[0][[[4, 0], [4, 1]]])
    assert table.grad[:, 0].tolist() == [0, 1, 0, 0, 2]


def test_dropout():
    x = tl.ones((300, 400), requires_grad=True)
    dropped = functional.dropout(x, 0.25, generator=tl.Generator(1))
    values = np.asarray(dropped.detach())
    assert set(np.unique(values)) == {0, np.float32(4 / 3)}
    # Five standard deviations, for the share and for the likeness of neighbours.
    assert abs((values == 0).mean() - 0.25) < 5 * (0.25 * 0.75 / x.size) ** 0.5
    assert abs(np.corrcoef(values.flat[1:], values.flat[:-1])[0, 1]) < 5 / x.size**0.5
    assert_array_equal(np.asarray(tl.grad(dropped, [x])[0]), values)
    assert_array_equal(np.asarray(functional.dropout(tl.ones((400, 300)).T, 0.25, generator=tl.Generator(1))), values)
    assert not functional.dropout(x, 1).any()
    assert functional.dropout(x, training=False).id == x.id


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (
            lambda x: functional.linear(x, x.astype("float64")),
            tl.DTypeError,
            "expected float64, the dtype of the weights",
        ),
        (lambda x: functional.linear(x, x.T), tl.ShapeError, "expected 2 features"),
        (lambda x: functional.linear(x, x, x[0]), tl.ShapeError, "bias"),
        (lambda x: functional.embedding([-1], x), tl.IndexError, "index -1"),
        (lambda x: functional.embedding([2], x), tl.IndexError, "embedding: index 2"),
        (lambda x: functional.dropout(x, 1.5), tl.ArgumentError, "probability"),
        (lambda x: functional.mse_loss(x, x[0]), tl.ShapeError, "target"),
        (lambda x: functional.l1_loss(x, x, reduction="max"), tl.ArgumentError, "l1_loss: expected a reduction"),
        (lambda x: functional.cross_entropy(x, [0, 3]), tl.IndexError, "class 3 is out of range for 3 classes"),
        (lambda x: functional.cross_entropy(x, [0, -1]), tl.IndexError, "class -1"),
        (lambda x: functional.cross_entropy(x, [0.0, 1.0]), tl.ShapeError, "or integer classes"),
        (lambda x: functional.nll_loss(x, [0, -1]), tl.IndexError, "index -1"),
        (lambda x: functional.binary_cross_entropy(x + 2, x), tl.ArgumentError, "from 0 to 1"),
        (lambda x: functional.pad(x, (1, 1, 1)), tl.ShapeError, "pad: expected two widths for each"),
        (lambda x: functional.pad(x, (1,) * 6), tl.ShapeError, "pad: expected two widths for each"),
        (lambda x: functional.pad(x, (-2, -2)), tl.ShapeError, "pad: cannot crop"),
        (lambda x: functional.pad(x, (1, 1), "edge"), tl.ArgumentError, "pad: expected the mode"),
        (lambda x: functional.pad(x, (-1, 1), "reflect"), tl.ArgumentError, "negative width"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call(tl.zeros((2, 3)))
