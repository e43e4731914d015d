"""Where a file keeps its rows and its columns, and what it is told when that is in doubt."""

import json

import pytest
from helpers import json_lines, read_file, topic_rows, write_csv
from hypothesis import given
from hypothesis import strategies as st

from gramshard.runtime.errors import GramshardError

ROWS = [(f"{text} {n}", label) for n, (text, label) in enumerate(topic_rows(12))]
OBJECTS = [{"text": text, "label": label} for text, label in ROWS]
COLUMNS = {name: [row[name] for row in OBJECTS] for name in ("text", "label")}
DOCUMENTS = {
    "under a key": {"version": 2, "description": "mine", "names": ["a", "b"], "data": OBJECTS},
    "deeper": {"meta": {"by": "us"}, "result": {"count": 12, "items": OBJECTS}},
    "under one key": {"all": {"examples": OBJECTS, "patterns": [], "synonyms": []}},
    "arrays": ROWS,
    "arrays under a header": [["label", "text"], *(row[::-1] for row in ROWS)],
    "arrays under a key": {"train": ROWS},
    "pandas' default": {name: dict(enumerate(x)) for name, x in COLUMNS.items()},
    "with a string index": {n: {f"r{at}": v for at, v in enumerate(x)} for n, x in COLUMNS.items()},
    "lists by column": COLUMNS,
    "by index": dict(enumerate(OBJECTS)),
    "by id": {f"doc-{at}": row for at, row in enumerate(OBJECTS)},
    "split": {"columns": ["text", "label"], "index": list(range(12)), "data": ROWS},
    "table": {"schema": {"fields": [{"name": "text"}, {"name": "label"}]}, "data": OBJECTS},
}


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("name", DOCUMENTS)
def test_rows_are_found_in_a_json_document(cli, model, tmp_path, monkeypatch, name, indent):
    monkeypatch.setattr("gramshard.readers.formats.json_values._READ_CHARS", 7)
    (path := tmp_path / "a.json").write_text(json.dumps(DOCUMENTS[name], indent=indent))
    assert read_file(path) == (ROWS, [])
    assert cli("predict", model, "--file", path, "-o", tmp_path / "out.jsonl").status == 0
    saved = json_lines((tmp_path / "out.jsonl").read_text())
    assert all({*row} < {*written.values()} for row, written in zip(ROWS, saved, strict=True))


def test_a_gap_in_a_column_rejects_its_row_and_a_comment_is_named(tmp_path):
    columns = {name: dict(enumerate(values)) for name, values in COLUMNS.items()}
    del columns["label"][0]
    (path := tmp_path / "a.json").write_text(json.dumps(columns))
    rows, (reject,) = read_file(path)
    assert (rows, reject.reason) == (ROWS[1:], "no label")
    path.write_text(f"// exported\n{json.dumps(columns)}")
    with pytest.raises(GramshardError, match="broken JSON: // exported"):
        read_file(path)


def test_a_line_for_each_array(tmp_path):
    (path := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, [*ROWS, ["alone"]])))
    rows, (reject,) = read_file(path)
    assert (rows, reject.record, reject.reason) == (ROWS, 13, "wrong number of fields")


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=3, max_size=9),
    st.integers(1, 9),
)
def test_no_number_is_cut_where_a_read_ends(tmp_path_factory, numbers, size):
    path = tmp_path_factory.mktemp("numbers") / "a.json"
    path.write_text(json.dumps({"text": ["a b"] * len(numbers), "label": numbers}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gramshard.readers.formats.json_values._READ_CHARS", size)
        assert [float(label) for _, label in read_file(path)[0]] == numbers


def test_of_several_keys_one_is_named(tmp_path):
    (path := tmp_path / "a.json").write_text(json.dumps({"train": ROWS, "val": ROWS[:3]}))
    with pytest.raises(GramshardError, match="Pass --rows one of: train, val"):
        read_file(path)
    with pytest.raises(GramshardError, match='no rows are under "test"'):
        read_file(path, rows="test")
    assert read_file(path, rows="Val", label=2) == (ROWS[:3], [])


def test_rows_under_a_key_may_be_longer_together_than_any_row(tmp_path, monkeypatch):
    for module in ("formats.json_values", "files.streams"):
        monkeypatch.setattr(f"gramshard.readers.{module}.MAX_ROW_CHARS", 400)
    monkeypatch.setattr("gramshard.readers.formats.json_values._READ_CHARS", 50)
    (path := tmp_path / "a.json").write_text(json.dumps({"data": OBJECTS}))
    assert read_file(path) == (ROWS, [])
    path.write_text(json.dumps({"data": OBJECTS})[:-30])
    with pytest.raises(GramshardError, match="bracket that is never closed"):
        read_file(path)
    with pytest.raises(GramshardError, match="cut off"):
        read_file(path, rows="data")


@pytest.mark.parametrize(
    ("line", "header", "chosen"),
    [
        ("{1} {0}", "", {}),
        ("{1}  {0}", "label text\n", {}),
        ("{0} {1}", "", {"label": 2}),
        ("{0} {1}", "text label\n", {}),
        ('"{0}" {1} 7', "text label id\n", {}),
    ],
)
def test_a_space_splits_a_line_once_unless_it_is_a_table(tmp_path, line, header, chosen):
    (path := tmp_path / "a.txt").write_text(header + "\n".join(line.format(*row) for row in ROWS))
    assert read_file(path, delimiter=" ", **chosen) == (ROWS, [])


def test_lines_that_begin_with_labels_are_told_the_flag(tmp_path):
    lines = (f"LOC:{label} Where, if at all, is {text} ?" for text, label in topic_rows(40))
    (path := tmp_path / "a.txt").write_text(
        "\n".join(f"{x} {n}" for n, x in enumerate(lines)).replace(",", "")
    )
    with pytest.raises(GramshardError, match=r"LOC:food, LOC:sport, LOC:tech.*--delimiter ' '"):
        read_file(path)


@pytest.mark.parametrize("mark", [",", ";", "\t"])
def test_a_mark_may_end_a_fasttext_label(tmp_path, mark):
    rows = [
        (f"{text}{', so' * (n % 3)}{'; so' * (n % 2)}", label)
        for n, (text, label) in enumerate(ROWS)
    ]
    rows = [(text, f"the {label}" if mark == "\t" else label) for text, label in rows]
    (path := tmp_path / "a.txt").write_text("\n".join(f"__label__{y}{mark}{x}" for x, y in rows))
    assert read_file(path) == (rows, [])


@pytest.mark.parametrize("quote", ["'", "|", "^"])
def test_another_quote_mark(tmp_path, quote):
    rows = [(f'"{text}, a {quote}\nso', label) for text, label in ROWS]
    assert read_file(write_csv(tmp_path / "a.csv", rows, quotechar=quote), quote=quote) == (
        rows,
        [],
    )


def test_no_quote_mark(tmp_path):
    (path := tmp_path / "a.csv").write_text('text;label\n"a b";x\n"c d";y\n')
    assert read_file(path, quote="none")[0] == [('"a b"', "x"), ('"c d"', "y")]


def with_columns(path, rows, **others):
    cells = [
        (label, text, *(make(n) for make in others.values()))
        for n, (text, label) in enumerate(rows)
    ]
    return write_csv(path, cells, ("v1", "v2", *others))


def test_constant_and_nearly_empty_columns_are_no_candidates(tmp_path):
    rows = topic_rows(1_500)[::2] + topic_rows(1_500)[1::2]
    spare = {
        "kind": lambda _: "NONE",
        "prompt": lambda _: "read this and say",
        "note": lambda n: "a stray end" * (n == 3),
    }
    assert read_file(with_columns(tmp_path / "a.csv", rows, **spare)) == (rows, [])


def test_a_column_that_is_constant_only_at_first_may_be_the_label(tmp_path):
    file = with_columns(tmp_path / "a.csv", topic_rows(3_300), region=lambda n: "ns"[n % 2])
    with pytest.raises(GramshardError, match="--label one of: region, v1"):
        read_file(file)


def test_a_name_that_ends_like_a_labels_breaks_a_tie(tmp_path):
    cells = [(n % 3, label, 0.5, text) for n, (text, label) in enumerate(ROWS)]
    names = ("retweet_count", "airline_sentiment", "airline_sentiment_confidence", "text")
    assert read_file(write_csv(tmp_path / "a.csv", cells, names)) == (ROWS, [])


@pytest.mark.parametrize(
    "date", ["2020-01-{:02}", "{}/01/2020 9:30 PM", "Jan {}, 2020", "Mon, {} March 2020"]
)
def test_a_table_of_figures_has_no_text(tmp_path, date):
    cells = [(f"t-{n}", date.format(n + 1), "ab"[n % 2], f"${n}.50", "USD") for n in range(28)]
    file = write_csv(tmp_path / "a.csv", cells, ("id", "date", "label", "amount", "currency"))
    with pytest.raises(GramshardError, match="no column looks like the text"):
        read_file(file)


def test_one_refusal_gives_every_flag_and_they_work(tmp_path):
    cells = [
        (f"é {text}", f"so {text}", label, "ns"[n % 2]) for n, (text, label) in enumerate(ROWS)
    ]
    path = write_csv(tmp_path / "a.csv", cells, ("premise", "the claim", "gold", "region"))
    path.write_bytes(path.read_text().encode("cp1252"))
    advice = (
        r"--encoding cp1252\. Also, .*--label one of: gold, region\. "
        r"Also, .*--text premise --text 'the claim'\.$"
    )
    with pytest.raises(GramshardError, match=advice):
        read_file(path, header=True)
    chosen = {"encoding": "cp1252", "label": "gold", "text": ["premise", "the claim"]}
    assert len(read_file(path, **chosen)[0]) == 12


@pytest.mark.parametrize(("limit", "advice"), [(3, "Raise --limit"), (99, "Add rows of another")])
def test_a_limit_is_blamed_only_if_it_was_reached(cli, tmp_path, limit, advice):
    file = write_csv(tmp_path / "a.csv", ROWS[:4])
    assert advice in cli("build", file, "-o", tmp_path / "out", "--limit", limit).err
