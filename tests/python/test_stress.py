"""What a long-lived process meets: signals, forks, kills, and memory that runs out."""

import signal
import subprocess
import sys
import textwrap
import time

import numpy as np
import pytest

import tenslet as tl

OPENING = """
import os, resource, signal, time
import numpy as np, onnx.parser
import tenslet as tl

def load(graph, **options):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]> graph ' + graph)
    return tl.Model.load(model.SerializeToString(), **options)
"""


def command(code):
    return [sys.executable, "-c", OPENING + textwrap.dedent(code)]


def run(code):
    done = subprocess.run(command(code), capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


LONG_CALLS = {
    "loop": """
        model = load('''(int64 count) => (bool y) <bool yes = {1}> {
            y = Loop (count, yes, yes) <body = step (int64 i, bool go, bool x) => (bool go, bool x) {}> }''')
        work = lambda large: model.run({"count": 2**62 if large else 1})""",
    "plan": """
        def function(x):
            for _ in range(4000):
                x = x @ x
            return x
        fast = tl.compile(function)
        work = lambda large: fast(tl.eye(1500 if large else 2))""",
    "backward": """
        def work(large):
            y = tl.ones((1,), requires_grad=True)
            for _ in range(4000):
                y = y.broadcast_to((10**8 if large else 1,))[:1]
            y.backward()""",
}


@pytest.mark.parametrize("kind", LONG_CALLS)
def test_ctrl_c_stops_a_long_call(kind):
    ending = """
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        try:
            work(True)
        except KeyboardInterrupt:
            work(False)
            print("stopped")"""
    assert run(LONG_CALLS[kind] + ending) == ["stopped"]


def test_a_child_works_after_a_fork_amid_other_threads_work():
    code = """
        import threading
        tl.set_num_threads(3)
        idle, busy = (load("(float[n, n] x) => (float[n, n] y) { p = MatMul (x, x) y = Relu (p) }") for _ in "ab")
        x = np.ones((200, 200), np.float32)
        def work(model):
            return model.run({"x": x})["y"].sum().item() + tl.fft.rfft(tl.rand(64)).size
        def keep_working():
            while True:
                work(busy)
        work(idle)
        threading.Thread(target=keep_working, daemon=True).start()
        for _ in range(40):
            if (child := os.fork()) == 0:
                signal.alarm(20)
                os._exit(0 if work(idle) == 200**3 + 33 else 1)
            print(os.waitpid(child, 0)[1])"""
    assert run(code) == ["0"] * 40


def test_running_out_of_memory_is_an_error_that_passes():
    code = """
        tl.set_num_threads(1)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**28, used + 2**28))
        held = []
        try:
            while True:
                held.append(tl.ones(2**22))
        except MemoryError:
            print(len(held) > 4)
        held.clear()
        print(tl.ones(2**25, tl.int8).sum().item() == 2**25)"""
    assert run(code) == ["True", "True"]


@pytest.mark.parametrize("name", ["a.npz", "a.safetensors"])
def test_a_kill_during_a_save_leaves_a_whole_file(name, tmp_path):
    code = f"""
        for step in range(10**6):
            tl.save({str(tmp_path / name)!r}, {{key: tl.full(2**20, step) for key in "ab"}})
            print(flush=True)"""
    for delay in (0.002, 0.011):
        with subprocess.Popen(command(code), stdout=subprocess.PIPE) as saver:
            saver.stdout.readline()
            time.sleep(delay)
            saver.kill()
        assert saver.returncode == -signal.SIGKILL
        values = np.stack([np.asarray(x) for x in tl.load(tmp_path / name).values()])
        assert values.shape == (2, 2**20)
        assert values.min() == values.max()


def test_memory_stays_flat_over_a_long_training_run():
    code = """
        net = tl.nn.Sequential(tl.nn.Conv2d(1, 4, 3), tl.nn.BatchNorm2d(4), tl.nn.ReLU(), tl.nn.AdaptiveAvgPool2d(1))
        optimizer = tl.optim.AdamW(net.parameters())
        for step in range(6001):
            optimizer.zero_grad()
            net(tl.rand((2 + step % 7, 1, 8, 8 + step % 11))).sum().backward()
            optimizer.step()
            if step in (1000, 6000):
                print(int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize())"""
    early, late = map(int, run(code))
    assert late - early < 200_000
