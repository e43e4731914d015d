"""Everything that happens between steps: summing the loss, logging, checkpoints and stopping.

The ranks synchronize a few times a second and not at every step, because reading the loss makes
the host wait for its GPU.
"""

import logging
import math
import time
from collections.abc import Iterator

import torch

from gramshard.runtime.errors import GramshardError
from gramshard.runtime.progress import Progress
from gramshard.runtime.signals import Interrupted, StopRequest
from gramshard.trainer.distributed.process_group import ProcessGroup
from gramshard.trainer.training.checkpointer import Checkpointer
from gramshard.trainer.training.checkpoints import RunState, ValidationScore
from gramshard.trainer.training.job import TrainJob
from gramshard.trainer.training.prefetch import PreparedBatch

_SECONDS_BETWEEN_REPORTS = 0.5
_DIVERGED_LOSS = 10_000  # per row; guessing among a million labels gives 14
_logger = logging.getLogger(__name__)


class Monitor:
    """Tracks a run's `state`, and reports, saves or stops when that is due."""

    def __init__(
        self,
        job: TrainJob,
        group: ProcessGroup,
        state: RunState,
        checkpointer: Checkpointer | None,
        progress: Progress,
        stop: StopRequest,
    ) -> None:
        self.state = state
        self._job, self._group, self._checkpointer = job, group, checkpointer
        self._progress, self._stop = progress, stop
        self._steps_between_reports = 1
        self._start_interval()

    def timed(self, steps: Iterator[PreparedBatch]) -> Iterator[PreparedBatch]:
        """Yield the same steps, and record the time spent waiting for each."""
        self._start_interval()
        asked = time.monotonic()
        for step in steps:
            self._waited += time.monotonic() - asked
            yield step
            asked = time.monotonic()

    def end_update(self, loss: torch.Tensor, batch_rows: list[int], lr: float) -> None:
        """Count an update's steps. Checkpoints are only made here, so they hold no gradients."""
        self._loss += loss
        self._steps += len(batch_rows)
        self._rows += sum(batch_rows)
        self._lr = lr
        if self._steps >= self._steps_between_reports:
            self.report()

    def report(self) -> None:
        """Account for the steps since the last report. Every rank calls this at the same step."""
        if not self._steps:
            return
        own = [
            self._loss.item(),
            self._waited,
            time.monotonic() - self._started,
            self._stop.requested,
        ]
        loss_sum, waited, seconds, stops = self._group.sum_over_ranks(own)
        waited, seconds = waited / self._group.size, seconds / self._group.size
        self._update(step=self.state.step + self._steps, loss_sum=self.state.loss_sum + loss_sum)
        loss, speed = loss_sum / self._rows, self._rows / seconds
        self._check_loss(loss)
        self._log(loss=loss, lr=self._lr, rows_per_second=speed, data_wait_seconds=waited)
        self._progress.advance(self._rows, f"epoch {self.state.epochs_done + 1}, loss {loss:.3f}")
        self._checkpoint(stopping=stops > 0)
        wanted = min(_SECONDS_BETWEEN_REPORTS, self._job.checkpoint_seconds)
        fitting = int(self._steps * wanted / seconds)
        self._steps_between_reports = min(max(fitting, 1), 4 * self._steps_between_reports)
        self._start_interval()

    def end_epoch(self, rows: int, score: ValidationScore | None, weights_are_finite: bool) -> None:
        """Record a finished epoch. It counts as best if it has no validation score to go by."""
        self._check_loss(math.nan if not weights_are_finite else score.loss if score else 0)
        state, epoch = self.state, self.state.epochs_done + 1
        if score:
            values = score.model_dump(exclude_none=True)
            self._log(**{f"valid_{name}": value for name, value in values.items()})
        if score is None or self._job.settings.keeps_last_epoch:
            self._update(best=None, best_epoch=epoch)
        elif state.best is None or score.loss < state.best.loss:
            self._update(best=score, best_epoch=epoch)
            if self._checkpointer:
                self._checkpointer.keep_as_best()
        self._update(epochs_done=epoch, last_loss=state.loss_sum / rows, loss_sum=0.0)
        valid = f", validation loss {score.loss:.3f}" if score else ""
        _logger.info("Epoch %d: training loss %.3f%s", epoch, self.state.last_loss, valid)

    def _start_interval(self) -> None:
        self._loss = torch.zeros((), dtype=torch.float64, device=self._group.device)
        self._steps = self._rows = 0
        self._waited = self._lr = 0.0
        self._started = time.monotonic()

    def _update(self, **changes: object) -> None:
        self.state = self.state.model_copy(update=changes)

    def _log(self, **values: float) -> None:
        if self._checkpointer:
            self._checkpointer.metrics.add(self.state.step, self.state.epochs_done + 1, **values)

    def _checkpoint(self, stopping: bool) -> None:
        """Save a checkpoint if one is due. If stopping, wait for rank 0 to save, and then raise."""
        if self._checkpointer:
            self._checkpointer.save(self.state, at_once=stopping)
        if stopping:
            self._group.sum_over_ranks([0])  # a launcher may kill rank 0 if another exits first
            raise Interrupted(
                f"Stopped after step {self.state.step:,}, with a checkpoint. "
                "Run the same command to continue."
            )

    def _check_loss(self, loss: float) -> None:
        if loss < _DIVERGED_LOSS:  # this is false for NaN
            return
        if self._checkpointer:
            self._checkpointer.abandon()
        size = f"{loss:.3g}" if math.isfinite(loss) else "not finite"
        raise GramshardError(
            f"Training has diverged: by step {self.state.step:,} the loss is {size}. Lower --lr "
            f"from {self._job.settings.lr:g}, or pass --clip."
        )
