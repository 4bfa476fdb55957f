"""write_seeds.py TARGET FOLDER makes a fuzz target's first inputs from the tests' fixtures."""

import gzip
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def read(*patterns: str) -> list[bytes]:
    return [path.read_bytes() for pattern in patterns for path in sorted(ROOT.glob(pattern))]


def safetensors_seeds() -> list[bytes]:
    return read("test/cases/pytorch/twin/model.safetensors", "test/cases/pytorch/*/*.index.json")


def pickle_seeds() -> list[bytes]:
    seeds = []
    for path in sorted(ROOT.glob("test/cases/pytorch/*/*.bin")):
        with zipfile.ZipFile(path) as archive:
            seeds += [path.read_bytes(), archive.read(f"{path.stem}/data.pkl")]
    return seeds


def tokenizer_seeds() -> list[bytes]:
    (settings,) = read("examples/dpo/model/tokenizer_config.json")
    files = read("examples/dpo/model/tokenizer.json", "test/cases/tokenizers/*.json")
    return files + [file + b"\0" + settings for file in files]


def job_seeds() -> list[bytes]:
    arguments = b"""--devices 16 --tensor_parallel_degree=2 --pipeline_parallel_degree 2
        --virtual_pp_degree 2 --sharding stage2 --recompute --no_recompute_layers [1]
        --memory_limit 40GiB --bf16 True""".split()
    jobs = read("examples/*/job.json", "test/cases/*.json")
    return jobs + [b"\0".join([job, *arguments]) for job in jobs]


def rows_seeds() -> list[bytes]:
    rows = ['{"text": "é 你 😀", "score": NaN}\r\n\n{"ids": [1, 2]}', '[{"a": "]"},\n {"b": {}}]']
    files = [text.encode(name) for text in rows for name in ("utf-8-sig", "utf-16", "utf-16-be")]
    return files + [gzip.compress(file[:9]) + b"\0" + gzip.compress(file[9:]) for file in files]


def plan_seeds() -> list[bytes]:
    magic = b"\0LOCKSTEP PLAN\0\0"
    header_bytes = 24
    return [plan.partition(magic)[2][header_bytes:] for plan in read("test/cases/*.plan")]


SEEDS: dict[str, Callable[[], list[bytes]]] = {
    "checkpoint": lambda: read("test/cases/checkpoint_version_1/checkpoint-2/state.json"),
    "expression": lambda: [
        b"v1: a = token 4; b = shared_weight 4; c = sum a; d = divide b c; e = tanh d; return e c",
        b"v1: a = token 6; b = noise; c = take a 1 2 3; d = dropout c b 7 0.5; return d",
        b"v1: a = weight 2; b = number -1.5; c = maximum a b; d = place c 0 3 9; return d",
        b"v1: a = shared_token 1; b = expand a 300; c = max b; d = select a b c; return d",
    ],
    "idx": lambda: read("test/cases/corpus/tokens.idx"),
    "job": job_seeds,
    "pickle": pickle_seeds,
    "plan": plan_seeds,
    "rows": rows_seeds,
    "safetensors": safetensors_seeds,
    "tokenizer": tokenizer_seeds,
}

if __name__ == "__main__":
    target, folder = sys.argv[1:]
    for index, seed in enumerate(SEEDS.get(target, list)()):
        (Path(folder) / f"seed-{index}").write_bytes(seed)
