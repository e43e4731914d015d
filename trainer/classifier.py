"""A trained model, loaded from its folder, that answers for raw text."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice

import numpy as np
import pyarrow as pa
import safetensors.torch
import torch

from gramshard.readers.cells import string_array
from gramshard.readers.labels import label_key
from gramshard.schemas.errors import GramshardError
from gramshard.schemas.files import read_stored
from gramshard.schemas.model_manifest import ModelManifest
from gramshard.schemas.paths import AnyPath, StrPath, as_path
from gramshard.schemas.ragged import Array, Ragged
from gramshard.schemas.settings import MODELS, require, require_at_least
from gramshard.schemas.tokenizer_rules import parse_rules
from gramshard.schemas.vocabulary import Vocabulary
from gramshard.text.encoding import Encoder
from gramshard.text.tokenizing import Tokenizer
from gramshard.trainer.models import model_class
from gramshard.trainer.models.base import Model, Spec
from gramshard.trainer.predictions import Prediction, label_sets, likeliest

THRESHOLD = 0.5
_BATCH_ROWS = 4_096
_PADDED_TOKENS = 4_096  # in one call of a model that pads
_MOST_PROBABILITIES = 2**22  # at a time, however many labels there are


class Classifier:
    def __init__(self, folder: StrPath, code: str | None = None) -> None:
        self.root = as_path(folder)
        self.manifest = ModelManifest.load(self.root)
        self.labels = self.manifest.labels
        # All is read now, so that a server keeps answering when its folder is overwritten.
        self.model = _rebuild(self.root, self.manifest, code)

    def predict(
        self, texts: Iterable[str], top_k: int = 1, threshold: float = THRESHOLD
    ) -> list[Prediction]:
        """One answer for each text, in order. No answer depends on the other texts."""
        batches = _batches(texts)
        return [x for batch in batches for x in self.predict_fields([batch], top_k, threshold)]

    def predict_fields(
        self, fields: Sequence[pa.StringArray], top_k: int = 1, threshold: float = THRESHOLD
    ) -> list[Prediction]:
        """The same for rows given as one array for each of their text columns."""
        require_at_least("--top-k", top_k, 1)
        check_threshold(threshold)
        pieces = self.probabilities(self.features(*self.encode(fields)))
        if self.model.spec.several_labels:
            return [x for piece in pieces for x in label_sets(piece, self.labels, top_k, threshold)]
        return [x for piece in pieces for x in likeliest(piece, self.labels, top_k)]

    def sentence_vectors(self, texts: Iterable[str]) -> Array:
        """[texts, width]: what the output layer is given for each."""
        batches = list(_batches(texts)) or [string_array([])]
        return torch.cat([self.features(*self.encode([batch])) for batch in batches]).cpu().numpy()

    def word_vectors(self, words: Iterable[str]) -> Array:
        """[words, width]. An unseen word has one only from its character n-grams."""
        vectors = []
        for batch in list(_batches(words)) or [string_array([])]:
            tokens, extras = self.encode([batch])
            subwords = extras.keep_values(extras.values >= len(self.model.spec.vocabulary))
            with torch.no_grad():
                vectors.append(self.model.embed_words(tokens, subwords))
        return torch.cat(vectors).cpu().numpy()

    @torch.no_grad()
    def vocabulary_vectors(self) -> Iterator[tuple[list[str], Array]]:
        """Every token with its vector, in batches."""
        vocabulary = self.model.spec.vocabulary
        for start in range(vocabulary.reserved, vocabulary.first_bigram, _BATCH_ROWS):
            words = vocabulary.tokens[start : start + _BATCH_ROWS].to_pylist()
            places = np.arange(len(words) + 1)
            tokens = Ragged((start + places[:-1]).astype(np.int32), places)
            vectors = self.model.embed_words(tokens, Ragged.empty(len(words), np.int32))
            yield words, vectors.cpu().numpy()

    def encode(self, fields: Sequence[pa.StringArray]) -> tuple[Ragged, Ragged]:
        """Token ids and n-gram ids, by the code and the rules that built the training rows."""
        return self.encoder.encode(self.tokenize(fields))

    @torch.no_grad()
    def features(self, tokens: Ragged, bigrams: Ragged) -> torch.Tensor:
        """[rows, width]"""
        model = self.model
        if not model.PADS:
            return model.encode(*model.on_device(model.prepare(tokens, bigrams)))
        groups, vectors = like_lengths(tokens.lengths), []
        for rows in groups:
            inputs = model.prepare(tokens.take(rows), bigrams.take(rows))
            vectors.append(model.encode(*model.on_device(inputs))[: len(rows)])
        return torch.cat(vectors)[np.argsort(np.concatenate(groups))]

    @torch.no_grad()
    def probabilities(self, features: torch.Tensor) -> Iterator[torch.Tensor]:
        """[rows, outputs], in pieces."""
        size = max(1, _MOST_PROBABILITIES // self.model.head.labels)
        for at in range(0, len(features), size):
            yield self.model.head.probabilities(features[at : at + size]).cpu()

    @cached_property
    def known_labels(self) -> dict[str, str]:
        """By key. A file may give a label by its name, or as the training files did."""
        labels = zip(self.labels, self.manifest.label_values, strict=True)
        by_value = {label_key(value): label for label, values in labels for value in values}
        return {label_key(label): label for label in self.labels} | by_value

    @cached_property
    def tokenize(self) -> Tokenizer:
        return Tokenizer(self.manifest.text, self.model.spec.rules)

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.model.spec.vocabulary)


def check_threshold(threshold: float) -> None:
    require(0 <= threshold <= 1, "--threshold must be from 0 to 1.")


def like_lengths(lengths: Array) -> list[Array]:
    """Groups of rows, at least one, that each pad to few tokens."""
    order, starts = np.argsort(-lengths, kind="stable"), [0]
    while starts[-1] < len(order):
        starts.append(starts[-1] + max(1, _PADDED_TOKENS // max(1, lengths[order[starts[-1]]])))
    return np.split(order, starts[1:-1])


def _batches(texts: Iterable[str]) -> Iterator[pa.StringArray]:
    require(not isinstance(texts, str), 'Give a list of texts, as in predict(["..."]).')
    remaining = iter(texts)
    while batch := list(islice(remaining, _BATCH_ROWS)):
        require(all(isinstance(text, str) for text in batch), "Each text must be a string.")
        yield string_array(batch)


def _rebuild(root: AnyPath, manifest: ModelManifest, code: str | None) -> Model:
    name = manifest.settings.model
    require(
        (name in MODELS) == (code is None),
        f"{root} is of a built-in model, and takes no --code."
        if code
        else f"{root} was trained with {name}. Opening a model runs no code unasked, so name that "
        "class yourself, with --code FILE.py:CLASS.",
    )
    spec = Spec(
        settings=manifest.settings,
        vocabulary=Vocabulary.from_bytes(read_stored(root, manifest.vocab)),
        rules=parse_rules(manifest.text, read_stored(root, manifest.tokenizer)),
        labels=len(manifest.labels),
        several_labels=manifest.labels_to_a_row == "several",
        config=manifest.config,
    )
    with torch.random.fork_rng([]):
        model = model_class(code or name)(spec)
    try:
        model.load_state_dict(
            safetensors.torch.load(read_stored(root, manifest.weights)), assign=True
        )
    except RuntimeError as error:
        detail = " ".join(str(error).split())[:300]
        raise GramshardError(
            f"The weights in {root} do not fit {code or name}: {detail}"
        ) from error
    # A sum of embeddings is quicker than the copy to a GPU would be.
    return model.to("cuda" if model.PADS and torch.cuda.is_available() else "cpu").eval()
