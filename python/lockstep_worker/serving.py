"""Answers the calls of runtime/python/worker.h: a line of JSON in, and a line of JSON out."""

import contextlib
import importlib
import json
import signal
import socket
import traceback
from typing import Any


class Refusal(Exception):
    """Input that cannot be used. The message names the place, the value and the fix."""


def answer(module: str, request: dict[str, Any]) -> bytes:
    reply: dict[str, Any]
    try:
        functions = importlib.import_module(f"lockstep_worker.{module}")
        result = getattr(functions, request["function"])(**request["arguments"])
        return json.dumps({"result": result}, ensure_ascii=False, allow_nan=False).encode()
    except Refusal as refusal:
        reply = {"refusal": str(refusal)}
    except ModuleNotFoundError as error:
        reply = {"missing": str(error.name).partition(".")[0]}
    except Exception:
        reply = {"failure": traceback.format_exc()}
    return json.dumps(reply, ensure_ascii=False).encode(errors="replace")


def serve(module: str) -> None:
    """Serves the functions of a module of this package, until the caller hangs up."""
    # Ctrl-C reaches the whole process group, and the command says what became of the run.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with contextlib.suppress(ConnectionError), socket.socket(fileno=0) as caller:
        for line in caller.makefile("rb"):
            caller.sendall(answer(module, json.loads(line)) + b"\n")
