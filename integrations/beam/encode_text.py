"""`EncodeText`, which maps texts to the ids of a dataset or a model."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
from apache_beam.utils.shared import Shared

from gramshard.inference.base_classifier import BATCH_ROWS
from gramshard.integrations.beam.counters import count
from gramshard.integrations.beam.elements import require_names, text_fields, text_names
from gramshard.readers.memory.rows import fields_of
from gramshard.readers.transform import Transform, load_transform, rewrite_texts
from gramshard.runtime.errors import GramshardError, require
from gramshard.schemas.keywords import naming_keywords
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.model_manifest import ModelManifest
from gramshard.schemas.tokenizer_rules import TokenizerRules
from gramshard.schemas.vocabulary import Vocabulary
from gramshard.storage.files import read_stored
from gramshard.storage.paths import AnyPath, StrPath, as_path
from gramshard.text.encoding import Encoder
from gramshard.text.tokenizers.base import load_tokenizer


class EncodedText(NamedTuple):
    """A text's ids, under the names of a shard's columns."""

    tokens: list[int]
    bigrams: list[int]  # the ids of all its other features, such as character n-grams


class EncodeText(beam.PTransform):  # type: ignore[misc]
    """Clean, tokenize and encode texts exactly as a build did.

    A text gives an `EncodedText`. A dict, `beam.Row` or named tuple gives a dict of its fields,
    with `tokens` and `bigrams` added. A `(key, value)` pair keeps its key.

        ids = texts | EncodeText("dataset")

    Args:
        model_or_dataset: Its folder or URL, or the result of a `WriteDataset` to wait for.
        text: The fields that hold a row's text. By default, those that the dataset was built from.
        transform: The function that rewrote the dataset's text, or "none", as for `load_model`.
    """

    @naming_keywords()
    def __init__(
        self,
        model_or_dataset: StrPath | beam.PCollection,
        *,
        text: str | Sequence[str] = (),
        transform: Transform = None,
    ) -> None:
        super().__init__()
        require_names("text", text)
        self._encode = _Encode(text, transform)
        if isinstance(model_or_dataset, beam.PCollection):
            self._source = beam.pvalue.AsSingleton(model_or_dataset)
        else:
            self._source = str(as_path(model_or_dataset).resolve())

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        return (
            elements
            | "Batch" >> beam.BatchElements(max_batch_size=BATCH_ROWS)
            | "Encode" >> beam.ParDo(self._encode, self._source)
        )


class _TextPath:
    """The tokenizer and the vocabulary of a dataset or a model. A model's weights are not read."""

    def __init__(self, root: AnyPath) -> None:
        source: Manifest | ModelManifest
        if ModelManifest.exists_in(root):
            source = ModelManifest.load(root)
            settings, self.columns = source.text, source.columns
        elif Manifest.exists_in(root):
            source = Manifest.load(root)
            settings, self.columns = source.settings.text_settings, source.inputs[0].columns
        else:
            raise GramshardError(
                f"{root} is not a gramshard dataset or model. If this pipeline writes it, pass "
                "EncodeText the result of WriteDataset in place of the path."
            )
        self.rewritten_by = (
            source.transform if source.transform and source.transform.rewrote_text else None
        )
        self.rules = TokenizerRules.model_validate_json(read_stored(root, source.tokenizer))
        self.tokenize = load_tokenizer(settings, self.rules)
        self.encoder = Encoder(Vocabulary.from_bytes(read_stored(root, source.vocab)))


class _Encode(beam.DoFn):  # type: ignore[misc]
    def __init__(self, text: str | Sequence[str], transform: Transform) -> None:
        self._text, self._has_transform = text, transform is not None
        self._transform = load_transform(transform)
        self._shared = Shared()  # so that a worker's threads load one copy
        self._loaded: _TextPath | None = None

    def process(self, batch: Any, source: Any) -> Iterator[Any]:
        path = self._loaded = self._loaded or self._shared.acquire(lambda: self._load(source))
        values = [element[1] if _is_keyed(element) else element for element in batch]
        fields = text_fields(values, text_names(self._text, path.columns))
        if self._transform:
            fields = rewrite_texts(self._transform, fields, path.columns)
        tokens, extras = path.encoder.encode(rows := path.tokenize(fields))
        count(
            texts_encoded=len(batch),
            texts_truncated=int(rows.truncated.sum()),
            tokens=len(tokens.values),
            unknown_tokens=int(np.count_nonzero(tokens.values == path.rules.unknown)),
        )
        encoded = map(EncodedText, tokens.to_arrow().to_pylist(), extras.to_arrow().to_pylist())
        for element, value, ids in zip(batch, values, encoded, strict=True):
            result = _with_ids(value, ids)
            yield (element[0], result) if _is_keyed(element) else result

    def _load(self, source: str) -> _TextPath:
        path = _TextPath(as_path(source))
        if path.rewritten_by:
            require(
                self._has_transform,
                f"{source} holds the ids of text that {path.rewritten_by.name} rewrote. Pass that "
                "function as `transform` or, if your texts are rewritten already, pass 'none'.",
            )
        return path


def _is_keyed(element: Any) -> bool:
    return type(element) is tuple and len(element) == 2


def _with_ids(value: Any, ids: EncodedText) -> Any:
    if (fields := fields_of(value)) is None:
        return ids
    for name in (name for name in ids._fields if name in fields):
        raise GramshardError(f'A row already has a field "{name}". Rename it before EncodeText.')
    return {**fields, **ids._asdict()}
