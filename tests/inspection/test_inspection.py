"""`inspect`, `show`, `diff` and `predict --explain`."""

import json
import math
import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import reference
from helpers import TOPICS, build_directly, flip_bit, json_lines, topic_rows, write_csv

from gramshard.cli.reports.summaries import describe_build
from gramshard.inspection.tables import describe_validation
from gramshard.schemas.model_manifest import TrainingSummary
from gramshard.trainer import load_model, train

CLEAN = [(f"{text} {n % 20} {n // 20}", x) for n, (text, x) in enumerate(topic_rows(400))]
TRAIN = [row for n, row in enumerate(CLEAN) if n % 4]
TEST = CLEAN[::4]
MORE_TECH = [(f"{text} {n}", x) for text, x in TRAIN if x == "tech" for n in range(10)]
PLANTED = {
    "overlap": ({"test": TEST + TRAIN[:3]}, 3, "3 of the 103 test rows are also in train."),
    "duplicates": ({"train": TRAIN + TRAIN[:2] * 2}, 4, "4 of the 304 train rows are duplicates"),
    "near overlap": (
        {"test": TEST + [(text.upper(), x) for text, x in TRAIN[:3]]},
        3,
        "3 of the 103 test rows have a near-duplicate in train.",
    ),
    "near-duplicates": (
        {"train": TRAIN + [(text.upper(), x) for text, x in TRAIN[:2]]},
        2,
        "2 of the 302 train rows are near-duplicates",
    ),
    "missing label": ({"test": [x for x in TEST if x[1] != "tech"]}, 1, "missing from test: tech."),
    "imbalance": (
        {"train": TRAIN + MORE_TECH, "near_duplicates": "off"},
        11,
        '"tech" has 11 times the training rows of "food"',
    ),
    "unknown tokens": (
        {"test": [(f"{t} ja nein doch", x) for t, x in TEST]},
        300,
        "jump from 0.0%",
    ),
    "truncation": (
        {
            "max_length": 35,
            "train": [*TRAIN, ("a " * 99, "food")],
            "test": TEST[:1] + TEST[40:41] + TEST[-1:],
        },
        None,
        "truncated to 35 tokens",
    ),
}


def build(folder, train=TRAIN, test=TEST, **chosen):
    folder.mkdir(exist_ok=True)
    files = write_csv(folder / "train.csv", train), write_csv(folder / "test.csv", test)
    return build_directly(folder / "out", files[0], test=files[1], valid_fraction=0, **chosen)


def report_of(cli, path):
    return json.loads(cli("inspect", path, "--json").out)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return build(
        tmp_path_factory.mktemp("clean"),
        buckets=[15],
        sizes={"shard_bytes": 20_000, "part_chars": 3_000},
    )


def test_a_clean_dataset_has_no_finding(cli, clean):
    assert report_of(cli, clean.root)["findings"] == []
    assert cli("inspect", clean.root).out.endswith("Findings: none\n")


def test_the_rare_words_that_any_new_text_has_are_no_jump(cli, tmp_path):
    train, test = (
        [(f"{t} q{at}x{n} q{at}y{n}", x) for n, (t, x) in enumerate(rows)]
        for at, rows in enumerate((TRAIN, TEST))
    )
    dataset = build(tmp_path, train, test, min_count=1)
    assert dataset.split("test").unknown_tokens == 200
    assert report_of(cli, dataset.root)["findings"] == []


@pytest.mark.parametrize("kind", PLANTED)
def test_each_planted_fault_is_named(cli, tmp_path, kind):
    changes, count, words = PLANTED[kind]
    dataset = build(tmp_path, **changes)
    findings = report_of(cli, dataset.root)["findings"]
    assert {finding["kind"] for finding in findings} == {kind}
    assert (count or dataset.split("train").truncated) in [x["count"] for x in findings]
    assert words in cli("inspect", dataset.root).out


def test_findings_are_ranked_and_one_duplicate_is_no_banner(cli, tmp_path):
    dataset = build(
        tmp_path, TRAIN + MORE_TECH + TRAIN[:1], test=TEST + TRAIN[1:4], near_duplicates="off"
    )
    findings = report_of(cli, dataset.root)["findings"]
    assert [x["kind"] for x in findings] == ["overlap", "imbalance", "duplicates"]
    assert findings[0]["share"] == 3 / 103
    major, minor = cli("inspect", dataset.root).out.split("Minor findings")
    assert "Class imbalance" in major and "duplicates of earlier" in minor
    assert list(describe_build(dataset.root))[-1].endswith(": overlap, imbalance")


def test_one_text_under_two_labels_is_quoted_with_both_rows(cli, tmp_path):
    dataset = build(tmp_path, [*TRAIN, (TRAIN[0][0], "tech")], dedupe=True)
    (finding,) = report_of(cli, dataset.root)["findings"]
    file = tmp_path / "train.csv"
    assert finding["examples"] == [
        f"{file}, row 2 (food) and {file}, row 302 (tech): {TRAIN[0][0][:80]}"
    ]


def test_statistics_match_a_plain_count(cli, clean):
    report = report_of(cli, clean.root)
    lengths, found = (
        np.array([len(reference.tokens(t)) for t, _ in TRAIN]),
        report["lengths"]["train"],
    )
    assert found["percentiles"] == {
        at: np.percentile(lengths, int(at), method="inverted_cdf") for at in found["percentiles"]
    }
    bounds, rows = zip(*found["histogram"], strict=True)
    assert (
        np.cumsum(rows).tolist() == [(lengths <= bound).sum() for bound in bounds]
        and sum(rows) == 300
    )
    to_the_bound = 1 - lengths[lengths <= 15].mean() / 15  # a short batch may have no longest row
    assert to_the_bound - 0.01 < found["bucket_padding"][0] <= to_the_bound
    for label, words in TOPICS.items():
        documents = Counter(x for t, y in TRAIN if y == label for x in set(reference.ngrams(t)))
        commonest = report["ngrams"][label]["commonest"]
        assert [x["rows"] for x in commonest] == [n for _, n in documents.most_common(10)]
        assert commonest[0]["rows"] == documents[commonest[0]["text"]]
        assert {x["text"] for x in report["ngrams"][label]["telling"][:6]} == set(words)


def test_inspect_reads_two_small_files_and_loads_no_heavy_library(clean, tmp_path):
    copy = shutil.copytree(clean.root, tmp_path / "copy", ignore=shutil.ignore_patterns("*.arrow"))
    command = [sys.executable, "-X", "importtime", "-m", "gramshard.cli", "inspect", copy]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pydantic" in imported and "Most distinctive" in done.stdout
    assert not imported & {"torch", "apache_beam", "spacy", "matplotlib", "pyarrow"}


@pytest.mark.parametrize("shards", ["arrow", "webdataset"])
def test_inspect_takes_one_shard_with_or_without_its_dataset(cli, tmp_path, shards):
    dataset = build(tmp_path, format=shards)
    path = dataset.root / dataset.split("test").shards[0].path
    assert report_of(cli, path)["label_counts"] == Counter(label for _, label in TEST)
    alone = shutil.copy(path, tmp_path / "alone")
    assert report_of(cli, alone)["tokens"] == dataset.split("test").tokens
    alone.write_bytes(alone.read_bytes()[:3_000])
    flip_bit(path, 2_000)
    assert all("is damaged" in cli("inspect", x).err for x in (path, alone))
    assert "is not a gramshard" in cli("inspect", tmp_path / "test.csv").err


def test_inspect_takes_a_model(cli, model):
    assert "a fasttext model" in cli("inspect", model).out
    assert report_of(cli, model)["labels"] == list(TOPICS)


def test_show_filters(cli, clean, monkeypatch):
    def numbers(*words):
        return [row["row"] for row in json_lines(cli("show", clean.root, "--json", *words).out)]

    monkeypatch.setattr("gramshard.inspection.row_order.BYTES_IN_MEMORY", 3_000)
    rows = json_lines(cli("show", clean.root, "--all", "--json").out)
    wanted = [x["row"] for x in rows if x["label"] == "sport" and {"goal", "the"} <= {*x["tokens"]}]
    assert numbers("--label=SPORT", "--token=Goal", "--token=the", "--all") == wanted != []
    assert numbers("--label=sport", "--token=goal", "--token=the", "--limit=2") == wanted[:2]
    assert numbers("--bucket=0", "--all") == [x["row"] for x in rows if len(x["tokens"]) <= 15]
    shards = clean.split("train").shards
    by_shard = [numbers("--shard", shard.path, "--all") for shard in shards]
    assert list(map(len, by_shard)) == [shard.rows for shard in shards] and len(shards) > 2
    assert numbers("--shard=1", "--all") == by_shard[1]

    sample = numbers("--sample=20")
    assert (
        sample
        == sorted(set(sample))
        == numbers("--sample=20")
        != numbers("--sample=20", "--seed=1")
    )
    assert len(sample) == 20 and sample[-1] > 200
    assert cli("show", clean.root, "--row=5").out.endswith("train.csv:7\n")
    for flag in ("--label=art", "--token=nonesuch", "--bucket=9", "--shard=x"):
        assert cli("show", clean.root, flag).status == 1


def test_diff(cli, tmp_path):
    a = build(tmp_path / "a")
    b = build(tmp_path / "b", [*TRAIN, ("easel " * 90, "art")], min_count=3)
    changes = json.loads(cli("diff", a.root, b.root, "--json").out)
    assert changes["settings"] == {"min_count": [2, 3]}
    assert (changes["rows"], changes["labels"]) == (
        {"train": [300, 301]},
        {"train: art": [None, 1]},
    )
    assert changes["tokens_added"] == {"count": 1, "commonest": ["easel"]}
    assert changes["lengths"]["train, 100%"][1] == 90
    assert "only in B: 1, such as easel" in cli("diff", a.root, b.root).out
    assert cli("diff", a.root, a.root).out == "The two hold the same rows and ids.\n"


@pytest.mark.parametrize(
    "chosen", [{}, {"model": "bag"}, {"model": "bilstm", "dim": 8, "width": 8, "lr": 0.03}], ids=str
)
def test_explain(cli, clean, tmp_path, chosen):
    train(clean.root, tmp_path, epochs=6, batch_size=32, **chosen)
    text = "the soup was very salt today, goal"
    answer = json.loads(cli("predict", tmp_path, text, "--explain", "--json", "--top-k=2").out)
    why, (first, second) = answer["explanation"], answer["top"]
    assert (first["label"], why["against"]) == ("food", second["label"])
    assert why["log_odds"] == pytest.approx(
        math.log(first["probability"] / second["probability"]), abs=1e-3
    )
    assert why["ngrams"][0]["ngram"] in ("soup", "salt")
    assert why["exact"] == (chosen.get("model") != "bilstm")
    if why["exact"]:
        assert why["bias"] + sum(x["weight"] for x in why["ngrams"]) == pytest.approx(
            why["log_odds"], abs=1e-4
        )
    else:
        top = load_model(tmp_path).predict([text.replace(why["ngrams"][0]["ngram"], "")], 3)[0].top
        left = {choice.label: choice.probability for choice in top}
        expected = why["log_odds"] - math.log(left["food"] / left[why["against"]])
        assert why["ngrams"][0]["weight"] == pytest.approx(expected, abs=1e-3)
    assert len(cli("predict", tmp_path, text, "", "--explain").out.splitlines()) > 5


def test_escapes_and_markup_in_rows_stay_text_in_a_terminal(cli, tmp_path):
    label, text = "\x1b[31m[bold]x[/]", "\x1b]0;title\x07 [red]alert[/red] \x1b[2J"
    rows = [(text, label)] * 3 + [(text, "y"), ("b b", "y")]
    a = build(tmp_path / "a", rows, rows, clean="none", tokenizer="basic-english")
    train(a.root, tmp_path / "model", epochs=1)
    for words in (
        ["inspect", a.root],
        ["inspect", a.root / a.split("train").shards[0].path],
        ["inspect", tmp_path / "model"],
        ["show", a.root],
        ["diff", a.root, build(tmp_path / "b").root],
        ["predict", tmp_path / "model", text, "--explain"],
    ):
        printed = cli(*words).out
        assert "\x1b" not in printed and "\x07" not in printed and "\\x1b[31m[bold]x[/]" in printed


def test_the_validation_figure_of_several_labels_is_not_called_accuracy():
    run = {"steps": 9, "epochs": 3, "resumed_from_step": 0, "loss": 0.1, "seconds": 1}
    one = TrainingSummary(**run, best_epoch=2, valid_accuracy=0.9, device="cpu", nproc=1)
    several = one.model_copy(update={"threshold": 0.35})
    assert [next(describe_validation(x)) for x in (one, several)] == [
        "kept epoch 2 of 3, with 90.00% validation accuracy",
        "kept epoch 2 of 3, with 90.00% validation precision at 1",
    ]
