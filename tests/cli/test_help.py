"""`--help`, `--version` and `--verbose`."""

import re
from importlib.metadata import version

import pytest

from gramshard.schemas.settings import SETTINGS


def test_the_version_is_the_installed_one(cli):
    assert cli("--version") == (0, f"gramshard {version('gramshard')}\n", "")


@pytest.mark.parametrize(
    ("command", "leading"),
    [
        ("run", "output recipe overwrite json text label test tokenizer model epochs"),
        ("build", "output recipe overwrite json text label valid test tokenizer workers"),
        ("train", "output recipe overwrite json model epochs batch-size lr nproc device"),
    ],
)
def test_help_leads_with_ten_flags(cli, command, leading):
    first_panel = cli(command, "--help").out.partition("Options")[2].partition("╰")[0]
    assert re.findall(r"^│ [* ]+--([\w-]+)", first_panel, re.M) == [*leading.split(), "help"]


@pytest.mark.parametrize("command", ["", "run", "predict", "show", "export"])
def test_help_shows_no_value_beside_a_switch(cli, command):
    done = cli(*command.split(), "--help")
    assert "--help" in done.out and "bool" not in done.out.lower()


def test_there_is_a_flag_for_every_setting(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    shown = cli("run", "--help").out + cli("score", "--help").out
    assert {x.flag for x in SETTINGS.values()} <= {*shown.split()}


def test_verbose_shows_the_librarys_log(cli, dataset, tmp_path):
    assert "Epoch 1" not in cli("train", dataset.root, "-o", tmp_path / "a").err
    assert "Epoch 1: training" in cli("train", dataset.root, "-o", tmp_path / "b", "--verbose").err
