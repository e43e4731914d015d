"""`--transform`: a user's function, which filters or rewrites a file's rows a batch at a time."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.readers.cells import Cells, Row, typed_array
from gramshard.readers.detection import read_cells
from gramshard.readers.formats.columnar import as_cells
from gramshard.readers.layout import FileLayout
from gramshard.readers.rejects import TRANSFORMED_AWAY, Reject
from gramshard.readers.values.kept import kept_from_arrow
from gramshard.runtime.errors import UserCodeError
from gramshard.runtime.ragged import Array
from gramshard.runtime.user_code import UserFunction
from gramshard.schemas.manifest import Columns

Transform = str | Callable[[Any], Any] | None
_ROW = "_row"  # the column by which the rows that come back are matched to those that went in


class Transformed(NamedTuple):
    """What a transform made of a batch."""

    kept: Array  # the positions of the rows that remain, in order
    before: pa.RecordBatch  # those rows as they were
    changed: dict[str, pa.Array]  # the columns that differ, by name


def apply_transform(transform: UserFunction, batch: pa.RecordBatch) -> Transformed:
    """Call the function, and work out which rows it dropped and which columns it rewrote."""
    result = transform(batch.append_column(_ROW, pa.array(np.arange(len(batch)))))
    if not isinstance(result, pa.RecordBatch | pa.Table):
        raise UserCodeError(
            f"{transform.name} returned {type(result).__name__}, not a RecordBatch."
        )
    table = pa.table(result)
    if _ROW in table.schema.names:
        if (np.diff(table[_ROW].to_numpy()) < 0).any():
            table = table.sort_by(_ROW)
        kept = table[_ROW].to_numpy()
    elif len(table) in (0, len(batch)):
        kept = np.arange(len(table))
    else:
        raise UserCodeError(f'{transform.name} drops rows, so it must keep the column "{_ROW}".')
    if len(np.intersect1d(kept, np.arange(len(batch)))) < len(kept):
        raise UserCodeError(
            f"{transform.name} may drop or rewrite rows, but not add or repeat them."
        )
    before = filter_rows(batch, np.isin(np.arange(len(batch)), kept))
    names = [x for x in batch.schema.names if table.schema.get_field_index(x) >= 0 and len(kept)]
    after = {name: table[name].combine_chunks() for name in names}
    return Transformed(kept, before, {x: y for x, y in after.items() if not y.equals(before[x])})


def filter_rows(batch: pa.RecordBatch, mask: Array) -> pa.RecordBatch:
    """Filter a batch of any types, including the views that Arrow has no filter for."""
    if mask.all():
        return batch
    with suppress(pa.ArrowNotImplementedError):
        return batch.filter(mask)
    runs = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).tolist()
    return pa.concat_batches([batch[:0], *(batch[start:stop] for start, stop in runs)])


def column_names(columns: Columns) -> list[str]:
    """Return the names that a transform sees. Without a header, `text` and `label` are made up."""
    made_up = {columns.text[0]: "text", columns.label: "label"}
    return columns.names or [made_up.get(at, f"column {at + 1}") for at in range(columns.width)]


def transform_cells(
    transform: UserFunction, cells: Cells, layout: FileLayout
) -> tuple[Cells, Transformed]:
    """Return the rows that remain, with their new texts and labels. `cells` has every column."""
    if not len(cells.records):
        return cells, Transformed(cells.records, pa.record_batch({}), {})
    result = apply_transform(transform, _typed_batch(cells, layout))
    names = column_names(layout.columns)
    columns = {at: column.take(result.kept) for at, column in cells.columns.items()}
    for at in layout.columns.used:
        if found := _rewritten(result, names[at]):
            before, after = (as_cells(x, at == layout.columns.label) for x in found)
            columns[at] = pc.if_else(pc.equal(before, after), columns[at], after)
    values = {at: column.take(result.kept) for at, column in cells.kept.items()}
    values |= {at: kept_from_arrow(x[1]) for at in values if (x := _rewritten(result, names[at]))}
    records, left = cells.records[result.kept], result.kept
    new = Cells(records, columns, cells.malformed, lambda at: cells.content(left[at]), kept=values)
    return new, result


def rewrite_texts(
    transform: UserFunction, fields: Sequence[pa.StringArray], columns: Columns
) -> list[pa.StringArray]:
    """Apply a transform to texts alone, for prediction. The file's other columns are null."""
    names = column_names(columns)
    texts = [names[at] for at in columns.text]
    if len(fields) != len(texts):  # a joined text stands in the last of its columns
        joined = pc.binary_join_element_wise(*fields, " ")
        fields = [*[pa.repeat("", len(joined))] * (len(texts) - 1), joined]
    others = dict.fromkeys(names, pa.nulls(len(fields[0]), pa.string()))
    result = apply_transform(
        transform, pa.record_batch(others | dict(zip(texts, fields, strict=True)))
    )
    if len(result.kept) < len(fields[0]):
        raise UserCodeError(
            f"{transform.name} dropped a text, and every text needs a prediction. Pass a "
            "--transform that only rewrites, or use score, which counts the dropped rows."
        )
    return [as_cells(result.changed.get(name, result.before[name]), False) for name in texts]


class TransformReader:
    """Reads cells through a transform, and notes whether it rewrote any text."""

    def __init__(self, transform: UserFunction) -> None:
        self._transform, self.rewrote_text = transform, False

    def __call__(self, layout: FileLayout, _: list[int], batch_chars: int) -> Iterator[Cells]:
        for cells in read_cells(layout, list(range(layout.columns.width)), batch_chars):
            new, result = transform_cells(self._transform, cells, layout)
            texts = [cells.columns[at] for at in layout.columns.text]
            pairs = zip(layout.columns.text, texts, strict=True)
            self.rewrote_text |= any(
                not x.take(result.kept).equals(new.columns[at]) for at, x in pairs
            )
            gone = np.setdiff1d(np.arange(len(cells.records)), result.kept)
            contents = pc.binary_join_element_wise(*(x.take(gone) for x in texts), " ").to_pylist()
            dropped = zip(cells.records[gone].tolist(), contents, strict=True)
            rejects = [Reject(record, TRANSFORMED_AWAY, text) for record, text in dropped]
            yield replace(new, malformed=[*new.malformed, *rejects])


def _rewritten(result: Transformed, name: str) -> tuple[pa.Array, pa.Array] | None:
    """Return a column before and after, if it changed. `a.b` may be a field of the column `a`."""
    top, *path = [name] if name in result.before.schema.names else name.split(".")
    if top not in result.changed:
        return None
    try:
        old, new = (
            reduce(pc.struct_field, path, x) for x in (result.before[top], result.changed[top])
        )
    except pa.ArrowException as error:
        raise UserCodeError(
            f'The transform changed "{top}", and "{name}" is lost: {error}'
        ) from error
    return old, new


def _typed_batch(cells: Cells, layout: FileLayout) -> pa.RecordBatch:
    """Return the rows with the file's own types. A CSV file has only strings."""
    if isinstance(cells.source, pa.Table):
        return cells.source.combine_chunks().to_batches()[0]
    names = column_names(layout.columns)
    rows = [x for x in cells.source or () if isinstance(x, Row)]
    if layout.is_json:
        parsed = [json.loads(row.content, strict=False) for row in rows]
        objects = [_as_object(value, names) for value in parsed]
        keys = {key: None for fields in objects for key in fields}
        keys |= dict.fromkeys(name for name in names if "." not in name)  # absent from this batch
        return pa.record_batch({key: typed_array([x.get(key) for x in objects]) for key in keys})
    if layout.format == "Excel":
        return pa.record_batch(
            [typed_array([x.values[at] for x in rows]) for at in cells.columns], names
        )
    return pa.record_batch(list(cells.columns.values()), names)


def _as_object(value: Any, names: list[str]) -> dict[str, Any]:
    if isinstance(value, list):
        return dict(zip(names, value, strict=True))
    return value if isinstance(value, dict) else {"text": value}


def load_transform(given: Transform) -> UserFunction | None:
    """Load `--transform`. "none" declares that the texts have been transformed already."""
    return None if given is None or given == "none" else UserFunction.of(given, "--transform")
