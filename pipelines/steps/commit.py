"""The last step: checks that every row arrived, and writes the dataset's manifest."""

import json
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from gramshard.pipelines.engine.stages import Step
from gramshard.pipelines.job import BuildJob
from gramshard.pipelines.planning.base_vocabulary import RULES_FILE
from gramshard.pipelines.steps.extra_columns import ExtraTotals, check_weights
from gramshard.pipelines.steps.plan_shards import load_shard_plan
from gramshard.pipelines.steps.plan_splits import Reads, load_plan, load_reads
from gramshard.pipelines.steps.read import rejects_file
from gramshard.pipelines.steps.statistics import gather_statistics
from gramshard.pipelines.steps.tokenize import dropped_file, folds_file
from gramshard.pipelines.steps.vocabulary.rank import store_vocabulary
from gramshard.pipelines.steps.write_shards import WrittenShard, shard_entry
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
from gramshard.text.sentence_vectors import ENCODER_FILE


def _write_manifest(job: BuildJob) -> None:
    plan, reads = load_plan(job), load_reads(job)
    extras = {name: ExtraTotals() for name in load_shard_plan(job).splits}
    splits = {name: _describe_split(job, reads, name, totals) for name, totals in extras.items()}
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
        rejects=store_pieces(job.data, "rejects.jsonl", _reject_lines(job, reads)),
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
    folds = pa.concat_batches([job.load_batch(folds_file(part)) for part in range(len(parts))])
    file = store(job.data, "folds.arrow", table_to_bytes(pa.table(folds)))
    is_given = job.settings.valid_fraction or any(part.split == "valid" for part in parts)
    return FoldsFile(**file.model_dump(), may_refit=not is_given)


def _reject_lines(job: BuildJob, reads: Reads) -> Iterator[bytes]:
    """Yield the lines of rejects.jsonl: the rejected rows, then those that `--dedupe` dropped."""
    for read, shift, rows in reads.with_rejects:
        with job.loading(rejects_file(read)) as path, path.open("rb") as lines:
            for entry, _ in zip(map(json.loads, lines), range(rows), strict=True):  # or it is torn
                yield json.dumps(entry | {"record": entry["record"] + shift}).encode() + b"\n"
    parts = range(len(load_plan(job).parts)) if job.settings.dedupe else ()
    yield from map(job.load_bytes, map(dropped_file, parts))


def _describe_split(job: BuildJob, reads: Reads, name: str, extras: ExtraTotals) -> Split:
    """Write a split's index, add its shards to `extras`, and return its entry in the manifest."""
    shard_plan = load_shard_plan(job)
    entries = (shard_entry(at) for at, shard in enumerate(shard_plan.shards) if shard.split == name)
    shards, blocks, unknown_tokens = [], list[pa.Table](), 0
    for written in job.load_each(entries, WrittenShard):
        if written.shard:
            entry = [block._replace(shard=len(blocks))._asdict() for block in written.blocks]
            blocks.append(pa.Table.from_pylist(entry, INDEX_SCHEMA))
            shards.append(written.shard)
            unknown_tokens += written.unknown_tokens
            extras.add(written.extras)
    counted = shard_plan.splits[name]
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


COMMIT = Step(_write_manifest, reads=["shards", "rejects", "folds", "top-ngrams"])
