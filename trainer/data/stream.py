"""`ShardStream`, which yields a split's rows as shuffled batches."""

from collections import deque
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch.distributed as dist
from torch.utils.data import IterableDataset

from gramshard.runtime.errors import GramshardError, require
from gramshard.runtime.ragged import Array
from gramshard.runtime.threads import map_ahead
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.keywords import naming_keywords
from gramshard.schemas.shards.loaded_rows import LoadedRows
from gramshard.storage.paths import StrPath
from gramshard.trainer.data.batch import Batch
from gramshard.trainer.data.sampler import BucketBlocks, Sampler
from gramshard.trainer.data.stream_state import Pass, Position, StreamState
from gramshard.trainer.data.token_budget import fit_to_budget

_BATCH_SIZE = 512


class ShardStream(IterableDataset[Batch]):
    """A PyTorch `IterableDataset` that yields one split of a built dataset as shuffled `Batch`es.

    In each epoch, all ranks together yield each row exactly once. Every rank takes `len(stream)`
    steps, and receives its own share of each step's rows.

        stream = ShardStream("dataset", batch_size=64)
        for epoch in range(3):
            stream.set_epoch(epoch)
            for batch in stream:
                ids, lengths = batch.padded()

    Args:
        dataset: The folder or URL of a built dataset.
        split: "train", "valid" or "test".
        batch_size: The global batch size, summed over all ranks. The default is 512.
        seed: The seed of the shuffle. Every rank must pass the same one.
        rank: This process's rank. The default comes from `torch.distributed`, or is 0.
        world_size: The number of ranks. The default comes from `torch.distributed`, or is 1.
        cache_dir: A local folder in which to keep a copy of a dataset in object storage.
        max_tokens: The most padded tokens in a global batch, in place of `batch_size`. Short rows
            then come in large batches, and a row that is longer than this comes alone.
    """

    @naming_keywords()
    def __init__(
        self,
        dataset: StrPath,
        split: str = "train",
        batch_size: int | None = None,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        cache_dir: StrPath | None = None,
        max_tokens: int | None = None,
    ) -> None:
        group = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        self.rank = group[0] if rank is None else rank
        self.world_size = group[1] if world_size is None else world_size
        require(0 <= self.rank < self.world_size, "rank must be from 0 to world_size - 1.")
        require(None in (batch_size, max_tokens), "Pass batch_size or max_tokens, but not both.")
        if max_tokens is None:
            batch_size = _BATCH_SIZE if batch_size is None else batch_size
        unit, size = (
            ("batch_size", batch_size) if max_tokens is None else ("max_tokens", max_tokens)
        )
        is_valid = isinstance(size, int | np.integer) and size > 0 and seed >= 0
        require(is_valid, f"{unit} must be 1 or more, as an integer, and seed 0 or more.")
        self.dataset = Dataset(dataset, cache_dir)
        self.split, self.seed = split, seed
        self.batch_size, self.max_tokens = batch_size, max_tokens
        self._index = self.dataset.blocks(split)
        self._buckets = self._group_blocks(batch_size or 1)
        if max_tokens is not None:
            self._buckets = fit_to_budget(self._buckets, max_tokens, self._read_lengths)
        self._position = StreamState(len(self))
        self._identity = {
            "dataset": self.dataset.manifest.fingerprint,
            "split": split,
            unit: size,
            "seed": seed,
        }

    def __len__(self) -> int:
        """Return the number of steps in an epoch, which is the same on every rank."""
        return sum(bucket.steps for bucket in self._buckets)

    def __iter__(self) -> Iterator[Batch]:
        return self._batches(self._position.begin_pass())

    @property
    def epoch(self) -> int:
        """The epoch of the latest pass, or the one that has been set or restored since."""
        return self._position.epoch

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch, which determines the order. A position restored in that epoch is kept.

        Until this is first called, each complete pass moves the stream to the next epoch.
        Afterwards, the epoch no longer advances by itself.
        """
        require(epoch >= 0, "epoch must be 0 or more.")
        self._position.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last batch yielded, as a JSON-serializable dict.

        Raises `GramshardError` if DataLoader workers read the stream. Save `batch.state` then.
        """
        return self.state_at(*self._position.current())

    def state_at(self, epoch: int, step: int) -> dict[str, Any]:
        """Return the state whose next batch is `step` of `epoch`. Both count from 0."""
        return self._identity | {"epoch": epoch, "step": step}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Resume from `state`, which any rank may have saved, with any number of ranks.

        Raises `GramshardError` if it was saved with another dataset, split, seed, batch size or
        token budget.
        """
        for key, own in self._identity.items():
            if (saved := state.get(key)) != own:
                raise GramshardError(f"The state was saved with another {key}: {saved}, not {own}.")
        self._position.restore(Position(state["epoch"], state["step"]))

    def _group_blocks(self, batch_size: int) -> list[BucketBlocks]:
        split, rows = self.dataset.split(self.split), self._index["rows"]
        buckets = np.array([shard.bucket for shard in split.shards])[self._index["shard"]]
        bounds = [-1, *(bucket.max_length for bucket in split.buckets)]
        groups = {at: np.flatnonzero(buckets == at) for at in np.unique(buckets)}
        return [
            BucketBlocks(group, rows[group], batch_size, bounds[at] + 1, bounds[at + 1])
            for at, group in groups.items()
        ]

    def _read_lengths(self, positions: Array) -> Iterator[Array]:
        for block in self.dataset.read_blocks(self.split, self._index[positions]):
            yield pc.list_value_length(block["tokens"]).to_numpy()

    def _batches(self, own: Pass) -> Iterator[Batch]:
        epoch, steps = own.epoch, own.steps
        sampler = Sampler(self._buckets, self.seed, epoch)
        no_rows = pa.RecordBatch.from_pylist([], self.dataset.schema)  # an empty share's columns

        def load(visit: tuple[int, Array]) -> tuple[LoadedRows, deque[tuple[Array, int]]]:
            """Read this rank's part of a window. Return each step's share and its global rows."""
            window, columns = sampler.windows[visit[0]], visit[1].tolist()
            selection = sampler.select(*visit, self.rank, self.world_size)
            blocks = self.dataset.read_blocks(self.split, self._index[selection.blocks])
            source = LoadedRows.from_blocks(list(blocks) or [no_rows])
            chosen = selection.rows.values
            if (bucket := self._buckets[window.bucket]).shares_blocks:
                lengths = source.tokens.lengths
                is_own = (bucket.shortest <= lengths) & (lengths <= bucket.longest)
                chosen = np.flatnonzero(is_own)[chosen]
            shares = [chosen[a:b] for a, b in pairwise(selection.rows.offsets.tolist())]
            return source, deque(zip(shares, map(window.rows_in, columns), strict=True))

        # Read one window ahead for each bucket, as their windows run out at about the same time.
        loaded = map_ahead(load, sampler.visits(steps).items(), 1, depth=len(self._buckets))
        open_windows: dict[int, tuple[LoadedRows, deque[tuple[Array, int]]]] = {}
        if not steps:
            self._position.finish_pass(own)
        for step in steps:
            window = sampler.step_windows.item(step)
            if window not in open_windows:
                open_windows[window] = next(loaded)
            source, shares = open_windows[window]
            if len(shares) == 1:
                del open_windows[window]
            self._position.next = Position(epoch, step + steps.step)
            if step == steps[-1]:
                self._position.finish_pass(own)
            yield Batch(source, *shares.popleft(), self.state_at(epoch, step + 1))
