#!/usr/bin/env python3
"""Print transformers' curves for the built-in families, with each option on and off.

    make_families_case.py [LOCKSTEP] > test/cases/families.expected.jsonl

With the command, it also checks that transformers loads what Lockstep saves of each.
The last lines are for the importer: their configs hold its description, so the test needs no
PyTorch. Needs: torch, transformers, safetensors, numpy.
"""

import json
import sys
import tempfile
from pathlib import Path

import small_models
import transformers

sys.path.insert(0, str(small_models.CASES.parent.parent / "python"))
from lockstep_worker.importer import families  # noqa: E402

SHAPE = {
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 512,
}
HEADS = {"head_dim": 16}
WINDOW = {"sliding_window": 7}
FIRST_SLIDES = {"layer_types": ["sliding_attention", "full_attention"]}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
FACTORS = {"short_factor": [1.0, 1.5, 2.0, 2.5], "long_factor": [2.0, 3.0, 5.0, 9.0]}
PHI = {"pad_token_id": 0}
MIXTRAL = {"num_local_experts": 4}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 12}
SHARED = {"shared_expert_intermediate_size": 20}
ACTIVATIONS = (
    "swish gelu gelu_python gelu_pytorch_tanh gelu_new gelu_fast quick_gelu relu relu2 mish"
)
# fmt: off
OPTIONS = {
    "llama": [
        {"attention_bias": True}, {"mlp_bias": True},
        *({"hidden_act": name} for name in ACTIVATIONS.split()),
        {"rope_scaling": YARN, **HEADS},
        {"rope_parameters": YARN | {"rope_theta": 500.0, "beta_fast": 4.0, "beta_slow": 0.5,
                                    "truncate": False, "attention_factor": 1.3}, **HEADS},
        {"rope_scaling": {"type": "yarn", "factor": 8.0, "mscale": 2.0, "mscale_all_dim": 0.7},
         "max_position_embeddings": 256},
        {"rope_scaling": {"rope_type": "longrope", "factor": 2.0, **FACTORS}},
    ],
    "mistral": [{}, WINDOW, {"sliding_window": None}, HEADS | WINDOW | FIRST_SLIDES],
    "qwen2": [
        {}, WINDOW, WINDOW | {"use_sliding_window": True, "max_window_layers": 1},
        WINDOW | FIRST_SLIDES | {"use_sliding_window": True},
        {"tie_word_embeddings": True, "rope_scaling": YARN, "rope_theta": 1e6},
    ],
    "qwen3": [
        {}, HEADS | {"attention_bias": True, "tie_word_embeddings": True},
        HEADS | WINDOW | {"use_sliding_window": True, "max_window_layers": 0},
    ],
    "gemma2": [
        {}, HEADS | WINDOW | {"query_pre_attn_scalar": 3, "attn_logit_softcapping": 2.0},
        HEADS | {"attn_logit_softcapping": None, "final_logit_softcapping": None},
        HEADS | {"final_logit_softcapping": 1.5, "attention_bias": True,
                 "tie_word_embeddings": False, "hidden_activation": "silu"},
    ],
    "gemma3_text": [
        {}, HEADS | WINDOW | {"sliding_window_pattern": 2, "query_pre_attn_scalar": 9},
        HEADS | WINDOW | FIRST_SLIDES | {
            "query_pre_attn_scalar": 9, "rope_theta": 300.0, "rope_local_base_freq": 20.0,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
        HEADS | {"attention_bias": True, "final_logit_softcapping": 1.5,
                 "attn_logit_softcapping": 0.1},
    ],
    "phi3": [
        PHI, PHI | WINDOW | {"tie_word_embeddings": True}, PHI | {"partial_rotary_factor": 0.5},
        PHI | {"rope_scaling": {"type": "longrope", **FACTORS}, "max_position_embeddings": 32768},
        PHI | {"rope_scaling": {"type": "su", **FACTORS}, "original_max_position_embeddings": 4},
    ],
    "olmo2": [{}, {"attention_bias": True, "tie_word_embeddings": True, "num_key_value_heads": 4}],
    "mixtral": [MIXTRAL, MIXTRAL | WINDOW | {"num_experts_per_tok": 3, "hidden_act": "gelu"}],
    "qwen2_moe": [
        EXPERTS | SHARED, EXPERTS | SHARED | WINDOW | {
            "use_sliding_window": True, "qkv_bias": False, "decoder_sparse_step": 2}],
    "qwen3_moe": [
        EXPERTS, EXPERTS | HEADS | WINDOW | {
            "use_sliding_window": True, "norm_topk_prob": True, "mlp_only_layers": [0]}],
}
IMPORTED = {
    "gemma2": HEADS | WINDOW | {"query_pre_attn_scalar": 3, "attn_logit_softcapping": 2.0},
    "cohere": {"use_qk_norm": True, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2},
    "gpt2": {"n_inner": 40, "attn_pdrop": 0.0, "resid_pdrop": 0.0, "embd_pdrop": 0.0},
}
# fmt: on


def line_for(folder, config, job):
    small_models.write_model(folder, config)
    model = small_models.load_model(folder)
    lines = small_models.curve(model, job)
    if len(sys.argv) > 1:
        output = folder.with_suffix(".run")
        small_models.train(sys.argv[1], job, output, model_name_or_path=folder)
        losses = [
            small_models.first_loss(each) for each in (small_models.load_model(output), model)
        ]
        assert abs(losses[0] / losses[1] - 1) < 1e-4, (config, losses)
    return {"job": job, "keys": small_models.KEYS, "config": config, "lines": lines}


def main():
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    built_in = [
        SHAPE | {"model_type": name} | each for name, cases in OPTIONS.items() for each in cases
    ]
    imported = [SHAPE | {"model_type": name} | each for name, each in IMPORTED.items()]
    with tempfile.TemporaryDirectory() as scratch:
        for number, config in enumerate(built_in + imported):
            # A window must count positions, which in a packed pair are not the tokens' places.
            job = "llama_dpo_packed" if "sliding_window" in config else "llama_sft"
            line = line_for(Path(scratch, str(number)), config, job)
            if number >= len(built_in):
                line["config"] = config | {
                    "lockstep_description": families.describe(config, "", "main", False)
                }
            print(json.dumps(line, separators=(",", ":")), flush=True)


if __name__ == "__main__":
    main()
