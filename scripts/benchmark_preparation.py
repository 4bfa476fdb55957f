#!/usr/bin/env python3
"""Times the preparation of chat rows for SFT, beside TRL's on the same cores.

PAIRS is JSON Lines in PaddleNLP's form, whose texts are drawn into conversations of one to three
turns. TRL is run if this Python has it. Exits with 1 if Lockstep is the slower.
"""

import argparse
import json
import os
import random
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

from benchmark_job import LOCKSTEP, run_measured


def write_rows(pairs: Path, megabytes: int, file: Path) -> None:
    sources = [json.loads(line) for line in pairs.read_text().splitlines()]
    generator = random.Random(0)
    with file.open("w") as rows:
        while rows.tell() < megabytes * 10**6:
            messages = []
            for source in generator.sample(sources, generator.randint(1, 3)):
                messages.append({"role": "user", "content": source["src"][0]})
                messages.append({"role": "assistant", "content": source["response"][0]})
            rows.write(json.dumps({"messages": messages}) + "\n")


def time_lockstep(model: str, file: Path, title: str) -> float:
    job = file.with_name("job.json")
    job.write_text(json.dumps({"model_name_or_path": model, "dataset_name": str(file)}))
    start = time.monotonic()
    _, peak = run_measured([str(LOCKSTEP), "prepare", str(job)])
    seconds = time.monotonic() - start
    print(f"{title:28} {seconds:7.2f} s  {peak / 2**20:6.0f} MiB in its largest process")
    return seconds


def time_trl(model: str, file: Path) -> float:
    """Its trainer prepares the data when it is made. Loading the model is not counted."""
    import datasets
    import transformers
    import trl

    loaded = transformers.AutoModelForCausalLM.from_pretrained(model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    config = trl.SFTConfig(
        output_dir=str(file.parent),
        assistant_only_loss=True,
        max_length=2048,
        dataset_num_proc=len(os.sched_getaffinity(0)),
        use_cpu=True,
        bf16=False,
    )
    make_trainer = trl.SFTTrainer
    start = time.monotonic()
    rows = datasets.Dataset.from_json(str(file), cache_dir=str(file.parent))
    make_trainer(loaded, args=config, train_dataset=rows, processing_class=tokenizer)
    return time.monotonic() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("pairs", type=Path)
    parser.add_argument("--megabytes", type=int, default=100)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LOCKSTEP_CACHE"] = folder
        file = Path(folder) / "rows.jsonl"
        for megabytes in (max(arguments.megabytes // 10, 1), arguments.megabytes):
            write_rows(arguments.pairs, megabytes, file)
            ours = time_lockstep(arguments.model, file, f"Lockstep, {megabytes} MB")
        time_lockstep(arguments.model, file, "Lockstep, second start")
        if find_spec("trl") is None:
            return 0
        theirs = time_trl(arguments.model, file)
    print(f"{'TRL':28} {theirs:7.2f} s, {theirs / ours:.1f} times as long")
    return 0 if ours <= theirs else 1


if __name__ == "__main__":
    sys.exit(main())
