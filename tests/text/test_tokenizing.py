import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pyarrow as pa
import pytest
import reference
import spacy
from hypothesis import given, settings
from hypothesis import strategies as st

from gramshard.runtime.errors import UsageError
from gramshard.schemas.settings import TextSettings
from gramshard.schemas.tokenizer_rules import TokenizerRules
from gramshard.schemas.vocabulary import SENTENCE
from gramshard.text.kernels.spans import Spans
from gramshard.text.tokenizers.spacy import chunks
from gramshard.text.tokenizers.spacy.rules import MAX_CHUNK_CHARS, installed_rules
from gramshard.text.tokenizers.spacy.shapes import Shaper
from gramshard.text.tokenizers.spacy.tokenizer import SpacyTokenizer

SPECIAL_CASES = sorted(installed_rules("spacy:en").special_cases)
PIECES = st.one_of(
    st.sampled_from(SPECIAL_CASES),
    st.sampled_from([*".,;:!?()\"'-/$%", "...", "'s", "5km", "http://a.org/b", "ΟΔΟΣ", "İ", "。"]),
    st.sampled_from([" ", " ", " ", "\n", "\t", "\xa0", "\u2028", "\x1c"]),
    st.text("abDIOUSx", min_size=1, max_size=4),
    st.text(max_size=3),
)
WORDS = st.text("aqxAQX", min_size=1, max_size=7) | st.sampled_from(
    ["km", "mph", "US", "s", "Mr", "don", "t", "com", "www", "http", "C", "x" * 62, "y" * 64, "é"]
)
MARKS = st.sampled_from([*".....,'-/:@$()\"!_5°\u2019", "://", "--", "..."])
TEXTS = st.lists(st.lists(PIECES, max_size=12).map("".join), max_size=6)


@cache
def tokenizer(language="en", **chosen):
    stored = installed_rules(f"spacy:{language}").model_dump_json()
    chosen = {"clean": "none", "lowercase": False} | chosen
    return SpacyTokenizer(TextSettings(**chosen), TokenizerRules.model_validate_json(stored))


def tokens_of(texts, tokenize=None):
    rows = (tokenize or tokenizer())([pa.array(texts, pa.string())])
    words = rows.dictionary.take(rows.ids.values)
    return pa.ListArray.from_arrays(rows.ids.offsets, words).to_pylist()


@settings(max_examples=400)
@given(TEXTS)
def test_tokens_are_spacys_for_each_chunk(texts):
    assert tokens_of(texts) == [reference.tokens(text) for text in texts]


@given(st.lists(st.sampled_from([*'!?)",.a😀', "." * 30, "'s", "5km"]), min_size=9, max_size=16))
def test_long_chunks_get_spacys_tokens_too(pieces):
    assert tokens_of(["".join(pieces)]) == [reference.tokens("".join(pieces))]


@settings(max_examples=1_000)
@given(st.lists(WORDS | MARKS, min_size=1, max_size=7).map("".join))
def test_a_chunk_is_cut_as_its_shape_is(chunk):
    assert tokens_of([chunk]) == [reference.tokens(chunk)]


def test_words_that_the_rules_cannot_tell_apart_share_a_shape():
    chunks = ["(Hello,", "(Wonderful,", "(WonDerful,", "5km", "5kn", "wasn't", "e.g."]
    shapes, _ = Shaper(installed_rules("spacy:en"))(Spans.of(pa.array(chunks)))
    expected = ["(Qqqq,", "(Qqqq,", "(QQqq,", "5km", "5qq", "wasn't", "e.g."]
    assert shapes.to_arrow().to_pylist() == expected


@given(TEXTS)
def test_case_is_lowered_after_tokenizing(texts):
    expected = [[token.lower() for token in reference.tokens(text)] for text in texts]
    assert tokens_of(texts, tokenizer(lowercase=True)) == expected


def test_shortcuts_hold_around_every_special_case():
    words = {case.rstrip('.,;:!?)"') for case in SPECIAL_CASES} | {"word", "B", "USA", "eBay"}
    texts = [word + mark for word in sorted(words) for mark in ["", *'.,;:!?)"', "'s"]]
    texts += SPECIAL_CASES
    assert tokens_of(texts) == [reference.tokens(text) for text in texts]


@pytest.mark.parametrize("language", ["de", "es", "id", "xx"])
def test_other_languages_follow_their_own_rules(language):
    texts = ["z.B. geht's gut, Nr. 5!", "¿Qué pasa en EE.UU.? pal", "Rp100 USDku bukunya l'eau"]
    assert tokens_of(texts, tokenizer(language)) == [reference.tokens(t, language) for t in texts]


@pytest.mark.parametrize("language", ["en", "de", "fr", "ar", "hu", "xx"])
def test_the_stored_rules_are_those_of_spacys_own_tokenizer(language):
    rules, own = installed_rules(f"spacy:{language}"), spacy.blank(language).tokenizer
    methods = (
        own.prefix_search,
        own.suffix_search,
        own.infix_finditer,
        own.token_match,
        own.url_match,
    )
    stored = rules.prefix, rules.suffix, rules.infix, rules.token_match, rules.url_match
    assert [x and (x.pattern, x.flags) for x in stored] == [
        x and (x.__self__.pattern, x.__self__.flags) for x in methods
    ]
    assert rules.special_cases.keys() == own.rules.keys()


@pytest.mark.parametrize("name", ["spacy:qq", "spacy:zh"])
def test_a_language_without_rules_is_refused(name):
    with pytest.raises(UsageError, match="no rule-based tokenizer"):
        installed_rules(name)


def test_no_rule_reaches_across_whitespace():
    assert tokens_of(["bad:( (really"]) == [["bad", ":(", "(", "really"]]


def test_every_kind_of_whitespace_separates_and_is_no_token():
    spaces = [chr(code) for code in range(sys.maxunicode) if chr(code).isspace()]
    assert tokens_of([f"{s}a{s}{s}b{s}" for s in spaces]) == [["a", "b"]] * len(spaces)


@given(TEXTS)
def test_sentences_open_where_spacys_sentencizer_opens_them(texts):
    rows = tokenizer()([pa.array(texts, pa.string())])
    flags = rows.ids.with_values(rows.new_sentence).to_arrow().to_pylist()
    for words, opens in zip(tokens_of(texts), flags, strict=True):
        marked = [
            x for word, new in zip(words, opens, strict=True) for x in [SENTENCE] * new + [word]
        ]
        assert marked == reference.with_markers(words)[1:-1]


def test_max_length_cuts_and_flags_only_longer_rows():
    texts = ["a b c d", "a b c", "", "don't go now"]
    cutting = tokenizer(max_length=3)
    assert tokens_of(texts, cutting) == [["a", "b", "c"], ["a", "b", "c"], [], ["do", "n't", "go"]]
    assert cutting([pa.array(texts)]).truncated.tolist() == [True, False, False, True]


@pytest.mark.parametrize("unit", ["a", ".", "<", "QUJD+/9", "é"])
def test_a_huge_chunk_is_cut_into_pieces_and_loses_nothing(unit):
    text = unit * (1_000_000 // len(unit))
    (tokens,) = tokens_of([text], tokenizer(clean="standard"))
    assert "".join(tokens) == text
    assert max(map(len, tokens)) <= MAX_CHUNK_CHARS


def test_the_stored_rules_decide_and_not_the_installed_spacy():
    rules = installed_rules("spacy:en").model_copy(update={"special_cases": {"abc": ["a", "bc"]}})
    rules = TokenizerRules(**rules.model_dump())
    assert tokens_of(["abc gonna"], SpacyTokenizer(TextSettings(), rules)) == [["a", "bc", "gonna"]]


def test_threads_share_a_cache_that_keeps_being_dropped(monkeypatch):
    monkeypatch.setattr(chunks, "_CACHE_SHAPES", 20)
    batches = [[f"({n}-{k}x) it's" for k in range(15)] for n in range(8)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(tokens_of, batches))
    assert found == [[reference.tokens(text) for text in batch] for batch in batches]
