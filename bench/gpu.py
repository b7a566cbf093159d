"""Times Tenslet beside PyTorch on the same NVIDIA GPU, and prints Markdown tables.

On any other device it prints no times, but what predicts them: the launches, transfers and waits of one call.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable
from statistics import geometric_mean, median
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import torch
from gpu_cases import SECTIONS, Call, Calls, Setup

import tenslet as tl

ROUNDS = 5
ROUND_SECONDS = 0.03
# TF32 keeps 10 bits of each operand.
TF32_TOLERANCE = 2e-2
FIRST_RESULT = "import {0} as xp; x = xp.ones((1024, 1024), device='{1}'); print(xp.tanh(x @ x + 1).sum().item())"


def wait() -> None:
    tl.synchronize()
    torch.cuda.synchronize()


def seconds_for(call: Call, repeats: int) -> float:
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    wait()
    return (time.perf_counter() - start) / repeats


def times_of(calls: list[Call]) -> list[float]:
    """The median of rounds in which the calls take turns. A round queues many, and then waits."""
    for call in calls:
        seconds_for(call, 5)
    repeats = [max(3, round(ROUND_SECONDS / seconds_for(call, 3))) for call in calls]
    rounds = [list(map(seconds_for, calls, repeats)) for _ in range(ROUNDS)]
    return [median(times) for times in zip(*rounds, strict=True)]


def check(name: str, calls: Calls) -> None:
    expected = calls.peer().detach().double()
    actual = torch.from_dlpack(calls.ours().detach().cpu()).to(expected.device).double()
    error = float((actual - expected).norm() / expected.norm())
    if not error <= (TF32_TOLERANCE if tl.is_tf32_allowed() else calls.tolerance):
        sys.exit(f"{name}: the result differs from PyTorch's by {error:.2g}")


def print_row(*cells: Any) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(title: str, *columns: str) -> None:
    print()
    print_row(title, *columns)
    print_row("---", *["---:"] * len(columns))


def copy_rate() -> float:
    """The bytes that a copy on the device reads and writes in a second."""
    source = torch.randn(2**27, device="cuda")
    return float(2 * source.nbytes / times_of([source.clone])[0])


def time_section(section: str, setup: Setup, compiles: bool) -> None:
    print_head(section, "Tenslet, µs", "PyTorch, µs", "Ratio", "torch.compile, µs", "Times the limit")
    rate = copy_rate()
    ratios = []
    for name, make in SECTIONS[section](setup):
        calls = make()
        check(name, calls)
        compiled = [calls.make_compiled()] if compiles and calls.make_compiled else []
        times = times_of([calls.ours, calls.peer, calls.tuned or calls.peer, *compiled])
        ours, plain, tuned, *others = (1e6 * seconds for seconds in times)
        peer = min(plain, tuned) if calls.tuned else plain
        ratios.append(peer / ours)
        limit = f"{ours / 1e6 * rate / calls.traffic:.2f}" if calls.traffic else ""
        print_row(name, f"{ours:.0f}", f"{peer:.0f}", f"{peer / ours:.2f}", f"{others[0]:.0f}" if others else "", limit)
    print(
        f"\nGeometric mean {geometric_mean(ratios):.2f}, worst {min(ratios):.2f}. A copy moves {rate / 1e12:.2f} TB/s."
    )


def count_section(section: str, setup: Setup) -> None:
    columns = ("launches", "uploads", "downloads", "waits")
    print_head(section, *columns)
    for name, make in SECTIONS[section](setup):
        calls = make()
        check(name, calls)
        calls.ours()
        before = tl._core._gpu_counts(setup.device)
        calls.ours()
        after = tl._core._gpu_counts(setup.device)
        print_row(name, *(after[column] - before[column] for column in columns))


def time_first_results(setup: Setup) -> None:
    def process(library: str, device: str) -> Callable[[], Any]:
        return lambda: subprocess.run(
            [sys.executable, "-c", FIRST_RESULT.format(library, device)], check=True, stdout=subprocess.DEVNULL
        )

    # The first process fills the caches.
    ours, peer = (
        min(seconds_for(call, 1) for _ in range(3))
        for call in (process("tenslet", setup.device), process("torch", "cuda"))
    )
    print(f"\nA second process, to its first result: {ours:.2f} s, and PyTorch {peer:.2f} s: {peer / ours:.2f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--section", action="append", choices=[*SECTIONS, "start"], help="only this; it may be repeated"
    )
    parser.add_argument("--device", action="append", help="only this one; it may be repeated")
    parser.add_argument("--tf32", action="store_true", help="allow TF32 in both libraries")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which takes minutes")
    options = parser.parse_args()
    tl.allow_tf32(options.tf32)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = options.tf32
    torch.backends.cudnn.benchmark = True

    gpus = [str(device) for device in tl.devices()[1:] if tl._core._is_gpu(device)]
    for device in options.device or gpus or [str(device) for device in tl.devices()[1:]]:
        name = tl.Device(device).name
        is_timed = torch.cuda.is_available() and name == torch.cuda.get_device_name()
        setup = Setup(device, "cuda", 8192) if is_timed else Setup(device, "cpu", 256)
        print(f"\n## {device}: {name}; PyTorch {torch.__version__}; TF32 {'on' if options.tf32 else 'off'}")
        for section in options.section or [*SECTIONS, "start"]:
            if section in SECTIONS:
                time_section(section, setup, not options.no_compile) if is_timed else count_section(section, setup)
            elif is_timed:
                time_first_results(setup)
    print(f"\nCalls that ran through the CPU: {tl.cpu_fallbacks()}")


if __name__ == "__main__":
    main()
