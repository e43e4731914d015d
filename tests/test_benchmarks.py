import runpy
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

resize = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/corpora.py"))["resize"]

TEXTS = st.text("ab 好坏\u3002", min_size=1).map(str.strip).filter(bool)
LABELS = st.lists(st.sampled_from("xyz"), unique=True)


@given(st.dictionaries(TEXTS, LABELS, min_size=1, max_size=8), st.integers(1, 40))
def test_a_resized_corpus_has_distinct_rows_and_real_label_sets(corpus, count):
    rows = resize(list(corpus.items()), count)
    assert rows == resize(list(corpus.items()), count)
    assert len(dict(rows)) == count
    assert sum(text in corpus for text, _ in rows) == min(count, len(corpus))
    assert all(labels in corpus.values() for _, labels in rows)


@pytest.mark.parametrize(("first", "space"), [(0x3B1, " "), (0x4E00, "")])
def test_growing_makes_new_words_from_the_rows_of_the_same_label(first, space):
    letters = {
        "x": [chr(first + n) for n in range(10)],
        "y": [chr(first + 10 + n) for n in range(10)],
    }
    rows = [(space.join(x[n:] + x[:n]), [label]) for label, x in letters.items() for n in range(10)]

    def pairs(corpus):
        return {text[at : at + 2] for text, _ in corpus for at in range(len(text))}

    grown = resize(rows * 5, 1_000)
    assert all(set(text) <= {*letters[label], " "} for text, (label,) in grown)
    assert len([pair for pair in pairs(grown) - pairs(rows) if " " not in pair]) > 5
