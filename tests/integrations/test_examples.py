"""The examples for Lightning and for Hugging Face's `Trainer`, on two ranks."""

import json
import os
import subprocess
import sys

import pytest
import run_examples
import torch
import transformers
from helpers import build_directly, topic_rows, write_csv, write_tiny_encoder
from safetensors.torch import load_file

from gramshard.trainer import ShardStream
from gramshard.trainer.training.spawn import loopback_environment

MAX_TOKENS, EPOCHS = 150, 2
LIGHTNING, TRAINER = "lightning_classifier.py", "hugging_face_trainer.py"
FLAGS = ["--max-tokens", MAX_TOKENS, "--epochs", EPOCHS, "--save-steps", 2]
each_example = pytest.mark.parametrize("name", [LIGHTNING, TRAINER])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A folder with a dataset whose two long rows each leave a rank without any."""
    folder = tmp_path_factory.mktemp("examples")
    rows = [*topic_rows(45), ("soup " * 100, "food"), ("goal " * 200, "sport")]
    rows = [(*row, 1 + at % 3) for at, row in enumerate(rows)]
    train = write_csv(folder / "train.csv", rows, ("text", "label", "weight"))
    valid = write_csv(folder / "valid.csv", rows[::3], ("text", "label", "weight"))
    settings = {"tokenizer": write_tiny_encoder(folder / "encoder"), "weight": "weight"}
    build_directly(folder / "dataset", train, valid, text=["text"], label="label", **settings)
    return folder


def job(folder, name, output, devices, crash_at=None):
    own = ["--devices", devices] if name == LIGHTNING else ["--accumulate", 2]
    return [
        name,
        [str(folder / "dataset"), str(folder / f"{name}-{output}"), *FLAGS, *own],
        crash_at,
    ]


@pytest.fixture(scope="module")
def epochs(folder):
    """Each epoch's global batches."""
    stream = ShardStream(folder / "dataset", max_tokens=MAX_TOKENS)
    return [[batch.rows.tolist() for batch in stream] for _ in range(EPOCHS)]


@pytest.fixture(scope="module")
def on_two_ranks(folder, epochs):
    """For each example, both ranks' shares in an unbroken run, a crashed one and its resumption."""
    runs = [("unbroken", 2, None), ("resumed", 2, len(epochs[0]) + 7), ("resumed", 2, None)]
    jobs = [job(folder, name, *run) for name in (LIGHTNING, TRAINER) for run in runs]
    shared = os.environ | {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "CUDA_VISIBLE_DEVICES": ""}
    shared |= loopback_environment() | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
    command = [sys.executable, run_examples.__file__, folder, json.dumps(jobs)]
    ranks = [subprocess.Popen(command, env=shared | {"RANK": n, "LOCAL_RANK": n}) for n in "01"]
    try:
        assert [rank.wait(timeout=240) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    shares = (json.loads((folder / f"{n}.json").read_text()) for n in "01")
    steps = [list(zip(*run, strict=True)) for run in zip(*shares, strict=True)]
    return {LIGHTNING: steps[:3], TRAINER: steps[3:]}


def joined(steps):
    return [first + second for first, second in steps]


def weights_of(folder, name, output):
    if name == TRAINER:
        return load_file(folder / f"{name}-{output}/model.safetensors")
    return torch.load(folder / f"{name}-{output}/final.ckpt", map_location="cpu")["state_dict"]


@each_example
def test_each_row_comes_once_an_epoch_and_epochs_differ(on_two_ranks, epochs, name):
    unbroken = on_two_ranks[name][0]
    assert joined(unbroken) == epochs[0] + epochs[1]
    assert all(sorted(row for rows in x for row in rows) == list(range(47)) for x in epochs)
    assert epochs[0] != epochs[1]
    assert {len(second) - len(first) for first, second in unbroken if first} == {0, 1}
    assert any(not first for first, _ in unbroken)


@each_example
def test_a_resumed_run_continues_in_mid_epoch(folder, on_two_ranks, epochs, name):
    _, crashed, resumed = map(joined, on_two_ranks[name])
    assert len(crashed) == len(epochs[0]) + 7
    # An older `Trainer` reads the epoch's earlier batches again, but does not train on them.
    if name == LIGHTNING or hasattr(transformers.Trainer, "get_resumed_dataloader"):
        assert len(epochs[1]) - 7 <= len(resumed) <= len(epochs[1]) - 4
    assert resumed == epochs[1][-len(resumed) :]
    found, expected = (weights_of(folder, name, output) for output in ("resumed", "unbroken"))
    torch.testing.assert_close(found, expected)


@each_example
@pytest.mark.usefixtures("on_two_ranks")
@pytest.mark.filterwarnings("ignore")
def test_two_ranks_weigh_the_rows_as_one_does(folder, name):
    run_examples.run_example(*job(folder, name, "alone", 1))
    found, expected = (weights_of(folder, name, output) for output in ("unbroken", "alone"))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=5e-6)


@pytest.mark.usefixtures("on_two_ranks")
def test_the_folder_that_trainer_saves_has_the_encoders_tokenizer(folder):
    paths = folder / f"{TRAINER}-unbroken", folder / "encoder"
    saved, original = map(transformers.AutoTokenizer.from_pretrained, paths)
    assert saved("soup goal").input_ids == original("soup goal").input_ids
    assert saved.tokenize("soup goal") == ["soup", "goal"]
