"""Scoring a model on a dataset's split or on a labelled file. Each row counts once."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from gramshard.inference.classifier import BaseClassifier, Classifier, load_model
from gramshard.inference.evaluation.evaluators import EvalBatch, EvalSource
from gramshard.inference.evaluation.id_mapping import IdMapping
from gramshard.inference.evaluation.metrics import AnyEvaluation, MaskEvaluation
from gramshard.inference.evaluation.mistakes import Quote, with_kept_types
from gramshard.inference.evaluation.original_texts import spelled_out, with_original_texts
from gramshard.inference.held_out import HeldOut
from gramshard.inference.thresholds import threshold_for
from gramshard.inference.writers.prediction_files import mistakes_file
from gramshard.readers.detection import detect_layouts, read_cells
from gramshard.readers.files.partitions import labelled_path
from gramshard.readers.inputs import expand
from gramshard.readers.label_sets import check_not_joined
from gramshard.readers.labels import split_labels
from gramshard.readers.layout import ExtraColumns
from gramshard.readers.rejects import EXAMPLES, check_rejected, count_malformed, is_malformed
from gramshard.readers.rows import RowBatch, read_rows
from gramshard.readers.transform import Transform, TransformReader
from gramshard.readers.values.kept import KeptTypes, kept_in
from gramshard.runtime.errors import (
    GramshardError,
    UsageError,
    require,
    require_at_least,
    require_unset,
)
from gramshard.runtime.messages import counted, listed
from gramshard.runtime.progress import Progress
from gramshard.runtime.ragged import Ragged
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.keywords import implemented_by
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.settings import ReadSettings, column_names
from gramshard.schemas.shards.loaded_rows import LoadedRows
from gramshard.schemas.train_settings import Device
from gramshard.schemas.vocabulary import Vocabulary
from gramshard.storage.files import as_unicode, read_stored
from gramshard.storage.paths import AnyPath, StrPath, as_path

_BLOCKS_PER_BATCH = 8
_TOP_K = 5
_logger = logging.getLogger(__name__)


def _evaluate(
    model: StrPath,
    data: StrPath,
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
    require_at_least("--top-k", top_k, 1)
    require(mistakes is not None or not overwrite, "--overwrite is for --mistakes. Leave it out.")
    if target_precision is not None:
        require(0 < target_precision <= 1, "--target-precision must be above 0, and at most 1.")
        require(threshold is None, "Give --threshold or --target-precision, but not both.")
    label, path = labelled_path(data)
    if is_dataset := (path / Manifest.FILE_NAME).exists():
        given = reading | {"transform": transform, "keep_column": keep_column or None}
        require_unset(given, f"is for a file, and {path} is a dataset")
    classifier = load_model(model, code, device, "none" if is_dataset else transform)
    classifier.check_threshold(threshold)
    if not classifier.multi_label:
        given = {"top_k": top_k, "label_separator": reading.get("label_separator")}
        require_unset(given, "is for a multi-label model")
    if not classifier.needs_labels:
        given = {"target_precision": target_precision, "mistakes": mistakes}
        require_unset(given, "is for a model that predicts labels")
    if target_precision is not None:
        threshold = threshold_for(target_precision, classifier.precisions, classifier.root)
    inputs, kept = [] if is_dataset else expand(path), KeptTypes()
    writing = (
        nullcontext() if mistakes is None else mistakes_file(as_path(mistakes), inputs, overwrite)
    )
    with writing as write, Progress(progress) as bars:
        if is_dataset:
            own, dataset = _with_vocabulary(classifier, path), Dataset(path)
            source = _split_source(own, dataset, split, bars)
        else:
            require(split is None, f"--split is for a dataset, and {path} is not one.")
            defaults: dict[str, Any] = {"label_separator": classifier.label_separator}
            settings = ReadSettings(**defaults | reading)
            extras = ExtraColumns(keep=column_names(keep_column))
            source = _file_source(classifier, path, inputs, label, settings, extras, kept, bars)
        source = source._replace(keeps_all_mistakes=write is not None)
        result = classifier.evaluate(source, top_k or _TOP_K, threshold)
        types = dataset.manifest.kept_columns if is_dataset else kept.narrowest
        if types and not is_dataset and not isinstance(result, MaskEvaluation):
            result = replace(result, mistakes=with_kept_types(result.mistakes, types))
        if write and not isinstance(result, MaskEvaluation):
            if is_dataset:
                found = with_original_texts(result.mistakes, own, dataset)
                result = replace(result, mistakes=found)
            write(result.mistakes, types)
    if is_dataset and result.source == "valid" and split is None:
        _logger.warning("There is no test split, so this reports on the validation rows.")
    if is_dataset and result.source == "valid" and target_precision is not None:
        _logger.warning("The threshold was chosen on validation rows, so this is optimistic.")
    _warn_of_unscored(result)
    return result


def _warn_of_unscored(result: AnyEvaluation) -> None:
    if result.rejected:
        _logger.warning("%s could not be scored.", counted(result.rejected, "rejected row"))
    if unseen := listed(getattr(result, "unseen_labels", ()), 10):
        _logger.warning("Training never saw these labels, so they count as errors: %s.", unseen)


def _with_vocabulary(classifier: BaseClassifier, dataset: AnyPath) -> Classifier:
    if not isinstance(classifier, Classifier):
        raise UsageError(
            f"{dataset} holds token ids, and a fastText file reads raw text. Name the "
            "labelled file that the dataset was built from."
        )
    return classifier


@implemented_by(_evaluate)
def evaluate(  # type: ignore[empty-body]
    model: StrPath,
    data: StrPath,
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
    """Score a model on a dataset's split, or on a labelled file. Each row counts once.

    The default split is `test`, or else `valid`. The keywords from `text` on say how to read a
    file, as they do for `build`, and the model's own columns are the default.

    For a multi-label model, `threshold` replaces the model's own, and `top_k` (5) is the largest k
    of precision and recall at k. For any other classifier, a `threshold` adds the share of rows
    whose confidence reaches it, and the accuracy on those rows. `target_precision` takes the
    lowest threshold that reached that precision on the validation rows.

    `mistakes` names a file for every wrong prediction, which `overwrite` lets it replace. Each
    mistake has a dataset's kept columns, or the columns of a file that `keep_column` names.

        result = evaluate("model", "test.csv")
        print(result.accuracy, result.macro_f1, result.classes["pos"].recall)
    """


def _split_source(
    classifier: Classifier, dataset: Dataset, split: str | None, progress: Progress
) -> EvalSource:
    _check_same_ids(classifier, dataset)
    name = split or _held_out_split(dataset)
    progress.start("Evaluate", dataset.split(name).rows, "rows")
    index, vocabulary, remap = dataset.blocks(name), classifier.stored.vocabulary, None
    if classifier.manifest.quantized:
        vocabulary = dataset.vocabulary()
        remap = IdMapping(vocabulary, classifier.encoder)

    def batches() -> Iterator[EvalBatch]:
        for at in range(0, len(index), _BLOCKS_PER_BATCH):
            blocks = list(dataset.read_blocks(name, index[at : at + _BLOCKS_PER_BATCH]))
            rows, table = LoadedRows.from_blocks(blocks), pa.Table.from_batches(blocks)
            labels = [dataset.manifest.label_values[x][0] for x in rows.labels.values.tolist()]
            ids = remap(rows.tokens, rows.bigrams) if remap else (rows.tokens, rows.bigrams)
            quote = partial(_quote_stored, dataset.manifest, vocabulary, name, table, rows.tokens)
            yield EvalBatch(rows.numbers, ids, labels, rows.labels.value_rows(), quote)
            progress.advance(len(rows.numbers))

    rejects = Counter(dataset.split(name).rejected_by_reason)
    held_out = _held_out(classifier, dataset) if name == "valid" else None
    return EvalSource(name, batches(), rejects, held_out=held_out)


def _held_out(classifier: Classifier, dataset: Dataset) -> HeldOut | None:
    """Return the predictions for the validation rows, if the model has since trained on them."""
    model = classifier.manifest
    if model.held_out:
        return HeldOut.from_bytes(read_stored(classifier.root, model.held_out))
    if model.training.refit and model.dataset_fingerprint == dataset.manifest.fingerprint:
        raise GramshardError(
            f"{classifier.root} is a copy of a model that also trained on the validation rows, so "
            "they cannot score it. Use test rows, or train the full model with --no-refit."
        )
    return None


def _file_source(
    classifier: BaseClassifier,
    path: AnyPath,
    files: list[AnyPath],
    label: str | None,
    settings: ReadSettings,
    extras: ExtraColumns,
    kept: KeptTypes,
    progress: Progress,
) -> EvalSource:
    """Return the files' rows. `kept` collects the types of their kept columns as they are read."""
    mode = "none" if not classifier.needs_labels else "several" if classifier.multi_label else "one"
    layouts = detect_layouts(files, settings, classifier.columns, None, mode, label, extras)
    progress.start("Evaluate", None, "rows")
    rejects: Counter[str] = Counter()

    def batches() -> Iterator[EvalBatch]:
        done, examples = 0, list[str]()
        reader = TransformReader(classifier.transform) if classifier.transform else read_cells
        read = ((x.path, rows) for x in layouts for rows in read_rows(x, read=reader))
        for file, rows, ids in classifier.map(lambda x: (*x, classifier.encode(x[1].texts)), read):
            labels, label_rows = split_labels(rows.batch["label"], mode == "several")
            if mode == "several" and not settings.label_separator:
                check_not_joined(str(file), labels.unique().to_pylist(), classifier.known_labels)
            quote = partial(_quote_read, file, rows)
            kept.add(KeptTypes.of(rows.batch))
            numbers = done + np.arange(len(rows.batch))
            yield EvalBatch(numbers, ids, labels.to_pylist(), label_rows, quote)
            done += len(numbers)
            rejects.update(reject.reason for reject in rows.rejects)
            malformed = [reject for reject in rows.rejects if is_malformed(reject.reason)]
            examples += [x.describe(file) for x in malformed[: EXAMPLES - len(examples)]]
            progress.advance(len(rows))
        total = done + rejects.total()
        check_rejected(count_malformed(rejects), total, examples, settings.max_rejected)
        if not done:
            raise GramshardError(f"No row of {path} could be used. {'; '.join(examples)}")

    return EvalSource(str(path), batches(), rejects)


def _quote_stored(
    manifest: Manifest,
    vocabulary: Vocabulary,
    split: str,
    rows: pa.Table,
    tokens: Ragged,
    at: int,
) -> Quote:
    row, file, record = (rows[name][at].as_py() for name in ("row", "file", "record"))
    (text,) = spelled_out(vocabulary, tokens.slice(at, at + 1))
    columns = rows["columns"][at].as_py() if manifest.kept_columns else {}
    return Quote(text, f"{split} row {row}", manifest.inputs[file].path, record, columns)


def _quote_read(file: AnyPath, rows: RowBatch, at: int) -> Quote:
    text, record = " ".join(x[at].as_py() for x in rows.texts), rows.batch["record"][at].as_py()
    columns = {name: x[at]["text"].as_py() for name, x in kept_in(rows.batch).items()}
    return Quote(text, f"{file}, row {record}", as_unicode(str(file)), record, columns)


def _held_out_split(dataset: Dataset) -> str:
    for split in ("test", "valid"):
        if split in dataset.manifest.splits:
            return split
    raise GramshardError(
        f"{dataset.root} has no test or validation rows. Name a labelled file, or pass "
        "--split train."
    )


def _check_same_ids(classifier: Classifier, dataset: Dataset) -> None:
    own, other = classifier.manifest, dataset.manifest
    vocabulary = own.quantized.source_vocab if own.quantized else own.vocab.checksum
    same_tokenizer = own.tokenizer.checksum == other.tokenizer.checksum
    same_settings = own.text == other.settings.text_settings
    if not (vocabulary == other.vocab.checksum and same_tokenizer and same_settings):
        raise GramshardError(
            f"{dataset.root} and {classifier.root} differ in their vocabulary or text settings, so "
            "their ids do not match. Evaluate on the original file, or build the dataset "
            f"with --vocab-from {classifier.root}."
        )
    if own.transform and own.transform.rewrote_text and not other.transform:
        raise GramshardError(
            f"{classifier.root} was trained on text that {own.transform.name} rewrote, and "
            f"{dataset.root} was built without it. Build that again with --transform."
        )
    if classifier.needs_labels and other.settings.task != own.task:
        raise GramshardError(
            f"{dataset.root} was built for {other.settings.task}, and {classifier.root} was not."
        )
    mode = other.settings.labels
    if classifier.needs_labels and mode not in ("one", own.labels_to_a_row):
        raise GramshardError(
            f"{dataset.root} was built with --labels {mode}, so {classifier.root} cannot be "
            "scored on it."
        )
