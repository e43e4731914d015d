"""Labels that come from a name: `LABEL=FILE`, a partition folder, or a class folder."""

import json

import pyarrow as pa
import pytest
from helpers import build_directly, topic_rows
from label_writers import text_of
from pyarrow import parquet

from gramshard.pipelines import build
from gramshard.runtime.errors import GramshardError
from gramshard.schemas.dataset import Dataset
from gramshard.trainer import evaluate, train


def test_a_file_for_each_label(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = topic_rows(120)
    good, bad = ([text for text, label in rows if label == x] for x in ("food", "tech"))
    (tmp_path / "a.txt").write_text("\n\n".join(good))
    for n in range(2):
        lines = (json.dumps({"url": f"http://a.invalid/{n}", "content": x}) for x in bad[n::2])
        (tmp_path / f"crawl-{n}.jsonl").write_text("\n".join(lines))
    build(["good=a.txt", "very bad=crawl-*.jsonl"], "d", test="good=a.txt")
    assert Dataset("d").split("train").label_counts == {"good": 40, "very bad": 40}
    train("d", "m")
    assert evaluate("m", "very bad=crawl-1.jsonl").accuracy == evaluate("m", "d").accuracy == 1
    assert (
        "other inputs"
        in cli("build", "fine=a.txt", "very bad=crawl-*.jsonl", "--test=good=a.txt", "-o", "d").err
    )
    assert "LABEL=a.txt" in cli("build", "a.txt", "-o", "refused").err


def write_partitions(root, key, **others):
    rows = topic_rows(90)
    columns = {"text": [text for text, _ in rows], key: [f"{label}/x" for _, label in rows]}
    table = pa.table(columns | {name: values * 45 for name, values in others.items()})
    parquet.write_to_dataset(table, root, partition_cols=[key])
    return root


@pytest.mark.parametrize(
    ("key", "others", "chosen"),
    [
        ("label", {"region": ["n", "s"]}, {}),
        ("category", {"region": ["n", "s"]}, {}),
        ("desk", {}, {}),
        ("desk", {"sentiment": ["n", "s"]}, {"label": "desk"}),
    ],
)
def test_a_partition_folder_is_a_column(tmp_path, key, others, chosen):
    root = write_partitions(tmp_path / "seed=1", key, **others)
    dataset = build_directly(tmp_path / "d", root, **chosen)
    assert dataset.split("train").label_counts == {"food/x": 30, "sport/x": 30, "tech/x": 30}
    train(dataset.root, tmp_path / "m")
    assert evaluate(tmp_path / "m", next(root.rglob("*.parquet"))).accuracy > 0.9


def test_a_partition_competes_with_the_files_own_columns(tmp_path):
    named = write_partitions(tmp_path / "a", "desk", sentiment=["n", "s"])
    assert build_directly(tmp_path / "d", named).manifest.labels == ["n", "s"]
    with pytest.raises(GramshardError, match="--label one of: desk, region"):
        build_directly(tmp_path / "e", write_partitions(tmp_path / "b", "desk", region=["n", "s"]))


def test_class_folders_of_long_files_need_to_be_told_their_rows(tmp_path):
    for name in ("hq", "cc"):
        (tmp_path / "in" / name).mkdir(parents=True)
        (tmp_path / "in" / name / "a.txt").write_text("\n".join(map(text_of, range(50))))
    with pytest.raises(GramshardError, match="--rows lines"):
        build_directly(tmp_path / "refused", tmp_path / "in")
    for rows, count in (("lines", 50), ("files", 1)):
        dataset = build_directly(tmp_path / rows, tmp_path / "in", rows=rows)
        assert dataset.split("train").label_counts == {"cc": count, "hq": count}
