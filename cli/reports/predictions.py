"""What `predict` prints for a batch of rows."""

import json
from collections.abc import Iterator, Sequence

import pyarrow as pa

from gramshard.inference.classifier import BaseClassifier, Classifier
from gramshard.inference.explain import Explanation, ScoreExplanation, explain_rows
from gramshard.inference.predictions import Prediction, reaches
from gramshard.runtime.messages import printable

_REASONS_SHOWN = 8
_as_json = json.JSONEncoder(default=vars).encode


def prediction_lines(
    classifier: BaseClassifier,
    top_k: int,
    threshold: float | None,
    explain: bool,
    as_json: bool,
    fields: Sequence[pa.StringArray],
) -> str:
    """Predict a batch of rows, and return the text to print."""
    has_one_label = classifier.prediction_type is Prediction
    if (
        len(fields[0])
        and has_one_label
        and top_k == 1
        and threshold is None
        and not (explain or as_json)
    ):
        return _plain_lines(classifier, fields)
    predictions = classifier.predict_fields(fields, top_k, threshold)
    if not explain:
        lines = [_as_json(x) if as_json else _as_line(x, threshold) for x in predictions]
        return "".join([f"{line}\n" for line in lines])
    assert isinstance(classifier, Classifier)  # the command refuses --explain for any other
    explained = zip(predictions, explain_rows(classifier, fields), strict=True)
    if as_json:
        return "".join(f"{_as_json(vars(x) | {'explanation': why})}\n" for x, why in explained)
    return "".join(
        f"{line}\n" for x, why in explained for line in (_as_line(x, threshold), *_reasons(why))
    )


def _plain_lines(classifier: BaseClassifier, fields: Sequence[pa.StringArray]) -> str:
    """Return `_as_line`'s output without `Prediction` objects, which dominate on short texts."""
    ids, values = (column[:, 0].tolist() for column in classifier.top_labels(fields, 1))
    names = {at: printable(classifier.labels[at]) for at in set(ids)}
    return "".join([f"{names[at]}\t{value:.4f}\n" for at, value in zip(ids, values, strict=True)])


def _as_line(prediction: Prediction, threshold: float | None) -> str:
    """Format a prediction. A label below the threshold is left empty, so the columns line up."""
    leading, choices = prediction.printed()
    cells = list(map(printable, leading))
    for choice in choices:
        label = printable(choice.label) if reaches(choice.probability, threshold) else ""
        cells += label, f"{choice.probability:.4f}"
    return "\t".join(cells)


def _reasons(why: Explanation | ScoreExplanation) -> Iterator[str]:
    how = "the sum of n-gram weights and a bias" if why.exact else "and the drop without each token"
    if isinstance(why, ScoreExplanation):
        total, form = f"a score of {why.score:.6g}", "+10.3g"
    else:
        against = why.against or "its absence"
        total, form = f"log-odds of {why.log_odds:.2f} against {against}", "+7.2f"
    yield printable(f"  {total}, {how}:")
    strongest = sorted(why.ngrams, key=lambda reason: -abs(reason.weight))[:_REASONS_SHOWN]
    for reason in (reason for reason in why.ngrams if reason in strongest):
        yield printable(f"  {reason.weight:{form}}  {reason.ngram}")
