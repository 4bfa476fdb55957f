"""Turns the cells of a CSV row into fields. A cell is text, unless its column holds lists."""

import ast
import collections
import itertools
import json
import re
import warnings
from typing import Any

from lockstep_worker.cells import MOST_KEYS, parse_cell
from lockstep_worker.serving import Refusal

LIST_FIELDS = {
    *("input_ids", "labels", "attention_mask", "completion_mask", "assistant_masks"),
    *("prompt_ids", "chosen_ids", "rejected_ids", "completion_ids"),
    *("messages", "conversations", "history", "tools", "sort", "chat_template_kwargs"),
}
TEXT_OR_MESSAGE_FIELDS = {"prompt", "completion", "chosen", "rejected"}
PADDLE_FIELDS = {"src", "tgt", "response"}
TEXT_FIELDS = {"text", "system", "instruction", "input", "output"}
USUAL_FIELDS = LIST_FIELDS | TEXT_OR_MESSAGE_FIELDS | PADDLE_FIELDS | TEXT_FIELDS

MESSAGE_START = re.compile(r"""\s*(\[\s*)?\{\s*["'](role|content|from|value)["']\s*:""")
TEXTS_START = re.compile(r"""\s*\[\s*(["']|\]\s*$)""")
PYTHON_TOKEN = re.compile(
    r"""["](?:[^"\\]++|\\.)*+"?|'(?:[^'\\]++|\\.)*+'?|[-+.\w]+|\S""", re.DOTALL
)


def excerpt(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 80 else text[:80] + "..."


def with_commas(text: str) -> str:
    """NumPy prints none between the items of a list, and Python would join two such strings."""
    tokens = PYTHON_TOKEN.findall(text)
    return "".join(
        f",{token}" if before not in "[{(,:" and token not in ")}],:" else token
        for before, token in itertools.pairwise(["[", *tokens])
    )


def parse_list(text: str) -> Any:
    """JSON, or the value as Python prints it, as pandas and `datasets` do. Raises ValueError."""
    try:
        return parse_cell(text)
    except ValueError as error:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return parse_cell(json.dumps(ast.literal_eval(with_commas(text))))
        except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
            raise error from None


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and any(
        keys <= value.keys()
        for keys in ({"role", "content"}, {"role", "tool_calls"}, {"from", "value"})
    )


def messages_or_text(text: str) -> Any:
    """A reply may well be JSON of some other kind, but a broken list of messages is no reply."""
    start = MESSAGE_START.match(text)
    try:
        value = parse_list(text) if start else None
    except ValueError:
        if start and start[1]:
            raise
        return text
    return value if all(map(is_message, value if isinstance(value, list) else [value])) else text


def value_of(field: str, text: str, has_turns: bool) -> Any:
    """None stands for a field that the row lacks. Raises ValueError."""
    if not text.strip() and (field in LIST_FIELDS or field == "system"):
        return None
    if field in LIST_FIELDS and text.lstrip().startswith(("[", "{")):
        return parse_list(text)
    if field in TEXT_OR_MESSAGE_FIELDS:
        return messages_or_text(text)
    if field in PADDLE_FIELDS and has_turns and TEXTS_START.match(text):
        return parse_list(text)
    return text


def spelled_as_known(names: list[str], known: dict[str, str]) -> list[str]:
    """Spreadsheets have "Prompt" for "prompt". A column that is spelled exactly wins."""
    wanted = {name.lower(): name for name in known if name not in names}
    return [name if name in known else wanted.get(name.lower(), name) for name in names]


class Header:
    """`fields` gives the usual field that a column stands for, if its name is not that."""

    def __init__(self, name: str, line: int, cells: list[str], fields: dict[str, str]) -> None:
        self.name = name
        self.line = line
        if len(cells) > MOST_KEYS:
            raise Refusal(f"{name}:{line}: has more than {MOST_KEYS} columns.\n  Remove some.")
        known = {field: field for field in USUAL_FIELDS} | fields
        self.columns = spelled_as_known([cell.strip() for cell in cells], known)
        self.fields = [known.get(column, "") for column in self.columns]
        for column, count in collections.Counter(self.columns).items():
            if column and count > 1:
                raise Refusal(
                    f"{name}:{line}: two columns are named {excerpt(column)}.\n"
                    "  Start the file with a row that gives each column a name of its own."
                )

    def check_shape(self, line: int, cells: list[str]) -> None:
        width = len(self.columns)
        if any(self.columns[len(cells) :]) or any(cells[width:]):
            raise Refusal(
                f"{self.name}:{line}: this row has {len(cells)} cells, but the header on line "
                f"{self.line} has {width}: {excerpt(self.columns)}.\n  Start the file with the "
                "columns' names, and put quotes around a cell that holds a separator or line break."
            )
        # pandas saves its index as a first column without a name.
        for index in range(1, min(width, len(cells))):
            if not self.columns[index] and cells[index].strip():
                raise Refusal(
                    f"{self.name}:{line}: {excerpt(cells[index])} is in column {index + 1}, which "
                    f"has no name in the header on line {self.line}: {excerpt(self.columns)}.\n"
                    "  Start the file with a row that names every column."
                )

    def row_of(self, line: int, cells: list[str]) -> dict[str, Any]:
        self.check_shape(line, cells)
        texts = dict(zip(self.fields, cells, strict=False))
        # The answer to a single question stays text, even if it is a list in JSON.
        has_turns = "sort" in texts or bool(TEXTS_START.match(texts.get("src", "")))
        row = {}
        for column, field, text in zip(self.columns, self.fields, cells, strict=False):
            try:
                value = value_of(field, text, has_turns) if column else text.strip() or None
            except ValueError as error:
                raise Refusal(
                    f"{self.name}:{line}: {column} is {excerpt(text)}, which is not valid JSON: "
                    f"{error}.\n  Write such cells with json.dumps(), or save the table as "
                    "Parquet or JSON Lines."
                ) from None
            if value is not None:
                row[column or "column 1"] = value
        return row
