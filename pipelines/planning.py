"""Step 2: with every input counted, check the rows, and settle the labels and the splits."""

import math
from collections.abc import Iterator

from gramshard.pipelines.job import Job
from gramshard.pipelines.labelling import Labels, settle_labels
from gramshard.pipelines.reading import InputSummary, input_summaries
from gramshard.readers.rejects import check_rejected
from gramshard.schemas.errors import GramshardError
from gramshard.schemas.files import Record
from gramshard.schemas.settings import SPLITS
from gramshard.text.spacy_rules import installed_rules

PLAN_FILE = "plan.json"
RULES_FILE = "tokenizer.json"

_VALID_SHARE = 0.05
_MOST_VALID_ROWS = 20_000  # enough to measure accuracy within about half a point
_FEWEST_ROWS_TO_SPLIT = 200
_PARTS_PER_RANGE = 8


class Part(Record):
    file: int
    number: int
    rows: int


class Plan(Record):
    parts: list[Part]
    ranges: int  # n-grams are counted in this many tasks, each taking a range of hashes
    labels: Labels
    valid_fraction: float
    unsplit_labels: list[int]  # their rows stay in train, or it would have none of them

    @property
    def part_rows(self) -> list[int]:
        return [part.rows for part in self.parts]


def plan_parts(job: Job) -> list[int]:
    summaries = input_summaries(job)
    for split in SPLITS:
        _check_rows(job, split, summaries)
    train = _of_split(job, "train", summaries)
    labels = settle_labels(job, train, summaries)
    valid_fraction = _valid_fraction(job, sum(sum(summary.part_rows) for summary in train))
    staying = set(_labels_that_stay(train, valid_fraction + job.settings.test_fraction))
    parts = [
        Part(file=file, number=number, rows=rows)
        for file, summary in enumerate(summaries)
        for number, rows in enumerate(summary.part_rows)
    ]
    plan = Plan(
        parts=parts,
        ranges=max(min(len(parts), 4), math.ceil(len(parts) / _PARTS_PER_RANGE)),
        labels=labels,
        valid_fraction=valid_fraction,
        unsplit_labels=sorted({*range(labels.trained)} - {labels.ids[label] for label in staying}),
    )
    job.save(RULES_FILE, installed_rules(job.settings.tokenizer))
    job.save(PLAN_FILE, plan)
    return plan.part_rows


def load_plan(job: Job) -> Plan:
    return job.load(PLAN_FILE, Plan)


def _of_split(job: Job, split: str, summaries: list[InputSummary]) -> list[InputSummary]:
    return [s for s, source in zip(summaries, job.inputs, strict=True) if source.split == split]


def _check_rows(job: Job, split: str, summaries: list[InputSummary]) -> None:
    summaries = _of_split(job, split, summaries)
    kept = sum(sum(summary.part_rows) for summary in summaries)
    read = kept + sum(sum(summary.rejected.values()) for summary in summaries)
    examples = [example for summary in summaries for example in summary.examples]
    check_rejected(
        sum(summary.malformed for summary in summaries), read, examples, job.max_rejected
    )
    if summaries and not kept:
        cause = examples[0] if examples else "Lower --min-chars." if read else "There is none."
        raise GramshardError(f"No {split} row could be used. {cause}")


def _valid_fraction(job: Job, train_rows: int) -> float:
    if job.settings.valid_fraction is not None:
        return job.settings.valid_fraction
    if train_rows < _FEWEST_ROWS_TO_SPLIT or any(file.split == "valid" for file in job.inputs):
        return 0.0
    left = 1 - job.settings.test_fraction
    return min(_VALID_SHARE, _MOST_VALID_ROWS / train_rows, left / 2)


def _labels_that_stay(train: list[InputSummary], moved_fraction: float) -> Iterator[str]:
    for summary in train:
        yield from (label for label, top in summary.highest_draws.items() if top >= moved_fraction)
