"""`Batch`, which `ShardStream` yields."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from gramshard.runtime.errors import GramshardError
from gramshard.runtime.ragged import Array, Ragged
from gramshard.schemas.shards.loaded_rows import LoadedRows
from gramshard.text.kernels.gather import gather, gather_padded

_TENSORS = ("rows", "labels", "weights", "targets", "vectors", "files", "records")


def _movable(compute: Callable[["Batch"], Tensor]) -> Callable[["Batch"], Tensor]:
    """Make a property return the pinned or moved tensor, if the batch has one."""

    @wraps(compute)
    def read(batch: "Batch") -> Tensor:
        placed = batch._placed.get(compute.__name__)
        return compute(batch) if placed is None else placed

    return read


# Lightning assigns to a dataclass's fields, and searches them for a tensor that gives the batch
# size. So the class is not frozen, `_placed` comes last, and the loaded rows are not a field.
@dataclass(init=False, eq=False)
class Batch:
    """One rank's share of the rows of one step. It may be empty.

    Each property is computed when it is read, so those that you do not use cost nothing.

        ids, lengths = batch.padded()
        loss = cross_entropy(model(ids), batch.labels, reduction="sum")

    Attributes:
        global_rows: The number of rows in this step, over all ranks.
        state: The stream's position after this batch, for `ShardStream.load_state_dict`.
    """

    global_rows: int
    state: dict[str, Any]
    _placed: dict[str, Tensor] = field(repr=False)

    def __init__(
        self, source: LoadedRows, chosen: Array, global_rows: int, state: dict[str, Any]
    ) -> None:
        self._source, self._chosen = source, chosen
        self.global_rows, self.state, self._placed = global_rows, state, {}

    def __reduce__(self) -> tuple[type["Batch"], tuple[Any, ...]]:
        """Pickle only this batch's rows, so that a DataLoader worker sends no whole window."""
        own = self._source.take(self._chosen)
        return Batch, (own, np.arange(len(self._chosen)), self.global_rows, self.state)

    @property
    @_movable
    def rows(self) -> Tensor:
        """Each row's number within its split."""
        return torch.from_numpy(self._source.numbers[self._chosen])

    @property
    @_movable
    def labels(self) -> Tensor:
        """Each row's label id, or its first in a multi-label dataset.

        Raises `GramshardError` if a row has no label. `label_sets` works for any row.
        """
        labels = self._source.labels
        starts = labels.offsets[self._chosen]
        if np.count_nonzero(starts == labels.offsets[1:][self._chosen]):
            raise GramshardError("No label applies to a row of this batch. Use batch.label_sets.")
        return torch.from_numpy(labels.values[starts].astype(np.int64))

    @property
    def label_sets(self) -> Ragged:
        """All the label ids of each row, as flat NumPy `values` with `offsets`."""
        return gather(self._source.labels, self._chosen)

    @property
    def tokens(self) -> Ragged:
        """Each row's token ids without padding, as flat NumPy `values` with `offsets`."""
        return gather(self._source.tokens, self._chosen)

    @property
    def bigrams(self) -> Ragged:
        """Each row's n-gram ids, as flat NumPy `values` with `offsets`."""
        return gather(self._source.bigrams, self._chosen)

    @property
    @_movable
    def weights(self) -> Tensor:
        """Each row's weight in the loss, which is 1 unless the dataset was built with `weight`."""
        return self._numbers("weight") if self._has("weight") else torch.ones(len(self._chosen))

    @property
    @_movable
    def targets(self) -> Tensor:
        """Each row's number to predict, in a regression dataset."""
        if not self._has("target"):
            raise GramshardError('This dataset has no targets. Build it with task="regression".')
        return self._numbers("target")

    @property
    @_movable
    def vectors(self) -> Tensor:
        """Each row's vector from the dataset's sentence encoder, as float32 `[rows, width]`."""
        if (matrix := self._source.vectors()) is None:
            raise GramshardError("This dataset has no vectors. Build it with an encoder.")
        return torch.from_numpy(matrix[self._chosen]).float()

    @property
    @_movable
    def files(self) -> Tensor:
        """Each row's input file, as a position in the manifest's `inputs`."""
        return self._numbers("file").long()

    @property
    @_movable
    def records(self) -> Tensor:
        """Each row's position in its input file, counted from 1."""
        return self._numbers("record")

    @property
    def columns(self) -> dict[str, Array]:
        """The columns that the build kept, by name, as NumPy arrays with an entry for each row."""
        if not self._has("columns"):
            return {}
        kept = self._source.columns["columns"].take(self._chosen)
        return {x.name: _to_numpy(y) for x, y in zip(kept.type, kept.flatten(), strict=True)}

    def padded(self) -> tuple[Tensor, Tensor]:
        """Return the token ids, shaped `[rows, longest]` and padded with 0, and the lengths."""
        if self._placed:
            return self._placed["ids"], self._placed["lengths"]
        ids, lengths = gather_padded(self._source.tokens, self._chosen)
        return torch.from_numpy(ids), torch.from_numpy(lengths)

    def pin_memory(self) -> "Batch":
        """Return a copy whose tensors are pinned. `DataLoader(pin_memory=True)` calls this."""
        return self._place(lambda tensor: tensor.pin_memory())

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "Batch":
        """Return a copy whose tensors, and those of `padded`, are on `device`.

        NumPy arrays stay on the host. Lightning and accelerate call this method themselves.
        """
        return self._place(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def _place(self, move: Callable[[Tensor], Tensor]) -> "Batch":
        tensors = dict(zip(("ids", "lengths"), self.padded(), strict=True))
        for name in _TENSORS:
            with suppress(GramshardError):  # the batch has none, and says so if it is asked
                tensors[name] = getattr(self, name)
        copy = Batch(self._source, self._chosen, self.global_rows, self.state)
        copy._placed = {name: move(tensor) for name, tensor in tensors.items()}
        return copy

    def _has(self, column: str) -> bool:
        return column in self._source.columns.schema.names

    def _numbers(self, column: str) -> Tensor:
        return torch.from_numpy(self._source.columns[column].to_numpy()[self._chosen])


def _to_numpy(column: pa.Array) -> Array:
    """Convert a column. A missing value is None, as a NaN would turn large ids into floats."""
    if column.null_count or not pa.types.is_primitive(column.type):
        return np.fromiter(column.to_pylist(), object, len(column))
    return np.asarray(column.to_numpy(zero_copy_only=False, writable=True))
