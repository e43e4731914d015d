"""Markers record which task wrote each work file, so that losing a file repeats only that task.

A finished task writes a marker under `done/`, which lists the files that it wrote.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from gramshard.pipelines.engine.job import Job, WorkFileError, recording_writes
from gramshard.storage.files import Struct
from gramshard.storage.paths import children, fetch_each

DONE_FOLDER = "done"


class Marker(Struct):
    """The record of a finished task."""

    files: list[str]
    sizes: list[float] | None = None  # the sizes of a stage's tasks, if this markers its opening


class TaskId(NamedTuple):
    """Identifies a task, or the opening of a stage if `task` is None."""

    stage: str
    task: int | None

    @property
    def marker(self) -> str:
        folder = f"{DONE_FOLDER}/{self.stage}"
        return f"{folder}.json" if self.task is None else f"{folder}/{self.task}"


def run_and_mark(job: Job, step: TaskId, work: Callable[[], list[float] | None]) -> Marker:
    """Call `work`, then save and return a marker that lists the files it wrote."""
    with recording_writes() as files:
        sizes = work()
    job.save(step.marker, marker := Marker(files=files, sizes=sizes))
    return marker


def read_marker(job: Job, step: TaskId) -> Marker | None:
    """Return the step's marker, or None if it is missing or damaged."""
    with suppress(WorkFileError):
        return job.load(step.marker, Marker)
    return None


def finished_tasks(job: Job, stage: str) -> list[int]:
    markers = children(job.work / DONE_FOLDER / stage)
    return [int(marker.name) for marker in markers if marker.name.isdecimal()]


def writer_of(job: Job, name: str, stages: list[str]) -> TaskId | None:
    """Return the task that wrote the work file `name`, or None if no marker lists it.

    Damaged markers are removed along the way, so that the next run repeats their tasks.
    """
    if (job.work, name) not in _writers:
        for stage in stages:
            steps = [TaskId(stage, task) for task in [None, *finished_tasks(job, stage)]]
            markers = fetch_each(job.work, partial(read_marker, job), steps)
            for step, marker in zip(steps, markers, strict=True):
                if marker is None:
                    (job.work / step.marker).unlink(missing_ok=True)
                else:
                    _writers.update({(job.work, file): step for file in marker.files})
    return _writers.get((job.work, name))


_writers: dict[tuple[object, str], TaskId] = {}  # cached: one recovery may look up many files
