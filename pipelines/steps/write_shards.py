"""Encodes each part and scatters its rows, then gathers, shuffles and writes each shard."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.pipelines.engine.job import WorkFileError, cached_for_stage
from gramshard.pipelines.engine.shuffle import Shuffle
from gramshard.pipelines.engine.stages import Stage
from gramshard.pipelines.job import BuildJob
from gramshard.pipelines.planning.base_vocabulary import VOCABULARY_FILE
from gramshard.pipelines.steps.embed import checksum_without_vectors
from gramshard.pipelines.steps.extra_columns import ExtraTotals
from gramshard.pipelines.steps.near_duplicates.groups import GROUPS
from gramshard.pipelines.steps.plan_shards import ShardPlan, load_shard_plan
from gramshard.pipelines.steps.plan_splits import list_parts, load_plan
from gramshard.pipelines.steps.row_metadata import DROPPED
from gramshard.pipelines.steps.tokenize import load_rules, load_tokens
from gramshard.runtime.errors import DamagedFileError
from gramshard.runtime.hashing import splitmix64
from gramshard.runtime.ragged import Array, offsets_of
from gramshard.schemas.manifest import Shard
from gramshard.schemas.settings import SPLITS
from gramshard.schemas.shards.files import Block, row_schema, write_shard
from gramshard.schemas.vocabulary import Vocabulary
from gramshard.storage.files import Struct, check_size
from gramshard.text.encoding import Encoder


class WrittenShard(Struct):
    """What the manifest and the index need to know about one written shard."""

    shard: Shard | None = None  # a bucket of a few huge rows can leave one of its shards empty
    blocks: Sequence[Block] = ()
    unknown_tokens: int = 0
    extras: ExtraTotals = ExtraTotals()


def shard_entry(shard: int) -> str:
    return f"shards/{shard}.json"


def _encode_part(job: BuildJob, part: int) -> None:
    tokens, metadata = load_tokens(job, part)
    token_ids, bigram_ids = _encoder(job).encode(tokens)
    splits = metadata["split"].to_numpy()
    numbers, targets = _place_rows(load_shard_plan(job), part, splits, token_ids.lengths)
    columns = {"row": numbers, "tokens": token_ids.to_arrow(), "bigrams": bigram_ids.to_arrow()}
    schema = row_schema(job.settings, load_plan(job).extras.kept_types, job.vector_width)
    if job.settings.encoder:  # for `checksum_without_vectors`
        schema = schema.append(metadata.schema.field("hash"))
    columns |= {name: metadata[name] for name in schema.names if name not in columns}
    rows, is_kept = pa.record_batch(columns, schema=schema), splits != DROPPED
    _ROWS.scatter(job, part, rows if is_kept.all() else rows.filter(is_kept), targets[is_kept])


def shard_numbers(job: BuildJob) -> range:
    return range(len(load_shard_plan(job).shards))


def _list_shards(job: BuildJob) -> list[float]:
    return [1] * len(shard_numbers(job))


def _is_written(job: BuildJob, shard: int) -> bool:
    """Return whether the shard is in the output, which may have changed since an earlier run."""
    try:
        file = job.load(shard_entry(shard), WrittenShard).shard
        if file:
            check_size(job.output.root / file.path, file)
    except (WorkFileError, DamagedFileError):
        return False
    return file is None or file.path.startswith(job.data.name)


def _write_shard(job: BuildJob, shard: int) -> None:
    planned, rows = load_shard_plan(job).shards[shard], _ROWS.gather(job, shard)
    written = WrittenShard()
    if len(rows):
        (rows,) = rows.combine_chunks().to_batches()
        portable = checksum_without_vectors(rows) if job.settings.encoder else None
        rows = rows.drop_columns("hash") if job.settings.encoder else rows
        order = np.argsort(splitmix64(rows["row"].to_numpy()))
        name = f"{planned.split}-b{planned.bucket:02}-{planned.number:05}"
        file, blocks = write_shard(job.data, name, rows, order, job.settings.format)
        is_unknown = pc.list_flatten(rows["tokens"]).to_numpy() == load_rules(job).unknown
        written = WrittenShard(
            shard=Shard(
                **file.model_dump(), rows=len(rows), bucket=planned.bucket, content=portable
            ),
            blocks=blocks,
            unknown_tokens=int(is_unknown.sum()),
            extras=ExtraTotals.of_shard(rows, load_plan(job).extras),
        )
    job.save(shard_entry(shard), written)


def _parts_and_shards(job: BuildJob) -> tuple[int, int]:
    return len(load_plan(job).parts), len(load_shard_plan(job).shards)


@cached_for_stage
def _encoder(job: BuildJob) -> Encoder:
    return Encoder(Vocabulary.from_bytes(job.load_bytes(VOCABULARY_FILE)))


def _place_rows(
    shard_plan: ShardPlan, part: int, splits: Array, lengths: Array
) -> tuple[Array, Array]:
    """Return each row's number in its split, and its shard's position among all shards."""
    numbers, targets = np.empty((2, len(splits)), np.int64)
    first_shard = 0
    for name, split in shard_plan.splits.items():
        chosen = splits == SPLITS.index(name)
        numbers[chosen] = split.first_rows[part] + np.arange(chosen.sum())
        buckets = np.searchsorted([bucket.max_length for bucket in split.buckets], lengths[chosen])
        counts = np.array(split.bucket_shards)
        hashes = (splitmix64(numbers[chosen]) & 0xFFFFFFFF).astype(np.int64)
        targets[chosen] = first_shard + offsets_of(counts)[buckets] + hashes % counts[buckets]
        first_shard += counts.sum()
    return numbers, targets


_ROWS = Shuffle("encoded", _parts_and_shards)
# The groups are kept, so that remaking lost tokens does not repeat the search for near-duplicates.
_ENCODE_READS = ["tokens", GROUPS]
WRITE_SHARDS = [
    Stage("Encode", list_parts, _encode_part, "rows", _ENCODE_READS, _ROWS.scattered),
    _ROWS.merge_stage("Merge rows"),
    Stage("Write", _list_shards, _write_shard, "shards", [_ROWS.merged], ["shards"], _is_written),
]
