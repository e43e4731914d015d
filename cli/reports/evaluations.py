"""The terminal output of `eval`."""

from collections.abc import Iterator
from dataclasses import asdict

from gramshard.cli.terminal import say, say_table
from gramshard.inference.evaluation import metrics
from gramshard.inference.evaluation.regression import RegressionEvaluation
from gramshard.inspection.tables import ReportTable, scores_table
from gramshard.runtime.messages import counted, listed

_WIDEST_CONFUSION = 12
_FEWEST_TO_NOTE = 5  # rows of a label, all of them missed


def headline(result: metrics.AnyEvaluation) -> str:
    """Return one line with the main scores."""
    rows = f"{counted(result.rows, 'row')} of {result.source}"
    if isinstance(result, RegressionEvaluation):
        spearman = "undefined" if result.spearman is None else f"{result.spearman:.3f}"
        errors = f"RMSE {result.rmse:.4g}, mean absolute error {result.mae:.4g}"
        return f"{errors}, Spearman correlation {spearman}, on {rows}"
    if isinstance(result, metrics.MaskEvaluation):
        return (
            f"Accuracy {result.accuracy:.2%}, and {result.top5_accuracy:.2%} within the top 5, "
            f"on {counted(result.masks, 'mask')} in {rows}"
        )
    if isinstance(result, metrics.LabelSetEvaluation):
        return (
            f"At a threshold of {result.threshold:g}: micro F1 {result.micro.f1:.2%}, macro F1 "
            f"{result.macro_f1:.2%}, exact match {result.accuracy:.2%}, on {rows}"
        )
    line = f"Accuracy {result.accuracy:.2%}, macro F1 {result.macro_f1:.2%}, on {rows}"
    if result.threshold is not None:
        line += f". At a threshold of {result.threshold:g}: coverage {result.coverage:.2%}"
    if result.threshold is not None and result.answered_accuracy is not None:
        line += f", and accuracy {result.answered_accuracy:.2%} on the covered rows"
    return line


def verdict(result: metrics.AnyEvaluation) -> Iterator[str]:
    """Yield a few lines on how far the headline can be trusted, and on what to do about it."""
    if isinstance(result, metrics.MaskEvaluation):
        return
    if isinstance(result, RegressionEvaluation):
        yield from _regression_verdict(result)
        return
    interval = "{:.2%} to {:.2%}".format(*result.interval)
    if isinstance(result, metrics.LabelSetEvaluation):
        baseline = f"the commonest labels scores {result.baseline_micro_f1:.2%}"
        yield f"The 95% interval of micro F1 is {interval}. Always predicting {baseline}."
        coverage = f"{result.coverage:.2%} of the rows get a label"
        yield f"Precision is {result.micro.precision:.2%}, and {coverage}."
    else:
        baseline = f'"{result.majority_label}" scores {result.baseline_accuracy:.2%}'
        yield f"The 95% interval of the accuracy is {interval}. Always predicting {baseline}."
    if not result.beats_baseline:
        where = "At this threshold" if isinstance(result, metrics.LabelSetEvaluation) else "Here"
        yield f"{where}, the model is no better than that baseline, beyond chance."
    known = (x for x in result.classes.items() if x[0] not in result.unseen_labels)
    if missed := [label for label, x in known if x.support >= _FEWEST_TO_NOTE and not x.recall]:
        yield f"It finds no row of {listed(missed)}. Add rows, or train with --class-weights."


def _regression_verdict(result: RegressionEvaluation) -> Iterator[str]:
    interval = "{:.4g} to {:.4g}".format(*result.interval)
    baseline = f"the mean, {result.mean:.4g}, has an RMSE of {result.baseline_rmse:.4g}"
    yield f"The 95% interval of the RMSE is {interval}. Always predicting {baseline}."
    if not result.beats_baseline:
        yield "Here, the model is no better than that baseline, beyond chance."


def print_evaluation(result: metrics.AnyEvaluation) -> None:
    for line in (headline(result), *verdict(result)):
        say(line)
    if isinstance(result, metrics.LabelSetEvaluation):
        at_k = {k: asdict(scores) for k, scores in result.at_k.items()}
        _print_scores(scores_table(at_k, "k", "true labels"))
    if isinstance(result, metrics.Evaluation | metrics.LabelSetEvaluation):
        _print_scores(scores_table({label: asdict(x) for label, x in result.classes.items()}))
    if isinstance(result, metrics.Evaluation):
        say()
        _print_confusion(result)
        say()
        say(f"Expected calibration error {result.calibration_error:.3f}")


def _print_scores(table: ReportTable) -> None:
    say()
    say_table(table.header, table.rows)


def _print_confusion(result: metrics.Evaluation) -> None:
    if len(result.labels) <= _WIDEST_CONFUSION:
        matrix = zip(result.labels, result.confusion, strict=True)
        rows = [[label, *(f"{count:,}" for count in counts)] for label, counts in matrix]
        say_table(["true \\ predicted", *result.labels], rows)
    else:
        mistakes = [(*pair, f"{n:,}") for pair, n in result.pairs.most_common() if len({*pair}) > 1]
        say_table(["true label", "confused with", "rows"], mistakes[:_WIDEST_CONFUSION])
