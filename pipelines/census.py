"""What the tokenized parts add up to, and from that each split's buckets and shards."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import numpy as np

from gramshard.pipelines.buckets import automatic_bounds
from gramshard.pipelines.job import Job
from gramshard.pipelines.planning import Plan, load_plan
from gramshard.pipelines.tokenizing import PartSummary, RowCounts, part_summary_file
from gramshard.schemas.files import Record
from gramshard.schemas.manifest import Bucket
from gramshard.schemas.ragged import offsets_of
from gramshard.schemas.settings import SPLITS
from gramshard.schemas.shards import ID_BYTES, ROW_BYTES
from gramshard.schemas.tar_rows import OVERHEAD_PER_ROW

_CENSUS_FILE = "census.json"
_NO_ROWS = RowCounts(by_length={}, by_label={}, truncated=0)


class SplitCensus(Record):
    first_rows: list[int]  # the number of each part's first row
    label_rows: list[int]
    tokens: int
    truncated: int
    padding_fraction: float
    buckets: list[Bucket]
    bucket_shards: list[int]


class PlannedShard(Record):
    split: str
    bucket: int
    number: int


class Census(Record):
    splits: dict[str, SplitCensus]

    @classmethod
    def load(cls, job: Job) -> Self:
        return job.load(_CENSUS_FILE, cls)

    @property
    def shards(self) -> list[PlannedShard]:
        return [
            PlannedShard(split=name, bucket=bucket, number=number)
            for name, split in self.splits.items()
            for bucket, count in enumerate(split.bucket_shards)
            for number in range(count)
        ]


def take_census(job: Job) -> None:
    plan = load_plan(job)
    parts = [job.load(part_summary_file(part), PartSummary) for part in range(len(plan.parts))]
    splits = {
        name: _split_census(job, plan, [part.splits.get(name, _NO_ROWS) for part in parts])
        for name in SPLITS
        if any(name in part.splits for part in parts)
    }
    job.save(_CENSUS_FILE, Census(splits=splits))


def _split_census(job: Job, plan: Plan, parts: list[RowCounts]) -> SplitCensus:
    by_length = _added(part.by_length for part in parts)
    by_label = _added(part.by_label for part in parts)
    bounds = automatic_bounds(by_length) if job.settings.buckets is None else job.settings.buckets
    buckets = _fill_buckets(bounds, by_length)
    rows = [bucket.total() for bucket in buckets]
    tokens = [sum(length * count for length, count in bucket.items()) for bucket in buckets]
    padded = sum(max(bucket, default=0) * bucket.total() for bucket in buckets)
    sizes = np.array(tokens) * job.settings.ngrams * ID_BYTES + np.array(rows) * ROW_BYTES
    if job.settings.format == "webdataset":
        sizes += np.array(rows) * OVERHEAD_PER_ROW
    return SplitCensus(
        first_rows=offsets_of(np.array([sum(part.by_label.values()) for part in parts])).tolist(),
        label_rows=[by_label[label] for label in range(len(plan.labels.names))],
        tokens=sum(tokens),
        truncated=sum(part.truncated for part in parts),
        padding_fraction=1 - sum(tokens) / padded if padded else 0.0,
        buckets=[
            Bucket(max_length=bound, rows=count)
            for bound, count in zip([*bounds, max(by_length)], rows, strict=False)
        ],
        bucket_shards=[math.ceil(size / job.shard_bytes) for size in sizes],
    )


def _added(counts: Iterable[Mapping[int, int]]) -> Counter[int]:
    total: Counter[int] = Counter()
    for count in counts:
        total.update(count)
    return total


def _fill_buckets(bounds: Sequence[int], by_length: Mapping[int, int]) -> list[Counter[int]]:
    """Rows by length for each bucket, with one more bucket if any row is past the last bound."""
    past_bounds = not bounds or max(by_length) > bounds[-1]
    buckets: list[Counter[int]] = [Counter() for _ in range(len(bounds) + past_bounds)]
    for length, rows in by_length.items():
        buckets[bisect_left(bounds, length)][length] = rows
    return buckets
