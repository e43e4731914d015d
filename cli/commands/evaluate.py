"""`gramshard eval`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from gramshard.cli import flags
from gramshard.cli.terminal import note, say_json
from gramshard.inference.imports import early_spacy
from gramshard.runtime.errors import require
from gramshard.runtime.messages import counted
from gramshard.schemas.settings import ReadSettings, TransformSettings

if TYPE_CHECKING:
    from gramshard.inference.evaluation.metrics import AnyEvaluation
    from gramshard.storage.paths import StrPath


@flags.with_flags(ReadSettings, TransformSettings, common="text label")
def evaluate(
    model: flags.PredictorArgument,
    data: Annotated[
        str, typer.Argument(metavar="DATASET_OR_FILE", help="A dataset or a labelled file.")
    ],
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="The split. By default test, or else valid.")
    ] = None,
    top_k: Annotated[
        int | None,
        typer.Option(metavar="K", min=1, help="Multi-label: score the top 1 to K. By default 5."),
    ] = None,
    threshold: flags.ThresholdOption = None,
    target_precision: Annotated[
        float | None,
        typer.Option(metavar="P", help="Use the threshold that had this precision in validation."),
    ] = None,
    mistakes: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Write every mistake, the worst first."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier file of mistakes.")
    ] = False,
    keep_column: Annotated[
        list[str] | None,
        typer.Option(metavar="COL", help="A file's column to list with each mistake. Repeatable."),
    ] = None,
    code: flags.CodeOption = None,
    device: flags.DeviceOption = "auto",
    json: flags.JsonOption = False,
    html: flags.HtmlOption = None,
    **given: Any,
) -> None:
    """Score a model: accuracy, F1 by class and a confusion matrix, or RMSE in regression."""
    require(mistakes or html or not keep_column, "--keep-column is for --mistakes or --html.")
    options: dict[str, Any] = {"top_k": top_k, "threshold": threshold, "code": code}
    options |= {"target_precision": target_precision, "mistakes": mistakes, "overwrite": overwrite}
    options |= {"device": device} | flags.keywords_of(given, ReadSettings, TransformSettings)
    options["keep_column"] = keep_column or ()
    if html is None:
        report_evaluation(model, data, split, json, options)
        return
    from gramshard.cli.reports.evaluations import headline, verdict
    from gramshard.inference.fasttext.detection import refuse_fasttext_file
    from gramshard.inspection.pages import check_page_path, write_evaluation_page
    from gramshard.storage.paths import as_path

    refuse_fasttext_file(as_path(model), "--html")
    check_page_path(as_path(html))
    result = report_evaluation(model, data, split, json, options)
    lines = [headline(result), *verdict(result)]
    write_evaluation_page(as_path(model), lines, result, as_path(html))
    note(f"Wrote {html}.")


def report_evaluation(
    model: "StrPath", data: "StrPath", split: str | None, json: bool, options: dict[str, Any]
) -> "AnyEvaluation":
    """Evaluate a model, print the result, and return it."""
    from gramshard import trainer
    from gramshard.cli.reports.evaluations import print_evaluation

    with early_spacy(str(model), str(data)):
        result = trainer.evaluate(model, data, split, progress=True, **options)
    if json:
        say_json(result.to_json())
    else:
        print_evaluation(result)
    if file := options.get("mistakes"):
        note(f"Wrote {counted(len(getattr(result, 'mistakes', ())), 'mistake')} to {file}.")
    return result
