"""`basic-english`, word pieces, and scripts without spaces."""

import os

import pyarrow as pa
import pytest
import reference
from helpers import TINY_BERT, build_directly, stored_rows, topic_rows, write_csv
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from gramshard.inspection.rows import decode_rows
from gramshard.inspection.verification import find_faults
from gramshard.pipelines import build
from gramshard.runtime.errors import GramshardError
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.settings import TextSettings
from gramshard.schemas.tokenizer_rules import TokenizerRules
from gramshard.text.cleaning import clean
from gramshard.text.tokenizers.base import load_tokenizer
from gramshard.text.tokenizers.hugging_face import fetching
from gramshard.trainer import evaluate, load_model, train

PIECES = st.sampled_from([*"'.,()!?\";: \t\n", "It", "é", "<br />", "<BR />", "\xa0", "a-b"])


@given(st.lists(st.lists(PIECES, max_size=12).map("".join), max_size=4))
def test_basic_english_matches_its_plain_version(texts):
    settings = TextSettings(tokenizer="basic-english", clean="none")
    rows = load_tokenizer(settings, TokenizerRules())([pa.array(texts, pa.string())])
    words = rows.dictionary.to_pylist()
    found = [[words[at] for at in row] for row in rows.ids.to_arrow().to_pylist()]
    assert found == list(map(reference.basic_english, texts))


def test_letters_cleaning_keeps_a_few_marks():
    cleaned = clean([pa.array(['Café, "5-0": (ok)! #1<br>it\'s.'])], "letters")
    assert cleaned.to_pylist() == ['Café  "5-0": (ok)   1 it\'s.']


def test_beam_writes_the_ids_that_transformers_gives(tmp_path):
    rows = [*topic_rows(300), ("Unbelievably ☃ <br> [SEP] naïve", "food")]
    file = write_csv(tmp_path / "a.csv", rows)
    build(file, tmp_path / "d", tokenizer=f"hf:{TINY_BERT}", max_length=20, valid_fraction=0)
    dataset, theirs = Dataset(tmp_path / "d"), AutoTokenizer.from_pretrained(TINY_BERT)
    texts = [text for text, _ in rows]
    expected = theirs(texts, truncation=True, max_length=20)["input_ids"]

    assert [row["tokens"] for row in stored_rows(dataset)] == expected
    assert next(decode_rows(dataset, "train", 300))["tokens"] == theirs.tokenize(texts[300])
    assert dataset.split("train").truncated == sum(len(x) > 20 for x in theirs(texts)["input_ids"])
    assert dataset.split("train").unknown_tokens == 1
    assert find_faults(dataset) == []
    train(dataset.root, tmp_path / "model")  # the default model takes them too
    assert evaluate(tmp_path / "model", file).accuracy > 0.8


def test_a_tokenizer_that_cannot_be_had_gets_one_line(cli, corpus, tmp_path):
    done = cli("build", corpus / "test.csv", "-o", tmp_path / "d", f"--tokenizer=hf:{tmp_path}")
    assert done.status == 1 and len(done.err.splitlines()) == 1


def test_chinese_after_a_thousand_english_rows_still_gets_its_tokenizer(tmp_path):
    rows = topic_rows(1_100, longest=2) + [("这个汤很好喝" * 3, "food")] * 300
    dataset = build_directly(tmp_path / "d", write_csv(tmp_path / "a.csv", rows), valid_fraction=0)
    assert dataset.manifest.settings.tokenizer == "characters"
    assert next(decode_rows(dataset, "train", 1_100))["tokens"][:2] == ["这", "个"]
    train(dataset.root, tmp_path / "model")
    assert load_model(tmp_path / "model").predict(["好汤"])[0].label == "food"


def test_basic_english_refuses_chinese(tmp_path):
    file = write_csv(tmp_path / "a.csv", [("很好", "x"), ("不好", "y")])
    with pytest.raises(GramshardError, match="--tokenizer characters"):
        build_directly(tmp_path / "d", file, tokenizer="basic-english")


def test_no_outside_service_is_asked_to_convert_weights():
    with fetching("any") as transformers:
        assert transformers.utils.import_utils.is_env_variable_true(
            "DISABLE_SAFETENSORS_CONVERSION"
        )
    assert "DISABLE_SAFETENSORS_CONVERSION" not in os.environ
