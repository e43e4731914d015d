"""A split's rows in input order, decoded back to tokens."""

import math
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from gramshard.schemas.dataset import Dataset
from gramshard.schemas.errors import GramshardError
from gramshard.schemas.ragged import Ragged
from gramshard.schemas.shards import ID_BYTES, ROW_BYTES
from gramshard.schemas.tokenizer_rules import PieceRules

# Shards are shuffled, so each stretch of rows costs a pass over the split. This bounds memory.
_BYTES_PER_PASS = 256 * 2**20
_DECODED_ROWS = 1_000


def decode_rows(
    dataset: Dataset, split: str, first: int = 0, count: int | None = None
) -> Iterator[dict[str, Any]]:
    """Rows from number `first` on. A token outside the vocabulary reads `<unk>`."""
    described = dataset.split(split)
    if not 0 <= first < described.rows:
        raise GramshardError(f"{split} has rows 0 to {described.rows - 1:,}, and no row {first}.")
    stop = described.rows if count is None else min(described.rows, first + count)
    per_pass = math.ceil(
        _BYTES_PER_PASS / (described.tokens / described.rows * ID_BYTES + ROW_BYTES)
    )
    words, rules = dataset.vocabulary().tokens, dataset.rules()
    before, after = rules.markers if isinstance(rules, PieceRules) else (0, 0)
    for start in range(first, stop, per_pass):
        rows = _collect(dataset, split, start, min(stop, start + per_pass))
        for batch in rows.to_batches(_DECODED_ROWS):
            for row in _decode(dataset, batch, words):
                yield row | {"tokens": row["tokens"][before : len(row["tokens"]) - after]}


def _collect(dataset: Dataset, split: str, start: int, stop: int) -> pa.Table:
    found = []
    for block in dataset.read_blocks(split, dataset.blocks(split)):
        numbers = block["row"].to_numpy()
        if (wanted := (start <= numbers) & (numbers < stop)).any():
            found.append(block.drop_columns("bigrams").filter(wanted))
    return pa.Table.from_batches(found).sort_by("row")


def _decode(dataset: Dataset, rows: pa.RecordBatch, words: pa.Array) -> Iterator[dict[str, Any]]:
    ids = Ragged.from_arrow(rows["tokens"])
    tokens = pa.ListArray.from_arrays(ids.offsets, words.take(ids.values))
    for row in rows.set_column(rows.schema.get_field_index("tokens"), "tokens", tokens).to_pylist():
        row["label"] = dataset.manifest.labels[row["label"]]
        if "labels" in row:
            row["labels"] = [dataset.manifest.labels[label] for label in row["labels"]]
        row["file"] = dataset.manifest.inputs[row["file"]].path
        yield row
