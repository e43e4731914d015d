"""One kind of path for local files and for object storage, and what differs between the two."""

import glob
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, TypeVar
from urllib.parse import quote, unquote_to_bytes

from pydantic import PlainSerializer, PlainValidator, ValidationInfo

from gramshard.runtime.errors import UsageError
from gramshard.storage.object_store import SCHEMES, ObjectPath

T = TypeVar("T")
R = TypeVar("R")
AnyPath = Path | ObjectPath
StrPath = str | os.PathLike[str] | ObjectPath

_REQUESTS_AT_ONCE = 16


def as_path(name: StrPath) -> AnyPath:
    """Return an `ObjectPath` for an s3:// or gs:// URL, and otherwise a local `Path`."""
    if isinstance(name, ObjectPath):
        return name
    text = os.fspath(name)
    # One slash is accepted too, since `Path("s3://bucket")` drops the other.
    if url := re.fullmatch(rf"({'|'.join(SCHEMES)}):/+(.*)", text, re.IGNORECASE | re.DOTALL):
        key = PurePosixPath(url[2])
        if not key.parts or ".." in key.parts:
            raise UsageError(f'{text} must name a bucket, and cannot contain "..".')
        return ObjectPath(url[1].lower(), key)
    if re.match(r"[A-Za-z]\w+://", text):
        raise UsageError(f"{text}: only s3:// and gs:// URLs, and local paths, can be used.")
    return Path(text)


def _path_from_field(value: Any, info: ValidationInfo) -> AnyPath:
    return as_path(os.fsdecode(unquote_to_bytes(value)) if info.mode == "json" else value)


# In JSON it is percent-encoded, since a file's name need not be UTF-8.
PathField = Annotated[
    AnyPath,
    PlainValidator(_path_from_field),
    PlainSerializer(lambda path: quote(os.fsencode(str(path))), when_used="json"),
]


def stamp(path: AnyPath) -> int | str:
    """Return a value that changes whenever the file is written."""
    return path.etag() if isinstance(path, ObjectPath) else path.stat().st_mtime_ns


def open_arrow(path: AnyPath) -> Any:
    """Open an Arrow file that any thread can read at any offset."""
    import pyarrow as pa

    return path.open_ranges() if isinstance(path, ObjectPath) else pa.OSFile(os.fsencode(path))


def children(folder: AnyPath) -> list[AnyPath]:
    """Return a folder's entries, or an empty list if it does not exist."""
    with suppress(FileNotFoundError):
        return list(folder.iterdir())
    return []


def remove_tree(folder: AnyPath) -> None:
    with suppress(FileNotFoundError):
        folder.remove_tree() if isinstance(folder, ObjectPath) else shutil.rmtree(folder)


def glob_paths(pattern: AnyPath) -> Iterable[AnyPath]:
    """Return the paths that match a glob pattern, in which `**` spans folders."""
    if isinstance(pattern, Path):
        return map(Path, glob.glob(str(pattern), recursive=True))  # noqa: PTH207
    start = pattern
    while glob.has_magic(str(start)) and start != start.parent:
        start = start.parent
    return _matching_below(start, pattern.parts[len(start.parts) :])


def _matching_below(path: AnyPath, parts: tuple[str, ...]) -> Iterator[AnyPath]:
    if not parts:
        yield path
    elif path.is_dir():
        if parts[0] == "**":
            yield from _matching_below(path, parts[1:])
        for child in path.iterdir():
            is_hidden = child.name.startswith(".") and not parts[0].startswith(".")
            if fnmatchcase(child.name, parts[0]) and not is_hidden:
                yield from _matching_below(child, parts if parts[0] == "**" else parts[1:])


def fetch_each(place: AnyPath, fetch: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Work like `map`, but concurrently if `place` is in object storage, where calls are slow."""
    if isinstance(place, Path):
        yield from map(fetch, items)
        return
    remaining = iter(items)
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
        while some := list(islice(remaining, 4 * _REQUESTS_AT_ONCE)):
            yield from threads.map(fetch, some)
