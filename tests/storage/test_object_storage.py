"""Inputs, datasets, checkpoints and models on a real S3 server, and on an emulator of GCS."""

import gzip
import json
import random
import re
import signal
from collections import Counter
from itertools import count

import psutil
import pytest
import torch
from helpers import (
    build_directly,
    content_of,
    run_command,
    start_command,
    stored_rows,
    topic_rows,
    wait_until,
)
from processes import listening_addresses
from servers import KEY, SECRET, s3_environment
from torch.utils.data import DataLoader
from writers import WRITERS, write

from gramshard.pipelines import build
from gramshard.readers.inputs import expand
from gramshard.runtime.errors import DamagedFileError, StorageError, UsageError
from gramshard.schemas.dataset import Dataset
from gramshard.storage import object_store
from gramshard.storage.paths import as_path, children, fetch_each
from gramshard.trainer import ShardStream, load_model, train


def upload(local, remote):
    files = [path for path in [local, *local.rglob("*")] if path.is_file()]
    for file in files:
        (remote / str(file.relative_to(local))).put(file.read_bytes())
    return remote


def rows_of(batches):
    return [(batch.rows.tolist(), batch.tokens.values.tolist()) for batch in batches]


@pytest.fixture
def through(relay, s3, monkeypatch):
    """The relay, with the product pointed at it."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_environment(relay.port)["AWS_ENDPOINT_URL"])
    return relay


def test_the_server_listens_on_loopback_alone(s3_server):
    assert listening_addresses([psutil.Process(s3_server[0].pid)]) == {"127.0.0.1"}


@pytest.mark.parametrize("cloud", ["s3", "gs"])
def test_every_command_works_on_urls(cli, request, cloud, corpus, dataset, model):
    store = request.getfixturevalue(cloud)
    files = [upload(corpus / name, store / f"é #1 {name}") for name in ("train.csv", "test.csv")]
    words = ["run", files[0], "--test", files[1], "-o", store / "out", "--json"]
    done = cli(*words)
    assert done.status == 0, done.err
    assert json.loads(done.out) == json.loads(cli("eval", model, dataset.root, "--json").out)
    assert content_of(Dataset(store / "out/dataset")) == content_of(dataset)
    assert sorted(path.name for path in (store / "out").iterdir()) == ["dataset", "model"]
    assert cli(*words).err.count("Nothing was done") == 2
    for command in ("inspect", "show", "verify"):
        assert cli(command, store / "out/dataset").status == 0

    answering = ["predict", store / "out/model", "--file", files[1], "-o", store / "answers.csv"]
    assert cli(*answering).status == 0
    assert len((store / "answers.csv").read_bytes().splitlines()) == 301
    assert "earlier predictions" in cli(*answering).err

    files[0].put((corpus / "train.csv").read_bytes().replace(b"soup", b"stew"))  # the same size
    assert "other inputs or settings" in cli(*words).err
    assert cli(*words, "--overwrite").status == 0
    assert len(list((store / "out/dataset").iterdir())) == 2


def test_gcs_is_never_asked_about_the_bucket_itself(gs, corpus, tmp_path):
    """That takes a permission which the roles for objects lack."""
    upload(corpus / "test.csv", gs.parent / "a.csv")
    build(gs.parent / "*.csv", gs.parent / "out", work_dir=tmp_path / "work")
    asked = set(re.findall(r"GET (/[^ ?]*)", (tmp_path / "log").read_text()))
    assert "/storage/v1/b/bucket/o" in asked and "/storage/v1/b/bucket" not in asked


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_reads_as_from_a_disk(s3, tmp_path, name, monkeypatch):
    monkeypatch.setattr(object_store, "_FIRST_READ", 700)
    local = write(tmp_path, name, topic_rows(60))
    sizes = {"piece_bytes": 2_000}
    remote = build_directly(tmp_path / "remote", [upload(local, s3 / name)], sizes=sizes)
    assert content_of(remote) == content_of(build_directly(tmp_path / "local", local))


def test_a_listing_of_over_a_thousand_objects_loses_none(s3, tmp_path):
    rows = topic_rows(1_050)

    def put(number):
        line = json.dumps({"text": rows[number][0], "label": rows[number][1]})
        (s3 / f"in/part-{number}.jsonl.gz").put(gzip.compress(line.encode()))

    list(fetch_each(s3, put, range(len(rows))))
    (s3 / "in/_SUCCESS").put(b"")
    dataset = build_directly(tmp_path / "out", [s3 / "in"], valid_fraction=0)
    labels = [dataset.manifest.labels[row["label"]] for row in stored_rows(dataset)]
    assert labels == [label for _, label in rows]
    assert dataset.manifest.inputs[-1].path == f"{s3}/in/part-1049.jsonl.gz"


@pytest.mark.parametrize("pattern", ["*.csv", "**/*.csv", "*/b?.csv", "a/**", "**/[ab]*/*.csv"])
def test_globs_match_as_on_a_disk(s3, tmp_path, pattern):
    for name in ("1.csv", "a/b1.csv", "a/b/b2.csv", "a/.hidden/3.csv", "c/b10.csv", "c/b9.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("text")
    upload(tmp_path, s3)
    local = [str(path.relative_to(tmp_path)) for path in expand(tmp_path / pattern)]
    assert expand(s3 / pattern) == [s3 / name for name in local]


def test_the_stream_outlives_dropped_connections(s3, through, large_dataset):
    upload(large_dataset.root, s3)
    calls = count()
    through.drops = lambda request: request.startswith("GET") and next(calls) in (0, 2, 5, 6)
    assert rows_of(ShardStream(str(s3))) == rows_of(ShardStream(large_dataset.root))
    assert len(through.dropped) == 4


def test_forked_loader_workers_read_from_the_store(s3, dataset):
    stream = ShardStream(upload(dataset.root, s3), batch_size=100)
    stream.set_epoch(0)
    assert rows_of(stream) == rows_of(DataLoader(stream, batch_size=None, num_workers=2))


def test_the_cache_spares_the_store_and_mends_itself(s3, through, large_dataset, tmp_path):
    def epoch():
        through.requests.clear()
        assert rows_of(ShardStream(s3, cache_dir=tmp_path)) == expected
        return Counter(request[:3] for request in through.requests if "train-b" in request)["GET"]

    upload(large_dataset.root, s3)
    expected = rows_of(ShardStream(large_dataset.root))
    assert epoch() > 10
    assert epoch() == 0
    with max(tmp_path.iterdir(), key=lambda path: path.stat().st_size).open("r+b") as copy:
        copy.seek(9_000)
        copy.write(b"damage")
    assert epoch() == 1


def test_a_missing_or_damaged_object_is_named(s3, dataset):
    upload(dataset.root, s3)
    shard = s3 / dataset.split("train").shards[0].path
    whole = shard.read_bytes()
    shard.unlink(missing_ok=True)
    with pytest.raises(DamagedFileError, match=f"{shard} is missing"):
        list(ShardStream(s3))
    shard.put(whole[:2_000] + b"\xff" + whole[2_001:])
    with pytest.raises(DamagedFileError, match=f"{shard} is damaged"):
        list(ShardStream(s3))


@pytest.mark.parametrize("failing", ["partNumber=2", "?uploads"])
def test_an_upload_that_fails_leaves_the_old_object(s3, through, monkeypatch, failing):
    monkeypatch.setattr(object_store, "_S3_ATTEMPTS", 1)
    (s3 / "object").put(b"old")
    through.drops = lambda request: failing in request
    with pytest.raises(StorageError, match="cannot be reached"):
        (s3 / "object").put(random.randbytes(25 * 2**20))
    assert (s3 / "object").read_bytes() == b"old"


def test_killed_training_continues_from_its_checkpoint_in_the_store(s3, dataset, tmp_path):
    chosen = {"epochs": 4, "batch_size": 16, "lr": 0.05}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in chosen.items()]
    words = ["train", upload(dataset.root, s3 / "dataset"), "-o", s3 / "model", *flags, "--json"]
    process = start_command(*words, "--checkpoint-seconds=0")
    wait_until(lambda: any((x / "checkpoint.safetensors").exists() for x in children(s3 / "model")))
    process.send_signal(signal.SIGKILL)
    process.communicate()
    again = run_command(*words, "--nproc=2", "--cache-dir", tmp_path / "cache")
    assert json.loads(again.stdout)["resumed_from_step"] > 0
    assert list((tmp_path / "cache").iterdir())
    train(dataset.root, tmp_path / "unbroken", **chosen)
    weights = [load_model(x).model.state_dict() for x in (s3 / "model", tmp_path / "unbroken")]
    torch.testing.assert_close(*weights, rtol=1e-4, atol=1e-5)


def test_a_profile_gives_the_keys_and_the_endpoint(s3, s3_server, dataset, tmp_path, monkeypatch):
    upload(dataset.root, s3)
    environment = s3_environment(s3_server[1])
    endpoint = environment["AWS_ENDPOINT_URL"]
    (tmp_path / "config").write_text(f"[profile mine]\nregion=us-east-1\nendpoint_url={endpoint}\n")
    (tmp_path / "keys").write_text(
        f"[mine]\naws_access_key_id={KEY}\naws_secret_access_key={SECRET}\n"
    )
    for name in environment:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_PROFILE", "mine")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    assert object_store._s3_endpoint() == endpoint  # or the next call would go to Amazon
    assert dataset.manifest.fingerprint in run_command("inspect", s3).stdout


def test_wrong_keys_buckets_and_names_get_one_line(cli, s3, corpus, monkeypatch):
    def message(*words):
        done = cli(*words)
        (line,) = done.err.splitlines()
        assert done.status == 1
        return line

    assert "no bucket s3://nonesuch" in message(
        "build", corpus / "test.csv", "-o", "s3://nonesuch/a"
    )
    assert f"{s3}/a.csv: no such file" in message("build", s3 / "a.csv", "-o", s3 / "out")
    assert "does not exist" in message("inspect", s3 / "nothing")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    line = message("inspect", s3)
    assert "Check the bucket, the credentials" in line and "wrong-secret" not in line


@pytest.mark.parametrize("name", ["s3://", "s3://bucket/../other", "hdfs://a/b"])
def test_other_urls_are_refused(name):
    with pytest.raises(UsageError):
        as_path(name)
