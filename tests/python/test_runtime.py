import os
import subprocess
import sys
import threading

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


def test_the_process_exits_while_a_daemon_thread_works():
    work = "lambda: [(x @ x).size for _ in range(10**9)]"
    code = f"import threading, time; x = tl.ones((200, 200)); threading.Thread(target={work}, daemon=True).start()"
    assert run(f"{code}; time.sleep(0.05)").returncode == 0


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
