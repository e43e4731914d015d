"""Labels as people write them: each form reads back as the sets that it was written from."""

import csv
import json
import random
from collections import Counter

import pytest
from helpers import build_directly, topic_rows, write_csv
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from label_writers import WITH_EMPTY_SETS, WITHOUT, as_csv, as_json_lines, choices, text_of

from gramshard.inspection.rows import decode_rows
from gramshard.readers.label_sets import find_separator
from gramshard.runtime.errors import GramshardError
from gramshard.schemas.dataset import Dataset
from gramshard.trainer import evaluate, train


def sets_in(dataset, split="train"):
    rows = decode_rows(dataset, split)
    return [sorted(row.get("labels", [row["label"]])) for row in rows]


@pytest.mark.parametrize("form", WITH_EMPTY_SETS | WITHOUT)
@settings(max_examples=6)
@given(
    names=st.lists(
        st.sampled_from(["pipes", "Éclair", "wall", "roof", "x9", "雨"]),
        min_size=2,
        max_size=5,
        unique=True,
    ),
    share=st.sampled_from([0.2, 0.5]),
    seed=st.integers(0, 99),
)
def test_random_label_sets_read_back(tmp_path_factory, form, names, share, seed):
    rng, folder = random.Random(seed), tmp_path_factory.mktemp("form")
    drawn = ([x for x in rng.sample(names, len(names)) if rng.random() < share] for _ in range(999))
    sets = [own for own in drawn if own or form in WITH_EMPTY_SETS][:150]
    assume(form in WITH_EMPTY_SETS or sum(len(own) > 1 for own in sets) > 5)  # or they are slips
    (WITH_EMPTY_SETS | WITHOUT)[form](folder / form, names, sets)
    dataset = build_directly(folder / "out", folder / form, tokenizer="basic-english")
    if "by place" in form:
        sets = [[str(names.index(label)) for label in own] for own in sets]
    assert sets_in(dataset) == list(map(sorted, sets))
    assert dataset.split("train").rows_without_labels == sets.count([])


@pytest.mark.parametrize(
    "values",
    [
        ["World", "Sci/Tech", "Sports"],
        ["Food, fresh", "Food, frozen", "Drinks, hot", "Food"],
        ["LOC:other", "NUM:other", "LOC:city", "NUM:date"],
        ["a/b", "a/c", "a", "d/b", "a/b/e"],
        ["very good", "good", "bad", "very bad", "not good"],
        ["Home & Kitchen", "Kitchen & Dining", "Toys & Games", "Books", "Arts, Crafts & Sewing"],
        ["card arrival", "lost card", "card payment fee", "top up by card", "pending payment"],
        ["0,0", "0,5", "1,0", "1,1", "1,5", "5,0", "5,5"],
        ["1", "1,5", "2", "2,5", "3", "3,5", "4", "4,5", "5"],
        ["1", "1.5", "2", "2.5", "3", "3.5", "4", "4.5", "5"],
        ["[POS]", "[NEG]", "[NO IDEA]"],
        ["<pos>", "<neg>"],
        ["en", "hi-en", "hi"],
        ["C++", "C#", "C", "F#"],
    ],
    ids=lambda values: values[1],
)
def test_labels_with_marks_in_them_stay_single(tmp_path, values):
    assert find_separator(values) is None
    file = write_csv(tmp_path / "a.csv", [(text_of(n), values[n % len(values)]) for n in range(60)])
    assert sorted(build_directly(tmp_path / "out", file).manifest.labels) == sorted(values)


@pytest.mark.parametrize("mark", ["::", " and ", "_", " - "])
def test_any_other_mark_between_labels_is_named(tmp_path, mark):
    sets = [list(own) for own in ("a", "b", "c", "d", "ab", "ac", "bd", "acd")] * 9
    as_csv(lambda _, own: mark.join(own))(file := tmp_path / "a.csv", None, sets)
    for chosen in ({}, {"labels": "several"}):
        with pytest.raises(GramshardError, match=f"--label-separator '?{mark}'?\\. "):
            build_directly(tmp_path / f"refused-{len(chosen)}", file, **chosen)
    assert sets_in(build_directly(tmp_path / "out", file, label_separator=mark)) == sets


def test_held_out_rows_that_join_what_training_lists_are_told_the_flag(tmp_path):
    sets = [["a"], ["b"], ["a", "b"]] * 9
    WITH_EMPTY_SETS["list.jsonl"](lists := tmp_path / "a.jsonl", None, sets)
    as_csv(lambda _, own: "|".join(own))(joined := tmp_path / "b.csv", None, sets)
    with pytest.raises(GramshardError, match=r"test split joins.*--label-separator '\|'"):
        build_directly(tmp_path / "refused", lists, test=joined)
    train(build_directly(tmp_path / "d", lists).root, tmp_path / "m", epochs=1)
    with pytest.raises(GramshardError, match=r"`label_separator=.\|.`"):
        evaluate(tmp_path / "m", joined)
    scores = evaluate(tmp_path / "m", joined, label_separator="|")
    assert scores.counts == evaluate(tmp_path / "m", lists).counts


def test_flags_may_be_a_string_of_bits(tmp_path):
    file = write_csv(tmp_path / "a.csv", [(text_of(0), "10010"), (text_of(1), "00000")] * 9)
    assert sets_in(build_directly(tmp_path / "out", file)) == [["0", "3"], []] * 9


def test_a_column_for_each_of_a_rows_labels(tmp_path):
    sets = [["a"], ["b"], ["a", "c"], ["c"], ["b"]] * 9
    rows = [(text_of(n), *[*own, ""][:2]) for n, own in enumerate(sets)]
    file = write_csv(tmp_path / "a.csv", rows, ("text", "tag 1", "tag 2"))
    with pytest.raises(GramshardError, match="--label 'tag 1' --label 'tag 2'"):
        build_directly(tmp_path / "refused", file)
    assert sets_in(build_directly(tmp_path / "out", file, label=["tag 1", "tag 2"])) == sets


def test_labels_that_every_row_has_are_refused(tmp_path):
    as_json_lines(lambda _, own: {"role": own})(tmp_path / "a.jsonl", None, [["ask", "reply"]] * 20)
    with pytest.raises(GramshardError, match="Every row has the same labels"):
        build_directly(tmp_path / "out", tmp_path / "a.jsonl")


def test_exactly_one_flag_to_a_row_is_one_label(tmp_path):
    WITH_EMPTY_SETS["by place.jsonl"](tmp_path / "a.jsonl", "abc", [["a"], ["c"]] * 20)
    (tmp_path / "names").write_text("first\nnever\nthird")
    dataset = build_directly(tmp_path / "out", tmp_path / "a.jsonl", label_names=tmp_path / "names")
    assert dataset.manifest.settings.labels == "one"
    assert dataset.split("train").label_counts == {"first": 20, "third": 20}


def test_lists_of_the_ids_0_and_1_are_no_flags(tmp_path):
    WITH_EMPTY_SETS["list.jsonl"](tmp_path / "a.jsonl", None, [[0], [1], [0, 1], [1]] * 9)
    counts = build_directly(tmp_path / "out", tmp_path / "a.jsonl").split("train").label_counts
    assert counts == {"0": 18, "1": 27}


def test_a_blank_or_odd_flag_rejects_its_row(tmp_path):
    rows = [(text_of(n), n % 2, n % 3 == 0) for n in range(200)]
    rows += [(text_of(0), "", 1), (text_of(1), -1, -1), (text_of(2), 0.5, 0)]
    file = write_csv(tmp_path / "a.csv", rows, ("text", "a", "b"))
    reasons = (
        build_directly(tmp_path / "out", file, valid_fraction=0).split("train").rejected_by_reason
    )
    assert reasons == {"no label": 2, "a label's flag is not 0 or 1": 1}


@pytest.mark.parametrize(
    ("late", "advice", "chosen"),
    [
        ("a|b", r"--label-separator '\|'", {"label_separator": "|"}),
        ("[]", "--labels several", {"labels": "several"}),
    ],
)
def test_a_form_that_only_later_rows_show_stops_the_build(tmp_path, late, advice, chosen):
    rows = [(text_of(n), "ab"[n % 2]) for n in range(1_100)] + [(text_of(0), late)] * 3
    file = write_csv(tmp_path / "a.csv", rows)
    with pytest.raises(GramshardError, match=advice):
        build_directly(tmp_path / "refused", file)
    dataset = build_directly(tmp_path / "out", file, valid_fraction=0, **chosen)
    assert (dataset.manifest.labels, dataset.split("train").rows) == (["a", "b"], 1_103)


@pytest.mark.parametrize(
    "make", ["{:.2f}".format, lambda x: f"{x:.2f}".replace(".", ","), "{:.1e}".format]
)
def test_a_score_is_refused_unless_it_is_said_to_be_a_class(tmp_path, make):
    file = write_csv(tmp_path / "a.csv", [(text_of(n), make(n % 40 / 37)) for n in range(400)])
    with pytest.raises(GramshardError, match="a score and not a class"):
        build_directly(tmp_path / "refused", file)
    assert len(build_directly(tmp_path / "out", file, labels="one").manifest.labels) > 30


@pytest.mark.parametrize(
    "cells",
    [
        [{"a": 0.2, "b": 0.9}],
        [[0.2, 0.8], [0.9, 0.1]],
        [[0, 3, 0], [2, 2, 1]],
        [list("aab"), list("bbb")],
    ],
)
def test_scores_and_votes_in_a_list_are_refused(tmp_path, cells):
    WITH_EMPTY_SETS["list.jsonl"](tmp_path / "a.jsonl", None, cells * 9)
    with pytest.raises(GramshardError, match="scores or votes"):
        build_directly(tmp_path / "out", tmp_path / "a.jsonl")


def test_a_test_split_of_placeholders_is_unlabelled(cli, corpus, model, tmp_path):
    test = write_csv(tmp_path / "test.csv", [(text, -1) for text, _ in topic_rows(30)])
    with pytest.raises(GramshardError, match="test split is unlabelled"):
        build_directly(tmp_path / "refused", corpus / "train.csv", test=test)
    assert "is unlabelled" in cli("eval", model, test).err
    signed = write_csv(tmp_path / "a.csv", [(text_of(n), n % 2 * 2 - 1) for n in range(30)])
    assert build_directly(tmp_path / "out", signed, test=test).split("test").rows == 30


def test_only_accepted_rows_count(tmp_path):
    def write(labels):
        answers = ["accept", "reject", "ignore"]
        rows = [
            {"text": text_of(n), "label": labels[n % 2], "answer": answers[n % 3]}
            for n in range(60)
        ]
        (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return tmp_path / "a.jsonl"

    dataset = build_directly(tmp_path / "d", write("ab"))
    assert dataset.split("train").rejected_by_reason == {"not accepted by its annotator": 40}
    train(dataset.root, tmp_path / "m", epochs=1)
    result = evaluate(tmp_path / "m", tmp_path / "a.jsonl")
    assert (result.rows, result.rejected) == (20, 40)
    with pytest.raises(GramshardError, match="pass --label answer"):
        build_directly(tmp_path / "refused", write("aa"))
    binary = build_directly(tmp_path / "binary", tmp_path / "a.jsonl", label="answer")
    assert binary.split("train").label_counts == {"accept": 20, "reject": 20}


def test_tasks_that_are_not_annotated_or_are_disputed_are_rejected(tmp_path):
    tasks = [{"data": {"text": text_of(n)}} | choices(None, ["ab"[n % 2]]) for n in range(30)]
    tasks[0]["annotations"] = []
    tasks[1]["annotations"] = [choices(None, [x])["annotations"][0] for x in "ab"]
    (tmp_path / "a.json").write_text(json.dumps(tasks))
    split = build_directly(tmp_path / "out", tmp_path / "a.json").split("train")
    assert split.rejected_by_reason == {"no label": 1, "annotations differ": 1}
    assert split.label_counts == {"a": 14, "b": 14}


def test_a_repeated_label_flag_takes_columns_and_ranges(cli, tmp_path):
    rows = [(text_of(n), "ns"[n % 2], *(int(n % k == 0) for k in range(2, 7))) for n in range(60)]
    file = write_csv(tmp_path / "a.csv", rows, ("text", "region", *"abcde"))
    assert (
        "each 0/1 column is a label, --label 3-7." in cli("build", file, "-o", tmp_path / "no").err
    )
    assert cli("build", file, "-o", tmp_path / "d", "--label=e", "--label=3-4").status == 0
    assert Dataset(tmp_path / "d").split("train").label_counts == {"e": 10, "a": 30, "b": 20}
    assert (
        "columns that all hold 0 and 1"
        in cli("build", file, "-o", tmp_path / "no", "--label=2-3").err
    )

    train(tmp_path / "d", tmp_path / "m", epochs=1)
    with (tmp_path / "reversed.csv").open("w") as sink:
        csv.writer(sink).writerows(row[::-1] for row in csv.reader(file.read_text().splitlines()))
    supports = {x: y.support for x, y in evaluate(tmp_path / "m", sink.name).classes.items()}
    assert supports == Counter(e=10, a=30, b=20)
