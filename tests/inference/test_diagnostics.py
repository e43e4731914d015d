"""What `eval` adds to the plain scores: rankings, baselines, intervals, thresholds and mistakes."""

import csv
import json
import random
from collections import Counter

import numpy as np
import pytest
from helpers import TOPICS, build_directly, json_lines, topic_rows, write_csv
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from gramshard.inference.evaluation.metrics import Evaluation, wilson_interval
from gramshard.inference.evaluation.ranking import RankingCounts
from gramshard.inference.thresholds import ThresholdSearch, threshold_for
from gramshard.runtime.errors import GramshardError, UsageError
from gramshard.runtime.ragged import Ragged
from gramshard.trainer import evaluate, export, load_model, train


def plain_ranking(scores, truth):
    true = [x for x, y in zip(scores, truth, strict=True) if y]
    false = [x for x, y in zip(scores, truth, strict=True) if not y]
    precisions = [sum(y >= x for y in true) / sum(y >= x for y in scores) for x in true]
    ordered = [(x > y) + (x == y) / 2 for x in true for y in false]
    return tuple(sum(x) / len(x) if x else None for x in (precisions, ordered))


def vague_tags(count, seed):
    """Rows whose words point to a tag that they have only 40% of the time, beside a sure one."""
    rng, tags = random.Random(seed), list(TOPICS)
    for number in range(count):
        tag, name = rng.choice(tags), "".join(rng.choices("abcdefgh", k=8))
        text = f"{name} {' '.join(rng.choices(TOPICS[tag], k=3))}"
        labels = [tag] * (rng.random() < 0.4)
        yield (
            {"text": f"{text} urgent", "label": [*labels, "urgent"]}
            if number % 5 == 0
            else {"text": text, "label": labels}
        )


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagged")
    for seed, name in enumerate(("train", "test")):
        lines = (json.dumps(row) + "\n" for row in vague_tags(3_000 - 2_500 * seed, seed))
        (folder / f"{name}.jsonl").write_text("".join(lines))
    chosen = {"test": folder / "test.jsonl", "valid_fraction": 0.2, "labels": "several"}
    train(
        build_directly(folder / "dataset", folder / "train.jsonl", **chosen).root, folder / "model"
    )
    return folder


@given(st.lists(st.tuples(st.integers(0, 100), st.booleans()), min_size=1), st.integers(1, 9))
def test_rankings_match_their_definitions(rows, batch):
    scores, truth = np.float32([x / 100 for x, _ in rows]), np.array([y for _, y in rows])
    counts = RankingCounts(2)
    for at in range(0, len(rows), batch):
        own, true_rows = scores[at : at + batch], np.flatnonzero(truth[at : at + batch])
        counts.add(np.stack([1 - own, own], axis=1), true_rows, np.ones_like(true_rows))
    assert tuple(counts.scores(1)) == pytest.approx(plain_ranking(scores.tolist(), truth))
    assert counts.scores(0) == (None, None)


def test_each_class_is_ranked_by_its_own_probability(model, corpus):
    texts, labels = zip(*topic_rows(300, seed=1, noise=0.1), strict=True)
    predictions = load_model(model).predict(texts, top_k=3)
    result = evaluate(model, corpus / "test.csv")
    for label, found in result.to_json()["classes"].items():
        scores = [next(x.probability for x in y.top if x.label == label) for y in predictions]
        expected = plain_ranking(scores, [x == label for x in labels])
        assert (found["average_precision"], found["roc_auc"]) == pytest.approx(expected, abs=1e-3)
        assert result.curves[label][-1][0] == 1
    assert sum(x.rows for x in result.reliability) == 300


def test_wilsons_interval_matches_published_values():
    assert wilson_interval(81 / 263, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert wilson_interval(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)


def test_a_model_that_never_says_yes_is_called_no_better(cli, model, tmp_path):
    rows = [(f"soup bread {n}", "tech" if n < 6 else "food") for n in range(300)]
    shown = cli("eval", model, write_csv(tmp_path / "rare.csv", rows)).out
    assert shown.startswith("Accuracy 98.00%") and 'Always predicting "food" scores 98.00%' in shown
    assert "no better than that baseline" in shown and "It finds no row of tech" in shown


def test_a_good_model_beats_the_baseline(cli, model, dataset):
    assert "no better" not in cli("eval", model, dataset.root).out
    result = evaluate(model, dataset.root).to_json()
    assert result["baseline_accuracy"] == max(map(sum, result["confusion"])) / 300
    assert result["beats_baseline"] and result["interval"][0] < result["accuracy"]
    pairs = Counter({("new", "a"): 8, ("a", "a"): 2})
    assert Evaluation("test", ["a", "new"], ["new"], pairs, 0).baseline_accuracy == 0.2


def test_micro_f1s_interval_is_the_bootstraps_and_its_baselines_are_the_best_constants(tagged):
    rows, result = list(vague_tags(500, 1)), evaluate(tagged / "model", tagged / "dataset")
    true = [{*row["label"]} for row in rows]
    found = load_model(tagged / "model").predict([row["text"] for row in rows])
    answers = [{x.label for x in each.labels} for each in found]
    sizes = np.array(
        [(2 * len(x & y), len(x) + len(y)) for x, y in zip(true, answers, strict=True)]
    )
    samples = sizes[np.random.default_rng(0).integers(500, size=(2_000, 500))].sum(axis=1)
    bootstrap = np.quantile(samples[:, 0] / samples[:, 1], [0.025, 0.975])
    assert result.interval == pytest.approx(bootstrap, abs=0.005)
    assert result.coverage == sum(map(bool, answers)) / 500
    assert result.baseline_accuracy == max(Counter(map(frozenset, true)).values()) / 500
    labels, total = [*TOPICS, "urgent"], sum(map(len, true))
    constants = ({x for at, x in enumerate(labels) if bits >> at & 1} for bits in range(16))
    best = max(2 * sum(len(x & y) for y in true) / (500 * len(x) + total) for x in constants)
    assert result.baseline_micro_f1 == pytest.approx(best)


@given(st.lists(st.tuples(st.floats(0, 1), st.booleans()), min_size=25))
def test_stored_precisions_are_those_of_their_thresholds(rows):
    scores, truth = map(np.array, zip(*rows, strict=True))
    counts = ThresholdSearch(np.ones(1), None, multi_label=False, all_labelled=True)
    counts.add(scores[:, None], Ragged(1 - truth, np.arange(len(rows) + 1)))
    found = counts.precisions()
    assert list(found.values()) == sorted({*found.values()}) and bool(found) == truth.any()
    for threshold, precision in found.items():
        assert precision == pytest.approx(truth[scores >= threshold].mean(), abs=1e-4)


def test_a_multi_label_model_serves_with_the_threshold_that_it_learned(cli, tagged, tmp_path):
    model, data = tagged / "model", tagged / "dataset"
    learned, at_half = evaluate(model, data), evaluate(model, data, threshold=0.5)
    assert 0.05 < learned.threshold < 0.4 and learned.micro.f1 > at_half.micro.f1 + 0.03
    export(model, tmp_path / "small")
    text = " ".join(TOPICS["food"])
    for each in map(load_model, (model, tmp_path / "small")):
        assert each.threshold == learned.threshold
        assert each.predict([text]) == each.predict([text], threshold=learned.threshold)
    assert cli("predict", model, text).out.startswith("food")
    assert f"from a probability of {learned.threshold:g}" in cli("inspect", model).out


def test_ranks_learn_the_thresholds_that_one_process_does(tagged, tmp_path):
    train(tagged / "dataset", tmp_path / "two", nproc=2)
    one, two = load_model(tagged / "model"), load_model(tmp_path / "two")
    assert two.threshold == one.threshold and two.precisions == pytest.approx(
        one.precisions, abs=0.01
    )


def test_a_target_precision_is_reached_in_validation_and_reported_on_test(tagged, caplog):
    model, data = tagged / "model", tagged / "dataset"
    result = evaluate(model, data, target_precision=0.9)
    assert result.source == "test" and result == evaluate(model, data, threshold=result.threshold)
    assert evaluate(model, tagged / "test.jsonl", target_precision=0.9).micro == result.micro
    valid = evaluate(model, data, "valid", target_precision=0.9)
    lower = evaluate(model, data, "valid", threshold=result.threshold - 0.02)
    assert valid.micro.precision >= 0.89 and lower.micro.precision < 0.9
    assert "optimistic" in caplog.text


def test_a_target_precision_makes_a_single_label_model_abstain(cli, tmp_path):
    rows = topic_rows(900) + [
        (f"maybe {random.Random(n).choice('abcdefgh') * (n // 8 + 1)} today", list(TOPICS)[n % 3])
        for n in range(400)
    ]
    chosen = {"valid_fraction": 0.3, "test_fraction": 0.2}
    data = build_directly(tmp_path / "dataset", write_csv(tmp_path / "a.csv", rows), **chosen).root
    train(data, tmp_path / "model")
    found = json.loads(
        cli("eval", tmp_path / "model", data, "--target-precision=.98", "--json").out
    )
    assert found["accuracy"] < 0.9 and found["answered_accuracy"] > 0.94
    assert 0.55 < found["coverage"] < 0.8 and found["threshold"] > 0.4


def test_a_target_that_cannot_be_met_is_explained(model, corpus, tmp_path):
    data = build_directly(tmp_path / "dataset", corpus / "test.csv", valid_fraction=0).root
    train(data, tmp_path / "model", refit=False)
    with pytest.raises(GramshardError, match="holds no validation scores"):
        evaluate(tmp_path / "model", corpus / "test.csv", target_precision=0.9)
    with pytest.raises(GramshardError, match=r"The most is 90\.00%, at 0\.7"):
        threshold_for(0.95, {0: 0.8, 0.7: 0.9}, model)
    for wrong in ({"target_precision": 95}, {"target_precision": 0.9, "threshold": 0.5}):
        with pytest.raises(UsageError, match="`target_precision`"):
            evaluate(model, corpus / "test.csv", **wrong)


@pytest.mark.parametrize("source", ["dataset", "a.csv"])
def test_every_mistake_is_written_with_its_original_text(cli, model, corpus, tmp_path, source):
    rows = [
        (f"=SUM({n}), Zzz{n}\n{x}", y) for n, (x, y) in enumerate(topic_rows(400, 5, noise=0.6))
    ]
    file = write_csv(tmp_path / "a.csv", rows)
    build_directly(tmp_path / "dataset", corpus / "train.csv", test=file, vocab_from=model)
    words = ["eval", model, tmp_path / source, "--mistakes", tmp_path / "wrong.csv"]
    done = cli(*words)
    found = load_model(model).predict([text for text, _ in rows])
    expected = [
        [f"'{text}", label, x.label, x.probability, str(file), str(at)]
        for at, ((text, label), x) in enumerate(zip(rows, found, strict=True), 2)
        if label != x.label
    ]
    header, *written = csv.reader((tmp_path / "wrong.csv").open(encoding="utf-8-sig", newline=""))
    assert header == ["text", "label", "predicted_label", "probability", "file", "record"]
    confidence = [float(row.pop(3)) for row in written]
    assert confidence == pytest.approx(sorted((x.pop(3) for x in expected), reverse=True), abs=1e-5)
    assert sorted(written) == sorted(expected) and len(written) > 100
    assert f"Wrote {len(written)} mistakes" in done.err
    assert "--overwrite" in cli(*words).err and cli(*words, "--overwrite").status == 0
    refused = cli(*words[:-1], file, "--overwrite")
    assert "Give --mistakes another name" in refused.err and "Zzz" in file.read_text()


def test_a_changed_or_lost_input_gives_tokens_and_never_another_rows_text(
    model, corpus, tmp_path, caplog
):
    rows = [("Soup, bread", "tech"), ("Chip, code", "food")]
    file = write_csv(tmp_path / "a.csv", rows)
    data = build_directly(tmp_path / "dataset", corpus / "train.csv", test=file, vocab_from=model)

    def texts():
        evaluate(model, data.root, mistakes=tmp_path / "wrong.parquet", overwrite=True)
        return parquet.read_table(tmp_path / "wrong.parquet").sort_by("record")["text"].to_pylist()

    assert texts() == ["Soup, bread", "Chip, code"] and not caplog.text
    write_csv(file, [rows[0], ("goal", "sport"), rows[1]])
    first, second = texts()
    assert first == "Soup, bread" and "chip , code" in second and "of 1 mistake," in caplog.text
    file.unlink()
    assert "soup , bread" in texts()[0]


def test_multi_label_mistakes_are_the_rows_without_an_exact_match(tagged, tmp_path):
    result = evaluate(tagged / "model", tagged / "dataset", mistakes=tmp_path / "wrong.jsonl")
    written, rows = json_lines((tmp_path / "wrong.jsonl").read_text()), list(vague_tags(500, 1))
    assert len(written) == round(500 * (1 - result.accuracy)) > 50
    for row in written:
        source = rows[row["record"] - 1]
        assert row["text"] == source["text"] and row["label"] != row["predicted_label"]
        assert {*row["label"].split("; ")} - {""} == {*source["label"]}
    few = evaluate(tagged / "model", tagged / "dataset").mistakes
    assert [x.record for x in few] == [row["record"] for row in written[:50]]
