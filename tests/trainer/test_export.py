import json

import numpy as np
import pytest
from helpers import TINY_BERT, build_directly, flip_bit, topic_rows, write_csv

from gramshard.runtime.errors import DamagedFileError, UsageError
from gramshard.trainer import evaluate, export, load_model, train

TEXTS = [text for text, _ in topic_rows(200, seed=5)] + ["", "soups unknown"]


def probabilities(model):
    predictions = load_model(model).predict(TEXTS, top_k=99)
    return np.array(
        [[x.probability for x in sorted(a.top, key=lambda x: x.label)] for a in predictions]
    )


@pytest.mark.parametrize(
    ("relabel", "building", "training"),
    [
        (str, {}, {}),
        (lambda label: label == "food", {}, {}),
        (str, {"ngrams": 1}, {"dim": 2}),
        (str, {"tokenizer": f"hf:{TINY_BERT}"}, {}),
        (str, {"ngrams": 3}, {"loss": "hierarchical"}),
        (str, {"char_ngrams": (3, 4)}, {}),
        (lambda label: f"{label}|{len(label)}", {"label_separator": "|"}, {}),
        (str, {}, {"feature_weights": False}),
        (str, {}, {"model": "bag", "epochs": 2}),
        (str, {}, {"model": "bilstm", "epochs": 1, "dim": 16, "width": 16}),
    ],
    ids=[
        "usual",
        "two",
        "narrow",
        "pieces",
        "tree",
        "subwords",
        "several",
        "mean",
        "bag",
        "bilstm",
    ],
)
def test_a_small_model_predicts_as_the_full_one(tmp_path, relabel, building, training):
    files = {
        split: write_csv(
            tmp_path / f"{split}.csv",
            [(text, relabel(label)) for text, label in topic_rows(600, seed, noise=0.1)],
        )
        for seed, split in enumerate(("train", "test"))
    }
    dataset = build_directly(tmp_path / "dataset", **files, **building).root
    full, small, tiny = (tmp_path / name for name in ("full", "small", "tiny"))
    train(dataset, full, **training)
    summary = export(full, small)
    assert summary.bytes < summary.source_bytes
    assert np.abs(probabilities(small) - probabilities(full)).mean() < 0.015

    if "model" not in training:
        assert export(full, tiny, max_vocab=25).ids < summary.ids
        on_shards, on_text = (evaluate(tiny, rows).to_json() for rows in (dataset, files["test"]))
        assert on_shards["classes"] == on_text["classes"]
        assert on_shards.get("calibration_error") == pytest.approx(on_text.get("calibration_error"))
        assert on_shards["accuracy"] > evaluate(full, dataset).accuracy - 0.05


OWN_MODEL = """
import torch
from gramshard.trainer import Model

class Own(Model):
    def __init__(self, spec):
        super().__init__(spec)
        self.embed = torch.nn.Embedding(spec.vocabulary.first_bigram, 8, 0, dtype=torch.bfloat16)
        self.register_buffer("mask", torch.full((8, 8), -torch.inf).triu(1))
        self.head = spec.head(8)

    def encode(self, ids, lengths):
        return self.embed(ids).float().sum(1) @ self.mask.softmax(1)
"""


def test_masks_and_other_types_of_number_stay_as_they_are(dataset, tmp_path):
    (tmp_path / "own.py").write_text(OWN_MODEL)
    code, full, small = f"{tmp_path / 'own.py'}:Own", tmp_path / "full", tmp_path / "small"
    train(dataset.root, full, model=code, epochs=1)
    export(full, small)
    before, after = (load_model(x, code=code).model.state_dict() for x in (full, small))
    assert after["mask"].equal(before["mask"])
    assert after["embed.weight"].equal(before["embed.weight"])
    assert 0 < (after["head.weight"] - before["head.weight"]).abs().max() < 0.01


def test_the_most_important_ngrams_are_kept(corpus, tmp_path):
    """Character n-grams are off, since with them every token is kept."""
    dataset = build_directly(tmp_path / "dataset", corpus / "train.csv", char_ngrams="off")
    train(dataset.root, tmp_path / "full")
    export(tmp_path / "full", tmp_path / "small", max_vocab=18)
    tokens = load_model(tmp_path / "small").stored.vocabulary.tokens.to_pylist()
    assert {"soup", "goal", "chip"} < set(tokens) and "very" not in tokens


def test_every_command_opens_a_small_model(cli, model, dataset, tmp_path):
    small = tmp_path / "small"
    assert json.loads(cli("export", model, "-o", small, "--quantize", "--json").out)["bytes"] > 0
    assert "Nothing was done" in cli("export", model, "-o", small, "--quantize").err
    assert cli("predict", small, "soup and bread").out.startswith("food\t")
    assert "soup" in cli("predict", small, "soup and bread", "--explain").out
    assert "quantized fasttext model, format version 5" in cli("inspect", small).out
    assert len(cli("vectors", small, "soup").out.split()) == 4
    assert cli("eval", small, dataset.root, "--html", tmp_path / "page.html").status == 0
    assert cli("verify", small).status == 0
    flip_bit(next(small.rglob("*.zst")), 30)
    with pytest.raises(DamagedFileError):
        load_model(small)


def test_what_would_lose_a_model_or_cannot_work_is_refused(cli, corpus, model, tmp_path):
    small = tmp_path / "small"
    assert cli("export", model, "-o", small).status == 2
    assert "another folder" in cli("export", model, "-o", model, "--quantize", "--overwrite").err
    export(model, small)
    assert "--overwrite" in cli("export", model, "-o", small, "--quantize", "--max-vocab", 9).err
    assert "quantized already" in cli("export", small, "-o", tmp_path / "x", "--quantize").err
    with pytest.raises(UsageError, match="needs the full model"):
        build_directly(tmp_path / "dataset", corpus / "test.csv", vocab_from=small)
