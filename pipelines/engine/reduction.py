"""Brings the results of many tasks to a single step, without that step reading each one.

In a large job, a merge stage comes first. Each of its tasks reads a run of consecutive results,
shrinks them if it can, and packs them into a few files. A run is as long as there are runs, so no
task makes many more reads than the square root of their number. Other jobs have no such stage.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa

from gramshard.pipelines.engine.job import Job
from gramshard.pipelines.engine.stages import Stage
from gramshard.schemas.tables import table_from_bytes, table_to_bytes
from gramshard.storage.paths import fetch_each

MOST_PARTS_WITHOUT_MERGING = 256  # up to here, concurrent reads cost less than another stage
_PACK_BYTES = 4 * 2**20  # many packs are fetched at once, so each must be small


@dataclass(frozen=True)
class Reduction:
    """A sequence of results in work files, which a step reads in order with `load`.

    `combine` replaces a run's results with fewer, from which the step must get the same answer.
    """

    name: str
    folder: str  # where the sources are
    list_sources: Callable[[Any], Sequence[Any]]
    read: Callable[[Any, Any], Iterable[bytes]]  # returns the results in one of a job's sources
    combine: Callable[[Any, Iterator[bytes]], Iterable[bytes]] | None = None

    @classmethod
    def of_files(
        cls,
        name: str,
        file: Callable[[int], str],
        list_numbers: Callable[[Any], Sequence[int]],
        combine: Callable[[Any, Iterator[bytes]], Iterable[bytes]] | None = None,
    ) -> "Reduction":
        """Return the reduction of numbered files in one folder, which `save_bytes` wrote."""
        folder = file(0).partition("/")[0]
        return cls(name, folder, list_numbers, lambda job, n: [job.load_bytes(file(n))], combine)

    @property
    def merged(self) -> str:
        return f"merged-{self.name}"

    @property
    def folders(self) -> tuple[str, str]:
        """The folders that `load` may read."""
        return self.folder, self.merged

    def load(self, job: Job) -> Iterator[bytes]:
        """Yield the results in the order of their sources."""
        if not job.is_large:
            return self._read_each(job, self.list_sources(job))
        runs = [f"{self.merged}/{run}" for run in range(len(self.runs(job)))]
        counts = map(int, fetch_each(job.work, job.load_bytes, runs))
        names = [
            f"{run}-{n}" for run, count in zip(runs, counts, strict=True) for n in range(count)
        ]
        packs = map(table_from_bytes, fetch_each(job.work, job.load_bytes, names))
        return chain.from_iterable(pack["result"].to_pylist() for pack in packs)

    def runs(self, job: Job) -> list[Sequence[Any]]:
        return runs_of(self.list_sources(job))

    def merge(self, job: Job, run: int) -> None:
        """Save a run's results in packs, and then the number of those packs."""
        results, count = self._read_each(job, self.runs(job)[run]), 0
        for pack in _packs(self.combine(job, results) if self.combine else results):
            table = pa.table({"result": pa.array(pack, pa.large_binary())})
            job.save_bytes(f"{self.merged}/{run}-{count}", table_to_bytes(table))
            count += 1
        job.save_bytes(f"{self.merged}/{run}", b"%d" % count)

    def _read_each(self, job: Job, sources: Sequence[Any]) -> Iterator[bytes]:
        return chain.from_iterable(fetch_each(job.work, partial(self.read, job), sources))


def merge_stages(job: Job, title: str, *reductions: Reduction) -> list[Stage]:
    """Return the stage that must run before these reductions are loaded, if the job needs one."""

    def list_runs(job: Job) -> list[tuple[Reduction, int]]:
        return [(each, run) for each in reductions for run in range(len(each.runs(job)))]

    def merge(job: Job, task: int) -> None:
        reduction, run = list_runs(job)[task]
        reduction.merge(job, run)

    reads, writes = zip(*(each.folders for each in reductions), strict=True)
    stage = Stage(title, lambda job: [1] * len(list_runs(job)), merge, "groups", reads, writes)
    return [stage] if job.is_large else []


def run_length(count: int) -> int:
    """Return the length that divides `count` things into about as many runs."""
    return math.isqrt(count) + 1


def runs_of(items: Sequence[Any]) -> list[Sequence[Any]]:
    length = run_length(len(items))
    return [items[start : start + length] for start in range(0, len(items), length)]


def _packs(results: Iterable[bytes]) -> Iterator[list[bytes]]:
    pack, size = [], 0
    for result in results:
        pack.append(result)
        if (size := size + len(result)) >= _PACK_BYTES:
            yield pack
            pack, size = [], 0
    if pack:
        yield pack
