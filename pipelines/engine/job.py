"""A job, and the work files through which its tasks pass data to each other."""

import errno
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import lru_cache, partial
from importlib import import_module
from typing import Any, BinaryIO, ParamSpec, TypeVar, cast

import pyarrow as pa

from gramshard.pipelines.engine.stages import Workflow
from gramshard.runtime.errors import RetryableError
from gramshard.runtime.jit import start_numba
from gramshard.runtime.processes import UNNEEDED
from gramshard.storage.files import Struct, atomic_file, checksum
from gramshard.storage.object_store import storage_errors
from gramshard.storage.output import Output
from gramshard.storage.paths import AnyPath, PathField, fetch_each, open_arrow

R = TypeVar("R", bound=Struct)
T = TypeVar("T")
P = ParamSpec("P")

_CHECKSUM_BYTES = 16


class WorkFileError(RetryableError):
    """A work file is missing or damaged, so the task that wrote it must be repeated."""

    def __init__(self, path: AnyPath, name: str) -> None:
        super().__init__(f"The work file {path} is missing or damaged.")
        self.name = name


class Job(Struct):
    """What every task is given. Each kind of job adds its settings in a subclass.

    A copy travels with every task, so whatever grows with the input belongs in a work file.
    """

    key: str  # a hash of the inputs and settings
    workflow: Callable[[Any], Workflow]  # called with the job
    versions: dict[str, str]  # of the libraries that affect the output's bytes
    output: Output
    work: PathField
    is_small: bool = False  # its shuffles take one hop, so it needs no merge stages
    is_large: bool = False  # it has so many tasks that a single step must not read from each
    workers: int | None = None  # how many tasks run at once, if they all run on one machine
    blocked_imports: tuple[str, ...] = UNNEEDED  # in local workers; none if users' code may run

    def __hash__(self) -> int:
        return hash(self.key)

    @property
    def data(self) -> AnyPath:
        return self.output.data

    def preloads(self) -> list[Callable[[], object]]:
        """Return calls that load what the tasks need. A local pool makes them before it forks."""
        return [partial(import_module, self.workflow.__module__), start_numba]

    def discard_output(self, key: str) -> None:
        """Remove what an abandoned job with this key wrote to the output folder."""

    def tidy_output(self) -> None:
        """Remove the partial files that killed workers left in the finished output."""

    def has(self, name: str) -> bool:
        return (self.work / name).is_file()

    def create(self, name: str) -> AbstractContextManager[BinaryIO]:
        """Open a work file for an atomic write, and record it as written by the current task."""
        _written.get([]).append(name)
        return atomic_file(self.work / name)

    @contextmanager
    def loading(self, name: str) -> Iterator[AnyPath]:
        """Yield a work file's path, and raise `WorkFileError` if reading it fails."""
        try:
            with storage_errors(path := self.work / name):
                yield path
        except (OSError, ValueError) as error:  # as Arrow, pydantic and json raise
            if getattr(error, "errno", None) not in (None, errno.ENOENT):
                raise
            raise WorkFileError(path, name) from error

    def save_bytes(self, name: str, data: bytes | memoryview) -> None:
        """Save data with a checksum, as work files are not synced and a power cut may tear one."""
        with self.create(name) as sink:
            sink.write(data)
            sink.write(checksum(data).encode())

    def load_bytes(self, name: str) -> bytes:
        with self.loading(name) as path:
            sealed = path.read_bytes()
        if checksum(data := sealed[:-_CHECKSUM_BYTES]).encode() != sealed[-_CHECKSUM_BYTES:]:
            raise WorkFileError(path, name)
        return data

    def save(self, name: str, record: Struct) -> None:
        self.save_bytes(name, record.model_dump_json().encode())

    def load(self, name: str, kind: type[R]) -> R:
        return kind.model_validate_json(self.load_bytes(name))

    def load_each(self, names: Iterable[str], kind: type[R]) -> Iterator[R]:
        """Load these files in order, with concurrent requests if they are in object storage."""
        return fetch_each(self.work, lambda name: self.load(name, kind), names)

    def save_batches(self, name: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        with self.create(name) as sink, pa.ipc.new_file(sink, schema) as out:
            for batch in batches:
                out.write_batch(batch)

    def save_batch(self, name: str, batch: pa.RecordBatch) -> None:
        self.save_batches(name, batch.schema, [batch])

    def load_batch(self, name: str, number: int = 0) -> pa.RecordBatch:
        with self.loading(name) as path, open_arrow(path) as source:
            return pa.ipc.open_file(source).get_batch(number)


_written: ContextVar[list[str]] = ContextVar("written")


@contextmanager
def recording_writes() -> Iterator[list[str]]:
    """Yield a list that collects the name of each work file that this thread writes."""
    names: list[str] = []
    token = _written.set(names)
    try:
        yield names
    finally:
        _written.reset(token)


_stage_caches: list[Any] = []


def cached_for_stage(load: Callable[P, T]) -> Callable[P, T]:
    """Cache a function's latest result in each worker, until the worker enters another stage."""
    _stage_caches.append(cached := lru_cache(maxsize=1)(load))
    return cast(Callable[P, T], cached)


@lru_cache(maxsize=1)  # so that it acts only when the stage changes
def enter_stage(job: Job, name: str) -> None:
    """Free what this worker cached for the previous stage."""
    _clear_stage_caches()


def leave_stage() -> None:
    """Free what a job cached, in a process that lives on after it."""
    enter_stage.cache_clear()
    _clear_stage_caches()
    pa.default_memory_pool().release_unused()


def _clear_stage_caches() -> None:
    for cached in _stage_caches:
        cached.cache_clear()
