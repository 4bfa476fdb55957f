#!/usr/bin/env python3
"""Compares Lockstep's ids and labels with transformers' under every chat template that TRL ships.

    check_templates.py build/test/dump_rows TOKENIZER [NAME ...]

TOKENIZER is a folder or a hub name. Each template's markers, such as <|im_end|>, are added to it.
Ids are held against apply_chat_template. Labels are held against its assistant mask where the
template marks replies, and pairs against TRL's rule. What transformers refuses must be refused.
"""

import argparse
import copy
import datetime
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path

import transformers

MARKER = re.compile(
    r"<[|｜][^<>'\"{}\n ]+[|｜]>|</?(?:think|tool_call)>|<\w+_of_\w+>|\[/?[A-Z_]{4,}\]"
)


def say(role, content, **more):
    return {"role": role, "content": content, **more}


SYSTEM = say("system", "Answer in a few words.")
FIRST = [say("user", "What is the capital of Peru?"), say("assistant", "Lima.")]
SECOND = [say("user", "Und von Österreich? <b>&</b>"), say("assistant", " Wien. \n")]
REASONED = [FIRST[0], say("assistant", "Lima.", reasoning_content="It lies on the coast.")]
INLINE = [FIRST[0], say("assistant", "<think>\nIt lies on the coast.\n</think>\n\nLima.")]
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "description": "Its <name>, as in Köln."}},
    "required": ["city"],
}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "weather", "description": "Looks it up.", "parameters": SCHEMA},
    }
]
CALL = {
    "type": "function",
    "id": "call00001",
    "function": {"name": "weather", "arguments": {"city": "Lima"}},
}
ASK = say("user", "Does it rain in Lima?")
ANSWER = [say("tool", "dry", name="weather", tool_call_id="call00001"), say("assistant", "No.")]
ROWS = [
    {"messages": FIRST},
    {"messages": [SYSTEM, *FIRST]},
    {"messages": [*FIRST, *SECOND]},
    {"messages": [SYSTEM, *FIRST, *SECOND, *FIRST]},
    {"messages": [*REASONED, *SECOND, *REASONED]},
    {"messages": [*INLINE, *INLINE]},
    {"messages": [SYSTEM, *FIRST], "tools": TOOLS},
    {"messages": [ASK, say("assistant", "", tool_calls=[CALL]), *ANSWER], "tools": TOOLS},
    {"messages": [SYSTEM, ASK, say("assistant", None, tool_calls=[CALL]), *ANSWER], "tools": TOOLS},
]


def as_pair(row):
    *prompt, chosen = row["messages"]
    rest = {"tools": row["tools"]} if "tools" in row else {}
    return {"prompt": prompt, "chosen": [chosen], "rejected": [say("assistant", "Hm.")], **rest}


def expected_example(tokenizer, row):
    marks = re.search(r"{%-?\s*generation\s*-?%}", tokenizer.chat_template) is not None
    found = tokenizer.apply_chat_template(
        row["messages"], tools=row.get("tools"), return_assistant_tokens_mask=marks
    )
    ids = found["input_ids"]
    if not marks:
        return {"input_ids": ids}
    mask = zip(ids, found["assistant_masks"], strict=True)
    return {"input_ids": ids, "labels": [id if is_reply else -100 for id, is_reply in mask]}


def expected_pair(tokenizer, row):
    def encode(messages, **options):
        return tokenizer.apply_chat_template(messages, tools=row.get("tools"), **options).input_ids

    chosen, rejected = (encode(row["prompt"] + row[key]) for key in ("chosen", "rejected"))
    starts = encode(row["prompt"], add_generation_prompt=True), chosen[:-1], rejected[:-1]
    length = len(list(takewhile(lambda ids: len(set(ids)) == 1, zip(*starts, strict=False))))
    return {
        "prompt_ids": chosen[:length],
        "chosen_ids": chosen[length:],
        "rejected_ids": rejected[length:],
    }


def dump(program, folder, task, rows):
    """None if the rows are refused."""
    data = folder / "rows.jsonl"
    data.write_text("".join(json.dumps(row) + "\n" for row in rows))
    options = ["--task", task, "--tokenizer", folder, "--date", str(datetime.date.today())]
    done = subprocess.run([program, data, *options], capture_output=True, text=True, check=False)
    lines = done.stdout.splitlines()
    return [*map(json.loads, lines)] if done.returncode == 0 and len(lines) == len(rows) else None


def verdicts(program, tokenizer, folder, task):
    rows, expect = (
        (ROWS, expected_example) if task == "sft" else (map(as_pair, ROWS), expected_pair)
    )
    taken = []
    for row in rows:
        try:
            taken.append((row, expect(tokenizer, row)))
        except Exception:
            is_refused = dump(program, folder, task, [row]) is None
            yield ("refused by both" if is_refused else "taken only by us"), row
    together = dump(program, folder, task, [row for row, _ in taken]) if taken else []
    for index, (row, expected) in enumerate(taken):
        ours = [together[index]] if together else dump(program, folder, task, [row])
        if ours is None:
            yield "DIFFERS: refused only by us", row
        elif any(ours[0][key] != value for key, value in expected.items()):
            yield "DIFFERS", row
        else:
            yield ("equal, with labels" if "labels" in expected else "equal"), row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dump_rows")
    parser.add_argument("tokenizer")
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    base = transformers.PreTrainedTokenizerFast.from_pretrained(arguments.tokenizer)
    files = sorted((Path(find_spec("trl").origin).parent / "chat_templates").glob("*.jinja"))
    files = [file for file in files if not arguments.names or file.stem in arguments.names]
    counts = Counter()
    differing = set()
    for file in files:
        tokenizer = copy.deepcopy(base)
        tokenizer.chat_template = file.read_text()
        tokenizer.add_tokens(sorted(set(MARKER.findall(tokenizer.chat_template))), True)
        with tempfile.TemporaryDirectory() as folder:
            tokenizer.save_pretrained(folder)
            for task in ("sft", "dpo"):
                for verdict, row in verdicts(arguments.dump_rows, tokenizer, Path(folder), task):
                    counts[f"{task}: {verdict}"] += 1
                    if verdict.startswith("DIFFERS"):
                        differing.add(file.stem)
                        print(file.stem, task, verdict, json.dumps(row)[:250], flush=True)
    for verdict, count in sorted(counts.items()):
        print(f"{count:6} {verdict}")
    print(f"{len(files) - len(differing)} of {len(files)} templates have no difference.")
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
