import array
import ctypes
import gc
import hashlib
import struct
import subprocess
import sys
import weakref

import ml_dtypes
import numpy as np
import pytest
from file_samples import NUMPY_DTYPES, assert_same, layouts
from numpy.testing import assert_array_equal

import tenslet as tl


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_memory_is_shared_both_ways(dtype):
    source = np.arange(12).astype(dtype).reshape(3, 4)[:, ::-1]
    x = tl.asarray(source)
    assert (x.strides, x.dtype.name) == ((4, -1), dtype)
    for exported in (np.asarray(x), np.from_dlpack(x), x.numpy()):
        assert np.shares_memory(exported, source)
        assert_array_equal(exported, source, strict=True)
    x[0, 0] = 0
    assert source[0, 0] == 0


def test_each_side_keeps_the_memory_alive():
    source = np.arange(5.0)
    watcher = weakref.ref(source)
    exported = np.asarray(tl.asarray(source)[::-1])
    del source
    gc.collect()
    assert exported.tolist() == [4, 3, 2, 1, 0]
    del exported
    assert watcher() is None


def test_only_misaligned_or_swapped_memory_is_copied():
    swapped = np.arange(3, dtype=">f4")
    misaligned = np.frombuffer(b"\0" + np.arange(3, dtype="f4").tobytes(), "f4", offset=1)
    field = np.array([(0, 0), (1, 0), (2, 0)], "f4, u1")["f0"]
    for source in (swapped, misaligned, field):
        assert tl.asarray(source).tolist() == [0, 1, 2]
        with pytest.raises(ValueError, match="copy=False"):
            tl.asarray(source, copy=False)
    ones = np.ones(2)
    assert not np.shares_memory(tl.asarray(ones, copy=True), ones)
    assert not np.shares_memory(np.array(tl.asarray(ones)), ones)


def test_read_only_memory_stays_read_only():
    source = np.ones(3)
    source.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        tl.asarray(source)[0] = 2
    assert not np.asarray(tl.asarray(source)).flags.writeable
    assert not np.from_dlpack(tl.asarray(source)).flags.writeable
    assert not np.asarray(tl.ones(1).broadcast_to(3)).flags.writeable


def test_what_cannot_be_exchanged_says_why():
    x = tl.ones(2, requires_grad=True)
    for export in (np.asarray, np.from_dlpack):
        with pytest.raises(tl.AutogradError, match="detach"):
            export(x)
    with pytest.raises(BufferError, match="bfloat16"):
        memoryview(tl.ones(2, tl.bfloat16))
    for dtype in (ml_dtypes.float8_e4m3fn, "object", "U1", "datetime64[s]", "longdouble"):
        with pytest.raises(tl.DTypeError, match="asarray"):
            tl.asarray(np.zeros(2, dtype))


def test_other_buffers():
    assert tl.asarray(array.array("h", [1, -2])).tolist() == [1, -2]
    assert hashlib.md5(tl.arange(4).reshape(2, 2)).digest() == hashlib.md5(np.arange(4)).digest()
    with pytest.raises(BufferError, match="contiguous"):
        hashlib.md5(tl.arange(4).flip())


def test_buffers_keep_their_layout_and_their_access():
    view = memoryview(tl.arange(6, dtype=tl.int16).reshape(2, 3)[:, ::-1])
    assert (view.format, view.strides, view.readonly, view.tolist()) == ("h", (6, -2), False, [[2, 1, 0], [5, 4, 3]])
    memory = bytearray(b"abcd")
    x = tl.asarray(memoryview(memory)[::-2])
    x -= 32
    assert (x.strides, memory) == ((-2,), b"aBcD")
    assert tl.asarray(((ctypes.c_double * 2) * 1)((1, 2))).tolist() == [[1, 2]]
    assert memoryview(tl.asarray(b"ab")).readonly
    with pytest.raises(TypeError, match="read-write"):
        struct.pack_into("B", tl.asarray(b"ab"), 0, 1)


def test_bfloat16_is_shared_with_ml_dtypes():
    for source in layouts("bfloat16").values():
        x = tl.asarray(source, copy=False)
        assert (x.dtype, x.tolist()) == (tl.bfloat16, source.astype("float32").tolist())
        for exported in (np.asarray(x), x.numpy()):
            assert_same(exported, source)
            assert source.size == 0 or np.shares_memory(exported, source)
            assert exported.flags.writeable == source.flags.writeable
    assert np.asarray(tl.ones(1, tl.bfloat16), "float64").tolist() == [1]
    assert tl.asarray(ml_dtypes.bfloat16(1.5)).dtype == tl.bfloat16
    assert tl.asarray(np.frombuffer(b"\0\x80\x3f", "bfloat16", offset=1)).tolist() == [1]
    assert tl.asarray(np.frombuffer(b"\x3f\x80", np.dtype("bfloat16").newbyteorder(">"))).tolist() == [1]


def test_ml_dtypes_is_optional(monkeypatch):
    program = "import sys, tenslet as tl; tl.ones(1).numpy(); sys.exit('ml_dtypes' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(tl.DTypeError, match="install ml_dtypes"):
        np.asarray(tl.ones(2, tl.bfloat16))


def test_nested_lists():
    assert [tl.asarray(value).dtype for value in (True, [1, True], [[1, 2.5]], [], [2**63])] == [
        tl.bool,
        tl.int64,
        tl.float32,
        tl.float32,
        tl.uint64,
    ]
    assert tl.asarray([[0.1]], dtype=tl.float64).item() == 0.1
    assert tl.asarray([1.00390625, 3], dtype=tl.bfloat16).tolist() == [1, 3]
    assert tl.asarray([[], []]).shape == (2, 0)
    assert tl.asarray([np.arange(2), tl.arange(2, 4)]).tolist() == [[0, 1], [2, 3]]
    assert tl.asarray(np.float64(0.1)).dtype == tl.float64
    for ragged in ([[1], [1, 2]], [1, [2]], [[1], 2], [[], [1]], [[], [[]]]):
        with pytest.raises(tl.ShapeError, match="equal lengths"):
            tl.asarray(ragged)
    endless = []
    endless.append(endless)
    with pytest.raises(tl.ShapeError, match="32"):
        tl.asarray(endless)
    for bad, dtype in (("12", None), ([None], None), ([300], tl.uint8), ([2**64], None), ([-1, 2**63], None)):
        with pytest.raises(tl.DTypeError):
            tl.asarray(bad, dtype=dtype)


def test_python_floats_keep_their_precision_beside_float64():
    x = tl.zeros(1, tl.float64)
    x += [0.1]
    for result in (
        x,
        tl.add([0.1], x - x),
        tl.asarray([np.float64(0.1)]),
        tl.asarray([x[0], 0.1])[1],
        tl.add(np.float64(0.1), 0),
    ):
        assert result.item() == 0.1
    assert tl.add(x, 10**30).item() == tl.full(1, 10**30, tl.float64).item() == 1e30
    with pytest.raises(tl.DTypeError):
        tl.asarray(np.datetime64("2020-01-01"))


def test_numpy_functions_see_an_array():
    x = tl.asarray([1.0, 3.0])
    total = alias = np.zeros(2)
    total += x
    assert total is alias
    assert alias.tolist() == [1, 3]
    assert (np.mean(x), np.concatenate([x, x]).tolist(), np.negative(x).tolist()) == (2, [1, 3, 1, 3], [-1, -3])
    assert (np.full(2, 2) < x).tolist() == [False, True]
    with pytest.raises(tl.AutogradError):
        np.exp(tl.ones(1, requires_grad=True))


def test_a_long_chain_of_round_trips_can_be_freed():
    x = tl.ones(1)
    for _ in range(100_000):
        x = tl.asarray(np.asarray(x))
    assert x.item() == 1
    del x
