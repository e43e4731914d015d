"""`score`: which rows it keeps, how it accounts for them, and what a rerun does."""

import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from helpers import json_lines, run_stages
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet
from scoring import contents_of, corpus_rows, score_directly, small_blocks, write_json_lines

from gramshard.inference.classifier import Classifier
from gramshard.inspection.scores import load_scores
from gramshard.pipelines.engine import tasks
from gramshard.pipelines.scoring.planning import load_tasks
from gramshard.runtime.errors import GramshardError, RetryableError, UsageError
from gramshard.trainer import load_model, train

NAMES = ["a/part-2.jsonl", "a/part-10.jsonl", "b/part-2.jsonl"]


@pytest.fixture
def crawl(tmp_path):
    for seed, name in enumerate(NAMES):
        write_json_lines(tmp_path / "crawl" / name, corpus_rows(120, seed))
    return tmp_path / "crawl"


@pytest.fixture
def rows_scored(monkeypatch):
    counts, real = [], Classifier.field_probabilities
    monkeypatch.setattr(
        Classifier, "field_probabilities", lambda x, y: counts.append(len(y[0])) or real(x, y)
    )
    return counts


def rows_in(folder, names=NAMES):
    return [row for name in names for row in json_lines((folder / name).read_text())]


def food_scores(model, rows):
    found = load_model(model).predict([row["text"] for row in rows], top_k=3)
    return np.array([next(x.probability for x in each.top if x.label == "food") for each in found])


@pytest.mark.parametrize(
    "given", ["crawl", "crawl/**/*.jsonl", "crawl/*/part*", [f"crawl/{x}" for x in NAMES]]
)
def test_each_input_gets_an_output_under_its_relative_name(model, crawl, monkeypatch, given):
    monkeypatch.chdir(crawl.parent)
    score_directly(model, given, "out")
    assert sorted(contents_of(Path("out"))) == sorted(NAMES)
    assert sorted(path.name for path in Path().iterdir()) == ["crawl", "out"]


def test_every_row_is_accounted_for(model, crawl, tmp_path):
    rows = rows_in(crawl)
    lines = (crawl / NAMES[1]).read_text().splitlines()
    (crawl / NAMES[1]).write_text("\n".join([*lines[:100], "", '{"text": "cut', *lines[100:]]))
    with small_blocks():
        done = score_directly(
            model, crawl, tmp_path / "out", keep="FOOD", min_probability=0.6, workers=3
        )
    scores = food_scores(model, rows)
    assert [row["id"] for row in rows_in(tmp_path / "out")] == [
        x["id"] for x, y in zip(rows, scores >= 0.6, strict=True) if y
    ]
    assert (done.rows_read, done.rows, done.rejected) == (361, (scores >= 0.6).sum(), 1)
    assert done.filtered == 360 - done.rows
    (reject,) = json_lines((tmp_path / f"out/.gramshard/rejects/{NAMES[1]}.jsonl").read_text())
    assert (reject["record"], reject["reason"], reject["content"]) == (
        102,
        "broken JSON",
        '{"text": "cut',
    )

    manifest = load_scores(tmp_path / "out")
    assert [band.rows for band in manifest.histogram] == np.histogram(scores, 20, (0, 1))[
        0
    ].tolist()
    for band in manifest.histogram:
        assert len(band.examples) == min(band.rows, 2)
        for row in band.examples:
            line = (crawl / row.file).read_text().splitlines()[row.record - 1]
            assert (
                json.loads(line)["text"].startswith(row.text) and band.low <= row.score <= band.high
            )


@settings(max_examples=15)
@given(st.sampled_from([0, 0.001, 0.1, 0.37, 0.5, 1]), st.integers(1, 3), st.integers(2, 90))
def test_top_is_exact_and_ties_go_to_the_earlier_row(
    model, tmp_path_factory, top, workers, distinct
):
    folder, texts = tmp_path_factory.mktemp("top"), [row["text"] for row in corpus_rows(distinct)]
    rows = [{"id": n, "text": texts[n * 7 % distinct]} for n in range(300)]
    write_json_lines(folder / "in/a.jsonl", rows[:200])
    parquet.write_table(pa.Table.from_pylist(rows[200:]), folder / "in/b.parquet", 30)
    with small_blocks():
        score_directly(model, folder / "in", folder / "out", keep="food", top=top, workers=workers)
    found = [
        *rows_in(folder / "out", ["a.jsonl"]),
        *parquet.read_table(folder / "out/b.parquet").to_pylist(),
    ]
    best = np.argsort(-food_scores(model, rows), kind="stable")[: round(top * 300)]
    assert [row["id"] for row in found] == sorted(best.tolist())


def test_top_scores_each_row_once_even_as_the_corpus_grows(model, crawl, tmp_path, rows_scored):
    chosen = {"keep": "food", "top": 0.2}
    score_directly(model, crawl, tmp_path / "out", **chosen)
    assert sum(rows_scored) == 360
    write_json_lines(crawl / "a/part-3.jsonl", [{"text": "soup salt bread butter"}] * 40)
    done = score_directly(model, crawl, tmp_path / "out", **chosen)
    assert (sum(rows_scored), done.files_reused, done.rows) == (400, 3, 80)
    assert (
        score_directly(model, crawl, tmp_path / "out", keep="food", top=0.5, overwrite=True).rows
        == 200
    )
    assert sum(rows_scored) == 400
    score_directly(model, crawl, tmp_path / "fresh", keep="food", top=0.5)
    assert contents_of(tmp_path / "out") == contents_of(tmp_path / "fresh")


def test_a_rerun_takes_only_new_changed_and_lost_files(model, crawl, tmp_path, rows_scored):
    out = crawl / "scored"  # among the inputs, where it must not be read
    score_directly(model, crawl, out)
    assert score_directly(model, crawl, out).files_reused == 3 and sum(rows_scored) == 360
    write_json_lines(crawl / "c/new.jsonl", corpus_rows(7))
    write_json_lines(crawl / NAMES[0], corpus_rows(11))
    (out / NAMES[1]).unlink()
    done = score_directly(model, crawl, out)
    assert (done.files, done.files_reused, done.rows, sum(rows_scored)) == (4, 1, 258, 360 + 138)
    shutil.move(out, tmp_path / "moved")
    score_directly(model, crawl, tmp_path / "fresh")
    assert contents_of(tmp_path / "moved") == contents_of(tmp_path / "fresh")


@pytest.mark.parametrize("chosen", [{}, {"keep": "food", "top": 0.5}], ids=["all", "top"])
@pytest.mark.parametrize("workers", [1, 3])
def test_a_damaged_file_is_named_after_the_others_are_kept(model, crawl, tmp_path, chosen, workers):
    whole = gzip.compress((crawl / NAMES[0]).read_bytes() * 12)
    (crawl / "0.jsonl.gz").write_bytes(whole[:-30])
    (crawl / "1.parquet").touch()
    (crawl / "2.jsonl").write_text('{"text": "soup"}\n' * 2_000 + "broken\n" * 100)
    out = tmp_path / "out"
    with small_blocks():
        with pytest.raises(
            GramshardError,
            match=r"3 files could not.*0\.jsonl\.gz is cut off.*1\.parquet.*2\.jsonl",
        ):
            score_directly(model, crawl, out, workers=workers, **chosen)
        assert sorted(contents_of(out)) == sorted(NAMES) and len(load_scores(out).failures) == 3
        (crawl / "0.jsonl.gz").write_bytes(whole)
        (crawl / "1.parquet").unlink(), (crawl / "2.jsonl").unlink()
        assert score_directly(model, crawl, out, workers=workers, **chosen).files_reused == 3
        score_directly(model, crawl, tmp_path / "fresh", **chosen)
    assert contents_of(out) == contents_of(tmp_path / "fresh")


@pytest.mark.parametrize("chosen", [{}, {"keep": "food", "top": 0.3}], ids=["all", "top"])
def test_stopping_after_any_stage_changes_no_byte(model, crawl, tmp_path, chosen, rows_scored):
    (crawl / "c.jsonl.gz").write_bytes(gzip.compress((crawl / NAMES[0]).read_bytes()))
    with small_blocks():
        for reached in range(1, 6):

            def stop(_, job, *__, reached=reached):
                run_stages(job, tasks.stages_of(job)[:reached])
                raise RetryableError("stopped")

            with pytest.raises(RetryableError):
                score_directly(model, crawl, tmp_path / "out", run=stop, workers=3, **chosen)
        done = score_directly(model, crawl, tmp_path / "out", workers=2, **chosen)
        assert sum(rows_scored) == done.rows_read == 480
        score_directly(model, crawl, tmp_path / "fresh", **chosen)
    assert contents_of(tmp_path / "out") == contents_of(tmp_path / "fresh")
    assert load_scores(tmp_path / "out") == load_scores(tmp_path / "fresh")


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.parquet"])
def test_one_large_file_is_shared_among_the_workers(model, tmp_path, name):
    file, counts = write_json_lines(tmp_path / name, corpus_rows(600)), []
    if name.endswith(".gz"):
        file.write_bytes(gzip.compress(file.read_bytes()))
    elif name.endswith(".parquet"):
        parquet.write_table(pa.Table.from_pylist(corpus_rows(600)), file)

    def run(_, job, *__):
        run_stages(job)
        counts.append(len(load_tasks(job).tasks))
        tasks.finish(job)

    with small_blocks():
        assert score_directly(model, file, tmp_path / "out", run=run, workers=4).rows == 600
    assert counts == [16]


def test_only_overwrite_replaces_other_results(model, dataset, crawl, tmp_path):
    out = tmp_path / "out"
    score_directly(model, crawl, out)
    before = contents_of(out)
    shutil.copytree(crawl, tmp_path / "other")
    train(dataset.root, tmp_path / "m", epochs=1)
    for arguments, chosen in [
        ((model, crawl), {"keep": "food", "top": 0.5}),
        ((tmp_path / "m", crawl), {}),
        ((model, tmp_path / "other"), {}),
        ((model, crawl / "a"), {}),
    ]:
        with pytest.raises(GramshardError, match="overwrite=True"):
            score_directly(*arguments, out, **chosen)
    assert contents_of(out) == before and load_scores(out).rows == 360
    (out / "mine.txt").write_text("kept")
    score_directly(model, crawl / "b", out, overwrite=True)
    assert sorted(contents_of(out)) == ["mine.txt", "part-2.jsonl"]
    for place in (crawl, tmp_path / "other"):
        with pytest.raises(GramshardError, match=r"another folder|holds something else"):
            score_directly(model, crawl, place, overwrite=True)


def test_a_taken_column_is_refused_and_a_prefix_avoids_it(model, tmp_path):
    rows = [{"text": "soup"}] * 1_200 + [{"text": "goal", "probability": 1}]
    for name, some in (("late", rows), ("early", rows[-9:])):
        file = write_json_lines(tmp_path / f"{name}.jsonl", some)
        with pytest.raises(
            GramshardError, match=r'already has a column "probability"\. Pass `prefix`'
        ):
            score_directly(model, file, tmp_path / name)
        score_directly(model, file, tmp_path / name, prefix="my_")
        last = rows_in(tmp_path / name, [file.name])[-1]
        assert (last["probability"], last["my_predicted_label"]) == (1, "sport")


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"top": 0.1}, "Name the label"),
        ({"keep": "food"}, "needs `min_probability` or `top`"),
        ({"keep": "food", "top": 0.1, "min_probability": 0.5}, "not both"),
        ({"keep": "food", "top": 10}, "from 0 to 1"),
        ({"keep": "drink", "top": 0.1}, 'no label "drink". It has: food, sport, tech'),
        ({"sheet": "a"}, "does not apply to JSON Lines"),
    ],
)
def test_wrong_usage_is_refused_before_any_work(model, crawl, tmp_path, chosen, message):
    with pytest.raises(UsageError, match=message):
        score_directly(model, crawl, tmp_path / "out", **chosen)
    assert not (tmp_path / "out").exists()


def test_the_command_runs_on_beam_and_inspect_shows_the_bands(cli, model, crawl, tmp_path):
    done = cli(
        "score",
        model,
        crawl,
        "-o",
        tmp_path / "out",
        "--keep=food",
        "--top=0.25",
        "--json",
        "--workers=2",
    )
    summary = json.loads(done.out)
    assert summary.pop("seconds") > 0
    assert summary == {
        "files": 3,
        "files_reused": 0,
        "rows_read": 360,
        "rows": 90,
        "filtered": 270,
        "rejected": 0,
    }
    score_directly(model, crawl, tmp_path / "direct", keep="food", top=0.25)
    assert contents_of(tmp_path / "out") == contents_of(tmp_path / "direct")
    shown = cli("inspect", tmp_path / "out").out
    lowest = min(row["score"] for row in rows_in(tmp_path / "out"))
    assert f'the top 25%: rows where the probability of "food" is at least {lowest:g}' in shown
    assert "0.00 to 0.05" in shown and "A row from each band" in shown and NAMES[2] in shown
    assert json.loads(cli("inspect", tmp_path / "out", "--json").out)["rows"] == 90
