"""Random-looking order that is a pure function of the data."""

import numpy as np

from gramshard.schemas.ragged import Array


def scramble(numbers: Array) -> Array:
    """A one-to-one hash of 64-bit integers: the SplitMix64 generator's output function."""
    mixed: Array = numbers.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> shift)) * np.uint64(factor)
    mixed ^= mixed >> 31
    return mixed
