"""Counts the duplicates within and across splits, and determines which `--dedupe` drops.

Rows are compared twice: by a 128-bit hash of their text, and by their cluster of near-duplicates. A
part's rows that agree in text or cluster, and in split and labels, travel as one group. So no text,
however often it is repeated, can overload the task for its hash range.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, combinations, groupby
from os.path import commonprefix
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from gramshard.pipelines.engine.job import cached_for_stage
from gramshard.pipelines.engine.reduction import Reduction
from gramshard.pipelines.engine.shuffle import Shuffle
from gramshard.pipelines.engine.stages import Stage, Step
from gramshard.pipelines.job import BuildJob
from gramshard.pipelines.steps.near_duplicates.groups import ALONE, GROUPS, with_groups
from gramshard.pipelines.steps.parts import field_separator
from gramshard.pipelines.steps.plan_splits import (
    MOST_HELD_OUT_COPIES,
    POSITION,
    list_parts,
    list_ranges,
    load_plan,
    range_numbers,
    return_shape,
    shuffle_shape,
)
from gramshard.pipelines.steps.row_metadata import TEST, TRAIN, VALID, load_part, named_rows
from gramshard.runtime.hashing import splitmix64
from gramshard.runtime.ragged import Array, Ragged
from gramshard.schemas.settings import SPLITS
from gramshard.schemas.statistics import (
    DuplicateCount,
    DuplicateExample,
    Duplicates,
    NearDuplicates,
    RowOrigin,
)
from gramshard.storage.files import Struct
from gramshard.storage.paths import fetch_each

_DUPLICATES_FILE = "duplicates.json"
_REPEATED_FILE = "repeated.bin"
_EXAMPLES = 3
_EXAMPLE_CHARS = 200
_SHARED_CHARS = 40  # quoted before the first difference of two near-duplicates
_KEPT, _DUPLICATE, _IN_VALID, _IN_TEST = range(4)
_REASONS = (  # for a row with the text of its twin, and for a row with another text
    ("", "duplicate", "also in valid", "also in test"),
    ("", "near-duplicate", "near-duplicate in valid", "near-duplicate in test"),
)
_COMPARED = ("split", "file", "record", "hash", "cluster")  # of the rows' metadata
_NEAR = "near "  # begins the kinds of finding that come from clusters
_NOWHERE = np.iinfo(np.int64).max
_Quote = tuple[RowOrigin, str]


class AllDuplicates(Struct):
    exact: Duplicates
    near: NearDuplicates | None


class Found(Struct):
    """The number of duplicates of one kind, with examples."""

    rows: int
    pairs: list[tuple[int, int]]  # the first examples, each as the places of two rows


class Findings(Struct):
    """The duplicates in one hash range, or in several."""

    by_kind: dict[str, Found]  # "train", "test in train" and the like, and "conflicts"
    repeated: list[float]  # the hashes of the texts that have too many copies to be held out


class _Groups(NamedTuple):
    """The groups of one hash range, as arrays with one element for each group, in input order."""

    text: Array  # a number for each distinct text, or for each cluster
    split: Array
    labels: Array
    rows: Array
    place: Array  # the place of the group's first row, which the next three describe
    digest: Array
    file: Array
    record: Array
    second: Array  # the place of its second row; in a cluster, of its first row with another text
    first: Array  # [splits, groups]: where that split first has the group's text

    @classmethod
    def of(cls, table: pa.Table, repeated: Array) -> "_Groups":
        order = np.argsort(table["place"].to_numpy(), kind="stable")
        names = (name for name in table.schema.names if name != "is_cluster")
        columns = {name: table[name].to_numpy()[order] for name in names}
        stays = np.isin(columns.pop("hash"), repeated)
        columns["split"] = np.where(stays & (columns["split"] == VALID), TRAIN, columns["split"])
        text = _number_distinct(columns.pop("high"), columns.pop("low"))
        first = np.full((len(SPLITS), len(text)), _NOWHERE)
        np.minimum.at(first, (columns["split"], text), columns["place"])
        return cls(text=text, first=first[:, text], **columns)

    @property
    def own_first(self) -> Array:
        """Where each group's own split first has its text."""
        return np.asarray(self.first[self.split, np.arange(len(self.split))])

    def at(self, places: Array) -> Array:
        """Return the groups that begin at these places. `_NOWHERE` gives the last group."""
        return np.minimum(np.searchsorted(self.place, places), len(self.place) - 1)


def _findings_file(hash_range: int) -> str:
    return f"duplicates/{hash_range}.json"


def _has_clusters(job: BuildJob) -> bool:
    return job.settings.near_duplicates != "off"


def load_rows(
    job: BuildJob, part: int, repeated: Array | Sequence[float] = ()
) -> tuple[list[pa.StringArray], pa.RecordBatch]:
    """Return what `load_part` does, with each row in the split of its near-duplicates."""
    texts, metadata = load_part(job, part, repeated)
    return texts, with_groups(job, part, metadata) if _has_clusters(job) else metadata


def _hash_part(job: BuildJob, part: int) -> None:
    rows = _describe_rows(job, part, *load_rows(job, part))
    groups, _ = _group_rows(rows, by_cluster=False)
    # The range comes from the text hash, which ignores whitespace.
    hashes = (groups["hash"].to_numpy() * 2**53).astype(np.uint64)
    if _has_clusters(job):
        clusters, _ = _group_rows(rows, by_cluster=True)
        groups = pa.concat_batches([groups, clusters])
        hashes = np.append(hashes, splitmix64(clusters["high"].to_numpy()))
    _HASHES.scatter(job, part, groups, hashes % load_plan(job).ranges)


def _compare_range(job: BuildJob, hash_range: int) -> None:
    table = _HASHES.gather(job, hash_range)
    is_cluster = table["is_cluster"].to_numpy()
    repeated = _repeated_hashes(job, table)
    groups = _Groups.of(table.filter(~is_cluster), repeated)
    by_kind = dict(_findings(groups))
    if _has_clusters(job):  # exact copies share a cluster, so the clusters decide every drop
        groups = _Groups.of(table.filter(is_cluster), repeated)
        by_kind |= _near_findings(groups)
    job.save(_findings_file(hash_range), Findings(by_kind=by_kind, repeated=repeated.tolist()))
    if job.settings.dedupe:
        drops = _group_drops(job, groups)
        DROPS.scatter(job, hash_range, drops, drops["place"].to_numpy() >> 32)


def find_drops(
    job: BuildJob, part: int, texts: list[pa.StringArray], metadata: pa.RecordBatch
) -> pa.Table:
    """Return each dropped row's `position` and `reason`, and its twin's `file` and `record`."""
    rows = _describe_rows(job, part, texts, metadata)
    _, firsts = _group_rows(rows, _has_clusters(job))
    drops = DROPS.gather(job, part).sort_by("place")
    chosen = np.flatnonzero(np.isin(firsts, drops["place"].to_numpy()))
    drops = drops.take(np.searchsorted(drops["place"].to_numpy(), firsts[chosen]))
    is_repeat = firsts[chosen] != rows["place"][chosen]
    reasons = np.maximum(drops["reason"].to_numpy(), np.where(is_repeat, _DUPLICATE, _KEPT))
    differs = drops["digest"].to_numpy() != rows["digest"][chosen]
    columns = {"position": rows["place"][chosen] & POSITION}
    columns["reason"] = np.array(_REASONS)[differs.astype(np.int8), reasons]
    return pa.table(columns | {x: drops[x] for x in ("file", "record")}).filter(reasons != _KEPT)


def _repeated_hashes(job: BuildJob, groups: pa.Table) -> Array:
    """Return the hashes of the texts with too many copies in an automatic validation split.

    Holding such a text out would take all its rows from training, for a split that the user did not
    ask for. Groups of near-duplicates have been held to the same limit already.
    """
    if _has_clusters(job):
        return np.zeros(0)
    is_automatic = job.settings.valid_fraction is None and load_plan(job).valid_fraction > 0
    moved = groups.filter((groups["split"].to_numpy() == VALID) & is_automatic)
    hashes, numbers = np.unique(moved["hash"].to_numpy(), return_inverse=True)
    return np.asarray(hashes[np.bincount(numbers, moved["rows"].to_numpy()) > MOST_HELD_OUT_COPIES])


def _describe_rows(
    job: BuildJob, part: int, texts: list[pa.StringArray], metadata: pa.RecordBatch
) -> dict[str, Array]:
    """Return what is compared of the rows that may have duplicates."""
    places = part << 32 | np.arange(len(metadata))
    if _has_clusters(job):
        chosen = metadata["cluster"].to_numpy() != ALONE
        texts, metadata = [text.filter(chosen) for text in texts], metadata.filter(chosen)
        places = places[chosen]
    fields = zip(*(text.cast(pa.binary()).to_pylist() for text in texts), strict=True)
    # Fields are joined as for tokenizing, so that a title and a body match the same text in one.
    join = field_separator(job).encode().join
    rows = fields if job.settings.pair else (filter(None, row) for row in fields)
    digests = b"".join([xxhash.xxh3_128_digest(join(row)) for row in rows])
    high, low = np.frombuffer(digests, "<u8").reshape(-1, 2).T
    sets = Ragged.from_arrow(metadata["labels"])
    labels = np.diff(np.append(np.uint64(0), splitmix64(sets.values).cumsum())[sets.offsets])
    if job.settings.is_regression:
        labels = metadata["target"].to_numpy().view(np.uint32)
    names = (name for name in metadata.schema.names if name in _COMPARED)
    columns = {"place": places, "high": high, "low": low, "digest": low, "labels": labels}
    return columns | {name: metadata[name].to_numpy() for name in names}


def _group_rows(rows: dict[str, Array], by_cluster: bool) -> tuple[pa.RecordBatch, Array]:
    """Return the rows' groups, and for each row the place of the first row of its group."""
    columns = {name: column for name, column in rows.items() if name != "cluster"}
    if by_cluster:
        columns["high"] = columns["low"] = rows["cluster"].astype(np.uint64)
    group = _number_distinct(*(columns[name] for name in ("high", "low", "split", "labels")))
    _, firsts, sizes = np.unique(group, return_index=True, return_counts=True)
    compared = rows["digest" if by_cluster else "place"]
    is_other, seconds = compared != compared[firsts[group]], np.full(len(firsts), _NOWHERE)
    np.minimum.at(seconds, group[is_other], rows["place"][is_other])
    groups = {name: column[firsts] for name, column in columns.items()}
    groups |= {"second": seconds, "rows": sizes, "is_cluster": np.full(len(firsts), by_cluster)}
    return pa.record_batch(groups), rows["place"][firsts[group]]


def _number_distinct(*columns: Array) -> Array:
    """Number the rows from 0, so that rows that agree in every column share a number."""
    order = np.lexsort(columns)
    differs = np.any([column[order][1:] != column[order][:-1] for column in columns], axis=0)
    numbers = np.zeros(len(order), np.int64)
    numbers[order[1:]] = np.cumsum(differs)
    return numbers


def _repeats(groups: _Groups) -> Iterator[tuple[str, Array, Array]]:
    """Yield each kind of duplicate, with each group's number of them and the place of its twin."""
    split, first = groups.split, groups.first
    for at, name in enumerate(SPLITS):
        yield name, np.where(split == at, groups.rows - (groups.place == first[at]), 0), first[at]
    for earlier, later in combinations((TRAIN, VALID, TEST), 2):
        shared = np.where((split == later) & (first[earlier] != _NOWHERE), groups.rows, 0)
        yield f"{SPLITS[later]} in {SPLITS[earlier]}", shared, first[earlier]


def _near_findings(groups: _Groups) -> Iterator[tuple[str, Found]]:
    """Yield the duplicates in clusters. The counts include exact copies, unlike the examples."""
    for kind, counts, twins in _repeats(groups):
        is_copy = groups.digest == groups.digest[groups.at(twins)]
        later = np.where(is_copy, groups.second, groups.place)
        examples = _found(counts * (later != _NOWHERE), groups.text, twins, later).pairs
        yield _NEAR + kind, Found(rows=int(counts.sum()), pairs=examples)


def _findings(groups: _Groups) -> Iterator[tuple[str, Found]]:
    """Yield the duplicates within each split, those across splits, and the label conflicts."""
    text, labels, place, first = groups.text, groups.labels, groups.place, groups.first
    for kind, counts, twins in _repeats(groups):
        yield kind, _found(counts, text, twins, np.where(place == twins, groups.second, place))
    earliest, first_labels = first.min(axis=0), np.zeros_like(labels)
    first_labels[text[place == earliest]] = labels[place == earliest]
    differs = labels != first_labels[text]
    examples = _found(differs, text, earliest, place).pairs
    yield "conflicts", Found(rows=len(np.unique(text[differs])), pairs=examples)


def _group_drops(job: BuildJob, groups: _Groups) -> pa.RecordBatch:
    """Return the groups that lose rows, each with its first row's reason and its rows' twin."""
    reasons = np.where(groups.place == groups.own_first, _KEPT, _DUPLICATE)
    reasons[(groups.split == TRAIN) & (groups.first[VALID] != _NOWHERE)] = _IN_VALID
    # A row from a training file leaks a test text even if it was held out for validation.
    could_leak = load_plan(job).is_of_train_file[groups.place >> 32] & (groups.split != TEST)
    reasons[could_leak & (groups.first[TEST] != _NOWHERE)] = _IN_TEST
    is_leak = [reasons == _IN_VALID, reasons == _IN_TEST]
    twins = groups.at(
        np.select(is_leak, [groups.first[VALID], groups.first[TEST]], groups.own_first)
    )
    columns = {name: getattr(groups, name)[twins] for name in ("digest", "file", "record")}
    drops = pa.record_batch({"place": groups.place, "reason": reasons, **columns})
    return drops.filter((reasons != _KEPT) | (groups.rows > 1))


def _found(counts: Array, text: Array, earlier: Array, later: Array) -> Found:
    """Sum `counts`, and choose examples with different texts, in the order of their later rows."""
    chosen = np.flatnonzero(counts)
    chosen = chosen[np.argsort(later[chosen])]
    chosen = chosen[np.sort(np.unique(text[chosen], return_index=True)[1])[:_EXAMPLES]]
    pairs = zip(earlier[chosen].tolist(), later[chosen].tolist(), strict=True)
    return Found(rows=int(counts.sum()), pairs=list(pairs))


def _sum_findings(ranges: Iterable[bytes]) -> Findings:
    totals: dict[str, Found] = defaultdict(lambda: Found(rows=0, pairs=[]))
    repeated: list[float] = []
    for findings in map(Findings.model_validate_json, ranges):
        repeated += findings.repeated
        for kind, found in findings.by_kind.items():
            pairs = sorted(totals[kind].pairs + found.pairs, key=lambda pair: pair[1])
            totals[kind] = Found(rows=totals[kind].rows + found.rows, pairs=pairs[:_EXAMPLES])
    return Findings(by_kind=totals, repeated=repeated)


def _merge_findings(_: BuildJob, ranges: Iterable[bytes]) -> list[bytes]:
    return [_sum_findings(ranges).model_dump_json().encode()]


def _describe_duplicates(job: BuildJob) -> None:
    """Combine the findings of all hash ranges, and save them with their examples."""
    findings = _sum_findings(FINDINGS.load(job))
    totals, repeated = findings.by_kind, findings.repeated
    places = {place for found in totals.values() for pair in found.pairs for place in pair}
    quotes, exact, near = _quote_rows(job, places, repeated), {}, {}
    for kind, found in totals.items():
        examples = [_example(quotes[earlier], quotes[later]) for earlier, later in found.pairs]
        if kind.startswith(_NEAR):
            rows = found.rows - totals[kind.removeprefix(_NEAR)].rows
            examples = examples if rows else []
            near[kind.removeprefix(_NEAR)] = DuplicateCount(rows=rows, examples=examples)
        else:
            exact[kind] = DuplicateCount(rows=found.rows, examples=examples)
    described = AllDuplicates(
        exact=Duplicates(conflicts=exact.pop("conflicts"), **_within_and_across(exact)),
        near=NearDuplicates(**_within_and_across(near)) if near else None,
    )
    job.save(_DUPLICATES_FILE, described)
    job.save_bytes(_REPEATED_FILE, np.array(repeated, "<f8").tobytes())


def _within_and_across(counts: dict[str, DuplicateCount]) -> dict[str, dict[str, DuplicateCount]]:
    across = {kind: count for kind, count in counts.items() if kind not in SPLITS}
    return {"within": {split: counts[split] for split in SPLITS}, "across": across}


def _quote_rows(job: BuildJob, places: set[int], repeated: list[float]) -> dict[int, _Quote]:
    """Return the origin and the text of the row at each place, reading each part once."""

    def quote_part(own: list[int]) -> list[tuple[int, _Quote]]:
        texts, metadata = load_rows(job, own[0] >> 32, repeated)
        return [(place, _quote(job, texts, metadata, place & POSITION)) for place in own]

    by_part = (list(own) for _, own in groupby(sorted(places), lambda place: place >> 32))
    return dict(chain.from_iterable(fetch_each(job.work, quote_part, by_part)))


def _quote(job: BuildJob, texts: list[pa.StringArray], metadata: pa.RecordBatch, at: int) -> _Quote:
    (row,) = named_rows(job, metadata[at : at + 1])
    origin = {name: row[name] for name in ("file", "record", "split")}
    label = f"{row['target']:g}" if "target" in row else ", ".join(row["labels"])
    fields = filter(None, (field[at].as_py() for field in texts))
    return RowOrigin(**origin, label=label), field_separator(job).join(fields).strip()


def _example(earlier: _Quote, later: _Quote) -> DuplicateExample:
    places, contents = [earlier[0], later[0]], [earlier[1], later[1]]
    if contents[0] == contents[1]:
        return DuplicateExample(text=contents[1][:_EXAMPLE_CHARS], places=places)
    start = max(len(commonprefix(contents)) - _SHARED_CHARS, 0)  # noqa: RUF071
    twin_text, text = (("…" if start else "") + x[start:][:_EXAMPLE_CHARS] for x in contents)
    return DuplicateExample(text=text, places=places, twin_text=twin_text)


def load_duplicates(job: BuildJob) -> AllDuplicates:
    return job.load(_DUPLICATES_FILE, AllDuplicates)


@cached_for_stage
def load_repeated(job: BuildJob) -> Array:
    """Return the hashes of the texts that have too many copies to be held out for validation."""
    return np.frombuffer(job.load_bytes(_REPEATED_FILE), "<f8")


_HASHES, DROPS = Shuffle("hashes", shuffle_shape), Shuffle("drops", return_shape)
FINDINGS = Reduction.of_files("duplicates", _findings_file, range_numbers, _merge_findings)
DESCRIBE_DUPLICATES = Step(_describe_duplicates, reads=[*FINDINGS.folders, "text", GROUPS])


def find_duplicates(job: BuildJob) -> Iterator[Stage]:
    """Hash each row's text, and compare the rows whose hashes fall in one range."""
    yield Stage("Hash rows", list_parts, _hash_part, "rows", ["text", GROUPS], _HASHES.scattered)
    yield _HASHES.merge_stage("Merge hashes")
    writes = ["duplicates", *DROPS.scattered]
    yield Stage("Compare rows", list_ranges, _compare_range, "ranges", [_HASHES.merged], writes)
    if job.settings.dedupe:
        yield DROPS.merge_stage("Merge drops")
