"""The types of a model's predictions, and how they are made from probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from gramshard.runtime.ragged import Array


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
        """Return the values of `EXTRA_COLUMNS`."""
        return []

    def printed(self) -> tuple[list[str], list[Choice]]:
        """Return the cells of its printed line: any leading text, and then the labels."""
        return [], self.top


@dataclass(frozen=True)
class LabelSet(Prediction):
    """A multi-label prediction. `labels` holds those that reach the threshold, likeliest first."""

    labels: list[Choice]
    EXTRA_COLUMNS: ClassVar[dict[str, pa.DataType]] = {"predicted_labels": pa.list_(pa.string())}

    def extra_values(self) -> list[Any]:
        return [[choice.label for choice in self.labels]]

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


def top_outputs(probabilities: Array, top_k: int) -> tuple[Array, Array]:
    """Return the likeliest outputs in order, and their probabilities, each as [rows, top_k]."""
    if top_k == 1:
        ids = probabilities.argmax(axis=1)[:, None]
    else:
        top_k = min(top_k, probabilities.shape[1])
        ids = np.sort(np.argpartition(-probabilities, top_k - 1)[:, :top_k])
        order = np.argsort(-np.take_along_axis(probabilities, ids, 1), kind="stable")
        ids = np.take_along_axis(ids, order, 1)
    return ids, probabilities[np.arange(len(ids))[:, None], ids]


def reaches(probability: float, threshold: float | None) -> bool:
    return threshold is None or probability >= threshold


def top_predictions(
    probabilities: Array, names: Sequence[str], top_k: int, threshold: float | None = None
) -> list[Prediction]:
    predictions = []
    for ids, values in zip(*(x.tolist() for x in top_outputs(probabilities, top_k)), strict=True):
        top = [Choice(names[at], value) for at, value in zip(ids, values, strict=True)]
        label = top[0].label if reaches(values[0], threshold) else None
        predictions.append(Prediction(label, values[0], top))
    return predictions


def label_sets(
    probabilities: Array, names: Sequence[str], top_k: int, threshold: float
) -> list[Prediction]:
    counts = (probabilities >= np.float64(threshold)).sum(axis=1).tolist()
    ranked = top_predictions(probabilities, names, max(top_k, *counts))
    return [
        LabelSet(x.label, x.probability, x.top[:top_k], x.top[:count])
        for x, count in zip(ranked, counts, strict=True)
    ]
