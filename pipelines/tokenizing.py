"""Tokenize each part once, give each row its split, and tally the training tokens."""

from collections import Counter

import numpy as np
import pyarrow as pa
import xxhash

from gramshard.pipelines.job import Job, kept_for_stage
from gramshard.pipelines.parts import part_file
from gramshard.pipelines.planning import Plan, load_plan, load_rules
from gramshard.pipelines.shuffle import Shuffle
from gramshard.pipelines.tallies import tally, tally_several
from gramshard.readers.labels import split_labels
from gramshard.readers.rows import Rows
from gramshard.schemas.files import Record
from gramshard.schemas.ragged import Array, Ragged
from gramshard.schemas.settings import SPLITS
from gramshard.schemas.vocabulary import pack_pairs
from gramshard.text.tokenizing import Tokenizer, TokenRows

TRAIN, VALID, TEST = range(len(SPLITS))


class RowCounts(Record):
    """Of one split's rows in one part."""

    by_length: dict[int, int]
    by_label: dict[int, int]
    truncated: int


class PartSummary(Record):
    splits: dict[str, RowCounts]


def tally_shuffle(job: Job, kind: str) -> Shuffle:
    """From the parts to the ranges of hashes, for n-grams of this kind."""
    plan = load_plan(job)
    return Shuffle(job, f"{kind}-tallies", len(plan.parts), plan.ranges)


def part_summary_file(part: int) -> str:
    return f"tokens/{part}.json"


def tokenize_part(job: Job, part: int) -> None:
    plan = load_plan(job)
    planned = plan.parts[part]
    rows = Rows(job.load_batch(part_file(planned.read, planned.number)))
    tokens = _tokenizer(job)(rows.texts)
    labels = _label_ids(job, plan, rows.batch["label"])
    splits = _assign_splits(job, plan, planned.split, rows.batch["draw"].to_numpy(), labels)
    facts = {
        "split": splits,
        "label": labels.values[labels.offsets[:-1]],
        "labels": labels.to_arrow(),
        "file": np.searchsorted(plan.filled_inputs, rows.batch["input"]).astype(np.int32),
        "record": rows.batch["record"].to_numpy() + planned.record_shift,
    }
    _save_tokens(job, part, tokens, facts)
    if not job.has_vocabulary:
        counted = tally_rows(job, tokens.ids, tokens.dictionary, pa.record_batch(facts))
        hashes = map(xxhash.xxh3_64_intdigest, counted["ngram"].cast(pa.binary()).to_pylist())
        ranges = np.fromiter(hashes, np.uint64) % plan.ranges
        tally_shuffle(job, "token").scatter(part, counted, ranges)
    job.save(part_summary_file(part), _summarize(tokens, labels, splits))


def tally_rows(job: Job, ids: Ragged, ngrams: pa.Array, facts: pa.RecordBatch) -> pa.RecordBatch:
    is_train = facts["split"].to_numpy() == TRAIN
    if job.settings.labels == "several":
        labels, every_label = Ragged.from_arrow(facts["labels"]), len(load_plan(job).labels.names)
        return tally_several(ids, ngrams, labels, is_train, every_label)
    return tally(ids, ngrams, facts["label"].to_numpy(), is_train)


def load_tokens(job: Job, part: int) -> tuple[TokenRows, pa.RecordBatch]:
    """A part's tokens, and each row's `split`, `label`, `labels`, `file` and `record`."""
    rows = job.load_batch(f"tokens/{part}.arrow")
    tokens = TokenRows(
        dictionary=job.load_batch(f"tokens/{part}-dictionary.arrow")["token"],
        ids=Ragged.from_arrow(rows["ids"]),
        new_sentence=Ragged.from_arrow(rows["new_sentence"]).values,
        truncated=np.asarray(rows["truncated"]),
    )
    return tokens, rows


def _save_tokens(job: Job, part: int, tokens: TokenRows, facts: dict[str, Array]) -> None:
    columns = {
        "ids": tokens.ids.to_arrow(),
        "new_sentence": tokens.ids.with_values(tokens.new_sentence).to_arrow(),
        "truncated": tokens.truncated,
    }
    job.save_batch(f"tokens/{part}.arrow", pa.record_batch(columns | facts))
    dictionary = pa.record_batch({"token": tokens.dictionary})
    job.save_batch(f"tokens/{part}-dictionary.arrow", dictionary)


@kept_for_stage  # with its cache of chunks from part to part
def _tokenizer(job: Job) -> Tokenizer:
    return Tokenizer(job.settings.text_settings, load_rules(job))


def _label_ids(job: Job, plan: Plan, cells: pa.StringArray) -> Ragged:
    """Each row's, rising, and once however it spells them."""
    labels, rows = split_labels(cells, job.settings.labels == "several")
    spellings = labels.dictionary_encode()
    ids = np.array([plan.labels.ids[spelling] for spelling in spellings.dictionary.to_pylist()])
    rows, ids = np.divmod(np.unique(pack_pairs(rows, ids[spellings.indices.to_numpy()])), 1 << 32)
    return Ragged(ids.astype(np.int32), np.searchsorted(rows, np.arange(len(cells) + 1)))


def _assign_splits(job: Job, plan: Plan, split: str, draws: Array, labels: Ragged) -> Array:
    splits = np.full(len(draws), SPLITS.index(split), np.int8)
    must_stay = labels.keep_values(np.isin(labels.values, plan.unsplit_labels)).lengths > 0
    movable = (splits == TRAIN) & ~must_stay
    splits[movable & (draws < plan.valid_fraction + job.settings.test_fraction)] = VALID
    splits[movable & (draws < job.settings.test_fraction)] = TEST
    return splits


def _summarize(tokens: TokenRows, labels: Ragged, splits: Array) -> PartSummary:
    counts = {}
    for split in np.unique(splits):
        chosen = splits == split
        counts[SPLITS[split]] = RowCounts(
            by_length=Counter(tokens.ids.lengths[chosen].tolist()),
            by_label=Counter(labels.values[np.repeat(chosen, labels.lengths)].tolist()),
            truncated=int(tokens.truncated[chosen].sum()),
        )
    return PartSummary(splits=counts)
