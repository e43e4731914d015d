"""What a run keeps on disk: its checkpoint and metrics as it goes, and at last the model."""

import time
from contextlib import suppress

import safetensors.torch

from gramshard.schemas.dataset import Dataset
from gramshard.schemas.files import read_stored, remove_unfinished, store
from gramshard.schemas.model_manifest import ModelManifest, TrainingSummary
from gramshard.schemas.output import commit
from gramshard.schemas.settings import has_optional
from gramshard.trainer.checkpoints import Checkpoint, RunState, parse_checkpoint, save_checkpoint
from gramshard.trainer.creation import base_rates_of
from gramshard.trainer.group import Group
from gramshard.trainer.job import TrainJob
from gramshard.trainer.metrics import MetricsLog
from gramshard.trainer.models.base import Model
from gramshard.trainer.updates import Optimizer

_CHECKPOINT_FILE = "checkpoint.safetensors"


def open_journal(
    job: TrainJob, group: Group, model: Model, optimizer: Optimizer
) -> tuple["Journal | None", RunState]:
    """Load any checkpoint on every rank. Only rank 0 reads it, and only rank 0 gets a journal."""
    path, restored = job.data / _CHECKPOINT_FILE, Checkpoint(RunState(), {}, {}, {})
    if group.ask_leader(path.exists):
        restored = parse_checkpoint(
            group.share_bytes(path.read_bytes() if group.leads else b""), path
        )
        model.load_state_dict(model.state_dict() | restored.current)
        optimizer.restore(restored.optimizer)
    return Journal(job, model, optimizer, restored) if group.leads else None, restored.state


class Journal:
    def __init__(
        self, job: TrainJob, model: Model, optimizer: Optimizer, restored: Checkpoint
    ) -> None:
        self._job, self._model, self._optimizer = job, model, optimizer
        self._checkpoint = job.data / _CHECKPOINT_FILE
        self._best = restored.best
        self.metrics = MetricsLog(job.data, restored.state.step, restored.state.epochs_done)
        self._saved_at = time.monotonic()

    def keep_as_best(self) -> None:
        self._best = {
            name: t.to("cpu", copy=True) for name, t in self._model.trained_state().items()
        }

    def restore_best(self) -> None:
        self._model.load_state_dict(self._best, strict=False)  # it lacks what is frozen
        self._best = {}

    def save(self, state: RunState, at_once: bool) -> None:
        if at_once or time.monotonic() - self._saved_at >= self._job.checkpoint_seconds:
            self.metrics.publish()
            tensors = self._model.trained_state(), self._best, self._optimizer.state()
            save_checkpoint(self._checkpoint, Checkpoint(state, *tensors))
            self._saved_at = time.monotonic()

    def write_model(self, dataset: Dataset, summary: TrainingSummary) -> None:
        job, source = self._job, dataset.manifest
        labels, rates = source.trained_labels, base_rates_of(self._model, source)
        weights = {name: x.cpu().contiguous() for name, x in self._model.state_dict().items()}
        is_plain = job.settings.model == "fasttext" and not has_optional(job.settings)
        manifest = ModelManifest(
            format_version=source.format_version if is_plain else 2,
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
            tokenizer=store(
                job.data, "tokenizer.json", read_stored(dataset.root, source.tokenizer)
            ),
            vocab=store(job.data, "vocab.arrow", read_stored(dataset.root, source.vocab)),
            weights=store(job.data, "weights.safetensors", safetensors.torch.save(weights)),
            metrics=self.metrics.finish(),
            training=summary,
        )
        commit(job.output, manifest)
        self._drop_checkpoint()

    def discard(self) -> None:
        """For a run that continuing could not mend."""
        self._drop_checkpoint()
        self.metrics.discard()
        with suppress(OSError):
            self._job.data.rmdir()

    def _drop_checkpoint(self) -> None:
        self._checkpoint.unlink(missing_ok=True)
        remove_unfinished(self._job.data)
