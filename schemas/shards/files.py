"""Shards: Arrow IPC or tar files, made of blocks that can be read and checked alone."""

import io
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from gramshard.runtime.ragged import Array
from gramshard.schemas.settings import BuildSettings
from gramshard.schemas.shards import tar_rows
from gramshard.schemas.tables import take_rows
from gramshard.storage.files import StoredFile, store_pieces
from gramshard.storage.paths import AnyPath

ROW_SCHEMA = pa.schema(
    [
        ("row", pa.int64()),
        ("label", pa.int32()),
        ("tokens", pa.list_(pa.int32())),
        ("bigrams", pa.list_(pa.int32())),
        ("file", pa.int32()),
        ("record", pa.int64()),
    ]
)
_LABELS_FIELD = pa.field("labels", pa.list_(pa.int32()))  # `label` is then the first, or null
INDEX_SCHEMA = pa.schema(
    [
        ("shard", pa.int32()),
        ("offset", pa.int64()),
        ("bytes", pa.int64()),
        ("rows", pa.int32()),
        ("checksum", pa.uint64()),
    ]
)
ID_BYTES, ROW_BYTES = 4, 32  # in memory, as in an Arrow shard
# Small enough that a rank reads little beyond its own rows; large enough to read efficiently.
BLOCK_BYTES = 128 * 1024
# The errors that decoding raises on bytes that are not a valid shard.
UNREADABLE = (pa.ArrowException, OSError, ValueError, LookupError, TypeError)


def row_schema(
    settings: BuildSettings, kept: Mapping[str, str], vector_width: int = 0
) -> pa.Schema:
    """Return the schema of a shard. `kept` gives the name and the type of each kept column."""
    labels = [_LABELS_FIELD] if settings.labels == "several" else []
    vector = [pa.field("vector", pa.list_(pa.float16(), vector_width))] if vector_width else []
    return pa.schema([*ROW_SCHEMA, *labels, *extra_fields(settings, kept), *vector])


def extra_fields(settings: BuildSettings, kept: Mapping[str, str]) -> list[pa.Field]:
    """Return the columns that these settings add to each row, besides its ids and labels."""
    types = {
        "target": pa.float32() if settings.is_regression else None,
        "weight": pa.float32() if settings.weight is not None else None,
        "columns": pa.struct(list(kept.items())) if kept else None,
    }
    return [pa.field(name, kind) for name, kind in types.items() if kind is not None]


def value_bytes(columns: Iterable[pa.Array]) -> Array:
    """Return about how many bytes each row takes in these extra columns, or 0 without any."""
    total: Array = np.zeros((), np.int64)
    for column in columns:
        if pa.types.is_struct(column.type):
            total = total + value_bytes(column.flatten())
        elif pa.types.is_string(column.type):
            total = total + pc.binary_length(column).fill_null(0).to_numpy() + ID_BYTES
        elif pa.types.is_fixed_size_list(column.type):
            total = total + column.type.list_size * column.type.value_type.byte_width
        else:
            total = total + column.type.bit_width // 8
    return total


class Block(NamedTuple):
    """One entry of a split's index: where a block lies, and its checksum."""

    shard: int  # a position in the split's shards
    offset: int
    bytes: int
    rows: int
    checksum: int


def write_shard(
    folder: AnyPath, stem: str, rows: pa.RecordBatch, order: Array, shard_format: str
) -> tuple[StoredFile, list[Block]]:
    """Write the rows in this order, and return the file and its blocks.

    Each block's `shard` is 0, since that position is known only once the split's shards are listed.
    """
    bounds = list(pairwise([0, *_block_starts(rows, order).tolist(), len(order)]))
    rows = take_rows(rows, order)
    # Concatenating trims each buffer, whose spare bytes would otherwise be written as padding.
    batches = (pa.concat_batches([rows[start:stop]]) for start, stop in bounds)
    is_arrow, blocks = shard_format == "arrow", list[Block]()

    def pieces() -> Iterator[bytes]:
        end = 0
        encoded = _as_arrow(batches, rows.schema) if is_arrow else _as_tar(batches)
        for (piece, size), (start, stop) in zip(encoded, [*bounds, (0, 0)], strict=True):
            end += len(piece)
            if size:
                digest = xxh3_64_intdigest(memoryview(piece)[-size:])
                blocks.append(Block(0, end - size, size, stop - start, digest))
            yield piece

    return store_pieces(folder, f"{stem}.{'arrow' if is_arrow else 'tar'}", pieces()), blocks


def decode_block(data: pa.Buffer, shard_format: str, schema: pa.Schema) -> pa.RecordBatch:
    if shard_format == "arrow":
        return pa.ipc.read_record_batch(data, schema)
    return tar_rows.decode_rows(data.to_pybytes(), schema)


def _as_arrow(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[tuple[bytes, int]]:
    """Yield the file's bytes up to the end of each block, with that block's size, and the rest."""
    sink = io.BytesIO()
    with pa.ipc.new_file(sink, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
            yield sink.getvalue(), pa.ipc.get_record_batch_size(batch)
            sink.seek(sink.truncate(0))
    yield sink.getvalue(), 0


def _as_tar(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[bytes, int]]:
    for block in map(tar_rows.encode_rows, batches):
        yield block, len(block)
    yield tar_rows.END_OF_ARCHIVE, 0


def _block_starts(rows: pa.RecordBatch, order: Array) -> Array:
    """Return the position in `order` at which each block starts, except the first block."""
    ids: Array = np.add(*(pc.list_value_length(rows[name]) for name in ("tokens", "bigrams")))
    extras = rows.drop_columns([x.name for x in (*ROW_SCHEMA, _LABELS_FIELD) if x in rows.schema])
    sizes = ids * ID_BYTES + ROW_BYTES + value_bytes(extras.columns)
    blocks = np.cumsum(sizes[order], dtype=np.int64) // BLOCK_BYTES
    return np.flatnonzero(np.diff(blocks)) + 1
