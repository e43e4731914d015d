"""The arithmetic of the vocabulary: exact counts of n-grams, and what follows from them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.schemas.ragged import Array, Ragged, run_starts

# Rows added to both sides of the contrast. With two even classes, this is add-one smoothing.
_SMOOTHING = 2.0


def tally(ids: Ragged, ngrams: pa.Array, labels: Array, counted: Array) -> pa.RecordBatch:
    """For each n-gram and label: occurrences and documents among the `counted` rows.

    `ids` holds positions in `ngrams`.
    """
    # With the rows ranked by label, one sort groups by n-gram, then by label, then by row.
    by_label = np.argsort(labels, kind="stable")
    row_ranks = np.empty_like(by_label)
    row_ranks[by_label] = np.arange(len(labels))
    keys = (ids.values.astype(np.int64) << 32) | np.repeat(row_ranks, ids.lengths)
    keys = np.sort(keys[np.repeat(counted, ids.lengths)])

    documents = run_starts(keys)
    ngram, label = keys[documents] >> 32, labels[by_label][keys[documents] & 0xFFFFFFFF]
    groups = run_starts((ngram << 32) | label)
    return pa.record_batch(
        {
            "ngram": ngrams.take(ngram[groups]),
            "label": label[groups],
            "count": np.diff(documents[groups], append=len(keys)).astype(np.int32),
            "documents": np.diff(groups, append=len(documents)).astype(np.int32),
        }
    )


def tally_several(
    ids: Ragged, ngrams: pa.Array, labels: Ragged, counted: Array, every_label: int
) -> pa.RecordBatch:
    """For rows with several labels, whose tallies by label add up to too much.

    The true totals go under one more label, `every_label`, and the others carry documents alone.
    """
    totals = tally(ids, ngrams, np.full(len(ids), every_label, np.int32), counted)
    rows = labels.value_rows()
    by_label = tally(ids.take(rows), ngrams, labels.values, counted[rows])
    uncounted = pa.array(np.zeros(len(by_label), np.int32))
    return pa.concat_batches([totals, by_label.set_column(2, "count", uncounted)])


def combine(tallies: pa.Table) -> pa.Table:
    """One row for each n-gram and label, so that a common n-gram cannot swamp its range."""
    groups = tallies.group_by(["ngram", "label"], use_threads=False)
    summed = groups.aggregate([("target", "first"), ("count", "sum"), ("documents", "sum")])
    return summed.rename_columns([name.partition("_")[0] for name in summed.schema.names])


def add_up(
    tallies: pa.Table, label_shares: Array, min_count: int
) -> tuple[pa.RecordBatch, pa.RecordBatch]:
    """Each n-gram that occurs `min_count` times: its statistics, and its documents by label."""
    encoded = tallies["ngram"].combine_chunks().dictionary_encode()
    ids = encoded.indices.to_numpy().astype(np.int64)
    counts = np.bincount(ids, tallies["count"].to_numpy()).astype(np.int64)
    frequent = counts[ids] >= min_count

    keys = ((ids << 32) | tallies["label"].to_numpy())[frequent]
    order = np.argsort(keys)
    starts = run_starts(keys[order])
    ngram, label = np.divmod(keys[order[starts]], 1 << 32)
    documents = tallies["documents"].to_numpy()[frequent][order].astype(np.int64)
    in_label = np.add.reduceat(documents, starts)

    firsts = run_starts(ngram)
    labels_seen = np.diff(firsts, append=len(ngram))
    is_total = label == len(label_shares)  # see `tally_several`
    in_all = in_label[is_total] if is_total.any() else np.add.reduceat(in_label, firsts)
    shares = np.append(label_shares, 1.0)[label]
    ratios = _log_ratios(in_label, np.repeat(in_all, labels_seen), shares)
    ratios[is_total] = -np.inf
    contrast = np.maximum.reduceat(ratios, firsts)
    largest = np.flatnonzero(ratios == np.repeat(contrast, labels_seen))
    statistics = pa.record_batch(
        {
            "ngram": encoded.dictionary.take(ngram[firsts]),
            "count": counts[ngram[firsts]],
            "documents": in_all,
            "contrast": np.maximum(contrast, 0).astype(np.float32),
            "contrast_label": label[largest[run_starts(ngram[largest])]].astype(np.int32),
        }
    )
    ngrams = pa.DictionaryArray.from_arrays(ngram, encoded.dictionary)
    return statistics, pa.record_batch({"ngram": ngrams, "label": label, "documents": in_label})


def leaders(by_label: pa.RecordBatch, labels: list[int], size: int) -> pa.RecordBatch:
    """For each of these labels, the `size` n-grams in the most documents, and any that tie."""
    label, documents = by_label["label"].to_numpy(), by_label["documents"].to_numpy()
    is_leader = np.zeros(len(by_label), bool)
    for own in (np.flatnonzero(label == at) for at in labels):
        least = np.partition(documents[own], -size)[-size] if len(own) > size else 0
        is_leader[own[documents[own] >= least]] = True
    found = by_label.filter(is_leader)
    return found.set_column(0, "ngram", found["ngram"].dictionary_decode())


def commonest(statistics: pa.Table, size: int) -> pa.Table:
    """The `size` commonest n-grams, in order. Ties go by token text, or by a pair's ids."""
    order = pc.sort_indices(statistics, [("count", "descending"), ("ngram", "ascending")])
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
