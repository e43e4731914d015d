"""Sums the counts of the tokenized parts, and plans each split's buckets and shards from them."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from gramshard.pipelines.engine.job import cached_for_stage
from gramshard.pipelines.engine.reduction import Reduction
from gramshard.pipelines.engine.stages import Step
from gramshard.pipelines.job import BuildJob
from gramshard.pipelines.steps.buckets import automatic_bounds, describe_lengths
from gramshard.pipelines.steps.plan_splits import SplitPlan, load_plan, part_numbers
from gramshard.pipelines.steps.tokenize import PartSummary, RowCounts, part_summary_file
from gramshard.runtime.errors import GramshardError
from gramshard.runtime.ragged import offsets_of
from gramshard.schemas.manifest import Bucket
from gramshard.schemas.padding import padding_fraction
from gramshard.schemas.settings import SPLITS
from gramshard.schemas.shards.files import ID_BYTES, ROW_BYTES
from gramshard.schemas.shards.tar_rows import OVERHEAD_PER_ROW
from gramshard.schemas.statistics import Lengths
from gramshard.storage.files import Struct

_SHARD_PLAN_FILE = "shard-plan.json"


class SplitShards(Struct):
    """One split's totals, buckets and numbers of shards."""

    first_rows: list[int]  # the number of each part's first row
    label_rows: list[int]
    rows_without_labels: int
    tokens: int
    truncated: int
    alphabet: str
    padding_fraction: float
    buckets: list[Bucket]
    bucket_shards: list[int]  # the number of shards in each bucket
    lengths: Lengths
    dropped: dict[str, int]  # the rows that `--dedupe` dropped, by reason


class PlannedShard(Struct):
    split: str
    bucket: int
    number: int


class ShardPlan(Struct):
    """The shards to write for each split that has rows."""

    splits: dict[str, SplitShards]

    @cached_property
    def shards(self) -> list[PlannedShard]:
        return [
            PlannedShard(split=name, bucket=bucket, number=number)
            for name, split in self.splits.items()
            for bucket, count in enumerate(split.bucket_shards)
            for number in range(count)
        ]


def _sum_summaries(summaries: Iterable[bytes]) -> PartSummary:
    totals = {name: RowCounts() for name in SPLITS}
    for part in map(PartSummary.model_validate_json, summaries):
        for name, total in totals.items():
            total.add(part.splits[name])
    return PartSummary(splits=totals)


def _merge_summaries(_: BuildJob, summaries: Iterable[bytes]) -> list[bytes]:
    return [_sum_summaries(summaries).model_dump_json().encode()]


def _plan_shards(job: BuildJob) -> None:
    plan, totals = load_plan(job), _sum_summaries(PART_SUMMARIES.load(job)).splits
    if not totals["train"].by_length:
        raise GramshardError("Every training text is also held out, so --dedupe leaves no row.")
    for emptied in (total for total in totals.values() if not total.by_length):
        totals["train"].dropped += emptied.dropped
    splits = {name: _plan_split(job, plan, x) for name, x in totals.items() if x.by_length}
    job.save(_SHARD_PLAN_FILE, ShardPlan(splits=splits))


@cached_for_stage
def load_shard_plan(job: BuildJob) -> ShardPlan:
    return job.load(_SHARD_PLAN_FILE, ShardPlan)


def _plan_split(job: BuildJob, plan: SplitPlan, totals: RowCounts) -> SplitShards:
    by_length = totals.by_length
    bounds = automatic_bounds(by_length) if job.settings.buckets is None else job.settings.buckets
    buckets = _fill_buckets(bounds, by_length)
    rows = [bucket.total() for bucket in buckets]
    tokens = [sum(length * count for length, count in bucket.items()) for bucket in buckets]
    sizes = np.array(tokens) * job.settings.ngrams * ID_BYTES + np.array(rows) * ROW_BYTES
    sizes += np.array(rows) * (totals.extra_bytes // sum(rows))
    if job.settings.format == "webdataset":
        sizes += np.array(rows) * OVERHEAD_PER_ROW
    bounds_and_rows = zip([*bounds, max(by_length)], rows, strict=False)
    return SplitShards(
        first_rows=offsets_of(np.array(totals.part_rows)).tolist(),
        label_rows=[totals.by_label[label] for label in range(len(plan.labels.names))],
        rows_without_labels=totals.without_labels,
        tokens=sum(tokens),
        truncated=totals.truncated,
        alphabet=totals.alphabet,
        padding_fraction=padding_fraction(buckets),
        buckets=[Bucket(max_length=bound, rows=count) for bound, count in bounds_and_rows],
        bucket_shards=[math.ceil(size / job.shard_bytes) for size in sizes],
        lengths=describe_lengths(by_length, buckets),
        dropped=dict(sorted(totals.dropped.items())),
    )


def _fill_buckets(bounds: Sequence[int], by_length: Mapping[int, int]) -> list[Counter[int]]:
    """Return each bucket's row counts by length. Rows past the last bound get an extra bucket."""
    past_bounds = not bounds or max(by_length) > bounds[-1]
    buckets: list[Counter[int]] = [Counter() for _ in range(len(bounds) + past_bounds)]
    for length, rows in by_length.items():
        buckets[bisect_left(bounds, length)][length] = rows
    return buckets


PART_SUMMARIES = Reduction.of_files("lengths", part_summary_file, part_numbers, _merge_summaries)
PLAN_SHARDS = Step(_plan_shards, reads=PART_SUMMARIES.folders)
