"""A build's work folder: held by one build at a time, kept if that is interrupted, else removed."""

import fcntl
import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gramshard.runtime.processes import WorkerDiedError
from gramshard.schemas.errors import GramshardError
from gramshard.schemas.files import checksum


def work_folder_of(output: Path, parent: Path, key: str) -> Path:
    """Outputs of one name may share a `--work-dir`, so the whole path is part of the name."""
    return parent / f".{output.name}-{checksum(os.fsencode(output))[:8]}.work-{key}"


@contextmanager
def using_work_folder(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise GramshardError(
            f"Work files cannot go in {folder.parent}: {error.strerror}. Pass another --work-dir."
        ) from error
    with _held(folder):
        try:
            yield
        except WorkerDiedError:
            raise
        except GramshardError:  # the same command would only fail again
            shutil.rmtree(folder)
            raise
        shutil.rmtree(folder)
    # What interrupted builds of the same output left, with other inputs or settings.
    for abandoned in folder.parent.glob(f"{glob.escape(folder.name.rpartition('-')[0])}-*"):
        with suppress(GramshardError, FileNotFoundError), _held(abandoned):
            shutil.rmtree(abandoned)


@contextmanager
def _held(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # not every shared file system has locks
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise GramshardError("The same build is already running. Wait for it.") from error
        yield
    finally:
        os.close(descriptor)
