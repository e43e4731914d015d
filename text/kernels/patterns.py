"""Arrow compiles a pattern for every call, which takes as long as all else for a short text."""

from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.runtime.ragged import Array

_FEW_BYTES = 128


def matching(strings: pa.StringArray, pattern: str) -> Array:
    """A mask. The answer for a few short strings, such as a text's tags, is remembered."""
    if strings.nbytes <= _FEW_BYTES:
        return np.array(_remembered(tuple(strings.to_pylist()), pattern), bool)
    return np.asarray(pc.match_substring_regex(strings, pattern))


@lru_cache(maxsize=4_096)
def _remembered(strings: tuple[str, ...], pattern: str) -> list[bool]:
    return list(pc.match_substring_regex(pa.array(strings, pa.string()), pattern).to_pylist())
