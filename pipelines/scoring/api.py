"""The `score` function, which runs the scoring job unless its output is up to date."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from gramshard.inference.classifier import load_model
from gramshard.inference.fasttext.classifier import FastTextClassifier
from gramshard.pipelines import launch
from gramshard.pipelines.engine.runners import Runner
from gramshard.pipelines.engine.work_folder import tidy_after_earlier_job, using_work_folder
from gramshard.pipelines.scoring import request
from gramshard.pipelines.scoring.job import (
    FASTTEXT_FILE,
    INPUTS_FILE,
    CorpusInput,
    CorpusInputs,
    ScoreJob,
)
from gramshard.pipelines.scoring.results import REJECTS, SavedScores, valid_receipt
from gramshard.runtime.errors import DamagedFileError, GramshardError, RetryableError, require_unset
from gramshard.runtime.messages import counted
from gramshard.runtime.progress import Progress
from gramshard.schemas.keywords import implemented_by
from gramshard.schemas.score_manifest import ScoreManifest
from gramshard.schemas.settings import RunnerSettings, ScoreSettings
from gramshard.schemas.train_settings import Device
from gramshard.storage.output_guard import locked_folder
from gramshard.storage.paths import StrPath, as_path, fetch_each

_CLUSTER_PARALLELISM = 256  # Beam does not tell how many workers a cluster has
_FAILURES_SHOWN = 5
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScoreSummary:
    """What a call of `score` did. The rows are those of all files, including the reused ones.

    Attributes:
        files: The number of input files.
        files_reused: How many of those an earlier call had already scored.
        rows_read: The sum of the next three.
        rows: The rows that were written.
        filtered: The rows that scored too low, or that the transform dropped.
        rejected: The malformed rows, which are saved with their reasons.
        seconds: The wall-clock time of the call.
    """

    files: int
    files_reused: int
    rows_read: int
    rows: int
    filtered: int
    rejected: int
    seconds: float


def _score(
    model: StrPath,
    inputs: launch.Files,
    output: StrPath,
    code: str | None = None,
    device: str = "auto",
    overwrite: bool = False,
    progress: bool = False,
    **keywords: Any,
) -> ScoreSummary:
    started, root = time.monotonic(), as_path(output)
    _, running = ScoreSettings.take_from(keywords), RunnerSettings.take_from(keywords)
    require_unset({"label_separator": keywords.get("label_separator")}, "is for labelled rows")
    names = list(map(as_path, launch.as_names(inputs)))
    shared = [as_path(model)] if as_path(model).is_dir() else []  # a fastText file is copied
    runner = launch.choose_runner(running, root, [*names, *shared])
    files = request.find_inputs(names, root)
    request.check_output(root)
    classifier = load_model(model, code, device, keywords.get("transform"))
    transform = classifier.transform  # which the job applies to whole rows
    workers = launch.local_workers(running, runner, sum(file.bytes for file in files))
    source = request.describe_model(as_path(model), classifier, code, device)
    parallelism = workers if runner.uses_pool else _CLUSTER_PARALLELISM
    job = request.make_job(classifier, source, files, root, transform, parallelism, keywords)
    if _is_up_to_date(job):
        reused = len(files)
        tidy_after_earlier_job(job)
    else:
        request.check_first_files(job, files)
        with locked_folder(job.output.root):
            request.clear_stale_results(job, files, overwrite)
        job = job.model_copy(update={"output": job.output.model_copy(update={"replaces": None})})
        reused = sum(fetch_each(root, lambda file: _is_scored(job, file), files))
        with using_work_folder(
            job, {INPUTS_FILE: CorpusInputs(files=files).model_dump_json().encode()}
        ):
            if isinstance(classifier, FastTextClassifier):
                with job.create(FASTTEXT_FILE) as sink:
                    classifier.save_compact(sink)
            del classifier  # each worker has its own
            _run(job, runner, workers, progress)
    done = _checked_manifest(job)
    counts = done.rows_read, done.rows, done.filtered, done.rejected
    return ScoreSummary(len(files), reused, *counts, time.monotonic() - started)


@implemented_by(_score)
def score(  # type: ignore[empty-body]
    model: StrPath,
    inputs: launch.Files,
    output: StrPath,
    *,
    keep: str | None = None,
    min_probability: float | None = None,
    top: float | None = None,
    prefix: str = "",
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
    transform: str | Callable[[Any], Any] | None = None,
    code: str | None = None,
    device: Device = "auto",
    workers: int | None = None,
    work_dir: StrPath | None = None,
    shared_disk: bool = False,
    beam_options: Sequence[str] = (),
    overwrite: bool = False,
    progress: bool = False,
) -> ScoreSummary:
    """Predict a label for every row of a corpus, and write the rows again in the folder `output`.

    `model` is a trained model's folder, or a fastText `.bin` or `.ftz` file. `inputs` is one name
    or a list: files, folders, globs, or `s3://` and `gs://` URLs. Each input gets one output,
    with the same relative name, format and compression. Its rows gain `predicted_label` and
    `probability`. With `keep`, they also gain `score`, which is that label's probability, and only
    those that pass `min_probability` or `top` are written. A regression model adds only `score`,
    which is its predicted value, and takes `top` without `keep`.

    Calling it again resumes an interrupted job, and scores only the files that are new or have
    changed. A file that cannot be read raises `GramshardError`, once the others are written.

    Example:
        score("model", "crawl/*.parquet", "kept", keep="good", top=0.1)
    """


def _is_up_to_date(job: ScoreJob) -> bool:
    if not ScoreManifest.exists_in(job.output.root):
        return False
    with suppress(DamagedFileError):
        done = ScoreManifest.load(job.output.root)
        if done.key == job.key and not done.failures:
            paths = ((job.output_of(file.name), file.bytes) for file in done.outputs)
            return all(
                fetch_each(
                    job.output.root, lambda x: x[0].is_file() and x[0].stat().st_size == x[1], paths
                )
            )
    return False


def _is_scored(job: ScoreJob, file: CorpusInput) -> bool:
    if job.settings.top is None:
        return valid_receipt(job, file, None) is not None
    return SavedScores(job, file).exists()


def _run(job: ScoreJob, runner: Runner, workers: int, progress: bool) -> None:
    with Progress(progress) as bars:
        runner.run(job, workers, bars)
    if not ScoreManifest.exists_in(job.output.root):
        raise RetryableError(f"The job ended, but {job.output.root.parent} has no manifest.")


def _checked_manifest(job: ScoreJob) -> ScoreManifest:
    """Return the manifest, after reporting its rejected rows and raising for its failed files."""
    done = ScoreManifest.load(job.output.root)
    if done.rejected:
        rows, folder = counted(done.rejected, "malformed row"), job.output.root / REJECTS
        _logger.warning("The job rejected %s, kept with reasons in %s", rows, folder)
    if done.failures:
        causes = [
            cause if file in cause else f"{file}: {cause}" for file, cause in done.failures.items()
        ]
        raise GramshardError(
            f"{counted(len(causes), 'file')} could not be scored. The other {len(done.outputs):,} "
            f"are written, and a rerun will keep them. {' '.join(causes[:_FAILURES_SHOWN])}"
            + (" `gramshard inspect` lists them all." if len(causes) > _FAILURES_SHOWN else "")
        )
    return done
