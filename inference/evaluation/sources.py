"""The rows that a model is evaluated on, which come from a dataset's split or from files."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from gramshard.inference.classifier import BaseClassifier, Classifier
from gramshard.inference.evaluation.evaluators import EvalBatch, EvalSource
from gramshard.inference.evaluation.id_mapping import IdMapping
from gramshard.inference.evaluation.mistakes import M, Quote, with_kept_types
from gramshard.inference.evaluation.original_texts import spelled_out, with_original_texts
from gramshard.inference.held_out import HeldOut, LeftOut, hash_rows
from gramshard.readers.detection import detect_layouts, read_cells
from gramshard.readers.inputs import expand
from gramshard.readers.label_sets import check_not_joined
from gramshard.readers.labels import split_labels
from gramshard.readers.layout import ExtraColumns, FileLayout
from gramshard.readers.rejects import EXAMPLES, check_rejected, count_malformed, is_malformed
from gramshard.readers.rows import RowBatch, read_rows
from gramshard.readers.transform import TransformReader
from gramshard.readers.values.kept import KeptTypes, kept_in
from gramshard.runtime.errors import (
    GramshardError,
    NoHeldOutRowsError,
    UsageError,
)
from gramshard.runtime.messages import counted
from gramshard.runtime.progress import Progress
from gramshard.runtime.ragged import Array, Ragged
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.settings import ReadSettings
from gramshard.schemas.shards.loaded_rows import LoadedRows
from gramshard.schemas.vocabulary import Vocabulary
from gramshard.storage.files import as_unicode, read_stored
from gramshard.storage.paths import AnyPath

_BLOCKS_PER_BATCH = 8
_logger = logging.getLogger(__name__)


class SplitRows:
    """The rows of a dataset's split. By default that is `test`, or else `valid`."""

    def __init__(self, classifier: BaseClassifier, root: AnyPath, split: str | None) -> None:
        self._classifier, self._dataset = _with_vocabulary(classifier, root), Dataset(root)
        _check_same_ids(self._classifier, self._dataset)
        self._split = split or _held_out_split(self._dataset)
        self.files: list[AnyPath] = []
        self.kept_types: Mapping[str, str] = self._dataset.manifest.kept_columns

    def source(self, progress: Progress) -> EvalSource:
        name, split = self._split, self._dataset.split(self._split)
        progress.start("Evaluate", split.rows, "rows")
        held_out = _held_out(self._classifier, self._dataset) if name == "valid" else None
        rejects = Counter(split.rejected_by_reason)
        return EvalSource(name, self._batches(progress), rejects, held_out=held_out)

    def completed(self, mistakes: Sequence[M], are_written: bool) -> Sequence[M]:
        """Return the mistakes with their original texts, if they are going into a file."""
        if not are_written:
            return mistakes
        return with_original_texts(mistakes, self._classifier, self._dataset)

    def _batches(self, progress: Progress) -> Iterator[EvalBatch]:
        classifier, dataset, name = self._classifier, self._dataset, self._split
        vocabulary, remap = classifier.stored.vocabulary, None
        if classifier.manifest.quantized:
            vocabulary = dataset.vocabulary()
            remap = IdMapping(vocabulary, classifier.encoder)
        for table, hashes in self._unseen_rows(progress):
            rows = LoadedRows.from_blocks([table])
            labels = [dataset.manifest.label_values[x][0] for x in rows.labels.values.tolist()]
            ids: tuple[Any, ...] = (
                remap(rows.tokens, rows.bigrams) if remap else (rows.tokens, rows.bigrams)
            )
            ids += (rows.vectors(),) if classifier.manifest.encoder else ()
            quote = partial(_quote_stored, dataset.manifest, vocabulary, name, table, rows.tokens)
            targets = rows.columns["target"].to_numpy() if classifier.is_regression else None
            label_rows = rows.labels.value_rows()
            yield EvalBatch(rows.numbers, ids, labels, label_rows, quote, targets, hashes)

    def _unseen_rows(self, progress: Progress) -> Iterator[tuple[pa.RecordBatch, Array | None]]:
        """Yield the rows with any hashes, but no validation row that an `init` model trained on."""
        dataset, name, model = self._dataset, self._split, self._classifier.manifest
        index, seen, left_out = dataset.blocks(name), np.zeros(0, np.uint64), 0
        if name == "valid" and model.left_out:
            seen = LeftOut.from_bytes(read_stored(self._classifier.root, model.left_out)).hashes
        for at in range(0, len(index), _BLOCKS_PER_BATCH):
            blocks = dataset.read_blocks(name, index[at : at + _BLOCKS_PER_BATCH])
            table = pa.concat_batches(list(blocks))
            if name == "valid":
                hashes = hash_rows(*(Ragged.from_arrow(table[x]) for x in ("tokens", "bigrams")))
                is_unseen = ~np.isin(hashes, seen)
                left_out += int(np.count_nonzero(~is_unseen))
                yield table.filter(is_unseen), hashes[is_unseen]
            else:
                yield table, None
            progress.advance(len(table))
        if left_out == dataset.split(name).rows:
            raise NoHeldOutRowsError(
                f"{self._classifier.root} started from a model that had trained on all the "
                "validation rows, so they cannot score it. Use test rows."
            )
        if left_out:
            message = "Left out %s, on which the model that this one started from had trained."
            _logger.warning(message, counted(left_out, "validation row"))


class FileRows:
    """The rows of the files that a name expands to. `label` is that of them all, if given.

    `name` is what the results call a temporary file that holds a table.
    """

    def __init__(
        self,
        classifier: BaseClassifier,
        path: AnyPath,
        label: str | None,
        keep: Sequence[str],
        reading: dict[str, Any],
        name: str | None = None,
    ) -> None:
        self._name = name
        self._classifier, self._path, self._label = classifier, path, label
        defaults: dict[str, Any] = {"label_separator": classifier.label_separator}
        self._settings = ReadSettings(**defaults | reading)
        self._extras = ExtraColumns(target=classifier.is_regression, keep=keep)
        self._kept, self._rejects = KeptTypes(), Counter[str]()
        self.files = expand(path)

    @property
    def kept_types(self) -> Mapping[str, str]:
        """The type of each kept column, which is known once the rows have been read."""
        return self._kept.narrowest

    def source(self, progress: Progress) -> EvalSource:
        model = self._classifier
        mode = "none" if not model.needs_labels else "several" if model.multi_label else "one"
        layouts = detect_layouts(
            self.files, self._settings, model.columns, None, mode, self._label, self._extras
        )
        progress.start("Evaluate", None, "rows")
        name, batches = self._name or str(self._path), self._batches(layouts, progress)
        # A table is in memory already, so its mistakes fit there too.
        return EvalSource(name, batches, self._rejects, keeps_all_mistakes=bool(self._name))

    def completed(self, mistakes: Sequence[M], are_written: bool) -> Sequence[M]:
        """Return the mistakes with their kept columns in those columns' types."""
        return with_kept_types(mistakes, self.kept_types) if self.kept_types else mistakes

    def _batches(self, layouts: list[FileLayout], progress: Progress) -> Iterator[EvalBatch]:
        classifier, rejects, done, examples = self._classifier, self._rejects, 0, list[str]()
        reader = TransformReader(classifier.transform) if classifier.transform else read_cells
        read = (
            (x.path, rows)
            for x in layouts
            for rows in read_rows(x, None, classifier.batch_chars(x.path), reader)
        )
        for file, rows, ids in classifier.map(lambda x: (*x, classifier.encode(x[1].texts)), read):
            self._kept.add(KeptTypes.of(rows.batch))
            numbers = done + np.arange(len(rows.batch))
            quote = partial(_quote_read, self._name or str(file), rows)
            targets = rows.batch["target"].to_numpy() if classifier.is_regression else None
            yield EvalBatch(numbers, ids, *self._labels_of(file, rows), quote, targets)
            done += len(numbers)
            rejects.update(reject.reason for reject in rows.rejects)
            malformed = [reject for reject in rows.rejects if is_malformed(reject.reason)]
            examples += [x.describe(file) for x in malformed[: EXAMPLES - len(examples)]]
            progress.advance(len(rows))
        total = done + rejects.total()
        check_rejected(count_malformed(rejects), total, examples, self._settings.max_rejected)
        if not done:
            raise GramshardError(f"No row of {self._path} could be used. {'; '.join(examples)}")

    def _labels_of(self, file: AnyPath, rows: RowBatch) -> tuple[list[str], Array]:
        """Return the rows' labels, and the row that each belongs to."""
        classifier = self._classifier
        has_several = classifier.multi_label and classifier.needs_labels
        labels, label_rows = split_labels(rows.batch["label"], has_several)
        if has_several and not self._settings.label_separator:
            check_not_joined(str(file), labels.unique().to_pylist(), classifier.known_labels)
        return labels.to_pylist(), label_rows


def _with_vocabulary(classifier: BaseClassifier, dataset: AnyPath) -> Classifier:
    if not isinstance(classifier, Classifier):
        raise UsageError(
            f"{dataset} holds token ids, and a fastText file reads raw text. Name the "
            "labelled file that the dataset was built from."
        )
    return classifier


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


def _quote_stored(
    manifest: Manifest,
    vocabulary: Vocabulary,
    split: str,
    rows: pa.RecordBatch,
    tokens: Ragged,
    at: int,
) -> Quote:
    row, file, record = (rows[name][at].as_py() for name in ("row", "file", "record"))
    (text,) = spelled_out(vocabulary, tokens.slice(at, at + 1))
    columns = rows["columns"][at].as_py() if manifest.kept_columns else {}
    return Quote(text, f"{split} row {row}", manifest.inputs[file].path, record, columns)


def _quote_read(file: str, rows: RowBatch, at: int) -> Quote:
    text, record = " ".join(x[at].as_py() for x in rows.texts), rows.batch["record"][at].as_py()
    columns = {name: x[at]["text"].as_py() for name, x in kept_in(rows.batch).items()}
    return Quote(text, f"{file}, row {record}", as_unicode(file), record, columns)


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
    same_encoder = not own.encoder or own.encoder.checksum == (
        other.encoder and other.encoder.checksum
    )
    same_settings = same_encoder and own.text == other.settings.text_settings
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
