"""What a stage is, and what it works with."""

import math
import os
import re
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any, TypeVar

from check.processes import Finished, json_lines, run_until
from check.report import Report, Result, Verdict

Item = TypeVar("Item")
Value = TypeVar("Value")
Command = Sequence[str | Path | int | float]


@dataclass
class Settings:
    bundle: Path
    work: Path
    benchmark: Path
    loader_path: str = ""
    libraries: dict[str, Path | None] = field(default_factory=dict)
    is_small: bool = False
    cases: str = ""
    peak: float | None = None
    is_stopping: threading.Event = field(default_factory=threading.Event)
    device: dict[str, Any] = field(default_factory=dict)


class Context:
    def __init__(self, stage: str, settings: Settings, report: Report, seconds: float) -> None:
        self.stage = stage
        self.settings = settings
        self.report = report
        self.folder = settings.work / stage
        self._deadline = time.monotonic() + seconds
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)

    def has_time(self) -> bool:
        return time.monotonic() < self._deadline and not self.settings.is_stopping.is_set()

    def run(
        self,
        name: str,
        command: Command,
        environment: Mapping[str, str] | None = None,
        limit: float = math.inf,
        has_enough: Callable[[], bool] = lambda: False,
        is_ours: bool = True,
    ) -> Finished:
        """A `limit` keeps one hang from taking all of a stage's time."""
        # Loading all kernels at the start is slow, and matters only to NCCL.
        ours = {"LD_LIBRARY_PATH": self.settings.loader_path, "CUDA_MODULE_LOADING": "LAZY"}
        words = [str(word) for word in command]
        end = time.monotonic() + limit
        finished = run_until(
            words,
            {**os.environ, **(ours if is_ours else {}), **(environment or {})},
            self.folder / (re.sub(r"[^\w.-]", "-", name) + ".log"),
            lambda: time.monotonic() > end or not self.has_time(),
            has_enough,
        )
        self.report.log(f"{self.stage}/{name}", words, finished)
        return finished

    def device(self) -> dict[str, Any]:
        """What `cuda_benchmark device` says, or nothing if that fails."""
        if not self.settings.device:
            finished = self.run("device", [self.settings.benchmark, "device"], limit=15)
            if self.require("device", finished):
                self.settings.device = json_lines(finished.output)[0]
        return self.settings.device

    def record(self, name: str, verdict: Verdict, text: str, **figures: Any) -> None:
        self.report.add(Result(self.stage, name, verdict, text, figures))

    def note(self, name: str, text: str, **figures: Any) -> None:
        self.record(name, Verdict.NOTE, text, **figures)

    def check(self, name: str, holds: bool, text: str, **figures: Any) -> None:
        self.record(name, Verdict.OK if holds else Verdict.FAILED, text, **figures)

    def require(self, name: str, finished: Finished) -> bool:
        """Records a command that did not succeed."""
        if not finished.is_ok:
            verdict = Verdict.CUT_OFF if finished.status is None else Verdict.FAILED
            self.record(name, verdict, finished.trouble)
        return finished.is_ok

    def find_tool(self, name: str) -> str | None:
        toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
        tool = shutil.which(name) or shutil.which(name, path=toolkit)
        if tool is None:
            self.record(name, Verdict.SKIPPED, f"it is neither on the PATH nor in {toolkit}")
        return tool


def in_parallel(work: Callable[[Item], Value], items: Iterable[Item], most: int) -> list[Value]:
    with ThreadPoolExecutor(min(most, len(os.sched_getaffinity(0)))) as pool:
        return list(pool.map(work, items))


class Manner(Enum):
    TIMED = "has the GPU to itself"
    UNTIMED = "may share the GPU"
    BACKGROUND = "runs beside the next stages, up to a timed one"


@dataclass(frozen=True)
class Stage:
    name: str
    seconds: float
    manner: Manner
    work: Callable[[Context], None]
    purpose: str
