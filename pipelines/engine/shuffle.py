"""Moves rows from many parts to many targets through work files, in one hop or two.

In one hop, each target reads from each part, so the number of reads grows with the square of the
input. In two hops, each part sorts its rows into a few bands of targets. A merge task takes one
band from a group of parts and sorts it by target, and a target reads one merged file for each
group.

Up to a few hundred megabytes of input, the extra reads cost less than the second copy of the rows,
so one hop is used.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gramshard.pipelines.engine.job import Job
from gramshard.pipelines.engine.stages import Stage, Workflow
from gramshard.runtime.ragged import Array
from gramshard.schemas.tables import take_rows
from gramshard.storage.paths import fetch_each

PARTS_PER_TASK = 8  # a merge, and a target, hold about this many parts' worth of rows
_MOST_PARTS_FOR_ONE_HOP = 128
_ADDRESS = "_target"  # the column that holds each row's target between two hops


class _MergeStage(Stage):
    """The second hop of a shuffle."""


def without_needless_merges(job: Job, workflow: Workflow) -> Workflow:
    """Leave out a small job's merge stages, as Beam spends time even on a stage with no tasks."""
    return [item for item in workflow if not (job.is_small and isinstance(item, _MergeStage))]


@dataclass(frozen=True)
class Shuffle:
    """One stage calls `scatter`, then `merge_stage` runs, and then another stage calls `gather`."""

    name: str
    shape: Callable[[Any], tuple[int, int]]  # returns a job's numbers of parts and of targets
    combine: Callable[[pa.Table], pa.Table] | None = None  # shrinks the rows of a merge

    @property
    def scattered(self) -> tuple[str, str]:
        """The folders that `scatter` may write. With one hop, it writes the merged files itself."""
        return self.name, self.merged

    @property
    def merged(self) -> str:
        """The folder that `gather` reads."""
        return f"merged-{self.name}"

    def merge_stage(self, title: str) -> Stage:
        """Return the stage to run between `scatter` and `gather`. With one hop, it has no tasks."""
        reads, writes = [self.name], [self.merged]
        return _MergeStage(title, self._list_merges, self._merge, "groups", reads, writes)

    def scatter(self, job: Job, part: int, rows: pa.RecordBatch, targets: Array) -> None:
        """Send a part's rows to their targets. `targets` holds a target's number for each row."""
        grid = self._grid(job)
        if not grid.merges:
            _save(job, f"{self.merged}/{part}.arrow", rows, targets, grid.targets)
            return
        addressed = rows.append_column(_ADDRESS, pa.array(targets.astype(np.int32)))
        _save(job, f"{self.name}/{part}.arrow", addressed, targets % grid.bands, grid.bands)

    def gather(self, job: Job, target: int) -> pa.Table:
        """Return all of a target's rows, in no particular order."""
        grid = self._grid(job)
        if not grid.merges:
            return _load(job, self.merged, range(grid.parts), target)
        place, band = divmod(target, grid.bands)
        return _load(job, self.merged, range(band, grid.merges, grid.bands), place)

    def _grid(self, job: Job) -> "_Grid":
        return _Grid(*self.shape(job), job.is_small)

    def _list_merges(self, job: Job) -> list[float]:
        return [1] * self._grid(job).merges

    def _merge(self, job: Job, task: int) -> None:
        grid = self._grid(job)
        group, band = divmod(task, grid.bands)
        parts = range(grid.parts)[group * grid.group_size :][: grid.group_size]
        rows = _load(job, self.name, parts, band)
        rows = self.combine(rows) if self.combine else rows
        places, count = rows[_ADDRESS].to_numpy() // grid.bands, -(-grid.targets // grid.bands)
        names = [name for name in rows.schema.names if name != _ADDRESS]
        rows = pa.record_batch({name: rows[name].combine_chunks() for name in names})
        _save(job, f"{self.merged}/{task}.arrow", rows, places, count)


class _Grid(NamedTuple):
    """The layout of a shuffle. With one hop, `merges` is 0."""

    parts: int
    targets: int
    is_small: bool

    @property
    def bands(self) -> int:
        """The number of bands that makes both hops take about as many reads."""
        return min(self.targets, math.ceil(math.sqrt(self.parts) / PARTS_PER_TASK))

    @property
    def group_size(self) -> int:
        return PARTS_PER_TASK * self.bands

    @property
    def merges(self) -> int:
        is_one_hop = self.is_small or self.parts <= _MOST_PARTS_FOR_ONE_HOP
        return 0 if is_one_hop else math.ceil(self.parts / self.group_size) * self.bands


def _save(job: Job, file: str, rows: pa.RecordBatch, places: Array, count: int) -> None:
    """Write a file of `count` batches, where `places` holds the batch number of each row."""
    order = np.argsort(places.astype(np.min_scalar_type(count)), kind="stable")
    bounds = np.searchsorted(places[order], np.arange(1, count))
    rows = rows if count == 1 else take_rows(rows, order)
    batches = (rows[start:stop] for start, stop in pairwise([0, *bounds.tolist(), len(rows)]))
    job.save_batches(file, rows.schema, batches)


def _load(job: Job, folder: str, files: Iterable[int], place: int) -> pa.Table:
    """Return batch number `place` of each of these files, as one table."""
    batches = fetch_each(job.work, lambda n: job.load_batch(f"{folder}/{n}.arrow", place), files)
    return pa.Table.from_batches(batches)
