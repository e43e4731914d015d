"""Checking a whole dataset against its manifest, several shards at a time."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from gramshard.runtime.errors import DamagedFileError
from gramshard.runtime.progress import Progress
from gramshard.runtime.ragged import Array, Ragged
from gramshard.runtime.threads import usable_cores
from gramshard.schemas import vocabulary
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.manifest import Manifest, Split
from gramshard.schemas.shards.files import INDEX_SCHEMA, UNREADABLE, Block, decode_block
from gramshard.schemas.tables import table_from_bytes
from gramshard.storage.document import Document
from gramshard.storage.files import StoredFile, read_stored
from gramshard.storage.output import LEFTOVER
from gramshard.storage.paths import AnyPath, children

_MAX_THREADS = 16  # each thread holds a whole shard in memory
_HARMLESS = re.compile(r"\.DS_Store|\.git\w*|thumbs\.db|(readme|licen[cs]e)(\.\w+)?", re.IGNORECASE)


@dataclass
class _ShardCheck:
    """The faults, row numbers and labels that were found in one shard."""

    faults: list[str] = field(default_factory=list)
    rows: list[Array] = field(default_factory=list)
    labels: list[Array] = field(default_factory=list)
    without_labels: int = 0
    sums: Counter[str] = field(default_factory=Counter)  # see `_sums_in`


def find_faults(dataset: Dataset, show_progress: bool = False) -> list[str]:
    """Return a message for each missing, damaged or stray file, and for each inconsistency."""
    manifest = dataset.manifest
    shards = {shard.path for split in manifest.splits.values() for shard in split.shards}
    others = [file for file in manifest.files() if file.path not in shards]
    damage = {file.path: fault for file in others if (fault := file_fault(dataset.root, file))}
    faults = list(damage.values())
    if manifest.vocab.path not in damage:
        faults += _vocabulary_faults(dataset)
    threads = ThreadPoolExecutor(min(2 * usable_cores(), _MAX_THREADS))
    try:
        with Progress(show_progress) as progress:
            progress.start("Verify", sum(split.rows for split in manifest.splits.values()), "rows")
            for name, split in manifest.splits.items():
                has_index = split.index.path not in damage
                faults += _split_faults(dataset, name, has_index, threads, progress)
    finally:
        threads.shutdown(cancel_futures=True)
    return [*faults, *stray_files(dataset.root, manifest)]


def file_fault(root: AnyPath, file: StoredFile) -> str | None:
    """Return a message if the file is missing or damaged, or else None."""
    try:
        read_stored(root, file)
    except DamagedFileError as error:
        return str(error)
    return None


def stray_files(root: AnyPath, document: Document) -> list[str]:
    """Return a message for each file that the manifest does not list."""
    strays = (path for path in _unlisted(root, document) if not LEFTOVER.fullmatch(path.name))
    return [f"{path} is a stray: {document.FILE_NAME} does not list it." for path in strays]


def leftovers(root: AnyPath, document: Document) -> list[AnyPath]:
    """Return the temporary files of a running or interrupted job. They are not faults."""
    return [path for path in _unlisted(root, document) if LEFTOVER.fullmatch(path.name)]


def _unlisted(root: AnyPath, document: Document) -> list[AnyPath]:
    listed = {root / document.FILE_NAME, *(root / file.path for file in document.files())}
    folders = {root, *(path.parent for path in listed)}
    present = {path for folder in folders if folder.is_dir() for path in children(folder)}
    unlisted = present - listed - folders
    return sorted((path for path in unlisted if not _HARMLESS.fullmatch(path.name)), key=str)


def _vocabulary_faults(dataset: Dataset) -> Iterator[str]:
    described = dataset.manifest.vocab
    path = dataset.root / described.path
    try:
        found = dataset.vocabulary()
        if not found.table.schema.equals(vocabulary.SCHEMA):
            yield f"{path} does not have the schema of a vocabulary."
        elif (found.size, found.first_bigram) != (described.size, described.first_bigram):
            yield f"{path} has {found.size:,} ids, whose number or kinds contradict the manifest."
        elif ((pairs := found.pairs()) >> 32 >= len(found)).any() or (
            (pairs < 0) | (pairs & 0xFFFFFFFF >= found.first_bigram)
        ).any():
            yield f"{path} has an n-gram whose ids are out of range."
    except UNREADABLE as error:
        yield f"{path} cannot be read: {error}"


def _split_faults(
    dataset: Dataset, name: str, has_index: bool, threads: ThreadPoolExecutor, progress: Progress
) -> list[str]:
    manifest, split = dataset.manifest, dataset.split(name)
    blocks = _blocks_by_shard(dataset, name) if has_index else None
    index = dataset.root / split.index.path
    faults = [f"{index} is not an index of {name}."] if has_index and not blocks else []
    seen, total, without_labels = np.zeros(split.rows, bool), 0, 0
    label_rows = np.zeros(len(manifest.labels), np.int64)
    sums: Counter[str] = Counter()
    checks = threads.map(partial(_check_shard, dataset, split, blocks), range(len(split.shards)))
    for shard, checked in zip(split.shards, checks, strict=True):
        faults += dict.fromkeys(checked.faults)
        for rows, labels in zip(checked.rows, checked.labels, strict=True):
            seen[rows], total = True, total + len(rows)
            np.add.at(label_rows, labels, 1)
        without_labels += checked.without_labels
        sums.update(checked.sums)
        progress.advance(shard.rows)
    if faults or not blocks:  # wrong totals would only repeat these faults
        return faults
    if not seen.all() or total != split.rows:
        faults.append(f"{name} does not hold each of its {split.rows:,} rows exactly once.")
    counts = [split.label_counts.get(label) for label in manifest.labels]
    unlabelled = split.rows if manifest.settings.is_regression else split.rows_without_labels
    if (label_rows.tolist(), without_labels) != (counts, unlabelled):
        faults.append(f"{name} has other label counts than the manifest says.")
    return [*faults, *_count_faults(name, split), *_sum_faults(name, split, sums)]


def _count_faults(name: str, split: Split) -> Iterator[str]:
    buckets, rows = [x.bucket for x in split.shards], [x.rows for x in split.shards]
    in_buckets = np.bincount(buckets, rows, len(split.buckets))
    if in_buckets.tolist() != [bucket.rows for bucket in split.buckets]:
        yield f"{name} has other rows in its buckets than the manifest says."
    if split.rows_read != split.rows + split.rejected:
        yield f"{name} has rows that were read, and neither kept nor rejected."


def _sums_in(block: pa.RecordBatch) -> dict[str, float]:
    """Return the sums of the block's targets and of its weights, if it has them."""
    names = (name for name in ("target", "weight") if name in block.schema.names)
    return {name: block[name].to_numpy().sum(dtype=np.float64) for name in names}


def _sum_faults(name: str, split: Split, sums: Mapping[str, float]) -> Iterator[str]:
    expected = {"target": (split.target_mean or 0) * split.rows, "weight": split.weight_sum or 0}
    margins = {"target": 1e-9 * (split.target_std or 0) * split.rows, "weight": 0}
    for column, found in sums.items():
        if not math.isclose(found, expected[column], abs_tol=margins[column]):
            yield f"{name} has other {column}s than the manifest says."


def _blocks_by_shard(dataset: Dataset, name: str) -> list[Array] | None:
    split = dataset.split(name)
    try:
        if not table_from_bytes(read_stored(dataset.root, split.index)).schema.equals(INDEX_SCHEMA):
            return None
    except UNREADABLE:
        return None
    index = dataset.blocks(name)
    return np.split(index, np.searchsorted(index["shard"], np.arange(1, len(split.shards))))


def _check_shard(
    dataset: Dataset, split: Split, blocks: list[Array] | None, at: int
) -> _ShardCheck:
    shard, checked = split.shards[at], _ShardCheck()
    path = dataset.root / shard.path
    try:
        data = pa.py_buffer(read_stored(dataset.root, shard))
        if blocks is None:
            return checked
        total = 0
        for rows in _decode(dataset, data, blocks[at]):
            total += len(rows)
            if invalid := _out_of_range(dataset.manifest, split, shard.bucket, rows):
                checked.faults += (f"{path} has {what} out of range." for what in invalid)
            else:
                checked.rows.append(rows["row"].to_numpy().copy())  # lets the shard be freed
                checked.labels.append(_labels_in(rows).copy())
                checked.without_labels += rows["label"].null_count
                checked.sums.update(_sums_in(rows))
        if total != shard.rows:
            checked.faults.append(f"{path} has {total:,} rows, not {shard.rows:,}.")
    except DamagedFileError as error:
        checked.faults.append(str(error))
    except UNREADABLE as error:
        checked.faults.append(f"{path} does not match its schema or its index: {error}")
    return checked


def _decode(dataset: Dataset, data: pa.Buffer, blocks: Array) -> Iterator[pa.RecordBatch]:
    shard_format = dataset.manifest.settings.format
    if shard_format == "arrow" and not pa.ipc.open_file(data).schema.equals(dataset.schema):
        raise ValueError("it has other columns.")
    for block in map(Block._make, blocks.tolist()):
        own = data.slice(block.offset, block.bytes)
        if xxh3_64_intdigest(own) != block.checksum:
            raise ValueError(f"the block at byte {block.offset:,} fails its checksum.")
        rows = decode_block(own, shard_format, dataset.schema)
        rows.validate(full=True)
        if len(rows) != block.rows:
            raise ValueError(f"the block at byte {block.offset:,} has {len(rows):,} rows.")
        yield rows


def _labels_in(block: pa.RecordBatch) -> Array:
    is_multi_label = "labels" in block.schema.names
    return np.asarray(block["labels"].flatten() if is_multi_label else block["label"].drop_null())


def _out_of_range(
    manifest: Manifest, split: Split, bucket: int, block: pa.RecordBatch
) -> list[str]:
    """Return the kinds of value in the block that are out of range."""
    tokens, bigrams = (Ragged.from_arrow(block[name]) for name in ("tokens", "bigrams"))
    first_token = 0 if manifest.settings.pretrained else vocabulary.UNKNOWN
    first_bigram = manifest.vocab.first_bigram
    shortest = split.buckets[bucket - 1].max_length + 1 if bucket else 0
    ranges: dict[str, tuple[Array, float, float]] = {
        "a row number": (block["row"].to_numpy(), 0, split.rows),
        "a label": (_labels_in(block), 0, len(manifest.labels)),
        "a file number": (block["file"].to_numpy(), 0, len(manifest.inputs)),
        "a token id": (tokens.values, first_token, first_bigram),
        "a bigram id": (bigrams.values, first_bigram, manifest.vocab.size),
        "a length": (tokens.lengths, shortest, split.buckets[bucket].max_length + 1),
    }
    for name, least in (("target", float(np.finfo(np.float32).min)), ("weight", 0)):
        if name in block.schema.names:
            ranges[f"a {name}"] = block[name].to_numpy(), least, np.inf
    return [what for what, (x, low, stop) in ranges.items() if not ((low <= x) & (x < stop)).all()]
