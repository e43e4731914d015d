"""Tables in memory give the datasets, scores and predictions that their files give."""

import json
import tempfile
import traceback

import datasets as hf
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
from helpers import build_directly, stored_rows, topic_rows, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_encoders import build_pairs

from gramshard.inspection.rows import decode_rows
from gramshard.pipelines import build
from gramshard.readers.labels import cell_text
from gramshard.readers.memory.texts import field_batches
from gramshard.runtime.errors import GramshardError, UsageError
from gramshard.schemas.dataset import Dataset
from gramshard.trainer import evaluate, load_model, train

ROWS = [{"text": text, "label": label} for text, label in topic_rows(1_100, longest=6, noise=0.2)]
TABLES = {
    "pandas": lambda rows: pd.DataFrame(rows, index=range(len(rows), 0, -1)),
    "categorical": lambda rows: pd.DataFrame(rows).astype("category"),
    "objects": lambda rows: pd.DataFrame(rows, dtype=object),
    "polars": lambda rows: pl.DataFrame(rows).cast({"label": pl.Categorical}),
    "lazy": lambda rows: pl.LazyFrame(rows),
    "arrow": pa.Table.from_pylist,
    "stream": lambda rows: pa.Table.from_pylist(rows).to_reader(7),
    "arrow dataset": lambda rows: pa.dataset.dataset(pa.Table.from_pylist(rows)),
    "selected": lambda rows: hf.Dataset.from_list(rows[::-1]).select(range(len(rows))[::-1]),
    "iterable": lambda rows: hf.Dataset.from_list(rows).to_iterable_dataset(),
    "mapped": lambda rows: hf.Dataset.from_list(rows).to_iterable_dataset().map(dict),
    "dicts": list,
    "generator": iter,
}


@pytest.fixture(scope="module")
def from_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("file")
    return build_directly(folder / "dataset", write_csv(folder / "a.csv", map(dict.values, ROWS)))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder, which also takes all temporary files."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def content(dataset):
    return [(row["label"], row["tokens"]) for row in stored_rows(dataset)]


def labels_of(table, **keywords):
    build(table, "dataset", **keywords)
    return [row.get("labels", row.get("label")) for row in decode_rows(Dataset("dataset"), "train")]


@pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
def test_every_table_is_read_as_its_file_is(make, from_file, model, folder):
    assert not build(make(ROWS), "dataset").up_to_date
    assert content(Dataset("dataset")) == content(from_file)
    assert build(make(ROWS), "dataset").up_to_date
    classifier = load_model(model)
    assert classifier.predict(make(ROWS)) == classifier.predict([x["text"] for x in ROWS])
    expected = evaluate(model, from_file.root.with_name("a.csv"))
    assert evaluate(classifier, make(ROWS)).pairs == expected.pairs
    assert [path.name for path in folder.iterdir()] == ["dataset"]


def test_tables_mix_with_files_on_beam_and_leave_no_path(folder):
    frame = pd.DataFrame([*ROWS, {"text": None, "label": "food"}])
    file = write_csv(folder / "more.csv", topic_rows(9))
    build([frame, file], "dataset", test=ROWS[::50], workers=1)
    manifest = Dataset("dataset").manifest
    assert [x.path for x in manifest.inputs] == ["<train table 1>", str(file), "<test table>"]
    reject = json.loads((folder / "dataset" / manifest.rejects.path).read_text())
    assert (reject["file"], reject["record"]) == ("<train table 1>", len(frame))
    stored = (path for path in (folder / "dataset").rglob("*") if path.is_file())
    assert not any(b".work-" in path.read_bytes() for path in stored)
    frame.loc[0, "text"] = "edited"
    with pytest.raises(GramshardError, match="other inputs or settings"):
        build([frame, file], "dataset", test=ROWS[::50])
    assert sorted(path.name for path in folder.iterdir()) == ["dataset", "more.csv"]


@pytest.mark.parametrize(
    ("table", "keywords", "message"),
    [
        (pd.DataFrame(ROWS), {"label": "team"}, '<train table> has no column "team"'),
        (ROWS[:9], {}, 'Only one class, "food", appears in "label" of <train table>'),
        (pd.DataFrame(ROWS)[:0], {}, "<train table> has no rows"),
        (hf.DatasetDict(train=hf.Dataset.from_list(ROWS)), {}, "A dict is not a table"),
        (pd.Series(["soup"]), {}, "not an array"),
        ([("soup", "food")], {}, "rows as dicts"),
        (pd.DataFrame(ROWS), {"delimiter": ";"}, "does not apply"),
    ],
)
def test_an_error_names_the_table_and_leaves_nothing(table, keywords, message, folder):
    with pytest.raises(GramshardError, match=message) as caught:
        build(table, "dataset", **keywords)
    assert ".work-" not in "".join(traceback.format_exception(caught.value))
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (pd.array([1, None, 2, 1], "Int64"), ["1", "2", "1"]),
        ([1.0, np.nan, 2.0, 1.0], ["1", "2", "1"]),
        ([1, "a", pd.NA, 1.0], ["1", "a", "1"]),
        (pd.cut([1, 4, 1], [0, 2, 5]), ["(0, 2]", "(2, 5]", "(0, 2]"]),
        ([{"a": 1, "b": 1}, {"a": 1}, {"a": 1, "c": 1}], [["a", "b"], ["a"], ["a", "c"]]),
        ([True, False, None, True], ["true", "false", "true"]),
        (
            [{"b", "a"}, "a", np.array(["a", "b"]), np.nan, ("a", 3)],
            [["a", "b"], ["a"], ["a", "b"], ["3", "a"]],
        ),
    ],
)
def test_labels_as_real_frames_hold_them(labels, expected, folder):
    texts = ["hot soup", 7, b"a goal", "half \ud83d", "more"][: len(labels)]
    frame = pd.DataFrame({"text": pd.Series(texts, dtype=object), "label": labels})
    assert labels_of(frame) == expected


def test_a_table_builds_into_object_storage(s3, from_file):
    build(pd.DataFrame(ROWS), s3 / "dataset")
    assert build(pd.DataFrame(ROWS), s3 / "dataset").up_to_date
    assert [path.name for path in s3.iterdir()] == ["dataset"]
    assert Dataset(s3 / "dataset").manifest.vocab.checksum == from_file.manifest.vocab.checksum


def test_integer_names_are_names_and_a_named_index_is_a_column(folder):
    frame = pd.DataFrame(
        [["hot soup", "a", "x"], ["a goal", "b", "y"]], pd.Index([7, 5], name="id")
    )
    assert labels_of(frame, text=0, label=1, keep_column="id") == ["a", "b"]
    assert [x["columns"] for x in decode_rows(Dataset("dataset"), "train")] == [
        {"id": 7},
        {"id": 5},
    ]


def test_class_labels_keep_their_names_and_order_after_a_shuffle_and_a_filter(folder):
    features = hf.Features(text=hf.Value("string"), label=hf.ClassLabel(names=["z", "a"]))
    rows = {"text": [f"row {n}" for n in range(8)], "label": [0, 1, 1, 0, 1, 0, 0, 1]}
    chosen = hf.Dataset.from_dict(rows, features).shuffle(0).filter(lambda x: x["text"] != "row 2")
    assert labels_of(chosen) == ["za"[at] for at in chosen["label"]]
    assert Dataset("dataset").manifest.labels == ["z", "a"]


def test_a_model_of_two_columns_joins_them_and_answers_every_row(folder, caplog):
    frame = pd.DataFrame(ROWS).rename(columns={"text": "body"}).assign(subject="the new oven")
    build(frame, "dataset", text=["subject", "body"])
    assert "Trained in" in train("dataset", "model")._repr_html_()
    model, joined = load_model("model"), ["goal team", "soup", "chip", ""]
    pairs = [("goal", "team"), (None, "soup"), ("chip", np.nan), (None, None)]
    new = pd.DataFrame(pairs, columns=["subject", "body"])[["body", "subject"]].assign(id=1)
    expected = model.predict_proba(joined)
    named = (x.itertuples(index=False) for x in (new.iloc[:, :2], pd.DataFrame(pairs)))
    for same in (new, new.to_dict("records"), pairs, *named, pd.Series([*joined[:3], None])):
        assert np.array_equal(model.predict_proba(same), expected)
    assert [model.labels[at] for at in expected.argmax(1)] == [x.label for x in model.predict(new)]
    assert np.array_equal(model.sentence_vectors(new), model.sentence_vectors(joined))
    assert model.predict(new[:0]) == [] and model.predict_proba([]).shape == (0, 3)
    assert model.predict(new, text="body") == model.predict(new["body"]) and not caplog.text
    model.predict(new[["body"]])
    assert 'trained on "subject", "body"' in caplog.text
    with pytest.raises(UsageError, match="`text` is for a table"):
        model.predict(joined, text="body")


def test_a_pair_model_has_vectors_and_refuses_a_lone_text_despite_a_transform(folder):
    train(build_pairs(folder).root, "model", model="bert", epochs=1)
    model = load_model("model", transform=lambda batch: batch)
    vectors = model.sentence_vectors([("soup", "goal")])
    assert np.array_equal(vectors, model.sentence_vectors([{"b": "goal", "a": "soup"}]))
    for read in (model.predict, model.sentence_vectors):
        with pytest.raises(UsageError, match="two texts to a row, and was given 1"):
            read(["soup"])


@settings(max_examples=40)
@given(st.lists(st.none() | st.text("ab é", max_size=4) | st.integers(0, 99), min_size=1))
def test_every_cell_is_a_text(cells):
    expected = [cell_text(cell).strip() for cell in cells]
    rows = [{"text": cell} for cell in cells]
    for table in (rows, pd.DataFrame(rows, dtype=object)):
        assert [x for (texts,) in field_batches(table) for x in texts.to_pylist()] == expected


def test_every_mistake_of_a_table_has_its_id(model):
    frame = pd.DataFrame(ROWS).assign(id=lambda x: x.index + 1_000)
    result = evaluate(model, frame, keep_column=["id", "text"])
    wrong = frame[frame["label"] != [x.label for x in load_model(model).predict(frame)]]
    found = result.mistakes.to_pandas().sort_values("id")
    assert len(wrong) > 50 and found["id"].tolist() == wrong["id"].tolist()
    assert found["text"].tolist() == found["kept_text"].tolist() == wrong["text"].tolist()
    assert {result.source, *found["file"]} == {"<table>"}
    assert result.mistakes[:3].to_arrow().shape == (3, 8)


def test_a_notebook_shows_users_text_as_text(model, folder):
    nasty = "<script>alert(1)</script>\u202e"
    frame = pd.DataFrame({"text": [nasty, "soup"], "label": [nasty, "food"], nasty: nasty})
    result = evaluate(model, frame, keep_column=nasty)
    for shown in (result, result.mistakes, build(frame, "dataset")):
        html = shown._repr_html_()
        assert "&lt;script&gt;" in html and "<script" not in html and "\u202e" not in html
