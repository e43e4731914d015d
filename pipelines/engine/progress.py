"""Progress bars for a job on a cluster, driven by the markers that its tasks write."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gramshard.pipelines.engine.job import Job
from gramshard.pipelines.engine.markers import finished_tasks
from gramshard.pipelines.engine.tasks import stages_of, task_sizes
from gramshard.runtime.errors import StorageError
from gramshard.runtime.progress import Progress

_POLL_SECONDS = 2.0


@contextmanager
def watching_cluster(job: Job, progress: Progress) -> Iterator[None]:
    """Poll the job's markers in a background thread, and advance the progress bars."""
    ended = threading.Event()
    watcher = threading.Thread(target=_watch, args=(job, progress, ended), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
    watcher.join()


def _watch(job: Job, progress: Progress, ended: threading.Event) -> None:
    with suppress(OSError, StorageError, ValueError):  # the job itself reports these
        for stage in stages_of(job):
            while (sizes := task_sizes(job, stage)) is None:
                if ended.is_set():
                    return
                ended.wait(_POLL_SECONDS)
            if sizes:
                progress.start(stage.name, sum(sizes), stage.unit)
            shown: set[int] = set()
            while len(shown) < len(sizes):
                is_last_poll = ended.is_set()
                new = {*finished_tasks(job, stage.slug)} - shown
                progress.advance(sum(sizes[task] for task in new))
                shown |= new
                if is_last_poll:
                    break
                ended.wait(_POLL_SECONDS if len(shown) < len(sizes) else 0)
