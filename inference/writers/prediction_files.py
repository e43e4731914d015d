"""`predict -o` and `eval --mistakes`: saving predictions in the format of the output's name."""

import bz2
import gzip
import lzma
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.inference.base_classifier import BATCH_ROWS, BaseClassifier
from gramshard.inference.evaluation.mistakes import (
    AnyMistake,
    Mistake,
    Residual,
    column_types,
    own_cells,
)
from gramshard.inference.predictions import Prediction, predicted_outputs, reaches, top_outputs
from gramshard.inference.writers.tables import (
    WRITERS,
    OutputBatch,
    Types,
    Writer,
    common_type,
    write_csv,
)
from gramshard.readers import originals
from gramshard.readers.cells import string_array
from gramshard.readers.files.streams import open_bytes, open_seekable, suffix_of
from gramshard.readers.layout import FileLayout
from gramshard.readers.limits import MAX_ROW_CHARS
from gramshard.readers.originals import Column, ColumnKey, OriginalRows
from gramshard.runtime.errors import GramshardError, require
from gramshard.runtime.ragged import Array
from gramshard.storage.output_guard import guarded_file, version_of
from gramshard.storage.paths import AnyPath

_LABEL, _PROBABILITY = "predicted_label", "probability"
_UNSUPPORTED = ".json .xlsx .xls .ods .arrow .feather .zip .tar .zst .zstd"
_COMPRESSORS: dict[str, Callable[[BinaryIO], Any]] = {
    **dict.fromkeys((".gz", ".gzip"), lambda sink: gzip.GzipFile("", "wb", 6, sink, mtime=0)),
    ".bz2": partial(bz2.open, mode="wb"),
    ".xz": partial(lzma.open, mode="wb"),
}


def write_predictions(
    classifier: BaseClassifier,
    layouts: list[FileLayout],
    output: AnyPath,
    top_k: int,
    threshold: float | None,
    overwrite: bool,
) -> int:
    """Write each row with its prediction, and return the number of rows.

    The columns of several input files are matched by name.
    """
    write, count = _writer_for(output, "-o"), 0
    ranks = 0 if classifier.is_regression else min(top_k, classifier.outputs)
    as_cells = write not in (WRITERS[".jsonl"], WRITERS[".parquet"])

    def with_predictions(rows: OriginalRows) -> OutputBatch:
        if classifier.prediction_type is Prediction:
            top = classifier.top_labels(rows.texts, ranks)
            columns = _top_columns(classifier, *top, threshold)
        elif classifier.multi_label:
            columns = _label_set_columns(classifier, rows.texts, ranks, threshold, as_cells)
        else:
            predictions = classifier.predict_fields(rows.texts, max(ranks, 1), threshold)
            columns = _prediction_columns(predictions, ranks, threshold)
        return rows, dict(zip(added, columns, strict=True))

    def batches() -> Iterator[OutputBatch]:
        nonlocal count
        rows = chain.from_iterable(
            originals.read_originals(x, classifier.batch_chars(x.path)) for x in layouts
        )
        for batch in classifier.map(with_predictions, rows):
            count += len(batch[0].texts[0])
            yield batch

    own = _prediction_types(classifier, ranks)
    names = [*(layouts[0].columns.names or ()), *own]
    with _open_output(output, "-o", [x.path for x in layouts], names, overwrite) as sink:
        types = _input_types(layouts)
        added = {
            ColumnKey(name, sum(key.name == name for key in types)): kind
            for name, kind in own.items()
        }
        write(sink, types | added, batches())
    return count


@contextmanager
def mistakes_file(
    output: AnyPath, inputs: Iterable[AnyPath], is_regression: bool, overwrite: bool
) -> Iterator[Callable[[Sequence[AnyMistake], Mapping[str, str]], None]]:
    """Check and open the file before the mistakes are known, and yield a function to write them.

    That function also takes the name and the type of each kept column.
    """
    write = _writer_for(output, "--mistakes")
    own = column_types(Residual if is_regression else Mistake)

    def write_mistakes(mistakes: Sequence[AnyMistake], kept: Mapping[str, str]) -> None:
        types = {ColumnKey(name): kind for name, kind in own.items()}
        for name, kind in kept.items():
            types[ColumnKey(name, int(name in own))] = pa.type_for_alias(kind)
        write(sink, types, _mistake_batches(mistakes, types))

    with _open_output(output, "--mistakes", inputs, list(own), overwrite) as sink:
        yield write_mistakes


def _mistake_batches(mistakes: Sequence[AnyMistake], types: Types) -> Iterator[OutputBatch]:
    for at in range(0, len(mistakes), BATCH_ROWS):
        cells = map(_mistake_cells, mistakes[at : at + BATCH_ROWS])
        (key, texts), *others = zip(types, map(list, zip(*cells, strict=True)), strict=True)
        yield OriginalRows([string_array(texts)], {key: texts}), dict(others)


def _mistake_cells(x: AnyMistake) -> list[Any]:
    return [*own_cells(x), *x.columns.values()]


@contextmanager
def _open_output(
    output: AnyPath, flag: str, inputs: Iterable[AnyPath], names: list[str], overwrite: bool
) -> Iterator[BinaryIO]:
    replaces, compress = version_of(output), _COMPRESSORS.get(output.suffix.lower(), nullcontext)
    _check_output(output, flag, inputs, names, overwrite)
    with guarded_file(output, replaces) as file, compress(file) as sink:
        yield sink


def _writer_for(output: AnyPath, flag: str) -> Writer:
    """Return the writer for the name's suffix. An unknown suffix, such as `.txt`, gets CSV."""
    require(
        not {suffix_of(output), output.suffix.lower()} & {*_UNSUPPORTED.split()},
        f"{flag} cannot write {output.name}. End the name in .csv, .tsv, .jsonl or .parquet, and "
        "in .gz, .bz2 or .xz to compress it.",
    )
    return WRITERS.get(suffix_of(output), write_csv)


def _input_types(layouts: list[FileLayout]) -> dict[ColumnKey, pa.DataType]:
    """Return each input column's type.

    A key or a type may first appear in a JSON file's last row, so such a file is read twice.
    """
    types: dict[ColumnKey, pa.DataType] = {}
    for columns in chain.from_iterable(map(originals.columns_for_schema, layouts)):
        types |= {key: common_type(types.get(key), x) for key, x in columns.items()}
    return types


def _prediction_types(classifier: BaseClassifier, top_k: int) -> dict[str, pa.DataType]:
    types: dict[str, pa.DataType] = {}
    for rank in (f"_{rank + 1}" if rank else "" for rank in range(top_k)):
        types |= {_LABEL + rank: pa.string(), _PROBABILITY + rank: pa.float64()}
    return types | classifier.prediction_type.EXTRA_COLUMNS


def _top_columns(
    classifier: BaseClassifier, ids: Array, probabilities: Array, threshold: float | None
) -> Iterator[Column]:
    """Yield each rank's label and probability, without an object for each row."""
    for own, values in zip(ids.T, probabilities.T.astype(np.float64), strict=True):
        yield classifier.label_array.take(pa.array(own, mask=values < (threshold or 0)))
        yield pa.array(values.round(6))


def _label_set_columns(
    classifier: BaseClassifier,
    fields: list[pa.StringArray],
    top_k: int,
    threshold: float | None,
    as_cells: bool,
) -> Iterator[Column]:
    tops, sets = [], []
    for piece in classifier.field_probabilities(fields):
        tops.append(top_outputs(piece, top_k))
        ids, _ = predicted_outputs(piece, classifier.decide(piece, threshold))
        sets.append(pa.ListArray.from_arrays(ids.offsets, classifier.label_array.take(ids.values)))
    ranked, probabilities = map(np.concatenate, zip(*tops, strict=True))
    yield from _top_columns(classifier, ranked, probabilities, threshold)
    labels = pa.concat_arrays(sets)
    yield pc.binary_join(labels, "; ") if as_cells else labels


def _prediction_columns(
    predictions: list[Prediction], top_k: int, threshold: float | None
) -> Iterator[Column]:
    for rank in range(top_k):
        choices = [x.top[rank] if rank < len(x.top) else None for x in predictions]
        yield [x.label if x and reaches(x.probability, threshold) else None for x in choices]
        yield [x and round(x.probability, 6) for x in choices]
    yield from map(list, zip(*(x.extra_values() for x in predictions), strict=True))


def _check_output(
    output: AnyPath, flag: str, inputs: Iterable[AnyPath], names: list[str], overwrite: bool
) -> None:
    if not output.exists():
        return
    is_input = output.resolve() in (path.resolve() for path in inputs)
    if is_input or not _holds_predictions(output, names):
        raise GramshardError(
            f"{output} is an input or an unrelated file. Give {flag} another name."
        )
    if not overwrite:
        raise GramshardError(
            f"{output} holds earlier predictions. Pass --overwrite to replace them."
        )


def _holds_predictions(file: AnyPath, names: list[str]) -> bool:
    """Return whether the file seems to be an earlier one of the output that has these columns.

    Many files have a `score`, so in regression it needs every name that all formats spell alike.
    """
    plain = Counter(name for name in names if name.isascii() and name.isidentifier())
    marks = Counter([_LABEL, _PROBABILITY]) if _LABEL in names else plain
    with suppress(GramshardError, pa.ArrowException):
        with open_bytes(file) as source:
            start = source.readline(8 * MAX_ROW_CHARS).decode(errors="replace")
        if start.startswith("PAR1"):
            from pyarrow import parquet

            with open_seekable(file) as source:
                start = ",".join(parquet.read_schema(source).names)
        return all(start.count(name) >= count for name, count in marks.items())
    return False
