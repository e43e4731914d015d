"""The sampled softmax, and the defaults that follow the number of labels."""

import numpy as np
import pytest
import torch
from helpers import build_directly, new_model, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st

from gramshard.runtime.errors import UsageError
from gramshard.runtime.ragged import Ragged
from gramshard.schemas.model_manifest import ModelManifest
from gramshard.schemas.train_settings import TrainSettings
from gramshard.trainer import load_model, train
from gramshard.trainer.layers.sampled_softmax import SampledSoftmax
from gramshard.trainer.training.setup import fill_defaults

LABELS = 1_100


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """A dataset in which each row has two of its label's three words."""
    folder = tmp_path_factory.mktemp("many")
    pairs = ["a{0} b{0}", "b{0} c{0}", "c{0} a{0}", "a{0} c{0}", "b{0} a{0}"]
    rows = [(pair.format(label), f"n{label}") for pair in pairs for label in range(LABELS)]
    file, valid = write_csv(folder / "a.csv", rows[:-200]), write_csv(folder / "b.csv", rows[-200:])
    chosen = {"tokenizer": "basic-english", "char_ngrams": "off"}
    return build_directly(folder / "dataset", file, valid=valid, **chosen)


def test_many_labels_get_the_sampled_softmax_and_the_summary_says_so(many, tmp_path):
    summary = train(many.root, tmp_path).summary
    assert summary.remarks == ["the loss was a sampled softmax over the 1,100 labels"]
    assert summary.valid_accuracy > 0.98
    assert ModelManifest.load(tmp_path).settings.loss == "sampled"
    (prediction,) = load_model(tmp_path).predict(["c7 b7"], top_k=LABELS)
    assert prediction.label == "n7"
    assert sum(x.probability for x in prediction.top) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("chosen", "loss"),
    [
        ({"loss": "softmax"}, "softmax"),
        ({"loss": "hierarchical"}, "hierarchical"),
        ({"optimizer": "adam"}, "softmax"),
        ({"model": "bag"}, "softmax"),
    ],
)
def test_a_given_loss_wins_and_only_fasttexts_sgd_samples(many, chosen, loss):
    assert new_model(many, **chosen).spec.settings.loss == loss


def test_the_sampled_softmax_is_refused_where_it_does_not_apply(datasets):
    with pytest.raises(UsageError, match="needs --model fasttext"):
        new_model(datasets["words"], loss="sampled", model="bag")
    with pytest.raises(UsageError, match="multi-label, so it cannot use --loss sampled"):
        new_model(datasets["several"], loss="sampled")


def test_a_model_with_the_earlier_defaults_is_still_up_to_date(many, datasets, tmp_path):
    for dataset, earlier in ((many, {"loss": "softmax"}), (datasets["words"], {"dim": 16})):
        train(dataset.root, tmp_path, epochs=1, overwrite=True, **earlier)
        assert train(dataset.root, tmp_path, epochs=1).up_to_date
        assert not train(dataset.root, tmp_path, epochs=1, overwrite=True).up_to_date


@pytest.mark.parametrize("chosen", [{}, {"margin": 0}], ids=str)
def test_a_wider_dim_than_the_labels_need_gives_the_same_probabilities(datasets, tmp_path, chosen):
    found = []
    for dim in (None, 40):
        train(datasets["words"].root, tmp_path / str(dim), dim=dim, epochs=2, **chosen)
        found.append(load_model(tmp_path / str(dim)).predict_proba(["soup chip", "goal the"]))
    np.testing.assert_allclose(*found, atol=1e-3)


@settings(max_examples=10)
@given(st.integers(2, 3_000), st.integers(0, 9))
def test_the_samples_odds_are_those_of_all_the_labels_on_average(labels, seed):
    torch.manual_seed(seed)
    head, rng = SampledSoftmax(4, labels).requires_grad_(False), np.random.default_rng(seed)
    head.learn_prior(rng.zipf(2, labels).clip(max=1_000), 0)
    features = torch.randn(1, 4)
    targets = head.targets(Ragged(rng.integers(labels, size=1), np.arange(2)))
    odds = []
    for step in range(100):
        head.start_step(seed, step)
        odds.append(head.loss(features, *targets).expm1().item())
    exact = head.eval().loss(features, *targets).expm1().item()
    assert np.mean(odds) == pytest.approx(exact, rel=0.05)


@pytest.mark.parametrize(
    ("counts", "epochs"), [((60_000, 60_000), 2), ((119_000, 1_000), 5), ((40_000, 40_000), 5)]
)
def test_a_large_corpus_gets_fewer_epochs_if_its_classes_have_many_rows(many, counts, epochs):
    sizes = {"rows": sum(counts), "label_counts": dict(zip("ab", counts, strict=True))}
    splits = {"train": many.split("train").model_copy(update=sizes)}
    manifest = many.manifest.model_copy(update={"labels": ["a", "b"], "splits": splits})
    assert fill_defaults(TrainSettings(), manifest).epochs == epochs
