"""`train`, which checks what it can up front, and then starts or joins the ranks."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gramshard.runtime.errors import GramshardError, require
from gramshard.runtime.notebook import html_figures
from gramshard.schemas import train_settings as choices
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.keywords import implemented_by
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.model_manifest import ModelManifest, TrainingSummary
from gramshard.schemas.recipes import with_recipe
from gramshard.schemas.registry import MODELS
from gramshard.schemas.train_settings import LaunchSettings, TrainSettings
from gramshard.storage.files import checksum, file_checksum
from gramshard.storage.output import Output, data_folders, needs_writing
from gramshard.storage.paths import AnyPath, StrPath, as_path
from gramshard.trainer.distributed.devices import choose_device, usable_gpus
from gramshard.trainer.distributed.process_group import join_group, launched_ranks
from gramshard.trainer.models import model_class
from gramshard.trainer.models.bert import Bert
from gramshard.trainer.models.fasttext_defaults import released_defaults
from gramshard.trainer.models.warm_start import earlier_model, inherited_keywords
from gramshard.trainer.training.checkpointer import migrate_checkpoint
from gramshard.trainer.training.job import TrainJob
from gramshard.trainer.training.loop import run_rank
from gramshard.trainer.training.setup import check_fits_in_memory, fill_defaults
from gramshard.trainer.training.spawn import spawn_ranks

_ROWS_PER_GPU, _TOKENS_PER_GPU = 32, 4_096


@dataclass(frozen=True)
class TrainResult:
    """The result of `train`.

    Attributes:
        summary: The steps, epochs, loss, validation accuracy and other figures of the run. It is
            also stored with the model.
        up_to_date: True if the output already held this model, so that nothing was done.
        rank: The rank of the calling process, which is 0 except under a launcher such as torchrun.
    """

    summary: TrainingSummary
    up_to_date: bool
    rank: int

    def _repr_html_(self) -> str:
        summary, refit = self.summary, self.summary.refit
        names = {"steps", "epochs", "best_epoch", "loss", "valid_accuracy", "valid_rmse"}
        figures = summary.model_dump(include={*names, "threshold", "device"})
        if refit and refit.folds:
            figures |= {"held-out accuracy": refit.accuracy, "held-out RMSE": refit.rmse}
        figures["remarks"] = "; ".join(summary.remarks) or None
        done = f"Trained in {summary.seconds:.1f} s"
        return html_figures("The model is up to date" if self.up_to_date else done, figures)


def _train(
    dataset: StrPath,
    output: StrPath,
    recipe: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **keywords: Any,
) -> TrainResult:
    keywords = with_recipe(recipe, "train", keywords)
    if keywords.get("init"):
        keywords = inherited_keywords(str(keywords["init"])) | keywords
    launch, given = LaunchSettings.take_from(keywords), TrainSettings.take_from(keywords)
    cache_dir = launch.cache_dir
    manifest = Dataset(dataset, cache_dir).manifest
    remarks = list(_unused_settings(given, manifest, as_path(dataset), cache_dir))
    chosen = fill_defaults(given, manifest)
    gains = model_class(chosen.model).gains_from_gpu(chosen, manifest)
    encoder_files = _encoder_files(chosen, manifest)
    job = TrainJob(
        dataset=as_path(dataset),
        cache_dir=None if cache_dir is None else as_path(cache_dir),
        fingerprint=manifest.fingerprint,
        settings=chosen,
        sources=[*_sources(chosen), *encoder_files],
        device="cpu" if launch.device == "auto" and not gains else launch.device,
        checkpoint_seconds=launch.checkpoint_seconds,
        progress=progress,
        remarks=remarks,
    )
    nproc = launch.nproc or _useful_ranks(job)
    if launch.nproc and launched_ranks():
        require(launch.nproc == launched_ranks() == 1, "Under torchrun, leave --nproc out.")
    choose_device(job.device, nproc)
    check_fits_in_memory(job.settings, manifest, nproc)
    with join_group(job.device if nproc == 1 else "cpu") as group, ExitStack() as lock:
        if group.run_on_main(lambda: job.key) != job.key:
            message = f"Rank {group.rank} has another dataset or other settings than rank 0."
            raise GramshardError(message)
        if (earlier := _as_released(given, chosen, manifest)) != chosen:
            released = job.model_copy(update={"settings": earlier})
            if group.run_on_main(lambda: _began(released, as_path(output), overwrite)):
                job = released

        def claim_output() -> str | None:
            """Lock the output folder, or return the summary of the up-to-date model in it."""
            nonlocal job
            target = Output.of(as_path(output), ModelManifest, job.key)
            if not needs_writing(target.root, ModelManifest, job.key, overwrite):
                return ModelManifest.load(target.root).training.model_dump_json()
            lock.enter_context(target.locked())
            job = job.model_copy(update={"output": target})
            if encoder_files:  # a checkpoint from 0.3.0 has a key without them
                migrate_checkpoint(data_folders(target.root, _oldest_key(job))[0], target.data)
            return None

        if finished := group.run_on_main(claim_output):
            return TrainResult(TrainingSummary.model_validate_json(finished), True, group.rank)
        summary = run_rank(job, group) if nproc == 1 else spawn_ranks(job, nproc)
        return TrainResult(summary, False, group.rank)


@implemented_by(_train)
def train(  # type: ignore[empty-body]
    dataset: StrPath,
    output: StrPath,
    *,
    model: str = "fasttext",
    epochs: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    dim: int | None = None,
    seed: int = 0,
    patience: int | None = None,
    schedule: choices.Schedule = "linear",
    clip: float | None = None,
    precision: choices.Precision = "auto",
    optimizer: choices.OptimizerName | None = None,
    loss: choices.Loss | None = None,
    class_weights: str | None = None,
    max_tokens: int | None = None,
    accumulate: int | None = None,
    warmup: float | None = None,
    max_grad_norm: float | None = None,
    init: StrPath | None = None,
    feature_weights: bool | None = None,
    margin: float | None = None,
    refit: bool | None = None,
    layers: int | None = None,
    width: int | None = None,
    pooling: choices.Pooling | None = None,
    dense: int | None = None,
    vectors: StrPath | None = None,
    freeze: bool | None = None,
    head_lr: float | None = None,
    mask_position: int | None = None,
    nproc: int | None = None,
    device: choices.Device = "auto",
    checkpoint_seconds: float = 300.0,
    cache_dir: StrPath | None = None,
    recipe: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> TrainResult:
    """Train a classifier on a dataset, and save it in the folder `output`.

    Each keyword is the flag of the same name, and docs/settings.md describes them all. One that is
    None is chosen for the model and the dataset. Under torchrun, every rank makes the same call.

    Calling it again resumes from the last checkpoint, and does nothing if the model is up to date.
    A model that was trained with other data or settings is replaced only with `overwrite=True`.

        result = train("dataset", "model", epochs=3, class_weights="balanced")
        print(result.summary.valid_accuracy)
    """


def _as_released(given: TrainSettings, chosen: TrainSettings, manifest: Manifest) -> TrainSettings:
    """Return the settings that release 0.5.0 chose from the same flags, if it took them."""
    if chosen.init or given.pooling == "mean":
        return chosen
    if chosen.model == "fasttext":
        earlier = released_defaults(given, manifest)
        unset = (x for x in ("loss", "dim", "epochs") if getattr(given, x) is None)
        return replace(chosen, **{name: earlier[name] for name in unset})
    return _encoder_as_released(given, chosen) if chosen.model_entry.needs_encoder else chosen


def _encoder_as_released(given: TrainSettings, chosen: TrainSettings) -> TrainSettings:
    kind = model_class(given.model)
    assert issubclass(kind, Bert)
    filled = {n: x for n, x in kind.fixed_defaults(given).items() if getattr(given, n) is None}
    filled |= {n: getattr(given, n) or None for n in ("head_lr", "warmup", "max_grad_norm")}
    filled |= {"loss": chosen.loss, "patience": chosen.patience, "pooling": None}
    precision = "fp32" if given.precision == "auto" else given.precision
    return replace(given, **filled, precision=precision)


def _began(job: TrainJob, root: AnyPath, overwrite: bool) -> str | None:
    """Return the job's key if `root` holds its checkpoint, or its model and that is to be kept."""
    folders = (x for key in (job.key, _oldest_key(job)) for x in data_folders(root, key))
    is_kept = not overwrite and ModelManifest.exists_in(root)
    if is_kept and ModelManifest.load(root).key == job.key:
        return job.key
    return job.key if any((x / "checkpoint.safetensors").is_file() for x in folders) else None


def _oldest_key(job: TrainJob) -> str:
    return job.model_copy(update={"sources": list(_sources(job.settings))}).key


def _unused_settings(
    settings: TrainSettings, manifest: Manifest, root: AnyPath, cache_dir: StrPath | None
) -> Iterator[str]:
    """Yield a remark on each setting that has no effect on this dataset.

    They are not errors, since a script may pass the same settings for other datasets.
    """
    if settings.patience and "valid" not in manifest.splits:
        yield "--patience had no effect, since the dataset has no validation rows"
    if manifest.encoder and settings.model != "fasttext":
        yield "--encoder had no effect, since only --model fasttext reads its vectors"
    if cache_dir and isinstance(root, Path):
        yield "--cache-dir had no effect, since the dataset is local"


def _useful_ranks(job: TrainJob) -> int:
    """Return the default number of ranks. More GPUs help only dense models with large batches."""
    settings = job.settings
    if not model_class(settings.model).SCALES_OVER_GPUS or job.device == "cpu" or launched_ranks():
        return 1
    by_rows = (settings.batch_size or 0) // _ROWS_PER_GPU
    return max(1, min(usable_gpus(), by_rows or (settings.max_tokens or 0) // _TOKENS_PER_GPU))


def _sources(settings: TrainSettings) -> Iterator[str]:
    """Yield checksums of the files that the settings name, as each machine may have its own."""
    if settings.model not in MODELS:
        yield checksum(Path(settings.model.rpartition(":")[0]).read_bytes())
    if settings.vectors:
        yield file_checksum(as_path(settings.vectors))
    if settings.init:
        yield earlier_model(settings.init).weights.checksum


def _encoder_files(settings: TrainSettings, manifest: Manifest) -> list[str]:
    """Return checksums of a local encoder's weights and config. One on the hub has only a name."""
    if settings.init or not settings.model_entry.needs_encoder:
        return []
    folder = Path(str(manifest.settings.pretrained))
    files = sorted([*folder.glob("*.safetensors"), *folder.glob("config.json")])
    return list(map(file_checksum, files))
