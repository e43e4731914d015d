"""A dataset opened for reading. Everything read through it is checked against the manifest."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import pyarrow as pa

from gramshard.schemas.errors import GramshardError
from gramshard.schemas.files import StrPath, open_stored, read_stored
from gramshard.schemas.manifest import Manifest, Split
from gramshard.schemas.ragged import Array
from gramshard.schemas.shards import Block, read_block
from gramshard.schemas.tables import table_from_bytes
from gramshard.schemas.vocabulary import Vocabulary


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

    def index(self, split: str) -> pa.Table:
        """One row for each block of the split, in the order of the shards."""
        return table_from_bytes(read_stored(self.root, self.split(split).index))

    def read_blocks(self, split: str, index: pa.Table, wanted: Array) -> Iterator[pa.RecordBatch]:
        """The blocks at these positions of the split's index, in the order asked for."""
        entries = index.take(wanted).to_pylist()
        for shard, in_shard in groupby(entries, key=lambda entry: entry.pop("shard")):
            with open_stored(self.root, self.split(split).shards[shard]) as source:
                for entry in in_shard:
                    yield read_block(source, Block(**entry), self.manifest.settings.format)
