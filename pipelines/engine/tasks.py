"""Runs tasks so that each is safe to repeat, and an interrupted job is cheap to resume."""

from collections.abc import Callable
from typing import TypeVar

import pyarrow as pa

from gramshard.pipelines.engine.job import Job, WorkFileError, enter_stage
from gramshard.pipelines.engine.markers import Marker, TaskId, read_marker, run_and_mark, writer_of
from gramshard.pipelines.engine.stages import Stage, Step, schedule
from gramshard.runtime.errors import GramshardError, RetryableError
from gramshard.runtime.versions import installed_version
from gramshard.storage.files import checksum
from gramshard.storage.paths import remove_tree

T = TypeVar("T")


def stages_of(job: Job) -> list[Stage]:
    return schedule(job.workflow(job))


def stages_by_name(job: Job) -> dict[str, Stage]:
    return {stage.name: stage for stage in stages_of(job)}


def open_stage(job: Job, stage: Stage) -> list[float]:
    """Run the stage's set-up steps, remove obsolete folders, and return its tasks' sizes.

    Call it only when every task of the previous stage has finished.
    """
    if (sizes := task_sizes(job, stage)) is None:
        sizes = _run_marked(job, stage, None).sizes
    for folder in stage.obsolete:
        remove_tree(job.work / folder)
    return sizes or []


def run_task(job: Job, stage: Stage, task: int) -> None:
    """Run a task, unless it has already finished."""
    marker = TaskId(stage.slug, task).marker
    if not (stage.is_done(job, task) if stage.is_done else job.has(marker)):
        _run_marked(job, stage, task)


def finish(job: Job) -> None:
    """Run the workflow's last step. It leaves no marker, so a rerun commits the output again."""
    commit = job.workflow(job)[-1]
    assert isinstance(commit, Step)
    _recovering(job, "Commit", lambda: commit.run(job))


def task_sizes(job: Job, stage: Stage) -> list[float] | None:
    """Return the sizes of the stage's tasks, or None if it has not been opened yet."""
    marker = read_marker(job, TaskId(stage.slug, None))
    return marker.sizes if marker else None


def _run_marked(job: Job, stage: Stage, task: int | None) -> Marker:
    def work() -> list[float] | None:
        if task is not None:
            return stage.run(job, task)
        for step in stage.setup:
            step.run(job)
        return stage.list_tasks(job)

    return _recovering(job, stage.name, lambda: run_and_mark(job, TaskId(stage.slug, task), work))


def _recovering(job: Job, stage: str, work: Callable[[], T]) -> T:
    """Call `work`. If it finds a work file lost, repeat the task that wrote it and try again."""
    _check_versions(job)
    remade = set()
    while True:
        enter_stage(job, stage)
        try:
            return work()
        except WorkFileError as error:
            stages = {each.slug: each for each in stages_of(job)}
            writer = writer_of(job, error.name, list(stages))
            if writer is None or error.name in remade:
                raise _unrecovered(job, error) from error
            remade.add(error.name)
        except pa.ArrowException as error:
            raise RetryableError(f"{stage} failed: {error}. Finished work is kept.") from error
        _run_marked(job, stages[writer.stage], writer.task)


def _check_versions(job: Job) -> None:
    for name in job.versions:
        if (installed := installed_version(name)) != job.versions[name]:
            raise RetryableError(
                f"A worker has {name} {installed}, and the job was started with "
                f"{job.versions[name]}. Install the same versions everywhere."
            )


def _unrecovered(job: Job, error: WorkFileError) -> GramshardError:
    """Return the error for a work file that could not be remade: retryable the first time only.

    The next run rewrites the first files and repeats unmarked tasks, which may repair the loss.
    """
    note = f"lost/{checksum(error.name.encode())}"
    if job.has(note):
        return GramshardError(f"{error} Run the command again, to start from the beginning.")
    job.save_bytes(note, b"")
    return RetryableError(f"{error} Finished work is kept, and the same command continues.")
