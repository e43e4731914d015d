"""The arithmetic of the vocabulary: exact n-gram counts, and the statistics derived from them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.runtime.ragged import Array, run_starts
from gramshard.schemas.vocabulary import pack_pairs
from gramshard.text.kernels.key_table import number_distinct
from gramshard.text.ngram_counts import log_ratios


def combine(partials: pa.Table) -> pa.Table:
    """Sum the entries of each n-gram and label, so that a common n-gram cannot swamp its range."""
    _, ids = _number(partials["ngram"])
    keys, groups = number_distinct(pack_pairs(ids, partials["label"].to_numpy()))
    members = np.empty(len(keys), np.int64)
    members[groups] = np.arange(len(groups))
    summed = partials.take(members)
    for name in ("count", "documents"):
        sums = np.bincount(groups, partials[name].to_numpy()).astype(np.int64)
        summed = summed.set_column(summed.schema.get_field_index(name), name, pa.array(sums))
    return summed


def _number(ngrams: pa.ChunkedArray) -> tuple[pa.Array, Array]:
    """Return the distinct n-grams, and the position of each input n-gram among them."""
    if pa.types.is_string(ngrams.type):
        encoded = ngrams.combine_chunks().dictionary_encode()
        return encoded.dictionary, encoded.indices.to_numpy()
    distinct, ids = number_distinct(ngrams.to_numpy())
    return pa.array(distinct), ids


def sum_counts(
    partials: pa.Table, label_shares: Array, min_count: int
) -> tuple[pa.RecordBatch, pa.RecordBatch]:
    """Return the statistics of the n-grams that reach `min_count`, and their documents by label.

    The last of `label_shares` is the share of the rows without a label.
    """
    dictionary, ids = _number(partials["ngram"])
    counts = np.bincount(ids, partials["count"].to_numpy()).astype(np.int64)
    keys, groups = number_distinct(pack_pairs(ids, partials["label"].to_numpy()))
    frequent = np.flatnonzero(counts[keys >> 32] >= min_count)
    order = frequent[np.argsort(keys[frequent])]
    ngram, label = keys[order] >> 32, keys[order] & 0xFFFFFFFF
    in_label = np.bincount(groups, partials["documents"].to_numpy())[order].astype(np.int64)

    firsts = run_starts(ngram)
    labels_seen = np.diff(firsts, append=len(ngram))
    is_total = label == len(label_shares)  # see `count_multi_label`
    in_all = in_label[is_total] if is_total.any() else np.add.reduceat(in_label, firsts)
    shares = np.append(label_shares, 1.0)[label]
    ratios = log_ratios(in_label, np.repeat(in_all, labels_seen), shares)
    ratios[is_total] = -np.inf
    contrast = np.maximum.reduceat(ratios, firsts)
    largest = np.flatnonzero(ratios == np.repeat(contrast, labels_seen))
    best_label = label[largest[run_starts(ngram[largest])]].astype(np.int32)
    is_none = best_label == len(label_shares) - 1
    columns = {
        "ngram": dictionary.take(ngram[firsts]),
        "count": counts[ngram[firsts]],
        "documents": in_all,
        "contrast": np.maximum(contrast, 0).astype(np.float32),
        "contrast_label": pa.array(best_label, mask=is_none if is_none.any() else None),
    }
    ngrams = pa.DictionaryArray.from_arrays(ngram, dictionary)
    by_label = pa.record_batch({"ngram": ngrams, "label": label, "documents": in_label})
    return pa.record_batch(columns), by_label


def top_by_label(by_label: pa.Table, labels: list[int], size: int) -> pa.Table:
    """Return, for each of these labels, the `size` n-grams in the most documents, with any ties."""
    label, documents = by_label["label"].to_numpy(), by_label["documents"].to_numpy()
    is_top = np.zeros(len(by_label), bool)
    for own in (np.flatnonzero(label == at) for at in labels):
        least = np.partition(documents[own], -size)[-size] if len(own) > size else 0
        is_top[own[documents[own] >= least]] = True
    found, kind = by_label.filter(is_top), by_label["ngram"].type
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return found.set_column(0, "ngram", found["ngram"].cast(kind))


def most_common(statistics: pa.Table, size: int) -> pa.Table:
    """Return the `size` commonest n-grams in order. Ties go by token text, or by a pair's ids."""
    ngrams = statistics["ngram"].combine_chunks()
    is_text = pa.types.is_string(ngrams.type)
    order = pc.sort_indices(ngrams).to_numpy() if is_text else np.argsort(ngrams.to_numpy())
    order = order[np.argsort(-statistics["count"].to_numpy()[order], kind="stable")]
    return statistics.take(order[:size])
