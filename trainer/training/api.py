"""`train`: check what can be checked up front, then start or join the ranks."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

from gramshard.runtime.errors import GramshardError, require
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.keywords import implemented_by
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.model_manifest import ModelManifest, TrainingSummary
from gramshard.schemas.recipes import with_recipe
from gramshard.schemas.registry import MODELS
from gramshard.schemas.settings import (
    Device,
    LaunchSettings,
    Loss,
    OptimizerName,
    Pooling,
    Precision,
    Schedule,
    TrainSettings,
)
from gramshard.storage.files import checksum
from gramshard.storage.output import Output, data_folders, needs_writing
from gramshard.storage.paths import AnyPath, StrPath, as_path
from gramshard.trainer.distributed.devices import choose_device, usable_gpus
from gramshard.trainer.distributed.process_group import join_group, launched_ranks
from gramshard.trainer.models import model_class
from gramshard.trainer.training.checkpointer import migrate_checkpoint
from gramshard.trainer.training.job import TrainJob
from gramshard.trainer.training.loop import run_rank
from gramshard.trainer.training.setup import check_fits_in_memory, fill_defaults
from gramshard.trainer.training.spawn import spawn_ranks

_ROWS_PER_GPU = 32


@dataclass(frozen=True)
class TrainResult:
    """What a call of `train` did, on this rank. `summary` is also stored with the model."""

    summary: TrainingSummary
    up_to_date: bool  # the output already held this model, and nothing was done
    rank: int


def _train(
    dataset: StrPath,
    output: StrPath,
    recipe: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **keywords: Any,
) -> TrainResult:
    keywords = with_recipe(recipe, "train", keywords)
    launch, chosen = LaunchSettings.take_from(keywords), TrainSettings.take_from(keywords)
    cache_dir = launch.cache_dir
    manifest = Dataset(dataset, cache_dir).manifest
    remarks = list(_without_effect(chosen, manifest, cache_dir and as_path(dataset)))
    chosen = fill_defaults(chosen, manifest)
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
    require(
        not (launch.nproc and launched_ranks()) or launch.nproc == launched_ranks() == 1,
        "Under torchrun, leave --nproc out.",
    )
    choose_device(job.device, nproc)
    check_fits_in_memory(job.settings, manifest, nproc)
    with join_group(job.device if nproc == 1 else "cpu") as group, ExitStack() as lock:
        if group.ask_leader(lambda: job.key) != job.key:
            raise GramshardError(
                f"Rank {group.rank} has another dataset or other settings than rank 0."
            )

        def claim_output() -> str | None:
            """Returns the summary of the model, if that is there already."""
            nonlocal job
            target = Output.of(as_path(output), ModelManifest, job.key)
            if not needs_writing(target.root, ModelManifest, job.key, overwrite):
                return ModelManifest.load(target.root).training.model_dump_json()
            lock.enter_context(target.locked())
            job = job.model_copy(update={"output": target})
            if encoder_files:  # 0.3.0 left them out of the key
                earlier = job.model_copy(update={"sources": list(_sources(chosen))})
                migrate_checkpoint(data_folders(target.root, earlier.key)[0], target.data)
            return None

        if finished := group.ask_leader(claim_output):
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
    schedule: Schedule = "linear",
    clip: float | None = None,
    precision: Precision = "fp32",
    optimizer: OptimizerName | None = None,
    loss: Loss = "softmax",
    class_weights: str | None = None,
    feature_weights: bool | None = None,
    layers: int | None = None,
    width: int | None = None,
    pooling: Pooling | None = None,
    dense: int | None = None,
    vectors: StrPath | None = None,
    freeze: bool | None = None,
    mask_position: int | None = None,
    nproc: int | None = None,
    device: Device = "auto",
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


def _without_effect(settings: TrainSettings, manifest: Manifest, cached: object) -> Iterator[str]:
    """Settings that this dataset gives no use. A script may pass them for others."""
    if settings.patience and "valid" not in manifest.splits:
        yield "--patience had no effect, since the dataset has no validation rows"
    if isinstance(cached, Path):
        yield "--cache-dir had no effect, since the dataset is local"


def _useful_ranks(job: TrainJob) -> int:
    """More help only where the time goes to dense layers, and each GPU still gets enough rows."""
    settings = job.settings
    if not model_class(settings.model).SCALES_OVER_GPUS or job.device == "cpu" or launched_ranks():
        return 1
    return max(1, min(usable_gpus(), (settings.batch_size or 0) // _ROWS_PER_GPU))


def _sources(settings: TrainSettings) -> Iterator[str]:
    """By content, since the ranks' machines may each have a copy."""
    if settings.model not in MODELS:
        yield checksum(Path(settings.model.rpartition(":")[0]).read_bytes())
    if settings.vectors:
        yield _digest(as_path(settings.vectors))


def _encoder_files(settings: TrainSettings, manifest: Manifest) -> list[str]:
    """The checksums of a local encoder's weights and sizes. One on the hub goes by its name."""
    if not settings.model_entry.needs_encoder:
        return []
    folder = Path(str(manifest.settings.pretrained))
    return list(map(_digest, sorted([*folder.glob("*.safetensors"), *folder.glob("config.json")])))


def _digest(file: AnyPath) -> str:
    with file.open("rb") as source:
        return hashlib.file_digest(source, xxhash.xxh3_64).hexdigest()
