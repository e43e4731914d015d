"""A part's rows, each with its split, its label ids and its origin."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from gramshard.pipelines.job import BuildJob
from gramshard.pipelines.steps.parts import part_file
from gramshard.pipelines.steps.plan_splits import SplitPlan, load_plan
from gramshard.readers.labels import split_labels
from gramshard.readers.rows import RowBatch
from gramshard.runtime.ragged import Array, Ragged
from gramshard.schemas.settings import SPLITS
from gramshard.schemas.vocabulary import pack_pairs

TRAIN, VALID, TEST, DROPPED = range(len(SPLITS) + 1)


def load_part(
    job: BuildJob, part: int, repeated: Sequence[float] = ()
) -> tuple[list[pa.StringArray], pa.RecordBatch]:
    """The text fields; and `split`, `label`, `labels`, `file`, `record` and `draw`.

    The texts whose draws are `repeated` stay in train.
    """
    plan = load_plan(job)
    planned = plan.parts[part]
    rows = job.load_batch(part_file(planned.read, planned.number))
    labels = _label_ids(job, plan, rows["label"])
    splits = _assign_splits(job, plan, planned.split, rows["draw"].to_numpy(), labels)
    splits[(splits == VALID) & np.isin(rows["draw"].to_numpy(), repeated)] = TRAIN
    facts = {
        "split": splits,
        "label": _first_labels(labels),
        "labels": labels.to_arrow(),
        "file": plan.file_numbers[rows["input"].to_numpy()],
        "record": rows["record"].to_numpy() + planned.record_shift,
        "draw": rows["draw"],
    }
    return RowBatch(rows).texts, pa.record_batch(facts)


def _label_ids(job: BuildJob, plan: SplitPlan, cells: pa.StringArray) -> Ragged:
    """Each row's, rising, and once however it spells them."""
    labels, rows = split_labels(cells, job.settings.labels == "several")
    spellings = labels.dictionary_encode()
    ids = np.array(
        [plan.labels.ids[spelling] for spelling in spellings.dictionary.to_pylist()], np.int64
    )
    rows, ids = np.divmod(np.unique(pack_pairs(rows, ids[spellings.indices.to_numpy()])), 1 << 32)
    return Ragged(ids.astype(np.int32), np.searchsorted(rows, np.arange(len(cells) + 1)))


def _first_labels(labels: Ragged) -> pa.Array:
    """Null where there is none. Even -1 is a class to a program that indexes a list with it."""
    is_empty = labels.lengths == 0
    firsts = np.append(labels.values, np.int32(0))[np.where(is_empty, -1, labels.offsets[:-1])]
    return pa.array(firsts, mask=is_empty if is_empty.any() else None)


def _assign_splits(
    job: BuildJob, plan: SplitPlan, split: str, draws: Array, labels: Ragged
) -> Array:
    splits = np.full(len(draws), SPLITS.index(split), np.int8)
    must_stay = labels.keep_values(np.isin(labels.values, plan.unsplit_labels)).lengths > 0
    movable = (splits == TRAIN) & ~must_stay
    splits[movable & (draws < plan.valid_fraction + job.settings.test_fraction)] = VALID
    splits[movable & (draws < job.settings.test_fraction)] = TEST
    return splits
