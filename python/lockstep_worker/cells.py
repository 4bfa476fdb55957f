"""What the readers of tables share: the form of their answer, and cells that hold JSON."""

import json
from typing import Any, NotRequired, TypedDict

# As in runtime/io/records.cc.
MOST_KEYS = 10_000


class Batch(TypedDict):
    rows: list[dict[str, Any]]
    lines: list[int]  # For each row, its line in CSV and else its number. Both start from 1.
    share: NotRequired[float]  # Of the file so far.


def checked_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(pairs) > MOST_KEYS:
        raise ValueError(f"an object has more than {MOST_KEYS} keys")
    return dict(pairs)


def parse_cell(text: str) -> Any:
    """A cell of JSON, with null for NaN as in a JSON file. Raises ValueError."""
    try:
        value = json.loads(text, parse_constant=lambda _: None, object_pairs_hook=checked_object)
        # Half a surrogate pair, or 1e999, is read by Python but cannot be passed on.
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    return value
