import random

import numpy as np
import pyarrow as pa
import pytest
from helpers import build_directly, new_model, topic_rows, write_csv
from hypothesis import given
from hypothesis import strategies as st

from gramshard.pipelines.steps.vocabulary.subwords import _reason
from gramshard.runtime.hashing import splitmix64
from gramshard.runtime.ragged import Ragged
from gramshard.schemas.shards.loaded_rows import LoadedRows
from gramshard.schemas.vocabulary import SCHEMA, Vocabulary
from gramshard.text.subwords import run_ids, subword_ids
from gramshard.trainer import evaluate, train

TABLE = SCHEMA.empty_table().replace_schema_metadata({"gramshard": '{"subwords": [2, 4, 997]}'})
WORDS = ["a", "ก", "😀", "b", "ab", "long"]


def plain_id(ngram):
    mixed = np.zeros(1, np.uint64)
    for character in ngram:
        mixed = splitmix64(mixed ^ np.uint64(ord(character)))
    return int(mixed[0] % 997)


@given(st.lists(st.text(st.characters(codec="utf-8"), max_size=6), max_size=4))
def test_a_words_ngrams_match_a_plain_loop(words):
    expected = [
        [plain_id(x[at : at + n]) for at in range(len(x)) for n in (2, 3, 4) if at + n <= len(x)]
        for x in (f"<{word}>" for word in words)
    ]
    found = subword_ids(pa.array(words, pa.string()), Vocabulary(TABLE))
    assert found.to_arrow().to_pylist() == expected


@given(st.lists(st.lists(st.integers(0, len(WORDS) - 1), max_size=9), max_size=4))
def test_ngrams_run_over_one_character_tokens_within_a_row(rows):
    spans = [[(row[at : at + n], n) for at in range(len(row)) for n in (3, 4)] for row in rows]
    expected = [
        [plain_id([WORDS[x] for x in ids]) for ids, n in row if len(ids) == n and max(ids) < 4]
        for row in spans
    ]
    ids = Ragged.from_arrow(pa.array(rows, pa.list_(pa.int32())))
    assert run_ids(pa.array(WORDS), ids, Vocabulary(TABLE)).to_arrow().to_pylist() == expected


@pytest.mark.parametrize(
    ("rows", "length", "unknown", "is_unspaced", "reason"),
    [
        (10**8, 20, 0, False, "the texts are short"),
        (10**6, 100, 0.05, False, "many words are rare"),
        (10**4, 200, 0, True, "a script has no spaces"),
        (10**4, 100, 0, False, "the corpus is small"),
        (10**4, 200, 0, False, None),
        (10**5, 200, 0.05, True, None),
    ],
)
def test_the_rule_spares_large_corpora_of_long_texts(rows, length, unknown, is_unspaced, reason):
    assert _reason(rows, rows * length, unknown * rows * length, is_unspaced) == reason


@pytest.mark.parametrize(
    "settings", [{"char_ngrams": "off"}, {"ngrams": 1}, {"max_vocab": 500}], ids=str
)
def test_settings_that_rule_them_out(corpus, tmp_path, settings):
    manifest = build_directly(tmp_path / "d", corpus / "test.csv", **settings).manifest
    assert (manifest.vocab.subwords, manifest.settings.char_ngrams) == (0, None)


def accuracy_on(tmp_path, rows):
    test = write_csv(tmp_path / "test.csv", rows[:100])
    dataset = build_directly(tmp_path / "d", write_csv(tmp_path / "a.csv", rows[100:]))
    train(dataset.root, tmp_path / "m")
    return evaluate(tmp_path / "m", test).accuracy


def test_urls_are_learned_though_no_token_repeats(tmp_path):
    topics = random.Random(0).choices(["recipes", "football", "laptops"], k=500)
    rows = [(f"https://site{n}.example/{x}/{n * 7919}", x) for n, x in enumerate(topics)]
    assert accuracy_on(tmp_path, rows) > 0.95


def test_a_script_without_spaces_is_learned_from_more_than_pairs_of_letters(tmp_path):
    """Both classes have the same letters and the same pairs of them."""
    rng, words = random.Random(0), {"one": ("กขค", "งขจ"), "other": ("กขจ", "งขค")}
    rows = []
    for label in rng.choices(list(words), k=500):
        gaps = ("".join(rng.choices("ชซญดตถทน", k=3)) for _ in range(2))
        rows.append(("".join(x + gap for x, gap in zip(words[label], gaps, strict=True)), label))
    assert accuracy_on(tmp_path, rows) > 0.95


@pytest.mark.parametrize("several", [False, True])
def test_training_counts_features_as_the_build_does(tmp_path, several):
    rows = [(x, f"{y}|long" if several and len(x) > 60 else y) for x, y in topic_rows(300)]
    settings = {"label_separator": "|"} if several else {}
    dataset = build_directly(tmp_path / "d", write_csv(tmp_path / "a.csv", rows), **settings)
    loaded = LoadedRows.from_blocks(list(dataset.read_blocks("train", dataset.blocks("train"))))
    counts, table = new_model(dataset)._count_features(loaded), dataset.vocabulary().table[5:]
    for name in ("documents", "contrast"):
        found = getattr(counts, name)[5 : 5 + len(table)]
        np.testing.assert_allclose(found, table[name], atol=1e-5)
