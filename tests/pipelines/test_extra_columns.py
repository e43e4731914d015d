"""Targets, weights and kept columns reach the shards exactly, and pairs keep their break."""

import csv
import datetime
import json
import uuid

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from helpers import build_directly, content_of, json_lines, topic_rows, write_csv, write_encoder
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import feather, parquet

from gramshard.inspection.verification import find_faults
from gramshard.pipelines.engine import shuffle
from gramshard.readers.values.kept import KeptTypes, kept_from_python, typed_columns
from gramshard.runtime.errors import GramshardError
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.shards import tar_rows
from gramshard.schemas.shards.files import ROW_SCHEMA
from gramshard.schemas.shards.loaded_rows import LoadedRows
from gramshard.trainer import evaluate, train

ROWS = topic_rows(30)
TEXTS, LABELS = map(list, zip(*ROWS, strict=True))
FORMATS = pytest.mark.parametrize("shard_format", ["arrow", "webdataset"])
QUICK = {"tokenizer": "basic-english"}


def column_of(dataset, name, split="train"):
    blocks = dataset.read_blocks(split, dataset.blocks(split))
    return pa.Table.from_batches(blocks).sort_by("row")[name].to_pylist()


def write_table(path, **columns):
    """A file of the 30 rows, in which each given column repeats its three values."""
    columns = {"text": TEXTS, "label": LABELS} | {x: y * 10 for x, y in columns.items()}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if path.suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, rows)))
    elif path.suffix == ".csv":
        write_csv(path, (row.values() for row in rows), list(columns))
    elif path.suffix == ".xlsx":
        workbook = openpyxl.Workbook()
        for row in [columns, *(row.values() for row in rows)]:
            workbook.active.append(list(row))
        workbook.save(path)
    else:
        write = parquet.write_table if path.suffix == ".parquet" else feather.write_feather
        write(pa.table(columns), path)
    return path


@pytest.fixture(scope="module")
def rated(tmp_path_factory):
    """A file with a German spreadsheet's numbers, and its targets and weights."""
    numbers = np.random.default_rng(0).normal(3, 1, (600, 2)).round(2).clip(0)
    rows = [
        (f"{n:05}", f"{text} {n}x", *(str(x).replace(".", ",") for x in numbers[n]))
        for n, (text, _) in enumerate(topic_rows(600))
    ]
    path = tmp_path_factory.mktemp("rated") / "rated.csv"
    return write_csv(path, rows, ("Nr", "Text", "Note", "Gewicht"), delimiter=";"), numbers


def build_rated(output, path, **more):
    chosen = {"task": "regression", "weight": "Gewicht", "keep_column": 1, "test_fraction": 0.2}
    return build_directly(output, path, **QUICK | chosen | more)


@FORMATS
def test_every_row_has_its_own_target_weight_and_id(rated, tmp_path, shard_format):
    dataset = build_rated(tmp_path / "d", rated[0], format=shard_format)
    manifest = dataset.manifest
    assert manifest.labels == manifest.trained_labels == [] == find_faults(dataset)
    assert manifest.features == ["regression", "row-weights", "kept-columns"]
    assert sum(split.rows for split in manifest.splits.values()) == 600
    for name, split in manifest.splits.items():
        ids = [int(row["Nr"]) for row in column_of(dataset, "columns", name)]
        targets, weights = rated[1][ids].astype(np.float32).astype(float).T
        assert column_of(dataset, "record", name) == [at + 2 for at in ids]
        assert column_of(dataset, "target", name) == targets.tolist()
        assert column_of(dataset, "weight", name) == weights.tolist()
        figures = split.target_mean, split.target_std, split.weight_sum
        assert figures == pytest.approx((targets.mean(), targets.std(), weights.sum()), 1e-12)
    loaded = LoadedRows.from_blocks(list(dataset.read_blocks("test", dataset.blocks("test"))))
    assert not loaded.labels.lengths.any()


def test_the_dataset_does_not_depend_on_pieces_parts_or_shuffle_hops(rated, tmp_path, monkeypatch):
    whole = build_rated(tmp_path / "whole", rated[0])
    monkeypatch.setattr(shuffle, "_MOST_PARTS_FOR_ONE_HOP", 1)
    cut = build_rated(tmp_path / "cut", rated[0], sizes={"piece_bytes": 9_000, "part_chars": 4_000})
    assert content_of(cut) == content_of(whole)


@FORMATS
def test_the_reports_describe_targets_weights_and_columns(rated, tmp_path, cli, shard_format):
    dataset = build_rated(
        tmp_path / "d", rated[0], format=shard_format, test_fraction=0, valid=rated[0]
    )
    root, (target, weight) = dataset.root, rated[1][0]
    (row,) = json_lines(cli("show", root, "--row", 0, "--json").out)
    assert (row["target"], row["weight"], row["columns"]) == (target, weight, {"Nr": "00000"})
    cells = cli("show", root, "--row", 0).out.strip().split("\t")
    assert [cells[1], *cells[4:]] == [str(target), f"weight={weight}", "Nr=00000"]
    report = cli("inspect", root).out
    assert all(x in report for x in ("Targets", "Weights", "Kept columns", "rows by target"))
    targets = json.loads(cli("inspect", root, "--json").out)["targets"]["train"]
    assert sum(rows for _, rows in targets["histogram"]) == dataset.split("train").rows
    shard = json.loads(cli("inspect", root / dataset.split("valid").shards[0].path, "--json").out)
    assert len(shard["columns"]["Nr"]) == 3 and shard["weight_sum"] > 0 < shard["target_std"]
    assert cli("inspect", root, "--html", tmp_path / "page.html").status == 0
    assert "Nr=00" in (tmp_path / "page.html").read_text()
    assert cli("show", root, "--label", "3").status == 2


def test_verify_notices_other_sums_than_the_manifest_gives(rated, tmp_path):
    manifest = build_rated(tmp_path / "d", rated[0]).manifest
    test = manifest.splits["test"].model_copy(update={"target_mean": 0.0, "weight_sum": 1.0})
    manifest.model_copy(update={"splits": manifest.splits | {"test": test}}).save(tmp_path / "d")
    faults = [f"test has other {x} than the manifest says." for x in ("targets", "weights")]
    assert find_faults(Dataset(tmp_path / "d")) == faults


def test_vocab_from_carries_the_task_but_not_the_other_columns(rated, tmp_path):
    base = build_rated(tmp_path / "base", rated[0])
    later = build_directly(tmp_path / "later", rated[0], vocab_from=base.root)
    assert later.schema.names == [*ROW_SCHEMA.names, "target"]
    with pytest.raises(GramshardError, match="determines --task"):
        build_directly(tmp_path / "x", rated[0], vocab_from=base.root, task="classification")


def test_bad_targets_and_weights_are_rejected_with_their_reasons(tmp_path):
    bad = [("x", 1), ("nan", 1), ("", 1), (1, -1), (1, "inf"), (1, ""), (1, "heavy")]
    rows = [(x, n, 1) for n, x in enumerate(TEXTS)] + [("a text", *pair) for pair in bad]
    path = write_csv(tmp_path / "a.csv", rows, ("text", "score", "w"))
    chosen = {"task": "regression", "weight": "w", "max_rejected": 7}
    dataset = build_directly(tmp_path / "d", path, **chosen, **QUICK)
    rejects = json_lines((dataset.root / dataset.manifest.rejects.path).read_text())
    assert [x["reason"] for x in rejects] == [
        *("target is not a number", "target is not finite", "no target", "weight is negative"),
        *("weight is not finite", "no weight", "weight is not a number"),
    ]


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"weight": "zero"}, "Every train row has a weight of 0"),
        ({"task": "regression", "label": "zero"}, "Every training row has the target 0"),
        ({"task": "regression", "labels": "several"}, "leave out --labels"),
        ({"task": "regression", "label_separator": "|"}, "is for classes"),
        ({"keep_column": "nr"}, 'has no column "nr". It has: text, label, zero, n'),
        ({"keep_column": "text"}, "no column looks like the text.*: text, label, zero, n"),
        ({"task": "regression", "label": "n", "test": "hidden.csv"}, "test split is unlabelled"),
        ({"weight": "n", "more": "plain.csv"}, 'plain.csv lacks "n", which --weight takes'),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, chosen, message):
    files = [write_table(tmp_path / "a.csv", zero=[0] * 3, n=[1, 2, 3])]
    if "more" in chosen:
        files.append(write_table(tmp_path / chosen.pop("more")))
    if "test" in chosen:
        chosen["test"] = write_table(tmp_path / chosen["test"], n=[-1] * 3)
    with pytest.raises(GramshardError, match=message):
        build_directly(tmp_path / "d", files, **chosen, **QUICK)


def test_held_out_files_may_lack_the_columns_even_those_given_by_position(tmp_path):
    first = write_table(tmp_path / "a.csv", w=[0, 0.5, 2], id=["a", "b", "c"])
    valid, test = write_table(tmp_path / "b.csv", id=["1", "2", "3"]), tmp_path / "c.jsonl"
    files = first, valid, write_table(test, w=[3, 3, 3])
    dataset = build_directly(tmp_path / "d", *files, weight=3, keep_column="id", **QUICK)
    assert [split.weight_sum for split in dataset.manifest.splits.values()] == [25, 30, 90]
    ids = [column_of(dataset, "columns", split)[0]["id"] for split in ("train", "valid", "test")]
    assert ids == ["a", "1", None]


@FORMATS
@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "arrow", "xlsx", "csv"])
def test_kept_values_survive_exactly(tmp_path, suffix, shard_format):
    big = 2**40 if suffix == "xlsx" else 2**63 - 1  # a workbook holds floats
    values = {"code": ["007", None, " é\n"], "big": [big, None, -big], "x": [0.1, 2.5, None]}
    values |= {"flag": [True, False, None], "category": ["p", "q", "p"]}
    path = write_table(tmp_path / f"a.{suffix}", **values)
    dataset = build_directly(
        tmp_path / "d", path, keep_column=[*values], format=shard_format, **QUICK
    )
    expected = pa.table(values).to_pylist()
    if suffix == "csv":
        expected = [{x: None if y is None else str(y) for x, y in row.items()} for row in expected]
    assert json.dumps(column_of(dataset, "columns")) == json.dumps(expected * 10)
    assert dataset.manifest.labels == ["food", "sport", "tech"] and find_faults(dataset) == []


@FORMATS
def test_files_whose_types_differ_get_one_that_loses_nothing(tmp_path, shard_format):
    odd = {"day": [datetime.date(2020, 1, 2)] * 3, "key": [uuid.UUID(int=1)] * 3}
    odd |= {"raw": [b"\xff"] * 3, "deep": [{"a": [1]}] * 3}
    same = {x: [1, 2, 2**53 + 1] for x in ("id", "n", "hash", "long")} | {"n": [1, 2, 3]}
    later = {"id": ["01"] * 3, "n": [0.5] * 3, "hash": [2**64 - 1] * 3, "long": [0.5] * 3}
    later |= dict.fromkeys(odd, [None] * 3) | {"deep": [{"a": [1.5, "x"]}] * 3}
    files = [write_table(tmp_path / "a.parquet", **same, **odd)]
    files.append(write_table(tmp_path / "b.jsonl", **later))
    dataset = build_directly(
        tmp_path / "d", files, keep_column="3-10", format=shard_format, **QUICK
    )
    rows = [list(row.values()) for row in column_of(dataset, "columns")]
    texts = ["2020-01-02", str(uuid.UUID(int=1)), "/w==", '{"a": [1]}']
    assert rows[2] == [str(2**53 + 1), 3.0, 2**53 + 1, str(2**53 + 1), *texts]
    assert rows[-1] == ["01", 0.5, 2**64 - 1, "0.5", None, None, None, '{"a": [1.5, "x"]}']


@given(st.lists(st.none() | st.integers() | st.floats(-1e99, 1e99) | st.text(), min_size=1))
def test_any_values_keep_their_worth_or_their_text(values):
    rows = pa.record_batch({"columns": pa.StructArray.from_arrays([kept_from_python(values)], "x")})
    types = KeptTypes.of(rows).narrowest
    as_text = [None if x is None else str(x) for x in values]
    found = typed_columns(rows, types).field("x").to_pylist()
    assert found == (as_text if types["x"] == "string" else values)


def test_a_transform_filters_and_rewrites_the_extra_columns(tmp_path):
    def transform(batch):
        batch = batch.filter(batch["id"].to_numpy() > 1)
        return batch.set_column(2, "id", pa.array(batch["id"].to_numpy() * 10))

    path = write_table(tmp_path / "a.parquet", id=[1, 2, 3], other=["a", "b", "c"])
    chosen = {"keep_column": ["id", "other"], "weight": "id", "transform": transform}
    dataset = build_directly(tmp_path / "d", path, **chosen, **QUICK)
    assert column_of(dataset, "columns")[:2] == [{"id": 20, "other": "b"}, {"id": 30, "other": "c"}]
    assert column_of(dataset, "weight") == [20, 30] * 10


def test_a_column_of_vectors_is_a_npy_member_of_each_sample():
    vectors = pa.FixedSizeListArray.from_arrays(np.arange(6, dtype=np.float16), 3)
    row = {"row": 0, "tokens": [5], "bigrams": [], "file": 0, "record": 1}
    rows = pa.RecordBatch.from_pylist([row, row], ROW_SCHEMA).append_column("vector", vectors)
    data = tar_rows.encode_rows(rows)
    assert b".vector.npy" in data and tar_rows.decode_rows(data, rows.schema).equals(rows)


def test_mistakes_list_the_kept_columns_of_a_dataset_and_of_a_file(tmp_path, cli):
    rows = [(2**62 + n, *row) for n, row in enumerate(topic_rows(300, noise=0.3))]
    path = tmp_path / "a.jsonl"
    path.write_text("\n".join(json.dumps({"id": n, "text": x, "label": y}) for n, x, y in rows))
    chosen = {"keep_column": ["id", "label"], "label": "label"}
    dataset, model = build_directly(tmp_path / "d", path, **chosen, **QUICK), tmp_path / "m"
    train(dataset.root, model, epochs=1)
    stored = evaluate(model, dataset.root, "train", mistakes=tmp_path / "wrong.parquet").mistakes
    read = evaluate(model, path, keep_column=["id", "label"]).mistakes
    for mistakes in (stored, read):
        expected = [{"id": 2**62 + x.record - 1, "label": x.label} for x in mistakes]
        assert [x.columns for x in mistakes] == expected != []
    assert parquet.read_table(tmp_path / "wrong.parquet").schema.names[-2:] == ["id", "label.1"]
    words = ["eval", model, path, "--keep-column", "id"]
    assert cli(*words).status == 2 and cli(*words, "--mistakes", tmp_path / "w.csv").status == 0
    written = list(csv.DictReader((tmp_path / "w.csv").open(encoding="utf-8-sig")))
    assert {int(x["id"]) - int(x["record"]) for x in written} == {2**62 - 1}


@pytest.mark.parametrize("near", [0.8, "off"])
def test_pairs_that_break_elsewhere_are_different_rows(tmp_path, near):
    pairs = [("a b", "c"), ("a", "b c"), ("a b c", ""), ("", "a b c"), ("a b", "c")]
    rows = [(*pair, n % 2) for n, pair in enumerate(pairs)]
    path = write_csv(tmp_path / "a.csv", rows, ("one", "two", "label"))
    tokenizer = write_encoder(tmp_path / "e", "abc", hidden_size=12, num_hidden_layers=0)
    chosen = {"tokenizer": tokenizer, "pair": True, "dedupe": True, "near_duplicates": near}
    dataset = build_directly(tmp_path / "d", path, text=["one", "two"], **chosen)
    assert column_of(dataset, "record") == [2, 3, 4, 5]
    with pytest.raises(GramshardError, match=r"--pair needs two text columns, and .* with 1 text"):
        build_directly(tmp_path / "x", path, text="one", **chosen)
