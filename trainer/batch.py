"""One rank's share of one step."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from gramshard.schemas.ragged import Array, Ragged
from gramshard.schemas.vocabulary import PAD


@dataclass(frozen=True)
class Batch:
    """It may hold no row. Its arrays are NumPy's, which leave a DataLoader worker cheaply."""

    row_numbers: Array
    label_ids: Array
    tokens: Ragged
    bigrams: Ragged
    global_rows: int  # in this step, over all ranks
    state: dict[str, Any]  # the stream's position after this batch

    @property
    def rows(self) -> torch.Tensor:
        return torch.from_numpy(self.row_numbers.astype(np.int64))

    @property
    def labels(self) -> torch.Tensor:
        return torch.from_numpy(self.label_ids.astype(np.int64))

    def padded(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Token ids, [rows, width], padded with 0 to the longest row; and the true lengths."""
        lengths = self.tokens.lengths
        ids = np.full((len(lengths), lengths.max(initial=1)), PAD, np.int64)
        ids[np.arange(ids.shape[1]) < lengths[:, None]] = self.tokens.values
        return torch.from_numpy(ids), torch.from_numpy(lengths)
