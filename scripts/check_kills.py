#!/usr/bin/env python3
"""Kills a run at random moments, and resumes it on another layout each time.

The result must have the metrics and weights of an unbroken run on one device. Every third kill
waits for a checkpoint to be half written.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LOCKSTEP = str(ROOT / "build/bin/lockstep")
JOB = (
    "--fp16 --dataloader_shuffle --save_steps 2 --save_total_limit 2 --do_eval --eval_steps 10 "
    "--dev_dataset_path pairs.jsonl --eval_iters 1 --load_best_model_at_end"
)
LAYOUTS = [
    "--devices 1 --per_device_train_batch_size 4",
    "--devices 2 --sharding stage1",
    "--devices 4 --sharding stage3",
    "--tensor_parallel_degree 2 --recompute",
    "--tensor_parallel_degree 8 --sequence_parallel",
    "--pipeline_parallel_degree 4 --pipeline_schedule_mode ZBH1",
    "--pipeline_parallel_degree 2 --pipeline_schedule_mode ZBV",
    "--pipeline_parallel_degree 2 --tensor_parallel_degree 2 --devices 8 --sharding stage2",
    "--pipeline_parallel_degree 2 --devices 4 --sharding stage1 --engine manual",
]


def start(folder: Path, steps: int, layout: str) -> subprocess.Popen[bytes]:
    words = [LOCKSTEP, "train", str(ROOT / "test/cases/llama_dpo.json")]
    words += ["--output_dir", str(folder), "--max_steps", str(steps), *JOB.split(), *layout.split()]
    return subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)


def wait_until(process: subprocess.Popen[bytes], has_come: Callable[[], bool]) -> None:
    while not has_come():
        if process.poll() is not None:
            sys.exit(f"The run ended before its kill: {process.communicate()[1].decode()}")
        time.sleep(0.0005)


def finish(process: subprocess.Popen[bytes]) -> None:
    error = process.communicate()[1].decode()
    if process.returncode != 0:
        sys.exit(error)


def kill_once(folder: Path, steps: int, layout: str, aims_at_save: bool, longest: float) -> bool:
    """Returns whether the kill left a checkpoint half written or half deleted."""

    def incomplete() -> list[Path]:
        return list(folder.glob("checkpoint-*.incomplete"))

    process = start(folder, steps, layout)
    if aims_at_save:
        wait_until(process, lambda: not incomplete())
        wait_until(process, lambda: bool(incomplete()))
    moment = time.monotonic() + random.uniform(0, 0.01 if aims_at_save else longest)
    wait_until(process, lambda: time.monotonic() > moment)
    process.kill()
    process.communicate()
    return bool(incomplete())


def outcome(folder: Path) -> dict[str, object]:
    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    return {
        "metrics": [line | {"step_seconds": None} for line in lines],
        "weights": (folder / "model.safetensors").read_bytes(),
        "state": json.loads((folder / "summary.json").read_text())["state_digest"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    random.seed(options.seed)
    steps = 8 * options.kills
    with tempfile.TemporaryDirectory() as scratch:
        unbroken, broken = Path(scratch, "unbroken"), Path(scratch, "broken")
        began = time.monotonic()
        finish(start(unbroken, steps, ""))
        longest = 12 * (time.monotonic() - began) / steps
        layout, in_mid_save = "", 0
        for kill in range(options.kills):
            layout = random.choice([other for other in LAYOUTS if other != layout])
            in_mid_save += kill_once(broken, steps, layout, kill % 3 == 2, longest)
        reached = max(int(path.stem.split("-")[1]) for path in broken.glob("checkpoint-*"))
        finish(start(broken, steps, "--devices 2"))
        expected = outcome(unbroken)
        differing = [name for name, value in outcome(broken).items() if value != expected[name]]
    print(f"{options.kills} kills up to step {reached} of {steps}, {in_mid_save} in mid-save.")
    if differing:
        sys.exit(f"The runs differ in: {', '.join(differing)}.")
    print("Metrics, weights and optimizer state are those of the unbroken run.")


if __name__ == "__main__":
    main()
