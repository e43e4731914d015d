"""Turns a user's arguments into a job, and checks all that it can before the pipeline starts."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from gramshard.pipelines.engine.reduction import MOST_PARTS_WITHOUT_MERGING
from gramshard.pipelines.engine.tasks import stages_of
from gramshard.pipelines.engine.work_folder import work_folder_of
from gramshard.pipelines.job import BuildJob
from gramshard.pipelines.launch import library_versions
from gramshard.pipelines.planning.auto_settings import detect_settings
from gramshard.pipelines.planning.base_vocabulary import RULES_FILE, BaseVocabulary
from gramshard.pipelines.planning.input_layouts import check_pair, extra_columns
from gramshard.pipelines.planning.sources import (
    SOURCES_FILE,
    FileState,
    Input,
    Sources,
    StagedFile,
    plan_reads,
)
from gramshard.pipelines.workflow import build_workflow
from gramshard.readers.detection import detect_layout, refuse_unused_settings
from gramshard.readers.files.partitions import varying_partitions
from gramshard.readers.inputs import expand_splits
from gramshard.readers.labels import read_label_names
from gramshard.readers.layout import FileLayout
from gramshard.readers.rows import BATCH_CHARS, read_rows
from gramshard.readers.sizes import text_per_byte
from gramshard.readers.transform import load_transform
from gramshard.runtime.errors import EmptyFileError, GramshardError, require, require_unset
from gramshard.runtime.processes import UNNEEDED
from gramshard.runtime.user_code import UserFunction
from gramshard.runtime.versions import installed_version
from gramshard.schemas.manifest import Columns, Manifest
from gramshard.schemas.settings import BuildSettings, ReadSettings
from gramshard.storage.files import checksum
from gramshard.storage.output import Output
from gramshard.storage.paths import AnyPath, fetch_each
from gramshard.text.sentence_vectors import ENCODER_FILE, download_encoder
from gramshard.text.tokenizers.base import tokenizer_class

PIECE_BYTES = 32 * 2**20
_FEWEST_PIECES, _SMALLEST_PIECE_BYTES = 4, 4 * 2**20  # so that workers share a smaller input too
SHARD_BYTES = 64 * 2**20
_TINY_TEXT_BYTES = 2 * BATCH_CHARS  # two parts, which leave a second worker little to do
_MOST_PARTS_OF_SMALL_JOB = 32
_FILES_CHECKED = 32  # for each split; the first stage finds errors in the other files
# Part of every key. Increase it when the same inputs and settings start to give other bytes.
_METHOD = "0.1.0"


@dataclass(frozen=True, kw_only=True)
class BuildRequest:
    """The inputs, output and settings that a user asked for."""

    files: Mapping[str, Sequence[AnyPath]]  # by split
    output: AnyPath
    settings: dict[str, Any]
    file_labels: Mapping[str, Sequence[str | None]] | None = None  # one for each of `files`
    staged: Mapping[AnyPath, StagedFile] = field(default_factory=dict)  # some of `files`
    work_dir: AnyPath | None = None
    label_names: AnyPath | None = None
    vocab_from: AnyPath | None = None
    runs_elsewhere: bool = False  # the workers may have another current folder
    piece_bytes: int = PIECE_BYTES
    part_chars: int = BATCH_CHARS
    shard_bytes: int = SHARD_BYTES


class _File(NamedTuple):
    path: AnyPath
    split: str
    may_be_empty: bool
    layout: FileLayout | None  # None if the workers are left to detect it
    limit: int | None
    label: str | None


@dataclass(frozen=True)
class PreparedBuild:
    """A job that is ready to run."""

    job: BuildJob
    first_files: dict[str, bytes]  # what the work folder starts with
    input_bytes: int
    _sample: FileLayout

    def text_bytes(self) -> float:
        """Estimate the size of the text, assuming that all files are like the first."""
        return self.input_bytes * self._text_per_byte

    def is_tiny(self) -> bool:
        """Return whether the job is too small to repay Beam's start, or a second worker's."""
        return self.job.is_small and self.text_bytes() <= _TINY_TEXT_BYTES

    @cached_property
    def _text_per_byte(self) -> float:
        return text_per_byte(self._sample)


def possible_stages(request: BuildRequest) -> list[str]:
    """Check a request's settings, and name every stage that its job may have, in order.

    It reads none of the input files, so they need not exist yet.
    """
    base, _, _, asked = _asked_settings(request)
    outline: dict[str, Any] = {"settings": asked, "has_vocabulary": base is not None}
    job = BuildJob.model_construct(
        workflow=build_workflow, is_small=False, is_large=True, **outline
    )
    return [stage.name for stage in stages_of(job)]


def _asked_settings(
    request: BuildRequest,
) -> tuple[BaseVocabulary | None, dict[str, Any], ReadSettings, BuildSettings]:
    """Return the base vocabulary, all the keywords that apply, and the settings that they make."""
    has_both = request.vocab_from and request.label_names
    require(not has_both, "--vocab-from determines the labels, so leave out --label-names.")
    base = BaseVocabulary.load(request.vocab_from) if request.vocab_from else None
    defaults = tokenizer_class(str(request.settings.get("tokenizer"))).DEFAULTS
    keywords = base.merge_settings(request.settings) if base else defaults | request.settings
    reading, asked = ReadSettings.take_from(keywords), BuildSettings.take_from(keywords)
    if asked.is_regression:
        given = {"label_separator": reading.label_separator, "label_names": request.label_names}
        require_unset(given, "is for classes, and not for --task regression")
    return base, keywords, reading, asked


def prepare(request: BuildRequest) -> PreparedBuild:
    """Check a request, detect the settings that it leaves open, and return its job."""
    require(request.files["train"], "Name at least one training file.")
    base, keywords, reading, asked = _asked_settings(request)
    groups = expand_splits(request.files)
    paths = (path for split in groups.values() for group in split for path in group)
    partitions = varying_partitions(paths)
    like = base.columns if base else None
    files = list(_find_files(request, groups, partitions, reading, asked, like))
    first = files[0].layout
    assert first
    if all(file.layout for file in files):
        refuse_unused_settings(reading, [file.layout for file in files if file.layout])
    if keywords.get("labels") in ("one", "none"):
        given = {"label_separator": request.settings.get("label_separator")}
        require_unset(given, "is only for multi-label data")
    require(not (request.label_names and asked.labels == "none"), "--label-names needs labels.")
    labels_are_detected = "labels" not in keywords and not asked.is_regression
    settings, reading = detect_settings(asked, reading, first, labels_are_detected)
    names = read_label_names(request.label_names) if request.label_names else None
    states = list(fetch_each(first.path, lambda file: _state_of(request, file.path), files))
    shipped = base.work_files if base else {}
    if not (base or settings.uses_spacy):  # a worker makes spaCy's rules, as its import is slow
        rules = tokenizer_class(settings.tokenizer).create_rules(settings)
        shipped = {RULES_FILE: rules.model_dump_json().encode()}
    vector_width = base.vector_width if base else 0
    if settings.encoder and not vector_width:
        shipped[ENCODER_FILE], vector_width = download_encoder(settings.encoder)
    transform = keywords.get("transform")
    transform = transform if isinstance(transform, UserFunction) else load_transform(transform)
    choices = [settings.identity(), names, *([transform.checksum] if transform else [])]
    key = _key(files, states, reading, choices, shipped)

    inputs = [_as_input(request, file, state) for file, state in zip(files, states, strict=True)]
    output, size = request.output.resolve(), sum(source.bytes for source in inputs)
    # The plan must not depend on the workers, as a job may resume with another number of them.
    piece_bytes = min(request.piece_bytes, max(-(-size // _FEWEST_PIECES), _SMALLEST_PIECE_BYTES))
    tasks = list(plan_reads(inputs, piece_bytes))
    sources = Sources(inputs=inputs, tasks=tasks, label_names=names)
    parts = max(len(tasks), size / request.part_chars)  # an estimate, which affects only speed
    job = BuildJob(
        key=key,
        settings=settings,
        reading=reading,
        columns=first.columns,
        partitions=partitions,
        labels_are_detected=labels_are_detected,
        may_change_tokenizer=asked.tokenizer == "auto" and settings.tokenizer != "characters",
        has_vocabulary=base is not None,
        transform=transform,
        vector_width=vector_width,
        blocked_imports=() if transform or settings.encoder else UNNEEDED,
        workflow=build_workflow,
        versions=library_versions(),
        output=Output.of(output, Manifest, key),
        work=work_folder_of(output, (request.work_dir or output.parent).resolve(), key),
        is_small=parts <= _MOST_PARTS_OF_SMALL_JOB,
        is_large=parts > MOST_PARTS_WITHOUT_MERGING,
        part_chars=request.part_chars,
        shard_bytes=request.shard_bytes,
    )
    first_files = shipped | {SOURCES_FILE: sources.model_dump_json().encode()}
    sample = first.model_copy(update={"labels": settings.labels})  # which may have been detected
    return PreparedBuild(job, first_files, size, sample)


def _find_files(
    request: BuildRequest,
    splits: Mapping[str, list[list[AnyPath]]],
    partitions: list[str],
    reading: ReadSettings,
    settings: BuildSettings,
    like: Columns | None,
) -> Iterator[_File]:
    """Yield each input file, with its detected layout if it is among the first of its split.

    A folder or glob may include empty files, as Spark's output does, but not only empty ones.
    """
    first: Columns | None = None
    mode = settings.labels
    for split, groups in splits.items():
        left, checked = settings.limit, 0
        for at, group in enumerate(groups):
            label = request.file_labels[split][at] if request.file_labels else None
            has_rows = False
            for path in group:
                layout = None
                if checked < _FILES_CHECKED or left:
                    extras = extra_columns(settings, first, split)
                    try:
                        layout = detect_layout(
                            path, reading, first or like, None, mode, label, partitions, extras
                        )
                    except EmptyFileError:
                        if has_rows or path != group[-1]:
                            continue
                        raise
                    check_pair(settings, layout)
                    first, checked = first or layout.columns, checked + 1
                has_rows = True
                yield _File(path, split, len(group) > 1, layout, left, label)
                if layout and left:
                    left -= sum(map(len, read_rows(layout, left)))


def _state_of(request: BuildRequest, path: AnyPath) -> FileState:
    if staged := request.staged.get(path):
        return staged.state
    try:
        return FileState.of(path)
    except FileNotFoundError as error:
        raise GramshardError(f"{path}: no such file.") from error


def _as_input(request: BuildRequest, file: _File, state: FileState) -> Input:
    staged = request.staged.get(file.path)
    return Input(
        name=staged.name if staged else str(file.path),
        path=file.path.resolve() if request.runs_elsewhere else file.path,
        split=file.split,
        bytes=state.size,
        digest=None if staged else state.digest,
        limit=file.limit,
        may_be_empty=file.may_be_empty,
        label=file.label,
    )


def _key(
    files: list[_File],
    states: list[FileState],
    reading: ReadSettings,
    choices: list[Any],
    shipped: dict[str, bytes],
) -> str:
    """Return a hash that changes whenever running the build again could give another dataset."""
    unchecked = replace(reading, max_rejected=0).identity()
    sources = []
    for file, state in zip(files, states, strict=True):
        layout = file.layout.identity() if file.layout else unchecked
        entry = {"layout": layout, "split": file.split, "bytes": state.size, "limit": file.limit}
        sources.append((state.stamps, entry | ({"label": file.label} if file.label else {})))
    choices = [*choices, *filter(None, [reading.label_separator])]
    provenance = [_METHOD, installed_version("spacy"), *map(checksum, shipped.values())]
    return checksum(json.dumps([sources, *choices, provenance]).encode())
