"""Pretrained vectors in, character n-grams, and vectors out."""

import gzip

import numpy as np
import pyarrow as pa
import pytest
import reference
from helpers import TOPICS, build_directly, write_csv
from hypothesis import given
from hypothesis import strategies as st

from gramshard.inspection.verification import find_faults
from gramshard.readers.word_vectors import read_vectors
from gramshard.runtime.errors import GramshardError
from gramshard.schemas.vocabulary import Vocabulary
from gramshard.text.subwords import subword_ids
from gramshard.trainer import evaluate, load_model, train

LINES = "The 1 1\nthe 0.5 -2e-1\n. . . 9 9\n2 3 4\nSoup 5 6\n"


@pytest.mark.parametrize(
    "data",
    [
        LINES.encode(),
        f"5 2\n{LINES}".replace("\n", " \n").encode(),
        gzip.compress(f"5 2\n{LINES}".encode()),
        f"\n{LINES}\n".replace("\n", "\r\n").replace(" ", "\t").encode("utf-8-sig"),
    ],
    ids=["GloVe", "word2vec", "compressed", "saved on Windows"],
)
def test_each_kind_of_file_gives_the_same_vectors(tmp_path, data):
    (tmp_path / "v").write_bytes(data)
    vectors, found = read_vectors(tmp_path / "v", ["the", "soup", "2", ".", "absent"])
    np.testing.assert_allclose(vectors, [[0.5, -0.2], [5, 6], [3, 4], [0, 0], [0, 0]])
    assert found.tolist() == [True, True, True, False, False]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "no word vectors"),
        (b"text,label\n", "no word vectors"),
        (b"1 2\nthe \xff\xfe\x80\x01", "binary"),
        (b"a 1 2\nthe 1\n", "line 2 has 1 numbers, not 2"),
        (b"a 1 2\nthe 1 x\n", "line 2"),
        (b"a 1 2\nthe 1 1e99\n", "not finite"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, data, message):
    (tmp_path / "v").write_bytes(data)
    with pytest.raises(GramshardError, match=message):
        read_vectors(tmp_path / "v", ["the"])


@pytest.mark.parametrize("freeze", [True, False])
def test_vectors_are_frozen_or_tuned_and_their_coverage_is_told(dataset, tmp_path, freeze):
    lines = [
        f"{word} {' '.join(map(str, np.eye(3)[at]))}\n"
        for at, words in enumerate(TOPICS.values())
        for word in words
    ]
    (tmp_path / "v.txt").write_text("".join(lines))
    chosen = {"model": "bilstm", "width": 4, "lr": 0.05, "epochs": 2, "freeze": freeze}
    summary = train(dataset.root, tmp_path / "m", vectors=tmp_path / "v.txt", **chosen).summary
    assert f"cover 18 of {dataset.manifest.vocab.tokens} tokens" in summary.remarks[0]
    assert any("share 3 distinct vectors" in remark for remark in summary.remarks) == freeze
    assert (load_model(tmp_path / "m").word_vectors(["goal"]).tolist() == [[0, 1, 0]]) == freeze
    assert evaluate(tmp_path / "m", dataset.root).accuracy > 0.85
    (tmp_path / "v.txt").write_text("".join(lines[1:]))
    with pytest.raises(GramshardError, match="other inputs or settings"):
        train(dataset.root, tmp_path / "m", vectors=tmp_path / "v.txt", **chosen)


def test_the_vectors_that_are_printed_can_be_read_back(cli, model, tmp_path):
    (tmp_path / "v.vec").write_text(cli("vectors", model, "--all").out)
    classifier = load_model(model)
    expected = classifier.word_vectors(["Soup", "goal", "bread"])
    np.testing.assert_allclose(
        read_vectors(tmp_path / "v.vec", ["soup", "goal", "bread"])[0], expected, rtol=1e-5
    )
    assert expected[0] @ expected[2] > 0 > expected[0] @ expected[1]

    printed = np.array(cli("vectors", model, "--sentences", "soup and bread").out.split(), float)
    head = classifier.model.head
    logits = head.weight.detach().numpy() @ printed + head.bias.detach().numpy()
    prediction = classifier.predict(["soup and bread"])[0]
    assert np.exp(logits).max() / np.exp(logits).sum() == pytest.approx(
        prediction.probability, abs=1e-4
    )


@given(
    st.lists(st.text("abé😀", min_size=1, max_size=7), max_size=5),
    st.integers(1, 3),
    st.integers(0, 3),
)
def test_character_ngrams_get_one_id_each(words, shortest, more):
    tokens = pa.table({"ngram": ["a"], "count": [1]})
    vocabulary = Vocabulary.from_ranked(tokens, subwords=[shortest, shortest + more, 2**30])
    ids = subword_ids(pa.array(words, pa.string()), vocabulary)
    expected = [reference.subwords(word, shortest, shortest + more) for word in words]
    assert ids.lengths.tolist() == list(map(len, expected))
    pairs = set(zip((x for grams in expected for x in grams), ids.values.tolist(), strict=True))
    assert len(pairs) == len(dict(pairs)) == len(set(ids.values))


@pytest.mark.parametrize("weighted", [True, False])
def test_an_unseen_word_is_known_by_its_characters_in_a_dataset_too(corpus, tmp_path, weighted):
    rows = [(f"{word}s", label) for label, words in TOPICS.items() for word in words]
    test = write_csv(tmp_path / "test.csv", rows)
    dataset = build_directly(tmp_path / "d", corpus / "train.csv", test=test, char_ngrams=(3, 6))
    assert find_faults(dataset) == []
    words = build_directly(tmp_path / "words", corpus / "train.csv", char_ngrams="off")
    train(words.root, model := tmp_path / "of words")
    train(dataset.root, tmp_path / "m", feature_weights=weighted)
    assert evaluate(tmp_path / "m", dataset.root).pairs == evaluate(tmp_path / "m", test).pairs
    assert evaluate(tmp_path / "m", test).accuracy > 0.9 > 0.4 > evaluate(model, test).accuracy
    assert load_model(tmp_path / "m").word_vectors(["soups"]).any()
    assert not load_model(model).word_vectors(["soups"]).any()
