"""The `build` function, which runs the pipeline unless its output is up to date."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from gramshard.pipelines.engine.markers import finished_tasks
from gramshard.pipelines.engine.tasks import task_sizes
from gramshard.pipelines.engine.work_folder import tidy_after_earlier_job, using_work_folder
from gramshard.pipelines.launch import Files, as_names, choose_runner, local_workers
from gramshard.pipelines.planning.disk_space import check_disk_space
from gramshard.pipelines.request import BuildRequest, prepare
from gramshard.pipelines.steps.tokenize import TOKENIZE
from gramshard.readers.files.partitions import labelled_path
from gramshard.runtime.errors import RetryableError
from gramshard.runtime.messages import counted
from gramshard.runtime.progress import Progress
from gramshard.schemas.keywords import implemented_by
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.recipes import with_recipe
from gramshard.schemas.settings import (
    BuildFiles,
    CleanMode,
    LabelMode,
    RunnerSettings,
    ShardFormat,
    Task,
)
from gramshard.storage.output import folders_in_use, needs_writing
from gramshard.storage.paths import AnyPath, StrPath, as_path

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class BuildSummary:
    """What a call of `build` did.

    Attributes:
        parts: The number of parts that the input was divided into. A part is a few megabytes of
            rows, and is one unit of work.
        parts_reused: How many of those parts an earlier, interrupted run had already tokenized.
        seconds: The wall-clock time of the call.
        up_to_date: Whether the output already held this dataset. If so, nothing was built, and
            both counts are 0.
    """

    parts: int
    parts_reused: int
    seconds: float
    up_to_date: bool


def _build(
    train: Files,
    output: StrPath,
    recipe: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **keywords: Any,
) -> BuildSummary:
    started = time.monotonic()
    files, running = BuildFiles.take_from(keywords), RunnerSettings.take_from(keywords)
    names = {"train": train, "valid": files.valid, "test": files.test}
    named = {split: list(map(labelled_path, as_names(x))) for split, x in names.items()}
    paths = (path for pairs in named.values() for _, path in pairs)
    runner = choose_runner(running, as_path(output), paths)
    request = BuildRequest(
        files={split: [path for _, path in pairs] for split, pairs in named.items()},
        file_labels={split: [label for label, _ in pairs] for split, pairs in named.items()},
        output=as_path(output),
        settings=with_recipe(recipe, "build", keywords),
        work_dir=_path(running.work_dir),
        label_names=_path(files.label_names),
        vocab_from=_path(files.vocab_from),
        runs_elsewhere=not runner.uses_pool,
    )
    prepared = prepare(request)
    job = prepared.job
    if not needs_writing(request.output, Manifest, job.key, overwrite):
        tidy_after_earlier_job(job)
        return BuildSummary(0, 0, time.monotonic() - started, up_to_date=True)
    if job.settings.limit is None:
        check_disk_space(job, prepared.text_bytes())
    workers = local_workers(running, runner, prepared.input_bytes)
    with using_work_folder(job, prepared.first_files):
        reused = len(finished_tasks(job, TOKENIZE.slug))
        with Progress(progress) as bars:
            runner.run(job, workers, bars)
        if job.data not in folders_in_use(job.output.root, Manifest):
            raise RetryableError(f"The job ended, but {request.output} does not hold its dataset.")
        parts = len(task_sizes(job, TOKENIZE) or ())
    warn_of_rejects(request.output)
    return BuildSummary(parts, reused, time.monotonic() - started, up_to_date=False)


@implemented_by(_build)
def build(  # type: ignore[empty-body]
    train: Files,
    output: StrPath,
    *,
    valid: Files = (),
    test: Files = (),
    text: str | int | Sequence[str | int] = (),
    label: str | int | Sequence[str | int] | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    label_separator: str | None = None,
    rows: str | None = None,
    quote: str | None = None,
    max_rejected: float = 0.01,
    labels: LabelMode | None = None,
    task: Task = "classification",
    keep_column: str | int | Sequence[str | int] = (),
    weight: str | int | None = None,
    label_names: StrPath | None = None,
    vocab_from: StrPath | None = None,
    tokenizer: str = "auto",
    clean: CleanMode | None = None,
    lowercase: bool | None = None,
    ngrams: Literal[1, 2, 3] = 2,
    max_length: int | None = None,
    char_ngrams: Sequence[int] | str | None = None,
    pair: bool = False,
    valid_fraction: float | None = None,
    test_fraction: float = 0.0,
    min_count: int = 2,
    max_vocab: int = 2_000_000,
    buckets: Sequence[int] | None = None,
    limit: int | None = None,
    min_chars: int = 0,
    format: ShardFormat = "arrow",
    dedupe: bool = False,
    near_duplicates: float | str = 0.8,
    transform: str | Callable[[Any], Any] | None = None,
    workers: int | None = None,
    work_dir: StrPath | None = None,
    shared_disk: bool = False,
    beam_options: Sequence[str] = (),
    recipe: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> BuildSummary:
    """Clean, tokenize and shard labelled text into a dataset in the folder `output`.

    `train`, `valid` and `test` each take one name or a list of names: files, folders, globs, or
    `s3://` and `gs://` URLs. The format and the columns are detected unless you give them. Each
    keyword is the flag of the same name, and docs/settings.md describes them all. `labels`, `clean`
    and `lowercase` are chosen from the data and the tokenizer when they are None.

    Calling it again resumes an interrupted build, and does nothing if the dataset is up to date.
    A dataset that was made from other inputs or settings is replaced only with `overwrite=True`.
    Bad input raises `GramshardError`. The result is a `BuildSummary`.

    Example:
        build("train.csv", "dataset", test="test.csv", text=["title", "body"], min_count=3)
    """


def warn_of_rejects(root: AnyPath) -> None:
    manifest = Manifest.load(root)
    if rows := sum(split.rejected for split in manifest.splits.values()):
        rejected, file = counted(rows, "row"), root / manifest.rejects.path
        _logger.warning("The build rejected %s, kept with reasons in %s", rejected, file)


def _path(name: StrPath | None) -> AnyPath | None:
    return None if name is None else as_path(name)
