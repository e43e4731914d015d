"""`ModelHandler`, through which Beam's `RunInference` runs a model."""

from collections.abc import Sequence
from typing import Any

from apache_beam.ml.inference import base

from gramshard.inference.base_classifier import BATCH_ROWS, BaseClassifier
from gramshard.inference.classifier import load_model
from gramshard.integrations.beam.counters import NAMESPACE, count
from gramshard.integrations.beam.elements import require_names, text_fields, text_names
from gramshard.readers.transform import Transform
from gramshard.runtime.errors import require_at_least
from gramshard.schemas.keywords import naming_keywords
from gramshard.storage.paths import StrPath, as_path


class ModelHandler(base.ModelHandler):  # type: ignore[misc]
    """Serves any model that `load_model` opens. Each result's `inference` is a `Prediction`.

    An element is a text, a row with the model's text columns, or a tuple of one text for each of
    those columns. For `(key, element)` pairs, wrap the handler in Beam's `KeyedModelHandler`.

        results = texts | RunInference(ModelHandler("model", top_k=3))

    Args:
        model: A model's folder or URL, or a `.bin` or `.ftz` file of fastText.
        top_k: The number of labels in each prediction's `top`.
        threshold: As for `predict`.
        text: The fields that hold a row's text. By default, those that the model was trained on.
        code: As for `load_model`, as are `device` and `transform`. The workers open these files.
        min_batch_size: With `max_batch_size`, the bounds within which Beam sizes the batches.
    """

    @naming_keywords()
    def __init__(
        self,
        model: StrPath,
        *,
        top_k: int = 1,
        threshold: float | None = None,
        text: str | Sequence[str] = (),
        code: str | None = None,
        device: str = "auto",
        transform: Transform = None,
        min_batch_size: int = 1,
        max_batch_size: int = BATCH_ROWS,
    ) -> None:
        super().__init__(min_batch_size=min_batch_size, max_batch_size=max_batch_size)
        require_at_least("--top-k", top_k, 1)
        require_names("text", text)
        self._model, self._text = as_path(model).resolve(), text
        self._loading = (code, device, transform)
        self._predicting: dict[str, Any] = {"top_k": top_k, "threshold": threshold}

    def load_model(self) -> BaseClassifier:
        return load_model(self._model, *self._loading)

    @naming_keywords()
    def run_inference(
        self,
        batch: Sequence[Any],
        model: BaseClassifier,
        inference_args: dict[str, Any] | None = None,
    ) -> list[Any]:
        """Return a result for each element. `inference_args` may set `top_k` and `threshold`."""
        fields = text_fields(batch, text_names(self._text, model.columns))
        predictions = model.predict_fields(fields, **self._predicting | (inference_args or {}))
        abstained = sum(x.label is None for x in predictions) if model.labels else 0
        count(predictions=len(predictions), abstentions=abstained)
        pairs = zip(batch, predictions, strict=True)
        return [base.PredictionResult(x, prediction, str(model.root)) for x, prediction in pairs]

    def update_model_path(self, model_path: str | None = None) -> None:
        self._model = as_path(model_path) if model_path else self._model

    def get_metrics_namespace(self) -> str:
        return NAMESPACE
