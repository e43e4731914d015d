"""Once all inputs are read: checks the rows, and determines the parts, labels and splits."""

import math
from collections import defaultdict
from functools import cached_property

import numpy as np

from gramshard.pipelines.engine.job import cached_for_stage
from gramshard.pipelines.engine.shuffle import PARTS_PER_TASK
from gramshard.pipelines.engine.stages import Step
from gramshard.pipelines.job import BuildJob
from gramshard.pipelines.planning.base_vocabulary import RULES_FILE
from gramshard.pipelines.steps.extra_columns import ExtraPlan, plan_extras
from gramshard.pipelines.steps.labels import Labels, resolve_labels
from gramshard.pipelines.steps.parts import RowTotals
from gramshard.pipelines.steps.read import READ_SUMMARIES, ReadSummary, finished_reads
from gramshard.readers.rejects import EXAMPLES, NONE_APPLIES, check_rejected, count_malformed
from gramshard.runtime.errors import GramshardError
from gramshard.runtime.messages import counted
from gramshard.runtime.ragged import Array, offsets_of
from gramshard.schemas.manifest import MOST_FOLDED_ROWS, InputFile
from gramshard.storage.files import Struct
from gramshard.text.tokenizers.spacy.rules import installed_rules

_PLAN_FILE = "plan.json"
_READS_FILE = "reads.json"

_VALID_SHARE = 0.05
_MOST_VALID_ROWS = 20_000  # enough to measure accuracy within about half a point
_FEWEST_ROWS_TO_SPLIT = 200
MOST_HELD_OUT_COPIES = 50  # of one text, in an automatic validation split

# A row's place is its part in the high 32 bits and its position in that part in the low 32, so
# places sort in input order.
POSITION = 0xFFFFFFFF


class Part(Struct):
    """Where one part came from. `split` is that of its files, before any rows are held out."""

    read: int
    number: int
    split: str
    rows: int
    record_shift: int  # added to a record's number in its piece to give its number in the file


class SplitPlan(Struct):
    """What later stages need in order to give each row its split and its label ids."""

    parts: list[Part]
    ranges: int  # n-grams are counted in this many tasks, each taking a range of hashes
    nonempty_inputs: list[int]  # the positions of the non-empty inputs, which the manifest lists
    tokenizer: str
    labels: Labels
    extras: ExtraPlan
    valid_fraction: float
    train_rows: int  # in the training files
    unsplit_labels: list[int]  # their rows all stay in train, which would otherwise lack them
    anchor_hashes: list[float]  # of one text for each label, whose near-duplicates stay in train

    @cached_property
    def first_rows(self) -> Array:
        """The number of each part's first row among all rows, followed by their total."""
        return offsets_of(np.array([part.rows for part in self.parts]))

    @property
    def has_folds(self) -> bool:
        return self.train_rows <= MOST_FOLDED_ROWS

    def row_numbers(self, places: Array) -> Array:
        return np.asarray(self.first_rows[places >> 32] + (places & POSITION))

    @cached_property
    def file_numbers(self) -> Array:
        """Each input's number among the files that the manifest lists."""
        positions = range(self.nonempty_inputs[-1] + 1)
        return np.searchsorted(self.nonempty_inputs, positions).astype(np.int32)

    @cached_property
    def is_of_train_file(self) -> Array:
        """For each part, whether it came from training files."""
        return np.array([part.split == "train" for part in self.parts])


class Reads(Struct):
    """The results of reading that only a few steps need, kept apart from the plan."""

    files: list[InputFile]
    rejected: dict[str, dict[str, int]]  # by split and reason
    with_rejects: list[tuple[int, int, int]]  # each such read, its record shift and its rejects
    rewrote_text: bool  # whether the transform did


class _Totals:
    """Accumulates the read summaries one at a time, as there may be very many."""

    def __init__(self) -> None:
        self.parts: list[Part] = []
        self.files: dict[int, InputFile] = {}
        self.class_names: list[str] = []
        self.with_rejects: list[tuple[int, int, int]] = []
        self.by_split: dict[str, RowTotals] = defaultdict(RowTotals)
        self.examples: dict[str, list[str]] = defaultdict(list)
        self._records_before = 0

    def add(self, read: int, summary: ReadSummary) -> None:
        if not summary.files:
            return
        if not summary.files.keys() <= self.files.keys():  # a new file, not a later piece
            self._records_before = 0
        shift, split = self._records_before + 1 - summary.first_record, summary.split
        self._records_before += summary.records
        self.files |= summary.files
        self.class_names = self.class_names or summary.class_names
        self.parts += (
            Part(read=read, number=number, split=split, rows=rows, record_shift=shift)
            for number, rows in enumerate(summary.part_rows)
        )
        self.by_split[split].add(summary.counts)
        self.by_split[split].check_labels(summary.files[max(summary.files)].path)
        if summary.counts.rejected:
            self.with_rejects.append((read, shift, summary.counts.rejected.total()))
        for file, reject in summary.examples[: EXAMPLES - len(self.examples[split])]:
            shifted = reject._replace(record=reject.record + shift)
            self.examples[split].append(shifted.describe(file))


def _plan_splits(job: BuildJob) -> None:
    totals = _Totals()
    for read, summary in finished_reads(job):
        totals.add(read, summary)
    for split, counts in totals.by_split.items():
        _check_rows(job, split, counts, totals.examples[split])
    train, parts = totals.by_split["train"], totals.parts
    labels = resolve_labels(job, totals.class_names, totals.by_split)
    valid_fraction = _valid_fraction(job, train.rows, "valid" in totals.by_split)
    moved = valid_fraction + job.settings.test_fraction
    highest = [(labels.ids[x], top) for x, top in train.highest_hashes.items() if x in labels.ids]
    staying = {label for label, top in highest if top >= moved}
    plan = SplitPlan(
        parts=parts,
        ranges=max(min(len(parts), 4), math.ceil(len(parts) / PARTS_PER_TASK)),
        nonempty_inputs=list(totals.files),
        tokenizer="characters" if train.has_unspaced else job.settings.tokenizer,
        labels=labels,
        extras=plan_extras(job, {split: x.extras for split, x in totals.by_split.items()}),
        valid_fraction=valid_fraction,
        train_rows=train.rows,
        anchor_hashes=sorted({top for top in train.highest_hashes.values() if top >= moved}),
        unsplit_labels=sorted({label for label, _ in highest} - staying),
    )
    reads = Reads(
        files=list(totals.files.values()),
        rejected={split: counts.rejected for split, counts in totals.by_split.items()},
        with_rejects=totals.with_rejects,
        rewrote_text=any(counts.rewrote_text for counts in totals.by_split.values()),
    )
    if job.settings.uses_spacy and not job.has_vocabulary:  # otherwise the rules exist already
        job.save(RULES_FILE, installed_rules(plan.tokenizer))
    job.save(_READS_FILE, reads)
    job.save(_PLAN_FILE, plan)


@cached_for_stage
def load_plan(job: BuildJob) -> SplitPlan:
    return job.load(_PLAN_FILE, SplitPlan)


@cached_for_stage
def load_reads(job: BuildJob) -> Reads:
    return job.load(_READS_FILE, Reads)


def shuffle_shape(job: BuildJob) -> tuple[int, int]:
    """Return the shape of a shuffle from parts to hash ranges."""
    return len(load_plan(job).parts), load_plan(job).ranges


def return_shape(job: BuildJob) -> tuple[int, int]:
    """Return the shape of a shuffle from hash ranges back to parts."""
    return shuffle_shape(job)[::-1]


def part_numbers(job: BuildJob) -> range:
    return range(len(load_plan(job).parts))


def range_numbers(job: BuildJob) -> range:
    return range(load_plan(job).ranges)


def list_ranges(job: BuildJob) -> list[float]:
    """Return the task sizes of a stage that has one task for each hash range."""
    return [1] * load_plan(job).ranges


def list_parts(job: BuildJob) -> list[float]:
    """Return the task sizes of a stage that has one task for each part."""
    return [part.rows for part in load_plan(job).parts]


def _check_rows(job: BuildJob, split: str, counts: RowTotals, examples: list[str]) -> None:
    """Raise an error if too many of a split's rows were rejected, or none was kept."""
    read = counts.rows + counts.rejected.total()
    check_rejected(count_malformed(counts.rejected), read, examples, job.reading.max_rejected)
    if job.labels_are_detected and (rows := counts.rejected[NONE_APPLIES]):
        raise GramshardError(
            f"No label applies to {counted(rows, f'later {split} row')}, though the first rows "
            "have one each. Pass --labels several to keep them, or --labels one to reject them."
        )
    if not counts.rows:
        dropped = f"Each is {' or '.join(counts.rejected)}." if read else "There are no rows."
        cause = examples[0] if examples else dropped
        raise GramshardError(f"No {split} row could be used. {cause}")


def _valid_fraction(job: BuildJob, train_rows: int, has_valid_files: bool) -> float:
    """Return the fraction of the training rows to hold out for validation."""
    if job.settings.valid_fraction is not None:
        return job.settings.valid_fraction
    if train_rows < _FEWEST_ROWS_TO_SPLIT or has_valid_files:
        return 0.0
    left = 1 - job.settings.test_fraction
    return min(_VALID_SHARE, _MOST_VALID_ROWS / train_rows, left / 2)


PLAN_SPLITS = Step(_plan_splits, reads=READ_SUMMARIES.folders)
