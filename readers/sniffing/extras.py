"""Choose the columns that hold a table's regression target, its weights and its kept values."""

import re

from gramshard.readers.layout import ExtraColumns
from gramshard.readers.sniffing.sample import label_rank, name_key
from gramshard.readers.sniffing.table import SampleTable
from gramshard.readers.values.numbers import decimal_mark
from gramshard.runtime.errors import AmbiguousError, GramshardError, NoLabelError
from gramshard.schemas.manifest import Columns

_TARGET_WORDS = {"label", "target", "score", "rating", "stars", "grade", "quality", "similarity"}
_ID_NAME = re.compile(r"|.*\b(id|idx|index|uuid)|unnamed: \d+")  # pandas' index has no name
_FEWEST_COUNTED_ROWS = 5


def choose_extras(table: SampleTable, extras: ExtraColumns) -> tuple[int | None, dict[str, int]]:
    """Return the position of the weights, and the position of each kept column by its name."""
    if first := extras.first:
        found = {x: _follow(table, extras, first, at) for x, at in first.kept.items()}
        weight = None if first.weight is None else _follow(table, extras, first, first.weight)
        return weight, {name: at for name, at in found.items() if at is not None}
    weights = [] if extras.weight is None else table.positions_of(extras.weight, "--weight")
    if len(weights) > 1:
        raise GramshardError(f"{table.file}: --weight takes one column, not {extras.weight}.")
    kept = {
        choice if table.named(choice) == [at] else table.name_of(at): at
        for choice in extras.keep
        for at in table.positions_of(choice, "--keep-column")
    }
    return next(iter(weights), None), kept


def find_target(table: SampleTable, text: list[int]) -> tuple[list[int], list[int]]:
    """Return the target's column, and those ruled out only as their first rows are constant."""
    keys = list(map(name_key, table.names or ["?"] * table.width))
    numeric = [at for at, x in enumerate(table.columns) if x.has_numbers and at not in text]
    named = [at for at in numeric if label_rank(keys[at]) == 0 or keys[at] == "target"]
    named = named or [at for at in numeric if re.split("[ .-]", keys[at])[-1] in _TARGET_WORDS]
    others = [at for at in numeric if not _ID_NAME.fullmatch(keys[at]) or label_rank(keys[at]) == 1]
    others = [at for at in others if not _counts_rows(table.columns[at].cells)] or others
    found = named or [at for at in others if len(table.columns[at].values) > 1] or others
    if not found:
        raise NoLabelError(
            f"{table.file}: no column looks like the number that --task regression predicts. "
            f"Pass --label one of: {table.listed(range(table.width))}."
        )
    if len(found) > 1:
        cause = f"{table.file}: several columns could be the target."
        advice = f"Pass --label one of: {table.listed(found)}."
        raise AmbiguousError(f"{cause} {advice}", label=found[0] + 1)
    return found, [] if named else [at for at in others if at not in found]


def decimal_marks(
    table: SampleTable, target: int | None, weight: int | None, like: Columns | None
) -> dict[int, str]:
    """Return each column's decimal mark, if its first numbers or a related file's show one."""
    marks, related = {}, (like.label, like.weight) if like else (None, None)
    for at, other in zip((target, weight), related, strict=True):
        if at is not None:
            cells = table.columns[at].cells
            usual = like.decimal_marks.get(other, "") if like and other is not None else ""
            # Without a comma in it, a file may be a typed one, where 1.234 is never a thousand.
            marks[at] = decimal_mark(cells) or (usual if any("," in x for x in cells) else "")
    return {at: mark for at, mark in marks.items() if mark}


def _follow(table: SampleTable, extras: ExtraColumns, first: Columns, at: int) -> int | None:
    """Return the position of the first file's column `at`, or None if the table may lack it."""
    name = first.names[at] if first.names and table.names else None
    if name is not None and len(found := table.named(name)) == 1:
        return found[0]
    if table.width == first.width and (name is None or name_key(name) not in extras.name_keys):
        return at
    if extras.required:
        flag = "--weight" if at == first.weight else "--keep-column"
        raise GramshardError(
            f"{table.file} lacks {first.describe(at)}, which {flag} takes from the first file. "
            f"Every training file needs it, and this one has: {table.listed(range(table.width))}."
        )
    return None


def _counts_rows(cells: list[str]) -> bool:
    """Return whether the cells are consecutive integers, as row numbers are."""
    if len(cells) < _FEWEST_COUNTED_ROWS or not all(x.isdecimal() for x in cells):
        return False
    return list(map(int, cells)) == list(range(int(cells[0]), int(cells[0]) + len(cells)))
