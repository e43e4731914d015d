"""A dataset opened for reading. Everything read through it is checked against the manifest."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from gramshard.runtime.errors import GramshardError, require
from gramshard.runtime.ragged import Array
from gramshard.schemas.manifest import Manifest, Split
from gramshard.schemas.shards.block_reads import read_run
from gramshard.schemas.shards.files import Block, decode_block, row_schema
from gramshard.schemas.tables import table_from_bytes
from gramshard.schemas.tokenizer_rules import TokenizerRules
from gramshard.schemas.vocabulary import Vocabulary
from gramshard.storage.files import read_stored
from gramshard.storage.paths import StrPath, as_path, fetch_each

_LONGEST_READ = 4 * 2**20


class Dataset:
    """A built dataset. `cache_dir` keeps a local copy of blocks read from object storage."""

    def __init__(self, root: StrPath, cache_dir: StrPath | None = None) -> None:
        self.root = as_path(root)
        cache = None if cache_dir is None else as_path(cache_dir)
        require(isinstance(cache, Path | None), "--cache-dir must be a local folder.")
        self.cache_dir = cache if isinstance(cache, Path) else None
        self.manifest = Manifest.load(self.root)
        self.schema = row_schema(
            self.manifest.settings, self.manifest.kept_columns, self.manifest.vector_width
        )

    def split(self, name: str) -> Split:
        if name not in self.manifest.splits:
            held = ", ".join(self.manifest.splits)
            raise GramshardError(f'{self.root} has no split "{name}". It has: {held}.')
        return self.manifest.splits[name]

    def vocabulary(self) -> Vocabulary:
        return Vocabulary.from_bytes(read_stored(self.root, self.manifest.vocab))

    def rules(self) -> TokenizerRules:
        return TokenizerRules.model_validate_json(read_stored(self.root, self.manifest.tokenizer))

    def folds(self) -> Array:
        """Return each training row's cross-validation fold, by row number."""
        assert self.manifest.folds
        return np.asarray(table_from_bytes(read_stored(self.root, self.manifest.folds))["fold"])

    def blocks(self, split: str) -> Array:
        """Return the split's index as a structured array: one entry per block, in shard order."""
        index = table_from_bytes(read_stored(self.root, self.split(split).index))
        columns = [column.to_numpy() for column in index.columns]
        return np.rec.fromarrays(columns, names=index.schema.names).view(np.ndarray)

    def read_blocks(self, split: str, blocks: Array) -> Iterator[pa.RecordBatch]:
        """Yield the rows of these entries of the split's index, in the order given."""
        shards, shard_format = self.split(split).shards, self.manifest.settings.format

        def read(run: list[Block]) -> list[pa.Buffer]:
            return read_run(self.root, shards[run[0].shard], run, self.cache_dir)

        for pieces in fetch_each(self.root, read, _runs(map(Block._make, blocks.tolist()))):
            yield from (decode_block(data, shard_format, self.schema) for data in pieces)


def _runs(blocks: Iterable[Block]) -> Iterator[list[Block]]:
    """Group adjacent blocks of a shard into runs that can be fetched in one read."""
    run: list[Block] = []
    for block in blocks:
        if run and (
            (block.shard, block.offset) != (run[-1].shard, run[-1].offset + run[-1].bytes)
            or block.offset - run[0].offset >= _LONGEST_READ
        ):
            yield run
            run = []
        run.append(block)
    if run:
        yield run
