import random
import string

import numpy as np
import pytest
from helpers import build_directly, stored_rows, topic_rows, write_csv

from gramshard.runtime.errors import GramshardError, UsageError
from gramshard.trainer import evaluate, export, load_model, train


def gibberish(rng, words):
    return " ".join("".join(rng.choices(string.ascii_lowercase, k=7)) for _ in range(words))


@pytest.fixture(scope="module")
def unlearnable(tmp_path_factory):
    """Labels drawn at random, which a model can only learn by heart."""
    rng, folder = random.Random(0), tmp_path_factory.mktemp("unlearnable")
    rows = [(gibberish(rng, 6), rng.choice("ab")) for _ in range(900)]
    dataset = build_directly(folder / "dataset", write_csv(folder / "rows.csv", rows))
    valid = [rows[row["record"] - 2] for row in stored_rows(dataset, "valid")]
    summary = train(dataset.root, folder / "model").summary
    return folder, write_csv(folder / "valid.csv", valid), summary


def test_the_model_trains_on_all_rows_and_no_figure_comes_from_those(unlearnable):
    folder, valid_file, summary = unlearnable
    assert evaluate(folder / "model", valid_file).accuracy > 0.95
    held_out = evaluate(folder / "model", folder / "dataset")
    assert held_out.source == "valid" and held_out.accuracy == summary.valid_accuracy < 0.7
    assert (summary.refit.rows, summary.refit.folds, summary.refit.held_out_rows) == (900, 5, 900)
    assert summary.refit.accuracy == pytest.approx(0.5, abs=0.06)
    assert max(load_model(folder / "model").precisions.values()) < 0.75


def test_a_rebuilt_dataset_gets_the_held_out_predictions_too(unlearnable, tmp_path):
    folder, _, summary = unlearnable
    again = build_directly(tmp_path / "d", folder / "rows.csv", format="webdataset", buckets=[3])
    assert evaluate(folder / "model", again.root).accuracy == summary.valid_accuracy


def test_a_quantized_copy_is_not_scored_on_rows_that_it_trained_on(unlearnable, tmp_path):
    export(unlearnable[0] / "model", tmp_path / "small")
    with pytest.raises(GramshardError, match="also trained on the validation rows"):
        evaluate(tmp_path / "small", unlearnable[0] / "dataset")


def test_the_summary_says_what_was_chosen_and_done(unlearnable, tmp_path, cli):
    said = "".join(cli("run", unlearnable[0] / "rows.csv", "-o", tmp_path)[1:])
    assert "ids for character n-grams (since the texts are short)" in said
    assert "cross-validated on 5 folds and 900 rows" in said
    assert "trained again on all 900 training and validation rows" in said


@pytest.mark.parametrize("how", ["file", "fraction", "no refit"])
def test_validation_rows_that_were_asked_for_are_never_trained_on(unlearnable, tmp_path, how):
    rng, rows = random.Random(1), unlearnable[0] / "rows.csv"
    valid, settings = unlearnable[1], {"valid_fraction": 0.05} if how == "fraction" else {}
    if how == "file":
        others = [(gibberish(rng, 6), rng.choice("ab")) for _ in range(60)]
        settings["valid"] = valid = write_csv(tmp_path / "valid.csv", others)
    dataset = build_directly(tmp_path / "d", rows, **settings)
    result = train(dataset.root, tmp_path / "m", refit=False if how == "no refit" else None)
    assert result.summary.refit is None
    assert evaluate(tmp_path / "m", valid).accuracy == result.summary.valid_accuracy < 0.7
    if how != "no refit":
        with pytest.raises(UsageError, match="refit"):
            train(dataset.root, tmp_path / "other", refit=True)


def test_near_duplicates_share_a_fold_however_the_input_is_cut(tmp_path):
    rng = random.Random(0)
    texts = [(gibberish(rng, 40), rng.choice("ab")) for _ in range(150)]
    rows = [(f"{text} {ending}", label) for ending in "xyz" for text, label in texts]
    file = write_csv(tmp_path / "rows.csv", rows)
    whole = build_directly(tmp_path / "whole", file)
    cut = build_directly(tmp_path / "cut", file, sizes={"part_chars": 9_000})
    assert whole.folds().tolist() == cut.folds().tolist()
    folds_of = {}
    for row, fold in zip(stored_rows(whole), whole.folds(), strict=True):
        folds_of.setdefault((row["record"] - 1) % 150, set()).add(fold)
    assert {len(folds) for folds in folds_of.values()} == {1}
    assert set.union(*folds_of.values()) == set(range(5))
    assert train(whole.root, tmp_path / "m").summary.refit.accuracy < 0.7


def rare_rows(count, seed):
    """One row in forty is positive, and the word "goal" makes that likelier."""
    rng = random.Random(seed)
    texts = [text for text, _ in topic_rows(count, seed)]
    return [(x, "yes" if rng.random() < (0.2 if "goal" in x else 0.005) else "no") for x in texts]


@pytest.fixture(scope="module")
def rare(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rare")
    files = (write_csv(folder / f"{seed}.csv", rare_rows(4_000, seed)) for seed in (0, 1))
    return build_directly(folder / "dataset", next(files), test=next(files))


def test_every_row_of_a_rare_class_is_validated_on(rare, tmp_path):
    assert train(rare.root, tmp_path).summary.refit.held_out_rows == 4_000
    assert evaluate(tmp_path, rare.root).rankings["yes"].roc_auc > 0.8


def test_folds_stop_once_enough_rows_were_held_out(tmp_path):
    dataset = build_directly(tmp_path / "d", write_csv(tmp_path / "a.csv", topic_rows(4_000)))
    assert train(dataset.root, tmp_path / "m").summary.refit.folds == 1


def test_class_weights_move_the_decision_and_leave_the_probabilities(rare, tmp_path, cli):
    texts, labels = zip(*rare_rows(4_000, 1), strict=True)
    found = {}
    for weights in (None, "balanced"):
        train(rare.root, model := tmp_path / str(weights), class_weights=weights)
        predictions = load_model(model).predict(texts, top_k=2)
        found[weights] = [{x.label: x.probability for x in each.top}["yes"] for each in predictions]
        answers, result = [x.label for x in predictions], evaluate(model, rare.root)
        assert result.accuracy == np.mean(np.array(answers) == labels)
        assert (result.classes["yes"].recall > 0.6) == bool(weights)
        printed = cli("predict", model, *texts[::20]).out.splitlines()
        assert [line.split("\t")[0] for line in printed] == answers[::20]
    assert found[None] == found["balanced"]
    assert np.mean(found[None]) == pytest.approx(labels.count("yes") / len(labels), rel=0.25)
