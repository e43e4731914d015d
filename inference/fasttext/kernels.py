"""The compiled loops that turn a text's bytes into the mean of its rows in a fastText table.

They trust the arrays of a `CompactModel`, whose docstring describes them. An unsigned index spares
numba's test for a negative one.
"""

import numpy as np

from gramshard.runtime.jit import (
    Bytes,
    Ints,
    Longs,
    Matrix,
    OutFloats,
    OutIntMatrix,
    OutInts,
    OutLongs,
    OutMatrix,
    compiled,
    prefetch,
)
from gramshard.text.kernels.spans import byte_set
from gramshard.text.kernels.string_table import leading_bytes

UNKNOWN = -1
BUCKETS_PER_BLOCK = 32
NGRAM_BATCH = 1_024  # character n-grams that are hashed before their rows are added

_FNV_BASIS, _FNV_PRIME, _NGRAM_FACTOR = 2_166_136_261, 16_777_619, 116_049_371
_IN_WORD = -byte_set(r"[^\0\t-\r ]").astype(np.int64)  # as a mask: all bits or none
_OPEN, _CLOSE = b"<>"
_END = np.frombuffer(b"</s>", np.uint8)
_END_HEAD, _LABEL_HEAD = (int.from_bytes(x, "little") for x in (b"</s>", b"__label_"))
_UNDERSCORE, _HEAD_BYTES = ord("_"), 8
_NARROW = 4  # up to this many columns, a pass for each column is quicker than one for each row


@compiled
def _mix(state: int, byte: int) -> int:
    """Take one step of fastText's FNV-1a, which reads bytes as signed. The low 32 bits count."""
    return (state ^ int(np.int8(byte))) * _FNV_PRIME


@compiled
def _hash(word: Bytes) -> int:
    state = _FNV_BASIS
    for byte in word:
        state = _mix(state, byte)
    return int(np.int32(state))


@compiled
def _home(hashed: int, slots: int) -> np.uint64:
    return np.uint64(np.uint32(hashed * 0x9E3779B1)) * np.uint64(slots) >> np.uint64(32)


@compiled
def _find_slot(
    word: Bytes, head: int, hashed: int, slots: Ints, heads: Longs, texts: Bytes, offsets: Longs
) -> np.uint64:
    """Return the slot that holds this word, or else the empty one where it belongs.

    A word holds no NUL, so its `head` of eight bytes identifies a shorter word completely.
    """
    slot = _home(hashed, len(slots))
    while slots[slot] != UNKNOWN:
        entry = np.uint64(slots[slot])
        if heads[entry] == head:
            if len(word) < _HEAD_BYTES:
                break
            start = offsets[entry]
            differs = offsets[entry + np.uint64(1)] - start != len(word)
            for at in range(_HEAD_BYTES, 0 if differs else len(word)):
                differs |= word[at] != texts[np.uint64(start + at)]
            if not differs:
                break
        slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
    return slot


@compiled
def index_entries(texts: Bytes, offsets: Longs, slots: OutInts, heads: OutLongs) -> None:
    """Fill the hash table of the dictionary. The commonest words come first, so they probe once."""
    for entry in range(len(heads)):
        word = texts[offsets[entry] : offsets[entry + 1]]
        heads[entry] = leading_bytes(word, 0, len(word))
        slots[_find_slot(word, heads[entry], _hash(word), slots, heads, texts, offsets)] = entry


@compiled
def _split(text: Bytes, starts: OutInts, ends: OutInts, hashes: OutInts) -> int:
    """Find and hash the words, and count them. Masks replace branches, which words mispredict."""
    count, start, state, was_inside = 0, 0, _FNV_BASIS, 0
    for at in range(len(text)):
        inside, place = _IN_WORD[text[at]], np.uint64(count)
        starts[place], ends[place], hashes[place] = start, at, state
        count -= was_inside & ~inside
        state = _mix(state, text[at]) & inside | _FNV_BASIS & ~inside
        start = start & inside | (at + 1) & ~inside
        was_inside = inside
    starts[count], ends[count], hashes[count] = start, len(text), state
    return count - was_inside


@compiled
def _completes_label_prefix(word: Bytes) -> bool:
    return len(word) > _HEAD_BYTES and bool(word[_HEAD_BYTES] == _UNDERSCORE)


@compiled
def _look_up(
    text: Bytes,
    tokens: OutIntMatrix,
    count: int,
    words: int,
    slots: Ints,
    heads: Longs,
    texts: Bytes,
    offsets: Longs,
) -> int:
    """Give each token its id, and return how many are kept. The last one is `</s>`.

    As in fastText, labels are dropped, and a text ends at the first `</s>` that it spells out.
    """
    starts, ends, hashes, ids = tokens[0], tokens[1], tokens[2], tokens[3]
    for at in range(count):
        prefetch(slots, _home(hashes[at], len(slots)))
    kept = np.uint64(0)
    for at in range(count):
        start, end, hashed = starts[at], ends[at], hashes[at]
        head = int(np.int64(leading_bytes(text, start, end - start)))
        if head == _END_HEAD:
            break
        word = text[np.uint64(start) : np.uint64(end)]
        entry = slots[_find_slot(word, head, hashed, slots, heads, texts, offsets)]
        if head == _LABEL_HEAD and entry == UNKNOWN and _completes_label_prefix(word):
            continue
        starts[kept], ends[kept], hashes[kept], ids[kept] = start, end, hashed, entry
        kept += np.uint64(entry < words)
    starts[kept], ends[kept], hashes[kept] = 0, 0, _hash(_END)
    ids[kept] = slots[_find_slot(_END, _END_HEAD, hashes[kept], slots, heads, texts, offsets)]
    return int(np.int64(kept) + (ids[kept] < words))


@compiled
def _add_rows(table: Matrix, rows: Ints, total: OutFloats) -> None:
    width = table.shape[1]
    if width <= _NARROW:
        for column in range(width):
            part = np.float32(0)
            for at in range(len(rows)):
                part += table[np.uint64(rows[at]), column]
            total[column] += part
        return
    for at in range(len(rows)):
        prefetch(table, rows[at] * width)
    for at in range(0, len(rows) - 3, 4):  # four at a time, so that `total` is stored less often
        a, b = table[np.uint64(rows[at])], table[np.uint64(rows[at + 1])]
        c, d = table[np.uint64(rows[at + 2])], table[np.uint64(rows[at + 3])]
        for column in range(width):
            total[column] += (a[column] + b[column]) + (c[column] + d[column])
    for at in range(len(rows) // 4 * 4, len(rows)):
        row = table[np.uint64(rows[at])]
        for column in range(width):
            total[column] += row[column]


@compiled
def _count_bits(bits: int) -> int:
    """Return the number of ones among 32 bits."""
    bits -= bits >> 1 & 0x55555555
    bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333)
    return ((bits + (bits >> 4) & 0x0F0F0F0F) * 0x01010101 >> 24) & 0xFF


@compiled
def _copy_known(rows: Ints, known: OutInts) -> int:
    """Copy the rows that are not `UNKNOWN`, and count them. The two may be one array."""
    count = 0
    for row in rows:
        known[np.uint64(count)] = row
        count += row != UNKNOWN
    return count


@compiled
def _add_buckets(table: Matrix, kept: Longs, buckets: OutInts, total: OutFloats) -> int:
    """Add the rows of the buckets that pruning kept, and count them. It overwrites `buckets`."""
    count = len(buckets)
    if len(kept):
        for at in range(len(buckets)):
            block, place = kept[np.uint32(buckets[at]) >> 5], buckets[at] & 31
            row = (block >> 32) + _count_bits(block & (1 << place) - 1)
            buckets[at] = row | (block >> place & 1) - 1  # which is UNKNOWN if the bit is 0
        count = _copy_known(buckets, buckets)
    _add_rows(table, buckets[:count], total)
    return count


@compiled
def _add_word_ngrams(
    hashes: Ints,
    longest: int,
    table: Matrix,
    buckets: int,
    kept: Longs,
    chains: OutLongs,
    found: OutInts,
    total: OutFloats,
) -> int:
    """Add the rows of each run of 2 to `longest` words, and count them."""
    count = 0
    for at in range(len(hashes)):
        chains[at] = hashes[at]  # fastText extends the sign
    for extra in range(1, min(longest, len(hashes))):
        following = hashes[extra:]
        for at in range(len(following)):
            chains[at] = chains[at] * _NGRAM_FACTOR + following[at]
            found[at] = np.uint64(chains[at]) % np.uint64(buckets)
        count += _add_buckets(table, kept, found[: len(following)], total)
    return count


@compiled
def _continues_character(word: Bytes, at: int) -> bool:
    return at < len(word) and bool(word[np.uint64(at)] & 0xC0 == 0x80)


@compiled
def _hash_char_ngrams(
    word: Bytes, first: int, minn: int, maxn: int, buckets: int, found: OutInts, count: int
) -> int:
    """Append the buckets of the n-grams of `<word>` that start at `first`, and return the count.

    The opening bracket is at -1. A bracket alone is not an n-gram.
    """
    state, at = _FNV_BASIS, first
    for size in range(1, maxn + 1):
        if at > len(word):
            break
        state = _mix(state, _OPEN if at < 0 else _CLOSE if at == len(word) else word[np.uint64(at)])
        at += 1
        while _continues_character(word, at):
            state = _mix(state, word[np.uint64(at)])
            at += 1
        if size >= minn and (size > 1 or first >= 0):
            found[np.uint64(count)] = np.uint32(state) % np.uint32(buckets)
            count += 1
    return count


@compiled
def _add_char_ngrams(
    text: Bytes,
    starts: Ints,
    ends: Ints,
    minn: int,
    maxn: int,
    table: Matrix,
    buckets: int,
    kept: Longs,
    found: OutInts,
    total: OutFloats,
) -> int:
    """Add the rows of the character n-grams of these words, and count them."""
    count = waiting = 0
    for at in range(len(starts)):
        word = text[np.uint64(starts[at]) : np.uint64(ends[at])]
        for first in range(-1, len(word)):
            if waiting + maxn > NGRAM_BATCH:
                count += _add_buckets(table, kept, found[:waiting], total)
                waiting = 0
            if first < 0 or not _continues_character(word, first):
                waiting = _hash_char_ngrams(word, first, minn, maxn, buckets, found, waiting)
    return count + _add_buckets(table, kept, found[:waiting], total)


@compiled
def add_subwords(
    texts: Bytes,
    offsets: Longs,
    minn: int,
    maxn: int,
    buckets: int,
    kept: Longs,
    table: OutMatrix,
    row_counts: OutInts,
    span: OutInts,
    found: OutInts,
) -> None:
    """Add the rows of each known word's character n-grams to the word's own row.

    `span`, of two zeros, and `found` are scratch space.
    """
    words = len(row_counts)
    for entry in range(words):
        word = texts[offsets[entry] : offsets[entry + 1]]
        if leading_bytes(word, 0, len(word)) != _END_HEAD:
            span[1] = len(word)
            row_counts[entry] += _add_char_ngrams(
                word,
                span[:1],
                span[1:],
                minn,
                maxn,
                table[words:],
                buckets,
                kept,
                found,
                table[entry],
            )


@compiled
def _add_words(ids: Ints, table: Matrix, row_counts: Ints, found: OutInts, total: OutFloats) -> int:
    """Add the rows of the known words, and return how many of fastText's rows they stand for."""
    known, count = _copy_known(ids, found), 0
    _add_rows(table, found[:known], total)
    for at in range(known):
        count += row_counts[np.uint64(found[at])]
    return count


@compiled
def _keep_unknown(ids: Ints, starts: OutInts, ends: OutInts) -> int:
    """Move the spans of the unknown words to the front, and count them. That of `</s>` is empty."""
    count = 0
    for at in range(len(ids)):
        start, end = starts[at], ends[at]
        starts[np.uint64(count)], ends[np.uint64(count)] = start, end
        count += (ids[at] == UNKNOWN) & (start < end)
    return count


@compiled
def mean_rows(
    data: Bytes,
    starts: Ints,
    ends: Ints,
    slots: Ints,
    heads: Longs,
    texts: Bytes,
    offsets: Longs,
    row_counts: Ints,
    table: Matrix,
    kept: Longs,
    buckets: int,
    word_ngrams: int,
    minn: int,
    maxn: int,
    tokens: OutIntMatrix,
    chains: OutLongs,
    found: OutInts,
    means: OutMatrix,
) -> None:
    """Add the mean of each text's rows to `means`, which starts as zeros.

    `tokens`, `chains` and `found` are scratch space for the tokens of the longest text.
    """
    words = len(row_counts)
    ngram_table = table[words:]
    for row in range(len(starts)):
        text, total = data[starts[row] : ends[row]], means[row]
        size = _split(text, tokens[0], tokens[1], tokens[2])
        size = _look_up(text, tokens, size, words, slots, heads, texts, offsets)
        hashes, ids = tokens[2, :size], tokens[3, :size]
        count = _add_words(ids, table, row_counts, found, total)
        count += _add_word_ngrams(
            hashes, word_ngrams, ngram_table, buckets, kept, chains, found, total
        )
        if maxn:
            size = _keep_unknown(ids, tokens[0], tokens[1])
            count += _add_char_ngrams(
                text,
                tokens[0, :size],
                tokens[1, :size],
                minn,
                maxn,
                ngram_table,
                buckets,
                kept,
                found,
                total,
            )
        for column in range(len(total)):
            total[column] /= max(count, 1)
