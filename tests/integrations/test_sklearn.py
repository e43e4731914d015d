"""`TextClassifier` in scikit-learn's own tools."""

import tempfile

import joblib
import numpy as np
import pandas as pd
import pytest
from helpers import TOPICS, topic_rows, write_csv
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from gramshard.integrations.sklearn import TextClassifier
from gramshard.runtime.errors import GramshardError
from gramshard.schemas.settings import SETTINGS
from gramshard.trainer import load_model

ROWS = topic_rows(120, longest=4)
TEXTS, LABELS = map(list, zip(*ROWS, strict=True))
NEW = ["soup bread", "goal coach", "chip code"]


def test_it_saves_the_commands_model_and_leaves_no_file(cli, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    rows = topic_rows(600, longest=6, noise=0.1)[::-1]
    fitted = TextClassifier(min_count=3, seed=1).fit(*zip(*rows, strict=True))
    fitted.save(tmp_path / "saved")
    assert fitted.predict(NEW).tolist() == list(TOPICS)
    assert list(scratch.glob("gramshard*")) == []

    file = write_csv(tmp_path / "rows.csv", rows)
    assert cli("run", file, "-o", tmp_path / "run", "--min-count=3", "--seed=1").status == 0
    ours, theirs = (load_model(tmp_path / name).manifest for name in ("saved", "run/model"))
    assert (ours.weights.checksum, ours.labels) == (theirs.weights.checksum, theirs.labels)
    assert cli("eval", tmp_path / "saved", file).status == 0

    with pytest.raises(GramshardError, match="`overwrite=True`"):
        fitted.fit(TEXTS, LABELS).save(tmp_path / "saved")
    for _ in range(2):
        fitted.save(tmp_path / "saved", overwrite=True)
        assert load_model(tmp_path / "saved").predict(NEW) == fitted.model_.predict(NEW)
    assert len(list((tmp_path / "saved").iterdir())) == 2


def test_clone_pipeline_cross_validation_and_dump(tmp_path):
    estimator = TextClassifier(epochs=5)
    assert is_classifier(estimator) and repr(clone(estimator)) == "TextClassifier(epochs=5)"
    with pytest.raises(NotFittedError):
        estimator.predict(NEW)
    pipeline = make_pipeline(FunctionTransformer(np.char.upper), estimator)
    assert cross_val_score(pipeline, TEXTS, LABELS, cv=2, scoring="roc_auc_ovr").min() > 0.9
    expected = pipeline.fit(TEXTS, LABELS).predict_proba(NEW)
    joblib.dump(pipeline, tmp_path / "dump")
    assert np.array_equal(joblib.load(tmp_path / "dump").predict_proba(NEW), expected)


def test_every_setting_is_a_parameter_unless_it_is_left_out_on_purpose():
    left_out = """
        header delimiter encoding sheet rows quote label label_separator label_names labels task
        max_rejected limit min_chars keep_column weight transform valid test test_fraction buckets
        format work_dir shared_disk beam_options mask_position checkpoint_seconds cache_dir
        keep min_probability top prefix
    """
    assert TextClassifier().get_params().keys() == SETTINGS.keys() - left_out.split()


def test_a_grid_search_on_two_processes():
    search = GridSearchCV(TextClassifier(), {"ngrams": np.array([1, 2])}, cv=2, n_jobs=2)
    search.set_params(error_score="raise").fit(pd.Series(TEXTS), pd.Series(LABELS))
    assert search.best_score_ > 0.9 and search.predict(NEW).tolist() == list(TOPICS)


@pytest.mark.parametrize(
    "classes", [(10, -1, 2), (3.0, 1.0, 2.0), (True, False, True), ("[b]", "a|b", "None")], ids=str
)
def test_labels_come_back_in_their_own_type(classes):
    y = np.array([classes[list(TOPICS).index(label)] for label in LABELS])
    fitted = TextClassifier().fit(TEXTS, y)
    found = fitted.predict(NEW)
    assert found.tolist() == list(classes) and found.dtype == y.dtype
    assert fitted.classes_[fitted.predict_proba(NEW).argmax(1)].tolist() == list(classes)
    if y.dtype.kind in "ib":
        assert fitted.fit(TEXTS, pd.Series(y).convert_dtypes()).predict(NEW).dtype == y.dtype


def test_sample_weights_decide_between_conflicting_labels():
    X, y = ["soup today", "goal today"] * 40, np.array([0, 1, 1, 0] * 20)
    for weights, expected in (([9, 9, 1, 1], [0, 1]), ([1, 1, 9, 9], [1, 0])):
        fitted = TextClassifier().fit(X, y, sample_weight=weights * 20)
        assert fitted.predict(X[:2]).tolist() == expected


def test_several_labels_as_a_matrix_or_as_lists():
    X = [f"{a} {b}" for a, b in zip(TEXTS, np.roll(TEXTS, 20), strict=True)] + ["the"] * 20
    sets = [sorted({*x}) for x in zip(LABELS, np.roll(LABELS, 20).tolist(), strict=True)]
    sets += [[]] * 20
    frame = pd.DataFrame({x: [int(x in row) for row in sets] for x in ("tech", "unused", "food")})
    both = ["soup bread chip code"]
    for y in (sparse.csr_array(frame.to_numpy()), frame):
        assert (fitted := TextClassifier().fit(X, y)).predict(both).tolist() == [[1, 0, 1]]
    assert fitted.model_.labels == ["tech", "food"] and fitted.score(X, frame) > 0.8
    assert cross_val_predict(fitted, X, frame, cv=2, method="predict_proba").shape == frame.shape
    assert fitted.fit(X, sets).predict(both).tolist() == [["food", "tech"]]
    assert fitted.score(X, sets) > 0.8


def test_a_table_gives_its_columns_by_name_and_missing_texts_get_answers():
    frame = pd.DataFrame({"id": range(121), "subject": None, "body": [*TEXTS, None]})
    y = pd.Series([*LABELS, "food"], name="team", dtype="category")
    with pytest.raises(GramshardError, match=r'"id" of X holds int64.*`text`'):
        TextClassifier().fit(frame, y)
    with pytest.warns(UserWarning, match=r"left out 1 row \(no text\)"):
        fitted = TextClassifier(text=["subject", "body"]).fit(frame, y)
    assert fitted.model_.columns.names == ["subject", "body", "team"]
    found = fitted.predict(frame[["body", "subject"]])
    assert len(found) == 121 and found.tolist() == fitted.predict(frame.to_numpy()).tolist()
    with pytest.raises(GramshardError, match=r"lacks columns.*subject"):
        fitted.predict(frame[["body"]])


@pytest.mark.parametrize(
    ("y", "weights", "message"),
    [
        (["a", "A", "b"], None, "only in case"),
        (["a", None, "b"], None, "missing label"),
        ([0.5, 0.1, 0.2], None, "continuous"),
        (["a", "b"], None, "3 rows"),
        (["a", "b", "b"], [1, -1, 1], "sample_weight"),
    ],
)
def test_bad_targets_are_refused(y, weights, message):
    with pytest.raises(ValueError, match=message):
        TextClassifier().fit(NEW, y, weights)
