"""The one step from a label's cell, in whatever form, to the set of labels that it stands for."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Collection, Container, Iterable, Sequence
from contextlib import suppress
from typing import Any

from gramshard.readers.labels import LABEL_JOINER, LABEL_PADDING, cell_text, is_number, label_key
from gramshard.runtime.errors import GramshardError
from gramshard.schemas.manifest import LabelForm

FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
ITEM_END = LABEL_JOINER  # in the cell of a typed list, which needs no quotes that way
DISPUTED = f"<{ITEM_END}annotations differ>"  # in place of several annotators' lists
_QUOTED = r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""
_BRACKETED = re.compile(r"\[.*\]|\(.*\)|\{.*\}|<.*>", re.DOTALL)
_BRACKETED_WORD = re.compile(r".[^\W\d][^,'\"<]*", re.DOTALL)  # `[POS]` need not be a list
_QUOTED_LIST = re.compile(rf"\[\s*\]|[\[({{](?:\s*{_QUOTED}\s*,?)++\s*[\])}}]")
_ITEM = re.compile(rf"{_QUOTED}|[^,\s][^,]*")
_ENTRY = re.compile(rf"({_QUOTED})\s*:\s*+(?!{{)({_QUOTED}|[^,}}]*)")
_NUMBERS = re.compile(r"[-+\d.\s,;|]+")
_BITS = re.compile(r"[01]{5,}")
_USUAL_MARKS = "|;#,/+&~、\uff0c\uff1b\n\t"
SEPARATORS = f"{_USUAL_MARKS} "  # those that are taken unasked
_MOST_COMPARED, _LONGEST_COMPARED = 5_000, 100


class UnreadableLabel(Exception):
    """Its message is the reason for which the row is rejected."""


def label_cell(value: Any) -> str:
    if isinstance(value, list):
        return f"[{''.join(cell_text(item) + ITEM_END for item in value)}]"
    return cell_text(value)


def labels_in(
    cell: str, form: LabelForm, separator: str | None, names: Sequence[str]
) -> list[str] | None:
    """None if the label is missing, and empty if none applies. `names` go by number or place."""
    if not (cell := cell.strip(LABEL_PADDING)):
        return None
    if cell == DISPUTED:
        raise UnreadableLabel("annotations differ")
    if form.bracketed and cell[0] == "{" and (entries := _ENTRY.findall(cell)):
        return _flagged(
            [_unquoted(name) for name, _ in entries], [_unquoted(x) for _, x in entries]
        )
    items = _items(cell, form.bracketed, form.flags > 0)
    if not items:
        return []
    if form.flags:
        if len(items) != form.flags:
            raise UnreadableLabel("wrong number of label flags")
        return _flagged(names, items)
    pieces = (x for item in items for x in (item.split(separator) if separator else [item]))
    labels: dict[str, str] = {}
    for label in filter(None, (_named(piece.strip(LABEL_PADDING), names) for piece in pieces)):
        labels.setdefault(label_key(label), label)
    return list(labels.values()) or None


def detect_label_form(cells: Sequence[str], column: str, like: LabelForm) -> LabelForm:
    """From a column's first cells, and from the form of a related file."""
    filled = [cell for raw in cells if (cell := raw.strip(LABEL_PADDING))]
    printed = [cell for cell in filled if ITEM_END not in cell and cell != "[]"]
    bracketed = 2 * sum(bool(_BRACKETED.fullmatch(cell)) for cell in printed) > len(printed) and (
        like.bracketed or not all(map(_BRACKETED_WORD.fullmatch, filled))
    )
    if bracketed and (entries := [x for cell in printed for x in _ENTRY.findall(cell)]):
        if 2 * sum(_is_fraction(label_key(_unquoted(x))) for _, x in entries) > len(entries):
            raise _scores_refused(column, printed[0][:60])
        return LabelForm(bracketed=True)
    lists = [items for cell in filled if (items := _items(cell, bracketed, True))]
    length, rows = Counter(map(len, lists)).most_common(1)[0] if lists else (0, 0)
    if length < 2 or rows < 0.9 * len(lists):
        return LabelForm(bracketed=bracketed)
    keys = [list(map(label_key, items)) for items in lists if len(items) == length]
    is_list = any(_BRACKETED.fullmatch(cell) for cell in filled)
    # Without brackets, `1,0` and `0,0` may be numbers with a decimal comma.
    if sum({*items} <= FLAGS.keys() for items in keys) >= 0.9 * rows and (
        is_list or length > 2 or any(FLAGS.get(items[1]) for items in keys)
    ):
        return LabelForm(bracketed=bracketed, flags=length)
    has_fractions = any(_is_fraction(key) for items in keys for key in items)
    if is_list and (has_fractions or sum(len({*items}) < length for items in keys) > rows / 4):
        raise _scores_refused(column, str(lists[0][:5]))
    return LabelForm(bracketed=bracketed)


def joining_marks(values: Collection[str]) -> list[str]:
    """Whatever stands, again and again, between two values that also stand alone."""
    keys = {key for key in map(label_key, values) if len(key) <= _LONGEST_COMPARED}
    marks: Counter[str] = Counter()
    for key in sorted(keys, key=lambda key: (len(key), key))[:_MOST_COMPARED]:
        edges = [] if is_number(key) else [gap.span() for gap in re.finditer(r"[\W_]+", key)]
        starts = [start for start, _ in edges if key[:start] in keys]
        ends = [end for _, end in edges if key[end:] in keys]
        marks.update(key[start:end] for start in starts for end in ends if start < end)
    return [mark for mark, count in marks.most_common(3) if count >= 3]


def find_separator(values: Collection[str], marks: Iterable[str] = SEPARATORS) -> str | None:
    """The mark that joins labels in these distinct values, if one does.

    In a list, a label that follows another also comes first or alone, and the other way round.
    In `LOC:other`, `Food, fresh` or `very good`, each piece keeps its place.
    """
    for mark in (mark for mark in marks if any(mark in value for value in values)):
        lists = [[key for x in value.split(mark) if (key := label_key(x))] for value in values]
        lists = list(filter(None, lists))
        joined = [pieces for pieces in lists if len(pieces) > 1]
        if not joined or sum(len({*pieces}) < len(pieces) for pieces in joined) > len(joined) / 20:
            continue
        if mark == "," and all(pieces[1:] in (["0"], ["5"]) for pieces in joined):
            continue  # ratings in halves, with a decimal comma
        firsts, lasts = ({pieces[end] for pieces in lists} for end in (0, -1))
        later = [piece in firsts for pieces in joined for piece in pieces[1:]]
        earlier = [piece in lasts for pieces in joined for piece in pieces[:-1]]
        if min(sum(later), sum(earlier)) > (0.5 if mark in _USUAL_MARKS else 0.75) * len(later):
            return mark
    return None


def refuse_joined(source: str, spellings: Iterable[str], known: Container[str]) -> None:
    """Held-out rows may join labels that the training rows list. `known` are those labels' keys."""
    for spelling in (x for x in spellings if label_key(x) not in known):
        for mark in (mark for mark in _USUAL_MARKS if mark in spelling):
            if all(label_key(piece) in known for piece in spelling.split(mark)):
                raise GramshardError(
                    f'{source} joins labels, as in "{spelling[:60]}". '
                    f"Pass --label-separator {shlex.quote(mark)}."
                )


def _is_fraction(key: str) -> bool:
    return is_number(key) and "." in key


def _scores_refused(column: str, example: str) -> GramshardError:
    return GramshardError(
        f"{column} holds scores or votes for each row, as in {example}, and not its labels. "
        "Settle each row's labels first, or pass another --label."
    )


def _items(cell: str, bracketed: bool, may_be_flags: bool) -> list[str]:
    if ITEM_END in cell and cell[0] == "[":
        return cell[1:].split(ITEM_END)[:-1]
    if "__label__" in cell:
        return [piece.strip(" ,;|") for piece in cell.split("__label__")]
    if may_be_flags and _BITS.fullmatch(cell):
        return list(cell)
    cell = cell[1:] if cell.startswith('c("') else cell  # as R prints a vector
    is_list = cell[0] in "[({<" and (_BRACKETED if bracketed else _QUOTED_LIST).fullmatch(cell)
    inside = cell[1:-1] if is_list else cell
    if is_list and cell[0] == "<":
        return inside.split("><")
    if (is_list or may_be_flags) and _NUMBERS.fullmatch(inside):
        return [x.removesuffix(".") for x in re.findall(r"[^\s,;|]+", inside)]  # NumPy's `1.`
    if is_list and "," not in inside and inside.lower().split()[:1] in (["true"], ["false"]):
        return inside.split()  # as NumPy prints booleans
    return list(map(_unquoted, _ITEM.findall(inside))) if is_list else [cell]


def _unquoted(item: str) -> str:
    if not re.fullmatch(_QUOTED, item):
        return item.strip()
    with suppress(ValueError):  # JSON's escapes, which are Python's too but for a quote
        return str(json.loads(item))
    return re.sub(r"\\(.)", r"\1", item[1:-1])


def _flagged(names: Sequence[str], flags: Sequence[str]) -> list[str] | None:
    keys = list(map(label_key, flags))
    if not {*keys}.isdisjoint(("", "-1", "null", "none", "nan")):
        return None
    if not {*keys} <= FLAGS.keys():
        raise UnreadableLabel("a label's flag is not 0 or 1")
    return [name for name, key in zip(names, keys, strict=True) if FLAGS[key]]


def _named(label: str, names: Sequence[str]) -> str:
    """Hugging Face gives -1 to a row that has no label."""
    if names and label.isdecimal() and len(label) < 10 and int(label) < len(names):
        return names[int(label)]
    return "" if names and label == "-1" else label
