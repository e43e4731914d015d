"""The compiled building blocks, held to dictionaries and lists."""

import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gramshard.runtime.ragged import Ragged
from gramshard.runtime.threads import map_ahead
from gramshard.text.kernels import string_table
from gramshard.text.kernels.id_rows import drop_absent, expand
from gramshard.text.kernels.key_table import ABSENT, KeyTable
from gramshard.text.kernels.spans import Spans, byte_set
from gramshard.text.kernels.string_table import StringTable, distinct_strings, stable_hashes
from gramshard.text.ngram_counts import count_ngrams
from gramshard.text.scripts import LONE_CHARACTERS, chunks_of, may_hold_unspaced

KEYS = st.lists(st.integers(-3, 3) | st.integers(-(2**63), 2**63 - 1), max_size=30)
STRINGS = st.lists(st.text("ab\0é", max_size=20) | st.text(max_size=5), max_size=30)


def spans_of(strings):
    return Spans.of(pa.array(["before", *strings], pa.string())[1:])


def ragged(rows):
    return Ragged.from_arrow(pa.array(rows, pa.list_(pa.int32())))


@given(KEYS, KEYS)
def test_keys_are_numbered_as_a_dictionary_would(added, sought):
    table, numbers = KeyTable(), {}
    expected = [numbers.setdefault(key, len(numbers)) for key in added]
    assert table.add(np.array(added, np.int64)).tolist() == expected
    assert table.find(np.array(sought, np.int64)).tolist() == [
        numbers.get(x, ABSENT) for x in sought
    ]


def test_a_table_keeps_its_numbers_as_it_grows():
    table, keys = KeyTable(), np.arange(50_000) << 32
    assert (table.add(np.repeat(keys, 2)) == np.repeat(np.arange(50_000), 2)).all()
    assert (table.find(keys[::-1]) == np.arange(50_000)[::-1]).all()


@pytest.mark.parametrize("hash_mask", [2**62 - 1, 1], ids=["usual", "colliding"])
@given(STRINGS, STRINGS, STRINGS)
def test_strings_keep_a_number_each_even_if_their_hashes_collide(hash_mask, first, second, sought):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(string_table, "_HASH_MASK", hash_mask)
        table = StringTable()
        numbers = [*table.add(spans_of(first)), *table.add(spans_of(second))]
        found = table.find(spans_of(sought)).tolist()
    stored = table.spans().to_arrow().to_pylist()
    assert sorted(stored) == sorted({*first, *second})
    assert [stored[at] for at in numbers] == first + second
    assert found == [stored.index(x) if x in stored else ABSENT for x in sought]


def test_strings_with_wide_offsets_are_read_rightly():
    assert Spans.of(pa.array(["a", "bc"], pa.large_string())).to_arrow().to_pylist() == ["a", "bc"]


def test_a_string_at_the_very_end_of_its_buffer_equals_one_within_it():
    for size in range(1, 20):
        distinct, numbers = distinct_strings(spans_of(["x" * size, "padding" * 2, "x" * size]))
        assert (numbers.tolist(), len(distinct.starts)) == ([0, 1, 0], 2)


@given(st.lists(st.text(" \t\nab\xa0İΣ", max_size=12), max_size=6))
def test_spans_split_filter_and_lower_as_python_does(texts):
    runs, offsets = spans_of(texts).runs(byte_set(r"\S"))
    rows = pa.ListArray.from_arrays(offsets, runs.to_arrow().cast(pa.binary()))
    assert rows.to_pylist() == [text.encode().split() for text in texts]
    assert spans_of(texts).lower().to_arrow().to_pylist() == [text.lower() for text in texts]
    assert spans_of(texts).packed(byte_set("a"))[0].tobytes() == b"a" * "".join(texts).count("a")


@given(
    st.lists(st.lists(st.integers(0, 9), max_size=7), min_size=3),
    st.lists(st.lists(st.integers(-1, 2))),
)
def test_rows_lose_absent_values_and_expand(lists, rows):
    kept = drop_absent(ragged(rows), 0)
    expected = [[x for at in row if at >= 0 for x in lists[at]] for row in rows]
    assert expand(ragged(lists), kept).to_arrow().to_pylist() == expected


def test_loops_run_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "loop.py").write_text(
        "from gramshard.runtime.jit import compiled\n"
        "@compiled\ndef twice(number: int) -> int:\n    return 2 * number\n"
        "print(twice(21))\n"
    )
    (blocked := tmp_path / "__pycache__").touch()  # a file, in which not even root makes a folder
    places = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    command = [sys.executable, tmp_path / "loop.py"]
    assert subprocess.check_output(command, env=os.environ | places, text=True) == "42\n"


def test_mapping_on_threads_keeps_the_order_and_gives_all_results_before_an_error():
    def items():
        yield from range(20)
        raise OSError("cut off")

    found = []
    with pytest.raises(OSError, match="cut off"):
        found.extend(map_ahead(lambda number: -number, items(), threads=3, depth=5))
    assert found == [-number for number in range(20)]


LOOP = """
import numpy as np
from gramshard.runtime.ragged import Ragged
from gramshard.text.kernels.id_rows import translate
print(translate(Ragged(np.int32([{}]), np.arange(2)), np.int32([5, 6])).values[0])
"""


def run_loop(cache, position, **environment):
    environment |= {"NUMBA_CACHE_DIR": str(cache)}
    command = [sys.executable, "-c", LOOP.format(position)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


@pytest.mark.parametrize(("suffix", "kept"), [("nbi", 0), ("nbc", 0), ("nbc", 300)])
def test_a_damaged_cache_is_compiled_anew_and_mended(tmp_path, suffix, kept):
    run_loop(tmp_path, 1)
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[:kept])
    assert [run_loop(tmp_path, 1).stdout for _ in range(2)] == ["6\n", "6\n"]
    assert file.stat().st_size > 300


def test_the_bounds_check_sees_into_our_loops(tmp_path):
    assert "IndexError" in run_loop(tmp_path, 2, NUMBA_BOUNDSCHECK="1").stderr


def test_stable_hashes_are_those_of_any_other_process():
    words = ["", "a", "seven77", "longer than a word", "caf\xe9 au lait"]
    code = (
        "import pyarrow as pa; from gramshard.text.kernels.string_table import *; "
        f"print(stable_hashes(Spans.of(pa.array({words!r}))).tolist())"
    )
    ours = stable_hashes(Spans.of(pa.array(words))).tolist()
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"{ours}\n"
    assert len(set(ours)) == len(words)


def test_every_lone_character_is_found_by_the_quick_check():
    every = pa.array([chr(x) for x in range(0x110000) if not 0xD800 <= x < 0xE000])
    lone = every.filter(pc.match_substring_regex(every, LONE_CHARACTERS))
    assert len(lone) > 90_000 and may_hold_unspaced(lone).all()
    texts = pa.array(["\u597d", "", "caf\xe9", "", "a\u597d", "b", "", "\u597d"])[1:-1]
    assert may_hold_unspaced(texts).tolist() == [False, False, False, True, False, False]


@given(
    st.lists(
        st.tuples(
            st.lists(st.sampled_from([-1, 0, 3, 3 << 32, 3 << 32 | 3, 9 << 32 | 1])),
            st.integers(0, 2),
            st.booleans(),
        )
    )
)
def test_ngram_counts_match_a_plain_count(rows):
    keys, labels, counted = ([row[at] for row in rows] for at in range(3))
    ids = Ragged.from_arrow(pa.array(keys, pa.list_(pa.int64())))
    found = count_ngrams(ids, np.array(labels, np.int32), np.array(counted, bool)).to_pylist()
    kept = [([x for x in own if x >= 0], label) for own, label, is_counted in rows if is_counted]
    counts = Counter((key, label) for own, label in kept for key in own)
    documents = Counter((key, label) for own, label in kept for key in set(own))
    expected = [(*entry, counts[entry], documents[entry]) for entry in sorted(counts)]
    assert sorted(tuple(entry.values()) for entry in found) == expected


@given(st.lists(st.text(" \t\x0b\x1c\xa0a.\xe9\u02ea\u597d\u3002\U00020000\U0001f600\U0010ffff")))
def test_chunks_match_those_of_a_text_with_spaces_around_its_lone_characters(texts):
    texts = pa.array(["\u597d", *texts], pa.string())[1:]
    spaced = pc.replace_substring_regex(texts, LONE_CHARACTERS, r" \0 ").to_pylist()
    chunks, offsets = chunks_of(texts, LONE_CHARACTERS)
    found = pa.ListArray.from_arrays(offsets, chunks.to_arrow()).to_pylist()
    assert found == [[x.decode() for x in text.encode().split()] for text in spaced]
