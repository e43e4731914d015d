"""Rows as WebDataset samples: four tar members each, none of them a pickle.

A row to which no label applies has no `cls`.
"""

import io
import json
import tarfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from gramshard.runtime.ragged import Array, Ragged, offsets_of

END_OF_ARCHIVE = bytes(2 * tarfile.BLOCKSIZE)
OVERHEAD_PER_ROW = 7 * tarfile.BLOCKSIZE  # headers and padding, on average
_KEY_BYTES = 12
_ID = np.dtype("<i4")


def encode_rows(rows: pa.RecordBatch) -> bytes:
    """Return the tar members for these rows, with no timestamp, owner or other machine detail."""
    tokens, bigrams = (Ragged.from_arrow(rows[name]) for name in ("tokens", "bigrams"))
    pieces = []
    for at, metadata in enumerate(rows.drop_columns(["tokens", "bigrams"]).to_pylist()):
        label = metadata.pop("label")
        members = {} if label is None else {"cls": str(label).encode()}
        members["json"] = json.dumps(metadata).encode()
        members["tokens.npy"] = _to_npy(tokens.slice(at, at + 1).values)
        members["bigrams.npy"] = _to_npy(bigrams.slice(at, at + 1).values)
        for extension, data in members.items():
            header = tarfile.TarInfo(f"{metadata['row']:012}.{extension}")
            header.size = len(data)
            pieces += [header.tobuf(tarfile.USTAR_FORMAT), data, bytes(-len(data) % 512)]
    return b"".join(pieces)


def decode_rows(data: bytes, schema: pa.Schema) -> pa.RecordBatch:
    """Decode what `encode_rows` wrote, and nothing else, several times faster than `tarfile`."""
    members = list(_members(data))
    metadata = json.loads(b"[%s]" % b",".join(members[1::4]))
    columns: dict[str, Any] = {key: [row[key] for row in metadata] for key in metadata[0]}
    columns["label"] = [int(label) if label else None for label in members[0::4]]
    columns["tokens"], columns["bigrams"] = _from_npy(members[2::4]), _from_npy(members[3::4])
    return pa.record_batch(columns, schema=schema)


def _members(data: bytes) -> Iterator[bytes]:
    """Yield each member's bytes, with an empty member in place of a missing `cls`."""
    at, previous = 0, b""
    while at < len(data):
        if (kind := data[at + _KEY_BYTES : at + _KEY_BYTES + 4]) == b".jso" and previous != b".cls":
            yield b""
        previous = kind
        size = int(data[at + 124 : at + 135], 8)
        if size < 0:
            raise ValueError("A member has a negative size.")
        at += tarfile.BLOCKSIZE
        yield data[at : at + size]
        at += size + -size % tarfile.BLOCKSIZE


def _to_npy(ids: Array) -> bytes:
    sink = io.BytesIO()
    np.save(sink, ids.astype(_ID), allow_pickle=False)
    return sink.getvalue()


def _from_npy(files: list[bytes]) -> pa.ListArray:
    bodies = [file[10 + int.from_bytes(file[8:10], "little") :] for file in files]
    lengths = np.array([len(body) // _ID.itemsize for body in bodies])
    return Ragged(np.frombuffer(b"".join(bodies), _ID), offsets_of(lengths)).to_arrow()
