"""A row to which no label applies is stored, trained on and evaluated, and is never a class."""

import json

import pytest
from helpers import build_directly, json_lines, stored_rows, topic_rows

from gramshard.inspection.verification import find_faults
from gramshard.runtime.errors import GramshardError
from gramshard.schemas.dataset import Dataset
from gramshard.trainer import ShardStream, evaluate, export, load_model, train


def write_rows(path, count, flagged=("food", "tech"), seed=0):
    rows = [{"text": x, "labels": [y] if y in flagged else []} for x, y in topic_rows(count, seed)]
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows[::2] + rows[1::2]))
    return path


@pytest.mark.parametrize("shards", ["arrow", "webdataset"])
def test_every_reader_sees_no_label(cli, tmp_path, shards):
    file = write_rows(tmp_path / "a.jsonl", 90)
    dataset = build_directly(tmp_path / "d", file, format=shards, sizes={"shard_bytes": 3_000})
    assert (dataset.manifest.format_version, dataset.manifest.features) == (3, ["empty-label-sets"])
    assert dataset.split("train").rows_without_labels == 30 and find_faults(dataset) == []
    shown = json_lines(cli("show", dataset.root, "--all", "--json").out)
    assert [row["labels"] for row in shown] == [x["labels"] for x in json_lines(file.read_text())]
    assert all((row["label"] is None) == (not row["labels"]) for row in shown)

    (batch,) = ShardStream(dataset.root)
    assert (batch.label_sets.lengths == 0).sum() == 30
    with pytest.raises(GramshardError, match="label_sets"):
        _ = batch.labels
    assert "(no label applies)" in cli("inspect", dataset.root).out
    for words in (["show"], ["inspect", "--html", tmp_path / "page.html"], ["diff", dataset.root]):
        assert cli(words[0], dataset.root, *words[1:]).status == 0
    paths = [dataset.root / shard.path for shard in dataset.split("train").shards]
    described = [json.loads(cli("inspect", path, "--json").out) for path in paths]
    assert sum(sum(x["label_counts"].values()) for x in described) == 60


def test_the_stored_label_is_null_and_the_parts_change_no_byte(tmp_path):
    file = write_rows(tmp_path / "a.jsonl", 600)
    whole = build_directly(tmp_path / "whole", file, dedupe=True)
    parts = build_directly(tmp_path / "parts", file, dedupe=True, sizes={"part_chars": 200})
    assert all((row["label"] is None) == (not row["labels"]) for row in stored_rows(whole))
    assert whole.manifest.fingerprint == parts.manifest.fingerprint


@pytest.mark.parametrize("flagged", [("food", "tech"), ("food",)])
def test_they_are_learnt_and_count_against_precision(cli, tmp_path, flagged):
    test = write_rows(tmp_path / "b.jsonl", 90, flagged, seed=1)
    with test.open("a") as sink:
        print(json.dumps({"text": "soup and bread", "labels": []}), file=sink)
    dataset = build_directly(
        tmp_path / "d", write_rows(tmp_path / "a.jsonl", 900, flagged), test=test
    )
    assert train(dataset.root, tmp_path / "m").summary.valid_accuracy == 1
    export(tmp_path / "m", tmp_path / "small")
    for model, source in ((tmp_path / "m", dataset.root), (tmp_path / "small", test)):
        result = evaluate(model, source)
        assert (result.rows, result.rejected, result.exact_rows) == (91, 0, 90)
        assert result.classes["food"].precision == 30 / 31
    assert load_model(tmp_path / "m").predict(["goal and team"])[0].labels == []
    assert cli("predict", tmp_path / "m", "soup", "--explain").status == 0
    assert evaluate(tmp_path / "m", write_rows(tmp_path / "c.jsonl", 9, ())).rows == 9


def test_a_feature_of_a_later_release_is_refused_by_name(tmp_path):
    dataset = build_directly(tmp_path / "d", write_rows(tmp_path / "a.jsonl", 30))
    dataset.manifest.model_copy(update={"features": ["holograms"]}).save(dataset.root)
    with pytest.raises(GramshardError, match=r"uses holograms\. Upgrade"):
        Dataset(dataset.root)
