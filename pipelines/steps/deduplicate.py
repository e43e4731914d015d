"""Finds rows with the same text by its 128-bit hash, and determines which `--dedupe` drops.

A part's rows that agree in text, split and labels travel as one group, so no text, however often it
is repeated, can overload the task for its hash range.

A row's place is its part in the high 32 bits and its position in that part in the low 32, so places
sort in input order.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from gramshard.pipelines.engine.job import cached_for_stage
from gramshard.pipelines.engine.shuffle import Shuffle
from gramshard.pipelines.engine.stages import Stage, Step
from gramshard.pipelines.job import BuildJob
from gramshard.pipelines.steps.plan_splits import list_parts, list_ranges, load_plan, shuffle_shape
from gramshard.pipelines.steps.row_metadata import TEST, TRAIN, VALID, load_part, named_rows
from gramshard.runtime.hashing import splitmix64
from gramshard.runtime.ragged import Array, Ragged
from gramshard.schemas.settings import SPLITS
from gramshard.schemas.statistics import DuplicateCount, DuplicateExample, Duplicates, RowOrigin
from gramshard.storage.files import Struct

DUPLICATES_FILE = "duplicates.json"
_REPEATED_FILE = "repeated.bin"
_EXAMPLES = 3
_EXAMPLE_CHARS = 200
REASONS = ("", "duplicate", "also in valid", "also in test")
_KEPT, _DUPLICATE, _IN_VALID, _IN_TEST = range(len(REASONS))
_MOST_HELD_OUT_COPIES = 50
_NOWHERE = np.iinfo(np.int64).max


class Found(Struct):
    """The number of duplicates of one kind, with examples."""

    rows: int
    pairs: list[tuple[int, int]]  # the first examples, each as the places of two rows


class Findings(Struct):
    """The duplicates in one hash range."""

    by_kind: dict[str, Found]  # "train", "test in train" and the like, and "conflicts"
    repeated: list[float]  # the hashes of the texts that have too many copies to be held out


class _Groups(NamedTuple):
    """The groups of one hash range, as arrays with one element for each group."""

    text: Array  # a number for each distinct text
    split: Array
    labels: Array
    rows: Array
    place: Array  # the place of the group's first row
    second: Array  # the place of its second row, if it has one
    first: Array  # [splits, groups]: where that split first has the group's text

    @classmethod
    def of(cls, table: pa.Table, repeated: Array) -> "_Groups":
        columns = {name: table[name].to_numpy() for name in table.schema.names}
        stays = np.isin(columns.pop("hash"), repeated)
        columns["split"] = np.where(stays & (columns["split"] == VALID), TRAIN, columns["split"])
        text = _number_distinct(columns.pop("high"), columns.pop("low"))
        first = np.full((len(SPLITS), len(text)), _NOWHERE)
        np.minimum.at(first, (columns["split"], text), columns["place"])
        return cls(text=text, first=first[:, text], **columns)

    @property
    def is_first(self) -> Array:
        """Whether each group is the first with its text in its split."""
        return np.asarray(self.place == self.first[self.split, np.arange(len(self.split))])


def _findings_file(hash_range: int) -> str:
    return f"duplicates/{hash_range}.json"


def _hash_part(job: BuildJob, part: int) -> None:
    groups, _ = _group_rows(part, *load_part(job, part))
    # The range comes from the text hash, which ignores whitespace.
    hashes = (groups["hash"].to_numpy() * 2**53).astype(np.int64)
    _HASHES.scatter(job, part, groups, hashes % load_plan(job).ranges)


def _compare_range(job: BuildJob, hash_range: int) -> None:
    table = _HASHES.gather(job, hash_range)
    groups = _Groups.of(table, repeated := _repeated_hashes(job, table))
    findings = Findings(by_kind=dict(_findings(groups)), repeated=repeated.tolist())
    job.save(_findings_file(hash_range), findings)
    if job.settings.dedupe:
        reasons = _group_reasons(job, groups)
        drops = pa.record_batch({"place": groups.place, "reason": reasons})
        drops = drops.filter(reasons != _KEPT)
        DROPS.scatter(job, hash_range, drops, drops["place"].to_numpy() >> 32)


def drop_reasons(
    job: BuildJob, part: int, texts: list[pa.StringArray], metadata: pa.RecordBatch
) -> Array:
    """Return a position in `REASONS` for each row of the part. It is 0 for a row that is kept."""
    _, firsts = _group_rows(part, texts, metadata)
    drops, reasons = DROPS.gather(job, part), np.zeros(len(metadata), np.int64)
    reasons[drops["place"].to_numpy() & 0xFFFFFFFF] = drops["reason"].to_numpy()
    is_repeat = firsts != np.arange(len(metadata))
    return np.asarray(np.maximum(reasons[firsts], np.where(is_repeat, _DUPLICATE, _KEPT)))


def _repeated_hashes(job: BuildJob, groups: pa.Table) -> Array:
    """Return the hashes of the texts with too many copies in an automatic validation split.

    Holding such a text out would take all its rows from training, for a split that the user did not
    ask for.
    """
    is_automatic = job.settings.valid_fraction is None and load_plan(job).valid_fraction > 0
    moved = groups.filter((groups["split"].to_numpy() == VALID) & is_automatic)
    hashes, numbers = np.unique(moved["hash"].to_numpy(), return_inverse=True)
    return np.asarray(
        hashes[np.bincount(numbers, moved["rows"].to_numpy()) > _MOST_HELD_OUT_COPIES]
    )


def _group_rows(
    part: int, texts: list[pa.StringArray], metadata: pa.RecordBatch
) -> tuple[pa.RecordBatch, Array]:
    """Return the part's groups, and for each row the position of the first row of its group."""
    fields = zip(*(text.cast(pa.binary()).to_pylist() for text in texts), strict=True)
    # Fields are joined as for tokenizing, so that a title and a body match the same text in one.
    digests = b"".join([xxhash.xxh3_128_digest(b" ".join(filter(None, row))) for row in fields])
    high, low = np.frombuffer(digests, "<u8").reshape(-1, 2).T
    sets = Ragged.from_arrow(metadata["labels"])
    labels = np.diff(np.append(np.uint64(0), splitmix64(sets.values).cumsum())[sets.offsets])
    split = metadata["split"].to_numpy()
    group = _number_distinct(high, low, split, labels)
    order, sizes = np.argsort(group, kind="stable"), np.bincount(group)
    starts = np.cumsum(sizes) - sizes
    firsts, seconds = order[starts], order[starts + (sizes > 1)]
    columns = {"high": high, "low": low, "split": split, "labels": labels}
    columns["hash"] = metadata["hash"].to_numpy()
    groups = {name: column[firsts] for name, column in columns.items()}
    places = {"place": (part << 32) | firsts, "second": (part << 32) | seconds, "rows": sizes}
    return pa.record_batch(groups | places), firsts[group]


def _number_distinct(*columns: Array) -> Array:
    """Number the rows from 0, so that rows that agree in every column share a number."""
    order = np.lexsort(columns)
    differs = np.any([column[order][1:] != column[order][:-1] for column in columns], axis=0)
    numbers = np.zeros(len(order), np.int64)
    numbers[order[1:]] = np.cumsum(differs)
    return numbers


def _findings(groups: _Groups) -> Iterator[tuple[str, Found]]:
    """Yield the duplicates within each split, those across splits, and the label conflicts."""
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


def _group_reasons(job: BuildJob, groups: _Groups) -> Array:
    """Return a position in `REASONS` for the first row of each group."""
    reasons = np.where(groups.is_first, _KEPT, _DUPLICATE)
    reasons[(groups.split == TRAIN) & (groups.first[VALID] != _NOWHERE)] = _IN_VALID
    # A row from a training file leaks a test text even if it was held out for validation.
    could_leak = load_plan(job).is_of_train_file[groups.place >> 32] & (groups.split != TEST)
    reasons[could_leak & (groups.first[TEST] != _NOWHERE)] = _IN_TEST
    return reasons


def _found(counts: Array, text: Array, earlier: Array, later: Array) -> Found:
    """Sum `counts`, and choose examples with different texts, in the order of their later rows."""
    chosen = np.flatnonzero(counts)
    chosen = chosen[np.argsort(later[chosen])]
    chosen = chosen[np.sort(np.unique(text[chosen], return_index=True)[1])[:_EXAMPLES]]
    pairs = zip(earlier[chosen].tolist(), later[chosen].tolist(), strict=True)
    return Found(rows=int(counts.sum()), pairs=list(pairs))


def _describe_duplicates(job: BuildJob) -> None:
    """Combine the findings of all hash ranges, and save them with their examples."""
    totals: dict[str, Found] = defaultdict(lambda: Found(rows=0, pairs=[]))
    repeated: tuple[float, ...] = ()
    for findings in job.load_each(map(_findings_file, range(load_plan(job).ranges)), Findings):
        repeated += tuple(findings.repeated)
        for kind, found in findings.by_kind.items():
            pairs = sorted(totals[kind].pairs + found.pairs, key=lambda pair: pair[1])
            totals[kind] = Found(rows=totals[kind].rows + found.rows, pairs=pairs[:_EXAMPLES])
    described = {}
    for kind, found in totals.items():
        examples = [_example(job, pair, repeated) for pair in found.pairs]
        described[kind] = DuplicateCount(rows=found.rows, examples=examples)
    _cached_part.cache_clear()
    conflicts = described.pop("conflicts")
    within = {split: described.pop(split) for split in SPLITS}
    job.save(DUPLICATES_FILE, Duplicates(conflicts=conflicts, within=within, across=described))
    job.save_bytes(_REPEATED_FILE, np.array(repeated, "<f8").tobytes())


_cached_part = lru_cache(maxsize=4)(load_part)


def _example(job: BuildJob, pair: tuple[int, int], repeated: tuple[float, ...]) -> DuplicateExample:
    places = []
    for part, at in (divmod(place, 1 << 32) for place in pair):
        texts, metadata = _cached_part(job, part, repeated)
        (row,) = named_rows(job, metadata[at : at + 1])
        origin = {name: row[name] for name in ("file", "record", "split")}
        places.append(RowOrigin(**origin, label=", ".join(row["labels"])))
    text = " ".join(field[at].as_py() for field in texts).strip()
    return DuplicateExample(text=text[:_EXAMPLE_CHARS], places=places)


@cached_for_stage
def load_repeated(job: BuildJob) -> Array:
    """Return the hashes of the texts that have too many copies to be held out for validation."""
    return np.frombuffer(job.load_bytes(_REPEATED_FILE), "<f8")


def _ranges_and_parts(job: BuildJob) -> tuple[int, int]:
    return shuffle_shape(job)[::-1]


_HASHES, DROPS = Shuffle("hashes", shuffle_shape), Shuffle("drops", _ranges_and_parts)
DESCRIBE_DUPLICATES = Step(_describe_duplicates, reads=["duplicates", "text"])


def find_duplicates(job: BuildJob) -> Iterator[Stage]:
    """Hash each row's text, and compare the rows whose hashes fall in one range."""
    yield Stage("Hash rows", list_parts, _hash_part, "rows", ["text"], _HASHES.scattered)
    yield _HASHES.merge_stage("Merge hashes")
    writes = ["duplicates", *DROPS.scattered]
    yield Stage("Compare rows", list_ranges, _compare_range, "ranges", [_HASHES.merged], writes)
    if job.settings.dedupe:
        yield DROPS.merge_stage("Merge drops")
