"""Checked blocks of a shard, from a disk, from object storage, or from a local copy of that."""

import os
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa
from xxhash import xxh3_64_intdigest

from gramshard.runtime.errors import DamagedFileError
from gramshard.schemas.shards import Block
from gramshard.storage.files import StoredFile, check_size
from gramshard.storage.object_store import ObjectPath, explaining_store
from gramshard.storage.paths import AnyPath, open_arrow


def read_run(
    root: AnyPath, shard: StoredFile, blocks: list[Block], cache: Path | None
) -> list[pa.Buffer]:
    """Blocks that follow each other in the file, fetched in one read."""
    path = root / shard.path
    start, size = blocks[0].offset, blocks[-1].offset + blocks[-1].bytes - blocks[0].offset
    if isinstance(path, Path):
        check_size(path, shard)
        return _checked(path, _read_local(path, start, size), blocks)
    # The copy is a sparse file that fills up as it is read. The checksums tell a hole from a block,
    # so it needs no lock and no crash can spoil it.
    copy = cache and cache / f"{path.name}.{shard.checksum}"
    if copy and copy.exists():
        held = _split(_read_local(copy, start, size), blocks)
        if all(map(_is_sound, held, blocks)):
            return held
    with explaining_store(path):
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


@lru_cache(maxsize=4_096)  # opening costs a request, and holds no connection
def _open_remote(path: ObjectPath, shard: StoredFile, _process: int) -> Any:
    check_size(path, shard)
    return open_arrow(path)


def _split(run: pa.Buffer, blocks: list[Block]) -> list[pa.Buffer]:
    return [run[block.offset - blocks[0].offset :][: block.bytes] for block in blocks]


def _is_sound(data: pa.Buffer, block: Block) -> bool:
    return xxh3_64_intdigest(data) == block.checksum


def _checked(path: AnyPath, run: pa.Buffer, blocks: list[Block]) -> list[pa.Buffer]:
    pieces = _split(run, blocks)
    for data, block in zip(pieces, blocks, strict=True):
        if not _is_sound(data, block):
            raise DamagedFileError(
                f"{path} is damaged: the block at byte {block.offset:,} fails its checksum."
            )
    return pieces
