"""Measures Tenslet beside its peers, and saves the times as JSON. `make bench` runs it, and then report.py."""

import argparse
import json
import math
import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, closing
from itertools import groupby
from pathlib import Path
from statistics import median
from typing import Any

from cases import CASES, TRAINING, Case, libraries
from models import WORKLOADS, check_agreement

ROUNDS = 5
# Starting a model takes a fresh process each time.
STARTS = 3
# This many cases share their rounds, so that a slow second of the machine cannot take all the rounds of one.
BATCH = 9

# The workers write it in the build folder.
LARGE_FILE = "bench/large.safetensors"
# What confines every library to AVX2, on a CPU that has more. ONNX Runtime has no such setting.
AVX2 = {
    "TENSLET_SIMD": "avx2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


def environment(threads: int, build: Path) -> dict[str, str]:
    limits = {f"{name}_NUM_THREADS": str(threads) for name in ("TENSLET", "OMP", "MKL", "OPENBLAS")}
    return os.environ | limits | {"PYTHONPATH": str(build / "python"), "JAX_PLATFORMS": "cpu"}


class Worker:
    """One library's process. It is stopped while another is timed, so that its idle threads cannot spin."""

    def __init__(self, library: str, threads: int, options: argparse.Namespace) -> None:
        self.library = library
        python, build = sys.executable if library.startswith("tenslet") else options.peer_python, options.build
        script = Path(__file__).with_name("worker.py")
        command = [python, script, library, str(threads), build / LARGE_FILE, options.models]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment(threads, build))

    def ask(self, *command: object) -> Any:
        assert self.process.stdin
        assert self.process.stdout
        self.process.send_signal(signal.SIGCONT)
        print(json.dumps(command), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:
            raise SystemExit(f"the {self.library} process failed")
        self.process.send_signal(signal.SIGSTOP)
        return json.loads(answer)

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()


def limit(case: Case, threads: int, build: Path) -> float | None:
    if not case.traffic and not case.flops:
        return None
    work = ["bytes", str(case.traffic)] if case.traffic else ["flops", str(case.flops)]
    return float(subprocess.check_output([build / "bench/bench_limits", *work], env=environment(threads, build)))


def measure_batch(
    batch: list[tuple[int, Case]], workers: list[Worker], threads: int, build: Path
) -> list[dict[str, Any]]:
    for worker in workers:
        worker.ask("clear")
    for index, case in batch:
        if case.name in WORKLOADS:
            check_agreement(case.name, [worker.ask("prepare model", index) for worker in workers])
            continue
        losses = [worker.ask("prepare", index) for worker in workers]
        if not all(math.isclose(min(step), max(step), rel_tol=1e-3) for step in zip(*losses, strict=True)):
            raise SystemExit(f"the libraries' losses differ in {case.name}: {losses}")
    rounds = [
        [{worker.library: worker.ask("time", position) for worker in workers} for position in range(len(batch))]
        for _ in range(ROUNDS)
    ]
    results = []
    for position, (_, case) in enumerate(batch):
        times = {worker.library: min(one[position][worker.library] for one in rounds) for worker in workers}
        bound = limit(case, threads, build)
        results.append({"group": case.group, "name": case.name, "threads": threads, "times": times, "limit": bound})
        shown = "  ".join(f"{name} {time * 1e6:.2f}" for name, time in (times | {"limit": bound or 0}).items())
        print(f"{case.name:56} {threads} threads, us: {shown}", file=sys.stderr)
    return results


def ask_afresh(command: str, index: int, library: str, threads: int, options: argparse.Namespace) -> Any:
    with closing(Worker(library, threads, options)) as worker:
        return worker.ask(command, index)


def measure_starts(index: int, runtimes: list[str], threads: int, options: argparse.Namespace) -> dict[str, Any]:
    """By figure and runtime, the least of several starts, and the median for a ratio."""
    rounds = [
        {name: ask_afresh("start model", index, name, threads, options) for name in runtimes} for _ in range(STARTS)
    ]
    figures = {}
    for figure in rounds[0][runtimes[0]]:
        summary = median if figure == "new shape" else min
        figures[figure] = {name: summary([one[name][figure] for one in rounds]) for name in runtimes}
    shown = "  ".join(f"{key} " + " / ".join(f"{one:.3g}" for one in both.values()) for key, both in figures.items())
    print(f"{CASES[index].name:56} {threads} threads, {shown}", file=sys.stderr)
    return figures


def measure(options: argparse.Namespace, threads: int, versions: dict[str, str]) -> list[dict[str, Any]]:
    chosen = [(index, case) for index, case in enumerate(CASES) if re.search(options.only, f"{case.group} {case.name}")]
    results = []
    with ExitStack() as stack:
        stack.callback((options.build / LARGE_FILE).unlink, missing_ok=True)
        workers = {}
        for library in dict.fromkeys(
            name for _, case in chosen for name in libraries(case) if name not in options.skip
        ):
            workers[library] = Worker(library, threads, options)
            stack.callback(workers[library].close)
            versions[library] = workers[library].ask("describe")
        for _, group in groupby(chosen, lambda item: item[1].group):
            members = list(group)
            running = [workers[library] for library in libraries(members[0][1]) if library in workers]
            for first in range(0, len(members), BATCH):
                results += measure_batch(members[first : first + BATCH], running, threads, options.build)
    for (index, case), result in zip(chosen, results, strict=True):
        if case.group == TRAINING:
            result["memory"] = {
                library: ask_afresh("memory", index, library, threads, options) for library in result["times"]
            }
        elif case.name in WORKLOADS and threads == (1 if WORKLOADS[case.name].one_thread else options.threads[0]):
            result |= measure_starts(index, list(result["times"]), threads, options)
    return results


def cpu_name() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return found.group(1) if found else "an unnamed CPU"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build/dev"), help="the build folder")
    parser.add_argument(
        "--peer-python",
        default=sys.executable,
        help="a Python that has NumPy, PyTorch, JAX, ONNX Runtime and safetensors",
    )
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="the folder of the models")
    parser.add_argument("--only", default="", help="a regular expression for the cases to run")
    parser.add_argument("--skip", nargs="*", default=[], help="libraries to leave out")
    parser.add_argument("--threads", nargs="*", type=int, default=[2, 1])
    parser.add_argument("--output", type=Path, default=Path("build/bench.json"))
    parser.add_argument("--avx2", action="store_true", help="confine every library to AVX2")
    parser.add_argument("--update", action="store_true", help="keep what the output holds of the other cases")
    options = parser.parse_args()

    # These would pin OpenBLAS to the kernels of an older CPU.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    if options.avx2:
        os.environ.update(AVX2)

    cpus = sorted(os.sched_getaffinity(0))
    versions: dict[str, str] = {}
    results = []
    for threads in options.threads:
        # JAX has no setting for its thread count, so every process is confined to as many CPUs.
        os.sched_setaffinity(0, cpus[:threads])
        results += measure(options, threads, versions)
    if options.update:
        earlier = json.loads(options.output.read_text())
        merged = {(one["group"], one["name"], one["threads"]): one for one in earlier["results"] + results}
        versions, results = earlier["versions"] | versions, list(merged.values())
    small = subprocess.check_output(
        [
            options.build / "bench/bench_small_tensors",
            "--benchmark_format=json",
            "--benchmark_repetitions=5",
            "--benchmark_min_time=0.05",
        ]
    )
    report = {"cpu": cpu_name(), "versions": versions, "results": results, "cpp": json.loads(small)["benchmarks"]}
    options.output.write_text(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
