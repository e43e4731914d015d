"""Parquet and Arrow files, written again with their own schema, metadata and codec."""

import io
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from gramshard.pipelines.scoring.formats.base import Block, CorpusFile, OutputRows, ParsedBlock
from gramshard.pipelines.scoring.formats.parquet_footer import concatenate
from gramshard.readers.cells import Cells
from gramshard.readers.formats.columnar import as_cells, open_columnar
from gramshard.readers.transform import filter_rows
from gramshard.runtime.errors import GramshardError, UserCodeError

BLOCK_BYTES = 8 * 2**20  # each becomes one row group
_MOST_ROWS = 65_536  # in a block, since an encoded size understates that of repeated texts
_BLOCKS_PER_UNIT = 2**24  # so that a block's number does not depend on the units before it
_ARROW_FILE = b"ARROW1\0\0"
_FRAME_CODECS = {b"\x04\x22\x4d\x18": "lz4", b"\x28\xb5\x2f\xfd": "zstd"}


class _ColumnarFile(CorpusFile):
    def parse(self, block: Block, whole_rows: bool) -> ParsedBlock:
        rows = block.data
        try:
            texts = {at: as_cells(rows[at], False) for at in self.layout.columns.text}
        except pa.ArrowException as error:
            raise GramshardError(f"{self.layout.path} has an unreadable text: {error}") from error
        cells = Cells(np.arange(len(rows)) + 1, texts, [], lambda _: "", pa.table(rows))
        return ParsedBlock(cells, len(rows), rows)

    def encode(self, parsed: ParsedBlock, output: OutputRows) -> bytes:
        rows = output.transformed.before if output.transformed else parsed.rows
        for name, column in output.transformed.changed.items() if output.transformed else ():
            at, field = rows.schema.get_field_index(name), rows.schema.field(name)
            try:
                rows = rows.set_column(at, field, column.cast(field.type))
            except pa.ArrowException as error:
                cause = f'The transform must leave "{name}" of the type {field.type}: {error}'
                raise UserCodeError(cause) from error
        return self._encode(filter_rows(rows, output.kept), output.added)

    def _with_added(self, rows: pa.RecordBatch, added: list[pa.Array]) -> pa.RecordBatch:
        for name, column in zip(self.added, added, strict=True):
            rows = rows.append_column(name, column)
        return rows

    def _at_least_one(self, fragments: Iterable[bytes]) -> Iterator[bytes]:
        """Yield the fragments, and then one without rows, which gives an empty file its schema."""
        yield from fragments
        rows = pa.RecordBatch.from_pylist([], self._schema)
        yield self._encode(rows, [pa.array([], kind) for kind in self.added.values()])

    def _encode(self, rows: pa.RecordBatch, added: list[pa.Array]) -> bytes:
        raise NotImplementedError

    @property
    def _schema(self) -> pa.Schema:
        raise NotImplementedError


class ParquetFile(_ColumnarFile):
    """Its units are its row groups."""

    def count_units(self) -> int:
        return 0 if self.compression else int(self._metadata.num_row_groups)

    def blocks(self, units: range | None) -> Iterator[Block]:
        from pyarrow import parquet

        with open_columnar(self.layout.path) as source:
            options = {
                "buffer_size": 2**20,
                "pre_buffer": False,
                "page_checksum_verification": True,
            }
            file = parquet.ParquetFile(source, metadata=self._metadata, **options)
            for unit in range(file.num_row_groups) if units is None else units:
                group = file.metadata.row_group(unit)
                size = _rows_per_block(group.num_rows, group.total_byte_size)
                batches = file.iter_batches(size, [unit], use_threads=False)
                yield from (Block(*x) for x in enumerate(batches, unit * _BLOCKS_PER_UNIT))

    def join(self, fragments: Iterable[bytes]) -> Iterator[bytes]:
        return map(self.compress, concatenate(self._at_least_one(fragments)))

    def _encode(self, rows: pa.RecordBatch, added: list[pa.Array]) -> bytes:
        from pyarrow import parquet

        rows = rows.replace_schema_metadata(self._schema.metadata)
        table, sink = pa.table(self._with_added(rows, added)), io.BytesIO()
        try:
            parquet.write_table(table, sink, compression=self._codec, write_page_index=False)
        except pa.ArrowException as error:
            raise GramshardError(f"{self.layout.path} cannot be written again: {error}") from error
        return sink.getvalue()

    @cached_property
    def _metadata(self) -> Any:
        from pyarrow import parquet

        with open_columnar(self.layout.path) as source:
            return parquet.read_metadata(source)

    @cached_property
    def _schema(self) -> pa.Schema:
        return self._metadata.schema.to_arrow_schema()

    @cached_property
    def _codec(self) -> str:
        """The codec of the largest column in the first row group."""
        if not self._metadata.num_row_groups:
            return "snappy"
        group = self._metadata.row_group(0)
        columns = map(group.column, range(group.num_columns))
        codec = max(columns, key=lambda column: column.total_uncompressed_size).compression
        return {"UNCOMPRESSED": "none", "UNKNOWN": "lz4"}.get(codec, str(codec))


class ArrowFile(_ColumnarFile):
    """Arrow's file form, whose units are its record batches; or its stream form, which has none."""

    def count_units(self) -> int:
        if self.compression or not self._is_file_form:
            return 0
        with open_columnar(self.layout.path) as source:
            return int(pa.ipc.open_file(source).num_record_batches)

    def blocks(self, units: range | None) -> Iterator[Block]:
        with open_columnar(self.layout.path) as source:
            reader = self._open(source)
            if self._is_file_form:
                chosen = range(reader.num_record_batches) if units is None else units
                reader = map(reader.get_batch, chosen)
            for unit, batch in enumerate(reader, units.start if units else 0):
                batch.validate(full=True)  # Arrow trusts a file's offsets unless asked not to
                size = _rows_per_block(len(batch), batch.get_total_buffer_size())
                slices = (batch[at : at + size] for at in range(0, len(batch), size))
                yield from (Block(*x) for x in enumerate(slices, unit * _BLOCKS_PER_UNIT))

    def join(self, fragments: Iterable[bytes]) -> Iterator[bytes]:
        readers, sink = map(pa.ipc.open_stream, self._at_least_one(fragments)), io.BytesIO()
        first, new = next(readers), pa.ipc.new_file if self._is_file_form else pa.ipc.new_stream
        options = pa.ipc.IpcWriteOptions(compression=self._codec, emit_dictionary_deltas=True)
        with new(sink, first.schema, options=options) as writer:
            for batch in filter(len, chain.from_iterable(chain([first], readers))):
                writer.write_batch(batch)
                yield self.compress(sink.getvalue())
                sink.truncate(sink.seek(0))  # Arrow keeps its own count of the bytes written
        yield self.compress(sink.getvalue())

    def _encode(self, rows: pa.RecordBatch, added: list[pa.Array]) -> bytes:
        # Concatenating trims a slice's buffers, whose spare bytes would be written as padding.
        rows, sink = pa.concat_batches([self._with_added(rows, added)]), io.BytesIO()
        with pa.ipc.new_stream(sink, rows.schema.with_metadata(self._schema.metadata or {})) as out:
            out.write_batch(rows)
        return sink.getvalue()

    def _open(self, source: Any) -> Any:
        return (pa.ipc.open_file if self._is_file_form else pa.ipc.open_stream)(source)

    @cached_property
    def _is_file_form(self) -> bool:
        with open_columnar(self.layout.path) as source:
            return source.read(len(_ARROW_FILE)) == _ARROW_FILE

    @cached_property
    def _schema(self) -> pa.Schema:
        with open_columnar(self.layout.path) as source:
            return self._open(source).schema

    @cached_property
    def _codec(self) -> str | None:
        """Arrow does not tell its buffers' codec, but each buffer starts with the codec's magic."""
        with open_columnar(self.layout.path) as source:
            start = source.read(2**16)
        return next((codec for magic, codec in _FRAME_CODECS.items() if magic in start), None)


def _rows_per_block(rows: int, size: int) -> int:
    """Return the size of a unit's blocks, which are about equal."""
    blocks = max(-(-size // BLOCK_BYTES), -(-rows // _MOST_ROWS), 1)
    return max(-(-rows // blocks), 1)
