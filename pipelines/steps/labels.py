"""Determines a dataset's labels: merges the spellings of each, then orders and names them."""

import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from gramshard.pipelines.job import BuildJob
from gramshard.pipelines.planning.base_vocabulary import LABELS_FILE, BaseLabels
from gramshard.pipelines.planning.sources import load_sources
from gramshard.pipelines.steps.parts import RowTotals
from gramshard.readers.label_sets import (
    SEPARATORS,
    candidate_separators,
    check_not_joined,
    find_separator,
)
from gramshard.readers.labels import (
    is_number,
    label_key,
    most_common_spellings,
    normalize_label,
    refuse_placeholder,
    sort_labels,
)
from gramshard.readers.rejects import NOT_ACCEPTED
from gramshard.runtime.errors import GramshardError
from gramshard.runtime.messages import listed
from gramshard.storage.files import Struct

_SCORE = re.compile(r"[-+]?(?:[0-9]+[.,]?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?%?")
_MOST_FRACTIONS = 12  # ratings in half stars, or in tenths, are still classes


class Labels(Struct):
    """A dataset's labels. A label's id is its position in `names` and `values`."""

    names: list[str]  # the labels of the training rows come first
    values: list[list[str]]  # the values that denote each label in input files
    ids: dict[str, int]  # by spelling


def resolve_labels(job: BuildJob, declared: list[str], splits: Mapping[str, RowTotals]) -> Labels:
    """Return the labels of all splits, or raise an error if they do not look like classes.

    `declared` holds the class names from a file's metadata, if any. Other files may then refer to
    such a class by its name or by its number.
    """
    if job.settings.is_regression:
        return Labels(names=[], values=[], ids={})
    numbered = {} if any(map(is_number, declared)) else {str(n): x for n, x in enumerate(declared)}
    train_rows = _label_rows([splits["train"]], numbered)
    all_rows = _label_rows(splits.values(), numbered)
    if job.columns.label is not None and job.labels_are_detected:
        _refuse_scores(job, all_rows)
    if job.columns.label is not None and (job.labels_are_detected or job.settings.labels != "one"):
        _refuse_unsplit_lists(job, all_rows, splits.values())
    if job.has_vocabulary:
        base = job.load(LABELS_FILE, BaseLabels)
        names, values = list(base.names), list(base.values)
        known = [*enumerate(names), *((at, x) for at, each in enumerate(values) for x in each)]
        ids = {label_key(label): at for at, label in known}
        values += ([label] for label in _add_new(train_rows, ids, names))
    else:
        trained = _trained_labels(job, declared, train_rows, splits["train"])
        names, values = _name_labels(job, trained, declared), [[label] for label in trained]
        ids = {label_key(label): at for at, label in enumerate(trained)}
    for split in splits.keys() - {"train"}:
        if not splits[split].rows_without_labels:
            refuse_placeholder(f"The {split} split", splits[split].label_rows, ids)
        if job.settings.labels == "several" and not job.reading.label_separator:
            check_not_joined(f"The {split} split", splits[split].label_rows, ids)
    values += ([label] for label in _add_new(all_rows, ids, names))
    for number, label in numbered.items():
        if (at := ids.get(label_key(label))) is not None and number not in ids:
            values[at] = [*values[at], number]
    if repeated := [key for key, count in Counter(map(label_key, names)).items() if count > 1]:
        raise GramshardError(f'With --label-names, "{repeated[0]}" would name two labels.')
    spellings = (label for counts in splits.values() for label in counts.label_rows)
    by_spelling = {x: ids[label_key(numbered.get(label_key(x), x))] for x in spellings}
    return Labels(names=names, values=values, ids=by_spelling)


def _add_new(rows: Counter[str], ids: dict[str, int], names: list[str]) -> list[str]:
    """Add these rows' unknown labels to `ids` and `names`, and return them."""
    new = sort_labels(label for key, label in most_common_spellings(rows).items() if key not in ids)
    ids |= {label_key(label): at for at, label in enumerate(new, len(names))}
    names += new
    return new


def _label_rows(splits: Iterable[RowTotals], numbered: dict[str, str]) -> Counter[str]:
    """Count rows by label over these splits, reading a declared class's number as its name."""
    rows: Counter[str] = Counter()
    for counts in splits:
        for spelling, count in counts.label_rows.items():
            rows[numbered.get(label_key(spelling), spelling)] += count
    return rows


def _trained_labels(
    job: BuildJob, declared: list[str], rows: Counter[str], train: RowTotals
) -> list[str]:
    """Return the labels of the training rows: the declared ones in order, then the rest sorted."""
    found = list(most_common_spellings(rows).values())
    if job.settings.labels != "none":
        _check_trained_labels(job, found, train, rows.total())
    places = {label_key(name): at for at, name in enumerate(declared)}
    return sorted(sort_labels(found), key=lambda x: places.get(label_key(x), len(places)))


def _label_source(job: BuildJob) -> str:
    """Return where the labels come from, for use in a message."""
    if job.columns.label is None:
        return "the inputs' names"
    return f"{job.columns.describe(job.columns.label)} of {load_sources(job).inputs[0].name}"


def _refuse_scores(job: BuildJob, labels: Collection[str]) -> None:
    """Raise an error if the labels look like a continuous score."""
    numbers = [label for label in map(normalize_label, labels) if _SCORE.fullmatch(label)]
    fractions = [number for number in numbers if not number.lstrip("+-").isdecimal()]
    if len(numbers) > 0.95 * len(labels) and len(fractions) > _MOST_FRACTIONS:
        raise GramshardError(
            f"{len(numbers):,} different numbers, such as {listed(fractions[:3])}, appear in "
            f"{_label_source(job)}, so it is a score and not a class. To predict it, pass --task "
            "regression. Or round it to a few classes, or pass another --label. If each number is "
            "a class, pass --labels one."
        )


def _refuse_unsplit_lists(
    job: BuildJob, labels: Counter[str], splits: Collection[RowTotals]
) -> None:
    """Raise an error if the full set of labels reveals a separator that the first rows did not."""
    has_sets = any(x.rows_without_labels or x.label_rows.total() > x.rows for x in splits)
    if has_sets or job.reading.label_separator:
        return
    if separator := find_separator(labels, [*SEPARATORS, *candidate_separators(labels)]):
        example = max(labels, key=lambda label: separator in label[1:-1])
        raise GramshardError(
            f'Labels such as "{example[:60]}" appear in {_label_source(job)}. If those are '
            f"lists, pass --label-separator {shlex.quote(separator)}. If each is one class, pass "
            "--labels one."
        )


def _check_trained_labels(job: BuildJob, labels: list[str], train: RowTotals, rows: int) -> None:
    if len(labels) + bool(train.rows_without_labels) < 2:
        advice = "Add rows of another class, or pass --label"
        if job.settings.limit and train.rows + train.rejected.total() >= job.settings.limit:
            advice = "Raise --limit"
        elif train.rejected[NOT_ACCEPTED]:
            advice = "To learn which rows are accepted, pass --label answer"
        found = f'Only one class, "{labels[0][:60]}",' if labels else "No label"
        raise GramshardError(
            f"{found} appears in {_label_source(job)}, and a classifier needs two classes. "
            f"{advice}."
        )
    if train.rows > 1 and rows == train.rows * len(labels):
        raise GramshardError(
            f"Every row has the same labels, {listed(labels)}, in {_label_source(job)}. "
            "Pass another --label."
        )
    if rows >= 10 and len(labels) > 0.8 * (rows + train.rows_without_labels):
        raise GramshardError(
            f"{len(labels):,} different labels for {train.rows:,} rows appear in "
            f"{_label_source(job)}, so it is not a column of classes. Pass another --label or, if "
            "they are lists, --label-separator."
        )


def _name_labels(job: BuildJob, values: list[str], declared: list[str]) -> list[str]:
    """Return the name of each label, from `--label-names` if it was given.

    The names may also match the declared labels, even if some of those have no training row.
    """
    names = load_sources(job).label_names
    if names is not None and len(names) == len(declared) and {*values} <= {*declared}:
        return [names[declared.index(value)] for value in values]
    if names is not None and len(names) != len(values):
        raise GramshardError(
            f"--label-names gives {len(names)} names for {len(values)} labels: "
            f"{', '.join(values[:20])}. Give one name per line, in that order."
        )
    return list(names or values)
