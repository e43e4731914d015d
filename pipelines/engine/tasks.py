"""Running tasks so that each is safe to repeat, and an interrupted job is cheap to resume."""

from collections.abc import Callable
from typing import TypeVar

import pyarrow as pa

from gramshard.pipelines.engine.job import Job, WorkFileError, enter_stage
from gramshard.pipelines.engine.markers import (
    Marker,
    TaskId,
    read_marker,
    run_and_mark,
    unrecovered,
    writer_of,
)
from gramshard.pipelines.engine.stages import Stage, Step, schedule
from gramshard.runtime.errors import RetryableError
from gramshard.runtime.versions import installed_version
from gramshard.storage.paths import remove_tree

T = TypeVar("T")


def stages_of(job: Job) -> list[Stage]:
    return schedule(job.workflow(job))


def open_stage(job: Job, stage: Stage) -> list[float]:
    """Call it when every task of the stage before is done. Returns the sizes of this one's."""
    if (sizes := task_sizes(job, stage)) is None:
        sizes = _run_marked(job, stage, None).sizes
    for folder in stage.obsolete:
        remove_tree(job.work / folder)
    return sizes or []


def run_task(job: Job, stage: Stage, task: int) -> None:
    mark = TaskId(stage.slug, task).marker
    if not (stage.is_done(job, task) if stage.is_done else job.has(mark)):
        _run_marked(job, stage, task)


def finish(job: Job) -> None:
    """Run the workflow's last step. It leaves no marker, so a rerun commits the output again."""
    commit = job.workflow(job)[-1]
    assert isinstance(commit, Step)
    _recovering(job, "Commit", lambda: commit.run(job))


def task_sizes(job: Job, stage: Stage) -> list[float] | None:
    """None until the stage has been opened."""
    mark = read_marker(job, TaskId(stage.slug, None))
    return mark.sizes if mark else None


def _run_marked(job: Job, stage: Stage, task: int | None) -> Marker:
    def work() -> list[float] | None:
        if task is not None:
            return stage.run(job, task)
        for step in stage.setup:
            step.run(job)
        return stage.list_tasks(job)

    return _recovering(job, stage.name, lambda: run_and_mark(job, TaskId(stage.slug, task), work))


def _recovering(job: Job, stage: str, work: Callable[[], T]) -> T:
    """Does `work`, after repeating the step that wrote any work file that it finds lost."""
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
                raise unrecovered(job, error) from error
            remade.add(error.name)
        except pa.ArrowException as error:
            raise RetryableError(f"{stage} failed: {error}. Finished work is kept.") from error
        _run_marked(job, stages[writer.stage], writer.task)


def _check_versions(job: Job) -> None:
    for name in job.versions:
        if (installed := installed_version(name)) != job.versions[name]:
            raise RetryableError(
                f"A worker has {name} {installed}, and the build was started with "
                f"{job.versions[name]}. Install the same versions everywhere."
            )
