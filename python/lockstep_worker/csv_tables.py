"""Cuts CSV text into rows as it arrives.

Python's reader is used and not pyarrow's, which knows no lines, and lets a quote that is never
closed swallow the rest of the file.
"""

import csv
import io
import re
from collections.abc import Iterator

from lockstep_worker.cells import Batch
from lockstep_worker.csv_cells import Header
from lockstep_worker.serving import Refusal

# As kLongestRowBytes in runtime/io/text_stream.h.
LONGEST_ROW = 64 << 20
# A spreadsheet may save all of its 2^20 rows.
MOST_EMPTY_ROWS = 1 << 20
MOST_EMPTY_CHARACTERS = 32 << 20
# As FillerLimit in runtime/io/text_stream.h.
FILLER_FOR_CONTENT = 64
SEPARATORS = ",\t;|"
# Decoded text never has it.
MARK = "\0"


class Unfinished(Exception):
    """The text so far ends here, perhaps within a row."""


class Dialect:
    """How the rows are written, which the file's first line shows."""

    def __init__(self, first_line: str, name: str) -> None:
        hint = re.fullmatch(r'"?sep=([^"\s]|\t)"?\s*', first_line)
        unquoted = re.sub(r'"[^"]*"', "x", first_line).strip("\r\n")
        usual = "\t" if name.lower().endswith((".tsv", ".tsv.gz")) else ","
        self.is_hinted = hint is not None
        self.separator = hint[1] if hint else max(usual + SEPARATORS, key=unquoted.count)
        self.is_padded = self.separator + " " in unquoted
        self.wider_padding = re.compile(re.escape(self.separator) + ' (?= +[^" ])')
        # Whatever changed the ends of the rows changed those within cells as well.
        self.has_foreign_ends = "\r" in first_line

    def lines_for_reader(self, lines: list[str], is_last: bool) -> Iterator[str]:
        for line in lines:
            if self.is_padded:
                # The reader would skip all spaces, but a reply may start with one of its own.
                line = self.wider_padding.sub(lambda found: found[0] + MARK, line)
            yield line.rstrip("\r\n") + "\n" if self.has_foreign_ends else line
        if not is_last:
            raise Unfinished

    def split(self, lines: list[str], is_last: bool) -> Iterator[tuple[list[str], int]]:
        """The cells of each row, and the count of lines up to its end."""
        csv.field_size_limit(2 * LONGEST_ROW)
        reader = csv.reader(
            self.lines_for_reader(lines, is_last),
            delimiter=self.separator,
            skipinitialspace=self.is_padded,
            strict=True,
        )
        try:
            for cells in reader:
                if self.is_padded:
                    cells = [cell.replace(MARK, "") for cell in cells]
                yield cells, reader.line_num
        except Unfinished:
            return


class CsvTable:
    def __init__(self, name: str, fields: dict[str, str]) -> None:
        self.name = name
        self.fields = fields
        self.dialect: Dialect | None = None
        self.header: Header | None = None
        self.pieces: list[str] = []  # The text that no row has taken yet.
        self.line = 1  # Where that starts.
        self.awaited = 0  # Characters to come before it is worth another look.
        self.empty_rows = 0
        self.empty_characters = 0

    def add(self, text: str) -> Batch:
        """The rows that `text` completes. An empty text ends the file."""
        batch: Batch = {"rows": [], "lines": []}
        self.pieces.append(text)
        self.awaited -= len(text)
        if text and self.awaited > 0:
            return batch
        lines = io.StringIO("".join(self.pieces), newline="").readlines()
        first = self.line
        # The last line may go on, if only by the second half of its end.
        self.take_rows(lines[:-1] if text else lines, not text, batch)
        self.pieces = lines[self.line - first :]
        left = sum(map(len, self.pieces))
        if left > LONGEST_ROW:
            raise Refusal(
                f"{self.name}:{self.line}: the row that starts here is longer than "
                f"{LONGEST_ROW >> 20} MiB.\n  Close its quotes, or split the row."
            )
        # A long row is read anew only when it has doubled.
        self.awaited = min(left, LONGEST_ROW + 1 - left)
        return batch

    def find_dialect(self, lines: list[str]) -> None:
        for line in lines:
            if line.strip():
                self.dialect = Dialect(line, self.name)
                self.line += self.dialect.is_hinted
                return
            self.count_empty_row(len(line))
            self.line += 1

    def take_rows(self, lines: list[str], is_last: bool, batch: Batch) -> None:
        first = self.line
        if self.dialect is None:
            self.find_dialect(lines)
        if self.dialect is None:
            return
        start = self.line
        try:
            for cells, count in self.dialect.split(lines[start - first :], is_last):
                self.take_row(cells, batch)
                self.line = start + count
        except csv.Error as error:
            raise Refusal(
                f"{self.name}:{self.line}: the row that starts here is not valid CSV: {error}.\n"
                "  A cell that starts with a quote must end with one, and each quote within it is "
                "doubled."
            ) from None

    def take_row(self, cells: list[str], batch: Batch) -> None:
        text = "".join(cells)
        visible = len(text.strip())
        if not visible:
            self.count_empty_row(len(text) + len(cells))
            return
        self.empty_rows = max(0, self.empty_rows - FILLER_FOR_CONTENT)
        self.empty_characters = max(0, self.empty_characters - FILLER_FOR_CONTENT * visible)
        if self.header is None:
            self.header = Header(self.name, self.line, cells, self.fields)
        else:
            batch["rows"].append(self.header.row_of(self.line, cells))
            batch["lines"].append(self.line)

    def count_empty_row(self, characters: int) -> None:
        self.empty_rows += 1
        self.empty_characters += characters
        if self.empty_rows > MOST_EMPTY_ROWS or self.empty_characters > MOST_EMPTY_CHARACTERS:
            raise Refusal(
                f"{self.name}:{self.line}: more than {MOST_EMPTY_ROWS} empty rows, or "
                f"{MOST_EMPTY_CHARACTERS >> 20} MiB of them, lead up to here.\n  Remove them."
            )
