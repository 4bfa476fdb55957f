"""Runs stages one after another, each within its share of the time."""

import threading
import time
import traceback
from collections.abc import Mapping, Sequence

from check.context import Context, Manner, Settings, Stage
from check.report import Report, Verdict

# Time that is left over stretches the later stages, but a hang should not take all of it.
MOST_STRETCH = 3


def choose_stages(stages: Sequence[Stage], wanted: str, unwanted: str) -> list[Stage]:
    """From lists with commas. Wanted stages run in the order given."""
    by_name = {stage.name: stage for stage in stages}
    names = wanted.split(",") if wanted else list(by_name)
    skipped = unwanted.split(",") if unwanted else []
    for name in names + skipped:
        if name not in by_name:
            raise ValueError(f"there is no stage named {name!r}. Choose from {', '.join(by_name)}.")
    chosen = [by_name[name] for name in dict.fromkeys(names) if name not in skipped]
    if not chosen:
        raise ValueError("every stage is skipped. Leave at least one.")
    return chosen


def allowance(coming: Sequence[Stage], seconds_left: float, fixed: Mapping[str, float]) -> float:
    """The seconds of the first stage, which leave each later one its own share."""
    stage = coming[0]
    if stage.name in fixed or stage.manner == Manner.BACKGROUND:
        return min(fixed.get(stage.name, stage.seconds), seconds_left)
    in_turn = [other for other in coming if other.manner != Manner.BACKGROUND]
    free = seconds_left - sum(fixed.get(other.name, 0) for other in in_turn)
    shares = sum(other.seconds for other in in_turn if other.name not in fixed)
    return stage.seconds * min(max(free, 0) / shares, MOST_STRETCH)


def run_stage(stage: Stage, settings: Settings, report: Report, seconds: float) -> None:
    start = time.monotonic()
    report.set_progress(stage.name, "running")
    context = Context(stage.name, settings, report, seconds)
    try:
        stage.work(context)
    except Exception as error:
        report.append("log.txt", traceback.format_exc())
        context.record("the stage itself", Verdict.FAILED, repr(error))
    report.set_progress(stage.name, f"{time.monotonic() - start:.0f} s of {seconds:.0f}")


def run_stages(
    stages: Sequence[Stage],
    settings: Settings,
    report: Report,
    seconds: float,
    fixed: Mapping[str, float],
) -> None:
    end = time.monotonic() + seconds
    background: list[threading.Thread] = []
    for index, stage in enumerate(stages):
        while background and stage.manner == Manner.TIMED:
            background.pop().join()
        if settings.is_stopping.is_set():
            break
        own = allowance(stages[index:], end - time.monotonic(), fixed)
        if stage.manner == Manner.BACKGROUND:
            thread = threading.Thread(target=run_stage, args=(stage, settings, report, own))
            background.append(thread)
            thread.start()
        else:
            run_stage(stage, settings, report, own)
    for thread in background:
        thread.join()
