"""The installed commands, from a shell."""

import importlib.metadata
import importlib.util
import json
import os
import subprocess
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

# What they need in a container. Their traffic stays on the loopback interface.
OPEN_MPI = (
    "mpirun --allow-run-as-root --oversubscribe --bind-to none --mca btl self,vader "
    "--mca btl_vader_single_copy_mechanism none --mca oob_tcp_if_include lo"
).split()
MPICH = "mpiexec -iface lo -genv UCX_TLS self,posix -genv FI_TCP_IFACE lo".split()


def shell(*words, status=0, **variables):
    result = subprocess.run(words, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return result


def test_the_example_has_the_bits_of_the_checkout(commands, job, assert_bits_of_checkout):
    assert not any(map(importlib.util.find_spec, ["torch", "transformers"]))
    shell(commands / "lockstep", "train", job)
    assert_bits_of_checkout("output/job")


def test_the_commands_have_the_version_of_the_package(commands):
    version = importlib.metadata.version("lockstep")
    for name in ("lockstep", "lockstep-run"):
        assert shell(commands / name, "--version").stdout == f"{name} {version}\n"


def test_lockstep_opt_reads_what_the_compiler_dumps(commands, job):
    shell(commands / "lockstep", "compile", job, "-o", "job.plan", "--dump-dir", "ir")
    assert "@micro_batch" in shell(commands / "lockstep-opt", max(Path("ir").glob("*.mlir"))).stdout


@pytest.mark.parametrize("family", ["Open MPI", "MPICH"])
def test_a_plan_runs_under_a_launcher(family, commands, job, assert_bits_of_checkout):
    shell(commands / "lockstep", "compile", job, "-o", "job.plan", "--tensor_parallel_degree", "2")
    launcher, path = (OPEN_MPI, "/usr/bin") if family == "Open MPI" else (MPICH, commands)
    words = ["-n", "2", commands / "lockstep-run", "job.plan", "--output_dir", "out"]
    shell(*launcher, *words, PATH=f"{path}:/bin")
    assert_bits_of_checkout("out")


def test_a_launcher_without_its_library_is_refused(commands, job):
    variables = {"PMI_SIZE": "2", "LOCKSTEP_MPI_LIBRARY": "absent.so"}
    error = shell(commands / "lockstep", "train", job, status=2, **variables).stderr
    assert "absent.so" in error and "Set LOCKSTEP_MPI_LIBRARY" in error


@pytest.fixture
def parquet(job):
    rows = [json.loads(line) for line in (job.parent / "pairs.jsonl").read_text().splitlines()]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), "pairs.parquet")
    return ["--train_dataset_path", "pairs.parquet"]


def test_a_plan_finds_the_python_of_its_package(commands, job, parquet, assert_bits_of_checkout):
    shell(commands / "lockstep", "compile", job, "-o", "job.plan", *parquet)
    shell("./job.plan", "--output_dir", "out", PATH="", LOCKSTEP_CACHE="cache")
    assert_bits_of_checkout("out")


def test_a_named_python_is_preferred(commands, job, parquet):
    variables = {"LOCKSTEP_PYTHON": "/absent/python", "LOCKSTEP_CACHE": "cache"}
    result = shell(commands / "lockstep", "train", job, *parquet, status=2, **variables)
    assert "/absent/python" in result.stderr
