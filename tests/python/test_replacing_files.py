"""A save leaves nothing of the old checkpoint to be loaded, and keeps who may read it."""

import errno
import os
import stat
import struct
import threading

import pytest

import tenslet as tl

ACCESS, DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root may give a file away")


def weights(value):
    return {name: tl.full(4, value) for name in "abcd"}


def values(path):
    return {x[0].item() for x in tl.load(path).values()}


SAVES = {
    "single": lambda path: tl.save(path, weights(2)),
    "two shards": lambda path: tl.save(path, weights(2), max_shard_bytes=64),
    "four shards": lambda path: tl.save(path, weights(2), max_shard_bytes=1),
    "checkpoint": lambda path: tl.save_checkpoint(path, {}),
}


@pytest.mark.parametrize("name", ["model.safetensors", "Model.SafeTensors"])
@pytest.mark.parametrize("save", ["single", "checkpoint"])
def test_a_single_file_replaces_shards(tmp_path, name, save):
    path = tmp_path / name
    tl.save(tmp_path / "other.safetensors", weights(0), max_shard_bytes=64)
    others = set(tmp_path.iterdir())
    tl.save(path, weights(1), max_shard_bytes=64)
    SAVES[save](path)
    assert set(tmp_path.iterdir()) == {path, *others}
    tl.save(f"{path}.index.json", weights(3))
    assert (path.exists(), values(path)) == (False, {3})


def test_a_save_through_a_link_replaces_the_shards_of_its_target(tmp_path):
    tl.save(tmp_path / "model.safetensors", weights(1), max_shard_bytes=64)
    (tmp_path / "latest.safetensors").symlink_to("model.safetensors")
    tl.save(tmp_path / "latest.safetensors", weights(2))
    assert sorted(os.listdir(tmp_path)) == ["latest.safetensors", "model.safetensors"]


def test_a_save_that_fails_leaves_the_shards(tmp_path):
    path = tmp_path / "model.safetensors"
    tl.save(path, weights(1), max_shard_bytes=64)
    with pytest.raises(tl.IoError, match="file system of"):
        tl.save(path, {"a": tl.ones(1, tl.float64).broadcast_to(2**58)})
    assert values(path) == {1}


def test_saves_at_once_leave_one_whole_checkpoint(tmp_path):
    path = tmp_path / "model.safetensors"

    def save(barrier, value, limit):
        barrier.wait()
        tl.save(path, weights(value), max_shard_bytes=limit)

    for limits in [(1, 1, 1), (1, 64, None)] * 10:
        barrier = threading.Barrier(len(limits))
        savers = [threading.Thread(target=save, args=(barrier, *each)) for each in enumerate(limits)]
        for saver in savers:
            saver.start()
        for saver in savers:
            saver.join()
        (value,) = values(path)
        assert len(os.listdir(tmp_path)) == {1: 5, 64: 3, None: 1}[limits[value]]


def access_list(group, user=0o6):
    """The owner, user 4242, the file's group, the mask and all others, in the kernel's form."""
    entries = [(1, 0o6, -1), (2, user, 4242), (4, group, -1), (16, 0o6, -1), (32, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def set_attribute(path, name, value):
    try:
        os.setxattr(path, name, value)
    except OSError as error:
        if error.errno == errno.ENOTSUP:
            pytest.skip(f"the file system has no {name}")
        raise


def rights_of(path):
    status = path.stat()
    attributes = {name: os.getxattr(path, name) for name in os.listxattr(path)}
    return stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid, attributes


def restrict(folder):
    for file in folder.iterdir():
        set_attribute(file, ACCESS, access_list(0))
        set_attribute(file, "user.origin", b"\0kept")
        set_attribute(file, "user.empty", b"")
        if os.geteuid() == 0:
            os.chown(file, 1234, 5678)
    return rights_of(file)


@pytest.mark.parametrize("second", SAVES)
@pytest.mark.parametrize("first", ["single", "two shards"])
def test_rights_and_attributes_pass_to_each_file_of_the_new_checkpoint(tmp_path, first, second):
    SAVES[first](tmp_path / "model.safetensors")
    expected = restrict(tmp_path)
    SAVES[second](tmp_path / "model.safetensors")
    assert all(rights_of(file) == expected for file in tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.npy", lambda path: tl.save(path, [1])),
        ("a.npz", lambda path: tl.save(path, [1])),
        ("a.onnx", lambda path: tl.export(tl.exp, (tl.ones(2),), path)),
    ],
)
def test_rights_and_attributes_are_kept_in_every_format(tmp_path, name, save):
    (tmp_path / name).touch()
    expected = restrict(tmp_path)
    save(tmp_path / name)
    assert rights_of(tmp_path / name) == expected


def test_a_file_without_a_list_does_not_get_the_folders(tmp_path):
    path = tmp_path / "a.npy"
    path.touch(0o640)
    expected = rights_of(path)
    set_attribute(tmp_path, DEFAULT, access_list(0))
    tl.save(path, [1])
    assert rights_of(path) == expected


@as_root
def test_a_group_that_cannot_be_kept_passes_no_rights_on(tmp_path, monkeypatch):
    tmp_path.chmod(0o777)
    monkeypatch.chdir(tmp_path)
    tl.save("a.npy", [1])
    set_attribute("a.npy", ACCESS, access_list(0o4))
    os.chown("a.npy", 1234, 5678)
    os.seteuid(4242)
    try:
        tl.save("a.npy", [2])
    finally:
        os.seteuid(0)
    assert (os.stat("a.npy").st_uid, os.getxattr("a.npy", ACCESS)) == (4242, access_list(0))
