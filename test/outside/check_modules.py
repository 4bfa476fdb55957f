#!/usr/bin/env python3
"""Train modules and folders through the importer as a user would, against PyTorch.

    check_modules.py LOCKSTEP

Needs: torch, transformers, peft, safetensors, numpy.
"""

import contextlib
import copy
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import peft
import small_models
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from small_models import CASES, KEYS, SPLIT
from torch import nn

sys.path.insert(0, str(CASES.parent.parent / "python"))
import lockstep  # noqa: E402

JOB = CASES / "llama_sft.json"
WIDTH, HEADS, POSITIONS = 32, 4, 128


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.LayerNorm(WIDTH), nn.RMSNorm(WIDTH, eps=1e-5)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 50), nn.ELU(), nn.Linear(50, WIDTH))
        self.gate = nn.Parameter(torch.randn(HEADS, 1))
        turns = torch.outer(torch.arange(POSITIONS), torch.tensor([1, 0.3, 0.1, 0.03]))
        self.register_buffer("cosines", turns.cos())
        self.register_buffer("sines", turns.sin(), persistent=False)
        self.register_buffer("shades", torch.linspace(0.5, 1.5, WIDTH))

    def turn(self, x):
        cosines, sines = self.cosines[: x.shape[2]], self.sines[: x.shape[2]]
        even, odd = x[..., 0::2], x[..., 1::2]
        return torch.stack(
            [even * cosines - odd * sines, odd * cosines + even * sines], -1
        ).flatten(3)

    def forward(self, x):
        rows, tokens, _ = x.shape
        parts = self.qkv(self.first(x)).split(WIDTH, dim=2)
        query, key, value = (part.view(rows, tokens, HEADS, -1).transpose(1, 2) for part in parts)
        seen = F.scaled_dot_product_attention(
            self.turn(query), self.turn(key), value, is_causal=True
        )
        x = x + self.out((seen.transpose(1, 2) * self.gate.sigmoid()).reshape(rows, tokens, WIDTH))
        change = self.mlp(self.second(x))
        change *= self.shades
        return x + change


class Own(nn.Module):
    """Tables of angles, learned positions, a tied head, a frozen norm and an unused layer."""

    def __init__(self):
        super().__init__()
        self.tokens, self.places = nn.Embedding(512, WIDTH), nn.Embedding(POSITIONS, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(2))
        self.norm = nn.LayerNorm(WIDTH).requires_grad_(False)
        self.head, self.spare = (
            nn.Linear(WIDTH, 512, bias=False),
            nn.Linear(3, 3).requires_grad_(False),
        )
        self.head.weight = self.tokens.weight

    def embed(self, ids):
        return self.tokens(ids) + self.places(torch.arange(ids.shape[1]))

    def forward(self, ids):
        x = self.embed(ids)
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x)) / 4


class MixesTokens(Own):
    def embed(self, ids):
        x = super().embed(ids)
        return x - x.mean(1, keepdim=True)


class HidesFromTheTrace(Own):
    def embed(self, ids):
        return super().embed(ids) * (1 if self.training else 1.1)


class Changed(Own):
    def __init__(self, change):
        super().__init__()
        self.change = change
        self.register_buffer("seen", torch.zeros(()))

    def embed(self, ids):
        return self.change(self, super().embed(ids))


class Tenfold(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, gradient: 10 * gradient)


def without_gradient(model, x):
    with torch.no_grad():
        factor = x.tanh()
    x = x * factor * torch.tensor(2.0)
    x += torch.where(x > 0, x, torch.zeros_like(x))
    return x + F.normalize(x * 0, dim=-1, eps=1.0)


UNSEEN = {
    "a backward pass of the model's own": lambda model, x: Tenfold.apply(x),
    "register_hook": lambda model, x: (x.register_hook(torch.neg), x)[1],
    "changes seen": lambda model, x: x + model.seen.add_(1),
    "random numbers": lambda model, x: x * random.random(),
}


class AsTransformers(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, use_cache):
        return SimpleNamespace(logits=self.model(input_ids))


def refusal_of(job, **keys):
    try:
        lockstep.train(job, output_dir="refused", **KEYS | keys)
    except lockstep.Refusal as refusal:
        return str(refusal)
    raise AssertionError(f"not refused: {keys}")


def assert_follows(name, run, expected):
    difference = small_models.largest_difference(run.metrics, expected)
    print(f"{name}: within {difference:.1e} of PyTorch", file=sys.stderr)
    assert difference < 1e-4 and run.summary["frontend"] == "torch"


def check_own_module():
    model = Own()
    trained = AsTransformers(copy.deepcopy(model))
    run = lockstep.train(JOB, model=model, output_dir="own", **KEYS)
    assert_follows("a module", run, small_models.curve(trained, "llama_sft"))
    loaded = Own()
    loaded.load_state_dict(load_file(run.folder / "model.safetensors"))
    assert (
        abs(small_models.first_loss(AsTransformers(loaded)) / small_models.first_loss(trained) - 1)
        < 1e-4
    )

    plan = {"blocks.*.mlp.0": "ColWiseParallel", "blocks.*.mlp.2": "RowWiseParallel"}
    by_hand = {"parallelize": {"mp_config": {"parallelize_plan": plan}}, "recompute": True}
    assert lockstep.compare(
        run, lockstep.train(JOB, model=model, output_dir="by-hand", **KEYS | SPLIT | by_hand)
    )
    file = lockstep.compile(JOB, "own.plan", model=model, sequence_parallel=True, **KEYS | SPLIT)
    with contextlib.suppress(lockstep.Refusal):
        lockstep.compile(JOB, "own.plan", model=Own(), no_such_key=1)
    subprocess.run(
        [file, "--output_dir", "from-plan"], env={"LOCKSTEP_PYTHON": "/none"}, check=True
    )
    assert lockstep.compare(run, "from-plan")

    assert "mean in the root module mixes tokens" in refusal_of(JOB, model=MixesTokens())
    assert "in PyTorch" in refusal_of(JOB, model=HidesFromTheTrace())


def check_what_a_trace_could_lose():
    model = Changed(without_gradient)
    with torch.no_grad():
        run = lockstep.train(JOB, model=model, output_dir="detached", **KEYS)
    assert_follows("no_grad", run, small_models.curve(AsTransformers(model), "llama_sft"))
    for cause, change in UNSEEN.items():
        assert cause in refusal_of(JOB, model=Changed(change)), cause
    dropping = Changed(lambda model, x: F.dropout(F.relu(x, inplace=True), 0.5, model.training))
    runs = [lockstep.train(JOB, model=dropping, seed=seed, **KEYS) for seed in (1, 2)]
    assert runs[0].metrics[0]["loss"] != runs[1].metrics[0]["loss"]


def check_instance_of_transformers():
    model = small_models.load_model(CASES / "gemma3")
    run = lockstep.train(JOB, model=model, output_dir="instance", **KEYS)
    assert model.config.use_cache and model.config._attn_implementation == "eager"
    assert_follows("an instance", run, small_models.curve(model, "llama_sft"))
    small_models.load_model(run.folder)


def check_adapter_on_a_module():
    model = Own()
    run = lockstep.train(JOB, model=model, lora=True, output_dir="adapter", **KEYS | SPLIT)
    before = small_models.first_loss(AsTransformers(copy.deepcopy(model)))
    adapted = peft.PeftModel.from_pretrained(copy.deepcopy(model), run.folder, is_trainable=True)
    again = lockstep.train(JOB, model=model, lora_path=run.folder, output_dir="again", **KEYS)
    assert_follows("its adapter", again, small_models.curve(AsTransformers(adapted), "llama_sft"))
    assert again.metrics[0]["loss"] < before
    model.load_state_dict(
        load_file(lockstep.merge(run, "merged", model=model) / "model.safetensors")
    )
    assert abs(small_models.first_loss(AsTransformers(model)) / again.metrics[0]["loss"] - 1) < 1e-4


def check_folder():
    run = lockstep.train(CASES / "gpt_neox_sft.json", output_dir="neox", **SPLIT)
    lines = (CASES / "gpt_neox_sft.expected.jsonl").read_text().splitlines()
    expected = [{key: json.loads(line)[key] for key in ("loss", "grad_norm")} for line in lines]
    assert_follows("gpt_neox_sft.json", run, expected)
    small_models.load_model(run.folder)


OWN_CODE = """
import pathlib
import transformers

pathlib.Path("it-ran").touch()

class Config(transformers.LlamaConfig):
    model_type = "own_code"

class Model(transformers.LlamaForCausalLM):
    config_class = Config
"""


def check_code_that_comes_with_a_model():
    folder = Path("own-code")
    folder.mkdir()
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    config = json.loads((CASES / "llama/config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | {"model_type": "own_code", "auto_map": classes})
    )
    (folder / "model.safetensors").symlink_to(CASES / "llama/model.safetensors")
    (folder / "own.py").write_text(OWN_CODE)
    assert "trust_remote_code" in refusal_of(JOB, model_name_or_path=folder)
    assert not Path("it-ran").exists()
    run = lockstep.train(
        JOB, model_name_or_path=folder, trust_remote_code=True, output_dir="trusted", **KEYS
    )
    assert_follows(
        "own code", run, small_models.curve(small_models.load_model(CASES / "llama"), "llama_sft")
    )
    assert Path("it-ran").exists() and (run.folder / "own.py").exists()


def main():
    lockstep._programs.FOLDER = Path(sys.argv[1]).resolve().parent
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["HF_MODULES_CACHE"] = scratch
        check_own_module()
        check_what_a_trace_could_lose()
        check_instance_of_transformers()
        check_adapter_on_a_module()
        check_folder()
        check_code_that_comes_with_a_model()


if __name__ == "__main__":
    main()
