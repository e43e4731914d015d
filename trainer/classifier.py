"""A trained model, loaded from its folder, that answers for raw text."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import pyarrow as pa
import safetensors.torch
import torch

from gramshard.readers.cells import string_array
from gramshard.readers.labels import label_key
from gramshard.schemas.files import read_stored
from gramshard.schemas.model_manifest import ModelManifest
from gramshard.schemas.paths import StrPath, as_path
from gramshard.schemas.ragged import Ragged
from gramshard.schemas.settings import require, require_at_least
from gramshard.schemas.tokenizer_rules import TokenizerRules
from gramshard.schemas.vocabulary import Vocabulary
from gramshard.text.encoding import Encoder
from gramshard.text.tokenizing import Tokenizer
from gramshard.trainer.fasttext import FastText

_BATCH_ROWS = 4_096
_MOST_LOGITS = 2**22  # at a time, however many labels there are


@dataclass(frozen=True)
class Choice:
    label: str
    probability: float


@dataclass(frozen=True)
class Prediction(Choice):
    top: list[Choice]  # the likeliest first


class Classifier:
    def __init__(self, folder: StrPath) -> None:
        self.root = as_path(folder)
        self.manifest = ModelManifest.load(self.root)
        self.labels = self.manifest.labels
        weights = safetensors.torch.load(read_stored(self.root, self.manifest.weights))
        self.model = FastText.from_tensors(weights).eval()
        # Read now, so that a server keeps answering when its folder is overwritten.
        self._rules = read_stored(self.root, self.manifest.tokenizer)
        self._vocabulary = read_stored(self.root, self.manifest.vocab)

    def predict(self, texts: Iterable[str], top_k: int = 1) -> list[Prediction]:
        """One answer for each text, in order. No answer depends on the other texts."""
        require(not isinstance(texts, str), 'predict takes a list of texts: predict(["..."]).')
        predictions = []
        remaining = iter(texts)
        while batch := list(islice(remaining, _BATCH_ROWS)):
            require(all(isinstance(text, str) for text in batch), "Each text must be a string.")
            predictions += self.predict_fields([string_array(batch)], top_k)
        return predictions

    def predict_fields(self, fields: Sequence[pa.StringArray], top_k: int = 1) -> list[Prediction]:
        """The same for rows given as one array for each of their text columns."""
        require_at_least("--top-k", top_k, 1)
        predictions = []
        for logits in self.logits(*self.encode(fields)):
            best = logits.softmax(dim=1).topk(min(top_k, len(self.labels)))
            for ids, probabilities in zip(best.indices.tolist(), best.values.tolist(), strict=True):
                top = [Choice(self.labels[at], p) for at, p in zip(ids, probabilities, strict=True)]
                predictions.append(Prediction(top[0].label, top[0].probability, top))
        return predictions

    def encode(self, fields: Sequence[pa.StringArray]) -> tuple[Ragged, Ragged]:
        """Token ids and bigram ids, by the code and the rules that built the training rows."""
        return self._encoder.encode(self._tokenizer(fields))

    @torch.no_grad()
    def logits(self, tokens: Ragged, bigrams: Ragged) -> Iterator[torch.Tensor]:
        """[rows, labels], in pieces."""
        size = max(1, _MOST_LOGITS // len(self.labels))
        for at in range(0, len(tokens), size):
            rows = tokens.slice(at, at + size), bigrams.slice(at, at + size)
            yield self.model(self.model.prepare(*rows))

    @cached_property
    def known_labels(self) -> dict[str, str]:
        """By key. A file may give a label by its name, or as the training files did."""
        labels = zip(self.labels, self.manifest.label_values, strict=True)
        by_value = {label_key(value): label for label, values in labels for value in values}
        return {label_key(label): label for label in self.labels} | by_value

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self.manifest.text, TokenizerRules.model_validate_json(self._rules))

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(Vocabulary.from_bytes(self._vocabulary))


def load_model(folder: StrPath) -> Classifier:
    """Needs nothing but the folder, and runs no code from it."""
    return Classifier(folder)
