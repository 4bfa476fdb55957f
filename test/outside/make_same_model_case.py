#!/usr/bin/env python3
"""Print transformers' curves for each way of storing a tied head, and for pad_token_id.

    make_same_model_case.py > test/cases/same_model.expected.jsonl

A line has the model of test/cases that it starts from, the changes to its config.json, and
`stored`: the embedding and the head in its file, as multiples of the original embedding, where 0
leaves the tensor out. The script also asserts what transformers does where it draws weights.
Needs: torch, transformers, safetensors, numpy.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import reference
import torch
import transformers
from safetensors.torch import load_file, save_file

CASES = Path(__file__).resolve().parent.parent / "cases"
EMBEDDINGS = {"llama": "model.embed_tokens.weight", "gpt2": "wte.weight"}
KEYS = {"max_steps": 3, "global_batch_size": 2, "warmup_steps": 0, "learning_rate": 0.002}
TIED, UNTIED = {"tie_word_embeddings": True}, {"tie_word_embeddings": False}
STORAGES = [(1, 0), (1, 1), (1, -0.5), (0, -0.5)]
VARIANTS: list[tuple[str, dict[str, Any], tuple[float, float]]] = [
    *[("llama", TIED, stored) for stored in STORAGES],
    *[("gpt2", {}, stored) for stored in STORAGES],
    ("gpt2", UNTIED, (1, 1)),
    ("gpt2", {"pad_token_id": 0}, (1, 0)),
    ("llama", {"pad_token_id": 0}, (1, -0.5)),
    ("llama", {"pad_token_id": -1}, (1, -0.5)),
    ("llama", {"pad_token_id": 1, **TIED}, (1, 0)),
]


def write_model(
    folder: Path, family: str, changes: dict[str, Any], stored: tuple[float, float]
) -> None:
    config = json.loads((CASES / family / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    weights = load_file(CASES / family / "model.safetensors")
    weights.pop("lm_head.weight", None)
    table = weights.pop(EMBEDDINGS[family])
    for name, factor in zip((EMBEDDINGS[family], "lm_head.weight"), stored, strict=True):
        if factor:
            weights[name] = factor * table
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def curve(folder: Path, family: str) -> list[dict[str, float]]:
    job = reference.read_job([str(CASES / f"{family}_sft.json")]) | KEYS
    job["model_name_or_path"] = str(folder)
    steps = reference.train(job, reference.load_model(job))
    return [{key: step[key] for key in ("loss", "grad_norm")} for step in steps]


def check_random_weights(folder: Path) -> None:
    for family in EMBEDDINGS:
        write_model(folder, family, UNTIED, (1, 0))
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        assert abs(model.lm_head.weight.std().item() - 0.02) < 0.001
    for flag in (TIED, UNTIED):
        config = transformers.AutoConfig.from_pretrained(CASES / "llama", pad_token_id=7, **flag)
        model = transformers.AutoModelForCausalLM.from_config(config)
        assert not model.model.embed_tokens.weight[7].any()
        assert model.lm_head.weight[7].any() == (flag == UNTIED)


def main() -> None:
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for family, changes, stored in VARIANTS:
            write_model(folder, family, changes, stored)
            line = {"model": family, "config": changes, "stored": stored, "keys": KEYS}
            print(json.dumps(line | {"lines": curve(folder, family)}))
        check_random_weights(folder)


if __name__ == "__main__":
    main()
