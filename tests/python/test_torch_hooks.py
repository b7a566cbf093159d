"""Hooks, overrides and options that are set afterwards: one program, run in both libraries."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import tenslet as tl


def values(library, *shape, requires_grad=False):
    tensor = library.asarray(np.cos(np.arange(np.prod(shape), dtype="float32")).reshape(shape))
    return tensor.requires_grad_(requires_grad)


def filled(library, module):
    module.load_state_dict({key: values(library, *value.shape) for key, value in module.state_dict().items()})
    return module


def assert_same(ours, theirs):
    if isinstance(theirs, torch.Tensor):
        assert_allclose(np.asarray(ours.detach()), theirs.detach().numpy(), rtol=1e-4, atol=1e-5, strict=True)
    elif isinstance(theirs, tuple | list):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert ours == theirs


def forward_hooks(library):
    layer, x, log = filled(library, library.nn.Linear(3, 2)), values(library, 4, 3), []
    layer.register_forward_pre_hook(lambda module, args: args[0] + 1)
    layer.register_forward_pre_hook(lambda module, args, kwargs: ((args[0] * 2,), {}), prepend=True, with_kwargs=True)
    layer.register_forward_hook(lambda module, args, output: log.append(args), always_call=True)
    once = layer.register_forward_hook(lambda module, args, output: once.remove() or -output)
    with layer.register_forward_hook(lambda module, args, kwargs, output: output + 3, with_kwargs=True):
        log.append(layer(x))
    log.append(layer(x))
    with pytest.raises((RuntimeError, tl.ShapeError)):
        layer(x.T)
    return log


def backward_hooks(library):
    layer, x, log = filled(library, library.nn.Linear(3, 2)), values(library, 4, 3, requires_grad=True), []
    layer.register_full_backward_pre_hook(lambda module, outputs: (outputs[0] * 2,))
    layer.register_full_backward_hook(lambda module, inputs, outputs: log.append((inputs, outputs)) or (-inputs[0],))
    library.sin(layer(x)).sum().backward()
    return log, x.grad, layer.weight.grad


def hooks_inside_an_encoder_layer(library):
    layer, log = filled(library, library.nn.TransformerEncoderLayer(4, 2, 3, 0.0)), []
    for name in ("self_attn", "linear1", "norm2"):
        layer.get_submodule(name).register_forward_pre_hook(lambda module, args: log.append(args[0]))
    layer.norm_first, layer.activation = True, library.tanh
    return layer(values(library, 3, 2, 4)), log


def state_hooks(library):
    net, log = library.nn.Sequential(filled(library, library.nn.Linear(3, 2))), []

    def hide(module, state, prefix, metadata):
        state[prefix + "matrix"] = state.pop(prefix + "weight")

    def show(module, state, prefix, *others):
        state[prefix + "weight"] = 2 * state.pop(prefix + "matrix")

    net[0].register_state_dict_pre_hook(lambda module, prefix, keep_vars: log.append((prefix, keep_vars)))
    net[0].register_state_dict_post_hook(hide)
    net[0].register_load_state_dict_pre_hook(show)
    net.register_load_state_dict_post_hook(lambda module, keys: keys.unexpected_keys.remove("spare"))
    state = net.state_dict()
    return list(state), net.load_state_dict(state | {"spare": net[0].bias}), net[0].weight, log


def overridden_state(library):
    class Tagged(library.nn.Linear):
        def state_dict(self, *, destination=None, prefix="", keep_vars=False):
            state = super().state_dict(destination=destination, prefix=prefix, keep_vars=keep_vars)
            state[prefix + "tag"] = values(library, 1)
            return state

        def _load_from_state_dict(self, state, prefix, *others):
            self.tag = state.pop(prefix + "tag")
            super()._load_from_state_dict(state, prefix, *others)
            self.total = self.weight.sum()

        def get_extra_state(self):
            return values(library, 2)

        def set_extra_state(self, state):
            self.extra = state

    net = filled(library, library.nn.Sequential(Tagged(3, 2)))
    return list(net.state_dict()), net[0].tag, net[0].total, net[0].extra


def trained_through_conversions(library):
    layer = filled(library, library.nn.Linear(3, 2))
    optimizer = library.optim.SGD(layer.parameters(), 0.1, momentum=0.9)
    for dtype in (None, None, library.float64, None):
        optimizer.zero_grad()
        layer.weight.data = layer.weight.data * 0.5
        if dtype is not None:
            layer.to(dtype)
            # PyTorch converts the running state when it loads it.
            if library is torch:
                optimizer.load_state_dict(optimizer.state_dict())
        library.sin(layer(library.ones((4, 3), dtype=layer.weight.dtype))).sum().backward()
        optimizer.step()
    return layer.weight, layer.bias


@pytest.mark.parametrize(
    "program",
    [
        forward_hooks,
        backward_hooks,
        hooks_inside_an_encoder_layer,
        state_hooks,
        overridden_state,
        trained_through_conversions,
    ],
)
def test_same_effects(program):
    assert_same(program(tl), program(torch))


@pytest.mark.parametrize("name", ["ReLU", "ReLU6", "LeakyReLU", "ELU", "SiLU", "Hardswish", "Hardsigmoid"])
def test_in_place(name):
    def program(library):
        leaf = values(library, 3, 4, requires_grad=True)
        x = leaf * 7
        row = x[1]
        assert getattr(library.nn, name)(inplace=True)(row) is row
        (x * x).sum().backward()
        return x, leaf.grad

    assert_same(program(tl), program(torch))


@pytest.mark.parametrize(
    "make",
    [
        *(
            "Linear(6, 3)",
            "Conv1d(4, 2, 3)",
            "Conv2d(2, 2, 3)",
            "ConvTranspose1d(4, 2, 3)",
            "MaxPool1d(2)",
            "MaxPool2d(2)",
        ),
        *("AdaptiveMaxPool1d(2)", "AvgPool1d(2)", "Upsample(9)", "BatchNorm1d(4)", "BatchNorm1d(4).eval()"),
        *("InstanceNorm1d(4)", "GroupNorm(2, 4)", "LayerNorm(6)", "RMSNorm(6)", "GELU()", "PReLU()", "LeakyReLU()"),
        "TransformerEncoderLayer(6, 2, 3, 0.0)",
    ],
)
def test_a_layers_output_can_be_overwritten(make):
    def program(library):
        layer, x = eval(f"library.nn.{make}"), values(library, 2, 4, 6, requires_grad=True)
        for parameter in layer.parameters():
            parameter.data = values(library, *parameter.shape)
        library.sin(library.nn.ReLU(inplace=True)(layer(x))).sum().backward()
        return x.grad

    assert_same(program(tl), program(torch))


@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        ("Conv1d", (4, 2, 3), {"stride": (2,), "padding": (1,), "dilation": (2,)}),
        ("Conv2d", (2, 2, 3, 1, 1), {"padding_mode": "reflect", "stride": (2, 2)}),
        ("ConvTranspose1d", (4, 2, 3), {"stride": (3,), "output_padding": (1,)}),
        ("GroupNorm", (1, 4), {"num_groups": 2, "eps": 0.5}),
        ("LayerNorm", (6, 1e-5, False), {"normalized_shape": (4, 6)}),
        ("Softplus", (), {"beta": 3.0, "threshold": 1.0}),
        ("GRU", (6, 3), {"batch_first": True}),
        ("LSTM", (6, 3, 2), {"dropout": 1.0}),
        ("MaxPool1d", (2,), {"stride": 1}),
    ],
)
def test_options_that_are_set_afterwards(name, arguments, options):
    def program(library):
        layer = filled(library, getattr(library.nn, name)(*arguments))
        for option, value in options.items():
            setattr(layer, option, value)
        return layer(values(library, 2, 4, 6))

    assert_same(program(tl), program(torch))
