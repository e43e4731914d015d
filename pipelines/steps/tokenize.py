"""Tokenizes each part once, marks the rows that `--dedupe` drops, and counts training tokens."""

import json
from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from gramshard.pipelines.engine.job import cached_for_stage
from gramshard.pipelines.engine.shuffle import Shuffle
from gramshard.pipelines.engine.stages import Stage
from gramshard.pipelines.job import BuildJob
from gramshard.pipelines.planning.base_vocabulary import RULES_FILE
from gramshard.pipelines.steps.deduplicate import DROPS, find_drops, load_repeated, load_rows
from gramshard.pipelines.steps.embed import with_vectors
from gramshard.pipelines.steps.near_duplicates.groups import GROUPS
from gramshard.pipelines.steps.parts import joined_fields
from gramshard.pipelines.steps.plan_splits import list_parts, load_plan, load_reads, shuffle_shape
from gramshard.pipelines.steps.row_metadata import DROPPED, TRAIN, named_rows
from gramshard.pipelines.steps.vocabulary.aggregate import combine
from gramshard.readers.rejects import Reject
from gramshard.runtime.ragged import Ragged
from gramshard.schemas.settings import SPLITS
from gramshard.schemas.shards.files import extra_fields, value_bytes
from gramshard.schemas.tokenizer_rules import TokenizerRules
from gramshard.storage.files import Struct
from gramshard.text.kernels.spans import Spans
from gramshard.text.kernels.string_table import stable_hashes
from gramshard.text.ngram_counts import count_multi_label, count_ngrams
from gramshard.text.subwords import alphabet_of
from gramshard.text.tokenizers.base import Tokenizer, TokenRows, load_tokenizer


class RowCounts(BaseModel, defer_build=True):
    """The counts of one split's rows, in one part or summed over many."""

    part_rows: list[int] = []
    by_length: Counter[int] = Counter()
    by_label: Counter[int] = Counter()
    dropped: Counter[str] = Counter()  # the rows that `--dedupe` dropped, by reason
    without_labels: int = 0
    truncated: int = 0
    extra_bytes: int = 0
    alphabet: str = ""  # the characters of the tokens, apart from ASCII

    def add(self, other: "RowCounts") -> None:
        self.part_rows += other.part_rows
        self.by_length.update(other.by_length)
        self.by_label.update(other.by_label)
        self.dropped.update(other.dropped)
        self.without_labels += other.without_labels
        self.truncated += other.truncated
        self.extra_bytes += other.extra_bytes
        self.alphabet = "".join(sorted({*self.alphabet, *other.alphabet}))


class PartSummary(Struct):
    splits: dict[str, RowCounts]


def count_shuffle(kind: str) -> Shuffle:
    """Return the shuffle that sends each part's counts of these n-grams to their hash ranges."""
    return Shuffle(f"{kind}-counts", shuffle_shape, combine)


def part_summary_file(part: int) -> str:
    return f"tokens/{part}.json"


def folds_file(part: int) -> str:
    return f"folds/{part}.arrow"


def dropped_file(part: int) -> str:
    return f"rejects/dropped-{part}.jsonl"


def _tokenize_part(job: BuildJob, part: int) -> None:
    texts, metadata = load_rows(job, part, load_repeated(job))
    dropped: dict[str, Counter[str]] = {}
    if job.settings.dedupe:
        metadata, dropped = _drop_duplicates(job, part, texts, metadata)
    if job.settings.encoder:
        metadata = with_vectors(job, texts, metadata)
    tokens = job_tokenizer(job)(texts)
    _save_tokens(job, part, tokens, metadata)
    splits = _count_rows(job, tokens, metadata, dropped)
    if not job.has_vocabulary:
        counted = count_training_rows(job, tokens.ids, metadata)
        positions = counted["ngram"].to_numpy()
        counted = counted.set_column(0, "ngram", tokens.dictionary.take(positions))
        splits["train"].alphabet = alphabet_of(counted["ngram"])
        ranges = stable_hashes(Spans.of(tokens.dictionary)) % load_plan(job).ranges
        count_shuffle("token").scatter(job, part, counted, ranges[positions])
    if load_plan(job).has_folds:
        is_train = metadata["split"].to_numpy() == TRAIN
        job.save_batch(folds_file(part), metadata.select(["fold"]).filter(is_train))
    job.save(part_summary_file(part), PartSummary(splits=splits))


@cached_for_stage
def load_rules(job: BuildJob) -> TokenizerRules:
    return job.load(RULES_FILE, TokenizerRules)


@cached_for_stage  # so that its cache of chunks carries over from part to part
def job_tokenizer(job: BuildJob) -> Tokenizer:
    return load_tokenizer(job.settings.text_settings, load_rules(job))


def count_training_rows(job: BuildJob, ids: Ragged, metadata: pa.RecordBatch) -> pa.RecordBatch:
    """Count the n-grams of a part's training rows by label."""
    is_train = metadata["split"].to_numpy() == TRAIN
    if job.settings.labels == "several":
        labels, count = Ragged.from_arrow(metadata["labels"]), len(load_plan(job).labels.names)
        return count_multi_label(ids, labels, is_train, count)
    # A regression row counts as one without a label, whose number follows those of the labels.
    return count_ngrams(ids, metadata["label"].fill_null(0).to_numpy(), is_train)


def load_tokens(job: BuildJob, part: int) -> tuple[TokenRows, pa.RecordBatch]:
    """Return a part's tokens, and its rows' metadata as `load_part` describes it."""
    rows = job.load_batch(f"tokens/{part}.arrow")
    tokens = TokenRows(
        dictionary=job.load_batch(f"tokens/{part}-dictionary.arrow")["token"],
        ids=Ragged.from_arrow(rows["ids"]),
        new_sentence=Ragged.from_arrow(rows["new_sentence"]).values,
        truncated=np.asarray(rows["truncated"]),
    )
    return tokens, rows


def _save_tokens(job: BuildJob, part: int, tokens: TokenRows, metadata: pa.RecordBatch) -> None:
    columns = {
        "ids": tokens.ids.to_arrow(),
        "new_sentence": tokens.ids.with_values(tokens.new_sentence).to_arrow(),
        "truncated": tokens.truncated,
    }
    columns |= {name: metadata[name] for name in metadata.schema.names if name != "cluster"}
    job.save_batch(f"tokens/{part}.arrow", pa.record_batch(columns))
    dictionary = pa.record_batch({"token": tokens.dictionary})
    job.save_batch(f"tokens/{part}-dictionary.arrow", dictionary)


def _drop_duplicates(
    job: BuildJob, part: int, texts: list[pa.StringArray], metadata: pa.RecordBatch
) -> tuple[pa.RecordBatch, dict[str, Counter[str]]]:
    """Return the metadata with duplicates marked as dropped, and counts by split and reason.

    The dropped rows are also saved, for the dataset's file of rejects.
    """
    drops, files = find_drops(job, part, texts, metadata), load_reads(job).files
    dropped: dict[str, Counter[str]] = defaultdict(Counter)
    lines, chosen = [], drops["position"].to_numpy()
    contents = joined_fields(job, [text.take(chosen) for text in texts]).to_pylist()
    rows = named_rows(job, metadata.take(chosen))
    for drop, row, content in zip(drops.to_pylist(), rows, contents, strict=True):
        reject = Reject(row["record"], drop["reason"], content)
        dropped[row["split"]][reject.reason] += 1
        twin = {"file": files[drop["file"]].path, "record": drop["record"]}
        entry = {"file": row["file"], **reject._asdict(), "labels": row["labels"], "twin": twin}
        lines.append(json.dumps(entry) + "\n")
    job.save_bytes(dropped_file(part), "".join(lines).encode())
    marked = metadata["split"].to_numpy().copy()
    marked[chosen] = DROPPED
    return metadata.set_column(0, "split", pa.array(marked)), dropped


def _count_rows(
    job: BuildJob, tokens: TokenRows, metadata: pa.RecordBatch, dropped: dict[str, Counter[str]]
) -> dict[str, RowCounts]:
    counts, splits, labels = {}, metadata["split"].to_numpy(), Ragged.from_arrow(metadata["labels"])
    extras = extra_fields(job.settings, load_plan(job).extras.kept_types)
    sizes = value_bytes(metadata[field.name] for field in extras) + 2 * job.vector_width
    for split, name in enumerate(SPLITS):
        chosen = splits == split
        counts[name] = RowCounts(
            part_rows=[int(chosen.sum())],
            dropped=dropped.get(name, Counter()),
            by_length=Counter(tokens.ids.lengths[chosen].tolist()),
            by_label=Counter(labels.values[np.repeat(chosen, labels.lengths)].tolist()),
            without_labels=int((labels.lengths[chosen] == 0).sum()),
            truncated=int(tokens.truncated[chosen].sum()),
            extra_bytes=int((sizes * chosen).sum()),
        )
    return counts


_READS = ["text", GROUPS, DROPS.merged]
_WRITES = ["tokens", "rejects", "folds", *count_shuffle("token").scattered]
TOKENIZE = Stage("Tokenize", list_parts, _tokenize_part, "rows", _READS, _WRITES)
