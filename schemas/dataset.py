"""A dataset opened for reading. Everything read through it is checked against the manifest."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import numpy as np
import pyarrow as pa

from gramshard.schemas.errors import GramshardError
from gramshard.schemas.files import StrPath, open_stored, read_stored
from gramshard.schemas.manifest import Manifest, Split
from gramshard.schemas.ragged import Array
from gramshard.schemas.shards import Block, read_run
from gramshard.schemas.tables import table_from_bytes
from gramshard.schemas.vocabulary import Vocabulary

_LONGEST_READ = 4 * 2**20


class Dataset:
    def __init__(self, root: StrPath) -> None:
        self.root = Path(root)
        self.manifest = Manifest.load(self.root)

    def split(self, name: str) -> Split:
        if name not in self.manifest.splits:
            held = ", ".join(self.manifest.splits)
            raise GramshardError(f'{self.root} has no split "{name}". It has: {held}.')
        return self.manifest.splits[name]

    def vocabulary(self) -> Vocabulary:
        return Vocabulary.from_bytes(read_stored(self.root, self.manifest.vocab))

    def blocks(self, split: str) -> Array:
        """The split's index as a structured array: one entry for each block, shard by shard."""
        index = table_from_bytes(read_stored(self.root, self.split(split).index))
        return np.rec.fromarrays(
            [column.to_numpy() for column in index.columns], names=index.schema.names
        ).view(np.ndarray)

    def read_blocks(self, split: str, blocks: Array) -> Iterator[pa.RecordBatch]:
        """The rows of these entries of the split's index, in the order given."""
        described, shard_format = self.split(split), self.manifest.settings.format
        for shard, in_shard in groupby(map(Block._make, blocks.tolist()), attrgetter("shard")):
            with open_stored(self.root, described.shards[shard]) as source:
                for run in _runs(in_shard):
                    yield from read_run(source, run, shard_format)


def _runs(blocks: Iterable[Block]) -> Iterator[list[Block]]:
    run: list[Block] = []
    for block in blocks:
        if run and (
            block.offset != run[-1].offset + run[-1].bytes
            or block.offset - run[0].offset >= _LONGEST_READ
        ):
            yield run
            run = []
        run.append(block)
    yield run
