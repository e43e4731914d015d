"""Count n-grams by label, and measure how strongly each one points to a label."""

import numpy as np
import pyarrow as pa

from gramshard.runtime.jit import Ints, Longs, OutIntMatrix, OutInts, OutLongs, compiled
from gramshard.runtime.ragged import Array, Ragged

# Rows added to both sides of the contrast. With two even classes, this is add-one smoothing.
_SMOOTHING = 2.0
_COLUMNS = ["ngram", "label", "count", "documents"]


def count_ngrams(ids: Ragged, labels: Array, counted: Array) -> pa.RecordBatch:
    """Count the occurrences and documents of each n-gram and label among the `counted` rows.

    An n-gram is an id or a packed pair of ids, and `ABSENT` is skipped. A counting sort groups the
    pairs by their left id, so that a small array, and not a hash table, can tell them apart.
    """
    rows = np.flatnonzero(counted)
    return _count_listed(ids, rows, labels[rows])


def _count_listed(ids: Ragged, rows: Array, labels: Array) -> pa.RecordBatch:
    """Count these rows under these labels. A row may be listed for several labels."""
    order = np.argsort(labels, kind="stable")
    rows, labels = rows[order], labels[order]
    keys, listed = ids.values.astype(np.int64, copy=False), int(ids.lengths[rows].sum())
    ends = np.zeros((keys.max(initial=0) >> 32) + 2, np.int32)  # of each group, after `ABSENT`'s
    grouped = np.empty(listed, np.int64)
    highest = _group_by_left(keys, ids.offsets, rows, ends, grouped)
    latest = np.full((highest + 1, 2), -1, np.int32)
    ngrams, entries = np.empty(listed + 1, np.int64), np.empty((3, listed + 1), np.int32)
    size = _count(grouped, ends, labels, latest, ngrams, *entries)
    return pa.record_batch([ngrams[:size], *entries[:, :size]], _COLUMNS)


@compiled
def _group_by_left(
    keys: Longs, offsets: Longs, rows: Longs, ends: OutInts, grouped: OutLongs
) -> int:
    """Write each key's place in `rows` and right id, by left id. Return the highest right id."""
    highest = size = 0
    for row in rows:
        for key in keys[offsets[row] : offsets[row + 1]]:
            ends[np.uint32((key >> 32) + 1)] += 1
            highest = max(highest, int(np.int32(key)))
    for group in range(len(ends)):
        ends[group], size = size, size + ends[group]
    for place, row in enumerate(rows):
        for key in keys[offsets[row] : offsets[row + 1]]:
            own = np.uint32((key >> 32) + 1)
            grouped[np.uint32(ends[own])] = place << 32 | key & 0xFFFFFFFF
            ends[own] += 1
    return highest


@compiled
def _count(
    grouped: Longs,
    ends: Ints,
    row_labels: Ints,
    latest: OutIntMatrix,
    ngrams: OutLongs,
    labels: OutInts,
    counts: OutInts,
    documents: OutInts,
) -> int:
    """Write an entry for each n-gram and label, and return how many there are.

    Each group must be sorted by label. `latest` holds each right id's newest entry and newest row.
    """
    size = np.uint64(0)
    for left in range(len(ends) - 1):
        first, previous = size, -1  # the first entry of this group and label
        for packed in grouped[ends[left] : ends[left + 1]]:
            row, right = packed >> 32, np.uint32(packed)
            label = row_labels[np.uint32(row)]
            first, previous = first if label == previous else size, label
            ngrams[size], labels[size] = left << 32 | right, label  # kept only if it is new
            counts[size] = documents[size] = 0
            is_new = latest[right, 0] < np.int64(first)
            entry = size if is_new else np.uint64(latest[right, 0])
            size += np.uint64(is_new)
            counts[entry] += 1
            documents[entry] += is_new | (latest[right, 1] != row)
            latest[right, 0], latest[right, 1] = entry, row
    return int(size)


def count_multi_label(
    ids: Ragged, labels: Ragged, counted: Array, label_count: int
) -> pa.RecordBatch:
    """Count n-grams in multi-label rows, where summing over labels would count a row twice.

    Rows without a label count under the extra label `label_count`. The true totals go under
    `label_count + 1`, and the entries of all other labels carry only document counts.
    """
    totals = count_ngrams(ids, np.full(len(ids), label_count + 1, np.int32), counted)
    empty = np.flatnonzero(labels.lengths == 0)
    rows = np.append(labels.value_rows(), empty)
    values = np.append(labels.values, [label_count] * len(empty))
    by_label = _count_listed(ids, rows[counted[rows]], values[counted[rows]])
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
