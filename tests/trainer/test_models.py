"""Each model learns, saves, loads, continues, and trains alike on two ranks."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from every_model import OWN, stopped_at
from helpers import TINY_BERT, build_directly, new_model, topic_rows, write_csv

from gramshard.runtime.errors import GramshardError, UsageError
from gramshard.schemas.model_manifest import ModelManifest
from gramshard.schemas.recipes import recipe_names, with_recipe
from gramshard.trainer import ShardStream, evaluate, load_model, train
from gramshard.trainer.models.bert import Bert

MODELS = {
    "plain mean": {"feature_weights": False, "batch_size": 32, "epochs": 3},
    "sampled": {"loss": "sampled", "batch_size": 32, "epochs": 3},
    "hierarchical": {"loss": "hierarchical", "batch_size": 32, "epochs": 3},
    "bag": {"model": "bag", "batch_size": 32, "epochs": 3},
    "bilstm": {
        "model": "bilstm",
        "dim": 8,
        "width": 8,
        "dense": 8,
        "lr": 0.02,
        "epochs": 4,
        "batch_size": 32,
    },
    "own": {"model": OWN, "dim": 8, "lr": 0.02, "epochs": 3, "batch_size": 32},
    "frozen bert": {"model": "bert", "freeze": True, "lr": 0.02, "epochs": 8},
    "tuned bert": {"model": "bert", "lr": 5e-4, "epochs": 2},
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """One bucket's rows leave a last batch of one, so that a second rank gets none."""
    folder = tmp_path_factory.mktemp("short")
    sizes = {"train": 321, "valid": 31, "test": 60}
    return {
        split: write_csv(folder / f"{split}.csv", topic_rows(rows, seed=rows, longest=4))
        for split, rows in sizes.items()
    }


@pytest.fixture(scope="module")
def words(files):
    return build_directly(files["train"].with_name("words"), **files)


@pytest.fixture(scope="module")
def pieces(files):
    return build_directly(files["train"].with_name("pieces"), **files, tokenizer=f"hf:{TINY_BERT}")


def assert_same_weights(*models, code=None):
    weights = [load_model(model, code).model.state_dict() for model in models]
    torch.testing.assert_close(*weights, rtol=1e-3, atol=2e-3)


@pytest.mark.parametrize("name", MODELS)
def test_it_learns_on_two_ranks_and_predicts_alike_in_any_batch(request, files, tmp_path, name):
    dataset = request.getfixturevalue("pieces" if "bert" in name else "words")
    code = OWN if name == "own" else None
    train(dataset.root, tmp_path / "two", nproc=2, device="cpu", **MODELS[name])
    result = evaluate(tmp_path / "two", dataset.root, code=code)
    assert result.accuracy > 0.85
    assert evaluate(tmp_path / "two", files["test"], code=code).pairs == result.pairs

    classifier, texts = (
        load_model(tmp_path / "two", code),
        ["soup", "", "goal " * 700, "a chip, so"],
    )
    alone = [classifier.predict([text])[0].probability for text in texts]
    assert [x.probability for x in classifier.predict(texts)] == pytest.approx(alone, abs=1e-4)
    assert classifier.predict([]) == []
    assert len(classifier.word_vectors(["soup", "qqq"])) == len(
        classifier.sentence_vectors(["a b", ""])
    )
    if name != "tuned bert":  # whose dropout differs from rank to rank
        train(dataset.root, tmp_path / "one", device="cpu", **MODELS[name])
        assert_same_weights(tmp_path / "one", tmp_path / "two", code=code)


@pytest.mark.parametrize("name", ["bilstm", "tuned bert"])
def test_a_run_continues_with_its_optimizer_and_its_dropout(request, tmp_path, name):
    dataset = request.getfixturevalue("pieces" if "bert" in name else "words")
    chosen = MODELS[name] | {"epochs": 1, "device": "cpu"}
    train(dataset.root, tmp_path / "unbroken", **chosen)
    with stopped_at(4):
        train(dataset.root, tmp_path / "broken", checkpoint_seconds=0, **chosen)
    assert train(dataset.root, tmp_path / "broken", **chosen).summary.resumed_from_step == 4
    weights = [load_model(tmp_path / x).model.state_dict() for x in ("broken", "unbroken")]
    torch.testing.assert_close(*weights, rtol=0, atol=1e-6)


def test_a_frozen_encoder_sees_each_row_once_and_without_dropout(pieces, tmp_path, monkeypatch):
    seen, states = [], Bert.states

    def counting(model, ids, lengths):
        seen.append((len(ids), model.encoder.training))
        return states(model, ids, lengths)

    monkeypatch.setattr(Bert, "states", counting)
    train(pieces.root, tmp_path, model="bert", freeze=True, epochs=3)
    assert sum(rows for rows, _ in seen) == 321 + 31
    assert not any(is_training for _, is_training in seen)


@pytest.mark.parametrize(
    "chosen", [{"mask_position": 2, "freeze": True, "lr": 0.01}, {"lr": 2e-3, "batch_size": 16}]
)
def test_fill_mask_learns_from_unlabelled_lines_on_two_ranks(cli, tmp_path, chosen):
    lines = ["the lamp glows at night", "a heron wades in reeds", "our kettle sings each day"]
    (tmp_path / "lines.txt").write_text("\n\n".join(lines * 43))
    dataset = build_directly(
        tmp_path / "dataset", tmp_path / "lines.txt", tokenizer=f"hf:{TINY_BERT}", labels="none"
    )
    assert dataset.split("train").rows == dataset.split("train").rows_read == 129
    model = tmp_path / "model"
    train(dataset.root, model, model="fill-mask", epochs=4, nproc=2, device="cpu", **chosen)
    result = evaluate(model, tmp_path / "lines.txt")
    assert result.masks >= result.rows == 129 and result.top5_accuracy >= result.accuracy > 0.8
    assert evaluate(model, dataset.root, "train").accuracy == result.accuracy
    done = cli("predict", model, "The [MASK] glows at night", "no mask")
    assert done.out == "The lamp glows at night\nno mask\n"
    with pytest.raises(GramshardError, match="past the 512 pieces"):
        load_model(model).predict(["word " * 600 + "[MASK]"])
    with pytest.raises(UsageError, match="has no labels"):
        train(dataset.root, tmp_path / "other")


def test_random_masks_spare_the_markers_and_change_with_the_epoch(pieces):
    model = new_model(pieces, model="fill-mask")
    batch = next(iter(ShardStream(pieces.root, batch_size=200)))
    (ids, _, rows, _), (masked, weights) = model.example(batch, 0)
    assert len(masked) == (ids == 103).sum() and not {101, 102, 0} & set(masked.tolist())
    assert np.bincount(rows, weights) == pytest.approx(np.ones(200))
    assert 0.15 < len(masked) / (len(batch.tokens.values) - 400) < 0.3
    assert not torch.equal(ids, model.example(batch, 1)[0][0])


def test_opening_a_model_runs_no_code_that_it_names(cli, words, pieces, tmp_path):
    file = Path(shutil.copy(OWN.rpartition(":")[0], tmp_path / "mine.py"))
    train(words.root, tmp_path / "own", model=f"{file}:Convolution", epochs=1)
    file.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    done = cli("predict", tmp_path / "own", "soup")
    assert done.status == 2 and "--code" in done.err and not (tmp_path / "ran").exists()

    train(pieces.root, tmp_path / "bert", model="bert", freeze=True, epochs=1)
    manifest = ModelManifest.load(tmp_path / "bert")
    planted = {"_attn_implementation": "some/kernel", "auto_map": {"AutoModel": "mine.Class"}}
    manifest.model_copy(update={"config": manifest.config | planted}).save(tmp_path / "bert")
    config = load_model(tmp_path / "bert").model.encoder.config
    assert config._attn_implementation == "sdpa" and not hasattr(config, "auto_map")


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"layers": 2}, "`model='fasttext'` takes no `layers`"),
        ({"model": "bag", "pooling": "ends"}, "`model='bag'` takes no `pooling`"),
        ({"model": "bert"}, "`tokenizer='hf:NAME'`"),
        ({"model": "absent.py:Net"}, "no such file"),
        ({"class_weights": "art=2"}, "names no training label"),
        ({"class_weights": "food=-1"}, "must be a number"),
        ({"recipe": "nonesuch"}, "agnews-bag"),
    ],
)
def test_what_a_model_cannot_take_is_refused(words, tmp_path, chosen, message):
    with pytest.raises(UsageError, match=message):
        train(words.root, tmp_path, **chosen)


def test_rows_too_long_for_an_lstm_are_refused_up_front(tmp_path):
    file = write_csv(tmp_path / "a.csv", [("a " * 100_000, "x"), *topic_rows(63)])
    with pytest.raises(GramshardError, match="Build with `max_length`"):
        train(
            build_directly(tmp_path / "d", file).root, tmp_path / "m", model="bilstm", width=8_000
        )


def test_class_weights_raise_the_recall_of_a_rare_class(tmp_path):
    rows = [(f"maybe {n % 3}", "rare" if n % 10 < 3 else "usual") for n in range(600)]
    rows += [(f"surely {n % 3}", "usual") for n in range(900)]
    dataset = build_directly(tmp_path / "d", write_csv(tmp_path / "a.csv", rows), valid_fraction=0)
    recalls = []
    for at, weights in enumerate([None, "balanced", "RARE=5"]):
        train(dataset.root, tmp_path / str(at), class_weights=weights, batch_size=32, epochs=2)
        recalls.append(evaluate(tmp_path / str(at), dataset.root, "train").classes["rare"].recall)
    assert recalls == [0, 1, 1]


@pytest.mark.parametrize("name", recipe_names())
def test_every_recipe_runs(files, tmp_path, name):
    building = with_recipe(name, "build", {"min_chars": 0})
    if "hf:" in building.get("tokenizer", ""):
        building["tokenizer"] = f"hf:{TINY_BERT}"
    dataset = build_directly(tmp_path / "dataset", files["test"], test=files["valid"], **building)
    train(dataset.root, tmp_path / "model", recipe=name, epochs=1)
    used = ModelManifest.load(tmp_path / "model").settings
    assert {n: getattr(used, n) for n in with_recipe(name, "train", {})} == with_recipe(
        name, "train", {"epochs": 1}
    )
    assert evaluate(tmp_path / "model", dataset.root).rows == 31


def test_flags_override_a_recipe_even_with_their_default_values(cli, files, tmp_path):
    flags = ["--recipe=agnews-fasttext", "--lowercase", "--buckets=auto", "--schedule=linear"]
    assert cli("run", files["train"], "-o", tmp_path, *flags).status == 0
    built = json.loads(cli("inspect", tmp_path / "dataset", "--json").out)["settings"]
    assert (built["clean"], built["lowercase"], built["buckets"]) == ("news", True, None)
    used = ModelManifest.load(tmp_path / "model").settings
    assert (used.lr, used.schedule) == (0.2, "linear")
