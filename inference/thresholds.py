"""Thresholds that training learns on the validation rows, and that the model stores."""

from collections.abc import Mapping

import numpy as np

from gramshard.runtime.errors import GramshardError
from gramshard.runtime.ragged import Array

_CANDIDATES = np.array([*np.arange(100) / 100, 0.995, 0.998, 0.999, 0.9995, 0.9999])
_FEWEST_PREDICTIONS = 20  # the precision of fewer is too uncertain to promise
_F1_TOLERANCE = 0.01


class ThresholdCounts:
    """The number of predictions, and of the right ones, from each threshold up to the next."""

    def __init__(self) -> None:
        self.counts = np.zeros((2, len(_CANDIDATES)))

    def add(self, probabilities: Array, is_right: Array) -> None:
        """Count predictions, given as two arrays of one shape."""
        for counts, values in zip(
            self.counts, (probabilities, probabilities[is_right]), strict=True
        ):
            higher = values[values >= _CANDIDATES[1]]  # with many labels, most need no search
            counts += np.bincount(
                np.searchsorted(_CANDIDATES, higher, "right") - 1, None, len(counts)
            )
            counts[0] += values.size - higher.size

    def precisions(self) -> dict[float, float]:
        """Return the precision at each threshold that is more precise than all the lower ones."""
        found, best = {}, 0.0
        for threshold, predicted, right in zip(_CANDIDATES, *self._from_each_up(), strict=True):
            if predicted >= _FEWEST_PREDICTIONS and round(right / predicted, 4) > best:
                found[float(threshold)] = best = float(round(right / predicted, 4))
        return found

    def best_for_f1(self) -> float | None:
        """Return the middle of the thresholds with about the best micro F1, whose peak is noisy."""
        predicted, right = self._from_each_up()
        if right[0] < _FEWEST_PREDICTIONS:
            return None
        f1 = 2 * right / (predicted + right[0])
        return max(round(float(_CANDIDATES[f1 >= f1.max() - _F1_TOLERANCE].mean()), 2), 0.01)

    def _from_each_up(self) -> Array:
        return self.counts[:, ::-1].cumsum(axis=1)[:, ::-1]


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
