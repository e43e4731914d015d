"""A `CompactModel` in an Arrow file, which processes map into memory and so share."""

import json
import os
from dataclasses import fields
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import xxhash

from gramshard.inference.fasttext.model import CompactModel
from gramshard.inference.fasttext.reader import Settings
from gramshard.runtime.errors import DamagedFileError
from gramshard.runtime.ragged import Array
from gramshard.storage.paths import AnyPath

_VERSION = 1  # seeds the checksum, so change it whenever the meaning of an array changes
_ARRAYS = [field.name for field in fields(CompactModel) if field.type == Array]


def save_compact(model: CompactModel, sink: BinaryIO) -> None:
    """Write the model as one row, with a list of numbers for each of its arrays."""
    arrays: list[Array] = [getattr(model, name) for name in _ARRAYS]
    description = json.dumps([model.settings, model.labels, [x.shape for x in arrays]]).encode()
    flat = [array.ravel() for array in arrays]
    metadata = {"model": description, "checksum": _checksum(description, flat)}
    lists = [pa.LargeListArray.from_arrays([0, len(values)], values) for values in flat]
    batch = pa.record_batch(lists, _ARRAYS, metadata=metadata)
    with pa.ipc.new_file(sink, batch.schema) as writer:
        writer.write_batch(batch)


def load_compact(path: AnyPath) -> CompactModel:
    """Open what `save_compact` wrote. Its checksum is verified, since the loops check no bounds."""
    damaged = DamagedFileError(f"{path} is cut off or damaged. Delete it, and run this again.")
    source = pa.memory_map(os.fsencode(path)) if isinstance(path, Path) else path.read_bytes()
    try:
        batch = pa.ipc.open_file(source).get_batch(0)
        batch.validate(full=True)
        flat = [batch[name].values.to_numpy() for name in _ARRAYS]
        description, checksum = (batch.schema.metadata[key] for key in (b"model", b"checksum"))
    except (
        pa.ArrowException,
        OSError,
        ValueError,
        LookupError,
        AttributeError,
        TypeError,
    ) as error:
        raise damaged from error
    if checksum != _checksum(description, flat):
        raise damaged
    settings, labels, shapes = json.loads(description)
    arrays = [values.reshape(shape) for values, shape in zip(flat, shapes, strict=True)]
    return CompactModel(Settings(*settings), labels, *arrays)


def _checksum(description: bytes, arrays: list[Array]) -> bytes:
    digest = xxhash.xxh3_64(description, seed=_VERSION)
    for array in arrays:
        digest.update(f"{array.dtype} {array.size}".encode())
        digest.update(array.data)
    return digest.hexdigest().encode()
