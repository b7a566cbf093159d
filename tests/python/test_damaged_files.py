"""Files that are damaged, or are something else, give a FormatError that names the file and the fault."""

import gzip
import json
import pickle
import struct
import zipfile
from zipfile import ZIP_DEFLATED

import numpy as np
import pytest
import safetensors.numpy
from file_samples import assert_same, entry, npy, npy_of, safetensors_of, written, zip_of

import tenslet as tl

PAIR = npy_of("|u1", (2,), b"ab")
TERABYTE = npy_of("|u1", (2**40,))
ENTRY = json.dumps(entry()).encode()

FAULTS = {
    "is empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n",
    "HTML page": b"\n\n<!DOCTYPE html><title>404</title>",
    "XML page": b'<?xml version="1.0"?><Error/>',
    "starts with 'Entry not found'": b"Entry not found",
    "nothing but zeros": bytes(1000),
    "a pickle": pickle.dumps({"weights": [1.0]}),
    "PyTorch checkpoint": zip_of({"archive/data.pkl": b"", "archive/version": b"3"}),
    "gzip": gzip.compress(PAIR),
    "no weight_map": b'{"error": "no access"}',
    # .npy
    r"\(object\)": written(np.save, np.array([None])),
    "Unicode string": written(np.save, np.array(["a"])),
    "datetime64": written(np.save, np.zeros(1, "datetime64[s]")),
    "structured dtype": written(np.save, np.zeros(1, "f4, u1")),
    "longdouble": npy_of("<f16", (0,)),
    "no dtype for ''": npy_of("", (0,)),
    "version 1.0, 2.0 or 3.0, got 4.0": npy("{}", version=4),
    "header of at most 1048576": b"\x93NUMPY\2\0\xff\xff\xff\xff{",
    "has no 'descr'": npy("{}"),
    "'shape' twice": npy("{'shape': (), 'shape': ()}"),
    "unknown key 'extra'": npy("{'extra': ()}"),
    "True or False": npy("{'fortran_order': 2}"),
    "an extent.*'-1": npy_of("|u1", (-1,)),
    "an extent.*'1000": npy_of("|u1", (10**30,)),
    "an extent.*'[(]": npy("{'shape': " + "(" * 10_000),
    "at most 32 axes, got more": npy_of("|u1", (1,) * 33, b"a"),
    "size of shape .0, .* overflows": npy_of("<f8", (0, 2**40, 2**40)),
    "cut off: uint8 of shape .1099511627776.": TERABYTE,
    "but there are 1 more": PAIR + b"c",
    # .npz
    "member 'x.npy'.*CRC": zip_of({"x.npy": PAIR}).replace(b"}ab", b"}ac"),
    "expected CRC 00000001": zip_of({"x.npy": PAIR}, ZIP_DEFLATED, CRC=1),
    "member 'notes.txt'.*expected a .npy array": zip_of({"notes.txt": b"Not an array."}),
    "name 'x' twice": zip_of({"x.npy": PAIR, "x": PAIR}),
    "names in UTF-8": zip_of({"x.npy": PAIR}).replace(b"x.npy", b"\xff.npy"),
    "encrypted": zip_of({"x.npy": PAIR}, flag_bits=1),
    "compression method 12": zip_of({"x.npy": PAIR}, compress_type=zipfile.ZIP_BZIP2),
    "cannot hold": zip_of({"x.npy": TERABYTE}, ZIP_DEFLATED, file_size=len(TERABYTE) + 2**40),
    "overlaps what follows": zip_of({"x.npy": TERABYTE}, file_size=2**41, compress_size=2**41),
    "'y.npy' is not at offset 0": zip_of({"x.npy": PAIR, "y.npy": PAIR}, header_offset=0),
    "inflate to .* got more": zip_of({"x.npy": PAIR + bytes(10**6)}, ZIP_DEFLATED, file_size=len(PAIR)),
    r"inflate to .* got \d+": zip_of({"x.npy": PAIR[:-1]}, ZIP_DEFLATED, file_size=len(PAIR)),
    "stops short": zip_of({"x.npy": PAIR}, ZIP_DEFLATED, compress_size=9),
    "needs 2 bytes, but there are 3": zip_of({"x.npy": PAIR + b"c"}),
    # safetensors
    "at most 100000000 bytes": struct.pack("<Q", 2**63) + b"{}",
    "cut off: its safetensors header": struct.pack("<Q", 10**8) + b"{}",
    "header to be an object": safetensors_of(b" []"),
    "JSON is damaged or cut off": safetensors_of(b'{"x\xff": 1}'),
    "which is 0": safetensors_of(b"{}\0more"),
    "nested at most 64": safetensors_of(b'{"x": {"note": ' + b"[" * 10**6),
    "key 'x' twice": safetensors_of(b'{"x": ' + ENTRY + b', "\\u0078": ' + ENTRY + b"}", b"ab"),
    "map strings to strings": safetensors_of({"__metadata__": {"epoch": 3}}),
    "'x'.*an object that describes it": safetensors_of({"x": 1}),
    "'x'.*expected a shape": safetensors_of({"x": {"dtype": "U8", "data_offsets": [0, 0]}}),
    "'x'.*expected a dtype": safetensors_of({"x": {}}),
    "'negative'.*list of integers": safetensors_of({"negative": entry(shape=[-2])}, b"ab"),
    "'float'.*list of integers": safetensors_of({"float": entry(shape=[2.0])}, b"ab"),
    "'x'.*at most 32 axes": safetensors_of({"x": entry(shape=[1] * 33, offsets=[0, 1])}, b"a"),
    "start and then its end": safetensors_of({"x": entry(offsets=[2, 0])}, b"ab"),
    "two integers": safetensors_of({"x": entry(offsets=[0, 2**64 - 1])}, b"ab"),
    "leaves a hole": safetensors_of({"x": entry(offsets=[1, 3])}, b"abc"),
    "overlaps another": safetensors_of({"x": entry(), "y": entry(offsets=[1, 3])}, b"abc"),
    "is too long": safetensors_of({"x": entry()}, b"abc"),
    "cut off: its tensors": safetensors_of({"x": entry(shape=[2**40], offsets=[0, 2**40])}, b"ab"),
    "data_offsets give 2": safetensors_of({"x": entry(shape=[2**40])}, b"ab"),
    "'x'.*overflows": safetensors_of({"x": entry(shape=[2**32, 2**32], offsets=[0, 0])}),
    **{f"'x'.*{code}": safetensors_of({"x": entry(code)}, b"ab") for code in ("F4", "F6_E2M3", "F8_E4M3")},
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_fault_is_named(tmp_path, fault):
    (tmp_path / "model.safetensors").write_bytes(FAULTS[fault])
    with pytest.raises(tl.FormatError, match=f"^load: '.*/model.safetensors'.*{fault}"):
        tl.load(tmp_path / "model.safetensors")


def test_a_damaged_checkpoint(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    for path in (tmp_path / "outside.safetensors", folder / "a.safetensors"):
        tl.save(path, {"x": [1]})
    tl.save(folder / "a.npz", {"x": [1]})
    (folder / "pointer").write_bytes(FAULTS["Git LFS pointer"])
    index = folder / "model.safetensors.index.json"
    escapes = [
        "../outside.safetensors",
        "b/../../outside.safetensors",
        str(tmp_path / "outside.safetensors"),
        "a\0",
        "",
    ]
    for weight_map, error, words in [
        *(({"x": name}, tl.FormatError, "inside the index's folder") for name in escapes),
        ({"y": "a.safetensors"}, tl.FormatError, "a.safetensors.*'y'"),
        ({"x": "pointer"}, tl.FormatError, "pointer.*Git LFS"),
        ({"x": "a.npz"}, tl.FormatError, "a.npz.*safetensors format"),
        ({"x": index.name}, tl.FormatError, "safetensors format"),
        ({"x": 1}, tl.FormatError, "weight_map"),
        ([], tl.FormatError, "weight_map"),
        ({"x": "missing"}, tl.IoError, "missing.*No such file"),
    ]:
        index.write_text(json.dumps({"weight_map": weight_map}))
        with pytest.raises(error, match=f"{index.name}.*{words}"):
            tl.load(index)
    with pytest.raises(tl.FormatError, match="by its path"):
        tl.load(index.read_bytes())


ARRAYS = {"a": np.arange(6, dtype="float32").reshape(2, 3), "b": np.array([5, 6], "int16")}
WHOLE = {
    "npy": (written(np.save, ARRAYS["a"]), None),
    "npz": (written(np.savez, **ARRAYS), lambda _: ARRAYS),
    "deflated": (written(np.savez_compressed, **ARRAYS), lambda _: ARRAYS),
    "safetensors": (safetensors.numpy.save(ARRAYS), safetensors.numpy.load),
}


@pytest.mark.parametrize("kind", WHOLE)
def test_every_prefix_is_called_cut_off(kind):
    whole, _ = WHOLE[kind]
    for length in range(len(whole)):
        with pytest.raises(tl.FormatError, match="cut off"):
            tl.load(whole[:length])


@pytest.mark.parametrize("kind", WHOLE)
def test_changed_bytes_are_refused_or_read_rightly(kind):
    whole, expected = WHOLE[kind]
    random = np.random.default_rng(0)
    refused = 0
    for _ in range(2000):
        damaged = bytearray(whole)
        for position in random.integers(len(whole), size=random.integers(1, 4)):
            damaged[position] ^= 1 << int(random.integers(8))
        try:
            loaded = tl.load(damaged)
        except tl.FormatError:
            refused += 1
            continue
        if expected:
            assert_same(loaded, expected(bytes(damaged)))
        else:
            assert loaded.size * loaded.dtype.itemsize == ARRAYS["a"].nbytes
    assert 1000 < refused < 2000
