"""Moving rows from many parts to many targets, through work files, in two hops.

In one hop, each target would read from each part, and reads would grow with the square of the
corpus. Here parts sort their rows into a few bands of targets. A merge takes one band from a group
of parts and sorts it by target, and a target reads one merged file for each group.

Up to some hundred megabytes of text, the reads of one hop cost less than the copy, so there is one.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from gramshard.pipelines.engine.job import Job
from gramshard.runtime.ragged import Array
from gramshard.schemas.tables import take_rows
from gramshard.storage.paths import fetch_each

PARTS_PER_TASK = 8  # a merge, and a target, hold about this many parts' worth of rows
_MOST_PARTS_FOR_ONE_HOP = 128


@dataclass(frozen=True)
class Shuffle:
    job: Job
    name: str
    parts: int
    targets: int

    @property
    def merges(self) -> int:
        return 0 if self._is_direct else self._groups * self._bands

    def scatter(self, part: int, rows: pa.RecordBatch, targets: Array) -> None:
        if self._is_direct:
            self._save(self._part_file(part), rows, targets, self.targets)
            return
        aimed = rows.append_column("target", pa.array(targets.astype(np.int32)))
        self._save(self._part_file(part), aimed, targets % self._bands, self._bands)

    def merge(self, task: int, combine: Callable[[pa.Table], pa.Table] = lambda rows: rows) -> None:
        group, band = divmod(task, self._bands)
        parts = range(self.parts)[group * self._group_size :][: self._group_size]
        rows = combine(self._load(map(self._part_file, parts), band))
        places = rows["target"].to_numpy() // self._bands
        merged = pa.record_batch(
            {name: rows[name].combine_chunks() for name in rows.schema.names if name != "target"}
        )
        del rows
        self._save(self._merged_file(task), merged, places, math.ceil(self.targets / self._bands))

    def gather(self, target: int) -> pa.Table:
        """All of a target's rows, in no order to rely on."""
        if self._is_direct:
            return self._load(map(self._part_file, range(self.parts)), target)
        place, band = divmod(target, self._bands)
        return self._load(map(self._merged_file, range(band, self.merges, self._bands)), place)

    @property
    def _is_direct(self) -> bool:
        return self.parts <= _MOST_PARTS_FOR_ONE_HOP

    @property
    def _bands(self) -> int:
        """The number that makes both hops take about as many reads."""
        return min(self.targets, math.ceil(math.sqrt(self.parts) / PARTS_PER_TASK))

    @property
    def _group_size(self) -> int:
        return PARTS_PER_TASK * self._bands

    @property
    def _groups(self) -> int:
        return math.ceil(self.parts / self._group_size)

    def _part_file(self, part: int) -> str:
        # The stages remove `name` once the merges are done, and `merged-name` after the gathering.
        return self._merged_file(part) if self._is_direct else f"{self.name}/{part}.arrow"

    def _merged_file(self, task: int) -> str:
        return f"merged-{self.name}/{task}.arrow"

    def _save(self, file: str, rows: pa.RecordBatch, places: Array, count: int) -> None:
        order = np.argsort(places.astype(np.min_scalar_type(count)), kind="stable")
        bounds = np.searchsorted(places[order], np.arange(1, count))
        rows = rows if count == 1 else take_rows(rows, order)
        batches = (rows[start:stop] for start, stop in pairwise([0, *bounds.tolist(), len(rows)]))
        self.job.save_batches(file, rows.schema, batches)

    def _load(self, files: Iterable[str], place: int) -> pa.Table:
        batches = fetch_each(self.job.work, lambda file: self.job.load_batch(file, place), files)
        return pa.Table.from_batches(batches)
