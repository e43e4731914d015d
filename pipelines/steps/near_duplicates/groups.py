"""Joins linked rows into groups, and gives all the rows of a group one split.

There are two groupings. A *cluster* is joined by the links between duplicates, and `--dedupe` keeps
one of its rows. A *group* is also joined by the links that are too weak to drop a row for.

A group goes where the text hash of one of its rows, drawn by lot, would send that row. So a group
is as likely to be held out as a single row, and the splits keep the sizes that were asked for.
"""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import pyarrow as pa

from gramshard.pipelines.engine.reduction import Reduction, run_length
from gramshard.pipelines.engine.stages import Step
from gramshard.pipelines.job import BuildJob
from gramshard.pipelines.steps.near_duplicates.forest import LARGEST, SIZE_BITS, Forest
from gramshard.pipelines.steps.plan_splits import (
    MOST_HELD_OUT_COPIES,
    load_plan,
    part_numbers,
    range_numbers,
)
from gramshard.pipelines.steps.row_metadata import TEST, TRAIN, VALID, must_stay
from gramshard.runtime.hashing import splitmix64
from gramshard.runtime.ragged import Array, Ragged
from gramshard.schemas.manifest import FOLDS
from gramshard.schemas.tables import table_from_bytes, table_to_bytes

STATES, LINKS, GROUPS = "states", "links", "groups"
ALONE = -1  # the cluster of a row that has no duplicate
_LARGEST_SHARE = 0.25  # of a held-out split, that one group may fill
# A row's priority is its lot, followed by two bits for its split. The least lot decides.
_STAYING_LOT, _GIVEN_LOT = 0, 2**36 + 1
_SCHEMA = pa.schema({"position": "int64", "split": "int8", "fold": "int8", "cluster": "int64"})


def save_states(job: BuildJob, part: int, metadata: pa.RecordBatch) -> None:
    """Save each row's state as a group of its own. Rows of given splits count for nothing."""
    plan, hashes = load_plan(job), metadata["hash"].to_numpy()
    lots = (splitmix64(hashes.view(np.uint64)) >> 28).astype(np.int64) + 1
    stays = must_stay(plan, Ragged.from_arrow(metadata["labels"]))
    lots[stays | np.isin(hashes, plan.anchor_hashes)] = _STAYING_LOT
    is_movable = int(plan.is_of_train_file[part])
    priorities = (lots if is_movable else _GIVEN_LOT) << 2 | metadata["split"].to_numpy().astype(
        "i8"
    )
    job.save_bytes(_states_file(part), (priorities << SIZE_BITS | is_movable).tobytes())


def save_links(job: BuildJob, task: int, first: Array, second: Array, is_duplicate: Array) -> None:
    links = {"first": first, "second": second, "is_duplicate": is_duplicate}
    job.save_bytes(_links_file(task), table_to_bytes(pa.table(links)))


def with_groups(job: BuildJob, part: int, metadata: pa.RecordBatch) -> pa.RecordBatch:
    """Return a part's metadata with its final splits and folds, and with a `cluster` column."""
    run, number = divmod(part, run_length(len(load_plan(job).parts)))
    groups = job.load_batch(f"{GROUPS}/{run}.arrow", number)
    metadata = metadata.append_column("cluster", pa.array(np.full(len(metadata), ALONE)))
    for name in ("split", "fold", "cluster"):
        values = metadata[name].to_numpy().copy()
        values[groups["position"].to_numpy()] = groups[name]
        metadata = metadata.set_column(metadata.schema.names.index(name), name, pa.array(values))
    return metadata


def _states_file(part: int) -> str:
    return f"{STATES}/{part}"


def _links_file(task: int) -> str:
    return f"{LINKS}/{task}.arrow"


def _group_rows(job: BuildJob) -> None:
    folder = job.work if isinstance(job.work, Path) else None
    with TemporaryFile(dir=folder) as first_file, TemporaryFile(dir=folder) as second_file:
        clusters, groups = Forest(first_file), Forest(second_file)
        for states in _load_states(job):
            clusters.append(np.ones_like(states))
            groups.append(states)
        for links in map(table_from_bytes, ALL_LINKS.load(job)):
            first, second, is_duplicate = (column.to_numpy() for column in links.columns)
            clusters.join(first[is_duplicate], second[is_duplicate])
            groups.join(first, second)
        counts = _save_groups(job, clusters, groups)
        refilled = [_refill(job, groups, split) for split in (VALID, TEST) if not counts[split]]
        if any(refilled):
            _save_groups(job, clusters, groups)


def _load_states(job: BuildJob) -> Iterator[Array]:
    """Yield, for each part, its rows' states from before any were joined."""
    return (np.frombuffer(data, np.int64) for data in ALL_STATES.load(job))


def _save_groups(job: BuildJob, clusters: Forest, groups: Forest) -> Array:
    """Save a batch for each part, in a file for each run, and return the rows in each split."""
    counts, parts = np.zeros(TEST + 1, np.int64), len(load_plan(job).parts)

    def describe_parts() -> Iterator[pa.RecordBatch]:
        for part, states in enumerate(_load_states(job)):
            linked, splits = _linked_rows(job, part, states, clusters, groups)
            counts[:] += np.bincount(splits, minlength=len(counts))
            yield linked

    batches, length = describe_parts(), run_length(parts)
    for run in range(-(-parts // length)):
        job.save_batches(f"{GROUPS}/{run}.arrow", _SCHEMA, islice(batches, length))
    return counts


def _linked_rows(
    job: BuildJob, part: int, states: Array, clusters: Forest, groups: Forest
) -> tuple[pa.RecordBatch, Array]:
    """Return the splits and clusters of a part's linked rows, and the splits of all its rows."""
    plan = load_plan(job)
    rows = np.arange(*plan.first_rows[part : part + 2])
    roots, sizes = clusters.find(rows)
    is_clustered = sizes > 1
    if plan.is_of_train_file[part]:
        _, states = groups.find(rows)
        splits = np.where(_fits(job, states, _split_of(states)), _split_of(states), TRAIN)
        chosen = np.flatnonzero(is_clustered | (states & LARGEST > 1))
    else:
        splits, chosen = _split_of(states), np.flatnonzero(is_clustered)
    columns = {"position": chosen, "split": splits[chosen].astype(np.int8)}
    columns["fold"] = (_lot_of(states[chosen]) % FOLDS).astype(np.int8)
    columns["cluster"] = np.where(is_clustered, roots, ALONE)[chosen]
    return pa.record_batch(columns, _SCHEMA), splits


def _split_of(states: Array) -> Array:
    return states >> SIZE_BITS & 3


def _lot_of(states: Array) -> Array:
    return states >> (SIZE_BITS + 2)


def _fits(job: BuildJob, states: Array, splits: Array | int) -> Array:
    """Return whether each group may be held out in its split, without swamping it."""
    valid_fraction = job.settings.valid_fraction or 0.0  # an automatic split takes no large group
    asked = np.array([0, valid_fraction, job.settings.test_fraction]) * load_plan(job).train_rows
    limits = np.clip(_LARGEST_SHARE * asked, MOST_HELD_OUT_COPIES, LARGEST - 1)
    is_free = _lot_of(states) != _STAYING_LOT
    return np.asarray(is_free & (states & LARGEST <= limits[splits]))


def _refill(job: BuildJob, groups: Forest, split: int) -> bool:
    """Give an emptied split the first group that took a row from it, and return whether one did."""
    plan = load_plan(job)
    fraction = plan.valid_fraction if split == VALID else job.settings.test_fraction
    for part, own in enumerate(_load_states(job) if fraction else ()):
        taken = np.flatnonzero((_split_of(own) == split) & plan.is_of_train_file[part])
        roots, states = groups.find(plan.first_rows[part] + taken)
        if len(able := np.flatnonzero(_fits(job, states, split) & (_split_of(states) == TRAIN))):
            groups.set_state(roots[able[0]], states[able[0]] | split << SIZE_BITS)
            return True
    return False


ALL_STATES = Reduction.of_files(STATES, _states_file, part_numbers)
ALL_LINKS = Reduction.of_files(LINKS, _links_file, range_numbers)
GROUP_ROWS = Step(_group_rows, reads=[*ALL_STATES.folders, *ALL_LINKS.folders], writes=[GROUPS])
