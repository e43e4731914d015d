"""Each kind of model, with small datasets that take no spaCy, Beam or network to build."""

import copy
import multiprocessing
import pickle
from contextlib import contextmanager
from pathlib import Path

import pytest
from helpers import build_directly, topic_rows, write_csv, write_tiny_encoder

from gramshard.trainer import load_model
from gramshard.trainer.training.checkpointer import Checkpointer

OWN = f"{Path(__file__).parents[2] / 'examples/convolution.py'}:Convolution"
# Each model's name, mapped to the name of its dataset and to its settings.
MODELS = {
    "fasttext": ("words", {}),
    "clipped": ("words", {"clip": 5.0}),
    "sampled": ("words", {"loss": "sampled"}),
    "hierarchical": ("words", {"loss": "hierarchical"}),
    "several labels": ("several", {}),
    "bag": ("words", {"model": "bag"}),
    "bilstm": ("words", {"model": "bilstm", "dim": 16, "width": 16, "lr": 0.02}),
    "own": ("words", {"model": OWN, "dim": 8, "lr": 0.02}),
    "bert": ("pieces", {"model": "bert", "lr": 2e-3, "precision": "fp32"}),
    "frozen bert": ("pieces", {"model": "bert", "freeze": True, "lr": 0.02}),
    "fill-mask": ("pieces", {"model": "fill-mask", "lr": 2e-3, "precision": "fp32"}),
}
TEXTS = ["soup and [MASK] bread", "", "[MASK] goal " * 200, "the unheardofword keyboards [MASK]"]


def rows_of(count, seed):
    """Return rows that include a word of over seven bytes, which is looked up by a seeded hash."""
    return [(x.replace("laptop", "keyboards"), y) for x, y in topic_rows(count, seed, longest=4)]


def build_datasets(folder):
    """Build the three datasets. The last batch has one row, so that a second rank gets none."""
    rows = rows_of(321, seed=0)
    files = {
        "train": write_csv(folder / "train.csv", rows),
        "valid": write_csv(folder / "valid.csv", rows_of(90, seed=1)),
    }
    tagged = [(text, f"{label}|short" if len(text.split()) < 4 else label) for text, label in rows]
    basic = {"tokenizer": "basic-english"}
    return {
        "words": build_directly(folder / "words", **files, **basic),
        "pieces": build_directly(
            folder / "pieces", **files, tokenizer=write_tiny_encoder(folder / "encoder")
        ),
        "several": build_directly(
            folder / "several",
            write_csv(folder / "tagged.csv", tagged),
            label_separator="|",
            **basic,
        ),
    }


def settings_of(name):
    return {"epochs": 3, "batch_size": 32} | MODELS[name][1]


@contextmanager
def stopped_at(step):
    """Interrupt the training inside the block at `step`, once it has saved a checkpoint."""
    save = Checkpointer.save

    def save_and_stop(checkpointer, state, at_once):
        save(checkpointer, state, at_once=True)
        if state.step >= step:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpointer, "save", save_and_stop)
        yield


def load(name, folder, device="auto"):
    return load_model(folder, OWN if name == "own" else None, device)


def probabilities(classifier):
    return [
        x.probability for prediction in classifier.predict(TEXTS, top_k=3) for x in prediction.top
    ]


def all_probabilities(classifiers):
    return {name: probabilities(classifier) for name, classifier in classifiers.items()}


def after_travel(classifiers, way):
    """Return `all_probabilities`, computed by a copy of the classifiers or in another process."""
    if way == "deepcopy":
        return all_probabilities(copy.deepcopy(classifiers))
    if way == "pickle":
        return all_probabilities(pickle.loads(pickle.dumps(classifiers)))
    context = multiprocessing.get_context(way)
    results = context.Queue()
    child = context.Process(target=_report, args=(classifiers, results), daemon=True)
    child.start()
    try:
        return results.get(timeout=120)
    finally:
        child.kill()


def _report(classifiers, results):
    try:
        results.put(all_probabilities(classifiers))
    except Exception as error:
        results.put(repr(error))
