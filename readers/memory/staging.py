"""Write a table to a temporary file, which the readers and any worker take like another input."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain

import pyarrow as pa

from gramshard.readers.memory.rows import json_line
from gramshard.readers.memory.tables import MemoryTable, ObjectRows
from gramshard.runtime.errors import EmptyFileError, GramshardError
from gramshard.storage.files import atomic_file, file_checksum
from gramshard.storage.paths import AnyPath


def stage(table: MemoryTable, path: AnyPath) -> tuple[int, str]:
    """Write the table as Arrow or as JSON Lines, and return the file's size and checksum."""
    with atomic_file(path) as sink:
        if isinstance(table, ObjectRows):
            sink.writelines(json_line(row, sort_keys=False) + b"\n" for row in table.rows)
        elif (first := next(table.batches, None)) is not None:
            with pa.ipc.new_file(sink, first.schema) as writer:
                for batch in chain([first], table.batches):
                    writer.write_batch(batch)
        if not (size := sink.tell()):
            raise EmptyFileError(f"{path} has no rows.")
    return size, file_checksum(path)


@contextmanager
def calling_files(names: Mapping[AnyPath, str]) -> Iterator[None]:
    """Reword errors, and their causes, to call these temporary files by these names."""
    try:
        yield
    except GramshardError as error:
        link: BaseException | None = error
        while link:
            for path, name in names.items() if isinstance(link, GramshardError) else ():
                link.args = (str(link).replace(str(path), name),)
            link = link.__cause__ or link.__context__
        raise
