#!/usr/bin/env python3
"""Holds sampling against transformers, TRL and llama.cpp, on SmolLM2-135M-Instruct in float32."""

import argparse
import json
import os
import random
import re
import statistics
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmark_job import LOCKSTEP, ROOT, run_measured

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REPLIES, PROMPT_TOKENS, REPLY_TOKENS = 16, 8, 64
# Model-written.
QUESTIONS = ["Explain {} to a child.", "Write a short poem about {}."]
SUBJECTS = ["the tides", "bread", "chess", "volcanoes", "a bicycle"]
SUBJECTS += ["prime numbers", "honey bees", "the violin", "glass", "sleep"]


@dataclass
class Bench:
    options: argparse.Namespace
    folder: Path

    def write(self, name: str, rows: Sequence[object]) -> str:
        (self.folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return str(self.folder / name)

    def questions(self) -> str:
        texts = [form.format(subject) for form in QUESTIONS for subject in SUBJECTS]
        rows = [{"prompt": [{"role": "user", "content": text}]} for text in texts]
        return self.write("questions.jsonl", rows)

    def peer(self, mode: str, file: object) -> Any:
        script = ROOT / "test/outside/sampling_peer.py"
        output, _ = run_measured([self.options.python, str(script), mode, MODEL, str(file)])
        return json.loads(output.splitlines()[-1])

    def generate(self, rows: str, *keys: str) -> tuple[int, float]:
        """Returns the tokens, and the seconds."""
        job = {"model_name_or_path": MODEL, "max_seq_len": 256, "max_new_tokens": REPLY_TOKENS}
        words = [self.write("job.json", [job]), "--rows", rows, "-o", str(self.folder / "out")]
        output, _ = run_measured([str(LOCKSTEP), "generate", *words, *keys])
        ((tokens, seconds),) = re.findall(r"with (\d+) tokens of replies, in ([\d.]+) s", output)
        return int(tokens), float(seconds)

    def greedy(self) -> None:
        tokens, _ = self.generate(self.questions(), "--temperature", "0")
        partings = self.peer("greedy", self.folder / "out")
        print(f"  {tokens} tokens. Partings, as prompt, token and gap in logits: {partings}")

    def llama_cpp(self, model: Path) -> float:
        sizes = ["-npp", PROMPT_TOKENS, "-ntg", REPLY_TOKENS, "-npl", REPLIES, "-c", 4096]
        command = [self.options.llama_cpp, "-m", model, *sizes, "--output-format", "jsonl"]
        output, _ = run_measured([*map(str, command), "-t", str(len(os.sched_getaffinity(0)))])
        return float(json.loads(output[output.index("{") : output.rindex("}") + 1])["t"])

    def decoding(self) -> None:
        """All times include the short prompts. Ours is scaled up if a reply stops early."""
        generator = random.Random(0)
        ids = [generator.sample(range(100, 40000), PROMPT_TOKENS) for _ in range(REPLIES)]
        rows = self.write("ids.jsonl", [{"prompt_ids": prompt} for prompt in ids])
        reading = self.peer("gguf", self.folder / "model.gguf")
        times: dict[str, list[float]] = {"Lockstep": [], "transformers": [], "llama.cpp": []}
        for _ in range(self.options.rounds):
            tokens, seconds = self.generate(rows)
            times["Lockstep"].append(seconds * REPLIES * REPLY_TOKENS / tokens)
            times["transformers"].append(self.peer("decode", rows))
            if self.options.llama_cpp:
                times["llama.cpp"].append(self.llama_cpp(self.folder / "model.gguf"))
        ours = statistics.median(times["Lockstep"])
        for name, own in filter(lambda item: item[1], times.items()):
            print(f"  {name}: {statistics.median(own):.2f} s, {statistics.median(own) / ours:.2f}x")
        print(
            f"  Reading the weights once a token takes {reading * REPLY_TOKENS / ours:.0%} of ours."
        )

    def grpo(self) -> None:
        job = {
            "task": "grpo",
            "model_name_or_path": MODEL,
            "train_dataset_path": self.questions(),
            "reward_funcs": [f"{ROOT}/test/cases/rewards.py:mean_id"],
            "global_batch_size": 2,
            "num_generations": 8,
            "max_prompt_len": 64,
            "max_completion_length": REPLY_TOKENS,
            "learning_rate": 1e-6,
            "max_steps": self.options.rounds + 1,
            "output_dir": str(self.folder / "run"),
        }
        file = self.write("grpo.json", [job])
        run_measured([str(LOCKSTEP), "train", file])
        lines = (self.folder / "run/metrics.jsonl").read_text().splitlines()
        ours = statistics.mean(json.loads(line)["step_seconds"] for line in lines[1:])
        theirs = self.peer("grpo", file)
        print(f"  Lockstep: {ours:.2f} s a step. TRL: {theirs:.2f} s, {theirs / ours:.2f}x")


def main() -> None:
    measures = ["greedy", "decoding", "grpo"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="with torch, transformers, trl and gguf")
    parser.add_argument("--llama-cpp", help="the program llama-batched-bench")
    parser.add_argument("--measures", nargs="+", choices=measures, default=measures)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.measures:
            print(name, flush=True)
            getattr(Bench(options, Path(scratch)), name)()


if __name__ == "__main__":
    main()
