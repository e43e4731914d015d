"""A scored file has its input's format, compression, rows, fields and types."""

import bz2
import csv
import datetime
import decimal
import gzip
import io
import json
import lzma

import numpy as np
import pyarrow as pa
import pytest
from helpers import json_lines, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import feather, parquet
from scoring import contents_of, corpus_rows, score_directly, small_blocks, write_json_lines
from writers import write

from gramshard.pipelines.scoring.formats.json_rows import JsonLinesFile
from gramshard.pipelines.scoring.formats.parquet_footer import concatenate
from gramshard.runtime.errors import GramshardError
from gramshard.trainer import load_model

ROWS = corpus_rows(300)
TEXTS = [row["text"] for row in ROWS]
CODECS = {
    "": (bytes, bytes),
    ".gz": (gzip.compress, gzip.decompress),
    ".bz2": (bz2.compress, bz2.decompress),
    ".xz": (lzma.compress, lzma.decompress),
    ".zst": (
        lambda data: pa.compress(data, "zstd", asbytes=True),
        lambda data: pa.CompressedInputStream(pa.BufferReader(data), "zstd").read(),
    ),
}


@pytest.fixture(scope="module")
def expected(model):
    """Each text's label, and its probability of food."""
    found = load_model(model).predict(TEXTS, top_k=3)
    food = [next(x.probability for x in each.top if x.label == "food") for each in found]
    return [each.label for each in found], np.array(food)


@pytest.fixture
def scored(model, tmp_path):
    """Scores a file with one worker and with three, and returns the one output that both give."""

    def run(file, **keywords):
        with small_blocks():
            for workers in (1, 3):
                score_directly(model, file, tmp_path / f"out{workers}", workers=workers, **keywords)
        assert contents_of(tmp_path / "out1") == contents_of(tmp_path / "out3")
        assert list(contents_of(tmp_path / "out1")) == [file.name]
        return tmp_path / "out1" / file.name

    return run


def typed_table():
    count = len(ROWS)
    columns = {
        "id": pa.array(range(count), pa.uint16()),
        "text": pa.array(TEXTS, pa.large_string()),
        "when": pa.array([10**18 + n for n in range(count)], pa.timestamp("ns", "UTC")),
        "day": [datetime.date(2020, 1, 1)] * count,
        "price": [decimal.Decimal("1.10"), None] * (count // 2),
        "lang": pa.array(["en", "de", "fr"] * (count // 3)).dictionary_encode(),
        "meta": [{"tags": ["a"] * (n % 3), "score": n / 7} for n in range(count)],
        "pairs": pa.array([[("k", n)] for n in range(count)], pa.map_(pa.string(), pa.int32())),
        "image": [bytes([n % 256, 255]) for n in range(count)],
    }
    return pa.table(columns).replace_schema_metadata({"made by": "a test"})


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as out:
        out.write_table(table, 70)


COLUMNAR = {
    "groups.parquet": (
        lambda t, p: parquet.write_table(t, p, 16, compression="zstd"),
        parquet.read_table,
    ),
    "one.parquet": (lambda t, p: parquet.write_table(t, p, compression="none"), parquet.read_table),
    "lz4.feather": (lambda t, p: feather.write_feather(t, p, chunksize=20), feather.read_table),
    "stream.arrow": (write_stream, lambda path: pa.ipc.open_stream(path).read_all()),
}


@pytest.mark.parametrize("name", COLUMNAR)
@pytest.mark.parametrize("least", [0, 0.5, 1])
def test_columnar_files_keep_their_schema_and_rows(scored, expected, tmp_path, name, least):
    save, load = COLUMNAR[name]
    save(typed_table(), file := tmp_path / name)
    found, kept = load(scored(file, keep="food", min_probability=least)), expected[1] >= least
    source = load(file)
    assert found.select(source.schema.names).schema.equals(source.schema, check_metadata=True)
    assert (
        found.select(source.schema.names).drop_columns("when").to_pylist()
        == source.drop_columns("when").filter(kept).to_pylist()
    )
    assert found["when"].equals(source["when"].filter(kept))
    assert found["predicted_label"].to_pylist() == np.array(expected[0])[kept].tolist()
    assert found["score"].to_pylist() == pytest.approx(expected[1][kept].tolist(), abs=1e-6)


@pytest.mark.parametrize("codec", ["zstd", "gzip", "none", "lz4", "brotli"])
def test_parquet_keeps_its_codec(scored, tmp_path, codec):
    parquet.write_table(typed_table(), file := tmp_path / "a.parquet", compression=codec)
    before, after = (parquet.read_metadata(x).row_group(0).column(1) for x in (file, scored(file)))
    assert after.compression == before.compression


@pytest.mark.parametrize("codec", ["zstd", "lz4", "uncompressed"])
def test_arrow_keeps_its_codec_and_its_views(scored, expected, tmp_path, codec):
    table = pa.table({"text": pa.array(TEXTS, pa.string_view())})
    feather.write_feather(table, file := tmp_path / "a.arrow", compression=codec)
    output = scored(file, keep="food", min_probability=0.5)
    found = feather.read_table(output)["text"]
    assert found.type == pa.string_view()
    assert found.to_pylist() == np.array(TEXTS)[expected[1] >= 0.5].tolist()
    for magic in (b"\x04\x22\x4d\x18", b"\x28\xb5\x2f\xfd"):
        assert (magic in output.read_bytes()) == (magic in file.read_bytes())


@settings(max_examples=25)
@given(st.lists(st.integers(0, 40), min_size=1, max_size=20), st.integers(1, 20))
def test_concatenated_parquet_files_read_as_their_rows(sizes, columns):
    def table(size, start):
        values = range(start, start + size)
        lists = pa.array([[str(n)] * (n % 3) for n in values], pa.list_(pa.string()))
        return pa.table(
            {"lists": lists} | {f"c{n}": pa.array(values, pa.int64()) for n in range(columns)}
        )

    tables, files = [table(size, 100 * at) for at, size in enumerate(sizes)], []
    for each in tables:
        parquet.write_table(each, sink := io.BytesIO(), 25, write_page_index=False)
        files.append(sink.getvalue())
    joined = parquet.ParquetFile(io.BytesIO(b"".join(concatenate(files))))
    assert joined.read().equals(pa.concat_tables(tables)) and joined.metadata.num_rows == sum(sizes)


@pytest.mark.parametrize("suffix", CODECS)
def test_json_lines_keep_their_bytes_and_their_compression(scored, expected, tmp_path, suffix):
    lines = [
        f'{{"n":1.10e0, "big": {10**30}, "text": {json.dumps(x)} ,"at":"2020-01-01"}}'
        for x in TEXTS
    ]
    compress, decompress = CODECS[suffix]
    (file := tmp_path / f"a.jsonl{suffix}").write_bytes(compress("\r\n".join(lines).encode()))
    found = decompress(scored(file).read_bytes()).decode().splitlines()
    assert [line.partition(', "predicted_label"')[0] + "}" for line in found] == lines
    assert [json.loads(line)["predicted_label"] for line in found] == expected[0]


ODD_LINES = st.sampled_from(
    [
        *('{"text": "soup"}', ' {"text": "goal", "meta": {"score": 1}} ', '{"text": "chip"},', ""),
        *(
            '{"text": null}',
            "{}",
            '{"Text": "salt"}',
            '{"text": 12}',
            '{"text": "a \\ud83d"}',
            '"oven"',
        ),
        *(
            '{"text": "cut',
            "[1]",
            '{"text": "a"}{"text": "b"}',
            '{"text":',
            '"b"}',
            '{"text": "a", "x": NaN}',
        ),
        *('{"text": "goal", "text": "soup"}', '{"text": "tab\there"}', '{"text": "nul\\u0000"}'),
    ]
)


@settings(max_examples=40)
@given(st.lists(ODD_LINES, max_size=4))
def test_arrows_json_parser_changes_nothing(model, tmp_path_factory, odd):
    folder = tmp_path_factory.mktemp("odd")
    lines = [*map(json.dumps, ROWS[:20]), *odd, *map(json.dumps, ROWS[20:23])]
    (file := folder / "a.jsonl").write_text("\n".join(lines))
    quick = score_directly(model, file, folder / "quick")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(JsonLinesFile, "_parse_regular", lambda *_: None)
        plain = score_directly(model, file, folder / "plain")
    assert contents_of(folder / "quick") == contents_of(folder / "plain")
    assert quick.rows_read == plain.rows_read == sum(map(bool, lines))
    written = (folder / "quick/a.jsonl").read_text().splitlines()
    assert len([json.loads(line, strict=False)["probability"] for line in written]) == quick.rows


def test_nested_and_several_text_fields(scored, model, tmp_path):
    rows = [{"title": "soup", "page": {"body": text}} for text in TEXTS]
    output = scored(write_json_lines(tmp_path / "a.jsonl", rows), text=["title", "page.body"])
    found = [row["probability"] for row in json_lines(output.read_text())]
    wanted = load_model(model).predict([f"soup {text}" for text in TEXTS])
    assert found == pytest.approx([each.probability for each in wanted], abs=1e-6)


@pytest.mark.parametrize("least", [0, 0.5, 1])
def test_a_json_array_stays_one(scored, expected, tmp_path, least):
    (file := tmp_path / "a.json.gz").write_bytes(gzip.compress(json.dumps(ROWS, indent=2).encode()))
    found = json.loads(
        gzip.decompress(scored(file, keep="food", min_probability=least).read_bytes())
    )
    assert [row["id"] for row in found] == np.flatnonzero(expected[1] >= least).tolist()


@pytest.mark.parametrize("delimiter", [",", "\t", ";"])
def test_delimited_files_keep_every_field(scored, expected, tmp_path, delimiter):
    notes = ['a "b"', "=1+1", "two\nlines", '"opens', "", " 007 ", "a,b;c\td", "é"]
    rows = [[f"{n:04}", text, notes[n % len(notes)]] for n, text in enumerate(TEXTS)]
    file = write_csv(tmp_path / "a.csv", rows, ["id", "text", "note"], delimiter=delimiter)
    with scored(file).open(newline="", encoding="utf-8") as source:
        header, *found = csv.reader(source, delimiter=delimiter)
    assert header == ["id", "text", "note", "predicted_label", "probability"]
    assert [row[:4] for row in found] == [[*x, y] for x, y in zip(rows, expected[0], strict=True)]


@pytest.mark.parametrize(
    "form", ['{}\t"a quote', "{}", "__label__x {}"], ids=["TSV", "lines", "fastText"]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_line_gains_its_values_after_tabs(scored, expected, tmp_path, form, encoding):
    lines = [form.format(text) for text in TEXTS]
    (file := tmp_path / "a.txt").write_text("\n".join(lines) + "\n", encoding)
    chosen = {"text": 1} if "\t" in form else {}
    found = [x.rsplit("\t", 2) for x in scored(file, **chosen).read_text("utf-8-sig").splitlines()]
    assert [row[:2] for row in found] == list(map(list, zip(lines, expected[0], strict=True)))


def test_empty_inputs_get_empty_outputs(model, tmp_path):
    (folder := tmp_path / "in").mkdir()
    parquet.write_table(typed_table(), folder / "a.parquet")
    parquet.write_table(typed_table()[:0], folder / "b.parquet")
    (folder / "c.jsonl").touch()
    assert score_directly(model, folder, tmp_path / "out").files == 3
    full, empty = (parquet.read_table(tmp_path / f"out/{name}.parquet") for name in "ab")
    assert (len(empty), empty.schema) == (0, full.schema)
    assert (tmp_path / "out/c.jsonl").read_bytes() == b""


def test_what_cannot_be_written_again_is_refused(model, tmp_path):
    (wrapped := tmp_path / "a.json").write_text(json.dumps({"data": ROWS}))
    for file in (wrapped, write(tmp_path, "a.xlsx", [(text, "x") for text in TEXTS])):
        with pytest.raises(GramshardError, match="Save it as JSON Lines, CSV or Parquet"):
            score_directly(model, file, tmp_path / "out")
    assert not (tmp_path / "out").exists()
