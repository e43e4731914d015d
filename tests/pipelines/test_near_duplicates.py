"""Near-duplicates: kept in one split, reported by `inspect`, and dropped by `--dedupe`."""

import json
import random

import pytest
from helpers import build_directly, content_of, json_lines, stored_rows, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st

from gramshard.inspection.verification import find_faults
from gramshard.pipelines.engine import shuffle
from gramshard.pipelines.steps.near_duplicates import verify
from gramshard.schemas.statistics import load_statistics

WORDS = [a + b + c for a in "bdfgklmnpr" for b in "aeiou" for c in "bdfgklmnpr"]


def texts_of(count, words, seed=0):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=words)) for _ in range(count)]


def edited(text, at, word="changed"):
    words = text.split()
    return " ".join([*words[:at], word, *words[at + 1 :]])


def labelled(texts):
    return [(text, "xy"[at % 2]) for at, text in enumerate(texts)]


def build(folder, splits, name="out", **chosen):
    files = {split: write_csv(folder / f"{split}.csv", rows) for split, rows in splits.items()}
    chosen |= {"text": "text", "label": "label", "tokenizer": "basic-english", "ngrams": 1}
    return build_directly(folder / name, **files, **chosen)


def splits_by_row(dataset):
    """The split of each kept row of the training file, by its position there."""
    rows = ((x, name) for name in dataset.manifest.splits for x in stored_rows(dataset, name))
    return {row["record"] - 2: name for row, name in rows if row["file"] == 0}


def rejects_of(dataset):
    return json_lines((dataset.root / dataset.manifest.rejects.path).read_text())


def near_duplicates_of(dataset):
    return load_statistics(dataset.root, dataset.manifest).near_duplicates


@pytest.mark.parametrize(
    ("words", "resend"),
    [
        (4, lambda text, n: f"Ticket #{n}: {text}"),
        (4, lambda text, n: [text, text.upper(), text.replace(" ", " , ")][n // 1000]),
        (20, lambda text, n: f"{text} {WORDS[n // 1000]}"),
        (150, lambda text, n: edited(text, 40 * (n // 1000))),
    ],
)
def test_twins_share_a_split_and_the_splits_keep_their_sizes(tmp_path, words, resend):
    texts = texts_of(1000, words)
    rows = labelled(resend(texts[n % 1000], n) for n in range(3000))
    found = splits_by_row(build(tmp_path, {"train": rows}, test_fraction=0.2))
    assert all(found[n] == found[n + 1000] == found[n + 2000] for n in range(1000))
    splits = list(found.values())
    assert 90 <= splits.count("valid") <= 210 and 500 <= splits.count("test") <= 700

    off = build(tmp_path, {"train": rows}, "off", test_fraction=0.2, near_duplicates="off")
    found = splits_by_row(off)
    assert any(found[n] != found[n + 1000] for n in range(1000)) and not near_duplicates_of(off)


def test_rows_without_twins_stay_where_their_hash_puts_them(tmp_path):
    rows = {"train": labelled([*texts_of(200, 50), *(f"order {n} shipped" for n in range(200))])}
    on, off = (build(tmp_path, rows, str(x), near_duplicates=x) for x in (0.8, "off"))
    assert content_of(on)["splits"] == content_of(off)["splits"]


def test_twins_of_twins_share_a_split_and_a_huge_group_stays_in_train(tmp_path):
    def chain(length, seed):
        (words,) = map(str.split, texts_of(1, 100 + 3 * length, seed))
        return [" ".join(words[3 * at :][:100]) for at in range(length)]

    texts = [*(text for seed in range(40) for text in chain(20, seed)), *chain(400, 99)]
    rows, sizes = labelled(texts), {"part_chars": 50_000}
    found = splits_by_row(build(tmp_path, {"train": rows}, valid_fraction=0.5, sizes=sizes))
    groups = [{found[at] for at in range(start, start + 20)} for start in range(0, 800, 20)]
    assert {*map(frozenset, groups)} == {frozenset(["train"]), frozenset(["valid"])}
    assert {found[at] for at in range(800, 1200)} == {"train"}


@pytest.mark.parametrize("seed", range(8))
def test_grouping_empties_neither_the_validation_set_nor_a_class(tmp_path, seed):
    texts = texts_of(20, 6, seed)
    rows = [(text + "!" * n, "xy"[at % 2]) for at, text in enumerate(texts) for n in range(12)]
    assert build(tmp_path, {"train": rows}).split("valid").rows in range(12, 100, 12)
    rows = [(text, f"c{at // 24}") for at, (text, _) in enumerate(rows)]
    halved = build(tmp_path, {"train": rows}, "halved", valid_fraction=0.7)
    assert all(halved.split("train").label_counts.values()) and halved.split("valid").rows


def test_leaks_into_a_given_split_are_reported_and_then_dropped(cli, tmp_path):
    test = texts_of(6, 100, seed=1)
    copies = [test[0], test[1].upper(), edited(test[2], 50, "<b>")]
    splits = {"train": labelled([*texts_of(20, 100), *copies]), "test": labelled(test)}
    dataset = build(tmp_path, splits)
    report = json.loads(cli("inspect", dataset.root, "--json").out)
    assert {x["kind"]: x["count"] for x in report["findings"] if "overlap" in x["kind"]} == {
        "overlap": 1,
        "near overlap": 2,
    }
    first, second = report["near_duplicates"]["across"]["test in train"]["examples"]
    assert (first["twin_text"], first["text"]) == (copies[1][:200], test[1][:200])
    assert [(x["split"], x["record"]) for x in first["places"]] == [("train", 23), ("test", 3)]
    assert second["twin_text"][41:44] == "<b>" and second["text"].startswith("…")
    summary = "2 of the 6 test rows have a near-duplicate in train"
    assert summary in " ".join(cli("inspect", dataset.root).out.split())
    cli("inspect", dataset.root, "--html", tmp_path / "page.html")
    assert summary in (tmp_path / "page.html").read_text()

    deduped = build(tmp_path, splits, "deduped", dedupe=True)
    reasons = ["also in test", "near-duplicate in test", "near-duplicate in test"]
    assert [(x["record"], x["reason"], x["twin"]) for x in rejects_of(deduped)] == [
        (22 + at, reason, {"file": str(tmp_path / "test.csv"), "record": 2 + at})
        for at, reason in enumerate(reasons)
    ]
    assert "overlap" not in cli("inspect", deduped.root, "--json").out


def test_short_texts_that_differ_by_a_word_and_texts_without_words_are_kept(tmp_path):
    (long,) = texts_of(1, 30)
    texts = ["I like it", "I like it not", long, f"not {long}", "rated 1 star", "rated 5 star"]
    texts += ["😀", "😡", "fine 😀", "fine 😡", ":)", ":(", "!!!", "1.5 kg", "15 kg"]
    dataset = build(tmp_path, {"train": labelled([*texts, "i LIKE it."])}, dedupe=True)
    assert [(x["content"], x["reason"]) for x in rejects_of(dataset)] == [
        ("i LIKE it.", "near-duplicate")
    ]


@pytest.mark.parametrize(("threshold", "dropped"), [(0.5, 400), (0.8, 200), (0.95, 0)])
def test_the_threshold_decides_which_pairs_are_dropped(tmp_path, threshold, dropped):
    texts = texts_of(400, 100)
    close = [edited(text, 50) for text in texts[:200]]  # a similarity of 91 / 101
    far = [edited(edited(edited(text, 20), 50), 80) for text in texts[200:]]  # 81 / 111
    rows = {"train": labelled([*texts, *close, *far])}
    dataset = build(tmp_path, rows, dedupe=True, near_duplicates=threshold)
    pairs = [(x["twin"]["record"], x["record"]) for x in rejects_of(dataset)]
    assert pairs == [(at + 2, at + 402) for at in range(dropped)]


def test_a_hot_bucket_costs_a_few_comparisons_for_each_row(tmp_path, monkeypatch):
    compared, jaccard = [], verify.jaccard
    monkeypatch.setattr(verify, "jaccard", lambda *x: compared.append(len(x[0])) or jaccard(*x))
    (text,) = texts_of(1, 100)
    rows = labelled([*texts_of(4, 9), *(f"{text} {n}" for n in range(2000))])
    dataset = build(tmp_path, {"train": rows}, dedupe=True, sizes={"part_chars": 100_000})
    assert len(rejects_of(dataset)) == 1999 and sum(compared) < 4 * 2000


BASES = [*texts_of(3, 120), *texts_of(3, 3)]
CHANGES = [str, str.upper, lambda text: f"{text}!", lambda text: f"{text} too"]
ROWS = st.tuples(st.integers(0, 5), st.integers(0, 3), st.sampled_from("xy"))


@settings(max_examples=15)
@given(st.lists(ROWS, max_size=25), st.lists(ROWS, min_size=1, max_size=6), st.integers(20, 3000))
def test_drops_match_a_plain_search_whatever_the_parts(tmp_path_factory, train, test, part_chars):
    folder, drawn = tmp_path_factory.mktemp("near"), {"train": train, "test": test}
    splits = {x: [(CHANGES[c](BASES[b]), label) for b, c, label in drawn[x]] for x in drawn}
    splits["train"] += [("p p", "x"), ("q", "y")]
    whole = build(folder, splits, "whole", dedupe=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shuffle, "_MOST_PARTS_FOR_ONE_HOP", 4)
        parted = build(folder, splits, "parted", dedupe=True, sizes={"part_chars": part_chars})
    assert content_of(whole) == content_of(parted) and find_faults(parted) == []
    assert whole.manifest.statistics.checksum == parted.manifest.statistics.checksum

    # One more word leaves a long text a duplicate, and makes a short one different.
    ours, theirs = ([(b, b > 2 and c == 3) for b, c, _ in rows] for rows in (train, test))
    expected = []
    for name, kinds in (("train", ours), ("test", theirs)):
        for at, kind in enumerate(kinds):
            twin = ("test", theirs.index(kind)) if kind in theirs else (name, kinds.index(kind))
            if twin != (name, at):
                expected.append([(str(folder / f"{x}.csv"), n + 2) for x, n in ((name, at), twin)])
    found = [[(y["file"], y["record"]) for y in (x, x["twin"])] for x in rejects_of(parted)]
    assert found == expected
    copies = {text for text, _ in splits["train"]}
    leaks = sum(
        x in ours and row[0] not in copies for x, row in zip(theirs, splits["test"], strict=True)
    )
    assert near_duplicates_of(parted).across["test in train"].rows == leaks


def test_splits_depend_neither_on_the_parts_nor_on_the_order_of_the_rows(tmp_path):
    texts = [f"{n} {text}" for n, text in enumerate(2 * [*texts_of(150, 5), *texts_of(150, 60)])]
    rows, sizes = labelled(texts), {"part_chars": 4_000}
    whole = splits_by_row(build(tmp_path, {"train": rows}, "whole", test_fraction=0.3))
    turned = build(tmp_path, {"train": rows[::-1]}, test_fraction=0.3, sizes=sizes)
    assert whole == {len(rows) - 1 - at: split for at, split in splits_by_row(turned).items()}
