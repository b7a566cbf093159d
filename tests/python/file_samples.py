"""Arrays to save, and files built byte by byte from the formats' specifications."""

import io
import json
import struct
import zipfile

import ml_dtypes  # noqa: F401 (it gives NumPy the name "bfloat16")
import numpy as np
from view_chains import FLOATS, INTEGERS

NUMPY_DTYPES = ["bool", *INTEGERS, *FLOATS, "complex64", "complex128"]
ALL_DTYPES = [*NUMPY_DTYPES, "bfloat16"]


def layouts(dtype):
    """Arrays by the name of their layout."""
    random = np.random.default_rng(0)
    numbers = random.integers(0, 2 if dtype == "bool" else 100, (4, 5, 6))
    base = (numbers + 1j * numbers[::-1] if dtype.startswith("complex") else numbers).astype(dtype)
    return {
        "row-major": base,
        "column-major": base.T,
        "permuted": base.transpose(1, 2, 0),
        "reversed and stepped": base[::-1, 1:, ::-2],
        "broadcast": np.broadcast_to(base[0, :, :1], (2, 5, 3)),
        "vector": base[0, 0, :3],
        "scalar": base[1, 1, 1, ...],
        "empty": base[:0, 0, :3],
    }


def assert_same(actual, expected):
    """Arrays or tensors, or dicts of them, with the same dtype, shape and bits."""
    if isinstance(expected, dict):
        assert sorted(actual) == sorted(expected)
        for name in expected:
            assert_same(actual[name], expected[name])
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    expected = expected if expected.dtype.isnative else expected.astype(expected.dtype.newbyteorder("="))
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def written(write, *args, **kwargs):
    stream = io.BytesIO()
    write(stream, *args, **kwargs)
    return stream.getvalue()


def npy(header, data=b"", version=1):
    length = struct.pack("<H" if version == 1 else "<I", len(header))
    return b"\x93NUMPY" + bytes([version, 0]) + length + header.encode() + data


def npy_of(descr, shape, data=b""):
    return npy(f"{{'descr': {descr!r}, 'fortran_order': False, 'shape': {shape}}}", data)


def safetensors_of(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(dtype="U8", shape=(2,), offsets=(0, 2)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def zip_of(members, method=zipfile.ZIP_STORED, **claims):
    """`claims` are what the directory says of each member, in place of the truth."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, method)
            for field, value in claims.items():
                setattr(archive.getinfo(name), field, value)
    return stream.getvalue()
