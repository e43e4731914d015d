"""`train`: check what can be checked up front, then start or join the ranks."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

from gramshard.schemas.dataset import Dataset
from gramshard.schemas.errors import GramshardError
from gramshard.schemas.files import checksum
from gramshard.schemas.model_manifest import ModelManifest, TrainingSummary
from gramshard.schemas.output import needs_writing
from gramshard.schemas.paths import StrPath, as_path
from gramshard.schemas.recipes import with_recipe
from gramshard.schemas.settings import (
    MODELS,
    LaunchSettings,
    TrainSettings,
    require,
    split_keywords,
)
from gramshard.trainer.creation import check_fits_in_memory, fill_defaults
from gramshard.trainer.devices import choose_device, usable_gpus
from gramshard.trainer.group import join_group, launched_ranks
from gramshard.trainer.job import TrainJob
from gramshard.trainer.local_ranks import run_local_ranks
from gramshard.trainer.loop import run_rank
from gramshard.trainer.models import model_class

_ROWS_PER_GPU = 32


@dataclass(frozen=True)
class TrainResult:
    summary: TrainingSummary
    up_to_date: bool  # the output already held this model, and nothing was done
    rank: int


def train(
    dataset: StrPath,
    output: StrPath,
    *,
    recipe: str | None = None,
    cache_dir: StrPath | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **settings: Any,
) -> TrainResult:
    """Train into `output`. `settings` are fields of `TrainSettings` and `LaunchSettings`."""
    launch, chosen = split_keywords(
        with_recipe(recipe, "train", settings), LaunchSettings, TrainSettings
    )
    manifest = Dataset(dataset, cache_dir).manifest
    chosen = fill_defaults(chosen, manifest)
    gains = model_class(chosen.model).gains_from_gpu(chosen, manifest)
    job = TrainJob(
        dataset=as_path(dataset),
        cache_dir=None if cache_dir is None else as_path(cache_dir),
        fingerprint=manifest.fingerprint,
        output=as_path(output),
        settings=chosen,
        sources=list(_sources(chosen)),
        device="cpu" if launch.device == "auto" and not gains else launch.device,
        checkpoint_seconds=launch.checkpoint_seconds,
        progress=progress,
    )
    nproc = launch.nproc or _useful_ranks(job)
    require(nproc == 1 or not launched_ranks(), "Under torchrun, leave --nproc out.")
    choose_device(job.device, nproc)
    check_fits_in_memory(job.settings, manifest, nproc)
    with join_group(job.device if nproc == 1 else "cpu") as group:
        if group.ask_leader(lambda: job.key) != job.key:
            raise GramshardError(
                f"Rank {group.rank} has another dataset or other settings than rank 0."
            )
        if finished := group.ask_leader(lambda: _finished_summary(job, overwrite)):
            return TrainResult(TrainingSummary.model_validate_json(finished), True, group.rank)
        summary = run_rank(job, group) if nproc == 1 else run_local_ranks(job, nproc)
        return TrainResult(summary, False, group.rank)


def _useful_ranks(job: TrainJob) -> int:
    """More help only where the time goes to dense layers, and each GPU still gets enough rows."""
    settings = job.settings
    if (
        settings.model not in ("bilstm", "bert", "fill-mask")
        or job.device == "cpu"
        or launched_ranks()
    ):
        return 1
    return max(1, min(usable_gpus(), (settings.batch_size or 0) // _ROWS_PER_GPU))


def _sources(settings: TrainSettings) -> Iterator[str]:
    """By content, since the ranks' machines may each have a copy."""
    if settings.model not in MODELS:
        yield checksum(Path(settings.model.rpartition(":")[0]).read_bytes())
    if settings.vectors:
        with as_path(settings.vectors).open("rb") as source:
            yield hashlib.file_digest(source, xxhash.xxh3_64).hexdigest()


def _finished_summary(job: TrainJob, overwrite: bool) -> str | None:
    if needs_writing(job.output, ModelManifest, job.key, overwrite):
        return None
    return ModelManifest.load(job.output).training.model_dump_json()
