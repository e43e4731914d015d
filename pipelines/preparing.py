"""From a user's arguments to a job, with all that can be checked before the pipeline starts."""

import json
from collections.abc import Iterable
from dataclasses import asdict, replace
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from gramshard.pipelines.job import Input, Job
from gramshard.pipelines.work_folder import work_folder_of
from gramshard.readers.formats import detect_layouts
from gramshard.readers.inputs import expand_splits, visible_files
from gramshard.readers.labels import read_label_names
from gramshard.readers.rows import BATCH_CHARS, read_rows
from gramshard.readers.sample import SAMPLE_ROWS
from gramshard.schemas.files import StrPath, checksum
from gramshard.schemas.settings import (
    BuildSettings,
    ReadSettings,
    require,
    split_keywords,
)
from gramshard.text.scripts import choose_tokenizer

SHARD_BYTES = 64 * 2**20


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
        part_chars=BATCH_CHARS,
        shard_bytes=SHARD_BYTES,
    )


def _describe_inputs(
    files: dict[str, list[Path]], reading: ReadSettings, limit: int | None
) -> list[Input]:
    inputs: list[Input] = []
    for split, groups in expand_splits(files).items():
        left = limit
        for group in groups:
            like = inputs[0].layout.columns if inputs else None
            for layout in detect_layouts(group, reading, like):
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
