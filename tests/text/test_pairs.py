"""Sentence pairs have the ids, the segment ids and the truncation that transformers gives them."""

import csv

import numpy as np
import pytest
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_encoders import PIECES, build_pairs

from gramshard.readers.cells import string_array
from gramshard.runtime.errors import UsageError
from gramshard.schemas.settings import TextSettings
from gramshard.schemas.tokenizer_rules import TokenizerRules
from gramshard.text.tokenizers.hugging_face import HuggingFaceTokenizer
from gramshard.trainer import ShardStream

TEXTS = st.lists(st.sampled_from(["soup", "a", "qq", "[SEP]", "[CLS]", "</s>"]), max_size=9)


def write_tokenizers(folder):
    letters = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *"Ġsoupaq[]SEPCL</>"]
    unigrams = [(x, 0.0) for x in letters[:5]] + [(x, -2.0) for x in "▁soupaq"]
    kinds = {
        "bert": transformers.BertTokenizer(vocab={x: at for at, x in enumerate(PIECES)}),
        "roberta": transformers.RobertaTokenizer(
            vocab={x: at for at, x in enumerate(dict.fromkeys(letters))}, merges=[]
        ),
        "unigram": transformers.XLMRobertaTokenizer(vocab=unigrams),
        "gpt2": transformers.GPT2Tokenizer(vocab={"a": 0, "b": 1}, merges=[]),
    }
    for name, tokenizer in kinds.items():
        tokenizer.save_pretrained(folder / name)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_tokenizers(folder := tmp_path_factory.mktemp("tokenizers"))
    return folder


def rules_of(folder, **more):
    rules = HuggingFaceTokenizer.create_rules(
        TextSettings(tokenizer=f"hf:{folder}", **{"lowercase": False, "pair": True} | more)
    )
    return TokenizerRules.model_validate_json(rules.model_dump_json())


def encode(rules, firsts, seconds, longest=None):
    chosen = TextSettings(tokenizer="hf:any", clean="none", pair=True, max_length=longest)
    tokenizer = HuggingFaceTokenizer(chosen, rules)
    rows = tokenizer([string_array(firsts), string_array(seconds)])
    pieces = rows.dictionary.take(rows.ids.values).to_pylist()
    ids = np.array([tokenizer.backend.token_to_id(x) for x in pieces], np.int32)
    return rows.ids.with_values(ids), rows.truncated.tolist()


@pytest.mark.parametrize("name", ["bert", "roberta"])
def test_pairs_match_transformers(folder, name):
    rules = rules_of(folder / name)
    theirs = transformers.AutoTokenizer.from_pretrained(folder / name, split_special_tokens=True)

    @settings(max_examples=60, derandomize=True, deadline=None)
    @given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=4), st.integers(6, 30))
    def check(pairs, longest):
        firsts, seconds = ([" ".join(x) for x in side] for side in zip(*pairs, strict=True))
        tokens, truncated = encode(rules, firsts, seconds, longest)
        expected = theirs(firsts, seconds, truncation=True, max_length=longest)
        assert tokens.to_arrow().to_pylist() == expected.input_ids
        assert truncated == [len(x) > longest for x in theirs(firsts, seconds).input_ids]
        padded = theirs.pad(expected, return_tensors="np")
        segments = padded.get("token_type_ids", 0 * padded.input_ids)
        assert rules.pair.segment_ids(tokens).tolist() == segments.tolist()

    check()


def test_a_separator_that_a_unigram_model_finds_in_the_text_does_not_end_it(folder):
    rules = rules_of(folder / "unigram")
    (found,), (plain,) = (
        encode(rules, [text], ["q" * 20], 14)[0].to_arrow().to_pylist()
        for text in ("a</s>aaaaaaaa", "aZaaaaaaaa")
    )
    assert found == plain


def test_what_cannot_hold_a_pair_is_refused(folder):
    with pytest.raises(UsageError, match="does not mark the two texts"):
        rules_of(folder / "gpt2")
    with pytest.raises(UsageError, match="--max-length must be"):
        rules_of(folder / "roberta", max_length=5)
    assert "pair_template" not in rules_of(folder / "bert", pair=False).model_dump_json()


def test_a_stream_gives_segment_ids(tmp_path):
    dataset = build_pairs(tmp_path, max_length=16)
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "encoder")
    with (tmp_path / "train.csv").open() as lines:
        rows = list(csv.DictReader(lines))
    stream = ShardStream(dataset.root, batch_size=20)
    for batch in stream:
        texts = ([rows[at][column] for at in batch.rows] for column in "ab")
        expected = theirs(*texts, truncation=True, max_length=16, padding=True)
        assert batch.padded()[0].tolist() == expected.input_ids
        segments = stream.dataset.rules().pair.segment_ids(batch.tokens)
        assert segments.tolist() == expected.token_type_ids
