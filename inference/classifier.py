"""A trained model, loaded from its folder, that makes predictions for raw text."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from gramshard.inference.base_classifier import BATCH_ROWS, Texts, text_batches
from gramshard.inference.base_classifier import BaseClassifier as BaseClassifier
from gramshard.inference.fasttext.classifier import FastTextClassifier as FastTextClassifier
from gramshard.inference.fasttext.detection import is_fasttext_file
from gramshard.inference.linear_backend import LinearBackend
from gramshard.inference.predictions import LabelSet
from gramshard.inference.priors import featureless_rows
from gramshard.inference.stored_model import StoredModel
from gramshard.readers.cells import string_array
from gramshard.readers.labels import label_key
from gramshard.readers.transform import Transform, load_transform
from gramshard.runtime.errors import UsageError, require
from gramshard.runtime.per_process import per_process
from gramshard.runtime.ragged import Array, Ragged
from gramshard.schemas.keywords import naming_keywords
from gramshard.schemas.model_manifest import ModelManifest
from gramshard.schemas.registry import MODELS, import_class
from gramshard.schemas.settings import SETTINGS
from gramshard.storage.paths import AnyPath, StrPath, as_path
from gramshard.text.chunk_cache import CachingEncoder
from gramshard.text.encoding import Encoder
from gramshard.text.tokenizers.base import Tokenizer, load_tokenizer

if TYPE_CHECKING:
    from gramshard.trainer.models.base import Model
    from gramshard.trainer.torch_backend import TorchBackend


class Classifier(BaseClassifier):
    """A model that gramshard trained, which classifies raw text. Get one from `load_model`.

    `labels` lists the labels in output order, and `manifest` describes how it was trained.
    """

    def __init__(self, folder: StrPath, code: str | None = None, device: str = "auto") -> None:
        SETTINGS["device"].check(device)
        self.root, self._code, self._device = as_path(folder), code, device
        # Every file is read now, so that a server keeps working if its folder is overwritten.
        self.stored = stored = StoredModel.load(self.root)
        self.manifest, self.labels = stored.manifest, stored.manifest.labels
        entry = self.manifest.settings.model_entry
        self.needs_labels, self._reads_ngrams = entry.needs_labels, entry.reads_ngrams
        self.multi_label, self.columns = stored.multi_label, self.manifest.columns
        self.label_separator = self.manifest.label_separator
        self.precisions, self.decision = self.manifest.precisions, self.manifest.decision
        self.threshold = self.manifest.training.threshold or self.threshold
        if self.multi_label and self.needs_labels:
            self.prediction_type = LabelSet
        if stored.vocabulary.subwords:  # a character then brings several ids, which fill the cache
            self._most_batch_chars //= 8
        _check_code(stored, code)
        self._uses_torch = self.manifest.needs_torch(device)
        in_numpy = self.manifest.runs_in_numpy(device)
        self.backend = LinearBackend(stored) if in_numpy else self._torch_backend(None)

    def sentence_vectors(self, texts: Texts) -> Array:
        """Return each text's vector, which is the output layer's input, as [texts, width].

        It takes whatever `predict` takes.
        """
        no_rows = [string_array([])] * len(self.manifest.columns.text)
        batches = list(self.field_batches(texts)) or [no_rows]
        encoded = (self.encode(self.rewritten(fields)) for fields in batches)
        return np.concatenate([self.backend.features(*ids) for ids in encoded])

    def word_vectors(self, words: Iterable[str]) -> Array:
        """Return each word's vector, as [words, width].

        An out-of-vocabulary word gets a vector of its own only from character n-grams.
        """
        vectors = []
        for batch in list(text_batches(words)) or [string_array([])]:
            tokens, extras = self.encoder.encode(self.tokenize([batch]))
            subwords = extras.keep_values(extras.values >= len(self.stored.vocabulary))
            vectors.append(self.backend.word_vectors(tokens, subwords))
        return np.concatenate(vectors)

    def vocabulary_vectors(self) -> Iterator[tuple[list[str], Array]]:
        """Yield every token of the vocabulary with its vector, in batches."""
        vocabulary = self.stored.vocabulary
        for start in range(vocabulary.reserved, vocabulary.first_bigram, BATCH_ROWS):
            words = vocabulary.tokens[start : start + BATCH_ROWS].to_pylist()
            places = np.arange(len(words) + 1)
            tokens = Ragged((start + places[:-1]).astype(np.int32), places)
            yield words, self.backend.word_vectors(tokens, Ragged.empty(len(words), np.int32))

    def rewritten(self, fields: Sequence[pa.StringArray]) -> Sequence[pa.StringArray]:
        # A transform would fill up a lone text to a pair, which the tokenizer must refuse.
        is_unpaired = self.manifest.text.pair and len(fields) != 2
        return fields if is_unpaired else super().rewritten(fields)

    def encode(self, fields: Sequence[pa.StringArray]) -> tuple[Any, ...]:
        """Return the rows' token ids and n-gram ids, encoded exactly as the training rows were.

        A model with a sentence encoder also gets their vectors.
        """
        embed = self.stored.sentence_vectors
        return *self._encode_fields(fields), *([embed(fields)] if embed else [])

    def probabilities(self, tokens: Ragged, extras: Ragged, *vectors: Array) -> Iterator[Array]:
        """Yield the probabilities of encoded rows, in pieces of shape [rows, outputs]."""
        for start in range(0, len(tokens), self._piece_rows):
            stop = start + self._piece_rows
            is_whole = len(tokens) <= self._piece_rows
            ids = (tokens, extras) if is_whole else (x.slice(start, stop) for x in (tokens, extras))
            yield self._probabilities(*ids, *(x[start:stop] for x in vectors))

    def _probabilities(self, tokens: Ragged, extras: Ragged, *vectors: Array) -> Array:
        probabilities = self.backend.probabilities(self.backend.encode(tokens, extras, *vectors))
        if len(featureless := self.featureless_rows(tokens, extras)):
            probabilities[featureless] = self.manifest.base_rates
        return probabilities

    def featureless_rows(self, tokens: Ragged, extras: Ragged) -> Array:
        """Return the positions of the rows that get the class priors, if the model stores them."""
        if self.manifest.base_rates is None:
            return np.zeros(0, np.int64)
        ngrams = extras if self._reads_ngrams else None
        return featureless_rows(tokens, ngrams, self.stored.rules, bool(self.manifest.encoder))

    @property
    def outputs(self) -> int:
        return self.backend.outputs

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
        return super().known_labels | by_value

    @per_process  # the tokenizer's cache has a lock, which cannot be pickled
    def tokenize(self) -> Tokenizer:
        return load_tokenizer(self.manifest.text, self.stored.rules)

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.stored.vocabulary)

    @per_process
    def _encode_fields(self) -> CachingEncoder:
        return CachingEncoder(self.tokenize, self.encoder)

    @per_process
    def _linear_in_torch(self) -> "TorchBackend":
        assert isinstance(self.backend, LinearBackend)
        return self._torch_backend(self.backend.weights)

    def _torch_backend(self, weights: dict[str, Array] | None) -> "TorchBackend":
        kind: type[TorchBackend] = import_class("trainer.torch_backend:TorchBackend")
        return kind(self.stored, self._code, self._device, weights)


def _check_code(stored: StoredModel, code: str | None) -> None:
    name = stored.manifest.settings.model
    if name in MODELS:
        require(code is None, f"{stored.root} is a built-in model, and takes no --code.")
    elif code is None:
        raise UsageError(
            f"{stored.root} was trained with {name}. Loading a model never runs its code "
            "automatically, so name that class yourself, with --code FILE.py:CLASS."
        )


@naming_keywords()
def load_model(
    folder: StrPath, code: str | None = None, device: str = "auto", transform: Transform = None
) -> BaseClassifier:
    """Load a trained model from its folder, or from a supervised `.bin` or `.ftz` file of fastText.

    Either may be an `s3://` or `gs://` URL. No code from the folder is run, so a model of your own
    class needs `code="FILE.py:CLASS"`. `device` is "auto", "cpu" or "cuda". The result can be
    pickled, and shared between threads.

    A model whose training text was rewritten by a transform needs that function as `transform`, or
    else "none", which declares that your texts are rewritten already.

        load_model("model").predict(["a fine film"])[0].label
    """
    classifier = _open_model(as_path(folder), code, device)
    classifier.transform = load_transform(transform)
    trained = classifier.manifest.transform if isinstance(classifier, Classifier) else None
    if trained and trained.rewrote_text:
        require(
            transform is not None,
            f"{folder} was trained on text that {trained.name} rewrote, and holds no code. "
            "Pass that function with --transform or, if your texts are rewritten already, pass "
            "--transform none.",
        )
        if (given := classifier.transform) and given.checksum != trained.checksum:
            message = "The source of %s differs from that of %s, which rewrote the training text."
            logging.getLogger(__name__).warning(message, given.name, trained.name)
    return classifier


def _open_model(path: AnyPath, code: str | None, device: str) -> BaseClassifier:
    if is_fasttext_file(path):
        SETTINGS["device"].check(device)
        require(code is None, f"{path} is a fastText file, and takes no --code.")
        require(
            device != "cuda",
            f"{path} is a fastText file, which runs on the CPU. Leave --device out.",
        )
        return FastTextClassifier.load(path)
    manifest = ModelManifest.load(path)
    entry = manifest.settings.model_entry
    name = "inference.regressor:Regressor" if manifest.task == "regression" else entry.classifier
    kind: type[Classifier] = import_class(name)
    return kind(path, code, device)
