"""`gramshard predict`."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gramshard.cli.flags import (
    CodeOption,
    DeviceOption,
    JsonOption,
    ModelArgument,
    ThresholdOption,
    keywords_of,
    with_flags,
)
from gramshard.cli.terminal import note
from gramshard.runtime.errors import refuse_given, require
from gramshard.runtime.messages import counted
from gramshard.schemas.settings import ReadSettings

if TYPE_CHECKING:
    from gramshard.readers.layout import FileLayout
    from gramshard.trainer import Classifier

_LARGE_FILE = 2**18
_BATCH_CHARS = 2**23  # a batch pays for each of its distinct words, so larger ones are quicker


@with_flags(ReadSettings, common="text")
def predict(
    model: ModelArgument,
    texts: Annotated[list[str] | None, typer.Argument(metavar="TEXT", help="Texts.")] = None,
    file: Annotated[
        str | None, typer.Option(metavar="PATH", help="Rows in any format, or one text a line.")
    ] = None,
    output: Annotated[
        str | None,
        typer.Option(
            "-o",
            "--output",
            metavar="FILE",
            help="Save --file's fields and the answers, as .csv, .tsv, .jsonl or .parquet.",
        ),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace earlier answers.")
    ] = False,
    top_k: Annotated[int, typer.Option(metavar="K", min=1, help="Labels for each text.")] = 1,
    threshold: ThresholdOption = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Give the n-grams that decided each answer.")
    ] = False,
    code: CodeOption = None,
    device: DeviceOption = "auto",
    json: JsonOption = False,
    **flags: Any,
) -> None:
    """Label texts, a file's rows, or each line of stdin. One answer a line, in order."""
    require(not (texts and file), "Give texts or --file, not both.")
    require(not output or (file and not json), "-o needs --file, and no --json.")
    require(not (output and explain), "--explain prints its answers. Leave -o out.")
    require(output or not overwrite, "--overwrite is for -o. Leave it out.")
    reading = _reading(keywords_of(flags, ReadSettings), file, texts)
    with _spacy_for(model, file):
        from gramshard.cli.reports.predictions import prediction_lines
        from gramshard.inference.classifier import load_model
        from gramshard.inference.writers.prediction_files import write_predictions
        from gramshard.storage.paths import as_path

        classifier = load_model(model, code, device)
        classifier.check_threshold(threshold)
        if file and output:
            layouts = _layouts(classifier, file, reading)
            count = write_predictions(
                classifier, layouts, as_path(output), top_k, threshold, overwrite
            )
            note(f"Wrote {counted(count, 'answer')} to {output}.")
            return
        answer = partial(prediction_lines, classifier, top_k, threshold, explain, json)
        batches = _batches(classifier, texts, file, reading)
        # A line of a pipe must not wait for the next.
        for lines in classifier.map(answer, batches) if file else map(answer, batches):
            print(lines, end="", flush=True)


def _reading(given: dict[str, Any], file: str | None, texts: list[str] | None) -> ReadSettings:
    of_labels = {name: given.get(name) for name in ("label_separator", "max_rejected")}
    refuse_given(of_labels, "is for labelled rows, and predict reads no label and rejects no row")
    if not file:
        of_stdin = {} if texts else {"encoding": None}
        refuse_given(given | of_stdin, "is for --file")
    return ReadSettings(**given)


def _spacy_for(model: str, file: str | None) -> AbstractContextManager[None]:
    """For a large file it starts in another process, while this one imports and loads the rest."""
    from gramshard.schemas.model_manifest import ModelManifest
    from gramshard.storage.files import read_stored
    from gramshard.storage.paths import as_path

    manifest = ModelManifest.load(as_path(model))
    is_large = file and as_path(file).is_file() and as_path(file).stat().st_size > _LARGE_FILE
    if not (is_large and manifest.text.uses_spacy):
        return nullcontext()
    from gramshard.text.tokenizers.spacy.process import spacy_process
    from gramshard.text.tokenizers.spacy.rules import SpacyRules

    rules = read_stored(as_path(model), manifest.tokenizer)
    return spacy_process(SpacyRules.model_validate_json(rules))


def _batches(
    classifier: "Classifier", texts: list[str] | None, file: str | None, reading: ReadSettings
) -> Iterator[list[Any]]:
    """Each as one array for each text column."""
    from gramshard.readers.cells import string_array
    from gramshard.readers.files.streams import arriving_lines
    from gramshard.readers.rows import read_rows

    if file:
        for layout in _layouts(classifier, file, reading):
            yield from (rows.texts for rows in read_rows(layout, batch_chars=_BATCH_CHARS))
    elif texts:
        yield [string_array(texts)]
    else:
        if sys.stdin.isatty():
            note("Type one text a line. End with Ctrl-D.")
        yield from ([string_array(x)] for x in arriving_lines(sys.stdin.fileno(), reading.encoding))


def _layouts(classifier: "Classifier", path: str, reading: ReadSettings) -> list["FileLayout"]:
    from gramshard.readers.detection import detect_layouts
    from gramshard.readers.inputs import expand
    from gramshard.storage.paths import as_path

    like = classifier.manifest.columns
    answers = classifier.known_labels.keys()
    layouts = detect_layouts(expand(as_path(path)), reading, like, answers)
    for summary in dict.fromkeys(layout.columns.summary() for layout in layouts):
        note(f"{path}: {summary}")
    return layouts
