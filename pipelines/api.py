"""The `build` function, which runs the pipeline unless its output is up to date."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import InitVar, dataclass
from typing import Any, Literal

from gramshard.pipelines.engine.markers import finished_tasks
from gramshard.pipelines.engine.runners import Runner
from gramshard.pipelines.engine.tasks import task_sizes
from gramshard.pipelines.engine.work_folder import tidy_after_earlier_job, using_work_folder
from gramshard.pipelines.engine.workers import run_without_beam
from gramshard.pipelines.job import BuildJob
from gramshard.pipelines.launch import Files, choose_runner, local_workers, work_parent
from gramshard.pipelines.planning.disk_space import check_disk_space
from gramshard.pipelines.planning.tables import BuildInputs
from gramshard.pipelines.request import BuildRequest, prepare
from gramshard.pipelines.steps.tokenize import TOKENIZE
from gramshard.readers.memory.tables import Table
from gramshard.runtime.errors import RetryableError
from gramshard.runtime.messages import counted
from gramshard.runtime.notebook import html_figures, html_table
from gramshard.runtime.processes import has_early_pool
from gramshard.runtime.progress import Progress
from gramshard.schemas.keywords import implemented_by
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.recipes import with_recipe
from gramshard.schemas.settings import (
    SPLITS,
    BuildFiles,
    CleanMode,
    LabelMode,
    RunnerSettings,
    ShardFormat,
    Task,
)
from gramshard.storage.output import folders_in_use, needs_writing
from gramshard.storage.paths import AnyPath, StrPath, as_path
from gramshard.text.tokenizers.spacy.process import spacy_would_import_torch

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
    manifest: InitVar[Manifest]  # not a field, so that it stays out of the summary's JSON

    def __post_init__(self, manifest: Manifest) -> None:
        vars(self)["_manifest"] = manifest

    def _repr_html_(self) -> str:
        manifest: Manifest = vars(self)["_manifest"]
        title = "The dataset is up to date" if self.up_to_date else f"Built in {self.seconds:.1f} s"
        figures = {"columns": manifest.inputs[0].columns.summary(), "ids": manifest.vocab.size}
        splits = manifest.splits.values()
        counts = {"all rows": [x.rows for x in splits]}
        for reason in sorted({reason for x in splits for reason in x.rejected_by_reason}):
            counts[f"rejected: {reason}"] = [x.rejected_by_reason.get(reason, 0) for x in splits]
        rows = [[name, *each] for name, each in counts.items()]
        labels = [[name, *(x.label_counts[name] for x in splits)] for name in manifest.labels]
        return (
            html_figures(title, figures)
            + html_table("Rows", ["", *manifest.splits], rows)
            + (html_table("Labels", ["label", *manifest.splits], labels) if labels else "")
        )


def _build(train: Files | Table, output: StrPath, **keywords: Any) -> BuildSummary:
    summary = run_build(train, as_path(output), **keywords)
    if not summary.up_to_date:
        warn_of_rejects(as_path(output))
    return summary


def run_build(
    train: Files | Table,
    output: AnyPath,
    recipe: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **keywords: Any,
) -> BuildSummary:
    """Do what `build` does, but leave it to the caller to report the rejected rows."""
    started = time.monotonic()
    given = {split: keywords.pop(split, ()) for split in SPLITS} | {"train": train}
    files, running = BuildFiles.take_from(keywords), RunnerSettings.take_from(keywords)
    inputs = BuildInputs(given, output, work_parent(running, output))
    runner = choose_runner(running, output, (x for paths in inputs.files.values() for x in paths))
    settings = with_recipe(recipe, "build", inputs.naming_columns(keywords))
    with inputs.staged() as staged:
        request = BuildRequest(
            files=inputs.files,
            file_labels=inputs.labels,
            staged=staged,
            output=output,
            settings=settings,
            work_dir=_path(running.work_dir),
            label_names=_path(files.label_names),
            vocab_from=_path(files.vocab_from),
            runs_elsewhere=not runner.uses_pool,
        )
        parts = _run(request, runner, running, overwrite, progress)
    manifest, seconds = Manifest.load(output), time.monotonic() - started
    return BuildSummary(*parts or (0, 0), seconds, parts is None, manifest)


def _run(
    request: BuildRequest, runner: Runner, running: RunnerSettings, overwrite: bool, progress: bool
) -> tuple[int, int] | None:
    """Return the number of parts and of reused ones, or None if the dataset is up to date."""
    prepared = prepare(request)
    job = prepared.job
    if not needs_writing(request.output, Manifest, job.key, overwrite):
        tidy_after_earlier_job(job)
        return None
    if job.settings.limit is None:
        check_disk_space(job, prepared.text_bytes())
    with using_work_folder(job, prepared.first_files):
        reused = len(finished_tasks(job, TOKENIZE.slug))
        is_alone = not (running.workers or running.beam_options) and prepared.is_tiny()
        workers = 1 if is_alone else local_workers(running, runner, prepared.input_bytes)
        job = job.model_copy(update={"workers": workers if runner.uses_pool else None})
        with Progress(progress) as bars:
            if is_alone:
                run_without_beam(job, bars, _may_run_here(job))
            else:
                runner.run(job, workers, bars)
        if job.data not in folders_in_use(job.output.root, Manifest):
            raise RetryableError(f"The job ended, but {request.output} does not hold its dataset.")
        return len(task_sizes(job, TOKENIZE) or ()), reused


def _may_run_here(job: BuildJob) -> bool:
    """Return whether the caller's process can spare a worker's start, and be none the worse.

    A transform may crash its process. spaCy would import torch, which only a worker can prevent.
    """
    if has_early_pool(job.blocked_imports):
        return False
    adds_torch = job.settings.uses_spacy and spacy_would_import_torch()
    return not (job.transform or adds_torch)


@implemented_by(_build)
def build(  # type: ignore[empty-body]
    train: Files | Table,
    output: StrPath,
    *,
    valid: Files | Table = (),
    test: Files | Table = (),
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
    encoder: str | None = None,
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
    `s3://` and `gs://` URLs. In place of a name, they take a table: pandas, Polars, Arrow, a
    Hugging Face dataset or a list of dicts. The format and the columns are detected unless you give
    them. Each keyword is the flag of the same name, and docs/settings.md describes them all.
    `labels`, `clean` and `lowercase` are chosen from the data and the tokenizer when they are None.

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
