"""Which task wrote each work file, so that a lost one costs that task and no other.

A finished task leaves a mark under `done/`, which lists the files that it wrote.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from gramshard.pipelines.engine.job import Job, WorkFileError, recording_writes
from gramshard.runtime.errors import GramshardError, RetryableError
from gramshard.storage.files import Struct, checksum
from gramshard.storage.paths import children

DONE_FOLDER = "done"


class Marker(Struct):
    files: list[str]
    sizes: list[float] | None = None  # of a stage's tasks, from the step that opens it


class TaskId(NamedTuple):
    """A task, or the opening of a stage."""

    stage: str
    task: int | None

    @property
    def marker(self) -> str:
        folder = f"{DONE_FOLDER}/{self.stage}"
        return f"{folder}.json" if self.task is None else f"{folder}/{self.task}"


def run_and_mark(job: Job, step: TaskId, work: Callable[[], list[float] | None]) -> Marker:
    with recording_writes() as files:
        sizes = work()
    job.save(step.marker, mark := Marker(files=files, sizes=sizes))
    return mark


def read_marker(job: Job, step: TaskId) -> Marker | None:
    """A damaged one counts for none."""
    with suppress(WorkFileError):
        return job.load(step.marker, Marker)
    return None


def finished_tasks(job: Job, stage: str) -> list[int]:
    marks = children(job.work / DONE_FOLDER / stage)
    return [int(mark.name) for mark in marks if mark.name.isdecimal()]


def writer_of(job: Job, name: str, stages: list[str]) -> TaskId | None:
    """Marks that are found damaged are removed, so that the next run repeats their tasks."""
    if (job.work, name) not in _writers:
        for stage in stages:
            for step in (TaskId(stage, task) for task in [None, *finished_tasks(job, stage)]):
                if (mark := read_marker(job, step)) is None:
                    (job.work / step.marker).unlink(missing_ok=True)
                _writers.update({(job.work, file): step for file in mark.files} if mark else {})
    return _writers.get((job.work, name))


_writers: dict[tuple[object, str], TaskId] = {}  # a lost file may take many others to make again


def unrecovered(job: Job, error: WorkFileError) -> GramshardError:
    """The next run writes the first files anew and repeats unmarked tasks, which may mend it."""
    note = f"lost/{checksum(error.name.encode())}"
    if job.has(note):
        return GramshardError(f"{error} Run the command again, to start afresh.")
    job.save_bytes(note, b"")
    return RetryableError(f"{error} Finished work is kept, and the same command continues.")
