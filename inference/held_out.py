"""What a model stores so that `eval` does not score it on validation rows that it trained on."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import safetensors.numpy
import xxhash

from gramshard.runtime.ragged import Array, Ragged


class HeldOut(NamedTuple):
    """The predictions from before a refit, by a hash that a rebuilt dataset's rows have too."""

    hashes: Array  # sorted
    probabilities: Array  # [rows, outputs]

    @classmethod
    def of(cls, hashes: Array, probabilities: Array) -> Self:
        distinct, firsts = np.unique(hashes, return_index=True)
        return cls(distinct, probabilities[firsts])

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(**safetensors.numpy.load(data))

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(self._asdict())

    def replace_in(self, pieces: Iterator[Array], hashes: Array) -> Iterator[Array]:
        """Yield these pieces of the rows' probabilities, with the stored ones in their place."""
        for piece in pieces:
            own, hashes = np.split(hashes, [len(piece)])
            places = np.searchsorted(self.hashes, own) % len(self.hashes)
            is_stored = self.hashes[places] == own
            piece[is_stored] = self.probabilities[places[is_stored]]
            yield piece


class LeftOut(NamedTuple):
    """The validation rows that the model from which this one started had trained on."""

    hashes: Array

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(**safetensors.numpy.load(data))

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(self._asdict())


def hash_rows(tokens: Ragged, extras: Ragged) -> Array:
    """Return a hash of each row's token ids and n-gram ids."""
    ids = tokens.joined(extras)
    rows = (ids.values.data[start:stop] for start, stop in pairwise(ids.offsets.tolist()))
    return np.fromiter(map(xxhash.xxh3_64_intdigest, rows), np.uint64)
