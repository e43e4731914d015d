"""A build's input files, and how reading them is divided into tasks."""

import json
import math
from collections.abc import Iterator
from typing import NamedTuple, Self

from gramshard.pipelines.engine.job import cached_for_stage
from gramshard.pipelines.job import BuildJob
from gramshard.readers.files.listing import visible_files
from gramshard.readers.layout import Piece
from gramshard.storage.files import PathText, Struct, checksum
from gramshard.storage.paths import AnyPath, PathField, as_path, fetch_each, stamp

SOURCES_FILE = "sources.json"
_FILES_PER_TASK = 256


class FileState(NamedTuple):
    """An input's size and its modification times or ETags, which show whether it has changed."""

    size: int
    stamps: list[tuple[str, int | str]]  # a folder of class folders has one for each file

    @classmethod
    def of(cls, path: AnyPath) -> Self:
        files = list(visible_files(path)) if path.is_dir() else [path]
        stamps = fetch_each(path, stamp, files) if len(files) > 1 else map(stamp, files)
        size = sum(file.stat().st_size for file in files)
        names = (str(file.resolve()) for file in files)
        return cls(size, list(zip(names, stamps, strict=True)))

    @property
    def digest(self) -> str:
        """A hash of the state. It leaves out the paths, which may differ between machines."""
        return checksum(json.dumps([self.size, [value for _, value in self.stamps]]).encode())


class StagedFile(NamedTuple):
    """A temporary file of rows that came from elsewhere. Its path and its age mean nothing."""

    name: str  # what the manifest calls it
    size: int
    checksum: str

    @property
    def state(self) -> FileState:
        return FileState(self.size, [(self.name, self.checksum)])


class Input(Struct):
    """One input file, as the read tasks need it."""

    name: PathText  # as the user gave it
    path: PathField  # as the workers find it
    split: str
    bytes: int
    digest: str | None  # None for a staged file, which a retry may write again
    limit: int | None  # this file's share of `--limit`
    may_be_empty: bool  # it came with a folder or a glob
    label: str | None  # the label of all its rows, from `LABEL=FILE`

    def has_changed(self) -> bool:
        path = as_path(str(self.path))
        return not path.exists() or self.digest not in (None, FileState.of(path).digest)


class ReadTask(Struct):
    """Several whole files of one split, or a piece of one file."""

    first: int  # a position in the inputs
    files: int = 1
    piece: Piece = Piece(0, 1)


class Sources(Struct):
    """All of a build's inputs, and the tasks that read them."""

    inputs: list[Input]
    tasks: list[ReadTask]
    label_names: list[str] | None

    def bytes_of(self, task: ReadTask) -> float:
        inputs = self.inputs[task.first : task.first + task.files]
        return sum(source.bytes for source in inputs) / task.piece.total


@cached_for_stage
def load_sources(job: BuildJob) -> Sources:
    return job.load(SOURCES_FILE, Sources)


def plan_reads(inputs: list[Input], piece_bytes: int) -> Iterator[ReadTask]:
    """Yield the read tasks in input order. They do not depend on the number of workers."""
    first = held = 0
    for at, source in enumerate(inputs):
        held += source.bytes
        is_full = held > piece_bytes or at - first == _FILES_PER_TASK
        if at > first and (is_full or source.split != inputs[first].split):
            yield ReadTask(first=first, files=at - first)
            first, held = at, source.bytes
        if source.bytes > piece_bytes and source.limit is None:
            total = math.ceil(source.bytes / piece_bytes)
            yield from (ReadTask(first=at, piece=Piece(n, total)) for n in range(total))
            first, held = at + 1, 0
    if first < len(inputs):
        yield ReadTask(first=first, files=len(inputs) - first)
