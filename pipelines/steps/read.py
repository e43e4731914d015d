"""The first stages: read the inputs into parts, and set their malformed rows aside."""

from collections.abc import Iterator

from gramshard.pipelines.engine.job import cached_for_stage
from gramshard.pipelines.engine.reduction import Reduction
from gramshard.pipelines.engine.stages import Stage
from gramshard.pipelines.job import BuildJob
from gramshard.pipelines.planning.input_layouts import check_pair, extra_columns
from gramshard.pipelines.planning.sources import Input, ReadTask, load_sources
from gramshard.pipelines.steps.parts import PartWriter, RowTotals
from gramshard.readers.detection import detect_layout, read_cells
from gramshard.readers.formats.csv_records import ContextNeededError
from gramshard.readers.layout import FileLayout
from gramshard.readers.pieces import layout_of_piece, record_numbers
from gramshard.readers.rejects import Reject
from gramshard.readers.rows import read_rows
from gramshard.readers.transform import TransformReader
from gramshard.runtime.errors import EmptyFileError, GramshardError, RetryableError
from gramshard.schemas.manifest import InputFile
from gramshard.storage.files import Struct
from gramshard.storage.paths import as_path, children

_UNSPLITTABLE = "rejects/unsplittable"


class ReadSummary(Struct):
    """What one read task found."""

    split: str
    files: dict[int, InputFile]  # by position in the inputs; empty files are left out
    class_names: list[str]  # from the metadata of the first file that has any
    first_record: int  # the number that the reader gave to the piece's first record
    records: int
    part_rows: list[int]
    counts: RowTotals
    examples: list[tuple[str, Reject]]


def rejects_file(read: int) -> str:
    return f"rejects/{read}.jsonl"


def _list_reads(job: BuildJob) -> list[float]:
    sources = load_sources(job)
    return [sources.bytes_of(task) / 1e6 for task in sources.tasks]


def _run_read_task(job: BuildJob, read: int) -> None:
    """Run a read task. If its piece cannot be read on its own, mark the file to be read whole."""
    task = load_sources(job).tasks[read]
    try:
        _read(job, read, task)
    except (ContextNeededError, GramshardError) as error:
        # A later piece may begin inside a quoted field, so its errors prove nothing.
        in_doubt = task.piece.number > 0 and not isinstance(error, RetryableError)
        if not (in_doubt or isinstance(error, ContextNeededError)):
            raise
        job.save_bytes(f"{_UNSPLITTABLE}/{task.first}", b"")


def _list_whole_files(job: BuildJob) -> list[float]:
    return [load_sources(job).inputs[source].bytes / 1e6 for source in _unsplittable_inputs(job)]


def _read_whole_file(job: BuildJob, number: int) -> None:
    source = _unsplittable_inputs(job)[number]
    _read(job, _whole_read(job, source), ReadTask(first=source))


def finished_reads(job: BuildJob) -> Iterator[tuple[int, ReadSummary]]:
    """Return each read's number and summary, in input order. Together they cover each row once."""
    summaries = map(ReadSummary.model_validate_json, READ_SUMMARIES.load(job))
    return zip(_valid_reads(job), summaries, strict=True)


def _valid_reads(job: BuildJob) -> list[int]:
    whole = set(_unsplittable_inputs(job))
    return [
        _whole_read(job, task.first) if task.first in whole else read
        for read, task in enumerate(load_sources(job).tasks)
        if task.first not in whole or task.piece.number == 0
    ]


def _summary_file(read: int) -> str:
    return f"text/{read}.json"


def _whole_read(job: BuildJob, source: int) -> int:
    """Return the read number of an input that is read whole. These follow the planned reads."""
    return len(load_sources(job).tasks) + source


def _unsplittable_inputs(job: BuildJob) -> list[int]:
    """Return the positions of the inputs whose pieces could not be read separately.

    They are listed under `rejects/`, which stays until the job ends, because a listing cannot tell
    an empty folder from one that was removed.
    """
    names = (path.name for path in children(job.work / _UNSPLITTABLE))
    return sorted(map(int, filter(str.isdecimal, names)))


def _read(job: BuildJob, read: int, task: ReadTask) -> None:
    inputs = load_sources(job).inputs
    files, class_names, records = {}, list[str](), range(1, 1)
    with job.create(rejects_file(read)) as rejects:
        parts = PartWriter(job, read, inputs[task.first].split, rejects)
        for at in range(task.first, task.first + task.files):
            whole = _detect(job, at)
            if whole and (layout := layout_of_piece(whole, task.piece)):
                files[at] = _describe(inputs[at], whole)
                class_names = class_names or list(whole.label_names)
                records = _read_rows(job, layout, at, parts)
        parts.flush(inputs[at].name)
    summary = ReadSummary(
        split=inputs[at].split,
        files=files,
        class_names=class_names,
        first_record=records.start,
        records=len(records),
        part_rows=parts.part_rows,
        counts=parts.counts,
        examples=parts.examples,
    )
    job.save(_summary_file(read), summary)


def _read_rows(job: BuildJob, layout: FileLayout, at: int, parts: PartWriter) -> range:
    """Add an input's rows to the parts, and return the range of their record numbers."""
    source, count = load_sources(job).inputs[at], 0
    transformed = TransformReader(job.transform) if job.transform else None
    for rows in read_rows(layout, source.limit, job.part_chars, transformed or read_cells):
        parts.add(rows, at, source.name)
        count += len(rows)
    if transformed and transformed.rewrote_text:
        parts.counts.rewrote_text = True
    if source.has_changed():
        raise GramshardError(f"{source.name} changed while it was read. Run the build again.")
    return record_numbers(layout, count)


@cached_for_stage  # the next piece of the same file reuses it
def _detect(job: BuildJob, at: int) -> FileLayout | None:
    """Return an input's layout, or None if the file is empty and is allowed to be."""
    source = load_sources(job).inputs[at]
    like = job.columns if at or job.has_vocabulary else None
    path, labels = as_path(str(source.path)), job.settings.labels
    extras = extra_columns(job.settings, job.columns if at else None, source.split)
    try:
        layout = detect_layout(
            path, job.reading, like, None, labels, source.label, job.partitions, extras
        )
    except EmptyFileError:
        if source.may_be_empty:
            return None
        raise
    check_pair(job.settings, layout)
    return layout


def _describe(source: Input, layout: FileLayout) -> InputFile:
    return InputFile(
        path=source.name,
        split=source.split,
        bytes=source.bytes,
        format=layout.format,
        columns=layout.columns,
        remarks=list(layout.remarks),
    )


READ_SUMMARIES = Reduction.of_files("reads", _summary_file, _valid_reads)
READ = Stage("Read", _list_reads, _run_read_task, "MB", writes=["text", "rejects"])
READ_WHOLE = READ._replace(name="Read whole", list_tasks=_list_whole_files, run=_read_whole_file)
