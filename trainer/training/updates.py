"""One update of the weights: forward, loss, backward and step."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import islice

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from gramshard.runtime.hashing import random_ints
from gramshard.trainer.distributed.process_group import ProcessGroup
from gramshard.trainer.models.base import Model
from gramshard.trainer.optim.optimizers import (
    Optimizer,
    clip_global_norm,
    clip_gradients,
    lr_factor,
)
from gramshard.trainer.training.precision import in_bf16, keep_recurrent_layers_in_fp32, uses_bf16
from gramshard.trainer.training.prefetch import PreparedBatch


class Updater:
    """Updates a model from one batch or, with gradient accumulation, from several."""

    def __init__(
        self,
        model: Model,
        replica: torch.nn.Module,
        optimizer: Optimizer,
        group: ProcessGroup,
        epoch_steps: int,
        epoch_rows: int,
        is_encoded: bool,
    ) -> None:
        self._settings = settings = model.spec.settings
        self._model, self._optimizer, self._group = model, optimizer, group
        self._replica, self._epoch_steps, self._is_encoded = replica, epoch_steps, is_encoded
        self._epoch_updates = math.ceil(epoch_steps / (settings.accumulate or 1))
        self._mean_rows = epoch_rows / self._epoch_updates
        self._first_seed = int(random_ints(1, settings.seed, "dropout", group.rank)[0])
        self._is_bf16 = uses_bf16(settings, group.device)
        if self._is_bf16 and group.device.type == "cuda":
            keep_recurrent_layers_in_fp32(model)
        needs_gradients = settings.clip or settings.max_grad_norm or (settings.accumulate or 1) > 1
        is_plain = group.device.type == "cpu" and not (self._is_bf16 or needs_gradients)
        self._fused_step = model.fused_step() if is_plain else None

    def run(
        self, steps: Iterator[PreparedBatch], step: int
    ) -> Iterator[tuple[Tensor, list[int], float]]:
        """Train on an epoch from `step` on. Yield each update's loss, batch sizes and rate."""
        while batches := list(islice(steps, self._settings.accumulate or 1)):
            loss, lr = self(batches, step)
            yield loss, [x.batch.global_rows for x in batches], lr
            step += len(batches)

    def __call__(self, batches: Sequence[PreparedBatch], step: int) -> tuple[Tensor, float]:
        """Update from the batches that start at `step`. Return the summed loss and the rate."""
        settings, model = self._settings, self._model
        assert settings.lr
        factor = self._lr_factor(step)
        model.head.start_step(settings.seed, step)
        if self._fused_step:
            ((_, inputs, targets),) = batches
            return self._fused_step(inputs, targets, settings.lr, factor), settings.lr * factor
        # DDP takes the mean over ranks. Rescale, so that every row weighs the same.
        losses, rows = [], self._divisor(batches)
        for number, (_, inputs, targets) in enumerate(batches):
            _seed(self._first_seed + step + number, model.device)  # to resume alike
            with self._synchronized(number == len(batches) - 1):
                with in_bf16(model.device) if self._is_bf16 else nullcontext():
                    loss = self._replica(inputs, targets, self._is_encoded)
                (loss * self._group.size / rows).backward()
            losses.append(loss.detach())
        if settings.clip:
            clip_gradients(model.parameters(), settings.clip)
        if settings.max_grad_norm:
            clip_global_norm(model.parameters(), settings.max_grad_norm)
        self._optimizer.step(settings.lr, factor)
        model.zero_grad()
        return sum(losses[1:], losses[0]), settings.lr * factor

    def _lr_factor(self, step: int) -> float:
        settings, (epoch, in_epoch) = self._settings, divmod(step, self._epoch_steps)
        assert settings.epochs
        done = epoch * self._epoch_updates + in_epoch // (settings.accumulate or 1)
        total = settings.epochs * self._epoch_updates
        return lr_factor(settings.schedule, settings.warmup or 0, done, total)

    def _divisor(self, batches: Sequence[PreparedBatch]) -> float:
        """Return the number of rows by which the summed loss is divided."""
        if self._optimizer.sums_rows:
            return 1
        if self._settings.max_tokens:  # or the few rows of a long batch would weigh more
            return self._mean_rows
        return sum(x.batch.global_rows for x in batches)

    def _synchronized(self, is_last: bool) -> AbstractContextManager[None]:
        """Return a context in which only an update's last batch exchanges gradients."""
        if is_last or not isinstance(self._replica, DistributedDataParallel):
            return nullcontext()
        return self._replica.no_sync()


def _seed(seed: int, device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
    else:
        torch.default_generator.manual_seed(seed)
