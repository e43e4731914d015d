"""`predict -o` writes the format that the name says, with every field and type intact."""

import csv
import gc
import gzip
import json
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from helpers import json_lines, topic_rows, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet
from writers import WRITERS, write, write_workbook

from gramshard.trainer import load_model, train

OBJECTS = [
    {"text": "=soup", "tags": ["a", "b"], "n": 1, "meta": {"ok": True}, "mixed": 1},
    *[{"text": "goal", "n": -2, "mixed": "1"}] * 1_500,
    {"text": "chip", "n": 2.5, "late": None, "later": "é"},
]
TABLE = pa.table(
    {
        "text": ["=soup", "goal"],
        "id": pa.array([2**60 + 1, None]),
        "tags": [["a", "b"], []],
        "price": [Decimal("1.10"), None],
        "day": [date(2020, 1, 2), None],
        "image": [b"\xff\x00", None],
        "score": [-1e-9, float("nan")],
        "meta": pa.array([{"at": 1}, None], pa.struct([("at", pa.timestamp("ns"))])),
    }
)


@pytest.fixture
def answer(cli, model, tmp_path):
    def run(source, name, *flags):
        done = cli("predict", model, "--file", source, "-o", tmp_path / name, *flags)
        assert done.status == 0, done.err
        return read_back(tmp_path / name)

    return run


def read_back(path):
    if path.suffix == ".parquet":
        return parquet.read_table(path)
    data = path.read_bytes()
    text = (gzip.decompress(data) if path.suffix == ".gz" else data).decode("utf-8-sig")
    if ".jsonl" in path.suffixes:
        return [json.loads(line) for line in text.split("\n")[:-1]]
    return list(
        csv.DictReader(text.splitlines(True), delimiter="\t" if ".tsv" in path.name else ",")
    )


def without_answers(rows):
    return [
        {k: x for k, x in row.items() if k not in ("predicted_label", "probability")}
        for row in rows
    ]


def write_objects(path, objects):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in objects))
    return path


@pytest.mark.parametrize("output", ["out.CSV", "out.tsv", "out.jsonl.gz", "out.parquet"])
@pytest.mark.parametrize("name", WRITERS)
def test_any_format_to_any(cli, answer, model, tmp_path, name, output):
    source = write(tmp_path, name, rows := topic_rows(6))
    found = answer(source, output)
    found = found.to_pylist() if output.endswith("parquet") else found
    expected = load_model(model).predict(text for text, _ in rows)
    assert [row["predicted_label"] for row in found] == [x.label for x in expected]
    assert [float(row["probability"]) for row in found] == pytest.approx(
        [x.probability for x in expected], abs=1e-6
    )
    assert (
        "earlier predictions"
        in cli("predict", model, "--file", source, "-o", tmp_path / output).err
    )


def test_json_keeps_lists_types_and_late_keys(answer, tmp_path, monkeypatch):
    monkeypatch.setattr("gramshard.readers.originals.BATCH_CHARS", 10_000)
    source = write_objects(tmp_path / "a.jsonl", OBJECTS)
    assert without_answers(answer(source, "out.jsonl")) == OBJECTS

    first, *_, last = without_answers(answer(source, "out.parquet").to_pylist())
    assert first == OBJECTS[0] | {"mixed": "1", "late": None, "later": None}
    assert (last["n"], last["later"]) == (2.5, "é")
    assert read_back(tmp_path / "out.parquet")["mixed"][1].as_py() == '"1"'

    first, second, *_, last = answer(source, "out.csv")
    assert (first["text"], first["tags"], first["meta"]) == ("'=soup", '["a", "b"]', '{"ok": true}')
    assert (second["n"], last["later"]) == ("-2", "é")


def test_parquet_keeps_its_types(answer, tmp_path):
    parquet.write_table(TABLE, source := tmp_path / "a.parquet")
    found = answer(source, "out.parquet").select(TABLE.schema.names)
    assert found.drop_columns("score") == parquet.read_table(source).drop_columns("score")
    first, second = without_answers(answer(source, "out.jsonl"))
    assert first == {
        **{"text": "=soup", "id": 2**60 + 1, "tags": ["a", "b"], "price": "1.10"},
        **{"day": "2020-01-02", "image": "/wA=", "score": -1e-9},
        "meta": {"at": "1970-01-01 00:00:00.000000001"},
    }
    assert second == dict.fromkeys(second) | {"text": "goal", "tags": []}
    first, _ = answer(source, "out.tsv")
    assert (first["text"], first["score"], first["image"]) == ("'=soup", "-1e-09", "/wA=")


def test_a_workbook_keeps_its_numbers_and_dates(answer, tmp_path):
    rows = [["text", "n", "at"], ["soup", 3, datetime(2020, 1, 2)], ["goal", None, None]]
    found = answer(write_workbook(tmp_path / "a.xlsx", Rows=rows), "out.parquet").to_pylist()
    assert without_answers(found) == [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]


def test_files_of_other_columns_and_types_share_one_output(answer, tmp_path):
    write_csv(tmp_path / "in-1.csv", [("soup", "007", "0.5")], ("text", "id", "probability"))
    write_objects(tmp_path / "in-2.jsonl", [{"id": 7, "text": "goal"}])
    first, second = answer(tmp_path / "in-*", "out.parquet").to_pylist()
    assert (first["id"], first["probability"], second["id"]) == ('"007"', "0.5", "7")
    assert first["probability.1"] > 0.5 and second["probability"] is None


def test_odd_json_rows_stay_one_line_each(answer, tmp_path):
    (tmp_path / "a.json").write_text(
        '[{\n "text": "soup\n salt",\n "x": 1.10\n}, "goal", {}, oops, 7]'
    )
    found = without_answers(answer(tmp_path / "a.json", "out.jsonl"))
    assert found == [
        {"text": "soup\n salt", "x": 1.1},
        {"text": "goal"},
        {},
        {"text": "oops"},
        {"text": "7"},
    ]
    assert '"x": 1.10' in (tmp_path / "out.jsonl").read_text()


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.sampled_from([0, -7, 2**40, 2**70])
    | st.floats(-9, 9)
    | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)


def comparable(value):
    """Parquet gives every key of a struct to each row, and one type to all numbers."""
    if isinstance(value, dict):
        return {key: comparable(x) for key, x in value.items() if x is not None}
    if isinstance(value, list):
        return list(map(comparable, value))
    return (isinstance(value, bool), value)


@settings(max_examples=150)
@given(st.lists(VALUES, min_size=1, max_size=3), st.sampled_from([1, 9]))
def test_any_json_values_reach_parquet(cli, model, tmp_path_factory, values, batch_rows):
    folder = tmp_path_factory.mktemp("values")
    source = write_objects(folder / "a.jsonl", [{"text": "soup", "x": x} for x in values])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gramshard.readers.sniffing.sample.SAMPLE_ROWS", batch_rows)
        done = cli("predict", model, "--file", source, "--text=text", "-o", folder / "out.parquet")
    assert done.status == 0, done.err
    column = parquet.read_table(folder / "out.parquet")["x"]
    found = [x and json.loads(x) if column.type == pa.json_() else x for x in column.to_pylist()]
    assert comparable(found) == comparable(values)


def test_several_labels_are_a_list_where_the_format_has_lists(cli, datasets, tmp_path):
    train(datasets["several"].root, tmp_path / "m")
    source = write_csv(tmp_path / "a.csv", [["soup salt"]], ["text"])
    for name in ("out.jsonl", "out.csv"):
        cli("predict", tmp_path / "m", "--file", source, "-o", tmp_path / name, "--threshold=0")
    (row,) = json_lines((tmp_path / "out.jsonl").read_text())
    assert sorted(row["predicted_labels"]) == ["food", "short", "sport", "tech"]
    assert read_back(tmp_path / "out.csv")[0]["predicted_labels"] == "; ".join(
        row["predicted_labels"]
    )


@pytest.mark.parametrize("threshold", [None, 0.2, 1])
def test_saved_label_sets_are_those_that_predict_returns(cli, datasets, tmp_path, threshold):
    train(datasets["several"].root, model := tmp_path / "m")
    texts = [text for text, _ in topic_rows(200, seed=3)]
    source = write_csv(tmp_path / "a.csv", zip(texts), ["text"])
    flags = ["--top-k", 2, *(["--threshold", threshold] if threshold else [])]
    cli("predict", model, "--file", source, "-o", tmp_path / "out.jsonl", *flags)
    saved = json_lines((tmp_path / "out.jsonl").read_text())
    for row, x in zip(saved, load_model(model).predict(texts, 2, threshold), strict=True):
        assert row["predicted_labels"] == [choice.label for choice in x.labels]
        assert row["predicted_label"] == (x.label if x.probability >= (threshold or 0) else None)
        assert row["probability_2"] == pytest.approx(x.top[1].probability, abs=1e-6)
    assert gc.isenabled()


@pytest.mark.parametrize("name", ["out.xlsx", "out.json", "out.csv.zst"])
def test_a_name_of_another_format_is_refused(cli, model, corpus, tmp_path, name):
    done = cli("predict", model, "--file", corpus / "test.csv", "-o", tmp_path / name)
    assert done.status == 2 and ".jsonl or .parquet" in done.err
    assert list(tmp_path.iterdir()) == []
