"""Read targets and weights from numbers as people save them: `3.5`, `3,5`, `1,200.50` or `85%`."""

import math
import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from gramshard.readers.labels import LABEL_PADDING
from gramshard.runtime.ragged import Array

_PLAIN = re.compile(r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf)", re.I | re.ASCII)
_WRITTEN = re.compile(r"([-+]?)[$€£¥]? ?([-+]?[\d.,' ]*?\d[.,]?)(e[-+]?\d+)? ?([%$€£¥]?)", re.I)
_DIGITS = {  # by decimal mark; thousands may be set off by the other mark, a space or an apostrophe
    mark: re.compile(rf"[-+]?(?:\d*|[1-9]\d{{0,2}}(?:[{other}' ]\d{{3}})+)(?:[{mark}]\d*)?")
    for mark, other in (".,", ",.")
}
_LONGEST = 100
_SPELLINGS = {0x2212: "-", 0x2019: "'", 0x66B: "."}  # a minus sign, an apostrophe, an Arabic point


def parse_numbers(cells: pa.StringArray, mark: str, what: str) -> tuple[Array, dict[str, Array]]:
    """Return the cells as float32, and for each reject reason a mask of the rows that pass.

    `mark` is the column's decimal mark, or "" if that is unknown. `what` names the column's role.
    """
    distinct = cells.dictionary_encode()
    read = [_number(cell, mark, what) for cell in distinct.dictionary.to_pylist()]
    faults, places = np.array([fault for _, fault in read]), distinct.indices.to_numpy()
    with np.errstate(over="ignore"):
        values = np.array([value for value, _ in read], np.float32)[places] + 0  # no negative zero
    checks = {str(fault): (faults != fault)[places] for fault in np.unique(faults) if fault}
    return values, checks | {f"{what} is not finite": np.isfinite(values)}


def is_numeric(cell: str) -> bool:
    """Return whether the cell is a finite number under some decimal mark."""
    return any(map(math.isfinite, _readings(cell).values()))


def decimal_mark(cells: Iterable[str]) -> str:
    """Return the decimal mark that these cells show, or "" if they show neither or both."""
    marks = {mark for found in map(_readings, cells) if len(found) == 1 for mark in found}
    return marks.pop() if len(marks) == 1 else ""


def _number(cell: str, mark: str, what: str) -> tuple[float, str]:
    """Return the cell's number, and the reason to reject its row or else ""."""
    if mark != "," and _PLAIN.fullmatch(cell):
        return float(cell), ""
    if not (found := _readings(cell)):
        return 0, f"{what} is not a number" if cell.strip(LABEL_PADDING) else f"no {what}"
    if len(found) > 1 and not mark and "," in cell:
        return 0, f"{what}'s comma may mark decimals or thousands"
    return found.get(mark, next(iter(found.values()))), ""


def _readings(cell: str) -> dict[str, float]:
    """Return the cell's value under each decimal mark that fits it. `1,234` has two values."""
    text = unicodedata.normalize("NFKC", cell.strip(LABEL_PADDING)).translate(_SPELLINGS)
    if negative := re.fullmatch(r"\((.*)\)|(.*)-", text):  # as accountants write it
        text = f"-{negative[1] or negative[2]}"
    if len(text) > _LONGEST or not (written := _WRITTEN.fullmatch(text.removeprefix("__label__"))):
        return {}
    sign, digits, exponent, unit = written.groups("")
    scale, number = 100 if unit == "%" else 1, sign + digits
    return {
        mark: float(re.sub(rf"[^-\d{mark}]", "", number).replace(",", ".") + exponent) / scale
        for mark, pattern in _DIGITS.items()
        if pattern.fullmatch(number)
    }
