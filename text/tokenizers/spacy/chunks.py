"""Tokenizing chunks with spaCy. A chunk is a run of text with no whitespace."""

import re
import threading

import numpy as np

from gramshard.runtime.ragged import Array, GrowingArray, Ragged
from gramshard.text.kernels.id_rows import expand
from gramshard.text.kernels.spans import Spans
from gramshard.text.kernels.string_table import StringTable
from gramshard.text.tokenizers.spacy.rules import SpacyCall, SpacyRules
from gramshard.text.tokenizers.spacy.shapes import Shaper

# The cache is dropped at either size, which bounds memory.
_CACHE_SHAPES, _CACHE_BYTES = 500_000, 2**25
_CALL_SHAPES = 2_000  # shapes are batched, since each call to spaCy builds a Doc
# spaCy keeps the dot after a lone capital, as in `B.`, so such a word must end in lower case.
_WORD_AND_SUFFIX = re.compile(r"""([A-Za-z]+)(?:(?<=[a-z])([.,;:!?)"]|'s))?""")


class ChunkTokenizer:
    """Calls spaCy once for each shape, and not at all for simple English words."""

    def __init__(self, rules: SpacyRules, spacy: SpacyCall) -> None:
        self._rules, self._shape, self._spacy = rules, Shaper(rules), spacy
        self._lock = threading.Lock()  # a server predicts from many threads
        self._clear_cache()

    def __call__(self, chunks: Spans) -> tuple[Spans, Array]:
        """Return the tokens of these distinct chunks, and each chunk's offset among them."""
        shapes, origins = self._shape(chunks)
        with self._lock:
            if len(self._shapes) > _CACHE_SHAPES or self._shapes.bytes > _CACHE_BYTES:
                self._clear_cache()
            try:
                numbers = self._cache_shapes(shapes)
            except BaseException:  # such as Ctrl-C, which may leave a shape without its tokens
                self._clear_cache()
                raise
            known = Ragged(self._cuts.values, self._cut_offsets.values)
        cuts = expand(known, Ragged(numbers, np.arange(len(numbers) + 1)))
        in_shapes = cuts.values + np.repeat(shapes.starts, cuts.lengths)
        firsts, lasts = origins[in_shapes].reshape(-1, 2).T
        return Spans(chunks.data, firsts.copy(), lasts + 1), cuts.offsets // 2

    def _clear_cache(self) -> None:
        self._shapes = StringTable()
        # For each shape, the first and the last byte of each of its tokens.
        self._cuts, self._cut_offsets = GrowingArray(np.int32), GrowingArray(np.int64, [0])

    def _cache_shapes(self, shapes: Spans) -> Array:
        """Tokenize the shapes that are not yet cached, and return the number of each shape."""
        known = len(self._shapes)
        numbers = self._shapes.add(shapes)
        for at in range(known, len(self._shapes), _CALL_SHAPES):
            new = self._shapes.spans(at, at + _CALL_SHAPES).to_arrow().to_pylist()
            simple = list(map(self._simple_tokens, new))
            asked = iter(self._ask_spacy([x for x, y in zip(new, simple, strict=True) if not y]))
            cuts = [_bounds_of(x, y or next(asked)) for x, y in zip(new, simple, strict=True)]
            self._cut_offsets.extend(len(self._cuts.values) + np.cumsum(list(map(len, cuts))))
            self._cuts.extend(np.array([cut for own in cuts for cut in own], np.int32))
        return numbers

    def _simple_tokens(self, shape: str) -> list[str] | None:
        """Return the tokens, or None if spaCy is needed. Simple texts thus never import spaCy."""
        rules = self._rules
        if rules.language != "en" or len(shape) > rules.max_chunk_chars:
            return None
        if shape in rules.special_cases:
            return rules.special_cases[shape] if shape.isascii() and shape.isprintable() else None
        match = _WORD_AND_SUFFIX.fullmatch(shape)
        if match and match[1] not in rules.special_cases:
            return list(filter(None, match.groups()))
        return None

    def _ask_spacy(self, shapes: list[str]) -> list[list[str]]:
        if not shapes:
            return []
        # A line break or a tab is a token to spaCy, so no rule spans one, as it could a space.
        tokens = self._spacy("\n".join([self._split_long(shape) for shape in shapes]))
        return [line.split() for line in tokens.split("\n")]

    def _split_long(self, chunk: str) -> str:
        """Split a chunk that is too long for spaCy into pieces, joined by tabs."""
        size = self._rules.max_chunk_chars
        if len(chunk) <= size:
            return chunk
        runs = chunk.split()  # it may still hold non-ASCII whitespace
        return "\t".join(run[at : at + size] for run in runs for at in range(0, len(run), size))


def _bounds_of(shape: str, tokens: list[str]) -> list[int]:
    """Return the positions of the first and the last byte of each token."""
    data, end, bounds = shape.encode(), 0, list[int]()
    for token in map(str.encode, tokens):
        start = data.index(token, end)
        end = start + len(token)
        bounds += start, end - 1
    return bounds
