#!/usr/bin/env python3
"""Holds a finished run on real text against transformers.

    check_trained_model.py MODEL PAIRS.jsonl OUTPUT_DIR

The run must have started from MODEL on PaddleNLP rows, with dataloader_shuffle and zero_padding
false and no chat template. transformers tokenizes the first step's pairs itself, and its
log-probabilities must match the run's within 1e-4. It must also load the result.
Needs: torch, transformers.
"""

import json
import sys
from pathlib import Path

import torch
import transformers


def mean_log_probs(model, tokenizer, rows):
    totals = {"chosen": 0.0, "rejected": 0.0}
    for row in rows:
        prompt = tokenizer(row["src"][0].strip()).input_ids
        ranked = sorted(zip(row["sort"], row["response"], strict=True), reverse=True)
        for side, (_, text) in zip(totals, ranked, strict=True):
            reply = tokenizer(text.strip(), add_special_tokens=False).input_ids
            reply.append(tokenizer.eos_token_id)
            logits = model(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1]
            totals[side] += logits.log_softmax(-1)[range(len(reply)), reply].sum().item()
    return {side: total / len(rows) for side, total in totals.items()}


def load(name):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, output_loading_info=True
    )
    assert not any(report.values()), report
    return model, transformers.AutoTokenizer.from_pretrained(name)


@torch.no_grad()
def main():
    name, pairs, output = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
    batch = json.loads((output / "summary.json").read_text())["layout"]["global_batch_size"]
    first = json.loads((output / "metrics.jsonl").read_text().splitlines()[0])
    rows = [json.loads(line) for line in pairs.read_text().splitlines()[:batch]]
    before = mean_log_probs(*load(name), rows)
    after = mean_log_probs(*load(output), rows)
    for side, expected in before.items():
        actual = first[f"logps/{side}"]
        print(f"{side}: Lockstep {actual:.5f}, transformers {expected:.5f}, then {after[side]:.5f}")
        assert abs(actual / expected - 1) < 1e-4
    assert after != before


if __name__ == "__main__":
    main()
