"""Cached regex matching.

Arrow compiles the pattern on every call, which for a short text takes as long as all other work.
"""

from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.runtime.ragged import Array

_FEW_BYTES = 128


def matching(strings: pa.StringArray, pattern: str) -> Array:
    """Return a mask of the strings that match. Small inputs, like one text's marks, are cached."""
    if strings.nbytes <= _FEW_BYTES:
        return np.array(_cached_matches(tuple(strings.to_pylist()), pattern), bool)
    return np.asarray(pc.match_substring_regex(strings, pattern))


@lru_cache(maxsize=4_096)
def _cached_matches(strings: tuple[str, ...], pattern: str) -> list[bool]:
    return list(pc.match_substring_regex(pa.array(strings, pa.string()), pattern).to_pylist())
