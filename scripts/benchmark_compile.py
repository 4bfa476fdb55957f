#!/usr/bin/env python3
"""Compiles a model, and one with ten times its layers, for several layouts.

Exits with 1 if the larger takes more than 12 times the processor time on any of them.
"""

import argparse
import resource
import sys
import tempfile
from pathlib import Path

from benchmark_job import LOCKSTEP, run_measured, write_default_job

GROWTH = 10
MOST_RATIO = 12
LAYOUTS = [
    "--devices 1",
    "--tensor_parallel_degree 3 --sequence_parallel true",
    "--pipeline_parallel_degree 4 --pipeline_schedule_mode ZBH1",
    "--devices 4 --sharding stage1",
    "--devices 4 --sharding stage3",
    "--recompute true",
    "--tensor_parallel_degree 3 --parallelize auto",
]


def processor_seconds(command: list[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run_measured(command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(command: list[str], layers: int, repeats: int) -> tuple[float, float]:
    """The two sizes take turns, and each keeps its best time, as other work only ever adds."""
    rounds = [
        [
            processor_seconds([*command, "--num_hidden_layers", str(count)])
            for count in (layers, GROWTH * layers)
        ]
        for _ in range(repeats)
    ]
    return min(small for small, _ in rounds), min(large for _, large in rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--lockstep", type=Path, default=LOCKSTEP)
    parser.add_argument("--job", type=Path, help="by default DPO on the layers of a 135M Llama")
    parser.add_argument("--layout", action="append", help="its keys, instead of the usual ones")
    parser.add_argument("--layers", type=int, default=32, help="of the smaller model")
    parser.add_argument("--repeats", type=int, default=3)
    options, overrides = parser.parse_known_args()
    ratios = []
    print(f"{options.layers:>5} layers{GROWTH * options.layers:>5} layers{'ratio':>7}  layout")
    with tempfile.TemporaryDirectory() as scratch:
        job = options.job or write_default_job(Path(scratch))
        command = [str(options.lockstep), "compile", str(job), "-o", f"{scratch}/job.plan"]
        for layout in options.layout or LAYOUTS:
            keys = [*layout.split(), *overrides]
            small, large = measure([*command, *keys], options.layers, options.repeats)
            ratios.append(large / small)
            print(f"{small:10.2f} s{large:10.2f} s{ratios[-1]:7.1f}  {layout}", flush=True)
    sys.exit(0 if max(ratios) <= MOST_RATIO else 1)


if __name__ == "__main__":
    main()
