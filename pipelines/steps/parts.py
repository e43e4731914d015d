"""Parts: work files of similar size that hold the rows as read, and the counts of those rows."""

import json
from collections import Counter
from itertools import islice, pairwise
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from pydantic import BaseModel, Field

from gramshard.pipelines.job import BuildJob
from gramshard.pipelines.steps.extra_columns import ExtraTotals
from gramshard.readers.labels import split_labels
from gramshard.readers.limits import MAX_LABELS
from gramshard.readers.rejects import EXAMPLES, TOO_SHORT, Reject, is_malformed
from gramshard.readers.rows import RowBatch
from gramshard.runtime.errors import GramshardError
from gramshard.runtime.ragged import Array, run_starts
from gramshard.storage.files import as_unicode
from gramshard.text.kernels.spans import Spans, byte_set
from gramshard.text.scripts import count_unspaced

_NO_BLANK = byte_set(r"[^ \t\n]")


class RowTotals(BaseModel):
    """Running counts of rows, labels and rejects, from which the splits are planned."""

    rows: int = 0  # not counting rejected rows
    rows_without_labels: int = 0
    has_unspaced: bool = False  # some text has a letter of a script that is written without spaces
    rewrote_text: bool = False  # whether the transform did
    label_rows: Counter[str] = Counter()  # by spelling
    highest_hashes: dict[str, float] = {}  # the highest text hash of each spelling's rows
    rejected: Counter[str] = Counter()  # by reason
    extras: ExtraTotals = Field(default_factory=ExtraTotals)

    def add(self, other: "RowTotals") -> None:
        self.rows += other.rows
        self.rows_without_labels += other.rows_without_labels
        self.has_unspaced |= other.has_unspaced
        self.rewrote_text |= other.rewrote_text
        self.rejected.update(other.rejected)
        self.extras.add(other.extras)
        for label, rows in other.label_rows.items():
            self.add_label(label, rows, other.highest_hashes[label])

    def add_label(self, label: str, rows: int, highest_hash: float) -> None:
        self.label_rows[label] += rows
        self.highest_hashes[label] = max(highest_hash, self.highest_hashes.get(label, 0.0))

    def check_labels(self, file: str) -> None:
        """Raise an error that names `file` if there are too many distinct labels."""
        if len(self.label_rows) > MAX_LABELS:
            raise GramshardError(
                f"{file} brings the number of labels to over {MAX_LABELS:,}, which is the limit. "
                "If that is the wrong column, pass --label."
            )


def part_file(read: int, number: int) -> str:
    return f"text/{read}-{number}.arrow"


def field_separator(job: BuildJob) -> str:
    """Return what stands between a row's texts when rows are compared.

    In a sentence pair the place of the break matters, so it holds a symbol, which counts as a word.
    """
    return " \N{SYMBOL FOR UNIT SEPARATOR} " if job.settings.pair else " "


def joined_fields(job: BuildJob, texts: list[pa.StringArray]) -> pa.StringArray:
    """Return each row's texts as the one text by which it is compared with other rows."""
    if len(texts) == 1:
        return texts[0]
    return pc.binary_join_element_wise(*texts, field_separator(job))


class PartWriter:
    """Writes the rows of one read task as parts. Small files share a part."""

    def __init__(self, job: BuildJob, read: int, split: str, rejects: BinaryIO) -> None:
        self._job, self._read, self._rejects = job, read, rejects
        self._min_chars = job.settings.min_chars if split == "train" else 0
        self._buffer: list[pa.RecordBatch] = []
        self._buffer_bytes = 0
        self.part_rows: list[int] = []
        self.counts = RowTotals()
        self.examples: list[tuple[str, Reject]] = []  # malformed rows, with their files' names

    def add(self, rows: RowBatch, source: int, name: str) -> None:
        """Record the batch's rejects and buffer its rows. `source` is the input's position."""
        malformed = (reject for reject in rows.rejects if is_malformed(reject.reason))
        for reject in islice(malformed, EXAMPLES - len(self.examples)):
            self.examples.append((name, reject._replace(content=as_unicode(reject.content[:60]))))
        if self._min_chars:
            rows = _drop_short(rows, self._min_chars)
        for reject in rows.rejects:
            self._rejects.write(json.dumps({"file": name, **reject._asdict()}).encode() + b"\n")
            self.counts.rejected[reject.reason] += 1
        if not len(rows.batch):
            return
        batch = rows.batch.append_column("input", pa.array(np.full(len(rows.batch), source, "i4")))
        if self._buffer and batch.schema != self._buffer[0].schema:
            self.flush(name)
        self._buffer.append(batch)
        self._buffer_bytes += batch.nbytes
        if self._buffer_bytes >= self._job.part_chars / 2:
            self.flush(name)

    def flush(self, name: str) -> None:
        """Write the buffered rows as a part. `name` is the file to name in an error."""
        if not self._buffer:
            return
        part = pa.concat_batches(self._buffer)
        part = part.append_column("hash", pa.array(_text_hashes(self._job, RowBatch(part))))
        self._job.save_batch(part_file(self._read, len(self.part_rows)), part)
        self.part_rows.append(len(part))
        self._buffer, self._buffer_bytes = [], 0
        self._count_part(part)
        self.counts.check_labels(name)

    def _count_part(self, part: pa.RecordBatch) -> None:
        self.counts.rows += len(part)
        self.counts.extras.add(ExtraTotals.of_part(part))
        if self._job.may_change_tokenizer and not self.counts.has_unspaced:
            self.counts.has_unspaced = any(map(count_unspaced, RowBatch(part).texts))
        labels, rows = split_labels(part["label"], self._job.settings.labels == "several")
        self.counts.rows_without_labels += len(part) - len(run_starts(rows))
        spellings = labels.dictionary_encode()
        ids, highest = spellings.indices.to_numpy(), np.zeros(len(spellings.dictionary))
        np.maximum.at(highest, ids, part["hash"].to_numpy()[rows])
        found = spellings.dictionary.to_pylist(), np.bincount(ids).tolist(), highest.tolist()
        for label, count, highest_hash in zip(*found, strict=True):
            self.counts.add_label(label, count, highest_hash)


def _drop_short(rows: RowBatch, min_chars: int) -> RowBatch:
    texts = pc.binary_join_element_wise(*rows.texts, " ")
    is_short = pc.less(pc.utf8_length(texts), min_chars)
    short = (column.filter(is_short).to_pylist() for column in (rows.batch["record"], texts))
    dropped = [Reject(record, TOO_SHORT, text) for record, text in zip(*short, strict=True)]
    return RowBatch(rows.batch.filter(pc.invert(is_short)), sorted([*rows.rejects, *dropped]))


def _text_hashes(job: BuildJob, rows: RowBatch) -> Array:
    """Return a hash in [0, 1) for each row, which depends only on its text without whitespace."""
    data, offsets = Spans.of(joined_fields(job, rows.texts)).packed(_NO_BLANK)
    hashes = (xxhash.xxh3_64_intdigest(data.data[a:b]) for a, b in pairwise(offsets.tolist()))
    return (np.fromiter(hashes, np.uint64) >> 11) / 2**53
