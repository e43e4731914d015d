"""Past a limit, a clear refusal within a cap on memory and CPU time. Below it, the row passes."""

import gzip
import json
import resource

import pytest
from helpers import build_directly, read_file, run_command, write_csv
from writers import write

from gramshard.pipelines.steps import parts
from gramshard.readers.limits import MAX_COLUMNS, MAX_JSON_DEPTH, MAX_ROW_CHARS
from gramshard.runtime.errors import GramshardError


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (2 * 2**30, 2 * 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


def refusal(path):
    done = run_command("build", path, "-o", path.with_name("out"), preexec_fn=capped)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1), done.stderr
    return done.stderr


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.jsonl", "a.json", "a.parquet", "a.txt"])
def test_a_whole_book_passes(tmp_path, name):
    rows = [('It was "long", and\nlonger.' * 130_000, "x"), ("short", "y")]
    found, _ = read_file(write(tmp_path, name, rows))
    assert [(text.split(), label) for text, label in found] == [(t.split(), y) for t, y in rows]


def test_a_whole_book_builds(tmp_path):
    file = write_csv(tmp_path / "a.csv", [("It was long. " * 260_000, "x"), ("short", "y")])
    assert build_directly(tmp_path / "out", file).split("train").tokens == 4 * 260_000 + 1


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("a.csv", 'text,label\na,x\n"'),
        ("a.jsonl", '{"text": "'),
        ("a.json", '[{"text": "'),
        ("a.txt", "__label__x a\n__label__y "),
    ],
)
def test_an_endless_row_is_refused(tmp_path, name, start):
    path = tmp_path / f"{name}.gz"
    ten_megabytes = gzip.compress(b"word " * 2_000_000)
    path.write_bytes(gzip.compress(start.encode()) + ten_megabytes * 500)
    assert f"over {MAX_ROW_CHARS:,} characters" in refusal(path)


def test_a_long_row_of_parquet_is_refused(tmp_path):
    path = write(tmp_path, "a.parquet", [("w" * (MAX_ROW_CHARS + 1), "x"), ("short", "y")])
    assert f"over {MAX_ROW_CHARS:,} characters" in refusal(path)


@pytest.mark.parametrize("frame", ["{}\n", "[{}]"])
def test_deep_json(tmp_path, frame):
    def save(depth):
        row = '{"text": "%s", "label": "x", "more": %s}' % ("[" * 200, "[" * depth + "]" * depth)  # noqa: UP031
        (tmp_path / "a.json").write_text(frame.format(row))
        return tmp_path / "a.json"

    assert read_file(save(MAX_JSON_DEPTH - 1)) == ([("[" * 200, "x")], [])
    for depth in (MAX_JSON_DEPTH, 1_000_000):
        assert f"nested over {MAX_JSON_DEPTH} deep" in refusal(save(depth))


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_too_many_columns_are_refused(tmp_path, name):
    names = ["text", "label", *(f"c{n}" for n in range(500_000))]
    lines = (
        [",".join(names), "w," * len(names)]
        if name == "a.csv"
        else [json.dumps(dict.fromkeys(names, "w"))] * 2
    )
    (tmp_path / name).write_text("\n".join(lines))
    assert f"over {MAX_COLUMNS:,} columns" in refusal(tmp_path / name)


def test_the_widest_table_passes(tmp_path):
    spare = MAX_COLUMNS - 2
    rows = [(f"some words {n}", "xy"[n % 2], *[n] * spare) for n in range(8)]
    path = write_csv(tmp_path / "a.csv", rows, ("remark", "mood", *(f"c{n}" for n in range(spare))))
    assert read_file(path) == ([row[:2] for row in rows], [])


def test_too_many_labels_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "MAX_LABELS", 50)
    file = write_csv(tmp_path / "a.csv", [("w", n % 51) for n in range(500)])
    with pytest.raises(GramshardError, match="labels to over 50"):
        build_directly(tmp_path / "out", file)
