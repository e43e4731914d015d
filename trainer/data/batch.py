"""`Batch`, which `ShardStream` yields."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from gramshard.runtime.errors import GramshardError
from gramshard.runtime.ragged import Array, Ragged
from gramshard.schemas.shards.loaded_rows import LoadedRows


@dataclass(frozen=True)
class Batch:
    """One rank's share of the rows of one step. It may be empty.

    Each property is computed when it is read, so those that you do not use cost nothing.

        ids, lengths = batch.padded()
        loss = cross_entropy(model(ids), batch.labels, reduction="sum")

    Attributes:
        global_rows: The number of rows in this step, over all ranks.
        state: The stream's position after this batch, for `ShardStream.load_state_dict`.
    """

    _source: LoadedRows = field(repr=False)
    _chosen: Array = field(repr=False)
    global_rows: int
    state: dict[str, Any]

    def __reduce__(self) -> tuple[type["Batch"], tuple[Any, ...]]:
        """Pickle only this batch's rows, so that a DataLoader worker sends no whole window."""
        columns = self._source.columns.take(self._chosen)
        own = LoadedRows(self.rows.numpy(), self.label_sets, self.tokens, self.bigrams, columns)
        return Batch, (own, np.arange(len(self._chosen)), self.global_rows, self.state)

    @property
    def rows(self) -> torch.Tensor:
        """Each row's number within its split."""
        return torch.from_numpy(self._source.numbers[self._chosen])

    @property
    def labels(self) -> torch.Tensor:
        """Each row's label id, or its first in a multi-label dataset.

        Raises `GramshardError` if a row has no label. `label_sets` works for any row.
        """
        labels = self._source.labels
        if (labels.offsets[self._chosen] == labels.offsets[self._chosen + 1]).any():
            raise GramshardError("No label applies to a row of this batch. Use batch.label_sets.")
        return torch.from_numpy(labels.values[labels.offsets[self._chosen]].astype(np.int64))

    @property
    def label_sets(self) -> Ragged:
        """All the label ids of each row, as flat NumPy `values` with `offsets`."""
        return self._source.labels.take(self._chosen)

    @property
    def tokens(self) -> Ragged:
        """Each row's token ids without padding, as flat NumPy `values` with `offsets`."""
        return self._source.tokens.take(self._chosen)

    @property
    def bigrams(self) -> Ragged:
        """Each row's n-gram ids, as flat NumPy `values` with `offsets`."""
        return self._source.bigrams.take(self._chosen)

    @property
    def weights(self) -> torch.Tensor:
        """Each row's weight in the loss, which is 1 unless the dataset was built with `weight`."""
        if "weight" not in self._source.columns.schema.names:
            return torch.ones(len(self._chosen))
        return self._numbers("weight")

    @property
    def targets(self) -> torch.Tensor:
        """Each row's number to predict, in a regression dataset."""
        return self._numbers("target")

    def _numbers(self, column: str) -> torch.Tensor:
        return torch.from_numpy(self._source.columns[column].to_numpy()[self._chosen])

    def padded(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the token ids, shaped `[rows, longest]` and padded with 0, and the lengths."""
        ids, lengths = self._source.tokens.pad(self._chosen)
        return torch.from_numpy(ids.astype(np.int64)), torch.from_numpy(lengths)
