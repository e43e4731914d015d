"""Read Parquet, and Arrow in its file or stream form. Only the chosen columns are read."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.readers.arrow_values import as_json, is_list, python_rows, to_plain_types
from gramshard.readers.cells import Cells, string_array
from gramshard.readers.files.streams import open_seekable
from gramshard.readers.formats.base import FileStart, Format
from gramshard.readers.label_sets import ITEM_END
from gramshard.readers.labels import cell_text
from gramshard.readers.layout import FileLayout, Piece, ReadRequest
from gramshard.readers.limits import MAX_ROW_CHARS, check_width, row_too_long
from gramshard.readers.sniffing.columns import choose_columns
from gramshard.readers.sniffing.sample import SAMPLE_ROWS
from gramshard.readers.sniffing.table import SampleTable
from gramshard.readers.values.kept import kept_from_arrow
from gramshard.runtime.errors import EmptyFileError, GramshardError
from gramshard.storage.paths import AnyPath

_PARQUET_BATCH_ROWS = 256  # few enough that rows of whole books fit in memory


def read(layout: FileLayout, wanted: list[int], batch_chars: int) -> Iterator[Cells]:
    done = 0
    with open_columnar(layout.path) as source:
        for table in _regroup(_batches(source, layout.format, wanted, layout.piece), batch_chars):
            yield _to_cells(table, wanted, layout, done)
            done += len(table)


def text_share(layout: FileLayout) -> float:
    """Return the fraction of the first batch's bytes that are in the text columns."""
    with open_columnar(layout.path) as source:
        first = next(filter(len, _batches(source, layout.format, None, Piece(0, 1))))
    return _bytes_of(first.select(layout.columns.text)) / max(_bytes_of(first), 1)


def _describe(file_format: str, request: ReadRequest) -> FileLayout:
    path = request.path
    with open_columnar(path) as source:
        first = next(filter(len, _batches(source, file_format, None, Piece(0, 1))), None)
        if first is None:
            raise EmptyFileError(f"{path} has no rows.")
        check_width(path, first.num_columns)
        sample = sample_of(first, str(path))
    names, columns = first.schema.names, choose_columns(sample, request)
    class_names = [] if columns.label is None else _class_names(first.schema, names[columns.label])
    return FileLayout(path=path, format=file_format, columns=columns, class_names=class_names)


def sample_of(batch: pa.RecordBatch, name: str) -> SampleTable:
    """Return the batch's first rows, from which its columns are detected."""
    values = (_sample_values(column[:SAMPLE_ROWS]) for column in batch.columns)
    rows = list(map(list, zip(*values, strict=True)))
    return SampleTable(name, batch.schema.names, rows, batch.num_columns)


@contextmanager
def open_columnar(path: AnyPath) -> Iterator[BinaryIO]:
    """Open a file, and report any error of Arrow's as damage to it."""
    with open_seekable(path) as source:
        try:
            yield source
        except (pa.ArrowException, OSError, UnicodeError, MemoryError) as error:
            raise GramshardError(f"{path} is cut off or damaged: {error}") from error


def _batches(
    source: BinaryIO, file_format: str, wanted: list[int] | None, piece: Piece
) -> Iterator[pa.RecordBatch]:
    if file_format == "Parquet":
        from pyarrow import parquet

        file = parquet.ParquetFile(source, buffer_size=2**20, pre_buffer=False)
        schema = file.schema_arrow
        names = None if wanted is None else [schema.names[at] for at in wanted]
        groups = piece.of(file.num_row_groups)
        for batch in file.iter_batches(_PARQUET_BATCH_ROWS, groups, names, use_threads=False):
            yield batch.replace_schema_metadata(schema.metadata)
        return
    for batch in _arrow_batches(source, piece):
        chosen = batch if wanted is None else batch.select(wanted)
        chosen.validate(full=True)  # Arrow trusts a file's offsets unless asked not to
        yield chosen


def _arrow_batches(source: BinaryIO, piece: Piece) -> Iterator[pa.RecordBatch]:
    is_file = source.read(6) == b"ARROW1"
    source.seek(0)
    if is_file:
        reader = pa.ipc.open_file(source)
        yield from map(reader.get_batch, piece.of(reader.num_record_batches))
    elif piece.number == 0:  # a stream has no index
        yield from pa.ipc.open_stream(source)


def _regroup(batches: Iterator[pa.RecordBatch], size: int) -> Iterator[pa.Table]:
    """Yield tables of about `size` bytes, whatever batch sizes the file was written with."""
    pending: list[pa.RecordBatch] = []
    pending_bytes = 0.0
    for batch in filter(len, batches):
        row_bytes = max(_bytes_of(batch), 1) / len(batch)
        step = max(1, int(size / row_bytes))
        for piece in (batch[at : at + step] for at in range(0, len(batch), step)):
            pending.append(piece)
            pending_bytes += len(piece) * row_bytes
            if pending_bytes >= size / 2:
                yield pa.Table.from_batches(pending)
                pending, pending_bytes = [], 0
    if pending:
        yield pa.Table.from_batches(pending)


def _bytes_of(batch: pa.RecordBatch) -> int:
    with suppress(pa.ArrowTypeError):  # an older Arrow cannot measure views
        return int(batch.nbytes)
    return int(batch.get_total_buffer_size())


def _to_cells(table: pa.Table, wanted: list[int], layout: FileLayout, done: int) -> Cells:
    chosen, columns, kept = layout.columns, {}, {}
    for at, column in zip(wanted, table.columns, strict=True):
        if at in (*chosen.used, *chosen.constants):  # the others may hold images, for example
            columns[at] = as_cells(column.combine_chunks(), at == chosen.label)
        if at in chosen.kept.values():
            kept[at] = kept_from_arrow(column.combine_chunks())
    for column in columns.values():
        if (lengths := pc.utf8_length(column).to_numpy()).max() > MAX_ROW_CHARS:
            raise row_too_long(layout.path, column[int(lengths.argmax())].as_py())
    return Cells(
        records=np.arange(len(table)) + done + 1,
        columns=columns,
        malformed=[],
        content=lambda at: as_json(python_rows(table[at : at + 1])[0]),
        source=table,
        kept=kept,
    )


def as_cells(column: pa.Array, is_label: bool) -> pa.StringArray:
    """Return a column of any type as the strings that a CSV file would hold."""
    return (_label_cells if is_label else _as_strings)(_readable(column))


def _readable(column: pa.Array) -> pa.Array:
    """Return the `to_plain_types` column, with each map converted to the text of a JSON object."""
    if not pa.types.is_map(column.type):
        return to_plain_types(column)
    maps = to_plain_types(column).to_pylist()
    objects = (None if x is None else {str(k): v for k, v in map(dict.values, x)} for x in maps)
    return string_array(["" if x is None else as_json(x) for x in objects])


def _label_cells(column: pa.Array) -> pa.StringArray:
    """Return what `label_cell` gives for each value, using Arrow's kernels."""
    if not is_list(column.type):
        return _as_strings(column)
    items = pc.binary_join_element_wise(_as_strings(column.flatten()), "", ITEM_END)
    lists = pa.ListArray.from_arrays(column.offsets.cast(pa.int32()), items, mask=column.is_null())
    return pc.binary_join_element_wise("[", pc.binary_join(lists, ""), "]", "").fill_null("")


def _as_strings(column: pa.Array) -> pa.StringArray:
    """Convert a `to_plain_types` column to strings, with "" for null and NaN."""
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float32()) if column.type == pa.float16() else column
        column = pc.if_else(pc.is_nan(column), None, column)
    if pa.types.is_nested(column.type):
        return string_array(list(map(cell_text, column.to_pylist())))
    strings = column.cast(pa.string())
    strings.validate(full=True)  # this checks that they are UTF-8
    return strings.fill_null("")


def _sample_values(column: pa.Array) -> list[Any]:
    """Return the column's values, or blanks if it cannot be text or labels, as with images."""
    with suppress(pa.ArrowException):
        column = _readable(column)
        return list((column if is_list(column.type) else _as_strings(column)).to_pylist())
    return [""] * len(column)


def _class_names(schema: pa.Schema, label: str) -> list[str]:
    """Return the names of a Hugging Face `ClassLabel` column, or an empty list."""
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        features: Any = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        classes = features[label].get("feature", features[label])  # a list of them, or one
        return [str(name) for name in classes["names"]]
    return []


def _format(name: str, magic: tuple[bytes, ...], suffixes: list[str]) -> Format:
    def matches(start: FileStart) -> bool:
        return start.data.startswith(magic)

    describe = partial(_describe, name)
    return Format(name, matches, describe, read, suffixes=suffixes, splits_by="batches")


PARQUET = _format("Parquet", (b"PAR1\x15",), [".parquet", ".pq"])
ARROW = _format("Arrow", (b"ARROW1\0", b"\xff" * 4), [".arrow", ".feather"])
