"""Answers beside the input's columns, as a CSV file that is safe to open in a spreadsheet."""

import csv
import io

from gramshard.readers.labels import is_number
from gramshard.readers.layout import Layout
from gramshard.readers.rows import Rows, read_rows
from gramshard.schemas.errors import GramshardError
from gramshard.schemas.files import atomic_file
from gramshard.schemas.paths import AnyPath
from gramshard.trainer.classifier import Classifier
from gramshard.trainer.predictions import FilledText, LabelSet, Prediction

_ANSWER_COLUMNS = ("predicted_label", "probability")


def write_answers(
    classifier: Classifier,
    layouts: list[Layout],
    output: AnyPath,
    top_k: int,
    threshold: float,
    overwrite: bool,
) -> int:
    """Returns the number of rows. Several inputs' columns are matched by name."""
    _check_output(output, layouts, overwrite)
    keys = list(dict.fromkeys(key for layout in layouts for key in _column_keys(layout)))
    top_k = min(top_k, classifier.network.outputs)
    ranks = ["", *(f"_{rank + 1}" for rank in range(1, top_k))]
    header = [name for name, _ in keys] + [
        name + rank for rank in ranks for name in _ANSWER_COLUMNS
    ]
    if classifier.fills_masks:
        header.append("filled_text")
    elif classifier.stored.several_labels:
        header.append("predicted_labels")
    count = 0

    def answered(rows: Rows) -> tuple[Rows, list[Prediction]]:
        return rows, classifier.predict_fields(rows.texts, top_k, threshold)

    with atomic_file(output) as sink:
        # Excel takes a file for UTF-8 only if it has a byte-order mark.
        text = io.TextIOWrapper(sink, "utf-8-sig", newline="", write_through=True)
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(_as_text, header))
        for layout in layouts:
            own_keys = _column_keys(layout)
            for rows, answers in classifier.map(answered, read_rows(layout, every_column=True)):
                own = dict(zip(own_keys, rows.cells, strict=True))
                columns = [own[k].to_pylist() if k in own else [""] * len(rows) for k in keys]
                for answer, *cells in zip(answers, *columns, strict=True):
                    writer.writerow([*map(_as_text, cells), *_answer_cells(answer, top_k)])
                count += len(rows)
        text.detach()
    return count


def _answer_cells(answer: Prediction, top_k: int) -> list[str | float]:
    cells: list[str | float] = []
    for choice in answer.top:
        cells += _as_text(choice.label), round(choice.probability, 6)
    cells += [""] * (2 * top_k - len(cells))
    if isinstance(answer, FilledText):
        cells.append(_as_text(answer.text))
    elif isinstance(answer, LabelSet):
        cells.append(_as_text("; ".join(choice.label for choice in answer.labels)))
    return cells


def _column_keys(layout: Layout) -> list[tuple[str, int]]:
    """Each column's name, and how many before it have the same."""
    names = layout.columns.names or [f"column {at + 1}" for at in range(layout.columns.width)]
    return [(name, names[:at].count(name)) for at, name in enumerate(names)]


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    is_formula = cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula and not is_number(cell) else cell


def _check_output(output: AnyPath, layouts: list[Layout], overwrite: bool) -> None:
    if not output.exists():
        return
    is_ours = False
    if output.is_file() and output.resolve() not in (x.path.resolve() for x in layouts):
        with output.open("rb") as source:
            is_ours = '"{}","{}"'.format(*_ANSWER_COLUMNS).encode() in source.readline(2**20)
    if not is_ours:
        raise GramshardError(f"{output} exists, and is not ours to replace. Give -o another name.")
    if not overwrite:
        raise GramshardError(f"{output} holds earlier answers. Pass --overwrite to replace them.")
