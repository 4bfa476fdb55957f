"""Times PyTorch on the same work as the speed plans: bf16 on float32 weights, compiled.

Usage: pytorch_step.py MODEL_FOLDER TOKENS MICRO_BATCHES STEPS. Prints a line of JSON a step.
"""

import json
import sys
import time

import torch
from transformers import AutoConfig, AutoModelForCausalLM


def main():
    tokens, micro_batches, steps = map(int, sys.argv[2:])
    device = "cuda" if torch.cuda.is_available() else "cpu"
    config = AutoConfig.from_pretrained(sys.argv[1], use_cache=False)
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.float32).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6, fused=True)
    loss_of = torch.compile(lambda ids: model(input_ids=ids, labels=ids).loss / micro_batches)
    rows = torch.randint(512, (micro_batches, 1, tokens), device=device)
    for _ in range(steps):
        start = time.perf_counter()
        for ids in rows:
            with torch.autocast(device, torch.bfloat16):
                loss = loss_of(ids)
            loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        last_loss = loss.item()  # Waits for the GPU.
        print(json.dumps({"loss": last_loss, "step_seconds": time.perf_counter() - start}))


if __name__ == "__main__":
    main()
