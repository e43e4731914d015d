"""How well each label's probability ranks the rows, in memory that does not grow with them.

The probabilities are counted in narrow bins of their log-odds, and those in one bin count as tied.
"""

from typing import NamedTuple

import numpy as np

from gramshard.runtime.ragged import Array

_LOWEST, _HIGHEST = -23.0, 17.0  # log-odds; above these, a float32 probability is 1
_MOST_BINS, _FEWEST_BINS, _MOST_COUNTS = 16_384, 64, 2**22
_CURVE_POINTS = 100


class Ranking(NamedTuple):
    """One label's scores. Each is None unless the label has true rows, and for AUC false ones."""

    average_precision: float | None
    roc_auc: float | None


class RankingCounts:
    """For each label and bin, the number of rows, and the number that have the label."""

    def __init__(self, labels: int) -> None:
        self._bins = min(max(_MOST_COUNTS // labels, _FEWEST_BINS), _MOST_BINS)
        self._rows, self._true = np.zeros((2, labels, self._bins), np.int64)

    def add(self, probabilities: Array, true_rows: Array, true_labels: Array) -> None:
        """Count a matrix of [rows, labels], whose true cells are listed by row and label."""
        with np.errstate(divide="ignore", invalid="ignore"):
            log_odds = np.log(probabilities / np.maximum(1 - probabilities, 0))
        scaled = (log_odds - _LOWEST) * (self._bins / (_HIGHEST - _LOWEST))
        bins = np.fmin(np.fmax(scaled, 0), self._bins - 1).astype(np.int64)
        cells = bins + np.arange(len(self._rows)) * self._bins
        np.add.at(self._rows.reshape(-1), cells.reshape(-1), 1)
        np.add.at(self._true.reshape(-1), cells[true_rows, true_labels], 1)

    def scores(self, label: int) -> Ranking:
        """Return the label's average precision and ROC AUC, as scikit-learn defines them."""
        rows, true = self._from_the_top(label)
        false, positives = rows - true, int(true.sum())
        if not positives:
            return Ranking(None, None)
        average_precision = float(true @ (true.cumsum() / rows.cumsum()) / positives)
        if not false.any():
            return Ranking(average_precision, None)
        ordered_pairs = false @ (true.cumsum() - true / 2)
        return Ranking(average_precision, float(ordered_pairs / positives / false.sum()))

    def curve(self, label: int) -> list[tuple[float, float]]:
        """Return points of the label's precision-recall curve, as (recall, precision)."""
        rows, true = (counts.cumsum() for counts in self._from_the_top(label))
        if not true.any():
            return []
        steps = np.unique(np.searchsorted(true, np.linspace(1, true[-1], _CURVE_POINTS)))
        recall, precision = true[steps] / true[-1], true[steps] / rows[steps]
        return list(zip(recall.tolist(), precision.tolist(), strict=True))

    def _from_the_top(self, label: int) -> tuple[Array, Array]:
        filled = np.flatnonzero(self._rows[label])[::-1]
        return self._rows[label, filled], self._true[label, filled]
