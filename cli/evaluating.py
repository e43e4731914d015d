"""`gramshard eval`."""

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
from gramshard.cli.terminal import counted, note, say_json

if TYPE_CHECKING:
    from gramshard.schemas.paths import StrPath


@with_flags(READ_FLAGS)
def evaluate(
    model: ModelArgument,
    data: Annotated[str, typer.Argument(metavar="DATASET_OR_FILE", help="Labelled rows.")],
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default test, or else valid.")
    ] = None,
    top_k: Annotated[
        int, typer.Option(metavar="K", min=1, help="With several labels to a row: the last k.")
    ] = 5,
    threshold: ThresholdOption = 0.5,
    code: CodeOption = None,
    json: JsonOption = False,
    **flags: Any,
) -> None:
    """Score a model: accuracy, precision, recall and F1 by class, and a confusion table."""
    options = {"top_k": top_k, "threshold": threshold, "code": code}
    report_evaluation(model, data, split, json, options | keywords_of(flags, READ_FLAGS))


def report_evaluation(
    model: "StrPath", data: "StrPath", split: str | None, json: bool, options: dict[str, Any]
) -> None:
    from gramshard import trainer
    from gramshard.cli.score_reports import print_evaluation

    result = trainer.evaluate(model, data, split, progress=True, **options)
    if split is None and result.source == "valid" != str(data):
        note("There is no test split, so this reports on the validation rows.", "yellow")
    if result.rejected:
        note(f"{counted(result.rejected, 'malformed row')} could not be scored.", "yellow")
    if listed := ", ".join(getattr(result, "unseen_labels", ())[:10]):
        note(f"Training never saw these labels, so their rows count as wrong: {listed}.", "yellow")
    if json:
        say_json(result.to_json())
    else:
        print_evaluation(result)
