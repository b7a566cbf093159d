"""The devices that the GPU tests run on: all but the CPU, or the one that TENSLET_TEST_DEVICE names."""

import os

import pytest

import tenslet as tl

# PoCL would compile each kernel a second time, for its size of group.
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")

NAMED = os.environ.get("TENSLET_TEST_DEVICE")
GPUS = [str(device) for device in ([tl.Device(NAMED)] if NAMED else tl.devices()[1:])]
on_every_gpu = pytest.mark.parametrize("device", GPUS)
