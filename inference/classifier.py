"""A trained model, loaded from its folder, that makes predictions for raw text."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import pyarrow as pa

from gramshard.inference.evaluation.evaluators import EvalSource, score_label_sets, score_labels
from gramshard.inference.evaluation.metrics import AnyEvaluation
from gramshard.inference.linear_backend import LinearBackend
from gramshard.inference.predictions import LabelSet, Prediction, label_sets, top_predictions
from gramshard.inference.priors import featureless_rows
from gramshard.inference.stored_model import StoredModel
from gramshard.readers.cells import string_array
from gramshard.readers.labels import label_key
from gramshard.runtime.errors import UsageError, require, require_at_least
from gramshard.runtime.per_process import per_process
from gramshard.runtime.ragged import Array, Ragged
from gramshard.runtime.threads import map_ahead, usable_cores
from gramshard.schemas.keywords import naming_keywords
from gramshard.schemas.model_manifest import ModelManifest
from gramshard.schemas.registry import MODELS, import_class
from gramshard.schemas.settings import SETTINGS
from gramshard.storage.paths import StrPath, as_path
from gramshard.text.encoding import Encoder
from gramshard.text.tokenizers.base import Tokenizer, load_tokenizer

if TYPE_CHECKING:
    from gramshard.trainer.models.base import Model
    from gramshard.trainer.torch_backend import TorchBackend

T = TypeVar("T")
R = TypeVar("R")

_MULTI_LABEL_THRESHOLD = 0.5
_BATCH_ROWS = 4_096
_MAX_PROBABILITIES = 2**22  # held at once, however many labels there are
_MAX_THREADS = 8  # one thread reads the file, and cannot feed more


class Classifier:
    """A trained model that classifies raw text. Get one from `load_model`.

    `labels` lists the labels in output order, and `manifest` describes how it was trained.
    """

    prediction_type: type[Prediction] = Prediction

    def __init__(self, folder: StrPath, code: str | None = None, device: str = "auto") -> None:
        SETTINGS["device"].check(device)
        self.root, self._code, self._device = as_path(folder), code, device
        # Every file is read now, so that a server keeps working if its folder is overwritten.
        self.stored = stored = StoredModel.load(self.root)
        self.manifest, self.labels = stored.manifest, stored.manifest.labels
        self.needs_labels = self.manifest.settings.model_entry.needs_labels
        if stored.multi_label and self.needs_labels:
            self.prediction_type = LabelSet
        _check_code(stored, code)
        needs_torch = self.manifest.needs_torch(device)
        self.backend = self._torch_backend(None) if needs_torch else LinearBackend(stored)

    @naming_keywords()
    def predict(
        self, texts: Iterable[str], top_k: int = 1, threshold: float | None = None
    ) -> list[Prediction]:
        """Return one `Prediction` for each text, in order. Each is independent of the others.

        A prediction's `top` holds the `top_k` likeliest labels. For a single-label model, its
        `label` is None if the confidence is below `threshold`. For a multi-label model, its
        `labels` holds every label that reaches `threshold`, which is 0.5 by default.

            for prediction in classifier.predict(["a fine film", "dull"], top_k=2):
                print(prediction.label, prediction.probability)
        """
        batches = self.map(lambda x: self.predict_fields([x], top_k, threshold), _batches(texts))
        return list(chain.from_iterable(batches))

    def predict_fields(
        self, fields: Sequence[pa.StringArray], top_k: int = 1, threshold: float | None = None
    ) -> list[Prediction]:
        """Like `predict`, for rows that are given as one Arrow array per text column."""
        require_at_least("--top-k", top_k, 1)
        self.check_threshold(threshold)
        pieces = self.probabilities(*self.encode(fields))
        if self.stored.multi_label:
            threshold = _MULTI_LABEL_THRESHOLD if threshold is None else threshold
            return [x for part in pieces for x in label_sets(part, self.labels, top_k, threshold)]
        return [x for part in pieces for x in top_predictions(part, self.labels, top_k, threshold)]

    def evaluate(self, source: EvalSource, top_k: int, threshold: float | None) -> AnyEvaluation:
        """Score the model on encoded rows. Programs call `gramshard.trainer.evaluate` instead."""
        if self.stored.multi_label:
            threshold = _MULTI_LABEL_THRESHOLD if threshold is None else threshold
            return score_label_sets(self, source, top_k, threshold)
        return score_labels(self, source, threshold)

    def check_threshold(self, threshold: float | None) -> None:
        """Raise a `UsageError` if this model cannot use the threshold."""
        require(threshold is None or 0 <= threshold <= 1, "--threshold must be from 0 to 1.")

    def map(self, work: Callable[[T], R], batches: Iterable[T]) -> Iterator[R]:
        """Apply `work` to each batch, and yield the results in order.

        The NumPy backend runs batches on several threads. torch already uses all cores for each.
        """
        remaining = iter(batches)
        first = list(islice(remaining, 2))
        if len(first) < 2 or not isinstance(self.backend, LinearBackend):
            return map(work, chain(first, remaining))
        threads = min(usable_cores() + 1, _MAX_THREADS)  # one may be waiting for spaCy
        return map_ahead(work, chain(first, remaining), threads, depth=threads + 1)

    def sentence_vectors(self, texts: Iterable[str]) -> Array:
        """Return each text's vector, which is the output layer's input, as [texts, width]."""
        batches = list(_batches(texts)) or [string_array([])]
        return np.concatenate([self.backend.features(*self.encode([batch])) for batch in batches])

    def word_vectors(self, words: Iterable[str]) -> Array:
        """Return each word's vector, as [words, width].

        An out-of-vocabulary word gets a vector of its own only from character n-grams.
        """
        vectors = []
        for batch in list(_batches(words)) or [string_array([])]:
            tokens, extras = self.encode([batch])
            subwords = extras.keep_values(extras.values >= len(self.stored.vocabulary))
            vectors.append(self.backend.word_vectors(tokens, subwords))
        return np.concatenate(vectors)

    def vocabulary_vectors(self) -> Iterator[tuple[list[str], Array]]:
        """Yield every token of the vocabulary with its vector, in batches."""
        vocabulary = self.stored.vocabulary
        for start in range(vocabulary.reserved, vocabulary.first_bigram, _BATCH_ROWS):
            words = vocabulary.tokens[start : start + _BATCH_ROWS].to_pylist()
            places = np.arange(len(words) + 1)
            tokens = Ragged((start + places[:-1]).astype(np.int32), places)
            yield words, self.backend.word_vectors(tokens, Ragged.empty(len(words), np.int32))

    def encode(self, fields: Sequence[pa.StringArray]) -> tuple[Ragged, Ragged]:
        """Return the rows' token ids and n-gram ids, encoded exactly as the training rows were."""
        return self.encoder.encode(self.tokenize(fields))

    def probabilities(self, tokens: Ragged, extras: Ragged) -> Iterator[Array]:
        """Yield the probabilities of encoded rows, in pieces of shape [rows, outputs]."""
        featureless, done = self.featureless_rows(tokens, extras), 0
        for piece in self._in_pieces(self.backend.encode(tokens, extras)):
            if len(featureless):
                own = featureless[(featureless >= done) & (featureless < done + len(piece))]
                piece[own - done] = self.manifest.base_rates
            done += len(piece)
            yield piece

    def featureless_rows(self, tokens: Ragged, extras: Ragged) -> Array:
        """Return the positions of the rows that get the class priors, if the model stores them."""
        if self.manifest.base_rates is None:
            return np.zeros(0, np.int64)
        return featureless_rows(tokens, extras, self.stored.rules)

    @property
    def model(self) -> "Model":
        """The underlying torch module. Using it imports torch."""
        backend = self.backend
        return (self._linear_in_torch if isinstance(backend, LinearBackend) else backend).model

    @cached_property
    def known_labels(self) -> dict[str, str]:
        """Each label's name, by the `label_key` of its name or of its value in the input files."""
        labels = zip(self.labels, self.manifest.label_values, strict=True)
        by_value = {label_key(value): label for label, values in labels for value in values}
        return {label_key(label): label for label in self.labels} | by_value

    @per_process  # the tokenizer's cache has a lock, which cannot be pickled
    def tokenize(self) -> Tokenizer:
        return load_tokenizer(self.manifest.text, self.stored.rules)

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.stored.vocabulary)

    @per_process
    def _linear_in_torch(self) -> "TorchBackend":
        assert isinstance(self.backend, LinearBackend)
        return self._torch_backend(self.backend.weights)

    def _torch_backend(self, weights: dict[str, Array] | None) -> "TorchBackend":
        kind: type[TorchBackend] = import_class("trainer.torch_backend:TorchBackend")
        return kind(self.stored, self._code, self._device, weights)

    def _in_pieces(self, features: Array) -> Iterator[Array]:
        size = max(1, _MAX_PROBABILITIES // self.backend.outputs)
        for at in range(0, len(features), size):
            yield self.backend.probabilities(features[at : at + size])


def _check_code(stored: StoredModel, code: str | None) -> None:
    name = stored.manifest.settings.model
    if name in MODELS:
        require(code is None, f"{stored.root} is a built-in model, and takes no --code.")
    elif code is None:
        raise UsageError(
            f"{stored.root} was trained with {name}. Loading a model never runs its code "
            "automatically, so name that class yourself, with --code FILE.py:CLASS."
        )


def _batches(texts: Iterable[str]) -> Iterator[pa.StringArray]:
    require(not isinstance(texts, str), 'Give a list of texts, as in predict(["..."]).')
    # Iterating over a table would give its column names.
    is_table = isinstance(texts, Mapping) or hasattr(type(texts), "columns")
    require(not is_table, 'Give a list of texts and not a table, as in predict(frame["text"]).')
    remaining = iter(texts)
    while batch := list(islice(remaining, _BATCH_ROWS)):
        require(all(isinstance(text, str) for text in batch), "Each text must be a string.")
        yield string_array(batch)


@naming_keywords()
def load_model(folder: StrPath, code: str | None = None, device: str = "auto") -> Classifier:
    """Load a trained model from its folder, which may be an `s3://` or `gs://` URL.

    No code from the folder is run, so a model of your own class needs `code="FILE.py:CLASS"`.
    `device` is "auto", "cpu" or "cuda". The result can be pickled, and shared between threads.

        load_model("model").predict(["a fine film"])[0].label
    """
    entry = ModelManifest.load(as_path(folder)).settings.model_entry
    kind: type[Classifier] = import_class(entry.classifier)
    return kind(folder, code, device)
