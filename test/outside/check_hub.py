#!/usr/bin/env python3
"""Holds Lockstep against huggingface_hub on a local mock of the hub, under each kind of fault.

    check_hub.py build/bin/lockstep

Both fetch one model into caches of their own. They must end alike and leave the same files. Each
must then be able to use the other's cache. Exits with 1 if anything differs.
Needs: huggingface_hub.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from unittest import mock

import huggingface_hub
from mock_hub import LARGE_FILE, Fault, MockHub, Reply, Request

CASES = Path(__file__).resolve().parent.parent / "cases"
NAME = "owner/model"
# In the order in which Lockstep needs them.
FILES = {
    "config.json": (CASES / "gpt2/config.json").read_bytes(),
    LARGE_FILE: (CASES / "gpt2" / LARGE_FILE).read_bytes(),
    "tokenizer.json": (CASES / "text/bpe/tokenizer.json").read_bytes(),
    "tokenizer_config.json": (CASES / "text/bpe/tokenizer_config.json").read_bytes(),
    "generation_config.json": b'{"top_k": 3}',
}
ALWAYS = 1000
HUB = MockHub(FILES)


@dataclass
class Case:
    name: str
    fault: Fault | None = None
    succeeds: bool = True
    # Where Lockstep is meant to end otherwise than huggingface_hub.
    difference: str = ""
    revision: str = "main"
    variables: dict[str, str] = field(default_factory=dict)


def at(place: str, times: int, fault: Fault | Reply) -> Fault:
    """Spoils the first requests for the large file: "HEAD" at the hub, or "GET" at storage."""

    def answer(request: Request, sound: Reply) -> Reply:
        is_there = request.method == place and request.is_at_storage == (place == "GET")
        if request.file != LARGE_FILE or not is_there or request.earlier >= times:
            return sound
        return fault if isinstance(fault, Reply) else fault(request, sound)

    return answer


def busy(code: int) -> Reply:
    return Reply(code, {"Retry-After": "0"})


def limited(request: Request, sound: Reply) -> Reply:
    """Turns away a client that does not wait for the two seconds that the limit names."""
    if request.earlier == 0:
        return Reply(429, {"RateLimit": '"resolvers";r=0;t=2'})
    first = next(one for one in HUB.requests if one.is_at_storage and one.method == "GET")
    return sound if request.time - first.time >= 2 else Reply(403)


def cut(_request: Request, sound: Reply) -> Reply:
    return replace(sound, bytes_sent=len(sound.body) // 2)


def cut_without_ranges(request: Request, _sound: Reply) -> Reply:
    return Reply(body=FILES[LARGE_FILE], bytes_sent=1000 if request.earlier == 0 else None)


def signed_for_get(request: Request, sound: Reply) -> Reply:
    return Reply(403) if request.is_at_storage and request.method == "HEAD" else sound


def lost_in_storage(request: Request, sound: Reply) -> Reply:
    return Reply(404) if request.is_at_storage else sound


def other_bytes(_request: Request, sound: Reply) -> Reply:
    return replace(sound, body=sound.body[:-4] + b"\0\0\0\0")


def refuses_tokens(request: Request, sound: Reply) -> Reply:
    return Reply(401) if request.has_token else sound


def wants_token_at_the_hub_alone(request: Request, sound: Reply) -> Reply:
    return Reply(401) if request.has_token == request.is_at_storage else sound


RENAMED = Reply(307, {"Location": f"/new/name/resolve/main/{LARGE_FILE}"})
TOKEN = {"HF_TOKEN": "made_up"}
ALL_CASES = [
    Case("no fault"),
    Case("one 429 on HEAD", at("HEAD", 1, busy(429))),
    Case("six 429s on HEAD", at("HEAD", 6, busy(429))),
    Case("five 429s on GET", at("GET", 5, busy(429))),
    Case("a 429 with RateLimit", at("GET", ALWAYS, limited)),
    Case("429 for ever", at("HEAD", ALWAYS, busy(429)), succeeds=False),
    *[Case(f"{code} on HEAD", at("HEAD", 2, busy(code))) for code in (500, 502, 503, 504)],
    Case("503 on GET", at("GET", 1, busy(503)), difference="it tries storage again"),
    Case("503 for ever", at("GET", ALWAYS, busy(503)), succeeds=False),
    Case("no reply to HEAD", at("HEAD", 2, Reply(None))),
    Case("no reply to GET", at("GET", 2, Reply(None))),
    Case("a download cut three times", at("GET", 3, cut)),
    Case("a cut, and no ranges", at("GET", ALWAYS, cut_without_ranges)),
    Case("a redirect signed for GET", signed_for_get),
    Case("a renamed model", at("HEAD", 1, RENAMED)),
    Case("404 from storage", lost_in_storage, succeeds=False),
    Case("too few bytes", at("GET", ALWAYS, Reply(body=b"short")), succeeds=False),
    Case("a wrong hash", at("GET", 1, other_bytes), False, difference="it checks the hash"),
    Case("a token", wants_token_at_the_hub_alone, variables=TOKEN),
    Case(
        "no implicit token",
        refuses_tokens,
        variables=TOKEN | {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"},
    ),
    Case("a revision", revision="v2"),
]


def start_lockstep(cache: Path, case: Case, offline: bool = False) -> subprocess.Popen[str]:
    command = [sys.argv[1], "train", str(CASES / "gpt2_sft.json"), "--model_name_or_path", NAME]
    command += ["--max_steps=1", "--threads=1", "--overwrite_output_dir"]
    command += [f"--output_dir={cache}-output"]
    command += [] if case.revision == "main" else ["--model_revision", case.revision]
    variables = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    variables |= {"HF_HOME": f"{cache}-home", "HF_HUB_CACHE": str(cache), "HF_ENDPOINT": HUB.url}
    variables |= {"HF_HUB_OFFLINE": str(int(offline)), **case.variables}
    return subprocess.Popen(
        command, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, text=True
    )


def skip(seconds: float) -> None:
    HUB.skipped_seconds += seconds


def fetch_with_library(cache: Path, case: Case, offline: bool = False) -> dict[str, bytes] | None:
    is_withheld = "HF_HUB_DISABLE_IMPLICIT_TOKEN" in case.variables
    settings = {"HF_HUB_DISABLE_IMPLICIT_TOKEN": is_withheld or not case.variables}
    options = {"revision": case.revision, "endpoint": HUB.url, "local_files_only": offline}
    with (
        mock.patch("time.sleep", skip),
        mock.patch.dict(os.environ, case.variables),
        mock.patch.multiple(huggingface_hub.constants, **settings),
    ):
        try:
            return {
                file: Path(
                    huggingface_hub.hf_hub_download(NAME, file, cache_dir=cache, **options)
                ).read_bytes()
                for file in FILES
            }
        except (OSError, huggingface_hub.errors.EntryNotFoundError):
            return None


def tree_of(cache: Path) -> dict[str, bytes | Path]:
    """Without the marks of absent files, as Lockstep asks for more files than these."""
    return {
        str(path.relative_to(cache)): path.readlink() if path.is_symlink() else path.read_bytes()
        for path in cache.glob("models--*/**/*")
        if not path.is_dir() and ".no_exist" not in path.parts
    }


def faults_in(cache: Path, case: Case, is_whole: bool) -> Iterator[str]:
    """What huggingface_hub finds wrong with a cache of Lockstep's, once the hub is sound."""
    HUB.start(None)
    if any(path.name in FILES for path in cache.glob("*/.no_exist/*/*")):
        yield "a file that exists is marked as absent"
    if cache.exists() and huggingface_hub.scan_cache_dir(cache).warnings:
        yield "scan_cache_dir warns"
    if fetch_with_library(cache, case, offline=is_whole) != FILES:
        yield "huggingface_hub cannot use the cache"


def compare(case: Case, folder: Path) -> Iterator[str]:
    ours, theirs = folder / "ours", folder / "theirs"
    HUB.start(case.fault)
    they_succeed = fetch_with_library(theirs, case) is not None
    if they_succeed != (case.succeeds != bool(case.difference)):
        yield f"huggingface_hub {'succeeds' if they_succeed else 'fails'}"
    HUB.start(case.fault)
    status = start_lockstep(ours, case).wait()
    if status != (0 if case.succeeds else 2):
        yield f"Lockstep exits with {status}"
    if not case.difference and tree_of(ours) != tree_of(theirs):
        yield "the caches differ"
    yield from faults_in(ours, case, is_whole=status == 0)
    if start_lockstep(theirs, case, offline=they_succeed).wait() != 0:
        yield "Lockstep cannot use the cache of huggingface_hub"


def interrupt(cache: Path) -> Iterator[str]:
    """After Ctrl-C, the next run ends the download and leaves nothing of the first."""
    case = Case("")
    HUB.start(at("GET", 1, lambda request, sound: replace(cut(request, sound), stall=5)))
    process = start_lockstep(cache, case)
    while process.poll() is None and not any(
        one.is_at_storage and one.method == "GET" for one in HUB.requests
    ):
        time.sleep(0.05)
    time.sleep(0.5)
    process.send_signal(signal.SIGINT)
    if process.wait() == 0:
        yield "Ctrl-C does not stop it"
    if start_lockstep(cache, case).wait() != 0:
        yield "the next run fails"
    if len(list(cache.glob("*/blobs/*"))) != len(FILES):
        yield "a part of a blob is left"
    yield from faults_in(cache, case, is_whole=True)


def report(name: str, problems: Iterator[str], difference: str = "") -> bool:
    found = "; ".join(problems)
    verdict = f"differs as meant: {difference}" if difference else "the same"
    print(f"{name:28} {'WRONG: ' + found if found else verdict}", flush=True)
    return not found


def main() -> int:
    os.environ["no_proxy"] = "127.0.0.1,localhost"
    huggingface_hub.logging.set_verbosity_error()
    huggingface_hub.utils.disable_progress_bars()
    # Either would make requests of its own, which are not to the mock.
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    huggingface_hub.constants.HF_HUB_DISABLE_XET = True
    with tempfile.TemporaryDirectory() as name:
        results = [
            report(case.name, compare(case, Path(name) / str(index)), case.difference)
            for index, case in enumerate(ALL_CASES)
        ]
        results.append(report("Ctrl-C", interrupt(Path(name) / "interrupted")))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
