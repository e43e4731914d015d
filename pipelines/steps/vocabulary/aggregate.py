"""The arithmetic of the vocabulary: exact counts of n-grams, and what follows from them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.runtime.jit import Ints, Longs, OutIntMatrix, compiled
from gramshard.runtime.ragged import Array, Ragged, run_starts
from gramshard.schemas.vocabulary import pack_pairs
from gramshard.text.kernels.key_table import number_distinct

# Rows added to both sides of the contrast. With two even classes, this is add-one smoothing.
_SMOOTHING = 2.0
_COLUMNS = ("ngram", "label", "count", "documents")


def count_ngrams(ids: Ragged, ngrams: pa.Array, labels: Array, counted: Array) -> pa.RecordBatch:
    """For each n-gram and label: occurrences and documents among the `counted` rows.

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
    """`rows` come label by label. `latest` has each n-gram's newest entry, and its newest row."""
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
    """For rows with several labels, whose tallies by label add up to too much.

    Rows without a label count under one more, `label_count`. The true totals go under the next,
    and the others carry documents alone.
    """
    totals = count_ngrams(ids, ngrams, np.full(len(ids), label_count + 1, np.int32), counted)
    empty = np.flatnonzero(labels.lengths == 0)
    rows, values = (
        np.append(labels.value_rows(), empty),
        np.append(labels.values, [label_count] * len(empty)),
    )
    by_label = count_ngrams(ids.take(rows), ngrams, values, counted[rows])
    uncounted = pa.array(np.zeros(len(by_label), np.int32))
    return pa.concat_batches([totals, by_label.set_column(2, "count", uncounted)])


def combine(tallies: pa.Table) -> pa.Table:
    """One row for each n-gram and label, so that a common n-gram cannot swamp its range."""
    _, ids = _number(tallies["ngram"])
    keys, groups = number_distinct(pack_pairs(ids, tallies["label"].to_numpy()))
    members = np.empty(len(keys), np.int64)
    members[groups] = np.arange(len(groups))
    summed = tallies.take(members)
    for name in ("count", "documents"):
        sums = np.bincount(groups, tallies[name].to_numpy()).astype(np.int64)
        summed = summed.set_column(summed.schema.get_field_index(name), name, pa.array(sums))
    return summed


def _number(ngrams: pa.ChunkedArray) -> tuple[pa.Array, Array]:
    """The distinct ones, and the position of each among them."""
    if pa.types.is_string(ngrams.type):
        encoded = ngrams.combine_chunks().dictionary_encode()
        return encoded.dictionary, encoded.indices.to_numpy()
    distinct, ids = number_distinct(ngrams.to_numpy())
    return pa.array(distinct), ids


def sum_counts(
    tallies: pa.Table, label_shares: Array, min_count: int
) -> tuple[pa.RecordBatch, pa.RecordBatch]:
    """Each n-gram that occurs `min_count` times: its statistics, and its documents by label.

    The last of `label_shares` is that of the rows without a label.
    """
    dictionary, ids = _number(tallies["ngram"])
    counts = np.bincount(ids, tallies["count"].to_numpy()).astype(np.int64)
    keys, groups = number_distinct(pack_pairs(ids, tallies["label"].to_numpy()))
    frequent = np.flatnonzero(counts[keys >> 32] >= min_count)
    order = frequent[np.argsort(keys[frequent])]
    ngram, label = keys[order] >> 32, keys[order] & 0xFFFFFFFF
    in_label = np.bincount(groups, tallies["documents"].to_numpy())[order].astype(np.int64)

    firsts = run_starts(ngram)
    labels_seen = np.diff(firsts, append=len(ngram))
    is_total = label == len(label_shares)  # see `tally_several`
    in_all = in_label[is_total] if is_total.any() else np.add.reduceat(in_label, firsts)
    shares = np.append(label_shares, 1.0)[label]
    ratios = _log_ratios(in_label, np.repeat(in_all, labels_seen), shares)
    ratios[is_total] = -np.inf
    contrast = np.maximum.reduceat(ratios, firsts)
    largest = np.flatnonzero(ratios == np.repeat(contrast, labels_seen))
    telling = label[largest[run_starts(ngram[largest])]].astype(np.int32)
    is_none = telling == len(label_shares) - 1
    statistics = pa.record_batch(
        {
            "ngram": dictionary.take(ngram[firsts]),
            "count": counts[ngram[firsts]],
            "documents": in_all,
            "contrast": np.maximum(contrast, 0).astype(np.float32),
            "contrast_label": pa.array(telling, mask=is_none if is_none.any() else None),
        }
    )
    ngrams = pa.DictionaryArray.from_arrays(ngram, dictionary)
    return statistics, pa.record_batch({"ngram": ngrams, "label": label, "documents": in_label})


def top_by_label(by_label: pa.RecordBatch, labels: list[int], size: int) -> pa.RecordBatch:
    """For each of these labels, the `size` n-grams in the most documents, and any that tie."""
    label, documents = by_label["label"].to_numpy(), by_label["documents"].to_numpy()
    is_leader = np.zeros(len(by_label), bool)
    for own in (np.flatnonzero(label == at) for at in labels):
        least = np.partition(documents[own], -size)[-size] if len(own) > size else 0
        is_leader[own[documents[own] >= least]] = True
    found = by_label.filter(is_leader)
    return found.set_column(0, "ngram", found["ngram"].dictionary_decode())


def most_common(statistics: pa.Table, size: int) -> pa.Table:
    """The `size` commonest n-grams, in order. Ties go by token text, or by a pair's ids."""
    ngrams = statistics["ngram"].combine_chunks()
    is_text = pa.types.is_string(ngrams.type)
    order = pc.sort_indices(ngrams).to_numpy() if is_text else np.argsort(ngrams.to_numpy())
    order = order[np.argsort(-statistics["count"].to_numpy()[order], kind="stable")]
    return statistics.take(order[:size])


def _log_ratios(in_label: Array, in_all: Array, label_share: Array) -> Array:
    """How much likelier a document of the label is to hold the n-gram than any other document.

    Each count is scaled to the whole corpus before smoothing. A label without the n-gram then
    never has the largest ratio, so such pairs need no tally.
    """
    inside = in_label / label_share + _SMOOTHING
    rest = 1 - label_share  # none, for a label that every row has
    outside = (in_all - in_label) / np.where(rest > 0, rest, 1) + _SMOOTHING
    ratios: Array = np.where(rest > 0, np.log(inside / outside), 0)
    return ratios
