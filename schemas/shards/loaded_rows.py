"""Decoded blocks in memory."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from gramshard.runtime.ragged import Array, Ragged
from gramshard.schemas.shards.files import ROW_SCHEMA

_UNPACKED = ("row", "label", "labels", "tokens", "bigrams")


@dataclass(frozen=True)
class LoadedRows:
    """The rows of whole blocks, from which many batches are taken. `numbers` are the row ids."""

    numbers: Array
    labels: Ragged
    tokens: Ragged
    bigrams: Ragged
    columns: pa.RecordBatch  # every column but those above, such as `file` and `record`

    @classmethod
    def from_blocks(cls, blocks: list[pa.RecordBatch]) -> Self:
        rows = pa.concat_batches(blocks) if blocks else pa.RecordBatch.from_pylist([], ROW_SCHEMA)
        tokens, bigrams = Ragged.from_arrow(rows["tokens"]), Ragged.from_arrow(rows["bigrams"])
        if "labels" in rows.schema.names:
            labels = Ragged.from_arrow(rows["labels"])
        elif "target" in rows.schema.names:
            labels = Ragged.empty(len(rows), np.int32)
        else:
            labels = Ragged(rows["label"].to_numpy(), np.arange(len(rows) + 1))
        others = rows.select([name for name in rows.schema.names if name not in _UNPACKED])
        return cls(rows["row"].to_numpy(), labels, tokens, bigrams, others)

    def vectors(self) -> Array | None:
        """Return the rows' sentence vectors as float16 `[rows, width]`, or None without any."""
        if "vector" not in self.columns.schema.names:
            return None
        column = self.columns["vector"]
        return np.asarray(column.flatten()).reshape(-1, column.type.list_size)

    def take(self, positions: Array) -> "LoadedRows":
        """Return the rows at these positions."""
        labels, tokens, bigrams = (
            x.take(positions) for x in (self.labels, self.tokens, self.bigrams)
        )
        return LoadedRows(
            self.numbers[positions], labels, tokens, bigrams, self.columns.take(positions)
        )
