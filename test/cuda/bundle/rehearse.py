"""Runs the bundle far from the checkout, on the emulator, with a first stage that hangs."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from check.libraries import PLACES, find_libraries
from check.main import STAGES
from check.processes import json_lines
from pack import SYSTEM

MOST_FILES = 8
MOST_FILE_BYTES = 16 << 20
# NVIDIA's tools need a GPU. Two of these only start their program, so they check nothing of it.
PASS_THROUGH = 'until [ -x "$1" ] || [ $# = 0 ]; do shift; done; "$@" && echo '
STAND_INS = {
    "compute-sanitizer": PASS_THROUGH + "'ERROR SUMMARY: none, from a stand-in'",
    "ncu": PASS_THROUGH + "'Duration: unknown to a stand-in'",
    "nvidia-smi": 'set -m; trap "" TERM; sleep 3600 & echo $! > "$0.child"; wait',
}
EDITED_KERNEL = "runtime/cuda/kernels/rotary.cu"


def expect(holds: object, claim: str) -> None:
    print(f"{'ok' if holds else 'FAILED'}: {claim}", flush=True)
    if not holds:
        sys.exit(1)


def is_alive(process: int) -> bool:
    status = Path(f"/proc/{process}/stat")
    return status.exists() and status.read_text().rsplit(") ", 1)[1][0] != "Z"


def nvidia_libraries(folder: Path) -> list[str]:
    return list(json.loads((folder / "gpu-check/manifest.json").read_text())["nvidia_libraries"])


def set_stage(build: Path, folder: Path) -> dict[str, str]:
    """Unpacks the bundle beside what a machine would have, and returns its environment."""
    subprocess.run(["tar", "-C", folder, "-xf", build / "gpu-check.tar.gz"], check=True)
    for name, file in find_libraries(nvidia_libraries(folder), PLACES).items():
        assert file is not None, f"{name} is not on this machine."
        wheel = folder / "site/nvidia" / ("nccl" if "nccl" in name else "cu13") / "lib"
        wheel.mkdir(parents=True, exist_ok=True)
        # The loader would see through a symbolic link.
        shutil.copy(file, wheel / name)
    tools = folder / "tools"
    tools.mkdir()
    for name, script in STAND_INS.items():
        (tools / name).write_text(f"#!/bin/bash\n{script}\n")
        (tools / name).chmod(0o755)
    for name in ("libemulated_cuda.so", "emulated_cuda_benchmark"):
        shutil.copy(build / "test" / name, tools)
    return {
        "HOME": str(folder),
        "PATH": f"{tools}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(folder / "site"),
        "LOCKSTEP_CUDA_MODULE": str(tools / "libemulated_cuda.so"),
        "LOCKSTEP_EMULATED_GENERATIONS": "9",
        "LOCKSTEP_EMULATED_GPUS": "1",
    }


def check_results(folder: Path) -> None:
    results = json_lines((folder / "results/results.jsonl").read_text())
    bad = [
        (result["stage"], result["name"], result["verdict"])
        for result in results
        if result["verdict"] in ("FAILED", "CUT OFF")
    ]
    expect(bad == [("facts", "nvidia-smi", "CUT OFF")], "the hang is cut off, and nothing fails")
    expect(not is_alive(int((folder / "tools/nvidia-smi.child").read_text())), "its child is gone")
    reporting = {result["stage"] for result in results}
    expect(reporting == {stage.name for stage in STAGES}, "every later stage reports")
    (module,) = (result for result in results if result["name"] == "module")
    loaded = [Path(file) for file in module["figures"]["files"]]
    from_wheels = [file for file in loaded if file.is_relative_to(folder / "site")]
    expect(
        len(from_wheels) == len(nvidia_libraries(folder))
        and all(file.is_relative_to(folder) or SYSTEM.match(file.name) for file in loaded),
        "the real module loads, with NVIDIA's libraries from pip's layout",
    )
    files = list((folder / "results").iterdir())
    expect(
        len(files) <= MOST_FILES and all(file.stat().st_size < MOST_FILE_BYTES for file in files),
        f"the results are {len(files)} small files",
    )


def check_rebuild(bundle: Path, environment: dict[str, str]) -> None:
    def printed_by(*command: str | Path, **more: str) -> str:
        done = subprocess.run(command, env=environment | more, stdout=subprocess.PIPE, text=True)
        return done.stdout if done.returncode == 0 else f"FAILED\n{done.stdout}"

    mark = "marked in the rehearsal"
    with (bundle / "source" / EDITED_KERNEL).open("a") as source:
        print(f'const char* mark_of_rehearsal() {{ return "{mark}"; }}', file=source)
    products = ["bin/cuda_benchmark", "lib/liblockstep_cuda.so"]
    made = printed_by(bundle / "rebuild")
    print(made, end="")
    expect(sorted(made.split()) == [*products, EDITED_KERNEL], "only the edited kernel is compiled")
    expect(all(mark.encode() in (bundle / name).read_bytes() for name in products), "it is linked")
    path = f"{bundle}/lib:{bundle}/work/libraries"
    cases = printed_by(bundle / "bin/cuda_benchmark", "cases", LD_LIBRARY_PATH=path)
    expect(json_lines(cases), "the rebuilt benchmark starts")


def main() -> None:
    build = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        environment = set_stage(build, folder)
        command = ["gpu-check/run", "results", "--small", "--libraries", "pip"]
        command += ["--benchmark", "tools/emulated_cuda_benchmark"]
        command += ["--seconds", "3600", "--deadline", "facts=10", "--deadline", "layouts=600"]
        status = subprocess.run(command, cwd=folder, env=environment).returncode
        shutil.rmtree(build / "gpu-check-rehearsal", ignore_errors=True)
        shutil.copytree(folder / "results", build / "gpu-check-rehearsal")
        print(f"The results are in {build / 'gpu-check-rehearsal'}.")
        expect(status == 1, "the exit status tells of the hang")
        check_results(folder)
        check_rebuild(folder / "gpu-check", environment)
    print("The rehearsal passed. Its times say nothing of a GPU.")


if __name__ == "__main__":
    main()
