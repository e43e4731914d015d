"""Encoding a few texts from the cached ids of their chunks, which are runs without whitespace.

Tokenizing has a fixed cost of a hundred short texts. It is paid here only for chunks that are new.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from gramshard.runtime.jit import Ints, OutBools, OutInts, OutLongs, compiled
from gramshard.runtime.ragged import Ragged
from gramshard.text.cleaning import SMALL_BATCH_BYTES, clean
from gramshard.text.encoding import Encoder
from gramshard.text.kernels.id_rows import translate
from gramshard.text.sentences import KIND_BITS, next_state
from gramshard.text.tokenizers.base import Tokenizer

_CACHE_BYTES, _ENTRY_BYTES = 2**25, 128  # the cache is dropped at this size, which bounds memory
_ROW_END_CHUNK, _ROW_END = b"\xff", -1  # no UTF-8 text holds this byte


class CachingEncoder:
    """Gives the ids that `encoder.encode(tokenizer(fields))` does. It is thread-safe.

    A chunk's entry holds int32 values: each token's id with its kind in the low bits, and then the
    negated ids of its unknown tokens' character n-grams.
    """

    def __init__(self, tokenizer: Tokenizer, encoder: Encoder) -> None:
        self._tokenizer, self._encoder = tokenizer, encoder
        subwords = encoder.vocabulary.subwords
        self._applies = tokenizer.splits_by_chunk and not (
            tokenizer.settings.max_length or (subwords and subwords.span_tokens)
        )
        self._clear()

    def __call__(self, fields: Sequence[pa.StringArray]) -> tuple[Ragged, Ragged]:
        is_small = sum([x.get_total_buffer_size() for x in fields]) <= SMALL_BATCH_BYTES
        if not (self._applies and is_small) or any(x.null_count for x in fields):
            return self._encoder.encode(self._tokenizer(fields))
        texts = clean(fields, self._tokenizer.settings.clean).to_pylist()
        chunks = b" \xff ".join([*map(str.encode, texts), b""]).split()
        values = np.frombuffer(self._entries_of(chunks), np.int32)
        size, rows = len(values), len(texts) + 1
        ids, subwords = np.empty(size, np.int32), np.empty(size, np.int32)
        offsets, subword_offsets = np.zeros(rows, np.int64), np.zeros(rows, np.int64)
        opens = np.empty(size, bool)
        count, subword_count = _unpack(values, ids, offsets, opens, subwords, subword_offsets)
        tokens = Ragged(ids[:count], offsets)
        extras = self._encoder.ngram_ids(tokens, opens[:count])
        if subword_count:
            extras = extras.joined(Ragged(subwords[:subword_count], subword_offsets))
        return tokens, extras

    def _entries_of(self, chunks: list[bytes]) -> bytes:
        entries = self._entries  # another thread may replace it, but never removes a chunk
        try:
            return b"".join(map(entries.__getitem__, chunks))
        except KeyError:
            new = list(set(chunks).difference(entries))
        encoded = self._encode_chunks(new)
        entries.update(zip(new, encoded, strict=True))
        self._bytes += sum(map(len, new + encoded)) + _ENTRY_BYTES * len(new)
        if self._bytes > _CACHE_BYTES:
            self._clear()
        return b"".join(map(entries.__getitem__, chunks))

    def _encode_chunks(self, chunks: list[bytes]) -> list[bytes]:
        dictionary, positions = self._tokenizer.split(pa.array(chunks, pa.string()))
        ids, kinds = self._encoder.ids_of(dictionary), self._tokenizer.sentencizer.kinds(dictionary)
        entries = translate(positions, ids << KIND_BITS | kinds)
        if self._encoder.vocabulary.subwords:
            subwords = self._encoder.unknown_subwords(dictionary, ids, positions)
            entries = entries.joined(subwords.with_values(-subwords.values))
        return list(entries.as_bytes.to_pylist())

    def _clear(self) -> None:
        self._entries, self._bytes = {_ROW_END_CHUNK: np.int32(_ROW_END).tobytes()}, 0


@compiled
def _unpack(
    values: Ints,
    ids: OutInts,
    offsets: OutLongs,
    opens: OutBools,
    subwords: OutInts,
    subword_offsets: OutLongs,
) -> tuple[int, int]:
    """Sort the entries' values into rows. Return the numbers of tokens and of character n-grams."""
    row = count = subword_count = 0
    has_ended = False
    for value in values:
        if value >= 0:
            ids[count] = value >> KIND_BITS
            opens[count], has_ended = next_state(has_ended, value & (1 << KIND_BITS) - 1)
            count += 1
        elif value == _ROW_END:
            row, has_ended = row + 1, False
            offsets[row], subword_offsets[row] = count, subword_count
        else:
            subwords[subword_count] = -value
            subword_count += 1
    return count, subword_count
