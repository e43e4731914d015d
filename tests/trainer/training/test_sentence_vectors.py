import json
import pickle
import shutil

import numpy as np
import pytest
import torch
import transformers
from helpers import build_directly, stored_rows, topic_rows, write_csv, write_tiny_encoder

from gramshard.pipelines import score
from gramshard.runtime.errors import GramshardError, UsageError
from gramshard.text.encoders.sentence_encoder import SentenceEncoder
from gramshard.trainer import ShardStream, evaluate, export, load_model, train

ROWS, TEST_ROWS = topic_rows(300, longest=6), topic_rows(60, seed=1, longest=6)
TEXTS = [text for text, _ in TEST_ROWS]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vectors")
    write_tiny_encoder(folder / "encoder")
    write_csv(folder / "train.csv", ROWS), write_csv(folder / "test.csv", TEST_ROWS)
    # The encoder's own folder is gone before training, so nothing later can depend on it.
    shutil.copytree(folder / "encoder", folder / "copy")
    dataset = build_with(folder, folder / "dataset", encoder=f"hf:{folder / 'copy'}")
    shutil.rmtree(folder / "copy")
    train(dataset.root, folder / "model")
    return folder


def build_with(folder, output, **settings):
    settings = {"encoder": f"hf:{folder / 'encoder'}"} | settings
    return build_directly(output, folder / "train.csv", test=folder / "test.csv", **settings)


@pytest.mark.parametrize("shard_format", ["arrow", "webdataset"])
def test_each_row_holds_transformers_mean_state_at_unit_length(folder, tmp_path, shard_format):
    dataset = build_with(folder, tmp_path / "d", format=shard_format)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "encoder")
    encoder = transformers.AutoModel.from_pretrained(folder / "encoder")
    for batch in ShardStream(dataset.root, "test"):
        for row, vector in zip(batch.rows, batch.vectors, strict=True):
            states = encoder(**tokenizer(TEXTS[row], return_tensors="pt")).last_hidden_state
            mean = states[0].mean(dim=0).detach()
            torch.testing.assert_close(vector, mean / mean.norm(), rtol=0, atol=5e-4)


def test_the_vectors_count_and_serving_computes_the_same_ones(folder, cli):
    on_shards, on_text = (evaluate(folder / "model", folder / x) for x in ("dataset", "test.csv"))
    assert on_shards.accuracy == on_text.accuracy > 0.9
    assert on_shards.calibration_error == pytest.approx(on_text.calibration_error, abs=1e-3)
    answer = json.loads(cli("predict", folder / "model", "soup today", "--explain", "--json").out)
    reasons = {x["ngram"]: x["weight"] for x in answer["explanation"]["ngrams"]}
    assert reasons["<sentence encoder>"] > 0.1
    total = sum(reasons.values()) + answer["explanation"]["bias"]
    assert total == pytest.approx(answer["explanation"]["log_odds"], abs=1e-3)
    assert '"vector"' not in cli("show", folder / "dataset", "--json").out
    assert cli("verify", folder / "dataset").status == 0


def test_it_pickles_quantizes_and_scores_a_corpus(folder, tmp_path):
    model = load_model(folder / "model")
    expected = [x.label for x in model.predict(TEXTS)]
    assert [x.label for x in pickle.loads(pickle.dumps(model)).predict(TEXTS)] == expected
    assert model.predict([""])[0].probability == pytest.approx(max(model.manifest.base_rates))
    assert model.word_vectors(["soup"]).shape == model.sentence_vectors(["soup"]).shape
    export(folder / "model", tmp_path / "small")
    assert evaluate(tmp_path / "small", folder / "dataset").accuracy > 0.9
    score(folder / "model", folder / "test.csv", tmp_path / "scored", workers=1)
    (scored,) = (tmp_path / "scored").rglob("*.csv")
    assert [line.split(",")[-2] for line in scored.read_text().splitlines()[1:]] == expected


def test_the_fingerprint_ignores_rounding_but_not_the_texts_or_the_weights(
    folder, tmp_path, monkeypatch
):
    first = build_with(folder, tmp_path / "first")
    encode = SentenceEncoder._encode
    with monkeypatch.context() as patch:
        patch.setattr(SentenceEncoder, "_encode", lambda *x: encode(*x) * np.float16(1.002))
        rounded = build_with(folder, tmp_path / "rounded")
    assert stored_rows(rounded) != stored_rows(first)
    assert rounded.manifest.fingerprint == first.manifest.fingerprint

    own = shutil.copytree(folder, tmp_path / "own", ignore=shutil.ignore_patterns("data*", "model"))
    fingerprints = [build_with(own, tmp_path / "a").manifest.fingerprint]
    write_csv(own / "test.csv", [(text.upper(), label) for text, label in TEST_ROWS])
    fingerprints.append(build_with(own, tmp_path / "b").manifest.fingerprint)
    encoder = transformers.AutoModel.from_pretrained(own / "encoder")
    encoder.embeddings.word_embeddings.weight.data *= 2
    encoder.save_pretrained(own / "encoder")
    changed = build_with(own, tmp_path / "c")
    assert len({*fingerprints, changed.manifest.fingerprint}) == 3
    train(tmp_path / "b", tmp_path / "m")
    with pytest.raises(GramshardError, match="text settings"):
        evaluate(tmp_path / "m", changed.root)


def test_a_later_build_and_run_take_the_encoder_from_the_model(folder, tmp_path):
    later = build_directly(tmp_path / "d", folder / "test.csv", vocab_from=folder / "model")
    assert evaluate(folder / "model", later.root, "train").accuracy > 0.9
    train(later.root, tmp_path / "m", init=folder / "model", lr=1e-9)
    assert evaluate(tmp_path / "m", folder / "train.csv").accuracy > 0.9


def test_another_model_says_that_it_ignores_the_vectors(folder, tmp_path):
    summary = train(folder / "dataset", tmp_path, model="bag", epochs=1).summary
    assert "--encoder had no effect" in summary.remarks[0]
    assert load_model(tmp_path).manifest.encoder is None
    assert evaluate(tmp_path, folder / "dataset").rows == len(TEST_ROWS)


def test_a_wrong_name_is_explained(folder, tmp_path):
    with pytest.raises(UsageError, match="must be hf:NAME"):
        build_with(folder, tmp_path / "d", encoder="all-MiniLM-L6-v2")
    with pytest.raises(GramshardError, match="could not be loaded"):
        build_with(folder, tmp_path / "d", encoder=f"hf:{tmp_path / 'missing'}")
