"""`gramshard eval` and `gramshard predict`."""

import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gramshard.cli.flags import READ_FLAGS, JsonOption, ModelArgument, keywords_of, with_flags
from gramshard.cli.terminal import counted, note, printable, say_json
from gramshard.schemas.settings import ReadSettings, require

if TYPE_CHECKING:
    from gramshard.trainer import Classifier, Prediction


@with_flags(READ_FLAGS)
def evaluate(
    model: ModelArgument,
    data: Annotated[Path, typer.Argument(metavar="DATASET_OR_FILE", help="Labelled rows.")],
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default test, or else valid.")
    ] = None,
    json: JsonOption = False,
    **flags: Any,
) -> None:
    """Score a model: accuracy, precision, recall and F1 by class, and a confusion table."""
    report_evaluation(model, data, split, json, keywords_of(flags, READ_FLAGS))


def report_evaluation(
    model: Path, data: Path, split: str | None, json: bool, reading: dict[str, Any]
) -> None:
    from gramshard import trainer
    from gramshard.cli.reports import print_evaluation

    result = trainer.evaluate(model, data, split, progress=True, **reading)
    if split is None and data.is_dir() and result.source == "valid":
        note("There is no test split, so this reports on the validation rows.", "yellow")
    if result.rejected:
        note(f"{counted(result.rejected, 'malformed row')} could not be scored.", "yellow")
    if result.unseen_labels:
        listed = ", ".join(result.unseen_labels[:10])
        note(f"Training never saw these labels, so their rows count as wrong: {listed}.", "yellow")
    if json:
        say_json(result.to_json())
    else:
        print_evaluation(result)


@with_flags(READ_FLAGS)
def predict(
    model: ModelArgument,
    texts: Annotated[list[str] | None, typer.Argument(metavar="[TEXT]...", help="Texts.")] = None,
    file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table, or one text a line.")
    ] = None,
    top_k: Annotated[int, typer.Option(metavar="K", min=1, help="Labels for each text.")] = 1,
    json: JsonOption = False,
    **flags: Any,
) -> None:
    """Label texts, or a file's rows, or else each line of stdin. One answer a line, in order."""
    require(not (texts and file), "Give texts or --file, not both.")
    reading = ReadSettings(**keywords_of(flags, READ_FLAGS))
    from gramshard.trainer import load_model

    for predictions in _predictions(load_model(model), texts, file, reading, top_k):
        for prediction in predictions:
            if json:
                say_json(asdict(prediction))
            else:
                print(
                    *(f"{printable(c.label)}\t{c.probability:.4f}" for c in prediction.top),
                    sep="\t",
                )
        sys.stdout.flush()


def _predictions(
    classifier: "Classifier",
    texts: list[str] | None,
    file: Path | None,
    reading: ReadSettings,
    top_k: int,
) -> Iterator[list["Prediction"]]:
    from gramshard.readers.layout import detect_layout
    from gramshard.readers.rows import read_rows
    from gramshard.readers.text_files import arriving_lines

    if texts:
        yield classifier.predict(texts, top_k)
    elif file:
        layout = detect_layout(file, reading, classifier.manifest.columns, labelled=False)
        note(f"{file}: {layout.columns.summary()}")
        for rows in read_rows(layout):
            yield classifier.predict_fields(rows.texts, top_k)
    else:
        if sys.stdin.isatty():
            note("Type one text a line. End with Ctrl-D.")
        for lines in arriving_lines(sys.stdin.fileno(), reading.encoding):
            yield classifier.predict(lines, top_k)
