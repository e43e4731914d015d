"""A build's work folder: held by one build at a time, kept if that is interrupted, else removed."""

import errno
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from gramshard.pipelines.engine.job import Job, WorkFileError
from gramshard.pipelines.engine.markers import DONE_FOLDER
from gramshard.runtime.errors import GramshardError, RetryableError, StorageError
from gramshard.storage.files import checksum
from gramshard.storage.paths import AnyPath, children, remove_tree

VERSIONS_FILE = "versions.json"


def work_folder_of(output: AnyPath, parent: AnyPath, key: str) -> AnyPath:
    """Outputs of one name may share a `--work-dir`, so the whole path is part of the name."""
    return parent / f".{output.name}-{checksum(os.fsencode(str(output)))[:8]}.work-{key}"


@contextmanager
def using_work_folder(job: Job, first_files: Mapping[str, bytes]) -> Iterator[None]:
    with job.output.locked():
        start_work(job, first_files)
        try:
            yield
        except RetryableError:
            raise
        except GramshardError:  # the same command would only fail again
            _discard(job, job.work)
            raise
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise RetryableError(
                f"The disk is full, at {error.filename or job.work}. Finished work is kept: free "
                "some room and run the same command, or pass another --work-dir."
            ) from error
        _tidy(job)


def tidy_after_earlier_job(job: Job) -> None:
    """It may have been killed between its commit and its tidying."""
    with suppress(GramshardError, OSError):
        if job.work.exists():
            with job.output.locked():
                _tidy(job)


def start_work(job: Job, first_files: Mapping[str, bytes]) -> None:
    versions = json.dumps(job.versions).encode()
    try:
        # Other versions may lay work files out differently, or write other bytes.
        if _earlier_versions(job) != versions:
            remove_tree(job.work)
        for name, data in {VERSIONS_FILE: versions, **first_files}.items():
            job.save_bytes(name, data)
    except (OSError, StorageError) as error:
        raise RetryableError(
            f"Work files cannot go in {job.work.parent}. Pass another --work-dir. ({error})"
        ) from error


def _earlier_versions(job: Job) -> bytes | None:
    with suppress(WorkFileError):
        return job.load_bytes(VERSIONS_FILE)
    return None


def _tidy(job: Job) -> None:
    """Also removes what interrupted builds of this output left, with other inputs or settings.

    Only the lock shows that those are not still running, so in object storage it stays.
    """
    _discard(job, job.work)
    if isinstance(job.output.root, Path):
        stem = re.escape(job.work.name.removesuffix(job.key))
        for folder in children(job.work.parent) if isinstance(job.work, Path) else ():
            if re.fullmatch(rf"{stem}[0-9a-f]{{16}}", folder.name):
                _discard(job, folder)
        job.tidy_output()


def _discard(job: Job, work: AnyPath) -> None:
    remove_tree(work / DONE_FOLDER)  # first, so that no marker outlives the files that it lists
    # Without a lock, the files under another key may be about to be committed.
    if isinstance(job.output.root, Path):
        job.discard_output(work.name.rpartition("-")[2])
    remove_tree(work)
