import json
import pickle

import numpy as np
import pyarrow as pa
import pytest
import torch
from accelerate.utils import send_to_device
from helpers import build_directly, stored_rows
from hypothesis import given
from hypothesis import strategies as st
from lightning.fabric.utilities import move_data_to_device

from gramshard.runtime.errors import GramshardError
from gramshard.runtime.ragged import Ragged
from gramshard.schemas.shards.loaded_rows import LoadedRows
from gramshard.trainer import Batch, ShardStream


def test_batches_hold_what_the_shards_hold(dataset):
    stored = stored_rows(dataset)
    for batch in ShardStream(dataset.root, batch_size=64, rank=1, world_size=2):
        expected = [stored[row] for row in batch.rows]
        ids, _ = batch.padded()
        assert ids.tolist() == [(row["tokens"] + [0] * 99)[: ids.shape[1]] for row in expected]
        assert batch.labels.tolist() == [row["label"] for row in expected]
        assert batch.bigrams.to_arrow().to_pylist() == [row["bigrams"] for row in expected]


@given(st.lists(st.lists(st.integers(1, 2**31 - 1), max_size=40), min_size=1), st.data())
def test_ids_and_labels_match_those_of_lists(lists, data):
    ids = Ragged.from_arrow(pa.array(lists, pa.list_(pa.int32())))
    rows = np.array(data.draw(st.lists(st.integers(0, len(lists) - 1))), np.int64)
    source = LoadedRows(np.arange(len(lists)), ids, ids, ids, pa.record_batch({}))
    batch, chosen = Batch(source, rows, len(rows), {}), [lists[row] for row in rows]
    for ragged in (batch.tokens, batch.bigrams, batch.label_sets):
        assert ragged.to_arrow().to_pylist() == chosen
    (matrix, lengths), width = batch.padded(), max([1, *map(len, chosen)])
    assert (matrix.shape, matrix.dtype) == ((len(rows), width), torch.int64)
    assert matrix.tolist() == [row + [0] * (width - len(row)) for row in chosen]
    assert lengths.tolist() == list(map(len, chosen))
    if all(chosen):
        assert batch.labels.tolist() == [row[0] for row in chosen]
    else:
        with pytest.raises(GramshardError, match="No label applies"):
            _ = batch.labels


def write_json_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.mark.parametrize("shard_format", ["arrow", "webdataset"])
def test_rows_keep_their_identity_in_workers_and_when_moved(tmp_path, shard_format):
    rows = [
        {"text": f"row {'w ' * n}", "score": n / 4, "id": 2**60 + n if n % 5 else None, "n": n}
        for n in range(24)
    ]
    files = [write_json_lines(tmp_path / f"{n}.jsonl", rows[12 * n :][:12]) for n in (0, 1)]
    settings = {"task": "regression", "label": "score", "keep_column": ["id", "n"]}
    dataset = build_directly(
        tmp_path / "out", files, text=["text"], format=shard_format, **settings
    )
    batches = list(ShardStream(dataset.root, max_tokens=40, rank=0, world_size=2))
    assert {len(batch.rows) > 0 for batch in batches} == {False, True}
    for batch in batches:
        for copy in (batch, pickle.loads(pickle.dumps(batch.to("meta"))), batch.to("cpu")):
            own = [rows[12 * x + y - 1] for x, y in zip(copy.files, copy.records, strict=True)]
            assert copy.targets.tolist() == [row["score"] for row in own]
            kept = {name: values.tolist() for name, values in copy.columns.items()}
            assert kept == {name: [row[name] for row in own] for name in ("id", "n")}


def test_vectors_are_float32_rows(dataset):
    block = next(dataset.read_blocks("train", dataset.blocks("train")))[:4]
    vectors = pa.FixedSizeListArray.from_arrays(np.arange(12, dtype=np.float16), 3)
    source = LoadedRows.from_blocks([block.append_column("vector", vectors)[1:]])
    batch = Batch(source, np.array([2, 0]), 2, {})
    for copy in (batch, pickle.loads(pickle.dumps(batch)), batch.to("cpu")):
        torch.testing.assert_close(copy.vectors, torch.tensor([[9.0, 10, 11], [3, 4, 5]]))
    assert Batch(source, np.arange(0), 2, {}).vectors.shape == (0, 3)


@pytest.mark.parametrize("move", [move_data_to_device, send_to_device])
def test_lightning_and_accelerate_move_every_tensor_of_a_copy(dataset, move):
    batch = next(iter(ShardStream(dataset.root)))
    moved = move(batch, "meta")
    for each, device in ((batch, "cpu"), (moved, "meta")):
        tensors = [*each.padded(), each.rows, each.labels, each.weights, each.files, each.records]
        assert {tensor.device.type for tensor in tensors} == {device}
    assert (moved.state, moved.global_rows) == (batch.state, batch.global_rows)
    for missing in ("targets", "vectors"):
        with pytest.raises(GramshardError, match=f"has no {missing}"):
            getattr(moved, missing)


def test_a_batch_leaves_a_worker_without_its_window(dataset):
    batch = next(iter(ShardStream(dataset.root, batch_size=2)))
    assert len(pickle.dumps(batch)) < 2_000
