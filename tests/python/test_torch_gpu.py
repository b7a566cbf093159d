"""DLPack between a GPU and PyTorch. Only CUDA memory can be shared; from other devices it is copied on request."""

import gc

import numpy as np
import pytest
import torch
from gpus import GPUS, on_every_gpu

import tenslet as tl

on_cuda = pytest.mark.parametrize("device", [device for device in GPUS if device.startswith("cuda")])
# Enough work that a reader which did not wait for it would come first.
LARGE, STEPS = 1 << 26, 40


def streams(device):
    return [torch.cuda.default_stream(device), torch.cuda.Stream(device)]


@on_every_gpu
def test_a_consumer_may_ask_for_a_copy_on_the_cpu(device):
    x = tl.arange(6, device=device).reshape(2, 3).T
    assert np.from_dlpack(x, device="cpu").tolist() == [[0, 3], [1, 4], [2, 5]]
    with pytest.raises(BufferError, match="copy"):
        x.__dlpack__(dl_device=(1, 0), copy=False)
    if not device.startswith("cuda"):
        with pytest.raises(BufferError, match=r"\.cpu\(\)"):
            x.__dlpack__()
    assert tl.from_dlpack(torch.arange(3), device=device).device == tl.Device(device)
    assert tl.from_dlpack(x).shares_storage(x)


@on_cuda
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64", "bool", "complex64"])
def test_memory_is_shared_both_ways(device, dtype):
    theirs = (torch.arange(24, device=device) % 3).to(getattr(torch, dtype)).reshape(4, 6)[1:, 1::2].T
    ours = tl.from_dlpack(theirs)
    assert (ours.device, ours.strides, ours.tolist()) == (tl.Device(device), theirs.stride(), theirs.tolist())
    assert tl.asarray(theirs).device == ours.device
    ours[0] = True
    back = torch.from_dlpack(ours)
    assert back.data_ptr() == theirs.data_ptr()
    theirs[1] = 0
    assert back[:2].tolist() == ours[:2].tolist() == [[1, 1, 1], [0, 0, 0]]


@on_cuda
def test_a_consumers_stream_waits_for_ours(device):
    for stream in streams(device):
        x = tl.zeros(LARGE, device=device)
        for _ in range(STEPS):
            x += 1
        with torch.cuda.stream(stream):
            theirs = torch.from_dlpack(x)
            del x
            for _ in range(STEPS):
                total = theirs + 1
            del theirs
            # This takes the memory that has just come back.
            tl.full(LARGE, -5.0, device=device)
            assert total.min().item() == total.max().item() == STEPS + 1


@on_cuda
def test_our_stream_waits_for_a_producers(device):
    for stream in streams(device):
        with torch.cuda.stream(stream):
            theirs = torch.zeros(LARGE, device=device)
            for _ in range(STEPS):
                theirs += 1
            ours = tl.from_dlpack(theirs)
            for _ in range(STEPS):
                total = ours + 1
            del theirs, ours
            torch.full((LARGE,), -5.0, device=device)
        assert total.min().item() == total.max().item() == STEPS + 1


@on_cuda
def test_a_copy_waits_for_the_producers_stream(device):
    for stream in streams(device):
        with torch.cuda.stream(stream):
            theirs = torch.zeros(LARGE, device=device)
            for _ in range(STEPS):
                theirs += 1
                ours = tl.from_dlpack(theirs, copy=True)
            theirs += 1
        assert ours.min().item() == ours.max().item() == STEPS


@on_cuda
def test_two_handles_on_one_memory_are_seen_to_overlap(device):
    expected = np.arange(300.0 * 300, dtype=np.float32).reshape(300, 300)
    x = tl.asarray(expected, device=device)
    x += tl.from_dlpack(torch.from_dlpack(x)).T
    np.testing.assert_array_equal(x.cpu(), expected + expected.T)


@on_cuda
def test_borrowed_memory_goes_back(device):
    gc.collect()
    before = torch.cuda.memory_allocated(device)
    ours = tl.from_dlpack(torch.ones(1 << 20, device=device))
    assert torch.cuda.memory_allocated(device) > before
    del ours
    gc.collect()
    assert torch.cuda.memory_allocated(device) == before


@on_cuda
def test_a_write_from_outside_changes_no_gradient_and_no_plan(device):
    x = tl.ones(4, device=device)
    weight = tl.ones(4, device=device, requires_grad=True)
    loss = (x * weight).sum()
    scaled = tl.compile(lambda y: y * (x + 1))
    for _ in range(3):
        scaled(weight.detach())
    torch.from_dlpack(x).fill_(7)
    loss.backward()
    assert weight.grad.tolist() == [1] * 4
    assert scaled(weight.detach()).tolist() == [8] * 4


@on_cuda
def test_a_fault_does_not_leave_unseen(device):
    picked = tl.ones(3, device=device)[tl.asarray([9], device=device)]
    with pytest.raises(tl.IndexError, match="9"):
        torch.from_dlpack(picked)


@on_cuda
def test_stream_zero_is_refused(device):
    with pytest.raises(tl.ArgumentError, match="stream"):
        tl.ones(1, device=device).__dlpack__(stream=0)
