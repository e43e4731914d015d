"""`build`: check all that can be checked up front, then run the pipeline and tidy up."""

import json
import logging
import math
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from gramshard.pipelines.job import Input, Job
from gramshard.pipelines.planning import PLAN_FILE, load_plan
from gramshard.pipelines.tokenizing import part_summary_file
from gramshard.pipelines.work_folder import using_work_folder, work_folder_of
from gramshard.pipelines.workers import local_workers
from gramshard.readers.formats import detect_layouts
from gramshard.readers.inputs import expand_splits, visible_files
from gramshard.readers.labels import read_label_names
from gramshard.readers.rows import BATCH_CHARS, read_rows
from gramshard.readers.sample import SAMPLE_ROWS
from gramshard.runtime.processes import usable_cores
from gramshard.runtime.progress import Progress
from gramshard.schemas.files import StrPath, checksum
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.output import needs_writing
from gramshard.schemas.settings import (
    BuildSettings,
    ReadSettings,
    require,
    require_at_least,
    split_keywords,
)
from gramshard.text.scripts import choose_tokenizer

Files = StrPath | Sequence[StrPath]

PART_CHARS = BATCH_CHARS
SHARD_BYTES = 64 * 2**20
_INPUT_BYTES_PER_WORKER = 2**19  # below this, starting one more costs more than it saves


@dataclass(frozen=True)
class BuildSummary:
    parts: int
    parts_reused: int  # tokenized by an earlier, interrupted run
    seconds: float
    up_to_date: bool  # the output already held this dataset, and nothing was done


def build(
    train: Files,
    output: StrPath,
    *,
    valid: Files = (),
    test: Files = (),
    label_names: StrPath | None = None,
    workers: int | None = None,
    work_dir: StrPath | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **settings: Any,
) -> BuildSummary:
    """Build a dataset in `output`. `settings` are fields of `ReadSettings` and `BuildSettings`."""
    started = time.monotonic()
    require_at_least("--workers", workers, 1)
    files = {"train": _paths(train), "valid": _paths(valid), "test": _paths(test)}
    job = plan_job(files, Path(output), label_names, work_dir, settings)
    if not needs_writing(Path(output), Manifest, job.key, overwrite):
        return BuildSummary(0, 0, time.monotonic() - started, up_to_date=True)
    reused = _finished_parts(job)
    useful = math.ceil(sum(source.bytes for source in job.inputs) / _INPUT_BYTES_PER_WORKER)
    with using_work_folder(job.work):
        _run(job, workers or min(usable_cores(), useful), progress)
        parts = len(load_plan(job).parts)
    return BuildSummary(parts, reused, time.monotonic() - started, up_to_date=False)


def plan_job(
    files: dict[str, list[Path]],
    output: Path,
    label_names: StrPath | None,
    work_dir: StrPath | None,
    keywords: dict[str, Any],
) -> Job:
    reading, settings = split_keywords(keywords, ReadSettings, BuildSettings)
    require(files["train"], "Name at least one training file.")
    inputs = _describe_inputs(files, reading, settings.limit)
    if settings.tokenizer == "auto":
        settings = replace(settings, tokenizer=choose_tokenizer(_first_texts(inputs[0])))
    names = None if label_names is None else read_label_names(Path(label_names))
    key = _key(inputs, settings, names)
    output = output.resolve()
    return Job(
        key=key,
        inputs=inputs,
        settings=settings,
        label_names=names,
        max_rejected=reading.max_rejected,
        output=output,
        work=work_folder_of(output, Path(work_dir or output.parent).resolve(), key),
        part_chars=PART_CHARS,
        shard_bytes=SHARD_BYTES,
    )


def _paths(files: Files) -> list[Path]:
    return [Path(files)] if isinstance(files, str | os.PathLike) else list(map(Path, files or ()))


def _describe_inputs(
    files: dict[str, list[Path]], reading: ReadSettings, limit: int | None
) -> list[Input]:
    inputs: list[Input] = []
    for split, groups in expand_splits(files).items():
        left = limit
        for group in groups:
            for layout in detect_layouts(
                group, reading, inputs[0].layout.columns if inputs else None
            ):
                size = sum(file.stat().st_size for file in _files_of(layout.path))
                inputs.append(Input(layout=layout, split=split, bytes=size, limit=left))
                if left:
                    left -= sum(map(len, read_rows(layout, left)))
    return inputs


def _first_texts(source: Input) -> pa.StringArray:
    batches = read_rows(source.layout, SAMPLE_ROWS, batch_chars=2**18)
    fields = (field for rows in islice(batches, 4) for field in rows.texts)
    return pa.chunked_array(fields, pa.string()).combine_chunks()


def _files_of(path: Path) -> Iterable[Path]:
    return visible_files(path) if path.is_dir() else [path]


def _key(inputs: list[Input], settings: BuildSettings, label_names: list[str] | None) -> str:
    """Changes whenever running the build again could give another dataset."""
    sources = [
        (
            [(str(f.resolve()), f.stat().st_mtime_ns) for f in _files_of(source.layout.path)],
            source.model_dump(mode="json", exclude={"layout": {"path"}}),
        )
        for source in inputs
    ]
    versions = [version("gramshard"), version("spacy")]
    return checksum(json.dumps([sources, asdict(settings), label_names, versions]).encode())


def _finished_parts(job: Job) -> int:
    parts = len(load_plan(job).parts) if job.has(PLAN_FILE) else 0
    return sum(job.has(part_summary_file(part)) for part in range(parts))


def _run(job: Job, workers: int, show_progress: bool) -> None:
    with Progress(show_progress) as progress, local_workers(job, workers, progress), _quiet_beam():
        from gramshard.pipelines.graph import run_pipeline  # the workers never import Beam

        run_pipeline(job, workers)


@contextmanager
def _quiet_beam() -> Iterator[None]:
    """Beam logs to stderr, and sets up logging for the whole program, unless a handler exists."""
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
