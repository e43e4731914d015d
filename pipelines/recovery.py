"""Which task wrote each work file, so that a lost one costs that task and no other.

A finished task leaves a mark under `done/`, which lists the files that it wrote.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from gramshard.pipelines.job import Job, WorkFileError, noting_writes
from gramshard.schemas.errors import GramshardError, PassingError
from gramshard.schemas.files import Record, checksum
from gramshard.schemas.paths import children

DONE_FOLDER = "done"


class Mark(Record):
    files: list[str]
    sizes: list[float] | None = None  # of a stage's tasks, from the step that opens it


class Step(NamedTuple):
    """A task, or the opening of a stage."""

    stage: str
    task: int | None

    @property
    def mark(self) -> str:
        folder = f"{DONE_FOLDER}/{self.stage}"
        return f"{folder}.json" if self.task is None else f"{folder}/{self.task}"


def run_marked(job: Job, step: Step, work: Callable[[], list[float] | None]) -> Mark:
    with noting_writes() as files:
        sizes = work()
    job.save(step.mark, mark := Mark(files=files, sizes=sizes))
    return mark


def read_mark(job: Job, step: Step) -> Mark | None:
    """A damaged one counts for none."""
    with suppress(WorkFileError):
        return job.load(step.mark, Mark)
    return None


def finished_tasks(job: Job, stage: str) -> list[int]:
    marks = children(job.work / DONE_FOLDER / stage)
    return [int(mark.name) for mark in marks if mark.name.isdecimal()]


def writer_of(job: Job, name: str, stages: list[str]) -> Step | None:
    """Marks that are found damaged are removed, so that the next run repeats their tasks."""
    if (job.work, name) not in _writers:
        for stage in stages:
            for step in (Step(stage, task) for task in [None, *finished_tasks(job, stage)]):
                if (mark := read_mark(job, step)) is None:
                    (job.work / step.mark).unlink(missing_ok=True)
                _writers.update({(job.work, file): step for file in mark.files} if mark else {})
    return _writers.get((job.work, name))


_writers: dict[tuple[object, str], Step] = {}  # a lost file may take many others to make again


def unrecovered(job: Job, error: WorkFileError) -> GramshardError:
    """The next run writes the first files anew and repeats unmarked tasks, which may mend it."""
    note = f"lost/{checksum(error.name.encode())}"
    if job.has(note):
        return GramshardError(f"{error} Run the command again, to start afresh.")
    job.save_bytes(note, b"")
    return PassingError(f"{error} Finished work is kept, and the same command continues.")
