"""What every step of a build is given, and where the steps leave their work for each other."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa

from gramshard.readers.layout import Layout
from gramshard.schemas.files import Record, atomic_file
from gramshard.schemas.output import data_folder
from gramshard.schemas.ragged import Array
from gramshard.schemas.settings import BuildSettings

R = TypeVar("R", bound=Record)


class Input(Record):
    layout: Layout
    split: str
    bytes: int
    limit: int | None  # this file's share of `--limit`


class Job(Record):
    key: str
    inputs: list[Input]
    settings: BuildSettings
    label_names: list[str] | None
    max_rejected: float
    output: Path
    work: Path
    part_chars: int
    shard_bytes: int

    def __hash__(self) -> int:
        return hash(self.key)

    @property
    def data(self) -> Path:
        return data_folder(self.output, self.key)

    def has(self, name: str) -> bool:
        return (self.work / name).exists()

    def save(self, name: str, record: Record) -> None:
        with atomic_file(self.work / name) as sink:
            sink.write(record.model_dump_json().encode())

    def load(self, name: str, kind: type[R]) -> R:
        return kind.model_validate_json((self.work / name).read_bytes())

    def save_batches(self, name: str, *batches: pa.RecordBatch) -> None:
        with atomic_file(self.work / name) as sink, pa.ipc.new_file(sink, batches[0].schema) as out:
            for batch in batches:
                out.write_batch(batch)

    def load_batch(self, name: str, number: int = 0) -> pa.RecordBatch:
        with pa.OSFile(os.fsencode(self.work / name)) as source:
            return pa.ipc.open_file(source).get_batch(number)

    def scatter(self, name: str, rows: pa.RecordBatch, targets: Array, count: int) -> None:
        """Write one file that holds a batch for each of `count` tasks of the next step."""
        order = np.argsort(targets.astype(np.min_scalar_type(count)), kind="stable")
        bounds = np.searchsorted(targets[order], np.arange(1, count))
        self.save_batches(name, *(rows.take(chosen) for chosen in np.split(order, bounds)))

    def gather(self, names: Iterable[str], target: int) -> pa.Table:
        """All that `scatter` left for one task."""
        return pa.Table.from_batches([self.load_batch(name, target) for name in names])
