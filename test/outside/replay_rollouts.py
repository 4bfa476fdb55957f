#!/usr/bin/env python3
"""Trains PyTorch on the replies that a GRPO run sampled, and prints each step's gradient norm.

replay_rollouts.py JOB.json --rollouts RUN/rollouts.jsonl [--key value ...] > expected.jsonl
"""

import copy
import itertools
import json
import statistics
import sys
from pathlib import Path

import torch
from reference import learning_rate, load_model, read_job


def token_log_probs(model, sample, temperature):
    ids = torch.tensor(sample["prompt_ids"] + sample["completion_ids"])
    table = (model(input_ids=ids[None, :-1]).logits[0] / temperature).log_softmax(-1)
    return table.gather(1, ids[1:, None])[-len(sample["completion_ids"]) :, 0]


def with_advantages(samples):
    for _, members in itertools.groupby(samples, lambda sample: sample["group"]):
        group = list(members)
        rewards = [sample["reward"] for sample in group]
        mean, deviation = statistics.mean(rewards), statistics.stdev(rewards)
        yield from ((sample, (sample["reward"] - mean) / (deviation + 1e-4)) for sample in group)


def add_gradients(job, model, start, samples):
    low = job.get("epsilon", 0.2)
    tokens = sum(len(sample["completion_ids"]) for sample in samples)
    for sample, advantage in with_advantages(samples):
        own = token_log_probs(model, sample, job.get("temperature", 1))
        ratio = (own - sample.setdefault("old", own.detach())).exp()
        clipped = ratio.clamp(1 - low, 1 + job.get("epsilon_high", low))
        distance = token_log_probs(start, sample, job.get("temperature", 1)) - own
        losses = -torch.minimum(ratio * advantage, clipped * advantage)
        ((losses + job["beta"] * (distance.exp() - distance - 1)).sum() / tokens).backward()


def main():
    job = read_job([sys.argv[1], "--beta", "0", *sys.argv[2:]])
    model = load_model(job)
    start = copy.deepcopy(model).requires_grad_(False)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0)
    lines = map(json.loads, Path(job["rollouts"]).read_text().splitlines())
    for first_step, members in itertools.groupby(lines, lambda sample: sample["step"]):
        samples = list(members)
        for step in range(first_step, first_step + job.get("num_iterations", 1)):
            add_gradients(job, model, start, samples)
            norm = torch.nn.utils.clip_grad_norm_(model.parameters(), job["max_grad_norm"])
            optimizer.param_groups[0]["lr"] = learning_rate(job, step - 1)
            optimizer.step()
            optimizer.zero_grad()
            print(json.dumps({"step": step, "grad_norm": norm.item()}))


if __name__ == "__main__":
    main()
