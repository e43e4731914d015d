"""What every loaded model can do, whether gramshard or fastText trained it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property
from itertools import chain, islice
from types import MappingProxyType
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from gramshard.inference.evaluation.evaluators import EvalSource, score_label_sets, score_labels
from gramshard.inference.evaluation.metrics import AnyEvaluation
from gramshard.inference.predictions import Prediction, label_sets, top_outputs, top_predictions
from gramshard.readers.cells import string_array
from gramshard.readers.labels import label_key
from gramshard.readers.memory.rows import are_strings
from gramshard.readers.memory.texts import BATCH_ROWS as BATCH_ROWS
from gramshard.readers.memory.texts import Choice, Fields, field_batches
from gramshard.readers.sniffing.columns import text_and_label
from gramshard.readers.transform import rewrite_texts
from gramshard.runtime.errors import require, require_at_least
from gramshard.runtime.ragged import Array
from gramshard.runtime.threads import map_ahead, usable_cores
from gramshard.runtime.tuning import paused_gc
from gramshard.runtime.user_code import UserFunction
from gramshard.schemas.keywords import naming_keywords
from gramshard.schemas.manifest import Columns
from gramshard.schemas.model_manifest import DecisionRule
from gramshard.storage.paths import AnyPath

T = TypeVar("T")
R = TypeVar("R")
Texts = Any  # a table in memory, or an iterable of strings or of tuples of strings

_MAX_PROBABILITIES = 2**22  # held at once, however many labels there are
_FEWEST_BATCH_CHARS = 2**18
_FEW_ROWS = 100  # their predictions set off no garbage collection
_MAX_THREADS = 8  # one thread reads the file, and cannot feed more


class BaseClassifier(ABC):
    """A model that classifies raw text. Get one from `load_model`.

    Attributes:
        root: The folder or the file that it was loaded from.
        labels: The labels, in output order.
        multi_label: Whether a text can have several labels.
        threshold: The probability from which a multi-label model predicts a typical label.
        decision: Its class weights or its threshold for each label, if it has any.
        precisions: The precision that some thresholds had on the validation rows.
        needs_labels: Whether it predicts labels, which a fill-mask model does not.
        is_regression: Whether it predicts a number for each text.
        columns: The columns of its first training file, if they are known.
        label_separator: What separated a row's labels in its training files.
        transform: The user's function that rewrites each text before it is read, if any.
    """

    root: AnyPath
    labels: list[str]
    multi_label: bool
    threshold: float = 0.5
    precisions: Mapping[float, float] = MappingProxyType({})
    decision: DecisionRule = DecisionRule()
    needs_labels: bool = True
    is_regression: bool = False
    columns: Columns | None = None
    label_separator: str | None = None
    transform: UserFunction | None = None
    prediction_type: type[Prediction] = Prediction
    _uses_torch: bool = False
    _most_batch_chars = 2**23  # large batches are faster, as each distinct word is processed once

    @abstractmethod
    def encode(self, fields: Sequence[pa.StringArray]) -> tuple[Any, ...]:
        """Return the arguments of `probabilities`, for rows given as one array per text column."""

    @abstractmethod
    def probabilities(self, *encoded: Any, **named: Any) -> Iterator[Array]:
        """Yield the probabilities of encoded rows, in pieces of shape [rows, outputs]."""

    def field_probabilities(self, fields: Sequence[pa.StringArray]) -> Iterator[Array]:
        """Yield float32 probabilities in pieces of shape [rows, outputs], for rows of raw text.

        The rows are given as one Arrow array per text column, and a space joins a row's fields.
        """
        return self.probabilities(*self.encode(self.rewritten(fields)))

    def rewritten(self, fields: Sequence[pa.StringArray]) -> Sequence[pa.StringArray]:
        """Return the texts as the transform leaves them."""
        if not (self.transform and len(fields[0])):
            return fields
        return rewrite_texts(self.transform, fields, self.columns or text_and_label(False))

    @naming_keywords()
    def predict(
        self, texts: Texts, top_k: int = 1, threshold: float | None = None, *, text: Choice = ()
    ) -> list[Prediction]:
        """Return one `Prediction` for each text, in order. Each is independent of the others.

        A prediction's `top` holds the `top_k` likeliest labels. For a single-label model, its
        `label` is None if the confidence is below `threshold`. For a multi-label model, its
        `labels` holds every label that reaches `threshold`, which is the model's own by default.
        A regression model takes neither setting, and its prediction has only a `score`.

        `texts` is a list, a column, or a table: pandas, Polars, Arrow, a Hugging Face dataset or a
        list of dicts. A table is read by the model's own columns, unless `text` names others. A
        missing text counts as an empty one. A model that was trained on several text columns also
        takes a tuple for each row, and one that was trained with `pair` needs both texts.

            for prediction in classifier.predict(["a fine film", "dull"], top_k=2):
                print(prediction.label, prediction.probability)
        """
        if type(texts) is list and text == () and _is_batch_of_strings(texts):
            return self.predict_fields([string_array(texts)], top_k, threshold)
        rows = self.field_batches(texts, text)
        batches = self.map(lambda x: self.predict_fields(x, top_k, threshold), rows)
        return list(chain.from_iterable(batches))

    @naming_keywords()
    def predict_proba(self, texts: Texts, *, text: Choice = ()) -> Array:
        """Return every label's probability as float32 [texts, labels], in the order of `labels`.

        It takes whatever `predict` takes. A row sums to 1, unless the model is multi-label.

            spam = classifier.predict_proba(frame)[:, classifier.labels.index("spam")]
        """
        has_classes = self.needs_labels and not self.is_regression
        require(has_classes, "This model has no classes to give probabilities for. Use predict.")
        rows = self.field_batches(texts, text)
        batches = self.map(lambda fields: list(self.field_probabilities(fields)), rows)
        no_rows = np.zeros((0, self.outputs), np.float32)
        return np.concatenate([no_rows, *chain.from_iterable(batches)])

    def field_batches(self, texts: Texts, text: Choice = ()) -> Iterator[Fields]:
        """Yield a caller's rows in batches, as one array for each of the model's text columns."""
        return field_batches(texts, self.columns, self.labels, text)

    def predict_fields(
        self, fields: Sequence[pa.StringArray], top_k: int = 1, threshold: float | None = None
    ) -> list[Prediction]:
        """Like `predict`, for rows that are given as one Arrow array per text column."""
        self.check_top_k(top_k)
        self.check_threshold(threshold)
        pieces = self.field_probabilities(fields)
        return list(chain.from_iterable(self._predictions(x, top_k, threshold) for x in pieces))

    def _predictions(self, piece: Array, top_k: int, threshold: float | None) -> list[Prediction]:
        with paused_gc() if len(piece) > _FEW_ROWS else nullcontext():
            if self.multi_label:
                return label_sets(piece, self.labels, top_k, self.decide(piece, threshold))
            return top_predictions(piece, self.labels, top_k, threshold, self.class_weights)

    def top_labels(self, fields: Sequence[pa.StringArray], top_k: int) -> tuple[Array, Array]:
        """Return the likeliest labels' positions and their probabilities, each as [rows, top_k]."""
        pieces = self.field_probabilities(fields)
        ids, values = zip(*(top_outputs(x, top_k, self.class_weights) for x in pieces), strict=True)
        return np.concatenate(ids), np.concatenate(values)

    @cached_property
    def label_array(self) -> pa.StringArray:
        """The labels as an Arrow array."""
        return string_array(self.labels)

    def decide(self, probabilities: Array, threshold: float | None) -> Array:
        """Return whether a multi-label model predicts each label, by `threshold` if given."""
        if threshold is not None:
            return np.asarray(probabilities >= np.float64(threshold))
        is_predicted: Array = probabilities >= np.array(self.decision.thresholds or self.threshold)
        if self.decision.at_least_one:
            rows = np.flatnonzero(~is_predicted.any(axis=1))
            is_predicted[rows, probabilities[rows].argmax(axis=1)] = True
        return is_predicted

    @cached_property
    def class_weights(self) -> Array | None:
        """The weights by which a single-label model ranks its labels' probabilities, if any."""
        weights = self.decision.class_weights
        return np.array(weights, np.float32) if weights else None

    def evaluate(self, source: EvalSource, top_k: int, threshold: float | None) -> AnyEvaluation:
        """Score the model on encoded rows. Programs call `gramshard.trainer.evaluate` instead."""
        if self.multi_label:
            return score_label_sets(self, source, top_k, threshold)
        return score_labels(self, source, threshold)

    def check_top_k(self, top_k: int) -> None:
        """Raise a `UsageError` if this model cannot list so many labels."""
        require_at_least("--top-k", top_k, 1)

    def check_threshold(self, threshold: float | None) -> None:
        """Raise a `UsageError` if this model cannot use the threshold."""
        require(threshold is None or 0 <= threshold <= 1, "--threshold must be from 0 to 1.")

    def map(self, work: Callable[[T], R], batches: Iterable[T]) -> Iterator[R]:
        """Apply `work` to each batch, and yield the results in order.

        Batches run on several threads, except with torch, which already uses all cores for each.
        """
        remaining = iter(batches)
        first = list(islice(remaining, 2))
        if len(first) < 2 or self._uses_torch:
            return map(work, chain(first, remaining))
        threads = _threads()
        return map_ahead(work, chain(first, remaining), threads, depth=threads + 1)

    def batch_chars(self, file: AnyPath) -> int:
        """Return a batch size that gives each thread a few batches of this file."""
        size = file.stat().st_size if file.is_file() else 0
        return min(max(size // (2 * _threads()), _FEWEST_BATCH_CHARS), self._most_batch_chars)

    @property
    def outputs(self) -> int:
        """The number of probabilities that each row gets."""
        return len(self.labels)

    @cached_property
    def known_labels(self) -> dict[str, str]:
        """Each label's name, by its `label_key`."""
        return {label_key(label): label for label in self.labels}

    @cached_property
    def _piece_rows(self) -> int:
        """The number of rows whose probabilities take a bounded amount of memory."""
        return max(1, _MAX_PROBABILITIES // self.outputs)

    def _pieces_of(self, features: Array) -> Iterator[Array]:
        size = self._piece_rows
        return (features[at : at + size] for at in range(0, len(features), size))


def _threads() -> int:
    return min(usable_cores() + 1, _MAX_THREADS)  # one may be waiting for spaCy


def _is_batch_of_strings(rows: list[Any]) -> bool:
    """Return whether the rows need no reader, which would cost as much as a short prediction."""
    return len(rows) <= BATCH_ROWS and are_strings(rows)


def text_batches(texts: Iterable[str]) -> Iterator[pa.StringArray]:
    """Yield a caller's texts as Arrow arrays, after checking that they are strings."""
    return (fields[0] for fields in field_batches(texts))
