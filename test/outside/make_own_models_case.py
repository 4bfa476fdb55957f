#!/usr/bin/env python3
"""Write the weights, jobs and PyTorch's curves of two models that are not built in, to test/cases.

`side_by_side` is examples/custom_model, with its focal loss. `every_function` is the model of
test/compiler/functions_test.cc.
Needs: torch, transformers, safetensors, numpy.
"""

import json
from pathlib import Path
from types import SimpleNamespace

import reference
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import nn

CASES = Path(__file__).parent.parent / "cases"
VOCABULARY, WIDTH, EPSILON = 512, 16, 1e-5
HEADS, HEAD_SIZE, LAYERS = 4, 16, 2
GROUPS, SIZE = 4, 12


def rotary(heads):
    frequencies = 1e4 ** (-torch.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)
    angles = torch.outer(torch.arange(heads.shape[1]), frequencies)[:, None]
    low, high = heads.chunk(2, -1)
    cosines, sines = angles.cos(), angles.sin()
    return torch.cat([low * cosines - high * sines, high * cosines + low * sines], -1)


class Block(nn.Module):
    PARTS = (HEADS * HEAD_SIZE, HEAD_SIZE, HEAD_SIZE, 4 * WIDTH)

    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH, EPSILON)
        self.add_module("in", nn.Linear(WIDTH, sum(self.PARTS), bias=False))
        self.query_norm = nn.RMSNorm(HEAD_SIZE, EPSILON)
        self.key_norm = nn.RMSNorm(HEAD_SIZE, EPSILON)
        self.gate = nn.Parameter(torch.zeros(HEADS, 1))
        self.attention_out = nn.Linear(HEADS * HEAD_SIZE, WIDTH, bias=False)
        self.mlp_out = nn.Linear(4 * WIDTH, WIDTH, bias=False)

    def forward(self, x):
        *of_attention, inner = self.get_submodule("in")(self.norm(x)).split(self.PARTS, -1)
        query, key, value = (part.unflatten(-1, (-1, HEAD_SIZE)) for part in of_attention)
        parts = rotary(self.query_norm(query)), rotary(self.key_norm(key)), value
        heads = F.scaled_dot_product_attention(
            *(part.transpose(1, 2) for part in parts), is_causal=True, enable_gqa=True
        ).transpose(1, 2)
        x = x + self.attention_out((heads * self.gate.sigmoid()).flatten(-2))
        return x + self.mlp_out(F.mish(inner))


class SideBySide(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.norm = nn.LayerNorm(WIDTH, EPSILON)
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)

    def forward(self, input_ids, **_options):
        return SimpleNamespace(logits=self.head(self.norm(self.blocks(self.embedding(input_ids)))))


class EveryFunction(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH).requires_grad_(False)
        self.add_module("in", nn.Linear(WIDTH, GROUPS * SIZE).requires_grad_(False))
        self.up = nn.Linear(WIDTH, GROUPS * SIZE, bias=False)
        self.norm = nn.RMSNorm(GROUPS * SIZE, EPSILON)
        self.gate = nn.Linear(WIDTH, 1, bias=False)
        self.down = nn.Linear(GROUPS * SIZE, WIDTH, bias=False)
        self.scale = nn.Parameter(torch.ones(GROUPS * SIZE))
        self.scalar = nn.Parameter(torch.zeros(1))
        self.by_group = nn.Parameter(torch.ones(GROUPS, SIZE))
        self.shared = nn.Parameter(torch.zeros(SIZE))
        self.fixed = nn.Parameter(torch.ones(GROUPS, 1), requires_grad=False)
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)

    def of_elements(self, x):
        positive = x.square() + 0.5
        smooth = x.tanh() + x.erf() + x.sin() * (2 * x).cos() + F.softplus(x) + F.gelu(x)
        smooth = smooth + (-positive).expm1() + positive.log() - positive.log1p() + positive.sqrt()
        smooth = smooth + positive.rsqrt() + positive**0.3 + positive**-3 / 8
        kinked = x.abs() + x.relu() + x.maximum(self.scale) - x.minimum(1 - positive)
        kinked = kinked + x.clamp(-0.4, 0.6) + torch.where(x < 0.2, x * x.detach(), x - 1)
        return (smooth * self.scale + kinked * self.scalar.exp()) / 8

    def of_groups(self, x):
        turned = torch.cat([-x[..., 1::2], x[..., 0:-1:2]], -1)
        return (
            (x * self.by_group).softmax(-1) * turned.sum(-1, True)
            + turned.log_softmax(-1) / 4
            + (x - x.amax(-1, True)) * self.shared.softmax(-1)
            + (x - x.mean(-1, True)) * self.fixed
        )

    def forward(self, input_ids, **_options):
        x = self.embedding(input_ids)
        wide = self.norm(self.up(x)) + self.get_submodule("in")(x)
        mixed = self.of_groups(self.of_elements(wide).unflatten(-1, (-1, SIZE)))
        y = x + self.down(mixed.flatten(-2) * self.gate(x).sigmoid())
        return SimpleNamespace(logits=self.head(y / (1 + y.square().mean(-1, True))))


def focal_share(_job, model, _reference, micro, batch):
    total = sum(label != reference.IGNORE for row in batch for label in row["labels"][1:])
    loss = 0
    for row in micro:
        logits = model(torch.tensor([row["input_ids"][:-1]])).logits[0]
        surprise = F.cross_entropy(logits, torch.tensor(row["labels"][1:]), reduction="none")
        loss = loss + ((1 - (-surprise).exp()) ** 2 * surprise).sum()
    return loss / total


def write_case(name, model, config, keys):
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    (CASES / name).mkdir(exist_ok=True)
    save_file(model.state_dict(), CASES / name / "model.safetensors")
    config = {"model_type": name, "vocab_size": VOCABULARY, **config}
    (CASES / name / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    job = json.loads((CASES / "llama_sft.json").read_text())
    job |= {"model_name_or_path": name, "max_steps": 6, "weight_decay": 0, **keys}
    (CASES / f"{name}_sft.json").write_text(json.dumps(job, indent=2) + "\n")
    with (CASES / f"{name}_sft.expected.jsonl").open("w") as curve:
        for metrics in reference.train(reference.read_job([CASES / f"{name}_sft.json"]), model):
            del metrics["step_seconds"]
            print(json.dumps(metrics), file=curve)


if __name__ == "__main__":
    torch.manual_seed(0)
    write_case("every_function", EveryFunction(), {}, {})
    reference.token_share = focal_share
    sizes = {"hidden_size": WIDTH, "num_hidden_layers": LAYERS, "num_attention_heads": HEADS}
    write_case("side_by_side", SideBySide(), sizes, {"loss_type": "focal"})
