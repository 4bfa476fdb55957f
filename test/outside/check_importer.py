#!/usr/bin/env python3
"""Try the importer on each dense text decoder of transformers, and write the manual's table.

    check_importer.py LOCKSTEP [MODEL_TYPE ...] > docs/importable.md

An imported family must follow PyTorch's curve, give one device's bits at tensor 2 x pipeline 2, and
save a model that transformers loads. To load PyTorch only once, this process calls the importer
and puts the description into the config. Needs: torch, transformers, safetensors, numpy.
"""

import json
import re
import sys
import tempfile
from pathlib import Path

import small_models
import torch
import transformers
from transformers.models.auto import modeling_auto

sys.path.insert(0, str(small_models.CASES.parent.parent / "python"))
from lockstep_worker.importer import families  # noqa: E402
from lockstep_worker.serving import Refusal  # noqa: E402

BUILT_IN = "gemma2 gemma3_text gpt2 llama mistral olmo2 phi3 qwen2 qwen3".split()
MOST_PARAMETERS = 2_000_000
SIZES = {
    "hidden_size n_embd d_model word_embed_proj_dim": 32,
    "intermediate_size n_inner ffn_dim ffn_hidden_size dff": 48,
    "num_hidden_layers n_layer n_layers num_layers": 4,
    "num_attention_heads n_head n_heads num_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "rotary_dim": 4,
    "vocab_size": 512,
    "sliding_window": 7,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
HEADING = """# Families that were tried with the importer

`test/outside/check_importer.py` writes this page, with transformers {transformers} and PyTorch
{torch}. It makes a small model of each text decoder there that has no experts, with that family's
default options. [Importing](importing.md) has the rules.

{count} families without built-in code are imported. Each family in the first table gave one
device's bits at tensor 2 × pipeline 2, and transformers loaded the trained model.

| Imported | Largest relative difference from PyTorch's loss and gradient norm, over 3 steps |
|---|---|
"""


def small_config(name):
    """None for a family of another kind."""
    kind = transformers.CONFIG_MAPPING[name]
    is_encoder = name in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    if kind.sub_configs or is_encoder:
        return None
    default = kind().to_dict()
    if default.get("is_encoder_decoder") or any(re.search("expert|moe", key) for key in default):
        return None
    sizes = {key: size for keys, size in SIZES.items() for key in keys.split() if key in default}
    rates = {key: 0.0 for key, rate in default.items() if "drop" in key and type(rate) is float}
    if "kv_lora_rank" in default:
        sizes["num_key_value_heads"] = sizes["num_attention_heads"]
    return json.loads(kind(**sizes, **rates).to_json_string(use_diff=False))


def check(lockstep, folder, config):
    """Returns the largest difference from PyTorch."""
    description = families.describe(config, "", "main", False)
    small_models.write_model(folder, config)
    model = small_models.load_model(folder)
    expected = small_models.curve(model, "llama_sft")
    (folder / "config.json").write_text(json.dumps(config | {"lockstep_description": description}))
    one, split = folder / "one", folder / "split"
    lines = small_models.train(lockstep, "llama_sft", one, model_name_or_path=folder)
    small_models.train(
        lockstep, "llama_sft", split, model_name_or_path=folder, **small_models.SPLIT
    )
    small_models.run_lockstep(lockstep, "compare", one, split)
    losses = [small_models.first_loss(each) for each in (small_models.load_model(split), model)]
    difference = small_models.largest_difference(lines, expected)
    assert difference < 1e-4 and abs(losses[0] / losses[1] - 1) < 1e-4, (difference, losses)
    return difference


def config_to_try(name, untried):
    try:
        if config := small_config(name):
            with torch.device("meta"):
                made = transformers.CONFIG_MAPPING[name].from_dict(dict(config))
                model = transformers.AutoModelForCausalLM.from_config(made)
            assert sum(each.numel() for each in model.parameters()) < MOST_PARAMETERS
        return config
    except Exception:  # A family's sizes may depend on each other in ways of its own.
        untried.append(f"`{name}`")
        return None


def main():
    lockstep, *names = sys.argv[1:]
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    imported, refused, untried, failed = {}, {}, [], []
    for name in names or sorted(modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES):
        if not (config := config_to_try(name, untried)):
            continue
        try:
            with tempfile.TemporaryDirectory() as scratch:
                imported[name] = check(lockstep, Path(scratch), config)
        except Refusal as refusal:
            refused[name] = str(refusal).splitlines()[0][:170].replace("|", "/")
        except (AssertionError, RuntimeError) as error:
            failed.append(f"{name}: {error}")
        print(name, imported.get(name) or refused.get(name) or failed[-1], file=sys.stderr)
    versions = {"transformers": transformers.__version__, "torch": torch.__version__.split("+")[0]}
    print(HEADING.format(count=len(imported.keys() - BUILT_IN), **versions), end="")
    for name, difference in imported.items():
        print(f"| `{name}`{' (also built in)' * (name in BUILT_IN)} | {difference:.0e} |")
    print("\n| Refused | The op at fault |\n|---|---|")
    print("".join(f"| `{name}` | {reason} |\n" for name, reason in refused.items()))
    print(f"The script makes no small model of: {', '.join(untried)}.")
    sys.exit("\n".join(failed) or None)


if __name__ == "__main__":
    main()
