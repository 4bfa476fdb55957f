"""What the benchmarks share: a job to run, and a way to measure a process."""

import json
import os
import random
import struct
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LOCKSTEP = ROOT / "build/bin/lockstep"
# The shape of SmolLM2-135M.
CONFIG = {
    "model_type": "llama",
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "vocab_size": 49152,
    "tie_word_embeddings": True,
}
# 311M parameters, of which a token meets 69M.
MIXTURE = {
    "model_type": "qwen3_moe",
    "hidden_size": 512,
    "intermediate_size": 2048,
    "moe_intermediate_size": 512,
    "num_experts": 32,
    "num_experts_per_tok": 4,
    "norm_topk_prob": True,
    "num_hidden_layers": 11,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "vocab_size": 49152,
    "tie_word_embeddings": True,
}


def run_measured(command: list[str], environment: dict[str, str] | None = None) -> tuple[str, int]:
    """Returns the command's standard output, and its peak resident size in bytes."""
    variables = os.environ | (environment or {})
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) as process:
        output = process.stdout.read().decode() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"This failed: {' '.join(command)}")
    return output, usage.ru_maxrss * 1024


def write_default_job(folder: Path) -> Path:
    """DPO on random tokens, in pairs as long as GSM8K's."""
    job = {
        "task": "dpo",
        "model_name_or_path": str(folder),
        "train_dataset_path": "pairs.jsonl",
        "continue_training": False,
        "zero_padding": False,
        "dataloader_shuffle": False,
        "max_seq_len": 512,
        "global_batch_size": 4,
        "max_steps": 5,
    }
    lengths = {"prompt_ids": (30, 90), "chosen_ids": (60, 200), "rejected_ids": (60, 200)}
    generator = random.Random(0)
    rows = [
        {key: generator.sample(range(49152), generator.randint(*to)) for key, to in lengths.items()}
        for _ in range(20)
    ]
    (folder / "config.json").write_text(json.dumps(CONFIG))
    (folder / "pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "job.json").write_text(json.dumps(job))
    return folder / "job.json"


def write_pretraining_job(
    folder: Path,
    config: Mapping[str, object] = CONFIG,
    row_length: int = 512,
    vocabulary: int = 49152,
) -> Path:
    """Pretraining on one document of random tokens, in Megatron's format."""
    count = 100_000
    tokens = random.Random(0).choices(range(vocabulary), k=count)
    unsigned_16_bits = 8
    index = struct.pack("<9sQBQQiqqq", b"MMIDIDX", 1, unsigned_16_bits, 1, 2, count, 0, 0, 1)
    job = {
        "task": "pretrain",
        "model_name_or_path": str(folder),
        "input_dir": "corpus",
        "split": "1,0,0",
        "continue_training": False,
        "dataloader_shuffle": False,
        "max_seq_length": row_length,
        "global_batch_size": 4,
        "max_steps": 5,
    }
    (folder / "corpus").mkdir(parents=True)
    (folder / "corpus/text.bin").write_bytes(struct.pack(f"<{count}H", *tokens))
    (folder / "corpus/text.idx").write_bytes(index)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "pretrain.json").write_text(json.dumps(job))
    return folder / "pretrain.json"
