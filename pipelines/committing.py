"""Step 8: check that every row arrived, and write the manifest that makes the dataset exist."""

import json
from collections import Counter
from dataclasses import asdict

import pyarrow as pa

from gramshard.pipelines.census import Census
from gramshard.pipelines.counting import VOCABULARY_ENTRY
from gramshard.pipelines.job import Job
from gramshard.pipelines.planning import RULES_FILE, load_plan
from gramshard.pipelines.reading import input_summaries, rejects_file
from gramshard.pipelines.sharding import WrittenShard, shard_entry
from gramshard.schemas.errors import GramshardError
from gramshard.schemas.files import checksum, store
from gramshard.schemas.manifest import InputFile, Manifest, Split, VocabularyFile
from gramshard.schemas.output import commit
from gramshard.schemas.shards import INDEX_SCHEMA
from gramshard.schemas.tables import table_to_bytes


def write_manifest(job: Job) -> list[int]:
    plan, census = load_plan(job), Census.load(job)
    splits = {name: _describe_split(job, census, plan.labels.names, name) for name in census.splits}
    read, written = sum(plan.part_rows), sum(s.rows for s in splits.values())
    if read != written:
        raise GramshardError(f"{read:,} rows were read, but {written:,} reached the shards.")
    tokenizer = store(job.data, "tokenizer.json", (job.work / RULES_FILE).read_bytes())
    vocab = job.load(VOCABULARY_ENTRY, VocabularyFile)
    rejects = b"".join((job.work / rejects_file(n)).read_bytes() for n in range(len(job.inputs)))
    content = [
        asdict(job.settings),
        plan.labels.names,
        [tokenizer.checksum, vocab.checksum],
        {name: [shard.checksum for shard in split.shards] for name, split in splits.items()},
    ]
    manifest = Manifest(
        key=job.key,
        fingerprint=checksum(json.dumps(content).encode()),
        settings=job.settings,
        inputs=[
            InputFile(
                path=str(i.layout.path),
                split=i.split,
                bytes=i.bytes,
                format=i.layout.format,
                columns=i.layout.columns,
                remarks=list(i.layout.remarks),
            )
            for i in job.inputs
        ],
        labels=plan.labels.names,
        label_values=plan.labels.values,
        tokenizer=tokenizer,
        vocab=vocab,
        rejects=store(job.data, "rejects.jsonl", rejects),
        splits=splits,
    )
    commit(job.output, manifest)
    return []


def _describe_split(job: Job, census: Census, labels: list[str], name: str) -> Split:
    written = [
        job.load(shard_entry(at), WrittenShard)
        for at, planned in enumerate(census.shards)
        if planned.split == name and job.has(shard_entry(at))
    ]
    blocks = [
        block._replace(shard=at)._asdict()
        for at, each in enumerate(written)
        for block in each.blocks
    ]
    index = table_to_bytes(pa.Table.from_pylist(blocks, INDEX_SCHEMA))
    rejected: Counter[str] = Counter()
    for source, summary in zip(job.inputs, input_summaries(job), strict=True):
        rejected.update(summary.rejected if source.split == name else {})
    counted = census.splits[name]
    rows = sum(each.shard.rows for each in written)
    return Split(
        rows_read=rows + rejected.total(),
        rows=rows,
        rejected=rejected.total(),
        rejected_by_reason=rejected,
        truncated=counted.truncated,
        tokens=counted.tokens,
        unknown_tokens=sum(each.unknown_tokens for each in written),
        label_counts=dict(zip(labels, counted.label_rows, strict=True)),
        padding_fraction=counted.padding_fraction,
        buckets=counted.buckets,
        shards=[each.shard for each in written],
        index=store(job.data, f"{name}-index.arrow", index),
    )
