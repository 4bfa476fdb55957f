"""What the package needs of the system. Only the wheel carries its libraries."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
OF_EVERY_LINUX = re.compile(r"lib(c|m|dl|rt|pthread|resolv|stdc\+\+|gcc_s|atomic|z)\.so")
NVIDIA = {"libcublasLt.so.13": "cu13", "libnccl.so.2": "nccl", "libnvrtc.so.13": "cu13"}


def libraries_of(*files):
    listing = subprocess.check_output(["ldd", *files], text=True)
    return {name: Path(file).resolve() for name, file in re.findall(r"(\S+) => (\S+)", listing)}


def test_no_program_needs_llvm_protobuf_icu_or_mpi(native):
    names = libraries_of(*(native / "bin").iterdir())
    assert "libc.so.6" in names
    assert not [name for name in names if re.match("lib(LLVM|MLIR|protobuf|icu|mpi)", name)]


def test_the_wheel_carries_its_libraries(native):
    found = libraries_of(*(native / "bin").iterdir(), *native.glob("lib/*.so"))
    outside = [name for name, file in found.items() if native.parents[1] not in file.parents]
    assert {name for name in outside if not OF_EVERY_LINUX.match(name)} <= set(NVIDIA)


def test_the_wheel_is_small_and_needs_no_newer_glibc_than_ubuntu_22_has():
    (wheel,) = (ROOT / "build/wheel").glob("*.whl")
    assert int(re.search(r"manylinux_2_(\d+)", wheel.name)[1]) <= 35
    assert wheel.stat().st_size < 100e6


@pytest.mark.skipif(
    not (ROOT / "build/lib/liblockstep_cuda.so").exists(), reason="needs the CUDA Toolkit"
)
def test_the_cuda_module_prefers_the_libraries_that_pip_installed(native, tmp_path):
    # NVIDIA's packages are 600 MB, so a small library stands in their places.
    packages = tmp_path / "site-packages"
    module = packages / "lockstep/native/lib/liblockstep_cuda.so"
    shutil.copytree(native / "lib", module.parent)
    expected = {name: packages / "nvidia" / part / "lib" / name for name, part in NVIDIA.items()}
    for file in expected.values():
        file.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["cc", "-shared", "-x", "c", "/dev/null", "-o", file], check=True)
    assert libraries_of(module).items() >= expected.items()
