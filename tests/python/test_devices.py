"""The names of devices. test_gpu*.py use the GPUs."""

import pickle

import pytest

import tenslet as tl

CREATORS = [
    *(lambda make=make, **where: make(2, **where) for make in (tl.empty, tl.zeros, tl.ones, tl.eye, tl.arange)),
    *(lambda make=make, **where: make(2, **where) for make in (tl.rand, tl.randn, tl.asarray, tl.tensor)),
    *(lambda make=make, **where: make(2, **where) for make in (tl.random.integers, tl.random.permutation)),
    *(lambda make=make, **where: make(2, **where) for make in (tl.fft.fftfreq, tl.fft.rfftfreq)),
    *(lambda make=make, **where: make(1, 2, **where) for make in (tl.full, tl.linspace, tl.logspace, tl.geomspace)),
    *(lambda make=make, **where: make(1, 2, **where) for make in (tl.random.uniform, tl.random.normal)),
    *(lambda make=make, **where: make(tl.ones(2), **where) for make in (tl.empty_like, tl.ones_like, tl.from_dlpack)),
    lambda **where: tl.astype(tl.ones(2), tl.int8, **where),
]


def test_the_cpu_is_listed_first():
    cpu = tl.devices()[0]
    assert (str(cpu), repr(cpu), cpu.target, cpu.index, cpu.name) == ("cpu", "Device('cpu')", tl.Target.cpu, 0, "cpu")
    assert cpu == tl.Device("cpu:0") == tl.ones(1).device == pickle.loads(pickle.dumps(cpu))
    assert tl.Device("cuda:0") == "cuda" != tl.Device("cuda:1") == "cuda:1"
    assert cpu in {"cpu"}
    assert cpu in {tl.Target.cpu}
    assert cpu not in (tl.Device("cuda"), "cuda", tl.Target.cuda, None, 0)
    assert tl.KernelRegistry.global_().find("add", cpu, tl.float32)


@pytest.mark.parametrize("create", CREATORS)
def test_every_creator_takes_a_device(create):
    for device in ("cpu", tl.Device("cpu"), tl.Target.cpu, None):
        assert create(device=device).device == "cpu"
    with pytest.raises(tl.ArgumentError, match="cuda:7, which is not available"):
        create(device="cuda:7")
    with pytest.raises(tl.ArgumentError, match="tpu"):
        create(device="tpu")


def test_moving_to_the_same_device_gives_the_tensor_itself():
    x = tl.ones(2, requires_grad=True)
    assert x.to("cpu") is x.cpu() is x.to_device(x.device) is x


@pytest.mark.parametrize("call", [lambda device: tl.ones(0).to(device), tl.synchronize])
@pytest.mark.parametrize("device", ["cuda:31", "opencl:31"])
def test_a_missing_device_is_named(call, device):
    with pytest.raises(tl.ArgumentError, match=rf"expected the device cpu.*, got {device}"):
        call(device)
