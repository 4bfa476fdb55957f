"""Checks and times Lockstep on this machine's GPU.

A stage that fails or hangs does not stop the rest. The exit status is then 1.
"""

import argparse
import json
import signal
import sys
from pathlib import Path

from check import kernel_stages, layout_stages, speed_stages, tool_stages
from check.context import Manner, Settings, Stage
from check.libraries import PLACES, find_libraries, loader_path
from check.report import Report
from check.schedule import choose_stages, run_stages

BUNDLE = Path(__file__).resolve().parent.parent
TIMED, UNTIMED, BACKGROUND = Manner.TIMED, Manner.UNTIMED, Manner.BACKGROUND
STAGES = [
    Stage("facts", 15, TIMED, kernel_stages.facts, "Versions, and the ceilings of the GPU"),
    Stage("kernels", 30, TIMED, kernel_stages.kernels, "The heavy kernels beside cuBLASLt"),
    Stage("compile", 150, BACKGROUND, speed_stages.compile_peer, "Fills torch.compile's cache"),
    Stage("bits", 15, UNTIMED, kernel_stages.bits, "The bits of mma.sync, wgmma and cuBLASLt"),
    Stage("suite", 55, UNTIMED, kernel_stages.suite, "The kernel suite, in several processes"),
    Stage("layouts", 35, UNTIMED, layout_stages.layouts, "Small layouts, and PyTorch's curves"),
    Stage("wide", 60, UNTIMED, layout_stages.wide, "Layouts at the width of a 7B model"),
    Stage("nccl", 40, UNTIMED, layout_stages.nccl, "NCCL between processes on one GPU"),
    Stage("speed", 50, TIMED, speed_stages.speed, "Steps of a 1.1B model, exact and fast"),
    Stage("pytorch", 65, TIMED, speed_stages.pytorch, "The same in PyTorch, and the ratios"),
    Stage("sampling", 30, TIMED, speed_stages.sampling, "Decoding, and a step of GRPO"),
    Stage("profiles", 35, TIMED, speed_stages.profiles, "Those steps by op"),
    Stage("variants", 60, TIMED, kernel_stages.variants, "Each tile variant's bits and speed"),
    Stage("sanitizer", 45, UNTIMED, tool_stages.sanitizer, "memcheck, racecheck and synccheck"),
    Stage("ncu", 35, TIMED, tool_stages.ncu, "Nsight Compute on five kernels"),
]


def deadline(text: str) -> tuple[str, float]:
    name, seconds = text.split("=")
    return name, float(seconds)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    add = parser.add_argument
    add("output", type=Path, nargs="?", help="the folder for the results")
    add("--list", action="store_true", help="print the stages, and their shares of the time")
    add("--stages", default="", metavar="A,B", help="run only these, in this order")
    add("--skip", default="", metavar="A,B", help="leave these out")
    add("--seconds", type=float, default=570, help="for all stages together (default: 570)")
    add(
        "--deadline",
        type=deadline,
        action="append",
        default=[],
        metavar="STAGE=SECONDS",
        help="in place of that stage's share",
    )
    add("--cases", default="", metavar="TEXT", help="only kernel cases with this in their name")
    add("--small", action="store_true", help="toy sizes, which try the check itself")
    add("--peak", type=float, metavar="TFLOPS", help="dense bf16; known for A100, H100 and H200")
    add("--libraries", choices=PLACES, help="look for NVIDIA's libraries only there")
    add("--benchmark", type=Path, default=BUNDLE / "bin/cuda_benchmark", help="another build of it")
    return parser


def make_settings(options: argparse.Namespace) -> Settings:
    work = BUNDLE / "work"
    names = json.loads((BUNDLE / "manifest.json").read_text())["nvidia_libraries"]
    found = find_libraries(names, [options.libraries] if options.libraries else PLACES)
    return Settings(
        bundle=BUNDLE,
        work=work,
        benchmark=options.benchmark.absolute(),
        loader_path=loader_path(BUNDLE, found, work / "libraries"),
        libraries=found,
        is_small=options.small,
        cases=options.cases,
        peak=options.peak,
    )


def main() -> int:
    parser = make_parser()
    options = parser.parse_args()
    fixed = dict(options.deadline)
    try:
        stages = choose_stages(STAGES, options.stages, options.skip)
        choose_stages(STAGES, ",".join(fixed), "")
    except ValueError as error:
        parser.error(str(error))
    if options.list:
        for stage in stages:
            print(f"{stage.name:<10}{stage.seconds:4.0f} s  {stage.purpose}")
        return 0
    if options.output is None:
        parser.error("name a folder for the results.")
    settings = make_settings(options)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: settings.is_stopping.set())
    report = Report(options.output.absolute(), [stage.name for stage in stages])
    run_stages(stages, settings, report, options.seconds, fixed)
    print("\n" + report.summary(), end="")
    return int(settings.is_stopping.is_set() or any(result.is_bad for result in report.results))


if __name__ == "__main__":
    sys.exit(main())
