"""Modules as Python objects, and the layers' values against NumPy. tests/nn has their gradients."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tenslet as tl
from tenslet import nn


@pytest.fixture(autouse=True)
def _seeded():
    tl.manual_seed(0)


def array(tensor):
    return np.array(tensor.detach())


def normal(*shape):
    return tl.randn(*shape, dtype=tl.float64)


def names(pairs):
    return [name for name, _ in pairs]


def randomized(module):
    """The module in float64 with no parameter left at 0 or 1, and its weights as arrays."""
    for parameter in module.double().parameters():
        nn.init.uniform_(parameter, -1, 1)
    return module, {key: array(value) for key, value in module.state_dict().items()}


class Scale(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = nn.Parameter(tl.asarray(factor))

    def forward(self, x):
        return x * self.factor


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv1d(2, 3, 2), nn.BatchNorm1d(3), nn.ReLU(inplace=True), Scale(2.0))
        self.register_buffer("offset", tl.ones(3))
        self.register_buffer("cache", tl.ones(1), persistent=False)
        self.gain = nn.Parameter(tl.ones(3))
        self.activation = tl.relu
        self.first, self.second = nn.Linear(3, 3, bias=False), nn.Linear(3, 3, bias=False)
        self.second.weight = self.first.weight

    def forward(self, x):
        return self.second(self.activation(self.first(self.body(x).mean(axis=2) * self.gain + self.offset)))


def test_attributes_are_registered():
    net = Net()
    body = ["body.0.weight", "body.0.bias", "body.1.weight", "body.1.bias"]
    statistics = ["body.1.running_mean", "body.1.running_var", "body.1.num_batches_tracked"]
    assert names(net.named_parameters()) == ["gain", *body, "body.3.factor", "first.weight"]
    assert names(net.named_buffers()) == ["offset", "cache", *statistics]
    tied = ["first.weight", "second.weight"]
    assert list(net.state_dict()) == ["gain", "offset", *body, *statistics, "body.3.factor", *tied]
    assert names(net.named_modules()) == ["", "body", "body.0", "body.1", "body.2", "body.3", "first", "second"]
    assert names(net.named_parameters("net", recurse=False)) == ["net.gain"]
    assert next(net.parameters()) is net.gain
    assert net.parameters()[1] is net.body[0].weight is net.get_parameter("body.0.weight")
    assert net.get_submodule("body.3") is net.body[-1]
    net(tl.randn(4, 2, 5)).backward()
    assert all(parameter.grad is not None for parameter in net.parameters())
    net.zero_grad()
    assert all(parameter.grad is None for parameter in net.parameters())

    net.body, net.offset = None, tl.zeros(3)
    del net.gain, net.first
    assert {key: value.shape for key, value in net.state_dict().items()} == {"offset": (3,), "second.weight": (3, 3)}
    assert net.state_dict()["offset"].shares_storage(net.offset)


def test_assignments_reach_the_layer():
    layer, x = nn.Linear(2, 2), tl.asarray([1.0, 2.0])
    layer.weight, layer.bias = nn.Parameter(tl.eye(2)), None
    assert layer(x).tolist() == [1, 2]
    source = tl.ones(2, requires_grad=True)
    del layer.bias
    layer.bias = 3 * source
    layer(x).backward()
    assert (source.grad.tolist(), list(layer.state_dict())) == ([3, 3], ["weight"])

    dropout, norm = nn.Dropout(), nn.BatchNorm1d(1)
    dropout.p, norm.momentum = 1, 1.0
    norm(tl.asarray([[1.0], [3.0]]))
    assert (dropout(x).tolist(), norm.running_mean.tolist()) == ([0, 0], [2])
    assert copy.deepcopy(dropout)(x).tolist() == [0, 0]
    assert dropout.eval()(x).tolist() == [1, 2]
    convolution = nn.Conv2d(1, 1, 1)
    convolution.stride = (2, 2)
    assert convolution(tl.ones((1, 4, 6))).shape == (1, 2, 3)
    with pytest.raises(tl.DTypeError, match="expected a Parameter or None for 'weight', got Tensor"):
        layer.weight = tl.eye(2)
    with pytest.raises(tl.ArgumentError, match="that it holds"):
        layer.parent = nn.Sequential(layer)
    assert not hasattr(layer, "parent")


def test_a_built_in_layer_calls_the_children_that_replace_its_own():
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    layer = nn.TransformerEncoderLayer(4, 2, 8, dropout=0, activation=lambda x: 3 * tl.relu(x))
    plain = nn.TransformerEncoderLayer(4, 2, 8, dropout=0)
    layer.linear1, layer.dropout = Doubled(4, 8), Scale(0.5)
    layer.self_attn = nn.MultiheadAttention(4, 2)
    plain.load_state_dict(layer.state_dict(), strict=False)
    with tl.no_grad():
        plain.linear2.weight *= 3
    x = tl.randn(3, 2, 4)
    clone = copy.deepcopy(layer)
    assert_allclose(array(layer(x)), array(plain(x)), atol=1e-5)
    del layer
    gc.collect()
    assert_allclose(array(clone(x)), array(plain(x)), atol=1e-5)


def test_children_live_with_their_parent_and_cycles_are_collected():
    net = nn.Sequential(Scale(2.0), nn.TransformerEncoderLayer(2, 1, 2, activation=Scale(1.0)))
    net[0].note = "kept"
    net[1].activation.owners = [net, net[1].forward]
    gc.collect()
    assert (net[0].note, net(tl.ones((3, 2))).shape) == ("kept", (3, 2))
    memory = np.ones(2, np.float32)
    net[1].norm1.weight = nn.Parameter(memory)
    assert copy.deepcopy(net[1].activation).owners[0](tl.ones((3, 2))).shape == (3, 2)
    references = [weakref.ref(value) for value in (net, net[1].activation, net[1].linear1.weight, memory)]
    del net, memory
    gc.collect()
    assert [reference() for reference in references] == [None] * 4


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_is_separate_keeps_ties_and_draws_nothing(duplicate):
    net, x = Net().double().eval(), normal(4, 2, 5)
    net.gain.requires_grad = False
    tl.manual_seed(1)
    other = duplicate(net)
    drawn = tl.rand(()).item()
    tl.manual_seed(1)
    assert drawn == tl.rand(()).item()
    assert_array_equal(array(other(x)), array(net(x)))
    assert list(other.state_dict()) == list(net.state_dict())
    assert other.first.weight is other.second.weight
    assert (other.gain.requires_grad, other.body[1].training) == (False, False)
    assert other.body[0].weight.strides == net.body[0].weight.strides == (1, 3, 6)
    assert not any(value.shares_storage(net.state_dict()[key]) for key, value in other.state_dict().items())


def test_loading_and_converting():
    net, source = Net(), Net()
    weight = net.first.weight
    net.load_state_dict({key: array(value) for key, value in source.double().state_dict().items()})
    assert net.first.weight is weight
    assert_array_equal(array(weight), array(source.first.weight))
    assert source.first.weight is source.second.weight
    assert (source.offset.dtype, source.body[1].num_batches_tracked.dtype) == (tl.float64, tl.int64)
    assert nn.Linear(1, 1).load_state_dict({"bias": [1.0], "other": [1.0]}, strict=False) == (["weight"], ["other"])
    for check in (net.load_state_dict, net.check_state_dict):
        with pytest.raises(tl.ArgumentError, match=r"(?s)missing: offset, .*second.weight.*unexpected: x.*gain \("):
            check({"gain": tl.ones(2), "x": tl.ones(1)})


def test_containers():
    first, second, third = nn.ReLU(), nn.Linear(1, 1), nn.Tanh()
    modules = nn.ModuleList([first]).append(second).insert(1, third)
    assert (list(modules), list(modules.state_dict())) == ([first, third, second], ["2.weight", "2.bias"])
    del modules[0]
    assert (list(modules[1:]), list(modules.state_dict())) == ([second], ["1.weight", "1.bias"])
    assert list(nn.Sequential(first, second)[1:].append(third)) == [second, third]
    net = nn.Sequential({"fc": second, "inner": nn.Sequential(nn.LeakyReLU(0.2))})
    assert repr(net).splitlines() == [
        "Sequential(",
        "  (fc): Linear(in_features=1, out_features=1, bias=True)",
        "  (inner): Sequential(",
        "    (0): LeakyReLU(negative_slope=0.2)",
        "  )",
        ")",
    ]
    with pytest.raises(IndexError, match="index 2 is out of range"):
        net[2]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def correlated(x, w, widths, mode):
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, [(0, 0), (0, 0), widths], mode), w["weight"].shape[2], 2
    )
    return np.einsum("nclk,ock->nol", windows, w["weight"]) + w["bias"][:, None]


def per_channel(x, w):
    return x * w["weight"][:, None] + w["bias"][:, None]


# Each is given an input of shape (2, 4, 6).
VALUES = [
    (lambda: nn.Linear(6, 3), lambda x, w: x @ w["weight"].T + w["bias"]),
    (lambda: nn.Flatten(0, -2), lambda x, w: x.reshape(8, 6)),
    (lambda: nn.Softplus(2, 1), lambda x, w: np.where(2 * x > 1, x, np.log1p(np.exp(2 * x)) / 2)),
    (lambda: nn.Softmax(1), lambda x, w: softmax(x, 1)),
    (lambda: nn.LogSoftmax(0), lambda x, w: np.log(softmax(x, 0))),
    (lambda: nn.PReLU(4), lambda x, w: np.where(x > 0, x, x * w["weight"][:, None])),
    (lambda: nn.ELU(2), lambda x, w: np.where(x > 0, x, 2 * np.expm1(x))),
    (lambda: nn.Conv1d(4, 3, 3, padding=2), lambda x, w: correlated(x, w, (2, 2), "constant")),
    (lambda: nn.Conv1d(4, 3, 3, padding=2, padding_mode="reflect"), lambda x, w: correlated(x, w, (2, 2), "reflect")),
    (lambda: nn.Conv1d(4, 3, 3, padding=1, padding_mode="replicate"), lambda x, w: correlated(x, w, (1, 1), "edge")),
    (
        lambda: nn.Conv1d(4, 3, 4, padding="same", padding_mode="circular"),
        lambda x, w: correlated(x, w, (1, 2), "wrap"),
    ),
    (
        lambda: nn.ConvTranspose1d(4, 3, 2, stride=2, bias=False),
        lambda x, w: np.einsum("ncl,cok->nolk", x, w["weight"]).reshape(2, 3, 12),
    ),
    (lambda: nn.BatchNorm1d(4), lambda x, w: per_channel(standardized(x, (0, 2)), w)),
    (lambda: nn.BatchNorm1d(4).eval(), lambda x, w: per_channel(x / np.sqrt(1 + 1e-5), w)),
    (lambda: nn.BatchNorm1d(4, affine=False, track_running_stats=False).eval(), lambda x, w: standardized(x, (0, 2))),
    (lambda: nn.InstanceNorm2d(2), lambda x, w: standardized(x, (1, 2))),
    (lambda: nn.GroupNorm(1, 4), lambda x, w: per_channel(standardized(x, (1, 2)), w)),
    (lambda: nn.LayerNorm((4, 6)), lambda x, w: standardized(x, (1, 2)) * w["weight"] + w["bias"]),
    (lambda: nn.RMSNorm(6, eps=0.5), lambda x, w: x / np.sqrt((x * x).mean(2, keepdims=True) + 0.5) * w["weight"]),
    (lambda: nn.MaxPool1d(3), lambda x, w: x.reshape(2, 4, 2, 3).max(3)),
    (lambda: nn.AvgPool2d((1, 2)), lambda x, w: x.reshape(2, 4, 3, 2).mean(3)),
    (lambda: nn.AdaptiveAvgPool2d((None, 1)), lambda x, w: x.mean(2, keepdims=True)),
    (lambda: nn.Upsample(scale_factor=2), lambda x, w: x.repeat(2, 2)),
]


@pytest.mark.parametrize(("make", "expected"), VALUES)
def test_values(make, expected):
    (layer, weights), x = randomized(make()), normal(2, 4, 6)
    assert_allclose(array(layer(x)), expected(array(x), weights), atol=1e-12)


def test_embedding_and_loss():
    layer = nn.Embedding(4, 3, padding_idx=-1)
    logits = layer(tl.asarray([2, 3]))
    assert_array_equal(array(logits), [array(layer.weight)[2], [0, 0, 0]])
    loss = nn.CrossEntropyLoss(tl.asarray([2.0, 1.0, 1.0]), reduction="sum")(logits, tl.asarray([0, 1]))
    assert loss.item() == pytest.approx(-2 * np.log(softmax(array(logits)))[0, 0] + np.log(3))
    loss.backward()
    assert array(layer.weight.grad).any(axis=1).tolist() == [False, False, True, False]


def test_batch_norm_without_momentum_averages_the_batches():
    layer, batches = nn.BatchNorm1d(2, momentum=None, dtype=tl.float64), normal(3, 5, 2)
    for batch in batches:
        layer(batch)
    with pytest.raises(tl.ShapeError):
        layer(normal(1, 2))
    assert layer.num_batches_tracked.item() == 3
    assert_allclose(array(layer.running_mean), array(batches).mean((0, 1)))
    assert_allclose(array(layer.running_var), array(batches).var(1, ddof=1).mean(0))


def recur(weights, suffix, sequence, h, c):
    """One direction of one layer, which is a GRU's if there are no cells."""
    outputs = []
    for x in sequence:
        fed = x @ weights["weight_ih" + suffix].T + weights["bias_ih" + suffix]
        kept = h @ weights["weight_hh" + suffix].T + weights["bias_hh" + suffix]
        if c is None:
            reset, update, _ = np.split(sigmoid(fed + kept), 3, -1)
            h = (1 - update) * np.tanh(np.split(fed, 3, -1)[2] + reset * np.split(kept, 3, -1)[2]) + update * h
        else:
            i, f, g, o = np.split(fed + kept, 4, -1)
            c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
            h = sigmoid(o) * np.tanh(c)
        outputs.append(h)
    return np.stack(outputs), h, c


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("form", ["time first", "batch first", "one sequence"])
def test_recurrent_layers(kind, form):
    layer, weights = randomized(kind(3, 2, num_layers=2, bidirectional=True, batch_first=form != "time first"))
    batch = () if form == "one sequence" else (5,)
    x, h, c = normal(4, *batch, 3), normal(4, *batch, 2), normal(4, *batch, 2)
    sequence, last = array(x), []
    for depth in range(2):
        outputs = []
        for index, suffix, step in [(2 * depth, "", 1), (2 * depth + 1, "_reverse", -1)]:
            cells = array(c[index]) if kind is nn.LSTM else None
            output, *state = recur(weights, f"_l{depth}{suffix}", sequence[::step], array(h[index]), cells)
            outputs.append(output[::step])
            last.append(state)
        sequence = np.concatenate(outputs, -1)
    axis = int(form == "batch first")
    output, state = layer(x.swap_axes(0, axis), (h, c) if kind is nn.LSTM else h)
    assert_allclose(array(output).swapaxes(0, axis), sequence, atol=1e-12)
    for part, got in enumerate(state if kind is nn.LSTM else [state]):
        assert_allclose(array(got), [each[part] for each in last], atol=1e-12)


def attended(weights, query, key, hidden, prefix=""):
    """Attention with two heads, batch first."""
    parts = zip(
        np.split(weights[prefix + "in_proj_weight"], 3), np.split(weights[prefix + "in_proj_bias"], 3), strict=True
    )
    q, k, v = ((x @ w.T + b).reshape(*x.shape[:2], 2, -1) for x, (w, b) in zip((query, key, key), parts, strict=True))
    shares = softmax(np.where(hidden, -np.inf, np.einsum("nlhe,nshe->nhls", q, k) / np.sqrt(q.shape[-1])))
    mixed = np.einsum("nhls,nshe->nlhe", shares, v).reshape(query.shape)
    return mixed @ weights[prefix + "out_proj.weight"].T + weights[prefix + "out_proj.bias"], shares


@pytest.mark.parametrize("need_weights", [True, False])
@pytest.mark.parametrize("batch_first", [True, False])
def test_attention(need_weights, batch_first):
    layer, weights = randomized(nn.MultiheadAttention(6, 2, batch_first=batch_first))
    query, key = normal(2, 3, 6), normal(2, 4, 6)
    padding = np.array([[0, 1, 0, 0], [0, 0, 1, 1]], bool)
    expected, shares = attended(weights, array(query), array(key), padding[:, None, None] | ~np.tri(3, 4, dtype=bool))
    axis = 0 if batch_first else 1
    query, key = query.swap_axes(0, axis), key.swap_axes(0, axis)
    output, shown = layer(query, key, key, tl.asarray(padding), need_weights, is_causal=True)
    assert_allclose(array(output).swapaxes(0, axis), expected, atol=1e-12)
    if need_weights:
        assert_allclose(array(shown), shares.mean(1), atol=1e-12)
    else:
        assert shown is None
    blind, _ = layer(query, key, key, tl.ones((2, 4), dtype=tl.bool), need_weights)
    blind.backward()
    assert_array_equal(array(blind), np.broadcast_to(weights["out_proj.bias"], blind.shape))
    assert not array(layer.in_proj_weight.grad).any()


@pytest.mark.parametrize("norm_first", [True, False])
def test_encoder(norm_first):
    layer = nn.TransformerEncoderLayer(6, 2, 5, batch_first=True, norm_first=norm_first)
    (encoder, w), src = randomized(nn.TransformerEncoder(layer, 2).eval()), normal(2, 3, 6)
    hidden = ~np.tri(3, dtype=bool)

    def linear(name, x):
        return x @ w[name + ".weight"].T + w[name + ".bias"]

    def norm(name, x):
        return standardized(x, -1) * w[name + ".weight"] + w[name + ".bias"]

    x = array(src)
    for at in ("layers.0.", "layers.1."):
        for name in ("norm1", "norm2"):
            y = norm(at + name, x) if norm_first else x
            if name == "norm1":
                x = x + attended(w, y, y, hidden, at + "self_attn.")[0]
            else:
                x = x + linear(at + "linear2", np.maximum(linear(at + "linear1", y), 0))
            x = x if norm_first else norm(at + name, x)
    assert_allclose(array(encoder(src, tl.asarray(np.where(hidden, -np.inf, 0)))), x, atol=1e-12)


@pytest.mark.parametrize(
    ("make", "deviation"),
    [
        (lambda: nn.Linear(100, 200).weight, np.sqrt(1 / 300)),
        (lambda: nn.Conv2d(40, 100, 3, groups=2).weight, np.sqrt(1 / 540)),
        (lambda: nn.ConvTranspose1d(200, 20, 5).weight, np.sqrt(1 / 300)),
        (lambda: nn.Embedding(100, 200).weight, 1),
        (lambda: nn.LSTM(100, 50).weight_ih_l0, np.sqrt(1 / 150)),
        (lambda: nn.MultiheadAttention(100, 2).in_proj_weight, np.sqrt(2 / 400)),
        (lambda: nn.init.xavier_uniform_(tl.empty((50, 100, 4)), gain=2), 2 * np.sqrt(2 / 600)),
        (lambda: nn.init.xavier_normal_(tl.empty((100, 200))), np.sqrt(2 / 300)),
        (lambda: nn.init.kaiming_uniform_(tl.empty((50, 100, 4)), a=1), np.sqrt(1 / 400)),
        (lambda: nn.init.kaiming_normal_(tl.empty((50, 100, 4)), mode="fan_out", nonlinearity="relu"), 0.1),
    ],
)
def test_first_values(make, deviation):
    # With 18,000 values or more, this is 5 standard errors.
    assert np.sqrt(np.mean(array(make()) ** 2)) == pytest.approx(deviation, rel=0.027)


@pytest.mark.parametrize(
    ("make", "fingerprint"),
    [
        ("Linear(3, 2)", -1.10456983),
        ("Embedding(4, 3, 1)", 4.78946006),
        ("Conv2d(4, 2, (2, 3), groups=2)", 0.19420732),
        ("ConvTranspose1d(2, 4, 3, dtype='float16')", -1.01503845),
        ("LSTM(2, 3, 2, bidirectional=True, proj_size=2)", -2.68536355),
        ("GRU(2, 3, dtype='float64')", 1.34195447),
        ("MultiheadAttention(4, 2, add_bias_kv=True, kdim=3)", 1.42717801),
        ("TransformerEncoderLayer(4, 2, 3)", 7.83881781),
    ],
)
def test_a_seed_gives_the_weights_of_the_cpp_layers(make, fingerprint):
    # The numbers come from the first release's C++ layers. tests/nn/module_test.cpp holds today's to the same.
    tl.manual_seed(5)
    tensors = (*eval(f"nn.{make}").state_dict().values(), tl.rand(1))
    values = np.concatenate([array(tensor).astype("float64").ravel() for tensor in tensors])
    assert values @ np.cos(np.arange(values.size)) == pytest.approx(fingerprint, abs=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Linear(4, 2),
        lambda: nn.Conv1d(4, 2, 1),
        lambda: nn.ConvTranspose1d(4, 2, 1),
        lambda: nn.BatchNorm1d(4),
        lambda: nn.LayerNorm(4),
        lambda: nn.PReLU(),
        lambda: nn.LSTM(4, 2),
        lambda: nn.GRU(4, 2),
        lambda: nn.TransformerEncoderLayer(4, 2, 4),
    ],
)
def test_dtypes_and_empty_batches(make):
    with pytest.raises(tl.DTypeError, match=r"float32.*float64|float64.*float32"):
        make()(normal(3, 4, 4))
    layer = make().half()
    for shape in [(3, 4, 4), (3, 0, 4) if isinstance(layer, nn.LSTM | nn.GRU) else (0, 4, 4)]:
        result = layer(tl.randn(*shape, dtype=tl.float16))
        output = result[0] if isinstance(result, tuple) else result
        output.backward()
        assert (output.dtype, output.shape[0]) == (tl.float16, shape[0])


def attend(*shapes, **options):
    return nn.MultiheadAttention(4, 2)(*map(tl.ones, shapes), **options)


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda: nn.Linear(-1, 2), tl.ShapeError, "Linear: expected in_features"),
        (lambda: nn.Linear(2.5, 2), tl.DTypeError, "Linear: .* in_features=2.5"),
        (lambda: nn.Linear(2, 2, dtype=tl.int32), tl.DTypeError, "Linear: expected a floating dtype"),
        (lambda: nn.Linear(2, 2).to("cuda"), tl.ArgumentError, "expected the device"),
        (lambda: nn.Embedding(2, 2, max_norm=1), TypeError, "max_norm"),
        (lambda: nn.Embedding(2, 2, 2), tl.IndexError, "Embedding: padding_idx"),
        (lambda: nn.Dropout(1.5), tl.ArgumentError, "Dropout: expected p from 0 to 1"),
        (lambda: nn.Flatten(1, 0)(tl.ones((2, 2))), tl.IndexError, "flatten: expected start_axis"),
        (lambda: nn.Softmax()(tl.ones((2, 2, 2))), tl.ArgumentError, "Softmax: expected an axis"),
        (lambda: nn.Conv2d(3, 4, 1, groups=2), tl.ShapeError, "Conv2d: expected channels that divide"),
        (lambda: nn.Conv2d(1, 1, (1, 1, 1)), tl.ShapeError, "Conv2d: expected one kernel_size or 2"),
        (lambda: nn.Conv1d(1, 1, 3, 2, "same"), tl.ShapeError, "Conv1d: expected a stride of 1"),
        (lambda: nn.Conv1d(1, 1, 3, padding_mode="edge"), tl.ArgumentError, "Conv1d: expected the padding_mode"),
        (lambda: nn.ConvTranspose1d(1, 1, 3, padding_mode="reflect"), tl.ArgumentError, "expected the padding_mode"),
        (lambda: nn.ConvTranspose1d(1, 1, 3, 2)(tl.ones((1, 2)), [7]), tl.ShapeError, "output_size from 5 to 6"),
        (lambda: nn.BatchNorm2d(2)(tl.ones((2, 2))), tl.ShapeError, "BatchNorm2d: expected 4 axes"),
        (lambda: nn.InstanceNorm1d(2)(tl.ones((3, 2))), tl.ShapeError, "InstanceNorm1d: expected 2 channels"),
        (lambda: nn.GroupNorm(2, 3), tl.ShapeError, "GroupNorm: expected channels that divide"),
        (lambda: nn.LSTM(2, 2)(tl.ones((0, 1, 2))), tl.ShapeError, "LSTM: expected at least one step"),
        (lambda: nn.LSTM(2, 2)(tl.ones((1, 2)), tl.ones((1, 2))), tl.DTypeError, "LSTM: expected a pair"),
        (lambda: nn.GRU(2, 2)(tl.ones((1, 3, 2)), tl.ones((1, 1, 2))), tl.ShapeError, r"GRU: .* shape \[1, 3, 2\]"),
        (lambda: nn.MultiheadAttention(5, 2), tl.ShapeError, "divides into 2 heads"),
        (lambda: attend((3, 2, 4), (3, 1, 4), (3, 1, 4)), tl.ShapeError, "expected one batch size"),
        (lambda: attend((3, 4), (2, 4), (2, 4), attn_mask=tl.ones((1, 2))), tl.ShapeError, "expected an attn_mask"),
        (lambda: attend((3, 4), (2, 4), (2, 4), key_padding_mask=tl.arange(2)), tl.DTypeError, "bool or floating"),
        (lambda: nn.TransformerEncoderLayer(2, 1, activation="tanh"), tl.ArgumentError, "expected the activation"),
        (lambda: nn.Sequential(tl.relu), tl.DTypeError, "Sequential: expected modules"),
        (lambda: nn.Module()(1), NotImplementedError, "Module does not define it"),
    ],
)
def test_errors(call, kind, words):
    with pytest.raises(kind, match=words):
        call()
