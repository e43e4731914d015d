"""Rows with the same text, found by a 128-bit hash of it; and which of them `--dedupe` drops.

A part's rows that agree in text, split and labels travel as one group, so no text, however often it
is repeated, can swamp the task that its hash belongs to.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from gramshard.pipelines.engine.shuffle import Shuffle
from gramshard.pipelines.engine.stages import Stage
from gramshard.pipelines.job import BuildJob
from gramshard.pipelines.steps.plan_splits import (
    list_parts,
    list_ranges,
    load_plan,
    parts_and_ranges,
)
from gramshard.pipelines.steps.row_metadata import TEST, TRAIN, VALID, load_part
from gramshard.runtime.hashing import splitmix64
from gramshard.runtime.ragged import Array, Ragged
from gramshard.schemas.settings import SPLITS
from gramshard.storage.files import Struct

EXAMPLES = 3
REPEATED_FILE = "repeated.json"
REASONS = ("", "duplicate", "also in valid", "also in test")
_KEPT, _DUPLICATE, _IN_VALID, _IN_TEST = range(len(REASONS))
_MOST_HELD_OUT_COPIES = 50
_NOWHERE = np.iinfo(np.int64).max


class Found(Struct):
    rows: int
    pairs: list[tuple[int, int]]  # the first examples, as two places: a part, then a row of it


class Findings(Struct):
    by_kind: dict[str, Found]  # "train", "test in train" and the like, and "conflicts"
    repeated: list[float]  # the draws of the texts that have too many copies to be held out


class RepeatedTexts(Struct):
    draws: list[float]


class _Groups(NamedTuple):
    """Those of one range of hashes. A place is a part and a row of it, packed in input order."""

    text: Array  # a number for each distinct text
    split: Array
    labels: Array
    rows: Array
    place: Array  # of its first row
    second: Array  # and of its second, if it has one
    first: Array  # [splits, groups]: where that split first has the group's text

    @classmethod
    def of(cls, table: pa.Table, repeated: Array) -> "_Groups":
        columns = {name: table[name].to_numpy() for name in table.schema.names}
        stays = np.isin(columns.pop("draw"), repeated)
        columns["split"] = np.where(stays & (columns["split"] == VALID), TRAIN, columns["split"])
        text = _number_distinct(columns.pop("high"), columns.pop("low"))
        first = np.full((len(SPLITS), len(text)), _NOWHERE)
        np.minimum.at(first, (columns["split"], text), columns["place"])
        return cls(text=text, first=first[:, text], **columns)

    @property
    def is_first(self) -> Array:
        """Of its text in its split."""
        return np.asarray(self.place == self.first[self.split, np.arange(len(self.split))])


def findings_file(hash_range: int) -> str:
    return f"duplicates/{hash_range}.json"


def _hash_part(job: BuildJob, part: int) -> None:
    groups, _ = _group_rows(part, *load_part(job, part))
    # By the draw, which whitespace does not change.
    hashes = (groups["draw"].to_numpy() * 2**53).astype(np.int64)
    _HASHES.scatter(job, part, groups, hashes % load_plan(job).ranges)


def _compare_range(job: BuildJob, hash_range: int) -> None:
    table = _HASHES.gather(job, hash_range)
    groups = _Groups.of(table, repeated := _repeated_draws(job, table))
    findings = Findings(by_kind=dict(_findings(groups)), repeated=repeated.tolist())
    job.save(findings_file(hash_range), findings)
    if job.settings.dedupe:
        verdicts = _verdicts(job, groups)
        drops = pa.record_batch({"place": groups.place, "verdict": verdicts}).filter(
            verdicts != _KEPT
        )
        DROPS.scatter(job, hash_range, drops, drops["place"].to_numpy() >> 32)


def verdicts_of(
    job: BuildJob, part: int, texts: list[pa.StringArray], facts: pa.RecordBatch
) -> Array:
    """For each row of the part, a position in `REASONS`. It is 0 for a row that stays."""
    _, leaders = _group_rows(part, texts, facts)
    drops, verdicts = DROPS.gather(job, part), np.zeros(len(facts), np.int64)
    verdicts[drops["place"].to_numpy() & 0xFFFFFFFF] = drops["verdict"].to_numpy()
    follows = leaders != np.arange(len(facts))
    return np.asarray(np.maximum(verdicts[leaders], follows * _DUPLICATE))


def _repeated_draws(job: BuildJob, groups: pa.Table) -> Array:
    """In a validation split that nobody asked for, such a text would be lost to training."""
    is_automatic = job.settings.valid_fraction is None and load_plan(job).valid_fraction > 0
    moved = groups.filter((groups["split"].to_numpy() == VALID) & is_automatic)
    draws, numbers = np.unique(moved["draw"].to_numpy(), return_inverse=True)
    return np.asarray(draws[np.bincount(numbers, moved["rows"].to_numpy()) > _MOST_HELD_OUT_COPIES])


def _group_rows(
    part: int, texts: list[pa.StringArray], facts: pa.RecordBatch
) -> tuple[pa.RecordBatch, Array]:
    """The groups; and for each row, the first row of its group."""
    fields = zip(*(text.cast(pa.binary()).to_pylist() for text in texts), strict=True)
    # As the fields are joined for tokenizing, so that a title and a body equal their whole text.
    digests = b"".join([xxhash.xxh3_128_digest(b" ".join(filter(None, row))) for row in fields])
    high, low = np.frombuffer(digests, "<u8").reshape(-1, 2).T
    sets = Ragged.from_arrow(facts["labels"])
    labels = np.diff(np.append(np.uint64(0), splitmix64(sets.values).cumsum())[sets.offsets])
    split = facts["split"].to_numpy()
    group = _number_distinct(high, low, split, labels)
    order, sizes = np.argsort(group, kind="stable"), np.bincount(group)
    starts = np.cumsum(sizes) - sizes
    leaders, seconds = order[starts], order[starts + (sizes > 1)]
    columns = {"high": high, "low": low, "split": split, "labels": labels}
    columns["draw"] = facts["draw"].to_numpy()
    groups = {name: column[leaders] for name, column in columns.items()}
    places = {"place": (part << 32) | leaders, "second": (part << 32) | seconds, "rows": sizes}
    return pa.record_batch(groups | places), leaders[group]


def _number_distinct(*columns: Array) -> Array:
    """The same number, from 0, for rows that agree in every column."""
    order = np.lexsort(columns)
    differs = np.any([column[order][1:] != column[order][:-1] for column in columns], axis=0)
    numbers = np.zeros(len(order), np.int64)
    numbers[order[1:]] = np.cumsum(differs)
    return numbers


def _findings(groups: _Groups) -> Iterator[tuple[str, Found]]:
    text, split, labels, rows, place, second, first = groups
    for at, name in enumerate(SPLITS):
        repeats = np.where(split == at, rows - groups.is_first, 0)
        yield name, _found(repeats, text, first[at], np.where(groups.is_first, second, place))
    for earlier, later in combinations((TRAIN, VALID, TEST), 2):
        shared = np.where((split == later) & (first[earlier] != _NOWHERE), rows, 0)
        yield f"{SPLITS[later]} in {SPLITS[earlier]}", _found(shared, text, first[earlier], place)
    earliest, first_labels = first.min(axis=0), np.zeros_like(labels)
    first_labels[text[place == earliest]] = labels[place == earliest]
    differs = labels != first_labels[text]
    examples = _found(differs, text, earliest, place).pairs
    yield "conflicts", Found(rows=len(np.unique(text[differs])), pairs=examples)


def _verdicts(job: BuildJob, groups: _Groups) -> Array:
    """For each group's first row."""
    verdicts = np.where(groups.is_first, _KEPT, _DUPLICATE)
    verdicts[(groups.split == TRAIN) & (groups.first[VALID] != _NOWHERE)] = _IN_VALID
    # A row of a training file would leak a test text from `valid` too.
    could_leak = load_plan(job).is_of_train_file[groups.place >> 32] & (groups.split != TEST)
    verdicts[could_leak & (groups.first[TEST] != _NOWHERE)] = _IN_TEST
    return verdicts


def _found(counts: Array, text: Array, earlier: Array, later: Array) -> Found:
    """The examples are of different texts, in the order of their later rows."""
    chosen = np.flatnonzero(counts)
    chosen = chosen[np.argsort(later[chosen])]
    chosen = chosen[np.sort(np.unique(text[chosen], return_index=True)[1])[:EXAMPLES]]
    pairs = zip(earlier[chosen].tolist(), later[chosen].tolist(), strict=True)
    return Found(rows=int(counts.sum()), pairs=list(pairs))


def _ranges_and_parts(job: BuildJob) -> tuple[int, int]:
    return parts_and_ranges(job)[::-1]


_HASHES, DROPS = Shuffle("hashes", parts_and_ranges), Shuffle("drops", _ranges_and_parts)


def find_duplicates(job: BuildJob) -> Iterator[Stage]:
    """Hash each row's text, and compare the rows whose hashes fall in one range."""
    yield Stage("Hash rows", list_parts, _hash_part, "rows", ["text"], _HASHES.scattered)
    yield _HASHES.merge_stage("Merge hashes")
    writes = ["duplicates", *DROPS.scattered]
    yield Stage("Compare rows", list_ranges, _compare_range, "ranges", [_HASHES.merged], writes)
    if job.settings.dedupe:
        yield DROPS.merge_stage("Merge drops")
