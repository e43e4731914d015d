"""No held-out figure counts a row on which the model that `init` names has trained."""

import math
import random
import shutil
import string

import numpy as np
import pyarrow as pa
import pytest
from every_model import stopped_at
from helpers import build_directly, new_model, stored_rows, topic_rows, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st

from gramshard.runtime.errors import GramshardError
from gramshard.runtime.ragged import Ragged
from gramshard.schemas.model_manifest import ModelManifest
from gramshard.trainer import evaluate, export, load_model, train
from gramshard.trainer.training.held_out import seen_rows
from gramshard.trainer.training.held_out.row_hashes import RowHasher
from gramshard.trainer.training.held_out.seen_rows import SeenRows

TEXT = {"tokenizer": "basic-english"}


def unlearnable(count, seed, labels="ab"):
    """Rows with common and rare words, whose random labels a model can only learn by heart."""
    words = ["".join(random.Random(x).choices(string.ascii_lowercase, k=7)) for x in range(3_000)]
    rng = random.Random(seed)
    texts = (rng.choices(words[:130], k=8) + rng.choices(words, k=4) for _ in range(count))
    return [(" ".join(text), rng.choice(labels)) for text in texts]


OLD, NEW = unlearnable(600, 0), unlearnable(700, 1)


def build(folder, rows, **chosen):
    file = write_csv(folder.with_suffix(".csv"), rows)
    return build_directly(folder, file, **TEXT, **chosen)


def positions(dataset, split):
    """The place of each of the split's rows in the list that the dataset was built from."""
    return np.array([row["record"] - 2 for row in stored_rows(dataset, split)])


def found(dataset, init):
    seen = SeenRows(dataset, new_model(dataset, init=init).spec)
    return {at for x in ("train", "valid") for at in positions(dataset, x)[seen.mask(x)].tolist()}


def without_record(model, copy):
    """Return a copy of a model, as a release that kept no record wrote it."""
    shutil.copytree(model, copy)
    ModelManifest.load(copy).model_copy(update={"seen_rows": None}).save(copy)
    return copy


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("seen")


@pytest.fixture(scope="module")
def old(folder):
    dataset = build(folder / "old", OLD)
    train(dataset.root, folder / "first")
    return dataset


@pytest.fixture(scope="module")
def grown(folder, old):
    dataset = build(folder / "grown", OLD + NEW)
    return dataset, train(dataset.root, folder / "second", init=folder / "first").summary


def test_only_the_new_rows_are_held_out(folder, grown, tmp_path, caplog):
    dataset, summary = grown
    assert found(dataset, folder / "first") == set(range(600))
    assert (summary.refit.rows, summary.refit.held_out_rows) == (1_300, 700)
    assert summary.refit.accuracy == pytest.approx(0.5, abs=0.06)
    assert max(load_model(folder / "second").precisions.values()) < 0.75
    is_old = positions(dataset, "valid") < 600
    assert f"{is_old.sum()} of {len(is_old)} valid rows" in " ".join(summary.remarks)
    export(folder / "second", tmp_path / "small")
    assert not ModelManifest.load(tmp_path / "small").seen_rows
    result = evaluate(folder / "second", dataset.root)
    assert (result.rows, result.accuracy) == ((~is_old).sum(), summary.valid_accuracy)
    assert f"Left out {is_old.sum()} validation rows" in caplog.text


def test_rows_are_found_in_a_vocabulary_that_has_lost_their_rare_words(folder, old, tmp_path):
    dataset = build(tmp_path / "d", OLD[:200] + NEW[:200])
    assert found(dataset, folder / "first") == set(range(200))


def test_a_model_passes_on_the_rows_of_those_before_it(folder, old, tmp_path):
    between = build(tmp_path / "a", NEW[:300])
    train(between.root, tmp_path / "m", init=folder / "first", refit=False)
    trained = positions(between, "train") + 600
    assert found(build(tmp_path / "b", OLD + NEW), tmp_path / "m") == {*range(600), *trained}


@pytest.mark.parametrize("chosen", [{}, {"model": "bag", "lr": 0.05}])
def test_given_validation_rows_score_as_if_the_seen_ones_were_absent(tmp_path, chosen):
    train(build(tmp_path / "old", OLD, valid_fraction=0).root, tmp_path / "first", **chosen)
    results = []
    for name, rows, nproc in (("a", NEW[:60], 1), ("b", OLD[:90] + NEW[:60], 2 if chosen else 1)):
        valid = write_csv(tmp_path / f"valid-{name}.csv", rows)
        dataset = build(tmp_path / name, OLD[90:] + NEW[60:], valid=valid)
        model = tmp_path / f"model-{name}"
        summary = train(dataset.root, model, init=tmp_path / "first", nproc=nproc).summary
        probabilities = [x.probability for x in load_model(model).predict([NEW[0][0], OLD[0][0]])]
        results.append([summary.valid_accuracy, summary.best_epoch, *probabilities])
    assert results[1] == pytest.approx(results[0], abs=1e-3)


@pytest.mark.parametrize("has_record", [True, False])
def test_without_unseen_rows_there_is_no_figure_and_the_calibration_stays(tmp_path, has_record):
    rng = random.Random(0)
    rows = [(x, f"{y}|{rng.choice('ab')}") for x, y in topic_rows(600, noise=0.3)]
    dataset, first = build(tmp_path / "d", rows, label_separator="|"), tmp_path / "first"
    before = train(dataset.root, first).summary
    init = first if has_record else without_record(first, tmp_path / "released")
    after = train(dataset.root, tmp_path / "m", init=init).summary
    assert (after.valid_accuracy, after.refit.accuracy, after.refit.folds) == (None, None, 0)
    assert "keeps the earlier calibration" in after.remarks[-1]
    assert after.threshold == before.threshold
    models, texts = [load_model(x) for x in (first, tmp_path / "m")], topic_rows(200, seed=1)
    assert models[0].precisions == models[1].precisions
    spreads = [np.std(x.predict_proba([text for text, _ in texts])) for x in models]
    assert spreads[1] == pytest.approx(spreads[0], rel=0.1)
    with pytest.raises(GramshardError, match="trained on all the validation rows"):
        evaluate(tmp_path / "m", dataset.root)


def test_rows_of_only_a_new_label_do_not_calibrate_the_model(folder, old, tmp_path):
    dataset = build(tmp_path / "d", OLD + unlearnable(200, 2, "c"))
    summary = train(dataset.root, tmp_path / "m", init=folder / "first").summary
    assert (summary.valid_accuracy, summary.refit.accuracy) == (None, None)
    answers = [x.label for x in load_model(tmp_path / "m").predict([text for text, _ in NEW])]
    assert answers.count("c") < len(NEW) / 3


@pytest.mark.parametrize("cause", ["no record", "too many rows", "other tokens"])
def test_it_says_when_it_cannot_find_every_row(folder, old, grown, tmp_path, monkeypatch, cause):
    dataset, init = grown[0], folder / "first"
    assert "inflated" not in " ".join(grown[1].remarks)
    if cause == "no record":
        init = without_record(init, tmp_path / "released")
    elif cause == "too many rows":
        with monkeypatch.context() as patch:
            patch.setattr(seen_rows, "_MOST_ROWS", 100)
            train(old.root, init := tmp_path / "large", refit=False)
    else:
        dataset = build(tmp_path / "d", OLD, max_length=5)
    for name in ("child", "grandchild"):
        summary = train(dataset.root, tmp_path / name, init=init, refit=False, epochs=1).summary
        assert "may be inflated" in " ".join(summary.remarks)
        init = tmp_path / name


def test_a_resumed_run_leaves_out_and_records_the_same_rows(folder, grown, tmp_path):
    with stopped_at(7):
        train(grown[0].root, tmp_path, init=folder / "first", checkpoint_seconds=0)
    assert train(grown[0].root, tmp_path, init=folder / "first").summary.resumed_from_step
    resumed, unbroken = map(ModelManifest.load, (tmp_path, folder / "second"))
    assert (resumed.seen_rows, resumed.left_out) == (unbroken.seen_rows, unbroken.left_out)
    assert resumed.training.refit == unbroken.training.refit


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers(0, 3_000), max_size=70), min_size=1, max_size=4))
def test_rows_have_the_documented_hashes(rows):
    commonest, factor = np.arange(-2_500, 0, dtype=np.int32) * 777_777, 0x5851F42D4C957F2D
    hasher = RowHasher.of_other(commonest, np.append(commonest, np.arange(501, dtype=np.int32)))
    hashes = hasher.hashes(Ragged.from_arrow(pa.array(rows, pa.list_(pa.int32()))))
    for row, own in zip(rows, hashes.view(np.uint32).T.tolist(), strict=True):
        taken, expected = row[:: math.ceil(len(row) / 32) or 1], []
        for size in (2_500, 2_048, 512, 128):
            terms = [int(commonest[x]) * factor ** (i + 2) for i, x in enumerate(taken) if x < size]
            value = (len(row) * factor + sum(terms)) % 2**64 >> 32
            expected.append(expected[-1] if expected and len(terms) < 4 else value)
        assert own == expected


def test_the_summary_counts_seen_test_rows(folder, old, tmp_path):
    test = write_csv(tmp_path / "test.csv", OLD[:30] + NEW[:30])
    dataset = build(tmp_path / "d", NEW[30:], test=test)
    summary = train(dataset.root, tmp_path / "m", init=folder / "first", refit=False).summary
    assert "trained on 30 test rows" in " ".join(summary.remarks)


def test_run_ends_well_when_no_row_is_left_to_evaluate_on(tmp_path, cli):
    file = write_csv(tmp_path / "a.csv", OLD)
    cli("run", file, "-o", tmp_path / "first")
    done = cli("run", file, "-o", tmp_path / "second", "--init", tmp_path / "first/model")
    assert done.status == 0 and "had trained on all the validation rows" in done.err
