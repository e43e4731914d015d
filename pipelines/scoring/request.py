"""From a user's arguments to a scoring job, with all that can be checked before it starts."""

import glob
import json
import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from gramshard.inference.base_classifier import BaseClassifier
from gramshard.inference.classifier import Classifier
from gramshard.inference.regressor import Regressor
from gramshard.pipelines.engine.work_folder import work_folder_of
from gramshard.pipelines.launch import library_versions, work_parent
from gramshard.pipelines.planning.sources import FileState
from gramshard.pipelines.scoring import results
from gramshard.pipelines.scoring.formats.base import TakenColumnError
from gramshard.pipelines.scoring.job import CorpusInput, ModelSource, ScoreJob, model_checksum
from gramshard.pipelines.scoring.planning import open_input
from gramshard.pipelines.scoring.workflow import score_workflow
from gramshard.readers.detection import refuse_unused_settings
from gramshard.readers.files.streams import suffix_of
from gramshard.readers.inputs import expand
from gramshard.readers.labels import label_key
from gramshard.runtime.errors import GramshardError, RetryableError, require, require_unset
from gramshard.runtime.messages import listed
from gramshard.runtime.processes import UNNEEDED
from gramshard.runtime.user_code import UserFunction
from gramshard.schemas.score_manifest import BANDS, METADATA_FOLDER, ScoreManifest
from gramshard.schemas.settings import ReadSettings, RunnerSettings, ScoreSettings
from gramshard.storage.files import checksum, file_checksum
from gramshard.storage.output import Output, check_empty
from gramshard.storage.paths import AnyPath, children, fetch_each

LARGE_FILE_BYTES = 4 * 2**20
_FILES_CHECKED = 8  # if none of the first ones can be read, the settings are at fault


def find_inputs(names: Sequence[AnyPath], output: AnyPath) -> list[CorpusInput]:
    """Expand folders and globs, and name each file relative to the folder that holds them all."""
    require(names, "Name at least one input file.")
    require(len({str(x).partition("://")[1] for x in names}) == 1, "Mix no URLs with local paths.")
    inside = _absolute(output).parts
    found = dict.fromkeys(_absolute(file) for name in names for file in expand(name))
    files = [file for file in found if file.parts[: len(inside)] != inside]
    require(files, f"The inputs lie in {output}. Give -o another folder.")
    levels = zip(*(_anchor(_absolute(name)) for name in names), strict=False)
    depth = len(list(takewhile(lambda folders: len({*folders}) == 1, levels)))

    def describe(file: AnyPath) -> CorpusInput:
        if not file.is_file():
            cause = "it holds no data file" if file.is_dir() else "no such file"
            raise GramshardError(f"{file}: {cause}.")
        state, name = FileState.of(file), Path(*file.parts[depth:])
        return CorpusInput(name=name, path=file, bytes=state.size, digest=state.digest)

    return list(fetch_each(files[0], describe, files))


def describe_model(
    path: AnyPath, model: BaseClassifier, code: str | None, device: str
) -> ModelSource:
    require(model.needs_labels, f"{path} predicts no labels, so it cannot score a corpus.")
    if isinstance(model, Classifier):
        folder, digest = path.resolve(), model_checksum(model.manifest)
    else:
        folder, digest = None, file_checksum(path)
    return ModelSource(
        name=str(path),
        folder=folder,
        checksum=digest,
        code=code and os.path.abspath(code),  # noqa: PTH100  (it ends in a class's name)
        device=device,
        labels=model.labels,
        columns=model.columns,
        is_regression=model.is_regression,
        band_edges=_band_edges(model),
    )


def make_job(
    classifier: BaseClassifier,
    model: ModelSource,
    inputs: list[CorpusInput],
    output: AnyPath,
    transform: UserFunction | None,
    parallelism: int,
    keywords: dict[str, Any],
) -> ScoreJob:
    settings, reading = ScoreSettings.take_from(keywords), ReadSettings.take_from(keywords)
    _check_filter(settings, classifier)
    keep = None if settings.keep is None else _position_of(str(settings.keep), classifier)
    settings = replace(settings, keep=None if keep is None else model.labels[keep])
    unlimited = replace(reading, max_rejected=0).identity()
    scores_key = _key(model.checksum, unlimited, keep, transform and transform.checksum)
    settings_key = _key(scores_key, settings.identity())
    key, root = _key(settings_key, [source.id for source in inputs]), output.resolve()
    needs_torch = isinstance(classifier, Classifier) and classifier.manifest.needs_torch(
        model.device
    )
    return ScoreJob(
        key=key,
        workflow=score_workflow,
        versions=library_versions(),
        output=Output.of(root / METADATA_FOLDER, ScoreManifest, key),
        work=work_folder_of(
            root, work_parent(RunnerSettings.take_from(keywords), root).resolve(), key
        ),
        blocked_imports=() if transform or needs_torch else UNNEEDED,
        model=model,
        settings=settings,
        reading=reading,
        transform=transform,
        keep=keep,
        scores_key=scores_key,
        settings_key=settings_key,
        parallelism=parallelism,
        large_file_bytes=LARGE_FILE_BYTES,
    )


def check_first_files(job: ScoreJob, inputs: list[CorpusInput]) -> None:
    """Refuse at once what would fail every file. One damaged file is left for the job to report."""
    errors = []
    for source in inputs[:_FILES_CHECKED]:
        try:
            file = open_input(job, source)
        except (RetryableError, TakenColumnError):
            raise
        except (GramshardError, PermissionError) as error:
            errors.append(error)
            continue
        if file and len({suffix_of(each.path) for each in inputs}) == 1:
            refuse_unused_settings(job.reading, [file.layout])
        return
    raise errors[0]


def clear_stale_results(job: ScoreJob, inputs: list[CorpusInput], overwrite: bool) -> None:
    """Remove the results that this job will not keep. Call it while holding the output's lock.

    The result of an input that has since changed is replaced without asking.
    """
    folder, ours = job.output.root, {results.receipt_path(job, source) for source in inputs}
    paths = [
        x for x in children(folder / results.RECEIPTS) if x.suffix == ".json" and x not in ours
    ]
    places = {(source.name, source.path) for source in inputs}
    stale = list(zip(paths, fetch_each(folder, results.read_receipt, paths), strict=True))
    for path, receipt in () if overwrite else stale:
        advice = "Pass --overwrite to replace its contents, or give -o another folder."
        if not path.name.startswith(job.settings_key):
            raise GramshardError(
                f"{folder.parent} was scored with another model or other settings. {advice}"
            )
        if receipt and (receipt.input.name, receipt.input.path) not in places:
            raise GramshardError(
                f"{folder.parent} holds the output for {receipt.input.path}, which is not among "
                f"these inputs under the name {receipt.input.name}. {advice}"
            )
    job.output.document.unlink(missing_ok=True)
    for path, receipt in stale:
        if receipt:
            results.remove_output(job, receipt.input)
        path.unlink(missing_ok=True)
    in_use = {results.SavedScores(job, source).stem for source in inputs}
    for path in children(folder / results.SCORES):
        if path.name.removesuffix(path.suffix) not in in_use:
            path.unlink(missing_ok=True)


def check_output(output: AnyPath) -> None:
    if not (output / METADATA_FOLDER).is_dir():
        check_empty(output)


def _check_filter(settings: ScoreSettings, classifier: BaseClassifier) -> None:
    """Refuse a way of choosing rows that does not suit the model."""
    if classifier.is_regression:
        given = {"keep": settings.keep, "min_probability": settings.min_probability}
        require_unset(given, "is for labels, and a regression model filters by --top alone")
        return
    has_rule = settings.min_probability is not None or settings.top is not None
    require(settings.keep is not None or not has_rule, "Name the label to filter by, with --keep.")
    require(
        settings.keep is None or has_rule,
        "--keep needs --min-probability or --top. With a probability of 0, every row is kept.",
    )


def _band_edges(model: BaseClassifier) -> list[float]:
    """Return the histogram's edges. In regression they are round numbers around the mean."""
    if not isinstance(model, Regressor):
        return [at / BANDS for at in range(BANDS + 1)]
    mean, std = model.moments
    width = float(f"{std / 4:.1g}")
    edges = (round(mean / width) + np.arange(BANDS + 1) - BANDS // 2) * width
    return [float(f"{edge:.12g}") for edge in edges]


def _position_of(label: str, classifier: BaseClassifier) -> int:
    """Find a label as it is spelt, or else as labels in files are matched."""
    name = label if label in classifier.labels else classifier.known_labels.get(label_key(label))
    require(
        name is not None,
        f'The model has no label "{label}". It has: {listed(classifier.labels, 20)}.',
    )
    return classifier.labels.index(name or "")


def _absolute(path: AnyPath) -> AnyPath:
    """Links are not followed, since a link's own name is the one to keep."""
    return Path(os.path.abspath(path)) if isinstance(path, Path) else path  # noqa: PTH100


def _anchor(name: AnyPath) -> tuple[str, ...]:
    """Return the parts of the folder that a name is, or lies in, or that a glob starts from."""
    if name.exists():
        return name.parts if name.is_dir() else name.parts[:-1]
    return tuple(takewhile(lambda part: not glob.has_magic(part), name.parts[:-1]))


def _key(*parts: object) -> str:
    return checksum(json.dumps(parts).encode())
