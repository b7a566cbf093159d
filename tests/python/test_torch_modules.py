"""Every module against PyTorch's: keys, first values, and outputs and gradients from the same weights."""

import inspect

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import tenslet as tl

random = np.random.default_rng(0)


def normal(*shape):
    return random.normal(size=shape)


def mask(*shape):
    """True at random, but never for the first key."""
    return (random.random(shape) < 0.4) & (np.arange(shape[-1]) > 0)


def additive(*shape):
    return np.where(mask(*shape), -np.inf, normal(*shape))


def case(make, *inputs, **keywords):
    """A layer as text, and its arguments. A tuple of integers stands for random values of that shape."""
    inputs = [normal(*value) if isinstance(value, tuple) and isinstance(value[0], int) else value for value in inputs]
    return pytest.param(make, inputs, keywords, id=make)


SPATIAL = {1: (2, 4, 9), 2: (2, 4, 7, 8), 3: (2, 4, 5, 6, 7)}
RANKED = [
    "Conv{}d(4, 6, 3)",
    "Conv{}d(4, 6, 2, 2, 1, 2, 2, False)",
    "Conv{}d(4, 3, 3, padding='same', dilation=2)",
    "Conv{}d(4, 3, 4, padding='same', padding_mode='reflect')",
    "Conv{}d(4, 3, 3, stride=2, padding=2, padding_mode='circular')",
    "Conv{}d(4, 4, 3, padding=1, groups=4, padding_mode='replicate')",
    "ConvTranspose{}d(4, 3, 3)",
    "ConvTranspose{}d(4, 6, 3, 2, 1, 1, 2, False, 2)",
    "BatchNorm{}d(4)",
    "BatchNorm{}d(4, 0.01, None, False)",
    "BatchNorm{}d(4, track_running_stats=False)",
    "InstanceNorm{}d(4)",
    "InstanceNorm{}d(4, 0.01, 0.3, True, True)",
    "MaxPool{}d(2)",
    "MaxPool{}d(3, 2, 1, 2, True, True)",
    "AvgPool{}d(2)",
    "AvgPool{}d(3, 2, 1, True, False)",
    "AdaptiveMaxPool{}d(3, True)",
    "AdaptiveAvgPool{}d(3)",
]
POINTWISE = [
    *(
        "Identity(1, a=2)",
        "ReLU(False)",
        "ReLU6()",
        "LeakyReLU()",
        "LeakyReLU(0.3)",
        "ELU(2.0)",
        "GELU()",
        "GELU('tanh')",
    ),
    *("SiLU()", "Sigmoid()", "Tanh()", "Softplus()", "Softplus(2.0, 1.0)", "Softmax(1)", "LogSoftmax(-1)"),
    *("Hardswish()", "Hardsigmoid()", "PReLU()", "PReLU(4, 0.1)", "Flatten()", "Flatten(0, 1)", "Dropout(0.0)"),
    *("Linear(9, 5)", "Linear(9, 5, False)", "LayerNorm(9)", "LayerNorm((4, 9), 0.1, True, False)"),
    *("LayerNorm(9, elementwise_affine=False)", "GroupNorm(2, 4)", "GroupNorm(4, 4, 0.1, False)", "RMSNorm(9)"),
    *("RMSNorm([4, 9], 0.1)", "Upsample(scale_factor=2)", "Upsample(5, None, 'linear', True)"),
    *("Conv2d(2, 3, (1, 3), padding='valid')", "InstanceNorm2d(2, affine=True)"),
    "Sequential(nn.Conv1d(4, 2, 3), nn.Sequential(nn.BatchNorm1d(2), nn.ReLU()), nn.Flatten(), nn.Linear(14, 3))",
]
SELF = normal(5, 2, 8)
CAUSAL = ~np.tri(5, dtype=bool)
PROBABILITIES = random.random((2, 6, 4))
WEIGHTS = np.array([0.5, 1.0, 2.0, 3.0])
CASES = [
    *(case(text.format(rank), shape) for text in RANKED for rank, shape in SPATIAL.items()),
    *(case(text, 3 * normal(2, 4, 9)) for text in POINTWISE),
    case("BatchNorm1d(4)", (5, 4)),
    case("ConvTranspose2d(4, 3, 3, 3)", (2, 4, 2, 2), output_size=[7, 8]),
    case("Embedding(6, 3, -2)", np.array([[4, 0], [5, 0]])),
    case("LSTM(3, 4)", (5, 2, 3)),
    case("LSTM(3, 4, 2, False, True, 0.0, True)", (2, 5, 3), (normal(4, 2, 4), normal(4, 2, 4))),
    case("LSTM(3, 4, 2, bidirectional=True, proj_size=2)", (5, 3), (normal(4, 2), normal(4, 4))),
    case("LSTM(3, 4, 2, dropout=1.0)", (5, 2, 3)),
    case("GRU(3, 4, bias=False)", (5, 2, 3)),
    case("GRU(3, 4, 3, True, True, 0.0, True)", (2, 5, 3), (6, 2, 4)),
    case("GRU(3, 4, batch_first=True)", (5, 3), (1, 4)),
    *(
        case(text, *inputs, need_weights=need_weights, **keywords)
        for need_weights in (True, False)
        for text, inputs, keywords in [
            ("MultiheadAttention(8, 2)", [SELF] * 3, {}),
            ("MultiheadAttention(8, 2, bias=False)", [SELF] * 3, {"attn_mask": CAUSAL, "is_causal": True}),
            ("MultiheadAttention(8, 4)", [(3, 8), (5, 8), (5, 8)], {"key_padding_mask": mask(5)}),
            ("MultiheadAttention(8, 4)", [(3, 8), (5, 8), (5, 8)], {"attn_mask": additive(4, 3, 5)}),
            (
                "MultiheadAttention(8, 2, kdim=3, vdim=5, batch_first=True)",
                [(2, 3, 8), (2, 5, 3), (2, 5, 5)],
                {"attn_mask": mask(4, 3, 5), "key_padding_mask": mask(2, 5), "average_attn_weights": False},
            ),
            (
                "MultiheadAttention(8, 2, 0.0, True, True, True)",
                [(3, 2, 8), SELF, SELF],
                {"attn_mask": additive(3, 5), "key_padding_mask": additive(2, 5)},
            ),
        ]
    ),
    case("TransformerEncoderLayer(8, 2, 6, 0.0)", SELF, mask(5, 5), mask(2, 5)),
    case("TransformerEncoderLayer(8, 2, 6, 0.0, 'gelu', 0.01, True, True, False)", (2, 5, 8), CAUSAL, is_causal=True),
    case("TransformerEncoderLayer(8, 2, 6, 0.0, nn.functional.silu)", (5, 8)),
    case("TransformerEncoderLayer(8, 2, 6, 0.0, nn.PReLU())", SELF),
    case("TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 6, 0.0), 2, nn.LayerNorm(8), False)", SELF, CAUSAL),
    case("MSELoss()", (6, 4), (6, 4)),
    case("L1Loss(reduction='sum')", (6, 4), (6, 4)),
    case("HuberLoss('none', 0.5)", (6, 4), (6, 4)),
    case("CrossEntropyLoss(weights, ignore_index=1, label_smoothing=0.25)", (6, 4), np.array([0, 1, 3, 3, 2, 0])),
    case("NLLLoss(weights)", (6, 4), np.array([0, 1, 3, 3, 2, 0])),
    case("BCELoss(weights)", *PROBABILITIES),
    case("BCEWithLogitsLoss(pos_weight=weights)", (6, 4), PROBABILITIES[0]),
]


def built(library, text):
    return eval("nn." + text, {"nn": library.nn, "weights": library.asarray(WEIGHTS.copy())})


def flattened(value):
    return [leaf for part in value for leaf in flattened(part)] if isinstance(value, tuple) else [value]


def run(library, module, inputs, keywords):
    """The outputs, the gradients of the inputs and the parameters, and the state afterwards."""
    tensors = {}

    def convert(value):
        if isinstance(value, tuple):
            return tuple(map(convert, value))
        if not isinstance(value, np.ndarray):
            return value
        if id(value) not in tensors:
            tensors[id(value)] = library.asarray(value.copy())
            tensors[id(value)].requires_grad = value.dtype == np.float64
        return tensors[id(value)]

    module.zero_grad()
    outputs = flattened(module(*map(convert, inputs), **{key: convert(value) for key, value in keywords.items()}))
    sum((output * library.sin(output)).sum() for output in outputs if output is not None).backward()
    gradients = [tensor.grad for tensor in (*tensors.values(), *module.parameters())]
    results = (*outputs, *gradients, *module.state_dict().values())
    return [None if result is None else np.array(np.asarray(result.detach())) for result in results]


@pytest.mark.parametrize(("make", "inputs", "keywords"), CASES)
def test_same_keys_outputs_and_gradients(make, inputs, keywords):
    torch.manual_seed(0)
    ours, theirs = built(tl, make).double(), built(torch, make).double()
    for parameter in theirs.parameters():
        torch.nn.init.uniform_(parameter, -1, 1)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert [name for name, _ in ours.named_parameters()] == [name for name, _ in theirs.named_parameters()]
    ours.load_state_dict({key: value.numpy() for key, value in theirs.state_dict().items()})
    # PyTorch's gradient of Hardsigmoid has 1/6 in float32.
    tolerance = 1e-7 if make == "Hardsigmoid()" else 1e-9
    for training in (True, True, False):
        got = run(tl, ours.train(training), inputs, keywords)
        expected = run(torch, theirs.train(training), inputs, keywords)
        for index, (left, right) in enumerate(zip(got, expected, strict=True)):
            assert (left is None) == (right is None), index
            if right is not None:
                assert_allclose(left, right, rtol=tolerance, atol=1e-9, strict=True, err_msg=f"result {index}")


def assert_same_distribution(ours, theirs):
    """The two-sample Kolmogorov-Smirnov test, at a level of 1e-5. A constant has to be equal."""
    ours, theirs = np.sort(ours, axis=None), np.sort(theirs, axis=None)
    points = np.concatenate([ours, theirs])
    distance = np.abs(np.searchsorted(ours, points, "right") - np.searchsorted(theirs, points, "right")).max()
    assert distance <= (0 if theirs[0] == theirs[-1] else 2.5 * np.sqrt(2 * theirs.size))


@pytest.mark.parametrize(
    "make",
    [
        *("Linear(30, 2000)", "Embedding(100, 100, 3)", "PReLU(3)", "Conv1d(8, 2000, 3, groups=2)"),
        *("Conv2d(4, 2000, 3)", "Conv3d(2, 2000, 2)", "ConvTranspose2d(8, 2000, 2, groups=2)", "BatchNorm2d(3)"),
        *("InstanceNorm1d(3, affine=True)", "GroupNorm(1, 3)", "LayerNorm(3)", "RMSNorm(3)"),
        *("LSTM(20, 400, 2, proj_size=30)", "GRU(20, 400, bidirectional=True)"),
        *("MultiheadAttention(800, 2, add_bias_kv=True, kdim=20, vdim=90)", "TransformerEncoderLayer(400, 2, 900)"),
    ],
)
def test_same_first_values(make):
    tl.manual_seed(0)
    torch.manual_seed(0)
    ours = built(tl, make).state_dict()
    for key, theirs in built(torch, make).state_dict().items():
        assert np.asarray(ours[key]).dtype == theirs.numpy().dtype
        assert_same_distribution(np.asarray(ours[key]), theirs.numpy())


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *(("uniform_", (-2, 3)), ("normal_", (1, 2)), ("constant_", (0.5,)), ("zeros_", ()), ("ones_", ())),
        *(("xavier_uniform_", (2,)), ("xavier_normal_", ()), ("kaiming_uniform_", ()), ("kaiming_normal_", (2,))),
        *(("kaiming_normal_", (0, "fan_out", kind)) for kind in ("conv2d", "sigmoid", "tanh", "relu", "selu")),
    ],
)
def test_same_initialisation(name, arguments):
    tl.manual_seed(0)
    torch.manual_seed(0)
    fills = (getattr(each.nn.init, name)(each.empty((200, 50, 3, 3)), *arguments) for each in (tl, torch))
    assert_same_distribution(*map(np.asarray, fills))


@pytest.mark.parametrize("name", [name for name in tl.nn.__all__ if name[0].isupper()])
def test_same_positions_and_defaults(name):
    def positional(library):
        parameters = inspect.signature(getattr(library.nn, name).__init__).parameters.values()
        return [(each.name, each.default) for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD]

    # PyTorch takes the recurrent layers' as *args, and has no __init__ for Parameter.
    for ours, theirs in zip(positional(tl), positional(torch), strict=False):
        assert ours[0].replace("axis", "dim") == theirs[0]
        assert ours[1] == theirs[1] or (ours[1], theirs[1]) == ("relu", torch.nn.functional.relu)
