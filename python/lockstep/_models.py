"""Hands a PyTorch module to a command, as a model folder."""

import contextlib
import importlib
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from lockstep import _programs
from lockstep._errors import Refusal


def importer(name: str) -> ModuleType:
    """The commands' own modules lie beside them."""
    folder = str(_programs.FOLDER.parent / "share" / "lockstep" / "python")
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        return importlib.import_module(f"lockstep_worker.importer.{name}")
    except ModuleNotFoundError as error:
        raise Refusal(
            f"model: importing a module needs the package {error.name}.\n"
            "  Install it with pip, or install lockstep[torch]."
        ) from None


def write_folder(model: Any, folder: Path) -> None:
    if not hasattr(model, "named_parameters"):
        raise Refusal(
            f"model: is a {type(model).__name__}, and not a torch.nn.Module.\n"
            "  A folder or a hub name goes in model_name_or_path."
        )
    try:
        importer("modules").write_folder(model, folder)
    except importer("lowering").Fault as fault:
        raise Refusal(
            f"model: {type(model).__name__} cannot be imported: {fault}.\n"
            "  docs/importing.md lists what can be imported."
        ) from fault


@contextlib.contextmanager
def replacing(folder: Path) -> Iterator[str]:
    """An earlier plan needs the earlier folder, so that comes back after an error."""
    if folder.exists() and not (folder / "lockstep_probe.json").exists():
        raise Refusal(
            f"{folder}: exists, and is not a plan's model.\n  Give the plan another name."
        )
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        earlier = folder.rename(Path(scratch, "earlier")) if folder.exists() else None
        try:
            yield str(folder)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            if earlier:
                earlier.rename(folder)
            raise


@contextlib.contextmanager
def keys_for(
    model: Any, keys: dict[str, Any], folder: Path | None = None
) -> Iterator[dict[str, Any]]:
    """The keys of a job on `model`, if there is one. Without a `folder`, a temporary one serves."""
    if model is None:
        yield keys
        return
    if "model_name_or_path" in keys:
        raise Refusal("job: has both model and model_name_or_path.\n  Keep one of the two.")
    with replacing(folder) if folder else tempfile.TemporaryDirectory(prefix="lockstep-") as name:
        folder = Path(name)
        write_folder(model, folder)
        yield {"model_name_or_path": folder, "frontend": "torch"} | keys
