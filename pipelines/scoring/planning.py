"""Dividing a corpus into tasks: groups of whole files, and pieces of the files that are too large.

A large file is read in pieces where its format allows that. Otherwise one worker first copies its
blocks into work files, which is much quicker than scoring them, and the pieces read those.
"""

from collections.abc import Iterator

from gramshard.pipelines.engine.job import cached_for_stage
from gramshard.pipelines.engine.stages import Stage, Step
from gramshard.pipelines.scoring.formats import open_corpus_file
from gramshard.pipelines.scoring.formats.base import Block, CorpusFile
from gramshard.pipelines.scoring.job import CorpusInput, ScoreJob, load_inputs
from gramshard.pipelines.scoring.results import valid_receipt
from gramshard.readers.detection import detect_layout
from gramshard.readers.files.streams import suffix_of
from gramshard.readers.formats.base import FileStart
from gramshard.readers.formats.columnar import ARROW, PARQUET
from gramshard.readers.layout import FileLayout, Piece
from gramshard.runtime.errors import EmptyFileError, GramshardError, RetryableError
from gramshard.schemas.manifest import Columns
from gramshard.storage.files import Struct

_TASKS_FILE = "tasks.json"
_FILES_PER_TASK = 256
_PIECE_BYTES = 64 * 2**20  # at most, since an interrupted piece starts again
_PIECES_PER_WORKER = 4


class SplitFile(Struct):
    """How a large file is shared. With no units, it is not."""

    layout: FileLayout | None = None
    units: int = 0
    copied_blocks: list[int] | None = None  # their numbers, if the units are work files


class Task(Struct):
    """Some whole files, or one piece of a file."""

    files: list[int]  # positions in the inputs
    piece: Piece | None = None
    bytes: float


class Tasks(Struct):
    tasks: list[Task]
    pieces: dict[int, list[int]]  # for each file that is shared, its tasks


def open_input(job: ScoreJob, source: CorpusInput) -> CorpusFile | None:
    """Return None for a text file without rows, which is copied as it is."""
    try:
        layout = detect_layout(source.path, job.reading, job.model.columns, job.model.labels)
    except EmptyFileError:
        start = FileStart(source.path, job.reading)
        name = next((each.name for each in (PARQUET, ARROW) if each.matches(start)), None)
        if not name and suffix_of(source.path) in (*PARQUET.suffixes, *ARROW.suffixes):
            raise
        if not name:
            return None
        columns = Columns(width=0, names=None, text=[], label=None)
        layout = FileLayout(path=source.path, format=name, columns=columns)
    return open_corpus_file(layout, job.added_columns)


@cached_for_stage  # the next piece of the same file reuses it
def open_split(job: ScoreJob, at: int) -> tuple[CorpusFile, SplitFile]:
    split = job.load(f"splits/{at}.json", SplitFile)
    assert split.layout
    return open_corpus_file(split.layout, job.added_columns), split


def blocks_of_piece(job: ScoreJob, at: int, piece: Piece) -> Iterator[Block]:
    file, split = open_split(job, at)
    if split.copied_blocks is None:
        return file.blocks(piece.of(split.units))
    numbers = (split.copied_blocks[unit] for unit in piece.of(split.units))
    return (Block(number, job.load_batch(f"blocks/{at}-{number}.arrow")) for number in numbers)


@cached_for_stage
def load_tasks(job: ScoreJob) -> Tasks:
    return job.load(_TASKS_FILE, Tasks)


@cached_for_stage
def _large_files(job: ScoreJob) -> list[int]:
    return [at for at, source in enumerate(load_inputs(job)) if source.bytes > job.large_file_bytes]


def _list_large_files(job: ScoreJob) -> list[float]:
    return [load_inputs(job)[at].bytes / 1e6 for at in _large_files(job)]


def _split_file(job: ScoreJob, task: int) -> None:
    """Share a file among workers only if it would keep the others waiting."""
    at, inputs, split = _large_files(job)[task], load_inputs(job), SplitFile()
    is_needed = 2 * job.parallelism * inputs[at].bytes > sum(source.bytes for source in inputs)
    if job.parallelism > 1 and is_needed and not valid_receipt(job, inputs[at], None):
        try:
            split = _split(job, at)
        except RetryableError:
            raise
        except (GramshardError, PermissionError):  # the task that reads it whole will report it
            split = SplitFile()
    job.save(f"splits/{at}.json", split)


def _split(job: ScoreJob, at: int) -> SplitFile:
    source = load_inputs(job)[at]
    if (file := open_input(job, source)) is None:
        return SplitFile()
    enough = min(job.parallelism * _PIECES_PER_WORKER, source.bytes / job.large_file_bytes / 4)
    if (units := file.count_units()) >= max(enough, 2):
        return SplitFile(layout=file.layout, units=units)
    numbers = []
    for number, data in file.blocks(None):
        job.save_batch(f"blocks/{at}-{number}.arrow", data)
        numbers.append(number)
    return SplitFile(layout=file.layout, units=len(numbers), copied_blocks=numbers)


def _plan_tasks(job: ScoreJob) -> None:
    names = (f"splits/{at}.json" for at in _large_files(job))
    splits = zip(_large_files(job), job.load_each(names, SplitFile), strict=True)
    units = {at: split.units for at, split in splits}
    tasks, pieces = list[Task](), dict[int, list[int]]()
    for at, source in enumerate(load_inputs(job)):
        if units.get(at):
            wanted = max(source.bytes // _PIECE_BYTES, job.parallelism * _PIECES_PER_WORKER)
            total = min(units[at], wanted)
            pieces[at] = list(range(len(tasks), len(tasks) + total))
            size = source.bytes / total
            tasks += (Task(files=[at], piece=Piece(n, total), bytes=size) for n in range(total))
        elif tasks and _has_room(job, tasks[-1], source):
            tasks[-1] = Task(files=[*tasks[-1].files, at], bytes=tasks[-1].bytes + source.bytes)
        else:
            tasks.append(Task(files=[at], bytes=source.bytes))
    job.save(_TASKS_FILE, Tasks(tasks=tasks, pieces=pieces))


def _has_room(job: ScoreJob, task: Task, source: CorpusInput) -> bool:
    is_small = task.bytes + source.bytes <= job.large_file_bytes
    return is_small and not task.piece and len(task.files) < _FILES_PER_TASK


SPLIT_FILES = Stage("Split", _list_large_files, _split_file, "MB", writes=["splits", "blocks"])
PLAN_TASKS = Step(_plan_tasks, reads=["splits"])
