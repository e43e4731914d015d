"""Writing rows as CSV, TSV, JSON Lines or Parquet, without losing a field or a type."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from typing import Any, BinaryIO, TextIO

import pyarrow as pa

from gramshard.readers.arrow_values import as_json, to_plain_types
from gramshard.readers.labels import cell_text, is_number
from gramshard.readers.originals import Column, ColumnKey, OriginalRows, SpelledFloat, values_of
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
    sink: BinaryIO, types: Types, batches: Iterable[OutputBatch], encoding: str, **dialect: Any
) -> None:
    with _as_text(sink, encoding) as text:
        writer = csv.writer(text, **dialect)
        writer.writerow(spreadsheet_cell(key.name) for key in types)
        for batch in batches:
            columns = (
                map(spreadsheet_cell, values_of(column)) for column in _in_order(batch, types)
            )
            writer.writerows(zip(*columns, strict=True))


def spreadsheet_cell(value: Any) -> Any:
    """Return a value as a CSV cell. Text that a spreadsheet would run as a formula is escaped."""
    if type(value) in (int, float):
        return value if value == value else ""
    if isinstance(value, SpelledFloat):
        return value.spelling
    text = value if type(value) is str else _as_cell_text(value)
    is_formula = text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula and not is_number(text) else text


def _as_cell_text(value: Any) -> str:
    if isinstance(value, bytes):
        return as_json(value).strip('"')
    return as_json(value) if isinstance(value, list | dict) else cell_text(value)


def _write_json_lines(sink: BinaryIO, types: Types, batches: Iterable[OutputBatch]) -> None:
    names = _distinct_names(types)

    def objects(columns: dict[ColumnKey, Column]) -> Iterator[str]:
        keys, values = [names[key] for key in columns], map(values_of, columns.values())
        for row in zip(*values, strict=True):
            yield as_json(dict(zip(keys, map(_without_nan, row), strict=True)))

    with _as_text(sink, "utf-8") as text:
        for rows, added in batches:
            originals = rows.objects or objects(rows.columns)
            for own, more in zip(originals, objects(added), strict=True):
                # Keeping the row's own text preserves its numbers' digits and its absent keys.
                start = on_one_line(own)[:-1].rstrip()
                text.write(f"{more}\n" if start == "{" else f"{start}, {more[1:]}\n")


def on_one_line(source: str) -> str:
    """Return JSON on one line. A line break inside a string, which readers allow, is escaped."""
    if "\n" not in source:
        return source
    pieces = re.split(r'("(?:[^"\\]|\\.)*")', source)
    pieces[::2] = [_LINE_BREAK.sub(" ", piece) for piece in pieces[::2]]
    return "".join(pieces).replace("\n", "\\n")


def _without_nan(value: Any) -> Any:
    """Replace NaN and infinity, which JSON lacks, with None."""
    if isinstance(value, list):
        return list(map(_without_nan, value))
    if isinstance(value, dict):
        return {name: _without_nan(field) for name, field in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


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
        texts = (None if x is None else as_json(_without_nan(x)) for x in values_of(column))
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


@contextmanager
def _as_text(sink: BinaryIO, encoding: str) -> Iterator[TextIO]:
    """Open a text stream. A lone surrogate, valid in JSON but not UTF-8, is written escaped."""
    text = io.TextIOWrapper(sink, encoding, "backslashreplace", newline="")
    yield text
    text.detach()


# Excel takes a file for UTF-8 only if it has a byte-order mark.
write_csv: Writer = partial(_write_delimited, encoding="utf-8-sig", quoting=csv.QUOTE_NONNUMERIC)
WRITERS: dict[str, Writer] = {
    ".csv": write_csv,
    **dict.fromkeys((".tsv", ".tab"), partial(_write_delimited, encoding="utf-8", delimiter="\t")),
    **dict.fromkeys((".jsonl", ".ndjson"), _write_json_lines),
    **dict.fromkeys((".parquet", ".pq"), _write_parquet),
}
