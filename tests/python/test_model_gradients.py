"""Gradients through ONNX's operators, for inputs and for weights, against finite differences in float64."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node
from onnx_graphs import make_model, single_node_model

import tenslet as tl

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape)


def positive(*shape):
    return RANDOM.uniform(0.5, 0.9, shape)


def ints(*values):
    return np.array(values, np.int64)


def check_gradients(proto, inputs):
    """Differentiates a random sum of the floating outputs along a random direction of each input and parameter."""
    model = tl.Model.load(proto.SerializeToString()).train()
    feeds = {name: tl.asarray(np.array(value)) for name, value in inputs.items()}
    leaves = {name: x for name, x in feeds.items() if x.dtype == tl.float64} | dict(model.named_parameters())

    def loss():
        random = np.random.default_rng(1)
        outputs = [y for y in model.run(feeds).values() if y.dtype == tl.float64]
        return sum((y * random.normal(size=y.shape)).sum() for y in outputs)

    for leaf in leaves.values():
        leaf.requires_grad = True
    loss().backward()
    for name, leaf in leaves.items():
        direction = 1e-6 * np.random.default_rng(2).normal(size=leaf.shape)
        expected = float((leaf.grad * direction).sum())
        with tl.no_grad():
            leaf += direction
            above = float(loss())
            leaf -= 2 * direction
            below = float(loss())
            leaf += direction
        assert expected == pytest.approx((above - below) / 2, rel=1e-5, abs=1e-13), name
        assert expected != 0, name
    return list(dict(model.named_parameters()))


def case(op, *inputs, weights=(), fixed=(), **options):
    """`weights` are the positions of the constants that must become parameters, and `fixed` of those that must not."""
    return pytest.param(op, inputs, weights, fixed, options, id=op)


IMAGE = normal(2, 4, 5, 6)
MATRIX = normal(3, 4)
SEQUENCE = normal(4, 2, 3)
UNARY = (
    "Abs Acos Asin Asinh Atan Atanh Celu Cos Cosh Elu Erf Exp Gelu HardSigmoid HardSwish Identity LeakyRelu Log "
    "LogSoftmax Mish Neg Reciprocal Relu Selu Sigmoid Sin Sinh Softmax Softplus Softsign Sqrt Tan Tanh"
)
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"

CASES = [
    *(case(op, positive(3, 4)) for op in UNARY.split()),
    *(case(f"Reduce{kind}", positive(3, 4), ints(1)) for kind in REDUCTIONS.split()),
    *(case(op, positive(3, 4), positive(4)) for op in ("Sub", "Div", "Pow", "Min", "Max", "Mean", "Sum")),
    case("Add", MATRIX, normal(4), weights=[1]),
    case("Mul", normal(4), MATRIX, weights=[0]),
    case("Clip", MATRIX, np.array(-0.5), np.array(0.5), fixed=[1, 2]),
    case("Where", MATRIX > 0, MATRIX, normal(4)),
    case("PRelu", MATRIX, normal(1), weights=[1]),
    case("CumSum", MATRIX, np.array(1)),
    case("MatMul", IMAGE, normal(6, 3), weights=[1]),
    case("Gemm", MATRIX, normal(2, 4), normal(2), weights=[1, 2], transB=1, alpha=0.5, beta=2.0),
    case("Einsum", MATRIX, normal(4, 2), weights=[1], equation="ij,jk->ki"),
    case("Det", normal(3, 3)),
    case("Conv", IMAGE, normal(6, 2, 3, 2), normal(6), weights=[1, 2], group=2, pads=[1, 0, 2, 1], strides=[2, 1]),
    case("Conv", IMAGE, normal(4, 1, 3, 3), weights=[1], group=4, auto_pad="SAME_LOWER"),
    case("ConvTranspose", IMAGE, normal(4, 1, 3, 2), normal(1), weights=[1, 2], strides=[2, 2], pads=[1, 0, 0, 1]),
    case("DeformConv", IMAGE, normal(2, 4, 2, 2), normal(2, 8, 4, 5), normal(2), weights=[1, 3]),
    case("BatchNormalization", IMAGE, normal(4), normal(4), normal(4), positive(4), weights=[1, 2], fixed=[3, 4]),
    case("InstanceNormalization", IMAGE, normal(4), normal(4), weights=[1, 2]),
    case("GroupNormalization", IMAGE, normal(4), normal(4), weights=[1, 2], num_groups=2, stash_type=11),
    case("LayerNormalization", IMAGE, normal(6), normal(6), weights=[1, 2]),
    case("RMSNormalization", IMAGE, normal(6), weights=[1], opset=23, stash_type=11),
    case("LRN", IMAGE, size=3),
    case("LpNormalization", MATRIX),
    case("MeanVarianceNormalization", IMAGE),
    case("Dropout", MATRIX),
    case("MaxPool", IMAGE, kernel_shape=[2, 3], pads=[1, 0, 0, 1], strides=[2, 2], ceil_mode=1),
    case("MaxPool", IMAGE, kernel_shape=[2, 2], outputs=2),
    case("AveragePool", IMAGE, kernel_shape=[2, 3], pads=[1, 0, 0, 1], strides=[2, 2], ceil_mode=1),
    case("LpPool", IMAGE, kernel_shape=[2, 2]),
    *(case(f"Global{kind}Pool", IMAGE) for kind in ("Average", "Max", "Lp")),
    *(
        case("Resize", IMAGE, None, np.float32([1, 1, 1.5, 2]), fixed=[2], mode=mode)
        for mode in ("nearest", "linear", "cubic")
    ),
    case("RNN", SEQUENCE, normal(1, 2, 3), normal(1, 2, 2), normal(1, 4), weights=[1, 2, 3], hidden_size=2),
    case("GRU", SEQUENCE, normal(1, 6, 3), normal(1, 6, 2), normal(1, 12), weights=[1, 2, 3], hidden_size=2),
    case(
        "LSTM",
        *(SEQUENCE, normal(2, 8, 3), normal(2, 8, 2), normal(2, 16), np.int32([4, 2])),
        *(normal(2, 2, 2), normal(2, 2, 2), normal(2, 6)),
        weights=[1, 2, 3, 7],
        fixed=[5],
        outputs=3,
        hidden_size=2,
        direction="bidirectional",
    ),
    case("Attention", normal(2, 4, 3, 4), normal(2, 2, 5, 4), normal(2, 2, 5, 2), normal(3, 5), opset=23),
    case("RotaryEmbedding", normal(2, 2, 3, 4), normal(2, 3, 2), normal(2, 3, 2), opset=23),
    case("Gather", MATRIX, ints(2, 0, -1), weights=[0]),
    case("GatherElements", MATRIX, ints([0, 2, 1, 1], [0, 0, 1, 2])),
    case("GatherND", MATRIX, ints([0, 1], [2, 3])),
    case("ScatterElements", MATRIX, ints([0, 2, 1, 1]), normal(1, 4)),
    case("ScatterND", MATRIX, ints([2], [2]), normal(2, 4), reduction="add"),
    case("TopK", MATRIX, ints(2), outputs=2),
    case("Compress", MATRIX, np.array([True, False, True]), axis=0),
    case("Reshape", MATRIX, ints(2, -1)),
    case("Transpose", IMAGE, perm=[2, 0, 3, 1]),
    case("Slice", MATRIX, ints(-1), ints(0), ints(1), ints(-2)),
    case("Split", MATRIX, outputs=2, axis=1, num_outputs=2),
    case("Concat", MATRIX, normal(3, 1), axis=1),
    case("Expand", normal(3, 1), ints(2, 1, 4)),
    case("Tile", MATRIX, ints(2, 2)),
    *(case("Pad", MATRIX, ints(1, 2, 0, -1), mode=mode) for mode in ("constant", "reflect", "edge", "wrap")),
    case("DepthToSpace", IMAGE, blocksize=2),
    case("Trilu", MATRIX),
    case("Cast", MATRIX, to=TensorProto.DOUBLE),
    case("GridSample", IMAGE, 0.5 * normal(2, 2, 3, 2)),
    case("SoftmaxCrossEntropyLoss", MATRIX, ints(0, 3, 1)),
    case("NegativeLogLikelihoodLoss", MATRIX, ints(0, 3, 1)),
    case("DFT", normal(2, 6, 1)),
]


@pytest.mark.parametrize(("op", "operands", "weights", "fixed", "options"), CASES)
def test_an_operator(op, operands, weights, fixed, options):
    operands = {f"x{index}": value for index, value in enumerate(operands)}
    constants = [f"x{index}" for index in (*weights, *fixed)]
    proto = single_node_model(op, operands, constants=constants, **options)
    inputs = {name: value for name, value in operands.items() if name not in constants and value is not None}
    assert check_gradients(proto, inputs) == [f"x{index}" for index in weights]


def body(nodes, inputs, outputs):
    return helper.make_graph(
        nodes, "body", *([helper.make_empty_tensor_value_info(name) for name in names] for names in (inputs, outputs))
    )


CELL = [make_node("MatMul", ["h", "w"], ["product"]), make_node("Tanh", ["product"], ["next"])]
CONTROL_FLOW = [
    make_node(
        "If",
        ["yes"],
        ["y"],
        then_branch=body([make_node("MatMul", ["x", "w"], ["taken"])], [], ["taken"]),
        else_branch=body([make_node("Neg", ["x"], ["other"])], [], ["other"]),
    ),
    make_node("Loop", ["trips", "yes", "x"], ["y"], body=body(CELL, ["trip", "go", "h"], ["go", "next"])),
    make_node("Scan", ["x"], ["y"], body=body(CELL, ["h"], ["next"]), num_scan_inputs=1),
]


@pytest.mark.parametrize("node", CONTROL_FLOW, ids=lambda node: node.op_type)
def test_control_flow(node):
    constants = {"w": normal(4, 4), "yes": np.array(True), "trips": np.array(3)}
    assert check_gradients(make_model([node], {"x": MATRIX}, ["y"], constants), {"x": MATRIX}) == ["w"]
