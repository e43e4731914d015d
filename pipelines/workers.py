"""The processes that run a build's steps. Beam's threads hand them tasks and wait."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from gramshard.pipelines.job import Job
from gramshard.runtime.processes import ProcessPool, process_pool
from gramshard.runtime.progress import Progress
from gramshard.text.spacy_rules import installed_rules

T = TypeVar("T")


class Task(NamedTuple):
    number: int
    size: float
    step_size: float  # of all the step's tasks together


@dataclass
class _LocalWorkers:
    pool: ProcessPool
    progress: Progress
    failure: BaseException | None = None
    title: str = ""
    lock: threading.Lock = field(default_factory=threading.Lock)

    def run(self, step: Callable[..., T], *arguments: Any) -> T | None:
        """None once any step has failed, which lets the pipeline run dry.

        An error raised into Beam would be reworded and logged, while its other threads went on.
        """
        try:
            return None if self.failure else self.pool.submit(step, *arguments).result()
        except Exception as error:
            with self.lock:
                self.failure = self.failure or error
                self.pool.shutdown(kill_workers=True)
            return None

    def announce(self, title: str, total: float, unit: str) -> None:
        with self.lock:
            if title != self.title:
                self.title = title
                self.progress.start(title, total, unit)


# Beam copies a transform's arguments, so what cannot be copied is found by the job's work folder.
_local_workers: dict[Path, _LocalWorkers] = {}


@contextmanager
def local_workers(job: Job, count: int, progress: Progress) -> Iterator[None]:
    """Run the job's steps in `count` processes, and raise a step's first error as it was."""
    # spaCy imports torch if it can, which triples its start-up time and is of no use here.
    with process_pool(count, hidden_modules=["torch"]) as pool:
        workers = _local_workers[job.work] = _LocalWorkers(pool, progress)
        for _ in range(count):  # they start up while this process imports Beam
            pool.submit(installed_rules, job.settings.tokenizer)
        yield
        if workers.failure:
            raise workers.failure


def number_tasks(sizes: Sequence[float]) -> list[Task]:
    total = sum(sizes)
    return [Task(number, size, total) for number, size in enumerate(sizes)]


def run_task(task: Task, job: Job, step: Callable[[Job, int], None], title: str, unit: str) -> int:
    workers = _local_workers[job.work]
    workers.announce(title, task.step_size, unit)
    workers.run(step, job, task.number)
    workers.progress.advance(task.size)
    return task.number


def run_once(job: Job, step: Callable[[Job], list[int]]) -> list[Task]:
    return number_tasks(_local_workers[job.work].run(step, job) or [])
