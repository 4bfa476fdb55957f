#!/usr/bin/env python3
"""Loads what Lockstep saves with transformers: the final folder and a checkpoint.

    check_saved_folder.py build/bin/lockstep

The model has code of its own, as ChatGLM2 has, and a head that differs from its embedding under a
tied flag. Its tokenizer is a file in another folder.
Needs: torch, transformers, safetensors.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file

CASES = Path(__file__).resolve().parent.parent / "cases"
CONVERSATION = [{"role": "user", "content": "Hello there"}]
CODE = {
    "own_model.py": (
        "import transformers\nfrom .own_mark import MARK\n"
        "class OwnModel(transformers.LlamaForCausalLM):\n    mark = MARK\n"
    ),
    "own_mark.py": "MARK = 7\n",
}


def write_model(folder: Path) -> None:
    shutil.copytree(CASES / "llama", folder)
    config = json.loads((folder / "config.json").read_text())
    config["auto_map"] = {"AutoModelForCausalLM": "own_model.OwnModel"}
    config["tie_word_embeddings"] = True
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "generation_config.json").write_text('{"max_new_tokens": 11}')
    for name, source in CODE.items():
        (folder / name).write_text(source)


def check(folder: Path) -> None:
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, trust_remote_code=True, output_loading_info=True, dtype=torch.float32
    )
    assert not any(report.values()), report
    assert model.mark == 7
    assert model.generation_config.max_new_tokens == 11
    stored = load_file(folder / "model.safetensors")
    assert torch.equal(model.lm_head.weight, stored["lm_head.weight"])
    assert not torch.equal(model.lm_head.weight, model.model.embed_tokens.weight)
    saved = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    original = transformers.AutoTokenizer.from_pretrained(CASES / "text/bpe")
    assert saved.eos_token == original.eos_token
    assert saved.apply_chat_template(CONVERSATION) == original.apply_chat_template(CONVERSATION)
    print(f"{folder.name} loads")


def main() -> None:
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as name:
        model, output = Path(name) / "model", Path(name) / "output"
        write_model(model)
        keys = {
            "model_name_or_path": model,
            "tokenizer_name_or_path": CASES / "text/bpe/tokenizer.json",
            "output_dir": output,
            "max_steps": 1,
            "save_steps": 1,
        }
        command = [sys.argv[1], "train", str(CASES / "llama_sft.json")]
        subprocess.run(command + [f"--{key}={value}" for key, value in keys.items()], check=True)
        for folder in (output, output / "checkpoint-1"):
            check(folder)


if __name__ == "__main__":
    main()
