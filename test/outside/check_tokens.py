#!/usr/bin/env python3
"""Compares Lockstep's token ids with those of transformers, tokenizers or sentencepiece.

    check_tokens.py build/test/dump_rows TOKENIZER [DATA ...] [--without-prompts]

TOKENIZER is a hub name, a model folder, a tokenizer.json or a SentencePiece .model file. DATA is
plain text, or JSON Lines of single turns in PaddleNLP's or TRL's form. Awkward and random texts are
always checked too.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

Row = dict[str, Any]
Encoder = Callable[[str], list[int]]

AWKWARD_TEXTS = [
    "你好，世界！今天是二〇二四年十月一日。",
    "日本語のテキストと한국어, العربية, हिन्दी, ไทย",
    "👩‍👩‍👧‍👦 🇨🇳 😀😀 ❤️ text🙂text",
    "1234567890 3.14159 1,000,000 ½ ² Ⅷ ٣٤٥ x1y22z333 a  12",
    "a  b   c\t\td\n\n\ne \n f\r\n\r\ng    ",
    "   leading\u00a0no-break\u3000wide\u2028line\u180e\u180e x\u0085y\u200bz",
    "I'm sure IT'S they'Re we'll 'tis ''d",
    "e\u0301 \u00e9 A\u030a \u212b \u1112\u1161\u11ab",
    "nul\u0000 control\u0004\u001c\u007f last\U0010ffff",
    "def f(x):\n    return x ** 2  # squared\n\n\n",
    "x" + " " * 3000 + "y" + "\n" * 500,
    "ab" * 20000,
]


@dataclass
class Reference:
    encode: Encoder  # With the special tokens that start a text.
    end: int
    special_texts: list[str]


def sentencepiece_reference(path: str) -> Reference:
    import sentencepiece

    model = sentencepiece.SentencePieceProcessor(model_file=path)
    return Reference(lambda text: list(model.encode(text, add_bos=True)), model.eos_id(), [])


def tokenizers_reference(path: str) -> Reference:
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(path)
    end = "<|endoftext|>" if tokenizer.token_to_id("</s>") is None else "</s>"
    return Reference(
        lambda text: list(tokenizer.encode(text).ids), tokenizer.token_to_id(end), texts_around(end)
    )


def texts_around(end: str) -> list[str]:
    return [f"a{end}b {end} c{end}{end}", f"{end}a", f"x{end[:-1]}"]


def transformers_reference(name: str, as_written: bool) -> Reference:
    import transformers

    loader: Any = transformers.PreTrainedTokenizerFast if as_written else transformers.AutoTokenizer
    tokenizer = loader.from_pretrained(name)
    end = transformers.AutoTokenizer.from_pretrained(name).eos_token
    return Reference(
        lambda text: list(tokenizer.encode(text, verbose=False)),
        tokenizer.convert_tokens_to_ids(end),
        texts_around(end),
    )


def random_texts(count: int) -> list[str]:
    generator = random.Random(0)
    alphabet = sorted(set("".join(AWKWARD_TEXTS))) + list(" \n'1e") * 10
    return ["".join(generator.choices(alphabet, k=60)) + "." for _ in range(count)]


def texts_of(row: Row) -> list[str]:
    """The prompt, the chosen reply and the rejected one."""
    if "src" not in row:
        return [row["prompt"], row["chosen"], row["rejected"]]
    (source,) = [row["src"]] if isinstance(row["src"], str) else row["src"]
    replies = row["response"] if row["sort"][0] > row["sort"][1] else row["response"][::-1]
    return [text.strip() for text in [source, *replies]]


def row_of(prompt: str, reply: str) -> Row:
    return {"prompt": prompt, "chosen": reply, "rejected": " " + reply}


def read_rows(path: Path) -> list[Row]:
    """A plain text is checked line by line, and whole."""
    if path.suffix == ".txt":
        whole = path.read_bytes().decode("utf-8-sig")
        return [row_of(text, text) for text in [whole, *whole.splitlines()] if text.strip()]
    rows = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
    return [
        row_of(row["src"], row["tgt"]) if "src" in row and "response" not in row else row
        for row in rows
    ]


def choose_reference(arguments: argparse.Namespace) -> Reference:
    name = arguments.against or arguments.tokenizer
    if name.endswith(".model"):
        return sentencepiece_reference(name)
    if name.endswith(".json"):
        return tokenizers_reference(name)
    return transformers_reference(name, arguments.as_written)


def dump(arguments: argparse.Namespace, rows: list[Row]) -> list[Row]:
    if arguments.without_prompts:
        rows = [
            {"chosen": prompt + chosen, "rejected": prompt + rejected}
            for prompt, chosen, rejected in map(texts_of, rows)
        ]
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder) / "rows.jsonl"
        data.write_text("".join(json.dumps(row) + "\n" for row in rows))
        command = [arguments.dump_rows, str(data), "--tokenizer", arguments.tokenizer]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return [json.loads(line) for line in output.splitlines()]


def expected_pair(reference: Reference, row: Row, has_prompt: bool) -> Row:
    prompt, *replies = texts_of(row)
    wholes = [reference.encode(prompt + reply) for reply in replies]
    wholes = [ids if ids[-1] == reference.end else [*ids, reference.end] for ids in wholes]
    starts = [ids[:-1] for ids in wholes] + ([reference.encode(prompt)] if has_prompt else [])
    columns = takewhile(lambda ids: len(set(ids)) == 1, zip(*starts, strict=False))
    shared = [ids[0] for ids in columns]
    chosen, rejected = (ids[len(shared) :] for ids in wholes)
    return {"prompt_ids": shared, "chosen_ids": chosen, "rejected_ids": rejected}


def count_differences(expected: list[Row], dumped: list[Row]) -> int:
    differing = [pair for pair in zip(dumped, expected, strict=True) if pair[0] != pair[1]]
    for ours, theirs in differing[:5]:
        print(f"  ours   {str(ours)[:600]}\n  theirs {str(theirs)[:600]}")
    return len(differing)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dump_rows")
    parser.add_argument("tokenizer")
    parser.add_argument("data", nargs="*", type=Path)
    parser.add_argument("--against", help="give the reference this tokenizer instead")
    parser.add_argument("--without-prompts", action="store_true", help="join them to the replies")
    parser.add_argument(
        "--as-written",
        action="store_true",
        help="have transformers run tokenizer.json as it is, without its model class's changes",
    )
    arguments = parser.parse_args()
    reference = choose_reference(arguments)
    rows = [row for path in arguments.data for row in read_rows(path)]
    for text in AWKWARD_TEXTS + reference.special_texts + random_texts(2000):
        rows.append(row_of(text, text))
    pairs = [(row, expected_pair(reference, row, not arguments.without_prompts)) for row in rows]
    # A text so short that it leaves no prompt is refused.
    pairs = [(row, pair) for row, pair in pairs if len(pair["prompt_ids"]) > 1]
    dumped = dump(arguments, [row for row, _ in pairs])
    differences = count_differences([pair for _, pair in pairs], dumped)
    tokens = sum(len(ids) for row in dumped for ids in row.values())
    print(f"{arguments.tokenizer}: {differences} of {len(pairs)} pairs differ ({tokens} tokens)")
    return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main())
