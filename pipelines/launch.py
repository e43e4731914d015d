"""`build`: run the pipeline for a job, unless its output is up to date."""

import logging
import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gramshard.pipelines.job import Job
from gramshard.pipelines.planning import PLAN_FILE, load_plan
from gramshard.pipelines.preparing import plan_job
from gramshard.pipelines.tokenizing import part_summary_file
from gramshard.pipelines.work_folder import using_work_folder
from gramshard.pipelines.workers import local_workers
from gramshard.runtime.processes import usable_cores
from gramshard.runtime.progress import Progress
from gramshard.schemas.files import StrPath
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.output import needs_writing
from gramshard.schemas.settings import (
    require_at_least,
)

Files = StrPath | Sequence[StrPath]

_INPUT_BYTES_PER_WORKER = 2**19  # below this, starting one more costs more than it saves


@dataclass(frozen=True)
class BuildSummary:
    parts: int
    parts_reused: int  # tokenized by an earlier, interrupted run
    seconds: float
    up_to_date: bool  # the output already held this dataset, and nothing was done


def build(
    train: Files,
    output: StrPath,
    *,
    valid: Files = (),
    test: Files = (),
    label_names: StrPath | None = None,
    workers: int | None = None,
    work_dir: StrPath | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **settings: Any,
) -> BuildSummary:
    """Build a dataset in `output`. `settings` are fields of `ReadSettings` and `BuildSettings`."""
    started = time.monotonic()
    require_at_least("--workers", workers, 1)
    files = {"train": _paths(train), "valid": _paths(valid), "test": _paths(test)}
    job = plan_job(files, Path(output), label_names, work_dir, settings)
    if not needs_writing(Path(output), Manifest, job.key, overwrite):
        return BuildSummary(0, 0, time.monotonic() - started, up_to_date=True)
    reused = _finished_parts(job)
    useful = math.ceil(sum(source.bytes for source in job.inputs) / _INPUT_BYTES_PER_WORKER)
    with using_work_folder(job.work):
        _run(job, workers or min(usable_cores(), useful), progress)
        parts = len(load_plan(job).parts)
    return BuildSummary(parts, reused, time.monotonic() - started, up_to_date=False)


def _paths(files: Files) -> list[Path]:
    return [Path(files)] if isinstance(files, str | os.PathLike) else list(map(Path, files or ()))


def _finished_parts(job: Job) -> int:
    parts = len(load_plan(job).parts) if job.has(PLAN_FILE) else 0
    return sum(job.has(part_summary_file(part)) for part in range(parts))


def _run(job: Job, workers: int, show_progress: bool) -> None:
    with Progress(show_progress) as progress, local_workers(job, workers, progress), _quiet_beam():
        from gramshard.pipelines.graph import run_pipeline  # the workers never import Beam

        run_pipeline(job, workers)


@contextmanager
def _quiet_beam() -> Iterator[None]:
    """Beam logs to stderr, and sets up logging for the whole program, unless a handler exists."""
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
