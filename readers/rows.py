"""A file's rows, as Arrow batches. Each row is either in a batch or among its rejects."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.readers.cells import Cells, string_array
from gramshard.readers.formats import read_cells
from gramshard.readers.labels import LABEL_JOINER, LABEL_PADDING, NO_LABEL
from gramshard.readers.layout import Layout
from gramshard.readers.rejects import Reject
from gramshard.schemas.manifest import Columns
from gramshard.schemas.ragged import Array

BATCH_CHARS = 4 * 2**20


@dataclass(frozen=True)
class Rows:
    """Columns: `record`, `text0` and so on, and `label`; or, without labels, `cell0` and so on."""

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

    def first(self, count: int) -> "Rows":
        """The first `count` rows, kept or rejected."""
        if count >= len(self):
            return self
        kept = self.batch["record"].to_numpy()
        stop = sorted([*kept.tolist(), *(reject.record for reject in self.rejects)])[count]
        rejects = [reject for reject in self.rejects if reject.record < stop]
        return Rows(self.batch.filter(kept < stop), rejects)

    def _columns(self, prefix: str) -> list[pa.StringArray]:
        return [self.batch[name] for name in self.batch.schema.names if name.startswith(prefix)]


def read_rows(
    layout: Layout, limit: int | None = None, batch_chars: int = BATCH_CHARS
) -> Iterator[Rows]:
    """Rows in file order. Read without labels, no row is rejected, so that each gets an answer."""
    columns = layout.columns
    chosen = {*columns.text, columns.label}
    wanted = [at for at in range(columns.width) if at in chosen]
    for cells in read_cells(layout, wanted, batch_chars):
        to_answer = columns.label is None and layout.labels != "none"
        rows = rows_to_answer(cells, columns) if to_answer else _labelled(cells, layout)
        if limit is not None:
            rows = rows.first(limit)
            limit -= len(rows)
        if len(rows):
            yield rows
        if limit == 0:
            return


def _labelled(cells: Cells, layout: Layout) -> Rows:
    texts = {
        f"text{n}": pc.utf8_trim_whitespace(cells.columns[at])
        for n, at in enumerate(layout.columns.text)
    }
    labels = _labels_of(cells, layout)
    needs = {
        "no label": _is_filled(labels),
        "no text": np.any([_is_filled(text) for text in texts.values()], axis=0),
    }
    kept, rejects = np.ones(len(labels), bool), list(cells.malformed)
    if layout.columns.width == 1:  # a blank line is no row
        kept &= needs["no text"]
    for reason, has_it in needs.items():
        lacking = np.flatnonzero(kept & ~has_it).tolist()
        rejects += [Reject(int(cells.records[at]), reason, cells.content(at)) for at in lacking]
        kept &= has_it
    batch = pa.record_batch({"record": cells.records, "label": labels, **texts})
    return Rows(batch if kept.all() else batch.filter(kept), sorted(rejects))


def _labels_of(cells: Cells, layout: Layout) -> pa.StringArray:
    if layout.columns.label is None:
        return pa.repeat(NO_LABEL, len(cells.records))
    labels = cells.columns[layout.columns.label]
    if layout.labels == "several":
        labels = pc.replace_substring_regex(labels, r"\s+__label__", LABEL_JOINER)
        if layout.label_separator:
            labels = pc.replace_substring(labels, layout.label_separator, LABEL_JOINER)
    return pc.utf8_trim(labels, LABEL_PADDING)


def rows_to_answer(cells: Cells, columns: Columns) -> Rows:
    """A malformed row's whole content stands in for its text."""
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
    return Rows(batch.sort_by("record") if cells.malformed else batch)


def _is_filled(column: pa.StringArray) -> Array:
    return np.asarray(pc.binary_length(column).to_numpy() > 0)
