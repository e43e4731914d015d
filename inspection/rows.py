"""Selecting a split's rows, and decoding them back to tokens in input order."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.inference.predictions import shortest
from gramshard.inspection import row_order
from gramshard.readers.labels import cell_text, label_key
from gramshard.runtime.errors import GramshardError, require
from gramshard.runtime.hashing import random_ints, splitmix64
from gramshard.runtime.messages import listed
from gramshard.runtime.ragged import Array, Ragged
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.shards.files import ID_BYTES, ROW_BYTES
from gramshard.storage.files import as_unicode

_DECODED_ROWS = 1_000
_SAMPLED_BLOCKS = 40


@dataclass(frozen=True, kw_only=True)
class RowFilter:
    """Conditions on rows. A row must meet every condition that is set."""

    label: str | None = None
    bucket: int | None = None
    shard: str | None = None  # its file's name, or its position in the split
    tokens: Sequence[str] = ()
    seed: int | None = None  # if set, rows are sampled at random instead of taken in order


def decode_rows(
    dataset: Dataset,
    split: str,
    first: int = 0,
    count: int | None = None,
    selection: RowFilter = RowFilter(),
) -> Iterator[dict[str, Any]]:
    """Yield up to `count` rows, from number `first` on. An unknown token reads `<unk>`."""
    described, decoder = dataset.split(split), _Decoder(dataset)
    if not 0 <= first < described.rows:
        raise GramshardError(f"{split} has rows 0 to {described.rows - 1:,}, and no row {first}.")
    blocks, matches = _blocks_of(dataset, split, selection), _matcher(dataset, decoder, selection)
    row_bytes = described.tokens / described.rows * ID_BYTES + ROW_BYTES
    if dataset.manifest.kept_columns:  # they may outweigh the tokens
        row_bytes = sum(shard.bytes for shard in described.shards) / described.rows

    def candidates() -> Iterator[pa.RecordBatch]:
        for block in dataset.read_blocks(split, blocks):
            is_wanted = matches(block) & (block["row"].to_numpy() >= first)
            yield _with_sort_key(_shown(block), selection.seed).filter(is_wanted)

    chosen: Iterable[pa.RecordBatch] = candidates()
    if count is not None and count * row_bytes <= row_order.BYTES_IN_MEMORY:
        chosen = _lowest(chosen, count)
    elif count is not None and (keys := _lowest((x.select(["key"]) for x in chosen), count)):
        ceiling = keys[-1]["key"][-1]  # a first pass finds it, as the rows would not fit in memory
        chosen = (x.filter(pc.less_equal(x["key"], ceiling)) for x in candidates())
    for rows in row_order.in_row_order(chosen, range(first, described.rows)):
        yield from decoder.decode(rows.drop_columns("key"))


def sample_rows(dataset: Dataset, rows_per_split: int) -> Iterator[dict[str, Any]]:
    """Yield a sample quickly at any size, by reading a few rows from a few shuffled blocks."""
    decoder = _Decoder(dataset)
    for split in dataset.manifest.splits:
        index = dataset.blocks(split)
        # Blocks are chosen by row count. Otherwise long rows, which fill more, would dominate.
        ends = np.cumsum(index["rows"], dtype=np.int64)
        places = (np.arange(_SAMPLED_BLOCKS) + 0.5) * ends[-1] / _SAMPLED_BLOCKS
        chosen, shares = np.unique(np.searchsorted(ends, places), return_counts=True)
        taken = [
            _shown(block[: math.ceil(share * rows_per_split / _SAMPLED_BLOCKS)])
            for share, block in zip(shares, dataset.read_blocks(split, index[chosen]), strict=True)
        ]
        rows = pa.Table.from_batches(taken).sort_by("row")
        yield from (row | {"split": split} for row in decoder.decode(rows))


def label_text(row: dict[str, Any]) -> str:
    """Return a decoded row's labels, or its regression target."""
    if "target" in row:
        return cell_text(row["target"])
    return ", ".join(row.get("labels", [row["label"]]))


def extra_texts(row: dict[str, Any]) -> list[str]:
    """Return a decoded row's weight and kept columns, each as `name=value`."""
    weight = [("weight", row["weight"])] if "weight" in row else []
    return [f"{name}={cell_text(x)}" for name, x in (*weight, *row.get("columns", {}).items())]


class _Decoder:
    """Turns stored ids back into tokens, label names and file paths."""

    def __init__(self, dataset: Dataset) -> None:
        self._manifest, self.vocabulary = dataset.manifest, dataset.vocabulary()
        self._markers = dataset.rules().markers

    def decode(self, rows: pa.Table) -> Iterator[dict[str, Any]]:
        names, (before, after) = self._manifest.labels, self._markers
        for batch in rows.to_batches(_DECODED_ROWS):
            tokens = self.vocabulary.tokens_of(Ragged.from_arrow(batch["tokens"]))
            column = batch.schema.names.index("tokens")
            for row in batch.set_column(column, "tokens", tokens).to_pylist():
                row["tokens"] = row["tokens"][before : len(row["tokens"]) - after]
                row["label"] = None if row["label"] is None else names[row["label"]]
                if "labels" in row:
                    row["labels"] = [names[label] for label in row["labels"]]
                for name in row.keys() & {"target", "weight"}:  # 0.1, and not 0.10000000149
                    row[name] = shortest(row[name])
                row["file"] = self._manifest.inputs[row["file"]].path
                yield row


def _shown(block: pa.RecordBatch) -> pa.RecordBatch:
    return block.select([name for name in block.schema.names if name not in ("bigrams", "vector")])


def _blocks_of(dataset: Dataset, split: str, selection: RowFilter) -> Array:
    described = dataset.split(split)
    shards = dict(enumerate(described.shards))
    if (bucket := selection.bucket) is not None:
        if bucket >= len(described.buckets):
            raise GramshardError(f"{split} has buckets 0 to {len(described.buckets) - 1}.")
        shards = {at: shard for at, shard in shards.items() if shard.bucket == bucket}
    if selection.shard is not None:
        names = [shard.path.partition("/")[2] for shard in described.shards]
        wanted = selection.shard.rpartition("/")[2]
        named = [
            at for at, name in enumerate(names) if wanted in (name, name.partition(".")[0], str(at))
        ]
        if not named:
            raise GramshardError(f'{split} has no shard "{wanted}". It has: {listed(names, 3)}.')
        shards = {at: shards[at] for at in named if at in shards}
    index = dataset.blocks(split)
    return index[np.isin(index["shard"], list(shards))]


def _matcher(
    dataset: Dataset, decoder: _Decoder, selection: RowFilter
) -> Callable[[pa.RecordBatch], Array]:
    words = decoder.vocabulary.tokens
    needs = [("tokens", _token_id(dataset, words, token)) for token in selection.tokens]
    if selection.label is not None:
        require(dataset.manifest.labels, "A regression dataset has no labels. Leave out --label.")
        ids = {label_key(name): at for at, name in enumerate(dataset.manifest.labels)}
        if label_key(selection.label) not in ids:
            labels = listed(dataset.manifest.labels)
            raise GramshardError(f'There is no label "{selection.label}". There are: {labels}.')
        column = "labels" if "labels" in dataset.schema.names else "label"
        needs.append((column, ids[label_key(selection.label)]))

    def matches(block: pa.RecordBatch) -> Array:
        found = np.ones(len(block), bool)
        for column, wanted in needs:
            if column == "label":
                found &= block[column].to_numpy() == wanted
            else:
                values = Ragged.from_arrow(block[column])
                found &= values.keep_values(values.values == wanted).lengths > 0
        return found

    return matches


def _token_id(dataset: Dataset, words: pa.StringArray, token: str) -> int:
    lowercase = dataset.manifest.settings.lowercase
    at: int = pc.index(words, as_unicode(token.lower() if lowercase else token)).as_py()
    if at < 0:
        raise GramshardError(f'"{token}" is not in the vocabulary. Rare tokens become <unk>.')
    return at


def _with_sort_key(rows: pa.RecordBatch, seed: int | None) -> pa.RecordBatch:
    keys = rows["row"].to_numpy()
    if seed is not None:
        keys = (splitmix64(keys + random_ints(1, seed, "sample")[0]) >> 1).astype(np.int64)
    return rows.append_column("key", pa.array(keys))


def _lowest(batches: Iterable[pa.RecordBatch], count: int) -> list[pa.RecordBatch]:
    """Return the `count` rows with the lowest keys, sorted by key."""
    held: list[pa.RecordBatch] = []
    rows, ceiling = 0, np.iinfo(np.int64).max

    def lowest_held() -> list[pa.RecordBatch]:
        return list(pa.Table.from_batches(held).sort_by("key")[:count].to_batches()) if held else []

    for batch in batches if count else ():
        if len(kept := batch.filter(batch["key"].to_numpy() <= ceiling)):
            held.append(kept)
            rows += len(kept)
        if rows > 1.5 * count:
            held, rows = lowest_held(), count
            ceiling = held[-1]["key"][-1].as_py()
    return lowest_held()
