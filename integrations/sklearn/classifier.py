"""The estimator, which runs `build` and `train` in a temporary folder."""

import inspect
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted

from gramshard.inference.base_classifier import BaseClassifier
from gramshard.integrations.sklearn.features import Features
from gramshard.integrations.sklearn.model_files import MODEL_NAME, ModelFiles
from gramshard.integrations.sklearn.targets import Targets
from gramshard.pipelines.api import build, run_build
from gramshard.readers.labels import label_key
from gramshard.readers.memory.staging import calling_files
from gramshard.readers.sniffing.sample import name_key
from gramshard.runtime.errors import require
from gramshard.runtime.messages import counted, listed
from gramshard.runtime.ragged import Array
from gramshard.schemas.keywords import naming_keywords
from gramshard.schemas.manifest import Manifest
from gramshard.storage.paths import StrPath, as_path
from gramshard.trainer import train


@dataclass(kw_only=True, eq=False, repr=False)
class TextClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn classifier of raw text, which trains the model that `gramshard run` would.

    `X` is a list, an array or a column of texts, or a table of text columns, which are joined. `y`
    has a class for each row or, for several labels, is an indicator matrix or has a list for each.

        scores = cross_val_score(TextClassifier(), texts, labels)
        TextClassifier(text=["subject", "body"]).fit(tickets, tickets["team"]).save("model")

    Each parameter is the keyword of `build` or `train` with the same name, which docs/settings.md
    describes, and None leaves it at its default. The exception is `text`, whose default is every
    column of `X`.

    Attributes:
        classes_: The classes, in the order of the columns of `predict_proba`.
        model_: The trained model, as `load_model` returns it.
        n_features_in_, feature_names_in_: The number of columns in `X`, and their names if any.
    """

    text: str | int | Sequence[str | int] | None = None
    tokenizer: str | None = None
    clean: str | None = None
    lowercase: bool | None = None
    ngrams: int | None = None
    char_ngrams: Sequence[int] | str | None = None
    max_length: int | None = None
    pair: bool | None = None
    encoder: str | None = None
    valid_fraction: float | None = None
    min_count: int | None = None
    max_vocab: int | None = None
    dedupe: bool | None = None
    near_duplicates: float | str | None = None
    vocab_from: StrPath | None = None
    model: str | None = None
    epochs: int | None = None
    batch_size: int | None = None
    max_tokens: int | None = None
    accumulate: int | None = None
    lr: float | None = None
    head_lr: float | None = None
    warmup: float | None = None
    schedule: str | None = None
    optimizer: str | None = None
    clip: float | None = None
    max_grad_norm: float | None = None
    patience: int | None = None
    loss: str | None = None
    margin: float | None = None
    class_weights: str | None = None
    feature_weights: bool | None = None
    refit: bool | None = None
    dim: int | None = None
    layers: int | None = None
    width: int | None = None
    dense: int | None = None
    pooling: str | None = None
    vectors: StrPath | None = None
    freeze: bool | None = None
    init: StrPath | None = None
    seed: int | None = None
    precision: str | None = None
    device: str | None = None
    nproc: int | None = None
    workers: int | None = None

    @naming_keywords()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Build a dataset from the rows, and train on it. Rows without any text are left out."""
        features, targets = Features.of(X), Targets.of(y)
        positions = features.positions_of(self.text)
        table, columns = _training_table(features.texts(positions), targets, sample_weight, y)
        with (
            TemporaryDirectory(prefix="gramshard-") as folder,
            calling_files({Path(folder): MODEL_NAME}),
        ):
            dataset, model = Path(folder, "dataset"), Path(folder, "model")
            run_build(table, dataset, max_rejected=1.0, **self._keywords_of(build) | columns)
            _warn_of_rejects(Manifest.load(dataset))
            train(dataset, model, **self._keywords_of(train))
            self._files = ModelFiles(model, self.device or "auto")
        self.classes_, self._names, self._form = targets.classes, targets.names, targets.form
        self.n_features_in_, self._positions = features.table.num_columns, positions
        self.__dict__.pop("feature_names_in_", None)
        if features.is_named:
            self.feature_names_in_ = np.array(features.table.schema.names, object)
        return self

    @property
    def model_(self) -> BaseClassifier:
        check_is_fitted(self)
        return self._files.classifier

    def predict_proba(self, X: Any) -> Array:
        """Return the calibrated probabilities as [rows, classes], in the order of `classes_`."""
        probabilities = self._by_class(self._probabilities(X).astype(np.float64))
        is_one = self._form == "one"  # scikit-learn's metrics expect sums that are exact in float64
        return probabilities / probabilities.sum(axis=1, keepdims=True) if is_one else probabilities

    def predict(self, X: Any) -> Any:
        """Return each row's class, or its labels in the form that `y` had."""
        probabilities, model = self._probabilities(X), self.model_
        if self._form == "one":
            weights = 1 if model.class_weights is None else model.class_weights
            return self.classes_[self._by_class(probabilities * weights).argmax(axis=1)]
        matrix = self._by_class(model.decide(probabilities, None))
        if self._form == "matrix":
            return matrix.astype(np.int64)
        return np.fromiter((self.classes_[row].tolist() for row in matrix), object, len(matrix))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy. With several labels, a row is right only if all of them are."""
        predicted = self.predict(X)
        if self._form != "lists":
            return float(accuracy_score(y, predicted, sample_weight=sample_weight))
        right = [{*found} == {*true} for found, true in zip(predicted, y, strict=True)]
        return float(np.average(right, weights=sample_weight))

    @naming_keywords()
    def save(self, output: StrPath, overwrite: bool = False) -> None:
        """Write the model to a folder or URL that `load_model` and every command can open."""
        check_is_fitted(self)
        self._files.save(as_path(output), overwrite)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = tags.input_tags.allow_nan = True
        tags.classifier_tags.multi_label = True
        return tags

    def _keywords_of(self, function: Any) -> dict[str, Any]:
        names = inspect.signature(function).parameters
        given = {x: y for x, y in self.get_params().items() if x in names and y is not None}
        # A grid or a distribution gives NumPy's numbers.
        return {x: y.item() if isinstance(y, np.generic) else y for x, y in given.items()}

    @naming_keywords()
    def _probabilities(self, X: Any) -> Array:
        """Return the probabilities in the order of the model's own labels."""
        model, features = self.model_, Features.of(X)
        if not len(features.table):
            return model.predict_proba([])
        positions, width = self._positions, features.table.num_columns
        if features.is_named and hasattr(self, "feature_names_in_"):
            positions = self._positions_by_name(features.table.schema.names)
        elif width != self.n_features_in_:
            expected = counted(self.n_features_in_, "column")
            require(width == len(positions), f"The model takes {expected}, and X has {width}.")
            positions = list(range(width))
        return model.predict_proba(features.texts(positions), text=range(1, len(positions) + 1))

    def _positions_by_name(self, names: list[str]) -> list[int]:
        wanted = self.feature_names_in_[self._positions].tolist()
        missing = listed([name for name in wanted if name not in names])
        require(not missing, f"X lacks columns that the model was fitted on: {missing}.")
        return list(map(names.index, wanted))

    def _by_class(self, outputs: Array) -> Array:
        """Reorder the model's outputs as `classes_`. A class with no training row gets zeros."""
        places = {label_key(label): at for at, label in enumerate(self.model_.labels)}
        order = [places.get(label_key(name), len(places)) for name in self._names]
        return np.pad(outputs, [(0, 0), (0, 1)])[:, order]


def _training_table(
    texts: pa.Table, targets: Targets, sample_weight: Any, y: Any
) -> tuple[pa.Table, dict[str, Any]]:
    """Return the rows as one table, and the keywords that tell `build` its columns."""
    rows, width = len(texts), texts.num_columns
    if rows != len(targets.lengths) or not rows:
        raise ValueError(f"X has {counted(rows, 'row')}, and y has {len(targets.lengths):,}.")
    name = own if isinstance(own := getattr(y, "name", None), str) and own else "label"
    while name_key(name) in map(name_key, texts.schema.names):
        name += " of y"
    table = targets.added_to(texts, name)
    labels = "one" if targets.form == "one" else "several"
    columns = {"text": list(range(1, width + 1)), "label": width + 1, "labels": labels}
    if sample_weight is None:
        return table, columns
    weights = np.asarray(sample_weight, np.float64)
    if weights.shape != (rows,) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("sample_weight must have a finite number of 0 or more for each row.")
    return table.append_column("sample_weight", pa.array(weights)), columns | {"weight": width + 2}


def _warn_of_rejects(manifest: Manifest) -> None:
    for split in manifest.splits.values():
        for reason, rows in split.rejected_by_reason.items():
            warnings.warn(f"fit left out {counted(rows, 'row')} ({reason}).", stacklevel=2)
