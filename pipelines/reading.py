"""Step 1: cut each input into parts of a fixed size, and set its malformed rows aside."""

import json
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from gramshard.pipelines.job import Job
from gramshard.readers.limits import MAX_LABELS
from gramshard.readers.rejects import EXAMPLES, Reject
from gramshard.readers.rows import Rows, read_rows
from gramshard.schemas.errors import GramshardError
from gramshard.schemas.files import NamingText, Record, atomic_file
from gramshard.schemas.ragged import Array

DROPPED_AS_SHORT = "shorter than --min-chars"


class InputSummary(Record):
    part_rows: list[int]
    label_rows: dict[str, int]  # by spelling
    highest_draws: dict[str, float]
    rejected: dict[str, int]  # by reason
    examples: list[NamingText]  # of malformed rows

    @property
    def malformed(self) -> int:
        return sum(rows for reason, rows in self.rejected.items() if reason != DROPPED_AS_SHORT)


def part_file(file: int, number: int) -> str:
    return f"text/{file}-{number}.arrow"


def rejects_file(file: int) -> str:
    return f"rejects/{file}.jsonl"


def input_summaries(job: Job) -> list[InputSummary]:
    return [job.load(_summary_file(file), InputSummary) for file in range(len(job.inputs))]


def read_input(job: Job, file: int) -> None:
    if job.has(_summary_file(file)):
        return
    layout = job.inputs[file].layout
    part_rows: list[int] = []
    labels = _LabelTally(str(layout.path))
    rejected: Counter[str] = Counter()
    examples: list[str] = []
    with atomic_file(job.work / rejects_file(file)) as rejects:
        for rows in read_rows(layout, job.inputs[file].limit, job.part_chars):
            examples += [r.describe(layout.path) for r in rows.rejects[: EXAMPLES - len(examples)]]
            if job.settings.min_chars and job.inputs[file].split == "train":
                rows = _drop_short(rows, job.settings.min_chars)
            for reject in rows.rejects:
                entry = {"file": str(layout.path), **reject._asdict()}
                rejects.write(json.dumps(entry).encode() + b"\n")
                rejected[reject.reason] += 1
            if len(rows.batch):
                part = rows.batch.append_column("draw", pa.array(_draws(rows)))
                job.save_batches(part_file(file, len(part_rows)), part)
                part_rows.append(len(part))
                labels.add(part)
    summary = InputSummary(
        part_rows=part_rows,
        label_rows=labels.rows,
        highest_draws=labels.highest_draws,
        rejected=rejected,
        examples=examples,
    )
    job.save(_summary_file(file), summary)


def _summary_file(file: int) -> str:
    return f"text/{file}.json"


def _drop_short(rows: Rows, min_chars: int) -> Rows:
    texts = pc.binary_join_element_wise(*rows.texts, " ")
    is_short = pc.less(pc.utf8_length(texts), min_chars)
    short = (column.filter(is_short).to_pylist() for column in (rows.batch["record"], texts))
    dropped = [Reject(record, DROPPED_AS_SHORT, text) for record, text in zip(*short, strict=True)]
    return Rows(rows.batch.filter(pc.invert(is_short)), sorted([*rows.rejects, *dropped]))


def _draws(rows: Rows) -> Array:
    """For each row, a number in [0, 1) that depends on its text alone, whitespace aside."""
    fields = zip(*(text.cast(pa.binary()).to_pylist() for text in rows.texts), strict=True)
    hashes = (xxhash.xxh3_64_intdigest(b"".join(row).translate(None, b" \t\n")) for row in fields)
    return (np.fromiter(hashes, np.uint64) >> 11) / 2**53


class _LabelTally:
    def __init__(self, file: str) -> None:
        self._file = file
        self.rows: Counter[str] = Counter()
        self.highest_draws: dict[str, float] = {}

    def add(self, part: pa.RecordBatch) -> None:
        groups = pa.table(part).group_by("label", use_threads=False)
        for group in groups.aggregate([("draw", "count"), ("draw", "max")]).to_pylist():
            label = group["label"]
            self.rows[label] += group["draw_count"]
            self.highest_draws[label] = max(group["draw_max"], self.highest_draws.get(label, 0.0))
        if len(self.rows) > MAX_LABELS:
            raise GramshardError(
                f"{self._file} has over {MAX_LABELS:,} different labels, which is the limit. "
                "If that is the wrong column, pass --label."
            )
