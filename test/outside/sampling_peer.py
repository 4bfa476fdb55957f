#!/usr/bin/env python3
"""The other side of scripts/benchmark_sampling.py. Each mode prints one line of JSON.

    sampling_peer.py greedy|decode|grpo|gguf MODEL FILE

Needs torch and transformers; trl for `grpo`, and gguf for `gguf`.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers


def load(name):
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def read_rows(file):
    return [json.loads(line) for line in Path(file).read_text().splitlines()]


def greedy(name, file):
    """Where each of Lockstep's replies first parts from transformers', and by how close a tie."""
    model, tokenizer = load(name), transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.padding_side = "left"
    rows = read_rows(file)
    batch = tokenizer.apply_chat_template(
        [row["prompt"] for row in rows],
        add_generation_prompt=True,
        padding=True,
        return_tensors="pt",
    )
    result = model.generate(
        **batch,
        do_sample=False,
        max_new_tokens=64,
        output_logits=True,
        return_dict_in_generate=True,
    )
    partings = []
    for index, row in enumerate(rows):
        assert (
            batch.input_ids[index][batch.attention_mask[index] == 1].tolist() == row["prompt_ids"]
        )
        theirs = result.sequences[index, batch.input_ids.shape[1] :].tolist()
        ours = row["completion_ids"]
        at = next((at for at, id in enumerate(ours) if id != theirs[at]), None)
        if at is not None:
            logits = result.logits[at][index]
            partings.append((index, at, (logits[theirs[at]] - logits[ours[at]]).item()))
        else:
            assert len(ours) == 64 or ours[-1] == tokenizer.eos_token_id
            assert row["completion"] == tokenizer.decode(ours, skip_special_tokens=True)
    return partings


def decode(name, file):
    model, ids = load(name), torch.tensor([row["prompt_ids"] for row in read_rows(file)])
    options = {"do_sample": True, "top_k": 0, "eos_token_id": None, "pad_token_id": 0}
    model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=2, **options)
    start = time.perf_counter()
    model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=64, **options)
    return time.perf_counter() - start


def grpo(name, file):
    import datasets
    import trl

    job = json.loads(Path(file).read_text())
    ends = []

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            ends.append(time.perf_counter())

    def mean_id(completion_ids, **_):
        return [sum(ids) / len(ids) / 100 for ids in completion_ids]

    keys = ("num_generations", "max_completion_length", "learning_rate", "max_steps")
    with tempfile.TemporaryDirectory() as output:
        config = trl.GRPOConfig(
            output,
            per_device_train_batch_size=job["global_batch_size"] * job["num_generations"],
            use_cpu=True,
            bf16=False,
            gradient_checkpointing=False,
            save_strategy="no",
            report_to="none",
            **{key: job[key] for key in keys},
        )
        rows = datasets.Dataset.from_list(read_rows(job["train_dataset_path"]))
        trl.GRPOTrainer(load(name), mean_id, config, rows, callbacks=[Clock()]).train()
    return (ends[-1] - ends[0]) / (len(ends) - 1)


def gguf(name, file):
    """The model in float32 for llama.cpp, to be timed only: it has no tokenizer.

    Gives the seconds in which all cores read its weights once.
    """
    import gguf

    model = load(name)
    config, writer = model.config, gguf.GGUFWriter(file, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for key, weight in model.named_parameters():
        writer.add_tensor(names.get_name(key, try_suffixes=(".weight",)), weight.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    weights = torch.cat([weight.detach().flatten() for weight in model.parameters()])
    times = []
    for _ in range(5):
        start = time.perf_counter()
        weights.sum()
        times.append(time.perf_counter() - start)
    return min(times)


if __name__ == "__main__":
    mode = {function.__name__: function for function in (greedy, decode, grpo, gguf)}[sys.argv[1]]
    print("\n" + json.dumps(mode(*sys.argv[2:])))
