#!/usr/bin/env python3
"""Times a DPO job in Lockstep and in PyTorch on the same cores, and measures their peak memory.

The contestants take turns. A run's time is the mean of its steps after the first, which see the
same rows in every contestant. PyTorch gets its best time and its lowest memory over the
micro-batch sizes, with and without a malloc that keeps its memory.
"""

import argparse
import json
import statistics
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from benchmark_job import LOCKSTEP, ROOT, run_measured, write_default_job

KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}


@dataclass
class Contestant:
    name: str
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    metrics_file: Path | None = None  # Standard output has the metrics if there is none.
    seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0

    def run(self) -> None:
        output, peak_bytes = run_measured(self.command, self.environment)
        lines = (self.metrics_file.read_text() if self.metrics_file else output).splitlines()
        if len(lines) < 2:
            sys.exit("The job must log at least two steps.")
        self.seconds.append(statistics.mean(json.loads(line)["step_seconds"] for line in lines[1:]))
        self.peak_bytes = max(self.peak_bytes, peak_bytes)

    def median(self) -> float:
        return statistics.median(self.seconds)


def pytorch_contestants(
    python: str, oracle: Path, job: Path, micro_batches: list[int]
) -> list[Contestant]:
    return [
        Contestant(
            f"PyTorch, micro-batch {rows}{label}",
            [python, str(oracle), str(job), "--per_device_train_batch_size", str(rows)],
            environment,
        )
        for rows in micro_batches
        for label, environment in (("", {}), (", keeping memory", KEEP_MEMORY))
    ]


def report(ours: Contestant, peers: list[Contestant]) -> None:
    print(f"{'':42}{'s/step':>8}{'lowest':>8}{'highest':>8}{'peak GB':>9}")
    for each in [ours, *peers]:
        times = "".join(f"{t:8.2f}" for t in (each.median(), min(each.seconds), max(each.seconds)))
        print(f"{each.name:42}{times}{each.peak_bytes / 1e9:9.2f}")
    speed = min(peer.median() for peer in peers) / ours.median()
    memory = ours.peak_bytes / min(peer.peak_bytes for peer in peers)
    print(f"Lockstep is {speed:.2f}x as fast as PyTorch's best, in {memory:.2f}x its least memory.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="?", type=Path, help="a job on token ids; default: made up")
    parser.add_argument("--python", default=sys.executable, help="one with torch and transformers")
    parser.add_argument("--oracle", type=Path, default=ROOT / "test/outside/reference.py")
    parser.add_argument("--lockstep", type=Path, default=LOCKSTEP)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--micro-batches", type=int, nargs="+", default=[1, 4], help="PyTorch's")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        job = arguments.job or write_default_job(Path(scratch))
        output = Path(scratch) / "output"
        command = [str(arguments.lockstep), "train", str(job), "--output_dir", str(output)]
        ours = Contestant(
            "Lockstep", [*command, "--overwrite_output_dir"], metrics_file=output / "metrics.jsonl"
        )
        peers = pytorch_contestants(
            arguments.python, arguments.oracle, job, arguments.micro_batches
        )
        for round_number in range(1, arguments.rounds + 1):
            for each in [ours, *peers]:
                each.run()
                print(f"round {round_number}: {each.name}: {each.seconds[-1]:.2f} s", flush=True)
    report(ours, peers)


if __name__ == "__main__":
    main()
