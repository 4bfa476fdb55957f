#!/usr/bin/env python3
"""Counts the instructions that each GPU kernel issues for each matrix instruction in its main loop.

A main loop is an innermost loop with HGMMA (wgmma) or HMMA (mma.sync). The count follows its usual
path: it takes each branch that skips no matrix instruction, as those lead past masks, caps and
dropout, and it takes no barrier to need a second try. The reference attention kernels load behind
such branches too, so their counts are too low. It needs cuobjdump and nvdisasm on the PATH, which
pip has as nvidia-cuda-cuobjdump and nvidia-cuda-nvdisasm.
"""

import argparse
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass

INSTRUCTION = re.compile(r"^\s+/\*([0-9a-f]{4,})\*/\s+(.*?)\s*;", re.MULTILINE)
MATRIX = re.compile(r"\bHG?MMA\.\w+")
BRANCH = re.compile(r"\bBRA\b.*0x([0-9a-f]+)$")
INSTRUCTION_BYTES = 16


@dataclass(frozen=True)
class Loop:
    first: int
    last: int


def output_of(command: list[str], text: str | None = None) -> str:
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def kernels_in(file: str, chip: str) -> Iterator[tuple[str, list[str]]]:
    listing = output_of(["cuobjdump", "-sass", "-arch", chip, file])
    for part in listing.split("Function : ")[1:]:
        name = output_of(["c++filt"], part.split()[0])
        name = re.sub(r"\w+::|\(anonymous namespace\)::", "", name)
        if block := re.search(r"run_block<(.*?) ?>\(\w+Block", name):
            yield block[1], [text for _, text in INSTRUCTION.findall(part)]


def target_of(instruction: str) -> int | None:
    branch = BRANCH.search(instruction)
    return int(branch[1], 16) // INSTRUCTION_BYTES if branch else None


def has_matrix(code: list[str]) -> bool:
    return any(MATRIX.search(instruction) for instruction in code)


def main_loops(code: list[str]) -> list[Loop]:
    # A barrier's retry lies after the kernel's end, and jumps back into it.
    end = max(index for index, instruction in enumerate(code) if "EXIT" in instruction)
    loops = [
        Loop(target, index)
        for index, instruction in enumerate(code[:end])
        if (target := target_of(instruction)) is not None
        and target < index
        and has_matrix(code[target:index])
    ]
    return [
        loop
        for loop in loops
        if not any(loop.first <= each.first and each.last < loop.last for each in loops)
    ]


def usual_path(code: list[str], loop: Loop) -> list[str]:
    path = []
    index = loop.first
    while index <= loop.last:
        path.append(code[index])
        target = target_of(code[index])
        if target is not None and index < target <= loop.last:
            index = index + 1 if has_matrix(code[index:target]) else target
        else:
            index += 1
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="such as build/lib/liblockstep_cuda.so")
    parser.add_argument("--chip", default="sm_90a", choices=["sm_80", "sm_90", "sm_90a"])
    arguments = parser.parse_args()
    for name, code in kernels_in(arguments.file, arguments.chip):
        for loop in main_loops(code):
            path = usual_path(code, loop)
            matrix = [found[0] for text in path if (found := MATRIX.search(text))]
            print(
                f"{len(path):5} instructions for {len(matrix):3} {'+'.join(sorted(set(matrix)))}:"
                f" {len(path) / len(matrix):5.1f} each, in {name}"
            )


if __name__ == "__main__":
    main()
