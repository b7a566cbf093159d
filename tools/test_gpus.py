"""Runs the GPU tests in full, on each GPU: the C++ program in shards, and then Python's tests.

It needs NumPy and pytest, and no network. A CPU that OpenCL offers is tested only if there is no other device.
"""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tenslet as tl

ROOT = Path(__file__).parent.parent
# The machine's own plugins may not suit the pytest that was brought along.
PYTEST_ENVIRONMENT = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "ORT_DISABLE_TELEMETRY": "1"}


def run_shards(program: str, environment: dict[str, str], jobs: int, pattern: str) -> bool:
    def run(shard: int) -> bool:
        shards = {"GTEST_TOTAL_SHARDS": str(jobs), "GTEST_SHARD_INDEX": str(shard), "TENSLET_NUM_THREADS": "1"}
        command = [program, "--gtest_brief=1", f"--gtest_filter={pattern}"]
        result = subprocess.run(command, env=environment | shards, capture_output=True, text=True)
        print(result.stdout, result.stderr, sep="", end="", flush=True)
        if result.returncode != 0:
            print(f"Shard {shard} ended with status {result.returncode}.", flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(jobs) as pool:
        return all(list(pool.map(run, range(jobs))))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="test_gpu")
    parser.add_argument("--device", action="append", help="only this one; it may be repeated")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--filter", default="*", help="GoogleTest's pattern; with one, Python's tests are left out")
    parser.add_argument("--sample", action="store_true", help="a seeded sample of dtypes and layouts, as in make test")
    options = parser.parse_args()
    devices = options.device or [str(device) for device in tl.devices()[1:] if tl._core._is_gpu(device)]
    devices = devices or [str(device) for device in tl.devices()[1:]]
    if not devices:
        print("No OpenCL or CUDA device was found.")
        return 1

    # The program looks for NVIDIA's wheels where Python does.
    common = os.environ | {"TENSLET_PACKAGE_PATH": os.pathsep.join(sys.path), "POCL_WORK_GROUP_SPECIALIZATION": "0"}
    failed = []
    for device in devices:
        print(f"{device}: {tl.Device(device).name}", flush=True)
        environment = common | {"TENSLET_TEST_DEVICE": device} | ({} if options.sample else {"TENSLET_TEST_ALL": "1"})
        results = [run_shards(options.program, environment, options.jobs, options.filter)]
        if tl.Device(device).target == tl.Target.cuda and options.filter == "*":
            print("The same without cuBLASLt and cuDNN", flush=True)
            own_kernels = environment | {"TENSLET_CUDA_LIBRARIES": "0"}
            results.append(run_shards(options.program, own_kernels, options.jobs, "*matmul*:*Product*:*onv*"))
        if options.filter == "*":
            tests = sorted((ROOT / "tests/python").glob("test_*gpu*.py"))
            pytest = [sys.executable, "-m", "pytest", "-q", "-rs", "--noconftest", "--tb=short", *map(str, tests)]
            results.append(subprocess.run(pytest, env=environment | PYTEST_ENVIRONMENT).returncode == 0)
        if not all(results):
            failed.append(device)
    print(f"Failed on {', '.join(failed)}." if failed else f"Passed on {', '.join(devices)}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
