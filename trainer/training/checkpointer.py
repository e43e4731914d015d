"""What a run keeps on disk: its checkpoint and metrics as it goes, and at last the model."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import safetensors.torch

from gramshard.schemas.dataset import Dataset
from gramshard.schemas.model_manifest import ModelManifest, TrainingSummary
from gramshard.storage.files import atomic_file, read_stored, remove_unfinished, store
from gramshard.storage.paths import AnyPath
from gramshard.trainer.distributed.process_group import ProcessGroup
from gramshard.trainer.models.base import Model
from gramshard.trainer.optim.optimizers import Optimizer
from gramshard.trainer.training.checkpoints import (
    Checkpoint,
    RunState,
    parse_checkpoint,
    save_checkpoint,
)
from gramshard.trainer.training.job import TrainJob
from gramshard.trainer.training.metrics_log import LINES_FILE, MetricsLog
from gramshard.trainer.training.setup import base_rates_of

_CHECKPOINT_FILE = "checkpoint.safetensors"


def open_checkpointer(
    job: TrainJob, group: ProcessGroup, model: Model, optimizer: Optimizer
) -> tuple["Checkpointer | None", RunState]:
    """Load any checkpoint on every rank. Only rank 0 reads it, and only rank 0 gets a journal."""
    restored = Checkpoint(RunState(), {}, {}, {})
    path = job.output.data / _CHECKPOINT_FILE if job.output else None
    if name := group.ask_leader(lambda: str(path) if path and path.exists() else None):
        restored = parse_checkpoint(
            group.share_bytes(path.read_bytes() if path and group.leads else b""), name
        )
        model.load_state_dict(model.state_dict() | restored.current)
        optimizer.restore(restored.optimizer)
    return Checkpointer(job, model, optimizer, restored) if group.leads else None, restored.state


def migrate_checkpoint(earlier: AnyPath, data: AnyPath) -> None:
    """Move an unfinished run from the data folder of another key."""
    if (earlier / _CHECKPOINT_FILE).is_file():
        for name in (LINES_FILE, _CHECKPOINT_FILE):
            with suppress(FileNotFoundError), atomic_file(data / name, durable=True) as sink:
                sink.write((earlier / name).read_bytes())
        (earlier / _CHECKPOINT_FILE).unlink(missing_ok=True)


class Checkpointer:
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
        self._best = {
            name: t.to("cpu", copy=True) for name, t in self._model.trained_state().items()
        }

    def restore_best(self) -> None:
        self._model.load_state_dict(self._best, strict=False)  # it lacks what is frozen
        self._best = {}

    def save(self, state: RunState, at_once: bool) -> None:
        """Weights that have diverged, as the next loss will show, replace no checkpoint."""
        is_due = at_once or time.monotonic() - self._saved_at >= self._job.checkpoint_seconds
        if is_due and self._model.is_finite():
            self._output.check_unchanged()  # a run of the same key has the same data folder
            self.metrics.publish()
            tensors = self._model.trained_state(), self._best, self._optimizer.state()
            save_checkpoint(self._checkpoint, Checkpoint(state, *tensors))
            self._saved_at = time.monotonic()

    def write_model(self, dataset: Dataset, summary: TrainingSummary) -> None:
        self._output.check_unchanged()
        job, data, source = self._job, self._output.data, dataset.manifest
        labels, rates = source.trained_labels, base_rates_of(self._model, source)
        tensors = {name: x.cpu().contiguous() for name, x in self._model.state_dict().items()}
        contents: dict[str, Callable[[], bytes]] = {
            "tokenizer.json": partial(read_stored, dataset.root, source.tokenizer),
            "vocab.arrow": partial(read_stored, dataset.root, source.vocab),
            "weights.safetensors": partial(safetensors.torch.save, tensors),
        }
        with ThreadPoolExecutor() as threads:  # each spends most of its time waiting for the disk
            tokenizer, vocab, weights = threads.map(
                lambda x: store(data, x, contents[x]()), contents
            )
        optional = {x.name for x in job.settings.declared() if x.optional}
        is_plain = job.settings.model == "fasttext" and optional.isdisjoint(job.settings.identity())
        manifest = ModelManifest(
            format_version=min(source.format_version, 2) if is_plain else 2,
            key=job.key,
            dataset_fingerprint=source.fingerprint,
            text=source.settings.text_settings,
            settings=job.settings,
            columns=source.inputs[0].columns,
            labels=labels,
            label_values=source.label_values[: len(labels)],
            base_rates=None if rates is None else rates.tolist(),
            labels_to_a_row=source.settings.labels,
            label_separator=source.label_separator,
            config=self._model.spec.config,
            tokenizer=tokenizer,
            vocab=vocab,
            weights=weights,
            metrics=self.metrics.finish(),
            training=summary,
        )
        self._output.commit(manifest)
        self._checkpoint.unlink(missing_ok=True)
        remove_unfinished(data)

    def abandon(self) -> None:
        """Leave the last checkpoint, and nothing if there is none."""
        if not self._checkpoint.exists():
            self.metrics.discard()
            with suppress(OSError):
                self._output.data.rmdir()
