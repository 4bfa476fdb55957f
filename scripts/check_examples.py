#!/usr/bin/env python3
"""Runs the `sh` blocks of the README and of the examples, as a new user would.

The README's run in the checkout, under a new home folder, into which they install Lockstep. The
examples' then run in that installation. A block after `<!-- not run: REASON -->` is left out.
Each installed header must also compile alone.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BLOCK = re.compile(r"^(?:<!-- not run: ([^\n]*) -->\n)?```sh\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# So that Open MPI starts in a container.
MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
}


def run_blocks(page: Path, folder: Path, environment: dict[str, str]) -> None:
    text = page.read_text()
    blocks = list(BLOCK.finditer(text))
    if not blocks:
        sys.exit(f"{page} has no commands.")
    for block in blocks:
        line = text.count("\n", 0, block.start(2))
        place = f"{page.relative_to(folder)}:{line}"
        if block[1]:
            print(f"{place}: left out ({block[1]})")
            continue
        start = time.monotonic()
        result = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", block[2]],
            cwd=folder,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        if result.returncode != 0:
            sys.exit(f"{place} failed:\n{block[2]}\n{result.stdout}")
        print(f"{place}: passed in {time.monotonic() - start:.0f} s", flush=True)


def check_runtime_package() -> None:
    package = max((ROOT / "build/packages").glob("lockstep-runtime_*.deb"))
    needs = subprocess.check_output(["dpkg-deb", "--field", package, "Depends"], text=True)
    if "libc6" not in needs or re.search("llvm|mlir", needs):
        sys.exit(f"{package.name} must need the C library and no LLVM, but needs: {needs}")


def check_headers(prefix: Path, environment: dict[str, str]) -> None:
    build = prefix.parent / "headers"
    start = time.monotonic()
    source = ROOT / "test/installed"
    for arguments in (
        ["-S", str(source), "-B", str(build), "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}"],
        ["--build", str(build), "--parallel", str(len(os.sched_getaffinity(0)))],
    ):
        result = subprocess.run(
            ["cmake", *arguments], env=environment, capture_output=True, text=True, check=False
        )
        if result.returncode != 0:
            sys.exit(f"The installed headers do not compile:\n{result.stdout}{result.stderr}")
    print(f"Each installed header compiles alone: passed in {time.monotonic() - start:.0f} s")


def compiler_cache(home: str) -> dict[str, str]:
    """Settings with which the examples' builds use the real user's ccache, if there is one."""
    if not shutil.which("ccache"):
        return {}
    folder = subprocess.check_output(["ccache", "--get-config", "cache_dir"], text=True).strip()
    return {"CCACHE_DIR": folder, "CCACHE_BASEDIR": home, "CMAKE_CXX_COMPILER_LAUNCHER": "ccache"}


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        prefix = Path(home) / ".local"
        environment = os.environ | MPI_SETTINGS
        environment["HOME"] = home
        # The build goes on using its Python, which must outlast this home folder.
        environment.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
        environment["LOCKSTEP_CACHE"] = f"{home}/prepared"
        environment["PATH"] = f"{prefix / 'bin'}:{os.environ['PATH']}"
        environment["CUDA_VISIBLE_DEVICES"] = "-1"
        environment |= compiler_cache(home)
        run_blocks(ROOT / "README.md", ROOT, environment)
        check_runtime_package()
        check_headers(prefix, environment)
        shared = prefix / "share/lockstep"
        for example in sorted(path for path in (shared / "examples").iterdir() if path.is_dir()):
            run_blocks(example / "README.md", shared, environment)


if __name__ == "__main__":
    main()
