"""Predicting, evaluating, exporting and scoring with a regression model."""

import csv
import json
import pickle
import random
from statistics import StatisticsError, correlation

import numpy as np
import pyarrow as pa
import pytest
from every_model import OWN
from helpers import build_directly, json_lines, topic_rows, write_csv, write_tiny_encoder
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet
from scoring import contents_of, corpus_rows, score_directly, small_blocks, write_json_lines

from gramshard.inference.evaluation.regression import RegressionEvaluation
from gramshard.pipelines.scoring.top import _sortable_bits
from gramshard.runtime.errors import UsageError
from gramshard.trainer import evaluate, export, load_model, train

MODELS = {
    "fasttext": {},
    "bag": {"model": "bag", "lr": 0.05},
    "bilstm": {"model": "bilstm", "dim": 16, "width": 16, "lr": 0.02},
    "own": {"model": OWN, "dim": 8, "lr": 0.02},
    "bert": {"model": "bert", "lr": 2e-3, "precision": "fp32"},
}
HEADER = ("text", "score", "id")


def rated_rows(count, seed):
    """Each topic has its own level, and two of the levels are negative."""
    rows, rng = topic_rows(count, seed, longest=4), random.Random(seed)
    levels = dict(zip(sorted({x for _, x in rows}), (-300, -100, 100, 300), strict=False))
    return [(x, levels[y] + rng.randrange(-20, 21), n) for n, (x, y) in enumerate(rows)]


def scores_of(model, texts, code=None):
    return [x.score for x in load_model(model, code).predict(texts)]


@pytest.fixture(scope="module")
def rated(tmp_path_factory):
    """A folder with two files, their dataset, and a default model."""
    folder = tmp_path_factory.mktemp("rated")
    write_csv(folder / "train.csv", rated_rows(480, 0), HEADER)
    write_csv(folder / "test.csv", rated_rows(90, 1), HEADER)
    train(build_rated(folder, folder / "dataset", "basic-english"), folder / "model")
    return folder


def build_rated(files, output, tokenizer):
    chosen = {"task": "regression", "tokenizer": tokenizer, "keep_column": "id"}
    return build_directly(output, files / "train.csv", test=files / "test.csv", **chosen).root


@pytest.mark.parametrize("name", MODELS)
def test_every_model_predicts_explains_and_keeps_its_accuracy_when_quantized(
    rated, tmp_path, cli, name
):
    dataset, model, code = rated / "dataset", tmp_path / "model", OWN if name == "own" else None
    if name == "bert":
        dataset = build_rated(rated, tmp_path / "pieces", write_tiny_encoder(tmp_path / "encoder"))
    train(dataset, model, epochs=4, batch_size=32, **MODELS[name])
    texts, targets, _ = zip(*rated_rows(90, 1), strict=True)
    scores = scores_of(model, texts, code)
    rmse = np.sqrt(np.mean(np.subtract(scores, targets) ** 2))
    for rows in (dataset, rated / "test.csv"):
        result = evaluate(model, rows, code=code)
        assert (result.rows, result.beats_baseline) == (90, True)
        assert result.rmse == pytest.approx(rmse, rel=1e-3)
    copy = pickle.loads(pickle.dumps(load_model(model, code)))
    assert [x.score for x in copy.predict(texts)] == pytest.approx(scores)
    export(model, tmp_path / "small")
    small = evaluate(tmp_path / "small", dataset, code=code)
    assert abs(small.rmse - rmse) < 0.01 * result.baseline_rmse

    flags = ["--explain", "--json", *(["--code", code] if code else [])]
    for line in json_lines(cli("predict", model, texts[0], "", *flags).out):
        why = line["explanation"]
        assert why["score"] == pytest.approx(line["score"], abs=0.01)
        assert why["exact"] == (name in ("fasttext", "bag"))
        total = why["bias"] + sum(x["weight"] for x in why["ngrams"])
        assert not why["exact"] or total == pytest.approx(line["score"], abs=0.01)


def plain_ranks(values):
    return [sum(y < x for y in values) + values.count(x) / 2 for x in values]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(-3, 3), st.integers(-9, 9)), min_size=1, max_size=40))
def test_the_scores_match_a_plain_reference(pairs):
    targets, scores = zip(*pairs, strict=True)
    result = RegressionEvaluation("rows", 0, np.float32(targets), np.float32(scores))
    try:
        spearman = pytest.approx(correlation(plain_ranks(targets), plain_ranks(scores)))
    except StatisticsError:
        spearman = None
    assert result.spearman == spearman
    assert result.mae == pytest.approx(sum(abs(x - y) for x, y in pairs) / len(pairs))
    assert result.rmse**2 == pytest.approx(sum((x - y) ** 2 for x, y in pairs) / len(pairs))
    assert 0 <= result.interval[0] <= result.rmse <= result.interval[1]
    assert not result.beats_baseline or result.rmse < result.baseline_rmse
    json.dumps(result.to_json(), allow_nan=False)


def test_the_interval_holds_the_true_rmse_19_times_in_20():
    errors = np.random.default_rng(0).normal(0, 2, (1_000, 200))
    intervals = [RegressionEvaluation("rows", 0, 0 * x, x).interval for x in errors]
    assert 930 <= sum(low <= 2 <= high for low, high in intervals) <= 970


def test_predict_prints_and_saves_the_score(rated, tmp_path, cli):
    model, (text, *_) = rated / "model", rated_rows(90, 1)[0]
    (score,) = scores_of(model, [text])
    assert cli("predict", model, text).out == f"{score:.6g}\n"
    assert json_lines(cli("predict", model, text, "--json").out) == [{"score": score}]
    assert "a score of" in cli("predict", model, text, "--explain").out
    assert scores_of(model, [""]) == pytest.approx(load_model(model).manifest.base_rates)
    for name in ("out.csv", "out.parquet", "out.jsonl"):
        command = "predict", model, "--file", rated / "test.csv", "-o", tmp_path / name
        assert [cli(*command, *x).status for x in ([], [], ["--overwrite"])] == [0, 1, 0]
    first = json_lines((tmp_path / "out.jsonl").read_text())[0]
    assert list(first) == [*HEADER, "score.1"]
    assert first["score.1"] == pytest.approx(score)
    other = write_csv(tmp_path / "other.csv", rated_rows(9, 2), HEADER)
    assert "unrelated file" in cli(*command[:-1], other, "--overwrite").err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict {model} soup --top-k 2", "takes no --top-k"),
        ("predict {model} --file {file} -o {out} --top-k 2", "takes no --top-k"),
        ("predict {model} soup --threshold 0.5", "takes no --threshold"),
        ("eval {model} {file} --threshold 0.5", "takes no --threshold"),
        ("eval {model} {file} --top-k 2", "is for a multi-label model"),
        ("eval {model} {file} --target-precision 0.9", "is for a model that predicts labels"),
        ("score {model} {file} -o {out} --keep good --top 0.1", "--keep is for labels"),
        ("score {model} {file} -o {out} --min-probability 0.5", "--min-probability is for labels"),
        ("score {model} {file} -o {out}", 'already has a column "score"'),
    ],
)
def test_refusals(rated, tmp_path, cli, command, message):
    paths = {"model": rated / "model", "file": rated / "test.csv", "out": tmp_path / "out"}
    outcome = cli(*command.format(**paths).split())
    assert outcome.status != 0
    assert message in " ".join(outcome.err.split())


def test_python_refuses_what_the_command_does(rated):
    with pytest.raises(UsageError, match="top_k"):
        load_model(rated / "model").predict(["soup"], top_k=2)


@pytest.mark.parametrize("source", ["dataset", "test.csv"])
def test_eval_lists_the_largest_errors_first(rated, tmp_path, cli, source):
    file, page, rows = tmp_path / "wrong.jsonl", tmp_path / "page.html", rated_rows(90, 1)
    flags = ["--mistakes", file, "--html", page, "--overwrite"]
    flags += [] if source == "dataset" else ["--keep-column", "id"]
    assert cli("eval", rated / "model", rated / source, *flags).out.startswith("RMSE ")
    result = json.loads(cli("eval", rated / "model", rated / source, *flags, "--json").out)
    found = json_lines(file.read_text())
    assert {(x["text"], x["target"], int(x["id"])) for x in found} == set(rows)
    errors = [abs(x["error"]) for x in found]
    assert errors == sorted(errors, reverse=True)
    assert result["mae"] == pytest.approx(np.mean(errors))
    assert all(x in page.read_text() for x in ("Predicted against true", "Largest errors"))


def test_eval_says_when_the_mean_is_as_good(rated, tmp_path, cli):
    rows = [(text, -target, n) for text, target, n in rated_rows(90, 1)]
    file = write_csv(tmp_path / "opposite.csv", rows, HEADER)
    assert "no better than that baseline" in cli("eval", rated / "model", file).out
    assert "no better" not in cli("eval", rated / "model", rated / "test.csv").out
    assert "regression, on a target" in cli("inspect", rated / "model").out


def test_validation_rows_are_scored_by_the_model_that_did_not_see_them(rated):
    summary = load_model(rated / "model").manifest.training
    result = evaluate(rated / "model", rated / "dataset", "valid")
    assert result.rmse == pytest.approx(summary.valid_rmse, rel=0.02)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(width=32, allow_nan=False), min_size=1))
def test_scores_sort_as_their_bits_do(values):
    scores = np.float32(values)
    assert scores[np.argsort(_sortable_bits(scores))].tolist() == sorted(values)


@pytest.mark.parametrize("top", [None, 0, 0.1, 0.8, 1])
def test_score_keeps_the_highest_values(rated, tmp_path, cli, top):
    rows = corpus_rows(100) * 2
    file = write_json_lines(tmp_path / "in/rows.jsonl", rows)
    with small_blocks():
        for workers in (1, 3):
            score_directly(rated / "model", file, tmp_path / str(workers), top=top, workers=workers)
    assert contents_of(tmp_path / "1") == contents_of(tmp_path / "3")
    scores = scores_of(rated / "model", [row["text"] for row in rows])
    ranked = sorted(range(200), key=lambda at: -scores[at])
    kept = sorted(ranked[: None if top is None else round(200 * top)])
    assert scores[ranked[159]] < 0
    expected = [rows[at] | {"score": pytest.approx(scores[at], abs=1e-3)} for at in kept]
    assert json_lines((tmp_path / "1/rows.jsonl").read_text()) == expected
    manifest = json.loads(cli("inspect", tmp_path / "1", "--json").out)
    assert sum(band["rows"] for band in manifest["histogram"]) == 200
    lowest = pytest.approx(min(scores[at] for at in kept), abs=1e-3) if top else None
    assert manifest["threshold"] == lowest
    assert "Rows by the score" in cli("inspect", tmp_path / "1").out


def test_score_adds_one_column_in_every_format(rated, tmp_path):
    texts, inputs = [row["text"] for row in corpus_rows(30)], tmp_path / "in"
    inputs.mkdir()
    write_csv(inputs / "a.csv", list(enumerate(texts)), ("id", "text"))
    parquet.write_table(pa.table({"text": texts}), inputs / "b.parquet")
    (inputs / "c.txt").write_text("\n".join(texts))
    score_directly(rated / "model", inputs / "*.*", out := tmp_path / "out", prefix="q_")
    expected = pytest.approx(scores_of(rated / "model", texts), abs=1e-3)
    lines = (out / "a.csv").read_text().splitlines()
    assert [float(row["q_score"]) for row in csv.DictReader(lines)] == expected
    assert parquet.read_table(out / "b.parquet").to_pydict() == {"text": texts, "q_score": expected}
    assert [float(x.split("\t")[1]) for x in (out / "c.txt").read_text().splitlines()] == expected
