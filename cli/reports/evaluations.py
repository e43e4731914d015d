"""Evaluations, laid out for people."""

from collections.abc import Mapping

from gramshard.cli.terminal import say, say_table
from gramshard.inference.evaluation.metrics import (
    AnyEvaluation,
    ClassScores,
    Evaluation,
    LabelSetEvaluation,
    MaskEvaluation,
)
from gramshard.runtime.messages import counted

_WIDEST_CONFUSION = 12


def headline(result: AnyEvaluation) -> str:
    rows = f"{counted(result.rows, 'row')} of {result.source}"
    if isinstance(result, MaskEvaluation):
        return (
            f"Accuracy {result.accuracy:.2%}, and {result.top5_accuracy:.2%} within the top 5, "
            f"on {counted(result.masks, 'mask')} in {rows}"
        )
    if isinstance(result, LabelSetEvaluation):
        return (
            f"At a threshold of {result.threshold:g}: micro F1 {result.micro.f1:.2%}, macro F1 "
            f"{result.macro_f1:.2%}, all labels right in {result.accuracy:.2%}, on {rows}"
        )
    line = f"Accuracy {result.accuracy:.2%}, macro F1 {result.macro_f1:.2%}, on {rows}"
    if result.threshold is not None:
        line += f". At a threshold of {result.threshold:g}: coverage {result.coverage:.2%}"
    if result.threshold is not None and result.answered_accuracy is not None:
        line += f", and accuracy {result.answered_accuracy:.2%} on the answered rows"
    return line


def print_evaluation(result: AnyEvaluation) -> None:
    say(headline(result))
    if isinstance(result, LabelSetEvaluation):
        _print_scores("k", {str(k): scores for k, scores in result.at_k.items()})
    if not isinstance(result, MaskEvaluation):
        _print_scores("label", result.classes)
    if isinstance(result, Evaluation):
        say()
        _print_confusion(result)
        say()
        say(f"Expected calibration error {result.calibration_error:.3f}")


def _print_scores(title: str, scores: Mapping[str, ClassScores]) -> None:
    say()
    say_table(
        [title, "precision", "recall", "F1", "rows" if title == "label" else "true labels"],
        [
            [name, *(f"{x:.2%}" for x in (c.precision, c.recall, c.f1)), f"{c.support:,}"]
            for name, c in scores.items()
        ],
    )


def _print_confusion(result: Evaluation) -> None:
    if len(result.labels) <= _WIDEST_CONFUSION:
        rows = zip(result.labels, result.confusion, strict=True)
        say_table(
            ["true \\ answered", *result.labels],
            [[label, *(f"{count:,}" for count in counts)] for label, counts in rows],
        )
    else:
        mistakes = [(*pair, f"{n:,}") for pair, n in result.pairs.most_common() if len({*pair}) > 1]
        say_table(["most confused", "answered", "rows"], mistakes[:_WIDEST_CONFUSION])
