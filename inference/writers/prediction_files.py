"""`predict -o`: answers beside the input's own fields, in the format that the name says."""

import bz2
import gzip
import lzma
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

import pyarrow as pa

from gramshard.inference.classifier import Classifier
from gramshard.inference.predictions import Prediction, reaches
from gramshard.inference.writers.tables import WRITERS, OutputBatch, Writer, common_type, write_csv
from gramshard.readers.files.streams import open_bytes, open_seekable, suffix_of
from gramshard.readers.layout import FileLayout
from gramshard.readers.limits import MAX_ROW_CHARS
from gramshard.readers.originals import (
    Column,
    ColumnKey,
    OriginalRows,
    columns_for_schema,
    read_originals,
)
from gramshard.runtime.errors import GramshardError, require
from gramshard.storage.output_guard import guarded_file, version_of
from gramshard.storage.paths import AnyPath

_LABEL, _PROBABILITY = "predicted_label", "probability"
_UNWRITTEN = ".json .xlsx .xls .ods .arrow .feather .zip .tar .zst .zstd"
_COMPRESSORS: dict[str, Callable[[BinaryIO], Any]] = {
    **dict.fromkeys((".gz", ".gzip"), lambda sink: gzip.GzipFile("", "wb", 6, sink, mtime=0)),
    ".bz2": partial(bz2.open, mode="wb"),
    ".xz": partial(lzma.open, mode="wb"),
}


def write_predictions(
    classifier: Classifier,
    layouts: list[FileLayout],
    output: AnyPath,
    top_k: int,
    threshold: float | None,
    overwrite: bool,
) -> int:
    """Returns the number of rows. Several inputs' columns are matched by name."""
    write, replaces, count = _writer_for(output), version_of(output), 0
    _check_output(output, layouts, overwrite)
    top_k = min(top_k, classifier.backend.outputs)
    as_cells = write not in (WRITERS[".jsonl"], WRITERS[".parquet"])
    compress = _COMPRESSORS.get(output.suffix.lower(), nullcontext)

    def answered(rows: OriginalRows) -> OutputBatch:
        answers = classifier.predict_fields(rows.texts, top_k, threshold)
        return rows, dict(
            zip(added, _answer_columns(answers, top_k, threshold, as_cells), strict=True)
        )

    def batches() -> Iterator[OutputBatch]:
        nonlocal count
        for batch in classifier.map(answered, (x for y in layouts for x in read_originals(y))):
            count += len(batch[0].texts[0])
            yield batch

    with guarded_file(output, replaces) as file, compress(file) as sink:
        types = _input_types(layouts)
        added = {
            ColumnKey(name, sum(key.name == name for key in types)): kind
            for name, kind in _answer_types(classifier, top_k).items()
        }
        write(sink, types | added, batches())
    return count


def _writer_for(output: AnyPath) -> Writer:
    """A name that tells no format, such as `answers.txt`, gets CSV."""
    require(
        not {suffix_of(output), output.suffix.lower()} & {*_UNWRITTEN.split()},
        f"-o cannot write {output.name}. End the name in .csv, .tsv, .jsonl or .parquet, and in "
        ".gz, .bz2 or .xz to compress it.",
    )
    return WRITERS.get(suffix_of(output), write_csv)


def _input_types(layouts: list[FileLayout]) -> dict[ColumnKey, pa.DataType]:
    """A key or a type may first appear in a JSON file's last row, so such a file is read twice."""
    types: dict[ColumnKey, pa.DataType] = {}
    for columns in chain.from_iterable(map(columns_for_schema, layouts)):
        types |= {key: common_type(types.get(key), x) for key, x in columns.items()}
    return types


def _answer_types(classifier: Classifier, top_k: int) -> dict[str, pa.DataType]:
    types: dict[str, pa.DataType] = {}
    for rank in ["", *(f"_{rank + 1}" for rank in range(1, top_k))]:
        types |= {_LABEL + rank: pa.string(), _PROBABILITY + rank: pa.float64()}
    return types | classifier.prediction_type.EXTRA_COLUMNS


def _answer_columns(
    answers: list[Prediction], top_k: int, threshold: float | None, as_cells: bool
) -> Iterator[Column]:
    for rank in range(top_k):
        choices = [x.top[rank] if rank < len(x.top) else None for x in answers]
        yield [x.label if x and reaches(x.probability, threshold) else None for x in choices]
        yield [x and round(x.probability, 6) for x in choices]
    for values in zip(*(x.extra_values() for x in answers), strict=True):
        yield ["; ".join(x) if as_cells and isinstance(x, list) else x for x in values]


def _check_output(output: AnyPath, layouts: list[FileLayout], overwrite: bool) -> None:
    if not output.exists():
        return
    is_input = output.resolve() in (layout.path.resolve() for layout in layouts)
    if is_input or not _holds_answers(output):
        raise GramshardError(f"{output} exists, and is not ours to replace. Give -o another name.")
    if not overwrite:
        raise GramshardError(f"{output} holds earlier answers. Pass --overwrite to replace them.")


def _holds_answers(file: AnyPath) -> bool:
    with suppress(GramshardError, pa.ArrowException):
        with open_bytes(file) as source:
            start = source.readline(8 * MAX_ROW_CHARS).decode(errors="replace")
        if start.startswith("PAR1"):
            from pyarrow import parquet

            with open_seekable(file) as source:
                start = ",".join(parquet.read_schema(source).names)
        return _LABEL in start and _PROBABILITY in start
    return False
