import pickle

import numpy as np
import pytest
from file_samples import ALL_DTYPES, assert_same, layouts

import tenslet as tl


class Tagged(tl.Tensor):
    pass


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_every_dtype_and_layout(protocol):
    for dtype in ALL_DTYPES:
        for array in layouts(dtype).values():
            x = pickle.loads(pickle.dumps(tl.asarray(array), protocol))
            assert_same(x, array)
            assert not x.is_read_only()
            assert not np.shares_memory(x, array)


def test_a_view_takes_only_its_own_elements():
    assert len(pickle.dumps(tl.ones(100_000)[:3])) < 200


def test_a_tensor_that_needs_gradients_comes_back_as_a_leaf():
    x = tl.ones(2, requires_grad=True)
    first, again, doubled, plain = pickle.loads(pickle.dumps([x, x, x * 2, x.detach()]))
    assert first is again
    assert (doubled.is_leaf, plain.requires_grad) == (True, False)
    (first * doubled).backward()
    assert (first.grad.tolist(), doubled.grad.tolist(), x.grad) == ([2, 2], [1, 1], None)


def test_a_subclass_keeps_its_attributes():
    x = Tagged([1, 2])
    x.tag = "bias"
    loaded = pickle.loads(pickle.dumps(x))
    assert (type(loaded), loaded.tag, loaded.tolist()) == (Tagged, "bias", [1, 2])


def test_buffers_go_out_of_band_with_no_copy():
    x = tl.arange(10_000)
    buffers = []
    data = pickle.dumps(x, 5, buffer_callback=buffers.append)
    assert len(data) < 200
    assert pickle.loads(data, buffers=buffers).shares_storage(x)
    for moved in (bytes(buffers[0]), memoryview(bytearray(b"\0" + bytes(buffers[0])))[1:]):
        loaded = pickle.loads(data, buffers=[moved])
        assert_same(loaded, x)
        assert not loaded.is_read_only()


def test_a_generator_resumes():
    generator = tl.Generator(2**64 - 1)
    tl.rand(3, generator=generator)
    resumed = pickle.loads(pickle.dumps(generator))
    assert_same(tl.rand(3, generator=resumed), tl.rand(3, generator=generator))


# Version 1, as protocol 4 writes it. These bytes never change: a later form gets a pickle of its own.
TENSOR_1 = (
    b"\x80\x04\x8c\rtenslet._core\x8c\x06Tensor\x93)\x81"
    b"(K\x01\x8c\x07float32K\x01K\x02\x86C\x08\x00\x00\x80?\x00\x00 \xc0\x88Ntb."
)
GENERATOR_1 = b"\x80\x04\x8c\rtenslet._core\x8c\tGenerator\x93K\x07K\x03\x86R."


def test_pickles_of_earlier_releases():
    x, generator = pickle.loads(TENSOR_1), pickle.loads(GENERATOR_1)
    assert (x.dtype, x.tolist(), x.requires_grad) == (tl.float32, [[1, -2.5]], True)
    assert (generator.seed, generator.draws) == (7, 3)
    assert x.__reduce_ex__(4)[2] == (1, "float32", (1, 2), b"\x00\x00\x80?\x00\x00 \xc0", True, None)


def test_a_state_that_cannot_be_read():
    for old, new, words in (
        (b"(K\x01", b"(K\x02", "later release"),
        (b"float32", b"float99", "a dtype"),
        (b"K\x02\x86", b"K\x03\x86", "got 8 bytes"),
        (b"\x88N", b"", "requires_grad"),
    ):
        with pytest.raises(tl.FormatError, match=words):
            pickle.loads(TENSOR_1.replace(old, new))
