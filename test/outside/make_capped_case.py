#!/usr/bin/env python3
"""Print PyTorch's curve for the model of test/compiler/capped_model_test.cc.

    make_capped_case.py > test/cases/capped_dpo.expected.jsonl

It is the Llama of test/cases with Gemma 2's attention, which has a scale and a cap, behind a
window, and with a cap and a temperature on its logits.
Needs: torch, transformers, safetensors, numpy.
"""

import json
from pathlib import Path

import reference
import torch
import transformers
from transformers.models.gemma2.modeling_gemma2 import eager_attention_forward

SCALE, WINDOW, SCORE_CAP = 0.9, 11, 0.5
LOGIT_CAP, TEMPERATURE = 0.8, 0.6
CASE = Path(__file__).parent.parent / "cases" / "llama_dpo.json"


def attend(module, query, key, value, _mask, **_options):
    positions = torch.arange(query.shape[2])
    distance = positions[:, None] - positions
    mask = torch.where((distance >= 0) & (distance < WINDOW), 0.0, -torch.inf)[None, None]
    return eager_attention_forward(
        module, query, key, value, mask, scaling=SCALE, softcap=SCORE_CAP
    )


def cap_logits(_module, _inputs, logits):
    return LOGIT_CAP * torch.tanh(logits / LOGIT_CAP) / TEMPERATURE


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    transformers.AttentionInterface.register("capped", attend)
    job = reference.read_job([str(CASE), "--max_steps", "5", "--global_batch_size", "2"])
    model = reference.load_model(job)
    model.set_attn_implementation("capped")
    model.lm_head.register_forward_hook(cap_logits)
    for metrics in reference.train(job, model):
        del metrics["step_seconds"]
        print(json.dumps(metrics))
