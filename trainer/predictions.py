"""A model's answers."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Choice:
    label: str
    probability: float


@dataclass(frozen=True)
class Prediction(Choice):
    top: list[Choice]  # the likeliest first


@dataclass(frozen=True)
class LabelSet(Prediction):
    """Of a model that gives several labels to a row."""

    labels: list[Choice]  # those that reach the threshold, the likeliest first


@dataclass(frozen=True)
class FilledText(Prediction):
    """Of a fill-mask model. Its own label is the first mask's, or empty if there is none."""

    text: str
    masks: list[Prediction]


def likeliest(probabilities: torch.Tensor, names: Sequence[str], top_k: int) -> list[Prediction]:
    best = probabilities.topk(min(top_k, len(names)))
    predictions = []
    for ids, values in zip(best.indices.tolist(), best.values.tolist(), strict=True):
        top = [Choice(names[at], value) for at, value in zip(ids, values, strict=True)]
        predictions.append(Prediction(top[0].label, top[0].probability, top))
    return predictions


def label_sets(
    probabilities: torch.Tensor, names: Sequence[str], top_k: int, threshold: float
) -> list[Prediction]:
    counts = (probabilities >= threshold).sum(dim=1).tolist()
    ranked = likeliest(probabilities, names, max(top_k, *counts))
    return [
        LabelSet(x.label, x.probability, x.top[:top_k], x.top[:count])
        for x, count in zip(ranked, counts, strict=True)
    ]
