"""No job, however it ends and whatever runs beside it, costs a finished result."""

import errno
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager

import pytest
import torch
from every_model import stopped_at
from helpers import (
    GRAMSHARD,
    build_directly,
    prepare_build,
    run_stages,
    start_command,
    topic_rows,
    wait_until,
    write_csv,
    write_tiny_encoder,
)
from safetensors.torch import load_file, save_file

from gramshard.pipelines.steps import plan_splits
from gramshard.runtime.errors import DamagedFileError, GramshardError
from gramshard.schemas.model_manifest import ModelManifest
from gramshard.storage.output_guard import guarded_file, locked_folder, version_of
from gramshard.trainer import export, load_model, train
from gramshard.trainer.optim.fused_step import FusedSGD
from gramshard.trainer.training import api
from gramshard.trainer.training.checkpointer import Checkpointer


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@contextmanager
def disk_full_at_the_end():
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError):
        patch.setattr(ModelManifest, "save", fail)
        yield


@pytest.mark.parametrize("ending", ["stopped", "disk full"])
def test_a_failed_overwrite_leaves_the_model_whole(cli, dataset, model, tmp_path, ending):
    copy = shutil.copytree(model, tmp_path / "copy")
    before = contents(copy)
    with stopped_at(5) if ending == "stopped" else disk_full_at_the_end():
        train(dataset.root, copy, overwrite=True, checkpoint_seconds=0)
    assert before.items() <= contents(copy).items()
    assert cli("verify", copy).status == 0

    assert train(dataset.root, copy, overwrite=True).summary.resumed_from_step >= 5
    assert cli("verify", copy).status == 0 and len(list(copy.iterdir())) == 2
    assert train(dataset.root, copy).up_to_date


def test_a_failed_rebuild_leaves_the_dataset_whole(tmp_path, monkeypatch):
    """Another release may make other bytes of the same inputs and settings."""
    file = write_csv(tmp_path / "a.csv", topic_rows(600))
    before = contents(build_directly(tmp_path / "out", file).root)
    monkeypatch.setattr(plan_splits, "_VALID_SHARE", 0.1)
    run_stages(prepare_build(tmp_path / "out", file))
    assert before.items() < contents(tmp_path / "out").items()


def test_a_rerun_notices_a_damaged_model(dataset, model, tmp_path):
    copy = shutil.copytree(model, tmp_path / "copy")
    next(copy.rglob("metrics.jsonl")).write_text("")
    with pytest.raises(DamagedFileError, match=r"metrics\.jsonl.*`overwrite=True`"):
        train(dataset.root, copy)


def test_a_second_training_into_one_output_is_refused(dataset, tmp_path):
    process = start_command("train", dataset.root, "-o", tmp_path, "--epochs=100000")
    try:
        wait_until(lambda: list(tmp_path.rglob("metrics.jsonl")))
        for chosen in ({}, {"epochs": 100_000, "overwrite": True}):
            with pytest.raises(GramshardError, match="already running"):
                train(dataset.root, tmp_path, **chosen)
    finally:
        process.kill()
        process.communicate()
    assert not train(dataset.root, tmp_path, epochs=1).up_to_date


def test_export_and_pages_have_the_same_guard(cli, dataset, model, tmp_path):
    with locked_folder(tmp_path / "small"), pytest.raises(GramshardError, match="already running"):
        export(model, tmp_path / "small")
    with guarded_file(tmp_path / "page.html", None):
        assert (
            "already running" in cli("inspect", dataset.root, "--html", tmp_path / "page.html").err
        )


@pytest.mark.parametrize("seed", [0, 1], ids=["the same settings", "others"])
def test_in_a_bucket_the_second_to_finish_gives_way(cli, s3, dataset, monkeypatch, seed):
    keep_as_best = Checkpointer.keep_as_best

    def let_another_finish(journal):
        monkeypatch.setattr(Checkpointer, "keep_as_best", keep_as_best)
        train(dataset.root, s3 / "model", epochs=1, patience=1, seed=seed)
        keep_as_best(journal)

    monkeypatch.setattr(Checkpointer, "keep_as_best", let_another_finish)
    with pytest.raises(GramshardError, match="Another command wrote"):
        train(dataset.root, s3 / "model", epochs=1, patience=1, overwrite=True)
    assert load_model(s3 / "model").manifest.settings.seed == seed
    assert cli("verify", s3 / "model").status == 0


def test_in_a_bucket_a_file_that_appeared_meanwhile_stays(s3):
    file = s3 / "answers.csv"
    with (
        pytest.raises(GramshardError, match="Another command"),
        guarded_file(file, version_of(file)),
    ):
        file.put(b"first")
    assert file.read_bytes() == b"first"


def test_a_second_predict_is_refused_and_a_killed_ones_files_go(
    cli, model, large_file, corpus, tmp_path
):
    output = tmp_path / "out.csv"
    process = start_command("predict", model, "--file", large_file, "-o", output)
    wait_until(lambda: list(tmp_path.glob(".*.unfinished")))
    process.send_signal(signal.SIGSTOP)
    second = ["predict", model, "--file", corpus / "test.csv", "-o", output]
    assert "already running" in cli(*second).err
    process.kill()
    process.communicate()
    assert cli(*second).status == 0
    assert list(tmp_path.iterdir()) == [output]


def test_one_bad_step_leaves_the_last_good_checkpoint(dataset, model, tmp_path, monkeypatch):
    step, steps = FusedSGD.__call__, []

    def fail_once(self, *arguments):
        steps.append(loss := step(self, *arguments))
        if len(steps) == 4:
            self._table[:] = torch.nan
        return loss

    with monkeypatch.context() as patch, pytest.raises(GramshardError, match="not finite"):
        patch.setattr(FusedSGD, "__call__", fail_once)
        train(dataset.root, tmp_path, checkpoint_seconds=0)
    assert train(dataset.root, tmp_path).summary.resumed_from_step == 3
    torch.testing.assert_close(*(load_model(x).model.state_dict() for x in (tmp_path, model)))


@pytest.fixture
def pieces(tmp_path):
    file = write_csv(tmp_path / "a.csv", topic_rows(99, longest=3))
    return build_directly(tmp_path / "d", file, tokenizer=write_tiny_encoder(tmp_path / "encoder"))


def test_changed_weights_of_a_local_encoder_are_another_input(pieces, tmp_path):
    chosen = {"model": "bert", "epochs": 1}
    train(pieces.root, tmp_path / "m", **chosen)
    assert train(pieces.root, tmp_path / "m", **chosen).up_to_date
    weights = tmp_path / "encoder/model.safetensors"
    save_file({name: 2 * x for name, x in load_file(weights).items()}, weights)
    with pytest.raises(GramshardError, match="other inputs or settings"):
        train(pieces.root, tmp_path / "m", **chosen)


def test_a_checkpoint_whose_key_lacks_the_encoder_continues(pieces, tmp_path, monkeypatch):
    chosen = {"model": "bert", "epochs": 1, "checkpoint_seconds": 0}
    with monkeypatch.context() as patch, stopped_at(2):
        patch.setattr(api, "_encoder_files", lambda *_: [])  # as in 0.3.0
        train(pieces.root, tmp_path / "m", **chosen)
    assert train(pieces.root, tmp_path / "m", **chosen).summary.resumed_from_step == 2


@pytest.mark.parametrize(
    ("words", "status", "error"),
    [
        ("predict $model soup >&-", 1, "Error: stdout cannot be written to"),
        ("inspect $dataset >/dev/full", 1, "Error: "),
        ("predict $model <&-", 0, ""),
        ("export $model -o small --quantize >&- 2>&-", 0, ""),
    ],
)
def test_a_closed_stream_gives_no_traceback(dataset, model, tmp_path, words, status, error):
    environment = os.environ | {"model": str(model), "dataset": str(dataset.root)}
    options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
    done = subprocess.run(f"'{GRAMSHARD}' {words}", shell=True, **options)
    assert (done.returncode, done.stderr[: len(error)]) == (status, error)
    assert len(done.stderr.splitlines()) == status
