"""`gramshard predict`."""

import sys
from collections.abc import Iterator
from dataclasses import asdict
from itertools import zip_longest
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
from gramshard.cli.terminal import note, say, say_json
from gramshard.schemas.settings import ReadSettings, require
from gramshard.schemas.wording import counted, printable

if TYPE_CHECKING:
    from gramshard.readers.layout import Layout
    from gramshard.trainer import Classifier, Prediction
    from gramshard.trainer.explaining import Explanation

_REASONS_SHOWN = 8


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
    explain: Annotated[
        bool, typer.Option("--explain", help="Give the n-grams that decided each answer.")
    ] = False,
    code: CodeOption = None,
    json: JsonOption = False,
    **flags: Any,
) -> None:
    """Label texts, a file's rows, or each line of stdin. One answer a line, in order."""
    require(not (texts and file), "Give texts or --file, not both.")
    require(not output or (file and not json), "-o writes CSV: it needs --file, and no --json.")
    require(not (output and explain), "--explain prints its answers. Leave -o out.")
    reading = ReadSettings(**keywords_of(flags, READ_FLAGS))
    from gramshard.schemas.paths import as_path
    from gramshard.trainer import explaining, load_model
    from gramshard.trainer.answer_files import write_answers

    classifier = load_model(model, code)
    if file and output:
        layouts = _layouts(classifier, file, reading)
        count = write_answers(classifier, layouts, as_path(output), top_k, threshold, overwrite)
        note(f"Wrote {counted(count, 'answer')} to {output}.")
        return
    for fields in _batches(classifier, texts, file, reading):
        reasons = explaining.explain(classifier, fields) if explain else ()
        for answer, why in zip_longest(
            classifier.predict_fields(fields, top_k, threshold), reasons
        ):
            _print(answer, why, json)
        sys.stdout.flush()


def _batches(
    classifier: "Classifier", texts: list[str] | None, file: str | None, reading: ReadSettings
) -> Iterator[list[Any]]:
    """Each as one array for each text column."""
    from gramshard.readers.cells import string_array
    from gramshard.readers.rows import read_rows
    from gramshard.readers.streams import arriving_lines

    if file:
        for layout in _layouts(classifier, file, reading):
            yield from (rows.texts for rows in read_rows(layout))
    elif texts:
        yield [string_array(texts)]
    else:
        if sys.stdin.isatty():
            note("Type one text a line. End with Ctrl-D.")
        yield from ([string_array(x)] for x in arriving_lines(sys.stdin.fileno(), reading.encoding))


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


def _print(answer: "Prediction", why: "Explanation | None", json: bool) -> None:
    if json:
        say_json(asdict(answer) | ({"explanation": asdict(why)} if why else {}))
        return
    print(_as_line(answer))
    if why:
        how = "which the n-grams and a bias add up to" if why.exact else "less without each token"
        say(f"  log-odds of {why.log_odds:.2f} against {why.against or 'its absence'}, {how}:")
        strongest = sorted(why.ngrams, key=lambda reason: -abs(reason.weight))[:_REASONS_SHOWN]
        for reason in (reason for reason in why.ngrams if reason in strongest):
            say(f"  {reason.weight:+7.2f}  {reason.ngram}")


def _as_line(prediction: "Prediction") -> str:
    from gramshard.trainer.predictions import FilledText, LabelSet

    choices, cells = prediction.top, []
    if isinstance(prediction, FilledText):
        cells.append(printable(prediction.text))
        choices = choices if len(choices) > 1 else []
    elif isinstance(prediction, LabelSet) and len(choices) == 1:
        choices = prediction.labels
    return "\t".join([*cells, *(f"{printable(c.label)}\t{c.probability:.4f}" for c in choices)])
