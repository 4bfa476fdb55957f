"""The package's compiled programs, and the commands on the PATH that start them."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

FOLDER = Path(__file__).parent / "native" / "bin"


def environment() -> dict[str, str]:
    """This process's, with this Python for the workers unless the user has named another."""
    return os.environ | {"LOCKSTEP_PYTHON": os.environ.get("LOCKSTEP_PYTHON") or sys.executable}


def become(name: str) -> NoReturn:
    """Signals and launchers then reach the program itself."""
    # Python ignores this one, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execve(FOLDER / name, [name, *sys.argv[1:]], environment())


def lockstep() -> NoReturn:
    become("lockstep")


def lockstep_opt() -> NoReturn:
    become("lockstep-opt")


def lockstep_run() -> NoReturn:
    become("lockstep-run")
