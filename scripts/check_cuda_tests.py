#!/usr/bin/env python3
"""Fails if the CUDA Toolkit is here, but a test of test/cuda was skipped or never built.

Only the test on a real GPU may be skipped, and only where there is no GPU.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

ON_A_GPU = "cuda/kernels_on_a_real_gpu"
# A test that is not built leaves no trace, so some name must start with each of these.
REQUIRED = (
    ON_A_GPU,
    "cuda/no_register_spills",
    "cuda/kernels_emulated",
    "cuda/hopper",
    "EmulatedGpuTest.",
    "HopperTrainingTest.",
)


def has_toolkit() -> bool:
    """Looks where cmake/Cuda.cmake does."""
    homes = filter(None, [os.environ.get("CUDA_HOME"), "/usr/local/cuda"])
    return any(map(shutil.which, ["nvcc", *(f"{home}/bin/nvcc" for home in homes)]))


def has_gpu() -> bool:
    if not shutil.which("nvidia-smi"):
        return False
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    return listing.stdout.startswith("GPU ")


def cuda_tests(build: Path) -> list[str]:
    command = ["ctest", "--test-dir", str(build / "test/cuda"), "--show-only=json-v1"]
    return [test["name"] for test in json.loads(subprocess.check_output(command))["tests"]]


def find_faults(names: list[str], report: Path) -> list[str]:
    cases = {case.get("name"): case for case in ElementTree.parse(report).iter("testcase")}
    faults = [
        f"{start} was not built."
        for start in REQUIRED
        if not any(name.startswith(start) for name in names)
    ]
    for name in names:
        if name not in cases:
            faults.append(f"{name} is not in {report}.")
            continue
        output = cases[name].findtext("system-out", "").strip()
        # GoogleTest ends with status 0 when it skips some of a program's cases.
        ran = cases[name].get("status") == "run" and "[  SKIPPED ]" not in output
        if not ran and (name != ON_A_GPU or has_gpu()):
            faults.append(f"{name} did not run in full: {output[-200:]}")
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path, help="from ctest --output-junit")
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[1] / "build")
    arguments = parser.parse_args()
    if not has_toolkit():
        print("The CUDA Toolkit is not here, so the CUDA tests are not required.")
        return
    names = cuda_tests(arguments.build)
    if faults := find_faults(names, arguments.report):
        advice = "Install what they lack. `cmake --preset release` says what it cannot find."
        sys.exit("\n  ".join(["nvcc is here, so the CUDA tests must run, but:", *faults, advice]))
    print("No CUDA test that can run here was skipped.")


if __name__ == "__main__":
    main()
