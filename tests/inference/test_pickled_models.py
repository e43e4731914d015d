"""A loaded model that has answered gives the same answers as a copy, and in another process."""

import subprocess
import sys

import pytest
from every_model import MODELS, after_travel, all_probabilities, load, settings_of
from helpers import SUPPORT

from gramshard.trainer import export, load_model, train


@pytest.fixture(scope="module")
def folders(datasets, model, tmp_path_factory):
    root = tmp_path_factory.mktemp("travelling")
    for name, (kind, _) in MODELS.items():
        train(datasets[kind].root, root / name, **settings_of(name) | {"epochs": 1})
    export(model, root / "quantized")
    return {name: root / name for name in (*MODELS, "quantized")} | {"spacy": model}


@pytest.mark.parametrize("way", ["pickle", "deepcopy", "spawn"])
def test_a_copy_gives_the_same_answers(folders, way):
    classifiers = {name: load(name, folder) for name, folder in folders.items()}
    expected = all_probabilities(classifiers)
    found = after_travel(classifiers, way)
    assert found == {name: pytest.approx(x, abs=1e-5) for name, x in expected.items()}


def test_a_fork_gives_the_same_answers(folders):
    """In a process of its own, whose torch has started threads that a child would wait for."""
    script = f"""
import pytest, torch
from every_model import after_travel, all_probabilities, load
torch.set_num_threads(2)
torch.ones(10**6).exp()
folders = { ({name: str(folder) for name, folder in folders.items()}) }
classifiers = {{name: load(name, folder, "cpu") for name, folder in folders.items()}}
here = all_probabilities(classifiers)
expected = {{name: pytest.approx(x, abs=1e-5) for name, x in here.items()}}
assert after_travel(classifiers, "fork") == expected
"""
    subprocess.run([sys.executable, "-c", script], cwd=SUPPORT, check=True)


def test_a_fork_does_not_wait_for_a_thread_that_was_tokenizing(model):
    classifiers = {"model": load_model(model)}
    expected = all_probabilities(classifiers)
    with classifiers["model"].tokenize._tokenize_chunks._lock:
        assert after_travel(classifiers, "fork") == expected
