"""`tokenizer.json`: a tokenizer's rules as data, so that no upgrade changes a token."""

import numpy as np
from pydantic import ConfigDict, Field

from gramshard.runtime.ragged import Array, Ragged
from gramshard.schemas.vocabulary import UNKNOWN
from gramshard.storage.files import Struct


class PairTemplate(Struct):
    """How a tokenizer joins two texts: `before`, the first, `between`, the second and `after`.

    The first text never holds the id `between[0]`, so a row's ids tell where that text ends.
    """

    before: list[int]
    between: list[int] = Field(min_length=1)
    after: list[int]
    second_segment: int  # the segment id of all that follows `between`; the rest has 0

    @property
    def markers(self) -> int:
        """The number of special tokens in a pair."""
        return len(self.before) + len(self.between) + len(self.after)

    def join(self, first: Ragged, second: Ragged) -> Ragged:
        """Return the ids of the pairs whose texts have these ids."""

        def in_each_row(ids: list[int]) -> Ragged:
            values = np.tile(np.array(ids, np.int32), len(first))
            return Ragged(values, np.arange(len(first) + 1) * len(ids))

        start = in_each_row(self.before).joined(first).joined(in_each_row(self.between))
        return start.joined(second).joined(in_each_row(self.after))

    def segment_ids(self, tokens: Ragged) -> Array:
        """Return the pairs' `token_type_ids`, shaped `[rows, longest]` and padded with 0."""
        places = np.arange(tokens.lengths.max(initial=1))
        starts = self._first_ends(tokens) + len(self.between)
        is_second = (places >= starts[:, None]) & (places < tokens.lengths[:, None])
        segments: Array = is_second.astype(np.int64) * self.second_segment
        return segments

    def truncate(self, tokens: Ragged, longest: int) -> Ragged:
        """Shorten pairs to `longest` ids, from the end of the longer text first."""
        if tokens.lengths.max(initial=0) <= longest:
            return tokens
        room, first = longest - self.markers, self._first_ends(tokens) - len(self.before)
        second = tokens.lengths - self.markers - first
        share = np.where(first > second, room - np.minimum(second, room // 2), room // 2)
        rows = tokens.value_rows()
        in_first = np.arange(len(rows)) - tokens.offsets[rows] - len(self.before)
        in_second = in_first - first[rows] - len(self.between)
        is_cut = (in_first >= share[rows]) & (in_first < first[rows])
        left = room - np.minimum(first, share)
        is_cut |= (in_second >= left[rows]) & (in_second < second[rows])
        return tokens.keep_values(~is_cut)

    def _first_ends(self, tokens: Ragged) -> Array:
        """Return the position of `between` in each row."""
        found = np.append(np.flatnonzero(tokens.values == self.between[0]), len(tokens.values))
        starts = tokens.offsets[:-1]
        ends: Array = found[np.searchsorted(found[:-1], starts + len(self.before))] - starts
        return ends


class TokenizerRules(Struct):
    """The keys that all tokenizers share. Each tokenizer stores its own rules in extra keys."""

    model_config = ConfigDict(extra="allow")

    markers: tuple[int, int] = (0, 0)  # how many special tokens it puts before and after a text
    unknown: int | None = UNKNOWN
    mask: int | None = None

    @property
    def pair(self) -> PairTemplate | None:
        """How two texts are joined, in a dataset that was built with `pair`."""
        stored = (self.model_extra or {}).get("pair_template")
        return PairTemplate.model_validate(stored) if stored else None
