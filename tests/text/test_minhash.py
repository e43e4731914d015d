"""Shingles and their similarity, against sets of Python tuples."""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gramshard.text.minhash import BANDS, as_sets, band_keys, jaccard
from gramshard.text.shingles import shingle

PIECES = ["a ", "B ", "b", " ", ", ", "7", "É", "é ", "ß ", "SS ", "好", "𠀀", "😀", "—"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=40).map("".join)


def hashes_of(*texts):
    return shingle(pa.array(texts, pa.string()))


def plain_shingles(text):
    words = re.findall(r"[好𠀀😀]|[^\W好𠀀]+", text.casefold())
    return {tuple(words[at : at + 5]) for at in range(len(words) - 4)}


@given(TEXTS, TEXTS, TEXTS)
def test_similarity_matches_that_of_plain_sets(shared, before, after):
    texts = before + shared, shared + after
    sets, (first, second) = as_sets(hashes_of(*texts).shingles), map(plain_shingles, texts)
    assert sets.lengths.tolist() == [len(first), len(second)]
    expected = len(first & second) / max(len(first | second), 1)
    assert jaccard(sets, sets, np.array([1, 0])).tolist() == [expected, expected]


@given(st.lists(st.text(max_size=30), max_size=5))
def test_a_texts_hashes_do_not_depend_on_its_neighbours(texts):
    together = hashes_of(*texts)
    for at, alone in enumerate(map(hashes_of, texts)):
        assert alone.words[0] == together.words[at]
        assert np.array_equal(alone.shingles.values, together.shingles.slice(at, at + 1).values)


@pytest.mark.parametrize(
    ("first", "second", "are_same"),
    [
        ("Don't stop, well-known!", "dont stop well known", True),
        ("Straße ΟΔΟΣ ılık", "STRASSE οδος ILIK", True),  # noqa: RUF001
        ("café 한글", unicodedata.normalize("NFD", "café 한글"), True),
        ("房间很好。ＯＫ", "房 间 很 好 ok", True),  # noqa: RUF001
        ("房间很好", "房间不好", False),
        ("good dog", "dog good", False),
        ("1.5 stars", "15 stars", False),
    ],
)
def test_case_punctuation_and_spacing_do_not_matter(first, second, are_same):
    words = hashes_of(first, second).words
    assert (words[0] == words[1]) == are_same


def test_numbers_can_be_left_out():
    found = hashes_of("id 7: ok", "ID a3f9, OK", "id 7: bad", "id ok", "7 8").without_numbers
    assert found[0] == found[1] != found[2] and found[2] and not found[3:].any()


def test_bytes_that_are_not_utf_8_only_separate_words():
    damaged = pa.array([b"a\xf7\xbf\xbf\xbfb \xed\xa0\x80c\xf0"]).view(pa.string())
    assert shingle(damaged).words[0] == hashes_of("a b c").words[0]


def test_bands_agree_as_often_as_the_similarity_predicts():
    words = [[f"w{row}x{at}" for at in range(404)] for row in range(300)]
    shingles = hashes_of(*map(" ".join, words), *(" ".join(x[:324]) for x in words)).shingles
    keys, _ = band_keys(shingles, np.arange(600), 0.8)
    whole, cut = keys.reshape(2, 300, BANDS)
    assert (whole == cut).mean() == pytest.approx(0.8**5, abs=0.03)
