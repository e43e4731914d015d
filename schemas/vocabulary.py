"""`vocab.arrow`: one row for each id. Reserved ids come first, then tokens, then bigrams."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from gramshard.schemas.ragged import Array
from gramshard.schemas.tables import table_from_bytes

RESERVED = ("<pad>", "<unk>", "<start>", "<sentence>", "<end>")
PAD, UNKNOWN, START, SENTENCE, END = range(len(RESERVED))

SCHEMA = pa.schema(
    [
        ("token", pa.string()),  # null for a bigram
        ("left", pa.int32()),  # null for a token
        ("right", pa.int32()),
        ("count", pa.int64()),
        ("documents", pa.int64()),
        ("contrast", pa.float32()),
        ("contrast_label", pa.int32()),
    ]
)
STATISTICS = SCHEMA.names[3:]


def pack_pairs(left: Array, right: Array) -> Array:
    """Two ids as one integer, which sorts by the left id and then the right."""
    pairs: Array = (left.astype(np.int64) << 32) | right
    return pairs


@dataclass(frozen=True)
class Vocabulary:
    table: pa.Table

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(table_from_bytes(data))

    @classmethod
    def from_ranked(cls, tokens: pa.Table, bigrams: pa.Table | None = None) -> Self:
        """Number n-grams in the order given. A table's `ngram` is a token, or a packed pair."""
        reserved = {"token": RESERVED} | {name: [0] * len(RESERVED) for name in STATISTICS[:3]}
        pieces = [
            SCHEMA.empty_table(),
            pa.table(reserved, pa.schema([SCHEMA.field(name) for name in reserved])),
            tokens.rename_columns({"ngram": "token"}),
        ]
        if bigrams is not None:
            left, right = np.divmod(bigrams["ngram"].to_numpy(), 1 << 32)
            pieces.append(
                bigrams.select(STATISTICS)
                .append_column("left", pa.array(left, pa.int32()))
                .append_column("right", pa.array(right, pa.int32()))
            )
        return cls(pa.concat_tables(pieces, promote_options="default"))

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def first_bigram(self) -> int:
        """Ids below this one can stand in a row's tokens."""
        return int(self.table["left"].null_count)

    @cached_property
    def tokens(self) -> pa.StringArray:
        """The text of each id below `first_bigram`."""
        return self.table["token"][: self.first_bigram].combine_chunks()

    def pairs(self) -> Array:
        """The packed pair of each id from `first_bigram` on."""
        bigrams = self.table[self.first_bigram :]
        return pack_pairs(bigrams["left"].to_numpy(), bigrams["right"].to_numpy())
