#!/usr/bin/env python3
"""Holds the planner's predictions against other frameworks' published runs of Llama.

Exits with 1 if the median error is over 6%, if a run is predicted not to fit even with 16-bit
gradients, or if a layout that is ranked first measured more than 5% slower than the best.
"""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SHAPE = {
    "num_hidden_layers": "layers",
    "hidden_size": "hidden",
    "num_attention_heads": "heads",
    "num_key_value_heads": "kv_heads",
    "intermediate_size": "ffn",
    "vocab_size": "vocab",
}
LAYOUT = {
    "tensor_parallel_degree": "tp",
    "pipeline_parallel_degree": "pp",
    "sequence_parallel": "sp",
    "per_device_train_batch_size": "micro_batch",
    "global_batch_size": "global_batch",
    "max_seq_length": "seq",
}


@dataclass
class Result:
    run: dict[str, str]
    predicted: float
    fits: bool

    @property
    def measured(self) -> float:
        return float(self.run["step_time_s"])

    @property
    def error(self) -> float:
        return self.predicted / self.measured - 1


def job_of(run: dict[str, str]) -> dict[str, object]:
    """Selective recomputation keeps every product, so it counts as none."""
    return {key: int(run[column]) for key, column in (SHAPE | LAYOUT).items()} | {
        "task": "pretrain",
        "model_name_or_path": "facebook/llama-7b",
        "bf16": True,
        "numerics": "fast",
        "sharding": f"stage{run['zero_stage']}",
        "sharding_parallel_degree": -1,
        "context_parallel_degree": 1,
        "pipeline_schedule_mode": "1F1B",
        "recompute": run["recompute"] == "full",
        "recompute_granularity": "full",
    }


def predict(lockstep: Path, run: dict[str, str], keys: dict[str, object]) -> Any:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(job_of(run) | keys, file)
        file.flush()
        cluster = f"{run['gpus']}x{run['gpu']}"
        command = [str(lockstep), "plan", file.name, "--cluster", cluster, "--json"]
        (layout,) = json.loads(subprocess.check_output(command))["layouts"]
    return layout


def first_choice_loss(results: list[Result]) -> float:
    """The most by which a layout that is ranked first measured slower than its group's best."""
    groups = defaultdict(list)
    for result in results:
        groups[tuple(result.run[key] for key in ("model", "seq", "gpu", "gpus"))].append(result)
    return max(
        min(group, key=lambda one: one.predicted).measured / min(one.measured for one in group) - 1
        for group in groups.values()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lockstep", type=Path, default=ROOT / "build/bin/lockstep")
    parser.add_argument("--float32-gradients", action="store_true", help="for the times")
    options = parser.parse_args()

    def result_of(run: dict[str, str]) -> Result:
        narrow = predict(options.lockstep, run, {"amp_master_grad": False})
        timed = predict(options.lockstep, run, {}) if options.float32_gradients else narrow
        return Result(run, timed["step_seconds"], narrow["fits"])

    with open(ROOT / "test/cases/published_runs.csv") as file:
        runs = list(csv.DictReader(file))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(result_of, runs))
    for result in results:
        layout = "{id} {model:10} {seq}  tensor {tp} pipeline {pp} rows {micro_batch} split {sp}"
        times = f"{result.measured:8.2f} s {result.predicted:8.2f} s {result.error:+7.1%}"
        print(layout.format(**result.run), times, "" if result.fits else "does not fit")
    median = statistics.median(abs(result.error) for result in results)
    loss = first_choice_loss(results)
    print(f"Median error of {len(results)} runs: {median:.1%}. Worst first choice: {loss:+.1%}.")
    sys.exit(0 if median <= 0.06 and loss <= 0.05 and all(one.fits for one in results) else 1)


if __name__ == "__main__":
    main()
