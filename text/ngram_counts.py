"""Count n-grams by label, and measure how strongly each one points to a label."""

import numpy as np
import pyarrow as pa

from gramshard.runtime.jit import Ints, Longs, OutIntMatrix, compiled
from gramshard.runtime.ragged import Array, Ragged

# Rows added to both sides of the contrast. With two even classes, this is add-one smoothing.
_SMOOTHING = 2.0
_COLUMNS = ("ngram", "label", "count", "documents")


def count_ngrams(ids: Ragged, ngrams: pa.Array, labels: Array, counted: Array) -> pa.RecordBatch:
    """Count the occurrences and documents of each n-gram and label among the `counted` rows.

    `ids` holds positions in `ngrams`.
    """
    rows = np.flatnonzero(counted)
    rows = rows[np.argsort(labels[rows], kind="stable")]
    entries = np.empty((len(ids.values) + 1, len(_COLUMNS)), np.int32)
    latest = np.full((len(ngrams), 2), -1, np.int32)
    size = _count(ids.values, ids.offsets, rows, labels, latest, entries)
    columns = dict(zip(_COLUMNS, entries[:size].T.copy(), strict=True))
    return pa.record_batch(columns | {"ngram": ngrams.take(columns["ngram"])})


@compiled
def _count(
    ids: Ints,
    offsets: Longs,
    rows: Longs,
    labels: Ints,
    latest: OutIntMatrix,
    entries: OutIntMatrix,
) -> int:
    """Fill `entries` with the counts of each n-gram and label, and return how many there are.

    `rows` must be sorted by label. `latest` holds each n-gram's newest entry and newest row.
    """
    size = label_start = 0
    for at, row in enumerate(rows):
        if at and labels[row] != labels[rows[at - 1]]:
            label_start = size
        for ngram in ids[offsets[row] : offsets[row + 1]]:
            own = latest[np.uint32(ngram)]
            entries[size, 0], entries[size, 1] = ngram, labels[row]  # kept only if it is new
            entries[size, 2] = entries[size, 3] = 0
            is_new = own[0] < label_start
            entry = size if is_new else own[0]
            size += is_new
            entries[np.uint32(entry), 2] += 1
            entries[np.uint32(entry), 3] += own[1] != row
            own[0], own[1] = entry, row
    return size


def count_multi_label(
    ids: Ragged, ngrams: pa.Array, labels: Ragged, counted: Array, label_count: int
) -> pa.RecordBatch:
    """Count n-grams in multi-label rows, where summing over labels would count a row twice.

    Rows without a label count under the extra label `label_count`. The true totals go under
    `label_count + 1`, and the entries of all other labels carry only document counts.
    """
    totals = count_ngrams(ids, ngrams, np.full(len(ids), label_count + 1, np.int32), counted)
    empty = np.flatnonzero(labels.lengths == 0)
    rows = np.append(labels.value_rows(), empty)
    values = np.append(labels.values, [label_count] * len(empty))
    by_label = count_ngrams(ids.take(rows), ngrams, values, counted[rows])
    uncounted = pa.array(np.zeros(len(by_label), np.int32))
    return pa.concat_batches([totals, by_label.set_column(2, "count", uncounted)])


def log_ratios(in_label: Array, in_all: Array, label_share: Array) -> Array:
    """Return the log of how much likelier the n-gram is in the label's documents than in others.

    Each count is scaled to the whole corpus before smoothing. A label without the n-gram then never
    has the largest ratio, so such pairs need not be counted.
    """
    inside = in_label / label_share + _SMOOTHING
    rest = 1 - label_share  # none, for a label that every row has
    outside = (in_all - in_label) / np.where(rest > 0, rest, 1) + _SMOOTHING
    ratios: Array = np.where(rest > 0, np.log(inside / outside), 0)
    return ratios
