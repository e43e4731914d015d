"""`vocab.arrow`: one row for each id. Reserved ids come first, then tokens, then n-grams."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from gramshard.runtime.ragged import Array, Ragged
from gramshard.schemas.tables import table_from_bytes

RESERVED = ("<pad>", "<unk>", "<start>", "<sentence>", "<end>")
PAD, UNKNOWN, START, SENTENCE, END = range(len(RESERVED))

SCHEMA = pa.schema(
    [
        ("token", pa.string()),  # null for an n-gram
        ("left", pa.int32()),  # null for a token; a bigram's id for a trigram
        ("right", pa.int32()),
        ("count", pa.int64()),
        ("documents", pa.int64()),
        ("contrast", pa.float32()),
        ("contrast_label", pa.int32()),
    ]
)
STATISTICS = SCHEMA.names[3:]


def pack_pairs(left: Array, right: Array) -> Array:
    """Pack two ids into one integer, which sorts by the left id and then by the right."""
    pairs: Array = (left.astype(np.int64) << 32) | right
    return pairs


class Subwords(NamedTuple):
    """The settings of character n-grams, which are hashed into the ids after the table's."""

    shortest: int
    longest: int
    buckets: int
    span_tokens: bool = False  # whether they also run over adjacent one-character tokens


@dataclass(frozen=True)
class Vocabulary:
    """The tokens and n-grams that have ids, with their statistics. An id is a row of `table`."""

    table: pa.Table

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(table_from_bytes(data))

    @classmethod
    def from_ranked(cls, tokens: pa.Table, *longer: pa.Table, **metadata: Any) -> Self:
        """Assign ids in the order given. Each `ngram` column holds tokens or packed pairs."""
        reserved = {"token": RESERVED} | {name: [0] * len(RESERVED) for name in STATISTICS[:3]}
        pieces = [SCHEMA.empty_table()]
        if "word_pieces" not in metadata:
            pieces.append(pa.table(reserved, pa.schema([SCHEMA.field(name) for name in reserved])))
        pieces.append(tokens.rename_columns({"ngram": "token"}))
        for ngrams in longer:
            left, right = np.divmod(ngrams["ngram"].to_numpy(), 1 << 32)
            piece = ngrams.select(STATISTICS).append_column("left", pa.array(left, pa.int32()))
            pieces.append(piece.append_column("right", pa.array(right, pa.int32())))
        table = pa.concat_tables(pieces, promote_options="default")
        if metadata:
            table = table.replace_schema_metadata({"gramshard": json.dumps(metadata)})
        return cls(table)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def size(self) -> int:
        """The number of ids, including those of character n-grams."""
        return len(self) + (self.subwords.buckets if self.subwords else 0)

    @property
    def reserved(self) -> int:
        """The number of reserved ids. It is 0 for word pieces, which keep their tokenizer's ids."""
        return 0 if "word_pieces" in self._metadata else len(RESERVED)

    @property
    def subwords(self) -> Subwords | None:
        return Subwords(*self._metadata["subwords"]) if "subwords" in self._metadata else None

    @cached_property
    def alphabet(self) -> Array | None:
        """For each code point, whether character n-grams may hold it. None means that all may.

        The last entry stands for all higher ones too. No training row holds such a character.
        """
        if (seen := self._metadata.get("alphabet")) is None:
            return None
        points = [*range(128), *map(ord, seen)]
        return np.bincount(points, minlength=max(points) + 2) > 0

    def with_any_characters(self) -> "Vocabulary":
        """Return this vocabulary without its `alphabet`."""
        metadata = json.dumps(self._metadata | {"alphabet": None})
        return Vocabulary(self.table.replace_schema_metadata({"gramshard": metadata}))

    @property
    def subwords_reason(self) -> str | None:
        """Why the build added character n-grams, if it was not told to."""
        return self._metadata.get("subwords_reason")

    @property
    def trigrams(self) -> int:
        return int((self.table["left"][self.first_bigram :].to_numpy() >= self.first_bigram).sum())

    @cached_property
    def _metadata(self) -> dict[str, Any]:
        return dict(json.loads((self.table.schema.metadata or {}).get(b"gramshard", "{}")))

    @cached_property
    def first_bigram(self) -> int:
        """The first id of an n-gram. Only lower ids appear in a row's tokens."""
        return int(self.table["left"].null_count)

    @cached_property
    def tokens(self) -> pa.StringArray:
        """The text of each id below `first_bigram`."""
        return self.table["token"][: self.first_bigram].combine_chunks()

    def tokens_of(self, ids: Ragged) -> pa.ListArray:
        """Return the text of each row's token ids."""
        return pa.ListArray.from_arrays(ids.offsets, self.tokens.take(ids.values))

    def text_of(self, at: int) -> str:
        """Return the text of an id. An n-gram's tokens and markers are joined by spaces."""
        if at < self.first_bigram:
            return str(self.tokens[at].as_py())
        return " ".join(self.text_of(self.table[side][at].as_py()) for side in ("left", "right"))

    def pairs(self) -> Array:
        """Return the packed pair of each id from `first_bigram` on."""
        bigrams = self.table[self.first_bigram :]
        return pack_pairs(bigrams["left"].to_numpy(), bigrams["right"].to_numpy())
