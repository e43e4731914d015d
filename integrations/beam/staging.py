"""Gives a PCollection's rows an order, as JSON Lines files that a build can read.

Each bundle saves its rows as spills. A job then sorts all rows by a hash of their content, into
files that each hold a range of hashes. The files depend only on which rows there are.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, groupby
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from gramshard.pipelines.engine.job import Job, cached_for_stage
from gramshard.pipelines.engine.shuffle import Shuffle
from gramshard.pipelines.engine.stages import Stage, Workflow
from gramshard.pipelines.engine.work_folder import start_work
from gramshard.pipelines.planning.sources import StagedFile
from gramshard.runtime.errors import RetryableError
from gramshard.storage.files import Struct, atomic_file, checksum
from gramshard.storage.output import Output
from gramshard.storage.paths import AnyPath, fetch_each

SPILL_BYTES = 8 * 2**20
FILE_BYTES = 16 * 2**20
NAME_PREFIX = "beam:"  # of a staged file in the manifest, which must not look like a real path
_PLAN_FILE, _SPILLS = "plan.json", "spills"


class Spill(Struct):
    """Some rows of one bundle. Its file is named by its checksum, so a retry adds no other."""

    split: str
    size: int
    checksum: str


class _Plan(Struct):
    parts: list[list[Spill]]  # the spills that each task sorts
    files: dict[str, int]  # how many each split has


class _SortedFile(Struct):
    split: str
    file: StagedFile


def save_spill(lines: Sequence[bytes], folder: AnyPath, split: str) -> Spill:
    data = b"\n".join([*lines, b""])
    spill = Spill(split=split, size=len(data), checksum=checksum(data))
    with atomic_file(folder / _SPILLS / spill.checksum) as sink:
        sink.write(data)
    return spill


def start_sorting(
    spills: Iterable[Spill], folder: AnyPath, output: Output, versions: dict[str, str]
) -> Job:
    """Return the job that sorts these spills, with its work folder started inside `folder`.

    Only the spills that Beam passed on are read, and never those of a failed bundle or an old run.
    """
    ordered, sizes = sorted(spills, key=lambda x: (x.split, x.checksum)), Counter[str]()
    for spill in ordered:
        sizes[spill.split] += spill.size
    files = {split: -(-size // FILE_BYTES) for split, size in sizes.items()}
    plan = _Plan(parts=list(_parts_of(ordered)), files=files).model_dump_json().encode()
    key = checksum(plan)
    job = Job(key=key, workflow=sorting, versions=versions, output=output, work=folder / key)
    start_work(job, {_PLAN_FILE: plan})
    return job


def staged_files(job: Job) -> Iterator[tuple[str, AnyPath, StagedFile]]:
    """Yield the split, the path and the description of each sorted file that has rows, in order."""
    entries = map(_entry_file, range(len(_files(job))))
    for entry in job.load_each(entries, _SortedFile):
        if entry.file.size:
            yield entry.split, _path_of(job, entry.file), entry.file


def _parts_of(spills: Sequence[Spill]) -> Iterator[list[Spill]]:
    """Group small spills, as a runner may make thousands of tiny bundles."""
    ends = accumulate(spill.size for spill in spills)
    for _, part in groupby(
        zip(spills, ends, strict=True), lambda x: (x[0].split, x[1] // FILE_BYTES)
    ):
        yield [spill for spill, _ in part]


@cached_for_stage
def _plan(job: Job) -> _Plan:
    return job.load(_PLAN_FILE, _Plan)


def _files(job: Job) -> list[tuple[str, int]]:
    """Return each sorted file's split, and its number in that split."""
    return [(split, n) for split, count in _plan(job).files.items() for n in range(count)]


def _load_spill(job: Job, spill: Spill) -> list[bytes]:
    path = job.work.parent / _SPILLS / spill.checksum
    with suppress(FileNotFoundError):
        if checksum(data := path.read_bytes()) == spill.checksum:
            return data.splitlines()
    raise RetryableError(
        f"The work file {path} is missing or damaged. Every worker needs the same storage under "
        "the same name, and only one pipeline at a time may write an output."
    )


def _scatter(job: Job, part: int) -> None:
    spills = _plan(job).parts[part]
    loaded = fetch_each(job.work, lambda spill: _load_spill(job, spill), spills)
    lines, split = [line for each in loaded for line in each], spills[0].split
    hashes = np.fromiter(map(xxhash.xxh3_64_intdigest, lines), np.uint64)
    numbers = (hashes >> 32) * _plan(job).files[split] >> 32
    columns = {
        # These go last, as the format of a file is detected from its first rows.
        "is_malformed": [not line.startswith(b"{") for line in lines],
        "hash": hashes,
        "line": pa.array(lines, pa.large_binary()),
    }
    targets = _files(job).index((split, 0)) + numbers.astype(np.int64)
    _ROWS.scatter(job, part, pa.record_batch(columns), targets)


def _write_file(job: Job, target: int) -> None:
    rows, (split, number) = _ROWS.gather(job, target), _files(job)[target]
    rows = rows.sort_by([(name, "ascending") for name in rows.schema.names])
    data = b"\n".join([*rows["line"].to_pylist(), b""])
    file = StagedFile(f"{NAME_PREFIX}{split}-{number:05}.jsonl", len(data), checksum(data))
    with atomic_file(_path_of(job, file), durable=True) as sink:
        sink.write(data)
    job.save(_entry_file(target), _SortedFile(split=split, file=file))


def _path_of(job: Job, file: StagedFile) -> AnyPath:
    """Return a path that does not depend on the bundles, so an interrupted build can resume."""
    return job.work.parent / file.checksum / file.name.removeprefix(NAME_PREFIX)


def _entry_file(target: int) -> str:
    return f"files/{target}.json"


def _shape(job: Job) -> tuple[int, int]:
    return len(_plan(job).parts), len(_files(job))


def sorting(_: Any) -> Workflow:
    """Return the stages that sort the spills. The build that follows them commits the output."""
    return _STAGES


_ROWS = Shuffle("lines", _shape)
_STAGES = [
    Stage("Hash lines", lambda x: [1] * _shape(x)[0], _scatter, "parts", writes=_ROWS.scattered),
    _ROWS.merge_stage("Merge lines"),
    Stage("Sort lines", lambda x: [1] * _shape(x)[1], _write_file, "files", [_ROWS.merged]),
]
STAGE_NAMES = [stage.name for stage in _STAGES]
