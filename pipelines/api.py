"""`build`: run the pipeline for a job, unless its output is up to date."""

import math
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gramshard.pipelines.engine.runners import Runner
from gramshard.pipelines.engine.work_folder import tidy_after_earlier_build, using_work_folder
from gramshard.pipelines.planning.disk_space import check_disk_space
from gramshard.pipelines.request import BuildRequest, prepare
from gramshard.pipelines.stages import TOKENIZE, finished_tasks, task_sizes
from gramshard.readers.files.partitions import labelled_path
from gramshard.runtime.errors import RetryableError, UsageError, require, require_at_least
from gramshard.runtime.progress import Progress
from gramshard.runtime.threads import usable_cores
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.recipes import with_recipe
from gramshard.storage.object_store import ObjectPath
from gramshard.storage.output import folders_in_use, needs_writing
from gramshard.storage.paths import AnyPath, StrPath, as_path

Files = StrPath | Sequence[StrPath]

_INPUT_BYTES_PER_WORKER = 2**19  # below this, starting one more costs more than it saves


@dataclass(frozen=True)
class BuildSummary:
    parts: int
    parts_reused: int  # tokenized by an earlier, interrupted run
    seconds: float
    up_to_date: bool  # the output already held this dataset, and nothing was done


def build(
    train: Files,
    output: StrPath,
    *,
    valid: Files = (),
    test: Files = (),
    label_names: StrPath | None = None,
    vocab_from: StrPath | None = None,
    recipe: str | None = None,
    workers: int | None = None,
    work_dir: StrPath | None = None,
    beam_options: Sequence[str] = (),
    shared_disk: bool = False,
    overwrite: bool = False,
    progress: bool = False,
    **settings: Any,
) -> BuildSummary:
    """Build a dataset in `output`. `settings` are fields of `ReadSettings` and `BuildSettings`."""
    started = time.monotonic()
    require_at_least("--workers", workers, 1)
    runner = Runner.named_by(beam_options)
    require(not workers or runner.uses_pool, f"--workers has no effect on {runner.name}'s cluster.")
    require(
        runner.workers in (0, workers) or not workers, "Give --workers or --direct_num_workers."
    )
    named = {"train": _inputs(train), "valid": _inputs(valid), "test": _inputs(test)}
    order = BuildRequest(
        files={split: [path for _, path in pairs] for split, pairs in named.items()},
        file_labels={split: [label for label, _ in pairs] for split, pairs in named.items()},
        output=as_path(output),
        settings=with_recipe(recipe, "build", settings),
        work_dir=_path(work_dir),
        label_names=_path(label_names),
        vocab_from=_path(vocab_from),
        runs_elsewhere=not runner.uses_pool,
    )
    if runner.is_remote and not shared_disk:
        _refuse_local_paths(order, runner)
    prepared = prepare(order)
    job = prepared.job
    if not needs_writing(order.output, Manifest, job.key, overwrite):
        tidy_after_earlier_build(job)
        return BuildSummary(0, 0, time.monotonic() - started, up_to_date=True)
    if job.settings.limit is None:
        check_disk_space(job, prepared.text_bytes())
    useful = math.ceil(prepared.input_bytes / _INPUT_BYTES_PER_WORKER)
    workers = workers or max(runner.workers, 0) or min(usable_cores(), useful)
    with using_work_folder(job, prepared.first_files):
        reused = len(finished_tasks(job, TOKENIZE))
        with Progress(progress) as bars:
            runner.run(job, workers, bars)
        if job.data not in folders_in_use(job.output.root, Manifest):
            raise RetryableError(f"The job ended, but {order.output} does not hold its dataset.")
        parts = len(task_sizes(job, TOKENIZE) or ())
    return BuildSummary(parts, reused, time.monotonic() - started, up_to_date=False)


def _path(name: StrPath | None) -> AnyPath | None:
    return None if name is None else as_path(name)


def _inputs(files: Files) -> list[tuple[str | None, AnyPath]]:
    is_one = isinstance(files, str | os.PathLike | ObjectPath)
    return list(map(labelled_path, [files] if is_one else files or ()))  # type: ignore[arg-type]


def _refuse_local_paths(order: BuildRequest, runner: Runner) -> None:
    places = [("The work folder (--work-dir)", order.work_dir or order.output.parent)]
    places += [("The output", order.output)]
    places += [("The input", path) for paths in order.files.values() for path in paths]
    for what, path in places:
        if isinstance(path, Path):
            raise UsageError(
                f"{what} is local, in {path}, and the workers of {runner.name} may be on other "
                "machines. Use s3:// or gs:// URLs, or pass --shared-disk if every worker has "
                "these folders under the same names."
            )
