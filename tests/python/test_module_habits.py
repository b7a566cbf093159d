"""What PyTorch's users do to modules from Python. test_torch_hooks.py compares more with PyTorch."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tenslet as tl
from tenslet import nn


@pytest.fixture(autouse=True)
def _seeded():
    tl.manual_seed(0)


def test_data_reads_and_writes_a_parameter():
    layer = nn.Linear(2, 1, bias=False)
    optimizer = tl.optim.SGD(layer.parameters(), lr=1)
    layer.weight.data = tl.asarray([[1.0, 2.0]])
    layer.weight.data *= 2
    assert (layer.weight.data.requires_grad, layer.weight.requires_grad) == (False, True)
    output = layer(tl.ones(2))
    output.backward()
    optimizer.step()
    assert (output.item(), layer.weight.tolist()) == (6, [[1, 3]])


def test_data_swaps_memory_and_leaves_the_old_to_its_holders():
    layer, x = nn.Linear(2, 1, bias=False), tl.ones(2)
    weight = nn.init.ones_(layer.weight)
    notes, row = {weight: "kept"}, weight[0]
    calls = (layer, tl.compile(layer), tl.compile(layer, frozen=True))

    def outputs():
        with tl.no_grad():
            return [call(x).item() for call in calls for _ in range(2)]

    layer(x).backward()
    assert outputs() == [2] * 6
    old = weight.data
    weight.data = tl.zeros((1, 2))
    assert (outputs(), row.tolist()) == ([0] * 6, [1, 1])
    weight.data = old
    assert (outputs(), weight.grad.tolist(), notes[layer.weight]) == ([2] * 6, [[1, 1]], "kept")
    with pytest.raises(tl.DTypeError, match="expected a floating or complex dtype"):
        weight.data = tl.arange(2)
    assert outputs() == [2] * 6


def test_an_optimizer_starts_again_for_a_parameter_of_a_new_shape():
    weight = nn.Parameter(tl.zeros(2))
    optimizer = tl.optim.SGD([weight], lr=1, momentum=0.5)
    for count in (2, 3):
        weight.data = tl.zeros(count)
        weight.sum().backward()
        optimizer.step()
        assert weight.tolist() == [-1] * count
    weight.data = np.broadcast_to(np.float32(1), 3)
    with pytest.raises(tl.ArgumentError, match="SGD"):
        optimizer.step()


@pytest.mark.parametrize("frozen_at_first", [False, True])
def test_an_optimizer_follows_a_conversion(frozen_at_first):
    layer = nn.Linear(1, 1, bias=False).requires_grad_(not frozen_at_first)
    weight = nn.init.zeros_(layer.weight)
    optimizer = tl.optim.SGD(layer.parameters(), lr=1, momentum=0.5)
    for dtype, expected in [(tl.float16, -1), (tl.float64, -2.5), (tl.float32, -4.25)]:
        layer.to(dtype).requires_grad_()
        optimizer.zero_grad()
        layer(tl.ones(1, dtype)).backward()
        optimizer.step()
        assert (layer.weight is weight, weight.dtype, weight.item()) == (True, dtype, expected)
    assert layer.double().weight.grad.dtype == optimizer.state_dict()["state.0.momentum_buffer"].dtype == tl.float64


def test_to_takes_a_device_and_leaves_the_callers_buffers():
    classes = tl.ones(2)
    loss = nn.NLLLoss(classes).to("cpu", "float64").cpu().to(classes.device)
    assert (loss.weight.dtype, classes.dtype) == (tl.float64, tl.float32)
    with pytest.raises(tl.DTypeError, match="to: expected a floating dtype"):
        loss.to(tl.int32)


def test_inplace_writes_over_the_input():
    x = tl.asarray([-1.0, 2.0])
    assert (nn.functional.relu(x).tolist(), x.tolist()) == ([0, 2], [-1, 2])
    assert nn.functional.relu(x, inplace=True) is x
    assert x.tolist() == [0, 2]
    assert nn.Dropout(1, inplace=True)(x) is x
    assert x.tolist() == [0, 0]
    with pytest.raises(tl.AutogradError):
        nn.ReLU(inplace=True)(tl.ones(2, requires_grad=True))


def test_layers_that_work_in_place_compile_and_export(tmp_path):
    net = nn.Sequential(nn.Conv1d(2, 3, 2), nn.ReLU(inplace=True), nn.Linear(3, 2), nn.SiLU(inplace=True))
    x = tl.randn(2, 2, 4)
    tl.export(net, [x], tmp_path / "net.onnx")
    with tl.no_grad():
        expected = tl.silu(net[2](tl.relu(net[0](x))))
        for call in (tl.compile(net, strict=True), tl.compile(net, frozen=True), tl.Model.load(tmp_path / "net.onnx")):
            assert_allclose(np.asarray(call(x)), np.asarray(expected), atol=1e-6)


def test_zero_grad_can_keep_zeros():
    layer = nn.Linear(2, 1)
    assert layer.bias.requires_grad_(False) is layer.bias
    layer(tl.ones(2)).backward()
    layer.zero_grad(set_to_none=False)
    assert (layer.weight.grad.tolist(), layer.bias.grad) == ([[0, 0]], None)


def test_a_layer_reads_a_subclasss_properties_and_first_values():
    class Ones(nn.Linear):
        def reset_parameters(self):
            nn.init.ones_(self.weight)

    class Negated(Ones):
        weight = property(lambda self: -self.__dict__["weight"])

    layer = Ones(2, 1, bias=False)
    assert layer(tl.ones(2)).item() == 2
    layer.__class__ = Negated
    assert layer(tl.ones(2)).item() == -2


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
    ("make", "name", "kind"),
    [
        (lambda: nn.Linear(2, 2), "weight", TypeError),
        (lambda: nn.Conv1d(2, 2, 1), "weight", TypeError),
        (lambda: nn.GRU(2, 2), "weight_hh_l0", tl.ArgumentError),
    ],
)
def test_a_weight_that_is_none_is_refused(make, name, kind):
    layer = make()
    setattr(layer, name, None)
    with pytest.raises(kind, match="weight"):
        layer(tl.ones((2, 2)))
