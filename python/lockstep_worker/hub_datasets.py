"""Fetches the files of a data set into the hub's cache, for runtime/sources/hub_dataset.cc."""

import contextlib
import signal
import sys
from collections.abc import Iterator
from typing import Any

import huggingface_hub
from huggingface_hub import constants, errors

from lockstep_worker.serving import Refusal


@contextlib.contextmanager
def explained(origin: str, name: str) -> Iterator[None]:
    hub = constants.ENDPOINT
    try:
        yield
    except errors.GatedRepoError:
        raise Refusal(
            f"{origin} is a gated data set.\n  Accept its terms at {hub}/datasets/{name}, and "
            "set HF_TOKEN to a token of that account."
        ) from None
    except errors.RepositoryNotFoundError:
        raise Refusal(
            f"{origin} is no file or folder, and was not found on {hub}.\n  Check the spelling. "
            "For a private data set, set HF_TOKEN to a valid token."
        ) from None
    # The errors of its HTTP library have no stable base class.
    except Exception as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise Refusal(
            f"{origin} is no file or folder, and could not be fetched from {hub}: {reason}.\n"
            "  Check the spelling and the network, or set HF_HUB_OFFLINE=1 to use the cache."
        ) from None


@contextlib.contextmanager
def unwinding_on_interrupt() -> Iterator[None]:
    """Ctrl-C still ends the process, but the library first removes its half of a file."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    finally:
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def list_files(origin: str, name: str, revision: str) -> dict[str, Any]:
    with explained(origin, name):
        found = huggingface_hub.dataset_info(name, revision=revision, timeout=60)
    return {"commit": found.sha, "files": [file.rfilename for file in found.siblings or []]}


def download(origin: str, name: str, commit: str, files: list[str], cache: str) -> None:
    for file in files:
        print(f"Downloading {name}/{file}", file=sys.stderr, flush=True)
        with unwinding_on_interrupt(), explained(origin, name):
            huggingface_hub.hf_hub_download(
                name, file, repo_type="dataset", revision=commit, cache_dir=cache
            )
