"""Follows includes, to know which files an object is made from."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)[">]', re.M)


def included_files(source: Path, roots: Sequence[Path], folders: Sequence[Path] = ()) -> set[Path]:
    """The source and all that it may include from `roots`, or only from their `folders`.

    Conditions are ignored, so the set also serves another compiler.
    """
    found = set()
    waiting = [source]
    while waiting:
        file = waiting.pop()
        if file in found:
            continue
        found.add(file)
        for name in INCLUDE.findall(file.read_bytes()):
            for root in (file.parent, *roots):
                header = (root / name.decode()).resolve()
                if header.is_file() and (not folders or any(map(header.is_relative_to, folders))):
                    waiting.append(header)
                    break
    return found


def digest_of(source: Path, tree: Path, flags: Sequence[str]) -> str:
    """Of all that goes into an object, in the bundle's source tree."""
    digest = hashlib.sha256(" ".join(flags).encode())
    for file in sorted(included_files(tree / source, [tree, tree / "third_party"])):
        digest.update(file.read_bytes())
    return digest.hexdigest()
