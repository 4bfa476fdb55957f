#!/usr/bin/env python3
"""Compares Lockstep's token ids with those of transformers, tokenizers or sentencepiece.

    check_tokens.py build/test/dump_rows TOKENIZER [DATA ...] [--chat-template chatml]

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
    prompt: Encoder
    reply: Encoder
    special_texts: list[str]


def sentencepiece_reference(path: str, chatglm: bool) -> Reference:
    import sentencepiece

    model = sentencepiece.SentencePieceProcessor(model_file=path)

    def prompt(text: str) -> list[int]:
        if not chatglm:
            return list(model.encode(text, add_bos=True))
        system, question, answer, _ = (turn["content"] for turn in conversation(text))
        rounds = f"[Round 1]\n\n问：{system}\n\n{question}\n\n答：{answer}\n\n"
        rounds += f"[Round 2]\n\n问：{text}\n\n答："
        return [len(model) + 1, len(model) + 3, *model.encode(rounds)]

    return Reference(
        prompt=prompt,
        reply=lambda text: list(model.encode(text, add_eos=True)),
        special_texts=[],
    )


def tokenizers_reference(path: str) -> Reference:
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(path)
    end = "<|endoftext|>" if tokenizer.token_to_id("</s>") is None else "</s>"
    end_id = tokenizer.token_to_id(end)
    return Reference(
        prompt=lambda text: list(tokenizer.encode(text).ids),
        reply=lambda text: [*tokenizer.encode(text, add_special_tokens=False).ids, end_id],
        special_texts=texts_around(end),
    )


def texts_around(end: str) -> list[str]:
    return [f"a{end}b {end} c{end}{end}", f"{end}a", f"x{end[:-1]}"]


def transformers_reference(name: str, chat: bool, as_written: bool) -> Reference:
    import transformers

    loader: Any = transformers.PreTrainedTokenizerFast if as_written else transformers.AutoTokenizer
    tokenizer = loader.from_pretrained(name)
    end = transformers.AutoTokenizer.from_pretrained(name).eos_token

    def plain(text: str) -> list[int]:
        return list(tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def prompt(text: str) -> list[int]:
        if not chat:
            return list(tokenizer.encode(text, verbose=False))
        turns = conversation(text)
        return plain(
            tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
        )

    return Reference(
        prompt=prompt,
        reply=lambda text: [*plain(text), tokenizer.convert_tokens_to_ids(end)],
        special_texts=texts_around(end),
    )


def conversation(text: str) -> list[Row]:
    """Has a system message, because some models' templates add their own if there is none."""
    roles = ["system", "user", "assistant"]
    turns = [{"role": role, "content": f"Words of the {role}."} for role in roles]
    return [*turns, {"role": "user", "content": text}]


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
        return sentencepiece_reference(name, arguments.chat_template == "chatglm2")
    if name.endswith(".json"):
        return tokenizers_reference(name)
    return transformers_reference(name, bool(arguments.chat_template), arguments.as_written)


def dump(arguments: argparse.Namespace, rows: list[Row]) -> list[Row]:
    if arguments.chat_template:
        rows = [
            {"prompt": conversation(prompt), "chosen": chosen, "rejected": rejected}
            for prompt, chosen, rejected in map(texts_of, rows)
        ]
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder) / "rows.jsonl"
        data.write_text("".join(json.dumps(row) + "\n" for row in rows))
        command = [arguments.dump_rows, str(data), "--tokenizer", arguments.tokenizer]
        command += ["--chat_template", arguments.chat_template]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return [json.loads(line) for line in output.splitlines()]


def count_differences(reference: Reference, rows: list[Row], dumped: list[Row]) -> int:
    fields = {
        "prompt_ids": reference.prompt,
        "chosen_ids": reference.reply,
        "rejected_ids": reference.reply,
    }
    differences = 0
    for row, ours in zip(rows, dumped, strict=True):
        for (field, encode), text in zip(fields.items(), texts_of(row), strict=True):
            if ours[field] != (expected := encode(text)):
                differences += 1
                if differences <= 5:
                    print(f"{field} of {text[:80]!r}")
                    print(f"  ours   {ours[field][:60]}\n  theirs {expected[:60]}")
    return differences


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dump_rows")
    parser.add_argument("tokenizer")
    parser.add_argument("data", nargs="*", type=Path)
    parser.add_argument("--against", help="give the reference this tokenizer instead")
    parser.add_argument("--chat-template", default="", help="compare with the model's own template")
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
    dumped = dump(arguments, rows)
    differences = count_differences(reference, rows, dumped)
    tokens = sum(len(ids) for row in dumped for ids in row.values())
    print(f"{arguments.tokenizer}: {differences} of {3 * len(rows)} texts differ ({tokens} tokens)")
    return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main())
