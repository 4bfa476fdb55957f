#!/usr/bin/env python3
"""Prints what PyTorch gets for every loss, the reward metrics and the evaluation values.

    make_metrics_case.py > test/cases/metrics.expected.jsonl

A line holds a job in test/cases, the keys that override it, and the lines of its metrics.jsonl.
Each job evaluates on its own training data. Needs what reference.py needs.
"""

import copy
import json
import math
from pathlib import Path

import reference
import torch
import transformers

CASES = Path(__file__).parent.parent / "cases"
SHORT = {"max_steps": 4, "warmup_steps": 0, "global_batch_size": 2}
LOSSES = ["sigmoid", "hinge", "ipo", "simpo", "or", "dpop", "sppo_hard", "nca_pair", "kto_pair"]
JOBS = [
    *(("llama_dpo_packed", {"loss_type": loss}) for loss in LOSSES),
    ("llama_dpo", {"loss_type": "kto_pair", "beta": 0.5, "pref_loss_ratio": 0.7}),
    ("llama_dpo", {"loss_type": "simpo", "label_smoothing": 0.1, "simpo_gamma": 1.5, "beta": 2}),
    ("chatglm2_dpo", {"loss_type": "dpop", "dpop_lambda": 5}),
    # A rate at which some tokens come to be predicted.
    ("llama_sft", {"learning_rate": 3e-3, "global_batch_size": 16}),
    ("chatglm2_sft_packed", {"learning_rate": 3e-3, "global_batch_size": 4}),
    ("llama_pretrain", {"learning_rate": 3e-3}),
]


def kto_pair_loss(beta, chosen, rejected):
    chosen_mean, rejected_mean = chosen.mean().relu(), rejected.mean().relu()
    of_chosen = 1 - torch.sigmoid(beta * (chosen - rejected_mean))
    return (of_chosen + 1 - torch.sigmoid(beta * (chosen_mean - rejected))) / 2


def pair_terms(job, model, frozen_model, row):
    """Each metric's value for each pair of one row."""
    sequences = [
        (pair["prompt_ids"] + pair[side], [reference.IGNORE] * len(pair["prompt_ids"]) + pair[side])
        for side in ("chosen_ids", "rejected_ids")
        for pair in row
    ]
    sums, counts = reference.log_probs(model, sequences, job)
    policy, frozen = sums, reference.log_probs(frozen_model, sequences, job)[0]
    if job["loss_type"] in ("ipo", "simpo", "or"):
        policy, frozen = policy / counts, frozen / counts * (job["loss_type"] == "ipo")
    chosen, rejected = (policy - frozen).chunk(2)
    if job["loss_type"] == "kto_pair":
        losses = kto_pair_loss(job["beta"], chosen, rejected)
    else:
        losses = reference.preference_loss(job, *policy.chunk(2), *frozen.chunk(2))
    return {
        "loss": job["pref_loss_ratio"] * losses,
        "rewards/chosen": job["beta"] * chosen,
        "rewards/rejected": job["beta"] * rejected,
        "rewards/margins": job["beta"] * (chosen - rejected),
        "rewards/accuracies": (chosen > rejected).float(),
        "logps/chosen": policy[: len(row)],
        "logps/rejected": policy[len(row) :],
        "chosen_sum": sums[: len(row)],
        "chosen_count": counts[: len(row)].float(),
    }


def token_terms(_job, model, _frozen_model, row):
    """Each metric's value for each labelled token of one row."""
    logits = torch.cat([model(torch.tensor([one["input_ids"][:-1]])).logits[0] for one in row])
    labels = torch.tensor([label for one in row for label in one["labels"][1:]])
    logits, labels = logits[labels != reference.IGNORE], labels[labels != reference.IGNORE]
    return {
        "loss": torch.nn.functional.cross_entropy(logits, labels, reduction="none"),
        "accuracy": (logits.argmax(-1) == labels).float(),
    }


def means_over(rows, job, model, frozen_model):
    find_terms = pair_terms if job["task"] == "dpo" else token_terms
    terms = [find_terms(job, model, frozen_model, row) for row in rows]
    means = {name: torch.cat([one[name] for one in terms]).mean() for name in terms[0]}
    if job["task"] == "dpo":
        chosen_loss = -means.pop("chosen_sum") / means.pop("chosen_count")
        means["loss"] = means["loss"] + job["sft_loss_ratio"] * chosen_loss
    return means


def train_and_evaluate(job):
    model = reference.load_model(job)
    frozen_model = copy.deepcopy(model).requires_grad_(False)
    rows, count = reference.batches(job | {"global_batch_size": 1}), job["global_batch_size"]
    steps = [rows[first : first + count] for first in range(0, len(rows), count)]
    optimizer = torch.optim.AdamW(
        [
            {"params": p, "weight_decay": job["weight_decay"] * (p.dim() - 1)}
            for p in model.parameters()
        ],
        betas=(job["adam_beta1"], job["adam_beta2"]),
    )
    for step in range(job["max_steps"]):
        means = means_over(steps[step % len(steps)], job, model, frozen_model)
        means["loss"].backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), job["max_grad_norm"])
        for group in optimizer.param_groups:
            group["lr"] = reference.learning_rate(job, step)
        optimizer.step()
        optimizer.zero_grad()
        yield {"grad_norm": norm.item()} | {name: mean.item() for name, mean in means.items()}
    with torch.no_grad():
        means = means_over(rows, job, model, frozen_model)
    line = {f"eval_{name}": mean.item() for name, mean in means.items()}
    yield line if job["task"] == "dpo" else line | {"eval_ppl": math.exp(line["eval_loss"])}


def main():
    transformers.logging.disable_progress_bar()
    for name, keys in JOBS:
        job = reference.read_job([CASES / f"{name}.json"]) | SHORT | keys
        lines = [
            {metric: float(f"{value:.7g}") for metric, value in line.items()}
            for line in train_and_evaluate(job)
        ]
        print(json.dumps({"job": name, "keys": SHORT | keys, "lines": lines}), flush=True)


if __name__ == "__main__":
    main()
