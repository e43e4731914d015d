"""Proposes pairs of rows that share a key: their words, their words without numbers, or a band.

Each row is paired only with the previous row that has its key. The pairs therefore grow linearly
with a key's rows, and do not depend on where the parts begin.
"""

import numpy as np
import pyarrow as pa

from gramshard.pipelines.engine.shuffle import Shuffle
from gramshard.pipelines.engine.stages import Stage
from gramshard.pipelines.job import BuildJob
from gramshard.pipelines.steps.near_duplicates.groups import STATES, save_states
from gramshard.pipelines.steps.parts import joined_fields
from gramshard.pipelines.steps.plan_splits import (
    list_parts,
    list_ranges,
    load_plan,
    return_shape,
    shuffle_shape,
)
from gramshard.pipelines.steps.row_metadata import load_part
from gramshard.runtime.hashing import splitmix64
from gramshard.runtime.ragged import Array, run_starts
from gramshard.text.minhash import band_keys
from gramshard.text.shingles import SHINGLE_WORDS, shingle

SAME_WORDS, SAME_BAND, SAME_BUT_NUMBERS = range(3)  # the kinds of key, in a key's two low bits
LOCAL_PAIRS = "local-pairs"
_FEWEST_WORDS_FOR_BANDS = 16
_FEWEST_RENUMBERED, _MOST_RENUMBERED, _RENUMBERED_SHARE = 3, 50, 0.05


def load_candidates(job: BuildJob, part: int) -> pa.Table:
    """Return the pairs whose earlier row is in this part, as `earlier`, `later` and `kind`."""
    local = pa.table(job.load_batch(f"{LOCAL_PAIRS}/{part}.arrow"))
    return pa.concat_tables([local, PAIRS.gather(job, part)])


def _sketch_part(job: BuildJob, part: int) -> None:
    """Pair the part's rows with each other, and send on the keys that other parts may match."""
    texts, metadata = load_part(job, part)
    save_states(job, part, metadata)
    keys, rows = _keys_of(job, part, joined_fields(job, texts), metadata["hash"].to_numpy())
    places = part << 32 | rows
    order, ranks, sizes = _repeated_keys(keys, places)
    is_renumbered = keys[order] & 3 == SAME_BUT_NUMBERS  # these are counted before they are paired
    pairs = _pairs(keys, places, order, (ranks > 0) & ~is_renumbered)
    job.save_batch(f"{LOCAL_PAIRS}/{part}.arrow", pairs)
    is_inner = (ranks > 0) & (ranks < sizes - 1)
    if len(unneeded := order[np.where(is_renumbered, ranks > _MOST_RENUMBERED, is_inner)]):
        keys, places = np.delete(keys, unneeded), np.delete(places, unneeded)
    ranges = (keys >> 32) * load_plan(job).ranges >> 32
    _KEYS.scatter(job, part, pa.record_batch({"key": keys, "place": places}), ranges)


def _keys_of(job: BuildJob, part: int, texts: pa.StringArray, hashes: Array) -> tuple[Array, Array]:
    """Return the keys of a part's rows, and the row that each belongs to."""
    shingles, words, without_numbers = shingle(texts)
    words = np.where(words == 0, hashes.view(np.uint64), words)  # texts with no words differ too
    long = np.flatnonzero(shingles.lengths > _FEWEST_WORDS_FOR_BANDS - SHINGLE_WORDS)
    bands, owners = band_keys(shingles, long, float(job.settings.near_duplicates))
    plan = load_plan(job)
    is_cut = plan.is_of_train_file[part] and plan.valid_fraction + job.settings.test_fraction > 0
    numbered = np.flatnonzero((without_numbers != 0) & is_cut)
    keys = [
        splitmix64(words) << 2 | SAME_WORDS,
        bands << 2 | SAME_BAND,
        splitmix64(without_numbers[numbered]) << 2 | SAME_BUT_NUMBERS,
    ]
    return np.concatenate(keys), np.concatenate([np.arange(len(words)), owners, numbered])


def _match_range(job: BuildJob, hash_range: int) -> None:
    table = _KEYS.gather(job, hash_range)
    keys, places = table["key"].to_numpy(), table["place"].to_numpy()
    order, ranks, sizes = _repeated_keys(keys, places)
    parts = places[order] >> 32
    is_renumbered = keys[order] & 3 == SAME_BUT_NUMBERS
    is_new = np.where(is_renumbered, sizes <= _most_renumbered(job), parts != np.roll(parts, 1))
    pairs = _pairs(keys, places, order, (ranks > 0) & is_new)
    PAIRS.scatter(job, hash_range, pairs, pairs["earlier"].to_numpy() >> 32)


def _most_renumbered(job: BuildJob) -> float:
    """Return how many rows can be one text under other numbers. More than that fill in a form."""
    share = _RENUMBERED_SHARE * load_plan(job).train_rows
    return min(max(share, _FEWEST_RENUMBERED), _MOST_RENUMBERED)


def _repeated_keys(keys: Array, places: Array) -> tuple[Array, Array, Array]:
    """Return the positions of the keys that repeat, sorted by key and then by place.

    With them come each one's rank among its equals, and the number of those equals.
    """
    # Few keys repeat, and sorting 32-bit values is ten times as fast as ordering all the positions.
    short = (keys >> 2).astype(np.uint32)
    ordered = np.sort(short)
    repeats = ordered[1:][ordered[1:] == ordered[:-1]]
    may_repeat = np.zeros(1 << (32 * len(repeats)).bit_length(), np.bool_)
    mask = np.uint32(min(len(may_repeat), 2**32) - 1)
    may_repeat[repeats & mask] = True
    order = np.flatnonzero(may_repeat.take(short & mask))
    order = order[np.lexsort((places[order], keys[order]))]
    starts = run_starts(keys[order])
    sizes = np.diff(starts, append=len(order))
    return order, np.arange(len(order)) - np.repeat(starts, sizes), np.repeat(sizes, sizes)


def _pairs(keys: Array, places: Array, order: Array, chosen: Array) -> pa.RecordBatch:
    """Pair each chosen position in `order` with the one before it."""
    at = np.flatnonzero(chosen)
    earlier, later = order[at - 1], order[at]
    kinds = (keys[later] & 3).astype(np.int8)
    return pa.record_batch({"earlier": places[earlier], "later": places[later], "kind": kinds})


_KEYS, PAIRS = Shuffle("keys", shuffle_shape), Shuffle("pairs", return_shape)
_SKETCHED = [STATES, LOCAL_PAIRS, *_KEYS.scattered]
PROPOSE_PAIRS = [
    Stage("Sketch rows", list_parts, _sketch_part, "rows", ["text"], _SKETCHED),
    _KEYS.merge_stage("Merge keys"),
    Stage("Match keys", list_ranges, _match_range, "ranges", [_KEYS.merged], PAIRS.scattered),
    PAIRS.merge_stage("Merge pairs"),
]
