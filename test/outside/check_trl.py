#!/usr/bin/env python3
"""Holds the first step of a chat job against TRL's trainers, from the same text.

    check_trl.py build/bin/lockstep MODEL PAIRS

PAIRS is JSON Lines of single turns in PaddleNLP's form. The first few become rows of messages: as
many as fill one row, which is the first step of a job with no key but the model and the file.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import datasets
import torch
import transformers
import trl

PAIRS = 3
TOLERANCE = 1e-4


def read_pairs(path):
    pairs = []
    for line in path.read_text().splitlines()[:PAIRS]:
        row = json.loads(line)
        replies = row["response"] if row["sort"][0] > row["sort"][1] else row["response"][::-1]
        chosen, rejected = ([{"role": "assistant", "content": text}] for text in replies)
        prompt = [{"role": "user", "content": row["src"][0]}]
        pairs.append({"prompt": prompt, "chosen": chosen, "rejected": rejected})
    return pairs


def run_lockstep(program, model, rows, folder):
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    job = {"model_name_or_path": model, "dataset_name": "rows.jsonl"}
    (folder / "job.json").write_text(json.dumps(job))
    subprocess.run([Path(program).resolve(), "train", "job.json"], cwd=folder, check=True)
    (step,) = (folder / "output/job/metrics.jsonl").read_text().splitlines()
    return json.loads(step)


def run_trl(trainer, config, model, rows, folder, **keys):
    settings = config(
        output_dir=folder / "trl",
        max_steps=1,
        per_device_train_batch_size=len(rows),
        max_length=2048,
        logging_steps=1,
        save_strategy="no",
        use_cpu=True,
        bf16=False,
        model_init_kwargs={"dtype": torch.float32},
        **keys,
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    run = trainer(
        model,
        args=settings,
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=tokenizer,
    )
    run.train()
    return run.state.log_history[0]


def agree(ours, theirs, names):
    differences = [abs(ours[name] / theirs[name] - 1) for name in names]
    for name, difference in zip(names, differences, strict=True):
        print(f"{name:15} ours {ours[name]:.6f}  TRL {theirs[name]:.6f}  relative {difference:.1e}")
    return max(differences) <= TOLERANCE


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lockstep")
    parser.add_argument("model")
    parser.add_argument("pairs", type=Path)
    arguments = parser.parse_args()
    pairs = read_pairs(arguments.pairs)
    turns = [{"messages": [turn for pair in pairs for turn in pair["prompt"] + pair["chosen"]]}]
    checks = [
        (pairs, trl.DPOTrainer, trl.DPOConfig, {}, ["logps/chosen", "logps/rejected", "grad_norm"]),
        (
            turns,
            trl.SFTTrainer,
            trl.SFTConfig,
            {"assistant_only_loss": True},
            ["loss", "grad_norm"],
        ),
    ]
    results = []
    for rows, trainer, config, keys, names in checks:
        with tempfile.TemporaryDirectory() as folder:
            ours = run_lockstep(arguments.lockstep, arguments.model, rows, Path(folder))
            theirs = run_trl(trainer, config, arguments.model, rows, Path(folder), **keys)
        results.append(agree(ours, theirs, names))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
