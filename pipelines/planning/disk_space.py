"""Whether the disks have room for a build, judged before it starts."""

import shutil
from pathlib import Path

from rich.filesize import decimal

from gramshard.pipelines.job import BuildJob
from gramshard.runtime.errors import GramshardError
from gramshard.storage.paths import AnyPath

# Bytes for each byte of text and each length of n-gram. They are a little under those measured in
# docs/performance.md, since a build that meets a full disk can continue.
_WORK_BYTES, _SHARD_BYTES = 1.75, 0.75


def check_disk_space(job: BuildJob, text_bytes: float) -> None:
    """On one disk the two peaks do not add up: work files shrink before shards are written."""
    is_cut = job.settings.max_length is not None  # then only the copy of the text is certain
    size = 0 if is_cut else text_bytes * job.settings.ngrams
    _check(
        job.work,
        max(_WORK_BYTES * size, text_bytes),
        [job.work, job.data],
        "work files",
        "--work-dir",
    )
    _check(job.output.root, _SHARD_BYTES * size, [job.data], "shards", "-o")


def _check(folder: AnyPath, needed: float, ours: list[AnyPath], what: str, flag: str) -> None:
    if not isinstance(folder, Path):
        return
    disk = next(path for path in (folder, *folder.parents) if path.exists())
    free = shutil.disk_usage(disk).free
    if free < needed and free < (needed := needed - sum(map(_bytes_in, ours))):
        raise GramshardError(
            f"There is too little room for the {what}: they need about {decimal(int(needed))}, and "
            f"{disk} has {decimal(free)} free. Free some disk space, or pass another {flag}."
        )


def _bytes_in(folder: AnyPath) -> int:
    """What an interrupted build has written already."""
    files = folder.rglob("*") if isinstance(folder, Path) else ()
    return sum(file.stat().st_size for file in files)
