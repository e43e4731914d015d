"""`--top`: finding the exact cutoff over the whole corpus, in memory that does not grow with it.

Each score is mapped to 32 bits that sort as it does. One pass over the saved scores finds the
cutoff's high 16 bits, a second finds its low bits, and a third finds the last tie that is kept.
"""

from collections.abc import Iterator

import numpy as np

from gramshard.pipelines.engine.job import cached_for_stage
from gramshard.pipelines.engine.stages import Step
from gramshard.pipelines.scoring.job import ScoreJob, load_inputs
from gramshard.pipelines.scoring.results import Cutoff, SavedScores
from gramshard.runtime.ragged import Array
from gramshard.storage.files import Struct

_CUTOFF_FILE = "cutoff.json"
KEEPS_NOTHING = Cutoff(float(np.finfo(np.float32).max), 0, 0, -1)
_HALF = 2**16


class _Found(Struct):
    cutoff: Cutoff


@cached_for_stage
def load_cutoff(job: ScoreJob) -> Cutoff | None:
    return None if job.settings.top is None else job.load(_CUTOFF_FILE, _Found).cutoff


def is_within(cutoff: Cutoff, scores: Array, file: int, block: int) -> Array:
    """Return a mask of the rows of a block that come no later than the cutoff in the ranking."""
    if (file, block) == cutoff[1:3]:
        is_early = np.arange(len(scores)) <= cutoff.row
    else:
        is_early = np.full(len(scores), (file, block) < cutoff[1:3])
    return np.asarray((scores > cutoff.score) | ((scores == cutoff.score) & is_early))


def _find_cutoff(job: ScoreJob) -> Cutoff:
    counts = np.zeros(_HALF, np.int64)
    for *_, bits in _all_scores(job):
        counts += np.bincount(bits // _HALF, minlength=_HALF)
    if not (wanted := round((job.settings.top or 0) * int(counts.sum()))):
        return KEEPS_NOTHING
    high, wanted = _bin_of(counts, wanted)
    counts[:] = 0
    for *_, bits in _all_scores(job):
        counts += np.bincount(bits[bits // _HALF == high] % _HALF, minlength=_HALF)
    low, wanted = _bin_of(counts, wanted)
    lowest = np.uint32(high * _HALF + low)
    for file, block, scores, bits in _all_scores(job):
        if len(ties := np.flatnonzero(bits == lowest)) >= wanted:
            return Cutoff(float(scores[ties[0]]), file, block, int(ties[wanted - 1]))
        wanted -= len(ties)
    raise AssertionError("The saved scores changed between two passes.")


def _bin_of(counts: Array, rank: int) -> tuple[int, int]:
    """Return the bin of the row with this rank from the top, and its rank within that bin."""
    above = np.cumsum(counts[::-1])
    at = int(np.searchsorted(above, rank))
    return len(counts) - 1 - at, rank - (int(above[at - 1]) if at else 0)


def _all_scores(job: ScoreJob) -> Iterator[tuple[int, int, Array, Array]]:
    """Yield each block's file, number, scores and their bits. A file that failed has none."""
    for file, source in enumerate(load_inputs(job)):
        if (saved := SavedScores(job, source)).exists():
            yield from ((file, at, x.score, _sortable_bits(x.score)) for at, x in saved.read())


def _sortable_bits(scores: Array) -> Array:
    """Flip the sign bit of a positive float, and every bit of a negative one."""
    bits = scores.view(np.uint32)
    return np.where(np.signbit(scores), ~bits, bits | np.uint32(2**31))


def _save_cutoff(job: ScoreJob) -> None:
    job.save(_CUTOFF_FILE, _Found(cutoff=_find_cutoff(job)))


FIND_CUTOFF = Step(_save_cutoff)
