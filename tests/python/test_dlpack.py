"""DLPack, against NumPy and against capsules that are built and read field by field."""

import ctypes
import gc
import weakref

import numpy as np
import pytest
from file_samples import NUMPY_DTYPES, assert_same, layouts

import tenslet as tl

READ_ONLY, COPIED = 1, 2
Deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Managed(ctypes.Structure):
    """DLManagedTensorVersioned, with its inner structures spelled out."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", Deleter),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def integers(*values):
    return (ctypes.c_int64 * len(values))(*values)


class Producer:
    """Four of the float32 numbers 0 to 5, unless `fields` say otherwise. It has to outlive what is made from it."""

    NAME = b"dltensor_versioned"

    def __init__(self, memory=None, **fields):
        self.memory = np.arange(6, dtype="float32") if memory is None else memory
        self.deletions = []
        usual = {"major": 1, "device_type": 1, "ndim": 1, "code": 2, "bits": 32, "lanes": 1, "shape": integers(4)}
        self.managed = Managed(**{**usual, "data": self.memory.ctypes.data, **fields})
        self.managed.deleter = Deleter(self.deletions.append)

    def __dlpack__(self, **keywords):
        self.keywords = keywords
        return new_capsule(ctypes.addressof(self.managed), self.NAME, None)


class OldProducer:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return (1, 0)


def exported(x, field, **keywords):
    capsule = x.__dlpack__(max_version=(1, 0), **keywords)
    return getattr(Managed.from_address(capsule_pointer(capsule, Producer.NAME)), field)


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_every_dtype_and_layout_is_shared(dtype):
    for array in layouts(dtype).values():
        back = np.from_dlpack(tl.from_dlpack(array))
        assert_same(back, array)
        assert array.size == 0 or (back.ctypes.data, back.strides) == (array.ctypes.data, array.strides)
        assert back.flags.writeable == array.flags.writeable


def test_known_cases():
    source = np.arange(12.0).reshape(3, 4)[:, ::-1]
    x = tl.from_dlpack(source)
    assert (x.strides, np.shares_memory(x, source), x.tolist()) == ((4, -1), True, source.tolist())
    producer = Producer(byte_offset=8)
    assert tl.from_dlpack(producer.__dlpack__()).tolist() == [2, 3, 4, 5]


def test_the_deleter_runs_once_when_the_last_view_goes():
    producer = Producer(ndim=2, shape=integers(2, 3))
    capsule = producer.__dlpack__()
    view = tl.from_dlpack(capsule)[1]
    with pytest.raises(tl.ArgumentError, match="used_dltensor_versioned"):
        tl.from_dlpack(capsule)
    assert (view.tolist(), producer.deletions) == ([3, 4, 5], [])
    del view
    assert producer.deletions == [ctypes.addressof(producer.managed)]


@pytest.mark.parametrize("max_version", [None, (0, 8), (1, 0), (2, 0)])
def test_an_unused_capsule_keeps_the_memory_until_it_goes(max_version):
    source = np.ones(2)
    watcher = weakref.ref(source)
    capsule = tl.asarray(source).__dlpack__(max_version=max_version)
    assert ('"dltensor_versioned"' if max_version and max_version[0] else '"dltensor"') in repr(capsule)
    del source
    gc.collect()
    assert watcher() is not None
    del capsule
    assert watcher() is None


def test_old_capsules():
    source = np.arange(4.0)[::-1]
    for x in (
        tl.from_dlpack(OldProducer(source)),
        tl.from_dlpack(source.__dlpack__()),
        tl.asarray(OldProducer(source)),
    ):
        assert np.shares_memory(np.from_dlpack(OldProducer(x)), source)
        assert x.tolist() == [3, 2, 1, 0]
    assert not np.shares_memory(tl.from_dlpack(OldProducer(source), copy=True), source)


def test_copies_on_import():
    source = np.ones(2)
    for make in (np.asarray, tl.asarray):
        shares = [np.shares_memory(tl.from_dlpack(make(source), copy=copy), source) for copy in (None, False, True)]
        assert shares == [True, True, False]
    copied = Producer(flags=COPIED)
    assert np.shares_memory(tl.from_dlpack(copied, copy=True, device=tl.Target.cpu), copied.memory)
    assert copied.keywords == {"max_version": (1, 0), "copy": True, "dl_device": (1, 0)}

    memory = np.frombuffer(b"\0" + np.arange(6, dtype="float32").tobytes(), "uint8")
    misaligned = Producer(memory, byte_offset=21, ndim=3, shape=integers(2, 1, 2), strides=integers(-1, 9, -2))
    assert tl.from_dlpack(misaligned).tolist() == [[[5, 3]], [[4, 2]]]
    assert len(misaligned.deletions) == 1
    for producer in (copied, misaligned):
        with pytest.raises(BufferError, match="copy=False"):
            tl.from_dlpack(producer, copy=False)


def test_read_only_memory():
    producer = Producer(flags=READ_ONLY)
    x = tl.from_dlpack(producer)
    with pytest.raises(tl.ArgumentError, match="read-only"):
        x[0] = 1
    assert not tl.from_dlpack(producer, copy=True).is_read_only()
    assert [exported(x, "flags", copy=copy) for copy in (None, False, True)] == [READ_ONLY, READ_ONLY, COPIED]
    assert [exported(y, "flags") for y in (tl.ones(2), tl.ones(1).broadcast_to(2))] == [0, READ_ONLY]
    with pytest.raises(BufferError, match="read-only"):
        x.__dlpack__()
    assert tl.from_dlpack(x.__dlpack__(copy=True)).tolist() == [0, 1, 2, 3]
    del x


def test_bfloat16():
    class Unconvertible(Producer):
        def __array__(self, dtype=None, copy=None):
            raise TypeError("NumPy has no such dtype")

    for kind in (Producer, Unconvertible):
        producer = kind(np.array([0x3F80, 0xC000, 0x4040, 0], "uint16"), code=4, bits=16)
        for convert in (tl.from_dlpack, tl.asarray, tl.positive):
            assert (convert(producer).dtype, convert(producer).tolist()) == (tl.bfloat16, [1, -2, 3, 0])
    assert [exported(tl.ones(1, tl.bfloat16), field) for field in ("code", "bits", "lanes")] == [4, 16, 1]


@pytest.mark.parametrize(
    ("fields", "error", "words"),
    [
        ({"device_type": 10}, BufferError, "CPU"),
        ({"major": 2}, BufferError, "version 1, got 2"),
        ({"data": None}, BufferError, "null"),
        ({"shape": None}, BufferError, "null"),
        ({"code": 10, "bits": 8}, tl.DTypeError, "float8"),
        ({"code": 5, "bits": 32}, tl.DTypeError, "complex32"),
        ({"lanes": 4}, tl.DTypeError, "float32x4"),
        ({"ndim": 33}, tl.ShapeError, "32 axes"),
        ({"ndim": -1}, tl.ShapeError, "32 axes"),
        ({"shape": integers(-1)}, tl.ShapeError, "negative"),
        ({"strides": integers(2**62)}, tl.ShapeError, "overflow"),
    ],
)
def test_a_refused_capsule_stays_unused(fields, error, words):
    producer = Producer(**fields)
    capsule = producer.__dlpack__()
    with pytest.raises(error, match=f"^from_dlpack: .*{words}"):
        tl.from_dlpack(capsule)
    assert (producer.deletions, "used" in repr(capsule)) == ([], False)


def test_other_refusals():
    on_gpu = Producer()
    on_gpu.__dlpack_device__ = lambda: (10, 0)
    with pytest.raises(BufferError, match="CPU"):
        tl.from_dlpack(on_gpu)
    with pytest.raises(AttributeError, match="__dlpack__"):
        tl.from_dlpack([1])
    with pytest.raises(BufferError):
        tl.from_dlpack(np.zeros(1, "U1"))
    with pytest.raises(tl.AutogradError, match="detach"):
        tl.from_dlpack(tl.ones(1, requires_grad=True))
    assert exported(tl.ones(1), "device_type", dl_device=tl.ones(1).__dlpack_device__()) == 1
    with pytest.raises(BufferError, match="CPU"):
        tl.ones(1).__dlpack__(dl_device=(2, 0))
    with pytest.raises(tl.ArgumentError, match="stream"):
        tl.ones(1).__dlpack__(stream=1)


def test_a_long_chain_of_round_trips_can_be_freed():
    x = tl.ones(1)
    for _ in range(100_000):
        x = tl.from_dlpack(np.from_dlpack(x))
    assert x.item() == 1
    del x
