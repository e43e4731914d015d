"""Reading and verifying a shard's blocks, from disk, object storage or a local cache."""

import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa
from xxhash import xxh3_64_intdigest

from gramshard.runtime.errors import DamagedFileError
from gramshard.schemas.shards.files import Block
from gramshard.storage.files import StoredFile, check_size
from gramshard.storage.object_store import ObjectPath, storage_errors
from gramshard.storage.paths import AnyPath, open_arrow


def read_run(
    root: AnyPath, shard: StoredFile, blocks: list[Block], cache: Path | None
) -> list[pa.Buffer]:
    """Return the bytes of blocks that are adjacent in the file, fetched in one read.

    The cached copy of a remote shard is a sparse file that fills up as it is read. The checksums
    distinguish a hole from a block, so the copy needs no lock and no crash can corrupt it.
    """
    path = root / shard.path
    start, size = blocks[0].offset, blocks[-1].offset + blocks[-1].bytes - blocks[0].offset
    if isinstance(path, Path):
        check_size(path, shard)
        return _checked(path, _read_local(path, start, size), blocks)
    copy = cache and cache / f"{path.name}.{shard.checksum}"
    if copy and copy.exists():
        with suppress(DamagedFileError):  # some block is not cached yet
            return _checked(copy, _read_local(copy, start, size), blocks)
    with storage_errors(path):
        run = pa.py_buffer(_open_remote(path, shard, os.getpid()).read_at(size, start))
    pieces = _checked(path, run, blocks)
    if copy:
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.touch()
        with copy.open("r+b") as sink:
            sink.seek(start)
            sink.write(run)
    return pieces


def _read_local(path: Path, start: int, size: int) -> pa.Buffer:
    run = pa.allocate_buffer(size)  # Arrow reuses its pages
    with path.open("rb") as source:
        source.seek(start)
        return run.slice(0, source.readinto(run))


@lru_cache(maxsize=4_096)  # opening costs a request, and an open file holds no connection
def _open_remote(path: ObjectPath, shard: StoredFile, _process: int) -> Any:
    check_size(path, shard)
    return open_arrow(path)


def _checked(path: AnyPath, run: pa.Buffer, blocks: list[Block]) -> list[pa.Buffer]:
    """Split a run into its blocks, and verify each block's checksum."""
    pieces = [run[block.offset - blocks[0].offset :][: block.bytes] for block in blocks]
    for data, block in zip(pieces, blocks, strict=True):
        if xxh3_64_intdigest(data) != block.checksum:
            raise DamagedFileError(
                f"{path} is damaged: the block at byte {block.offset:,} fails its checksum."
            )
    return pieces
