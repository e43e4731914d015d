"""Rejected rows, and the limit above which they suggest that a file is being misread."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from gramshard.runtime.errors import GramshardError
from gramshard.storage.paths import AnyPath

TOLERATED_ROWS = 5
EXAMPLES = 3
MULTI_LABEL, NONE_APPLIES = "several labels", "no label applies"
NOT_ACCEPTED, TOO_SHORT = "not accepted by its annotator", "shorter than --min-chars"
TRANSFORMED_AWAY = "dropped by the transform"
_USUAL_REMEDY = "check --delimiter, --text and --label"


class Reject(NamedTuple):
    """A row that was left out, with the reason and its original text."""

    record: int  # counted from 1, as a spreadsheet numbers rows or an editor lines
    reason: str
    content: str

    def describe(self, file: AnyPath | str) -> str:
        start = re.sub(r"\s*\n\s*", " ", self.content[:200])[:60]
        return f"{file}, row {self.record} ({self.reason}): {start}"


def is_malformed(reason: str) -> bool:
    """Return whether rows rejected for this reason count towards --max-rejected."""
    return reason not in (NOT_ACCEPTED, TOO_SHORT, TRANSFORMED_AWAY)


def count_malformed(by_reason: Mapping[str, int]) -> int:
    return sum(rows for reason, rows in by_reason.items() if is_malformed(reason))


def is_too_many(rejected: int, rows_read: int, limit: float) -> bool:
    """Return whether the rejected rows exceed `limit`.

    The limit is a fraction of the rows or, if it is above 1, a number of rows. A fraction always
    allows `TOLERATED_ROWS`, except that 0 allows none.
    """
    return rejected > (limit if limit == 0 or limit > 1 else max(TOLERATED_ROWS, limit * rows_read))


def check_rejected(rejected: int, rows_read: int, examples: list[str], limit: float) -> None:
    """Raise an error that shows the first examples if too many rows are malformed."""
    if is_too_many(rejected, rows_read, limit):
        shown = "; ".join(examples[:EXAMPLES])
        is_multi_label = f"({MULTI_LABEL})" in shown or f"({NONE_APPLIES})" in shown
        remedy = "build with --labels several" if is_multi_label else _USUAL_REMEDY
        raise GramshardError(
            f"{rejected:,} of {rows_read:,} rows are malformed. Fix them, {remedy}, "
            f"or raise --max-rejected. The first: {shown}"
        )
