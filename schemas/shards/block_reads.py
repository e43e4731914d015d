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
    """Return the checked bytes of a shard's blocks. A remote shard's are fetched in one read.

    The cached copy of a remote shard is a sparse file that fills up as it is read. The checksums
    distinguish a hole from a block, so the copy needs no lock and no crash can corrupt it.
    """
    path = root / shard.path
    if isinstance(path, Path):
        check_size(path, shard)
        return _read_local(path, blocks)
    copy = cache and cache / f"{path.name}.{shard.checksum}"
    if copy and copy.exists():
        with suppress(DamagedFileError):  # some block is not cached yet
            return _read_local(copy, blocks)
    start, size = blocks[0].offset, blocks[-1].offset + blocks[-1].bytes - blocks[0].offset
    with storage_errors(path):
        run = pa.py_buffer(_open_remote(path, shard, os.getpid()).read_at(size, start))
    pieces = [_checked(path, run[x.offset - start :][: x.bytes], x) for x in blocks]
    if copy:
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.touch()
        with copy.open("r+b") as sink:
            sink.seek(start)
            sink.write(run)
    return pieces


def _read_local(path: Path, blocks: list[Block]) -> list[pa.Buffer]:
    # Each system call hands over the GIL, and a file object would make twice as many.
    descriptor = os.open(path, os.O_RDONLY)
    try:
        pieces = []
        for block in blocks:
            data = pa.allocate_buffer(block.bytes)  # Arrow reuses its pages
            size = os.preadv(descriptor, [data], block.offset)
            pieces.append(_checked(path, data.slice(0, size), block))
        return pieces
    finally:
        os.close(descriptor)


@lru_cache(maxsize=4_096)  # opening costs a request, and an open file holds no connection
def _open_remote(path: ObjectPath, shard: StoredFile, _process: int) -> Any:
    check_size(path, shard)
    return open_arrow(path)


def _checked(path: AnyPath, data: pa.Buffer, block: Block) -> pa.Buffer:
    if xxh3_64_intdigest(data) != block.checksum:
        raise DamagedFileError(
            f"{path} is damaged: the block at byte {block.offset:,} fails its checksum."
        )
    return data
