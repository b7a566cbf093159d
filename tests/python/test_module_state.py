"""What a module saves beside its tensors, and the Models that it holds, through state dicts and checkpoints."""

import numpy as np
import onnx.parser
import pytest

import tenslet as tl
from tenslet import nn


class Counting(nn.Linear):
    def __init__(self, notes):
        super().__init__(2, 2)
        self.notes = notes

    def get_extra_state(self):
        return self.notes

    def set_extra_state(self, state):
        if state == "refused":
            raise ValueError("these notes are refused")
        self.notes = state


class Versioned(nn.Linear):
    """Its two methods take none of PyTorch's arguments."""

    def __init__(self, version):
        super().__init__(2, 2)
        self.version = version

    def state_dict(self):
        return super().state_dict() | {"version": tl.asarray(self.version)}

    def load_state_dict(self, state):
        self.version = state["version"].item()
        super().load_state_dict({key: value for key, value in state.items() if key != "version"})


def weights(module):
    return [parameter.tolist() for parameter in module.parameters()]


@pytest.mark.parametrize("through_file", [False, True])
def test_extra_state_and_a_childs_own_state_are_restored(through_file, tmp_path):
    saved = nn.Sequential(Counting({"seen": [1, 2.5], "last": None}), Counting(tl.arange(3)), Versioned(7))
    net = nn.Sequential(Counting({}), Counting(tl.arange(1)), Versioned(0))
    if through_file:
        tl.save_checkpoint(tmp_path / "run.safetensors", {"net": saved})
        tl.load_checkpoint(tmp_path / "run.safetensors", {"net": net})
    else:
        assert net.check_state_dict(saved.state_dict()) == net.load_state_dict(saved.state_dict()) == ([], [])
    assert (net[0].notes, net[1].notes.tolist(), net[2].version) == ({"seen": [1, 2.5], "last": None}, [0, 1, 2], 7)
    assert weights(net) == weights(saved)


def test_a_load_that_a_users_code_refuses_changes_nothing(tmp_path):
    saved = nn.Sequential(Counting("new"), Versioned(7), Counting("refused"))
    net = nn.Sequential(Counting("old"), Versioned(0), Counting("old"))
    before = weights(net)
    tl.save_checkpoint(tmp_path / "run.safetensors", {"net": saved})
    with pytest.raises(ValueError, match="these notes are refused"):
        tl.load_checkpoint(tmp_path / "run.safetensors", {"net": net})
    with pytest.raises(ValueError, match="these notes are refused"):
        net.load_state_dict(saved.state_dict())
    saved[2].notes = "new"
    with pytest.raises(tl.ArgumentError, match=r"(?s)unexpected: 2.other.*misshapen: 2.bias"):
        net.load_state_dict(saved.state_dict() | {"2.other": tl.ones(1), "2.bias": tl.ones(3)})
    assert (weights(net), net[0].notes, net[1].version) == (before, "old", 0)
    with pytest.raises(tl.DTypeError, match="cannot save '_extra_state'"):
        tl.save_checkpoint(tmp_path / "run.safetensors", {"net": Counting(object())})


def test_layers_with_extra_state_can_swap_weights():
    net = nn.Sequential(Counting(0), Counting(1))
    before = weights(net)
    net.load_state_dict({f"{1 - int(key[0])}{key[1:]}": value for key, value in net.state_dict().items()})
    assert (weights(net), net[0].notes) == (before[2:] + before[:2], 1)


def scaling():
    text = """<ir_version: 10, opset_import: ["" : 21]>
        net (float[2] x) => (float[2] y) <float[2] w = {2, 3}> { y = Mul(x, w) }"""
    proto = onnx.parser.parse_model(text)
    proto.graph.initializer[0].name = proto.graph.node[0].input[1] = "layer.w"
    return tl.Model.load(proto.SerializeToString())


def test_a_model_is_a_module(tmp_path):
    net, x = nn.Sequential(model := scaling(), nn.PReLU()), tl.ones(2)
    assert [name for name, _ in net.named_parameters()] == list(net.state_dict()) == ["0.layer.w", "1.weight"]
    assert net.get_parameter("0.layer.w") is model.parameters()[0]
    assert len(nn.ModuleList([model, model.with_outputs("y")]).parameters()) == 1
    optimizer = tl.optim.SGD(net.parameters(), lr=1)
    net.train()(x).sum().backward()
    optimizer.step()
    assert (net.eval()(x).tolist(), model.training, model(x=x).requires_grad) == ([1, 2], False, False)

    tl.save_checkpoint(tmp_path / "run.safetensors", {"net": net})
    other = nn.Sequential(scaling(), nn.PReLU())
    assert other(x).tolist() == [2, 3]
    tl.load_checkpoint(tmp_path / "run.safetensors", {"net": other})
    assert other(x).tolist() == [1, 2]
    tl.export(other, [x], tmp_path / "whole.onnx")
    assert tl.Model.load(tmp_path / "whole.onnx")(x).tolist() == [1, 2]


def test_a_models_weights_keep_their_memory():
    net = nn.Sequential(nn.PReLU(), model := scaling())
    (weight,) = model.parameters()
    weight.data *= 2
    with pytest.raises(tl.ArgumentError, match="data: a Model's weight keeps its memory"):
        weight.data = tl.zeros(2)
    with pytest.raises(tl.ArgumentError, match="to: a Model's weight keeps its memory"):
        net.double()
    assert net.to("cpu", tl.float32)(np.ones(2, "float32")).tolist() == [4, 6]


def test_a_checkpoint_may_lack_what_the_first_release_left_out(tmp_path):
    saved = nn.Sequential(nn.Identity(), nn.Linear(2, 2))
    tl.save_checkpoint(tmp_path / "run.safetensors", {"net": saved})
    for last in (nn.Linear(2, 2), Counting("kept")):
        net = nn.Sequential(scaling(), last)
        tl.load_checkpoint(tmp_path / "run.safetensors", {"net": net})
        assert weights(net) == [[2, 3], *weights(saved)]
    assert last.notes == "kept"
