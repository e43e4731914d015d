"""Writing to a terminal. Users' text stays text: no escape code or markup in it takes effect."""

import json
import re
import shlex
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

# Control characters, line separators, and the marks that reorder text.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_WIDE_ENOUGH = 10_000  # a pipe has no width to wrap at


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def say(text: str = "") -> None:
    """A result, on stdout."""
    print(printable(text))


def say_json(value: object) -> None:
    print(json.dumps(value))


def say_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """The first column is set left, and the others right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for at, title in enumerate(header):
        table.add_column(Text(printable(title)), justify="right" if at else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else _WIDE_ENOUGH).print(table)


def note(text: str, style: str = "") -> None:
    """A message, on stderr."""
    sys.stdout.flush()
    Console(stderr=True, soft_wrap=True).print(Text(printable(text), style))


def suggest(*words: object) -> None:
    note(f"Next: {shlex.join(['gramshard', *map(str, words)])}", "bold")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"
