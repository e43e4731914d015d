from collections import Counter
from itertools import pairwise

import pyarrow as pa
import pytest
from helpers import build_directly, stored_rows, topic_rows, write_csv

from gramshard.inspection.rows import decode_rows
from gramshard.inspection.verification import find_faults
from gramshard.pipelines.steps import plan_splits
from gramshard.runtime.errors import GramshardError

SMALL = {"part_chars": 5_000, "shard_bytes": 20_000}


def build(folder, rows, name="dataset", **chosen):
    return build_directly(folder / name, write_csv(folder / f"{name}.csv", rows), **chosen)


def split_sizes(dataset):
    return {name: split.rows for name, split in dataset.manifest.splits.items()}


def test_every_row_lands_in_one_split_and_keeps_its_order(tmp_path):
    rows = topic_rows(900)
    dataset = build(tmp_path, rows, valid_fraction=0.2, test_fraction=0.1, sizes=SMALL)
    records = []
    for name, share in {"train": 0.7, "valid": 0.2, "test": 0.1}.items():
        stored = stored_rows(dataset, name)
        labels = [dataset.manifest.labels[row["label"]] for row in stored]
        assert [row["row"] for row in stored] == list(range(dataset.split(name).rows))
        assert all(a["record"] < b["record"] for a, b in pairwise(stored))
        assert labels == [rows[row["record"] - 2][1] for row in stored]
        assert dataset.split(name).label_counts == Counter(labels)
        assert len(stored) / len(rows) == pytest.approx(share, abs=0.05)
        records += [row["record"] for row in stored]
    assert sorted(records) == list(range(2, 902))
    assert find_faults(dataset) == []


def test_copies_of_a_text_share_a_split(tmp_path):
    rows = [(f"text{' ' * gap}number {n}", "xy"[n % 2]) for n in range(100) for gap in (1, 2)]
    dataset = build(tmp_path, rows, valid_fraction=0.3)
    assert set(Counter((r["record"] - 2) // 2 for r in stored_rows(dataset, "valid")).values()) == {
        2
    }


def test_no_label_is_moved_out_of_train_entirely(tmp_path):
    rows = [(f"some text {n}", f"label{n // 2}") for n in range(80)]
    dataset = build(tmp_path, rows, valid_fraction=0.7)
    assert min(dataset.split("train").label_counts.values()) >= 1
    assert dataset.split("valid").rows > 0


def test_default_validation_share_follows_the_corpus(tmp_path, monkeypatch):
    assert split_sizes(build(tmp_path, topic_rows(150), "tiny")) == {"train": 150}
    assert 70 < build(tmp_path, topic_rows(2_000), "usual").split("valid").rows < 130
    given_valid = build(tmp_path, topic_rows(2_000), "given", valid=tmp_path / "tiny.csv")
    assert split_sizes(given_valid) == {"train": 2_000, "valid": 150}
    monkeypatch.setattr(plan_splits, "_MOST_VALID_ROWS", 20)
    assert 8 < build(tmp_path, topic_rows(2_000), "large").split("valid").rows < 35


def test_limit_takes_the_first_rows_of_each_split_across_files(tmp_path):
    rows = [(f"text {n}", "xy"[n % 2]) for n in range(10)]
    files = [write_csv(tmp_path / f"{n}.csv", rows) for n in range(4)]
    dataset = build_directly(tmp_path / "dataset", files[:3], test=files[3], limit=13)
    origins = [(row["file"], row["record"]) for row in stored_rows(dataset)]
    assert origins == [(0, n) for n in range(2, 12)] + [(1, 2), (1, 3), (1, 4)]
    assert dataset.split("test").rows == 10


def test_rows_past_the_last_bound_get_one_more_bucket(tmp_path):
    lengths = [1, 4, 5, 9, 10, 40]
    rows = [(" ".join(["w"] * length), "xy"[at % 2]) for at, length in enumerate(lengths)]
    split = build(tmp_path, rows, buckets=[4, 6, 8]).split("train")
    assert [(b.max_length, b.rows) for b in split.buckets] == [(4, 2), (6, 1), (8, 0), (40, 3)]
    assert split.padding_fraction == pytest.approx(1 - sum(lengths) / (2 * 4 + 5 + 3 * 40))


def test_max_length_counts_the_rows_that_it_cut(tmp_path):
    dataset = build(tmp_path, [("a b c", "x"), ("a b", "y"), ("a b a b", "y")], max_length=2)
    assert dataset.split("train").truncated == 2
    assert [row["tokens"] for row in decode_rows(dataset, "train")] == [["a", "b"]] * 3


def test_a_text_that_cleaning_empties_is_still_a_row(tmp_path):
    dataset = build(tmp_path, [("a a", "x"), ("<br>", "y"), ("a", "y")])
    assert [row["tokens"] for row in decode_rows(dataset, "train")] == [["a", "a"], [], ["a"]]


def test_every_shard_mixes_input_that_is_sorted_by_label(tmp_path):
    dataset = build(tmp_path, topic_rows(1_500), sizes=SMALL)
    shards = dataset.split("train").shards
    assert len(shards) > len(dataset.split("train").buckets) > 1
    for shard in shards:
        labels = pa.ipc.open_file(dataset.root / shard.path).read_all()["label"].to_pylist()
        assert len(set(labels[:30])) == 3


def test_the_fingerprint_follows_content_and_not_paths_or_parts(tmp_path):
    rows = topic_rows(300)
    variants = {"a": {}, "b": {"sizes": {"part_chars": 900}}, "c": {"lowercase": False}}
    a, b, c = (
        build(tmp_path, rows, n, **chosen).manifest.fingerprint for n, chosen in variants.items()
    )
    assert a == b != c
    assert build(tmp_path, rows[::-1], "d").manifest.fingerprint != a


def test_text_without_spaces_is_tokenized_by_character(tmp_path):
    dataset = build(tmp_path, [("很好，Wi-Fi很快", "x"), ("不好", "y")], min_count=1)  # noqa: RUF001
    assert dataset.manifest.settings.tokenizer == "characters"
    assert " ".join(next(decode_rows(dataset, "train"))["tokens"]) == "很 好 ， wi - fi 很 快"  # noqa: RUF001
    quoting = build(
        tmp_path, [("The sign said 很好 and that is all that it said", y) for y in "xy"], "other"
    )
    assert quoting.manifest.settings.tokenizer == "characters"
    accented = build(tmp_path, [("Café “très” bon", y) for y in "xy"], "third")
    assert accented.manifest.settings.tokenizer == "spacy:en"


def test_one_class_is_refused(tmp_path):
    with pytest.raises(GramshardError, match='Only one class, "x"'):
        build(tmp_path, [("a", "x"), ("b", "X ")])
