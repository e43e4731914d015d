"""What a released version wrote still opens. `released/v1` is of 0.1.0, and `v2` of 0.2.0."""

import shutil
from pathlib import Path

import pytest
import torch
from helpers import build_directly, stored_rows, topic_rows, write_csv

from gramshard.inspection.verification import find_faults
from gramshard.schemas.dataset import Dataset
from gramshard.trainer import evaluate, load_model, train
from gramshard.trainer.layers.heads import LinearHead

V1, V2 = (Path(__file__).parents[1] / "released" / name for name in ("v1", "v2"))
SETTINGS = {"dim": 2, "epochs": 6, "batch_size": 16}


def test_a_dataset_opens_and_serves_as_a_base_vocabulary(cli, tmp_path):
    old = Dataset(V1 / "dataset")
    assert find_faults(old) == []
    assert "51ae3034b86feb0b" in cli("inspect", old.root).out
    assert cli("diff", old.root, old.root)[:2] == (0, "The two hold the same rows and ids.\n")
    changes = cli("diff", old.root, V2 / "dataset")
    assert changes.status == 0 and "basic-english" in changes.out and "only in B" in changes.out
    assert cli("inspect", old.root, "--html", tmp_path / "page.html").status == 0
    file = write_csv(tmp_path / "train.csv", topic_rows(210, longest=4))
    assert stored_rows(build_directly(tmp_path / "new", file, vocab_from=old.root)) == stored_rows(
        old
    )


def test_a_model_gives_the_same_answers():
    answers = load_model(V1 / "model").predict(["soup and bread.", "the chip code"])
    assert [answer.label for answer in answers] == ["food", "tech"]
    assert [a.probability for a in answers] == pytest.approx([0.983871, 0.985795], abs=1e-5)
    assert evaluate(V1 / "model", V1 / "dataset").accuracy == 1
    assert train(V1 / "dataset", V1 / "model", **SETTINGS).up_to_date


def test_version_2_opens_and_is_what_a_build_still_writes(tmp_path):
    assert find_faults(Dataset(V2 / "dataset")) == []
    answers = load_model(V2 / "model").predict(["soup and bread.", "the chip code"])
    assert [[x.label for x in answer.labels] for answer in answers] == [["food"], ["tech"]]
    assert [a.probability for a in answers] == pytest.approx([0.706251, 0.649416], abs=1e-5)
    assert train(V2 / "dataset", V2 / "model", optimizer="adam", **SETTINGS).up_to_date

    rows = [(x, label + "|short" * (len(x.split()) < 4)) for x, label in topic_rows(210, longest=4)]
    chosen = {
        "tokenizer": "basic-english",
        "ngrams": 3,
        "label_separator": "|",
        "char_ngrams": "off",
    }
    new = build_directly(tmp_path / "new", write_csv(tmp_path / "train.csv", rows), **chosen)
    assert stored_rows(new) == stored_rows(Dataset(V2 / "dataset"))


@pytest.mark.parametrize(("old", "chosen"), [(V1, {}), (V2, {"optimizer": "adam"})])
def test_a_checkpoint_continues_to_the_same_model(tmp_path, monkeypatch, old, chosen):
    monkeypatch.setattr(LinearHead, "rescale", lambda *_: None)  # they did not calibrate
    monkeypatch.setattr("gramshard.trainer.models.fasttext.Damping", lambda *_: None)  # nor damp
    shutil.copytree(old / "unfinished", tmp_path / "model")
    result = train(old / "dataset", tmp_path / "model", **SETTINGS, **chosen)
    assert result.summary.resumed_from_step == 30
    weights = [load_model(folder / "model").model.state_dict() for folder in (tmp_path, old)]
    torch.testing.assert_close(*weights, rtol=1e-4, atol=1e-5)
