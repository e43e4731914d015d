"""Choose a table's text and label columns, or raise an error that asks the user to choose."""

import re
import shlex
from collections.abc import Collection

from gramshard.readers.label_sets import detect_label_form
from gramshard.readers.labels import label_key
from gramshard.readers.layout import ReadRequest
from gramshard.readers.sniffing.extras import choose_extras, decimal_marks, find_target
from gramshard.readers.sniffing.sample import (
    BODY_NAMES,
    KNOWN_LABEL_NAMES,
    KNOWN_TEXT_NAMES,
    TITLE_NAMES,
    UNNAMED,
    label_rank,
    name_key,
)
from gramshard.readers.sniffing.table import SampleTable
from gramshard.runtime.errors import AmbiguousError, GramshardError, NoLabelError, require
from gramshard.schemas.manifest import Columns, LabelForm

_LONGEST_PHRASE_LABEL = 25
_HINTED = UNNAMED - 1  # the rank of a name that only ends in a word such as `label`
_VERDICTS = ("accept", "reject", "ignore")  # the values of Prodigy's `answer` column


def text_and_label(labelled: bool) -> Columns:
    """Return the columns of a format that has only a text and a label."""
    return Columns(width=2, names=["text", "label"], text=[0], label=1 if labelled else None)


def choose_columns(table: SampleTable, request: ReadRequest) -> Columns:
    """Return the columns that the user chose, or else a related file's, or else detected ones."""
    settings, like = request.settings, request.like
    text = [at for choice in settings.text for at in table.positions_of(choice, "--text")]
    chosen = (at for name in settings.label_columns for at in table.positions_of(name, "--label"))
    labels = list(dict.fromkeys(chosen))
    if {*labels} & {*text}:
        raise GramshardError(f"{table.file}: --text and --label name the same column.")
    weight, kept = choose_extras(table, request.extras)
    free = table.without({*kept.values(), *([] if weight is None else [weight])} - {*text})
    if not (text or table.names or request.known_labels is None):
        text = [at for at in _unnamed_texts(free, like, request.known_labels) if at not in labels]
    same_text, same_labels = _columns_like(table, like) if like else ([], [])
    if not text and not {*labels} & {*same_text}:
        text = same_text
    verdict = next((x for x in free.named("answer") if table.columns[x].holds(_VERDICTS)), None)
    constants: list[int] = []
    is_target = request.extras.target and request.labelled
    if not labels and request.labelled:
        if same_labels and not {*same_labels} & {*text, weight}:
            labels = same_labels
        elif is_target:
            labels, constants = find_target(free, text)
        else:
            labels, constants = _find_labels(free, text, verdict)
    require(not is_target or len(labels) == 1, "--task regression takes one --label column.")
    form = LabelForm(verdict=verdict if is_target else None)
    has_classes = request.labelled and not is_target
    return Columns(
        width=table.width,
        names=table.names,
        text=text or _find_text(free, [*labels, verdict]),  # an unread label is not text either
        label=labels[0] if request.labelled else None,
        label_form=_form_of(table, labels, verdict, like) if has_classes else form,
        weight=weight,
        kept=kept,
        decimal_marks=decimal_marks(table, labels[0] if is_target else None, weight, like),
        constants=constants,
    )


def _form_of(
    table: SampleTable, labels: list[int], verdict: int | None, like: Columns | None
) -> LabelForm:
    if len(labels) == 1:
        column = f"{table.file}: the column {table.name_of(labels[0])}"
        usual = like.label_form if like else LabelForm()
        form = detect_label_form(table.label_cells(labels[0]), column, usual)
        return form.model_copy(update={"verdict": verdict})
    named = [at for at in labels if table.columns[at].cells and not table.columns[at].has_flags]
    if named and any(table.columns[at].has_flags for at in labels):
        example = table.columns[named[0]].cells[0][:40]
        raise GramshardError(
            f"{table.file}: a repeated --label takes columns that all hold 0 and 1, or all hold "
            f'labels, and {table.name_of(named[0])} holds "{example}".'
        )
    return LabelForm(columns=labels, flags=0 if named else len(labels), verdict=verdict)


def _columns_like(table: SampleTable, like: Columns) -> tuple[list[int], list[int]]:
    """Return the text and label columns that correspond to those of a related file."""
    if table.names and like.names:
        names = like.names
        text, labels = ([table.named(names[at]) for at in x] for x in (like.text, like.labels))
        return (
            [found[0] for found in text] if all(len(found) == 1 for found in text) else [],
            [found[0] for found in labels] if all(labels) else [],
        )
    if like.label is None:
        return [], []
    # Unless both files have a header, match columns by position, provided that the values fit.
    if table.width == like.width and not table.named(*KNOWN_LABEL_NAMES, *KNOWN_TEXT_NAMES):
        longest_text = max(table.columns[at].mean_length for at in like.text)
        label_column = table.columns[like.label]
        labels_elsewhere = not label_column.could_be_label or label_column.is_prose
        if label_column.mean_length <= longest_text or not labels_elsewhere:
            return like.text, like.labels
    return [], []


def _unnamed_texts(
    table: SampleTable, like: Columns | None, known_labels: Collection[str]
) -> list[int]:
    """Return the text columns of a table that has no header and needs no label.

    Only the columns that hold numbers, ids or labels are left out.
    """
    keys = set(map(label_key, known_labels))
    wordy = []
    for at, column in enumerate(table.columns):
        if column.could_be_text and 2 * sum(column.values[x] for x in keys) <= len(column.cells):
            wordy.append(at)
    if not keys:  # with no known labels, assume that a column of a few repeated words is the label
        wordy = [at for at in wordy if not table.columns[at].could_be_label] or wordy
    if like and like.label is not None and like.width - table.width in (0, 1):
        lacks_label = table.width < like.width
        same = [at - (lacks_label and at > like.label) for at in like.text]
        if {*same} <= {*wordy} and (lacks_label or like.label not in wordy):
            return same
    return wordy


def _find_labels(
    table: SampleTable, text: list[int], verdict: int | None
) -> tuple[list[int], list[int]]:
    """Return the label columns, and those ruled out only because their first rows are constant."""
    ranks = [label_rank(name) for name in table.names or [""] * table.width]
    others = [at for at in range(table.width) if at not in text]
    if (best := min((ranks[at] for at in others), default=UNNAMED)) < _HINTED:
        return _only_label(table, [at for at in others if ranks[at] == best]), []
    free = [at for at in others if table.columns[at].cells and at not in table.named(*BODY_NAMES)]
    if len(free) == 1 and (text or table.named(*BODY_NAMES)):
        return free, []
    free = [at for at in free if at != verdict]
    candidates = [at for at in free if table.columns[at].could_be_label]
    hinted = [at for at in free if ranks[at] == _HINTED]
    if candidates:
        hinted = [at for at in hinted if at in candidates or _holds_lists(table, at)]
    if hinted:
        return _only_label(table, hinted), []
    if not candidates and len(free) == 2:  # too few rows for a label to repeat
        candidates = free
    candidates = [at for at in candidates if not _is_text(table, at)] or candidates
    varied = [at for at in candidates if len(table.columns[at].values) > 1] or candidates
    flags = [at for at in candidates if table.columns[at].has_flags]
    if len(varied) > 1 and {*varied} <= {*flags}:
        return flags, [at for at in candidates if at not in flags]
    return _only_label(table, varied), [at for at in candidates if at not in varied]


def _holds_lists(table: SampleTable, at: int) -> bool:
    return any(cell.startswith(("[", "{")) for cell in table.label_cells(at))


def _only_label(table: SampleTable, candidates: list[int]) -> list[int]:
    if len(candidates) == 1 and len(numbered := _numbered_alike(table, candidates[0])) > 1:
        raise AmbiguousError(
            f"{table.file}: several columns could hold labels. Pass --label "
            f"{shlex.quote(table.name_of(candidates[0]))} or, if a row has all of them, "
            f"{table.as_flags('--label', numbered)}.",
            label=candidates[0] + 1,
        )
    if len(candidates) == 1:
        return candidates
    if not candidates:
        raise NoLabelError(
            f"{table.file}: no column looks like the label. "
            f"Pass --label one of: {table.listed(range(table.width))}."
        )
    advice = f"Pass --label one of: {table.listed(candidates)}"
    if len(flags := [at for at in candidates if table.columns[at].has_flags]) > 1:
        advice += f"; or, if each 0/1 column is a label, {table.as_flags('--label', flags)}"
    raise AmbiguousError(
        f"{table.file}: several columns could be the label. {advice}.", label=candidates[0] + 1
    )


def _numbered_alike(table: SampleTable, first: int) -> list[int]:
    """Return columns such as `label1` and `label2` that share values with the column `first`.

    The later columns of such a series are mostly blank.
    """
    stems = [re.sub(r"[0-9]+$", "#", name_key(name)) for name in table.names or ()]
    values = table.columns[first].values
    alike = (at for at, stem in enumerate(stems) if stem == stems[first] and stem.endswith("#"))
    return [at for at in alike if table.columns[at].values.keys() & values.keys()]


def _is_text(table: SampleTable, at: int) -> bool:
    """Return whether a column is text even though its values repeat."""
    column = table.columns[at]
    others = (other for other in table.columns if other is not column and other.could_be_text)
    if all(cell.startswith('{"') for cell in column.cells):
        return False
    if column.is_prose and (table.names is None or column.mean_length > _LONGEST_PHRASE_LABEL):
        return True
    return column.could_be_text and all(column.mean_length > 1.5 * o.mean_length for o in others)


def _find_text(table: SampleTable, taken: Collection[int | None]) -> list[int]:
    titles, bodies, exact = (
        [at for at in table.named(*names) if at not in taken]
        for names in (TITLE_NAMES, BODY_NAMES, ("text",))
    )
    if bodies:
        # A `subject` may be a message's title, or a category that leaks the label.
        subjects = table.named("subject")
        titles = [at for at in titles if at not in subjects or table.columns[at].is_prose]
        return [*titles[:1], _only_text(table, exact or bodies)]
    excluded = {*taken, *table.named(*KNOWN_LABEL_NAMES, "id", "uuid")}
    free = [at for at in range(table.width) if at not in excluded and table.columns[at].has_content]
    wordy = [at for at in free if table.columns[at].could_be_text]
    prose = [at for at in wordy if table.columns[at].is_prose]
    prose = [at for at in prose if len(table.columns[at].values) > 1] or prose
    varied = [at for at in prose if not table.columns[at].could_be_label]
    # With a header, a second text column may leak the label, so only --text joins columns.
    if table.names is None and prose:
        return varied or prose
    return [_only_text(table, prose or wordy or free)]


def _only_text(table: SampleTable, candidates: list[int]) -> int:
    if len(candidates) == 1:
        return candidates[0]
    if not candidates:
        raise GramshardError(
            f"{table.file}: no column looks like the text. If one is, pass --text with its name: "
            f"{table.listed(range(table.width))}."
        )
    raise AmbiguousError(
        f"{table.file}: several columns could be the text. Pass --text for each one to use, as in "
        f"{table.as_flags('--text', candidates)}.",
        text=[at + 1 for at in candidates],
    )
