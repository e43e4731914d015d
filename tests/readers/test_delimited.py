"""CSV and TSV files as people save and type them."""

import csv
import io
import json
from pathlib import Path

import pytest
from helpers import build_directly, read_file, write_csv
from hypothesis import given
from hypothesis import strategies as st

from gramshard.readers.detection import detect_layout
from gramshard.readers.formats import delimited
from gramshard.readers.formats.csv_records import RecordBlock
from gramshard.readers.layout import FileLayout
from gramshard.runtime.errors import GramshardError
from gramshard.schemas.manifest import Columns
from gramshard.schemas.settings import ReadSettings

ROWS = [
    ("The parcel came early, and whole", "good"),
    ('A "sturdy" lamp; warm light', "good"),
    ("It never came\nand nobody wrote", "bad"),
    ("Très cher for what it is", "bad"),
] * 3
ROWS = [(f"{text} ({at})", label) for at, (text, label) in enumerate(ROWS)]


def table(header=("text", "label"), shape=lambda at, text, label: (text, label), **dialect):
    sink = io.StringIO()
    rows = [shape(at, *row) for at, row in enumerate(ROWS)]
    csv.writer(sink, **{"lineterminator": "\n"} | dialect).writerows(
        [header, *rows] if header else rows
    )
    return sink.getvalue()


def save(folder, content, name="a.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


ORDINARY = {
    "no header": table(None),
    "label first": table(None, lambda at, text, label: (label, text)),
    "an id, no header": table(None, lambda at, text, label: (f"r-{at}", label, text)),
    "pandas index": table(("", "review", "sentiment"), lambda *row: row),
    "pandas without names": table((0, 1)),
    "names of its own": table(
        ("when", "remark", "mood"), lambda at, *row: (f"2024-01-{at + 1}", *row)
    ),
    "names of its own, joined files": table(("remark", "mood")) + "remark,mood\n",
    "loud header": table((" TEXT ", "Label ")),
    "a leaking column": table(
        ("text", "resolution", "label"), lambda at, t, y: (t, f"it was {y}", y)
    ),
    "a leaking subject": table(("subject", "text", "label"), lambda at, t, y: (y, t, y)),
    "a sparse column": table(("remark", "mood", "seen"), lambda at, *row: (*row, "x" * (at < 3))),
    "semicolons": table(delimiter=";"),
    "tabs": table(delimiter="\t"),
    "bars, no header": table(None, delimiter="|"),
    "all quoted": table(quoting=csv.QUOTE_ALL),
    "spaces between quoted fields": table(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "CRLF": table().replace("\n", "\r\n"),
    "CR": table().replace("\n", "\r"),
    "no last line end": table().rstrip(),
    "byte-order mark": table().encode("utf-8-sig"),
    "Unicode text": table(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "empty rows": "\n,\n" + table().replace("good\n", "good\n\n,\n  \n,,,\n"),
    "title": "Reviews, May 2024\nComments\n\n" + table(),
    "title that is a column name": "Reviews;\nComment;\n" + table(delimiter=";"),
    "title over names of its own": "Shop reviews\n" + table(("remark", "mood")),
    "separator line": "sep=;\n" + table(delimiter=";"),
    "trailing separators": table().replace("bad\n", "bad,,\n"),
    "repeated header": table() + "\ufefftext,label\n",
}


@pytest.mark.parametrize("case", ORDINARY)
@pytest.mark.parametrize("batch_chars", [7, 10**6])
def test_an_ordinary_file_needs_no_flag(tmp_path, case, batch_chars):
    assert read_file(save(tmp_path, ORDINARY[case]), batch_chars=batch_chars) == (ROWS, [])


@pytest.mark.parametrize("header", [None, ("label", "Title", "Body")])
def test_a_title_and_a_body_are_joined(tmp_path, header):
    path = save(tmp_path, table(header, lambda at, text, label: (label, f"Item no. {at}", text)))
    assert read_file(path)[0] == [(f"Item no. {at} {t}", y) for at, (t, y) in enumerate(ROWS)]


@pytest.mark.parametrize("lookalike", [("review", "comment"), ("text", "label")])
def test_a_row_that_reads_like_a_header_never_turns_earlier_rows_into_a_title(tmp_path, lookalike):
    usual = [(f"Some words, number {n}", ("comment", "other")[n % 2]) for n in range(12)]
    rows = [*usual[:4], lookalike, *usual[4:]]
    assert read_file(write_csv(tmp_path / "a.csv", rows, None)) == (rows, [])


def test_a_header_stays_one_when_a_column_repeats_its_name(tmp_path):
    path = save(tmp_path, table(("title", "text", "label"), lambda at, *row: ("Title", *row)))
    assert read_file(path) == ([(f"Title {text}", label) for text, label in ROWS], [])


def test_a_label_that_is_also_a_column_name_makes_no_header(tmp_path):
    rows = [("Is it open today", "comment"), ("It was shut again", "comment"), ("Go on", "other")]
    assert read_file(write_csv(tmp_path / "a.csv", rows, None))[0] == rows


@pytest.mark.parametrize(
    ("content", "message", "flags"),
    [
        (
            table(("issue", "resolution", "label"), lambda at, t, y: (t, f"It was {y} {at}", y)),
            "--text issue --text resolution",
            {"text": "Issue"},
        ),
        (
            table(("text", "category", "sentiment"), lambda at, t, y: (t, "x", y)),
            "--label one of: category, sentiment",
            {"label": "sentiment"},
        ),
        (table(None, lambda at, t, y: (t, y, at % 2)), "--label one of: 2, 3", {"label": 2}),
        (table(("What did you think of it?", "Mood")), "--header or --no-header", {"header": True}),
        (table(delimiter="~"), "--delimiter", {"delimiter": "~"}),
        (table().encode("cp1252"), r"a\.csv is not UTF-8.*--encoding", {"encoding": "cp1252"}),
        (table().encode("utf-16-le"), "--encoding", {"encoding": "utf-16-le"}),
    ],
    ids=["text", "named label", "label", "header", "delimiter", "cp1252", "UTF-16 with no mark"],
)
def test_an_ambiguous_file_names_the_flag_to_pass(tmp_path, content, message, flags):
    path = save(tmp_path, content)
    with pytest.raises(GramshardError, match=message):
        read_file(path)
    assert read_file(path, **flags) == (ROWS, [])


def test_an_odd_first_row_is_never_dropped_as_a_header(tmp_path):
    path = save(tmp_path, "n/a,It came in the end\n" + table(None, lambda at, t, y: (at % 2, t)))
    with pytest.raises(GramshardError, match="--no-header"):
        read_file(path)
    assert len(read_file(path, header=False)[0]) == 1 + len(ROWS)


def test_row_numbers_are_never_taken_for_the_text(tmp_path):
    with pytest.raises(GramshardError, match="no column looks like the text"):
        read_file(save(tmp_path, table(("id", "label"), lambda at, text, label: (at, label))))


def test_another_encoding_fails_however_late_it_shows(tmp_path):
    path = save(tmp_path, b"text,label\n" + b"plain words,x\n" * 100_000 + b"caf\xe9,y\n")
    with pytest.raises(GramshardError, match="--encoding"):
        read_file(path)


@pytest.mark.parametrize(
    "content",
    [
        b"text,label\na\xf0\x9f\x98b,x\n",
        b"text,label\na\xed\xa0\xbdb,x\n",
        "text,label\na\ud83db,x\n".encode("utf-16", "surrogatepass"),
    ],
)
def test_half_an_emoji_costs_only_itself(tmp_path, content):
    assert read_file(save(tmp_path, content)) == ([("a b", "x")], [])


@pytest.mark.parametrize("filler", [0, 60_000])
def test_quotes_in_an_unquoted_tsv_are_text(tmp_path, filler):
    texts = ['"Never again', "plain", 'he is 6"', '"Wow" I said', '"Whole"', '"Open']
    rows = [(text, "xy"[at % 2]) for at, text in enumerate(["plain words"] * filler + texts)]
    path = save(tmp_path, "".join(f"{text}\t{label}\n" for text, label in rows), "a.tsv")
    assert read_file(path, batch_chars=100_000, text=1, label=2) == (rows, [])


@given(
    st.lists(st.sampled_from(['"open', 'shut 6"', '"two" words', "plain", 'a "b" c']), max_size=8),
    st.booleans(),
    st.sampled_from([5, 10**6]),
)
def test_a_stray_quote_never_swallows_a_row(tmp_path_factory, texts, label_first, batch_chars):
    rows = [("one", "x"), ("two", "y"), *((text, "xy"[at % 2]) for at, text in enumerate(texts))]
    lines = (",".join(row[::-1] if label_first else row) for row in [("text", "label"), *rows])
    path = save(tmp_path_factory.mktemp("quotes"), "\n".join(lines))
    assert read_file(path, batch_chars=batch_chars) == (rows, [])


@pytest.mark.parametrize("batch_chars", [5, 10**6])
def test_rejects_keep_their_place_reason_and_content(tmp_path, batch_chars):
    path = save(tmp_path, 'Title\ntext,label\n"a\nb",x\n\nc,\n ,y\nd,e,x\nlone\nlast,y\n')
    assert read_file(path, batch_chars=batch_chars) == (
        [("a\nb", "x"), ("last", "y")],
        [
            (5, "no label", "c,"),
            (6, "no text", " ,y"),
            (7, "wrong number of fields", "d,e,x"),
            (8, "wrong number of fields", "lone"),
        ],
    )


def test_a_dataset_accounts_for_every_row(tmp_path):
    path = save(tmp_path, table() + "no label,\na,b,c\nshort,good\n" * 2 + "tiny,bad\n" * 9)
    dataset = build_directly(tmp_path / "out", path, test=path, min_chars=6)
    train, test = dataset.split("train"), dataset.split("test")
    assert (train.rows_read, train.rows, train.rejected) == (27, 12, 15)
    assert train.rejected_by_reason == {
        "no label": 2,
        "wrong number of fields": 2,
        "shorter than --min-chars": 11,
    }
    assert (test.rows_read, test.rows, test.rejected) == (27, 23, 4)
    rejects = (dataset.root / dataset.manifest.rejects.path).read_text().splitlines()
    assert len(rejects) == 19
    assert json.loads(rejects[0]) == {
        "file": str(path),
        "record": 14,
        "reason": "no label",
        "content": "no label,",
    }


@pytest.mark.parametrize(
    ("good", "bad", "flags", "passes"),
    [
        (20, 5, {}, True),
        (20, 6, {}, False),
        (700, 7, {}, True),
        (700, 8, {}, False),
        (20, 6, {"max_rejected": 0.5}, True),
        (20, 7, {"max_rejected": 7}, True),
        (20, 1, {"max_rejected": 0}, False),
    ],
)
def test_too_many_malformed_rows_fail_with_examples(tmp_path, good, bad, flags, passes):
    path = save(tmp_path, "text,label\n" + "a,b,x\n" * bad + "a,x\nb,y\n" * (good // 2))
    if passes:
        assert build_directly(tmp_path / "out", path, **flags).split("train").rejected == bad
    else:
        with pytest.raises(GramshardError, match=r"row 2 \(wrong number of fields\): a,b,x"):
            build_directly(tmp_path / "out", path, **flags)


def test_a_label_column_of_mostly_distinct_values_is_refused(tmp_path):
    path = save(tmp_path, table(("id", "text", "label"), lambda *row: row))
    with pytest.raises(GramshardError, match='12 different labels for 12 rows appear in "id"'):
        build_directly(tmp_path / "out", path, label="id")


def test_a_file_without_its_label_column_keeps_the_models_text_column(tmp_path):
    like = Columns(width=3, names=None, text=[2], label=0)
    path = save(tmp_path, "the title,the body\nanother title,more body\n")
    assert detect_layout(path, ReadSettings(), like, known_labels=["x"]).columns.text == [1]


def test_a_related_files_columns_are_preferred(tmp_path):
    def columns(content, **flags):
        return detect_layout(save(tmp_path, content, "train.csv"), ReadSettings(**flags)).columns

    named = columns(table(("q", "a", "kind"), lambda at, t, y: (t, t, y)), text="a", label="kind")
    assert read_file(save(tmp_path, "Kind,a,q\nx,the answer,the question\n"), named)[0] == [
        ("the answer", "x")
    ]
    bare = columns(table(None, lambda at, t, y: (y, t, t)), text=3)
    assert read_file(save(tmp_path, "x,the title,the body\n"), bare)[0] == [("the body", "x")]
    swapped = save(tmp_path, table(None, lambda at, t, y: (y, t)))
    assert read_file(swapped, columns(table(None)))[0] == ROWS


def test_a_word_between_commas_in_a_tiny_tsv_is_no_header(tmp_path):
    rows = [("Its mood, title, text, and cast pleased me", "pos"), ("Long, dull and cold", "neg")]
    (tmp_path / "a.tsv").write_text("".join(f"{text}\t{label}\n" for text, label in rows))
    assert read_file(tmp_path / "a.tsv") == (rows, [])


@given(st.lists(st.lists(st.text('a "é\ufeff\0', max_size=3), min_size=1, max_size=3), min_size=1))
def test_cutting_even_lines_gives_what_arrows_parser_gives(lines):
    block = RecordBlock("".join("\t".join(cells) + "\n" for cells in lines), quoted=False)
    columns = Columns(width=len(lines[0]), names=None, text=[0], label=None)
    layout = FileLayout(path=Path("a.tsv"), format="CSV", columns=columns, delimiter="\t")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_cut_even_lines", lambda *_: None)
        expected = delimited._parse(block, layout, 0)
    assert delimited._parse(block, layout, 0) == expected
