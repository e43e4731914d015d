"""Checks that there is enough disk space for a build, before it starts."""

import shutil
from pathlib import Path

from rich.filesize import decimal

from gramshard.pipelines.job import BuildJob
from gramshard.runtime.errors import GramshardError
from gramshard.storage.paths import AnyPath

# Bytes needed per byte of text and per n-gram length. They are a little under the measurements in
# docs/performance.md, since a build that fills the disk can resume.
_WORK_BYTES, _SHARD_BYTES = 1.75, 0.75


def check_disk_space(job: BuildJob, text_bytes: float) -> None:
    """Raise an error if the work files or the shards are not expected to fit.

    The two are checked separately even on one disk, because the work files shrink before the shards
    are written.
    """
    is_truncated = job.settings.max_length is not None  # then only the copy of the text is certain
    size = 0 if is_truncated else text_bytes * job.settings.ngrams
    work_bytes = max(_WORK_BYTES * size, text_bytes)
    _check(job.work, work_bytes, [job.work, job.data], "work files", "--work-dir")
    _check(job.output.root, _SHARD_BYTES * size, [job.data], "shards", "-o")


def _check(folder: AnyPath, needed: float, ours: list[AnyPath], what: str, flag: str) -> None:
    if not isinstance(folder, Path):
        return
    disk = next(path for path in (folder, *folder.parents) if path.exists())
    free = shutil.disk_usage(disk).free
    if free < needed and free < (needed := needed - sum(map(_bytes_in, ours))):
        raise GramshardError(
            f"There is too little space for the {what}: they need about {decimal(int(needed))}, "
            f"and {disk} has {decimal(free)} free. Free some disk space, or pass another {flag}."
        )


def _bytes_in(folder: AnyPath) -> int:
    """Return the size of what an interrupted build has already written to a local folder."""
    files = folder.rglob("*") if isinstance(folder, Path) else ()
    return sum(file.stat().st_size for file in files)
