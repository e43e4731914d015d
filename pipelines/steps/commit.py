"""The last step: checks that every row arrived, and writes the dataset's manifest."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

import pyarrow as pa

from gramshard.pipelines.engine.reduction import Reduction, merge_stages
from gramshard.pipelines.engine.stages import Stage, Step
from gramshard.pipelines.job import BuildJob
from gramshard.pipelines.planning.base_vocabulary import RULES_FILE
from gramshard.pipelines.steps.extra_columns import ExtraTotals, check_weights
from gramshard.pipelines.steps.plan_shards import load_shard_plan
from gramshard.pipelines.steps.plan_splits import Reads, load_plan, load_reads, part_numbers
from gramshard.pipelines.steps.read import rejects_file
from gramshard.pipelines.steps.statistics import KINDS_SHOWN, gather_statistics, top_ngrams
from gramshard.pipelines.steps.tokenize import dropped_file, folds_file
from gramshard.pipelines.steps.vocabulary.rank import store_vocabulary
from gramshard.pipelines.steps.write_shards import (
    WRITE_SHARDS,
    WrittenShard,
    shard_entry,
    shard_numbers,
)
from gramshard.runtime.errors import GramshardError, RetryableError
from gramshard.schemas.manifest import (
    CHARACTER_RUNS,
    EMPTY_LABEL_SETS,
    FEATURE_OF_SETTING,
    REWRITTEN_TEXT,
    EncoderFile,
    FoldsFile,
    Manifest,
    Split,
    TransformInfo,
    version_needed,
)
from gramshard.schemas.padding import PADDING_BATCH_SIZE
from gramshard.schemas.shards.files import INDEX_SCHEMA
from gramshard.schemas.tables import table_to_bytes
from gramshard.storage.files import checksum, store, store_pieces
from gramshard.storage.output import damaged_files
from gramshard.storage.paths import fetch_each
from gramshard.text.sentence_vectors import ENCODER_FILE


def _write_manifest(job: BuildJob) -> None:
    plan, reads = load_plan(job), load_reads(job)
    extras = {name: ExtraTotals() for name in load_shard_plan(job).splits}
    entries = map(WrittenShard.model_validate_json, _ENTRIES.load(job))
    splits = {name: _describe_split(job, reads, name, entries, x) for name, x in extras.items()}
    check_weights("train", extras["train"])  # the rows that have weight may all be held out
    read, written = sum(part.rows for part in plan.parts), sum(s.rows for s in splits.values())
    read -= sum(sum(split.dropped.values()) for split in load_shard_plan(job).splits.values())
    if read != written:
        raise GramshardError(f"{read:,} rows were read, but {written:,} reached the shards.")
    tokenizer = store(job.data, "tokenizer.json", job.load_bytes(RULES_FILE))
    encoder = _store_encoder(job) if job.settings.encoder else None
    vocabulary, vocab = store_vocabulary(job)
    statistics = gather_statistics(job, vocabulary, extras).model_dump_json()
    subwords, folds = vocabulary.subwords, _store_folds(job) if plan.has_folds else None
    settings = replace(
        job.settings, tokenizer=plan.tokenizer, char_ngrams=subwords and subwords[:2]
    )
    content = [
        settings.identity(),
        plan.labels.names,
        [file.checksum for file in (tokenizer, vocab, encoder, folds) if file],
        {name: [x.content or x.checksum for x in split.shards] for name, split in splits.items()},
    ]
    features = [EMPTY_LABEL_SETS] if any(x.rows_without_labels for x in splits.values()) else []
    features += [REWRITTEN_TEXT] if reads.rewrote_text else []
    features += [CHARACTER_RUNS] if subwords and subwords.span_tokens else []
    features += (x for name, x in FEATURE_OF_SETTING.items() if name in settings.identity())
    transform = job.transform and TransformInfo(
        name=job.transform.name, checksum=job.transform.checksum, rewrote_text=reads.rewrote_text
    )
    manifest = Manifest(
        key=job.key,
        fingerprint=checksum(json.dumps(content).encode()),
        format_version=3 if features else version_needed(settings, settings.labels),
        features=features,
        settings=settings,
        inputs=reads.files,
        labels=plan.labels.names,
        label_values=plan.labels.values,
        label_separator=job.reading.label_separator,
        kept_columns=plan.extras.kept_types,
        transform=transform or None,
        tokenizer=tokenizer,
        vocab=vocab,
        encoder=encoder,
        rejects=store_pieces(
            job.data, "rejects.jsonl", chain(_REJECTED.load(job), _DROPPED.load(job))
        ),
        statistics=store(job.data, "statistics.json", statistics.encode()),
        folds=folds,
        splits=splits,
    )
    if damaged := damaged_files(job.output.root, manifest):
        raise RetryableError(f"{damaged[0]} was deleted or damaged during the build. Run it again.")
    job.output.commit(manifest)


def _store_encoder(job: BuildJob) -> EncoderFile:
    file = store(job.data, ENCODER_FILE, job.load_bytes(ENCODER_FILE))
    return EncoderFile(**file.model_dump(), width=job.vector_width)


def _store_folds(job: BuildJob) -> FoldsFile:
    parts = load_plan(job).parts
    files = (folds_file(at) for at, part in enumerate(parts) if part.split == "train")
    folds = pa.concat_batches(list(fetch_each(job.work, job.load_batch, files)))
    file = store(job.data, "folds.arrow", table_to_bytes(pa.table(folds)))
    is_given = job.settings.valid_fraction or any(part.split == "valid" for part in parts)
    return FoldsFile(**file.model_dump(), may_refit=not is_given)


def _open_rejects(job: BuildJob, source: tuple[int, int, int]) -> Iterable[bytes]:
    """Return a read's lines of rejects.jsonl. Only the first is read now, as they may be many."""
    lines = _reject_lines(job, *source)
    return chain([next(lines)], lines)


def _reject_lines(job: BuildJob, read: int, shift: int, rows: int) -> Iterator[bytes]:
    with job.loading(rejects_file(read)) as path, path.open("rb") as lines:
        for entry, _ in zip(map(json.loads, lines), range(rows), strict=True):  # or it is torn
            yield json.dumps(entry | {"record": entry["record"] + shift}).encode() + b"\n"


def _describe_split(
    job: BuildJob, reads: Reads, name: str, entries: Iterator[WrittenShard], extras: ExtraTotals
) -> Split:
    """Write a split's index, add its shards to `extras`, and return its entry in the manifest.

    It takes the split's shards from the front of `entries`.
    """
    counted = load_shard_plan(job).splits[name]
    shards, blocks, unknown_tokens = [], list[pa.Table](), 0
    for written in islice(entries, sum(counted.bucket_shards)):
        if written.shard:
            _, *columns = zip(*written.blocks, strict=True)
            blocks.append(
                pa.table([[len(blocks)] * len(written.blocks), *columns], schema=INDEX_SCHEMA)
            )
            shards.append(written.shard)
            unknown_tokens += written.unknown_tokens
            extras.add(written.extras)
    rejected = reads.rejected.get(name, {}) | counted.dropped
    rows = sum(shard.rows for shard in shards)
    target, weight = map(extras.numbers.get, ("target", "weight"))
    return Split(
        rows_read=rows + sum(rejected.values()),
        rows=rows,
        rejected=sum(rejected.values()),
        rejected_by_reason=rejected,
        truncated=counted.truncated,
        tokens=counted.tokens,
        unknown_tokens=unknown_tokens,
        label_counts=dict(zip(load_plan(job).labels.names, counted.label_rows, strict=True)),
        rows_without_labels=0 if target else counted.rows_without_labels,
        target_mean=target.mean if target else None,
        target_std=target.std if target else None,
        weight_sum=weight.total if weight else None,
        padding_fraction=counted.padding_fraction,
        padding_batch_size=PADDING_BATCH_SIZE,
        buckets=counted.buckets,
        shards=shards,
        index=store(job.data, f"{name}-index.arrow", table_to_bytes(pa.concat_tables(blocks))),
    )


_ENTRIES = Reduction.of_files("shards", shard_entry, shard_numbers)
_REJECTED = Reduction(
    "rejected", "rejects", lambda job: load_reads(job).with_rejects, _open_rejects
)
_DROPPED = Reduction.of_files(
    "dropped", dropped_file, lambda job: part_numbers(job) if job.settings.dedupe else ()
)


def commit(job: BuildJob) -> Iterator[Stage | Step]:
    """Yield the last step, after the stage that a large job needs to merge what it reads."""
    merged = [_ENTRIES, _REJECTED, _DROPPED]
    # A rerun may write shards again, so their rows are kept, and their entries are merged anew.
    for stage in merge_stages(job, "Merge shards", *merged):
        reads = [*stage.reads, *WRITE_SHARDS[-1].reads]
        yield stage._replace(reads=reads, is_done=lambda *_: False)
    folders = (x for each in (*merged, *map(top_ngrams, KINDS_SHOWN)) for x in each.folders)
    yield Step(_write_manifest, reads=["folds", *folders])
