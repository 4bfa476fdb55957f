"""The calls of runtime/text/library_tokenizer.cc, for tokenizers that the C++ readers lack."""

import os
import signal
from typing import Any

from lockstep_worker.serving import Refusal

# The command runs a process for each core.
os.environ["TOKENIZERS_PARALLELISM"] = "false"

import tokenizers

SECONDS_A_TEXT = 2
SECONDS_A_CHARACTER = 20e-6
TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")

tokenizer: Any
encode_options: dict[str, bool] = {}


def make_ready(definition: Any, splits_special: bool) -> Any:
    """From version 1 on, the library compiles a definition. Before, that itself encodes."""
    if hasattr(definition, "compile"):
        definition.truncation = definition.padding = None
        encode_options["encode_special_tokens"] = splits_special
        return definition.compile()
    definition.no_truncation()
    definition.no_padding()
    definition.encode_special_tokens = splits_special
    return definition


def load(file: str, added: list[dict[str, Any]], named: list[str], splits_special: bool) -> None:
    """`added` and `named` are tokens that the files beside tokenizer.json list."""
    global tokenizer
    try:
        definition = tokenizers.Tokenizer.from_file(file)
        tokenizer = make_ready(definition, splits_special)
    except Exception as error:  # The library raises nothing narrower.
        raise Refusal(f"the tokenizers library cannot read it either: {error}.") from None
    known = set(added_tokens().values())
    for token in added:
        if token["content"] not in known:
            flags = {flag: token[flag] for flag in TOKEN_FLAGS if flag in token}
            definition.add_tokens([tokenizers.AddedToken(token["content"], **flags)])
            known.add(token["content"])
    definition.add_special_tokens(
        [token for token in named if token not in known and find(token) is not None]
    )
    tokenizer = make_ready(definition, splits_special)


def added_tokens() -> dict[int, str]:
    by_id = getattr(tokenizer, "added_tokens", None)
    by_id = tokenizer.get_added_tokens_decoder() if by_id is None else by_id
    return {id: token.content for id, token in by_id.items()}


def describe() -> dict[str, Any]:
    """The added tokens by id, and the special tokens that go before and after a text."""
    own, whole = encode("a"), list(tokenizer.encode("a").ids)
    start = next((at for at in range(len(whole)) if whole[at : at + len(own)] == own), 0)
    return {
        "added": list(added_tokens().items()),
        "before": whole[:start],
        "after": whole[start + len(own) :],
    }


def encode(text: str) -> list[int]:
    # No handler could run during the library's call, so SIGPROF ends the process.
    signal.setitimer(signal.ITIMER_PROF, SECONDS_A_TEXT + SECONDS_A_CHARACTER * len(text))
    try:
        return list(tokenizer.encode(text, add_special_tokens=False, **encode_options).ids)
    except BaseException as error:  # A pattern past its limit panics, which is no Exception.
        raise Refusal(f"the tokenizer fails: {error}.\n  Correct the text.") from None
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def find(token: str) -> int | None:
    id: int | None = tokenizer.token_to_id(token)
    return id


def decode(ids: list[int]) -> str:
    """After another token, as decoders drop the space that starts a text."""
    lead = encode("a")
    text: str = tokenizer.decode([*lead, *ids], skip_special_tokens=False)
    return text[len(tokenizer.decode(lead)) :]


def decode_each(ids: list[int]) -> list[str]:
    return [decode([id]) for id in ids]
