"""Rows that could not be read, and how many of them mean that a file is being misread."""

from typing import NamedTuple

from gramshard.schemas.errors import GramshardError

TOLERATED_ROWS = 5


class Reject(NamedTuple):
    record: int  # counted from 1, as a spreadsheet numbers its rows
    reason: str
    content: str

    def describe(self, file: str) -> str:
        return f"{file}, row {self.record} ({self.reason}): {self.content[:60]}"


def check_rejected(rejected: int, rows_read: int, example: str, share: float) -> None:
    if rejected > max(TOLERATED_ROWS, share * rows_read):
        raise GramshardError(
            f"{rejected:,} of {rows_read:,} rows are malformed, such as {example} ... "
            "Mend the file, check --delimiter, --text and --label, or raise --max-rejected."
        )
