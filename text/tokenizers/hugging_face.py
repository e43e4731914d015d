"""Hugging Face tokenizers, stored as data. Only downloading one imports `transformers`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from gramshard.runtime.errors import GramshardError, require, require_at_least
from gramshard.runtime.ragged import Array, Ragged, offsets_of
from gramshard.runtime.tuning import unblock_imports
from gramshard.schemas.settings import TextSettings
from gramshard.schemas.tokenizer_rules import PairTemplate, TokenizerRules
from gramshard.storage.files import Struct
from gramshard.text.cleaning import clean
from gramshard.text.tokenizers.base import Tokenizer, TokenRows

_TEXTS_PER_CALL = 256  # an `Encoding` takes over a hundred bytes for each piece
_NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"


def require_transformers() -> None:
    advice = "In a clone: pip install '.[bert]'."
    require(find_spec("transformers"), f"transformers is not installed. {advice}")


@contextmanager
def fetching(name: str) -> Iterator[Any]:
    """Yield `transformers` with its logging silenced, and explain any failure to load `name`."""
    require_transformers()
    unblock_imports()
    import transformers

    level = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # If a model has only pickled weights, transformers would load an outside service's conversion.
    was_unset = _NO_CONVERSION not in os.environ
    os.environ.setdefault(_NO_CONVERSION, "1")
    try:
        yield transformers
    except (OSError, ValueError, ImportError) as error:
        raise GramshardError(
            f"{name} could not be loaded from the Hugging Face hub or from a folder: "
            f"{' '.join(str(error).split())[:300]}"
        ) from error
    finally:
        transformers.logging.set_verbosity(level)
        if was_unset:
            os.environ.pop(_NO_CONVERSION, None)


class _Rules(Struct):
    """What `tokenizer.json` holds for a Hugging Face tokenizer."""

    definition: str  # the JSON that `tokenizers.Tokenizer.from_str` reads
    markers: tuple[int, int]
    unknown: int | None
    mask: int | None


class _PairRules(_Rules):
    pair_template: PairTemplate


class HuggingFaceTokenizer(Tokenizer):
    """Splits text into the word pieces of a pretrained model, and keeps that model's ids."""

    DEFAULTS: ClassVar[dict[str, Any]] = {"clean": "none", "lowercase": False}
    fixed_vocabulary: pa.StringArray

    def __init__(self, settings: TextSettings, rules: TokenizerRules) -> None:
        super().__init__(settings, rules)
        require_transformers()
        import tokenizers

        self.backend: Any = tokenizers.Tokenizer.from_str(rules.model_dump()["definition"])
        self._pair, self._unknown = rules.pair, rules.unknown
        # In a pair, a literal "[SEP]" is ordinary text, or it would move the second text's start.
        self.backend.encode_special_tokens = bool(self._pair)
        by_id = {at: piece for piece, at in self.backend.get_vocab().items()}
        pieces = [by_id.get(at, f"<gap {at}>") for at in range(max(by_id) + 1)]
        self.fixed_vocabulary = pa.array(pieces)

    @classmethod
    def create_rules(cls, settings: TextSettings) -> Struct:
        require(not settings.lowercase, "An hf: tokenizer decides the case. Omit --lowercase.")
        name = str(settings.pretrained)
        with fetching(name) as transformers:
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        backend = getattr(tokenizer, "backend_tokenizer", None)
        if backend is None or len(tokenizer) <= len(tokenizer.all_special_ids):
            raise GramshardError(f"{name} has no tokenizer that the tokenizers library can run.")
        backend.no_padding()
        backend.no_truncation()
        is_marker = backend.encode("a").special_tokens_mask
        rules = _Rules(
            definition=backend.to_str(),
            markers=(is_marker.index(0), is_marker[::-1].index(0)),
            unknown=tokenizer.unk_token_id,
            mask=tokenizer.mask_token_id,
        )
        if not settings.pair:
            return rules
        pair = _pair_template(tokenizer, name)
        require_at_least("--max-length", settings.max_length, pair.markers + 2)
        return _PairRules(**vars(rules), pair_template=pair)

    def split(self, texts: pa.StringArray) -> tuple[pa.StringArray, Ragged]:
        return self._distinct(self._ids(texts, with_markers=True))

    def __call__(self, fields: Sequence[pa.StringArray]) -> TokenRows:
        if not (pair := self._pair):
            return super().__call__(fields)
        require(
            len(fields) == 2,
            f"This model reads two texts to a row, and was given {len(fields)}. Give it a file "
            "with both columns or, in Python, pairs such as [(first, second)].",
        )
        first, second = (self._ids(clean([x], self.settings.clean), False) for x in fields)
        # A unigram tokenizer finds the separator in ordinary text too.
        first.values[first.values == pair.between[0]] = self._unknown or 0
        whole = pair.join(first, second)
        longest = self.settings.max_length
        dictionary, ids = self._distinct(pair.truncate(whole, longest) if longest else whole)
        no_sentences = np.zeros(len(ids.values), bool)
        return TokenRows(dictionary, ids, no_sentences, ids.lengths < whole.lengths)

    def _ids(self, texts: pa.StringArray, with_markers: bool) -> Ragged:
        rows: list[Array] = []
        for at in range(0, len(texts), _TEXTS_PER_CALL):
            batch = texts[at : at + _TEXTS_PER_CALL].to_pylist()
            encoded = self.backend.encode_batch_fast(batch, add_special_tokens=with_markers)
            rows += [np.array(x.ids, np.int32) for x in encoded]
        lengths = np.fromiter(map(len, rows), np.int64)
        return Ragged(np.concatenate([np.zeros(0, np.int32), *rows]), offsets_of(lengths))

    def _distinct(self, ids: Ragged) -> tuple[pa.StringArray, Ragged]:
        distinct = pa.array(ids.values).dictionary_encode()
        positions = ids.with_values(distinct.indices.to_numpy())
        return self.fixed_vocabulary.take(distinct.dictionary), positions


def _pair_template(tokenizer: Any, name: str) -> PairTemplate:
    """Read the tokenizer's way of joining two texts from an example."""
    backend = tokenizer.backend_tokenizer
    example, size = backend.encode("a", "a"), len(backend.encode("a", add_special_tokens=False))
    ids, places = example.ids, np.flatnonzero(np.equal(example.special_tokens_mask, 0)).tolist()
    between, start = ids[places[size - 1] + 1 : places[size]], places[size]
    has_segments = "token_type_ids" in tokenizer.model_input_names
    segments = example.type_ids if has_segments else [0] * len(ids)
    require(
        between and segments == [0] * start + [segments[start]] * (len(ids) - start),
        f"The tokenizer of {name} does not mark the two texts of a pair. Leave --pair out.",
    )
    before, after = ids[: places[0]], ids[places[-1] + 1 :]
    return PairTemplate(before=before, between=between, after=after, second_segment=segments[start])
