"""Multi-label rows, from the input file to the scores."""

import csv
import json
import random
from collections import Counter

import pyarrow as pa
import pytest
from helpers import TOPICS, build_directly, write_csv
from pyarrow import parquet

from gramshard.inspection.rows import decode_rows
from gramshard.inspection.verification import find_faults
from gramshard.runtime.errors import GramshardError
from gramshard.trainer import evaluate, load_model, train


def tagged_rows(count, seed=0):
    rng = random.Random(seed)
    sets = [sorted(rng.sample(list(TOPICS), rng.randint(1, 2))) for _ in range(count)]
    return [(" ".join(rng.choice(TOPICS[tag]) for tag in tags * 2), tags) for tags in sets]


def prefixed(tags):
    return " ".join(f"__label__{tag}" for tag in tags)


def write_lines(path, rows):
    path.write_text("".join(f"{prefixed(tags)} {text}\n" for text, tags in rows))
    return path


def write_numbered_parquet(path, rows):
    features = {"labels": {"feature": {"names": list(TOPICS), "_type": "ClassLabel"}}}
    numbers = [[list(TOPICS).index(tag) for tag in tags] for _, tags in rows]
    table = pa.table({"text": [text for text, _ in rows], "labels": numbers})
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    parquet.write_table(table.replace_schema_metadata(metadata), path)


WRITERS = {
    "a.txt": write_lines,
    "a.parquet": write_numbered_parquet,
    "a.jsonl": lambda path, rows: path.write_text(
        "".join(json.dumps({"text": t, "labels": [*x, x[0].upper(), ""]}) + "\n" for t, x in rows)
    ),
    "a.csv": lambda path, rows: write_csv(path, [(t, prefixed(x)) for t, x in rows]),
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("several")
    dataset = build_directly(folder / "dataset", write_lines(folder / "a.txt", tagged_rows(600)))
    train(dataset.root, folder / "model", nproc=2, device="cpu")
    return folder / "model"


@pytest.mark.parametrize("shards", ["arrow", "webdataset"])
@pytest.mark.parametrize("name", WRITERS)
def test_they_are_found_with_no_flag(tmp_path, name, shards):
    rows = tagged_rows(40)
    WRITERS[name](tmp_path / name, rows)
    dataset = build_directly(tmp_path / "out", tmp_path / name, format=shards)
    assert [row["labels"] for row in decode_rows(dataset, "train")] == [tags for _, tags in rows]
    assert dataset.split("train").label_counts == Counter(x for _, tags in rows for x in tags)
    assert dataset.manifest.format_version == 2 and find_faults(dataset) == []


def test_if_they_only_come_late_the_error_names_the_flag(tmp_path):
    rows = [(f"text {n}", ["ab"[n % 2]]) for n in range(1_100)] + tagged_rows(100)
    with pytest.raises(GramshardError, match="--labels several"):
        build_directly(tmp_path / "out", write_lines(tmp_path / "a.txt", rows))
    assert (
        build_directly(tmp_path / "out", tmp_path / "a.txt", labels="several")
        .split("train")
        .rejected
        == 0
    )


def test_the_threshold_chooses_the_labels(cli, trained, tmp_path):
    def labels(threshold):
        (prediction,) = load_model(trained).predict(["soup goal salt team"], threshold=threshold)
        return sorted(choice.label for choice in prediction.labels)

    assert [labels(0), labels(0.5), labels(1)] == [list(TOPICS), ["food", "sport"], []]
    assert sorted(cli("predict", trained, "soup chip oven code").out.split()[::2]) == [
        "food",
        "tech",
    ]
    file = write_lines(tmp_path / "a.txt", [("soup chip oven code", ["food"])])
    assert cli("predict", trained, "--file", file, "-o", tmp_path / "out.csv").status == 0
    (row,) = csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    assert sorted(row["predicted_labels"].split("; ")) == ["food", "tech"]


def test_scores_by_hand(cli, trained, tmp_path):
    rows = [
        ("soup salt goal team", ["food", "sport"]),
        ("chip code", ["tech", "art"]),
        ("soup oven", ["sport"]),
        ("chip cable", ["TECH"]),
    ]
    file = write_lines(tmp_path / "a.txt", rows)
    scores = json.loads(cli("eval", trained, file, "--json").out)
    assert (scores["rows"], scores["accuracy"], scores["unseen_labels"]) == (4, 0.5, ["art"])
    assert (scores["micro"]["precision"], scores["micro"]["recall"]) == (4 / 5, 4 / 6)
    assert [scores["precision_at_k"][k] for k in "13"] == [3 / 4, 5 / 12]
    assert [scores["recall_at_k"][k] for k in "13"] == [3 / 6, 5 / 6]
    food = {"precision": 0.5, "recall": 1, "f1": 2 / 3, "support": 1}
    assert scores["classes"]["food"] == food | {"average_precision": 0.5, "roc_auc": 2 / 3}
    built = build_directly(tmp_path / "new", file, vocab_from=trained)
    assert evaluate(trained, built.root, "train").counts == evaluate(trained, file).counts
    assert "micro F1" in cli("eval", trained, file).out


def test_the_model_remembers_the_separator(tmp_path):
    file = write_csv(tmp_path / "a.csv", [(text, " | ".join(x)) for text, x in tagged_rows(150)])
    dataset = build_directly(tmp_path / "d", file, label_separator="|")
    train(dataset.root, tmp_path / "m")
    assert (
        evaluate(tmp_path / "m", file).counts
        == evaluate(tmp_path / "m", dataset.root, "train").counts
    )
    again = build_directly(tmp_path / "again", file, vocab_from=tmp_path / "m")
    assert again.manifest.labels == list(TOPICS)
