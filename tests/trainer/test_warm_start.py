"""`init` carries weights over by each id's text and each label's name."""

import random
from string import ascii_lowercase

import pytest
import torch
from helpers import build_directly, new_model, topic_rows, write_csv
from tiny_encoders import build_family

from gramshard.readers.cells import string_array
from gramshard.runtime.errors import GramshardError, UsageError
from gramshard.schemas.model_manifest import ModelManifest
from gramshard.trainer import evaluate, export, load_model, train

TEXT = {"tokenizer": "basic-english", "ngrams": 3, "char_ngrams": (3, 4), "min_count": 1}
SMALL = {"epochs": 1, "batch_size": 32, "dim": 8}
MODELS = {"fasttext": {}, "bag": {}, "bilstm": {"width": 4, "dense": 6, "pooling": "ends"}}


@pytest.fixture(scope="module")
def months(tmp_path_factory):
    """The second month has a new label that sorts first, with new words, and lacks a label."""
    folder = tmp_path_factory.mktemp("months")
    first = topic_rows(90, longest=4)
    second = [row for row in topic_rows(90, seed=1, longest=4) if row[1] != "sport"]
    second += [(f"the easel and brush {n}", "art") for n in range(40)]
    return [
        build_directly(folder / name, write_csv(folder / f"{name}.csv", rows), **TEXT)
        for name, rows in (("first", first), ("second", second))
    ]


def rows_by_text(model):
    vocabulary, table = model.spec.vocabulary, model.table.weight.detach()
    return {vocabulary.text_of(at): table[at] for at in range(min(len(vocabulary), len(table)))}


@pytest.mark.parametrize("name", MODELS)
def test_known_ids_and_labels_get_the_earlier_weights_and_new_ones_start_afresh(
    months, tmp_path, name
):
    train(months[0].root, tmp_path, model=name, **SMALL, **MODELS[name])
    earlier = load_model(tmp_path, device="cpu").model
    model = new_model(months[1], model=name, init=tmp_path)
    fresh = new_model(months[1], model=name, dim=8, **MODELS[name])
    old, untrained = rows_by_text(earlier), rows_by_text(fresh)
    assert "easel" not in old and (name != "fasttext" or any(x.count(" ") == 2 for x in old))
    for text, row in rows_by_text(model).items():
        assert torch.equal(row, old.get(text, untrained[text])), text
    expected = torch.stack([fresh.head.weight[0], earlier.head.weight[0], earlier.head.weight[2]])
    assert months[1].manifest.labels == ["art", "food", "tech"]
    assert torch.equal(model.head.weight[1:], expected[1:])
    if name != "fasttext":
        assert torch.equal(model.head.weight[0], expected[0])
    else:
        assert (earlier.head.weight @ model.head.weight[0]).abs().max() < 1e-4
        buckets = model.spec.vocabulary.subwords.buckets
        assert torch.equal(model.table.weight[-buckets:], earlier.table.weight[-buckets:])
    if name == "bilstm":
        torch.testing.assert_close(model.forwards.state_dict(), earlier.forwards.state_dict())


@pytest.mark.parametrize("chosen", [{}, {"loss": "hierarchical"}, {"model": "bag"}])
def test_it_starts_where_the_earlier_model_ended(months, tmp_path, chosen):
    folders, texts = [tmp_path / "a", tmp_path / "b"], ["soup and bread", "a new laptop"]
    uncalibrated = {} if chosen else {"refit": False}
    train(months[0].root, folders[0], **SMALL, **chosen, **uncalibrated)
    train(months[0].root, folders[1], init=folders[0], lr=1e-9, epochs=1, **uncalibrated)
    before, after = ([x.probability for x in load_model(f).predict(texts)] for f in folders)
    assert after == pytest.approx(before, abs=1e-5)


def test_a_regression_starts_from_the_earlier_values_whatever_the_new_targets(tmp_path):
    models, texts = [tmp_path / "a", tmp_path / "b"], [string_array(["soup", "a new laptop"])]
    for scale, chosen in ((1, SMALL), (9, {"init": models[0], "lr": 1e-12, "epochs": 1})):
        file = write_csv(tmp_path / "a.csv", [(x, scale * len(x)) for x, _ in topic_rows(60)])
        dataset = build_directly(tmp_path / str(scale), file, task="regression", **TEXT)
        train(dataset.root, models[scale > 1], model="bag", **chosen)
    before, after = (next(load_model(x).field_probabilities(texts)) for x in models)
    assert after == pytest.approx(before, rel=1e-4)


def test_the_summary_and_the_key_follow_the_earlier_model(months, tmp_path):
    first, second = tmp_path / "a", tmp_path / "b"
    train(months[0].root, first, **SMALL)
    remarks = " ".join(train(months[1].root, second, init=first, epochs=1).summary.remarks)
    assert "knew 2 of these 3 labels" in remarks and "dropped: sport" in remarks
    assert train(months[1].root, second, init=first, epochs=1).up_to_date
    train(months[0].root, first, seed=1, overwrite=True, **SMALL)
    with pytest.raises(GramshardError, match="other inputs or settings"):
        train(months[1].root, second, init=first, epochs=1)


def test_what_cannot_fit_is_refused(months, tmp_path):
    first, second = tmp_path / "a", tmp_path / "b"
    train(months[0].root, first, **SMALL)
    export(first, tmp_path / "small")
    for chosen, message in [
        ({"dim": 16}, "`dim` must be 8"),
        ({"model": "bag"}, "cannot start from"),
        ({"init": tmp_path / "small"}, "is quantized"),
    ]:
        with pytest.raises(UsageError, match=message):
            train(months[1].root, second, **{"init": first} | chosen)
    with pytest.raises(GramshardError, match="not a gramshard model"):
        train(months[1].root, second, init=months[0].root)


def test_a_classifier_starts_from_a_fill_mask_model_of_the_same_encoder(tmp_path):
    dataset, masks = build_family(tmp_path / "bert", "bert"), tmp_path / "masks"
    train(dataset.root, masks, model="fill-mask", epochs=1, lr=0.01)
    train(dataset.root, tmp_path / "m", model="bert", init=masks, freeze=True, epochs=1)
    states = [
        load_model(x, device="cpu").model.encoder.state_dict() for x in (masks, tmp_path / "m")
    ]
    torch.testing.assert_close(*states, rtol=0, atol=0)
    train(dataset.root, tmp_path / "next", init=tmp_path / "m", epochs=1)
    assert ModelManifest.load(tmp_path / "next").settings.pooling == "mean"
    other = build_family(tmp_path / "other", "distilbert")
    with pytest.raises(UsageError, match="another encoder"):
        train(other.root, tmp_path / "o", model="bert", init=masks)


@pytest.mark.parametrize("labels", [3, 16])
def test_a_new_label_is_learned_and_character_ngrams_keep_the_old_ones(tmp_path, labels):
    """Next month's rows have a label that sorts first, and just one word for each of the others."""
    rng = random.Random(0)
    words = [["".join(rng.choices(ascii_lowercase, k=8)) for _ in range(6)] for _ in range(17)]

    def rows(name, count, classes, known):
        drawn = (rng.choice(classes) for _ in range(count))
        found = [
            (" ".join(rng.choices(words[x][: known if x else 6], k=4)), f"c{x:02}") for x in drawn
        ]
        return write_csv(tmp_path / f"{name}.csv", found)

    every = range(labels + 1)
    train(build_directly(tmp_path / "a", rows("a", 900, every[1:], 6)).root, tmp_path / "old")
    later, test = build_directly(tmp_path / "b", rows("b", 300, every, 1)), rows("t", 400, every, 6)
    train(later.root, tmp_path / "scratch")
    train(later.root, tmp_path / "new", init=tmp_path / "old")
    result = evaluate(tmp_path / "new", test)
    assert result.accuracy > 0.95 > 0.8 > evaluate(tmp_path / "scratch", test).accuracy
    assert result.classes["c00"].recall > 0.95
