"""Runs a command so that nothing of it outlives its deadline."""

import contextlib
import json
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

POLL_SECONDS = 0.02
# A process that is stuck in the driver does not end even when it is killed.
DYING_SECONDS = 2.0


@dataclass(frozen=True)
class Finished:
    status: int | None  # None if it was cut off.
    output: str
    seconds: float

    @property
    def is_ok(self) -> bool:
        return self.status == 0

    @property
    def trouble(self) -> str:
        """How it ended, with its last lines."""
        if self.status is None:
            end = f"cut off after {self.seconds:.0f} s"
        else:
            end = f"status {self.status}" if self.status >= 0 else f"signal {-self.status}"
        lines = [line.strip() for line in self.output.splitlines() if line.strip("- ")]
        last = " ".join(line for line in lines[-3:] if not line.startswith("{"))
        return f"{end}: {last[-300:]}" if last else end


def json_lines(text: str) -> list[dict[str, Any]]:
    """Those lines that are whole objects."""
    objects = []
    for line in text.splitlines():
        if line.startswith("{"):
            with contextlib.suppress(ValueError):
                objects.append(json.loads(line))
    return objects


def members_of(session: int) -> list[int]:
    members = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.getsid(int(name)) == session:
                members.append(int(name))
    return members


def kill_session(leader: subprocess.Popen[bytes]) -> None:
    """The group is not enough, as mpirun gives each of its processes a group of its own."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader.pid, signal.SIGKILL)
    for member in members_of(leader.pid):
        with contextlib.suppress(ProcessLookupError):
            os.kill(member, signal.SIGKILL)
    with contextlib.suppress(subprocess.TimeoutExpired):
        leader.wait(DYING_SECONDS)


def run_until(
    command: Sequence[str],
    environment: Mapping[str, str],
    log: Path,
    is_late: Callable[[], bool],
    has_enough: Callable[[], bool],
) -> Finished:
    """Runs it in the log's folder. It has succeeded as soon as `has_enough` holds."""
    start = time.monotonic()
    if is_late():
        return Finished(None, "There was no time left to start it.", 0)
    with log.open("wb") as sink:
        try:
            process = subprocess.Popen(
                command,
                cwd=log.parent,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            return Finished(127, str(error), 0)
    try:
        while (status := 0 if has_enough() else process.poll()) is None and not is_late():
            time.sleep(POLL_SECONDS)
    finally:
        kill_session(process)
    return Finished(status, log.read_text(errors="replace"), time.monotonic() - start)
