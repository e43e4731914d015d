"""Parts: rows as they were read, in work files of about one size, with what the plan needs."""

import json
from collections import Counter
from itertools import islice, pairwise
from typing import BinaryIO, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from pydantic import BaseModel

from gramshard.pipelines.job import BuildJob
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
    rows: int = 0  # that were kept
    rows_without_labels: int = 0
    has_unspaced: bool = False  # a letter of a script without spaces
    label_rows: Counter[str]  # by spelling
    highest_draws: dict[str, float]
    rejected: Counter[str]  # by reason

    @classmethod
    def empty(cls) -> Self:
        return cls(label_rows=Counter(), highest_draws={}, rejected=Counter())

    def add(self, other: "RowTotals") -> None:
        self.rows += other.rows
        self.rows_without_labels += other.rows_without_labels
        self.has_unspaced |= other.has_unspaced
        self.rejected.update(other.rejected)
        for label, rows in other.label_rows.items():
            self.add_label(label, rows, other.highest_draws[label])

    def add_label(self, label: str, rows: int, highest_draw: float) -> None:
        self.label_rows[label] += rows
        self.highest_draws[label] = max(highest_draw, self.highest_draws.get(label, 0.0))

    def check_labels(self, file: str) -> None:
        if len(self.label_rows) > MAX_LABELS:
            raise GramshardError(
                f"{file} brings the labels to over {MAX_LABELS:,}, which is the limit. "
                "If that is the wrong column, pass --label."
            )


def part_file(read: int, number: int) -> str:
    return f"text/{read}-{number}.arrow"


class PartWriter:
    """Takes the rows of one read task. Small files share a part."""

    def __init__(self, job: BuildJob, read: int, split: str, rejects: BinaryIO) -> None:
        self._job, self._read, self._rejects = job, read, rejects
        self._min_chars = job.settings.min_chars if split == "train" else 0
        self._held: list[pa.RecordBatch] = []
        self._held_bytes = 0
        self.part_rows: list[int] = []
        self.tally = RowTotals.empty()
        self.examples: list[tuple[str, Reject]] = []  # of malformed rows, with their files

    def add(self, rows: RowBatch, source: int, name: str) -> None:
        malformed = (reject for reject in rows.rejects if is_malformed(reject.reason))
        for reject in islice(malformed, EXAMPLES - len(self.examples)):
            self.examples.append((name, reject._replace(content=as_unicode(reject.content[:60]))))
        if self._min_chars:
            rows = _drop_short(rows, self._min_chars)
        for reject in rows.rejects:
            self._rejects.write(json.dumps({"file": name, **reject._asdict()}).encode() + b"\n")
            self.tally.rejected[reject.reason] += 1
        if not len(rows.batch):
            return
        batch = rows.batch.append_column("input", pa.array(np.full(len(rows.batch), source, "i4")))
        if self._held and batch.schema != self._held[0].schema:
            self.flush(name)
        self._held.append(batch)
        self._held_bytes += batch.nbytes
        if self._held_bytes >= self._job.part_chars / 2:
            self.flush(name)

    def flush(self, name: str) -> None:
        if not self._held:
            return
        part = pa.concat_batches(self._held)
        part = part.append_column("draw", pa.array(_draws(RowBatch(part))))
        self._job.save_batch(part_file(self._read, len(self.part_rows)), part)
        self.part_rows.append(len(part))
        self._held, self._held_bytes = [], 0
        self._tally_part(part)
        self.tally.check_labels(name)

    def _tally_part(self, part: pa.RecordBatch) -> None:
        self.tally.rows += len(part)
        if self._job.may_change_tokenizer and not self.tally.has_unspaced:
            self.tally.has_unspaced = any(map(count_unspaced, RowBatch(part).texts))
        labels, rows = split_labels(part["label"], self._job.settings.labels == "several")
        self.tally.rows_without_labels += len(part) - len(run_starts(rows))
        spellings = labels.dictionary_encode()
        ids, highest = spellings.indices.to_numpy(), np.zeros(len(spellings.dictionary))
        np.maximum.at(highest, ids, part["draw"].to_numpy()[rows])
        found = spellings.dictionary.to_pylist(), np.bincount(ids).tolist(), highest.tolist()
        for label, count, draw in zip(*found, strict=True):
            self.tally.add_label(label, count, draw)


def _drop_short(rows: RowBatch, min_chars: int) -> RowBatch:
    texts = pc.binary_join_element_wise(*rows.texts, " ")
    is_short = pc.less(pc.utf8_length(texts), min_chars)
    short = (column.filter(is_short).to_pylist() for column in (rows.batch["record"], texts))
    dropped = [Reject(record, TOO_SHORT, text) for record, text in zip(*short, strict=True)]
    return RowBatch(rows.batch.filter(pc.invert(is_short)), sorted([*rows.rejects, *dropped]))


def _draws(rows: RowBatch) -> Array:
    """For each row, a number in [0, 1) that depends on its text alone, whitespace aside."""
    texts = rows.texts[0] if len(rows.texts) == 1 else pc.binary_join_element_wise(*rows.texts, "")
    data, offsets = Spans.of(texts).packed(_NO_BLANK)
    hashes = (xxhash.xxh3_64_intdigest(data.data[a:b]) for a, b in pairwise(offsets.tolist()))
    return (np.fromiter(hashes, np.uint64) >> 11) / 2**53
