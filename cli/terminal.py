"""Terminal output. Escape codes and markup in users' text are printed literally."""

import io
import json
import logging
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gramshard.runtime.messages import printable

_MAX_TABLE_ROWS = 30
_PIPE_WIDTH = 10_000  # a pipe has no width to wrap at
_logger = logging.getLogger(__name__)


def open_standard_streams() -> None:
    """Replace any closed standard stream with the null device.

    A closed stdin then reads as empty, and a closed stderr drops messages. A closed stdout is
    opened read-only, so that writing a result fails instead of losing it silently.
    """
    for name, mode, access in (
        ("stdin", "r", os.O_RDONLY),
        ("stdout", "w", os.O_RDONLY),
        ("stderr", "w", os.O_WRONLY),
    ):
        if getattr(sys, name) is None:
            os.set_inheritable(descriptor := os.open(os.devnull, access), True)
            setattr(sys, name, os.fdopen(descriptor, mode))
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")


def discard_unwritable_stdout() -> bool:
    """Return whether stdout is unwritable. If so, drop its buffer, so later flushes succeed."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return True
    return False


def say(text: str = "") -> None:
    """Print a result on stdout."""
    print(printable(text))


def say_json(value: object) -> None:
    print(json.dumps(value))


def say_table(header: Sequence[str], rows: Sequence[Sequence[str]], is_text: bool = False) -> None:
    """Print a table. Columns after the first are right-aligned, unless `is_text` is set."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for at, title in enumerate(header):
        side: Literal["left", "right"] = "right" if at and not is_text else "left"
        table.add_column(Text(printable(title)), justify=side, overflow="fold")
    for row in rows[:_MAX_TABLE_ROWS]:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH).print(table)
    if len(rows) > _MAX_TABLE_ROWS:
        say(f"and {len(rows) - _MAX_TABLE_ROWS:,} more (--json lists them all)")


def note(text: str, style: str = "") -> None:
    """Log a message for the user, which `logging_to_stderr` prints."""
    _logger.info(text, extra={"style": style})


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        style = getattr(record, "style", "yellow" if record.levelno > logging.INFO else "dim")
        sys.stdout.flush()
        Console(stderr=True, soft_wrap=True).print(Text(printable(record.getMessage()), style))


@contextmanager
def logging_to_stderr(verbose: bool) -> Iterator[None]:
    """Print the command's own messages and the library's warnings; if `verbose`, its whole log."""
    library = logging.getLogger("gramshard")
    _logger.setLevel(logging.INFO)
    library.setLevel(logging.INFO if verbose else logging.WARNING)
    library.handlers, library.propagate = [_StderrHandler()], False
    try:
        yield
    finally:
        library.setLevel(logging.NOTSET)
        library.handlers, library.propagate = [], True


def suggest(*words: object) -> None:
    """Print the command that the user is likely to run next."""
    note(f"Next: {shlex.join(['gramshard', *map(str, words)])}", "bold")
