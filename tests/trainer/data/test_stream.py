import json
import math
import random
import shutil
import threading
from itertools import islice
from pathlib import Path

import pytest
from helpers import build_directly, flip_bit, topic_rows, wait_until, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from gramshard.runtime.errors import DamagedFileError, GramshardError
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.shards import files as shard_files
from gramshard.schemas.shards.loaded_rows import LoadedRows
from gramshard.trainer import ShardStream
from gramshard.trainer.data import sampler
from gramshard.trainer.data.stream_state import Pass

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:'set_vital'")


def rows_of(batches):
    return [batch.rows.tolist() for batch in batches]


def global_batches(root, world_size, epoch=0, state=None, check=lambda _: None, **chosen):
    """Each step's rows, joined over the ranks."""
    shares = []
    for rank in range(world_size):
        stream = ShardStream(root, rank=rank, world_size=world_size, **chosen)
        if state:
            stream.load_state_dict(json.loads(json.dumps(state)))
        stream.set_epoch(epoch)
        shares.append(list(stream))
    joined = []
    for step in zip(*shares, strict=True):
        sizes = [len(batch.rows) for batch in step]
        assert {batch.global_rows for batch in step} == {sum(sizes)}
        assert max(sizes) - min(sizes) <= 1
        for batch in step:
            check(batch)
        joined.append([row for batch in step for row in batch.rows.tolist()])
    return joined


@pytest.fixture(scope="module")
def many_blocks(tmp_path_factory):
    """Shaped like a large dataset: several windows, each of hundreds of blocks."""
    folder = tmp_path_factory.mktemp("blocks")
    rng = random.Random(0)
    rows = [("w " * int(rng.lognormvariate(3, 0.7) + 1), "xy"[n // 20_000]) for n in range(40_000)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shard_files, "BLOCK_BYTES", 4_096)
        return build_directly(
            folder / "dataset", write_csv(folder / "a.csv", rows), valid_fraction=0
        )


@pytest.fixture
def bytes_read(monkeypatch):
    counts = []
    read_blocks = Dataset.read_blocks

    def counting(self, split, blocks):
        counts.append(int(blocks["bytes"].sum()))
        return read_blocks(self, split, blocks)

    monkeypatch.setattr(Dataset, "read_blocks", counting)
    return counts


@settings(max_examples=50)
@given(
    lengths=st.lists(st.integers(2, 20) | st.integers(2, 300), min_size=2, max_size=150),
    buckets=st.sets(st.integers(1, 20), max_size=4).map(sorted),
    shard_bytes=st.sampled_from([300, 2_000, 10**6]),
    block_bytes=st.sampled_from([64, 500, 10**5]),
    window_blocks=st.sampled_from([1, 7, 512]),
    shard_format=st.sampled_from(["arrow", "webdataset"]),
    size=st.sampled_from([{"batch_size": n} for n in (1, 3, 8, 70)])
    | st.sampled_from([{"max_tokens": n} for n in (15, 100, 700, 9_000)]),
    has_columns=st.booleans(),
    world_sizes=st.lists(st.sampled_from([2, 3, 4, 8]), min_size=2, max_size=2),
    data=st.data(),
)
def test_guarantees_hold_for_any_shape(
    tmp_path_factory,
    lengths,
    buckets,
    shard_bytes,
    block_bytes,
    window_blocks,
    shard_format,
    size,
    has_columns,
    world_sizes,
    data,
):
    folder = tmp_path_factory.mktemp("shape")
    rows = [("w " * n, "xy"[at % 2], f"id-{at}", 1 + at / 4) for at, n in enumerate(lengths)]
    file = write_csv(folder / "a.csv", rows, ("text", "label", "id", "weight"))
    built = {"text": ["text"], "label": "label", "buckets": buckets or None, "format": shard_format}
    built |= {"keep_column": ["id"], "weight": "weight"} if has_columns else {}
    chosen = size | {"seed": data.draw(st.integers(0, 3))}

    def check(batch):
        own = batch.rows.tolist()
        assert batch.padded()[1].tolist() == [lengths[row] for row in own]
        assert batch.weights.tolist() == [rows[row][3] if has_columns else 1 for row in own]
        kept = {name: values.tolist() for name, values in batch.columns.items()}
        assert kept == ({"id": [rows[row][2] for row in own]} if has_columns else {})

    epoch = data.draw(st.integers(0, 3))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shard_files, "BLOCK_BYTES", block_bytes)
        patch.setattr(sampler, "WINDOW_BLOCKS", window_blocks)
        sizes = {"shard_bytes": shard_bytes}
        root = build_directly(folder / "out", file, sizes=sizes, **built).root
        stream = ShardStream(root, **chosen)
        stream.set_epoch(epoch)
        batches = list(stream)
        alone = rows_of(batches)

        assert sorted(row for batch in alone for row in batch) == list(range(len(lengths)))
        assert len(alone) == len(stream)
        for batch in batches:
            own = [lengths[row] for row in batch.rows]
            check(batch)
            assert len({sum(length > bound for bound in buckets) for length in own}) == 1
            assert 1 <= len(own) <= size.get("batch_size", len(lengths))
            assert len(own) == 1 or len(own) * max(own) <= size.get("max_tokens", math.inf)
        assert global_batches(root, world_sizes[0], epoch, check=check, **chosen) == alone
        stop = data.draw(st.integers(0, len(alone) - 1))
        resumed = global_batches(root, world_sizes[1], epoch, batches[stop].state, check, **chosen)
        assert resumed == alone[stop + 1 :]

        stride = data.draw(st.integers(2, 5))  # as DataLoader workers divide the steps
        for worker in range(stride):
            steps = range(stop + worker, len(stream), stride)
            assert (
                rows_of(stream._batches(Pass(epoch, steps, worker, 1)))
                == alone[stop + worker :: stride]
            )


def test_the_order_is_pinned(tmp_path):
    """A saved position means these batches. If they change, old checkpoints repeat rows."""
    dataset = build_directly(tmp_path / "out", write_csv(tmp_path / "a.csv", topic_rows(10)))
    assert rows_of(ShardStream(dataset.root, batch_size=4)) == [[5, 2, 8, 3], [7, 4, 9, 6], [1, 0]]


def test_the_order_under_a_budget_is_pinned(tmp_path):
    file = write_csv(tmp_path / "a.csv", topic_rows(10))
    stream = ShardStream(build_directly(tmp_path / "out", file, buckets=[99]).root, max_tokens=60)
    assert rows_of(stream) == [[8, 6, 7], [2, 9, 3], [5], [0], [4], [1]]


@pytest.mark.parametrize("buckets", [None, [8], [8, 10**6]])
def test_steps_fill_the_budget_despite_a_long_tail(tmp_path, buckets):
    rng = random.Random(0)
    lengths = [*(int(rng.lognormvariate(3, 0.8)) + 1 for _ in range(4_000)), 1_000, 5_000]
    file = write_csv(tmp_path / "a.csv", [("w " * n, "xy"[n % 2]) for n in lengths])
    dataset = build_directly(tmp_path / "out", file, buckets=buckets, valid_fraction=0)
    shapes = [batch.padded()[0].shape for batch in ShardStream(dataset.root, max_tokens=1_024)]
    assert [shape for shape in shapes if shape.numel() > 1_024] == [(1, 5_000)]
    assert sum(min(length, 1_024) for length in lengths) / len(shapes) > 0.8 * 1_024


@pytest.mark.parametrize("release", ["v1", "v2"])
def test_a_released_dataset_streams_under_a_budget(release):
    root = Path(__file__).parents[2] / "released" / release / "dataset"
    stream = ShardStream(root, max_tokens=100)
    assert all(batch.padded()[0].numel() <= 100 for batch in stream)
    rows = sorted(row for batch in global_batches(root, 3, max_tokens=100) for row in batch)
    assert rows == list(range(stream.dataset.split("train").rows))


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"batch_size": 512, "max_tokens": 99}, "not both"),
        ({"max_tokens": 0}, "max_tokens must be 1 or more"),
        ({"max_tokens": 1e4}, "as an integer"),
        ({"batch_size": 0}, "batch_size must be 1 or more"),
    ],
)
def test_a_wrong_size_is_refused(dataset, chosen, message):
    with pytest.raises(GramshardError, match=message):
        ShardStream(dataset.root, **chosen)


def test_epochs_and_seeds_give_other_batch_mates(dataset):
    orders = [
        global_batches(dataset.root, 1, epoch, batch_size=50, seed=seed)
        for epoch, seed in [(0, 0), (1, 0), (0, 1)]
    ]
    mates = [{(a, b) for batch in order for a in batch for b in batch if a < b} for order in orders]
    assert len(mates[0] & mates[1]) < 0.3 * len(mates[0])
    assert len(mates[0] & mates[2]) < 0.3 * len(mates[0])


def test_buckets_interleave_labels_mix_and_padding_is_small(many_blocks):
    batches = list(ShardStream(many_blocks.root, batch_size=100))
    padded = [batch.padded() for batch in batches]
    assert len({ids.shape[1] for ids, _ in padded[:20]}) >= 6
    assert all(0.25 < b.labels.float().mean() < 0.75 for b in batches if b.global_rows == 100)
    assert sum(n.sum() for _, n in padded) / sum(ids.numel() for ids, _ in padded) > 0.85


@pytest.mark.parametrize(("world_size", "batch_size"), [(2, 256), (3, 512), (7, 300), (8, 256)])
def test_a_rank_reads_little_more_than_its_share(many_blocks, bytes_read, world_size, batch_size):
    total = sum(shard.bytes for shard in many_blocks.split("train").shards)
    for rank in range(world_size):
        bytes_read.clear()
        rows_of(ShardStream(many_blocks.root, "train", batch_size, 0, rank, world_size))
        assert 0.8 * total / world_size < sum(bytes_read) <= 1.5 * total / world_size


def test_resuming_reads_no_earlier_window(many_blocks, bytes_read):
    stream = ShardStream(many_blocks.root, batch_size=100)
    stream.load_state_dict(stream.state_at(0, len(stream) - 5))
    assert len(list(stream)) == 5
    assert sum(bytes_read) < 0.1 * sum(shard.bytes for shard in many_blocks.split("train").shards)


def test_reads_run_ahead_on_another_thread_and_only_so_far(many_blocks, monkeypatch):
    monkeypatch.setattr(sampler, "WINDOW_BLOCKS", 64)
    threads, load = [], LoadedRows.from_blocks

    def noting(blocks):
        threads.append(threading.current_thread())
        return load(blocks)

    monkeypatch.setattr(LoadedRows, "from_blocks", noting)
    buckets = len(many_blocks.split("train").buckets)
    batches = iter(ShardStream(many_blocks.root, batch_size=50))
    next(batches)
    wait_until(lambda: len(threads) > buckets)
    batches.close()
    threads[0].join()
    assert len(threads) == buckets + 1
    assert threading.current_thread() not in threads


@pytest.mark.parametrize("workers", [1, 3])
def test_dataloader_workers_give_the_same_batches_and_resume(dataset, workers):
    stream = ShardStream(dataset.root, batch_size=100, rank=0, world_size=2)
    expected = []
    for epoch in range(2):
        stream.set_epoch(epoch)
        expected.append(rows_of(stream))
    loader = DataLoader(stream, batch_size=None, num_workers=workers, persistent_workers=True)
    stream.set_epoch(0)
    batches = list(loader)
    assert rows_of(batches) == expected[0]
    with pytest.raises(GramshardError, match=r"batch\.state"):
        stream.state_dict()

    stream.load_state_dict(batches[3].state)
    stream.set_epoch(0)
    assert rows_of(loader) == expected[0][4:]
    assert rows_of(loader) == expected[0]
    stream.set_epoch(1)
    assert rows_of(loader) == expected[1]


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (3, True)])
@pytest.mark.parametrize("batch_size", [100, 5_000])
def test_a_finished_pass_moves_on_until_the_epoch_is_set(dataset, workers, persistent, batch_size):
    epochs = [global_batches(dataset.root, 1, epoch, batch_size=batch_size) for epoch in range(3)]
    stream = ShardStream(dataset.root, batch_size=batch_size)
    loader = DataLoader(stream, None, num_workers=workers, persistent_workers=persistent)
    assert rows_of(loader) == epochs[0]
    assert rows_of(islice(loader, len(stream))) == epochs[1]  # as Lightning, which asks no more
    assert rows_of(loader) == epochs[2]
    stream.set_epoch(1)
    assert rows_of(loader) == rows_of(loader) == epochs[1]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_pass_that_is_left_early_or_resumed_stays_in_its_epoch(dataset, workers):
    epochs = [global_batches(dataset.root, 1, epoch, batch_size=20) for epoch in (0, 4, 5)]
    stream = ShardStream(dataset.root, batch_size=20)
    loader = DataLoader(stream, batch_size=None, num_workers=workers)
    next(iter(loader))
    assert rows_of(loader) == epochs[0]
    stream.load_state_dict(stream.state_at(4, 7))
    assert (rows_of(loader), rows_of(loader)) == (epochs[1][7:], epochs[2])


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stateful_dataloader_moves_on_after_it_resumed(dataset, workers):
    streams = (ShardStream(dataset.root, batch_size=100) for _ in range(2))
    first, second = (StatefulDataLoader(x, batch_size=None, num_workers=workers) for x in streams)
    epochs = [global_batches(dataset.root, 1, epoch, batch_size=100) for epoch in range(3)]
    seen = rows_of(first) + rows_of(islice(first, 3))
    second.load_state_dict(first.state_dict())
    assert seen + rows_of(second) + rows_of(second) == epochs[0] + epochs[1] + epochs[2]


def test_spawned_workers_give_the_same_batches(dataset):
    stream = ShardStream(dataset.root, batch_size=100)
    loader = DataLoader(stream, batch_size=None, num_workers=1, multiprocessing_context="spawn")
    stream.set_epoch(0)
    assert [b.padded()[0].tolist() for b in loader] == [b.padded()[0].tolist() for b in stream]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("taken", [0, 3, None])
def test_stateful_dataloader_resumes(dataset, workers, taken):
    def loader():
        stream = ShardStream(dataset.root, batch_size=100)
        return StatefulDataLoader(stream, batch_size=None, num_workers=workers)

    first, second = loader(), loader()
    first.dataset.set_epoch(2)
    seen = rows_of(islice(first, taken))
    second.load_state_dict(first.state_dict())
    if taken is not None:
        assert seen + rows_of(second) == global_batches(dataset.root, 1, 2, batch_size=100)
    second.dataset.set_epoch(3)
    assert rows_of(second) == global_batches(dataset.root, 1, 3, batch_size=100)


def test_state_dict_follows_the_batches_yielded(dataset):
    stream = ShardStream(dataset.root, batch_size=100)
    stream.set_epoch(4)
    assert stream.state_dict() == stream.state_at(4, 0)
    for batch in stream:
        assert stream.state_dict() == batch.state
    other = ShardStream(dataset.root, batch_size=100)
    other.load_state_dict(stream.state_at(4, 2))
    assert (other.epoch, other.state_dict()) == (4, stream.state_at(4, 2))
    other.set_epoch(5)
    assert len(list(other)) == len(other)


@pytest.mark.parametrize(
    "chosen", [{"split": "test"}, {"batch_size": 9}, {"seed": 1}, {"max_tokens": 512}]
)
def test_state_of_another_stream_is_refused(dataset, chosen):
    with pytest.raises(GramshardError, match=f"another {next(iter(chosen))}"):
        ShardStream(dataset.root, **chosen).load_state_dict(ShardStream(dataset.root).state_dict())


def test_state_of_another_dataset_is_refused(dataset, many_blocks):
    with pytest.raises(GramshardError, match="another dataset"):
        ShardStream(dataset.root).load_state_dict(ShardStream(many_blocks.root).state_dict())


@pytest.mark.parametrize(
    "damage", [lambda p: flip_bit(p, 3_000), lambda p: p.write_bytes(b"A"), lambda p: p.unlink()]
)
def test_a_damaged_shard_is_named_and_none_of_its_rows_come(dataset, tmp_path, damage):
    root = shutil.copytree(dataset.root, tmp_path / "copy")
    split = dataset.split("train")
    damage(root / split.shards[0].path)
    with pytest.raises(DamagedFileError, match=split.shards[0].path):
        for batch in ShardStream(root, batch_size=50):
            assert batch.padded()[1].min() > split.buckets[0].max_length
