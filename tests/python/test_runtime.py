import contextlib
import ctypes
import os
import platform
import subprocess
import sys
import threading

import numpy as np
import pytest

import tenslet as tl


def run(code, **variables):
    command = [sys.executable, "-c", f"import tenslet as tl; {code}"]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)


def test_environment_variables():
    chosen = run("print(tl.num_threads(), tl.simd_target())", TENSLET_NUM_THREADS="7", TENSLET_SIMD="baseline")
    assert chosen.stdout == "7 baseline\n"
    assert "ArgumentError: TENSLET_SIMD" in run("tl.ones(9) + 1", TENSLET_SIMD="fastest").stderr
    assert "ArgumentError: TENSLET_NUM_THREADS" in run("tl.num_threads()", TENSLET_NUM_THREADS="2x").stderr


def test_the_thread_count_follows_the_affinity_mask():
    code = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(tl.num_threads())"
    assert run(code, TENSLET_NUM_THREADS="").stdout == "1\n"


def test_large_work_releases_the_gil():
    x = tl.ones((300, 300))
    go, ran = threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: go.wait() and ran.set())
    interval = sys.getswitchinterval()
    # With no forced switches, the other thread runs only if an op lets go of the lock.
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        assert any((x @ x).size and ran.is_set() for _ in range(2000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


@contextlib.contextmanager
def float_mode(name):
    """Sets the mode through the C library's environment, as any other library in the process might."""
    libm = ctypes.CDLL("libm.so.6")
    usual, changed = (ctypes.c_uint32 * 8)(), (ctypes.c_uint32 * 8)()
    libm.fegetenv(usual)
    libm.fegetenv(changed)
    word, bits = {
        "x86_64": (7, {"flush to zero": 0x8000, "denormals are zero": 0x40, "upward": 0x4000, "to zero": 0x6000}),
        "aarch64": (
            0,
            {"flush to zero": 1 << 24, "denormals are zero": 1 << 24, "upward": 1 << 22, "to zero": 3 << 22},
        ),
    }[platform.machine()]
    changed[word] |= bits[name]
    libm.fesetenv(changed)
    try:
        yield
    finally:
        libm.fesetenv(usual)


@pytest.fixture
def restored_threads():
    previous = tl.num_threads()
    yield
    tl.set_num_threads(previous)


@pytest.mark.usefixtures("restored_threads")
@pytest.mark.parametrize("mode", ["flush to zero", "denormals are zero"])
def test_every_thread_treats_subnormal_numbers_as_the_caller_does(mode):
    random = np.random.default_rng(0)
    x, y = (random.standard_normal((2, 2**20)) * [[1e-38], [1]]).astype(np.float32)
    usual = (x * y).tobytes()
    for threads in (1, 2, 5):
        tl.set_num_threads(threads)
        assert np.asarray(tl.multiply(x, y)).tobytes() == usual
        with float_mode(mode):
            expected = (x * y).tobytes()
            results = {np.asarray(tl.multiply(x, y)).tobytes() for _ in range(5)}
        assert results == {expected} != {usual}
        assert np.asarray(tl.multiply(x, y)).tobytes() == usual


@pytest.mark.usefixtures("restored_threads")
@pytest.mark.parametrize("mode", ["upward", "to zero"])
@pytest.mark.parametrize("name", ["tanh", "exp", "expm1", "round", "sum"])
def test_ops_round_to_nearest_whatever_the_caller_does(mode, name):
    x = np.random.default_rng(0).uniform(-10, 30, 2**17).astype(np.float32)
    exact = getattr(np, name)(x.astype(np.float64))
    for function in (getattr(tl, name), tl.compile(getattr(tl, name), strict=True)):
        usual = np.asarray(function(tl.asarray(x)))
        np.testing.assert_allclose(usual, exact, rtol=1e-6)
        for threads in (1, 3):
            tl.set_num_threads(threads)
            with float_mode(mode):
                result = function(tl.asarray(x))
                callers_own = x / 3
            assert np.asarray(result).tobytes() == usual.tobytes()
            assert callers_own.tobytes() != (x / 3).tobytes()


def test_a_kernel_can_be_found_and_run():
    registry = tl.KernelRegistry.global_()
    simd, reference = registry.find("add", tl.Target.cpu, tl.int16)
    assert (simd.alias, reference.alias, simd.dtype, simd.layout) == (
        "simd",
        "reference",
        tl.int16,
        tl.LayoutClass.strided,
    )
    x, output = tl.arange(3, dtype=tl.int16), tl.zeros(3, tl.int16)
    reference.run([x, x], [output[::-1]])
    assert output.tolist() == [4, 2, 0]
    with pytest.raises(tl.ArgumentError, match="alias"):
        registry.prefer("add", "unknown")
