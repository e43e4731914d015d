"""`--transform`: the user's own step in a build, in `score`, and in serving."""

import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from helpers import build_directly, json_lines, stored_rows, topic_rows, write_csv
from pyarrow import parquet
from scoring import corpus_rows, score_directly, small_blocks, write_json_lines
from writers import write

from gramshard.inspection.scores import load_scores
from gramshard.pipelines import build
from gramshard.runtime.errors import GramshardError, UsageError, UserCodeError
from gramshard.runtime.user_code import UserFunction
from gramshard.schemas.dataset import Dataset
from gramshard.trainer import evaluate, export, load_model, train

STEPS = """
import pyarrow.compute as pc

def no_tech(batch):
    return batch.filter(pc.not_equal(batch["label"], "tech"))

def reverse(batch):
    at = batch.schema.get_field_index("text")
    return batch.set_column(at, "text", pc.utf8_reverse(batch["text"]))

def fail(batch):
    return 1 / 0  # --limit
"""
ROWS = topic_rows(300)


@pytest.fixture
def steps(tmp_path):
    (tmp_path / "steps.py").write_text(STEPS)
    return lambda name: f"{tmp_path / 'steps.py'}:{name}"


def even_ids_in_capitals(batch):
    batch = batch.filter(pc.equal(pc.bit_wise_and(batch["id"].cast(pa.int64()), 1), 0))
    return batch.set_column(
        batch.schema.get_field_index("text"), "text", pc.utf8_upper(batch["text"])
    )


def ids_and_labels(dataset):
    return [(row["tokens"], row["label"]) for row in stored_rows(dataset)]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet", "a.xlsx"])
def test_a_build_counts_the_dropped_rows(tmp_path, steps, name):
    found = build_directly(
        tmp_path / "a", write(tmp_path, name, ROWS), transform=steps("no_tech"), valid_fraction=0
    )
    rest = [row for row in ROWS if row[1] != "tech"]
    expected = build_directly(tmp_path / "b", write_csv(tmp_path / "b.csv", rest), valid_fraction=0)
    assert ids_and_labels(found) == ids_and_labels(expected)
    train_split = found.split("train")
    assert (train_split.rows_read, train_split.rejected_by_reason) == (
        300,
        {"dropped by the transform": 100},
    )
    assert not found.manifest.transform.rewrote_text
    train(found.root, tmp_path / "m", epochs=1)
    assert load_model(tmp_path / "m").predict(["soup"])[0].label == "food"


def test_a_transform_sees_other_columns_with_their_types_and_may_rewrite_labels(tmp_path):
    rows = [
        {"text": text, "label": n % 5, "meta": {"ok": n % 3 > 0}}
        for n, (text, _) in enumerate(ROWS)
    ]

    def polarity(batch):
        batch = batch.filter(pc.struct_field(batch["meta"], "ok"))
        return batch.set_column(
            1, "label", pc.if_else(pc.greater(batch["label"], 2), "high", "low")
        )

    file = write_json_lines(tmp_path / "a.jsonl", rows)
    dataset = build_directly(tmp_path / "d", file, transform=polarity, valid_fraction=0)
    assert dataset.split("train").label_counts == {"high": 80, "low": 120}


def test_a_model_of_rewritten_text_serves_no_other(cli, tmp_path, steps, caplog):
    file, model = write_csv(tmp_path / "a.tsv", ROWS, None, delimiter="\t"), tmp_path / "out/model"
    done = cli("run", file, "-o", tmp_path / "out", "--transform", steps("reverse"))
    assert done.status == 0 and f"--transform={steps('reverse')}" in done.err
    export(model, tmp_path / "small")
    for words in (
        ["predict", model, "soup"],
        ["predict", tmp_path / "small", "soup"],
        ["eval", model, file],
        ["vectors", model, "soup", "--sentences"],
        ["score", model, file, "-o", tmp_path / "scored"],
    ):
        refused = cli(*words)
        assert refused.status == 2 and "steps.py:reverse rewrote" in refused.err
    served = load_model(model, transform=steps("reverse")).predict(["soup salt", "goal team"])
    assert [x.label for x in served] == ["food", "sport"] and "differs" not in caplog.text
    assert served == load_model(model, transform="none").predict(["tlas puos", "maet laog"])
    assert evaluate(model, file, transform=steps("reverse")).accuracy > 0.95
    (explained,) = json_lines(
        cli("predict", model, "soup", "--explain", "--json", "--transform", steps("reverse")).out
    )
    assert "puos" in [reason["ngram"] for reason in explained["explanation"]["ngrams"]]
    with pytest.raises(UserCodeError, match="every text needs a prediction"):
        load_model(model, transform=steps("no_tech")).predict(["soup"])
    assert "differs from that of steps.py:reverse" in caplog.text
    plain = build_directly(tmp_path / "plain", file, vocab_from=model)
    with pytest.raises(GramshardError, match="was built without it"):
        evaluate(model, plain.root)
    assert load_model(model, transform="none").manifest.format_version >= 4


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.csv"])
@pytest.mark.parametrize("chosen", [{}, {"keep": "food", "top": 0.5}], ids=["all", "top"])
def test_score_writes_the_rewritten_rows_and_counts_the_dropped(model, tmp_path, name, chosen):
    def save(path, rows):
        if path.suffix == ".csv":
            return write_csv(path, [row.values() for row in rows], list(rows[0]))
        if path.suffix == ".parquet":
            parquet.write_table(pa.Table.from_pylist(rows), path)
            return path
        return write_json_lines(path, rows)

    def load(path):
        return (
            parquet.read_table(path).to_pylist() if name.endswith("parquet") else path.read_text()
        )

    rows = corpus_rows(200)
    (tmp_path / "by hand").mkdir()
    by_hand = save(
        tmp_path / "by hand" / name, [x | {"text": x["text"].upper()} for x in rows[::2]]
    )
    score_directly(model, by_hand, tmp_path / "expected", **chosen)
    with small_blocks():
        done = score_directly(
            model,
            save(tmp_path / name, rows),
            tmp_path / "out",
            transform=even_ids_in_capitals,
            workers=2,
            **chosen,
        )
    assert load(tmp_path / "out" / name) == load(tmp_path / "expected" / name)
    assert (done.rows_read, done.rows) == (200, 50 if chosen else 100)
    assert load_scores(tmp_path / "out").dropped_by_transform == 100


def test_the_source_is_part_of_the_key(model, tmp_path, steps):
    file = write_csv(tmp_path / "a.csv", ROWS)
    build_directly(tmp_path / "d", file, transform=steps("no_tech"))
    score_directly(model, file, tmp_path / "s", transform=steps("no_tech"))
    assert build(file, tmp_path / "d", transform=steps("no_tech")).up_to_date
    (tmp_path / "steps.py").write_text(STEPS.replace("tech", "food").replace("no_food", "no_tech"))
    with pytest.raises(GramshardError, match="other inputs or settings"):
        build(file, tmp_path / "d", transform=steps("no_tech"))
    with pytest.raises(GramshardError, match="other settings"):
        score_directly(model, file, tmp_path / "s", transform=steps("no_tech"))


def test_a_functions_key_follows_its_values_and_not_its_process():
    script = """
import re, sys
from gramshard.runtime.user_code import UserFunction
WORDS, PATTERN = {"a", "bb", "ccc", sys.argv[1]}, re.compile("x+")
def helper(text): return [word in WORDS or word in {"p", "q", "r"} for word in PATTERN.split(text)]
def make(limit): return lambda batch: helper(batch)[:limit]
print(UserFunction.of(make(int(sys.argv[2])), "--transform").checksum)
"""

    def checksum(seed, *values, blank_lines=0):
        command = [sys.executable, "-c", "\n" * blank_lines + script, *values]
        return subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed})

    assert checksum("1", "d", "5") == checksum("2", "d", "5", blank_lines=3)
    assert len({checksum("1", "d", "5"), checksum("1", "e", "5"), checksum("1", "d", "6")}) == 3


def test_a_function_reaches_real_workers_with_every_import_allowed(tmp_path):
    def needs_torch(batch):
        import torch

        return batch[: int(torch.tensor(200))]

    build(
        write_csv(tmp_path / "a.csv", ROWS), tmp_path / "d", transform=needs_torch, valid_fraction=0
    )
    assert Dataset(tmp_path / "d").split("train").rows == 200


@pytest.mark.parametrize("command", ["build", "score"])
def test_an_error_shows_the_functions_own_traceback(cli, model, tmp_path, steps, command):
    words = [command, *([model] if command == "score" else []), write_csv(tmp_path / "a.csv", ROWS)]
    done = cli(*words, "-o", tmp_path / "out", "--transform", steps("fail"))
    lines = done.err.splitlines()
    assert done.status == 1 and lines[:2] == [
        "Error: steps.py:fail failed.",
        "Traceback (most recent call last):",
    ]
    assert lines[2:4] == [
        f'  File "{tmp_path}/steps.py", line 12, in fail',
        "    return 1 / 0  # --limit",
    ]
    assert lines[-1] == "ZeroDivisionError: division by zero"


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda batch: None, "returned NoneType"),
        (lambda batch: batch.select(["text", "label"])[:5], 'must keep the column "_row"'),
        (lambda batch: pa.concat_batches([batch, batch]), "not add or repeat"),
    ],
)
def test_a_wrong_result_is_named(tmp_path, function, message):
    with pytest.raises(UserCodeError, match=message):
        build_directly(tmp_path / "d", write_csv(tmp_path / "a.csv", ROWS), transform=function)


def test_a_wrong_name_is_refused(steps):
    for name, message in [
        ("steps", "must be FILE.py"),
        ("no.py:f", "no such file"),
        (steps("x"), "no function x"),
    ]:
        with pytest.raises(UsageError, match=message):
            UserFunction.of(name, "--transform")
