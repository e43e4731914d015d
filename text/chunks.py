"""spaCy's tokens for chunks: runs of text with no whitespace."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.schemas.ragged import Array, offsets_of
from gramshard.schemas.tokenizer_rules import TokenizerRules
from gramshard.text.spacy_rules import spacy_tokenizer

# Our cache and spaCy's string store are dropped together at this size, which bounds memory.
_CACHE_CHUNKS = 500_000
_CALL_CHUNKS = 2_000  # each call builds a Doc, so each takes many
_PLAIN_WORD = r"^[A-Za-z]+$"
# spaCy keeps the dot after a lone capital, as in `B.`, so the word must end in lower case.
_WORD_AND_MARK = r'^[A-Za-z]*[a-z][.,;:!?)"]$'


class ChunkTokenizer:
    """Calls spaCy once for each chunk, and not at all where its English rules leave no doubt."""

    def __init__(self, rules: TokenizerRules, lowercase: bool) -> None:
        self._rules = rules
        self._lowercase = lowercase
        self._special_cases = pa.array(list(rules.special_cases), pa.string())
        self._spacy: Callable[[str], Any] | None = None
        self._cache: dict[str, str] = {}
        self._lock = threading.Lock()  # a server predicts from many threads

    def __call__(self, chunks: pa.StringArray) -> pa.ListArray:
        """The tokens of each chunk. Give each distinct chunk once."""
        plain, marked = self._find_simple(chunks)
        groups = [np.flatnonzero(mask) for mask in (plain, marked, ~(plain | marked))]
        simple = pc.ascii_lower(chunks) if self._lowercase else chunks
        tokens = pa.concat_arrays(
            [
                _as_lists(simple.take(groups[0])),
                _as_lists(*_split_last_character(simple.take(groups[1]))),
                self._ask_spacy(chunks.take(groups[2]).to_pylist()),
            ]
        )
        return tokens.take(np.argsort(np.concatenate(groups), kind="stable"))

    def _find_simple(self, chunks: pa.StringArray) -> tuple[Array, Array]:
        """Masks of the chunks that are one word, and of those that are a word and a mark."""
        ordinary = (
            (self._rules.language == "en")  # other languages have rules that split plain words
            & (pc.binary_length(chunks).to_numpy() <= self._rules.max_chunk_chars)
            & ~self._is_special(chunks)
        )
        plain = ordinary & np.asarray(pc.match_substring_regex(chunks, _PLAIN_WORD))
        marked = ordinary & np.asarray(pc.match_substring_regex(chunks, _WORD_AND_MARK))
        words, _ = _split_last_character(chunks.filter(marked))
        marked[marked] = ~self._is_special(words)
        return plain, marked

    def _is_special(self, chunks: pa.StringArray) -> Array:
        return np.asarray(pc.is_in(chunks, self._special_cases))

    def _ask_spacy(self, chunks: list[str]) -> pa.ListArray:
        with self._lock:
            if len(self._cache) > _CACHE_CHUNKS:
                self._cache, self._spacy = {}, None
            new = [chunk for chunk in chunks if chunk not in self._cache]
            for batch in (new[at : at + _CALL_CHUNKS] for at in range(0, len(new), _CALL_CHUNKS)):
                self._cache.update(zip(batch, self._tokenize(batch), strict=True))
            joined = pa.array([self._cache[chunk] for chunk in chunks], pa.string())
        return _without_empty(pc.split_pattern(joined, " "))

    def _tokenize(self, chunks: list[str]) -> list[str]:
        """Each chunk's tokens, joined by spaces."""
        self._spacy = self._spacy or spacy_tokenizer(self._rules)
        # A line break or a tab is a token to spaCy, so no rule reaches across it as over a space.
        text = "\n".join([self._cut(chunk) for chunk in chunks])
        tokens = " ".join([token.text for token in self._spacy(text)])
        lines = (tokens.lower() if self._lowercase else tokens).split("\n")
        return [" ".join(line.split()) for line in lines]

    def _cut(self, chunk: str) -> str:
        size = self._rules.max_chunk_chars
        if len(chunk) <= size:
            return chunk
        runs = chunk.split()  # Arrow has split at ASCII whitespace alone
        return "\t".join(run[at : at + size] for run in runs for at in range(0, len(run), size))


def _without_empty(lists: pa.ListArray) -> pa.ListArray:
    filled = pc.binary_length(lists.values).to_numpy() > 0
    return pa.ListArray.from_arrays(
        offsets_of(filled)[lists.offsets.to_numpy()].astype(np.int32), lists.values.filter(filled)
    )


def _split_last_character(chunks: pa.StringArray) -> tuple[pa.StringArray, pa.StringArray]:
    return pc.utf8_slice_codeunits(chunks, 0, -1), pc.utf8_slice_codeunits(chunks, -1)


def _as_lists(*columns: pa.StringArray) -> pa.ListArray:
    """Row `i` is `[column[i] for column in columns]`."""
    width, rows = len(columns), len(columns[0])
    interleaved = pa.concat_arrays(columns).take(
        np.arange(width * rows).reshape(width, -1).T.ravel()
    )
    return pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * width, interleaved)
