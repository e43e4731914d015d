"""Hugging Face tokenizers, stored as data. Only downloading one imports `transformers`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from gramshard.runtime.errors import GramshardError, require
from gramshard.runtime.ragged import Array, Ragged, offsets_of
from gramshard.runtime.tuning import unblock_imports
from gramshard.schemas.settings import TextSettings
from gramshard.schemas.tokenizer_rules import TokenizerRules
from gramshard.storage.files import Struct
from gramshard.text.tokenizers.base import Tokenizer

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


class HuggingFaceTokenizer(Tokenizer):
    """Splits text into the word pieces of a pretrained model, and keeps that model's ids."""

    DEFAULTS: ClassVar[dict[str, Any]] = {"clean": "none", "lowercase": False}
    fixed_vocabulary: pa.StringArray

    def __init__(self, settings: TextSettings, rules: TokenizerRules) -> None:
        super().__init__(settings, rules)
        require_transformers()
        import tokenizers

        self.backend: Any = tokenizers.Tokenizer.from_str(rules.model_dump()["definition"])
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
        return _Rules(
            definition=backend.to_str(),
            markers=(is_marker.index(0), is_marker[::-1].index(0)),
            unknown=tokenizer.unk_token_id,
            mask=tokenizer.mask_token_id,
        )

    def split(self, texts: pa.StringArray) -> tuple[pa.StringArray, Ragged]:
        rows: list[Array] = []
        for at in range(0, len(texts), _TEXTS_PER_CALL):
            batch = texts[at : at + _TEXTS_PER_CALL].to_pylist()
            rows += [np.array(x.ids, np.int32) for x in self.backend.encode_batch_fast(batch)]
        distinct = pa.array(np.concatenate([np.zeros(0, np.int32), *rows])).dictionary_encode()
        lengths = np.fromiter(map(len, rows), np.int64)
        positions = Ragged(distinct.indices.to_numpy(), offsets_of(lengths))
        return self.fixed_vocabulary.take(distinct.dictionary), positions
