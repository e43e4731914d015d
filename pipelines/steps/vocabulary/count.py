"""Counts n-grams in the training rows: first tokens, then bigrams, then trigrams.

Each length is counted as pairs of ids from the shorter lengths. An n-gram is never commoner than
its parts, so extending only the n-grams that were kept loses none.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from gramshard.pipelines.engine.job import cached_for_stage
from gramshard.pipelines.engine.reduction import merge_stages
from gramshard.pipelines.engine.stages import Stage, Step
from gramshard.pipelines.job import BuildJob
from gramshard.pipelines.steps.plan_shards import load_shard_plan
from gramshard.pipelines.steps.plan_splits import list_parts, list_ranges, load_plan
from gramshard.pipelines.steps.row_metadata import TRAIN
from gramshard.pipelines.steps.statistics import (
    NGRAMS_SHOWN,
    shown_labels,
    top_ngrams,
    top_ngrams_file,
)
from gramshard.pipelines.steps.tokenize import count_shuffle, count_training_rows, load_tokens
from gramshard.pipelines.steps.vocabulary import rank
from gramshard.pipelines.steps.vocabulary.aggregate import sum_counts, top_by_label
from gramshard.runtime.hashing import splitmix64
from gramshard.runtime.ragged import Ragged
from gramshard.schemas.tables import table_to_bytes
from gramshard.text.encoding import Encoder


def build_vocabulary(job: BuildJob) -> Iterator[Stage | Step]:
    """Yield stages that, for each n-gram length, count by part, sum by hash range, and rank."""
    for kind in rank.KINDS[: job.settings.ngrams]:
        shuffle, totals = count_shuffle(kind), rank.totals(kind)
        if kind != "token":  # tokens are counted as they are tokenized
            count = partial(_count_part, kind)
            yield Stage(f"Count {kind}s", list_parts, count, "rows", ["tokens"], shuffle.scattered)
        yield shuffle.merge_stage(f"Merge {kind}s")
        add, writes = partial(_sum_range, kind), [totals.folder, "top-ngrams"]
        yield Stage(f"Sum {kind}s", list_ranges, add, "ranges", [shuffle.merged], writes)
        yield from merge_stages(job, f"Rank {kind}s", totals, top_ngrams(kind))
        yield Step(partial(rank.rank_ngrams, kind), reads=totals.folders)
    yield Step(rank.write_vocabulary)


def _count_part(kind: str, job: BuildJob, part: int) -> None:
    tokens, rows = load_tokens(job, part)
    length, packed = rank.KINDS.index(kind) + 1, Ragged.empty(len(rows), np.int64)
    if (rows["split"].to_numpy() == TRAIN).any():
        packed = _encoder(job, length - 1).candidates(tokens, length)
    counted = count_training_rows(job, packed, rows)
    ranges = splitmix64(counted["ngram"].to_numpy()) % load_plan(job).ranges
    count_shuffle(kind).scatter(job, part, counted, ranges)


def _sum_range(kind: str, job: BuildJob, hash_range: int) -> None:
    train = load_shard_plan(job).splits["train"]
    shares = np.array([*train.label_rows, train.rows_without_labels]) / train.first_rows[-1]
    by_part = count_shuffle(kind).gather(job, hash_range)
    counts, by_label = sum_counts(by_part, shares, job.settings.min_count)
    job.save_bytes(rank.totals_file(kind, hash_range), table_to_bytes(pa.table(counts)))
    top = top_by_label(pa.table(by_label), shown_labels(job), NGRAMS_SHOWN)
    job.save_bytes(top_ngrams_file(kind, hash_range), table_to_bytes(top))


@cached_for_stage
def _encoder(job: BuildJob, longest: int) -> Encoder:
    return Encoder(rank.vocabulary_so_far(job, longest))
