"""Read a file's rows as Arrow batches. Every row is either kept or listed as rejected."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.readers.cells import Cells, string_array
from gramshard.readers.detection import read_cells
from gramshard.readers.label_sets import ITEM_END, UnreadableLabel, labels_in
from gramshard.readers.labels import LABEL_JOINER, NO_LABEL
from gramshard.readers.layout import FileLayout
from gramshard.readers.rejects import MULTI_LABEL, NONE_APPLIES, NOT_ACCEPTED, Reject
from gramshard.readers.values.numbers import parse_numbers
from gramshard.runtime.ragged import Array
from gramshard.schemas.manifest import Columns

BATCH_CHARS = 4 * 2**20


@dataclass(frozen=True)
class RowBatch:
    """A batch of kept rows, and the rows that were rejected among them.

    The columns are `record`, `text0`, `text1` and so on, and `label`. Rows that are read without
    labels have `cell0`, `cell1` and so on in place of `label`. If the layout asks for them, there
    are also `target` and `weight` as float32, and `columns`, which `readers.values.kept` describes.
    """

    batch: pa.RecordBatch
    rejects: Sequence[Reject] = ()

    def __len__(self) -> int:
        return len(self.batch) + len(self.rejects)

    @property
    def texts(self) -> list[pa.StringArray]:
        return self._columns("text")

    @property
    def cells(self) -> list[pa.StringArray]:
        return self._columns("cell")

    def first(self, count: int) -> "RowBatch":
        """Return the first `count` rows, whether kept or rejected."""
        if count >= len(self):
            return self
        kept = self.batch["record"].to_numpy()
        stop = sorted([*kept.tolist(), *(reject.record for reject in self.rejects)])[count]
        rejects = [reject for reject in self.rejects if reject.record < stop]
        return RowBatch(self.batch.filter(kept < stop), rejects)

    def _columns(self, prefix: str) -> list[pa.StringArray]:
        """Return the columns that are named `prefix` and a number."""
        names = self.batch.schema.names
        return [self.batch[name] for name in names if name.removeprefix(prefix).isdecimal()]


def read_rows(
    layout: FileLayout,
    limit: int | None = None,
    batch_chars: int = BATCH_CHARS,
    read: Callable[[FileLayout, list[int], int], Iterator[Cells]] = read_cells,
) -> Iterator[RowBatch]:
    """Yield the rows in file order, up to `limit` of them.

    When the file is read for prediction, no row is rejected, so that each gets a prediction.
    """
    columns = layout.columns
    for cells in read(layout, columns.wanted, batch_chars):
        to_predict = columns.label is None and layout.label is None and layout.labels != "none"
        rows = unlabelled_rows(cells, columns) if to_predict else _labelled(cells, layout)
        if limit is not None:
            rows = rows.first(limit)
            limit -= len(rows)
        if len(rows):
            yield rows
        if limit == 0:
            return


def _labelled(cells: Cells, layout: FileLayout) -> RowBatch:
    texts = {
        f"text{n}": pc.utf8_trim_whitespace(cells.columns[at])
        for n, at in enumerate(layout.columns.text)
    }
    labels, faults = _labels_of(cells, layout)
    extras, extra_faults = _extras_of(cells, layout)
    has_text = np.any([_is_filled(text) for text in texts.values()], axis=0)
    checks = {NOT_ACCEPTED: _is_accepted(cells, layout.columns), **faults, "no text": has_text}
    checks |= extra_faults
    kept, rejects = np.ones(len(labels), bool), list(cells.malformed)
    if layout.columns.width == 1:  # a blank line is not a row
        kept &= has_text
    for reason, passes in checks.items():
        failing = np.flatnonzero(kept & ~passes).tolist()
        rejects += [Reject(int(cells.records[at]), reason, cells.content(at)) for at in failing]
        kept &= passes
    batch = pa.record_batch({"record": cells.records, "label": labels, **texts, **extras})
    return RowBatch(batch if kept.all() else batch.filter(kept), sorted(rejects))


def _labels_of(cells: Cells, layout: FileLayout) -> tuple[pa.StringArray, dict[str, Array]]:
    """Return each row's joined labels, and for each reject reason a mask of the rows that pass."""
    if layout.has_target:
        return pa.repeat(NO_LABEL, len(cells.records)), {}
    distinct, names = _label_cells(cells, layout).dictionary_encode(), layout.label_names
    read = [_read_label(cell, layout, names) for cell in distinct.dictionary.to_pylist()]
    faults, places = np.array([fault for _, fault in read]), distinct.indices.to_numpy()
    labels = string_array([joined for joined, _ in read]).take(places)
    return labels, {str(x): (faults != x)[places] for x in np.unique(faults) if x}


def _label_cells(cells: Cells, layout: FileLayout) -> pa.StringArray:
    if layout.columns.label is None:
        return pa.repeat(NO_LABEL if layout.label is None else layout.label, len(cells.records))
    if label_columns := [cells.columns[at] for at in layout.columns.label_form.columns]:
        flags = pc.binary_join_element_wise(*label_columns, "", ITEM_END)
        return pc.binary_join_element_wise("[", flags, "]", "")
    return cells.columns[layout.columns.label]


def _extras_of(cells: Cells, layout: FileLayout) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the rows' extra columns, and for each reject reason a mask of the rows that pass."""
    columns, extras, checks = layout.columns, dict[str, Any](), dict[str, Array]()
    if layout.has_target:
        mark = "" if columns.label is None else columns.decimal_marks.get(columns.label, "")
        extras["target"], checks = parse_numbers(_label_cells(cells, layout), mark, "target")
    if (at := columns.weight) is not None:
        mark = columns.decimal_marks.get(at, "")
        extras["weight"], faults = parse_numbers(cells.columns[at], mark, "weight")
        checks |= faults | {"weight is negative": extras["weight"] >= 0}
    if kept := [cells.kept[at] for at in columns.kept.values()]:
        extras["columns"] = pa.StructArray.from_arrays(kept, list(columns.kept))
    return extras, checks


def _read_label(cell: str, layout: FileLayout, names: Sequence[str]) -> tuple[str, str]:
    """Return the cell's joined labels, and the reason to reject its row or else ""."""
    try:
        labels = labels_in(cell, layout.columns.label_form, layout.label_separator, names)
    except UnreadableLabel as error:
        return "", str(error)
    if labels is None:
        return "", "no label"
    if layout.labels != "several" and len(labels) != 1:
        return "", MULTI_LABEL if labels else NONE_APPLIES
    return LABEL_JOINER.join(labels), ""


def _is_accepted(cells: Cells, columns: Columns) -> Array:
    """Return a mask of the rows that their annotator accepted.

    If the verdict column is itself the label, "reject" is a class and its rows are kept.
    """
    if (at := columns.label_form.verdict) is None:
        return np.ones(len(cells.records), bool)
    refusals = pa.array(["ignore"] if at == columns.label else ["ignore", "reject"])
    verdicts = pc.utf8_lower(pc.utf8_trim_whitespace(cells.columns[at]))
    return ~np.asarray(pc.is_in(verdicts, refusals))


def unlabelled_rows(cells: Cells, columns: Columns) -> RowBatch:
    """Return every row, for prediction. A malformed row's whole content becomes its text."""
    contents = string_array([reject.content for reject in cells.malformed])
    blanks = pa.repeat("", len(contents))
    whole = {
        at: pa.concat_arrays([column, contents if at == columns.text[0] else blanks])
        for at, column in cells.columns.items()
    }
    records = np.array([*cells.records, *(reject.record for reject in cells.malformed)], np.int64)
    batch = pa.record_batch(
        {"record": records}
        | {f"text{n}": pc.utf8_trim_whitespace(whole[at]) for n, at in enumerate(columns.text)}
        | {f"cell{at}": column for at, column in whole.items()}
    )
    return RowBatch(batch.sort_by("record") if cells.malformed else batch)


def _is_filled(column: pa.StringArray) -> Array:
    return np.asarray(pc.binary_length(column).to_numpy() > 0)
