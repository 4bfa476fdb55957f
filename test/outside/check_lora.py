#!/usr/bin/env python3
"""Hold LoRA against PEFT, on small models with fused or transposed layers and on a real one.

    check_lora.py LOCKSTEP [MODEL PAIRS.jsonl]

PAIRS has PaddleNLP's rows, which become messages.
Needs: torch, transformers, peft, safetensors, numpy.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

import peft
import small_models
import torch
import transformers
from make_families_case import IMPORTED, PHI, SHAPE

SMALL = [
    ({"model_type": "phi3", **PHI}, {"rslora": True, "lora_rank": 3}),
    ({"model_type": "gpt2", **IMPORTED["gpt2"]}, {"lora_alpha": 2.5}),
    ({"model_type": "qwen2"}, {"lora_target_modules": r".*\.1\..*(q|down)_proj"}),
]
HELD_OUT, TRAINED = 4, 24


def load_adapted(base, adapter):
    return peft.PeftModel.from_pretrained(small_models.load_model(base), adapter, is_trainable=True)


def check_small(lockstep, folder, config, keys):
    base, first, merged = folder / "base", folder / "first", folder / "merged"
    small_models.write_model(base, SHAPE | config)
    small_models.train(lockstep, "llama_sft", first, model_name_or_path=base, lora=True, **keys)
    lines = small_models.train(
        lockstep, "llama_sft", folder / "second", model_name_or_path=base, lora_path=first
    )
    difference = small_models.largest_difference(
        lines, small_models.curve(load_adapted(base, first), "llama_sft")
    )
    small_models.run_lockstep(lockstep, "merge", first, "-o", merged)
    of_merged = abs(small_models.first_loss(small_models.load_model(merged)) / lines[0]["loss"] - 1)
    print(f"{config['model_type']}: curve within {difference:.1e}, merged within {of_merged:.1e}")
    assert max(difference, of_merged) < 1e-4


def as_messages(line):
    row = json.loads(line)
    rejected, chosen = (text for _, text in sorted(zip(row["sort"], row["response"], strict=True)))
    turns = {
        "prompt": ("user", row["src"][0]),
        "chosen": ("assistant", chosen),
        "rejected": ("assistant", rejected),
    }
    return {key: [{"role": role, "content": text}] for key, (role, text) in turns.items()}


@torch.no_grad()
def mean_log_prob(model, tokenizer, rows, side):
    total = 0
    for row in rows:
        start = len(
            tokenizer.apply_chat_template(row["prompt"], add_generation_prompt=True).input_ids
        )
        ids = torch.tensor(tokenizer.apply_chat_template(row["prompt"] + row[side]).input_ids)
        logits = model(input_ids=ids[None]).logits[0, start - 1 : -1]
        total += logits.log_softmax(-1).gather(1, ids[start:, None]).sum().item()
    return total / len(rows)


def check_real(lockstep, folder, name, pairs):
    rows = [
        as_messages(line) for line in Path(pairs).read_text().splitlines()[: HELD_OUT + TRAINED]
    ]
    for file, part in (("dev", rows[:HELD_OUT]), ("train", rows[HELD_OUT:])):
        (folder / f"{file}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in part))
    job = {
        "model_name_or_path": name,
        "train_dataset_path": "train.jsonl",
        "dev_dataset_path": "dev.jsonl",
    }
    job |= {"lora": True, "max_seq_len": 768, "global_batch_size": 4, "zero_padding": False}
    (folder / "job.json").write_text(
        json.dumps(job | {"learning_rate": 2e-4, "num_train_epochs": 2, "do_eval": True})
    )
    adapter, merged = folder / "adapter", folder / "merged"
    small_models.run_lockstep(lockstep, "train", folder / "job.json", output_dir=adapter)
    small_models.run_lockstep(lockstep, "merge", adapter, "-o", merged)
    *steps, final = map(json.loads, (adapter / "metrics.jsonl").read_text().splitlines())
    margins = [step["rewards/margins"] for step in steps]
    halves = (
        statistics.mean(margins[: len(steps) // 2]),
        statistics.mean(margins[len(steps) // 2 :]),
    )
    print(f"epochs {halves[0]:.3f}, {halves[1]:.3f}, held out {final['eval_rewards/margins']:.3f}")
    assert halves[1] > max(halves[0], 0)
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(merged)
    for label, model in (
        ("PEFT", load_adapted(name, adapter)),
        ("merged", small_models.load_model(merged)),
    ):
        for side in ("chosen", "rejected"):
            theirs = mean_log_prob(model, tokenizer, rows[:HELD_OUT], side)
            difference = abs(final[f"eval_logps/{side}"] / theirs - 1)
            print(f"{label}, {side}: {theirs:.4f}, and ours within {difference:.1e}")
            assert difference < 1e-4


def main():
    lockstep, *real = sys.argv[1:]
    transformers.logging.disable_progress_bar()
    for config, keys in SMALL:
        with tempfile.TemporaryDirectory() as scratch:
            check_small(lockstep, Path(scratch), config, keys)
    if real:
        with tempfile.TemporaryDirectory() as scratch:
            check_real(lockstep, Path(scratch), *real)


if __name__ == "__main__":
    main()
