"""`gramshard predict`."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gramshard.cli import flags
from gramshard.cli.terminal import note, suggest
from gramshard.inference.imports import early_spacy
from gramshard.runtime.errors import require, require_unset
from gramshard.runtime.messages import counted
from gramshard.schemas.settings import ReadSettings, TransformSettings

if TYPE_CHECKING:
    from gramshard.inference.base_classifier import BaseClassifier
    from gramshard.readers.layout import FileLayout
    from gramshard.storage.paths import AnyPath


@flags.with_flags(ReadSettings, TransformSettings, common="text")
def predict(
    model: flags.PredictorArgument,
    texts: Annotated[
        list[str] | None, typer.Argument(metavar="TEXT", help="Texts to classify.")
    ] = None,
    file: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="A file in any format, or with one text per line."),
    ] = None,
    output: Annotated[
        str | None,
        typer.Option(
            "-o",
            "--output",
            metavar="FILE",
            help="Save --file's rows with predictions, as .csv, .tsv, .jsonl or .parquet.",
        ),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier file of predictions.")
    ] = False,
    top_k: Annotated[
        int, typer.Option(metavar="K", min=1, help="Print the K likeliest labels.")
    ] = 1,
    threshold: flags.ThresholdOption = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Show the n-grams behind each prediction.")
    ] = False,
    code: flags.CodeOption = None,
    device: flags.DeviceOption = "auto",
    json: flags.JsonOption = False,
    **given: Any,
) -> None:
    """Classify texts, a file's rows, or each line of stdin. Prints one prediction per line."""
    require(not (texts and file), "Give texts or --file, not both.")
    require(not output or (file and not json), "-o needs --file, and cannot go with --json.")
    require(not (output and explain), "--explain only prints, and cannot save. Leave -o out.")
    require(output or not overwrite, "--overwrite is for -o. Leave it out.")
    reading = _read_settings(flags.keywords_of(given, ReadSettings), file, texts)
    with early_spacy(model, file):
        from gramshard.cli.reports.predictions import prediction_lines
        from gramshard.inference.classifier import load_model
        from gramshard.inference.fasttext.detection import refuse_fasttext_file
        from gramshard.inference.writers.prediction_files import write_predictions
        from gramshard.storage.paths import as_path

        if explain:
            refuse_fasttext_file(as_path(model), "--explain")
        classifier = load_model(model, code, device, given["transform"])
        classifier.check_top_k(top_k)
        classifier.check_threshold(threshold)
        if file and output:
            layouts, path = _layouts(classifier, file, reading), as_path(output)
            count = write_predictions(classifier, layouts, path, top_k, threshold, overwrite)
            note(f"Wrote {counted(count, 'prediction')} to {output}.")
            return
        to_lines = partial(prediction_lines, classifier, top_k, threshold, explain, json)
        batches = _batches(classifier, texts, file, reading)
        # classifier.map reads ahead, which would make a line from stdin wait for the next one.
        for lines in classifier.map(to_lines, batches) if file else map(to_lines, batches):
            print(lines, end="", flush=True)


def suggest_prediction(model: "str | AnyPath", *needed_flags: str) -> None:
    """Print a command that tries the model out. One text is no input for a model of pairs."""
    from gramshard.schemas.model_manifest import ModelManifest
    from gramshard.storage.paths import as_path

    is_pair = ModelManifest.load(as_path(model)).text.pair
    rows = ("--file", "pairs.csv") if is_pair else ("some text",)
    suggest("predict", model, *rows, *needed_flags)


def _read_settings(
    given: dict[str, Any], file: str | None, texts: list[str] | None
) -> ReadSettings:
    label_flags = {name: given.get(name) for name in ("label_separator", "max_rejected")}
    require_unset(
        label_flags, "is for labelled rows, and predict reads no label and rejects no row"
    )
    if not file:
        stdin_flags = {} if texts else {"encoding": None}
        require_unset(given | stdin_flags, "is for --file")
    return ReadSettings(**given)


def _batches(
    classifier: "BaseClassifier", texts: list[str] | None, file: str | None, reading: ReadSettings
) -> Iterator[list[Any]]:
    """Yield batches of rows, each as one array per text column."""
    from gramshard.readers.cells import string_array
    from gramshard.readers.files.streams import stream_line_batches
    from gramshard.readers.rows import read_rows

    if file:
        for layout in _layouts(classifier, file, reading):
            batches = read_rows(layout, batch_chars=classifier.batch_chars(layout.path))
            yield from (rows.texts for rows in batches)
    elif texts:
        yield [string_array(texts)]
    else:
        if sys.stdin.isatty():
            note("Type one text per line. End with Ctrl-D.")
        yield from (
            [string_array(x)] for x in stream_line_batches(sys.stdin.fileno(), reading.encoding)
        )


def _layouts(classifier: "BaseClassifier", path: str, reading: ReadSettings) -> list["FileLayout"]:
    from gramshard.readers.detection import detect_layouts
    from gramshard.readers.inputs import expand
    from gramshard.storage.paths import as_path

    columns, labels = classifier.columns, classifier.known_labels.keys()
    layouts = detect_layouts(expand(as_path(path)), reading, columns, labels)
    for summary in dict.fromkeys(layout.columns.summary() for layout in layouts):
        note(f"{path}: {summary}")
    return layouts
