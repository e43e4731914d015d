"""A stream's position, shared between the process that owns it and its DataLoader workers."""

from typing import NamedTuple

import torch
from torch.utils.data import get_worker_info

from gramshard.runtime.errors import GramshardError
from gramshard.runtime.hashing import random_ints

_MAX_WORKERS = 1024
_EPOCH, _NEXT_EPOCH, _IS_SET_BY_USER, _RESUME_EPOCH, _RESUME_STEP, _RUN_BY_WORKERS = range(6)


class Position(NamedTuple):
    epoch: int
    step: int


class Pass(NamedTuple):
    """One reader's part of one pass over the stream. A reader is a worker, or the owner itself."""

    epoch: int
    steps: range
    reader: int
    token: int  # a positive id of the pass, which all its readers share


class StreamState:
    """Tracks the epoch, and the step at which the next pass starts.

    A restored position applies to the next pass over its epoch. Any other pass starts at step 0.
    Until `set_epoch` is called, a pass that follows a finished one takes the next epoch.

    The state lives in shared memory, so that it reaches persistent workers and outlives the others.
    Row 0 holds the fields, such as `_EPOCH`. The other rows have an entry for each reader: it
    writes the number of readers to row 1 when it starts a pass, and the pass's token to row 2 when
    it finishes.
    """

    def __init__(self, steps: int) -> None:
        self._steps, self._passes = steps, 0
        self._shared = torch.zeros(3, _MAX_WORKERS, dtype=torch.int64).share_memory_()
        self._worker_resume: Position | None = None
        self.next = Position(0, 0)  # the position of this process's next batch

    @property
    def epoch(self) -> int:
        return int(self._shared[0, _EPOCH])

    def set_epoch(self, epoch: int) -> None:
        self._shared[0, _IS_SET_BY_USER] = True
        self._move_to(epoch)

    def restore(self, point: Position) -> None:
        # StatefulDataLoader restores late, after the caller may have moved on to the next epoch.
        fields = self._shared[0]
        moved_on = bool(fields[_IS_SET_BY_USER] and fields[_NEXT_EPOCH] == point.epoch + 1)
        passed = moved_on and point.step >= self._steps
        if get_worker_info():  # StatefulDataLoader restores each worker separately
            self._worker_resume = None if passed else point
            return
        fields[_RESUME_EPOCH], fields[_RESUME_STEP] = point
        self._shared[1:] = 0
        self._move_to(self.epoch if passed else point.epoch)

    def begin_pass(self) -> Pass:
        worker, fields = get_worker_info(), self._shared[0]
        reader, readers = (worker.id, worker.num_workers) if worker else (0, 1)
        fields[_EPOCH] = fields[_NEXT_EPOCH]
        fresh = Position(self.epoch, self._first_step(reader, readers) + reader)
        self.next, self._worker_resume = self._worker_resume or fresh, None
        self._shared[1, reader] = readers
        fields[_RUN_BY_WORKERS] = worker is not None
        self._passes += 1
        loader_seed = worker.seed - reader if worker else 0
        token = 1 + int(random_ints(1, loader_seed, self._passes, self.next.epoch)[0])
        return Pass(self.next.epoch, range(self.next.step, self._steps, readers), reader, token)

    def finish_pass(self, own: Pass) -> None:
        """Mark a reader as done. Call it before the last batch, as Lightning asks for no more."""
        fields, finished = self._shared[0], self._shared[2, : own.steps.step]
        finished[own.reader] = own.token
        if (finished == own.token).all() and not fields[_IS_SET_BY_USER]:
            fields[_NEXT_EPOCH] = own.epoch + 1

    def current(self) -> Position:
        if self._shared[0, _RUN_BY_WORKERS] and not get_worker_info():
            raise GramshardError(
                "DataLoader workers read this stream, and they run ahead of you. "
                "Save batch.state instead, or use torchdata's StatefulDataLoader."
            )
        return self.next

    def _move_to(self, epoch: int) -> None:
        fields = self._shared[0]
        fields[_EPOCH], fields[_NEXT_EPOCH], fields[_RUN_BY_WORKERS] = epoch, epoch, False
        self.next = Position(epoch, self._first_step(reader=0, readers=1))

    def _first_step(self, reader: int, readers: int) -> int:
        fields, started, _ = self._shared
        used = started[reader] or ((started != 0) & (started != readers)).any()
        resumes = fields[_RESUME_EPOCH] == fields[_EPOCH] and not used
        return int(fields[_RESUME_STEP]) if resumes else 0
