"""Step 2: with every input counted, check the rows, and settle the labels and the splits."""

import math
from collections import Counter
from collections.abc import Iterator

from gramshard.pipelines.job import Job
from gramshard.pipelines.reading import InputSummary, input_summaries
from gramshard.readers.labels import commonest_spellings, label_key, sort_labels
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
    labels: list[str]
    label_values: list[str]
    label_ids: dict[str, int]  # by spelling
    valid_fraction: float
    unsplit_labels: list[int]  # their rows stay in train, or it would have none of them


def plan_parts(job: Job) -> list[int]:
    summaries = input_summaries(job)
    for split in SPLITS:
        _check_rows(job, split, summaries)
    train = _of_split(job, "train", summaries)
    label_values, trained = _settle_labels(job, train, summaries)
    positions = {label_key(label): at for at, label in enumerate(label_values)}
    label_ids = {
        spelling: positions[label_key(spelling)]
        for summary in summaries
        for spelling in summary.label_rows
    }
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
        labels=_name_labels(job, label_values, trained),
        label_values=label_values,
        label_ids=label_ids,
        valid_fraction=valid_fraction,
        unsplit_labels=sorted({*range(trained)} - {label_ids[label] for label in staying}),
    )
    job.save(RULES_FILE, installed_rules(job.settings.tokenizer))
    job.save(PLAN_FILE, plan)
    return [part.rows for part in parts]


def load_plan(job: Job) -> Plan:
    return job.load(PLAN_FILE, Plan)


def _of_split(job: Job, split: str, summaries: list[InputSummary]) -> list[InputSummary]:
    return [s for s, source in zip(summaries, job.inputs, strict=True) if source.split == split]


def _check_rows(job: Job, split: str, summaries: list[InputSummary]) -> None:
    summaries = _of_split(job, split, summaries)
    kept = sum(sum(summary.part_rows) for summary in summaries)
    rejected = sum(sum(summary.rejected.values()) for summary in summaries)
    example = next((summary.first_reject for summary in summaries if summary.first_reject), "")
    check_rejected(rejected, kept + rejected, example, job.max_rejected)
    if summaries and not kept:
        raise GramshardError(f"No {split} row has both a text and a label. {example}")


def _settle_labels(
    job: Job, train: list[InputSummary], summaries: list[InputSummary]
) -> tuple[list[str], int]:
    """All labels, with the training labels first, and how many those are."""
    train_rows = _label_rows(train)
    trained = commonest_spellings(train_rows)
    _check_trained_labels(job, list(trained.values()), train_rows.total())
    everywhere = commonest_spellings(_label_rows(summaries))
    unseen = [label for key, label in everywhere.items() if key not in trained]
    return sort_labels(trained.values()) + sort_labels(unseen), len(trained)


def _label_rows(summaries: list[InputSummary]) -> Counter[str]:
    rows: Counter[str] = Counter()
    for summary in summaries:
        rows.update(summary.label_rows)
    return rows


def _check_trained_labels(job: Job, labels: list[str], rows: int) -> None:
    layout = job.inputs[0].layout
    assert layout.columns.label is not None
    column = f"{layout.columns.describe(layout.columns.label)} of {layout.path}"
    if len(labels) == 1:
        advice = "Raise --limit" if job.settings.limit else "Add rows of another, or pass --label"
        raise GramshardError(
            f'Only one class, "{labels[0][:60]}", stands in {column}, and a classifier needs two. '
            f"{advice}."
        )
    if rows >= 10 and len(labels) > 0.8 * rows:
        raise GramshardError(
            f"{len(labels):,} different labels for {rows:,} rows stand in {column}, "
            "so it is not a column of classes. Pass --label."
        )


def _name_labels(job: Job, values: list[str], trained: int) -> list[str]:
    if job.label_names is None:
        return values
    if len(job.label_names) != trained:
        raise GramshardError(
            f"--label-names gives {len(job.label_names)} names for {trained} labels: "
            f"{', '.join(values[:trained][:20])}. Give one name a line, in that order."
        )
    labels = job.label_names + values[trained:]
    if repeated := [key for key, count in Counter(map(label_key, labels)).items() if count > 1]:
        raise GramshardError(f'With --label-names, "{repeated[0]}" would name two labels.')
    return labels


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
