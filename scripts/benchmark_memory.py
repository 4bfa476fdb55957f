#!/usr/bin/env python3
"""Holds the memory that plans promise against the peak that the process really reaches.

Without a job, it makes up three: DPO, a mixture of experts and one long row.
Exits with 1 if a layout is off by more than 5% + 150 MB.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from benchmark_job import (
    CONFIG,
    LOCKSTEP,
    MIXTURE,
    run_measured,
    write_default_job,
    write_pretraining_job,
)

LAYOUTS = [
    "",
    "--tensor_parallel_degree 3 --sequence_parallel --recompute",
    "--pipeline_parallel_degree 2 --bf16",
    "--pipeline_parallel_degree 2 --pipeline_schedule_mode ZBV",
    "--devices 2 --sharding stage1",
    "--devices 4 --sharding stage3 --bf16",
    "--devices 12 --tensor_parallel_degree 3 --pipeline_parallel_degree 2 --sharding stage2",
]
MIXTURE_LAYOUTS = ["--devices 4 --expert_parallel_degree 4 --sharding stage2"]
LONG_ROW_LAYOUTS = ["--global_batch_size 1", "--global_batch_size 1 --context_parallel_degree 4"]


def write_jobs(folder: Path) -> dict[str, tuple[Path, list[str]]]:
    """If all tokens are the same, all choose the same experts."""
    mixture = MIXTURE | {"num_hidden_layers": 4}
    narrow = CONFIG | {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    narrow |= {"hidden_size": 128, "intermediate_size": 2048, "vocab_size": 1024}
    return {
        "dpo": (write_default_job(folder), LAYOUTS),
        "even": (write_pretraining_job(folder / "even", mixture, 1024), MIXTURE_LAYOUTS),
        "worst": (write_pretraining_job(folder / "worst", mixture, 1024, 1), MIXTURE_LAYOUTS),
        "long": (write_pretraining_job(folder / "long", narrow, 32768, 1024), LONG_ROW_LAYOUTS),
    }


def holds(job: Path, layout: str, output: Path) -> bool:
    """Prints the planned and the measured bytes of all ranks together."""
    keys = ["--max_steps", "2", "--output_dir", str(output), "--overwrite_output_dir"]
    _, measured = run_measured([str(LOCKSTEP), "train", str(job), *keys, *layout.split()])
    planned = sum(json.loads((output / "summary.json").read_text())["planned_peak_bytes"])
    step = json.loads((output / "metrics.jsonl").read_text().splitlines()[0])
    figures = f"{planned / 1e6:11.0f}{measured / 1e6:10.0f}{(measured - planned) / 1e6:7.0f}"
    skew = f", imbalance {step['experts/imbalance']:.1f}" if "experts/imbalance" in step else ""
    print(f"{figures}  {job.parent.name}: {layout or 'one device'}{skew}", flush=True)
    return bool(abs(measured - planned) <= 0.05 * planned + 150e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="?", type=Path, help="default: made up")
    parser.add_argument("--layout", action="append", help="job keys, as on the command line")
    parser.add_argument("--only", nargs="+", choices=["dpo", "even", "worst", "long"])
    arguments = parser.parse_args()
    print(f"{'planned MB':>11}{'measured':>10}{'over':>7}  layout")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "dpo"
        folder.mkdir()
        jobs = {"dpo": (arguments.job, LAYOUTS)} if arguments.job else write_jobs(folder)
        verdicts = [
            holds(job, layout, Path(scratch) / "output")
            for name, (job, layouts) in jobs.items()
            for layout in arguments.layout or layouts
            if not arguments.only or name in arguments.only
        ]
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
