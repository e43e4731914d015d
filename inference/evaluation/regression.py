"""The scores of a regression model, from its predicted values and the true ones."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from gramshard.inference.evaluation.mistakes import Mistakes, Residual
from gramshard.runtime.hashing import splitmix64
from gramshard.runtime.notebook import html_figures
from gramshard.runtime.ragged import Array

Z_95 = 1.96  # standard errors on each side of a 95% interval


@dataclass(frozen=True, eq=False)
class RegressionEvaluation:
    """The scores of a regression model, which `evaluate` returns.

    The main ones are `rmse` and `mae`, which are in the target's units, and `spearman`. `targets`
    and `scores` hold each row's true and predicted value.
    """

    source: str
    rejected: int
    targets: Array = field(repr=False)
    scores: Array = field(repr=False)
    # The largest error comes first.
    mistakes: Mistakes[Residual] = field(default_factory=Mistakes, repr=False)

    @property
    def rows(self) -> int:
        return len(self.targets)

    @cached_property
    def rmse(self) -> float:
        return math.sqrt(np.mean(self._errors**2))

    @property
    def mae(self) -> float:
        """The mean absolute error."""
        return float(np.abs(self._errors).mean())

    @cached_property
    def spearman(self) -> float | None:
        """The rank correlation, or None if the targets or the scores are all the same."""
        true, predicted = _centred_ranks(self.targets), _centred_ranks(self.scores)
        norm = math.sqrt((true @ true) * (predicted @ predicted))
        return float(true @ predicted / norm) if norm else None

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval of the RMSE. It is made on a log scale, to stay positive."""
        factor = math.exp(_margin(self._errors**2) / (2 * self.rmse**2)) if self.rmse else 1
        return self.rmse / factor, self.rmse * factor

    @property
    def mean(self) -> float:
        """The mean of the targets, which is the best constant to predict."""
        return float(self.targets.mean(dtype=np.float64))

    @property
    def baseline_rmse(self) -> float:
        """The RMSE of always predicting `mean`."""
        return float(self.targets.std(dtype=np.float64))

    @property
    def beats_baseline(self) -> bool:
        """Whether the squared errors are below the baseline's beyond chance, in a paired test."""
        gains = (self.targets.astype(np.float64) - self.mean) ** 2 - self._errors**2
        return bool(gains.mean() > _margin(gains))

    def sample(self, rows: int) -> list[tuple[float, float]]:
        """Return the target and the score of up to this many rows, drawn alike on every call."""
        chosen = np.argsort(splitmix64(np.arange(self.rows)))[:rows]
        return list(zip(self.targets[chosen].tolist(), self.scores[chosen].tolist(), strict=True))

    def to_json(self) -> dict[str, Any]:
        names = ("source", "rows", "rejected", "rmse", "mae", "spearman", "interval")
        return {name: getattr(self, name) for name in (*names, "baseline_rmse", "beats_baseline")}

    def _repr_html_(self) -> str:
        names = ("rows", "rejected", "rmse", "mae", "spearman", "baseline_rmse")
        scores = html_figures(f"Scores on {self.source}", {x: getattr(self, x) for x in names})
        return scores + self.mistakes[:5]._repr_html_()

    @property
    def _errors(self) -> Array:
        return self.scores.astype(np.float64) - self.targets


def _margin(values: Array) -> float:
    """Return half the width of the 95% interval of the values' mean."""
    return Z_95 * float(values.std()) / math.sqrt(max(len(values) - 1, 1))


def _centred_ranks(values: Array) -> Array:
    """Return each value's rank, less the mean rank. Tied values share the mean of their ranks."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - (counts + len(values)) / 2)[places])
