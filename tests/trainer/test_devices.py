"""Device mix-ups, found on the CPU with a pretend GPU, and the errors when a GPU or NCCL fails."""

import pytest
import torch
from every_model import MODELS, load, probabilities, settings_of
from helpers import new_model
from pretend_gpu import GPU, pretend_gpu

from gramshard.runtime.errors import GramshardError
from gramshard.schemas.train_settings import TrainSettings
from gramshard.trainer import ShardStream, train
from gramshard.trainer.distributed.devices import choose_device
from gramshard.trainer.distributed.process_group import PeerLostError, explaining_collectives
from gramshard.trainer.models import bilstm
from gramshard.trainer.models.fasttext import FastText
from gramshard.trainer.training.prefetch import prefetch
from gramshard.trainer.training.setup import fill_defaults


@pytest.mark.parametrize("name", MODELS)
def test_no_operation_mixes_the_host_and_the_gpu(datasets, tmp_path, monkeypatch, name):
    chosen = settings_of(name) | {"epochs": 1, "batch_size": 200, "checkpoint_seconds": 0}
    with pretend_gpu(monkeypatch) as placement:
        train(datasets[MODELS[name][0]].root, tmp_path, device="cuda", **chosen)
        classifier = load(name, tmp_path, "cuda")
        probabilities(classifier)
        classifier.word_vectors(["soup"])
        assert classifier.model.device == GPU
    assert placement.mix_ups == []


def test_a_planted_mix_up_is_found(datasets, tmp_path, monkeypatch):
    encode = bilstm.BiLstm.encode
    monkeypatch.setattr(bilstm.BiLstm, "encode", lambda *x: encode(*x) * torch.ones(1))
    with pretend_gpu(monkeypatch) as placement:
        train(datasets["words"].root, tmp_path, model="bilstm", epochs=1, device="cuda")
    assert "mul" in placement.mix_ups


@pytest.mark.parametrize(
    ("name", "waits"), [("fasttext", set()), ("bert", set()), ("bag", {"_coalesce"})]
)
def test_a_step_reads_nothing_back_but_to_merge_a_sparse_gradient(
    datasets, monkeypatch, name, waits
):
    dataset = datasets[MODELS[name][0]]
    with pretend_gpu(monkeypatch) as placement:
        model = new_model(dataset, **settings_of(name)).to(GPU)
        _, inputs, targets = next(prefetch(ShardStream(dataset.root), model, 0))
        model(inputs, targets).backward()
        model.optimizer().step(0.1, 1.0)
    assert set(placement.waits) == waits


def test_a_gpu_that_is_listed_but_cannot_start_is_not_chosen(monkeypatch):
    def refuse():
        raise RuntimeError("The NVIDIA driver on your system is too old")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "init", refuse)
    assert choose_device("auto") == "cpu"
    with pytest.raises(GramshardError, match=r"--device cpu.*too old"):
        choose_device("cuda")


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
@pytest.mark.parametrize("command", ["predict", "vectors", "eval"])
def test_serving_takes_the_device(cli, model, dataset, command):
    words = [command, model, dataset.root if command == "eval" else "soup", "--device"]
    assert cli(*words, "cpu").status == 0
    assert "No GPU can be used" in cli(*words, "cuda").err


@pytest.mark.parametrize(
    ("labels", "chosen", "gains"),
    [
        (3, {}, False),
        (3, {"optimizer": "adam"}, True),
        (5_000, {"loss": "softmax"}, True),
        (5_000, {}, False),
        (5_000, {"loss": "hierarchical"}, False),
    ],
)
def test_fasttext_takes_a_gpu_only_for_much_arithmetic(dataset, labels, chosen, gains):
    names = [str(label) for label in range(labels)]
    split = dataset.split("train").model_copy(update={"label_counts": dict.fromkeys(names, 9)})
    manifest = dataset.manifest.model_copy(update={"labels": names, "splits": {"train": split}})
    settings = fill_defaults(TrainSettings(**chosen), manifest)
    assert FastText.gains_from_gpu(settings, manifest) == gains


def test_an_lstm_carries_its_state_from_piece_to_piece(dataset, monkeypatch):
    model = new_model(dataset, model="bilstm", dim=4, width=3)
    inputs, _ = model.example(next(iter(ShardStream(dataset.root, batch_size=5))), 0)
    whole = model.encode(*inputs)
    monkeypatch.setattr(bilstm, "_MAX_STEPS", 2)
    torch.testing.assert_close(model.encode(*inputs), whole)


def test_an_nccl_error_keeps_its_cause_and_blames_no_peer():
    said = "NCCL error: unhandled system error\nLast error:\nError while creating /dev/shm/nccl-x"
    with pytest.raises(GramshardError, match="/dev/shm") as caught, explaining_collectives(0):
        raise torch.distributed.DistBackendError(said)
    assert not isinstance(caught.value, PeerLostError)
