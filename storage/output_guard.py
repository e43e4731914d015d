"""Allowing one writer at a time for each output folder or file.

On disk this is a lock, which is released if its process is killed. Object storage has no locks, so
a writer also records the output's version when it starts, and fails if that has changed by its end.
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
    """Return a value that changes whenever the file is written, or None if it does not exist."""
    fresh = as_path(str(file))  # an `ObjectPath` caches its metadata
    return stamp(fresh) if fresh.is_file() else None


def check_unchanged(file: AnyPath, version: Version) -> None:
    if version_of(file) != version:
        raise GramshardError(
            f"Another command wrote {file} while this one ran, and that result was kept. "
            "Give -o another name, or run this one again with --overwrite."
        )


@contextmanager
def locked_folder(folder: AnyPath) -> Iterator[None]:
    """Lock a local folder. If it had to be created and stays empty, remove it afterwards."""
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
    """Write a file atomically under a lock, unless its version is no longer `replaces`.

    Temporary files that a killed writer of this file left are removed first.
    """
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
