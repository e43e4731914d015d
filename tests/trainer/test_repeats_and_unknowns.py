"""Rows that repeat, and text in which a model knows no feature."""

import random
from collections import Counter

import numpy as np
import pytest
import torch
from helpers import build_directly, json_lines, stored_rows, topic_rows, write_csv
from hypothesis import given
from hypothesis import strategies as st

from gramshard.inference.bags import Bags
from gramshard.inspection.verification import find_faults
from gramshard.runtime.ragged import offsets_of
from gramshard.trainer import evaluate, export, load_model, train
from gramshard.trainer.layers.damping import Damping

FORM_LETTER = "thank you for writing to us we will answer within three working days"


def reviews(count, seed=0, positive=0.5):
    """As in real text, most words are rare, and each leans a little to a label."""
    rng = random.Random(seed)
    for _ in range(count):
        is_positive = rng.random() < positive
        numbers = [int(rng.paretovariate(0.3)) % 5_000 for _ in range(rng.randint(8, 40))]
        words = [f"w{n}{'pn'[is_positive == (rng.random() < 0.25)]}" for n in numbers]
        yield " ".join(words), "pos" if is_positive else "neg"


def copies(text, count):
    return [(text, "pos" if n % 10 < 7 else "neg") for n in range(count)]


def positive_share(folder, text):
    (prediction,) = load_model(folder).predict([text], top_k=2)
    return {choice.label: choice.probability for choice in prediction.top}["pos"]


@pytest.mark.parametrize(
    "chosen", [{}, {"loss": "sampled"}, {"loss": "hierarchical"}, {"clip": 1e6}], ids=str
)
@pytest.mark.parametrize("text", ["n/a", FORM_LETTER], ids=["short", "long"])
def test_a_repeated_row_gets_the_share_of_its_labels(tmp_path, text, chosen):
    file = write_csv(tmp_path / "a.csv", [*reviews(3_000), *copies(text, 250)])
    train(build_directly(tmp_path / "d", file).root, tmp_path / "m", **chosen)
    assert positive_share(tmp_path / "m", text) == pytest.approx(0.7, abs=0.12)


@given(
    st.lists(st.lists(st.integers(0, 99), unique=True, max_size=100), max_size=6), st.integers(1, 9)
)
def test_the_compiled_damping_is_torchs(rows, repeats):
    rows, rng = rows * repeats, np.random.default_rng(0)
    ids, lengths = (
        np.array([at for row in rows for at in row], np.int32),
        np.array(list(map(len, rows)), np.int64),
    )
    bags = Bags(ids, rng.random(100, np.float32)[ids] * (ids > 0), offsets_of(lengths))
    damping = Damping(rng.integers(0, 500, 100))
    owners = torch.repeat_interleave(torch.from_numpy(lengths))
    expected = damping(*map(torch.from_numpy, (bags.ids, bags.weights, lengths)), owners)
    for _ in range(2):  # it leaves no counts behind
        assert damping.of_bags(bags) == pytest.approx(expected.numpy(), rel=1e-4, abs=1e-6)


def test_rows_with_words_of_their_own_take_whole_steps():
    ids = np.array([0, 1, 0, 2, 0, 3], np.int32)
    bags = Bags(ids, np.tile(np.float32([0.2, 0.98]), 3), np.arange(0, 7, 2))
    assert Damping(np.array([9_000, 2, 3, 2])).of_bags(bags).tolist() == [1, 1, 1]


def test_a_much_repeated_text_is_not_held_out_unasked(tmp_path):
    plain = build_directly(
        tmp_path / "plain", write_csv(tmp_path / "a.csv", rows := topic_rows(2_000))
    )
    text = rows[stored_rows(plain, "valid")[0]["record"] - 2][0]
    spaced = [(text.replace(" ", " " * (1 + n % 20)), "food") for n in range(500)]
    file = write_csv(tmp_path / "b.csv", rows + spaced)
    whole, in_parts = (
        build_directly(tmp_path / str(size), file, sizes={"part_chars": size})
        for size in (10**6, 2_000)
    )
    assert whole.split("valid").rows == plain.split("valid").rows - 1
    assert whole.split("train").rows == plain.split("train").rows + 501
    assert in_parts.manifest.fingerprint == whole.manifest.fingerprint
    assert find_faults(in_parts) == []
    assert build_directly(tmp_path / "asked", file, valid_fraction=0.05).split("valid").rows < 500
    plain = build_directly(tmp_path / "plain", file, valid_fraction=0.05, near_duplicates="off")
    assert plain.split("valid").rows > 500


def test_copies_among_the_validation_rows_count_once(tmp_path):
    file, valid = write_csv(tmp_path / "a.csv", reviews(2_000)), list(reviews(300, seed=1))
    mislabelled = next(reviews(1, positive=1))[0], "neg"
    found = []
    for count in (1, 500):
        held_out = write_csv(tmp_path / f"{count}.csv", valid + [mislabelled] * count)
        dataset = build_directly(tmp_path / f"d{count}", file, valid=held_out)
        summary = train(dataset.root, tmp_path / f"m{count}").summary
        assert summary.valid_accuracy == evaluate(tmp_path / f"m{count}", dataset.root).accuracy
        found.append((summary.best_epoch, positive_share(tmp_path / f"m{count}", valid[0][0])))
    assert found[1] == pytest.approx(found[0], abs=1e-3)


@pytest.fixture(scope="module")
def few_positives(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rare")
    file = write_csv(folder / "a.csv", reviews(4_000, positive=0.02))
    valid = write_csv(folder / "b.csv", [*reviews(300, 1, 0.02), ("qqq", "neg"), ("zzz", "pos")])
    return build_directly(folder / "dataset", file, valid=valid)


@pytest.mark.parametrize(
    "chosen",
    [{}, {"loss": "hierarchical"}, {"model": "bag"}, {"model": "bilstm", "width": 4}],
    ids=str,
)
def test_text_with_no_known_feature_gets_the_class_prior(few_positives, tmp_path, chosen):
    summary = train(few_positives.root, tmp_path / "m", epochs=1, **chosen).summary
    assert summary.valid_accuracy == evaluate(tmp_path / "m", few_positives.root).accuracy
    export(tmp_path / "m", tmp_path / "small")
    rate = few_positives.split("train").label_counts["pos"] / 4_000
    for folder in (tmp_path / "m", tmp_path / "small"):
        for text in ("", "совсем другой язык", "<br>"):
            assert positive_share(folder, text) == pytest.approx(rate, abs=1e-6)


def test_one_rare_known_word_does_not_outrank_real_text(cli, few_positives, tmp_path):
    # These words' endings do tell their labels, so character n-grams would rightly raise some.
    words = build_directly(tmp_path / "d", few_positives.root.with_name("a.csv"), char_ngrams="off")
    train(words.root, tmp_path := tmp_path / "m")
    rarest = words.vocabulary().tokens[-20:].to_pylist()
    assert np.median([positive_share(tmp_path, f"qqq {word}") for word in rarest]) < 0.05
    (prediction,) = json_lines(cli("predict", tmp_path, "щщщ", "--explain", "--json").out)
    odds = prediction["probability"] / (1 - prediction["probability"])
    assert prediction["explanation"]["bias"] == pytest.approx(np.log(odds), abs=1e-4)


def test_class_priors_of_multi_label_and_word_piece_models(datasets, tmp_path):
    for kind in ("several", "pieces"):
        split = datasets[kind].split("train")
        train(datasets[kind].root, tmp_path / kind, epochs=1)
        (prediction,) = load_model(tmp_path / kind).predict([""], top_k=9)
        found = Counter(
            {choice.label: choice.probability * split.rows for choice in prediction.top}
        )
        assert found == pytest.approx(split.label_counts, abs=1e-3)


def test_a_minority_script_is_learnt(tmp_path):
    rng, sentiments = random.Random(0), {"pos": "好", "neg": "差"}
    filler = "这个酒店房间服务位置早餐价格"

    def chinese(count):
        labels = rng.choices(list(sentiments), k=count)
        return [
            ("".join([*rng.sample(filler, 5), sentiments[x], *rng.sample(filler, 3)]), x)
            for x in labels
        ]

    file = write_csv(tmp_path / "a.csv", [*reviews(3_000), *chinese(150)])
    dataset = build_directly(tmp_path / "d", file, test=write_csv(tmp_path / "b.csv", chinese(50)))
    train(dataset.root, tmp_path / "m")
    assert evaluate(tmp_path / "m", dataset.root).accuracy > 0.9
