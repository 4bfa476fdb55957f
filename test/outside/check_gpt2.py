#!/usr/bin/env python3
"""check_gpt2.py LOCKSTEP MODEL DATA: GPT-2's loss on real text against transformers'.

DATA has rows of {"src", "tgt"}. The check evaluates the published model, trains it a few steps with
dropout, and evaluates the result, which transformers must load.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import transformers


def their_loss(name, rows):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    total = count = 0
    for row in rows:
        prompt = tokenizer(row["src"]).input_ids
        reply = [*tokenizer(row["tgt"]).input_ids, tokenizer.eos_token_id]
        labels = torch.tensor([[-100] * len(prompt) + reply])
        with torch.no_grad():
            total += model(torch.tensor([prompt + reply]), labels=labels).loss.item() * len(reply)
        count += len(reply)
    return total / count


def our_loss(lockstep, folder, name, steps):
    job = {
        "task": "sft",
        "model_name_or_path": name,
        "train_dataset_path": "rows.jsonl",
        "dev_dataset_path": "rows.jsonl",
        "max_seq_len": 1024,
        "global_batch_size": 4,
        "do_train": steps > 0,
        "do_eval": True,
        "max_steps": max(steps, 1),
        "output_dir": str(folder / f"after-{steps}"),
    }
    (folder / "job.json").write_text(json.dumps(job))
    subprocess.run([lockstep, "train", folder / "job.json"], check=True, stdout=subprocess.DEVNULL)
    lines = (folder / f"after-{steps}/metrics.jsonl").read_text().splitlines()
    return json.loads(lines[-1])["eval_loss"]


def main():
    lockstep, name, data = sys.argv[1:]
    lines = Path(data).read_text().splitlines()[:24]
    rows = [json.loads(line) for line in lines]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "rows.jsonl").write_text("\n".join(lines) + "\n")
        for steps in (0, 3):
            ours = our_loss(lockstep, folder, name, steps)
            theirs = their_loss(folder / f"after-{steps}" if steps else name, rows)
            print(
                f"After {steps} steps: {ours:.7f} against {theirs:.7f}, {ours - theirs:.1e} apart"
            )
            if abs(ours - theirs) > 1e-4:
                sys.exit("That is too far.")


if __name__ == "__main__":
    main()
