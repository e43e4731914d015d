"""What every step of a build is given, and where the steps leave their work for each other."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any, ParamSpec, TypeVar, cast

import pyarrow as pa

from gramshard.schemas.files import Record, atomic_file
from gramshard.schemas.manifest import Columns
from gramshard.schemas.object_store import explaining_store
from gramshard.schemas.output import data_folder
from gramshard.schemas.paths import AnyPath, PathField, fetch_each, open_arrow
from gramshard.schemas.settings import BuildSettings, ReadSettings

R = TypeVar("R", bound=Record)
T = TypeVar("T")
P = ParamSpec("P")


class Job(Record):
    """It travels with every task, so whatever grows with the input is in a work file."""

    key: str
    settings: BuildSettings
    reading: ReadSettings
    columns: Columns  # of the first file; the others take them where they can
    may_change_tokenizer: bool  # it was chosen from the first rows, and the rest may differ
    has_vocabulary: bool  # from `--vocab-from`
    versions: dict[str, str]  # of the libraries that shape the bytes
    output: PathField
    overwrite: bool
    work: PathField
    part_chars: int
    shard_bytes: int

    def __hash__(self) -> int:
        return hash(self.key)

    @property
    def data(self) -> AnyPath:
        return data_folder(self.output, self.key)

    def has(self, name: str) -> bool:
        return (self.work / name).is_file()

    def save_bytes(self, name: str, data: bytes | memoryview) -> None:
        with atomic_file(self.work / name) as sink:
            sink.write(data)

    def load_bytes(self, name: str) -> bytes:
        return (self.work / name).read_bytes()

    def save(self, name: str, record: Record) -> None:
        self.save_bytes(name, record.model_dump_json().encode())

    def load(self, name: str, kind: type[R]) -> R:
        return kind.model_validate_json(self.load_bytes(name))

    def load_each(self, names: Iterable[str], kind: type[R]) -> Iterator[R]:
        return fetch_each(self.work, lambda name: self.load(name, kind), names)

    def save_batches(self, name: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        with atomic_file(self.work / name) as sink, pa.ipc.new_file(sink, schema) as out:
            for batch in batches:
                out.write_batch(batch)

    def save_batch(self, name: str, batch: pa.RecordBatch) -> None:
        self.save_batches(name, batch.schema, [batch])

    def load_batch(self, name: str, number: int = 0) -> pa.RecordBatch:
        path = self.work / name
        with explaining_store(path), open_arrow(path) as source:
            return pa.ipc.open_file(source).get_batch(number)


_stage_caches: list[Any] = []


def kept_for_stage(load: Callable[P, T]) -> Callable[P, T]:
    """A worker loads this once for all its tasks of a stage, and frees it for the next stage."""
    _stage_caches.append(cached := lru_cache(maxsize=1)(load))
    return cast(Callable[P, T], cached)


@lru_cache(maxsize=1)  # so that it acts only when the stage changes
def enter_stage(job: Job, name: str) -> None:
    for cached in _stage_caches:
        cached.cache_clear()
    pa.default_memory_pool().release_unused()
