"""A table's header and first rows, and the columns that a flag's value selects in it."""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from gramshard.readers.label_sets import label_cell
from gramshard.readers.labels import cell_text
from gramshard.readers.sniffing.sample import ColumnSample, columns_of, name_key
from gramshard.runtime.errors import GramshardError

_MAX_LISTED = 30


@dataclass(frozen=True)
class SampleTable:
    """A table's header, if it has one, and its first rows."""

    file: str
    names: list[str] | None
    rows: Sequence[Sequence[Any]]  # only the first rows
    width: int
    whole: "SampleTable | None" = None  # the table before `without`, whose names messages use

    @cached_property
    def columns(self) -> list[ColumnSample]:
        return columns_of([list(map(cell_text, row)) for row in self.rows], self.width)

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for at, name in enumerate(self.names or ()):
            positions[name_key(name)].append(at)
        return positions

    def named(self, *wanted: str) -> list[int]:
        """Return the positions of the columns that have any of these names."""
        return sorted(at for name in wanted for at in self._positions.get(name_key(name), ()))

    def name_of(self, at: int) -> str:
        """Return the column's name for use in a flag, or its position if the name is unusable."""
        if self.whole:
            return self.whole.name_of(at)
        name = self.names[at] if self.names else ""
        return name if len(name) <= 40 and self.named(name) == [at] and name else str(at + 1)

    def label_cells(self, at: int) -> list[str]:
        return [label_cell(row[at]) for row in self.rows if len(row) == self.width]

    def positions_of(self, choice: str, flag: str) -> list[int]:
        """Return the positions that a flag's value selects: a name, a number or a range."""
        numbered = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", choice)
        if numbered and 1 <= int(numbered[1]) <= int(numbered[2] or numbered[1]) <= self.width:
            return list(range(int(numbered[1]) - 1, int(numbered[2] or numbered[1])))
        if len(found := self.named(choice)) == 1:
            return found
        cause = f'has {"several columns" if found else "no column"} "{choice}"'
        if self.names is None:
            raise GramshardError(
                f"{self.file} {cause}. It has no header: pass {flag} a position from 1 to "
                f"{self.width}."
            )
        raise GramshardError(
            f"{self.file} {cause}. It has: {self.listed(range(self.width))}. "
            f"Pass {flag} one of those, or a position from 1."
        )

    def listed(self, positions: Sequence[int]) -> str:
        shown = ", ".join(map(self.name_of, positions[:_MAX_LISTED]))
        return f"{shown}, ..." if len(positions) > _MAX_LISTED else shown

    def as_flags(self, flag: str, positions: list[int]) -> str:
        """Return the command-line flags that select these columns."""
        if len(positions) > 4 and positions == list(range(positions[0], positions[-1] + 1)):
            return f"{flag} {positions[0] + 1}-{positions[-1] + 1}"
        names = map(self.name_of, positions[:_MAX_LISTED])
        return " ".join(f"{flag} {shlex.quote(name)}" for name in names)

    def without(self, hidden: Collection[int]) -> "SampleTable":
        """Return the table with these columns blank and nameless, so that none is detected."""

        def blanked(row: Sequence[Any]) -> list[Any]:
            return ["" if at in hidden else cell for at, cell in enumerate(row)]

        if not hidden:
            return self
        names = self.names and blanked(self.names)
        return replace(self, names=names, rows=list(map(blanked, self.rows)), whole=self)
