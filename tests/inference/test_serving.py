import shutil
from collections import Counter

import pyarrow as pa
import pytest
from helpers import build_directly, flip_bit, stored_rows, topic_rows, write_csv

from gramshard.inference.evaluation.metrics import Evaluation
from gramshard.runtime.errors import DamagedFileError, GramshardError, UsageError
from gramshard.trainer import evaluate, load_model, train


@pytest.mark.parametrize(
    "chosen", [{}, {"clean": "news", "lowercase": False, "max_length": 6}, {"ngrams": 1}]
)
def test_serving_gives_the_ids_that_training_saw(tmp_path, chosen):
    rows = [
        (f"Caf&eacute; #39;s {n % 5}", f"{text}<br>End\\it", label)
        for n, (text, label) in enumerate(topic_rows(60))
    ]
    file = write_csv(tmp_path / "a.csv", rows, ("title", "body", "label"))
    dataset = build_directly(tmp_path / "dataset", file, **chosen)
    train(dataset.root, tmp_path / "model", epochs=1)
    stored = stored_rows(dataset)
    shutil.rmtree(dataset.root)

    classifier = load_model((tmp_path / "model").rename(tmp_path / "moved"))
    tokens, bigrams = classifier.encode([pa.array([row[at] for row in rows]) for at in (0, 1)])
    assert tokens.to_arrow().to_pylist() == [row["tokens"] for row in stored]
    assert bigrams.to_arrow().to_pylist() == [row["bigrams"] for row in stored]


def test_an_answer_does_not_depend_on_the_other_texts(model):
    texts = ["Soup and bread.", "", "goal " * 500, "qqq zzz", "chip\ud83d code", "<br>"]
    classifier = load_model(model)
    together = classifier.predict(texts)
    alone = [classifier.predict([text])[0] for text in texts]
    assert [a.label for a in together] == [a.label for a in alone]
    assert [a.probability for a in together] == pytest.approx([a.probability for a in alone])
    assert [together[at].label for at in (0, 2, 4)] == ["food", "sport", "tech"]
    assert classifier.predict([]) == []


def test_top_k_ranks_the_labels(model):
    (answer,) = load_model(model).predict(["soup salt oven goal"], top_k=9)
    assert [choice.label for choice in answer.top] == ["food", "sport", "tech"]
    assert sum(choice.probability for choice in answer.top) == pytest.approx(1)
    assert (answer.label, answer.probability) == ("food", answer.top[0].probability)


@pytest.mark.parametrize("texts", ["one string", [3], {"text": ["soup"]}, 3])
def test_what_is_no_list_of_texts_is_refused(model, texts):
    with pytest.raises(UsageError):
        load_model(model).predict(texts)


def test_a_table_that_iterates_over_its_names_is_refused(model):
    class DataFrame(list):  # as pandas' does
        columns = ("text", "id")

    with pytest.raises(UsageError, match="not a table"):
        load_model(model).predict(DataFrame(DataFrame.columns))


def test_damaged_weights_are_refused(model, tmp_path):
    copy = shutil.copytree(model, tmp_path / "copy")
    flip_bit(next(copy.rglob("weights.safetensors")), -1)
    with pytest.raises(DamagedFileError, match=r"weights\.safetensors"):
        load_model(copy)


def test_a_dataset_a_file_and_predict_agree(model, dataset, corpus):
    rows = topic_rows(300, seed=1, noise=0.1)
    answers = load_model(model).predict(text for text, _ in rows)
    expected = Counter((row[1], answer.label) for row, answer in zip(rows, answers, strict=True))
    assert evaluate(model, dataset.root).pairs == expected
    assert evaluate(model, corpus / "test.csv").pairs == expected


def test_scores_by_hand():
    pairs = Counter({("a", "a"): 3, ("a", "b"): 1, ("b", "b"): 2, ("c", "b"): 2})
    result = Evaluation("test", ["a", "b", "c", "absent"], [], pairs, 0).to_json()
    assert (result["rows"], result["accuracy"]) == (8, 5 / 8)
    assert result["confusion"] == [[3, 1, 0, 0], [0, 2, 0, 0], [0, 2, 0, 0], [0, 0, 0, 0]]
    names = ("precision", "recall", "f1", "support")
    scores = [[result["classes"][label][name] for name in names] for label in "abc"]
    assert scores == [[1, 0.75, 6 / 7, 4], [0.4, 1, 4 / 7, 2], [0, 0, 0, 2]]
    assert result["macro_f1"] == pytest.approx((6 / 7 + 4 / 7 + 0) / 3)


def test_a_label_that_training_never_saw_counts_as_wrong(corpus, tmp_path):
    test = write_csv(tmp_path / "test.csv", [("soup", "FOOD"), ("goal", "art"), ("chip", "tech")])
    dataset = build_directly(tmp_path / "dataset", corpus / "train.csv", valid=test, test=test)
    assert dataset.manifest.labels == ["food", "sport", "tech", "art"]
    assert train(dataset.root, tmp_path / "model").summary.valid_accuracy == 2 / 3
    for source in (dataset.root, test):
        result = evaluate(tmp_path / "model", source)
        assert (result.accuracy, result.unseen_labels) == (2 / 3, ["art"])


def test_a_dataset_with_another_vocabulary_is_refused(model, corpus, tmp_path):
    other = build_directly(tmp_path / "other", corpus / "test.csv")
    with pytest.raises(GramshardError, match="differ in their vocabulary"):
        evaluate(model, other.root)


def test_numpy_serves_what_torch_trained(model):
    classifier = load_model(model)
    rows = classifier.encode([pa.array([text for text, _ in topic_rows(50)] + [""])])
    module, network = classifier.model, classifier.backend
    expected = module.head.probabilities(module.encode(*module.prepare(*rows))).detach().numpy()
    assert network.probabilities(network.encode(*rows)) == pytest.approx(expected, abs=1e-6)
    expected[-1] = classifier.manifest.base_rates
    assert next(classifier.probabilities(*rows)) == pytest.approx(expected, abs=1e-6)


def test_batches_on_several_threads_answer_in_order(model, monkeypatch):
    texts = [f"({n}) {text}" for n, (text, _) in enumerate(topic_rows(300))]
    expected = load_model(model).predict(texts)
    monkeypatch.setattr("gramshard.inference.base_classifier.BATCH_ROWS", 7)
    found = load_model(model).predict(texts)
    assert [x.probability for x in found] == pytest.approx(
        [x.probability for x in expected], abs=1e-6
    )
