"""Rows that could not be read, and how many of them mean that a file is being misread."""

from typing import NamedTuple

from gramshard.schemas.errors import GramshardError
from gramshard.schemas.paths import AnyPath

TOLERATED_ROWS = 5
EXAMPLES = 3


class Reject(NamedTuple):
    record: int  # counted from 1, as a spreadsheet numbers rows or an editor lines
    reason: str
    content: str

    def describe(self, file: AnyPath | str) -> str:
        return f"{file}, row {self.record} ({self.reason}): {self.content[:60]}"


def check_rejected(rejected: int, rows_read: int, examples: list[str], most: float) -> None:
    """`most` is a share of the rows or, above 1, a number of them. At 0, none is tolerated."""
    tolerated = most if most == 0 or most > 1 else max(TOLERATED_ROWS, most * rows_read)
    if rejected > tolerated:
        shown = "; ".join(examples[:EXAMPLES])
        raise GramshardError(
            f"{rejected:,} of {rows_read:,} rows are malformed. Mend them, check --delimiter, "
            f"--text and --label, or raise --max-rejected. The first: {shown}"
        )
