"""The training loop, as each rank runs it."""

import inspect
import time
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from gramshard.runtime.progress import Progress
from gramshard.runtime.ragged import Array
from gramshard.runtime.signals import catch_stop_requests
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.model_manifest import TrainingSummary
from gramshard.schemas.train_settings import TrainSettings
from gramshard.trainer.data.stream import ShardStream
from gramshard.trainer.distributed.devices import explaining_gpu_memory
from gramshard.trainer.distributed.process_group import ProcessGroup
from gramshard.trainer.layers.sparse_embedding import SparseEmbedding
from gramshard.trainer.models.base import Model
from gramshard.trainer.optim.optimizers import Optimizer
from gramshard.trainer.training.checkpointer import Checkpointer, open_checkpointer
from gramshard.trainer.training.checkpoints import RunState
from gramshard.trainer.training.encoder_cache import encode_split
from gramshard.trainer.training.held_out.finish import finish
from gramshard.trainer.training.held_out.seen_rows import SeenRows
from gramshard.trainer.training.held_out.validation import Validation
from gramshard.trainer.training.job import TrainJob
from gramshard.trainer.training.monitor import Monitor
from gramshard.trainer.training.prefetch import mean_weight, open_stream, prefetch
from gramshard.trainer.training.setup import untrained_model
from gramshard.trainer.training.updates import Updater


@explaining_gpu_memory("Lower --batch-size, or build with a lower --max-length.")
def run_rank(job: TrainJob, group: ProcessGroup) -> TrainingSummary:
    """Train as one rank, resuming from a checkpoint if there is one. Rank 0 writes the model."""
    gpus = [group.device] if group.device.type == "cuda" else []
    with torch.random.fork_rng(gpus), Progress(job.progress and group.is_main) as progress:
        return _run(job, group, progress)


def _run(job: TrainJob, group: ProcessGroup, progress: Progress) -> TrainingSummary:
    started, settings, dataset = time.monotonic(), job.settings, Dataset(job.dataset, job.cache_dir)
    assert settings.epochs
    stream = open_stream(
        dataset, "train", settings.batch_size, settings.seed, group, settings.max_tokens
    )
    model, remarks = untrained_model(dataset, settings)
    optimizer = model.to(group.device).optimizer()
    checkpointer, restored = open_checkpointer(job, group, model, optimizer)
    seen = SeenRows(dataset, model.spec)
    cached_splits = [x for x in dataset.manifest.splits if x != "test" and model.is_fixed]
    encoded = {
        split: encode_split(model, dataset, split, group, progress) for split in cached_splits
    }
    with catch_stop_requests() as stop:
        monitor = Monitor(job, group, restored, checkpointer, progress, stop)
        share_left = 1 - restored.step / (settings.epochs * len(stream))
        progress.start("Train", share_left * settings.epochs * dataset.split("train").rows, "rows")
        valid = Validation.of_split(model, seen, group, encoded.get("valid"))
        _fit(model, optimizer, stream, encoded.get("train"), valid, monitor, group)
    state = monitor.state
    if state.best:
        _restore_best(model, checkpointer, group)
    finished = finish(model, seen, valid, state.best_epoch, len(stream))
    figures: dict[str, Any] = {"valid_accuracy": state.best and state.best.accuracy}
    summary = TrainingSummary(
        steps=state.step,
        epochs=state.epochs_done,
        resumed_from_step=restored.step,
        loss=state.last_loss,
        seconds=time.monotonic() - started,
        best_epoch=state.best_epoch,
        device=group.device.type,
        nproc=group.size,
        remarks=[*remarks, *finished.remarks, *job.remarks],
        **figures | finished.figures,
    )
    group.run_on_main(
        lambda: checkpointer.write_model(seen, finished, summary) if checkpointer else None
    )
    return summary


def _fit(
    model: Model,
    optimizer: Optimizer,
    stream: ShardStream,
    encoded: Array | None,
    valid: Validation | None,
    monitor: Monitor,
    group: ProcessGroup,
) -> None:
    """Run epochs until the last one, or until early stopping."""
    settings, manifest = model.spec.settings, stream.dataset.manifest
    rows, epoch_steps = manifest.splits["train"].rows, len(stream)
    replica = replicate(model, group.size) if group.size > 1 else model
    update = Updater(model, replica, optimizer, group, epoch_steps, rows, encoded is not None)
    while not _is_finished(monitor.state, settings):
        epoch, step = monitor.state.epochs_done, monitor.state.step
        stream.load_state_dict(stream.state_at(epoch, step - epoch * epoch_steps))
        model.train()
        steps = monitor.timed(prefetch(stream, model, epoch, encoded, mean_weight(manifest)))
        for loss, batch_rows, lr in update.run(steps, step):
            monitor.end_update(loss, batch_rows, lr)
        monitor.report()
        monitor.end_epoch(rows, valid.score() if valid else None, model.is_finite())


def _restore_best(model: Model, checkpointer: Checkpointer | None, group: ProcessGroup) -> None:
    if checkpointer:
        checkpointer.restore_best()
    if group.size > 1:
        for tensor in model.trained_state().values():
            dist.broadcast(tensor, src=0)


def _is_finished(state: RunState, settings: TrainSettings) -> bool:
    epochs_without_gain = state.epochs_done - state.best_epoch
    return state.epochs_done == settings.epochs or epochs_without_gain == settings.patience


def replicate(model: Model, world_size: int) -> torch.nn.Module:
    """Wrap the model in DDP, except for sparse tables, which exchange their own gradients."""
    tables = {name: x for name, x in model.named_modules() if isinstance(x, SparseEmbedding)}
    for table in tables.values():
        table.world_size = world_size
    outside = {f"{name}.weight" for name in tables}
    if all(name in outside or not x.requires_grad for name, x in model.named_parameters()):
        return model
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, outside)
    if "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters:
        return DistributedDataParallel(model, forward_sync_buffers=False)
    return DistributedDataParallel(model, broadcast_buffers=False)  # its name in an older torch
