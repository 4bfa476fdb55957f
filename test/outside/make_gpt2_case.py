#!/usr/bin/env python3
"""Writes test/cases/gpt2, a tiny random GPT-2, and PyTorch's curve for gpt2_sft.json.

Like the published files, it is saved without its head, and with a mask among the weights.
"""

import json
import subprocess
import sys
from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file

HERE = Path(__file__).resolve().parent
CASES = HERE.parent / "cases"


def main():
    config = {
        "model_type": "gpt2",
        "n_embd": 32,
        "n_head": 4,
        "n_layer": 2,
        "n_positions": 96,
        "vocab_size": json.loads((CASES / "llama/config.json").read_text())["vocab_size"],
        "bos_token_id": 1,
        "eos_token_id": 2,
        "attn_pdrop": 0,
        "embd_pdrop": 0,
        "resid_pdrop": 0,
    }
    torch.manual_seed(0)
    weights = transformers.GPT2Model(transformers.GPT2Config(**config)).state_dict()
    # Biases of zero and norms of one would hide mistakes.
    weights = {name: value + 0.1 * torch.randn_like(value) for name, value in weights.items()}
    weights["h.0.attn.bias"] = torch.ones(1, 1, 4, 4)
    (CASES / "gpt2").mkdir(exist_ok=True)
    (CASES / "gpt2/config.json").write_text(json.dumps(config, indent=2) + "\n")
    save_file(weights, CASES / "gpt2/model.safetensors", {"format": "pt"})

    command = [sys.executable, HERE / "reference.py", CASES / "gpt2_sft.json"]
    lines = [json.loads(line) for line in subprocess.check_output(command).splitlines()]
    keys = ("step", "loss", "grad_norm", "learning_rate")
    text = "".join(json.dumps({key: line[key] for key in keys}) + "\n" for line in lines)
    (CASES / "gpt2_sft.expected.jsonl").write_text(text)


if __name__ == "__main__":
    main()
