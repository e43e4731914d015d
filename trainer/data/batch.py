"""One rank's share of one step."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from gramshard.runtime.errors import GramshardError
from gramshard.runtime.ragged import Array, Ragged
from gramshard.schemas.loaded_rows import LoadedRows


@dataclass(frozen=True)
class Batch:
    """It may hold no row. Each field is gathered when asked for, so one not used costs nothing."""

    _source: LoadedRows = field(repr=False)
    _chosen: Array = field(repr=False)
    global_rows: int  # in this step, over all ranks
    state: dict[str, Any]  # the stream's position after this batch

    def __reduce__(self) -> tuple[type["Batch"], tuple[Any, ...]]:
        """Only its own rows leave a DataLoader worker."""
        own = LoadedRows(self.rows.numpy(), self.label_sets, self.tokens, self.bigrams)
        return Batch, (own, np.arange(len(self._chosen)), self.global_rows, self.state)

    @property
    def rows(self) -> torch.Tensor:
        return torch.from_numpy(self._source.numbers[self._chosen])

    @property
    def labels(self) -> torch.Tensor:
        """Each row's label; of several, the first. Raises if no label applies to a row."""
        labels = self._source.labels
        if (labels.offsets[self._chosen] == labels.offsets[self._chosen + 1]).any():
            raise GramshardError("No label applies to a row of this batch. Use batch.label_sets.")
        return torch.from_numpy(labels.values[labels.offsets[self._chosen]].astype(np.int64))

    @property
    def label_sets(self) -> Ragged:
        return self._source.labels.take(self._chosen)

    @property
    def tokens(self) -> Ragged:
        return self._source.tokens.take(self._chosen)

    @property
    def bigrams(self) -> Ragged:
        return self._source.bigrams.take(self._chosen)

    def padded(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Token ids, [rows, width], padded with 0 to the longest row; and the true lengths."""
        ids, lengths = self._source.tokens.pad(self._chosen)
        return torch.from_numpy(ids.astype(np.int64)), torch.from_numpy(lengths)
