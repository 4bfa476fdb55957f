#!/usr/bin/env python3
"""Has PyTorch write test/cases/pytorch: one small state dict, saved in several ways."""

import json
from pathlib import Path

import safetensors.torch
import torch

FOLDER = Path(__file__).resolve().parents[1] / "cases" / "pytorch"


def make_state() -> dict[str, torch.Tensor]:
    torch.manual_seed(0)
    state = torch.nn.Linear(5, 3).state_dict()  # An OrderedDict with _metadata.
    fused = torch.randn(6, 4).half()
    state["tied"] = state["weight"]
    state["first_rows"], state["last_rows"] = fused.split([2, 4])
    state["parameter"] = torch.nn.Parameter(torch.randn(2, 3, 4).bfloat16())
    state["column"] = torch.randn(1, 3).t()  # Contiguous, whatever its last stride says.
    state["scalar"] = torch.tensor(0.5)
    state["empty"] = torch.zeros(0, 70000)
    state["steps"] = torch.arange(3)
    return state


def place(folder: str, name: str = "pytorch_model.bin") -> Path:
    (FOLDER / folder).mkdir(parents=True, exist_ok=True)
    return FOLDER / folder / name


def main() -> None:
    state = make_state()
    torch.save(state, place("whole"))
    twin = {name: tensor.detach().clone() for name, tensor in state.items()}
    safetensors.torch.save_file(twin, place("twin", "model.safetensors"))
    weight_map = {}
    for number, protocol in [(1, 2), (2, 5)]:
        file = f"pytorch_model-0000{number}-of-00002.bin"
        shard = dict(list(state.items())[number - 1 :: 2])
        torch.save(shard, place("sharded", file), pickle_protocol=protocol)
        weight_map |= dict.fromkeys(shard, file)
    index = json.dumps({"weight_map": weight_map}, indent=2)
    place("sharded", "pytorch_model.bin.index.json").write_text(index + "\n")


if __name__ == "__main__":
    main()
