"""Where a job's tasks run: in the caller, in local worker processes, or in a cluster's workers."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, ExitStack, suppress
from contextvars import copy_context
from typing import Any, TypeVar

from gramshard.pipelines.engine import tasks
from gramshard.pipelines.engine.job import Job, leave_stage
from gramshard.pipelines.engine.stages import Stage
from gramshard.runtime.errors import GramshardError, RetryableError, UserCodeError
from gramshard.runtime.processes import ProcessPool, process_pool
from gramshard.runtime.progress import Progress
from gramshard.storage.files import as_unicode
from gramshard.storage.paths import AnyPath

T = TypeVar("T")

FAILURE_FILE = "failure"


# A stage may hold closures, which cannot be pickled, so only its name is sent to a worker.
def _open_stage(job: Job, name: str) -> list[float]:
    return tasks.open_stage(job, tasks.stages_by_name(job)[name])


def _run_task(job: Job, name: str, task: int) -> None:
    tasks.run_task(job, tasks.stages_by_name(job)[name], task)


class Workers:
    """Runs each step in the process that Beam gave it to."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def open_stage(self, stage: Stage) -> int:
        """Open the stage and return its number of tasks."""
        return len(self._run(_open_stage, stage.name) or ())

    def run_task(self, stage: Stage, task: int) -> None:
        self._run(_run_task, stage.name, task)

    def finish(self) -> None:
        self._run(tasks.finish)

    def _run(self, step: Callable[..., T], *arguments: Any) -> T | None:
        """Run a step, and record a permanent error in a work file."""
        try:
            return step(self._job, *arguments)
        except GramshardError as error:
            if not isinstance(error, RetryableError):
                record_failure(self._job, error)
            raise


class DrainingWorkers(Workers):
    """Skips every step after a permanent error, so that a later step can clean up and raise it.

    This is for a job inside another program's pipeline, where no driver cleans up after it.
    """

    def _run(self, step: Callable[..., T], *arguments: Any) -> T | None:
        try:
            return None if self._job.has(FAILURE_FILE) else super()._run(step, *arguments)
        except RetryableError:
            raise
        except GramshardError:
            return None


def record_failure(job: Job, error: GramshardError) -> None:
    """Save a permanent error. Most runners pass an error on only as text, which loses its type."""
    job.save_bytes(FAILURE_FILE, as_unicode(str(error)).encode())


def recorded_failure(job: Job) -> GramshardError | None:
    """Return the permanent error of one of the job's steps, or None if there was none."""
    with suppress(RetryableError):
        message = job.load_bytes(FAILURE_FILE).decode()
        has_traceback = "\nTraceback (most recent call last):\n" in message
        return (UserCodeError if has_traceback else GramshardError)(message)
    return None


class _PooledWorkers(Workers):
    """Runs each step in a process pool.

    Beam hands over a stage's tasks without waiting for them, and the next step waits instead. One
    Beam thread thus keeps any number of workers busy, and changes stages while they work.
    """

    def __init__(self, job: Job, pool: ProcessPool, progress: Progress) -> None:
        super().__init__(job)
        self._pool, self._progress = pool, progress
        self._sizes: list[float] = []
        self._running: dict[Future[None], float] = {}  # with each task's size
        self.failure: BaseException | None = None

    def open_stage(self, stage: Stage) -> int:
        self._sizes = self._run(_open_stage, stage.name) or []
        if self._sizes:
            self._progress.start(stage.name, sum(self._sizes), stage.unit)
        return len(self._sizes)

    def run_task(self, stage: Stage, task: int) -> None:
        with suppress(RuntimeError):  # the pool has been killed, as by Ctrl-C
            future = self._pool.submit(_run_task, self._job, stage.name, task)
            self._running[future] = self._sizes[task]

    def _run(self, step: Callable[..., T], *arguments: Any) -> T | None:
        """Wait for the running tasks, and then run a single step in the pool.

        Once anything has failed, it returns None, so that the pipeline drains. Beam would reword
        and log an error that was raised into it.
        """
        if self.failure:
            return None
        try:
            for future in as_completed(self._running):
                future.result()
                self._progress.advance(self._running.pop(future))
            return self._pool.submit(step, self._job, *arguments).result()
        except Exception as error:
            self.failure = self.failure or error
            self._pool.kill()
            return None


# Beam pickles a transform's arguments. A pool cannot be pickled, so it is looked up by work folder.
_pools: dict[AnyPath, _PooledWorkers] = {}


def has_pool(job: Job) -> bool:
    return job.work in _pools


def workers_of(job: Job) -> Workers:
    """Return the job's local pool if it has one, or else workers that run in this process."""
    return _pools.get(job.work) or Workers(job)


def run_without_beam(job: Job, progress: Progress, in_this_process: bool) -> None:
    """Run the job's tasks one by one, here or in one worker. They write the same files."""
    with ExitStack() as stack:
        stack.callback(leave_stage)
        pool = None if in_this_process else stack.enter_context(_pool_for(job, 1))

        def run(step: Callable[..., T], *arguments: Any) -> T:
            return pool.submit(step, job, *arguments).result() if pool else step(job, *arguments)

        for stage in tasks.stages_of(job):
            if sizes := run(_open_stage, stage.name):
                progress.start(stage.name, sum(sizes), stage.unit)
            for task, size in enumerate(sizes):
                run(_run_task, stage.name, task)
                progress.advance(size)
        run(tasks.finish)


def run_with_pool(job: Job, count: int, progress: Progress, run_beam: Callable[[], None]) -> None:
    """Run the pipeline with its steps in `count` processes, and re-raise the first error unchanged.

    Beam gets a thread of its own, as it would turn a Ctrl-C into a traceback.
    """
    with ThreadPoolExecutor(1, "gramshard-beam") as beam, _pool_for(job, count) as pool:
        workers = _pools[job.work] = _PooledWorkers(job, pool, progress)
        running = beam.submit(copy_context().run, run_beam)
        # Beam may outlive a second Ctrl-C, and must still find the failure.
        running.add_done_callback(lambda _: _pools.pop(job.work, None))
        try:
            running.result()
        except KeyboardInterrupt as error:
            workers.failure = error  # so that the pipeline drains
            raise
        if workers.failure:
            raise workers.failure


def _pool_for(job: Job, workers: int) -> AbstractContextManager[ProcessPool]:
    return process_pool(workers, job.blocked_imports, job.preloads())
