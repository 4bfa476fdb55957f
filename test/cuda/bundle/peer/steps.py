"""Times PyTorch on the steps of the stage `speed`. Prints a line of JSON for each setting."""

import argparse
import gc
import json
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from check.plans import Model
from peer.llama import Llama

BETA = 0.1


def pretraining_loss(llama: Llama, model: Model, rows: int) -> Callable[[], Tensor]:
    def loss() -> Tensor:
        ids = llama.random_ids(rows, model.tokens + 1)
        return -llama.log_probs(llama.weights, ids, model.tokens).mean()

    return loss


def preference_loss(llama: Llama, model: Model, rows: int) -> Callable[[], Tensor]:
    """As in TRL, each reply has its own copy of the prompt. Nothing is padded."""
    reference = [weight.detach().clone() for weight in llama.weights]
    reply = model.tokens // 4

    def loss() -> Tensor:
        prompts = llama.random_ids(rows, 2 * reply + 1).repeat(2, 1)
        ids = torch.cat([prompts, llama.random_ids(2 * rows, reply)], dim=1)
        with torch.no_grad():
            before = llama.log_probs(reference, ids, reply).sum(1)
        chosen, rejected = (llama.log_probs(llama.weights, ids, reply).sum(1) - before).chunk(2)
        return -functional.logsigmoid(BETA * (chosen - rejected)).mean()

    return loss


def take_steps(model: Model, llama: Llama, task: str, sequences: int) -> list[dict[str, float]]:
    rows = sequences // 2 if task == "dpo" else sequences
    loss_of = (preference_loss if task == "dpo" else pretraining_loss)(llama, model, rows)
    micro_batches = model.rows // rows
    steps = []
    for _ in range(model.steps):
        start = time.perf_counter()
        total = torch.zeros((), device=llama.device)
        for _ in range(micro_batches):
            loss = loss_of() / micro_batches
            loss.backward()
            total += loss.detach()
        llama.update()
        value = total.item()  # Waits for the GPU.
        steps.append({"loss": value, "step_seconds": time.perf_counter() - start})
    return steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=lambda text: Model(**json.loads(text)))
    parser.add_argument("mode", choices=["eager", "compiled", "cache"])
    parser.add_argument("settings", nargs="+", metavar="TASK/ATTENTION")
    parser.add_argument("--sequences", type=int, default=2, help="in a micro-batch")
    parser.add_argument("--allow-cpu", action="store_true")
    options = parser.parse_args()
    if not torch.cuda.is_available() and not options.allow_cpu:
        sys.exit(f"PyTorch {torch.__version__} finds no GPU.")
    print(f"PyTorch {torch.__version__}")
    model = options.model
    is_compiled, sequences = options.mode != "eager", min(options.sequences, model.rows)
    if options.mode == "cache":
        model = replace(model, layers=1, steps=1)
    for setting in options.settings:
        task, attention = setting.split("/")
        line = {"task": task, "attention": attention}
        try:
            line["steps"] = take_steps(model, Llama(model, attention, is_compiled), task, sequences)
        except Exception as error:
            traceback.print_exc()
            line["error"] = repr(error)[:100]
        print(json.dumps(line), flush=True)
        gc.collect()


if __name__ == "__main__":
    main()
