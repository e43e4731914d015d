"""The build as a list of stages, and what makes each safe to repeat and cheap to continue."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib.metadata import PackageNotFoundError, version
from typing import NamedTuple, TypeVar

import pyarrow as pa

from gramshard.pipelines.engine import markers as recovery
from gramshard.pipelines.engine.job import Job, WorkFileError, enter_stage
from gramshard.pipelines.engine.markers import Marker, TaskId, run_and_mark
from gramshard.pipelines.steps import commit as committing
from gramshard.pipelines.steps import deduplicate as duplicates
from gramshard.pipelines.steps import plan_splits as planning
from gramshard.pipelines.steps import read as reading
from gramshard.pipelines.steps import statistics as describing
from gramshard.pipelines.steps import tokenize as tokenizing
from gramshard.pipelines.steps import write_shards as sharding
from gramshard.pipelines.steps.plan_shards import plan_shards
from gramshard.pipelines.steps.vocabulary import count as counting
from gramshard.pipelines.steps.vocabulary import rank as ranking
from gramshard.runtime.errors import RetryableError
from gramshard.storage.paths import remove_tree

T = TypeVar("T")


class Stage(NamedTuple):
    name: str
    unit: str  # of its tasks' sizes
    list_tasks: Callable[[Job], list[float]]
    run: Callable[[Job, int], None]
    first: tuple[Callable[[Job], None], ...] = ()  # run once, when the stage before has ended
    spent: tuple[str, ...] = ()  # work folders that nothing reads from then on
    is_done: Callable[[Job, int], bool] | None = None  # in place of a marker file

    @property
    def slug(self) -> str:
        return self.name.lower().replace(" ", "-")


TOKENIZE = Stage(
    "Tokenize",
    "rows",
    planning.list_parts,
    tokenizing.tokenize_part,
    first=(describing.describe_duplicates,),
    spent=("merged-hashes", "duplicates", "drops"),
)


def stages_of(job: Job) -> list[Stage]:
    merge_drops = Stage(
        "Merge drops", "groups", duplicates.list_drop_merges, duplicates.merge_drops
    )
    return [
        Stage("Read", "MB", reading.list_reads, reading.read_share),
        Stage("Read whole", "MB", reading.list_uncut, reading.read_uncut),
        Stage("Hash rows", "rows", planning.plan_splits, duplicates.hash_part),
        Stage("Merge hashes", "groups", duplicates.list_hash_merges, duplicates.merge_hashes),
        Stage(
            "Compare rows",
            "ranges",
            counting.list_ranges,
            duplicates.compare_range,
            spent=("hashes",),
        ),
        *[merge_drops] * job.settings.dedupe,
        TOKENIZE,
        *_encoding_stages(job),
        Stage("Merge rows", "groups", sharding.list_merges, sharding.merge_rows, spent=("tokens",)),
        Stage(
            "Write",
            "shards",
            sharding.list_shards,
            sharding.write_shard,
            spent=("encoded",),
            is_done=sharding.is_written,
        ),
    ]


def _encoding_stages(job: Job) -> Iterator[Stage]:
    """Each kind of n-gram is tallied, merged and counted, and is ranked as the next stage opens."""
    first: tuple[Callable[[Job], None], ...] = (plan_shards,)
    spent: tuple[str, ...] = ("text", "merged-drops")
    for kind in () if job.has_vocabulary else ranking.KINDS[: job.settings.ngrams]:
        if kind != "token":  # whose tallies come with tokenizing
            tally = partial(counting.tally_ngrams, kind)
            yield Stage(f"Tally {kind}s", "rows", planning.list_parts, tally, first, spent)
            first, spent = (), ()
        merge = partial(counting.list_merges, kind), partial(counting.merge_tallies, kind)
        yield Stage(f"Merge {kind}s", "groups", *merge, first, spent)
        count = counting.list_ranges, partial(counting.count_range, kind)
        yield Stage(f"Count {kind}s", "ranges", *count, spent=(f"{kind}-tallies",))
        first, spent = (partial(ranking.rank, kind),), (f"merged-{kind}-tallies", f"{kind}-counts")
    first += () if job.has_vocabulary else (ranking.write_vocabulary,)
    yield Stage("Encode", "rows", planning.list_parts, sharding.encode_part, first, spent)


def open_stage(job: Job, stage: Stage) -> list[float]:
    """Call it when every task of the stage before is done. Returns the sizes of this one's."""
    if (sizes := task_sizes(job, stage)) is None:
        sizes = _run_step(job, stage, None).sizes
    for folder in stage.spent:
        remove_tree(job.work / folder)
    return sizes or []


def run_task(job: Job, stage: Stage, task: int) -> None:
    mark = TaskId(stage.slug, task).mark
    if not (stage.is_done(job, task) if stage.is_done else job.has(mark)):
        _run_step(job, stage, task)


def finish(job: Job) -> None:
    _recovering(job, "Commit", lambda: committing.write_manifest(job))


def task_sizes(job: Job, stage: Stage) -> list[float] | None:
    """None until the stage has been opened."""
    mark = recovery.read_marker(job, TaskId(stage.slug, None))
    return mark.sizes if mark else None


def finished_tasks(job: Job, stage: Stage) -> list[int]:
    return recovery.finished_tasks(job, stage.slug)


@cache
def library_versions() -> dict[str, str]:
    return {name: _version_of(name) for name in ("gramshard", "spacy", "pyarrow")}


def _version_of(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:  # other tokenizers need no spaCy, and a checkout no install
        return "not installed"


def _run_step(job: Job, stage: Stage, task: int | None) -> Marker:
    def work() -> list[float] | None:
        if task is not None:
            return stage.run(job, task)
        for step in stage.first:
            step(job)
        return stage.list_tasks(job)

    return _recovering(job, stage.name, lambda: run_and_mark(job, TaskId(stage.slug, task), work))


def _recovering(job: Job, stage: str, work: Callable[[], T]) -> T:
    """Does `work`, after repeating the step that wrote any work file that it finds lost."""
    _check_versions(job)
    remade = set()
    while True:
        enter_stage(job, stage)
        try:
            return work()
        except WorkFileError as error:
            stages = {each.slug: each for each in stages_of(job)}
            writer = recovery.writer_of(job, error.name, list(stages))
            if writer is None or error.name in remade:
                raise recovery.unrecovered(job, error) from error
            remade.add(error.name)
        except pa.ArrowException as error:
            raise RetryableError(f"{stage} failed: {error}. Finished work is kept.") from error
        _run_step(job, stages[writer.stage], writer.task)


def _check_versions(job: Job) -> None:
    for name, installed in library_versions().items():
        if installed != job.versions[name]:
            raise RetryableError(
                f"A worker has {name} {installed}, and the build was started with "
                f"{job.versions[name]}. Install the same versions everywhere."
            )
