"""The terminal output of `eval`."""

from collections.abc import Mapping

from gramshard.cli.terminal import say, say_table
from gramshard.inference.evaluation import metrics
from gramshard.runtime.messages import counted

_WIDEST_CONFUSION = 12


def headline(result: metrics.AnyEvaluation) -> str:
    """Return one line with the main scores."""
    rows = f"{counted(result.rows, 'row')} of {result.source}"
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


def print_evaluation(result: metrics.AnyEvaluation) -> None:
    say(headline(result))
    if isinstance(result, metrics.LabelSetEvaluation):
        _print_scores("k", "true labels", {str(k): scores for k, scores in result.at_k.items()})
    if not isinstance(result, metrics.MaskEvaluation):
        _print_scores("label", "rows", result.classes)
    if isinstance(result, metrics.Evaluation):
        say()
        _print_confusion(result)
        say()
        say(f"Expected calibration error {result.calibration_error:.3f}")


def _print_scores(title: str, support: str, scores: Mapping[str, metrics.ClassScores]) -> None:
    rows = [
        [name, f"{x.precision:.2%}", f"{x.recall:.2%}", f"{x.f1:.2%}", f"{x.support:,}"]
        for name, x in scores.items()
    ]
    say()
    say_table([title, "precision", "recall", "F1", support], rows)


def _print_confusion(result: metrics.Evaluation) -> None:
    if len(result.labels) <= _WIDEST_CONFUSION:
        matrix = zip(result.labels, result.confusion, strict=True)
        rows = [[label, *(f"{count:,}" for count in counts)] for label, counts in matrix]
        say_table(["true \\ predicted", *result.labels], rows)
    else:
        mistakes = [(*pair, f"{n:,}") for pair, n in result.pairs.most_common() if len({*pair}) > 1]
        say_table(["true label", "confused with", "rows"], mistakes[:_WIDEST_CONFUSION])
