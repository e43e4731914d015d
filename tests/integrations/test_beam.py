"""The transforms for a user's own pipeline, on Beam's embedded runner and on Dask."""

import json
import random
import re
from collections import Counter
from datetime import date
from decimal import Decimal
from functools import wraps
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.ml.inference.base import KeyedModelHandler, RunInference
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.dask.dask_runner import DaskRunner
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to
from fasttext_files import FastTextModel
from helpers import build_directly, stored_rows, topic_rows, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st
from servers import dask_cluster

from gramshard.integrations.beam import EncodedText, EncodeText, ModelHandler, WriteDataset, staging
from gramshard.integrations.beam.embedded_build import NO_KEY
from gramshard.pipelines.engine import tasks
from gramshard.pipelines.engine.runners import Runner
from gramshard.readers.memory.rows import json_line
from gramshard.runtime.errors import GramshardError, UsageError
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.manifest import Manifest
from gramshard.storage.output import Output
from gramshard.trainer import load_model, train

DOCS = Path(__file__).parents[2] / "docs"
QUICK = {"tokenizer": "basic-english", "near_duplicates": "off"}
TICKETS = [
    {"id": n, "subject": f" Ticket {n % 7} ", "body": text, "team": label}
    for n, (text, label) in enumerate(topic_rows(300))
]
BAD = [None, ("a tuple", "food"), TICKETS[0] | {"team": None}, {"team": "food", "id": 1}]
ROWS = [*TICKETS, *[TICKETS[5]] * 3, *BAD]
HELD_OUT = [row | {"id": -row["id"], "body": f"{row['body']} too"} for row in TICKETS[1::10]]
SETTINGS = {"text": ["subject", "body"], "label": "team", "keep_column": "id", **QUICK}


class Ticket(NamedTuple):
    team: str
    id: int
    subject: str
    body: str


def embedded(workers=1):
    """Name the runner, as Beam's default one would try to download Prism."""
    return beam.Pipeline(FnApiRunner(), PipelineOptions([], direct_num_workers=workers))


def write(pipeline, output, rows=ROWS, **chosen):
    test = pipeline | "Test" >> beam.Create(HELD_OUT)
    return pipeline | beam.Create(rows) | WriteDataset(output, test=test, **SETTINGS | chosen)


def counters_of(result):
    totals = Counter()
    for counter in result.metrics().query()["counters"]:
        if counter.key.metric.namespace == "gramshard":
            totals[counter.key.metric.name] += counter.result
    return totals


def files_in(folder):
    return {x.relative_to(folder): x.read_bytes() for x in folder.rglob("*") if x.is_file()}


def ids_in(dataset, split="test"):
    return {x["id"]: EncodedText(x["tokens"], x["bigrams"]) for x in kept_rows(dataset, split)}


def kept_rows(dataset, split):
    return [row | row["columns"] for row in stored_rows(dataset, split)]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    output, pipeline = tmp_path_factory.mktemp("beam") / "dataset", embedded()
    assert_that(write(pipeline, output), equal_to([str(output)]))
    counters = counters_of(pipeline.run())
    return Dataset(output), counters


@pytest.fixture(scope="module")
def tickets_model(written, tmp_path_factory):
    train(written[0].root, folder := tmp_path_factory.mktemp("tickets") / "model")
    return folder


def test_every_row_is_kept_or_rejected_and_counted(written, cli):
    dataset, counters = written
    ids = [row["id"] for split in ("train", "valid") for row in kept_rows(dataset, split)]
    assert sorted(ids) == sorted([*range(300), 5, 5, 5])
    reasons = ["not a JSON object", "broken JSON", "no label", "no text"]
    assert dataset.split("train").rejected_by_reason == dict.fromkeys(reasons, 1)
    assert counters["rows_received"] == counters["rows_read"] == len(ROWS) + len(HELD_OUT)
    assert (counters["rows"], counters["rejected"], counters["test_rows"]) == (333, 4, 30)
    assert list(dataset.root.parent.iterdir()) == [dataset.root]
    assert cli("verify", dataset.root).status == 0


def test_it_is_the_dataset_that_files_in_the_same_order_give(written, tmp_path):
    found = sorted_files({"train": [ROWS], "test": [HELD_OUT]}, tmp_path)
    files = {split: path for split, path, _ in found}
    from_files = build_directly(tmp_path / "dataset", **files, **SETTINGS)
    assert from_files.manifest.fingerprint == written[0].manifest.fingerprint


def test_order_bundles_row_types_and_retries_change_no_byte(written, tmp_path, monkeypatch):
    def with_retries(function, *arguments):
        def twice(*given):
            function(*given)  # an attempt whose output is lost
            return function(*given)

        return plain_map(wraps(function)(twice), *arguments)

    plain_map = beam.Map
    monkeypatch.setattr(beam, "Map", with_retries)
    monkeypatch.setattr(staging, "SPILL_BYTES", 2_000)
    kinds = [beam.Row, Ticket, lambda **row: dict(reversed(row.items()))]
    rows = [kinds[n % 3](**row) for n, row in enumerate(ROWS[: -len(BAD)])] + BAD
    random.Random(0).shuffle(rows)
    with embedded(workers=3) as pipeline:
        write(pipeline, tmp_path / "other", rows)
    assert files_in(tmp_path / "other") == files_in(written[0].root)
    assert [path.name for path in tmp_path.iterdir()] == ["other"]


def test_an_interrupted_pipeline_is_resumed_and_tidied_by_the_next(written, tmp_path, monkeypatch):
    def run_until_encode(job, stage, task):
        if stage.name == "Encode":
            raise OSError("lost")
        run_task(job, stage, task)

    def record(job, stage, task):
        redone.append(stage.name)
        return run_marked(job, stage, task)

    run_task, run_marked, redone = tasks.run_task, tasks._run_marked, []
    monkeypatch.setattr(tasks, "run_task", run_until_encode)
    with pytest.raises(OSError, match="lost"), embedded() as pipeline:
        write(pipeline, tmp_path / "out")
    monkeypatch.setattr(tasks, "run_task", run_task)
    monkeypatch.setattr(tasks, "_run_marked", record)
    with embedded() as pipeline:
        write(pipeline, tmp_path / "out", ROWS[::-1])
    assert "Encode" in redone and "Tokenize" not in redone
    assert files_in(tmp_path / "out") == files_in(written[0].root)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def sorted_files(bundles, folder):
    spills = [
        staging.save_spill(list(map(json_line, bundle)), folder, split)
        for split, each in bundles.items()
        for bundle in each
    ]
    job = staging.start_sorting(spills, folder, Output.of(folder / "out", Manifest, NO_KEY), {})
    for stage in tasks.stages_of(job):
        for task in range(len(tasks.open_stage(job, stage))):
            tasks.run_task(job, stage, task)
    return list(staging.staged_files(job))


@settings(max_examples=20)
@given(st.lists(st.text(max_size=3), min_size=1, max_size=40), st.randoms(), st.integers(1, 9))
def test_sorted_files_depend_only_on_which_rows_there_are(tmp_path_factory, texts, rng, size):
    rows = [{"text": text} for text in texts]
    shuffled = rng.sample(rows, len(rows))
    bundles = [shuffled[at : at + size] for at in range(0, len(rows), size)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(staging, "FILE_BYTES", 60)
        patch.setattr("gramshard.pipelines.engine.shuffle._MOST_PARTS_FOR_ONE_HOP", 3)
        one, other = (
            sorted_files({"train": x}, tmp_path_factory.mktemp("rows")) for x in ([rows], bundles)
        )
    assert [file for *_, file in one] == [file for *_, file in other]
    lines = [line for _, path, _ in other for line in path.read_bytes().splitlines()]
    assert sorted(json.loads(line)["text"] for line in lines) == sorted(texts)


def test_values_that_json_lacks_are_spelled_out():
    row = {"a": b"caf\xc3\xa9", "b": date(2020, 1, 2), "c": Decimal("1.10"), "d": np.arange(2)}
    row |= {"e": beam.Row(x={"q", "p"}), 1: "\ud83d\n"}
    expected = {"a": "café", "b": "2020-01-02", "c": "1.10", "d": [0, 1], "e": {"x": ["p", "q"]}}
    assert json.loads(json_line(row)) == expected | {"1": "\ud83d\n"}


def test_a_dataset_is_replaced_only_with_overwrite(tmp_path):
    def run(rows, **chosen):
        with embedded() as pipeline:
            scored = [{"text": x["body"], "stars": x["id"] / 2} for x in rows]
            transform = WriteDataset(
                output, task="regression", test=0.2, ngrams=1, **QUICK, **chosen
            )
            _ = pipeline | beam.Create(scored) | transform

    output = tmp_path / "out"
    run(TICKETS)
    first = (output / "manifest.json").stat()
    run(TICKETS[::-1])
    with pytest.raises(GramshardError, match=r"other inputs or settings. Pass `overwrite=True`"):
        run(TICKETS[:100])
    assert (output / "manifest.json").stat().st_mtime_ns == first.st_mtime_ns
    run(TICKETS[:100], overwrite=True)
    splits = Dataset(output).manifest.splits
    assert splits["test"].rows == 100 - splits["train"].rows > 0 < splits["train"].target_mean
    assert list(tmp_path.iterdir()) == [output] and len(list(output.iterdir())) == 2


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "The PCollection of train rows is empty."),
        ([{"words": "a", "team": "b"}], '^beam:train-00000.jsonl has no column "subject"'),
        ([*TICKETS, *BAD * 3], "12 of 312 rows are malformed.*`max_rejected`.*: beam:train-0"),
    ],
)
def test_unusable_rows_fail_the_pipeline_and_leave_nothing(tmp_path, rows, message):
    with pytest.raises(GramshardError, match=message), embedded() as pipeline:
        write(pipeline, tmp_path / "out", rows)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"lable": "x"}, "Did you mean `label`"),
        ({"ngrams": 7}, "`ngrams`"),
        ({"delimiter": ","}, "`delimiter` is for files"),
        ({"workers": 2}, "Leave `workers` out"),
        ({"text": 1}, "give `text` as names"),
        ({"valid": "valid.csv"}, "takes a PCollection or a fraction"),
    ],
)
def test_wrong_keywords_are_refused_at_once(tmp_path, chosen, message):
    with pytest.raises(UsageError, match=message):
        WriteDataset(tmp_path / "out", **chosen)


def test_a_cluster_needs_shared_storage(tmp_path):
    options = PipelineOptions(["--dask_client_address=tcp://far.invalid:1"])  # it is never run
    with pytest.raises(UsageError, match=r"is local.*`shared_disk=True`"):
        write(beam.Pipeline(DaskRunner(), options), tmp_path / "out")
    assert not Runner.of_pipeline(beam.Pipeline(options=PipelineOptions([]))).is_remote


def test_a_windowed_collection_is_transformed_and_written_to_s3(s3):
    def no_soup(batch):
        import pyarrow.compute as pc

        at = batch.schema.get_field_index("body")
        return batch.set_column(at, "body", pc.replace_substring(batch["body"], "soup", "broth"))

    with embedded() as pipeline:
        rows = pipeline | beam.Create(TICKETS)
        rows |= beam.Map(lambda row: beam.window.TimestampedValue(row, row["id"]))
        rows |= beam.WindowInto(beam.window.FixedWindows(50))
        _ = rows | WriteDataset(s3 / "out", transform=no_soup, ngrams=1, **SETTINGS)
    assert [path.name for path in s3.iterdir()] == ["out"]
    broth = Dataset(s3 / "out").vocabulary().tokens.to_pylist().index("broth")
    with embedded() as pipeline:
        ids = pipeline | beam.Create(["soup"]) | EncodeText(s3 / "out", transform=no_soup)
        assert_that(ids | beam.Map(lambda x: x.tokens), equal_to([[broth]]))
    with pytest.raises(UsageError, match="no_soup rewrote"), embedded() as pipeline:
        _ = pipeline | beam.Create(["soup"]) | EncodeText(s3 / "out")


@pytest.mark.parametrize("source", ["dataset", "model"])
def test_encoded_ids_are_those_in_the_shards(written, tickets_model, source):
    ids, cases = ids_in(written[0]), []
    for row in HELD_OUT:
        key, own = row["id"], ids[row["id"]]
        joined, with_ids = f"{row['subject']} {row['body']}", row | own._asdict()
        cases += [(joined, own), ((key, joined), (key, own)), (row, with_ids)]
        cases += [(Ticket(**row), with_ids), ((key, beam.Row(**row)), (key, with_ids))]
        cases += [((key, (row["subject"], row["body"])), (key, own))]
    pipeline, root = embedded(), written[0].root if source == "dataset" else tickets_model
    encoded = pipeline | beam.Create([x for x, _ in cases]) | EncodeText(root)
    assert_that(encoded, equal_to([y for _, y in cases]))
    counters = counters_of(pipeline.run())
    assert counters["texts_encoded"] == len(cases)
    assert counters["tokens"] == 6 * written[0].split("test").tokens
    assert counters["unknown_tokens"] == 6 * written[0].split("test").unknown_tokens > 0


def test_sentence_pairs_with_several_labels_in_many_staged_files(datasets, tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "FILE_BYTES", 10_000)
    rows = [row | {"team": [row["team"], "all"][: 1 + row["id"] % 2]} for row in TICKETS]
    pieces = {"tokenizer": datasets["pieces"].manifest.settings.tokenizer, "pair": True}
    with embedded() as pipeline:
        write(pipeline, tmp_path / "out", rows, valid=0, **pieces)
    dataset = Dataset(tmp_path / "out")
    assert len(dataset.manifest.inputs) > 4 and dataset.manifest.settings.labels == "several"
    assert dataset.split("train").label_counts["all"] == 150
    with embedded() as pipeline:
        pairs = pipeline | beam.Create([(x["id"], [x["subject"], x["body"]]) for x in rows])
        assert_that(pairs | EncodeText(dataset.root), equal_to(ids_in(dataset, "train").items()))


def test_a_text_on_a_path_through_a_list_is_encoded_as_it_was_written(tmp_path):
    rows = [x | {"turns": [{"said": x["subject"]}, {"said": x["body"]}]} for x in TICKETS]
    with embedded() as pipeline:
        chosen = SETTINGS | {"text": "turns.said"}
        _ = pipeline | beam.Create(rows) | WriteDataset(tmp_path / "out", valid=0, **chosen)
    dataset = Dataset(tmp_path / "out")
    with embedded() as pipeline:
        keyed = pipeline | beam.Create([(row["id"], row) for row in rows])
        ids = (
            keyed
            | EncodeText(dataset.root)
            | beam.MapTuple(lambda key, row: (key, EncodedText(row["tokens"], row["bigrams"])))
        )
        assert_that(ids, equal_to(ids_in(dataset, "train").items()))


def test_run_inference_takes_texts_rows_and_keys(tickets_model):
    texts = [(row["subject"], row["body"]) for row in HELD_OUT]
    expected = load_model(tickets_model).predict(texts, top_k=2, threshold=0.999)
    pipeline, handler = embedded(), ModelHandler(tickets_model, top_k=2, threshold=0.999)
    plain = pipeline | "Texts" >> beam.Create(map(" ".join, texts)) | RunInference(handler)
    assert_that(plain | beam.Map(lambda x: x.inference), equal_to(expected), "Plain")
    keyed = pipeline | "Rows" >> beam.Create(enumerate(HELD_OUT))
    keyed |= "Keyed" >> RunInference(KeyedModelHandler(handler))
    found = keyed | beam.MapTuple(lambda key, x: (key, x.example, x.inference))
    assert_that(found, equal_to(list(zip(range(30), HELD_OUT, expected, strict=True))))
    counters = counters_of(pipeline.run())
    assert counters["predictions"] == counters["num_inferences"] == 60
    assert counters["abstentions"] == 2 * sum(x.label is None for x in expected)


@pytest.mark.parametrize("kind", ["fastText file", "several", "regression", "bert"])
def test_the_handler_serves_other_kinds_of_model(kind, datasets, tmp_path):
    path, texts = tmp_path / "model", ["soup and bread", "", "a late goal"]
    if kind == "fastText file":
        path = FastTextModel().save(tmp_path / "model.bin")
    elif kind == "regression":
        file = write_csv(tmp_path / "a.csv", [(x, len(x)) for x, _ in topic_rows(60)])
        train(build_directly(tmp_path / "data", file, task="regression", **QUICK).root, path)
    else:
        chosen = {"model": "bert", "precision": "fp32"} if kind == "bert" else {}
        train(datasets["pieces" if chosen else kind].root, path, epochs=1, **chosen)
    pipeline, handler = embedded(), ModelHandler(path, min_batch_size=3)
    results = pipeline | beam.Create(texts, reshuffle=False) | RunInference(handler)
    assert_that(
        results | beam.Map(lambda x: x.inference), equal_to(load_model(path).predict(texts))
    )
    assert counters_of(pipeline.run())["abstentions"] == 0


@pytest.mark.parametrize(
    ("element", "message"),
    [({"words": "a"}, "no field subject.*It has: words"), (7, "must be a text, or a row")],
)
def test_an_element_without_a_text_is_named(tickets_model, element, message):
    handler = ModelHandler(tickets_model)
    with pytest.raises(GramshardError, match=message):
        handler.run_inference([element], handler.load_model())


def test_dask_gives_the_same_bytes_ids_and_predictions(written, tickets_model, tmp_path):
    def save(element, file=tmp_path / "results"):
        with file.open("a") as sink:
            print(json.dumps(element), file=sink)

    with dask_cluster(tmp_path) as (address, *_):
        options = PipelineOptions([f"--dask_client_address={address}", "--dask_npartitions=1"])
        pipeline = beam.Pipeline(DaskRunner(), options)
        path = write(pipeline, tmp_path / "built/out")
        _ = (
            pipeline
            | "New" >> beam.Create([(row["id"], row) for row in HELD_OUT])
            | EncodeText(path)
            | RunInference(KeyedModelHandler(ModelHandler(tickets_model)))
            | beam.MapTuple(lambda key, x: save([key, x.example["tokens"], x.inference.label]))
        )
        result = pipeline.run()
        result.wait_until_finish()
        result.client.close()
    assert files_in(tmp_path / "built/out") == files_in(written[0].root)
    assert [path.name for path in (tmp_path / "built").iterdir()] == ["out"]
    ids = ids_in(written[0])
    expected = [[row["id"], ids[row["id"]].tokens, row["team"]] for row in HELD_OUT]
    found = map(json.loads, (tmp_path / "results").read_text().splitlines())
    assert sorted(found) == sorted(expected)


def test_the_guide_runs_as_it_stands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("tickets.jsonl").write_text("\n".join(map(json.dumps, TICKETS)))
    Path("new.jsonl").write_text("\n".join(map(json.dumps, HELD_OUT)))
    guide, names = (DOCS / "guides/your-own-beam-pipeline.md").read_text(), {}
    for block in re.findall(r"```python\n(.*?)```", guide, re.S):
        exec(dedent(block), names)
    assert capsys.readouterr().out == "300 rows, 0 rejected\n"
    routed, encoded = (
        [json.loads(line) for file in tmp_path.glob(x) for line in file.read_text().splitlines()]
        for x in ("routed-*", "encoded-*")
    )
    assert {x["id"]: x["team"] for x in routed} == {x["id"]: x["team"] for x in HELD_OUT}
    tokens = {x["id"]: x["tokens"] for x in encoded}
    assert all(
        tokens[key] == ids.tokens for key, ids in ids_in(Dataset("dataset"), "train").items()
    )
