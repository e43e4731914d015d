from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from helpers import build_directly, write_csv
from hypothesis import given
from hypothesis import strategies as st

from gramshard.text import chunk_cache
from gramshard.text.chunk_cache import CachingEncoder
from gramshard.text.encoding import Encoder
from gramshard.text.tokenizers.base import load_tokenizer

PIECES = ["a", "Fine", "film", "don't", "zq", "東京", "é", "<br>", "&amp;", *".!(”ÿ \t\n\x1c\xa0\0"]
TEXTS = st.lists(st.lists(st.sampled_from(PIECES + [" "] * 8), max_size=9).map("".join), max_size=5)
SETTINGS = [{}, {"ngrams": 3, "clean": "none"}, {"ngrams": 1}, {"max_length": 3}]


@pytest.fixture(scope="module", params=SETTINGS, ids=str)
def parts(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    rows = [("A fine film. Don't! (é) a film", "x"), ("Fine. A film & a film!”", "y")] * 20
    file = write_csv(folder / "rows.csv", [(f"{x} {n}", y) for n, (x, y) in enumerate(rows)])
    dataset = build_directly(folder / "dataset", file, **request.param)
    tokenizer = load_tokenizer(dataset.manifest.settings, dataset.rules())
    return tokenizer, Encoder(dataset.vocabulary())


def listed(encoded):
    return [ids.to_arrow().to_pylist() for ids in encoded]


@given(st.lists(TEXTS, max_size=3))
def test_cached_chunks_get_the_ids_that_a_build_gives(parts, batches):
    tokenizer, encoder = parts
    encode = CachingEncoder(tokenizer, encoder)
    for texts in batches * 2:
        fields = [pa.array(texts, pa.string())]
        assert listed(encode(fields)) == listed(encoder.encode(tokenizer(fields)))


def test_threads_get_the_right_ids_while_the_cache_is_dropped(parts, monkeypatch):
    monkeypatch.setattr(chunk_cache, "_CACHE_BYTES", 1_000)
    tokenizer, encoder = parts
    encode = CachingEncoder(tokenizer, encoder)
    batches = [[pa.array([f"A film{n % 37}. Fine {n % 5}"])] for n in range(200)]
    with ThreadPoolExecutor(4) as pool:
        found = list(map(listed, pool.map(encode, batches)))
    assert found == [listed(encoder.encode(tokenizer(fields))) for fields in batches]
    assert len(encode._entries) < 30
