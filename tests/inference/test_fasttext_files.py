"""The files that fastText writes give its probabilities, wherever a model only predicts."""

import copy
import csv
import json
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from fasttext_files import LOSSES, TWINS, WORDS, FastTextModel, fnv
from helpers import json_lines, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st

from gramshard.inference.classifier import FastTextClassifier
from gramshard.trainer import load_model

TEXTS = ["a fine film", "dull, dull naïve 日本語 🙂", "", "unheard of"]
PIECES = [*WORDS, *TWINS.values(), "__label__0", "__label__new", "__label_", "__label_x", "<", ">"]
texts = st.lists(
    st.sampled_from(PIECES) | st.sampled_from(" \t\n\v\f\r\0\x1c\x85\xa0") | st.text(max_size=9)
).flatmap(lambda pieces: st.sampled_from([" ".join(pieces), "".join(pieces)]))


@st.composite
def models(draw):
    dsub = draw(st.sampled_from([0, 0, 1, 2, 3]))
    prefix = draw(st.sampled_from(["__label__", "#"]))
    return FastTextModel(
        loss=draw(st.sampled_from(list(LOSSES))),
        dim=draw(st.sampled_from([1, 3, 7, 16])),
        labels=tuple(f"{prefix}{n}" for n in range(draw(st.sampled_from([1, 2, 3, 6, 20])))),
        words=WORDS[draw(st.sampled_from([0, 0, 1, len(WORDS)])) :],
        word_ngrams=draw(st.integers(1, 4)),
        bucket=draw(st.sampled_from([1, 32, 97])),
        minn=draw(st.integers(0, 3)),
        maxn=draw(st.sampled_from([0, 1, 2, 5])),
        dsub=dsub,
        qnorm=draw(st.booleans()),
        qout=draw(st.booleans()),
        kept=draw(st.sampled_from([-1, 0, 40])) if dsub else -1,
        version=draw(st.sampled_from([12, 12, 11])),
        seed=draw(st.integers(0, 99)),
    )


def probabilities(classifier, *fields):
    arrays = [x if isinstance(x, pa.Array) else pa.array(x, pa.string()) for x in fields]
    return np.concatenate(list(classifier.field_probabilities(arrays)))


def assert_agrees(model, folder, rows):
    found = probabilities(load_model(model.save(folder / "model.bin")), rows)
    assert found.dtype == np.float32
    # Rounding may put a logit on either side of a step of fastText's sigmoid.
    low, high = (np.array([model.probabilities(x, shift) for x in rows]) for shift in (-1e-4, 1e-4))
    assert np.minimum(abs(found - low), abs(found - high)).max() < 2e-5


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fasttext")


@pytest.fixture(scope="module")
def binary(folder):
    return FastTextModel().save(folder / "binary.bin")


@settings(max_examples=300)
@given(models(), st.lists(texts, min_size=1, max_size=4))
def test_every_kind_of_model_agrees_with_the_reference(folder, model, rows):
    assert_agrees(model, folder, rows)


@pytest.mark.parametrize("pruning", [{}, {"dsub": 2, "kept": 40}])
def test_texts_and_words_that_fill_the_scratch_space_agree(tmp_path, pruning):
    model = FastTextModel(minn=1, maxn=6, words=(*WORDS, "long" * 500), **pruning)
    for text in ("a " * 3_000 + "a", "é" * 3_000, "long" * 500, "long" * 499 + "lung"):
        assert_agrees(model, tmp_path, [text])


def test_a_matrix_of_several_pieces_agrees(tmp_path):
    assert_agrees(FastTextModel(dim=64, bucket=20_000), tmp_path, TEXTS)


def test_a_word_with_a_known_words_hash_is_unknown(tmp_path):
    classifier = load_model(FastTextModel(word_ngrams=1, bucket=0).save(tmp_path / "model.bin"))
    for known, twin in TWINS.items():
        assert fnv(known.encode()) == fnv(twin.encode())
        of_known, of_twin, of_nothing = probabilities(classifier, [known, twin, ""]).tolist()
        assert of_known != of_twin == of_nothing


@pytest.mark.parametrize(
    "text",
    [
        "a\nfine\r\nfilm",
        "a\0fine film",
        "a __label__pos fine __label__x film",
        "a fine film </s> dull",
    ],
)
def test_breaks_are_spaces_and_labels_and_what_follows_the_end_are_ignored(binary, text):
    found, expected = load_model(binary).predict([text, "a fine film"], top_k=2)
    assert found == expected


def test_fields_are_joined_by_a_space_and_may_be_slices(binary):
    classifier = load_model(binary)
    titles, bodies = pa.array(["x", "a", None]), pa.array(["y", "fine", "dull"], pa.large_string())
    expected = probabilities(classifier, ["a fine", "dull"])
    assert (probabilities(classifier, titles[1:], bodies[1:]) == expected).all()
    assert (probabilities(classifier, bodies[2:]) == expected[1]).all()
    assert classifier.predict([]) == [] == list(classifier.field_probabilities([titles[:0]]))


def test_only_the_usual_prefix_is_removed_from_labels(tmp_path):
    labels = ("__label__good", "__class__bad", "__label__", "__label__日本")
    classifier = load_model(FastTextModel(labels=labels).save(tmp_path / "no-suffix"))
    assert classifier.labels == ["good", "__class__bad", "__label__", "日本"]


def test_loading_takes_a_fraction_of_the_files_size(tmp_path, binary):
    path = FastTextModel(dim=100, bucket=100_000).save(tmp_path / "large.bin")
    load_model(binary)  # which loads the compiled loops
    tracemalloc.start()
    load_model(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < path.stat().st_size / 5


@settings(max_examples=30)
@given(models())
def test_copies_and_compact_files_give_the_same_probabilities(folder, model):
    classifier, path = load_model(model.save(folder / "model.ftz")), folder / "compact"
    with path.open("wb") as sink:
        classifier.save_compact(sink)
    compact = FastTextClassifier.load_compact(path)
    for other in (compact, pickle.loads(pickle.dumps(compact)), copy.deepcopy(classifier)):
        assert (other.labels, other.multi_label) == (classifier.labels, model.loss == "ova")
        assert (probabilities(other, TEXTS) == probabilities(classifier, TEXTS)).all()


def test_a_model_opens_from_s3(s3, binary, tmp_path, cli):
    (s3 / "model.bin").put(binary.read_bytes())
    classifier = load_model(f"{s3}/model.bin")
    with (tmp_path / "compact").open("wb") as sink:
        classifier.save_compact(sink)
    (s3 / "compact").put((tmp_path / "compact").read_bytes())
    for other in (pickle.loads(pickle.dumps(classifier)), classifier.load_compact(s3 / "compact")):
        assert other.predict(TEXTS) == load_model(binary).predict(TEXTS)
    assert cli("predict", s3 / "model.bin", "dull") == cli("predict", binary, "dull")


def test_predict_takes_top_k_and_a_threshold(binary, cli):
    expected = dict(zip(["pos", "neg"], FastTextModel().probabilities("dull"), strict=True))
    (found,) = json_lines(
        cli("predict", binary, "dull", "--top-k", 5, "--threshold", 1, "--json").out
    )
    assert found["label"] is None
    assert {x["label"]: x["probability"] for x in found["top"]} == pytest.approx(expected, abs=1e-6)


def test_predict_reads_stdin_without_torch_or_fasttext(binary, cli):
    script = "import sys; sys.modules |= dict.fromkeys(['torch', 'fasttext'])\n"
    script += "from gramshard.cli.main import main; main()"
    command = [sys.executable, "-c", script, "predict", binary]
    ended = subprocess.run(
        command, input="a film\ndull\n", capture_output=True, text=True, check=True
    )
    assert ended.stdout == cli("predict", binary, "a film", "dull").out


def test_predict_reads_and_writes_files(binary, tmp_path, cli):
    rows = ["a fine film", "a dull\nfilm", "naïve"]
    file = write_csv(tmp_path / "in.csv", list(enumerate(rows)), header=("id", "text"))
    assert cli("predict", binary, "--file", file).out == cli("predict", binary, *rows).out
    assert cli("predict", binary, "--file", file, "-o", tmp_path / "out.csv").status == 0
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as written:
        found = [(x["predicted_label"], float(x["probability"])) for x in csv.DictReader(written)]
    assert found == [(x.label, round(x.probability, 6)) for x in load_model(binary).predict(rows)]


def test_eval_scores_a_labelled_file(binary, tmp_path, cli):
    rows = [f"{first} {second}" for first in WORDS[1:] for second in WORDS[1:]]
    file = tmp_path / "test.txt"
    file.write_text("".join(f"__label__pos {text}\n" for text in rows))
    right = sum(np.argmax(FastTextModel().probabilities(text)) == 0 for text in rows)
    result = json.loads(cli("eval", binary, file, "--json").out)
    assert result["confusion"] == [[right, len(rows) - right], [0, 0]]


def test_one_vs_all_is_multi_label(tmp_path, cli):
    model = FastTextModel("ova", labels=tuple(f"__label__{x}" for x in "abcdef"))
    path, lines = model.save(tmp_path / "model.bin"), []
    for text in WORDS[1:]:
        expected = {x for x, p in zip("abcdef", model.probabilities(text), strict=True) if p >= 0.4}
        (found,) = load_model(path).predict([text], threshold=0.4)
        assert {choice.label for choice in found.labels} == expected
        lines.append(" ".join([*(f"__label__{x}" for x in expected), f"{text}\n"]))
    (tmp_path / "test.txt").write_text("".join(lines))
    result = json.loads(cli("eval", path, tmp_path / "test.txt", "--threshold", 0.4, "--json").out)
    assert (result["rows"], result["micro"]["f1"]) == (len(lines), 1)


def test_eval_refuses_labels_that_differ_only_in_case(tmp_path, corpus, cli):
    path = FastTextModel(labels=("__label__us", "__label__US")).save(tmp_path / "model.bin")
    assert "both the labels us and US" in cli("eval", path, corpus / "test.csv").err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict {model} x --explain", "--explain needs a model that gramshard trained"),
        ("predict {model} x --code a.py:B", "takes no --code"),
        ("predict {model} x --device cuda", "runs on the CPU"),
        ("vectors {model} x", "`vectors` needs a model that gramshard trained"),
        ("export {model} -o {out} --quantize", "`export` needs a model that gramshard trained"),
        ("eval {model} {dataset}", "Name the labelled file"),
        ("eval {model} {file} --html {out}", "--html needs a model that gramshard trained"),
        ("inspect {model}", "is not a gramshard dataset, model or shard"),
        ("build {file} -o {out} --vocab-from {model}", "--vocab-from needs"),
    ],
)
def test_what_cannot_apply_is_refused(binary, dataset, corpus, tmp_path, cli, command, message):
    names = {"model": binary, "dataset": dataset.root, "file": corpus / "test.csv"}
    ended = cli(*(word.format(out=tmp_path / "out", **names) for word in command.split()))
    assert ended.status and message in ended.err
    assert not (tmp_path / "out").exists()
