"""Rows as WebDataset samples, whose members are never pickles.

A row has a `cls`, unless no label applies, then a `json`, and then a `.npy` for each array column.
"""

import io
import json
import tarfile
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from gramshard.runtime.ragged import Array, Ragged, offsets_of

END_OF_ARCHIVE = bytes(2 * tarfile.BLOCKSIZE)
OVERHEAD_PER_ROW = 7 * tarfile.BLOCKSIZE  # headers and padding, on average
_KEY_BYTES = 12


def encode_rows(rows: pa.RecordBatch) -> bytes:
    """Return the tar members for these rows, with no timestamp, owner or other machine detail."""
    arrays = {field.name: rows[field.name] for field in rows.schema if _is_array(field)}
    pieces = []
    for at, metadata in enumerate(rows.drop_columns(list(arrays)).to_pylist()):
        label = metadata.pop("label")
        members = {} if label is None else {"cls": str(label).encode()}
        members["json"] = json.dumps(metadata).encode()
        members |= {f"{name}.npy": _to_npy(x[at].values.to_numpy()) for name, x in arrays.items()}
        for extension, data in members.items():
            header = tarfile.TarInfo(f"{metadata['row']:012}.{extension}")
            header.size = len(data)
            pieces += [header.tobuf(tarfile.USTAR_FORMAT), data, bytes(-len(data) % 512)]
    return b"".join(pieces)


def decode_rows(data: bytes, schema: pa.Schema) -> pa.RecordBatch:
    """Decode what `encode_rows` wrote, and nothing else, several times faster than `tarfile`."""
    return pa.record_batch(decode_columns(data, schema), schema=schema)


def decode_columns(data: bytes, schema: pa.Schema) -> dict[str, Any]:
    """Return the array columns of `schema`, and every other column as a list of Python values."""
    members: dict[bytes, list[bytes]] = defaultdict(list)
    labels = {}
    for extension, content in _members(data):
        if extension == b"cls":
            labels[len(members[b"json"])] = int(content)
        else:
            members[extension].append(content)
    metadata = json.loads(b"[%s]" % b",".join(members[b"json"]))
    columns: dict[str, Any] = {key: [row[key] for row in metadata] for key in metadata[0]}
    columns["label"] = list(map(labels.get, range(len(metadata))))
    for field in filter(_is_array, schema):
        columns[field.name] = _from_npy(members[f"{field.name}.npy".encode()], field.type)
    return columns


def _is_array(field: pa.Field) -> bool:
    return field.name in ("tokens", "bigrams") or pa.types.is_fixed_size_list(field.type)


def _members(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield each member's extension and bytes."""
    at = 0
    while at < len(data):
        extension = data[at + _KEY_BYTES + 1 : data.index(0, at)]
        size = int(data[at + 124 : at + 135], 8)
        if size < 0:
            raise ValueError("A member has a negative size.")
        at += tarfile.BLOCKSIZE
        yield extension, data[at : at + size]
        at += size + -size % tarfile.BLOCKSIZE


def _to_npy(values: Array) -> bytes:
    sink = io.BytesIO()
    np.save(sink, values, allow_pickle=False)
    return sink.getvalue()


def _from_npy(files: list[bytes], kind: pa.DataType) -> pa.Array:
    dtype = np.dtype(kind.value_type.to_pandas_dtype())
    bodies = [file[10 + int.from_bytes(file[8:10], "little") :] for file in files]
    lengths = np.array([len(body) // dtype.itemsize for body in bodies])
    return Ragged(np.frombuffer(b"".join(bodies), dtype), offsets_of(lengths)).to_arrow().cast(kind)
