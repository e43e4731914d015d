import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
from helpers import build_directly, json_lines, topic_rows, write_csv
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from gramshard.runtime.errors import GramshardError
from gramshard.trainer import ShardStream, evaluate, load_model, train


def metrics_of(model):
    return json_lines(next(model.rglob("metrics.jsonl")).read_text())


def weights_of(model):
    return load_model(model).model.state_dict()


@pytest.fixture(scope="module")
def overfitting(tmp_path_factory):
    folder = tmp_path_factory.mktemp("noisy")
    file = write_csv(folder / "a.csv", topic_rows(600, noise=0.7))
    return build_directly(folder / "dataset", file, valid_fraction=0.3)


def test_the_model_learns_all_but_the_noise(model, dataset):
    assert evaluate(model, dataset.root).accuracy > 0.9


def test_it_learns_from_a_handful_of_rows(tmp_path):
    rows = topic_rows(21, longest=3)
    dataset = build_directly(tmp_path / "dataset", write_csv(tmp_path / "a.csv", rows))
    assert train(dataset.root, tmp_path / "model").summary.valid_accuracy is None
    predictions = load_model(tmp_path / "model").predict(text for text, _ in rows)
    assert [prediction.label for prediction in predictions] == [label for _, label in rows]


def test_it_learns_more_labels_than_it_has_dimensions(tmp_path):
    rows = [(f"the key{n % 200} thing {n % 7}", f"class{n % 200}") for n in range(3_000)]
    dataset = build_directly(tmp_path / "dataset", write_csv(tmp_path / "a.csv", rows))
    assert train(dataset.root, tmp_path / "model").summary.valid_accuracy > 0.95


def test_one_seed_gives_one_model(dataset, model, tmp_path):
    train(dataset.root, tmp_path)
    torch.testing.assert_close(weights_of(tmp_path), weights_of(model), rtol=0, atol=0)


@pytest.mark.parametrize(
    "chosen",
    [
        {"seed": 1},
        {"lr": 0.2},
        {"batch_size": 64},
        {"schedule": "cosine"},
        {"clip": 0.5},
        {"precision": "bf16"},
        {"dim": 5},
    ],
    ids=lambda chosen: next(iter(chosen)),
)
def test_each_setting_changes_the_model_and_it_still_learns(dataset, model, tmp_path, chosen):
    train(dataset.root, tmp_path, **chosen)
    assert not torch.equal(weights_of(tmp_path)["head.weight"], weights_of(model)["head.weight"])
    assert evaluate(tmp_path, dataset.root).accuracy > 0.85


def test_early_stopping_keeps_the_best_epoch(overfitting, tmp_path):
    summary = train(overfitting.root, tmp_path, lr=4.0, seed=1, margin=0, refit=False).summary
    epochs = [entry for entry in metrics_of(tmp_path) if "valid_loss" in entry]
    best = min(epochs, key=lambda entry: entry["valid_loss"])

    assert summary.epochs == len(epochs) == best["epoch"] + 2 < 15
    assert summary.best_epoch == best["epoch"]
    assert evaluate(tmp_path, overfitting.root).accuracy == best["valid_accuracy"]
    assert best["valid_accuracy"] != epochs[-1]["valid_accuracy"]


def test_given_epochs_run_in_full_unless_patience_is_given(overfitting, tmp_path):
    full = train(overfitting.root, tmp_path / "full", lr=4.0, epochs=12).summary
    cut = train(overfitting.root, tmp_path / "cut", lr=4.0, epochs=12, patience=1).summary
    assert (full.epochs, full.steps) == (
        12,
        12 * len(ShardStream(overfitting.root, batch_size=256)),
    )
    assert cut.epochs == cut.best_epoch + 1 < 12


def test_training_never_reads_the_test_split(dataset, model, tmp_path):
    root = shutil.copytree(dataset.root, tmp_path / "copy")
    for shard in dataset.split("test").shards:
        (root / shard.path).unlink()
    train(root, tmp_path / "model")
    torch.testing.assert_close(weights_of(tmp_path / "model"), weights_of(model))


def test_the_first_loss_over_even_classes_is_log_3(tmp_path):
    file = write_csv(tmp_path / "a.csv", topic_rows(300))
    train(
        build_directly(tmp_path / "d", file, valid_fraction=0).root,
        tmp_path / "m",
        epochs=1,
        margin=0,
    )
    assert metrics_of(tmp_path / "m")[0]["loss"] == pytest.approx(1.0986, abs=1e-3)


def test_metrics_reach_json_lines_and_tensorboard(model):
    steps = [entry for entry in metrics_of(model) if "loss" in entry]
    assert steps[0]["loss"] > 1.09 > steps[-1]["loss"]  # log 3, and more with a margin
    assert all(e["rows_per_second"] > 0 and e["data_wait_seconds"] > 0 for e in steps)
    board = EventAccumulator(str(next(model.glob("data-*")))).Reload()
    for tag in ("loss", "lr", "rows_per_second", "data_wait_seconds", "valid_accuracy"):
        logged = {entry["step"]: entry[tag] for entry in metrics_of(model) if tag in entry}
        assert {event.step: event.value for event in board.Scalars(tag)} == pytest.approx(logged)


@pytest.mark.parametrize(("lr", "loss"), [(1e38, "not finite"), (1e12, r"[\d.]+e\+\d+")])
def test_a_loss_that_diverges_stops_with_advice(dataset, tmp_path, lr, loss):
    with pytest.raises(GramshardError, match=rf"the loss is {loss}\. Lower `lr`"):
        train(dataset.root, tmp_path, lr=lr)
    assert not list(tmp_path.rglob("*.safetensors"))
    train(dataset.root, tmp_path)
    assert len(list(tmp_path.glob("data-*"))) == 1


def test_a_model_that_cannot_fit_is_refused_up_front(dataset, tmp_path):
    with pytest.raises(GramshardError, match="Lower `dim`"):
        train(dataset.root, tmp_path, dim=10**12)


def test_only_overwrite_replaces_a_model(dataset, model, tmp_path):
    copy = shutil.copytree(model, tmp_path / "copy")
    serving = load_model(copy)
    assert train(dataset.root, copy).up_to_date
    with pytest.raises(GramshardError, match="Pass `overwrite=True`"):
        train(dataset.root, copy, dim=3)
    with pytest.raises(GramshardError, match="holds something else"):
        train(dataset.root, dataset.root, overwrite=True)
    train(dataset.root, copy, dim=3, overwrite=True)
    manifest = load_model(copy).manifest
    files = {str(path.relative_to(copy)) for path in copy.rglob("*") if path.is_file()}
    assert manifest.settings.dim == 3
    assert files == {"model.json", *(file.path for file in manifest.files())}
    assert serving.predict(["soup"])[0].label == "food"


def test_train_and_eval_need_neither_beam_nor_spacy(dataset, tmp_path):
    for name in ("apache_beam", "spacy"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('not installed')")

    def run(*words):
        command = [sys.executable, "-m", "gramshard.cli", *map(str, words), "--json"]
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return json.loads(subprocess.check_output(command, env=environment, cwd=tmp_path))

    assert run("train", dataset.root, "-o", "model", "--nproc", 2)["nproc"] == 2
    assert run("eval", "model", dataset.root)["accuracy"] > 0.9


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_is_refused(dataset, tmp_path):
    with pytest.raises(GramshardError, match="`device='cpu'`"):
        train(dataset.root, tmp_path, device="cuda")
