"""Write a run's files: its checkpoint and metrics while it trains, and the model at the end."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import safetensors.torch

from gramshard.inference.held_out import HeldOut, LeftOut
from gramshard.schemas.manifest import EMPTY_LABEL_SETS, REWRITTEN_TEXT, Manifest
from gramshard.schemas.model_manifest import DecisionRule, ModelManifest, TrainingSummary
from gramshard.schemas.train_settings import TrainSettings
from gramshard.storage.files import (
    StoredFile,
    atomic_file,
    copy_stored,
    remove_unfinished,
    store,
)
from gramshard.storage.paths import AnyPath
from gramshard.trainer.distributed.process_group import ProcessGroup
from gramshard.trainer.models.base import Model
from gramshard.trainer.optim.optimizers import Optimizer
from gramshard.trainer.training.checkpoints import Checkpoint, RunState
from gramshard.trainer.training.held_out.finish import Finished
from gramshard.trainer.training.held_out.seen_rows import Record, SeenRows
from gramshard.trainer.training.job import TrainJob
from gramshard.trainer.training.metrics_log import LINES_FILE, MetricsLog
from gramshard.trainer.training.setup import base_rates

_CHECKPOINT_FILE = "checkpoint.safetensors"


def open_checkpointer(
    job: TrainJob, group: ProcessGroup, model: Model, optimizer: Optimizer
) -> tuple["Checkpointer | None", RunState]:
    """Restore any checkpoint on every rank, and return the checkpointer and the run's state.

    Only the main rank reads the file, and only it gets a checkpointer.
    """
    restored = Checkpoint(RunState(), {}, {}, {})
    path = job.output.data / _CHECKPOINT_FILE if job.output else None
    if name := group.run_on_main(lambda: str(path) if path and path.exists() else None):
        data = group.broadcast_bytes(path.read_bytes() if path and group.is_main else b"")
        restored = Checkpoint.parse(data, name)
        model.load_state_dict(model.state_dict() | restored.current)
        optimizer.restore(restored.optimizer)
    return Checkpointer(job, model, optimizer, restored) if group.is_main else None, restored.state


def migrate_checkpoint(earlier: AnyPath, data: AnyPath) -> None:
    """Move an unfinished run's files from `earlier`, the data folder of another key, to `data`."""
    if (earlier / _CHECKPOINT_FILE).is_file():
        for name in (LINES_FILE, _CHECKPOINT_FILE):
            with suppress(FileNotFoundError), atomic_file(data / name, durable=True) as sink:
                sink.write((earlier / name).read_bytes())
        (earlier / _CHECKPOINT_FILE).unlink(missing_ok=True)


class Checkpointer:
    """Writes the checkpoints, the metrics and the model, and holds the best epoch's weights."""

    def __init__(
        self, job: TrainJob, model: Model, optimizer: Optimizer, restored: Checkpoint
    ) -> None:
        assert job.output
        self._job, self._output, self._model, self._optimizer = job, job.output, model, optimizer
        self._checkpoint = job.output.data / _CHECKPOINT_FILE
        self._best = restored.best
        self.metrics = MetricsLog(job.output.data, restored.state.step, restored.state.epochs_done)
        self._saved_at = time.monotonic()

    def keep_as_best(self) -> None:
        state = self._model.trained_state()
        self._best = {name: tensor.to("cpu", copy=True) for name, tensor in state.items()}

    def restore_best(self) -> None:
        self._model.load_state_dict(self._best, strict=False)  # frozen weights are not in it
        self._best = {}

    def save(self, state: RunState, at_once: bool) -> None:
        """Save a checkpoint if one is due, unless the weights have diverged."""
        is_due = at_once or time.monotonic() - self._saved_at >= self._job.checkpoint_seconds
        if is_due and self._model.is_finite():
            self._output.check_unchanged()  # a run of the same key has the same data folder
            self.metrics.publish()
            tensors = self._model.trained_state(), self._best, self._optimizer.state()
            Checkpoint(state, *tensors).save(self._checkpoint)
            self._saved_at = time.monotonic()

    def write_model(self, seen: SeenRows, finished: Finished, summary: TrainingSummary) -> None:
        """Write and commit the finished model, and delete the checkpoint."""
        self._output.check_unchanged()
        job, data, dataset = self._job, self._output.data, seen.dataset
        source, decision = dataset.manifest, finished.decision
        labels = source.trained_labels
        tensors = {name: x.cpu().contiguous() for name, x in finished.model.state_dict().items()}

        def store_if(name: str, rows: HeldOut | LeftOut | Record | None) -> StoredFile | None:
            return store(data, f"{name}.safetensors", rows.to_bytes()) if rows else None

        with ThreadPoolExecutor() as threads:  # each write mostly waits for the disk
            record = threads.submit(lambda: store_if("seen-rows", seen.record(bool(summary.refit))))
            tokenizer = threads.submit(copy_stored, dataset.root, source.tokenizer, data)
            vocab = threads.submit(copy_stored, dataset.root, source.vocab, data)
            weights = store(data, "weights.safetensors", safetensors.torch.save(tensors))
        needs_labels = job.settings.model_entry.needs_labels
        manifest = ModelManifest(
            format_version=_version_needed(source, job.settings, decision),
            key=job.key,
            dataset_fingerprint=source.fingerprint,
            text=source.settings.text_settings,
            settings=job.settings,
            columns=source.inputs[0].columns,
            labels=labels,
            label_values=source.label_values[: len(labels)],
            base_rates=base_rates(source).tolist() if needs_labels else None,
            precisions=finished.precisions,
            decision=decision,
            task=source.settings.task,
            labels_to_a_row=source.settings.labels,
            label_separator=source.label_separator,
            transform=source.transform,
            config=self._model.spec.config,
            tokenizer=tokenizer.result(),
            vocab=vocab.result(),
            encoder=copy_stored(dataset.root, source.encoder, data)
            if source.encoder and finished.model.vector_width
            else None,
            weights=weights,
            held_out=store_if("held-out", finished.held_out),
            left_out=store_if("left-out", seen.left_out()),
            seen_rows=record.result(),
            metrics=self.metrics.finish(),
            training=summary,
        )
        self._output.commit(manifest)
        self._checkpoint.unlink(missing_ok=True)
        remove_unfinished(data)

    def abandon(self) -> None:
        """Give up on the run. Keep its last checkpoint, or leave no files if there is none."""
        if not self._checkpoint.exists():
            self.metrics.discard()
            with suppress(OSError):
                self._output.data.rmdir()


def _version_needed(source: Manifest, settings: TrainSettings, decision: DecisionRule) -> int:
    """Return the lowest format version whose readers give this release's answers."""
    features = {*source.features} - {EMPTY_LABEL_SETS, REWRITTEN_TEXT}
    has_new_encoder = settings.model_entry.needs_encoder and (
        settings.pooling or settings.precision == "auto"
    )
    has_new_training = settings.refit or settings.loss == "sampled"
    if features or has_new_encoder or has_new_training or decision != DecisionRule():
        return 5
    if REWRITTEN_TEXT in source.features:
        return 4
    optional = {x.name for x in settings.declared() if x.optional}
    is_plain = settings.model == "fasttext" and optional.isdisjoint(settings.identity())
    return min(source.format_version, 2) if is_plain else 2
