"""Folders, globs and several files to a split."""

from pathlib import Path

import pytest
from helpers import build_directly, stored_rows, topic_rows, write_csv
from writers import write, write_class_folders

from gramshard.pipelines.request import BuildRequest, prepare
from gramshard.readers.inputs import expand, expand_splits
from gramshard.runtime.errors import GramshardError
from gramshard.trainer import evaluate


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("some text")
    return [folder / name for name in names]


def test_a_folder_gives_its_data_files_in_natural_order(tmp_path):
    wanted = touch(tmp_path, "more/a.CSV.gz", "part-2.parquet", "part-10.parquet")
    touch(tmp_path, "_SUCCESS", ".part-2.crc", "README.md", "~$open.xlsx", "dataset_info.json")
    assert expand(tmp_path) == expand(tmp_path / "**") == wanted
    assert expand(tmp_path / "part-*") == wanted[1:]


def test_a_name_with_brackets_is_a_file_before_it_is_a_glob(tmp_path):
    assert expand(touch(tmp_path, "data[1].csv")[0]) == [tmp_path / "data[1].csv"]
    with pytest.raises(GramshardError, match="no file matches"):
        expand(tmp_path / "*.tsv")


def test_no_file_of_a_folder_is_passed_over_in_silence(tmp_path):
    touch(tmp_path, "a.csv", "b.txt")
    with pytest.raises(GramshardError, match=r"also b\.txt"):
        expand(tmp_path)


@pytest.mark.parametrize("pattern", ["", "*.csv"])
def test_a_folder_or_glob_never_brings_test_rows_into_train(tmp_path, pattern):
    train, test = touch(tmp_path, "my_train.csv", "my_test.csv")
    with pytest.raises(GramshardError, match="Pass it with --test"):
        expand_splits({"train": [tmp_path / pattern]})
    found = expand_splits({"train": [tmp_path / pattern], "test": [test]})
    assert found == {"train": [[train]], "test": [[test]]}


def test_files_of_a_split_may_differ_in_format_and_column_order(tmp_path):
    rows = topic_rows(30)
    write_csv(tmp_path / "1.csv", [row[::-1] for row in rows[:10]], ("Label", "Text"))
    write_csv(tmp_path / "2.tsv", rows[10:20], None, delimiter="\t")
    write(tmp_path, "a.jsonl", rows[20:])
    for _ in range(2):  # the second time, the folder holds the dataset too
        dataset = build_directly(tmp_path / "out", tmp_path)
        stored = stored_rows(dataset)
        assert [dataset.manifest.labels[row["label"]] for row in stored] == [y for _, y in rows]
        assert [row["file"] for row in stored] == [0] * 10 + [1] * 10 + [2] * 10


def test_a_folder_may_hold_empty_parts_but_a_named_file_may_not_be_empty(tmp_path):
    (tmp_path / "part-0.csv").touch()
    files = [
        write_csv(tmp_path / "part-1.csv", topic_rows(6)),
        write_csv(tmp_path / "part-2.csv", []),
    ]
    assert build_directly(tmp_path / "out", tmp_path).split("train").rows_read == 6
    with pytest.raises(GramshardError, match="a header and no rows"):
        build_directly(tmp_path / "other", files)


def test_a_class_may_be_named_like_a_note(tmp_path):
    write_class_folders(tmp_path / "in", [("a text", "license"), ("a text", "readme")])
    assert build_directly(tmp_path / "out", tmp_path / "in").manifest.labels == [
        "license",
        "readme",
    ]


def test_the_original_imdb_layout(tmp_path):
    rows = [("a fine\nfilm", "pos"), ("a dull film", "neg"), ("", "neg"), ("a film", "unsup")]
    write_class_folders(tmp_path / "imdb/train", rows)
    write_class_folders(tmp_path / "imdb/test", rows[:2])
    touch(tmp_path / "imdb/train", "urls_pos.txt", "labeledBow.feat", "pos/.DS_Store")
    dataset = build_directly(tmp_path / "out", tmp_path / "imdb/train", test=tmp_path / "imdb/test")

    assert dataset.split("train").label_counts == {"neg": 1, "pos": 1}
    assert "neg/2.txt" in (dataset.root / dataset.manifest.rejects.path).read_text()
    assert dataset.manifest.inputs[0].remarks == [
        "not read, as of no class: labeledBow.feat, unsup, urls_pos.txt"
    ]
    with pytest.raises(GramshardError, match="holds splits, not classes"):
        build_directly(tmp_path / "other", tmp_path / "imdb")


def test_a_changed_text_in_a_class_folder_is_noticed(tmp_path):
    def key():
        return prepare(
            BuildRequest(files={"train": [tmp_path]}, output=Path("out"), settings={})
        ).job.key

    write_class_folders(tmp_path, topic_rows(6))
    before = key()
    assert key() == before
    (tmp_path / "food/0.txt").write_text("another text")
    assert key() != before


@pytest.mark.parametrize("name", ["classes", "a.parquet", "a.txt"])
def test_eval_reads_what_build_reads(model, corpus, tmp_path, name):
    path = write(tmp_path, name, topic_rows(300, seed=1, noise=0.1))
    assert evaluate(model, path).pairs == evaluate(model, corpus / "test.csv").pairs
