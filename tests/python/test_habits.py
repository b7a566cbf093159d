"""What someone who knows NumPy or PyTorch does without thinking."""

import copy
import inspect
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tenslet as tl


@pytest.fixture
def x():
    return tl.asarray([[1.0, 2, 3], [4, 5, 6]])


def test_properties_and_conversions(x):
    assert (x.shape, x.strides, x.ndim, x.size, len(x), x.dtype) == ((2, 3), (3, 1), 2, 6, 2, tl.float32)
    assert [row.tolist() for row in x.T] == [[1, 4], [2, 5], [3, 6]]
    assert (float(x[0, 1]), int(x[1, 1]), x.sum().item(), bool(x[0, 0]), f"{x[0, 2]:.1f}") == (
        2.0,
        5,
        21.0,
        True,
        "3.0",
    )
    assert ["a", "b"][tl.asarray(1)] == "b"
    assert 5 in x
    assert {x: "found"}[x] == "found"
    assert repr(x > 2) == "tensor([[False, False,  True],\n        [ True,  True,  True]], dtype=bool)"
    assert not copy.deepcopy(x).shares_storage(x)
    assert pickle.loads(pickle.dumps(tl.bool)) is tl.bool


def test_shapes_as_arguments(x):
    assert x.reshape(3, 2).shape == x.reshape((3, 2)).shape == x.view([3, -1]).shape == x.permute(1, 0).shape == (3, 2)
    assert tl.zeros(np.int64(2), dtype=np.int8).dtype == tl.zeros((2,), "int8").dtype == tl.int8
    assert tl.randn(2, 3).shape == tl.rand((2, 3)).shape == tl.broadcast_shapes((2, 1), 3) == (2, 3)
    assert x.squeeze(0).shape == (2, 3)
    with pytest.raises(ValueError, match="squeeze"):
        tl.squeeze(x, 0)


def test_operators_with_numbers_and_arrays(x):
    a = np.asarray(x).copy()
    for operate in (
        lambda v: 2 - v,
        lambda v: 7 // v,
        lambda v: -v % 4,
        lambda v: 2**v,
        lambda v: v**2,
        lambda v: v > 3,
        lambda v: v @ a.T,
    ):
        assert_array_equal(operate(x), operate(a), strict=True)
    assert (x * np.float64(2)).dtype == (x * 10**30).dtype == tl.float32
    assert (x == "text") is False
    with pytest.raises(TypeError):
        x + "text"


def test_an_array_on_the_left_keeps_the_gradient(x):
    x.requires_grad = True
    (np.float32(2) * (np.arange(3) + x) + np.ones((2, 2)) @ x).backward()
    assert x.grad.tolist() == [[4, 4, 4], [4, 4, 4]]


def test_assignment(x):
    alias = x
    x += 1
    x[0] = [0.5, 0, 0]
    x[:, -1] *= np.array([1, 10])
    x[1, :2] //= 2
    assert alias is x
    assert x.tolist() == [[0.5, 0, 0], [2, 3, 70]]
    precise = tl.zeros(1, tl.float64)
    precise[:] = [0.1]
    assert precise.item() == 0.1


def test_flatten_merges_a_range_of_axes():
    values = np.arange(24).reshape(2, 3, 4).transpose(2, 0, 1)
    tensor = tl.asarray(values)
    assert_array_equal(np.asarray(tensor.flatten(1)), values.reshape(4, 6), strict=True)
    assert_array_equal(np.asarray(tensor.flatten(end_axis=-2)), values.reshape(8, 3), strict=True)


def test_requires_grad_can_be_set_by_a_method():
    tensor = tl.ones(2)
    assert tensor.requires_grad_() is tensor
    assert tensor.requires_grad
    assert not tensor.requires_grad_(False).requires_grad


def test_creation():
    assert_array_equal(tl.eye(2, 3, k=1), np.eye(2, 3, 1, "f"), strict=True)
    assert_array_equal(tl.arange(5, -4, -3), np.arange(5, -4, -3), strict=True)
    assert_array_equal(tl.arange(2**64 - 3, 2**64 - 1, dtype=tl.uint64), np.array([2**64 - 3, 2**64 - 2], "uint64"))
    assert_allclose(tl.arange(0, 1, 0.1), np.arange(0, 1, 0.1), rtol=1e-7)
    for endpoint in (True, False):
        for count in (0, 1, 7):
            assert_array_equal(tl.linspace(-1, 2, count, endpoint, tl.float64), np.linspace(-1, 2, count, endpoint))
    assert tl.full((1,), 2).dtype == tl.int64
    assert tl.ones_like(tl.arange(2)).tolist() == [1, 1]


def test_seeds_repeat_draws():
    def draw():
        return [
            tl.random.uniform(size=3).tolist(),
            tl.random.integers(10, size=3).tolist(),
            tl.random.permutation(5).tolist(),
        ]

    tl.manual_seed(1)
    first, second = draw(), draw()
    tl.manual_seed(1)
    assert draw() == first != second
    assert tl.random.uniform(size=3, generator=tl.Generator(1)).tolist() == first[0]


@pytest.mark.parametrize(
    ("kind", "builtin", "call"),
    [
        (tl.ShapeError, ValueError, lambda x: x.reshape(4, 2)),
        (tl.ShapeError, ValueError, lambda x: x[::0]),
        (tl.ShapeError, ValueError, lambda x: tl.zeros(2**70)),
        (tl.ShapeError, ValueError, bool),
        (tl.IndexError, IndexError, lambda x: x.sum(2)),
        (tl.IndexError, IndexError, lambda x: x[2**70]),
        (tl.IndexError, IndexError, lambda x: x[[True]]),
        (tl.IndexError, IndexError, lambda x: x[0.5]),
        (tl.DTypeError, TypeError, lambda x: ~x),
        (tl.DTypeError, TypeError, lambda x: list(x[0, 0])),
        (tl.ArgumentError, ValueError, lambda x: tl.pad(x, 1, "mirror")),
        (tl.AutogradError, RuntimeError, lambda x: x.backward()),
    ],
)
def test_errors_are_typed(x, kind, builtin, call):
    with pytest.raises(kind) as raised:
        call(x)
    assert isinstance(raised.value, builtin)
    assert isinstance(raised.value, tl.Error)


def test_a_failed_allocation_raises():
    with pytest.raises(MemoryError):
        tl.empty(2**57)


def test_functions_have_signatures():
    described = [value for value in vars(tl).values() if type(value) is type(tl.add)]
    assert all(inspect.signature(function) is not None for function in described)
    parameters = inspect.signature(tl.zeros(1).sum).parameters
    assert {name: item.default for name, item in parameters.items()} == {"axis": None, "dtype": None, "keepdims": False}


def test_python_floats_are_not_rounded_on_the_way(tmp_path):
    one, tenth = tl.ones(1, tl.float64), [0.1]
    results = [tl.matmul(one, tenth), tl.vecdot(tenth, one), tl.einsum("i,i", one, tenth), tl.tensordot(one, tenth, 1)]
    results += [
        tl.linalg.solve(one[None], tenth),
        tl.linalg.outer(one, tenth),
        tl.concat([one, tenth])[1],
        tl.stack([tenth, one])[0],
    ]
    tl.save(tmp_path / "a.npy", tenth)
    assert [result.item() for result in (*results, tl.load(tmp_path / "a.npy"))] == [0.1] * 9
    assert tl.searchsorted(tl.asarray([2**30, 2**30 + 2]), [2**30 + 0.5]).tolist() == [1]
