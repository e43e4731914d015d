"""The layout of a fastText file, and the checks of every size in it.

A file holds a signature, the training settings, the dictionary, the input matrix and the output
matrix. The input matrix has a row for each word, and then one for each bucket of hashed n-grams.
"""

from typing import NamedTuple

import numpy as np

from gramshard.inference.fasttext.detection import MAGIC
from gramshard.inference.fasttext.matrices import StoredMatrix, locate_matrix
from gramshard.inference.fasttext.source import Source
from gramshard.runtime.errors import GramshardError
from gramshard.runtime.jit import Bytes, Longs, OutBytes, OutLongs, compiled
from gramshard.runtime.ragged import Array, Ragged

_VERSIONS = (11, 12)
_LOSSES = {1: "hs", 2: "ns", 3: "softmax", 4: "ova"}
_CBOW, _SKIPGRAM, _SUPERVISED = 1, 2, 3
_LONGEST_NGRAM = 100  # in words or characters; the time that a text takes grows with it
_MAX_PRUNED_BUCKETS = 2**28  # the file's size does not bound them, and each costs two bits
_MAX_ROWS = 2**31 - 1
_MAX_LABEL_COUNT = 10**15  # the count that fastText gives an unbuilt node of its tree
_ENTRY_TAIL = 10  # after an entry's text: a NUL, a 64-bit count, and 1 for a label or 0 for a word
_USUAL_ENTRY_BYTES = 24


class Settings(NamedTuple):
    """The training settings that predictions depend on, under fastText's names for them."""

    dim: int
    loss: str
    word_ngrams: int
    buckets: int
    minn: int
    maxn: int


class Dictionary(NamedTuple):
    """The words and the labels, and the buckets that pruning kept."""

    entries: Ragged  # the bytes of each word, and then of each label
    words: int
    label_counts: list[int]
    kept: Array | None  # [kept buckets, 2]: a bucket, and its row after the words; by bucket


class FastTextFile(NamedTuple):
    """A supervised model's file, whose parts are known to fit one another."""

    settings: Settings
    dictionary: Dictionary
    input: StoredMatrix
    output: StoredMatrix


def read_file(source: Source) -> FastTextFile:
    """Read and check everything but the numbers of the two matrices."""
    settings = _read_settings(source, _read_version(source))
    dictionary = _read_dictionary(source, settings.buckets)
    is_quantized, is_pruned = source.flag("input matrix"), dictionary.kept is not None
    source.check(is_quantized or not is_pruned, "it is pruned but not quantized")
    rows = dictionary.words + (
        settings.buckets if dictionary.kept is None else len(dictionary.kept)
    )
    source.check(rows <= _MAX_ROWS, f"it claims {rows:,} words and buckets")
    table = locate_matrix(source, "input matrix", (rows, settings.dim), is_quantized)
    is_quantized &= source.flag("output matrix")
    shape = len(dictionary.label_counts), settings.dim
    output = locate_matrix(source, "output matrix", shape, is_quantized)
    source.check(not source.left, "it goes on after its output matrix")
    return FastTextFile(settings, dictionary, table, output)


def _read_version(source: Source) -> int:
    if not MAGIC.startswith(source.file.read(len(MAGIC))):
        raise GramshardError(
            f"{source.path} is not a fastText model, or is too old to have fastText's signature. "
            "Name a model's folder, or an uncompressed .bin or .ftz file that fastText wrote."
        )
    (version,) = source.numbers("i", "header")
    if version not in _VERSIONS:
        raise GramshardError(
            f"{source.path} has version {version} of fastText's format, and only 11 and 12 can be "
            "read. Train it again with fastText 0.9."
        )
    return int(version)


def _read_settings(source: Source, version: int) -> Settings:
    # The skipped numbers, such as the epochs, matter only in training.
    dim, word_ngrams, loss, kind, buckets, minn, maxn = source.numbers("i16x6i12x", "header")
    if kind in (_CBOW, _SKIPGRAM):
        raise GramshardError(
            f"{source.path} holds unsupervised word vectors, and predicts no labels. "
            "Name a model that `fasttext supervised` trained."
        )
    source.check(kind == _SUPERVISED and loss in _LOSSES, "its kind of model or loss is unknown")
    if version == 11:  # its supervised models ignored this setting
        maxn = 0
    source.check(dim > 0, f"its -dim is {dim:,}")
    source.check(word_ngrams <= _LONGEST_NGRAM, f"its -wordNgrams is {word_ngrams:,}")
    source.check(minn >= 0 and 0 <= maxn <= _LONGEST_NGRAM, "its -minn or -maxn is out of range")
    has_ngrams = word_ngrams > 1 or maxn >= max(minn, 1)
    source.check(buckets >= has_ngrams, f"its -bucket is {buckets:,}")
    return Settings(dim, _LOSSES[loss], max(word_ngrams, 1), buckets, minn, maxn)


def _read_dictionary(source: Source, buckets: int) -> Dictionary:
    size, words, labels, kept = source.numbers("3i8xq", "dictionary")
    is_consistent = words >= 0 and labels > 0 and size == words + labels and kept >= -1
    source.check(is_consistent, "its dictionary has impossible sizes")
    data, offsets = _read_entries(source, size)
    ends = offsets[1:] + _ENTRY_TAIL * np.arange(1, size + 1)
    is_ordered = not data[ends[:words] - 1].any() and (data[ends[words:] - 1] == 1).all()
    source.check(is_ordered, "its dictionary does not list words and then labels")
    counts = data[ends[words:, None] + np.arange(-9, -1)].view("<i8").ravel().tolist()
    source.check(min(counts) >= 0 and sum(counts) < _MAX_LABEL_COUNT, "a label's count is wrong")
    texts = np.empty(offsets[-1], np.uint8)
    _copy_texts(data, offsets, texts)
    pairs = _read_kept(source, kept, buckets) if kept >= 0 else None
    return Dictionary(Ragged(texts, offsets), words, counts, pairs)


def _read_entries(source: Source, size: int) -> tuple[Array, Array]:
    """Return the entries' bytes, and the offsets that their texts would have if concatenated."""
    source.check_left(size * _ENTRY_TAIL, "dictionary")
    start, left, guess = source.file.tell(), source.left, size * _USUAL_ENTRY_BYTES
    offsets = np.zeros(size + 1, np.int64)
    while True:  # the file does not say how many bytes they take
        data = source.array(np.uint8, min(guess, left), "dictionary")
        source.file.seek(start)
        if _measure_texts(data, offsets):
            source.skip(int(offsets[-1]) + size * _ENTRY_TAIL, "dictionary")
            return data, offsets
        source.check(guess < left, "it ends inside its dictionary")
        guess *= 2


def _read_kept(source: Source, count: int, buckets: int) -> Array:
    source.check(buckets <= _MAX_PRUNED_BUCKETS, f"its -bucket is {buckets:,}")
    pairs = source.array("<i4", 2 * count, "list of kept buckets").reshape(count, 2)
    pairs = pairs[np.argsort(pairs[:, 0], kind="stable")]
    is_valid = ((pairs >= 0) & (pairs < (buckets, count))).all() and np.diff(pairs[:, 0]).all()
    source.check(is_valid, "its list of kept buckets is wrong")
    return pairs


@compiled
def _measure_texts(data: Bytes, offsets: OutLongs) -> bool:
    """Write the offsets of the entries' texts, and return whether `data` holds every entry."""
    at = 0
    for entry in range(1, len(offsets)):
        while at < len(data) and data[at]:
            at += 1
        at += _ENTRY_TAIL
        if at > len(data):
            return False
        offsets[entry] = at - entry * _ENTRY_TAIL
    return True


@compiled
def _copy_texts(data: Bytes, offsets: Longs, texts: OutBytes) -> None:
    for entry in range(len(offsets) - 1):
        for at in range(offsets[entry], offsets[entry + 1]):
            texts[at] = data[at + entry * _ENTRY_TAIL]
