"""Runs cases in one library. It reads a JSON command from each line of its input, and answers with a line."""

import importlib
import json
import re
import sys
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from cases import CASES, GRADIENT, TRAINING, Case
from networks import training_step

ROUND_SECONDS = 0.03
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
    def __init__(self, library: str, threads: int, large_file: Path) -> None:
        library, _, variant = library.partition(" ")
        self.library = library
        self.tuned = variant == "tuned"
        self.large_file = large_file
        self.package: Any = importlib.import_module(library)
        self.xp: Any = self.package.numpy if library == "jax" else self.package
        if library in ("tenslet", "torch"):
            self.xp.set_num_threads(threads)
        # For each prepared case, its timer and the number of calls in a sample.
        self.prepared: list[tuple[timeit.Timer, int]] = []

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
        step = training_step(self.xp, case.name, self.tuned)
        losses = [step().item() for _ in range(3)]
        self.add_timer(timeit.Timer(step))
        return losses

    def peak_memory(self, case: Case) -> int:
        """How far a case raises the resident memory of a process that has run only a tiny network."""
        # PyTorch imports a great deal when it first makes an optimizer.
        self.xp.optim.SGD(self.xp.nn.Linear(1, 1).parameters(), lr=1).step()
        before = resident_bytes("VmRSS")
        self.prepare(case)
        return resident_bytes("VmHWM") - before

    def add_timer(self, timer: timeit.Timer) -> None:
        self.prepared.append((timer, max(1, round(SAMPLE_SECONDS / min(timer.repeat(3, 1))))))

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
        if "load()" in statement:
            names["load"], precise["load"] = loader(self.library, self.large_file), loader("numpy", self.large_file)
        if case.group == GRADIENT:
            names["x"].requires_grad = True
        if self.library == "jax":
            inputs = ", ".join(names)
            names["run"] = self.package.jit(eval(f"lambda {inputs}: {statement}", {"xp": self.xp, "jax": self.package}))
            statement = f"run({inputs}).block_until_ready()"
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
        timer, calls = self.prepared[position]
        deadline = timeit.default_timer() + ROUND_SECONDS
        samples = timer.repeat(2, calls)
        while timeit.default_timer() < deadline:
            samples.append(timer.timeit(calls))
        return min(samples) / calls


def main() -> None:
    runner = Runner(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
    commands: dict[str, Callable[..., object]] = {
        "describe": runner.describe,
        "prepare": lambda index: runner.prepare(CASES[index]),
        "memory": lambda index: runner.peak_memory(CASES[index]),
        "time": runner.time,
        "clear": runner.prepared.clear,
    }
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(commands[name](*arguments)), flush=True)


if __name__ == "__main__":
    main()
