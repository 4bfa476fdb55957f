"""Runs a command as a child process, and learns how it ended.

A run sets signal handlers, starts MPI and takes a GPU's memory, so it has a process of its own.
runtime/python/caller.h is the command's side of this.
"""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from lockstep import _programs
from lockstep._errors import Failure, Refusal

REFUSED = 2
# `timeout` signals twice, and the commands too count a quick repeat as the same signal.
SECONDS_OF_ONE_SIGNAL = 1

Argument = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Outcome:
    output: str  # Empty unless it was captured.
    difference: str  # The verdict on runs that differ.
    folders: list[Path]  # Of the runs that it finished.


def call(
    program: str, arguments: Sequence[Argument], keys: Mapping[str, Any], captures: bool = False
) -> Outcome:
    """A mapping among the arguments is a job, and is passed as a file."""
    with tempfile.TemporaryDirectory(prefix="lockstep-") as scratch:
        job, notes, output = (Path(scratch, name) for name in ("job.json", "outcome", "output"))
        words = [as_word(argument, job) for argument in arguments]
        words += [f"--{key}={as_text(key, value)}" for key, value in keys.items()]
        notes.touch()
        with output.open("wb") as file:
            status = run_to_end(program, words, notes, file if captures else None)
        told = [os.fsdecode(note).partition(":") for note in notes.read_bytes().split(b"\0")]
        printed = output.read_text(encoding="utf-8", errors="replace")
    message = "\n".join(text for kind, _, text in told if kind == "error")
    # The user never saw that file, or its one line.
    message = re.sub(re.escape(str(job)) + r"(:\d+)*", "job", message)
    if status == REFUSED:
        raise Refusal(message)
    if status != 0 and not message.startswith("DIFFERENT:"):
        raise Failure(message or describe_end(program, status))
    return Outcome(printed, message, [Path(text) for kind, _, text in told if kind == "run"])


def as_word(argument: Argument, job_file: Path) -> str:
    if not isinstance(argument, Mapping):
        return os.fspath(argument)
    members = (f"{json.dumps(str(key))}: {as_json(key, value)}" for key, value in argument.items())
    job_file.write_text("{" + ", ".join(members) + "}")
    return str(job_file)


def as_text(key: str, value: Any) -> str:
    return os.fspath(value) if isinstance(value, str | os.PathLike) else as_json(key, value)


def as_json(key: str, value: Any) -> str:
    try:
        return json.dumps(value, default=as_plain, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise Refusal(
            f"job: {key} cannot be written in a job file: {error}.\n"
            "  Give text, a path, a finite number, a boolean, or a list or dict of these."
        ) from None


def as_plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    # NumPy's and PyTorch's numbers, as a sweep makes them.
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")


def run_to_end(program: str, words: list[str], notes: Path, output: IO[bytes] | None) -> int:
    # What this program has printed comes before what the command prints.
    print(end="", flush=True)
    print(end="", flush=True, file=sys.stderr)
    process = subprocess.Popen(
        [_programs.FOLDER / program, *words],
        env=_programs.environment() | {"LOCKSTEP_OUTCOME_FILE": str(notes)},
        stdout=output,
        close_fds=False,  # MPICH's launcher hands down a socket.
    )
    try:
        return process.wait()
    except BaseException:
        stop(process)
        raise


def stop(process: subprocess.Popen[bytes]) -> None:
    """Lets a run finish its step and save a checkpoint, unless Ctrl-C comes again."""
    first = time.monotonic()
    try:
        # A terminal has sent it SIGINT too, and a second of those would end it at once.
        process.terminate()
        while process.returncode is None:
            try:
                process.wait()
            except KeyboardInterrupt:
                if time.monotonic() - first > SECONDS_OF_ONE_SIGNAL:
                    raise
    finally:
        process.kill()
        process.wait()


def describe_end(program: str, status: int) -> str:
    if status < 0:
        return f"{program} was ended by signal {-status} ({signal.strsignal(-status)})."
    return f"{program} ended with status {status}. Its standard error says why."
