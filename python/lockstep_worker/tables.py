"""Hands the rows of a table to runtime/data/row_files.cc, a batch at a time."""

from collections.abc import Iterator

from lockstep_worker.cells import Batch
from lockstep_worker.csv_tables import CsvTable

batches: Iterator[Batch] = iter(())
csv_table: CsvTable


def open_arrow(path_hex: str, kind: str) -> None:
    """`kind` is Parquet or Arrow. A path need not be UTF-8, as JSON must."""
    # pyarrow is slow to load, and CSV can do without.
    from lockstep_worker.arrow_tables import read_arrow

    global batches
    batches = read_arrow(bytes.fromhex(path_hex), kind)


def next_arrow_rows() -> Batch | None:
    return next(batches, None)


def open_csv(name: str, fields: dict[str, str]) -> None:
    global csv_table
    csv_table = CsvTable(name, fields)


def add_csv_text(text: str) -> Batch:
    """The caller decodes the file, as it does all text. An empty piece is the last."""
    return csv_table.add(text)
