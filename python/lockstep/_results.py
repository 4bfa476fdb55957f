"""What the functions return."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self


@dataclass(frozen=True)
class Run:
    """A finished run. As a path, it is its folder, which `from_pretrained` loads."""

    folder: Path
    summary: dict[str, Any] = field(repr=False)
    """The content of summary.json."""
    metrics: list[dict[str, Any]] = field(repr=False)
    """The lines of metrics.jsonl: one for each logged step, and for each evaluation."""

    @classmethod
    def read(cls, folder: str | os.PathLike[str]) -> Self:
        """The run that an output folder holds."""
        path = Path(folder).expanduser().absolute()
        log = path / "metrics.jsonl"
        lines = log.read_bytes().splitlines() if log.exists() else []
        summary = json.loads((path / "summary.json").read_bytes())
        return cls(path, summary, [json.loads(line) for line in lines])

    def __fspath__(self) -> str:
        return str(self.folder)


@dataclass(frozen=True)
class Verdict:
    """Whether runs agree. It is true if they do."""

    agree: bool
    difference: str
    """The first step and tensor that differ, or nothing."""
    runs: dict[str, Run] = field(default_factory=dict, repr=False)
    """Those that `parity` made, by name: manual, compiled and one-device."""

    def __bool__(self) -> bool:
        return self.agree


@dataclass(frozen=True)
class Prepared:
    """Data that has been turned into rows of token ids."""

    text: str
    """What the command prints: the counts of rows, and the examples that were asked for."""
    file: Path | None
    """The rows, if they were written."""

    def __str__(self) -> str:
        return self.text
