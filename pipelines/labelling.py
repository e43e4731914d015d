"""A dataset's labels: one for all spellings of a value, in a settled order, with their names."""

from collections import Counter
from collections.abc import Iterable, Mapping

from gramshard.pipelines.borrowing import LABELS_FILE, BorrowedLabels
from gramshard.pipelines.job import Job
from gramshard.pipelines.parts import RowTally
from gramshard.pipelines.sources import load_sources
from gramshard.readers.labels import commonest_spellings, is_number, label_key, sort_labels
from gramshard.schemas.errors import GramshardError
from gramshard.schemas.files import Record


class Labels(Record):
    names: list[str]  # those of the training rows first
    values: list[list[str]]  # what stands for each in a file
    ids: dict[str, int]  # by spelling


def settle_labels(job: Job, declared: list[str], splits: Mapping[str, RowTally]) -> Labels:
    """A file's metadata may have `declared` its classes. Other files may give name or number."""
    numbered = {} if any(map(is_number, declared)) else {str(n): x for n, x in enumerate(declared)}
    train_rows = _label_rows([splits["train"]], numbered)
    all_rows = _label_rows(splits.values(), numbered)
    if job.has_vocabulary:
        lent = job.load(LABELS_FILE, BorrowedLabels)
        names, values = list(lent.names), list(lent.values)
        known = [*enumerate(names), *((at, x) for at, each in enumerate(values) for x in each)]
        ids = {label_key(label): at for at, label in known}
        values += ([label] for label in _add_new(train_rows, ids, names))
    else:
        trained = _trained_labels(job, declared, train_rows)
        names, values = _name_labels(job, trained), [[label] for label in trained]
        ids = {label_key(label): at for at, label in enumerate(trained)}
    values += ([label] for label in _add_new(all_rows, ids, names))
    for number, label in numbered.items():
        if (at := ids.get(label_key(label))) is not None and number not in ids:
            values[at] = [*values[at], number]
    if repeated := [key for key, count in Counter(map(label_key, names)).items() if count > 1]:
        raise GramshardError(f'With --label-names, "{repeated[0]}" would name two labels.')
    spellings = (label for tally in splits.values() for label in tally.label_rows)
    by_spelling = {x: ids[label_key(numbered.get(label_key(x), x))] for x in spellings}
    return Labels(names=names, values=values, ids=by_spelling)


def _add_new(rows: Counter[str], ids: dict[str, int], names: list[str]) -> list[str]:
    """Give the next ids to the labels of these rows that have none."""
    new = sort_labels(label for key, label in commonest_spellings(rows).items() if key not in ids)
    ids |= {label_key(label): at for at, label in enumerate(new, len(names))}
    names += new
    return new


def _label_rows(tallies: Iterable[RowTally], numbered: dict[str, str]) -> Counter[str]:
    rows: Counter[str] = Counter()
    for tally in tallies:
        for spelling, count in tally.label_rows.items():
            rows[numbered.get(label_key(spelling), spelling)] += count
    return rows


def _trained_labels(job: Job, declared: list[str], rows: Counter[str]) -> list[str]:
    found = list(commonest_spellings(rows).values())
    if job.settings.labels != "none":
        _check_trained_labels(job, found, rows.total())
    places = {label_key(name): at for at, name in enumerate(declared)}
    return sorted(sort_labels(found), key=lambda x: places.get(label_key(x), len(places)))


def _check_trained_labels(job: Job, labels: list[str], rows: int) -> None:
    assert job.columns.label is not None
    column = f"{job.columns.describe(job.columns.label)} of {load_sources(job).inputs[0].name}"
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


def _name_labels(job: Job, values: list[str]) -> list[str]:
    names = load_sources(job).label_names
    if names is not None and len(names) != len(values):
        raise GramshardError(
            f"--label-names gives {len(names)} names for {len(values)} labels: "
            f"{', '.join(values[:20])}. Give one name a line, in that order."
        )
    return list(names or values)
