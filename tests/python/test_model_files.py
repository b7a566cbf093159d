"""Reading ONNX files: each encoding of a tensor, external data, and files that are damaged or are something else."""

import contextlib
import io
import pickle

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node
from onnx_graphs import make_model

import tenslet as tl
from tenslet import onnx_backend

TYPES = "BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 FLOAT16 BFLOAT16 FLOAT DOUBLE COMPLEX64 COMPLEX128"
VALUES = np.arange(2000, dtype=np.float32)


def giving(*tensors):
    """A model whose outputs are its initializers."""
    proto = make_model([], {}, [tensor.name for tensor in tensors])
    proto.graph.initializer.extend(tensors)
    return proto


def outputs_of(source, **options):
    content = source.SerializeToString() if isinstance(source, onnx.ModelProto) else source
    return onnx_backend.TensletRep(tl.Model.load(content, **options)).run([])


def varint(value):
    value &= 2**64 - 1
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, content):
    if isinstance(content, int):
        return varint(number << 3) + varint(content)
    return varint(number << 3 | 2) + varint(len(content)) + content


def file_with(graph):
    return field(1, 10) + field(7, graph + field(12, field(1, b"w"))) + field(8, field(2, 21))


def file_with_tensor(fields):
    return file_with(field(5, field(8, b"w") + fields))


@pytest.mark.parametrize("name", TYPES.split())
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3), (5000,)])
def test_each_dtype_raw_and_typed(name, shape):
    code = TensorProto.DataType.Value(name)
    array = np.random.default_rng(0).integers(-100, 100, shape).astype(helper.tensor_dtype_to_np_dtype(code))
    typed = helper.make_tensor("typed", code, shape, array.flatten())
    assert not typed.raw_data
    for output in outputs_of(giving(typed, numpy_helper.from_array(array, "raw"))):
        np.testing.assert_array_equal(output, array, strict=True)


def test_repeated_fields_may_be_packed_or_not():
    single, double = (np.array([1.5, -2, 3], dtype).tobytes() for dtype in (np.float32, np.float64))
    for fields, expected in (
        (field(1, varint(3)) + field(2, 1) + b"\x25" + single[:4] + field(4, single[4:]), [1.5, -2, 3]),
        (field(1, 3) + field(2, 1) + field(4, single[:4]) + field(4, single[4:]), [1.5, -2, 3]),
        (field(1, 3) + field(2, 11) + field(10, double[:16]) + b"\x51" + double[16:], [1.5, -2, 3]),
        (field(7, -1) + field(7, varint(2**62) + varint(5)) + field(2, 7) + field(1, 3), [-1, 2**62, 5]),
        (field(1, 2) + field(2, 9) + field(9, b"\x00\x07") + field(99, b"unknown"), [False, True]),
    ):
        assert outputs_of(file_with_tensor(fields))[0].tolist() == expected


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (field(1, 3) + field(2, 1) + field(9, bytes(8)), "expected 12 bytes"),
        (field(1, 2**40) + field(2, 1), "expected 4398046511104 bytes"),
        (field(1, 2**40) * 2 + field(2, 1), "the tensor 'w'"),
        (field(1, -1) + field(2, 1), "the tensor 'w'"),
        (field(1, 1) * 40 + field(2, 1) + field(9, bytes(4)), "the tensor 'w'"),
        (field(2, 7) + field(7, 1) * 2, "expected 8 bytes"),
        (field(9, bytes(4)), "has no type"),
        (field(2, 99), "the type numbered 99"),
        (field(2, b"1"), "should be an integer"),
        (field(2, 1) + field(9, 0), "should have a length"),
        (field(2, 1) + field(4, 0), "should hold numbers of 4 bytes"),
        (field(2, 7) + field(7, b"\x80"), "runs past the end"),
        (b"\x4a\x7f", "runs past the end"),
        (b"\x10" + b"\xff" * 11, "damaged"),
        (b"\x13", "unknown wire type"),
        (b"\x00\x00", "no valid number"),
    ],
)
def test_a_damaged_tensor_is_refused(fields, message):
    with pytest.raises(tl.FormatError, match=message):
        tl.Model.load(file_with_tensor(fields))


@pytest.mark.parametrize("mmap", [False, True])
def test_large_weights_at_every_alignment(tmp_path, mmap):
    weights = np.random.default_rng(0).random(600_001)
    proto = giving(numpy_helper.from_array(weights, "w"))
    for shift in range(8):
        proto.producer_name = "p" * (1 + shift)
        onnx.save(proto, tmp_path / "model.onnx")
        model = tl.Model.load(tmp_path / "model.onnx", mmap=mmap)
        (tmp_path / "model.onnx").unlink()
        np.testing.assert_array_equal(model.run({})["w"], weights)


def sparse(indices, shape=(2, 3)):
    values = numpy_helper.from_array(np.float32([5, 7]), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), shape)


def with_sparse(tensor):
    proto = make_model([], {}, [])
    proto.graph.node.append(make_node("Constant", [], ["c"], sparse_value=tensor))
    proto.graph.sparse_initializer.append(tensor)
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in "wc")
    return proto


def test_sparse_tensors_are_made_dense():
    for indices in ([1, 5], [[0, 1], [1, 2]]):
        assert [each.tolist() for each in outputs_of(with_sparse(sparse(indices)))] == [[[0, 5, 0], [0, 0, 7]]] * 2
    for tensor in (sparse([1, 6]), sparse([-1, 2]), sparse([[0, 3], [1, 2]]), sparse([1]), sparse([1, 2], [2**40])):
        with pytest.raises(tl.FormatError, match="sparse tensor 'w'"):
            outputs_of(with_sparse(tensor))


def external(path, **entries):
    """Saves a model whose only tensor, of the shape of VALUES, is external."""
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=VALUES.shape, data_location=TensorProto.EXTERNAL)
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(giving(tensor).SerializeToString())
    return path


@pytest.mark.parametrize("one_file", [False, True])
def test_external_data_as_onnx_writes_it(tmp_path, monkeypatch, one_file):
    arrays = [np.arange(3, dtype=np.int8), VALUES, np.arange(1_200_000, dtype=np.int32), VALUES > 5, np.zeros(0)]
    proto = giving(*(numpy_helper.from_array(array, f"w{index}") for index, array in enumerate(arrays)))
    onnx.save(
        proto, tmp_path / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=one_file, size_threshold=0
    )
    monkeypatch.chdir(tmp_path)
    for source in (tmp_path / "m.onnx", "m.onnx"):
        for output, array in zip(outputs_of(source), arrays, strict=True):
            np.testing.assert_array_equal(output, array, strict=True)
    with pytest.raises(tl.FormatError, match="loaded from its path"):
        tl.Model.load((tmp_path / "m.onnx").read_bytes())


def test_external_data_in_a_cache_of_links(tmp_path):
    external(tmp_path / "blobs/1", location="model.onnx_data", offset=3)
    (tmp_path / "blobs/2").write_bytes(b"abc" + VALUES.tobytes())
    folder = tmp_path / "snapshots/revision/onnx"
    folder.mkdir(parents=True)
    (folder / "model.onnx").symlink_to("../../../blobs/1")
    (folder / "model.onnx_data").symlink_to("../../../blobs/2")
    np.testing.assert_array_equal(outputs_of(folder / "model.onnx")[0], VALUES)


def test_external_data_stays_in_the_models_folder(tmp_path):
    folder = tmp_path / "model"
    (folder / "inner").mkdir(parents=True)
    (tmp_path / "model2").mkdir()
    for path in (tmp_path / "outside", tmp_path / "model2/data", folder / "inner/data"):
        path.write_bytes(VALUES.tobytes())
    (folder / "link").symlink_to("../outside")
    (folder / "sibling").symlink_to("../model2")
    for location in ("../outside", tmp_path / "outside", "inner/../../outside", "link", "sibling/data"):
        with pytest.raises(tl.FormatError, match="outside the model's folder"):
            tl.Model.load(external(folder / "m.onnx", location=location))
    np.testing.assert_array_equal(outputs_of(external(folder / "m.onnx", location="./inner/data"))[0], VALUES)


@pytest.mark.parametrize(
    ("entries", "error", "message"),
    [
        ({"location": "absent"}, FileNotFoundError, "its external data.*absent"),
        ({}, tl.FormatError, "a file's name"),
        ({"location": "data\0"}, tl.FormatError, "a file's name"),
        ({"location": "data", "offset": 1}, tl.FormatError, "cut off"),
        ({"location": "data", "offset": 2**63 - 1}, tl.FormatError, "cut off"),
        ({"location": "data", "offset": -4}, tl.FormatError, "a count of bytes"),
        ({"location": "data", "offset": "0x"}, tl.FormatError, "a count of bytes"),
        ({"location": "data", "length": 4}, tl.FormatError, "expected 8000 bytes"),
    ],
)
def test_bad_external_data(tmp_path, entries, error, message):
    (tmp_path / "data").write_bytes(VALUES.tobytes())
    with pytest.raises(error, match=message):
        tl.Model.load(external(tmp_path / "m.onnx", **entries))


def saved(save):
    buffer = io.BytesIO()
    save(buffer, VALUES)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (bytes(100), "nothing but zeros"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 5\n", "Git LFS pointer"),
        (b"\n\n<!DOCTYPE html><html>Not found</html>", "HTML page"),
        (b'{"error": "no such file"}', "JSON"),
        (b"Entry not found", "starts with 'Entry not found'"),
        (b"\x08\0\0\0\0\0\0\0{}      ", "safetensors"),
        (pickle.dumps([1]), "pickle"),
        (saved(np.save), "a .npy file"),
        (saved(np.savez), "zip archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_kind_of_file_is_named(content, message):
    with pytest.raises(tl.FormatError, match=message):
        tl.Model.load(content)


def nested_branches(depth):
    """The fields of a graph that gives "w", through that many subgraphs."""
    give = field(12, field(1, b"w"))
    graph = field(1, field(1, b"c") + field(2, b"w") + field(4, b"Not"))
    for _ in range(depth):
        branch = field(1, b"then_branch") + field(6, graph + give) + field(20, 5)
        graph = field(1, field(1, b"c") + field(2, b"w") + field(4, b"If") + field(5, branch))
    return graph + field(5, numpy_helper.from_array(np.array(True), "c").SerializeToString())


def test_subgraphs_nest_64_deep():
    assert outputs_of(file_with(nested_branches(64)))[0].tolist() is False
    for depth in (65, 3000):
        with pytest.raises(tl.FormatError, match="nest more than 64 deep"):
            tl.Model.load(file_with(nested_branches(depth)))


def sample():
    return onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21, "l" : 1]>
        g (float[N, 2] x) => (float[N, 2] y) <float[2, 2] w = {1, 2, 3, 4}, int64[1] a = {1}, bool c = {1}> {
            h = MatMul(x, w) t = Transpose<perm = [1, 0]>(h) s = ReduceSum(t, a) f = l.F<k = 0.5>(s)
            u, v = Scan(f, x) <num_scan_inputs = 1, body = b (p, q) => (r, q) { r = Add(p, q) }>
            y = If(c) <then_branch = t () => (z) { z = Concat<axis = 0>(u, v) }, else_branch = e () => (h) {}> }
        <domain: "l", opset_import: ["" : 21]> F <k> (a) => (b) { b = Elu<alpha: float = @k>(a) }""")


def test_a_file_cut_off_anywhere_is_refused():
    content = sample().SerializeToString()
    for length in range(len(content)):
        with pytest.raises(tl.FormatError, match=r"cut off|does not support: the operator l\.F"):
            tl.Model.load(content[:length])


def test_a_mutated_file_runs_or_raises():
    content = sample().SerializeToString()
    inputs = {"x": np.ones((3, 2), np.float32)}
    assert tl.Model.load(content).run(inputs)["y"].shape == (5, 2)
    random = np.random.default_rng(0)
    loaded = 0
    for _ in range(4000):
        mutated = bytearray(content)
        for position in random.integers(len(content), size=random.integers(1, 3)):
            mutated[position] = random.choice([random.integers(256), mutated[position] ^ 1 << random.integers(8)])
        with contextlib.suppress(tl.Error):
            model = tl.Model.load(mutated)
            loaded += 1
            repr(model)
            model.run(inputs)
    assert 100 < loaded < 3600
