import random
from bisect import bisect_left
from collections import Counter
from itertools import combinations

import pytest
from helpers import build_directly, write_csv
from hypothesis import given
from hypothesis import strategies as st

from gramshard.pipelines.steps.buckets import automatic_bounds
from gramshard.trainer import ShardStream


def long_tail(rows):
    rng = random.Random(0)
    return [*(int(rng.lognormvariate(3.5, 0.8)) + 1 for _ in range(rows)), 1_500]


@pytest.mark.parametrize(
    ("rows", "buckets", "most"), [(5_000, None, 0.15), (1_200, None, 0.3), (1_200, [30], 0.9)]
)
def test_the_manifest_gives_the_padding_of_real_batches_of_64(tmp_path, rows, buckets, most):
    file = write_csv(tmp_path / "a.csv", [("w " * n, "xy"[n % 2]) for n in long_tail(rows)])
    dataset = build_directly(tmp_path / "out", file, buckets=buckets, valid_fraction=0)
    split, stream, epochs = dataset.split("train"), ShardStream(dataset.root, batch_size=64), 5
    padded = sum(batch.padded()[0].numel() for _ in range(epochs) for batch in stream)
    assert 1 - epochs * split.tokens / padded == pytest.approx(split.padding_fraction, abs=0.015)
    assert split.padding_fraction < most


def test_buckets_are_few_at_any_size():
    assert automatic_bounds(Counter(range(1, 60))) == []
    huge = {length: 10**6 * rows for length, rows in Counter(long_tail(5_000)).items()}
    assert 8 < len(automatic_bounds(huge)) < 20


@given(st.dictionaries(st.integers(1, 49), st.integers(1, 3_000), min_size=1, max_size=7))
def test_no_other_bounds_cost_less(by_length):
    *lengths, longest = sorted(by_length)
    price = max(2_048, sum(length * rows for length, rows in by_length.items()) // 100)

    def cost(bounds):
        ends = [*bounds, longest]
        return price * len(ends) + sum(n * ends[bisect_left(ends, x)] for x, n in by_length.items())

    choices = (x for count in range(len(by_length)) for x in combinations(lengths, count))
    assert cost(automatic_bounds(by_length)) == min(map(cost, choices))
