"""Where a stream stands, as seen by the process that owns it and by its DataLoader workers."""

from typing import NamedTuple

import torch
from torch.utils.data import get_worker_info

from gramshard.schemas.errors import GramshardError

_MAX_WORKERS = 1024
_EPOCH, _RESUME_EPOCH, _RESUME_STEP, _RUN_BY_WORKERS, _FIELDS = range(5)


class Point(NamedTuple):
    epoch: int
    step: int


class Position:
    """A restored point serves the next pass over its epoch. Any other pass starts at step 0."""

    def __init__(self, steps: int) -> None:
        self._steps = steps
        # In shared memory, so that `set_epoch` reaches persistent workers. After the fields comes
        # a slot for each reader, which it fills with the number of readers when it starts a pass.
        self._shared = torch.zeros(_FIELDS + _MAX_WORKERS, dtype=torch.int64).share_memory_()
        self._worker_resume: Point | None = None
        self.next = Point(0, 0)  # of this process's own batches

    @property
    def epoch(self) -> int:
        return int(self._shared[_EPOCH])

    def set_epoch(self, epoch: int) -> None:
        self._shared[_EPOCH], self._shared[_RUN_BY_WORKERS] = epoch, False
        self.next = Point(epoch, self._first_step(reader=0, readers=1))

    def restore(self, point: Point) -> None:
        # StatefulDataLoader restores late, after the caller may have moved on to the next epoch.
        passed = point.step >= self._steps and self.epoch == point.epoch + 1
        if get_worker_info():  # it restores each worker by itself
            self._worker_resume = None if passed else point
            return
        self._shared[_RESUME_EPOCH], self._shared[_RESUME_STEP] = point
        self._shared[_FIELDS:] = 0
        self.set_epoch(self.epoch if passed else point.epoch)

    def begin_pass(self) -> tuple[int, range]:
        """The epoch, and the steps of it that this process yields."""
        worker = get_worker_info()
        reader, readers = (worker.id, worker.num_workers) if worker else (0, 1)
        fresh = Point(self.epoch, self._first_step(reader, readers) + reader)
        self.next, self._worker_resume = self._worker_resume or fresh, None
        self._shared[_FIELDS + reader] = readers
        self._shared[_RUN_BY_WORKERS] = worker is not None
        return self.next.epoch, range(self.next.step, self._steps, readers)

    def current(self) -> Point:
        if self._shared[_RUN_BY_WORKERS] and not get_worker_info():
            raise GramshardError(
                "DataLoader workers read this stream, and they run ahead of you. "
                "Save batch.state instead, or use torchdata's StatefulDataLoader."
            )
        return self.next

    def _first_step(self, reader: int, readers: int) -> int:
        started = self._shared[_FIELDS:]
        used = started[reader] or ((started != 0) & (started != readers)).any()
        resumes = self._shared[_RESUME_EPOCH] == self._shared[_EPOCH] and not used
        return int(self._shared[_RESUME_STEP]) if resumes else 0
