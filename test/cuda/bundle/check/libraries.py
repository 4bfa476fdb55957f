"""Finds NVIDIA's libraries, which the bundle does not carry."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

PLACES = ["path", "pip", "system"]


def pip_folders() -> Iterator[Path]:
    """Wheels for CUDA 13 share nvidia/cu13/lib, and the others have nvidia/NAME/lib."""
    for root in sys.path:
        yield from sorted(Path(root).glob("nvidia/*/lib"))


def system_folders() -> Iterator[Path]:
    for toolkit in filter(None, [os.environ.get("CUDA_HOME"), "/usr/local/cuda"]):
        yield from (Path(toolkit, "lib64"), Path(toolkit, "lib"))
    if nccl := os.environ.get("NCCL_HOME"):
        yield Path(nccl, "lib")
    if ldconfig := shutil.which("ldconfig") or shutil.which("/sbin/ldconfig"):
        cache = subprocess.run([ldconfig, "-p"], capture_output=True, text=True).stdout
        yield from dict.fromkeys(Path(file).parent for file in re.findall(r"=> (/.*)", cache))


def path_folders() -> Iterator[Path]:
    return map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))


def find_libraries(names: Iterable[str], places: Iterable[str]) -> dict[str, Path | None]:
    """Each from the first place that has it. A name has the version, as in libnccl.so.2."""
    sources = {"path": path_folders, "pip": pip_folders, "system": system_folders}
    folders = [folder.absolute() for place in places for folder in sources[place]()]
    return {
        name: next((folder / name for folder in folders if (folder / name).is_file()), None)
        for name in names
    }


def loader_path(bundle: Path, found: dict[str, Path | None], links: Path) -> str:
    """LD_LIBRARY_PATH for our programs. Links keep the libraries' neighbours off it."""
    links.mkdir(parents=True, exist_ok=True)
    for name, file in found.items():
        (links / name).unlink(missing_ok=True)
        if file is not None:
            (links / name).symlink_to(file)
    return ":".join(map(str, [bundle / "lib", links, *path_folders()]))
