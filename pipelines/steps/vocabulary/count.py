"""Counting n-grams in the training rows: tokens first, then pairs of ids, then pairs with those.

An n-gram is never commoner than its parts, so extending only what was kept loses none.
"""

import numpy as np
import pyarrow as pa

from gramshard.pipelines.engine.job import Job, cached_for_stage
from gramshard.pipelines.steps.plan_shards import load_shard_plan
from gramshard.pipelines.steps.plan_splits import load_plan
from gramshard.pipelines.steps.row_metadata import TRAIN
from gramshard.pipelines.steps.statistics import NGRAMS_SHOWN, shown_labels, top_ngrams_file
from gramshard.pipelines.steps.tokenize import load_tokens, tally_rows, tally_shuffle
from gramshard.pipelines.steps.vocabulary.aggregate import combine, sum_counts, top_by_label
from gramshard.pipelines.steps.vocabulary.rank import KINDS, counts_file, vocabulary_so_far
from gramshard.runtime.hashing import splitmix64
from gramshard.runtime.ragged import Ragged
from gramshard.text.encoding import Encoder
from gramshard.text.kernels.key_table import ABSENT, number_distinct


def tally_ngrams(kind: str, job: Job, part: int) -> None:
    tokens, rows = load_tokens(job, part)
    length, packed = KINDS.index(kind) + 1, Ragged.empty(len(rows), np.int64)
    if (rows["split"].to_numpy() == TRAIN).any():
        packed = _encoder(job, length - 1).candidates(tokens, length)
    distinct, positions = number_distinct(packed.values)
    counted = tally_rows(job, packed.with_values(positions), pa.array(distinct), rows)
    counted = counted.filter(counted["ngram"].to_numpy() != ABSENT)
    shuffle = tally_shuffle(job, kind)
    shuffle.scatter(part, counted, splitmix64(counted["ngram"].to_numpy()) % shuffle.targets)


def list_merges(kind: str, job: Job) -> list[float]:
    return [1] * tally_shuffle(job, kind).merges


def merge_tallies(kind: str, job: Job, task: int) -> None:
    tally_shuffle(job, kind).merge(task, combine)


def list_ranges(job: Job) -> list[float]:
    return [1] * load_plan(job).ranges


def count_range(kind: str, job: Job, hash_range: int) -> None:
    train = load_shard_plan(job).splits["train"]
    shares = np.array([*train.label_rows, train.rows_without_labels]) / train.first_rows[-1]
    tallies = tally_shuffle(job, kind).gather(hash_range)
    counts, by_label = sum_counts(tallies, shares, job.settings.min_count)
    job.save_batch(counts_file(kind, hash_range), counts)
    job.save_batch(
        top_ngrams_file(kind, hash_range), top_by_label(by_label, shown_labels(job), NGRAMS_SHOWN)
    )


@cached_for_stage
def _encoder(job: Job, longest: int) -> Encoder:
    return Encoder(vocabulary_so_far(job, longest))
