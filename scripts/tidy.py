#!/usr/bin/env python3
"""Runs clang-tidy on the given files, but for those that it has already found clean.

A clean result is kept under a digest of all that decides it: the tool, its settings, the flags and
the contents of every included file. Paths are relative in the digest, so checkouts share results.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TIDY = "clang-tidy-22"
PLUGIN = ROOT / "scripts/tidy_scope.cc"
PLUGIN_COMMAND = ["clang++-22", "-std=c++20", "-isystem", "/usr/lib/llvm-22/include", "-fPIC"]
JOBS = len(os.sched_getaffinity(0))

COMMON = ("absl/status/statusor.h", "absl/strings/str_cat.h")
JSON = (*COMMON, "filesystem", "map", "nlohmann/json.hpp")
# Headers to parse once for many files, the costliest first. A file gets a set only if it includes
# all of the set anyway, so a missing #include, which the build's larger sets hide, is found here.
PRECOMPILED_SETS = (
    (*JSON, "mlir/Dialect/Func/IR/FuncOps.h"),
    ("mlir/Dialect/Func/IR/FuncOps.h", "mlir/Pass/Pass.h"),
    ("mlir/Dialect/Func/IR/FuncOps.h",),
    (*JSON, "gmock/gmock.h"),
    (*COMMON, "gmock/gmock.h"),
    JSON,
    COMMON,
)
# So that the templates which most files need are instantiated only once.
JSON_USES = """
# 1 "json_uses.h" 3
template <typename Json>
void precompiled_uses(Json value) {
  value = Json::parse(value.dump());
  value["key"] = {value.template get<std::string>(), value.template get<double>(), 1, 1.0, "text"};
  value.push_back(value == value.at("key"));
}
template void precompiled_uses(nlohmann::json);
template void precompiled_uses(nlohmann::ordered_json);
"""


@dataclass
class Unit:
    """One way in which the build compiles a file."""

    file: Path
    folder: str
    command: list[str]
    includes: list[str]

    def entry(self, *more: str) -> dict[str, object]:
        arguments = [*self.command, *more, "-c", str(self.file)]
        return {"directory": self.folder, "file": str(self.file), "arguments": arguments}


def plain_command(command: str) -> list[str]:
    """Drops the files, the build's precompiled header, and the level, which no check reads."""
    words = iter(shlex.split(command))
    kept = []
    for word in words:
        if word in ("-o", "-c", "-include-pch"):
            next(words)
        elif not word.startswith("-O"):
            kept.append(word)
    return [*kept, "-O2"]


def read_units(build: Path, files: set[Path]) -> list[Unit]:
    units = [
        Unit(Path(entry["file"]).resolve(), entry["directory"], plain_command(entry["command"]), [])
        for entry in json.loads((build / "compile_commands.json").read_text())
    ]
    units.append(Unit(PLUGIN, str(build), PLUGIN_COMMAND, []))
    if missing := files - {unit.file for unit in units}:
        names = ", ".join(sorted(map(str, missing)))
        sys.exit(f"No target compiles {names}. Add it to a CMakeLists.txt.")
    return [unit for unit in units if unit.file in files]


def read_rules(text: str) -> dict[str, list[str]]:
    """Gives the prerequisites of each target in a compiler's Makefile."""
    rules = {}
    for line in text.replace("\\\n", " ").splitlines():
        target, *paths = re.findall(r"(?:\\.|\S)+", line)
        rules[target.rstrip(":")] = [real_path(re.sub(r"\\(.)", r"\1", path)) for path in paths]
    return rules


def find_includes(units: list[Unit], scratch: Path) -> None:
    database = scratch / "scan.json"
    entries = [unit.entry("-o", str(index)) for index, unit in enumerate(units)]
    database.write_text(json.dumps(entries))
    scan = subprocess.run(
        ["clang-scan-deps-22", f"-compilation-database={database}", "-j", str(JOBS)],
        stdout=subprocess.PIPE,
        text=True,
        check=False,
    )
    if scan.returncode != 0:
        sys.exit("The includes of some files could not be followed. Is the build up to date?")
    rules = read_rules(scan.stdout)
    for index, unit in enumerate(units):
        unit.includes = rules[str(index)]


@functools.cache
def real_path(path: str) -> str:
    return os.path.realpath(path)


@functools.cache
def digest_of_file(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


@functools.cache
def tool_identity() -> list[str]:
    program = shutil.which(TIDY) or sys.exit(f"{TIDY} was not found. scripts/lint installs it.")
    version = subprocess.check_output([program, "--version"], text=True)
    return [version.splitlines()[0], *map(digest_of_file, [program, __file__, str(PLUGIN)])]


@functools.cache
def settings_over(folder: Path) -> tuple[str, ...]:
    own = (str(folder / ".clang-tidy"),) if (folder / ".clang-tidy").exists() else ()
    return own if folder == folder.parent else own + settings_over(folder.parent)


def inputs_of(unit: Unit) -> list[str]:
    return [*settings_over(unit.file.parent), *unit.includes]


def key_of(unit: Unit) -> str:
    contents = [f"{path} {digest_of_file(path)}" for path in inputs_of(unit)]
    text = "\n".join([*tool_identity(), *unit.command, *contents])
    return hashlib.sha256(text.replace(str(ROOT), ".").encode()).hexdigest()


def own_bytes(unit: Unit) -> int:
    """A guess at the cost, so that no core is left with a long file at the end."""
    return sum(os.path.getsize(path) for path in unit.includes if path.startswith(str(ROOT)))


def build_plugin(cache: Path) -> Path:
    plugin = cache / f"{hashlib.sha256(repr(tool_identity()).encode()).hexdigest()}.so"
    if not plugin.exists():
        unfinished = plugin.with_suffix(f".{os.getpid()}")
        subprocess.run([*PLUGIN_COMMAND, "-shared", PLUGIN, "-o", unfinished], check=True)
        unfinished.replace(plugin)
    return plugin


def text_of(headers: tuple[str, ...]) -> str:
    lines = [f"#include <{name}>\n" for name in headers]
    return "".join(lines) + (JSON_USES if "nlohmann/json.hpp" in headers else "")


class Precompiler:
    """Makes each precompiled header when a file first needs it."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.lock = threading.Lock()
        self.contents: dict[Path, set[str]] = {}

    def options_for(self, unit: Unit) -> list[str]:
        for headers in PRECOMPILED_SETS:
            if all(any(path.endswith(f"/{name}") for path in unit.includes) for name in headers):
                file = self.make(unit, headers)
                if self.contents[file] <= set(unit.includes):
                    return ["-include-pch", str(file)]
        return []

    def make(self, unit: Unit, headers: tuple[str, ...]) -> Path:
        words = iter(unit.command)
        command = []
        for word in words:
            if word == "-isystem":
                folder = next(words)
                # Only MLIR lies off the default path, and its folder would split the other sets.
                if any((Path(folder) / name).exists() for name in headers):
                    command += [word, folder]
            elif not word.startswith(("-I", "-W", "-D")) or word.startswith(
                ("-DNDEBUG", "-DGTEST")
            ):
                command.append(word)
        stem = hashlib.sha256(repr((command, headers)).encode()).hexdigest()
        file = self.scratch / f"{stem}.pch"
        with self.lock:
            if file not in self.contents:
                source = file.with_suffix(".hpp")
                source.write_text(text_of(headers))
                more = ["-fpch-instantiate-templates", "-MD", "-MF", "-", "-MT", "set"]
                rule = subprocess.check_output([*command, *more, source, "-o", file], text=True)
                self.contents[file] = set(read_rules(rule)["set"]) - {real_path(str(source))}
        return file


def check(unit: Unit, precompiler: Precompiler, plugin: Path, record: Path) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        entry = unit.entry(*precompiler.options_for(unit))
        (Path(folder) / "compile_commands.json").write_text(json.dumps([entry]))
        result = subprocess.run(
            [TIDY, "-p", folder, "--quiet", f"--load={plugin}", unit.file],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
    findings = re.sub(r"(?m)^\d+ warnings? generated\.\n", "", result.stdout)
    print(findings, end="", flush=True)
    if result.returncode != 0 or findings:
        return False
    # If a file was edited meanwhile, this result is not that of the key.
    own = (path for path in inputs_of(unit) if path.startswith(str(ROOT)))
    if all(digest_of_file(path) == digest_of_file.__wrapped__(path) for path in own):
        record.touch()
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    parser.add_argument("--cache", type=Path, default=caches / "lockstep/clang-tidy")
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    units = read_units(arguments.build.resolve(), {file.resolve() for file in arguments.files})

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(JOBS) as pool:
        find_includes(units, Path(scratch))
        records = [arguments.cache / key_of(unit) for unit in units]
        work = [pair for pair in zip(units, records, strict=True) if not pair[1].exists()]
        work.sort(key=lambda pair: own_bytes(pair[0]), reverse=True)
        precompiler = Precompiler(Path(scratch))
        plugin = build_plugin(arguments.cache)
        clean = list(pool.map(lambda pair: check(pair[0], precompiler, plugin, pair[1]), work))
    print(f"clang-tidy checked {len(work)} files, and knew {len(units) - len(work)} to be clean.")
    if not all(clean):
        sys.exit(f"clang-tidy found faults in {clean.count(False)} of them.")


if __name__ == "__main__":
    main()
