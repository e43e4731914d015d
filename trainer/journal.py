"""What a run keeps on disk: its checkpoint and metrics as it goes, and at last the model."""

import time
from contextlib import suppress

import safetensors.torch

from gramshard.schemas.dataset import Dataset
from gramshard.schemas.files import read_stored, remove_unfinished, store
from gramshard.schemas.model_manifest import ModelManifest, TrainingSummary
from gramshard.schemas.output import commit
from gramshard.trainer.checkpoints import RunState, Tensors, load_checkpoint, save_checkpoint
from gramshard.trainer.fasttext import FastText
from gramshard.trainer.job import TrainJob
from gramshard.trainer.metrics import MetricsLog


class Journal:
    """Rank 0 alone has one. Opening it loads any checkpoint into the model."""

    def __init__(self, job: TrainJob, model: FastText) -> None:
        self._job, self._model = job, model
        self._checkpoint = job.data / "checkpoint.safetensors"
        self._best: Tensors = {}
        self.restored = RunState()
        if self._checkpoint.exists():
            self.restored, current, self._best = load_checkpoint(self._checkpoint)
            model.load_state_dict(current)
        self.metrics = MetricsLog(job.data, self.restored.step, self.restored.epochs_done)
        self._saved_at = time.monotonic()

    def keep_as_best(self) -> None:
        self._best = {name: t.to("cpu", copy=True) for name, t in self._model.state_dict().items()}

    def save(self, state: RunState, at_once: bool) -> None:
        if at_once or time.monotonic() - self._saved_at >= self._job.checkpoint_seconds:
            self.metrics.publish()
            save_checkpoint(self._checkpoint, state, self._model.state_dict(), self._best)
            self._saved_at = time.monotonic()

    def write_model(self, dataset: Dataset, summary: TrainingSummary) -> None:
        job, source = self._job, dataset.manifest
        labels = source.trained_labels
        manifest = ModelManifest(
            key=job.key,
            dataset_fingerprint=source.fingerprint,
            text=source.settings.text_settings,
            settings=job.settings,
            columns=source.inputs[0].columns,
            labels=labels,
            label_values=source.label_values[: len(labels)],
            tokenizer=store(
                job.data, "tokenizer.json", read_stored(dataset.root, source.tokenizer)
            ),
            vocab=store(job.data, "vocab.arrow", read_stored(dataset.root, source.vocab)),
            weights=store(job.data, "weights.safetensors", safetensors.torch.save(self._best)),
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
