"""Runs a training job, and reads what it has left."""

import contextlib
import json
import random
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from check.context import Command, Context
from check.plans import Model
from check.processes import Finished, json_lines


def text_of(file: Path) -> str:
    return file.read_text() if file.exists() else ""


def json_of(file: Path) -> dict[str, Any]:
    """Nothing until the file is whole."""
    with contextlib.suppress(ValueError):
        return dict(json.loads(text_of(file)))
    return {}


@dataclass(frozen=True)
class Run:
    name: str
    folder: Path
    finished: Finished

    @property
    def metrics(self) -> list[dict[str, Any]]:
        return json_lines(text_of(self.folder / "metrics.jsonl"))

    @property
    def summary(self) -> dict[str, Any]:
        return json_of(self.folder / "summary.json")


def plan_command(context: Context, plan: str) -> Command:
    bundle = context.settings.bundle
    return [bundle / "bin/lockstep-run", bundle / "plans" / plan]


def case_keys(context: Context, steps: int) -> Command:
    """For the small DPO case, whose curve PyTorch has drawn over 12 steps."""
    cases = context.settings.bundle / "cases"
    files = ["--model_name_or_path", cases / "llama", "--train_dataset_path", cases / "pairs.jsonl"]
    return [*map(str, files), "--max_steps", steps, "--decay_steps", 12]


def write_pairs(file: Path, model: Model, is_ragged: bool) -> None:
    """Half of a row is the prompt. No pair comes twice, so the reference model always runs."""
    generator = random.Random(0)
    quarter = model.tokens // 4
    lengths = {"prompt_ids": 2 * quarter + 1, "chosen_ids": quarter, "rejected_ids": quarter}
    with file.open("w") as sink:
        for _ in range(model.rows * model.steps):
            share = generator.uniform(0.5, 1) if is_ragged else 1
            pair = {
                key: generator.choices(range(model.vocabulary), k=int(share * length))
                for key, length in lengths.items()
            }
            print(json.dumps(pair), file=sink)


def write_corpus(prefix: Path, model: Model) -> None:
    """One document, in Megatron's format."""
    count = model.rows * model.steps * model.tokens + 1
    tokens = random.Random(0).choices(range(model.vocabulary), k=count)
    prefix.with_suffix(".bin").write_bytes(struct.pack(f"<{count}i", *tokens))
    signed_32_bits = 4
    header = struct.pack("<9sQBQQ", b"MMIDIDX", 1, signed_32_bits, 1, 2)
    prefix.with_suffix(".idx").write_bytes(header + struct.pack("<iqqq", count, 0, 0, 1))


def write_prompts(file: Path, model: Model) -> None:
    generator = random.Random(0)
    rows = [generator.choices(range(model.vocabulary), k=model.tokens // 16) for _ in range(2)]
    file.write_text("".join(json.dumps({"prompt_ids": ids}) + "\n" for ids in rows))


def model_keys(context: Context, model: Model, task: str, is_ragged: bool = False) -> Command:
    """Writes random data for the model, and returns the keys that name both."""
    data = context.folder / f"{task}-data"
    if task == "dpo":
        write_pairs(data, model, is_ragged)
    elif task == "grpo":
        write_prompts(data, model)
    else:
        write_corpus(data, model)
    return [
        *("--model_name_or_path", str(context.settings.bundle / "models" / model.name)),
        *("--input_dir" if task == "pretrain" else "--train_dataset_path", str(data)),
        *("--learning_rate", 1e-6, "--min_learning_rate", 0, "--warmup_steps", 0),
    ]


def train(
    context: Context,
    name: str,
    command: Command,
    limit: float,
    environment: Mapping[str, str] | None = None,
    last_step: int | None = None,
    last_file: str | None = None,
) -> Run:
    """Ends the job early, before it hashes and saves its state, at `last_step` or `last_file`."""
    folder = context.folder / name

    def has_enough() -> bool:
        if last_step is not None:
            return text_of(folder / "metrics.jsonl").count("\n") >= last_step
        return last_file is not None and bool(json_of(folder / last_file))

    device = [] if "--device" in command else ["--device", "cuda"]
    keys = [*device, "--ddp_timeout", "30", "--output_dir", str(folder)]
    finished = context.run(name, [*command, *keys], environment, limit, has_enough)
    (folder / "model.safetensors").unlink(missing_ok=True)
    # A kernel that fails its check at start-up gives way with a warning, and the job goes on.
    for line in finished.output.splitlines():
        if line.startswith("warning:"):
            context.check(name, False, line)
    context.require(name, finished)
    return Run(name, folder, finished)
