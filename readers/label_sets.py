"""Parse a label cell, in any of its forms, into the labels that it holds."""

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
ITEM_END = LABEL_JOINER  # ends each item in the cell of a typed list, so items need no quotes
DISPUTED = f"<{ITEM_END}annotations differ>"  # replaces annotators' lists that disagree
_QUOTED = r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""
_BRACKETED = re.compile(r"\[.*\]|\(.*\)|\{.*\}|<.*>", re.DOTALL)
_BRACKETED_WORD = re.compile(r".[^\W\d][^,'\"<]*", re.DOTALL)  # `[POS]` need not be a list
_QUOTED_LIST = re.compile(rf"\[\s*\]|[\[({{](?:\s*{_QUOTED}\s*,?)++\s*[\])}}]")
_ITEM = re.compile(rf"{_QUOTED}|[^,\s][^,]*")
_ENTRY = re.compile(rf"({_QUOTED})\s*:\s*+(?!{{)({_QUOTED}|[^,}}]*)")
_NUMBERS = re.compile(r"[-+\d.\s,;|]+")
_BITS = re.compile(r"[01]{5,}")
_USUAL_SEPARATORS = "|;#,/+&~、\uff0c\uff1b\n\t"
SEPARATORS = f"{_USUAL_SEPARATORS} "  # these are detected without --label-separator
_MAX_COMPARED, _MAX_COMPARED_CHARS = 5_000, 100


class UnreadableLabel(Exception):
    """A label cell cannot be parsed. The message is the reason for rejecting its row."""


def label_cell(value: Any) -> str:
    """Return a typed label value as text, keeping the items of a list separate."""
    if isinstance(value, list):
        return f"[{''.join(cell_text(item) + ITEM_END for item in value)}]"
    return cell_text(value)


def labels_in(
    cell: str, form: LabelForm, separator: str | None, names: Sequence[str]
) -> list[str] | None:
    """Return the cell's labels: None if they are missing, or an empty list if none applies.

    `names` gives the name for each label number, or for each position in a vector of flags.
    """
    if not (cell := cell.strip(LABEL_PADDING)):
        return None
    if cell == DISPUTED:
        raise UnreadableLabel("annotations differ")
    if form.bracketed and cell[0] == "{" and (entries := _ENTRY.findall(cell)):
        flags = [_unquoted(flag) for _, flag in entries]
        return _flagged([_unquoted(name) for name, _ in entries], flags)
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
    """Detect how labels are written, from a column's first cells and a related file's form."""
    filled = [cell for raw in cells if (cell := raw.strip(LABEL_PADDING))]
    printed = [cell for cell in filled if ITEM_END not in cell and cell != "[]"]
    is_mostly_bracketed = 2 * sum(bool(_BRACKETED.fullmatch(x)) for x in printed) > len(printed)
    may_be_lists = like.bracketed or not all(map(_BRACKETED_WORD.fullmatch, filled))
    bracketed = is_mostly_bracketed and may_be_lists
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
    are_flags = sum({*items} <= FLAGS.keys() for items in keys) >= 0.9 * rows
    # Without brackets, `1,0` and `0,0` may be numbers with a decimal comma.
    if are_flags and (is_list or length > 2 or any(FLAGS.get(items[1]) for items in keys)):
        return LabelForm(bracketed=bracketed, flags=length)
    has_fractions = any(_is_fraction(key) for items in keys for key in items)
    if is_list and (has_fractions or sum(len({*items}) < length for items in keys) > rows / 4):
        raise _scores_refused(column, str(lists[0][:5]))
    return LabelForm(bracketed=bracketed)


def candidate_separators(values: Collection[str]) -> list[str]:
    """Return up to three strings that repeatedly join two values which also appear alone."""
    keys = {key for key in map(label_key, values) if len(key) <= _MAX_COMPARED_CHARS}
    separators: Counter[str] = Counter()
    for key in sorted(keys, key=lambda key: (len(key), key))[:_MAX_COMPARED]:
        edges = [] if is_number(key) else [gap.span() for gap in re.finditer(r"[\W_]+", key)]
        starts = [start for start, _ in edges if key[:start] in keys]
        ends = [end for _, end in edges if key[end:] in keys]
        separators.update(key[start:end] for start in starts for end in ends if start < end)
    return [separator for separator, count in separators.most_common(3) if count >= 3]


def find_separator(values: Collection[str], separators: Iterable[str] = SEPARATORS) -> str | None:
    """Return the separator that joins labels in these distinct values, or None.

    In a list, a label that follows another also appears first or alone, and vice versa. In single
    labels such as `LOC:other`, `Food, fresh` or `very good`, each piece keeps its position.
    """
    for separator in (x for x in separators if any(x in value for value in values)):
        lists = [[key for x in value.split(separator) if (key := label_key(x))] for value in values]
        lists = list(filter(None, lists))
        joined = [pieces for pieces in lists if len(pieces) > 1]
        if not joined or sum(len({*pieces}) < len(pieces) for pieces in joined) > len(joined) / 20:
            continue
        if separator == "," and all(pieces[1:] in (["0"], ["5"]) for pieces in joined):
            continue  # these are ratings such as `3,5`, with a decimal comma
        firsts, lasts = ({pieces[end] for pieces in lists} for end in (0, -1))
        later = [piece in firsts for pieces in joined for piece in pieces[1:]]
        earlier = [piece in lasts for pieces in joined for piece in pieces[:-1]]
        threshold = 0.5 if separator in _USUAL_SEPARATORS else 0.75
        if min(sum(later), sum(earlier)) > threshold * len(later):
            return separator
    return None


def check_not_joined(source: str, spellings: Iterable[str], known: Container[str]) -> None:
    """Raise an error if a held-out label is several training labels joined by a separator.

    `known` holds the keys of the training labels.
    """
    for spelling in (x for x in spellings if label_key(x) not in known):
        for separator in (x for x in _USUAL_SEPARATORS if x in spelling):
            if all(label_key(piece) in known for piece in spelling.split(separator)):
                raise GramshardError(
                    f'{source} joins labels, as in "{spelling[:60]}". '
                    f"Pass --label-separator {shlex.quote(separator)}."
                )


def _is_fraction(key: str) -> bool:
    return is_number(key) and "." in key


def _scores_refused(column: str, example: str) -> GramshardError:
    return GramshardError(
        f"{column} holds scores or votes for each row, as in {example}, and not its labels. "
        "Reduce them to labels first, or pass another --label."
    )


def _items(cell: str, bracketed: bool, may_be_flags: bool) -> list[str]:
    """Split a cell that holds a typed or printed list into its items. Any other is one item."""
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
    with suppress(ValueError):  # Python's escapes are JSON's, except for an escaped single quote
        return str(json.loads(item))
    return re.sub(r"\\(.)", r"\1", item[1:-1])


def _flagged(names: Sequence[str], flags: Sequence[str]) -> list[str] | None:
    """Return the names whose flag is set, or None if any flag is missing."""
    keys = list(map(label_key, flags))
    if not {*keys}.isdisjoint(("", "-1", "null", "none", "nan")):
        return None
    if not {*keys} <= FLAGS.keys():
        raise UnreadableLabel("a label's flag is not 0 or 1")
    return [name for name, key in zip(names, keys, strict=True) if FLAGS[key]]


def _named(label: str, names: Sequence[str]) -> str:
    """Return the name of a numbered label, or "" for -1, Hugging Face's missing label."""
    if names and label.isdecimal() and len(label) < 10 and int(label) < len(names):
        return names[int(label)]
    return "" if names and label == "-1" else label
