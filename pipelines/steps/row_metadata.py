"""Loads a part's rows, each with its split, its label ids and its origin."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gramshard.pipelines.job import BuildJob
from gramshard.pipelines.steps.extra_columns import final_extras
from gramshard.pipelines.steps.parts import part_file
from gramshard.pipelines.steps.plan_splits import SplitPlan, load_plan, load_reads
from gramshard.readers.labels import split_labels
from gramshard.readers.rows import RowBatch
from gramshard.runtime.hashing import splitmix64
from gramshard.runtime.ragged import Array, Ragged, offsets_of, run_starts
from gramshard.schemas.manifest import FOLDS
from gramshard.schemas.settings import SPLITS
from gramshard.schemas.vocabulary import pack_pairs

TRAIN, VALID, TEST, DROPPED = range(len(SPLITS) + 1)


def load_part(
    job: BuildJob, part: int, repeated: Array | Sequence[float] = ()
) -> tuple[list[pa.StringArray], pa.RecordBatch]:
    """Return a part's text fields and its rows' metadata.

    The metadata has the columns `split`, `label`, `labels`, `file`, `record`, `hash` and `fold`,
    and then the shards' extra columns. A row whose text hash is in `repeated` goes to train.
    """
    plan = load_plan(job)
    planned = plan.parts[part]
    rows = job.load_batch(part_file(planned.read, planned.number))
    labels = _label_ids(job, plan, rows["label"])
    splits = _assign_splits(job, plan, planned.split, rows["hash"].to_numpy(), labels)
    splits[(splits == VALID) & np.isin(rows["hash"].to_numpy(), repeated)] = TRAIN
    metadata = {
        "split": splits,
        "label": _first_labels(labels),
        "labels": labels.to_arrow(),
        "file": plan.file_numbers[rows["input"].to_numpy()],
        "record": rows["record"].to_numpy() + planned.record_shift,
        "hash": rows["hash"],
        "fold": (splitmix64(rows["hash"].to_numpy().view(np.uint64)) % FOLDS).astype(np.int8),
        **final_extras(job, plan.extras, rows),
    }
    return RowBatch(rows).texts, pa.record_batch(metadata)


def load_texts(job: BuildJob, part: int) -> list[pa.StringArray]:
    """Return a part's text fields alone."""
    planned = load_plan(job).parts[part]
    return RowBatch(job.load_batch(part_file(planned.read, planned.number))).texts


def must_stay(plan: SplitPlan, labels: Ragged) -> Array:
    """Return whether each row has a label whose rows all stay in train."""
    if not plan.unsplit_labels:
        return np.zeros(len(labels), np.bool_)
    return labels.keep_values(np.isin(labels.values, plan.unsplit_labels)).lengths > 0


def named_rows(job: BuildJob, metadata: pa.RecordBatch) -> Iterator[dict[str, Any]]:
    """Yield each row's metadata, with names in place of the ids of its file, split and labels."""
    files, names = load_reads(job).files, load_plan(job).labels.names
    for row in metadata.to_pylist():
        file, labels = files[row["file"]].path, [names[label] for label in row["labels"]]
        yield row | {"file": file, "split": SPLITS[row["split"]], "labels": labels}


def _label_ids(job: BuildJob, plan: SplitPlan, cells: pa.StringArray) -> Ragged:
    """Return each row's label ids in ascending order, without repeats."""
    if job.settings.is_regression:
        return Ragged.empty(len(cells), np.int32)
    labels, rows = split_labels(cells, job.settings.labels == "several")
    spellings = labels.dictionary_encode()
    ids = np.array([plan.labels.ids[x] for x in spellings.dictionary.to_pylist()], np.int64)
    ids = ids[spellings.indices.to_numpy()]
    if job.settings.labels == "several":
        pairs = np.sort(pack_pairs(rows, ids))  # `np.unique` takes ten times as long
        rows, ids = np.divmod(pairs[run_starts(pairs)], 1 << 32)
    return Ragged(ids.astype(np.int32), offsets_of(np.bincount(rows, minlength=len(cells))))


def _first_labels(labels: Ragged) -> pa.Array:
    """Return each row's first label, or null. A -1 would be a valid list index to a reader."""
    is_empty = labels.lengths == 0
    firsts = np.append(labels.values, np.int32(0))[np.where(is_empty, -1, labels.offsets[:-1])]
    return pa.array(firsts, mask=is_empty if is_empty.any() else None)


def _assign_splits(
    job: BuildJob, plan: SplitPlan, split: str, hashes: Array, labels: Ragged
) -> Array:
    """Return each row's split. Training rows with the lowest text hashes are held out."""
    splits = np.full(len(hashes), SPLITS.index(split), np.int8)
    movable = (splits == TRAIN) & ~must_stay(plan, labels)
    splits[movable & (hashes < plan.valid_fraction + job.settings.test_fraction)] = VALID
    splits[movable & (hashes < job.settings.test_fraction)] = TEST
    return splits
