"""Passes a run's metrics to wandb, for runtime/report/wandb_run.h.

The client may wait long for its server. So a thread talks to it, and a call only leaves work for
that thread and tells of its earlier faults.
"""

import importlib.util
import os
import queue
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

from lockstep_worker.serving import Refusal

SECONDS_TO_FINISH = 120
STEP = "train/global_step"
# Those of runtime/train/stop_signal.cc. Terminals and schedulers send them to the whole group.
STOP_SIGNALS = ("SIGTERM", "SIGINT", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU")

_work: queue.SimpleQueue[Callable[[Any], object] | None] = queue.SimpleQueue()
_faults: list[str] = []
_ended = threading.Event()


def _report(folder: str, name: str, config: dict[str, Any]) -> None:
    try:
        run = importlib.import_module("wandb").init(
            project=os.environ.get("WANDB_PROJECT", "lockstep"),
            dir=os.environ.get("WANDB_DIR", folder),
            name=name or None,
            config=config,
        )
        run.define_metric(STEP)
        run.define_metric("*", step_metric=STEP)
        for task in iter(_work.get, None):
            task(run)
    except Exception as error:
        _faults.append(f"{type(error).__name__}: {error}")
    finally:
        _ended.set()


def _raise_fault() -> None:
    if _faults:
        raise Refusal(_faults[0])


def _chart_name(key: str) -> str:
    """As the trainer of transformers names it, so that runs of both share their charts."""
    if key == "step":
        return STEP
    group, _, rest = key.partition("_")
    return f"{group}/{rest}" if group in ("eval", "test") else f"train/{key}"


def start(folder: str, name: str, config: dict[str, Any]) -> None:
    if importlib.util.find_spec("wandb") is None:
        raise Refusal(f"{sys.executable} lacks the package wandb. Install it there with pip.")
    # A run that is told to stop first saves, and then finishes here.
    for stop in STOP_SIGNALS:
        signal.signal(signal.Signals[stop], signal.SIG_IGN)
    threading.Thread(target=_report, args=(folder, name, config), daemon=True).start()


def log(line: dict[str, Any]) -> None:
    _raise_fault()
    values = {_chart_name(key): value for key, value in line.items() if value is not None}
    _work.put(lambda run: run.log(values))


def finish(summary: dict[str, Any] | None) -> None:
    """Without a summary, the run has failed or was stopped."""
    _work.put(lambda run: run.summary.update(summary or {}))
    _work.put(lambda run: run.finish(exit_code=0 if summary else 1))
    _work.put(None)
    if not _ended.wait(SECONDS_TO_FINISH):
        # At a normal exit the client would wait again.
        threading.Timer(1, os._exit, [0]).start()
        raise Refusal(f"Its server did not answer in {SECONDS_TO_FINISH} s. Try `wandb sync`.")
    _raise_fault()
