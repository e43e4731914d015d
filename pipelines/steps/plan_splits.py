"""With every input read: check the rows, and settle the parts, the labels and the splits."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gramshard.pipelines.engine.job import cached_for_stage
from gramshard.pipelines.engine.shuffle import PARTS_PER_TASK
from gramshard.pipelines.engine.stages import Step
from gramshard.pipelines.job import BuildJob
from gramshard.pipelines.planning.base_vocabulary import RULES_FILE
from gramshard.pipelines.steps.labels import Labels, resolve_labels
from gramshard.pipelines.steps.parts import RowTotals
from gramshard.pipelines.steps.read import ReadSummary, finished_reads
from gramshard.readers.rejects import EXAMPLES, NONE_APPLIES, check_rejected, count_malformed
from gramshard.runtime.errors import GramshardError
from gramshard.runtime.messages import counted
from gramshard.runtime.ragged import Array
from gramshard.schemas.manifest import InputFile
from gramshard.schemas.tokenizer_rules import TokenizerRules
from gramshard.storage.files import Struct
from gramshard.text.tokenizers.base import Tokenizer, load_tokenizer
from gramshard.text.tokenizers.spacy.rules import installed_rules

_PLAN_FILE = "plan.json"
_READS_FILE = "reads.json"

_VALID_SHARE = 0.05
_MOST_VALID_ROWS = 20_000  # enough to measure accuracy within about half a point
_FEWEST_ROWS_TO_SPLIT = 200


class Part(Struct):
    read: int
    number: int
    split: str
    rows: int
    record_shift: int  # from a record's number in its piece to that in its file


class SplitPlan(Struct):
    parts: list[Part]
    ranges: int  # n-grams are counted in this many tasks, each taking a range of hashes
    filled_inputs: list[int]  # the positions of those that the manifest lists
    tokenizer: str
    labels: Labels
    valid_fraction: float
    unsplit_labels: list[int]  # their rows stay in train, or it would have none of them

    @cached_property
    def file_numbers(self) -> Array:
        """By position in the inputs."""
        return np.searchsorted(self.filled_inputs, range(self.filled_inputs[-1] + 1)).astype(
            np.int32
        )

    @cached_property
    def is_of_train_file(self) -> Array:
        """By part."""
        return np.array([part.split == "train" for part in self.parts])

    @property
    def part_rows(self) -> list[float]:
        return [part.rows for part in self.parts]


class Reads(Struct):
    """What few steps need of the reading."""

    files: list[InputFile]
    rejected: dict[str, dict[str, int]]  # by split and reason
    with_rejects: list[tuple[int, int]]  # reads, and their record shifts


@dataclass
class _Totals:
    """Summaries are added one at a time, as there may be very many."""

    parts: list[Part] = field(default_factory=list)
    files: dict[int, InputFile] = field(default_factory=dict)
    class_names: list[str] = field(default_factory=list)
    with_rejects: list[tuple[int, int]] = field(default_factory=list)
    tallies: dict[str, RowTotals] = field(default_factory=lambda: defaultdict(RowTotals.empty))
    examples: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    _records_before: int = 0

    def add(self, read: int, summary: ReadSummary) -> None:
        if not summary.files:
            return
        if not summary.files.keys() <= self.files.keys():  # or it is a later piece of that file
            self._records_before = 0
        shift, split = self._records_before + 1 - summary.first_record, summary.split
        self._records_before += summary.records
        self.files |= summary.files
        self.class_names = self.class_names or summary.class_names
        self.parts += (
            Part(read=read, number=number, split=split, rows=rows, record_shift=shift)
            for number, rows in enumerate(summary.part_rows)
        )
        self.tallies[split].add(summary.tally)
        self.tallies[split].check_labels(summary.files[max(summary.files)].path)
        self.with_rejects += [(read, shift)] if summary.tally.rejected else []
        for file, reject in summary.examples[: EXAMPLES - len(self.examples[split])]:
            self.examples[split].append(
                reject._replace(record=reject.record + shift).describe(file)
            )


def _plan_splits(job: BuildJob) -> None:
    totals = _Totals()
    for read, summary in finished_reads(job):
        totals.add(read, summary)
    for split, tally in totals.tallies.items():
        _check_rows(job, split, tally, totals.examples[split])
    train, parts = totals.tallies["train"], totals.parts
    labels = resolve_labels(job, totals.class_names, totals.tallies)
    valid_fraction = _valid_fraction(job, train.rows, "valid" in totals.tallies)
    moved = valid_fraction + job.settings.test_fraction
    staying = {labels.ids[label] for label, top in train.highest_draws.items() if top >= moved}
    plan = SplitPlan(
        parts=parts,
        ranges=max(min(len(parts), 4), math.ceil(len(parts) / PARTS_PER_TASK)),
        filled_inputs=list(totals.files),
        tokenizer="characters" if train.has_unspaced else job.settings.tokenizer,
        labels=labels,
        valid_fraction=valid_fraction,
        unsplit_labels=sorted({labels.ids[label] for label in train.label_rows} - staying),
    )
    reads = Reads(
        files=list(totals.files.values()),
        rejected={split: tally.rejected for split, tally in totals.tallies.items()},
        with_rejects=totals.with_rejects,
    )
    if job.settings.uses_spacy and not job.has_vocabulary:  # or the build brought its rules
        job.save(RULES_FILE, installed_rules(plan.tokenizer))
    job.save(_READS_FILE, reads)
    job.save(_PLAN_FILE, plan)


@cached_for_stage
def load_plan(job: BuildJob) -> SplitPlan:
    return job.load(_PLAN_FILE, SplitPlan)


@cached_for_stage
def load_rules(job: BuildJob) -> TokenizerRules:
    return TokenizerRules.model_validate_json(job.load_bytes(RULES_FILE))


@cached_for_stage
def load_reads(job: BuildJob) -> Reads:
    return job.load(_READS_FILE, Reads)


@cached_for_stage  # with its cache of chunks from part to part
def job_tokenizer(job: BuildJob) -> Tokenizer:
    return load_tokenizer(job.settings.text_settings, load_rules(job))


def parts_and_ranges(job: BuildJob) -> tuple[int, int]:
    return len(load_plan(job).parts), load_plan(job).ranges


def list_ranges(job: BuildJob) -> list[float]:
    return [1] * load_plan(job).ranges


def list_parts(job: BuildJob) -> list[float]:
    return load_plan(job).part_rows


def _check_rows(job: BuildJob, split: str, tally: RowTotals, examples: list[str]) -> None:
    kept = tally.rows
    read = kept + tally.rejected.total()
    check_rejected(count_malformed(tally.rejected), read, examples, job.reading.max_rejected)
    if job.labels_are_detected and (rows := tally.rejected[NONE_APPLIES]):
        raise GramshardError(
            f"No label applies to {counted(rows, f'later {split} row')}, though the first rows "
            "have one each. Pass --labels several to keep them, or --labels one to reject them."
        )
    if not kept:
        dropped = f"Each is {' or '.join(tally.rejected)}." if read else "There is none."
        cause = examples[0] if examples else dropped
        raise GramshardError(f"No {split} row could be used. {cause}")


def _valid_fraction(job: BuildJob, train_rows: int, has_valid_files: bool) -> float:
    if job.settings.valid_fraction is not None:
        return job.settings.valid_fraction
    if train_rows < _FEWEST_ROWS_TO_SPLIT or has_valid_files:
        return 0.0
    left = 1 - job.settings.test_fraction
    return min(_VALID_SHARE, _MOST_VALID_ROWS / train_rows, left / 2)


PLAN_SPLITS = Step(_plan_splits, reads=["text"])
