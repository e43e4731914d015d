import csv
import io
import json

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gramshard.inference.writers.cells import (
    joined_lines,
    json_pieces,
    spreadsheet_cell,
    without_nan,
)
from gramshard.inference.writers.tables import WRITERS
from gramshard.readers.originals import ColumnKey, OriginalRows

MARKS = "a1,\"\\'=+-@é東 \t\r\n\v\x01\x1c\x7f\x85\xa0\u2028\u3000"
TEXT = st.text(MARKS, max_size=4)
VALUE = st.none() | st.booleans() | st.integers() | st.floats() | st.text(MARKS + "\ud83d")
ROWS = st.lists(st.tuples(st.none() | TEXT, st.none() | st.floats(), VALUE), min_size=1, max_size=5)
NAMES = ["=text", 'a "number"', "any\ud83d"]


def written(suffix, rows):
    texts, numbers, others = map(list, zip(*rows, strict=True))
    own = pa.array(["skipped", *texts], pa.string())[1:]
    first, *added = keys = list(map(ColumnKey, NAMES))
    gained = dict(zip(added, [pa.array(numbers, pa.float64()), others], strict=True))
    sink = io.BytesIO()
    WRITERS[suffix](sink, dict.fromkeys(keys), [(OriginalRows([own], {first: own}), gained)])
    return sink.getvalue()


@pytest.mark.parametrize(
    ("suffix", "encoding", "dialect"),
    [
        (".csv", "utf-8-sig", {"quoting": csv.QUOTE_NONNUMERIC}),
        (".tsv", "utf-8", {"delimiter": "\t"}),
    ],
)
@given(ROWS)
def test_delimited_files_are_what_the_csv_module_writes(suffix, encoding, dialect, rows):
    expected = io.StringIO(newline="")
    csv.writer(expected, **dialect).writerows(map(spreadsheet_cell, x) for x in [NAMES, *rows])
    assert written(suffix, rows) == expected.getvalue().encode(encoding, "backslashreplace")


@given(ROWS)
def test_json_lines_are_what_the_json_module_writes(rows):
    objects = (without_nan(dict(zip(NAMES, row, strict=True))) for row in rows)
    expected = "".join(f"{json.dumps(x, ensure_ascii=False)}\n" for x in objects)
    assert written(".jsonl", rows) == expected.encode("utf-8", "backslashreplace")


@given(st.lists(st.none() | st.lists(st.none() | TEXT, max_size=3), min_size=1, max_size=4))
def test_lists_of_strings_are_what_the_json_module_writes(lists):
    column = pa.array([["skipped"], *lists], pa.list_(pa.string()))[1:]
    expected = "".join(f"{json.dumps(x, ensure_ascii=False)}\n" for x in lists)
    assert bytes(joined_lines([*json_pieces(column), "\n"])) == expected.encode()
