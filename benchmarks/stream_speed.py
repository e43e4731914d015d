"""Time one epoch of shuffled, padded batches, in one process, beside webdataset and datasets.

python benchmarks/stream_speed.py FILE [--batch-size 100] [--rounds 5]

Every contender reads the same rows from files in the page cache, and gives the same tensors.
"""

import argparse
import io
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
import webdataset
from peers import datasets_stream
from timing import print_ratios, time_in_turns

from gramshard.pipelines import build
from gramshard.schemas.dataset import Dataset
from gramshard.trainer import ShardStream


def shard_paths(root):
    return [str(root / shard.path) for shard in Dataset(root).split("train").shards]


def shard_stream(root, batch_size):
    for batch in ShardStream(root, batch_size=batch_size):
        yield *batch.padded(), batch.labels


def stock_webdataset(root, batch_size):
    """Decodes only the two members that a batch needs."""
    samples = webdataset.WebDataset(
        shard_paths(root),
        shardshuffle=100,
        select_files=lambda name: name.endswith(("tokens.npy", "cls")),
    )
    for rows in samples.shuffle(1_000).batched(batch_size, collation_fn=None):
        tokens = [np.load(io.BytesIO(row["tokens.npy"])) for row in rows]
        padded = datasets_stream.pad(np.concatenate(tokens), np.array([len(ids) for ids in tokens]))
        yield *padded, torch.tensor([int(row["cls"]) for row in rows])


def save_for_datasets(root, folder):
    datasets_stream.save(shard_paths(root), folder)


def run_epoch(batches, expected):
    totals = np.sum(
        [(len(labels), lengths.numpy().sum()) for _, lengths, labels in batches()], axis=0
    )
    assert totals.tolist() == [expected.rows, expected.tokens]


def padding_share(batches):
    counts = [(int(lengths.sum()), ids.numel()) for ids, lengths, _ in batches()]
    tokens, cells = np.sum(counts, axis=0)
    return 1 - tokens / cells


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--batch-size", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        arrow, tar, saved = (Path(folder, name) for name in ("arrow", "tar", "saved"))
        build(args.file, arrow, valid_fraction=0)
        build(args.file, tar, valid_fraction=0, format="webdataset")
        save_for_datasets(arrow, saved)
        size = args.batch_size
        loaders = {
            "ShardStream, Arrow shards": partial(shard_stream, arrow, size),
            "ShardStream, tar shards": partial(shard_stream, tar, size),
            "webdataset": partial(stock_webdataset, tar, size),
            "datasets, NumPy format": partial(datasets_stream.batches, saved, size, "numpy"),
            "datasets, Arrow format": partial(datasets_stream.batches, saved, size, "arrow"),
        }
        split = Dataset(arrow).split("train")
        contenders = {name: partial(run_epoch, load, split) for name, load in loaders.items()}
        print_ratios("An epoch of batches", time_in_turns(contenders, args.rounds), split.rows)
        for name, load in loaders.items():
            print(f"{name:<34} {padding_share(load):.1%} padding")


if __name__ == "__main__":
    main()
