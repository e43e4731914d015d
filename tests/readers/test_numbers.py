"""Targets and weights: the numbers that people save, and finding the column that holds them."""

import json

import numpy as np
import pyarrow as pa
import pytest
from helpers import topic_rows, write_csv
from hypothesis import given
from hypothesis import strategies as st

from gramshard.readers.detection import detect_layout
from gramshard.readers.layout import ExtraColumns
from gramshard.readers.rows import read_rows
from gramshard.readers.values.numbers import decimal_mark, parse_numbers
from gramshard.runtime.errors import GramshardError
from gramshard.schemas.settings import ReadSettings

TEXTS = [text for text, _ in topic_rows(40)]
SCORES = [round(n * 0.37 % 5, 2) for n in range(1, 41)]


def parsed(cells):
    """Each cell's number, or the reason for rejecting it."""
    values, checks = parse_numbers(pa.array(cells), decimal_mark(cells), "target")
    faults = [next((x for x in checks if not checks[x][at]), None) for at in range(len(cells))]
    return [fault or float(str(value)) for value, fault in zip(values, faults, strict=True)]


def targets_of(path, keep=(), **settings):
    layout = detect_layout(path, ReadSettings(**settings), extras=ExtraColumns(True, keep=keep))
    (rows,) = read_rows(layout)
    assert not rows.rejects and rows.texts[0].to_pylist() == TEXTS
    return [float(str(x)) for x in rows.batch["target"].to_numpy()]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["3", " -2.5 ", "+.5", "1e-3", "4.", "1.234"], [3, -2.5, 0.5, 0.001, 4, 1.234]),
        (["3,5", "1,234", "1.234", "1.234,5", "1 234,5"], [3.5, 1.234, 1234, 1234.5, 1234.5]),
        (["3.5", "1,234", "1,234,567", "1'234.5"], [3.5, 1234, 1234567, 1234.5]),
        (["(2.5)", "2.5-"], [-2.5, -2.5]),
        (["0,123", "1,5E-2"], [0.123, 0.015]),
        (["85%", "$12.50", "-$3", "7 €", "\u22122", "\uff13"], [0.85, 12.5, -3, 7, -2, 3]),
        (["1,234", "17"], ["target's comma may mark decimals or thousands", 17]),
        (["", " "], ["no target"] * 2),
        (["NaN", "inf", "-inf", "1e39"], ["target is not finite"] * 4),
        (["good", "4/5", "1_0", "1,2,3", "--1", "true", "-"], ["target is not a number"] * 7),
    ],
)
def test_numbers_are_read_as_people_write_them(cells, expected):
    assert parsed(cells) == expected


@given(st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1), st.data())
def test_a_float_survives_either_decimal_mark(numbers, data):
    mark = data.draw(st.sampled_from(".,"))
    cells = [repr(x).replace(".", mark) for x in [0.5, *numbers]]
    assert np.array_equal(np.float32(parsed(cells)[1:]), np.float32(numbers))


@given(st.lists(st.text("019.,' e+-%$n\u0663", max_size=8), min_size=1))
def test_any_cell_gives_a_finite_number_or_a_reason(cells):
    assert all(isinstance(x, str) or np.isfinite(x) for x in parsed(cells))


@pytest.mark.parametrize(
    "header",
    [
        ("id", "text", "score", "length"),
        ("", "Meinung", "Note", "kind"),
        ("n", "what was said", "how much", "label"),
        None,
    ],
)
@pytest.mark.parametrize(("delimiter", "mark"), [(",", "."), (",", ","), ("\t", ",")])
def test_the_target_is_found_without_flags(tmp_path, header, delimiter, mark):
    others = list(map(len, TEXTS)) if header and "length" in header else ["a", "b"] * 20
    scores = [str(x).replace(".", mark) for x in SCORES]
    rows = zip(range(40), TEXTS, scores, others, strict=True)
    assert targets_of(write_csv(tmp_path / "a.csv", rows, header, delimiter=delimiter)) == SCORES


def test_a_doubtful_target_is_asked_for_and_a_kept_column_is_no_candidate(tmp_path):
    rows = [{"text": x, "price": y, "age": len(x)} for x, y in zip(TEXTS, SCORES, strict=True)]
    (path := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with pytest.raises(
        GramshardError, match=r"could be the target\. Pass --label one of: price, age"
    ):
        targets_of(path)
    assert targets_of(path, label="price") == targets_of(path, keep=["age"]) == SCORES
    with pytest.raises(GramshardError, match="no column looks like the number"):
        targets_of(path, keep=["age", "price"])
    with pytest.raises(GramshardError, match="one --label column"):
        targets_of(path, label=["age", "price"])


def test_a_first_row_without_a_target_is_no_header(tmp_path):
    path = write_csv(tmp_path / "a.csv", [("fine", "N/A"), *zip(TEXTS, SCORES, strict=True)], None)
    (rows,) = read_rows(detect_layout(path, ReadSettings(), extras=ExtraColumns(True)))
    assert [(x.record, x.reason) for x in rows.rejects] == [(1, "target is not a number")]


def test_formats_without_columns_give_targets_too(tmp_path):
    lines = (f"__label__{y} {x}\n" for x, y in zip(TEXTS, SCORES, strict=True))
    (path := tmp_path / "a.txt").write_text("".join(lines))
    assert targets_of(path) == SCORES
    with pytest.raises(GramshardError, match="has no column for --keep-column"):
        targets_of(path, keep=["id"])
