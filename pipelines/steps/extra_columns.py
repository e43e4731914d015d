"""Targets, weights and kept columns: their running totals, their checks and their final form."""

import math
from collections.abc import Mapping
from typing import Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from gramshard.inference.predictions import shortest
from gramshard.pipelines.job import BuildJob
from gramshard.readers.labels import refuse_placeholder
from gramshard.readers.values.kept import KeptTypes, typed_columns
from gramshard.runtime.errors import GramshardError
from gramshard.runtime.ragged import Array
from gramshard.schemas.manifest import KeptType
from gramshard.schemas.statistics import Targets
from gramshard.storage.files import Struct

_NUMBERS = ("target", "weight")
_TARGET_BINS = 10


class Moments(Struct):
    """The count, sum, spread and range of some numbers. Two of them add up to one."""

    count: int
    total: float
    squares: float  # the sum of the squared deviations from the mean
    lowest: float
    highest: float

    @classmethod
    def of(cls, values: Array) -> Self:
        total = math.fsum(values.tolist())
        squares = math.fsum(((values.astype(np.float64) - total / len(values)) ** 2).tolist())
        lowest, highest = shortest(values.min()), shortest(values.max())
        return cls(count=len(values), total=total, squares=squares, lowest=lowest, highest=highest)

    @property
    def mean(self) -> float:
        return self.total / self.count

    @property
    def std(self) -> float:
        return math.sqrt(self.squares / self.count)

    def __add__(self, other: "Moments") -> "Moments":
        count = self.count + other.count
        between = (self.mean - other.mean) ** 2 * self.count * other.count / count
        return Moments(
            count=count,
            total=self.total + other.total,
            squares=self.squares + other.squares + between,
            lowest=min(self.lowest, other.lowest),
            highest=max(self.highest, other.highest),
        )


class ExtraTotals(BaseModel):
    """A running summary of the extra columns of some rows."""

    numbers: dict[str, Moments] = {}  # of the target and the weight
    kept_types: KeptTypes = KeptTypes()
    target_bins: list[int] = [0] * _TARGET_BINS

    @classmethod
    def of_part(cls, rows: pa.RecordBatch) -> Self:
        """Summarize rows as they were read."""
        return cls(numbers=_moments(rows), kept_types=KeptTypes.of(rows))

    @classmethod
    def of_shard(cls, rows: pa.RecordBatch, plan: "ExtraPlan") -> Self:
        """Summarize a shard's rows. Unlike parts, shards do not depend on how files were read."""
        if not plan.target_edges:
            return cls(numbers=_moments(rows))
        edges = np.array(plan.target_edges[1:], np.float32)
        bins = np.searchsorted(edges, rows["target"], side="right")
        counts = np.bincount(bins, minlength=_TARGET_BINS).tolist()
        return cls(numbers=_moments(rows), target_bins=counts)

    def add(self, other: "ExtraTotals") -> None:
        for name, moments in other.numbers.items():
            self.numbers[name] = self.numbers[name] + moments if name in self.numbers else moments
        self.kept_types.add(other.kept_types)
        self.target_bins = np.add(self.target_bins, other.target_bins).tolist()

    def describe_targets(self, plan: "ExtraPlan") -> Targets:
        found, bins = self.numbers["target"], zip(plan.target_edges, self.target_bins, strict=True)
        return Targets(lowest=found.lowest, highest=found.highest, histogram=list(bins))


class ExtraPlan(Struct):
    """What is known of the extra columns once every file has been read."""

    kept_types: dict[str, KeptType]
    target_edges: list[float]  # the start of each bin of the histogram; empty without targets


def plan_extras(job: BuildJob, splits: Mapping[str, ExtraTotals]) -> ExtraPlan:
    """Check the targets and weights of each split's files, and choose the kept columns' types."""
    total, edges = ExtraTotals(), []
    for split, totals in splits.items():
        check_weights(split, totals)
        total.add(totals)
    if targets := total.numbers.get("target"):
        _check_targets(job, {split: x.numbers["target"] for split, x in splits.items()})
        starts = np.linspace(targets.lowest, targets.highest, _TARGET_BINS, endpoint=False)
        edges = list(map(shortest, starts))
    return ExtraPlan(kept_types=total.kept_types.narrowest, target_edges=edges)


def check_weights(split: str, totals: ExtraTotals) -> None:
    """Raise an error if the split has weights, and none is above 0."""
    if "weight" in totals.numbers and not totals.numbers["weight"].total:
        raise GramshardError(
            f"Every {split} row has a weight of 0, so none would count. Check the column that "
            "--weight names."
        )


def final_extras(job: BuildJob, plan: ExtraPlan, rows: pa.RecordBatch) -> dict[str, pa.Array]:
    """Return a part's extra columns as shards hold them. A file without weights gives 1."""
    extras = {name: rows[name] for name in _NUMBERS if name in rows.schema.names}
    if job.settings.weight is not None:
        extras.setdefault("weight", pa.array(np.ones(len(rows), np.float32)))
    return extras | ({"columns": typed_columns(rows, plan.kept_types)} if plan.kept_types else {})


def _moments(rows: pa.RecordBatch) -> dict[str, Moments]:
    return {x: Moments.of(rows[x].to_numpy()) for x in _NUMBERS if x in rows.schema.names}


def _check_targets(job: BuildJob, splits: Mapping[str, Moments]) -> None:
    train = splits["train"]
    if train.lowest == train.highest and not job.has_vocabulary:
        advice = "Raise --limit" if train.count == job.settings.limit else "Pass another --label"
        raise GramshardError(
            f"Every training row has the target {train.lowest:g}, so there is nothing to learn. "
            f"{advice}."
        )
    for split, found in splits.items():
        if found.lowest == found.highest < train.lowest:
            refuse_placeholder(f"The {split} split", [f"{found.lowest:g}"], ())
