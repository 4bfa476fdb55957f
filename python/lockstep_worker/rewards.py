"""The calls of runtime/generation/rewards.cc: users' reward functions, called as TRL calls them."""

import asyncio
import functools
import importlib.machinery
import importlib.util
import inspect
import math
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from lockstep_worker.serving import Refusal

functions: dict[str, Callable[..., Any]] = {}
files: set[str] = set()


def describe(error: BaseException) -> str:
    """With the last line of the user's own code that it went through."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename in files]
    place = f" on line {own[-1].lineno} of {Path(own[-1].filename).name}" if own else ""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(error)[:500])
    return f"{type(error).__name__}{place}: {text}".rstrip(": .")


@functools.cache
def import_file(path: Path) -> ModuleType:
    """As if it were run as a script, it may import its neighbours."""
    files.add(str(path))
    sys.path.insert(0, str(path.parent))
    name = f"lockstep_reward_{len(files)}"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.machinery.ModuleSpec(name, loader, origin=str(path))
    spec.has_location = True
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def load(key: str, file: str, name: str) -> None:
    # These signals reach all of a job's processes, and the run finishes its step before it stops.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda *_: None)
    try:
        module = import_file(Path(file).resolve())
    except (Exception, SystemExit) as error:
        raise Refusal(f"{file}: cannot be loaded: {describe(error)}.\n  Correct it.") from None
    function = getattr(module, name, None)
    if not callable(function):
        raise Refusal(f"{file}: has no function {name!r}.\n  Correct the name in reward_funcs.")
    functions[key] = function


def accepted(function: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        return arguments
    return {key: value for key, value in arguments.items() if key in parameters}


def as_reward(value: Any) -> float | str | None:
    """What is not a finite number comes back as text, for the message."""
    if value is None:
        return None
    try:
        number = math.nan if isinstance(value, str) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    return number if math.isfinite(number) else ascii(value)[:80]


def call(key: str, columns: dict[str, list[Any]], step: int, steps: int) -> dict[str, Any]:
    """Gives `values`, or a `fault` that goes on from the function's name."""
    count = len(columns["completions"])
    extras = {
        "trainer_state": SimpleNamespace(global_step=step, max_steps=steps),
        "log_extra": lambda *_, **__: None,
        "log_metric": lambda *_, **__: None,
    }
    try:
        result = functions[key](**accepted(functions[key], columns | extras))
        result = asyncio.run(result) if inspect.iscoroutine(result) else result
        values = [as_reward(value) for value in result] if hasattr(result, "__iter__") else None
    except (Exception, SystemExit) as error:
        return {"fault": f"raised {describe(error)}"}
    if values is None or len(values) != count:
        given = type(result).__name__ if values is None else f"{len(values)} values"
        return {"fault": f"returned {given} for {count} replies, and needs a list of as many"}
    return {"values": values}
