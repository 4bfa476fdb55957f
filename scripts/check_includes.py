#!/usr/bin/env python3
"""Fails on an include that points from one part of the project to a part above or beside it."""

import argparse
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

# What each part may include, besides all that those parts may. A file belongs to the longest of
# these names that starts its path.
USES = {
    "common/": [],
    "runtime/rowwise/": ["common/"],
    "runtime/abi/": ["runtime/rowwise/"],
    "runtime/io/": ["common/"],
    "runtime/job/": ["runtime/io/"],
    "runtime/python/": ["runtime/io/"],
    "runtime/text/": ["runtime/python/"],
    "runtime/data/": ["runtime/text/"],
    "runtime/device/": ["runtime/rowwise/"],
    "runtime/cpu/": ["runtime/device/"],
    "runtime/transport/": ["runtime/device/"],
    "runtime/cuda/": ["runtime/cpu/", "runtime/transport/"],
    "runtime/engine/": ["runtime/abi/", "runtime/cuda/", "runtime/data/", "runtime/job/"],
    "runtime/experts/": ["runtime/transport/"],
    "runtime/plan/": ["runtime/engine/", "runtime/experts/"],
    "runtime/sources/": ["runtime/engine/"],
    "runtime/weights/": ["runtime/engine/"],
    "runtime/generation/": ["runtime/sources/", "runtime/weights/"],
    "runtime/checkpoint/": ["runtime/sources/", "runtime/weights/"],
    "runtime/report/": ["runtime/checkpoint/"],
    "runtime/train/": ["runtime/generation/", "runtime/report/"],
    "runtime/tools/": ["runtime/plan/", "runtime/train/"],
    "dialects/": ["runtime/abi/"],
    "passes/": ["dialects/"],
    "passes/arithmetic/": ["passes/"],
    "passes/layout/": ["passes/"],
    "passes/fusion/": ["passes/"],
    "passes/schedule/": ["passes/"],
    "passes/memory/": ["passes/"],
    "frontend/": ["dialects/", "runtime/job/", "runtime/text/"],
    "models/": ["frontend/", "runtime/engine/"],
    "models/families/": ["runtime/job/"],
    "compiler/": ["models/", "passes/", "runtime/tools/"],
}
SUFFIXES = {".cc", ".h", ".cu", ".cuh"}


def part_of(path: str) -> str:
    """Empty for a file of another project."""
    return max((part for part in USES if path.startswith(part)), key=len, default="")


@cache
def allowed_for(part: str) -> set[str]:
    return {"", part}.union(*map(allowed_for, USES[part]))


def faults_in(root: Path, file: Path) -> Iterator[str]:
    name = file.relative_to(root).as_posix()
    part = part_of(name)
    if not part:
        yield f"{name}: lies in no part. Add its folder to USES in {Path(__file__).name}."
        return
    for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), 1):
        match = re.match(r'#\s*include\s*"([^"]+)"', line)
        if match and part_of(match[1]) not in allowed_for(part):
            yield f"{name}:{number}: {part} may not include {match[1]}. Move what it needs down."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("root", nargs="?", type=Path, default=Path(__file__).parent.parent)
    root = parser.parse_args().root
    tops = sorted({part.split("/")[0] for part in USES})
    files = [file for top in tops for file in (root / top).rglob("*") if file.suffix in SUFFIXES]
    faults = [fault for file in sorted(files) for fault in faults_in(root, file)]
    if faults or not files:
        sys.exit("\n".join(faults) or f"{root}: has no source files.")
    print(f"The includes of {len(files)} files all point down.")


if __name__ == "__main__":
    main()
