"""A job's work folder: one job uses it at a time, and it is kept only if that job can resume."""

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
from gramshard.storage.output_guard import locked_folder
from gramshard.storage.paths import AnyPath, children, remove_tree

VERSIONS_FILE = "versions.json"


def work_folder_of(output: AnyPath, parent: AnyPath, key: str) -> AnyPath:
    """Return the path of the work folder for this output and key.

    Two outputs with the same name may share a `--work-dir`, so the folder's name includes a hash of
    the output's whole path.
    """
    return parent / f".{output.name}-{checksum(os.fsencode(str(output)))[:8]}.work-{key}"


@contextmanager
def using_work_folder(job: Job, first_files: Mapping[str, bytes]) -> Iterator[None]:
    """Lock the output and set up the work folder, then clean up unless the job can resume."""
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
                "some disk space and run the same command, or pass another --work-dir."
            ) from error
        _tidy(job)


def tidy_after_earlier_job(job: Job) -> None:
    """Clean up after a job that was killed between its commit and its own clean-up."""
    with suppress(GramshardError, OSError):
        if job.work.exists():
            with job.output.locked():
                _tidy(job)


def end_work(job: Job, has_failed: bool) -> None:
    """Clean up after a job that ran without the output's lock. It is safe to repeat."""
    _discard(job, job.work)
    if not has_failed:
        with suppress(GramshardError), locked_folder(job.output.root):
            _tidy(job)


def start_work(job: Job, first_files: Mapping[str, bytes]) -> None:
    """Write the job's first work files, after discarding any work from other library versions."""
    versions, earlier = json.dumps(job.versions).encode(), None
    try:
        with suppress(WorkFileError):
            earlier = job.load_bytes(VERSIONS_FILE)
        # Other versions may lay work files out differently, or write other bytes.
        if earlier != versions:
            remove_tree(job.work)
        for name, data in {VERSIONS_FILE: versions, **first_files}.items():
            job.save_bytes(name, data)
    except (OSError, StorageError) as error:
        raise RetryableError(
            f"Work files cannot go in {job.work.parent}. Pass another --work-dir. ({error})"
        ) from error


def _tidy(job: Job) -> None:
    """Remove the work folder, and those of interrupted jobs with other inputs or settings.

    Only the output's lock proves that those jobs are no longer running. Object storage has no lock,
    so their files stay there.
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
