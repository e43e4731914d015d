"""Recognize a table of any library, and stream its rows. No such library is imported."""

import os
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from numbers import Integral
from typing import Any, ClassVar

import pyarrow as pa

from gramshard.readers.arrow_values import to_plain_types
from gramshard.readers.cells import string_array, typed_array
from gramshard.readers.labels import cell_text
from gramshard.readers.memory.rows import fields_of, is_missing, plain
from gramshard.runtime.errors import require
from gramshard.storage.object_store import ObjectPath

Table = Any  # pandas, Polars, Arrow, a Hugging Face dataset, or an iterable of dicts
TABLE_NAME = "<table>"  # what messages call one
_COLUMN_KEYWORDS = ("text", "label", "keep_column", "weight")
_BATCH_ROWS = 1_024  # columns are detected from the first batch, so it must hold a whole sample


@dataclass(frozen=True)
class ArrowRows:
    """A table with typed columns. Its batches do not depend on how its library chunks it."""

    batches: Iterator[pa.RecordBatch]
    numbered: Collection[int] = ()  # the column names that are integers
    SUFFIX: ClassVar[str] = ".arrow"  # of the file that it is staged as


@dataclass(frozen=True)
class ObjectRows:
    """A table whose rows are Python objects, and may differ in their keys and types."""

    rows: Iterator[Any]
    numbered: Collection[int] = ()
    SUFFIX: ClassVar[str] = ".jsonl"


MemoryTable = ArrowRows | ObjectRows


def open_rows(given: Any) -> MemoryTable | Iterator[Any]:
    """Return the table that `given` is, or else an iterator of its items. Either is read once."""
    if table := _open_table(given):
        return table
    require(
        not isinstance(given, Mapping),
        "A dict is not a table. Give one of its tables, as in splits['train'], or a list of dicts, "
        "or pyarrow.table(columns).",
    )
    kind = type(given).__name__
    # Iterating over a table of an unknown library would give its column names.
    is_known = not hasattr(type(given), "columns") and isinstance(given, Iterable)
    require(is_known, f"This {kind} is not a table that Arrow can read, and not a list.")
    items = iter(given)
    first = list(islice(items, 1))
    items = chain(first, items)
    return ObjectRows(items) if first and fields_of(first[0]) is not None else items


def open_inputs(given: Any, keyword: str) -> list[Any]:
    """Return the paths and the opened tables in an argument: one of them, or a list of both."""
    if given is None or is_path(given):
        return [] if given is None else [given]
    require(not is_column(given), f"`{keyword}` takes a table with its labels, and not an array.")
    if isinstance(opened := open_rows(given), MemoryTable):
        return [opened]
    inputs = []
    for item in opened:
        inputs.append(item if is_path(item) else open_rows(item))
        is_usable = is_path(item) or isinstance(inputs[-1], MemoryTable)
        require(is_usable, f"`{keyword}` takes files or tables. Give a list's rows as dicts.")
    return inputs


def is_path(given: Any) -> bool:
    return isinstance(given, str | os.PathLike | ObjectPath)


def is_column(given: Any) -> bool:
    """Return whether it is one column of a table, such as a Series or an array."""
    return hasattr(type(given), "dtype") or isinstance(given, pa.Array | pa.ChunkedArray)


def naming_columns(keywords: Mapping[str, Any], table: MemoryTable) -> dict[str, Any]:
    """Return the keywords with an integer that is a column's name no longer read as a position."""

    def named(choice: Any) -> Any:
        if isinstance(choice, Sequence) and not isinstance(choice, str):
            return list(map(named, choice))
        return _name_of(choice) if choice in table.numbered else choice

    return {name: named(x) if name in _COLUMN_KEYWORDS else x for name, x in keywords.items()}


def column_array(values: Any) -> pa.Array:
    """Return a pandas column or a list in Arrow. Values of mixed types become text."""
    with suppress(pa.ArrowException, TypeError, ValueError, OverflowError):
        if _is_faithful(array := pa.array(values, from_pandas=True), values):
            return array
    cells = [None if is_missing(cell) else cell for cell in map(plain, values)]
    if not any(isinstance(cell, list) for cell in cells):
        return typed_array([cell_text(cell) if isinstance(cell, dict) else cell for cell in cells])
    lists = [cell if cell is None or isinstance(cell, list) else [cell] for cell in cells]
    with suppress(pa.ArrowException, ValueError, OverflowError):
        return pa.array(lists)
    return pa.array([x and string_array(list(map(cell_text, x))).to_pylist() for x in lists])


def _is_faithful(array: pa.Array, values: Any) -> bool:
    """Return whether Arrow's conversion reads as the values do.

    It leaves a set in any order, gives a dict the keys of all the others, turns a string among
    bytes into bytes, and stores pandas' intervals and periods as numbers.
    """
    is_simple = not (pa.types.is_nested(array.type) or pa.types.is_binary(array.type))
    is_exact = is_simple or {*map(type, values)}.isdisjoint((set, frozenset, dict, str))
    return is_exact and "extension<pandas." not in str(array.type)


def _open_table(given: Any) -> MemoryTable | None:
    if _is_a(given, "pandas", "DataFrame"):
        return _open_pandas(given)
    if _is_a(given, "datasets", "Dataset") or _is_a(given, "datasets", "IterableDataset"):
        return _open_hugging_face(given)
    if _is_a(given, "polars", "LazyFrame"):
        frames = given.collect_batches() if hasattr(given, "collect_batches") else [given.collect()]
        return ArrowRows(_even_batches(map(pa.table, frames)))
    if hasattr(type(given), "__arrow_c_stream__") and not is_column(given):
        return ArrowRows(_even_batches(pa.RecordBatchReader.from_stream(given)))
    if hasattr(type(given), "to_batches"):  # a dataset or a scanner of `pyarrow.dataset`
        return ArrowRows(_even_batches(given.to_batches()))
    return None


def _is_a(given: Any, module: str, name: str) -> bool:
    return isinstance(given, getattr(sys.modules.get(module), name, ()))


def _open_pandas(frame: Any) -> ArrowRows:
    """Convert each column by itself, as pandas' own export fails if any has mixed types.

    A named index follows the other columns, where Parquet files have it too.
    """
    columns = list(frame.items())
    for at, name in enumerate(frame.index.names):
        if name is not None and name not in frame.columns:
            columns.append((name, frame.index.get_level_values(at)))
    table = pa.table([column_array(x) for _, x in columns], [_name_of(x) for x, _ in columns])
    numbered = [int(name) for name, _ in columns if isinstance(name, Integral)]
    return ArrowRows(_even_batches([table]), numbered)


def _name_of(name: Any) -> str:
    """Return a pandas column's name as text. One of only digits would be read as a position."""
    if isinstance(name, tuple):
        return ".".join(filter(None, map(str, name)))
    return f"column {name}" if isinstance(name, Integral) else str(name)


def _open_hugging_face(dataset: Any) -> MemoryTable:
    """Iterate over the dataset. Its `data` would ignore a shuffle, a filter or a selection."""
    if dataset.features is None or getattr(dataset, "format", {}).get("type") == "custom":
        return ObjectRows(iter(dataset))
    schema = dataset.features.arrow_schema  # its metadata has the names of a `ClassLabel`
    tables = dataset.with_format("arrow").iter(_BATCH_ROWS)
    return ArrowRows(_even_batches(table.select(schema.names).cast(schema) for table in tables))


def _even_batches(pieces: Iterable[pa.Table | pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    pending: list[pa.RecordBatch] = []
    rows = 0
    for batch in (x for piece in pieces for x in pa.table(piece).to_batches()):
        while len(batch):
            part, batch = batch[: _BATCH_ROWS - rows], batch[_BATCH_ROWS - rows :]
            pending.append(_self_contained(part))
            rows += len(part)
            if rows == _BATCH_ROWS:
                yield pa.concat_batches(pending)
                pending, rows = [], 0
    if pending:
        yield pa.concat_batches(pending)


def _self_contained(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Decode dictionaries and views, whose every slice holds the whole column's values."""
    columns = [
        to_plain_types(x) if "dictionary<" in str(x.type) or "_view" in str(x.type) else x
        for x in batch.columns
    ]
    return pa.record_batch(columns, batch.schema.names, metadata=batch.schema.metadata)
