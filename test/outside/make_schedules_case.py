#!/usr/bin/env python3
"""Writes test/cases/schedules.expected.jsonl: the rate at each step of transformers' schedules."""

import json
from pathlib import Path

import torch
from transformers import get_scheduler

CASE = Path(__file__).parent.parent / "cases/schedules.expected.jsonl"
STEPS = 14
PEAK = 3e-4
SCHEDULES = [
    ("linear", 3, {}),
    ("linear", 0, {}),
    ("constant", 0, {}),
    ("constant_with_warmup", 3, {}),
    ("cosine", 3, {}),
    ("cosine", 3, {"num_cycles": 1.5}),
    ("cosine_with_restarts", 2, {}),
    ("cosine_with_restarts", 2, {"num_cycles": 3}),
    ("cosine_with_min_lr", 3, {"min_lr": 2e-5}),
    ("cosine_with_min_lr", 3, {"min_lr_rate": 0.1, "num_cycles": 1}),
    ("polynomial", 3, {}),
    ("polynomial", 3, {"lr_end": 1e-5, "power": 2}),
    ("inverse_sqrt", 3, {}),
    ("inverse_sqrt", 0, {}),
    ("inverse_sqrt", 3, {"timescale": 5}),
    ("warmup_stable_decay", 3, {"num_decay_steps": 5}),
    ("warmup_stable_decay", 3, {"num_decay_steps": 4, "num_stable_steps": 3, "min_lr_ratio": 0.2}),
    ("warmup_stable_decay", 4, {"num_decay_steps": 5, "warmup_type": "cosine", "num_cycles": 1}),
    ("warmup_stable_decay", 4, {"num_decay_steps": 5, "decay_type": "linear"}),
    (
        "warmup_stable_decay",
        4,
        {"num_decay_steps": 5, "warmup_type": "1-sqrt", "decay_type": "1-sqrt"},
    ),
]


def rates(name, warmup, arguments):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=PEAK)
    schedule = get_scheduler(name, optimizer, warmup, STEPS, arguments)
    for _ in range(STEPS):
        yield schedule.get_last_lr()[0]
        optimizer.step()
        schedule.step()


def main():
    with CASE.open("w") as out:
        for name, warmup, arguments in SCHEDULES:
            keys = {
                "learning_rate": PEAK,
                "lr_scheduler_type": name,
                "warmup_steps": warmup,
                "lr_scheduler_kwargs": arguments,
            }
            line = {"keys": keys, "rates": list(rates(name, warmup, arguments))}
            print(json.dumps(line), file=out)


if __name__ == "__main__":
    main()
