import sys
from typing import NamedTuple

import pytest
from helpers import build_directly, topic_rows, write_csv
from hypothesis import HealthCheck, settings

from gramshard.cli.main import main
from gramshard.trainer import train

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command in this process, which saves importing torch each time."""

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["gramshard", *map(str, words)])
        with pytest.raises(SystemExit) as ending:
            main()
        return Outcome(ending.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """A folder with train.csv and test.csv. A tenth of the labels are drawn at random."""
    folder = tmp_path_factory.mktemp("corpus")
    write_csv(folder / "train.csv", topic_rows(1_500, noise=0.1))
    write_csv(folder / "test.csv", topic_rows(300, seed=1, noise=0.1))
    return folder


@pytest.fixture(scope="session")
def dataset(corpus):
    return build_directly(corpus / "dataset", corpus / "train.csv", test=corpus / "test.csv")


@pytest.fixture(scope="session")
def model(corpus, dataset):
    train(dataset.root, corpus / "model")
    return corpus / "model"
