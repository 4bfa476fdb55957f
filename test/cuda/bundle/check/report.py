"""The folder of results. Every file in it is current after each result."""

import json
import shlex
import threading
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from check.processes import Finished

FILES = [
    "summary.txt",
    "results.jsonl",
    "log.txt",
    "profiles.txt",
    "traces.zip",
    "bits.safetensors",
]
# A kernel that goes wrong can print without end, and the files should stay easy to fetch.
MOST_CHARACTERS_OF_A_COMMAND = 60_000
MOST_FAILURES_OF_A_STAGE = 3


class Verdict(StrEnum):
    OK = "ok"
    NOTE = "note"  # A figure or a fact for the summary.
    SKIPPED = "skipped"
    FAILED = "FAILED"
    CUT_OFF = "CUT OFF"


@dataclass(frozen=True)
class Result:
    stage: str
    name: str
    verdict: Verdict
    text: str
    figures: dict[str, Any] = field(default_factory=dict)

    @property
    def is_bad(self) -> bool:
        return self.verdict in (Verdict.FAILED, Verdict.CUT_OFF)

    def __str__(self) -> str:
        verdict = "" if self.verdict == Verdict.NOTE else f"{self.verdict}: "
        return f"  {self.name:<32} {verdict}{self.text}"


def clipped(text: str) -> str:
    half = MOST_CHARACTERS_OF_A_COMMAND // 2
    return text if len(text) <= 2 * half else f"{text[:half]}\n[...]\n{text[-half:]}"


class Report:
    def __init__(self, folder: Path, stages: Sequence[str]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name in FILES:
            (folder / name).unlink(missing_ok=True)
        self.folder = folder
        self.results: list[Result] = []
        self._progress = dict.fromkeys(stages, "not reached")
        self._start = time.monotonic()
        self._lock = threading.RLock()

    def append(self, file: str, text: str) -> None:
        with self._lock, (self.folder / file).open("a") as sink:
            sink.write(text + "\n")

    def log(self, name: str, command: Sequence[str], finished: Finished) -> None:
        end = "cut off" if finished.status is None else f"status {finished.status}"
        heading = f"=== {name}: {end}, {finished.seconds:.1f} s\n$ {shlex.join(command)}"
        self.append("log.txt", f"{heading}\n{clipped(finished.output)}")

    def add(self, result: Result) -> None:
        with self._lock:
            self.results.append(result)
            self.append("results.jsonl", json.dumps(asdict(result)))
            print(f"{time.monotonic() - self._start:4.0f} s {result.stage:<9}{result}", flush=True)
            self._write_summary()

    def set_progress(self, stage: str, progress: str) -> None:
        with self._lock:
            self._progress[stage] = progress
            self._write_summary()

    def summary(self) -> str:
        lines = []
        for stage, progress in self._progress.items():
            own = [result for result in self.results if result.stage == stage]
            counts = Counter(result.verdict for result in own if result.verdict != Verdict.NOTE)
            tally = [f"{count} {verdict}" for verdict, count in counts.items()]
            lines.append(f"{stage}: {', '.join([progress, *tally])}")
            lines += [str(r) for r in own if r.verdict in (Verdict.NOTE, Verdict.SKIPPED)]
            lines += [str(r) for r in own if r.is_bad][:MOST_FAILURES_OF_A_STAGE]
        bad = sum(result.is_bad for result in self.results)
        seconds = time.monotonic() - self._start
        return "\n".join([*lines, f"{bad} failed or cut off, in {seconds:.0f} s.", ""])

    def _write_summary(self) -> None:
        (self.folder / "summary.txt").write_text(self.summary())
