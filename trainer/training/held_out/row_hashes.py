"""Hashes of rows that are the same in datasets with different vocabularies.

Shards hold ids and not text, so a row is hashed by the texts of the tokens that one vocabulary
ranks as its commonest. A later vocabulary may lack some of those, so a row has further hashes, in
tiers that read ever fewer of them. Stored models hold these hashes: see docs/format.md.
"""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import xxhash

from gramshard.runtime.jit import Bytes, Ints, Longs, OutIntMatrix, OutLongMatrix, compiled
from gramshard.runtime.ragged import Array, Ragged
from gramshard.trainer.models.base import Spec

TIERS = (32_768, 2_048, 512, 128)  # how many of the commonest tokens each hash reads
_SAMPLED_TOKENS = 32  # of a longer row, evenly spaced
_FEWEST_TOKENS = 4  # a coarser hash that read fewer would fit too many other rows
_FACTOR = 0x5851F42D4C957F2D


def hash_tokens(spec: Spec, ids: Array) -> Array:
    """Return a hash of each token's text, which is 0 for the unknown token."""
    texts = spec.vocabulary.tokens.take(ids).cast(pa.binary()).to_pylist()
    hashes = np.fromiter(map(xxhash.xxh32_intdigest, texts), np.uint32).view(np.int32)
    return np.where(ids == spec.rules.unknown, 0, hashes)


class RowHasher(NamedTuple):
    """Hashes rows of one vocabulary's ids, by the commonest tokens of the same or another."""

    commonest: Array  # those tokens' hashes, in order
    tokens: Array  # for each id: its hash,
    depths: Array  # and the number of tiers that read it
    needed_tiers: int = 1  # to find every row, given the tokens that this vocabulary lacks

    @classmethod
    def of_own(cls, spec: Spec) -> Self:
        """Return the hasher that goes by the vocabulary's own commonest tokens."""
        size = spec.vocabulary.first_bigram
        counts = spec.vocabulary.table["count"][:size].to_numpy()
        ids = np.argsort(-counts, kind="stable")[: TIERS[0]]
        tokens, ranks = np.zeros(size, np.int32), np.zeros(size, np.int64)
        tokens[ids], ranks[ids] = hash_tokens(spec, ids), np.arange(len(ids))
        return cls(tokens[ids], tokens, _depths(ranks, tokens != 0))

    @classmethod
    def of_other(cls, commonest: Array, tokens: Array) -> Self:
        """Return the hasher that goes by another's, for ids that have the hashes `tokens`."""
        order = np.argsort(commonest, kind="stable")
        ranks = order[np.searchsorted(commonest[order], tokens) % len(order)]
        depths = _depths(ranks, (commonest[ranks] == tokens) & (tokens != 0))
        first_lost = int(np.flatnonzero(~np.isin(commonest, tokens)).min(initial=TIERS[0]))
        return cls(commonest, tokens, depths, 1 + sum(x > first_lost for x in TIERS[:-1]))

    def hashes(self, rows: Ragged) -> Array:
        """Return the rows' hashes, shaped `[tiers, rows]`."""
        hashes = np.empty((len(TIERS), len(rows)), np.int32)
        totals = np.zeros((len(TIERS) + 1, 2), np.int64)
        _hash_rows(rows.values, rows.offsets, self.tokens, self.depths, totals, hashes)
        return hashes

    def find(self, rows: Ragged, recorded: Array) -> Array:
        """Return whether each row is among these sorted hashes."""
        hashes = self.hashes(rows)[: self.needed_tiers]
        is_found = recorded[np.searchsorted(recorded, hashes) % len(recorded)] == hashes
        # Only an unknown token can stand for one that the other vocabulary had.
        has_unknown = rows.keep_values(self.tokens[rows.values] == 0).lengths > 0
        return np.asarray(np.where(has_unknown, is_found.any(axis=0), is_found[0]))


def _depths(ranks: Array, is_ranked: Array) -> Array:
    depths: Array = is_ranked * (ranks[:, None] < TIERS).sum(axis=1)
    return depths.astype(np.uint8)


@compiled
def _hash_rows(
    ids: Ints, rows: Longs, tokens: Ints, depths: Bytes, totals: OutLongMatrix, hashes: OutIntMatrix
) -> None:
    """Hash each row for all tiers in one pass, by summing and counting its tokens by depth."""
    for row in range(len(rows) - 1):
        length, power = rows[row + 1] - rows[row], _FACTOR
        for at in range(rows[row], rows[row + 1], max(-(-length // _SAMPLED_TOKENS), 1)):
            token, power = np.uint32(ids[at]), power * _FACTOR
            totals[depths[token], 0] += tokens[token] * power
            totals[depths[token], 1] += 1
        total, read, coarsest = length * _FACTOR, 0, len(hashes)
        for tier in range(len(hashes) - 1, -1, -1):
            total, read = total + totals[tier + 1, 0], read + totals[tier + 1, 1]
            totals[tier + 1, 0] = totals[tier + 1, 1] = 0
            if read >= _FEWEST_TOKENS or tier == 0:  # otherwise a finer hash takes its place
                for each in range(tier, coarsest):
                    hashes[each, row] = total >> 32
                coarsest = tier
