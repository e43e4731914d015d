"""`gramshard predict`."""

import sys
from collections.abc import Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gramshard.cli.flags import (
    READ_FLAGS,
    CodeOption,
    JsonOption,
    ModelArgument,
    ThresholdOption,
    keywords_of,
    with_flags,
)
from gramshard.cli.terminal import counted, note, printable, say_json
from gramshard.schemas.settings import ReadSettings, require

if TYPE_CHECKING:
    from gramshard.readers.layout import Layout
    from gramshard.trainer import Classifier, Prediction


@with_flags(READ_FLAGS)
def predict(
    model: ModelArgument,
    texts: Annotated[list[str] | None, typer.Argument(metavar="TEXT", help="Texts.")] = None,
    file: Annotated[
        str | None, typer.Option(metavar="PATH", help="Rows in any format, or one text a line.")
    ] = None,
    output: Annotated[
        str | None,
        typer.Option("-o", "--output", metavar="CSV", help="Save --file's columns and answers."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace earlier answers.")
    ] = False,
    top_k: Annotated[int, typer.Option(metavar="K", min=1, help="Labels for each text.")] = 1,
    threshold: ThresholdOption = 0.5,
    code: CodeOption = None,
    json: JsonOption = False,
    **flags: Any,
) -> None:
    """Label texts, a file's rows, or each line of stdin. One answer a line, in order."""
    require(not (texts and file), "Give texts or --file, not both.")
    require(not output or (file and not json), "-o writes CSV: it needs --file, and no --json.")
    reading = ReadSettings(**keywords_of(flags, READ_FLAGS))
    from gramshard.readers.rows import read_rows
    from gramshard.readers.streams import arriving_lines
    from gramshard.schemas.paths import as_path
    from gramshard.trainer import load_model
    from gramshard.trainer.answer_files import write_answers

    classifier = load_model(model, code)
    if file and output:
        layouts = _layouts(classifier, file, reading)
        count = write_answers(classifier, layouts, as_path(output), top_k, threshold, overwrite)
        note(f"Wrote {counted(count, 'answer')} to {output}.")
    elif file:
        batches = (
            rows for layout in _layouts(classifier, file, reading) for rows in read_rows(layout)
        )
        _print((classifier.predict_fields(rows.texts, top_k, threshold) for rows in batches), json)
    elif texts:
        _print([classifier.predict(texts, top_k, threshold)], json)
    else:
        if sys.stdin.isatty():
            note("Type one text a line. End with Ctrl-D.")
        arriving = arriving_lines(sys.stdin.fileno(), reading.encoding)
        _print((classifier.predict(lines, top_k, threshold) for lines in arriving), json)


def _layouts(classifier: "Classifier", path: str, reading: ReadSettings) -> list["Layout"]:
    from gramshard.readers.formats import detect_layouts
    from gramshard.readers.inputs import expand
    from gramshard.schemas.paths import as_path

    like = classifier.manifest.columns
    answers = classifier.known_labels.keys()
    layouts = detect_layouts(expand(as_path(path)), reading, like, answers)
    for summary in dict.fromkeys(layout.columns.summary() for layout in layouts):
        note(f"{path}: {summary}")
    return layouts


def _print(batches: Iterable[list["Prediction"]], json: bool) -> None:
    for predictions in batches:
        for prediction in predictions:
            say_json(asdict(prediction)) if json else print(_as_line(prediction))
        sys.stdout.flush()


def _as_line(prediction: "Prediction") -> str:
    from gramshard.trainer.predictions import FilledText, LabelSet

    choices, cells = prediction.top, []
    if isinstance(prediction, FilledText):
        cells.append(printable(prediction.text))
        choices = choices if len(choices) > 1 else []
    elif isinstance(prediction, LabelSet) and len(choices) == 1:
        choices = prediction.labels
    return "\t".join([*cells, *(f"{printable(c.label)}\t{c.probability:.4f}" for c in choices)])
