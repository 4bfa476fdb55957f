"""The stages that run kernels alone."""

import json
import os
import platform
import re
import sys
from typing import Any

from check.context import Context, in_parallel
from check.processes import Finished, json_lines
from check.report import Verdict

# Loads a module with all its symbols, and prints the files that this has mapped.
LOAD = """
import ctypes, os, sys
def mapped(): return {line.split()[-1] for line in open("/proc/self/maps") if ".so" in line}
before = mapped()
ctypes.CDLL(sys.argv[1], os.RTLD_NOW).lockstep_cuda_back_end
print(*sorted(mapped() - before), sep="\\n")
"""
SUITE_SHARDS = 6


def benchmark(context: Context, name: str, *words: str, limit: float = 60) -> Finished:
    """A later key wins, so small sizes win over any."""
    small = ["models=small"] if context.settings.is_small else []
    return context.run(name, [context.settings.benchmark, *words, *small], limit=limit)


def facts(context: Context) -> None:
    settings = context.settings
    commit = json.loads((settings.bundle / "manifest.json").read_text())["commit"]
    host = f"{os.cpu_count()} cores, {' '.join(platform.libc_ver())}"
    context.note("host", f"{host}, Python {platform.python_version()}, Lockstep at {commit}")
    for name, file in settings.libraries.items():
        advice = "not found. Install its wheel for this python3, or set LD_LIBRARY_PATH."
        context.check(name, file is not None, str(file or advice))
    module = settings.bundle / "lib/liblockstep_cuda.so"
    loaded = context.run("module", [sys.executable, "-I", "-c", LOAD, module], limit=10)
    if context.require("module", loaded):
        context.check("module", True, "it loads", files=loaded.output.splitlines())
    if device := context.device():
        context.note(
            "device",
            f"{device['count']} × {device['name']}, capability {device['capability']}, "
            f"{device['multiprocessors']} multiprocessors, {device['memory_bytes'] >> 30} GiB, "
            f"{'with' if device['has_hopper_kernels'] else 'without'} Hopper kernels",
            device=device,
        )
    ceilings = benchmark(context, "ceilings", "ceilings")
    for line in json_lines(ceilings.output):
        name = line.pop("name")
        context.note(name, " ".join(f"{value:.4g} {unit}" for unit, value in line.items()), **line)
    context.require("ceilings", ceilings)
    for name, *words in (["nvcc", "--version"], ["nvidia-smi"]):
        if tool := context.find_tool(name):
            context.require(name, context.run(name, [tool, *words], is_ours=False))


def describe_rates(line: dict[str, Any]) -> str:
    if "GB/s" in line:
        return f"{line['GB/s']:<7.4g} GB/s"
    rates = [f"{key} {line[key]:<7.3g}" for key in ("hopper", "reference", "cublas") if key in line]
    return " ".join([*rates, "TFLOP/s"])


def time_cases(context: Context, name: str, *words: str, limit: float) -> list[dict[str, Any]]:
    """Records what went wrong, and returns the cases that gave the reference's bits."""
    finished = benchmark(context, name, "time", *words, limit=limit)
    lines = json_lines(finished.output)
    for line in lines:
        if line["fault"]:
            context.check(f"{name}, {line['name']}", False, line["fault"])
    if not (finished.status == 1 and finished.output.rstrip().endswith("}")):
        context.require(name, finished)
    return [line for line in lines if not line["fault"]]


def wanted_cases(context: Context) -> list[dict[str, Any]]:
    listed = benchmark(context, "cases", "cases", f"cases={context.settings.cases}")
    context.require("cases", listed)
    return json_lines(listed.output)


def kernels(context: Context) -> None:
    """A fault ends a process's use of the GPU, so each kernel has a process of its own."""
    for kernel in dict.fromkeys(case["kernel"] for case in wanted_cases(context)):
        words = [f"kernel={kernel}", f"cases={context.settings.cases}"]
        for line in time_cases(context, kernel, *words, limit=20):
            context.note(line["name"], describe_rates(line), case=line)


def variants(context: Context) -> None:
    listed = benchmark(context, "list", "variants")
    if not context.require("list", listed) or not context.device():
        return
    if not context.device()["has_hopper_kernels"]:
        context.record("variants", Verdict.SKIPPED, "the Hopper kernels do not run on this GPU")
        return
    wanted = {case["kernel"] for case in wanted_cases(context)}
    waiting = [variant for variant in json_lines(listed.output) if variant["kernel"] in wanted]
    best: dict[str, tuple[float, str]] = {}
    while waiting and context.has_time():
        variant = waiting.pop(0)
        name, kernel = variant["name"], variant["kernel"]
        words = [f"variant={name}", f"kernel={kernel}", f"cases={context.settings.cases}"]
        # Comparing the 5 GB of a large head's gradient would take longer than all else.
        words += ["models=1b"] if kernel == "head_grad" and not context.settings.cases else []
        for line in time_cases(context, f"{name} of {kernel}", *words, limit=12):
            case = line["name"]
            context.check(f"{name}, {case}", True, describe_rates(line), variant=name, case=line)
            best[case] = max(best.get(case, (0, "")), (line["hopper"], name))
    for case, (rate, name) in best.items():
        context.note(case, f"{rate:<7.3g} TFLOP/s with {name}")
    if waiting:
        context.record("variants", Verdict.CUT_OFF, f"{len(waiting)} were not tried")


def bits(context: Context) -> None:
    """cuBLASLt's best algorithm may split its sums, so it is only watched."""
    file = context.report.folder / "bits.safetensors"
    finished = benchmark(context, "bits", "bits", f"file={file}")
    lines = json_lines(finished.output)
    for line in lines:
        counts = [f"{line[key]} by {key}" for key in ("wgmma", "cublas") if key in line]
        text = f"of {line['elements']}, {line['mma']} are unwritten; differing: {', '.join(counts)}"
        context.check(line["name"], line["mma"] == line.get("wgmma", 0) == 0, text, counts=line)
    for path in ("wgmma", "cublas"):
        if tried := [line[path] for line in lines if path in line]:
            context.note(path, f"has the bits of mma.sync in {tried.count(0)} of {len(tried)}")
    context.require("bits", finished)


def suite(context: Context) -> None:
    command = [str(context.settings.bundle / "bin/cuda_test")]
    shards = SUITE_SHARDS
    if context.settings.is_small:
        command.append("--gtest_filter=CudaDeviceTest.*")
        shards = 2

    def run_shard(index: int) -> None:
        name = f"shard {index}"
        shard = {"GTEST_TOTAL_SHARDS": str(shards), "GTEST_SHARD_INDEX": str(index)}
        finished = context.run(name, command, shard)
        failed = dict.fromkeys(re.findall(r"^\[  FAILED  \] (\S+\.[\w/]+)", finished.output, re.M))
        for test in failed:
            context.check(test, False, f"see {name} in log.txt")
        passed = len(re.findall(r"^\[       OK \]", finished.output, re.M))
        if (failed and finished.status == 1) or context.require(name, finished):
            context.check(name, passed > 0 and not failed, f"{passed} tests passed", passed=passed)

    in_parallel(run_shard, range(shards), shards)
