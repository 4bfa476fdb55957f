"""Small models of transformers, with weights that a test can make again from their names alone."""

import json
import os
import subprocess
import sys
import zlib
from pathlib import Path

import reference
import torch
import transformers
from safetensors.torch import load_file, save_file

CASES = Path(__file__).resolve().parent.parent / "cases"
KEYS = {"max_steps": 3, "global_batch_size": 2, "warmup_steps": 0, "learning_rate": 0.002}
SPLIT = {"tensor_parallel_degree": 2, "pipeline_parallel_degree": 2}
# The importer needs a Python with PyTorch.
os.environ["LOCKSTEP_PYTHON"] = sys.executable


def patterned(name, shape):
    """test/compiler/patterned_model.cc has the same formula."""
    index = torch.arange(torch.Size(shape).numel())
    seed = zlib.crc32(name.encode()) % 65521
    share = (
        (index * index % 65521 * 31 + index * 7919 + seed) % 65521 * (index + seed) % 257
    ) / 256
    is_scale = len(shape) == 1 and name.endswith("weight")
    return ((share - 0.5) / 2 + is_scale).reshape(shape)


def write_model(folder, config):
    """transformers decides on the tensors' names and shapes. The config stays as it is given."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    made = transformers.AutoConfig.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_config(made, dtype=torch.float32)
    model.save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(config))
    buffers = dict(model.named_buffers())
    tensors = {
        name: tensor if name in buffers else patterned(name, tensor.shape)
        for name, tensor in load_file(folder / "model.safetensors").items()
    }
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def load_model(folder):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    return model


def curve(model, job, keys=KEYS):
    """It trains the model."""
    steps = reference.train(reference.read_job([str(CASES / f"{job}.json")]) | keys, model)
    return [{key: step[key] for key in ("loss", "grad_norm")} for step in steps]


def run_lockstep(lockstep, *words, **keys):
    flags = [f"--{key}={value}" for key, value in keys.items()]
    result = subprocess.run([lockstep, *map(str, words), *flags], capture_output=True, text=True)
    if result.returncode != 0:
        raise RuntimeError(result.stderr)
    return result.stdout


def train(lockstep, job, output, **keys):
    run_lockstep(lockstep, "train", CASES / f"{job}.json", output_dir=output, **KEYS | keys)
    return [json.loads(line) for line in (output / "metrics.jsonl").read_text().splitlines()]


def largest_difference(lines, expected):
    pairs = zip(lines, expected, strict=True)
    return max(abs(own[key] / theirs[key] - 1) for own, theirs in pairs for key in theirs)


def first_loss(model):
    return curve(model, "llama_sft", KEYS | {"max_steps": 1})[0]["loss"]
