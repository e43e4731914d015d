"""Tokenize each part once, mark the rows that `--dedupe` drops, and tally the training tokens."""

import json
from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from gramshard.pipelines.engine.job import cached_for_stage
from gramshard.pipelines.engine.shuffle import Shuffle
from gramshard.pipelines.engine.stages import Stage
from gramshard.pipelines.job import BuildJob
from gramshard.pipelines.steps.deduplicate import (
    DROPS,
    REASONS,
    REPEATED_FILE,
    RepeatedTexts,
    verdicts_of,
)
from gramshard.pipelines.steps.plan_splits import (
    job_tokenizer,
    list_parts,
    load_plan,
    load_reads,
    parts_and_ranges,
)
from gramshard.pipelines.steps.row_metadata import DROPPED, TRAIN, load_part
from gramshard.pipelines.steps.vocabulary.aggregate import combine, count_multi_label, count_ngrams
from gramshard.readers.rejects import Reject
from gramshard.runtime.ragged import Ragged
from gramshard.schemas.settings import SPLITS
from gramshard.storage.files import Struct
from gramshard.text.tokenizers.base import TokenRows


class RowCounts(Struct):
    """Of one split's rows in one part."""

    by_length: dict[int, int]
    by_label: dict[int, int]
    without_labels: int
    truncated: int


class PartSummary(Struct):
    splits: dict[str, RowCounts]
    dropped: dict[str, Counter[str]]  # by `--dedupe`, by split and reason


def count_shuffle(kind: str) -> Shuffle:
    """Return the shuffle that sends each part's counts of these n-grams to their hash ranges."""
    return Shuffle(f"{kind}-counts", parts_and_ranges, combine)


def part_summary_file(part: int) -> str:
    return f"tokens/{part}.json"


def dropped_file(part: int) -> str:
    return f"rejects/dropped-{part}.jsonl"


def _tokenize_part(job: BuildJob, part: int) -> None:
    texts, facts = load_part(job, part, _repeated_draws(job))
    facts, dropped = (
        _drop_duplicates(job, part, texts, facts) if job.settings.dedupe else (facts, {})
    )
    tokens = job_tokenizer(job)(texts)
    _save_tokens(job, part, tokens, facts)
    if not job.has_vocabulary:
        counted = count_training_rows(job, tokens.ids, tokens.dictionary, facts)
        hashes = map(xxhash.xxh3_64_intdigest, counted["ngram"].cast(pa.binary()).to_pylist())
        ranges = np.fromiter(hashes, np.uint64) % load_plan(job).ranges
        count_shuffle("token").scatter(job, part, counted, ranges)
    job.save(
        part_summary_file(part), PartSummary(splits=_count_rows(tokens, facts), dropped=dropped)
    )


@cached_for_stage
def _repeated_draws(job: BuildJob) -> list[float]:
    return job.load(REPEATED_FILE, RepeatedTexts).draws


def count_training_rows(
    job: BuildJob, ids: Ragged, ngrams: pa.Array, facts: pa.RecordBatch
) -> pa.RecordBatch:
    is_train = facts["split"].to_numpy() == TRAIN
    if job.settings.labels == "several":
        labels, count = Ragged.from_arrow(facts["labels"]), len(load_plan(job).labels.names)
        return count_multi_label(ids, ngrams, labels, is_train, count)
    return count_ngrams(ids, ngrams, facts["label"].to_numpy(), is_train)


def load_tokens(job: BuildJob, part: int) -> tuple[TokenRows, pa.RecordBatch]:
    """A part's tokens, and each row's `split`, `label`, `labels`, `file` and `record`."""
    rows = job.load_batch(f"tokens/{part}.arrow")
    tokens = TokenRows(
        dictionary=job.load_batch(f"tokens/{part}-dictionary.arrow")["token"],
        ids=Ragged.from_arrow(rows["ids"]),
        new_sentence=Ragged.from_arrow(rows["new_sentence"]).values,
        truncated=np.asarray(rows["truncated"]),
    )
    return tokens, rows


def _save_tokens(job: BuildJob, part: int, tokens: TokenRows, facts: pa.RecordBatch) -> None:
    columns = {
        "ids": tokens.ids.to_arrow(),
        "new_sentence": tokens.ids.with_values(tokens.new_sentence).to_arrow(),
        "truncated": tokens.truncated,
    }
    job.save_batch(
        f"tokens/{part}.arrow", pa.record_batch(columns | {x: facts[x] for x in facts.schema.names})
    )
    dictionary = pa.record_batch({"token": tokens.dictionary})
    job.save_batch(f"tokens/{part}-dictionary.arrow", dictionary)


def _drop_duplicates(
    job: BuildJob, part: int, texts: list[pa.StringArray], facts: pa.RecordBatch
) -> tuple[pa.RecordBatch, dict[str, Counter[str]]]:
    """The facts with these rows marked, and their number by split and reason."""
    verdicts, splits = verdicts_of(job, part, texts, facts), facts["split"].to_numpy()
    dropped: dict[str, Counter[str]] = defaultdict(Counter)
    lines, files, names = [], load_reads(job).files, load_plan(job).labels.names
    chosen = np.flatnonzero(verdicts)
    contents = pc.binary_join_element_wise(*(text.take(chosen) for text in texts), " ").to_pylist()
    for at, row, content in zip(chosen, facts.take(chosen).to_pylist(), contents, strict=True):
        dropped[SPLITS[row["split"]]][reason := REASONS[verdicts[at]]] += 1
        entry = {
            "file": files[row["file"]].path,
            **Reject(row["record"], reason, content)._asdict(),
        }
        lines.append(json.dumps(entry | {"labels": [names[x] for x in row["labels"]]}) + "\n")
    job.save_bytes(dropped_file(part), "".join(lines).encode())
    marked = pa.array(np.where(verdicts > 0, np.int8(DROPPED), splits))
    return facts.set_column(0, "split", marked), dropped


def _count_rows(tokens: TokenRows, facts: pa.RecordBatch) -> dict[str, RowCounts]:
    counts, splits, labels = {}, facts["split"].to_numpy(), Ragged.from_arrow(facts["labels"])
    for split in np.unique(splits[splits != DROPPED]):
        chosen = splits == split
        counts[SPLITS[split]] = RowCounts(
            by_length=Counter(tokens.ids.lengths[chosen].tolist()),
            by_label=Counter(labels.values[np.repeat(chosen, labels.lengths)].tolist()),
            without_labels=int((labels.lengths[chosen] == 0).sum()),
            truncated=int(tokens.truncated[chosen].sum()),
        )
    return counts


_WRITES = ["tokens", "rejects", *count_shuffle("token").scattered]
TOKENIZE = Stage("Tokenize", list_parts, _tokenize_part, "rows", ["text", DROPS.merged], _WRITES)
