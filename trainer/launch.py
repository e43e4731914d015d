"""`train`: check what can be checked up front, then start or join the ranks."""

from dataclasses import dataclass
from typing import Any

from gramshard.schemas.dataset import Dataset
from gramshard.schemas.errors import GramshardError
from gramshard.schemas.model_manifest import ModelManifest, TrainingSummary
from gramshard.schemas.output import needs_writing
from gramshard.schemas.paths import StrPath, as_path
from gramshard.schemas.settings import LaunchSettings, TrainSettings, require, split_keywords
from gramshard.trainer.fasttext import check_fits_in_memory, fill_defaults
from gramshard.trainer.group import choose_device, join_group, launched_ranks
from gramshard.trainer.job import TrainJob
from gramshard.trainer.local_ranks import run_local_ranks
from gramshard.trainer.loop import run_rank


@dataclass(frozen=True)
class TrainResult:
    summary: TrainingSummary
    up_to_date: bool  # the output already held this model, and nothing was done
    rank: int


def train(
    dataset: StrPath,
    output: StrPath,
    *,
    cache_dir: StrPath | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **settings: Any,
) -> TrainResult:
    """Train into `output`. `settings` are fields of `TrainSettings` and `LaunchSettings`."""
    launch, chosen = split_keywords(settings, LaunchSettings, TrainSettings)
    manifest = Dataset(dataset, cache_dir).manifest
    job = TrainJob(
        dataset=as_path(dataset),
        cache_dir=None if cache_dir is None else as_path(cache_dir),
        fingerprint=manifest.fingerprint,
        output=as_path(output),
        settings=fill_defaults(chosen, manifest),
        device=launch.device,
        checkpoint_seconds=launch.checkpoint_seconds,
        progress=progress,
    )
    # One by default: every rank applies the whole update, so more of them save little.
    nproc = launch.nproc or 1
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


def _finished_summary(job: TrainJob, overwrite: bool) -> str | None:
    if needs_writing(job.output, ModelManifest, job.key, overwrite):
        return None
    return ModelManifest.load(job.output).training.model_dump_json()
