"""Reads Parquet and Arrow files as the rows that JSON Lines of the same data would have."""

import itertools
import math
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow
import pyarrow.parquet
from pyarrow import types

from lockstep_worker.cells import Batch, parse_cell
from lockstep_worker.serving import Refusal

BATCH_ROWS = 128
END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def text_of(data: bytes | None) -> Any:
    """Some writers store text as bytes. Other bytes become an object, which is no text."""
    try:
        return None if data is None else data.decode()
    except UnicodeDecodeError:
        return {"bytes": len(data or b"")}


def objects_of(names: list[str], columns: list[Any]) -> list[Any]:
    """Arrow gives all objects of a column the same keys, with null for those that one lacked."""
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"two columns are named {twice!r}")
    return [
        {name: value for name, value in zip(names, row, strict=True) if value is not None}
        for row in zip(*map(values_of, columns), strict=True)
    ]


def structs_of(array: Any) -> list[Any]:
    objects = objects_of([field.name for field in array.type], array.flatten())
    objects = objects or [{}] * len(array)
    if array.null_count == 0:
        return objects
    valid = array.is_valid().to_pylist()
    return [value if is_valid else None for value, is_valid in zip(objects, valid, strict=True)]


def lists_of(array: Any) -> list[Any]:
    items = iter(values_of(array.flatten()))
    return [
        None if length is None else list(itertools.islice(items, length))
        for length in array.value_lengths().to_pylist()
    ]


def maps_of(array: Any) -> list[Any]:
    key, item = array.type.key_field, array.type.item_field
    return [
        None if pairs is None else {str(pair[key.name]): pair.get(item.name) for pair in pairs}
        for pairs in lists_of(array.view(pyarrow.list_(pyarrow.struct([key, item]))))
    ]


def values_of(array: Any) -> list[Any]:
    kind = array.type
    if isinstance(kind, pyarrow.BaseExtensionType):
        stored = values_of(array.storage)
        # The Json feature of `datasets`.
        if kind.extension_name == "arrow.json":
            return [None if text is None else parse_cell(text) for text in stored]
        return stored
    if types.is_dictionary(kind):
        return values_of(array.dictionary_decode())
    if types.is_struct(kind):
        return structs_of(array)
    if types.is_map(kind):
        return maps_of(array)
    if hasattr(array, "value_lengths"):
        return lists_of(array)
    # Python's own types for times have a smaller range, and need a table of time zones.
    if types.is_timestamp(kind):
        array = array.view(pyarrow.timestamp(kind.unit))
    if types.is_temporal(kind) and not types.is_interval(kind):
        array = array.cast(pyarrow.string())
    values: list[Any] = array.to_pylist()
    if types.is_integer(kind) or types.is_string(array.type) or types.is_large_string(kind):
        return values
    return [plain_value(value) for value in values]


def plain_value(value: Any) -> Any:
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, bytes):
        return text_of(value)
    if hasattr(value, "__float__"):
        return float(value) if math.isfinite(value) else None
    return str(value)


def parquet_batches(file: BinaryIO) -> Iterator[tuple[Any, float]]:
    # Without a buffer, a whole group of rows is read at once, and a file may be one group.
    table = pyarrow.parquet.ParquetFile(
        file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
    )
    done = 0
    for batch in table.iter_batches(BATCH_ROWS, use_threads=False):
        done += len(batch)
        yield batch, done / table.metadata.num_rows
    if done != table.metadata.num_rows:
        raise ValueError(f"it gave {done} of its {table.metadata.num_rows} rows")


def arrow_batches(file: BinaryIO) -> Iterator[tuple[Any, float]]:
    if file.read(6) == b"ARROW1":
        table = pyarrow.ipc.open_file(file)
        for index in range(table.num_record_batches):
            yield table.get_batch(index), (index + 1) / table.num_record_batches
        return
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - len(END_OF_STREAM)))
    # pyarrow takes a stream that was cut between two batches for a whole one.
    if file.read() != END_OF_STREAM:
        raise ValueError("it lacks the mark that ends a stream")
    file.seek(0)
    for batch in pyarrow.ipc.open_stream(file):
        yield batch, file.tell() / size


def rows_of(batch: Any, name: str, first_number: int) -> list[Any]:
    try:
        return objects_of(batch.schema.names, batch.columns)
    except ValueError as error:
        if len(batch) > 1:
            for index in range(len(batch)):
                rows_of(batch.slice(index, 1), name, first_number + index)
        raise Refusal(
            f"{name}: row {first_number}: cannot be read: {error}.\n  Correct it, and save again."
        ) from None


def read_file(file: BinaryIO, name: str, kind: str) -> Iterator[Batch]:
    done = 0
    try:
        for stored, share in parquet_batches(file) if kind == "Parquet" else arrow_batches(file):
            stored.validate(full=True)
            for start in range(0, len(stored), BATCH_ROWS):
                rows = rows_of(stored.slice(start, BATCH_ROWS), name, done + 1)
                lines = list(range(done + 1, done + len(rows) + 1))
                done += len(rows)
                yield {"rows": rows, "lines": lines, "share": share}
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        where = f" after row {done}" if done else ""
        reason = ascii(str(error).partition("\n")[0].rstrip(". ")[:200])[1:-1]
        raise Refusal(
            f"{name}: this {kind} file is cut short or damaged{where}: {reason}.\n"
            "  Copy or save it again."
        ) from None


def read_arrow(path: bytes, kind: str) -> Iterator[Batch]:
    name = path.decode(errors="replace")
    try:
        with open(path, "rb") as file:
            yield from read_file(file, name, kind)
    except OSError as error:
        raise Refusal(
            f"{name}: cannot be read: {error.strerror}.\n  Check the path and its permissions."
        ) from None
