"""Repeated texts: counted exactly, and dropped by `--dedupe`."""

import json

import pytest
import reference
from helpers import build_directly, json_lines, stored_rows, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st

from gramshard.inspection.verification import find_faults
from gramshard.runtime.errors import GramshardError
from gramshard.schemas.statistics import load_statistics

ROW = st.tuples(
    st.sampled_from(["a a", "a  a", "A a", "b", "b c", "c", "d", "e"]), st.sampled_from("xy")
)
SPLITS = st.fixed_dictionaries(
    {
        "train": st.lists(ROW, max_size=25).map(lambda rows: [("p p", "x"), ("q", "y"), *rows]),
        "valid": st.lists(ROW, min_size=1, max_size=4),
        "test": st.lists(ROW, min_size=1, max_size=6),
    }
)


def build(folder, splits, **chosen):
    files = {name: write_csv(folder / f"{name}.csv", rows) for name, rows in splits.items()}
    return build_directly(folder / "out", **files, text="text", label="label", **chosen)


@settings(max_examples=20)
@given(SPLITS, st.integers(10, 200), st.booleans())
def test_counts_and_drops_match_a_plain_count(tmp_path_factory, splits, part_chars, dedupe):
    folder = tmp_path_factory.mktemp("repeats")
    dataset = build(folder, splits, dedupe=dedupe, sizes={"part_chars": part_chars})
    found = load_statistics(dataset.root, dataset.manifest).duplicates
    counts = [{name: x.rows for name, x in kind.items()} for kind in (found.within, found.across)]
    assert (*counts, found.conflicts.rows) == reference.repeats(splits)
    for repeats in (*found.within.values(), *found.across.values(), found.conflicts):
        assert bool(repeats.examples) == bool(repeats.rows)
        for example in repeats.examples:
            first, second = (splits[x.split][x.record - 2] for x in example.places)
            assert first[0] == second[0] == example.text and len(set(example.places)) == 2

    held_out = {text for name in ("valid", "test") for text, _ in splits[name]}
    rejects = json_lines((dataset.root / dataset.manifest.rejects.path).read_text())
    for name, rows in splits.items():
        texts = [text for text, _ in rows]
        kept = [
            at + 2
            for at, text in enumerate(texts)
            if not dedupe or (texts.index(text) == at and (name != "train" or text not in held_out))
        ]
        dropped = [x["record"] for x in rejects if x["file"].endswith(f"{name}.csv")]
        assert [row["record"] for row in stored_rows(dataset, name)] == kept
        assert sorted(kept + dropped) == list(range(2, len(rows) + 2))
        assert (dataset.split(name).rows_read, dataset.split(name).rejected) == (
            len(rows),
            len(dropped),
        )
    assert find_faults(dataset) == []


def test_dropped_rows_add_nothing_to_the_vocabulary_and_keep_their_reasons(cli, tmp_path):
    train = [("twice", "x"), ("twice", "y"), ("leak leak", "x"), ("a a", "x"), ("b b", "y")]
    files = [write_csv(tmp_path / "a.csv", train), write_csv(tmp_path / "b.csv", train[2:3])]
    assert (
        cli("build", files[0], "--test", files[1], "-o", tmp_path / "out", "--dedupe").status == 0
    )
    report = json.loads(cli("inspect", tmp_path / "out", "--json").out)
    assert report["vocab"]["tokens"] == 2
    assert report["splits"]["train"]["rejected_by_reason"] == {"also in test": 1, "duplicate": 1}
    assert not {"overlap", "duplicates"} & {finding["kind"] for finding in report["findings"]}
    first = json_lines((tmp_path / "out" / report["rejects"]["path"]).read_text())[0]
    assert first == {
        "file": str(files[0]),
        "record": 3,
        "reason": "duplicate",
        "content": "twice",
        "labels": ["y"],
        "twin": {"file": str(files[0]), "record": 2},
    }


def test_no_test_text_survives_in_the_rows_moved_to_valid(tmp_path):
    rows = [(f"text number {n}", "xy"[n % 2]) for n in range(60)]
    dataset = build(tmp_path, {"train": rows, "test": rows[:40]}, dedupe=True, valid_fraction=0.5)
    kept = [row["record"] for name in ("train", "valid") for row in stored_rows(dataset, name)]
    assert sorted(kept) == list(range(42, 62))
    assert sum(split.rejected for split in dataset.manifest.splits.values()) == 40


def test_dedupe_that_leaves_nothing_says_so(tmp_path):
    rows = [("a a", "x"), ("b", "y")]
    with pytest.raises(GramshardError, match="leaves no row"):
        build(tmp_path, {"train": rows, "test": rows}, dedupe=True)
