"""Limits on input, each far above real use. They are listed in docs/inputs.md."""

from gramshard.runtime.errors import GramshardError
from gramshard.storage.paths import AnyPath

MAX_ROW_CHARS = 32_000_000  # ten times War and Peace
MAX_LINE_BYTES = 4 * MAX_ROW_CHARS  # the most that such a row takes in UTF-8
MAX_COLUMNS = 20_000  # a spreadsheet has 16,384
MAX_JSON_DEPTH = 100
MAX_LABELS = 100_000
MAX_WORKBOOK_STRING_BYTES = 2_000_000_000


def check_width(file: AnyPath | str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise GramshardError(f"{file} has over {MAX_COLUMNS:,} columns, which is the limit.")


def row_too_long(file: AnyPath | str, start: str) -> GramshardError:
    """Return the error for an overlong row that begins with `start`."""
    return GramshardError(
        f"{file} has a row of over {MAX_ROW_CHARS:,} characters, which is the limit, or a quote "
        f"or bracket that is never closed. It begins: {start[:60]}"
    )
