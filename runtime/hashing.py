"""Pseudo-random numbers from plain arithmetic, so that no NumPy release can change them."""

import numpy as np
import xxhash

from gramshard.runtime.ragged import Array


def splitmix64(numbers: Array) -> Array:
    """Hash 64-bit integers one-to-one, with the SplitMix64 generator's output function."""
    mixed: Array = numbers.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> shift)) * np.uint64(factor)
    mixed ^= mixed >> 31
    return mixed


def random_ints(count: int, *seed: int | str) -> Array:
    """Return pseudo-random integers in [0, 2**40) that depend only on the seed."""
    start = xxhash.xxh3_64_intdigest(" ".join(map(str, seed)).encode())
    return (splitmix64(np.arange(count, dtype=np.uint64) + np.uint64(start)) >> 24).astype(np.int64)


def permutation(count: int, *seed: int | str) -> Array:
    return np.argsort(random_ints(count, *seed), kind="stable")
