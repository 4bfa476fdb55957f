#!/usr/bin/env python3
"""make_keys_case.py FOLDER: writes test/cases/other_tools_keys.jsonl, other trainers' defaults.

TRL and transformers must be installed. LLaMA-Factory and PaddleNLP need other versions of those,
so their wheels are unpacked into FOLDER, and their sources are only parsed.
"""

import ast
import dataclasses
import json
import sys
from pathlib import Path

import transformers
import trl

CASE = Path(__file__).parent.parent / "cases/other_tools_keys.jsonl"
SOURCES = {
    "llamafactory": [
        f"hparams/{name}_args.py"
        for name in ("data", "finetuning", "generating", "model", "training")
    ],
    "paddlenlp": [
        "trainer/training_args.py",
        "trainer/auto_training_args.py",
        *(f"trl/{name}_config.py" for name in ("model", "quant", "sft", "sftdata")),
    ],
}


def declared(kind):
    return {
        each.name: each.default_factory() if each.default is dataclasses.MISSING else each.default
        for each in dataclasses.fields(kind)
        if each.init
    }


def imported_classes():
    for kind in (transformers.TrainingArguments, trl.SFTConfig, trl.DPOConfig):
        yield kind.__name__, declared(kind)
        # What a saved config holds, once the class has filled in its blanks.
        yield f"{kind.__name__}.to_dict()", kind(use_cpu=True).to_dict()
    for kind in (trl.ModelConfig, trl.ScriptArguments, trl.DatasetMixtureConfig):
        yield kind.__name__, declared(kind)


def literal(node):
    """A default that is not a literal, such as a member of an enum, counts as left out."""
    try:
        return ast.literal_eval(node)
    except ValueError:
        return None


def parsed_classes(file):
    for kind in ast.parse(file.read_text()).body:
        keys = {}
        for line in kind.body if isinstance(kind, ast.ClassDef) else []:
            if isinstance(line, ast.AnnAssign) and isinstance(line.value, ast.Call):
                given = {each.arg: literal(each.value) for each in line.value.keywords}
                if given.get("init", True):
                    keys[line.target.id] = given.get("default")
        if keys:
            yield kind.name, keys


def main():
    lines = [("trl", *each) for each in imported_classes()]
    for tool, names in SOURCES.items():
        for name in names:
            lines += [(tool, *each) for each in parsed_classes(Path(sys.argv[1], tool, name))]
    with CASE.open("w") as out:
        for tool, name, keys in lines:
            print(json.dumps({"tool": tool, "class": name, "keys": keys}), file=out)
            print(f"{tool} {name}: {len(keys)} keys")


if __name__ == "__main__":
    main()
