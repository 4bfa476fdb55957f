"""These tests run in a virtual environment that has the package: see scripts/check-wheel."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import lockstep
import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session", autouse=True)
def plain_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("LOCKSTEP_PYTHON", "LD_LIBRARY_PATH", "PYTHONPATH"):
            patch.delenv(name, raising=False)
        patch.setenv("PATH", "/usr/bin:/bin")
        patch.setenv("CUDA_VISIBLE_DEVICES", "-1")
        patch.setenv("LOCKSTEP_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def commands():
    return Path(sys.prefix, "bin")


@pytest.fixture(scope="session")
def native():
    return Path(lockstep.__file__).parent / "native"


@pytest.fixture(scope="session")
def job(native, tmp_path_factory):
    """The package's own copy of the DPO example."""
    folder = tmp_path_factory.mktemp("example") / "a é folder"
    return shutil.copytree(native / "share/lockstep/examples/dpo", folder) / "job.json"


@pytest.fixture
def keys(job):
    """The example as a dict, and shorter."""
    paths = {
        "model_name_or_path": job.parent / "model",
        "train_dataset_path": job.parent / "pairs.jsonl",
    }
    return json.loads(job.read_text()) | paths | {"max_steps": 3}


@pytest.fixture(scope="session")
def assert_bits_of_checkout(plain_environment, tmp_path_factory):
    expected = tmp_path_factory.mktemp("checkout")
    command = [ROOT / "build/bin/lockstep", "train", ROOT / "examples/dpo/job.json"]
    subprocess.run([*command, "--output_dir", expected], check=True)

    def bits(folder):
        run = lockstep.Run.read(folder)
        metrics = [line | {"step_seconds": 0} for line in run.metrics]
        assert len(metrics) == 20
        return run.summary["state_digest"], metrics, (run.folder / "model.safetensors").read_bytes()

    def check(folder):
        assert bits(folder) == bits(expected)

    return check
