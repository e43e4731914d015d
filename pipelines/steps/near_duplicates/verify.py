"""Computes the exact similarity of each proposed pair, and keeps the similar pairs as links.

The earlier row's shingles travel to the task that has the later row. Each such task takes a run of
consecutive parts.
"""

import numpy as np
import pyarrow as pa

from gramshard.pipelines.engine.shuffle import Shuffle
from gramshard.pipelines.engine.stages import Stage
from gramshard.pipelines.job import BuildJob
from gramshard.pipelines.steps.near_duplicates.candidates import (
    LOCAL_PAIRS,
    PAIRS,
    SAME_BAND,
    SAME_WORDS,
    load_candidates,
)
from gramshard.pipelines.steps.near_duplicates.groups import LINKS, save_links
from gramshard.pipelines.steps.parts import joined_fields
from gramshard.pipelines.steps.plan_splits import (
    POSITION,
    list_parts,
    list_ranges,
    load_plan,
    shuffle_shape,
)
from gramshard.pipelines.steps.row_metadata import load_texts
from gramshard.runtime.ragged import Array, Ragged, offsets_of, run_starts
from gramshard.text.minhash import as_sets, jaccard
from gramshard.text.shingles import SHINGLE_WORDS, shingle

# In a shorter text, one word such as "not" can reverse the meaning and still leave it similar.
_FEWEST_WORDS_TO_DIFFER = 32


def _send_shingles(job: BuildJob, part: int) -> None:
    pairs = _distinct_pairs(load_candidates(job, part))
    is_unsure = pairs["kind"] == SAME_BAND
    sets, rows = _shingle_sets(job, part, pairs["earlier"][is_unsure])
    lengths = np.zeros(len(is_unsure), np.int64)
    lengths[is_unsure] = sets.lengths[rows]
    shingles = Ragged(sets.take(rows).values, offsets_of(lengths)).to_arrow()
    parts, tasks = shuffle_shape(job)
    targets = (pairs["later"] >> 32) * tasks // parts
    _SHINGLES.scatter(job, part, pa.record_batch(pairs | {"shingles": shingles}), targets)


def _distinct_pairs(table: pa.Table) -> dict[str, Array]:
    """Return each pair once for each kind of key. A pair with the same words needs no other."""
    columns = {name: table[name].to_numpy() for name in ("kind", "later", "earlier")}
    order = np.lexsort(list(columns.values()))
    kind, later, earlier = (column[order] for column in columns.values())
    is_first = (earlier != np.roll(earlier, 1)) | (later != np.roll(later, 1))
    is_first[:1] = True
    best = kind[is_first][np.cumsum(is_first) - 1]
    kept = order[is_first | ((kind != np.roll(kind, 1)) & (best != SAME_WORDS))]
    return {name: column[kept] for name, column in columns.items()}


def _verify_pairs(job: BuildJob, task: int) -> None:
    pairs = _SHINGLES.gather(job, task)
    earlier, later, kind = (pairs[name].to_numpy() for name in ("earlier", "later", "kind"))
    is_link, is_duplicate = kind != SAME_BAND, kind == SAME_WORDS
    unsure = np.flatnonzero(~is_link)
    unsure = unsure[np.argsort(later[unsure])]
    for chosen in np.split(unsure, run_starts(later[unsure] >> 32))[1:]:
        theirs = Ragged.from_arrow(pairs["shingles"].take(chosen).combine_chunks())
        ours, rows = _shingle_sets(job, int(later[chosen[0]] >> 32), later[chosen])
        is_link[chosen] = jaccard(theirs, ours, rows) >= float(job.settings.near_duplicates)
        fewest = np.minimum(theirs.lengths, ours.lengths[rows])
        is_duplicate[chosen] = fewest > _FEWEST_WORDS_TO_DIFFER - SHINGLE_WORDS
    plan = load_plan(job)
    rows_of = [plan.row_numbers(places[is_link]) for places in (earlier, later)]
    save_links(job, task, rows_of[0], rows_of[1], is_duplicate[is_link])


def _shingle_sets(job: BuildJob, part: int, places: Array) -> tuple[Ragged, Array]:
    """Return the shingles of the distinct rows at these places, and each place's row among them."""
    positions, rows = np.unique(places & POSITION, return_inverse=True)
    if not len(rows):
        return Ragged.empty(0, np.uint32), rows
    texts = joined_fields(job, [field.take(positions) for field in load_texts(job, part)])
    return as_sets(shingle(texts).shingles), rows


_SHINGLES = Shuffle("shingles", shuffle_shape)
_PROPOSED, _SENT = ["text", LOCAL_PAIRS, PAIRS.merged], ["text", _SHINGLES.merged]
VERIFY_PAIRS = [
    Stage("Send shingles", list_parts, _send_shingles, "rows", _PROPOSED, _SHINGLES.scattered),
    _SHINGLES.merge_stage("Merge shingles"),
    Stage("Verify pairs", list_ranges, _verify_pairs, "ranges", _SENT, [LINKS]),
]
