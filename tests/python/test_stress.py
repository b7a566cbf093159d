"""What a long-lived process meets: signals, forks, exits, kills, and memory that runs out."""

import signal
import subprocess
import sys
import textwrap
import time

import numpy as np
import pytest

import tenslet as tl

OPENING = """
import os, resource, signal, sys, threading, time
import numpy as np, onnx.parser
import tenslet as tl

def load(graph, **options):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]> graph ' + graph)
    return tl.Model.load(model.SerializeToString(), **options)

def memory(kind):
    return int(open("/proc/self/statm").read().split()[["mapped", "resident"].index(kind)]) * resource.getpagesize()

def limit_memory(more):
    resource.setrlimit(resource.RLIMIT_AS, (-1 if more is None else memory("mapped") + more, -1))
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


INTERRUPTED = """
        def interrupted():
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            signal.setitimer(signal.ITIMER_REAL, 0.5)
            try:
                work(True)
            except KeyboardInterrupt:
                work(False)
                print("stopped", flush=True)
"""


@pytest.mark.parametrize("kind", LONG_CALLS)
def test_ctrl_c_stops_a_long_call(kind):
    assert run(LONG_CALLS[kind] + INTERRUPTED + "        interrupted()") == ["stopped"]


def test_ctrl_c_stops_a_child_that_another_thread_forked():
    ending = """
        def fork():
            if (child := os.fork()) == 0:
                resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
                interrupted()
                os._exit(0)
            print(os.waitpid(child, 0)[1])
        threading.Thread(target=fork).start()"""
    assert run(LONG_CALLS["loop"] + INTERRUPTED + ending) == ["stopped", "0"]


def test_a_child_works_after_a_fork_amid_other_threads_work():
    code = """
        tl.set_num_threads(3)
        model = load("(float[n, n] x) => (float[n, n] y) { p = MatMul (x, x) y = Relu (p) }")
        def work(n):
            return model.run({"x": np.ones((n, n), np.float32)})["y"].sum().item() + tl.fft.rfft(tl.rand(64)).size
        def keep_working():
            while True:
                for n in (*range(1, 100), 200):
                    work(n)
        threading.Thread(target=keep_working, daemon=True).start()
        for _ in range(40):
            if (child := os.fork()) == 0:
                signal.alarm(20)
                os._exit(0 if work(200) == 200**3 + 33 else 1)
            print(os.waitpid(child, 0)[1])"""
    assert run(code) == ["0"] * 40


# Each defines `work`, which calls `linger` from inside the library, or else runs there without Python's lock.
DAEMONS = {
    "compile": """
        work = lambda: tl.compile(lambda x: linger(x + 1) * 2)(tl.ones(3))""",
    "export": """
        work = lambda: tl.export(lambda x: linger(x + 1) * 2, tl.ones(3), sys.argv[1])""",
    "forward": """
        class Slow(tl.Function):
            forward = staticmethod(lambda context, x: linger(x + 1))
        work = lambda: Slow.apply(tl.asarray(np.ones(3)) * tl.ones(3, requires_grad=True))""",
    "backward": """
        class Slow(tl.Function):
            forward = staticmethod(lambda context, x: x + 1)
            backward = staticmethod(lambda context, grad: linger(grad))
        work = lambda: Slow.apply(tl.ones(3, requires_grad=True)).sum().backward()""",
    "schedule": """
        work = lambda: tl.optim.lr_scheduler.LambdaLR(tl.optim.SGD(tl.nn.Linear(1, 1).parameters(), lr=1), linger)""",
    "checkpoint": """
        class Part:
            state_dict = lambda self: {"x": tl.ones(1)}
            check_state_dict = load_state_dict = lambda self, state: linger(None)
        tl.save_checkpoint(sys.argv[1], {"part": Part()})
        work = lambda: tl.load_checkpoint(sys.argv[1], {"part": Part()})""",
    "index": """
        class Index:
            __index__ = lambda self: linger(0)
        work = lambda: tl.ones(3)[Index()]""",
    "array": """
        class Array:
            __array__ = lambda self, dtype=None, copy=None: linger(np.ones(3))
        work = lambda: tl.stack([np.ones(3), Array()])""",
    "destructor": """
        class Memory(bytearray):
            __del__ = lambda self: linger(None)
        work = lambda: tl.asarray(Memory(8))""",
    "kernel": """
        x = tl.ones((200, 200))
        work = lambda: x @ x""",
    "model": """
        model = load('''(int64 count, float[n] x) => (float[n] y) <bool yes = {1}> {
            y = Loop (count, yes, x) <body = step (int64 i, bool go, float[n] a) => (bool go, float[n] b) {
                b = Neg (a) }> }''', compile=False)
        work = lambda: model.run({"count": 2**62, "x": np.ones(2**16, np.float32)})""",
}


@pytest.mark.parametrize("kind", DAEMONS)
def test_the_process_exits_cleanly_while_a_daemon_thread_works(kind, tmp_path):
    ending = """
        import ctypes
        started = threading.Event()
        def linger(value):
            started.set()
            while True:
                time.sleep(0.001)
        def serve():
            while True:
                work()
        threading.Thread(target=serve, daemon=True).start()
        started.wait(0.3)

        # The thread gets time to wake while the interpreter is torn down, and to run on after that.
        class Slowly:
            def __del__(self, sleep=time.sleep):
                sleep(0.05)
        sys.slowly = Slowly()
        libc = ctypes.CDLL(None)
        getattr(libc, "__cxa_atexit")(libc.usleep, ctypes.c_void_p(50_000), None)"""
    done = subprocess.run([*command(DAEMONS[kind] + ending), tmp_path / "file"], capture_output=True, timeout=100)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_thread_that_fails_to_start_is_tried_again():
    code = """
        count_threads = lambda: len(os.listdir("/proc/self/task"))
        tl.set_num_threads(1)
        x = tl.ones(2**20)
        before = count_threads()
        tl.set_num_threads(3)
        for room in (2**19, None):
            limit_memory(room)
            print(x.sum().item() == 2**20, 1 + count_threads() - before, tl.num_threads())"""
    assert run(code) == ["True", "1", "1", "True", "3", "3"]


def test_running_out_of_memory_is_an_error_that_passes():
    code = """
        tl.set_num_threads(1)
        limit_memory(2**28)
        held = []
        try:
            while True:
                held.append(tl.ones(2**22))
        except MemoryError:
            print(len(held) > 4)
        held.clear()
        print(tl.ones(2**25, tl.int8).sum().item() == 2**25)"""
    assert run(code) == ["True", "True"]


@pytest.mark.parametrize(
    "make", ["x[0]", "x + 1", "tl.exp(x)", "tl.asarray(array)", "tl.from_dlpack(array)", "tl.stack(many)"]
)
def test_small_tensors_may_take_the_last_of_the_memory(make):
    # Each limit is met at another allocation.
    code = f"""
        x, array, held = tl.ones((4, 4)), np.ones(3), [None] * 10**5
        many, positions = [x] * 10**6, list(range(len(held)))
        for room in range(2**18, 2**22, 2**18):
            if (child := os.fork()) == 0:
                limit_memory(room)
                try:
                    for position in positions:
                        held[position] = {make}
                except MemoryError:
                    held.clear()
                    os._exit(0 if x.sum().item() == 16 else 1)
                os._exit(2)
            print(os.waitpid(child, 0)[1])"""
    assert run(code) == ["0"] * 15


@pytest.mark.parametrize("sizes", ["range(4, 100, 2)", "range(98, 2, -2)", "[*range(4, 100, 6), *range(7, 99, 6)] * 2"])
def test_resident_memory_stays_near_the_most_that_was_in_use(sizes):
    code = f"""
        before = memory("resident")
        for mebibytes in {sizes}:
            tl.ones(mebibytes * 2**18)
        print(memory("resident") - before)
        tl.empty_cache()
        print(memory("resident") - before)"""
    kept, emptied = map(int, run(code))
    assert kept < 1.4 * 98 * 2**20
    assert emptied < 8 * 2**20


def test_threads_that_come_and_go_leave_no_memory_behind():
    code = """
        model = load("(float[n] x) => (float[n] y) { e = Exp (x) y = Relu (e) }")
        work = lambda n: tl.fft.rfft(model.run({"x": tl.ones(64) * 2})["y"], n=n)
        for step in range(1501):
            thread = threading.Thread(target=work, args=(2000 - step,))
            thread.start()
            thread.join()
            if step in (500, 1500):
                print(memory("resident"))"""
    early, late = map(int, run(code))
    assert late - early < 2**20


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
                print(memory("resident"))"""
    early, late = map(int, run(code))
    assert late - early < 200_000
