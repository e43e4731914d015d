"""Thresholds that training learns on the validation rows, and that the model stores."""

from collections.abc import Mapping
from copy import copy
from typing import Self

import numpy as np

from gramshard.inference.predictions import top_outputs
from gramshard.runtime.errors import GramshardError
from gramshard.runtime.ragged import Array, Ragged
from gramshard.schemas.model_manifest import DecisionRule

_CANDIDATES = np.array([*np.arange(100) / 100, 0.995, 0.998, 0.999, 0.9995, 0.9999])
_FEWEST_PREDICTIONS = 20  # the precision of fewer is too uncertain to promise
_F1_TOLERANCE = 0.01
_RARITY_POWER = 0.3  # a label with a tenth of the rows needs half the odds; tuned on held-out rows


class ThresholdSearch:
    """Counts held-out predictions by threshold, and derives a model's decision rule from them."""

    def __init__(
        self, label_rows: Array, class_weights: Array | None, multi_label: bool, all_labelled: bool
    ) -> None:
        """`all_labelled` says that every training row has a label."""
        self._class_weights, self._multi_label = class_weights, multi_label
        self._at_least_one = multi_label and all_labelled
        logs = np.log(np.maximum(label_rows, 1))
        self._boosts = np.exp(_RARITY_POWER * (label_rows @ logs / max(label_rows.sum(), 1) - logs))
        # The predictions, and the right ones, from each candidate up to the next. The first pair
        # is by their probabilities, and the second by those with the rarer labels' odds boosted.
        self.counts = np.zeros((2, 2, len(_CANDIDATES)))

    def emptied(self) -> Self:
        """Return a copy that has counted nothing."""
        empty = copy(self)
        empty.counts = np.zeros_like(self.counts)
        return empty

    def add(self, probabilities: Array, labels: Ragged) -> int:
        """Count some rows, and return how many have a true label as their first prediction.

        A row without labels is right if every probability is below one half.
        """
        rows, outputs = np.arange(len(labels)), probabilities.shape[1]
        known = labels.keep_values(labels.values < outputs)  # the others were unseen in training
        true = known.value_rows(), known.values
        weights = None if self._multi_label else self._class_weights
        first, confidence = (x[:, 0] for x in top_outputs(probabilities, 1, weights))
        is_right = np.bincount(true[0], true[1] == first[true[0]], len(rows)) > 0
        if self._multi_label:
            boosted = _with_odds_times(probabilities, self._boosts.astype(np.float32))
            if self._at_least_one:
                boosted[rows, first] = 1
            self.counts += [_count(x, x[true]) for x in (probabilities, boosted)]
        else:
            self.counts[0] += _count(confidence, confidence[is_right])
        return int(np.where(labels.lengths, is_right, confidence < 0.5).sum())

    def precisions(self) -> dict[float, float]:
        """Return the precision at each threshold that is more precise than all the lower ones."""
        found, best = {}, 0.0
        for threshold, predicted, right in zip(_CANDIDATES, *self._from_each_up(0), strict=True):
            if predicted >= _FEWEST_PREDICTIONS and round(right / predicted, 4) > best:
                found[float(threshold)] = best = float(round(right / predicted, 4))
        return found

    def threshold(self) -> float | None:
        """Return the middle of the thresholds with about the best micro F1, whose peak is noisy."""
        predicted, right = self._from_each_up(1)
        if right[0] < _FEWEST_PREDICTIONS:
            return None
        f1 = 2 * right / (predicted + right[0])
        near_best = _CANDIDATES[f1 >= f1.max() - _F1_TOLERANCE]
        return max(round(float(near_best[near_best <= 2 * near_best[0] + 0.1].mean()), 2), 0.01)

    def decision_rule(self, threshold: float | None) -> DecisionRule:
        """Return the rule. A rarer label gets a lower threshold, as its best F1 is lower too."""
        weights = self._class_weights
        if not self._multi_label:
            return DecisionRule(class_weights=None if weights is None else weights.tolist())
        boosts = (self._boosts if threshold else np.ones_like(self._boosts)) * (
            1 if weights is None else weights
        )
        thresholds = _with_odds_times(np.array(threshold or 0.5), 1 / boosts)
        return DecisionRule(
            thresholds=[float(f"{x:.3g}") for x in thresholds], at_least_one=self._at_least_one
        )

    def _from_each_up(self, kind: int) -> Array:
        return self.counts[kind, :, ::-1].cumsum(axis=1)[:, ::-1]


def _with_odds_times(probabilities: Array, factors: Array) -> Array:
    scaled = probabilities * factors
    return np.asarray(scaled / (scaled + 1 - probabilities))


def _count(probabilities: Array, of_right: Array) -> Array:
    """Return the numbers of predictions, and of right ones, from each candidate up to the next."""
    counts = np.zeros((2, len(_CANDIDATES)))
    for own, values in zip(counts, (probabilities, of_right), strict=True):
        higher = values[values >= _CANDIDATES[1]]  # with many labels, most need no search
        own += np.bincount(np.searchsorted(_CANDIDATES, higher, "right") - 1, None, len(own))
        own[0] += values.size - higher.size
    return counts


def threshold_for(target: float, precisions: Mapping[float, float], model: object) -> float:
    """Return the lowest threshold whose validation precision reaches the target."""
    if not precisions:
        raise GramshardError(
            f"{model} holds no validation scores to choose a threshold by. Train it again with "
            f"--overwrite and at least {_FEWEST_PREDICTIONS} validation rows, or pass --threshold."
        )
    if reaching := [threshold for threshold, x in precisions.items() if x >= target]:
        return min(reaching)
    raise GramshardError(
        f"No threshold reaches a precision of {100 * target:g}% on the validation rows. The most "
        f"is {max(precisions.values()):.2%}, at {max(precisions):g}. Lower --target-precision."
    )
