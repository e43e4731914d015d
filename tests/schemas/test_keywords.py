"""The Python API's keywords are the declared settings, and its messages speak Python."""

import inspect
import logging
from dataclasses import fields

import pytest
from helpers import topic_rows, write_csv

from gramshard.pipelines import build, score
from gramshard.runtime.errors import GramshardError, UsageError
from gramshard.schemas.keywords import as_keywords
from gramshard.schemas.settings import (
    BUILD_GROUPS,
    SCORE_GROUPS,
    TRAIN_GROUPS,
    ReadSettings,
    TransformSettings,
)
from gramshard.trainer import evaluate, export, load_model, train

DEPEND_ON_THE_DATA = {"labels", "clean", "lowercase"}
TAKE_MORE_TYPES = {"text", "label", "valid", "test", "label_names", "vocab_from", "work_dir"}
TAKE_MORE_TYPES |= {"keep_column", "weight"}
TAKE_MORE_TYPES |= {"vectors", "cache_dir", "init"}


@pytest.mark.parametrize(
    ("function", "groups", "others"),
    [
        (build, BUILD_GROUPS, "train output recipe overwrite progress"),
        (train, TRAIN_GROUPS, "dataset output recipe overwrite progress"),
        (
            evaluate,
            [ReadSettings, TransformSettings],
            "model data split progress top_k threshold code device "
            "target_precision mistakes overwrite keep_column",
        ),
        (score, SCORE_GROUPS, "model inputs output code device overwrite progress"),
    ],
)
def test_a_signature_has_each_setting_with_its_type_and_default(function, groups, others):
    parameters = inspect.signature(function).parameters
    declared = [field for group in groups for field in fields(group)]
    assert {*parameters} == {*(field.name for field in declared), *others.split()}
    for field in declared:
        kind, default = field.type, field.default
        if field.name in DEPEND_ON_THE_DATA:
            kind, default = kind | None, None
        assert parameters[field.name].default == default
        assert parameters[field.name].annotation == kind or field.name in TAKE_MORE_TYPES


@pytest.mark.parametrize(
    ("function", "wrong", "advice"),
    [
        (build, "mincount", "Did you mean `min_count`?"),
        (train, "epoch", "Did you mean `epochs`?"),
        (evaluate, "zzz", "`help` lists"),
    ],
)
def test_a_misspelt_keyword_is_named(function, wrong, advice):
    with pytest.raises(TypeError) as caught:
        function("a", "b", **{wrong: 1})
    assert isinstance(caught.value, UsageError)
    assert f"{function.__name__}() has no keyword `{wrong}`. {advice}" in str(caught.value)


def test_one_mistake_names_the_keyword_in_python_and_the_flag_in_the_shell(cli, tmp_path):
    rows = [(text, text[::-1] + " too", label) for text, label in topic_rows(60)]
    file = write_csv(tmp_path / "a.csv", rows, ("first", "the rest", "label"))
    with pytest.raises(GramshardError, match=r"as in `text=\['first', 'the rest'\]`\.$"):
        build(file, tmp_path / "out")
    assert "as in --text first --text 'the rest'." in cli("build", file, "-o", tmp_path / "out").err


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: train(m, m, batch_size=0), "`batch_size` must be 1 or more, not 0."),
        (lambda m: train(m, m, epochs="3"), "`epochs` must be a number, not '3'."),
        (lambda m: build(m, m, workers=0), "`workers` must be 1 or more, not 0."),
        (lambda m: export(m, m), "Give `output` another folder."),
        (lambda m: load_model(m, device="tpu"), "`device` cannot be tpu. Choose from: auto, cpu"),
        (lambda m: load_model(m).predict(["a"], top_k=0), "`top_k` must be 1 or more, not 0."),
    ],
)
def test_every_public_function_names_keywords(model, call, message):
    with pytest.raises(UsageError) as caught:
        call(model)
    assert str(caught.value).startswith(message)


@pytest.mark.parametrize(
    ("shell", "python"),
    [
        ("Pass --labels one.", "Pass `labels='one'`."),
        ("Pass --label one of: a, b.", "Pass `label` one of: a, b."),
        ("Pass --header or --no-header.", "Pass `header=True` or `header=False`."),
        ("pass --delimiter ' '. If", "pass `delimiter=' '`. If"),
        ('The label "try --overwrite" in a--text.csv', None),
        ("It needs --runner=DaskRunner, or --direct_num_workers.", None),
    ],
)
def test_flags_become_keywords_and_other_text_stays(shell, python):
    assert as_keywords(shell) == (python or shell)


def test_only_a_given_keyword_overrides_a_recipe(corpus, tmp_path):
    build(corpus / "test.csv", tmp_path / "d", recipe="agnews-bag", clean=None)
    assert build(corpus / "test.csv", tmp_path / "d", recipe="agnews-bag").up_to_date
    with pytest.raises(GramshardError, match="other inputs or settings"):
        build(corpus / "test.csv", tmp_path / "d", recipe="agnews-bag", tokenizer="auto")


def test_the_library_logs_its_stages_epochs_and_rejects_and_prints_nothing(
    tmp_path, caplog, capsys
):
    file = write_csv(tmp_path / "a.csv", [*topic_rows(60), ("no label", "")])
    with caplog.at_level(logging.INFO, "gramshard"):
        build(file, tmp_path / "d")
        train(tmp_path / "d", tmp_path / "m", epochs=2)
    logged = [
        (x.levelname, x.getMessage()) for x in caplog.records if x.name.startswith("gramshard.")
    ]
    assert ("INFO", "Tokenize: 60 rows") in logged
    assert [text[:7] for _, text in logged if text.startswith("Epoch")] == ["Epoch 1", "Epoch 2"]
    (warning,) = (text for level, text in logged if level == "WARNING")
    assert warning.startswith("The build rejected 1 row") and warning.endswith("rejects.jsonl")
    assert capsys.readouterr() == ("", "")
