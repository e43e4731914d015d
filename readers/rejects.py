"""Rows that could not be read, and how many of them mean that a file is being misread."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from gramshard.runtime.errors import GramshardError
from gramshard.storage.paths import AnyPath

TOLERATED_ROWS = 5
EXAMPLES = 3
SEVERAL_LABELS, NONE_APPLIES = "several labels", "no label applies"
NOT_ACCEPTED, TOO_SHORT = "not accepted by its annotator", "shorter than --min-chars"
_USUAL_REMEDY = "check --delimiter, --text and --label"


class Reject(NamedTuple):
    record: int  # counted from 1, as a spreadsheet numbers rows or an editor lines
    reason: str
    content: str

    def describe(self, file: AnyPath | str) -> str:
        start = re.sub(r"\s*\n\s*", " ", self.content[:200])[:60]
        return f"{file}, row {self.record} ({self.reason}): {start}"


def is_malformed(reason: str) -> bool:
    return reason not in (NOT_ACCEPTED, TOO_SHORT)


def count_malformed(by_reason: Mapping[str, int]) -> int:
    return sum(rows for reason, rows in by_reason.items() if is_malformed(reason))


def is_too_many(rejected: int, rows_read: int, most: float) -> bool:
    """`most` is a share of the rows or, above 1, a number of them. At 0, none is tolerated."""
    return rejected > (most if most == 0 or most > 1 else max(TOLERATED_ROWS, most * rows_read))


def check_rejected(rejected: int, rows_read: int, examples: list[str], most: float) -> None:
    if is_too_many(rejected, rows_read, most):
        shown = "; ".join(examples[:EXAMPLES])
        are_sets = f"({SEVERAL_LABELS})" in shown or f"({NONE_APPLIES})" in shown
        remedy = "build with --labels several" if are_sets else _USUAL_REMEDY
        raise GramshardError(
            f"{rejected:,} of {rows_read:,} rows are malformed. Mend them, {remedy}, "
            f"or raise --max-rejected. The first: {shown}"
        )
