"""Compiles what was edited under source/, and links the module and the benchmark anew.

It needs nvcc with its host compiler, and no CMake.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from check.context import in_parallel
from check.libraries import PLACES, find_libraries
from check.sources import digest_of

BUNDLE = Path(__file__).resolve().parent.parent
TREE = BUNDLE / "source"
# What the assembler says of a kernel that will be slow.
SLOW = re.compile(r"\b[1-9]\d* bytes spill|serialized|warning|Potential Performance Loss")


class Builder:
    def __init__(self, manifest: dict[str, Any], flags: list[str]) -> None:
        toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
        nvcc = shutil.which("nvcc") or shutil.which("nvcc", path=toolkit)
        if nvcc is None:
            sys.exit(f"nvcc is neither on the PATH nor in {toolkit}.")
        self.nvcc = nvcc
        self.manifest = manifest
        self.flags = flags
        self.libraries = {}
        for name, file in find_libraries(manifest["nvidia_libraries"], PLACES).items():
            if file is None:
                sys.exit(f"{name} was not found. Install its wheel, or set LD_LIBRARY_PATH.")
            self.libraries[name] = file

    def call(self, name: str, words: list[str]) -> bool:
        done = subprocess.run([self.nvcc, *words], cwd=TREE, capture_output=True, text=True)
        said = (done.stdout + done.stderr).splitlines()
        shown = said if done.returncode != 0 else list(filter(SLOW.search, said))
        print("\n".join([name if done.returncode == 0 else f"FAILED: {name}", *shown]), flush=True)
        return done.returncode == 0

    def compile(self, source: str, is_forced: bool) -> bool:
        flags = self.manifest["sources"][source] + (self.flags if source.endswith(".cu") else [])
        target = BUNDLE / "objects" / f"{source}.o"
        stamp = target.with_suffix(".digest")
        digest = digest_of(Path(source), TREE, flags)
        if not is_forced and stamp.exists() and stamp.read_text() == digest:
            return True
        stamp.unlink(missing_ok=True)
        # A wheel has its headers beside its library. The toolkit's own come first.
        headers = [f"-Xcompiler=-idirafter,{f.parents[1]}/include" for f in self.libraries.values()]
        words = [*flags, "-I.", "-isystem", "third_party", *headers, "-c", source]
        if self.call(source, [*words, "-o", str(target)]):
            stamp.write_text(digest)
        return stamp.exists()

    def link(self, name: str) -> bool:
        product = self.manifest["products"][name]
        objects = [str(BUNDLE / "objects" / f"{source}.o") for source in product["sources"]]
        files = [self.libraries.get(lib, BUNDLE / "lib" / lib) for lib in product["libraries"]]
        libraries = [f"-Xlinker={file}" for file in files if file.exists()]
        libraries.append(f"-Xlinker=-rpath-link={BUNDLE / 'lib'}")
        return self.call(name, [*objects, *libraries, *product["flags"], "-o", str(BUNDLE / name)])


def main() -> int:
    parser = argparse.ArgumentParser(prog="rebuild", description=__doc__)
    parser.add_argument("--all", action="store_true", help="compile even what has not changed")
    parser.add_argument("--flags", default="", help="more for the kernels, as in --flags=-lineinfo")
    options = parser.parse_args()
    manifest = json.loads((BUNDLE / "manifest.json").read_text())
    builder = Builder(manifest, shlex.split(options.flags))
    sources = sorted(manifest["sources"], key=lambda source: not source.endswith(".cu"))
    if not all(in_parallel(lambda name: builder.compile(name, options.all), sources, len(sources))):
        return 1
    return 0 if all(in_parallel(builder.link, manifest["products"], 2)) else 1


if __name__ == "__main__":
    sys.exit(main())
