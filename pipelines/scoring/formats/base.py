"""What `score` asks of a file format."""

from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa

from gramshard.readers.cells import Cells
from gramshard.readers.files.streams import Compression, compression_of, open_raw
from gramshard.readers.layout import FileLayout
from gramshard.readers.transform import Transformed
from gramshard.runtime.errors import GramshardError
from gramshard.runtime.ragged import Array


class TakenColumnError(GramshardError):
    """An input already has a column that `score` would add."""


class Block(NamedTuple):
    """Some megabytes of a file, hardly parsed. Its bounds depend on the file alone."""

    number: int  # rising through the file, perhaps with gaps
    data: pa.RecordBatch


class ParsedBlock(NamedTuple):
    """A block's rows. Their record numbers count from the start of the block."""

    cells: Cells
    records: int  # blank lines and headers too
    rows: Any  # what the format needs to write them again


class OutputRows(NamedTuple):
    """What to write of a parsed block."""

    transformed: Transformed | None
    cells: Cells  # of the rows that the transform left
    kept: Array  # a mask of those
    added: list[pa.Array]  # the new columns, for the kept rows


class CorpusFile:
    """Reads a file in blocks, encodes each block by itself, and joins the results.

    The output is therefore the same whether one worker handles the blocks, or many.
    """

    def __init__(self, layout: FileLayout, added: dict[str, pa.DataType]) -> None:
        self.layout, self.added = layout, added

    def count_units(self) -> int:
        """Return how many stretches can be read independently, or 0 if it is read only in order."""
        return 0

    def blocks(self, units: range | None) -> Iterator[Block]:
        """Yield the blocks of these stretches, or of the whole file."""
        raise NotImplementedError

    def parse(self, block: Block, whole_rows: bool) -> ParsedBlock:
        """Parse the text columns; and with `whole_rows`, all that a transform needs."""
        raise NotImplementedError

    def encode(self, parsed: ParsedBlock, selection: OutputRows) -> bytes:
        """Return the fragment of the output that holds these rows."""
        raise NotImplementedError

    def join(self, fragments: Iterable[bytes]) -> Iterator[bytes]:
        """Yield the bytes of the output. This must be cheap, as one worker does it for the file."""
        raise NotImplementedError

    def refuse_taken(self, names: Collection[str]) -> None:
        for name in (name for name in self.added if name in names):
            raise TakenColumnError(
                f'{self.layout.path} already has a column "{name}". Pass --prefix, with a text '
                "such as quality_, to give the new columns other names."
            )

    def compress(self, data: bytes) -> bytes:
        """Compress as the input is compressed, if it is."""
        return self.compression.compress(data) if self.compression else data

    @cached_property
    def compression(self) -> Compression | None:
        with open_raw(self.layout.path) as raw:
            return compression_of(raw)
