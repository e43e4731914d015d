"""Arrow tables as the bytes of Arrow IPC files."""

import pyarrow as pa


def table_to_bytes(table: pa.Table) -> memoryview:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table.combine_chunks())
    return memoryview(sink.getvalue())


def table_from_bytes(data: bytes) -> pa.Table:
    return pa.ipc.open_file(data).read_all()
