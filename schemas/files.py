"""Files that appear whole or not at all, and that are checked when read."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, BinaryIO

import xxhash
from pydantic import BaseModel, BeforeValidator, ConfigDict, StringConstraints

from gramshard.schemas.errors import DamagedFileError

StrPath = str | os.PathLike[str]
DATA_FOLDER = r"data-[0-9a-f]{16}"


def _as_unicode(text: str) -> str:
    return text.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


# Text that quotes a file's name, whose bytes need not be UTF-8.
NamingText = Annotated[str, BeforeValidator(_as_unicode)]


class Record(BaseModel):
    """An immutable piece of a JSON document."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class StoredFile(Record):
    # The pattern keeps a manifest from pointing outside its folder.
    path: Annotated[str, StringConstraints(pattern=rf"^{DATA_FOLDER}/\w[\w.-]*$")]
    bytes: int
    checksum: str


def checksum(data: bytes | memoryview) -> str:
    return xxhash.xxh3_64_hexdigest(data)


@contextmanager
def atomic_file(path: Path, durable: bool = False) -> Iterator[BinaryIO]:
    """Write under another name, and take `path` at the end. `durable` outlasts a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.{uuid.uuid4().hex}.unfinished")
    try:
        with unfinished.open("wb") as sink:
            yield sink
            if durable:
                sink.flush()
                os.fsync(sink.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def store(folder: Path, name: str, data: bytes | memoryview) -> StoredFile:
    """Write a file into a data folder, and describe it for the manifest."""
    with atomic_file(folder / name, durable=True) as sink:
        sink.write(data)
    return StoredFile(path=f"{folder.name}/{name}", bytes=len(data), checksum=checksum(data))


def open_stored(root: Path, file: StoredFile) -> BinaryIO:
    path = root / file.path
    if not path.is_file():
        raise DamagedFileError(f"{path} is missing.")
    if (size := path.stat().st_size) != file.bytes:
        raise DamagedFileError(f"{path} is damaged: it has {size:,} bytes, not {file.bytes:,}.")
    return path.open("rb")


def read_stored(root: Path, file: StoredFile) -> bytes:
    with open_stored(root, file) as source:
        data = source.read()
    if checksum(data) != file.checksum:
        raise DamagedFileError(f"{root / file.path} is damaged: its checksum does not match.")
    return data
