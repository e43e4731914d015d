import pytest
import reference
from helpers import build_directly, stored_rows, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st

from gramshard.runtime.errors import GramshardError
from gramshard.schemas.vocabulary import RESERVED, UNKNOWN

WORDS = st.sampled_from(["a", "B", "b", "cat", "can't", "end.", "what?!", "(no)", "<end>", "é"])
TEXTS = st.lists(WORDS, min_size=1, max_size=9).map(" ".join)
ROWS = st.lists(st.tuples(TEXTS, st.sampled_from("xyz")), max_size=25).map(
    lambda rows: [("a a a", "x"), ("cat", "y"), *rows]
)


def entries(dataset):
    """Each id's n-gram as `reference.ngrams` writes it, and its row of the vocabulary."""
    table = dataset.vocabulary().table.to_pylist()
    words = [at if at < len(RESERVED) else row["token"] for at, row in enumerate(table)]
    names = []
    for word, row in zip(words, table, strict=True):
        start = None if row["left"] is None else names[row["left"]]
        start = start if isinstance(start, tuple) else (start,)
        names.append(word if row["left"] is None else (*start, words[row["right"]]))
    return list(zip(names, table, strict=True))


def build(folder, rows, **chosen):
    file = write_csv(folder / "train.csv", rows)
    return build_directly(folder / "dataset", file, char_ngrams="off", **chosen)


@settings(max_examples=40)
@given(ROWS, st.integers(1, 3), st.integers(20, 400), st.integers(1, 3))
def test_counts_and_ids_match_a_plain_count(tmp_path_factory, rows, min_count, part_chars, longest):
    folder = tmp_path_factory.mktemp("counts")
    dataset = build(
        folder, rows, min_count=min_count, ngrams=longest, sizes={"part_chars": part_chars}
    )
    found = entries(dataset)
    expected = reference.statistics(rows, min_count, longest)

    assert len(found) == len(RESERVED) + len(expected)
    for name, row in found[len(RESERVED) :]:
        facts = (row["count"], row["documents"], row["contrast"])
        assert facts == pytest.approx(expected[name], abs=1e-6)
    ids = {name: at for at, (name, _) in enumerate(found)}
    for (text, _), row in zip(rows, stored_rows(dataset), strict=True):
        ngrams = reference.ngrams(text, longest)
        assert row["tokens"] == [ids.get(n, UNKNOWN) for n in ngrams if isinstance(n, str)]
        assert row["bigrams"] == [ids[n] for n in ngrams if isinstance(n, tuple) and n in ids]


@settings(max_examples=25)
@given(ROWS, st.integers(6, 40), st.integers(2, 3))
def test_the_cap_keeps_the_commonest(tmp_path_factory, rows, cap, longest):
    folder = tmp_path_factory.mktemp("cap")
    dataset = build(
        folder, rows, min_count=1, max_vocab=cap, ngrams=longest, sizes={"part_chars": 60}
    )
    expected = reference.statistics(rows, 1, longest)
    counts = sorted((facts[0] for facts in expected.values()), reverse=True)
    kept = entries(dataset)[len(RESERVED) :]
    assert sorted((row["count"] for _, row in kept), reverse=True) == counts[: cap - len(RESERVED)]
    assert all(row["count"] == expected[name][0] for name, row in kept)
    assert dataset.manifest.vocab.size == len(RESERVED) + len(kept)


@settings(max_examples=20)
@given(st.lists(st.tuples(TEXTS, st.sampled_from(["x", "y", "xy", "yz", "xyz"])), max_size=20))
def test_with_several_labels_a_row_still_counts_once(tmp_path_factory, rows):
    rows = [("a a", "x"), ("cat", "y"), ("b", "z"), *rows]
    folder, listed = tmp_path_factory.mktemp("several"), [(t, "|".join(x)) for t, x in rows]
    dataset = build(folder, listed, label="label", label_separator="|", sizes={"part_chars": 99})
    expected = reference.statistics(rows, 2)
    found = {
        name: pytest.approx((row["count"], row["documents"], row["contrast"]), abs=1e-6)
        for name, row in entries(dataset)[len(RESERVED) :]
    }
    assert expected == found
    assert [row["labels"] for row in stored_rows(dataset)] == [
        ["xyz".index(label) for label in labels] for _, labels in rows
    ]


def test_tokens_rank_by_count_and_then_by_text(tmp_path):
    dataset = build(tmp_path, [("z m m b", "x"), ("a z z", "y")], min_count=1)
    assert dataset.vocabulary().tokens.to_pylist() == [*RESERVED, "z", "m", "a", "b"]


def test_contrast_names_the_label_that_an_ngram_tells(tmp_path):
    dataset = build(tmp_path, [("the cat", "x"), ("the dog", "y")] * 3)
    rows = dict(entries(dataset))
    assert (rows["cat"]["contrast_label"], rows["dog"]["contrast_label"]) == (0, 1)
    assert rows["the"]["contrast"] == 0


def test_held_out_rows_add_nothing(tmp_path):
    rows = [(f"word{n} word{n} common", "xy"[n % 2]) for n in range(300)]
    test = write_csv(tmp_path / "test.csv", [("leak leak common", "x")] * 5)
    dataset = build(tmp_path, rows, test=test)
    trained = [rows[row["record"] - 2] for row in stored_rows(dataset)]

    assert 0 < dataset.split("valid").rows == len(rows) - len(trained)
    found = {name: row["count"] for name, row in entries(dataset)[len(RESERVED) :]}
    assert found == {name: facts[0] for name, facts in reference.statistics(trained, 2).items()}
    assert dataset.split("test").unknown_tokens == 10


def test_unigrams_alone(tmp_path):
    dataset = build(tmp_path, [("a b", "x"), ("a b", "y")], ngrams=1)
    assert dataset.manifest.vocab.bigrams == 0
    assert [row["bigrams"] for row in stored_rows(dataset)] == [[], []]


def test_an_empty_vocabulary_is_refused(tmp_path):
    with pytest.raises(GramshardError, match="lower --min-count"):
        build(tmp_path, [("one", "x"), ("two", "y")])
