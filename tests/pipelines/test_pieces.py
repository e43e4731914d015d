"""Large files read in pieces, and tiny ones in groups, give what one reading of each gives."""

import gzip
import json

import pytest
from helpers import (
    build_directly,
    content_of,
    prepare_build,
    run_stages,
    stored_rows,
    topic_rows,
    write_csv,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from writers import WRITERS, write

from gramshard.pipelines.engine import tasks
from gramshard.pipelines.request import BuildRequest, prepare
from gramshard.pipelines.steps.plan_splits import load_plan
from gramshard.readers.detection import detect_layout
from gramshard.readers.sizes import text_per_byte
from gramshard.runtime.errors import GramshardError
from gramshard.schemas.settings import ReadSettings

CUTTABLE = {"a.csv", "semicolons.csv", "a.tsv", "a.jsonl", "a.parquet", "a.feather", "a.txt"}
CELLS = ["plain", "", '"quoted"', '"a, b"', '"two\nlines"', '"open', 'shut"', '5" nail', "\ufeffé"]
LINES = st.one_of(
    st.tuples(st.sampled_from(CELLS), st.sampled_from(["x", "y", ""])).map("|".join),
    st.sampled_from(["", "text|label", "a|b|c", "fine|x", "good|y"]),
)


def reads_that_gave_rows(path, piece_bytes):
    job = prepare_build(path.with_name("probe"), path, sizes={"piece_bytes": piece_bytes})
    run_stages(job, tasks.stages_of(job)[:3])
    return len({part.read for part in load_plan(job).parts})


def assert_pieces_change_nothing(path, piece_bytes, **chosen):
    whole = build_directly(path.with_name("whole"), path, **chosen)
    cut = build_directly(path.with_name("cut"), path, sizes={"piece_bytes": piece_bytes}, **chosen)
    assert cut.manifest == whole.manifest
    return cut


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_is_cut_or_else_read_whole(tmp_path, name):
    rows = topic_rows(100)
    rows[70] = ("", rows[70][1])
    path = write(tmp_path, name, rows)
    assert assert_pieces_change_nothing(path, 1_500).split("train").rows == 99
    assert (reads_that_gave_rows(path, 1_500) > 3) == (name in CUTTABLE)


def test_a_compressed_file_and_one_with_line_breaks_in_fields_are_read_whole(tmp_path):
    rows = topic_rows(300)
    packed = tmp_path / "packed/a.csv.gz"
    packed.parent.mkdir()
    packed.write_bytes(gzip.compress(write_csv(tmp_path / "a.csv", rows).read_bytes()))
    rows[200] = ("one line of many, so\n" * 300, "food")
    for path in (packed, write_csv(tmp_path / "a.csv", rows)):
        assert (
            sum(s.rows for s in assert_pieces_change_nothing(path, 1_000).manifest.splits.values())
            == 300
        )
        assert reads_that_gave_rows(path, 1_000) == 1


@settings(max_examples=40)
@given(
    st.lists(LINES, max_size=25),
    st.sampled_from(",\t"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.integers(25, 120),
    st.booleans(),
)
def test_any_cut_of_awkward_lines_gives_the_same_dataset(
    tmp_path_factory, lines, delimiter, end, encoding, piece_bytes, has_last_end
):
    text = "\n".join(["Title", "text|label", *["a b|x", "c d|y"] * 3, *lines]) + "\n" * has_last_end
    path = tmp_path_factory.mktemp("cuts") / "a.csv"
    path.write_bytes(text.replace("|", delimiter).replace("\n", end).encode(encoding))
    chosen = {"delimiter": delimiter, "max_rejected": 99, "min_count": 1}
    assert_pieces_change_nothing(path, piece_bytes, **chosen)


def test_an_error_in_a_later_piece_is_the_one_that_a_whole_reading_gives(tmp_path):
    path = write_csv(tmp_path / "a.csv", [*topic_rows(2_000), *[("a", "b", "c")] * 50])
    with pytest.raises(GramshardError, match=r"50 of 2,050 rows.*a\.csv, row 2002 "):
        build_directly(tmp_path / "out", path, sizes={"piece_bytes": 9_000})


def test_tiny_files_share_parts_and_keep_their_origins(tmp_path):
    rows = topic_rows(1_200)
    (tmp_path / "in").mkdir()
    for number in range(600):
        write_csv(tmp_path / f"in/{number}.csv", rows[2 * number : 2 * number + 2])
    for number in (5, 300):
        (tmp_path / f"in/{number}-empty.csv").touch()
    job = prepare_build(tmp_path / "probe", tmp_path / "in")
    run_stages(job, tasks.stages_of(job)[:3])
    assert len(load_plan(job).parts) == 3

    dataset = build_directly(tmp_path / "out", tmp_path / "in", valid_fraction=0)
    origins = [(dataset.manifest.inputs[r["file"]].path, r["record"]) for r in stored_rows(dataset)]
    assert origins == [(f"{tmp_path}/in/{n // 2}.csv", 2 + n % 2) for n in range(1_200)]
    one = build_directly(tmp_path / "one", write_csv(tmp_path / "a.csv", rows), valid_fraction=0)
    assert content_of(dataset)["vocab"] == content_of(one)["vocab"]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.feather", "a.csv.gz"])
def test_the_size_of_the_text_is_estimated_from_any_format(tmp_path, name):
    rows = topic_rows(3_000)
    path = write(tmp_path, name.removesuffix(".gz"), rows)
    if name.endswith(".gz"):
        path.write_bytes(gzip.compress(path.read_bytes()))
    estimate = text_per_byte(detect_layout(path, ReadSettings())) * path.stat().st_size
    assert 0.9 < estimate / sum(len(text) for text, _ in rows) < 1.7


def test_the_size_of_multi_label_text_counts_the_rows_with_several_labels(tmp_path):
    rows = [{"text": f"row {n} " * 10, "label": ["a", "b"][: 1 + n % 2]} for n in range(200)]
    (path := tmp_path / "a.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    files = {"train": [path], "valid": [], "test": []}
    prepared = prepare(BuildRequest(files=files, output=tmp_path / "out", settings={}))
    assert prepared.text_bytes() == pytest.approx(sum(len(x["text"]) for x in rows), rel=0.1)
