"""What PyTorch's users do to modules from Python: each takes effect, or is refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tenslet as tl
from tenslet import nn


@pytest.fixture(autouse=True)
def _seeded():
    tl.manual_seed(0)


def test_data_reads_and_writes_a_parameter_in_place():
    layer = nn.Linear(2, 1, bias=False)
    optimizer = tl.optim.SGD(layer.parameters(), lr=1)
    layer.weight.data = tl.asarray([[1.0, 2.0]])
    layer.weight.data *= 2
    assert (layer.weight.data.requires_grad, layer.weight.requires_grad) == (False, True)
    output = layer(tl.ones(2))
    output.backward()
    optimizer.step()
    assert (output.item(), layer.weight.tolist()) == (6, [[1, 3]])
    with pytest.raises(tl.ShapeError, match=r"data: expected shape \[1, 2\], got \[2\]"):
        layer.weight.data = tl.ones(2)
    with pytest.raises(tl.DTypeError, match="data: expected float32, got float16"):
        layer.weight.data = layer.weight.data.astype(tl.float16)


def test_zero_grad_can_keep_zeros():
    layer = nn.Linear(2, 1)
    assert layer.bias.requires_grad_(False) is layer.bias
    layer(tl.ones(2)).backward()
    layer.zero_grad(set_to_none=False)
    assert (layer.weight.grad.tolist(), layer.bias.grad) == ([[0, 0]], None)


@pytest.mark.parametrize(
    ("base", "name"), [(nn.Linear, "weight"), (nn.GroupNorm, "eps"), (nn.TransformerEncoderLayer, "linear1")]
)
def test_a_property_that_the_layer_would_not_read_is_refused(base, name):
    with pytest.raises(tl.ArgumentError, match=f"Derived: expected '{name}' not to be a property"):
        type("Derived", (base,), {name: property(lambda self: None)})(2, 2)


class DoubledAttention(nn.MultiheadAttention):
    def forward(self, *args, **kwargs):
        output, weights = super().forward(*args, **kwargs)
        return 2 * output, weights


def double_by_subclass(layer):
    replacement = DoubledAttention(4, 2)
    replacement.load_state_dict(layer.self_attn.state_dict())
    layer.self_attn = replacement


def double_attention(layer):
    forward = layer.self_attn.forward
    layer.self_attn.forward = lambda *args, **kwargs: (2 * forward(*args, **kwargs)[0], None)


def double_linear(layer):
    forward = layer.linear1.forward
    layer.linear1.forward = lambda x: 2 * forward(x)


@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize(
    ("change", "doubled"),
    [(double_by_subclass, "self_attn.out_proj"), (double_attention, "self_attn.out_proj"), (double_linear, "linear1")],
)
def test_an_encoder_layer_calls_a_replaced_forward(change, doubled, norm_first):
    layer, plain = (nn.TransformerEncoderLayer(4, 2, 8, 0, "gelu", norm_first=norm_first) for _ in range(2))
    for parameter in layer.parameters():
        nn.init.uniform_(parameter, -1, 1)
    plain.load_state_dict(layer.state_dict())
    change(layer)
    for parameter in plain.get_submodule(doubled).parameters():
        parameter.data *= 2
    arguments = (tl.randn(3, 2, 4), tl.randn(3, 3), tl.asarray([[False, False, True], [False, True, False]]), True)
    with tl.no_grad():
        assert_allclose(np.asarray(layer(*arguments)), np.asarray(plain(*arguments)), atol=1e-5)


def test_loading_goes_without_a_count_of_batches_and_takes_integer_masks():
    net = nn.Sequential(nn.BatchNorm1d(2))
    net.register_buffer("mask", tl.zeros(2, dtype=tl.bool))
    state = net.state_dict() | {"mask": np.array([2, 0], np.uint8), "0.bias": tl.ones(2)}
    del state["0.num_batches_tracked"]
    assert net.load_state_dict(state) == ([], [])
    assert (net.mask.tolist(), net[0].bias.tolist(), net[0].num_batches_tracked.item()) == ([True, False], [1, 1], 0)


@pytest.mark.parametrize(
    ("make", "path"),
    [
        (lambda: nn.Linear(2, 2), "weight"),
        (lambda: nn.Conv1d(2, 2, 1), "weight"),
        (lambda: nn.PReLU(), "weight"),
        (lambda: nn.GRU(2, 2), "weight_hh_l0"),
        (lambda: nn.TransformerEncoderLayer(2, 1, 2), "linear2.weight"),
    ],
)
def test_a_weight_that_is_none_is_named(make, path):
    layer = make()
    owner, _, name = path.rpartition(".")
    setattr(layer.get_submodule(owner), name, None)
    with pytest.raises(tl.ArgumentError, match=f"{type(layer).__name__}: expected a tensor for '{path}', got None"):
        layer(tl.ones((2, 2)))
