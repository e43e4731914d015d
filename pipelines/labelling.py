"""A dataset's labels: one for all spellings of a value, in a settled order, with their names."""

from collections import Counter

from gramshard.pipelines.job import Job
from gramshard.pipelines.reading import InputSummary
from gramshard.readers.labels import commonest_spellings, is_number, label_key, sort_labels
from gramshard.schemas.errors import GramshardError
from gramshard.schemas.files import Record


class Labels(Record):
    names: list[str]  # those of the training rows first
    values: list[list[str]]  # what stands for each in a file
    trained: int
    ids: dict[str, int]  # by spelling


def settle_labels(job: Job, train: list[InputSummary], everything: list[InputSummary]) -> Labels:
    # A file's metadata may name its classes. Other files may then give either name or number.
    declared = next((i.layout.class_names for i in job.inputs if i.layout.class_names), ())
    numbered = {} if any(map(is_number, declared)) else {str(n): x for n, x in enumerate(declared)}

    train_rows = _label_rows(train, numbered)
    trained = commonest_spellings(train_rows)
    _check_trained_labels(job, list(trained.values()), train_rows.total())
    places = {label_key(name): at for at, name in enumerate(declared)}
    values = sorted(
        sort_labels(trained.values()), key=lambda x: places.get(label_key(x), len(places))
    )
    spelled = commonest_spellings(_label_rows(everything, numbered))
    values += sort_labels(value for key, value in spelled.items() if key not in trained)

    numbers = {label_key(name): [number] for number, name in numbered.items()}
    all_values = [[value, *numbers.get(label_key(value), [])] for value in values]
    ids = {label_key(value): at for at, each in enumerate(all_values) for value in each}
    return Labels(
        names=_name_labels(job, values, len(trained)),
        values=all_values,
        trained=len(trained),
        ids={
            label: ids[label_key(label)] for summary in everything for label in summary.label_rows
        },
    )


def _label_rows(summaries: list[InputSummary], numbered: dict[str, str]) -> Counter[str]:
    rows: Counter[str] = Counter()
    for summary in summaries:
        for spelling, count in summary.label_rows.items():
            rows[numbered.get(label_key(spelling), spelling)] += count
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
