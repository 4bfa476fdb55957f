"""Makes the bundle of the GPU check from a finished build. scripts/gpu-check calls it."""

import json
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from check.context import in_parallel
from check.plans import SPEED_MODELS, WIDE_MODELS, all_plans
from pack_sources import ROOT, cached, copy, needed_libraries, output_of, pack_sources

HERE = Path(__file__).resolve().parent
MOST_BYTES = 60 << 20
PROGRAMS = ["bin/lockstep-run", "test/cuda_test", "test/train_manually"]
CASES = ["llama_dpo.json", "llama_dpo.expected.jsonl", "llama_pretrain.json", "pairs.jsonl"]
CASES += ["llama_grpo.json", "rewards.py"]
NVIDIA = re.compile(r"lib(cublas|nccl|nvrtc)")
# The driver, and whatever `rebuild` compiles, need the machine's own C and C++ libraries.
SYSTEM = re.compile(r"lib(c|m|dl|rt|pthread|resolv|stdc\+\+|gcc_s)\.so")
# Those that join processes on one host.
MPI_COMPONENTS = """
    allocator_* bml_r2 btl_self btl_vader coll_basic coll_libnbc coll_self errmgr_* ess_hnp ess_pmi
    grpcomm_direct iof_hnp odls_default oob_tcp plm_isolated pmix_ext* pml_ob1 regx_fwd
    reachable_weighted rmaps_round_robin rml_oob routed_* schizo_ompi schizo_orte shmem_mmap
    state_*
""".split()


def pack_mpi(bundle: Path) -> list[Path]:
    """Open MPI 4's launcher, with the components that it loads."""
    launcher = shutil.which("orterun")
    if launcher is None:
        print("Open MPI 4 was not found, so the stage nccl will be skipped.")
        return []
    paths = dict(
        re.findall(r"path:(\w+):(.*)", output_of("ompi_info", "--path", "all", "--parsable"))
    )
    copy(Path(launcher), bundle / "mpi/mpirun")
    for pattern in MPI_COMPONENTS:
        for file in Path(paths["pkglibdir"]).glob(f"mca_{pattern}.so"):
            copy(file, bundle / "mpi/components" / file.name)
    for file in Path(paths["pkgdatadir"]).glob("help-*.txt"):
        copy(file, bundle / "mpi/messages" / file.name)
    (bundle / "mpi/pmix").mkdir()
    return [bundle / "mpi/mpirun", *(bundle / "mpi/components").iterdir()]


def pack_libraries(programs: Iterable[Path], bundle: Path) -> list[Path]:
    found = dict(re.findall(r"(\S+) => (/\S+)", output_of("ldd", *programs)))
    wanted = [name for name in found if not NVIDIA.match(name) and not SYSTEM.match(name)]
    for name in wanted:
        copy(Path(found[name]), bundle / "lib" / name)
    return [Path(found[name]) for name in wanted]


def pack_licences(borrowed: Iterable[Path], bundle: Path) -> None:
    """As Debian keeps them, by package."""
    if shutil.which("dpkg") is None:
        print("There is no dpkg to name the libraries' licences. Add them before you pass it on.")
        return
    patterns = [f"*/{file.parent.name}/{file.name}" for file in borrowed]
    owners = subprocess.run(["dpkg", "-S", *patterns], capture_output=True, text=True).stdout
    for package in {line.split(":")[0] for line in owners.splitlines()}:
        if (notice := Path("/usr/share/doc", package, "copyright")).exists():
            copy(notice, bundle / "licences" / package)
    shutil.copytree("/usr/share/common-licenses", bundle / "licences/common-licenses")


def pack_plans(build: Path, bundle: Path) -> None:
    for name in CASES:
        copy(ROOT / "test/cases" / name, bundle / "cases" / name)
    shutil.copytree(ROOT / "test/cases/llama", bundle / "cases/llama")
    for model in [*WIDE_MODELS.values(), *SPEED_MODELS.values()]:
        (bundle / "models" / model.name).mkdir(parents=True)
        (bundle / "models" / model.name / "config.json").write_text(json.dumps(model.config()))
    (bundle / "plans").mkdir()
    plans = all_plans()

    def compile_plan(name: str) -> None:
        words = ["compile", *plans[name].split(), "--device", "cuda", "-o", f"plans/{name}"]
        command = [str(build / "bin/lockstep"), *words]
        subprocess.run(command, cwd=bundle, check=True, stdout=subprocess.DEVNULL)

    in_parallel(compile_plan, plans, len(plans))


def pack(build: Path, bundle: Path) -> None:
    shutil.rmtree(bundle, ignore_errors=True)
    (bundle / "licences").mkdir(parents=True)
    for name in ("check", "peer"):
        shutil.copytree(HERE / name, bundle / name, ignore=shutil.ignore_patterns("__pycache__"))
    for file in (HERE / "run", HERE / "rebuild", ROOT / "docs/gpu-check.md"):
        copy(file, bundle / file.name)
    for name in PROGRAMS:
        copy(build / name, bundle / "bin" / Path(name).name)
    manifest, borrowed = pack_sources(build, bundle)
    module = bundle / "lib/liblockstep_cuda.so"
    programs = [module, *(bundle / "bin").iterdir()]
    output_of("strip", *programs)
    borrowed += pack_libraries([*programs, *pack_mpi(bundle)], bundle)
    # ICU is linked in.
    borrowed += filter(None, [cached(build, "LOCKSTEP_ICU_UC_ARCHIVE")])
    pack_licences(borrowed, bundle)
    pack_plans(build, bundle)
    manifest["nvidia_libraries"] = list(filter(NVIDIA.match, needed_libraries(module)))
    described = ["git", "-C", str(ROOT), "describe", "--always", "--dirty"]
    commit = subprocess.run(described, capture_output=True, text=True).stdout.strip()
    manifest["commit"] = commit or "an unknown commit"
    (bundle / "manifest.json").write_text(json.dumps(manifest, indent=1))


def main() -> None:
    build = Path(sys.argv[1]).resolve()
    archive = build / "gpu-check.tar.gz"
    archive.unlink(missing_ok=True)
    pack(build, build / "gpu-check")
    output_of("tar", "-C", build, "-czf", archive, "gpu-check")
    size = archive.stat().st_size
    if size >= MOST_BYTES:
        archive.unlink()
        sys.exit(
            f"The bundle has {size / 2**20:.1f} MiB, and must stay under {MOST_BYTES >> 20}.\n"
            f"  See what has grown in {build / 'gpu-check'}. Each kernel is there three times."
        )
    print(f"Wrote {archive}: {size / 2**20:.1f} MiB.")


if __name__ == "__main__":
    main()
