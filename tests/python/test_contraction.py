"""einsum, tensordot and vecdot against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tenslet as tl


def small_integers(rng, shape, dtype):
    """Values whose products are exact, in a random layout."""
    order = rng.permutation(len(shape))
    stored = [2 * shape[axis] for axis in order]
    values = rng.integers(-3, 4, stored)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.integers(-3, 4, stored)
    window = [rng.choice([slice(n // 2), slice(0, n, 2), slice(None, None, -2)]) for n in stored]
    view = np.asarray(values).astype(dtype)[(*window, ...)]
    return (view if rng.random() < 0.5 else view.copy()).transpose(np.argsort(order))


def random_equation(rng):
    extents = {label: int(rng.choice([0, 1, 2, 3, 4], p=[0.02, 0.1, 0.3, 0.38, 0.2])) for label in "abcAZz"}
    batch = [int(extent) for extent in rng.integers(1, 4, rng.integers(3))]
    terms, shapes = [], []
    for _ in range(rng.integers(1, 5)):
        labels = [str(label) for label in rng.choice(list(extents), rng.integers(5))]
        own = {label: 1 if rng.random() < 0.1 else extent for label, extent in extents.items()}
        shape = [own[label] for label in labels]
        if rng.random() < 0.3:
            at = rng.integers(len(labels) + 1)
            labels.insert(at, "...")
            shape[at:at] = [1 if rng.random() < 0.2 else extent for extent in batch[rng.integers(len(batch) + 1) :]]
        terms.append(str(rng.choice(["", " "])).join(labels))
        shapes.append(shape)
    subscripts = ", ".join(terms)
    if rng.random() < 0.7:
        output = [label for label in extents if label in subscripts and rng.random() < 0.5]
        subscripts += "->" + "".join(rng.permutation(output + ["..."] * ("..." in subscripts)))
    return subscripts, shapes


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "float64", "complex128"])
def test_einsum_matches_numpy(dtype):
    rng = np.random.default_rng(0)
    for _ in range(400):
        subscripts, shapes = random_equation(rng)
        operands = [small_integers(rng, shape, dtype) for shape in shapes]
        actual = np.asarray(tl.einsum(subscripts, *map(tl.asarray, operands)))
        assert_array_equal(actual, np.einsum(subscripts, *operands), subscripts, strict=True)


def leaf_of(array):
    leaf = tl.asarray(array)
    leaf.requires_grad = True
    return leaf


def test_einsum_gradients_follow_from_linearity():
    rng = np.random.default_rng(1)
    for _ in range(150):
        subscripts, shapes = random_equation(rng)
        operands = [small_integers(rng, shape, "float64") for shape in shapes]
        leaves = [leaf_of(operand) for operand in operands]
        result = tl.einsum(subscripts, *leaves)
        weights = small_integers(rng, result.shape, "float64")
        for index, gradient in enumerate(tl.grad((result * tl.asarray(weights)).sum(), leaves)):
            direction = small_integers(rng, shapes[index], "float64")
            change = np.einsum(subscripts, *operands[:index], direction, *operands[index + 1 :])
            assert np.sum(np.asarray(gradient) * direction) == np.sum(change * weights), subscripts


@pytest.mark.parametrize(
    "subscripts", ["bi,bi->b", "ib,ib->b", "bij,bij->b", "bhqd,bhkd->bhqk", "ij,kj->ki", "iij,jk,kk->i"]
)
def test_einsum_of_long_axes(subscripts):
    rng = np.random.default_rng(2)
    terms = subscripts.split("->")[0].split(",")
    operands = [rng.normal(size=[3 if label in "bh" else 40 for label in term]) for term in terms]
    assert_allclose(tl.einsum(subscripts, *operands), np.einsum(subscripts, *operands), atol=1e-11)


def test_einsum_avoids_huge_intermediates():
    column = tl.ones(1_000_000, dtype=tl.float64)
    assert tl.einsum("i,j,i,j", column, column, column, column).item() == 1e12
    assert tl.einsum("i,j->", column, column).item() == 1e12
    tall = tl.ones((1_000_000, 2), dtype=tl.float64)
    assert tl.einsum("ia,ja,j->i", tall, tall, column)[0].item() == 2e6
    assert tl.einsum(",".join("i" * 200), *[column[:3]] * 200).item() == 3


def test_einsum_promotes_first_and_rounds_once():
    assert tl.einsum("i,j->j", tl.full(3, 100, dtype=tl.int8), tl.ones(1)).tolist() == [300.0]
    large, small = tl.full(4, 1024, dtype=tl.float16), tl.full(4, 2**-10, dtype=tl.float16)
    result = tl.einsum("i,i,i", large, large, small)
    assert (result.dtype, result.item()) == (tl.float16, 4096)


def test_einsum_of_one_operand_is_a_view():
    x = np.arange(18.0).reshape(3, 2, 3)
    assert np.shares_memory(tl.einsum("iji->ji", tl.asarray(x)), x)


@pytest.mark.parametrize(
    ("subscripts", "shapes", "error", "words"),
    [
        ("ij,jk", [(2, 3)], tl.ArgumentError, 'expected 2 operands for "ij,jk", got 1'),
        ("i1", [(2, 3)], tl.ArgumentError, 'at position 1, got "1"'),
        ("i..", [(2, 3)], tl.ArgumentError, "at position 1"),
        ("iž", [(2, 3)], tl.ArgumentError, 'got "ž"'),
        ("i->i,", [(2,)], tl.ArgumentError, "at position 4"),
        ("...i...", [(2,)], tl.ArgumentError, "at most one"),
        ("i->j", [(2,)], tl.ArgumentError, "to be in an operand, got 'j'"),
        ("i->ii", [(2,)], tl.ArgumentError, "got 'i' again"),
        ("i", [(2, 3)], tl.ShapeError, r"expected 1 axes in operand 0 for \"i\", got shape \[2, 3\]"),
        ("...ij", [(2,)], tl.ShapeError, "at least 2 axes"),
        ("ii", [(1, 3)], tl.ShapeError, "diagonal over 'i' in operand 0, got 1 and 3"),
        ("ij,jk", [(2, 3), (4, 5)], tl.ShapeError, "extent 3 or 1 for 'j' in operand 1, got 4"),
        ("...,...", [(2, 3), (4, 3)], tl.ShapeError, "axis -2 of the ellipsis"),
        ("...i->i", [(2, 3)], tl.ShapeError, "in the output"),
        ("i,j", [(2**40,), (2**40,)], tl.ShapeError, "overflows"),
    ],
)
def test_einsum_errors(subscripts, shapes, error, words):
    with pytest.raises(error, match="^einsum: .*" + words):
        tl.einsum(subscripts, *[tl.ones(()).broadcast_to(shape) for shape in shapes])


@pytest.mark.parametrize("dtypes", [("int16", "uint8"), ("float32", "float64"), ("complex64", "float32")])
def test_tensordot_matches_numpy(dtypes):
    rng = np.random.default_rng(3)
    for _ in range(100):
        summed, own1, own2 = (list(rng.integers(0, 4, rng.integers(3))) for _ in range(3))
        x1, x2 = small_integers(rng, own1 + summed, dtypes[0]), small_integers(rng, summed + own2, dtypes[1])
        axes = len(summed)
        if rng.random() < 0.7:
            order1, order2 = rng.permutation(x1.ndim), rng.permutation(x2.ndim)
            axes = (np.argsort(order1)[len(own1) :].tolist(), (np.argsort(order2)[:axes] - x2.ndim).tolist())
            x1, x2 = x1.transpose(order1), x2.transpose(order2)
        actual = np.asarray(tl.tensordot(tl.asarray(x1), tl.asarray(x2), axes=axes))
        assert_array_equal(actual, np.tensordot(x1, x2, axes), strict=True)


@pytest.mark.parametrize("dtype", ["int32", "float16", "complex64"])
@pytest.mark.parametrize(
    ("shape1", "shape2", "axis"),
    [
        ((3,), (3,), -1),
        ((5, 1, 3), (4, 3), -1),
        ((2, 200), (2, 200), -1),
        ((6, 3, 2), (3, 1), -2),
        ((3, 2, 4), (3, 4), 0),
        ((2, 0), (0,), -1),
        ((2, 1), (1, 1), -1),
    ],
)
def test_vecdot_conjugates_its_first_argument(shape1, shape2, axis, dtype):
    rng = np.random.default_rng(4)
    x1, x2 = small_integers(rng, shape1, dtype), small_integers(rng, shape2, dtype)
    expected = (np.moveaxis(x1, axis, -1).conj() * np.moveaxis(x2, axis, -1)).sum(-1, dtype=dtype)
    assert_array_equal(np.asarray(tl.vecdot(tl.asarray(x1), tl.asarray(x2), axis=axis)), expected, strict=True)


def test_tensordot_and_vecdot_errors():
    x = tl.ones((2, 3))
    for axes in (-1, 3, 1, ([0], [0, 1]), (0, 1)):
        with pytest.raises(tl.ShapeError, match=r"^tensordot: expected"):
            tl.tensordot(x, x, axes=axes)
    for axes in (([0, 0], [0, 0]), ([2], [0])):
        with pytest.raises(tl.IndexError, match=r"^tensordot"):
            tl.tensordot(x, x, axes=axes)
    with pytest.raises(tl.DTypeError, match="a count or a pair"):
        tl.tensordot(x, x, axes=(0, 1, 2))
    with pytest.raises(tl.ShapeError, match=r"^vecdot: expected equal extents"):
        tl.vecdot(x, x[:, :1])
    with pytest.raises(tl.ShapeError, match=r"^vecdot: cannot broadcast"):
        tl.vecdot(x, tl.ones((4, 3)))
    with pytest.raises(tl.IndexError, match=r"^vecdot"):
        tl.vecdot(x, tl.ones(()))
