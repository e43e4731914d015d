"""One writer at a time for each output, be it a folder or a file.

On a disk that is a lock, which goes with a killed process. Object storage has none, so a writer
also notes what stood there when it began, and gives way if that has changed by its end.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from gramshard.runtime.errors import GramshardError
from gramshard.storage.files import atomic_file, remove_unfinished
from gramshard.storage.paths import AnyPath, as_path, stamp

Version = int | str | None  # None while there is no file


def version_of(file: AnyPath) -> Version:
    fresh = as_path(str(file))  # an object's path keeps what it learnt
    return stamp(fresh) if fresh.is_file() else None


def check_unchanged(file: AnyPath, version: Version) -> None:
    if version_of(file) != version:
        raise GramshardError(
            f"Another command wrote {file} while this one ran, and its result stands. "
            "Give -o another name, or run this one again with --overwrite."
        )


@contextmanager
def locked_folder(folder: AnyPath) -> Iterator[None]:
    """One that is made for this, and stays empty, is removed."""
    with ExitStack() as stack:
        if isinstance(folder, Path):
            is_new = not folder.exists()
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(_locked(folder, os.O_RDONLY, folder))
            if is_new:
                stack.callback(_remove_if_empty, folder)
        yield


@contextmanager
def guarded_file(file: AnyPath, replaces: Version) -> Iterator[BinaryIO]:
    """As `atomic_file`. It also removes what a killed writer of this file left."""
    with ExitStack() as stack:
        if isinstance(file, Path):
            file.parent.mkdir(parents=True, exist_ok=True)
            lock = file.with_name(f".{file.name}.lock")
            stack.enter_context(_locked(lock, os.O_RDWR | os.O_CREAT, file))
            stack.callback(lock.unlink, missing_ok=True)
            remove_unfinished(file.parent, file.name)
        sink = stack.enter_context(atomic_file(file, durable=True))
        yield sink
        check_unchanged(file, replaces)


@contextmanager
def _locked(path: Path, flags: int, output: Path) -> Iterator[None]:
    busy = GramshardError(f"A command that writes {output} is already running. Wait for it.")
    descriptor = os.open(path, flags, 0o666)
    try:
        with suppress(OSError):  # not every shared file system has locks
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise busy from error
        # The last holder may have removed it since it was opened here.
        if not (path.exists() and os.path.samestat(os.fstat(descriptor), path.stat())):
            raise busy
        yield
    finally:
        os.close(descriptor)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
