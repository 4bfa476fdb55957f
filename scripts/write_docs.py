#!/usr/bin/env python3
"""Rewrites the parts of the manual that come from the code: job keys, ops and passes."""

import argparse
import json
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
Record = dict[str, Any]

HEADING = """# Dialects and passes

`scripts/write_docs.py` writes this page from the TableGen files.
[Architecture](architecture.md#the-step-in-ir) explains the IR, and
[an example](../examples/passes/README.md) shows how to run one pass.
"""


def read_records(llvm: Path, file: str, kind: str) -> list[Record]:
    """The definitions of one TableGen class, in the order of the file."""
    command: list[str | Path] = [
        llvm / "bin/llvm-tblgen",
        "--dump-json",
        f"-I{llvm}/include",
        f"-I{ROOT}",
        ROOT / file,
    ]
    records = json.loads(subprocess.check_output(command))
    found: list[Record] = [records[name] for name in records["!instanceof"][kind]]
    for record in found:
        record["options"] = [records[option["def"]] for option in record.get("options", [])]
    return sorted(found, key=lambda record: int(record["!locs"][-1].rsplit(":", 1)[1]))


def entry(title: str, record: Record) -> str:
    summary = record["summary"].rstrip(".") + "."
    description = textwrap.dedent(record["description"]).strip()
    return f"\n**`{title}`**  \n{summary}\n" + (f"{description}\n" if description else "")


def describe_op(dialect: str, op: Record) -> str:
    arguments, results = (
        ", ".join(name for _, name in op[key]["args"]) for key in ("arguments", "results")
    )
    return entry(f"{dialect}.{op['opName']}({arguments})" + (results and f" → {results}"), op)


def describe_pass(record: Record) -> str:
    options = "".join(
        f"- `{each['argument']}`: {each['description']}\n" for each in record["options"]
    )
    return entry(f"--{record['argument']}", record) + options


def dialects_page(llvm: Path) -> str:
    text = HEADING + "\n## Passes\n"
    text += "".join(map(describe_pass, read_records(llvm, "passes/passes.td", "PassBase")))
    for dialect, folder in (("ls", "tensor"), ("dist", "sharding")):
        text += f"\n## The {folder} dialect\n"
        for op in read_records(llvm, f"dialects/{folder}/ops.td", "Op"):
            text += describe_op(dialect, op)
    return text


def jobs_page(lockstep: Path) -> str:
    written = (ROOT / "docs/jobs.md").read_text().split("| Key | Default")[0]
    return written + subprocess.check_output([lockstep, "keys"], text=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only fail if a page is out of date")
    parser.add_argument("--llvm", type=Path, default=Path("/usr/lib/llvm-22"))
    parser.add_argument("--lockstep", type=Path, default=ROOT / "build/bin/lockstep")
    options = parser.parse_args()
    pages = {"dialects.md": dialects_page(options.llvm), "jobs.md": jobs_page(options.lockstep)}
    for name, text in pages.items():
        page = ROOT / "docs" / name
        if not options.check:
            page.write_text(text)
        elif page.read_text() != text:
            sys.exit(f"docs/{name} is out of date. Run scripts/write_docs.py.")


if __name__ == "__main__":
    main()
