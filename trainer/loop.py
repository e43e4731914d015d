"""The training loop, as each rank runs it."""

import time

import torch
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

from gramshard.runtime.progress import Progress
from gramshard.runtime.signals import catch_stop_requests
from gramshard.schemas.model_manifest import TrainingSummary
from gramshard.schemas.settings import TrainSettings
from gramshard.trainer.checkpoints import RunState
from gramshard.trainer.evaluation import validate
from gramshard.trainer.fasttext import FastText
from gramshard.trainer.feeding import feed
from gramshard.trainer.group import Group
from gramshard.trainer.job import TrainJob
from gramshard.trainer.journal import Journal
from gramshard.trainer.monitor import Monitor
from gramshard.trainer.stream import ShardStream
from gramshard.trainer.updates import clip_gradients, rate_decay


def run_rank(job: TrainJob, group: Group) -> TrainingSummary:
    """Train, or continue from a checkpoint. Rank 0 writes the model."""
    started, settings = time.monotonic(), job.settings
    assert settings.dim and settings.batch_size and settings.epochs
    stream = ShardStream(
        job.dataset,
        "train",
        settings.batch_size,
        settings.seed,
        group.rank,
        group.size,
        job.cache_dir,
    )
    model = FastText.untrained(stream.dataset, settings.dim, settings.seed).to(group.device)
    journal, restored = _restore(job, group, model)
    with Progress(job.progress and group.leads) as progress, catch_stop_requests() as stop:
        monitor = Monitor(job, group, restored, journal, progress, stop)
        share_left = 1 - restored.step / (settings.epochs * len(stream))
        rows_left = share_left * settings.epochs * stream.dataset.split("train").rows
        progress.start("Train", rows_left, "rows")
        _fit(model, stream, group, settings, monitor)
        state = monitor.state
        summary = TrainingSummary(
            steps=state.step,
            epochs=state.epochs_done,
            resumed_from_step=restored.step,
            loss=state.last_loss,
            seconds=time.monotonic() - started,
            best_epoch=state.best_epoch,
            valid_accuracy=state.best.accuracy if state.best else None,
            device=group.device.type,
            nproc=group.size,
        )
        group.ask_leader(lambda: journal.write_model(stream.dataset, summary) if journal else None)
    return summary


def _fit(
    model: FastText,
    stream: ShardStream,
    group: Group,
    settings: TrainSettings,
    monitor: Monitor,
) -> None:
    assert settings.epochs and settings.lr
    replica = replicate(model, group)
    rows, epoch_steps = stream.dataset.split("train").rows, len(stream)
    bf16 = torch.autocast(group.device.type, torch.bfloat16, enabled=settings.precision == "bf16")
    while not _is_finished(monitor.state, settings):
        epoch, done = monitor.state.epochs_done, monitor.state.step
        stream.load_state_dict(stream.state_at(epoch, done - epoch * epoch_steps))
        for step, (batch, inputs, labels) in enumerate(monitor.timed(feed(stream, model)), done):
            with bf16:
                loss = cross_entropy(replica(inputs), labels, reduction="sum")
            (loss * group.size).backward()  # DDP takes the mean over ranks; every row is to count 1
            if settings.clip:
                clip_gradients(model.parameters(), settings.clip)
            decay = rate_decay(settings.schedule, step / (settings.epochs * epoch_steps))
            model.descend(settings.lr, decay)
            model.zero_grad()
            monitor.end_step(loss, batch.global_rows, settings.lr * decay)
        monitor.report()
        finite = all(parameter.isfinite().all() for parameter in model.parameters())
        monitor.end_epoch(rows, validate(model, stream.dataset, group), finite)


def _is_finished(state: RunState, settings: TrainSettings) -> bool:
    epochs_without_gain = state.epochs_done - state.best_epoch
    return state.epochs_done == settings.epochs or epochs_without_gain == settings.patience


def replicate(model: FastText, group: Group) -> torch.nn.Module:
    if group.size == 1:
        return model
    model.world_size = group.size
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, model.OUTSIDE_DDP)
    return DistributedDataParallel(model)


def _restore(job: TrainJob, group: Group, model: FastText) -> tuple[Journal | None, RunState]:
    journal = None

    def open_journal() -> str:
        nonlocal journal
        journal = Journal(job, model)
        return journal.restored.model_dump_json()

    state = RunState.model_validate_json(group.ask_leader(open_journal))
    if state.step:
        for parameter in model.parameters():
            group.copy_from_leader(parameter.detach())
    return journal, state
