"""Tensor files in the `tenslet` command: as inputs, and under `inspect` and `convert`."""

import itertools
import json
import re
import struct
import zipfile
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from command_line import A, B, as_input, save_identity
from command_line import tenslet as tenslet
from numpy.testing import assert_array_equal
from onnx import helper

import tenslet as tl

DTYPES = [np.dtype(code) for code in ("?", "u1", "u4", "u8", "i1", "i4", "i8", "f2", "f4", "f8", "c8", "c16")]
EDGES = [0, 1, -1, 2, 0.5, 255, 2049, 1e5, 2**24 + 1, 2**31 - 1, 2**31, 2**53 + 1, 2**63 - 1, 2**63, -(2**63)]
EDGES += [2**64 - 1, 2**64, 1e300, np.inf, np.nan]


def exact(value):
    return Fraction(int(value) if value.dtype.kind in "bui" else float(value.real))


def held_as(number, dtype):
    """The nearest float, or the very integer; None if there is none."""
    if dtype.kind in "fc":
        with np.errstate(over="ignore"):
            value = dtype.type(float(number))
        return value if np.isfinite(value) or not np.isfinite(float(number)) else None
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return dtype.type(int(number)) if least <= number <= most and number == int(number) else None


@pytest.mark.parametrize("target", DTYPES, ids=str)
def test_an_input_is_converted_unless_a_value_does_not_fit(tenslet, target):
    save_identity([None], helper.np_dtype_to_tensor_dtype(target))
    for source, edge in itertools.product(DTYPES, EDGES):
        value = held_as(edge, source)
        if value is None:
            continue
        np.save("x.npy", np.array([0, value], source))
        expected = held_as(value.item().real, target)
        if source.kind in "bui" and expected is not None and exact(expected) != exact(value):
            expected = None
        if expected is None:
            assert re.search(f"the input 'x' has .* {target}", tenslet("run identity.onnx -i x.npy", 1))
        else:
            tenslet("run identity.onnx -i x.npy -o y.npy")
            assert_array_equal(np.load("y.npy"), np.array([0, expected], target), strict=True)


def test_a_value_that_does_not_fit_is_shown(tenslet):
    for values, dtype, shown in (([[1, 2.5]], "i8", "2.5"), ([[300, 1]], "u1", "300"), ([[1, 2j]], "f4", "2j")):
        save_identity([2, 1], helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
        np.save("x.npy", np.array(values).T)
        assert shown in tenslet("run identity.onnx -i x.npy", 1)


def test_every_command_converts_the_tensors_of_an_archive(tenslet):
    np.savez("wide.npz", a=A.astype("f8"), b=B.astype("i4"))
    assert "-1, 0, 1, 2, 3, 4" in tenslet("run two.onnx -i wide.npz")
    assert "b: float32" in tenslet("bench two.onnx -i wide.npz --runs 1")
    assert "largest change" in tenslet("optimize two.onnx -o out.onnx --sample wide.npz")


def save_mixed(save=np.savez, **arrays):
    foreign = {"names": np.array(["cat"]), "ragged": np.array([{}]), "dates": np.array(["2020"], "M8")}
    save("mixed.npz", **foreign, records=np.zeros(2, "f4,i4"), **arrays)
    with zipfile.ZipFile("mixed.npz", "a") as archive:
        archive.writestr("README.txt", "words")
    return "mixed.npz"


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_members_that_are_not_needed_stand_in_nobodys_way(tenslet, save):
    for arrays, prefix in itertools.product(({"x": A, "labels": B}, {"image": A}), ("x=", "")):
        assert_array_equal(as_input(tenslet, "", [2, 3], file=prefix + save_mixed(save, **arrays)), A)
    assert "-1, 0, 1" in tenslet(f"run two.onnx -i {save_mixed(save, a=A, b=B, labels=B)}")
    assert "it holds names, ragged" in tenslet("run identity.onnx -i x=mixed.npz", 1)
    assert "member 'x.npy'" in tenslet(f"run identity.onnx -i x={save_mixed(save, x=np.array(['a']), other=A)}", 1)
    assert "no tensor with the name of an input" in tenslet("run two.onnx -i mixed.npz", 1)


def test_inspect_and_convert_tell_of_members_that_they_cannot_read(tenslet):
    report = json.loads(tenslet(f"inspect {save_mixed(a=A, b=B)} --json"))
    assert [entry["name"] for entry in report["tensors"]] == ["a", "b"]
    assert list(report["unreadable"]) == ["names", "ragged", "dates", "records", "README.txt"]
    assert re.search("unreadable .*names.npy", tenslet("inspect mixed.npz"))
    assert re.search("names.npy.*--name", tenslet("convert mixed.npz out.npz", 1))
    assert not Path("out.npz").exists()
    tenslet("convert mixed.npz out.npy --name a")
    assert_array_equal(np.load("out.npy"), A)


def test_a_safetensors_file_may_have_dtypes_that_tenslet_lacks(tenslet):
    def save(name, header_bytes):
        entries = {
            name: {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]},
            "small": {"dtype": "F8_E4M3", "shape": [2], "data_offsets": [24, 26]},
        }
        header = json.dumps(entries).encode().ljust(header_bytes)
        Path("a.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + A.tobytes() + b"ab")
        return "a.safetensors"

    # The second length spells the signature of JPEG XL.
    for header_bytes in (0, 0x0AFF):
        assert_array_equal(as_input(tenslet, "", [2, 3], file=save("x", header_bytes)), A)
    assert "no tensor called 'x'" in tenslet(f"run identity.onnx -i {save('scale', 0)}", 1)


def test_a_sharded_checkpoint_is_read_by_either_name(tenslet):
    tl.save("shards.safetensors", {"a": A, "b": B}, max_shard_bytes=24)
    for name in ("shards.safetensors", "shards.safetensors.index.json"):
        assert "-1, 0, 1" in tenslet(f"run two.onnx -i {name}")
        assert json.loads(tenslet(f"inspect {name} --json"))["bytes"] == 48


def test_inspect_reads_only_the_headers_of_an_archive(tenslet):
    np.savez("large.npz", a=np.ones(10**5), b=B)
    Path("large.npz").write_bytes(Path("large.npz").read_bytes().replace(np.ones(10).tobytes(), bytes(80), 1))
    assert "800.0 kB" in tenslet("inspect large.npz")
    assert "CRC" in tenslet("convert large.npz out.npz", 1)


def test_inspect_tensor_files(tenslet):
    safetensors.numpy.save_file({"a": A, "n": np.arange(3)}, "weights.bin", {"note": "one\ntwo"})
    report = json.loads(tenslet("inspect weights.bin --json"))
    assert {"name": "a", "dtype": "float32", "shape": [2, 3]} in report["tensors"]
    assert (report["bytes"], report["metadata"]) == (48, {"note": "one\ntwo"})
    assert re.search(r"b +float32 +\[2, 3\] +24 B", tenslet("inspect both.npz"))
    assert "0, 1, 2, 3, 4, 5" in tenslet("inspect a.npy")


def test_convert(tenslet):
    safetensors.numpy.save_file({"a": A, "n": np.arange(3)}, "in.safetensors", {"note": "kept"})
    tenslet("convert in.safetensors half.safetensors --dtype float16")
    converted = safetensors.numpy.load_file("half.safetensors")
    assert_array_equal(converted["a"], A.astype(np.float16), strict=True)
    assert_array_equal(converted["n"], np.arange(3), strict=True)
    assert tl.load_metadata("half.safetensors") == {"note": "kept"}
    tenslet("convert in.safetensors one.npy --name a")
    tenslet("convert one.npy one.npz --name w --compress")
    with np.load("one.npz") as archive:
        assert_array_equal(archive["w"], A, strict=True)


def test_convert_refuses_to_overflow(tenslet):
    np.save("large.npy", np.float32([1e5, -np.inf]))
    assert "too large for float16" in tenslet("convert large.npy half.npy --dtype float16", 1)


def test_convert_tells_of_metadata_that_has_no_place(tenslet):
    safetensors.numpy.save_file({"a": A}, "in.safetensors", {"format": "pt", "epoch": "3"})
    tenslet("convert in.safetensors out.npz", remark="no place for the metadata 'epoch'\n")


def test_convert_works_in_place_when_nothing_is_lost(tenslet):
    large = np.random.default_rng(0).random(2**21, np.float32)
    safetensors.numpy.save_file({"a": large}, "large.safetensors", {"note": "kept"})
    tenslet("convert large.safetensors large.safetensors --dtype float64")
    assert_array_equal(safetensors.numpy.load_file("large.safetensors")["a"], large.astype("f8"), strict=True)
    assert tl.load_metadata("large.safetensors")["note"] == "kept"
