"""A fastText model as the arrays that its predictions need."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gramshard.inference.fasttext import kernels, losses
from gramshard.inference.fasttext.matrices import StoredMatrix
from gramshard.inference.fasttext.reader import Dictionary, Settings, read_file
from gramshard.inference.fasttext.source import Source
from gramshard.runtime.errors import GramshardError
from gramshard.runtime.ragged import Array, offsets_of
from gramshard.storage.paths import AnyPath
from gramshard.text.kernels.spans import Spans

_LABEL_PREFIX = "__label__"
_MAX_WEIGHT = 1e12  # far above any trained weight, and too low for a sum or a product to overflow
# A small quantized file could otherwise ask for any amount of memory. Usual ones grow 8-fold.
_MAX_GROWTH, _ALWAYS_ALLOWED_BYTES = 128, 2**29


@dataclass(frozen=True)
class CompactModel:
    """A supervised model, with its output layer folded into its table if that makes it narrower.

    Attributes:
        settings: What the model was trained with.
        labels: The labels, without `__label__`.
        texts: The bytes of the dictionary's entries, which are the words and then the labels.
        offsets: Where each entry starts in `texts`, followed by where the last one ends.
        heads: The first eight bytes of each entry.
        slots: A hash table of the entries' numbers, of which at most a third is filled.
        row_counts: For each word, one more than the number of its character n-grams.
        table: A row for each word, which includes its character n-grams, then one for each bucket.
        kept: For each 32 buckets of a pruned model, a bit for each bucket that has a row, and in
            the high half the number of earlier buckets that have one. Otherwise it is empty.
        weights: The output layer. It has no columns if it has been folded into the table.
        tree: The children of each inner node, for the hierarchical softmax.
    """

    settings: Settings
    labels: list[str]
    texts: Array
    offsets: Array
    heads: Array
    slots: Array
    row_counts: Array
    table: Array
    kept: Array
    weights: Array
    tree: Array

    @classmethod
    def read(cls, path: AnyPath) -> Self:
        """Read a `.bin` or `.ftz` file. Its matrices are read a few megabytes at a time."""
        # Weights that overflow or are NaN are refused once they have been computed.
        with path.open("rb") as file, np.errstate(all="ignore"):
            source = Source(path, file)
            settings, dictionary, table, output = read_file(source)
            labels = _label_names(dictionary)
            source.check(len(set(labels)) == len(labels), "it lists a label twice")
            weights = losses.output_weights(settings.loss, _read_matrix(output, None))
            is_folded = len(weights) < settings.dim
            rows = _read_matrix(table, weights if is_folded else None)
        texts, offsets = dictionary.entries.values, dictionary.entries.offsets
        heads = np.empty(len(dictionary.entries), np.int64)
        slots = np.full(1 << (3 * len(heads)).bit_length(), kernels.UNKNOWN, np.int32)
        kernels.index_entries(texts, offsets, slots, heads)
        kept, row_counts = _index_kept(dictionary, settings, rows), np.ones(dictionary.words, "i4")
        if settings.maxn:
            ngrams = settings.minn, settings.maxn, settings.buckets
            scratch = np.zeros(2, np.int32), np.empty(kernels.NGRAM_BATCH, np.int32)
            kernels.add_subwords(texts, offsets, *ngrams, kept, rows, row_counts, *scratch)
        weights = weights[:, :0] if is_folded else weights
        tree = losses.huffman_tree(dictionary.label_counts if settings.loss == "hs" else [])
        words = texts, offsets, heads, slots, row_counts
        return cls(settings, labels, *words, rows, kept, weights, tree)

    def means(self, texts: Spans) -> Array:
        """Return the mean of each text's rows in the table. It runs without the GIL."""
        # A word and a space take two bytes or more, and `</s>` follows the last word.
        most_tokens = int((texts.ends - texts.starts).max(initial=0)) // 2 + 2
        tokens, chains = np.empty((4, most_tokens), np.int32), np.empty(most_tokens, np.int64)
        found = np.empty(max(most_tokens, kernels.NGRAM_BATCH), np.int32)
        means = np.zeros((len(texts.starts), self.table.shape[1]), np.float32)
        words = self.slots, self.heads, self.texts, self.offsets, self.row_counts
        settings = self.settings
        ngrams = settings.buckets, settings.word_ngrams, settings.minn, settings.maxn
        scratch = tokens, chains, found
        kernels.mean_rows(*texts, *words, self.table, self.kept, *ngrams, *scratch, means)
        return means

    def probabilities(self, means: Array) -> Array:
        logits = losses.logits_of(means, self.weights) if self.weights.shape[1] else means
        return losses.probabilities_of(self.settings.loss, logits, self.tree)


def _label_names(dictionary: Dictionary) -> list[str]:
    """Return the labels without `__label__`. Another prefix stays, as no file records it."""
    entries, names = dictionary.entries, []
    for at in range(dictionary.words, len(entries)):
        name = entries.slice(at, at + 1).values.tobytes().decode(errors="backslashreplace")
        names.append(name.removeprefix(_LABEL_PREFIX) or name)
    return names


def _read_matrix(stored: StoredMatrix, weights: Array | None) -> Array:
    """Return a matrix, or if `weights` are given, the logits of each of its rows."""
    source, width = stored.source, stored.columns if weights is None else len(weights)
    size = 4 * stored.rows * width
    too_large = GramshardError(
        f"The {stored.name} of {source.path} would take {size / 1e9:,.1f} GB of memory. "
        "If the file is not damaged, prune the model with fastText's -cutoff."
    )
    if size > max(_MAX_GROWTH * source.size, _ALWAYS_ALLOWED_BYTES):
        raise too_large
    try:
        matrix = np.empty((stored.rows, width), np.float32)
    except MemoryError as error:
        raise too_large from error
    for rows, piece in stored.pieces():
        matrix[rows] = piece if weights is None else losses.logits_of(piece, weights)
        is_sane = np.abs(matrix[rows]).max(initial=0) < _MAX_WEIGHT
        source.check(is_sane, f"its {stored.name} holds a number that is NaN or far too large")
    return matrix


def _index_kept(dictionary: Dictionary, settings: Settings, table: Array) -> Array:
    """Return `CompactModel.kept`, and sort the rows of the kept buckets in `table` by bucket."""
    if dictionary.kept is None:
        return np.zeros(0, np.int64)
    buckets, rows = dictionary.kept.astype(np.int64).T
    table[dictionary.words :] = table[dictionary.words + rows]
    blocks, places = np.divmod(buckets, kernels.BUCKETS_PER_BLOCK)
    counts = np.bincount(blocks, minlength=settings.buckets // kernels.BUCKETS_PER_BLOCK + 1)
    kept = offsets_of(counts)[:-1] << 32
    np.add.at(kept, blocks, 1 << places)
    return kept
