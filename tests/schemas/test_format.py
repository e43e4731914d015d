import json
import shutil
import tarfile

import pyarrow as pa
import pytest
import webdataset
from helpers import build_directly, flip_bit, stored_rows
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from gramshard.inspection import rows as shown
from gramshard.inspection.verification import find_faults
from gramshard.runtime.errors import DamagedFileError, GramshardError
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.tables import table_to_bytes
from gramshard.storage.files import store


@pytest.fixture
def copy(dataset, tmp_path):
    return Dataset(shutil.copytree(dataset.root, tmp_path / "copy"))


@pytest.fixture(scope="module")
def tar_dataset(corpus):
    files = {"train": corpus / "train.csv", "test": corpus / "test.csv"}
    return build_directly(corpus / "tar", **files, format="webdataset")


def test_plain_libraries_check_and_open_every_file(dataset):
    head, checksum_line, body = (dataset.root / "manifest.json").read_bytes().split(b"\n", 2)
    manifest = json.loads(head + checksum_line + body)
    assert manifest["checksum"] == xxh3_64_hexdigest(body)
    for file in dataset.manifest.files():
        data = (dataset.root / file.path).read_bytes()
        assert (len(data), xxh3_64_hexdigest(data)) == (file.bytes, file.checksum)
        if file.path.endswith(".arrow"):
            pa.ipc.open_file(data).read_all().validate(full=True)
    split = manifest["splits"]["train"]
    for block in pa.ipc.open_file(dataset.root / split["index"]["path"]).read_all().to_pylist():
        shard = (dataset.root / split["shards"][block["shard"]]["path"]).read_bytes()
        data = shard[block["offset"] : block["offset"] + block["bytes"]]
        assert xxh3_64_intdigest(data) == block["checksum"]
        assert len(pa.ipc.read_record_batch(data, pa.ipc.open_file(shard).schema)) == block["rows"]


def test_verify_names_each_flipped_cut_or_missing_file(copy):
    for file in (file for file in copy.manifest.files() if file.bytes):
        path = copy.root / file.path
        whole = path.read_bytes()
        for damage in (
            lambda p: flip_bit(p, -1),
            lambda p: p.write_bytes(b"A"),
            lambda p: p.unlink(),
        ):
            damage(path)
            (fault,) = find_faults(copy)
            assert str(path) in fault
            path.write_bytes(whole)
    assert find_faults(copy) == []


def test_verify_names_every_fault_at_once(cli, copy):
    train, test = (copy.root / copy.split(name).shards[0].path for name in ("train", "test"))
    strays = [train.with_name("train-b99-00000.arrow"), copy.root / "data-0123456789abcdef"]
    shutil.copy(train, strays[0])
    strays[1].mkdir()
    (copy.root / "README.md").touch()
    flip_bit(train, 900)
    test.unlink()
    flip_bit(vocab := copy.root / copy.manifest.vocab.path, 900)
    done = cli("verify", copy.root)
    assert done.status == 1 and "has 4 faults" in done.err
    assert all(str(path) in done.err for path in (train, test, vocab, *strays))


def test_verify_finds_a_shard_of_another_schema_under_a_right_checksum(copy):
    content = copy.manifest.model_dump()
    entry = content["splits"]["test"]["shards"][0]
    table = pa.ipc.open_file(copy.root / entry["path"]).read_all().drop_columns("record")
    entry |= store(
        copy.root / entry["path"].split("/")[0], entry["path"].split("/")[1], table_to_bytes(table)
    ).model_dump()
    Manifest(**content).save(copy.root)
    (fault,) = find_faults(Dataset(copy.root))
    assert entry["path"] in fault and "other columns" in fault


def test_verify_takes_a_model(cli, model, tmp_path):
    copy = shutil.copytree(model, tmp_path / "model")
    assert cli("verify", copy).status == 0
    flip_bit(next(copy.rglob("vocab.arrow")), 700)
    assert "vocab.arrow is damaged" in cli("verify", copy).err


def test_any_flipped_bit_of_the_manifest_is_caught(copy):
    path = copy.root / "manifest.json"
    for at in [*range(60), *range(60, path.stat().st_size, 17)]:
        flip_bit(path, at)
        with pytest.raises(DamagedFileError):
            Manifest.load(copy.root)
        flip_bit(path, at)


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda m: m["splits"]["test"].update(rows=301), "each of its 301 rows"),
        (lambda m: m["splits"]["test"]["label_counts"].update(food=1), "other label counts"),
        (lambda m: m["splits"]["test"]["shards"][0].update(rows=1), "rows, not 1"),
        (lambda m: m["splits"]["test"]["buckets"][0].update(max_length=2), "a length out of range"),
        (lambda m: m["splits"]["test"]["buckets"][0].update(rows=7), "other rows in its buckets"),
        (lambda m: m["splits"]["test"].update(rows_read=999), "neither kept nor rejected"),
        (lambda m: m["vocab"].update(size=9, bigrams=1), "a token id out of range"),
    ],
)
def test_verify_finds_what_the_rows_contradict(copy, change, fault):
    content = copy.manifest.model_dump()
    change(content)
    Manifest(**content).save(copy.root)
    assert any(fault in found for found in find_faults(Dataset(copy.root)))


def test_a_newer_format_asks_for_an_upgrade(copy):
    copy.manifest.model_copy(update={"format_version": 4}).save(copy.root)
    with pytest.raises(GramshardError, match=r"format version 4.*Upgrade"):
        Dataset(copy.root)


def test_a_manifest_cannot_point_outside_its_folder(copy):
    outside = copy.manifest.rejects.model_copy(update={"path": "../../precious"})
    copy.manifest.model_copy(update={"rejects": outside}).save(copy.root)
    with pytest.raises(DamagedFileError, match=r"rejects\.path"):
        Dataset(copy.root)


def test_show_gives_the_same_rows_in_several_passes(dataset, monkeypatch):
    whole = list(shown.decode_rows(dataset, "train"))
    monkeypatch.setattr("gramshard.inspection.row_order.BYTES_IN_MEMORY", 20_000)
    assert list(shown.decode_rows(dataset, "train")) == whole
    assert list(shown.decode_rows(dataset, "train", 700, 300)) == whole[700:1_000]


def test_tar_shards_hold_the_same_rows(dataset, tar_dataset):
    assert find_faults(tar_dataset) == []
    for split in dataset.manifest.splits:
        assert list(shown.decode_rows(tar_dataset, split)) == list(
            shown.decode_rows(dataset, split)
        )


def test_stock_webdataset_decodes_tar_shards_and_finds_no_pickle(dataset, tar_dataset):
    paths = [str(tar_dataset.root / shard.path) for shard in tar_dataset.split("train").shards]
    decoded = [
        sample["json"]
        | {name: sample[f"{name}.npy"].tolist() for name in ("tokens", "bigrams")}
        | {"label": sample["cls"]}
        for sample in webdataset.WebDataset(paths, shardshuffle=False).decode()
    ]
    assert sorted(decoded, key=lambda row: row["row"]) == stored_rows(dataset)
    with tarfile.open(paths[0]) as tar:
        kinds = {name.split(".", 1)[1] for name in tar.getnames()}
        assert kinds == {"cls", "json", "tokens.npy", "bigrams.npy"}
        assert {member.mtime for member in tar} == {0}
