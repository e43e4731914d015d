"""Checking a whole dataset against its manifest."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from gramshard.runtime.progress import Progress
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.errors import DamagedFileError
from gramshard.schemas.files import read_stored
from gramshard.schemas.manifest import Manifest, Split
from gramshard.schemas.ragged import Array, Ragged
from gramshard.schemas.vocabulary import UNKNOWN


def find_faults(dataset: Dataset, show_progress: bool = False) -> list[str]:
    """Every damaged or missing file. If there is none, whatever the rows contradict."""
    files = dataset.manifest.files()
    faults = []
    with Progress(show_progress) as progress:
        progress.start("Check files", sum(file.bytes for file in files) / 1e6, "MB")
        for file in files:
            try:
                read_stored(dataset.root, file)
            except DamagedFileError as error:
                faults.append(str(error))
            progress.advance(file.bytes / 1e6)
        if faults:
            return faults
        progress.start("Check rows", sum(s.rows for s in dataset.manifest.splits.values()), "rows")
        for split in dataset.manifest.splits:
            faults += dict.fromkeys(_split_faults(dataset, split, progress))
    return faults


def _split_faults(dataset: Dataset, name: str, progress: Progress) -> Iterator[str]:
    manifest, split, index = dataset.manifest, dataset.split(name), dataset.blocks(name)
    seen = np.zeros(split.rows, bool)
    shard_rows = np.zeros(len(split.shards), np.int64)
    label_rows = np.zeros(len(manifest.labels), np.int64)
    blocks = dataset.read_blocks(name, index)
    for shard, block in zip(index["shard"], blocks, strict=True):
        shard_rows[shard] += len(block)
        progress.advance(len(block))
        if strays := _out_of_range(manifest, split, split.shards[shard].bucket, block):
            yield f"{dataset.root / split.shards[shard].path} has {strays[0]} out of range."
            continue
        seen[block["row"].to_numpy()] = True
        np.add.at(label_rows, _labels_in(block), 1)
    for shard, rows in zip(split.shards, shard_rows, strict=True):
        if rows != shard.rows:
            yield f"{dataset.root / shard.path} has {rows:,} rows, not {shard.rows:,}."
    if not seen.all() or shard_rows.sum() != split.rows:
        yield f"{name} does not hold each of its {split.rows:,} rows exactly once."
    if label_rows.tolist() != [split.label_counts[label] for label in manifest.labels]:
        yield f"{name} has other label counts than the manifest says."


def _labels_in(block: pa.RecordBatch) -> Array:
    several = "labels" in block.schema.names
    return np.asarray(block["labels"].flatten() if several else block["label"])


def _out_of_range(
    manifest: Manifest, split: Split, bucket: int, block: pa.RecordBatch
) -> list[str]:
    tokens, bigrams = (Ragged.from_arrow(block[name]) for name in ("tokens", "bigrams"))
    first_bigram = manifest.vocab.first_bigram
    shortest = split.buckets[bucket - 1].max_length + 1 if bucket else 0
    ranges: dict[str, tuple[Array, int, int]] = {
        "a row number": (block["row"].to_numpy(), 0, split.rows),
        "a label": (_labels_in(block), 0, len(manifest.labels)),
        "a token id": (tokens.values, 0 if manifest.settings.pretrained else UNKNOWN, first_bigram),
        "a bigram id": (bigrams.values, first_bigram, manifest.vocab.size),
        "a length": (tokens.lengths, shortest, split.buckets[bucket].max_length + 1),
    }
    return [what for what, (x, low, stop) in ranges.items() if ((x < low) | (x >= stop)).any()]
