"""Puts into the bundle what `rebuild` needs. The build says which files and flags those are."""

import json
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from check.sources import digest_of, included_files

ROOT = Path(__file__).resolve().parents[3]
HOST_FLAGS = ["-std=c++20", "-O3", "-Xcompiler=-fPIC,-ffp-contract=off"]
EXPORTS = "runtime/cuda/exports.map"
# The build writes it. In the bundle it lies among the sources.
PRELUDE = "runtime/cuda/rowwise/prelude.inc"
# By the name in the bundle: the name in the build, and the flags that link it.
PRODUCTS = {
    "lib/liblockstep_cuda.so": (
        "lib/liblockstep_cuda.so",
        ["-shared", "-Xlinker=--no-undefined", f"-Xlinker=--version-script={EXPORTS}"],
    ),
    "bin/cuda_benchmark": ("test/cuda_benchmark", []),
}


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def copy(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, destination)


def cached(build: Path, variable: str) -> Path | None:
    """A path from CMake's cache."""
    found = re.search(rf"^{variable}:\w+=(/.*)", (build / "CMakeCache.txt").read_text(), re.M)
    return Path(found[1]) if found else None


def needed_libraries(program: Path) -> list[str]:
    return re.findall(r"\(NEEDED\).*\[(.*)\]", output_of("readelf", "-d", program))


def kernel_flags(words: list[str]) -> list[str]:
    """Without the build's paths, and without -Werror, as another nvcc may warn of more."""
    start = next(index for index, word in enumerate(words) if word.endswith("nvcc")) + 1
    flags = []
    rest = iter(words[start : words.index("&&", start) if "&&" in words[start:] else None])
    for word in rest:
        if word in ("-Werror", "-isystem", "-I", "-MF", "-MT", "-c", "-o"):
            next(rest)
        elif not word.startswith(("-I", "-isystem", "-MD")):
            flags.append(word)
    return flags


class BuildGraph:
    def __init__(self, build: Path) -> None:
        self.build = build
        edges = json.loads(output_of("ninja", "-C", build, "-t", "compdb"))
        self.edges = {build / edge["output"]: edge for edge in edges if edge["command"]}

    def words_of(self, target: Path) -> list[str]:
        return shlex.split(self.edges[target]["command"])

    def objects_of(self, target: Path) -> Iterator[Path]:
        """With those of our static libraries."""
        for file in dict.fromkeys(self.build / word for word in self.words_of(target)):
            if file.suffix == ".o":
                yield file
            elif file.suffix == ".a" and file in self.edges and file != target:
                yield from self.objects_of(file)

    def source_of(self, target: Path) -> str:
        return str(Path(self.edges[target]["file"]).resolve().relative_to(ROOT))

    def flags_of(self, target: Path) -> list[str]:
        words = self.words_of(target)
        if self.source_of(target).endswith(".cu"):
            return kernel_flags(words)
        return HOST_FLAGS + [word for word in words if word.startswith("-D")]


def copy_sources(sources: Iterable[str], build: Path, tree: Path) -> list[Path]:
    """With the headers that they include. Returns one of Abseil's, whose licence must follow."""
    abseil = cached(build, "absl_DIR") or Path("/usr")
    headers = next(up / "include" for up in abseil.parents if (up / "include/absl").is_dir())
    roots = {headers: ["absl"]}
    if cutlass := cached(build, "LOCKSTEP_CUTLASS_INCLUDE"):
        roots.setdefault(cutlass.resolve(), []).extend(["cute", "cutlass"])
        notice = (cutlass / "cutlass/cutlass.h").read_text().split("*/")[0]
        (tree.parent / "licences/cutlass").write_text(notice + "*/\n")
    folders = [root / name for root, names in roots.items() for name in names]
    files = {ROOT / EXPORTS}
    for source in sources:
        files |= included_files(ROOT / source, [ROOT, *roots], [*folders, ROOT])
    for file in files:
        folder = next(filter(file.is_relative_to, folders), None)
        place = (
            "third_party" / file.relative_to(folder.parent) if folder else file.relative_to(ROOT)
        )
        copy(file, tree / place)
    copy(build / PRELUDE, tree / PRELUDE)
    return [headers / "absl/base/config.h"]


def pack_sources(build: Path, bundle: Path) -> tuple[dict[str, Any], list[Path]]:
    """Returns its part of the manifest, and files of others that need a licence."""
    graph = BuildGraph(build)
    sources: dict[str, list[str]] = {}
    products = {}
    for name, (built, flags) in PRODUCTS.items():
        objects = {graph.source_of(target): target for target in graph.objects_of(build / built)}
        for source, target in objects.items():
            sources[source] = graph.flags_of(target)
            copy(target, bundle / "objects" / f"{source}.o")
        libraries = needed_libraries(build / built)
        products[name] = {"sources": list(objects), "libraries": libraries, "flags": flags}
        copy(build / built, bundle / name)
    borrowed = copy_sources(sources, build, bundle / "source")
    for source, flags in sources.items():
        digest = digest_of(Path(source), bundle / "source", flags)
        (bundle / "objects" / f"{source}.digest").write_text(digest)
    return {"sources": sources, "products": products}, borrowed
