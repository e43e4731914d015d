"""A build's work folder: held by one build at a time, kept if that is interrupted, else removed."""

import errno
import fcntl
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gramshard.pipelines.job import Job
from gramshard.pipelines.stages import DONE_FOLDER
from gramshard.schemas.errors import GramshardError, PassingError, StorageError
from gramshard.schemas.files import UNFINISHED, checksum, remove_unfinished
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.output import data_folder
from gramshard.schemas.paths import AnyPath, children, remove_tree

_VERSIONS_FILE = "versions.json"
_DATA_FILE = re.compile(
    r"(train|valid|test)-(b\d+-\d+\.(arrow|tar)|index\.arrow)"
    rf"|(tokenizer|statistics)\.json|vocab\.arrow|rejects\.jsonl|{UNFINISHED}"
)


def work_folder_of(output: AnyPath, parent: AnyPath, key: str) -> AnyPath:
    """Outputs of one name may share a `--work-dir`, so the whole path is part of the name."""
    return parent / f".{output.name}-{checksum(os.fsencode(str(output)))[:8]}.work-{key}"


@contextmanager
def using_work_folder(job: Job, first_files: Mapping[str, bytes]) -> Iterator[None]:
    with _locked(job):
        start_work(job, first_files)
        try:
            yield
        except PassingError:
            raise
        except GramshardError:  # the same command would only fail again
            _discard(job, job.work)
            raise
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise PassingError(
                f"The disk is full, at {error.filename or job.work}. Finished work is kept: free "
                "some room and run the same command, or pass another --work-dir."
            ) from error
        _tidy(job)


def tidy_after_earlier_build(job: Job) -> None:
    """It may have been killed between its commit and its tidying."""
    with suppress(GramshardError, OSError):
        if job.work.exists():
            with _locked(job):
                _tidy(job)


def start_work(job: Job, first_files: Mapping[str, bytes]) -> None:
    versions = json.dumps(job.versions).encode()
    try:
        # Other versions may lay work files out differently, or write other bytes.
        if not (job.has(_VERSIONS_FILE) and job.load_bytes(_VERSIONS_FILE) == versions):
            remove_tree(job.work)
        for name, data in {_VERSIONS_FILE: versions, **first_files}.items():
            job.save_bytes(name, data)
    except (OSError, StorageError) as error:
        raise PassingError(
            f"Work files cannot go in {job.work.parent}. Pass another --work-dir. ({error})"
        ) from error


def _tidy(job: Job) -> None:
    """Also removes what interrupted builds of this output left, with other inputs or settings.

    Only the lock shows that those are not still running, so in object storage it stays.
    """
    _discard(job, job.work)
    if isinstance(job.output, Path):
        stem = re.escape(job.work.name.removesuffix(job.key))
        for folder in children(job.work.parent) if isinstance(job.work, Path) else ():
            if re.fullmatch(rf"{stem}[0-9a-f]{{16}}", folder.name):
                _discard(job, folder)
        remove_unfinished(job.output)
        remove_unfinished(job.data)


def _discard(job: Job, work: AnyPath) -> None:
    remove_tree(work / DONE_FOLDER)  # first, so that no mark outlives the files that it stands for
    key = work.name.rpartition("-")[2]
    # Without a lock, the shards under another key may be about to be committed.
    if isinstance(job.output, Path) and _is_abandoned(job.output, key):
        data = data_folder(job.output, key)
        for path in children(data):
            if _DATA_FILE.fullmatch(path.name):
                path.unlink(missing_ok=True)
        with suppress(OSError):
            data.rmdir()
    remove_tree(work)


def _is_abandoned(output: Path, key: str) -> bool:
    with suppress(GramshardError):
        return not Manifest.stands_in(output) or Manifest.load(output).key != key
    return False


@contextmanager
def _locked(job: Job) -> Iterator[None]:
    """A killed build's lock goes with it. Object storage has none: see `write_manifest`."""
    if not isinstance(folder := job.output, Path):
        yield
        return
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
        _lock(descriptor, folder)
        if is_new:
            stack.callback(_remove_if_empty, folder)
        yield


def _lock(descriptor: int, output: Path) -> None:
    with suppress(OSError):  # not every shared file system has locks
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise GramshardError(
                f"A build into {output} is already running. Wait for it."
            ) from error


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
