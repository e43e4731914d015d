import os
import sys
from typing import NamedTuple

import pytest
from every_model import build_datasets
from helpers import build_directly, topic_rows, write_csv
from hypothesis import HealthCheck, Phase, settings
from servers import WEED, Relay, gcs_emulator, s3_environment, seaweedfs

from gramshard.cli.main import main
from gramshard.storage.paths import as_path
from gramshard.trainer import train

# No test may find this machine's own cloud account, or ask a metadata service for one.
for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_"))]:
    del os.environ[name]
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.explicit, Phase.generate, Phase.shrink],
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


@pytest.fixture(scope="session")
def datasets(tmp_path_factory):
    return build_datasets(tmp_path_factory.mktemp("datasets"))


@pytest.fixture(scope="session")
def large_file(tmp_path_factory):
    """Several parts, each slow enough to interrupt."""
    rows = [
        (f"{text} ({n}-x) ({n}-y)", label)
        for n, (text, label) in enumerate(topic_rows(9_000, longest=600))
    ]
    return write_csv(tmp_path_factory.mktemp("large") / "large.csv", rows)


@pytest.fixture(scope="session")
def large_dataset(large_file):
    return build_directly(large_file.with_name("dataset"), large_file)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    if not WEED:
        assert not os.getenv("CI"), "CI must install SeaweedFS"
        pytest.skip("SeaweedFS is not installed: see docs/development.md")
    with seaweedfs(tmp_path_factory.mktemp("s3"), "bucket") as server:
        yield server


@pytest.fixture
def relay(s3_server):
    with Relay(s3_server[1]) as relay:
        yield relay
        relay.shutdown()


@pytest.fixture
def s3(s3_server, monkeypatch, tmp_path):
    """A new prefix in a bucket that this process and its children can reach."""
    for name, value in s3_environment(s3_server[1]).items():
        monkeypatch.setenv(name, value)
    return as_path(f"s3://bucket/{tmp_path.name}")


@pytest.fixture
def gs(tmp_path, monkeypatch):
    with gcs_emulator(tmp_path, "bucket") as address:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", address)
        yield as_path("gs://bucket/prefix")
