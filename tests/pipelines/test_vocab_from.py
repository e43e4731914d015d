"""New files under the ids and labels of an earlier dataset or model."""

import json

import pytest
from helpers import build_directly, stored_rows, topic_rows, write_csv

from gramshard.runtime.errors import GramshardError, UsageError
from gramshard.trainer import evaluate, load_model, train


@pytest.mark.parametrize("lender", ["dataset", "model"])
def test_rows_get_the_ids_that_the_first_build_gave_them(corpus, dataset, model, tmp_path, lender):
    new = build_directly(
        tmp_path / "new", corpus / "test.csv", vocab_from=corpus / lender, valid_fraction=0
    )
    assert stored_rows(new) == [row | {"file": 0} for row in stored_rows(dataset, "test")]
    assert new.manifest.vocab.checksum == dataset.manifest.vocab.checksum
    assert evaluate(model, new.root, "train").pairs == evaluate(model, dataset.root).pairs


def test_the_text_settings_and_label_names_come_along(cli, tmp_path):
    rows = [(f"Big {word} dog runs far", n) for n, word in [(1, "red"), (2, "blue")] * 3]
    (tmp_path / "names.txt").write_text("warm\ncold\n")
    chosen = {"lowercase": False, "clean": "none", "max_length": 3, "ngrams": 1}
    file = write_csv(tmp_path / "old.csv", rows)
    old = build_directly(tmp_path / "old", file, label_names=tmp_path / "names.txt", **chosen)
    file = write_csv(tmp_path / "new.csv", [(rows[0][0], "2"), ("big", "Warm"), ("red", "3")])
    assert cli("build", file, "-o", tmp_path / "new", "--vocab-from", old.root).status == 0
    shown = map(json.loads, cli("show", tmp_path / "new", "--json").out.splitlines())
    assert [(row["label"], row["tokens"]) for row in shown] == [
        ("cold", ["Big", "red", "dog"]),
        ("warm", ["<unk>"]),
        ("3", ["red"]),
    ]


def test_a_model_trains_on_new_rows_that_lack_a_label(dataset, tmp_path):
    rows = [row for row in topic_rows(90, seed=5) if row[1] != "food"]
    file = write_csv(tmp_path / "new.csv", rows)
    train(build_directly(tmp_path / "new", file, vocab_from=dataset.root).root, tmp_path / "model")
    answers = load_model(tmp_path / "model").predict(["goal match", "chip code"])
    assert [answer.label for answer in answers] == ["sport", "tech"]


def test_one_class_is_enough_to_evaluate(model, tmp_path):
    file = write_csv(tmp_path / "new.csv", [("chip code", "tech")] * 3)
    new = build_directly(tmp_path / "new", file, vocab_from=model)
    assert evaluate(model, new.root, "train").pairs == {("tech", "tech"): 3}


@pytest.mark.parametrize(
    "other", [{"lowercase": False}, {"min_count": 2}, {"tokenizer": "spacy:de"}]
)
def test_a_contrary_setting_is_refused(corpus, model, tmp_path, other):
    with pytest.raises(UsageError, match="--vocab-from determines"):
        build_directly(tmp_path / "new", corpus / "test.csv", vocab_from=model, **other)


def test_a_dataset_with_its_own_vocabulary_is_refused_with_the_way_out(corpus, model, tmp_path):
    own = build_directly(tmp_path / "own", corpus / "test.csv")
    with pytest.raises(GramshardError, match="build the dataset with `vocab_from`"):
        evaluate(model, own.root)
    with pytest.raises(GramshardError, match="is neither"):
        build_directly(tmp_path / "new", corpus / "test.csv", vocab_from=tmp_path)
