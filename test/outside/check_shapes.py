#!/usr/bin/env python3
"""Holds Lockstep against PyTorch on Llamas of awkward shapes, which transformers makes and saves.

    check_shapes.py build/bin/lockstep

Each case must follow reference.py's loss and gradient norm within 1e-4, and give the bits of one
device at its tensor degree. Needs: torch, transformers.
"""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import transformers

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
LINEAR_ROPE = {"rope_type": "linear", "rope_theta": 1e3, "factor": 2.5}
TIED = {"tie_word_embeddings": True}

# Name, heads, KV heads, tensor degree, config, job.
CASES = [
    ("6 heads in 3 groups, tied, vocabulary 257", 6, 3, 6, TIED | {"vocab_size": 257}, {}),
    ("9 heads in 3 groups, llama3 rope", 9, 3, 3, {"rope_parameters": LLAMA3_ROPE}, {}),
    ("one KV head, linear rope", 3, 1, 3, {"rope_parameters": LINEAR_ROPE}, {}),
    ("head_dim 10, MLP width 77", 8, 2, 8, {"head_dim": 10, "intermediate_size": 77}, {}),
    ("vocabulary 19, cosine, no clipping", 4, 4, 4, {"vocab_size": 19},
     {"lr_scheduler_type": "cosine", "max_grad_norm": 0}),
    ("smoothing and SFT term", 5, 5, 5, TIED,
     {"label_smoothing": 0.2, "sft_loss_ratio": 0.5, "pref_loss_ratio": 0.7, "beta": 0.3}),
    ("no reference", 2, 1, 2, {}, {"reference_free": True, "beta": 0.01}),
    ("packed rows of 1,300", 4, 2, 4, {"vocab_size": 7001},
     {"zero_padding": True, "max_seq_len": 1300, "global_batch_size": 2}),
]  # fmt: skip


def write_case(folder, heads, key_heads, config, job):
    shape = {"vocab_size": 300, "intermediate_size": 100, "num_hidden_layers": 2}
    shape |= {"num_attention_heads": heads, "num_key_value_heads": key_heads}
    shape |= {"hidden_size": 16 * heads, "initializer_range": 0.08} | config
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**shape))
    for name, parameter in model.named_parameters():
        if "norm" in name:
            torch.nn.init.normal_(parameter, 1, 0.2)
    model.to(torch.float16).save_pretrained(folder / "model", max_shard_size="100KB")
    with open(folder / "pairs.jsonl", "w") as file:
        for _ in range(30):
            row = {
                key: random.choices(range(shape["vocab_size"]), k=random.randint(1, 90))
                for key in ("prompt_ids", "chosen_ids", "rejected_ids")
            }
            print(json.dumps(row), file=file)
    settings = {"task": "dpo", "model_name_or_path": "model", "train_dataset_path": "pairs.jsonl"}
    settings |= {"zero_padding": False, "max_seq_len": 270, "dataloader_shuffle": False}
    settings |= {"global_batch_size": 8, "max_steps": 8, "learning_rate": 2e-4, "warmup_steps": 1}
    (folder / "job.json").write_text(json.dumps(settings | {"weight_decay": 0.1} | job))


def run(*command):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout


def worst_difference(lockstep, folder, degree):
    job = folder / "job.json"
    expected = run(sys.executable, Path(__file__).with_name("reference.py"), job).splitlines()
    layout = ["--tensor_parallel_degree", degree, "--devices", 2 * degree]
    run(lockstep, "parity", job, *layout, "--output_dir", folder)
    actual = (folder / "compiled/metrics.jsonl").read_text().splitlines()
    return max(
        abs(json.loads(ours)[key] / json.loads(theirs)[key] - 1)
        for ours, theirs in zip(actual, expected, strict=True)
        for key in ("loss", "grad_norm")
    )


def main():
    transformers.logging.disable_progress_bar()
    random.seed(0)
    torch.manual_seed(0)
    worst = 0.0
    for name, heads, key_heads, degree, config, job in CASES:
        with tempfile.TemporaryDirectory() as folder:
            write_case(Path(folder), heads, key_heads, config, job)
            difference = worst_difference(sys.argv[1], Path(folder), degree)
        print(f"{name:45} {difference:.1e}", flush=True)
        worst = max(worst, difference)
    sys.exit(0 if worst < 1e-4 else 1)


if __name__ == "__main__":
    main()
