"""A hash table of strings, built on `KeyTable`."""

import secrets

import numpy as np

from gramshard.runtime.hashing import splitmix64
from gramshard.runtime.jit import Bytes, Ints, OutInts, OutLongs, compiled, prefetch
from gramshard.runtime.ragged import Array, GrowingArray
from gramshard.text.kernels.key_table import KeyTable
from gramshard.text.kernels.spans import Spans

_SEED = secrets.randbits(62)  # so that no input collides every time
_STABLE_SEED = 0x2545F4914F6CDD1D
_HASH_MASK = 2**62 - 1
_WORD_BYTES = 8
_AHEAD = 8
_USUAL_DISTINCT = 100_000  # words in a batch


class StringTable:
    """Numbers strings from 0.

    A string of up to seven bytes is its own key. A longer string's key is a hash, so its bytes are
    compared with the stored string's, and on a collision it tries the next key.
    """

    def __init__(self, expected: int = 0) -> None:
        self._keys, self._seed = KeyTable(expected), _SEED
        self._data, self._offsets = GrowingArray(np.uint8), GrowingArray(np.int32, [0])

    def __len__(self) -> int:
        return len(self._keys)

    @property
    def bytes(self) -> int:
        return len(self._data.values)

    def add(self, strings: Spans) -> Array:
        """Return the number of each string. New strings get the next free numbers."""
        return self._numbers(strings, *_keys_of(strings, self._seed), adding=True)

    def find(self, strings: Spans) -> Array:
        """Return the number of each string, or `ABSENT`. It is thread-safe while no thread adds."""
        return self._numbers(strings, *_keys_of(strings, self._seed), adding=False)

    def spans(self, start: int = 0, stop: int | None = None) -> Spans:
        """Return the strings numbered from `start` up to `stop`."""
        offsets = self._offsets.values
        return Spans(self._data.values, offsets[:-1][start:stop], offsets[1:][start:stop])

    def _numbers(self, strings: Spans, keys: Array, long: Array, adding: bool) -> Array:
        known = len(self)
        numbers = self._keys.add(keys) if adding else self._keys.find(keys)
        if len(self) > known:
            self._store(strings, numbers, known)
        if not len(long):
            return numbers
        count = _keep_collisions(*strings, numbers, self._data.values, self._offsets.values, long)
        if count:
            wrong, each = long[:count], np.arange(count, dtype=np.int32)
            numbers[wrong] = self._numbers(strings.take(wrong), keys[wrong] + 1, each, adding)
        return numbers

    def _store(self, strings: Spans, numbers: Array, known: int) -> None:
        firsts = np.empty(len(self) - known, np.int32)
        _find_firsts(numbers, known, firsts)
        data, offsets = strings.take(firsts).packed()
        self._offsets.extend(offsets[1:] + self.bytes)
        self._data.extend(data)


def distinct_strings(strings: Spans) -> tuple[Spans, Array]:
    """Return the distinct strings, and the position of each string among them."""
    table = StringTable(min(len(strings.starts), _USUAL_DISTINCT))
    numbers = table.add(strings)
    return table.spans(), numbers


def stable_hashes(strings: Spans) -> Array:
    """Return a 64-bit hash of each string, which is the same in every process."""
    return splitmix64(_keys_of(strings, _STABLE_SEED)[0])


def _keys_of(strings: Spans, seed: int) -> tuple[Array, Array]:
    """Return each string's key, and the positions of the long strings, which are hashed."""
    keys, long = np.empty(len(strings.starts), np.int64), np.empty_like(strings.starts)
    return keys, long[: _make_keys(*strings, seed, _HASH_MASK, keys, long)]


@compiled
def _word_at(data: Bytes, at: int) -> np.uint64:
    """Return eight bytes as one little-endian integer. LLVM makes this a single load."""
    word = np.uint64(0)
    for place in range(_WORD_BYTES):
        word |= np.uint64(data[np.uint64(at + place)]) << np.uint64(8 * place)
    return word


@compiled
def leading_bytes(data: Bytes, at: int, size: int) -> np.uint64:
    """Return up to eight bytes as one integer."""
    if size and at + _WORD_BYTES <= len(data):
        spare = np.uint64(64 - 8 * min(size, _WORD_BYTES))
        return _word_at(data, at) << spare >> spare
    word = np.uint64(0)
    for place in range(size):
        word |= np.uint64(data[at + place]) << np.uint64(8 * place)
    return word


@compiled
def _make_keys(
    data: Bytes, starts: Ints, ends: Ints, seed: int, mask: int, keys: OutLongs, long: OutInts
) -> int:
    """Write the keys, of which only hashes are negative. Return the number of long strings."""
    count = 0
    for at in range(len(starts)):
        size = ends[at] - starts[at]
        keys[at] = leading_bytes(data, starts[at], size) | np.uint64(size) << np.uint64(56)
        long[np.uint64(count)] = at
        count += size >= _WORD_BYTES
    for at in long[:count]:
        mixed = np.uint64(seed + ends[at] - starts[at])
        for place in range(starts[at], ends[at], _WORD_BYTES):
            mixed ^= _word_at(data, min(place, ends[at] - _WORD_BYTES))
            mixed *= np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(seed | 1)
            mixed ^= mixed >> np.uint64(32)
        keys[at] = mixed & np.uint64(mask) | np.uint64(1 << 63)
    return count


@compiled
def _keep_collisions(
    data: Bytes,
    starts: Ints,
    ends: Ints,
    numbers: Ints,
    stored: Bytes,
    offsets: Ints,
    long: OutInts,
) -> int:
    """Move the strings that got another string's number to the front of `long`, and count them."""
    count = 0
    for place in range(len(long)):
        if place + 2 * _AHEAD < len(long):
            prefetch(offsets, numbers[long[place + 2 * _AHEAD]])
            prefetch(stored, offsets[max(numbers[long[place + _AHEAD]], 0)])
        at = long[place]
        if numbers[at] < 0:
            continue
        start, size = offsets[numbers[at]], ends[at] - starts[at]
        differs = offsets[numbers[at] + 1] - start != size
        for done in range(0, 0 if differs else size, _WORD_BYTES):
            done = min(done, size - _WORD_BYTES)
            differs |= _word_at(data, starts[at] + done) != _word_at(stored, start + done)
        if differs:
            long[count] = at
            count += 1
    return count


@compiled
def _find_firsts(numbers: Ints, known: int, firsts: OutInts) -> None:
    count = 0
    for at in range(len(numbers)):
        if numbers[at] == known + count:
            firsts[count] = at
            count += 1
