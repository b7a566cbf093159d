"""ONNX's tensor operators where its node cases are silent: old opsets, other dtypes, odd shapes and bad input."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_graphs import make_model, run_ort, run_ours, single_node_model

import tenslet as tl

INT64 = np.iinfo(np.int64)
SHAPES = [(), (0, 3), (3, 1, 5)]


def sample(shape, dtype=np.float32, seed=0):
    generator = np.random.default_rng(seed)
    if np.issubdtype(dtype, np.floating):
        return np.asarray(generator.normal(0, 2, shape), dtype)
    if dtype is np.bool_:
        return np.asarray(generator.random(shape) < 0.5)
    return np.asarray(generator.integers(-9 if np.issubdtype(dtype, np.signedinteger) else 0, 10, shape), dtype)


def ints(*values):
    return np.array(values, np.int64)


def named(operands):
    return {f"input{index}": operand for index, operand in enumerate(operands)}


def scrambled(array):
    """The same values in column-major order, reversed and with gaps."""
    if array is None or np.ndim(array) == 0:
        return array
    view = np.zeros([2 * extent for extent in array.shape], array.dtype, order="F")[np.s_[::-2,] * array.ndim]
    view[...] = array
    return view


def run(op, *operands, **options):
    return run_ours(single_node_model(op, named(operands), **options), named(operands))


def check(op, *operands, oracle=run_ort, **options):
    """Compares a node, on plain and on strided inputs, with a runner or with a list of expected arrays."""
    model = single_node_model(op, named(operands), **options)
    expected = oracle(model, named(operands)) if callable(oracle) else [np.asarray(each) for each in oracle]
    for inputs in (operands, map(scrambled, operands)):
        for ours, theirs in zip(run_ours(model, named(inputs)), expected, strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            if np.issubdtype(ours.dtype, np.floating):
                tolerance = 2e-3 if ours.dtype == np.float16 else 1e-5
                np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
            else:
                np.testing.assert_array_equal(ours, theirs)


def test_slice_backwards_to_either_extreme():
    x = ints(1, 2, 3, 4)
    check("Slice", x, ints(-1), ints(INT64.min), ints(0), ints(-1), oracle=[ints(4, 3, 2, 1)])
    check("Slice", x, ints(-1), ints(INT64.max), ints(0), ints(-1), oracle=[ints()])


def test_slice_of_a_reversed_slice():
    nodes = [
        helper.make_node("Slice", ["x", "back", "least", "", "back"], ["reversed"]),
        helper.make_node("Slice", ["reversed", "one", "most", "", "two"], ["y"]),
    ]
    constants = {"back": ints(-1), "least": ints(INT64.min), "most": ints(INT64.max), "one": ints(1), "two": ints(2)}
    inputs = {"x": np.arange(6)}
    assert run_ours(make_model(nodes, inputs, ["y"], constants), inputs)[0].tolist() == [4, 2, 0]


def test_gather_from_a_shape_by_a_negative_scalar():
    nodes = [helper.make_node("Shape", ["x"], ["shape"]), helper.make_node("Gather", ["shape", "last"], ["y"])]
    inputs = {"x": sample((2, 3))}
    (y,) = run_ours(make_model(nodes, inputs, ["y"], {"last": np.int64(-1)}), inputs)
    assert (y.shape, y.dtype, y.item()) == ((), np.int64, 3)


def test_reflect_pad_wider_than_the_row():
    rows = np.float32([[1, 2], [3, 4]])
    check("Pad", rows, ints(0, 2, 0, 0), mode="reflect", oracle=[np.float32([[1, 2, 1, 2], [3, 4, 3, 4]])])


@pytest.mark.parametrize("step", [1, 2, -1, -3, INT64.max, -INT64.max])
def test_slice_clamps_its_bounds(step):
    for start, end in itertools.product([INT64.min, -7, -2, 0, 3, 9], [INT64.min, -7, -1, 0, 3, 9]):
        first = np.clip(start + 5 if start < 0 else start, 0, 5 if step > 0 else 4)
        last = np.clip(end + 5 if end < 0 else end, *((0, 5) if step > 0 else (-1, 4)))
        expected = ints(*range(first, last, step))
        check("Slice", np.arange(5), ints(start), ints(end), ints(-1), ints(step), oracle=[expected])


UNARY = (
    "Abs Acos Asinh Atan Ceil Celu Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log "
    "Mish Neg Reciprocal Relu Round Selu Shape Shrink Sigmoid Sign Sin Size Softplus Softsign Sqrt Tanh ThresholdedRelu"
)


@pytest.mark.parametrize("op", UNARY.split())
@pytest.mark.parametrize("shape", SHAPES)
def test_unary(op, shape):
    check(op, sample(shape))


@pytest.mark.parametrize("op", ["HardSigmoid", "HardSwish", "Mish", "Selu", "Softsign", "Gelu", "Softmax"])
def test_activations_keep_float16(op):
    x = sample((4, 9), np.float16)
    check(op, x, oracle=[run(op, x.astype(np.float32))[0].astype(np.float16)])


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div", "Mod", "Max", "Min", "Less", "Equal", "GreaterOrEqual"])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64, np.uint64])
def test_integer_arithmetic(op, dtype):
    divisor = sample((4, 1), dtype, 1)
    divisor[divisor == 0] = 3
    for shape in SHAPES[::2]:
        check(op, sample(shape, dtype), divisor)


def test_integer_division_is_exact_and_never_traps():
    check("Div", ints(2**62 + 1, -7, INT64.min), ints(1, 2, -1), oracle=[ints(2**62 + 1, -3, INT64.min)])
    check("Div", ints(1), ints(0), oracle=[ints(0)])


@pytest.mark.parametrize(
    ("base", "exponent"), list(itertools.product([np.float32, np.float64, np.int32, np.int64], repeat=2))
)
def test_pow_takes_the_dtype_of_its_base(base, exponent):
    check("Pow", sample((3, 4), base), np.array([0, 1, 2, 3], exponent))


X = sample((2, 3, 4))
TIES = sample((4, 5, 3), np.int32) // 4
NODES = [
    ("Clip", [X], {"opset": 7, "min": -1.0, "max": 0.5}),
    ("Clip", [X], {"opset": 10, "max": 0.5}),
    ("Clip", [TIES, np.int32(1), np.int32(-1)], {}),
    ("Celu", [X], {"alpha": -2.0}),
    ("PRelu", [X, sample((3, 1))], {"opset": 7}),
    ("Shrink", [TIES], {"bias": 1.0, "lambd": 1.0}),
    ("Mean", [X, sample((3, 1)), sample(())], {}),
    ("Where", [sample((3, 1), np.bool_), sample((4,), np.uint8), np.uint8(200)], {}),
    ("Cast", [X], {"to": TensorProto.BOOL}),
    ("Cast", [X], {"to": TensorProto.INT8, "opset": 7}),
    ("Constant", [], {"value_float": 1.5}),
    ("Constant", [], {"value_floats": [1.5, 2.0]}),
    ("Constant", [], {"value_int": 2**60 + 1}),
    ("Constant", [], {"value_ints": [3]}),
    ("ConstantOfShape", [ints()], {}),
    ("ConstantOfShape", [ints(2, 0)], {"value": np.array([True])}),
    ("EyeLike", [X[0]], {"k": -1, "dtype": TensorProto.INT64}),
    ("EyeLike", [X[0]], {"k": 9}),
    ("Range", [np.int64(2**60 + 5), np.int64(2**60), np.int64(-2)], {}),
    ("Range", [np.float32(3), np.float32(1), np.float32(0.5)], {}),
    ("OneHot", [ints(-4, -3, 0, 2, 3), np.int64(3), np.float32([2, 5])], {"axis": 0}),
    ("Reshape", [X, ints(0, -1)], {"opset": 7}),
    ("Reshape", [sample((1, 1)), ints()], {}),
    ("Flatten", [X], {"axis": 3}),
    ("Flatten", [sample((2, 0, 3))], {"axis": -1}),
    ("Flatten", [sample(())], {"axis": 0}),
    ("Squeeze", [sample((1, 3, 1))], {"opset": 11, "axes": [-1]}),
    ("Squeeze", [sample((1, 3, 1))], {}),
    ("Unsqueeze", [X], {"opset": 11, "axes": [-1, 0, 2]}),
    ("Unsqueeze", [sample(()), ints(0)], {}),
    ("Transpose", [sample(())], {}),
    ("Slice", [X], {"opset": 9, "starts": [1, -3], "ends": [INT64.max, -1], "axes": [0, 2]}),
    ("Slice", [X, np.int32([1, 0]), np.int32([2, 2])], {"opset": 10}),
    ("Expand", [sample((3, 1)), ints(2, 1, 0)], {}),
    ("Expand", [X, ints(1)], {}),
    ("Split", [X], {"opset": 11, "axis": -1, "split": [1, 0, 3], "outputs": 3}),
    ("Split", [X], {"opset": 7, "axis": 2, "outputs": 2}),
    ("Split", [X], {"axis": 1, "num_outputs": 2, "outputs": 2}),
    ("Split", [X, ints(2)], {}),
    ("Concat", [X, sample((2, 0, 4)), X], {"axis": -2}),
    ("Tile", [X, ints(2, 0, 1)], {}),
    ("Tile", [sample((2, 3), np.bool_), ints(2, 3)], {}),
    ("Pad", [X], {"opset": 7, "pads": [0, 1, -1, 1, 0, 2], "value": 1.5}),
    ("Pad", [TIES, ints(1, -2), np.int32(7), ints(-2)], {}),
    ("Pad", [sample((2, 3), np.bool_), ints(1, 0, 0, 1), np.True_], {}),
    *[("Pad", [X, ints(0, 1, -1, 0, -1, 2)], {"mode": mode}) for mode in ["constant", "edge", "reflect", "wrap"]],
    ("DepthToSpace", [sample((2, 18, 2, 3))], {"opset": 7, "blocksize": 3}),
    ("DepthToSpace", [sample((2, 18, 2, 3))], {"blocksize": 3, "mode": "CRD"}),
    ("SpaceToDepth", [sample((2, 2, 6, 3))], {"blocksize": 3}),
    ("CenterCropPad", [X, ints(1, 6)], {"axes": [-1, 1]}),
    ("Trilu", [X, np.int64(-1)], {"upper": 0}),
    ("ReverseSequence", [X, ints(2, 1, 2)], {}),
    ("ReverseSequence", [X, ints(3, 2)], {"batch_axis": 0, "time_axis": 1}),
    ("Gather", [X, np.int32(-1)], {"axis": -2}),
    ("Gather", [X, ints()], {"axis": 1}),
    ("Gather", [X, np.int32([[0, -4], [3, 3]])], {"axis": -1}),
    ("GatherElements", [X, ints(-1, 0, 2, 1).reshape(1, 2, 2)], {"axis": 1}),
    ("GatherND", [X, ints(1, -1, 2)], {}),
    ("GatherND", [X, sample((2, 3, 5, 1), np.int64) % 4], {"batch_dims": 2}),
    ("GatherND", [X, sample((2, 5, 2), np.int64) % 3], {"batch_dims": 1}),
    ("Scatter", [X[0], ints(2, 0)[None], sample((1, 2))], {"opset": 9}),
    ("Compress", [X, np.array([False, True])], {"axis": -1}),
    ("Compress", [X, np.zeros(5, bool)], {}),
    ("NonZero", [TIES], {}),
    ("NonZero", [sample((0, 2))], {}),
    ("TopK", [X], {"opset": 9, "k": 2, "axis": 1, "outputs": 2}),
    ("TopK", [TIES, ints(3)], {"axis": -3, "largest": 0, "outputs": 2}),
    ("TopK", [X, ints(0)], {"outputs": 2}),
    ("ArgMax", [TIES], {"axis": -2, "select_last_index": 1, "keepdims": 0}),
    ("ArgMin", [TIES], {"opset": 7}),
    ("CumSum", [TIES, np.int32(-2)], {"exclusive": 1, "reverse": 1}),
    ("CumSum", [sample((0, 2)), ints(0)], {"exclusive": 1}),
    ("MatMul", [TIES, sample((3,), np.int32)], {}),
    ("MatMul", [sample((2, 0)), sample((0, 3))], {}),
    ("Gemm", [X[0], X[1], sample((4, 1))], {"opset": 7, "transA": 1, "alpha": 0.5, "beta": 2.0}),
    ("Gemm", [X[0], X[1], np.float32([np.nan])], {"transB": 1, "beta": 0.0}),
    ("Einsum", [X, X], {"equation": "...ij, ...kj -> ...ik"}),
    ("Det", [sample((2, 3, 3))], {}),
]


@pytest.mark.parametrize(("op", "operands", "options"), NODES, ids=[node[0] for node in NODES])
def test_node(op, operands, options):
    check(op, *operands, **options)


def test_pad_crops_more_than_the_axis_holds():
    check("Pad", ints(1, 2, 3), ints(-4, 3), np.int64(9), oracle=[ints(9, 9)])
    check("Pad", ints(1, 2, 3), ints(3, -4), np.int64(9), oracle=[ints(9, 9)])


def test_bit_cast_keeps_the_bits():
    check("BitCast", X, to=TensorProto.INT32, opset=26, oracle=[X.view(np.int32)])


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("options", [{}, {"axis": 0}, {"axis": -2}, {"axis": 2}])
def test_softmax_axes(op, opset, options):
    check(op, X.round(), opset=opset, **options)


REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("keepdims", [0, 1])
def test_reductions(name, keepdims):
    op = f"Reduce{name}"
    x = np.abs(X)
    check(op, x, opset=11, axes=[-1, 0], keepdims=keepdims)
    check(op, x, opset=7, keepdims=keepdims)
    check(op, x, ints(-2), keepdims=keepdims)
    check(op, x, ints(), keepdims=keepdims, noop_with_empty_axes=1)
    check(op, np.float32(2), keepdims=keepdims)
    if "Log" not in name:
        check(op, sample((3, 4), np.int32), ints(1), keepdims=keepdims)


def test_extrema_of_no_integers():
    check("ReduceMax", np.zeros((0, 1), np.int8), ints(0), oracle=[np.int8([[-128]])])
    check("ReduceMin", np.zeros((0, 1), np.uint64), ints(0), oracle=[np.uint64([[2**64 - 1]])])


def test_log_sum_exp_does_not_overflow():
    x = np.float32([[1000, 1000], [-np.inf, -np.inf], [np.inf, 0]])
    check("ReduceLogSumExp", x, ints(1), keepdims=0, oracle=[np.logaddexp.reduce(x, axis=1)])


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_scatters_with_repeated_indices(reduction, dtype):
    x = sample((3, 4, 2), dtype)
    indices = sample((2, 13, 2), np.int64, 1) % 6 - 3
    check("ScatterElements", x, indices, sample((2, 13, 2), dtype, 2), axis=-2, reduction=reduction)
    for given in (indices, indices[0, 0], indices[:, :0]):
        updates = sample((*given.shape[:-1], 2), dtype, 3)
        check("ScatterND", x, given, updates, reduction=reduction)


@pytest.mark.parametrize(("axis", "shape"), [(1, (2, 2, 4)), (-1, (2, 3, 3))])
def test_tensor_scatter_wraps_round(axis, shape):
    update = sample(shape, seed=1)
    starts = ints(2, 7)
    expected = X.copy()
    for row, step in np.ndindex(2, shape[axis]):
        position = (starts[row] + step) % X.shape[axis]
        np.moveaxis(expected, axis, 1)[row, position] = np.moveaxis(update, axis, 1)[row, step]
    check("TensorScatter", X, update, starts, axis=axis, mode="circular", opset=24, oracle=[expected])


@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize("options", [{}, {"axis": 0}, {"axis": -1}])
def test_unique(is_sorted, options):
    check("Unique", sample((40, 1, 5), np.int64) % 2, sorted=is_sorted, outputs=4, **options)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize("shortest", [1, 2])
def test_tf_idf_vectorizer(mode, shortest):
    pool = {"pool_int64s": [0, 2, 0, 1, 2, 2, 1, 0, 1], "ngram_counts": [0, 2, 6], "ngram_indexes": [3, 1, 0, 4, 2]}
    lengths = {"min_gram_length": shortest, "max_gram_length": 3, "max_skip_count": 2}
    weights = [0.5, 1.0, 2.0, 3.0, 4.0]
    check("TfIdfVectorizer", sample((3, 20), np.int64) % 3, mode=mode, weights=weights, **pool, **lengths)


def test_random_draws_follow_their_distributions():
    (normal,) = run("RandomNormal", shape=[20000], mean=3.0, scale=2.0, seed=1.0)
    np.testing.assert_allclose([normal.mean(), normal.std()], [3, 2], atol=0.06)
    (uniform,) = run("RandomUniformLike", np.zeros(20000), low=-1.0, high=3.0, seed=2.0)
    assert uniform.dtype == np.float64
    np.testing.assert_allclose([uniform.min(), uniform.mean(), uniform.max()], [-1, 1, 3], atol=0.04)
    chances = np.float32([[0, 0.2, 0.8], [1, 0, 0]])
    (flips,) = run("Bernoulli", np.tile(chances, (10000, 1, 1)), seed=3.0)
    np.testing.assert_allclose(flips.mean(axis=0), chances, atol=0.02)
    with np.errstate(divide="ignore"):
        (classes,) = run("Multinomial", np.log(chances), sample_size=10000, seed=4.0)
    assert classes.dtype == np.int32
    np.testing.assert_allclose([np.bincount(row, minlength=3) / 10000 for row in classes], chances, atol=0.02)


def test_draws_without_a_seed_differ_between_runs():
    tl.manual_seed(0)
    model = tl.Model.load(single_node_model("RandomUniform", {}, shape=[8]).SerializeToString())
    assert len({tuple(model.run({})["output0"].tolist()) for _ in range(3)}) == 3


def test_a_compiled_model_is_not_tied_to_the_values_of_its_first_run():
    nodes = [
        helper.make_node("Pad", ["x", "pads", "fill"], ["padded"]),
        helper.make_node("Gather", ["padded", "row"], ["picked"]),
        helper.make_node("ScatterElements", ["picked", "indices", "updates"], ["y"], reduction="max"),
    ]
    runs = [
        {
            "x": X[0],
            "fill": sample((), seed=row),
            "row": np.array(row),
            "indices": ints(row, 1, 1),
            "updates": X[1, :, row],
        }
        for row in range(4)
    ]
    graph = make_model(nodes, runs[0], ["y"], {"pads": ints(1, 1, 0, 2)})
    model = tl.Model.load(graph.SerializeToString(), compile=True)
    for inputs in runs:
        np.testing.assert_array_equal(model.run(inputs)["y"], run_ort(graph, inputs)[0])


BAD_NODES = [
    ("Add", [X, X.astype(np.float64)], {}, tl.DTypeError, "float64"),
    ("Sqrt", [TIES], {}, tl.DTypeError, "int32"),
    ("BitShift", [np.uint8([1]), np.uint8([1])], {"direction": "UP"}, tl.FormatError, "UP"),
    ("Clip", [X, X], {}, tl.ShapeError, "one element"),
    ("Celu", [X], {"alpha": 0.0}, tl.FormatError, "alpha"),
    ("PRelu", [X[0], X], {}, tl.ShapeError, "slope"),
    ("Softmax", [X], {"axis": 3}, tl.IndexError, "axis"),
    ("BitCast", [X], {"to": TensorProto.INT8, "opset": 26}, tl.DTypeError, "width"),
    ("ConstantOfShape", [ints(2**40, 2**40)], {}, tl.ShapeError, "overflow"),
    ("ConstantOfShape", [ints(-1)], {}, tl.ShapeError, "negative"),
    ("Range", [np.int64(0), np.int64(5), np.int64(0)], {}, tl.ShapeError, "step"),
    ("OneHot", [ints(0), np.int64(0), X[0, 0, :2]], {}, tl.ShapeError, "depth"),
    ("Reshape", [X, ints(2, 3, 4, 0)], {}, tl.ShapeError, "lacks"),
    ("Reshape", [X, ints(-1, -1)], {}, tl.ShapeError, "-1"),
    ("Reshape", [sample((0, 2)), ints(0, -1)], {}, tl.ShapeError, "-1"),
    ("Flatten", [X], {"axis": INT64.min}, tl.IndexError, "axis"),
    ("Squeeze", [X, ints(0)], {}, tl.ShapeError, "extent 1"),
    ("Unsqueeze", [X, ints(1, -4)], {}, tl.IndexError, "axis"),
    ("Unsqueeze", [X, np.arange(40)], {}, tl.ShapeError, "32"),
    ("Transpose", [X], {"perm": [0, 1, 1]}, tl.IndexError, "ax"),
    ("Slice", [X, ints(0), ints(1), ints(0), ints(0)], {}, tl.ShapeError, "step"),
    ("Slice", [X, ints(0, 0), ints(1)], {}, tl.ShapeError, "as many"),
    ("Slice", [X, ints(0, 0, 0, 0), ints(1, 1, 1, 1)], {}, tl.IndexError, "axis"),
    ("Expand", [X, ints(-1, 3, 4)], {}, tl.ShapeError, "negative"),
    ("Split", [X, ints(INT64.max, INT64.max, 4)], {"outputs": 3}, tl.ShapeError, "add up"),
    ("Split", [X, ints(2)], {"outputs": 2}, tl.FormatError, "output"),
    ("Split", [X], {"opset": 13, "axis": 1, "outputs": 2}, tl.ShapeError, "equal parts"),
    ("Tile", [X, ints(2)], {}, tl.ShapeError, "count"),
    ("Tile", [X, ints(2**62, 1, 1)], {}, tl.ShapeError, "overflow"),
    ("Pad", [X, ints(1, 1)], {}, tl.ShapeError, "two pads"),
    ("Pad", [X, ints(INT64.min, INT64.min), None, ints(0)], {}, tl.ShapeError, "cannot pad"),
    ("Pad", [X, ints(1, 1), None, ints(3)], {}, tl.IndexError, "axis"),
    ("DepthToSpace", [X[None]], {"blocksize": 2**32}, tl.ShapeError, "overflow"),
    ("SpaceToDepth", [X[None]], {"blocksize": 2}, tl.ShapeError, "multiples"),
    ("SpaceToDepth", [X], {"blocksize": 1}, tl.ShapeError, "rank 4"),
    ("ReverseSequence", [X, ints(1, -1, 1)], {}, tl.IndexError, "lengths"),
    ("Gather", [X, np.int64(2)], {}, tl.IndexError, "2"),
    ("Gather", [X, ints(-3)], {}, tl.IndexError, "-3"),
    ("GatherND", [X, ints(0, 0, 0, 0)], {}, tl.ShapeError, "coordinates"),
    ("GatherND", [X, np.int64(0)], {}, tl.ShapeError, "coordinates"),
    ("ScatterND", [X, ints(0, 3), X[0, 0]], {"reduction": "mul"}, tl.IndexError, "3"),
    ("ScatterND", [X, ints(0), X[0, 0]], {}, tl.ShapeError, "updates"),
    ("TensorScatter", [X, X, ints(0, 1)], {"opset": 24}, tl.IndexError, "3"),
    ("Compress", [X, np.ones(3, bool)], {"axis": 0}, tl.IndexError, "2"),
    ("TopK", [X, ints(5)], {"outputs": 2}, tl.ShapeError, "5"),
    ("ReduceSum", [X, ints(3)], {}, tl.IndexError, "axis"),
    ("Gemm", [X, X], {}, tl.ShapeError, "rank 2"),
    ("Gemm", [X[0, :1], X[0], X[0, :, :3]], {"transB": 1}, tl.ShapeError, "broadcasts"),
]


@pytest.mark.parametrize(("op", "operands", "options", "error", "text"), BAD_NODES, ids=[node[0] for node in BAD_NODES])
def test_bad_node(op, operands, options, error, text):
    with pytest.raises(error, match=text):
        run(op, *operands, **options)
