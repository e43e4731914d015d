"""Every format gives back the rows that were written to it."""

import bz2
import gzip
import json
import lzma
import zipfile

import pyarrow as pa
import pytest
from helpers import build_directly, read_file, topic_rows, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet
from writers import WRITERS, write, write_workbook

from gramshard.inspection.rows import decode_rows
from gramshard.readers.formats import json_values
from gramshard.runtime.errors import GramshardError
from gramshard.trainer import evaluate, train

COMPRESSORS = {
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}
AWKWARD = [
    *',;\t"\n\\{}[]| =',
    '""',
    "\u2028",
    "\x85",
    "é",
    "漢",
    "😀",
    "null",
    "NA",
    "007",
    "a",
    "b c",
]
TEXTS = st.lists(st.sampled_from(AWKWARD), min_size=1, max_size=8).map("".join).filter(str.strip)
ROWS = st.lists(st.tuples(TEXTS, st.sampled_from(["NA", "None", "pos"])), min_size=1, max_size=12)


def words(rows):
    return [(text.split(), label) for text, label in rows]


def decoded(dataset, split="train"):
    return [(row["tokens"], row["label"]) for row in decode_rows(dataset, split)]


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=60)
@given(rows=ROWS, batch_chars=st.sampled_from([1, 30, 10**6]))
def test_random_tables_read_back(tmp_path_factory, name, rows, batch_chars):
    rows = sorted(rows, key=lambda row: row[1])
    path = write(tmp_path_factory.mktemp("table"), name, rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_values, "_READ_CHARS", batch_chars)
        found, rejects = read_file(path, batch_chars=batch_chars)
    assert (words(found), rejects) == (words(rows), [])


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_tokens_labels_and_splits(tmp_path, name):
    rows = [(f'{text} "Café"\n{n}', label) for n, (text, label) in enumerate(topic_rows(210))]
    plain = build_directly(tmp_path / "plain", write_csv(tmp_path / "plain.csv", rows))
    other = build_directly(tmp_path / "other", write(tmp_path, name, rows))
    assert other.manifest.vocab.checksum == plain.manifest.vocab.checksum
    assert [decoded(other, s) for s in ("train", "valid")] == [
        decoded(plain, s) for s in ("train", "valid")
    ]


@pytest.mark.parametrize("suffix", COMPRESSORS)
@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.json", "a.txt", "a.parquet", "a.xlsx"])
def test_compressed_files_read_whole_or_fail(tmp_path, name, suffix):
    rows = topic_rows(300)
    packed = COMPRESSORS[suffix](write(tmp_path, name, rows).read_bytes())
    path = tmp_path / f"{name}{suffix}"
    path.write_bytes(packed)
    assert read_file(path) == (rows, [])
    for end in (len(packed) // 2, len(packed) - 2):
        path.write_bytes(packed[:end])
        with pytest.raises(GramshardError, match=f"{path.name} is cut off"):
            read_file(path)


@pytest.mark.parametrize("name", ["a.json", "a.parquet", "a.feather", "stream.arrow", "a.xlsx"])
def test_a_cut_off_file_fails(tmp_path, name):
    path = write(tmp_path, name, topic_rows(100))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(GramshardError, match=f"{name} is cut off"):
        read_file(path)


def test_numbers_are_one_label_across_formats(tmp_path):
    (tmp_path / "a.csv").write_text("text,label\nw,1\nw,10.0\nw,1.10\nw,-2\nw,007\n")
    (tmp_path / "b.jsonl").write_text(
        "".join(f'{{"text":"w","label":{x}}}\n' for x in ("1.0", '"1"', "1.10", "1.1"))
    )
    parquet.write_table(
        pa.table({"label": [1.0, 10.0, float("nan")], "text": ["w"] * 3}), tmp_path / "c.parquet"
    )
    write_workbook(tmp_path / "d.xlsx", Rows=[("text", "label"), ("w", 1), ("w", 1.1)])
    split = build_directly(tmp_path / "out", sorted(tmp_path.iterdir())).split("train")
    assert list(split.label_counts.items()) == [
        ("-2", 1),
        ("1", 5),
        ("1.1", 2),
        ("1.10", 2),
        ("007", 1),
        ("10", 2),
    ]
    assert split.rejected_by_reason == {"no label": 1}


def test_labels_take_their_commonest_spelling(tmp_path):
    labels = ["Pos", " pos", "Pos ", "POS", "__label__neg", "neg\u200b", "cafe\u0301", "café"]
    dataset = build_directly(
        tmp_path / "out", write_csv(tmp_path / "a.csv", [("w", x) for x in labels])
    )
    assert list(dataset.split("train").label_counts.items()) == [
        ("café", 2),
        ("neg", 2),
        ("Pos", 4),
    ]


def test_label_names_follow_the_sorted_labels(tmp_path):
    file = write_csv(tmp_path / "a.csv", [("ten ten", 10), ("two two", 2)] * 3)
    (tmp_path / "names.txt").write_text("Small\r\nLarge\r\n\r\n")
    dataset = build_directly(tmp_path / "out", file, label_names=tmp_path / "names.txt")
    assert decoded(dataset)[:2] == [(["ten", "ten"], "Large"), (["two", "two"], "Small")]
    train(dataset.root, tmp_path / "model")
    named = write_csv(tmp_path / "b.csv", [("ten", "large"), ("two", "2.0")])
    assert evaluate(tmp_path / "model", named).accuracy == 1

    (tmp_path / "names.txt").write_text("One\nTwo\nThree\n")
    with pytest.raises(GramshardError, match="3 names for 2 labels: 2, 10"):
        build_directly(tmp_path / "other", file, label_names=tmp_path / "names.txt")


def test_hugging_face_metadata_names_the_classes(tmp_path):
    def write_with_names(name, labels, names):
        features = {"label": {"names": names, "_type": "ClassLabel"}}
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        table = pa.table({"text": ["w"] * len(labels), "label": labels}, metadata=metadata)
        parquet.write_table(table, tmp_path / name)
        return tmp_path / name

    files = [
        write_with_names("a.parquet", [0, 1, 1, -1], ["World", "Sports"]),
        write_with_names("b.parquet", [0], ["Sports", "World"]),
        write_csv(tmp_path / "c.csv", [("w", "0"), ("w", "sports")]),
    ]
    dataset = build_directly(tmp_path / "out", files)
    assert dataset.manifest.labels == ["World", "Sports"]
    assert [label[0] for _, label in decoded(dataset)] == list("WSSSWS")
    assert dataset.split("train").rejected_by_reason == {"no label": 1}


def test_a_column_named_twice_is_read_once_and_used_twice(tmp_path):
    path = write(tmp_path, "a.parquet", [("a b", "x")])
    assert read_file(path, text=["text", "3"]) == ([("a b a b", "x")], [])


def test_parquet_columns_of_other_types(tmp_path):
    columns = {
        "image": [b"\xff\xd8"] * 3,
        "meta": [{"a": 1}] * 3,
        "text": pa.array(["a b", None, "c"], pa.large_string()),
        "words": [["a", "b"], ["x"], None],
        "label": pa.array([True, False, True]).dictionary_encode(),
        "tags": [["x"], ["x", "y"], []],
    }
    parquet.write_table(pa.table(columns), tmp_path / "a.parquet")
    assert read_file(tmp_path / "a.parquet")[0] == [("a b", "true"), ("c", "true")]
    found, rejects = read_file(tmp_path / "a.parquet", text="words", label="tags")
    assert found == [("a b", "x")]
    assert [(r.record, r.reason) for r in rejects] == [
        (2, "several labels"),
        (3, "no label applies"),
    ]


@pytest.mark.parametrize(
    "content",
    [
        '{"Text": "a b", "label": "x"}\r\n\r\n{"label": "y", " text": "c", "late": [1]}',
        '\ufeff[{"text": "a b", "label": ["x"]}, {"text": "c", "label": "y"},]',
        '{\n  "text": "a b",\n  "label": "x"\n}\n{\n  "text": "c",\n  "label": "y"\n}\n',
        '{"data": {"body": "a b"}, "label": "x"}\n{"data": {"body": "c"}, "label": "y"}\n',
        '{"text": "a\\ud83db", "label": "x"},\n{"text": "c", "label": "y"},\n',
    ],
)
def test_json_as_people_write_it(tmp_path, content):
    (tmp_path / "a.json").write_text(content, encoding="utf-8")
    assert read_file(tmp_path / "a.json") == ([("a b", "x"), ("c", "y")], [])


@pytest.mark.parametrize(
    ("name", "frame"), [("a.jsonl", "{}\n{}\n{}\n{}\n"), ("a.json", "[{},\n{},\n{},\n{}]")]
)
@pytest.mark.parametrize(
    "broken", ['{"text": "b" "label": "y"}', "{'text': 'b', 'label': 'y'}", "oops"]
)
def test_a_broken_json_row_costs_no_other(tmp_path, name, frame, broken):
    good = '{"text": "a }]", "label": "x"}'
    (tmp_path / name).write_text(frame.format(good, broken, "12", good))
    found, rejects = read_file(tmp_path / name)
    assert found == [("a }]", "x")] * 2
    assert [(r.record, r.reason) for r in rejects] == [(2, "broken JSON"), (3, "not a JSON object")]


def test_a_broken_last_element_costs_no_other(tmp_path):
    (tmp_path / "a.json").write_text('[{"text": "a", "label": "x"}, oops]')
    assert read_file(tmp_path / "a.json") == ([("a", "x")], [(2, "broken JSON", "oops")])


def test_fasttext_lines(tmp_path):
    lines = [
        "__label__x a, b",
        "c\t__label__y",
        "",
        "no label",
        "__label__x __label__y d",
        "my__label__z __label__x",
    ]
    (tmp_path / "train").write_text("\n".join(lines))
    found, rejects = read_file(tmp_path / "train")
    assert found == [("a, b", "x"), ("c", "y"), ("my__label__z", "x")]
    assert [(r.record, r.reason) for r in rejects] == [(4, "no label"), (5, "several labels")]


def test_a_workbook_with_a_title_notes_and_gaps(tmp_path):
    rows = [
        ["Reviews"],
        [],
        [None, " Label", "TEXT"],
        [None, 1.0, "=fine_x000D_"],
        [],
        [None, 0, 7],
    ]
    path = write_workbook(tmp_path / "a.xlsx", Notes=[["Made in May"]], Data=rows)
    assert read_file(path) == ([("=fine", "1"), ("7", "0")], [])


def test_several_sheets_of_rows_need_a_choice(tmp_path):
    sheets = {name: [("text", "label"), (name, "x"), ("b", "y")] for name in ("Train", "Test")}
    path = write_workbook(tmp_path / "a.xlsx", **sheets)
    with pytest.raises(GramshardError, match="--sheet one of: Train, Test"):
        read_file(path)
    assert read_file(path, sheet="test")[0][0] == ("Test", "x")


def test_a_zip_archive_is_named_as_such(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", "text,label")
    with pytest.raises(GramshardError, match="zip archive"):
        read_file(tmp_path / "a.zip")


def write_arrow_table(path, **columns):
    table = pa.table(columns)
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)
    return path


@pytest.mark.parametrize(
    "labels",
    [
        pa.DictionaryArray.from_arrays(
            pa.array([0, 1], pa.uint32()), pa.array("ab", pa.string_view())
        ),
        pa.array("ab", pa.string_view()),
        pa.array([["a"], ["b"]], pa.list_view(pa.string_view())),
        pa.RunEndEncodedArray.from_arrays([1, 2], pa.array("ab")),
    ],
    ids=lambda labels: str(labels.type),
)
def test_arrows_other_layouts_of_strings(cli, model, tmp_path, labels):
    at = pa.struct([("at", pa.timestamp("ns", "UTC"))])
    path = write_arrow_table(
        tmp_path / "a.arrow",
        text=pa.array(["the soup", "a goal"], pa.string_view()),
        label=labels,
        unused=pa.array([{"at": 1}, None], at),
        pairs=pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.duration("ns"))),
    )
    assert read_file(path) == ([("the soup", "a"), ("a goal", "b")], [])
    for name in ("out.parquet", "out.jsonl", "out.csv"):
        assert cli("predict", model, "--file", path, "-o", tmp_path / name).status == 0


def test_a_list_of_fixed_size_holds_several_labels(tmp_path):
    labels = pa.array([["a", "b"], ["b", "c"]] * 9, pa.list_(pa.string(), 2))
    path = write_arrow_table(tmp_path / "a.arrow", text=["the soup", "a goal"] * 9, label=labels)
    assert build_directly(tmp_path / "out", path).manifest.labels == ["a", "b", "c"]
