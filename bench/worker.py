"""Runs cases in one library. It reads a JSON command from each line of its input, and answers with a line."""

import importlib
import json
import os
import re
import sys
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from cases import CASES, COMPILED, COMPILED_CALLS, GRADIENT, TRAINING, Case
from models import WORKLOADS, load, save_results
from networks import training_step

ROUND_SECONDS = 0.03
# A model takes a few runs to get its weights back into the cache.
MODEL_ROUND_SECONDS = 0.2
# A sample is at least this long, so that reading the clock does not count.
SAMPLE_SECONDS = 0.0002
TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-4}


def loader(library: str, path: Path) -> Callable[[], Any]:
    """The function with which a library loads the large file, which is written here if it is not there yet."""
    if not path.exists():
        block = np.random.default_rng(0).random((2048, 2048), "f")
        importlib.import_module("safetensors.numpy").save_file({str(n): block + n for n in range(64)}, path)
    if library == "tenslet":
        return partial(importlib.import_module(library).load, path)
    return partial(importlib.import_module(f"safetensors.{library}").load_file, path)


def resident_bytes(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return 1024 * int(found[1])


class Runner:
    def __init__(self, library: str, threads: int, large_file: Path, models: Path) -> None:
        library, _, variant = library.partition(" ")
        self.library = library
        self.variant = variant
        self.threads = threads
        self.large_file = large_file
        self.models = models
        self.package: Any = importlib.import_module(library)
        self.xp: Any = self.package.numpy if library == "jax" else self.package
        if library in ("tenslet", "torch"):
            self.xp.set_num_threads(threads)
        # For each prepared case, its timer, the number of calls in a sample, and the length of a round.
        self.prepared: list[tuple[timeit.Timer, int, float]] = []

    def describe(self) -> str:
        target = f" ({self.xp.simd_target()})" if self.library == "tenslet" else ""
        return f"{self.package.__version__}{target}"

    def convert(self, array: np.ndarray, dtype: str) -> Any:
        """A copy in memory that the library allocated itself."""
        if self.library == "numpy":
            return array.astype(dtype)
        return self.xp.asarray(array, dtype=getattr(self.xp, dtype), copy=True)

    def prepare(self, case: Case) -> list[float]:
        """Sets a case up. For training it returns the first losses, which the libraries have to agree on."""
        if case.group != TRAINING:
            self.add_timer(self.checked_expression(case))
            return []
        step = training_step(self.xp, case.name, self.variant == "tuned")
        losses = [step().item() for _ in range(3)]
        self.add_timer(timeit.Timer(step))
        return losses

    def prepare_model(self, case: Case) -> str:
        """Sets a model up, and returns a file with its results, which the runtimes have to agree on."""
        workload = WORKLOADS[case.name]
        inputs = workload.inputs(workload.shape)
        run = load(self.package, self.models / workload.file, self.threads)
        path = self.large_file.with_name(f"{self.library}.npz")
        save_results(self.package, self.models, workload, run(inputs), path)
        self.add_timer(timeit.Timer(partial(run, inputs)), MODEL_ROUND_SECONDS)
        return str(path)

    def start_model(self, case: Case) -> dict[str, float]:
        """In a fresh process: the time to a first result, the memory for three, and what a new shape costs."""
        workload = WORKLOADS[case.name]
        inputs = workload.inputs(workload.shape)
        before, start = resident_bytes("VmRSS"), timeit.default_timer()
        run = load(self.package, self.models / workload.file, self.threads)
        run(inputs)
        figures = {"start": timeit.default_timer() - start}
        for _ in range(2):
            run(inputs)
        figures["memory"] = resident_bytes("VmHWM") - before
        runs = [
            timeit.repeat(partial(run, workload.inputs(shape)), repeat=2, number=1) for shape in workload.new_shapes
        ]
        if runs:
            figures["new shape"] = median(first / second for first, second in runs)
        return figures

    def peak_memory(self, case: Case) -> int:
        """How far a case raises the resident memory of a process that has run only a tiny network."""
        # PyTorch imports a great deal when it first makes an optimizer.
        self.xp.optim.SGD(self.xp.nn.Linear(1, 1).parameters(), lr=1).step()
        before = resident_bytes("VmRSS")
        self.prepare(case)
        return resident_bytes("VmHWM") - before

    def add_timer(self, timer: timeit.Timer, round_seconds: float = ROUND_SECONDS) -> None:
        self.prepared.append((timer, max(1, round(SAMPLE_SECONDS / min(timer.repeat(3, 1)))), round_seconds))

    def checked_expression(self, case: Case) -> timeit.Timer:
        """Makes the inputs, and checks the result against NumPy's in float64."""
        random = np.random.default_rng(0)
        arrays = [
            random.integers(0, 100, shape, np.uint8) if "int" in case.dtype else random.standard_normal(shape, "f")
            for shape in case.shapes
        ]
        names = {name: self.convert(array, case.dtype) for name, array in zip("xy", arrays, strict=False)}
        precise: dict[str, Any] = {name: array.astype(np.float64) for name, array in zip("xy", arrays, strict=False)}
        for name, expression in case.extra.items():
            precise[name] = eval(expression, {"random": random})
            names[name] = self.convert(precise[name], precise[name].dtype.name)
        statement = case.code[self.library]
        if "load(" in statement:
            names["load"], precise["load"] = loader(self.library, self.large_file), loader("numpy", self.large_file)
        if case.group == GRADIENT:
            names["x"].requires_grad = True
        if self.library == "jax":
            inputs = ", ".join(names)
            names["run"] = self.package.jit(eval(f"lambda {inputs}: {statement}", {"xp": self.xp, "jax": self.package}))
            statement = f"run({inputs}).block_until_ready()"
        if case.group in (COMPILED, COMPILED_CALLS) and self.library == "tenslet":
            inputs = ", ".join(names)
            names["run"] = eval(f"lambda {inputs}: {statement}", {"xp": self.xp})
            if self.variant != "eager":
                names["run"] = self.package.compile(names["run"], frozen=self.variant == "frozen")
            statement = f"run({inputs})"
        names["xp"] = self.xp

        result = eval(statement, names)
        actual = np.asarray(self.xp.asarray(result, dtype=self.xp.float32) if case.dtype == "bfloat16" else result)
        expected = eval(case.code["numpy"], {"xp": np, **precise})
        actual, expected = (eval(case.checked, {"xp": np, "result": one, **precise}) for one in (actual, expected))
        error = np.abs(actual - expected).max() / np.abs(expected).max()
        if actual.shape != expected.shape or not error <= TOLERANCES.get(case.dtype, 1e-12):
            raise AssertionError(f"{self.library} is off by {error} in {case.name}")

        return timeit.Timer(statement, globals=names)

    def time(self, position: int) -> float:
        """The least time of a call, in one round."""
        timer, calls, round_seconds = self.prepared[position]
        deadline = timeit.default_timer() + round_seconds
        samples = timer.repeat(2, calls)
        while timeit.default_timer() < deadline:
            samples.append(timer.timeit(calls))
        return min(samples) / calls


def main() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    runner = Runner(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]), Path(sys.argv[4]))
    commands: dict[str, Callable[..., object]] = {
        "describe": runner.describe,
        "prepare": lambda index: runner.prepare(CASES[index]),
        "prepare model": lambda index: runner.prepare_model(CASES[index]),
        "start model": lambda index: runner.start_model(CASES[index]),
        "memory": lambda index: runner.peak_memory(CASES[index]),
        "time": runner.time,
        "clear": runner.prepared.clear,
    }
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(commands[name](*arguments)), flush=True)


if __name__ == "__main__":
    main()
