"""Steps 6 and 7: encode each part and scatter its rows; then gather, shuffle and write a shard."""

from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.pipelines.census import Census
from gramshard.pipelines.counting import VOCABULARY_ENTRY
from gramshard.pipelines.job import Job
from gramshard.pipelines.planning import load_plan
from gramshard.pipelines.tokenizing import load_tokens
from gramshard.schemas import shards
from gramshard.schemas.files import Record, read_stored
from gramshard.schemas.manifest import Shard, VocabularyFile
from gramshard.schemas.ordering import scramble
from gramshard.schemas.ragged import Array, offsets_of
from gramshard.schemas.settings import SPLITS
from gramshard.schemas.vocabulary import UNKNOWN, Vocabulary
from gramshard.text.encoding import Encoder


class WrittenShard(Record):
    shard: Shard
    blocks: list[shards.Block]
    unknown_tokens: int


def shard_entry(shard: int) -> str:
    return f"shards/{shard}.json"


def encode_part(job: Job, part: int) -> None:
    census = Census.load(job)
    tokens, facts = load_tokens(job, part)
    token_ids, bigram_ids = _encoder(job).encode(tokens)
    numbers, targets = _place_rows(census, part, facts["split"].to_numpy(), token_ids.lengths)
    columns = {
        "row": numbers,
        "label": facts["label"],
        "tokens": token_ids.to_arrow(),
        "bigrams": bigram_ids.to_arrow(),
        "file": np.full(len(facts), load_plan(job).parts[part].file, np.int32),
        "record": facts["record"],
    }
    rows = pa.record_batch(columns, schema=shards.ROW_SCHEMA)
    job.scatter(_encoded_file(part), rows, targets, len(census.shards))


def list_shards(job: Job) -> list[int]:
    return [1] * len(Census.load(job).shards)


def write_shard(job: Job, shard: int) -> None:
    planned = Census.load(job).shards[shard]
    rows = job.gather(map(_encoded_file, range(len(load_plan(job).parts))), shard)
    if not len(rows):  # a bucket of a few huge rows can leave one of its shards without any
        return
    shuffled = rows.take(np.argsort(scramble(rows["row"].to_numpy()))).combine_chunks()
    name = f"{planned.split}-b{planned.bucket:02}-{planned.number:05}"
    file, blocks = shards.write_shard(job.data, name, shuffled.to_batches()[0], job.settings.format)
    written = WrittenShard(
        shard=Shard(**file.model_dump(), rows=len(rows), bucket=planned.bucket),
        blocks=blocks,
        unknown_tokens=int((pc.list_flatten(shuffled["tokens"]).to_numpy() == UNKNOWN).sum()),
    )
    job.save(shard_entry(shard), written)


def _encoded_file(part: int) -> str:
    return f"encoded/{part}.arrow"


@lru_cache(maxsize=1)
def _encoder(job: Job) -> Encoder:
    file = job.load(VOCABULARY_ENTRY, VocabularyFile)
    return Encoder(Vocabulary.from_bytes(read_stored(job.output, file)))


def _place_rows(census: Census, part: int, splits: Array, lengths: Array) -> tuple[Array, Array]:
    """Each row's number in its split, and its shard's position among all shards."""
    numbers, targets = np.empty((2, len(splits)), np.int64)
    first_shard = 0
    for name, split in census.splits.items():
        chosen = splits == SPLITS.index(name)
        numbers[chosen] = split.first_rows[part] + np.arange(chosen.sum())
        buckets = np.searchsorted([bucket.max_length for bucket in split.buckets], lengths[chosen])
        counts = np.array(split.bucket_shards)
        draws = (scramble(numbers[chosen]) & 0xFFFFFFFF).astype(np.int64)
        targets[chosen] = first_shard + offsets_of(counts)[buckets] + draws % counts[buckets]
        first_shard += counts.sum()
    return numbers, targets
