"""Puts shuffled rows back in input order, with a distribution sort through temporary files."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, pairwise
from tempfile import TemporaryFile, gettempdir
from typing import IO

import numpy as np
import pyarrow as pa

from gramshard.runtime.errors import GramshardError

BYTES_IN_MEMORY = 16 * 2**20
_FILES = 32  # for each level, so that four levels sort terabytes within any limit on open files


def in_row_order(batches: Iterable[pa.RecordBatch], numbers: range) -> Iterator[pa.Table]:
    """Yield the rows sorted by their column `row`, whose values are distinct and in `numbers`.

    Rows that do not fit in memory are divided among files by number, and each file is then sorted.
    """
    runs = _sorted_runs(batches)
    if (first := next(runs, None)) is None:
        return
    if (second := next(runs, None)) is None:
        yield first
        return
    width = -(-len(numbers) // _FILES)
    shares = [numbers[start : start + width] for start in range(0, len(numbers), width)]
    runs, schema = chain(iter([first, second]), runs), first.schema
    del first, second
    with ExitStack() as stack:
        files = [stack.enter_context(_temporary_file()) for _ in shares]
        _distribute(runs, schema, shares, files)
        for share, file in zip(shares, files, strict=True):
            if file.tell():
                file.seek(0)
                yield from in_row_order(pa.ipc.open_stream(file), share)
            file.close()


@contextmanager
def _temporary_file() -> Iterator[IO[bytes]]:
    file = TemporaryFile()  # noqa: SIM115
    try:
        yield file
    finally:
        with suppress(OSError):  # on a full disk, it would try again to write what it has buffered
            file.close()


def _sorted_runs(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Yield the rows in sorted tables, each of about the size that may be held in memory."""
    held, size = [], 0
    for batch in filter(len, batches):
        held.append(batch)
        if (size := size + batch.nbytes) >= BYTES_IN_MEMORY:
            yield pa.Table.from_batches(held).sort_by("row")
            held, size = [], 0
    if held:
        yield pa.Table.from_batches(held).sort_by("row")


def _distribute(
    runs: Iterable[pa.Table], schema: pa.Schema, shares: list[range], files: Sequence[IO[bytes]]
) -> None:
    """Append each row to the file of its share. An Arrow stream needs no mark at its end."""
    writers = [pa.ipc.new_stream(file, schema) for file in files]
    edges = [*(share.start for share in shares), shares[-1].stop]
    for run in runs:
        bounds = np.searchsorted(run["row"].to_numpy(), edges).tolist()
        try:
            for writer, file, (start, stop) in zip(writers, files, pairwise(bounds), strict=True):
                writer.write_table(run[start:stop])
                file.flush()
        except OSError as error:
            raise GramshardError(
                f"The rows could not be sorted in {gettempdir()}: {error.strerror or error}. "
                "Set TMPDIR to a folder with room for the split, or print fewer rows."
            ) from error
