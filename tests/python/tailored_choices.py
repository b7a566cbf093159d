"""Asks CMake what a tailored build would keep."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def choose(*items):
    """The kept names of each kind, or the message of a failure."""
    command = ["cmake", f"-DITEMS={';'.join(map(str, items))}", "-P", ROOT / "tests/tailored/choose.cmake"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        return " ".join(done.stderr.split())
    return {kind: set(names) for kind, *names in (line.split(";") for line in done.stderr.splitlines())}
