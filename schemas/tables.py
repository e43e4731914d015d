"""Serializing and reordering Arrow tables."""

import io

import pyarrow as pa

from gramshard.runtime.ragged import Array, Ragged


def table_to_bytes(table: pa.Table, codec: pa.Codec | None = None) -> memoryview:
    sink = io.BytesIO()  # which grows in place, where Arrow's own buffer is copied
    options = pa.ipc.IpcWriteOptions(compression=codec)
    with pa.ipc.new_file(sink, table.schema, options=options) as writer:
        writer.write_table(table.combine_chunks())
    return sink.getbuffer()


def table_from_bytes(data: bytes) -> pa.Table:
    table = pa.ipc.open_file(data).read_all()
    table.validate(full=True)  # compiled loops trust its offsets
    return table


def take_rows(rows: pa.RecordBatch, order: Array) -> pa.RecordBatch:
    """Return `rows.take(order)`, three times as fast on lists of ids. Rows must have no nulls."""
    columns = [
        Ragged.from_arrow(x).take(order).to_arrow() if pa.types.is_list(x.type) else x.take(order)
        for x in rows.columns
    ]
    return pa.record_batch(columns, schema=rows.schema)
