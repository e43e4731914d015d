"""Writing rows as CSV, TSV, JSON Lines or Parquet, without losing a field or a type."""

import codecs
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any, BinaryIO

import pyarrow as pa

from gramshard.inference.writers.cells import (
    Piece,
    csv_pieces,
    joined_lines,
    json_pieces,
    utf8_array,
    without_nan,
)
from gramshard.readers.arrow_values import as_json, to_plain_types
from gramshard.readers.originals import Column, ColumnKey, OriginalRows, values_of
from gramshard.runtime.errors import GramshardError

OutputBatch = tuple[OriginalRows, dict[ColumnKey, Column]]  # rows, and the columns that they gain
Types = Mapping[ColumnKey, pa.DataType]
Writer = Callable[[BinaryIO, Types, Iterable[OutputBatch]], None]

_MIXED = pa.json_()  # the type of a column whose values have no common type
_TYPE_ERRORS = (pa.ArrowException, OverflowError, UnicodeError)
_LINE_BREAK = re.compile(r"\s*\n\s*")


def common_type(known: pa.DataType | None, column: Column) -> pa.DataType:
    """Return a type that holds both this column and earlier ones of the `known` type."""
    with suppress(*_TYPE_ERRORS):
        kind = _storable(_inferred(column) if isinstance(column, list) else column).type
        if known is not None and known != kind:
            schemas = [pa.schema([("column", x)]) for x in (known, kind)]
            kind = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        if "struct<>" not in str(kind):  # which Parquet cannot hold
            return kind
    return _MIXED


def _inferred(values: list[Any]) -> pa.Array:
    array = pa.array(values)
    has_both = "double" in str(array.type) and (booleans := _count_booleans(values))
    if has_both and booleans != _count_booleans(array.to_pylist()):
        raise pa.ArrowTypeError("Arrow took a boolean among floats for a number.")
    return array


def _count_booleans(values: list[Any]) -> int:
    return len(re.findall("true|false", as_json(values)))


def _write_delimited(
    sink: BinaryIO, types: Types, batches: Iterable[OutputBatch], is_tsv: bool
) -> None:
    def lines(columns: Iterable[Column]) -> memoryview:
        pieces = [x for cells in columns for x in (delimiter, *csv_pieces(cells, is_tsv))]
        return joined_lines([*pieces[1:], "\r\n"])

    # Excel takes a CSV file for UTF-8 only if it has a byte-order mark.
    mark, delimiter = (b"", "\t") if is_tsv else (codecs.BOM_UTF8, ",")
    sink.write(mark + lines([key.name] for key in types))
    for batch in batches:
        sink.write(lines(_in_order(batch, types)))


def _write_json_lines(sink: BinaryIO, types: Types, batches: Iterable[OutputBatch]) -> None:
    names = _distinct_names(types)
    for rows, added in batches:
        pieces: list[Piece] = []
        for key, column in (added if rows.objects else rows.columns | added).items():
            pieces += ", ", f"{as_json(names[key])}: ", *json_pieces(column)
        pieces[0] = utf8_array(list(map(_left_open, rows.objects))) if rows.objects else "{"
        sink.write(joined_lines([*pieces, "}\n"]))


def _left_open(source: str) -> str:
    """Return an object, ready for more keys. Its own text keeps its digits and its absent keys."""
    start = on_one_line(source)[:-1].rstrip()
    return start if start == "{" else f"{start}, "


def on_one_line(source: str) -> str:
    """Return JSON on one line. A line break inside a string, which readers allow, is escaped."""
    if "\n" not in source:
        return source
    pieces = re.split(r'("(?:[^"\\]|\\.)*")', source)
    pieces[::2] = [_LINE_BREAK.sub(" ", piece) for piece in pieces[::2]]
    return "".join(pieces).replace("\n", "\\n")


def _write_parquet(sink: BinaryIO, types: Types, batches: Iterable[OutputBatch]) -> None:
    from pyarrow import parquet

    names = _distinct_names(types)
    schema = pa.schema([(names[key], kind) for key, kind in types.items()])
    with parquet.ParquetWriter(sink, schema) as writer:
        for batch in batches:
            columns = map(_as_array, _in_order(batch, types), schema)
            writer.write_table(pa.table(list(columns), schema=schema))


def _as_array(column: Column, field: pa.Field) -> pa.Array:
    if field.type == _MIXED and getattr(column, "type", None) != _MIXED:
        texts = (None if x is None else as_json(without_nan(x)) for x in values_of(column))
        encoded = [x and x.encode("utf-8", "backslashreplace") for x in texts]
        return pa.ExtensionArray.from_storage(_MIXED, pa.array(encoded, pa.string()))
    try:
        if isinstance(column, list):
            return pa.array(column, field.type)
        return _storable(column).cast(field.type)
    except _TYPE_ERRORS as error:
        raise GramshardError(
            f'No Parquet type holds all the values of "{field.name}". Write .jsonl. ({error})'
        ) from error


def _storable(column: pa.Array) -> pa.Array:
    """Convert types that Parquet cannot write: views, as Polars makes, and run-end encoding."""
    is_odd = re.search(r"dictionary<values=\w+_view|run_end_encoded|list_view", str(column.type))
    return to_plain_types(column) if is_odd else column


def _in_order(batch: OutputBatch, keys: Iterable[ColumnKey]) -> list[Column]:
    rows, added = batch
    columns, missing = rows.columns | added, [None] * len(rows.texts[0])
    return [columns.get(key, missing) for key in keys]


def _distinct_names(keys: Iterable[ColumnKey]) -> dict[ColumnKey, str]:
    """Return a unique name for each column. A repeated name gets `.1`, as in pandas."""
    names = {key: key.name for key in keys}
    taken = set(names.values())
    for key in (key for key in names if key.repeat):
        names[key] = next(x for n in count(1) if (x := f"{key.name}.{n}") not in taken)
        taken.add(names[key])
    return names


write_csv: Writer = partial(_write_delimited, is_tsv=False)
WRITERS: dict[str, Writer] = {
    ".csv": write_csv,
    **dict.fromkeys((".tsv", ".tab"), partial(_write_delimited, is_tsv=True)),
    **dict.fromkeys((".jsonl", ".ndjson"), _write_json_lines),
    **dict.fromkeys((".parquet", ".pq"), _write_parquet),
}
