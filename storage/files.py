"""Files that are written atomically, and verified when they are read."""

import hashlib
import mmap
import os
import re
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Annotated, BinaryIO, TypeVar

import xxhash
from pydantic import BaseModel, BeforeValidator, ConfigDict, StringConstraints

from gramshard.runtime.errors import DamagedFileError
from gramshard.storage.object_store import ObjectPath
from gramshard.storage.paths import AnyPath, children

DATA_FOLDER = r"data-[0-9a-f]{16}"
UNFINISHED = r"\..+\.unfinished"


def as_unicode(text: str) -> str:
    """Replace the undecodable bytes of a file name with backslash escapes."""
    return text.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


# Text that quotes a file's name, whose bytes need not be UTF-8.
PathText = Annotated[str, BeforeValidator(as_unicode)]


class Struct(BaseModel):
    """An immutable piece of a JSON document."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class StoredFile(Struct):
    """A manifest's entry for a file: its relative path, size and checksum."""

    # The pattern keeps a manifest from pointing outside its folder.
    path: Annotated[str, StringConstraints(pattern=rf"^{DATA_FOLDER}/\w[\w.-]*$")]
    bytes: int
    checksum: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{16}$")]


Stored = TypeVar("Stored", bound=StoredFile)


def checksum(data: bytes | memoryview) -> str:
    return xxhash.xxh3_64_hexdigest(data)


def file_checksum(path: AnyPath) -> str:
    """Return the `checksum` of a file, without holding it in memory."""
    with path.open("rb") as source:
        return hashlib.file_digest(source, xxhash.xxh3_64).hexdigest()


def atomic_file(path: AnyPath, durable: bool = False) -> AbstractContextManager[BinaryIO]:
    """Open a file that appears at `path` only once complete. `durable` survives a power cut."""
    return _uploaded(path) if isinstance(path, ObjectPath) else _renamed(path, durable)


@contextmanager
def _renamed(path: Path, durable: bool) -> Iterator[BinaryIO]:
    unfinished = path.with_name(f".{path.name}.{uuid.uuid4().hex}.unfinished")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with unfinished.open("wb") as sink:
            yield sink
            if durable:
                sink.flush()
                os.fsync(sink.fileno())
        unfinished.replace(path)
    except OSError as error:
        if error.errno and not error.filename:  # the error for a full disk names no file
            error.filename = str(path)
        raise
    finally:
        unfinished.unlink(missing_ok=True)


@contextmanager
def _uploaded(path: ObjectPath) -> Iterator[BinaryIO]:
    with tempfile.TemporaryFile() as spool:
        yield spool
        spool.flush()
        path.put(mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ) if spool.tell() else b"")


def remove_unfinished(folder: AnyPath, name: str | None = None) -> None:
    """Delete the temporary files that killed writers left, for one file name or for all.

    Call it only while no writer is running.
    """
    pattern = rf"\.{re.escape(name)}\.[0-9a-f]+\.unfinished" if name else UNFINISHED
    for path in children(folder):
        if re.fullmatch(pattern, path.name):
            path.unlink(missing_ok=True)


def store(folder: AnyPath, name: str, data: bytes | memoryview) -> StoredFile:
    """Write a file into a data folder, and describe it for the manifest."""
    return store_pieces(folder, name, [data])


def store_pieces(folder: AnyPath, name: str, pieces: Iterable[bytes | memoryview]) -> StoredFile:
    """Do the same as `store`, for data that arrives in pieces."""
    size, digest = write_pieces(folder / name, pieces)
    return StoredFile(path=f"{folder.name}/{name}", bytes=size, checksum=digest)


def write_pieces(path: AnyPath, pieces: Iterable[bytes | memoryview]) -> tuple[int, str]:
    """Write a file atomically and durably, and return its size and checksum."""
    digest, size = xxhash.xxh3_64(), 0
    with atomic_file(path, durable=True) as sink:
        for piece in pieces:
            size += sink.write(piece)
            digest.update(piece)
    return size, digest.hexdigest()


def check_size(path: AnyPath, file: StoredFile) -> None:
    """Raise `DamagedFileError` if the file is missing or has the wrong size."""
    try:
        size = path.stat().st_size
    except (FileNotFoundError, NotADirectoryError) as error:
        raise DamagedFileError(f"{path} is missing.") from error
    if size != file.bytes:
        raise DamagedFileError(f"{path} is damaged: it has {size:,} bytes, not {file.bytes:,}.")


def read_stored(root: AnyPath, file: StoredFile) -> bytes:
    """Return a file's bytes, after checking its size and its checksum."""
    path = root / file.path
    check_size(path, file)
    data = path.read_bytes()
    if checksum(data) != file.checksum:
        raise DamagedFileError(f"{path} is damaged: its checksum does not match.")
    return data


def copy_stored(root: AnyPath, file: Stored, folder: AnyPath) -> Stored:
    """Copy a file of the dataset or model in `root` to a data folder, and return its new entry."""
    copy = store(folder, file.path.rpartition("/")[2], read_stored(root, file))
    return file.model_copy(update={"path": copy.path})
