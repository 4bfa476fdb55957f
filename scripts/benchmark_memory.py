#!/usr/bin/env python3
"""Holds the memory that plans promise against the peak that the process really reaches.

Exits with 1 if a layout is off by more than 5% + 150 MB.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from benchmark_job import LOCKSTEP, run_measured, write_default_job

LAYOUTS = [
    "",
    "--tensor_parallel_degree 3 --sequence_parallel --recompute",
    "--pipeline_parallel_degree 2 --bf16",
    "--pipeline_parallel_degree 2 --pipeline_schedule_mode ZBV",
    "--devices 2 --sharding stage1",
    "--devices 4 --sharding stage3 --bf16",
    "--devices 12 --tensor_parallel_degree 3 --pipeline_parallel_degree 2 --sharding stage2",
]


def measure(job: Path, layout: str, output: Path) -> tuple[int, int]:
    """Returns the planned and the measured bytes of all ranks together."""
    keys = ["--max_steps", "2", "--output_dir", str(output), "--overwrite_output_dir"]
    _, measured = run_measured([str(LOCKSTEP), "train", str(job), *keys, *layout.split()])
    summary = json.loads((output / "summary.json").read_text())
    return sum(summary["planned_peak_bytes"]), measured


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="?", type=Path, help="default: made up")
    parser.add_argument("--layout", action="append", help="job keys, as on the command line")
    arguments = parser.parse_args()
    all_hold = True
    print(f"{'planned MB':>11}{'measured':>10}{'over':>7}  layout")
    with tempfile.TemporaryDirectory() as scratch:
        job = arguments.job or write_default_job(Path(scratch))
        for layout in arguments.layout or LAYOUTS:
            planned, measured = measure(job, layout, Path(scratch) / "output")
            all_hold &= abs(measured - planned) <= 0.05 * planned + 150e6
            over = measured - planned
            figures = f"{planned / 1e6:11.0f}{measured / 1e6:10.0f}{over / 1e6:7.0f}"
            print(f"{figures}  {layout or 'one device'}", flush=True)
    sys.exit(0 if all_hold else 1)


if __name__ == "__main__":
    main()
