"""Shuffled rows come back in order, however few of them fit in memory."""

import errno
import io
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gramshard.inspection import row_order
from gramshard.inspection.rows import RowFilter, decode_rows
from gramshard.runtime.errors import GramshardError


def batches_of(numbers):
    pieces = (numbers[start : start + 5] for start in range(0, len(numbers), 5))
    return (pa.record_batch({"row": x, "text": list(map(str, x))}) for x in pieces)


@settings(max_examples=30)
@given(st.lists(st.integers(7, 5_000), unique=True, max_size=200), st.integers(1, 2_000))
def test_rows_come_back_in_order(numbers, budget):
    with patch.object(row_order, "BYTES_IN_MEMORY", budget):
        tables = list(row_order.in_row_order(batches_of(numbers), range(7, 5_001)))
    assert [x for table in tables for x in table["text"].to_pylist()] == [
        *map(str, sorted(numbers))
    ]


def test_memory_does_not_grow_with_the_rows(monkeypatch):
    monkeypatch.setattr(row_order, "BYTES_IN_MEMORY", 20_000)
    numbers = np.random.default_rng(0).permutation(20_000).tolist()
    before = pa.total_allocated_bytes()
    tables = row_order.in_row_order(batches_of(numbers), range(20_000))
    assert max(pa.total_allocated_bytes() - before for _ in tables) < 60_000


def test_showing_every_row_reads_the_split_once(dataset, monkeypatch):
    sample = list(decode_rows(dataset, "train", 0, 500, RowFilter(seed=3)))
    monkeypatch.setattr(row_order, "BYTES_IN_MEMORY", 20_000)
    assert list(decode_rows(dataset, "train", 0, 500, RowFilter(seed=3))) == sample
    with patch.object(dataset, "read_blocks", wraps=dataset.read_blocks) as read_blocks:
        numbers = [row["row"] for row in decode_rows(dataset, "train")]
    assert numbers == list(range(dataset.split("train").rows)) and read_blocks.call_count == 1


def test_a_full_disk_gives_a_clear_error(monkeypatch):
    class FullFile(io.BytesIO):
        def write(self, _):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(row_order, "BYTES_IN_MEMORY", 1)
    monkeypatch.setattr(row_order, "TemporaryFile", lambda **_: FullFile())
    with pytest.raises(GramshardError, match=r"No space left on device\. Set TMPDIR"):
        list(row_order.in_row_order(batches_of(list(range(20))), range(20)))
