"""A trained model that predicts a number for each text."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import safetensors

from gramshard.inference.classifier import Classifier
from gramshard.inference.evaluation.evaluators import EvalSource, score_values
from gramshard.inference.evaluation.regression import RegressionEvaluation
from gramshard.inference.predictions import Estimate, Prediction
from gramshard.runtime.errors import require
from gramshard.runtime.ragged import Array

_MOMENTS = "head.moments"


class Regressor(Classifier):
    """What `load_model` returns for a regression model. Each of its predictions has a `score`.

    It has no `labels`, and its `probabilities` are the predicted values, shaped [rows, 1].
    """

    is_regression = True
    prediction_type = Estimate

    def predict_fields(
        self, fields: Sequence[pa.StringArray], top_k: int = 1, threshold: float | None = None
    ) -> list[Prediction]:
        self.check_top_k(top_k)
        self.check_threshold(threshold)
        return [
            Estimate(x) for piece in self.field_probabilities(fields) for (x,) in piece.tolist()
        ]

    def check_top_k(self, top_k: int) -> None:
        require(top_k == 1, "A regression model predicts one number, and takes no --top-k.")

    def check_threshold(self, threshold: float | None) -> None:
        require(
            threshold is None, "A regression model predicts a number, and takes no --threshold."
        )

    def evaluate(
        self, source: EvalSource, top_k: int, threshold: float | None
    ) -> RegressionEvaluation:
        return score_values(self, source)

    @cached_property
    def moments(self) -> tuple[float, float]:
        """The mean and the standard deviation that convert a logit into the target's units."""
        mean, std = self.stored.weights(_parse_moments).get(_MOMENTS, (0, 1))
        return float(mean), float(std)


def _parse_moments(data: bytes) -> dict[str, Array]:
    """Read only that tensor, since the others may have types that NumPy lacks."""
    tensors = safetensors.deserialize(data)  # type: ignore[no-untyped-call]
    return {name: np.frombuffer(x["data"], np.float32) for name, x in tensors if name == _MOMENTS}
