"""Scoring a model on a dataset's split or on a labelled file. Each row counts once."""

import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from gramshard.inference.classifier import BaseClassifier, load_model
from gramshard.inference.evaluation.metrics import AnyEvaluation, MaskEvaluation
from gramshard.inference.evaluation.mistakes import Mistake, Mistakes, Residual
from gramshard.inference.evaluation.sources import FileRows, SplitRows
from gramshard.inference.thresholds import threshold_for
from gramshard.inference.writers.prediction_files import mistakes_file
from gramshard.readers.files.partitions import labelled_path
from gramshard.readers.memory.staging import calling_files, stage
from gramshard.readers.memory.tables import (
    TABLE_NAME,
    MemoryTable,
    Table,
    naming_columns,
    open_inputs,
)
from gramshard.readers.transform import Transform
from gramshard.runtime.errors import (
    require,
    require_at_least,
    require_unset,
)
from gramshard.runtime.messages import counted, listed
from gramshard.runtime.progress import Progress
from gramshard.schemas.keywords import implemented_by
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.settings import column_names
from gramshard.schemas.train_settings import Device
from gramshard.storage.paths import StrPath, as_path

_TOP_K = 5
_NEEDS_LABELS = "is for a model that predicts labels"
_logger = logging.getLogger(__name__)


def _evaluate(model: StrPath | BaseClassifier, data: Any, **keywords: Any) -> AnyEvaluation:
    inputs = open_inputs(data, "data")
    require(len(inputs) == 1, "`data` takes one dataset, one file's name or one table with rows.")
    if not isinstance(table := inputs[0], MemoryTable):
        return _evaluate_stored(model, table, None, **keywords)
    with TemporaryDirectory(prefix="gramshard-") as folder:
        path = Path(folder, f"rows{table.SUFFIX}")
        with calling_files({path: TABLE_NAME}):
            stage(table, path)
            return _evaluate_stored(model, path, TABLE_NAME, **naming_columns(keywords, table))


def _evaluate_stored(
    model: StrPath | BaseClassifier,
    data: StrPath,
    name: str | None,
    split: str | None = None,
    progress: bool = False,
    top_k: int | None = None,
    threshold: float | None = None,
    target_precision: float | None = None,
    mistakes: StrPath | None = None,
    overwrite: bool = False,
    code: str | None = None,
    device: str = "auto",
    transform: Transform = None,
    keep_column: str | int | Sequence[str | int] = (),
    **reading: Any,
) -> AnyEvaluation:
    require(mistakes is not None or not overwrite, "--overwrite is for --mistakes. Leave it out.")
    label, path = labelled_path(data)
    if is_dataset := (path / Manifest.FILE_NAME).exists():
        given = reading | {"transform": transform, "keep_column": keep_column or None}
        require_unset(given, f"is for a file, and {path} is a dataset")
    if isinstance(classifier := model, BaseClassifier):
        loading = {"code": code, "transform": transform, "device": None if device == "auto" else 1}
        require_unset(loading, "was settled when the model was loaded")
    else:
        classifier = load_model(classifier, code, device, "none" if is_dataset else transform)
    _check_options(classifier, top_k, mistakes, reading)
    threshold = _choose_threshold(classifier, threshold, target_precision)
    rows: SplitRows | FileRows
    if is_dataset:
        rows = SplitRows(classifier, path, split)
    else:
        rows = FileRows(classifier, path, label, column_names(keep_column), reading, name)
        require(split is None, f"--split is for a dataset, and {path} is not one.")
    result = _score(classifier, rows, top_k or _TOP_K, threshold, mistakes, overwrite, progress)
    if is_dataset and result.source == "valid" and split is None:
        _logger.warning("There is no test split, so this reports on the validation rows.")
    if is_dataset and result.source == "valid" and target_precision is not None:
        _logger.warning("The threshold was chosen on validation rows, so this is optimistic.")
    _warn_of_unscored(result)
    return result


def _check_options(
    classifier: BaseClassifier, top_k: int | None, mistakes: StrPath | None, reading: dict[str, Any]
) -> None:
    """Refuse the options that this kind of model has no use for."""
    require_at_least("--top-k", top_k, 1)
    if not classifier.multi_label:
        given = {"top_k": top_k, "label_separator": reading.get("label_separator")}
        require_unset(given, "is for a multi-label model")
    if not classifier.needs_labels:
        require_unset({"mistakes": mistakes}, _NEEDS_LABELS)


def _choose_threshold(
    classifier: BaseClassifier, threshold: float | None, target_precision: float | None
) -> float | None:
    classifier.check_threshold(threshold)
    if target_precision is None:
        return threshold
    if classifier.is_regression or not classifier.needs_labels:
        require_unset({"target_precision": target_precision}, _NEEDS_LABELS)
    require(0 < target_precision <= 1, "--target-precision must be above 0, and at most 1.")
    require(threshold is None, "Give --threshold or --target-precision, but not both.")
    return threshold_for(target_precision, classifier.precisions, classifier.root)


def _score(
    classifier: BaseClassifier,
    rows: SplitRows | FileRows,
    top_k: int,
    threshold: float | None,
    mistakes: StrPath | None,
    overwrite: bool,
    progress: bool,
) -> AnyEvaluation:
    """Score the rows, and write the mistakes if a file is named for them."""
    writing = (
        nullcontext()
        if mistakes is None
        else mistakes_file(as_path(mistakes), rows.files, classifier.is_regression, overwrite)
    )
    with writing as write, Progress(progress) as bars:
        source = rows.source(bars)
        source = source if write is None else source._replace(keeps_all_mistakes=True)
        result = classifier.evaluate(source, top_k, threshold)
        if isinstance(result, MaskEvaluation):
            return result
        found: Any = rows.completed(result.mistakes, write is not None)
        if write:
            write(found, rows.kept_types)
    kind = Residual if classifier.is_regression else Mistake
    table: Any = Mistakes(found, rows.kept_types, kind)
    return replace(result, mistakes=table)


def _warn_of_unscored(result: AnyEvaluation) -> None:
    if result.rejected:
        _logger.warning("%s could not be scored.", counted(result.rejected, "rejected row"))
    if unseen := listed(getattr(result, "unseen_labels", ()), 10):
        _logger.warning("Training never saw these labels, so they count as errors: %s.", unseen)


@implemented_by(_evaluate)
def evaluate(  # type: ignore[empty-body]
    model: StrPath | BaseClassifier,
    data: StrPath | Table,
    split: str | None = None,
    progress: bool = False,
    *,
    top_k: int | None = None,
    threshold: float | None = None,
    target_precision: float | None = None,
    mistakes: StrPath | None = None,
    overwrite: bool = False,
    keep_column: str | int | Sequence[str | int] = (),
    code: str | None = None,
    device: Device = "auto",
    transform: str | Callable[[Any], Any] | None = None,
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
) -> AnyEvaluation:
    """Score a model on a dataset's split, or on a labelled file or table. Each row counts once.

    `model` is a folder or a loaded model, and a table is any that `build` takes.

    The default split is `test`, or else `valid`. The keywords from `text` on say how to read a
    file, as they do for `build`, and the model's own columns are the default.

    For a multi-label model, `threshold` replaces the model's own, and `top_k` (5) is the largest k
    of precision and recall at k. For any other classifier, a `threshold` adds the share of rows
    whose confidence reaches it, and the accuracy on those rows. `target_precision` takes the
    lowest threshold that reached that precision on the validation rows.

    A regression model takes none of those three, and its result has `rmse`, `mae` and `spearman`.

    `mistakes` names a file for every wrong prediction, which `overwrite` lets it replace. Each
    mistake has a dataset's kept columns, or the columns of a file that `keep_column` names. The
    result's `mistakes` has the worst 50, or all of them if they are written or come from a table.

        result = evaluate("model", "test.csv")
        print(result.accuracy, result.macro_f1, result.classes["pos"].recall)
    """
