"""Joins linked rows into groups, and gives all the rows of a group one split.

There are two groupings. A *cluster* is joined by the links between duplicates, and `--dedupe` keeps
one of its rows. A *group* is also joined by the links that are too weak to drop a row for.

A group goes where the text hash of one of its rows, drawn by lot, would send that row. So a group
is as likely to be held out as a single row, and the splits keep the sizes that were asked for.
"""

from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import pyarrow as pa

from gramshard.pipelines.engine.stages import Step
from gramshard.pipelines.job import BuildJob
from gramshard.pipelines.steps.near_duplicates.forest import LARGEST, SIZE_BITS, Forest
from gramshard.pipelines.steps.plan_splits import MOST_HELD_OUT_COPIES, load_plan
from gramshard.pipelines.steps.row_metadata import TEST, TRAIN, VALID, must_stay
from gramshard.runtime.hashing import splitmix64
from gramshard.runtime.ragged import Array, Ragged
from gramshard.schemas.manifest import FOLDS
from gramshard.storage.paths import fetch_each

STATES, LINKS, GROUPS = "states", "links", "groups"
ALONE = -1  # the cluster of a row that has no duplicate
_LARGEST_SHARE = 0.25  # of a held-out split, that one group may fill
# A row's priority is its lot, followed by two bits for its split. The least lot decides.
_STAYING_LOT, _GIVEN_LOT = 0, 2**36 + 1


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
    job.save_bytes(f"{STATES}/{part}", (priorities << SIZE_BITS | is_movable).tobytes())


def save_links(job: BuildJob, task: int, first: Array, second: Array, is_duplicate: Array) -> None:
    links = {"first": first, "second": second, "is_duplicate": is_duplicate}
    job.save_batch(f"{LINKS}/{task}.arrow", pa.record_batch(links))


def with_groups(job: BuildJob, part: int, metadata: pa.RecordBatch) -> pa.RecordBatch:
    """Return a part's metadata with its final splits and folds, and with a `cluster` column."""
    groups = job.load_batch(f"{GROUPS}/{part}.arrow")
    metadata = metadata.append_column("cluster", pa.array(np.full(len(metadata), ALONE)))
    for name in ("split", "fold", "cluster"):
        values = metadata[name].to_numpy().copy()
        values[groups["position"].to_numpy()] = groups[name]
        metadata = metadata.set_column(metadata.schema.names.index(name), name, pa.array(values))
    return metadata


def _group_rows(job: BuildJob) -> None:
    plan, folder = load_plan(job), job.work if isinstance(job.work, Path) else None
    with TemporaryFile(dir=folder) as first_file, TemporaryFile(dir=folder) as second_file:
        clusters, groups = Forest(first_file), Forest(second_file)
        for states in fetch_each(job.work, lambda x: _load_states(job, x), range(len(plan.parts))):
            clusters.append(np.ones_like(states))
            groups.append(states)
        for task in range(plan.ranges):
            links = job.load_batch(f"{LINKS}/{task}.arrow")
            first, second, is_duplicate = map(np.asarray, links.columns)
            clusters.join(first[is_duplicate], second[is_duplicate])
            groups.join(first, second)
        counts = sum(_save_groups(job, part, clusters, groups) for part in range(len(plan.parts)))
        refilled = [_refill(job, groups, x) for x in (VALID, TEST) if not np.asarray(counts)[x]]
        if any(refilled):
            for part in range(len(plan.parts)):
                _save_groups(job, part, clusters, groups)


def _load_states(job: BuildJob, part: int) -> Array:
    return np.frombuffer(job.load_bytes(f"{STATES}/{part}"), np.int64)


def _save_groups(job: BuildJob, part: int, clusters: Forest, groups: Forest) -> Array:
    """Save the splits and clusters of a part's linked rows, and return its rows in each split."""
    plan = load_plan(job)
    rows = np.arange(*plan.first_rows[part : part + 2])
    roots, sizes = clusters.find(rows)
    is_clustered = sizes > 1
    if plan.is_of_train_file[part]:
        _, states = groups.find(rows)
        splits = np.where(_fits(job, states, _split_of(states)), _split_of(states), TRAIN)
        chosen = np.flatnonzero(is_clustered | (states & LARGEST > 1))
    else:
        states = _load_states(job, part)
        splits, chosen = _split_of(states), np.flatnonzero(is_clustered)
    columns = {"position": chosen, "split": splits[chosen].astype(np.int8)}
    columns["fold"] = (_lot_of(states[chosen]) % FOLDS).astype(np.int8)
    columns["cluster"] = np.where(is_clustered, roots, ALONE)[chosen]
    job.save_batch(f"{GROUPS}/{part}.arrow", pa.record_batch(columns))
    return np.bincount(splits, minlength=TEST + 1)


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
    for part in np.flatnonzero(plan.is_of_train_file).tolist() if fraction else ():
        taken = np.flatnonzero(_split_of(_load_states(job, part)) == split)
        roots, states = groups.find(plan.first_rows[part] + taken)
        if len(able := np.flatnonzero(_fits(job, states, split) & (_split_of(states) == TRAIN))):
            groups.set_state(roots[able[0]], states[able[0]] | split << SIZE_BITS)
            return True
    return False


GROUP_ROWS = Step(_group_rows, reads=[STATES, LINKS], writes=[GROUPS])
