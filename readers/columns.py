"""Choosing a table's text and label columns. Where there is doubt, the user is asked."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from gramshard.readers.labels import is_number, label_key
from gramshard.readers.layout import Request
from gramshard.readers.sample import (
    BODY_NAMES,
    KNOWN_LABEL_NAMES,
    KNOWN_TEXT_NAMES,
    LABEL_NAMES,
    TITLE_NAMES,
    Column,
    name_key,
)
from gramshard.schemas.errors import GramshardError
from gramshard.schemas.manifest import Columns

_LONGEST_PHRASE_LABEL = 25
_MOST_LISTED = 30


@dataclass(frozen=True)
class Table:
    file: str
    names: list[str] | None
    columns: list[Column]

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for at, name in enumerate(self.names or ()):
            positions[name_key(name)].append(at)
        return positions

    def named(self, *wanted: str) -> list[int]:
        return sorted(at for name in wanted for at in self._positions.get(name_key(name), ()))

    def position_of(self, choice: str, flag: str) -> int:
        width = len(self.columns)
        numbered = choice.isdecimal() and 1 <= int(choice) <= width
        found = [int(choice) - 1] if numbered else self.named(choice)
        if len(found) == 1:
            return found[0]
        cause = f'has {"several columns" if found else "no column"} "{choice}"'
        if self.names is None:
            raise GramshardError(
                f"{self.file} {cause}. It has no header: pass {flag} a position from 1 to {width}."
            )
        raise GramshardError(
            f"{self.file} {cause}. It has: {self.listed(list(range(width)))}. "
            f"Pass {flag} one of those, or a position from 1."
        )

    def listed(self, positions: list[int]) -> str:
        names = self.names or [""] * len(self.columns)
        shown = ", ".join(names[at][:40] or str(at + 1) for at in positions[:_MOST_LISTED])
        return shown + ", ..." * (len(positions) > _MOST_LISTED)

    def only(self, candidates: list[int], role: str) -> int:
        if len(candidates) == 1:
            return candidates[0]
        cause = "several columns could be" if candidates else "no column looks like"
        choices = self.listed(candidates or list(range(len(self.columns))))
        raise GramshardError(f"{self.file}: {cause} the {role}. Pass --{role} one of: {choices}.")


def text_and_label(labelled: bool) -> Columns:
    """For formats that have just those two."""
    return Columns(width=2, names=["text", "label"], text=[0], label=1 if labelled else None)


def choose_columns(table: Table, request: Request) -> Columns:
    """The user's choice, else the columns of a related file if they fit, else our own."""
    settings, like, labelled = request.settings, request.like, request.labelled
    text = [table.position_of(choice, "--text") for choice in settings.text]
    label = table.position_of(settings.label, "--label") if settings.label else None
    if label in text:
        raise GramshardError(f"{table.file}: --text and --label name the same column.")
    if not (text or table.names or request.answers is None):
        text = [at for at in _unnamed_texts(table, like, request.answers) if at != label]
    same_text, same_label = _columns_like(table, like) if like else ([], None)
    if not text and label not in same_text:
        text = same_text
    if label is None and labelled:
        label = same_label if same_label not in (None, *text) else _find_label(table, text)
    return Columns(
        width=len(table.columns),
        names=table.names,
        text=text or _find_text(table, label),
        label=label if labelled else None,  # to name it still kept it out of the text
    )


def _columns_like(table: Table, like: Columns) -> tuple[list[int], int | None]:
    if table.names and like.names:
        text = [table.named(like.names[at]) for at in like.text]
        label = [] if like.label is None else table.named(like.names[like.label])
        all_found = all(len(found) == 1 for found in text)
        return [found[0] for found in text] if all_found else [], label[0] if label else None
    if like.label is None:
        return [], None
    # With a header on one side or neither, positions serve if the values bear them out.
    if len(table.columns) == like.width and not table.named(*KNOWN_LABEL_NAMES, *KNOWN_TEXT_NAMES):
        longest_text = max(table.columns[at].mean_length for at in like.text)
        label_column = table.columns[like.label]
        labels_elsewhere = not label_column.could_be_label or label_column.is_prose
        if label_column.mean_length <= longest_text or not labels_elsewhere:
            return like.text, like.label
    return [], None


def _unnamed_texts(table: Table, like: Columns | None, answers: Collection[str]) -> list[int]:
    """With no header and no need of a label, only numbers, codes and labels are left out."""
    keys = set(map(label_key, answers))
    wordy = [
        at
        for at, column in enumerate(table.columns)
        if column.could_be_text and 2 * sum(column.values[key] for key in keys) <= len(column.cells)
    ]
    if not keys:  # with no label known, a column of a few repeated words is taken for one
        wordy = [at for at in wordy if not table.columns[at].could_be_label] or wordy
    if like and like.label is not None and like.width - len(table.columns) in (0, 1):
        lacks_label = len(table.columns) < like.width
        same = [at - (lacks_label and at > like.label) for at in like.text]
        if {*same} <= {*wordy} and (lacks_label or like.label not in wordy):
            return same
    return wordy


def _find_label(table: Table, text: list[int]) -> int:
    free = [at for at, column in enumerate(table.columns) if at not in text and column.cells]
    for names in LABEL_NAMES:
        if named := [at for at in table.named(*names) if at not in text]:
            return table.only(named, "label")
    free = [at for at in free if at not in table.named(*BODY_NAMES)]
    if len(free) == 1 and (text or table.named(*BODY_NAMES)):
        return free[0]
    candidates = [at for at in free if table.columns[at].could_be_label]
    if not candidates and len(free) == 2:  # too few rows for a label to repeat
        candidates = free
    return table.only([at for at in candidates if not _is_text(table, at)] or candidates, "label")


def _is_text(table: Table, at: int) -> bool:
    """For a column whose values repeat: whether it is text all the same."""
    column = table.columns[at]
    others = (other for other in table.columns if other is not column and other.could_be_text)
    if column.is_prose and (table.names is None or column.mean_length > _LONGEST_PHRASE_LABEL):
        return True
    return column.could_be_text and all(column.mean_length > 1.5 * o.mean_length for o in others)


def _find_text(table: Table, label: int | None) -> list[int]:
    titles, bodies, exact = (
        [at for at in table.named(*names) if at != label]
        for names in (TITLE_NAMES, BODY_NAMES, ("text",))
    )
    if bodies:
        # A `subject` may be a message's title, or a category that gives the label away.
        subjects = table.named("subject")
        titles = [at for at in titles if at not in subjects or table.columns[at].is_prose]
        return [*titles[:1], table.only(exact or bodies, "text")]
    free = [
        at
        for at, column in enumerate(table.columns)
        if at != label and column.cells and at not in table.named(*KNOWN_LABEL_NAMES)
    ]
    wordy = [at for at in free if table.columns[at].could_be_text]
    prose = [at for at in wordy if table.columns[at].is_prose]
    varied = [at for at in prose if not table.columns[at].could_be_label]
    # Under a header, a second text column may well give the label away, so none is joined unasked.
    if table.names is None and prose:
        return varied or prose
    codes = [at for at in free if not all(map(is_number, table.columns[at].cells))]
    return [table.only(prose or wordy or codes, "text")]
