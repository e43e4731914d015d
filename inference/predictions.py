"""The types of a model's predictions, and how they are made from probabilities."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from gramshard.runtime.ragged import Array, Ragged


@dataclass(frozen=True)
class Choice:
    """A label with its probability."""

    label: str
    probability: float


@dataclass(frozen=True)
class Prediction:
    """The prediction for one text.

    `label` is the likeliest label, or None if its probability is below the given threshold.
    `probability` is that label's probability, which is the model's confidence.
    `top` holds the `top_k` likeliest labels with their probabilities, the likeliest first.
    """

    label: str | None
    probability: float
    top: list[Choice]
    EXTRA_COLUMNS: ClassVar[dict[str, pa.DataType]] = {}  # added to a file of predictions

    def extra_values(self) -> list[Any]:
        """Return the values of `EXTRA_COLUMNS`, except a `LabelSet`'s, which are made in Arrow."""
        return []

    def printed(self) -> tuple[list[str], list[Choice]]:
        """Return the cells of its printed line: any leading text, and then the labels."""
        return [], self.top


@dataclass(frozen=True)
class LabelSet(Prediction):
    """A multi-label prediction. `labels` holds those that reach the threshold, likeliest first."""

    labels: list[Choice]
    EXTRA_COLUMNS: ClassVar[dict[str, pa.DataType]] = {"predicted_labels": pa.list_(pa.string())}

    def printed(self) -> tuple[list[str], list[Choice]]:
        return [], self.labels if len(self.top) == 1 else self.top


@dataclass(frozen=True)
class FilledText(Prediction):
    """A fill-mask prediction: the `text` with its masks filled, and a prediction for each mask.

    Its own `label` is that of the first mask, or empty if there is no mask.
    """

    text: str
    masks: list[Prediction]
    EXTRA_COLUMNS: ClassVar[dict[str, pa.DataType]] = {"filled_text": pa.string()}

    def extra_values(self) -> list[Any]:
        return [self.text]

    def printed(self) -> tuple[list[str], list[Choice]]:
        return [self.text], self.top if len(self.top) > 1 else []


@dataclass(frozen=True)
class Estimate(Prediction):
    """A regression model's prediction: its `score`, in the target's units. It has no label."""

    # These three are not set on an instance, so they stay out of its JSON.
    label: None = field(default=None, init=False, repr=False)
    probability: float = field(default=math.nan, init=False, repr=False, compare=False)
    top: list[Choice] = field(default=(), init=False, repr=False)  # type: ignore[arg-type]
    score: float
    EXTRA_COLUMNS: ClassVar[dict[str, pa.DataType]] = {"score": pa.float64()}

    def extra_values(self) -> list[Any]:
        return [shortest(self.score)]

    def printed(self) -> tuple[list[str], list[Choice]]:
        return [f"{self.score:.6g}"], []


def shortest(value: float) -> float:
    """Return the number with the fewest digits that is the same as `value` in float32."""
    return float(str(np.float32(value)))


def top_outputs(
    probabilities: Array, top_k: int, class_weights: Array | None = None
) -> tuple[Array, Array]:
    """Return the likeliest outputs in order, and their probabilities, each as [rows, top_k].

    With class weights, the order is by weighted probability.
    """
    scores = probabilities if class_weights is None else probabilities * class_weights
    if top_k == 1:
        ids = scores.argmax(axis=1)[:, None]
    else:
        top_k = min(top_k, scores.shape[1])
        ids = np.sort(np.argpartition(-scores, top_k - 1)[:, :top_k])
        order = np.argsort(-np.take_along_axis(scores, ids, 1), kind="stable")
        ids = np.take_along_axis(ids, order, 1)
    return ids, probabilities[np.arange(len(ids))[:, None], ids]


def reaches(probability: float, threshold: float | None) -> bool:
    return threshold is None or probability >= threshold


def top_predictions(
    probabilities: Array,
    names: Sequence[str],
    top_k: int,
    threshold: float | None = None,
    class_weights: Array | None = None,
) -> list[Prediction]:
    predictions, ranked = [], top_outputs(probabilities, top_k, class_weights)
    for ids, values in zip(*(x.tolist() for x in ranked), strict=True):
        top = [Choice(names[at], value) for at, value in zip(ids, values, strict=True)]
        label = top[0].label if reaches(values[0], threshold) else None
        predictions.append(Prediction(label, values[0], top))
    return predictions


def predicted_outputs(probabilities: Array, is_predicted: Array) -> tuple[Ragged, Array]:
    """Return each row's predicted outputs, likeliest first, and all their probabilities."""
    rows, ids = np.divmod(np.flatnonzero(is_predicted), is_predicted.shape[1])
    values = probabilities[rows, ids]
    order = np.lexsort((-values, rows))
    offsets = np.searchsorted(rows, np.arange(len(probabilities) + 1))
    return Ragged(ids[order], offsets), values[order]


def label_sets(
    probabilities: Array, names: Sequence[str], top_k: int, is_predicted: Array
) -> list[Prediction]:
    ids, values = predicted_outputs(probabilities, is_predicted)
    chosen = list(map(Choice, [names[at] for at in ids.values.tolist()], values.tolist()))
    bounds = pairwise(ids.offsets.tolist())
    tops = zip(top_predictions(probabilities, names, top_k), bounds, strict=True)
    return [
        LabelSet(x.label, x.probability, x.top, chosen[start:stop]) for x, (start, stop) in tops
    ]
