"""Tests that need a GPU. `make gpu-check` runs them without conftest.py."""

import json
import os
import re
import signal
import socket
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
from every_model import (
    MODELS,
    after_travel,
    all_probabilities,
    build_datasets,
    load,
    probabilities,
    settings_of,
    stopped_at,
)
from helpers import new_model, wait_until
from torch.utils.data import DataLoader

from gramshard.runtime.errors import GramshardError
from gramshard.trainer import ShardStream, evaluate, load_model, train
from gramshard.trainer.distributed.collectives import _gather
from gramshard.trainer.distributed.devices import usable_gpus
from gramshard.trainer.distributed.process_group import ProcessGroup, torch_process_group
from gramshard.trainer.training.loop import replicate
from gramshard.trainer.training.prefetch import prefetch
from gramshard.trainer.training.spawn import loopback_environment

GPUS = usable_gpus()
pytestmark = pytest.mark.skipif(not GPUS, reason="needs a GPU")


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    return build_datasets(tmp_path_factory.mktemp("datasets"))


@pytest.fixture(scope="module")
def trained(datasets, tmp_path_factory):
    """Return a function that trains a model, given its name and a device, and gives its folder."""
    root = tmp_path_factory.mktemp("models")

    def folder_of(name, device):
        dataset, folder = datasets[MODELS[name][0]], root / f"{name}-{device}"
        assert (
            train(dataset.root, folder, device=device, **settings_of(name)).summary.device == device
        )
        return folder

    return folder_of


def assert_same_predictions(name, first, second):
    found, expected = (probabilities(load(name, folder, "cpu")) for folder in (first, second))
    assert found == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("name", MODELS)
def test_a_gpu_trains_the_model_that_a_cpu_does(trained, name):
    assert_same_predictions(name, trained(name, "cuda"), trained(name, "cpu"))


@pytest.mark.parametrize("name", MODELS)
def test_a_gpu_serves_the_predictions_that_a_cpu_does(trained, name):
    on_gpu, on_cpu = (load(name, trained(name, "cuda"), device) for device in ("cuda", "cpu"))
    assert probabilities(on_gpu) == pytest.approx(probabilities(on_cpu), abs=1e-3)
    assert on_gpu.word_vectors(["soup"]) == pytest.approx(on_cpu.word_vectors(["soup"]), abs=0.01)
    assert (on_gpu.model.device.type, on_cpu.model.device.type) == ("cuda", "cpu")


@pytest.mark.parametrize("name", ["fasttext", "hierarchical", "bag", "bilstm", "bert"])
def test_it_learns_in_bf16(datasets, tmp_path, name):
    dataset = datasets[MODELS[name][0]]
    train(dataset.root, tmp_path, device="cuda", **settings_of(name) | {"precision": "bf16"})
    assert evaluate(tmp_path, dataset.root, device="cuda").accuracy > 0.9


def test_an_lstm_never_runs_in_fp16(datasets, tmp_path):
    """Its gradients would underflow, since no loss is scaled."""
    types = set()

    def note_type(layer, _, output):
        types.update([output[0].dtype] if isinstance(layer, torch.nn.LSTM) else [])

    with torch.nn.modules.module.register_module_forward_hook(note_type):
        train(datasets["words"].root, tmp_path, precision="bf16", **settings_of("bilstm"))
    assert types == {torch.float32}


def test_auto_takes_the_gpu_where_it_helps(datasets, tmp_path):
    for name, device in (("fasttext", "cpu"), ("bilstm", "cuda")):
        result = train(datasets["words"].root, tmp_path / name, **settings_of(name))
        assert result.summary.device == load(name, tmp_path / name).model.device.type == device


def test_an_lstm_reads_a_row_of_more_steps_than_cudnn_takes(trained):
    text = "the " * 66_000 + "soup"
    folder = trained("bilstm", "cuda")
    found, expected = (
        load_model(folder, device=x).sentence_vectors([text]) for x in ("cuda", "cpu")
    )
    assert found == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("name", "waits"),
    [(name, False) for name in ("fasttext", "several labels", "own", "bert", "fill-mask")]
    + [(name, True) for name in ("hierarchical", "bag", "bilstm")],
)
def test_only_merging_a_sparse_gradient_makes_the_host_wait(datasets, name, waits):
    """torch's own `set_sync_debug_mode` does not see that wait."""
    dataset = datasets[MODELS[name][0]]
    model = new_model(dataset, **settings_of(name)).cuda()
    optimizer, busy = model.optimizer(), torch.cuda.Event()
    _, inputs, targets = next(prefetch(ShardStream(dataset.root, batch_size=64), model, 0))
    for cycles in (1, 1, 2_000_000_000):  # the first steps load kernels and allocate
        torch.cuda._sleep(cycles)
        busy.record()
        model(inputs, targets).backward()
        optimizer.step(lr=0.01, decay=1.0)
        model.zero_grad()
    assert busy.query() == waits


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [("bert", "cuda", "cuda"), ("bilstm", "cuda", "cpu"), ("bilstm", "cpu", "cuda")],
)
def test_a_run_continues_on_either_device(datasets, trained, tmp_path, name, first, second):
    dataset = datasets[MODELS[name][0]]
    with stopped_at(15):
        train(dataset.root, tmp_path, device=first, checkpoint_seconds=0, **settings_of(name))
    summary = train(dataset.root, tmp_path, device=second, **settings_of(name)).summary
    assert summary.resumed_from_step == 15
    assert_same_predictions(name, tmp_path, trained(name, "cuda"))


@pytest.mark.parametrize("way", ["deepcopy", "spawn", "fork"])
def test_a_model_that_predicted_on_a_gpu_can_be_copied_or_sent(trained, way):
    classifiers = {name: load(name, trained(name, "cuda")) for name in ("bilstm", "bert")}
    expected = all_probabilities(classifiers)
    assert {classifier.model.device.type for classifier in classifiers.values()} == {"cuda"}
    found = after_travel(classifiers, way)
    assert found == {name: pytest.approx(x, abs=1e-3) for name, x in expected.items()}


def tensors_of(batch):
    return [*batch.padded(), batch.rows, batch.labels, batch.weights, batch.files, batch.records]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_dataloader_pins_batches_which_then_move_to_the_gpu(datasets, workers):
    stream = ShardStream(datasets["words"].root, max_tokens=2_000)
    stream.set_epoch(0)
    expected = list(stream)
    loader = DataLoader(stream, batch_size=None, num_workers=workers, pin_memory=True)
    for pinned, plain in zip(loader, expected, strict=True):
        assert all(tensor.is_pinned() for tensor in tensors_of(pinned))
        moved = pinned.to("cuda", non_blocking=True)
        assert all(tensor.is_cuda for tensor in tensors_of(moved))
        assert all(map(torch.equal, tensors_of(moved.to("cpu")), tensors_of(plain)))
        assert moved.state == plain.state


def test_an_empty_share_pins_and_moves(datasets):
    batch = next(iter(ShardStream(datasets["words"].root, batch_size=1, rank=0, world_size=2)))
    moved = batch.pin_memory().to("cuda", non_blocking=True)
    assert all(tensor.is_cuda and not len(tensor) for tensor in tensors_of(moved))


def test_a_full_gpu_is_an_error_with_advice(datasets, tmp_path):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-6)
    try:
        with pytest.raises(GramshardError, match=r"memory is full\. Lower `batch_size`"):
            train(datasets["words"].root, tmp_path, model="bilstm", width=2_048, device="cuda")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_nccl_as_a_group_of_one_runs_each_collective(datasets, tmp_path, monkeypatch):
    for name, value in loopback_environment().items():
        monkeypatch.setenv(name, value)
    dataset = datasets["words"]
    plain, shared = (new_model(dataset, **settings_of("bilstm")).cuda() for _ in range(2))
    _, inputs, targets = next(prefetch(ShardStream(dataset.root), plain, 0))
    plain(inputs, targets).backward()
    with torch_process_group(
        ProcessGroup(0, 1, plain.device), dist.FileStore(str(tmp_path / "meeting"), 1)
    ):
        replica = replicate(shared, 1)
        replica(inputs, targets).backward()
        dist.broadcast(shared.head.bias.data, src=0)
        (gathered,) = _gather(inputs[0], 1)
        assert "cuda:nccl" in dist.get_backend_config()
    assert torch.equal(gathered, inputs[0])
    torch.testing.assert_close(shared.head.weight.grad, plain.head.weight.grad)


def start_ranks(script, *arguments, as_two_machines=True):
    """Start two ranks on the first GPU. NCCL allows that if it takes them for two machines."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    common = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    common |= loopback_environment() | {"NCCL_IB_DISABLE": "1"}
    return [
        subprocess.Popen(
            [sys.executable, "-c", script, *map(str, arguments)],
            env=os.environ
            | common
            | {"RANK": rank, "NCCL_HOSTID": f"host{rank}" if as_two_machines else "host"},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]


def errors_of(ranks, seconds=90):
    try:
        return [rank.communicate(timeout=seconds)[1] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()


TRAIN_EACH = """
import json, os, sys
from gramshard.trainer import train
for dataset, output, settings in json.loads(sys.argv[1]):
    train(dataset, output, device="cuda", **settings)
"""


def test_two_nccl_ranks_train_the_model_that_one_does(datasets, trained, tmp_path):
    names = ["fasttext", "hierarchical", "bilstm", "bert", "frozen bert"]
    jobs = [[str(datasets[MODELS[x][0]].root), str(tmp_path / x), settings_of(x)] for x in names]
    ranks = start_ranks(TRAIN_EACH, json.dumps(jobs))
    errors = errors_of(ranks)
    assert [rank.returncode for rank in ranks] == [0, 0], errors
    for name in names:
        assert load(name, tmp_path / name).manifest.training.nproc == 2
        assert_same_predictions(name, tmp_path / name, trained(name, "cuda"))


def test_an_nccl_rank_stops_when_its_peer_dies(datasets, tmp_path):
    job = [str(datasets["words"].root), str(tmp_path), settings_of("bilstm") | {"epochs": 10_000}]
    ranks = start_ranks(TRAIN_EACH, json.dumps([job]))
    try:
        wait_until(lambda: any(path.stat().st_size for path in tmp_path.rglob("metrics.jsonl")))
    finally:
        ranks[1].kill()
    # gloo may notice first, or NCCL's watchdog, which aborts the process.
    assert re.search("lost contact with another|remote process exited", errors_of(ranks, 30)[0])
    assert ranks[0].returncode in (1, -signal.SIGABRT)


def test_an_nccl_error_keeps_its_cause(datasets, tmp_path):
    job = [str(datasets["words"].root), str(tmp_path), settings_of("bilstm")]
    errors = errors_of(start_ranks(TRAIN_EACH, json.dumps([job]), as_two_machines=False))
    assert re.search("GramshardError: Rank 0 cannot reach .* Duplicate GPU", errors[0]), errors


@pytest.mark.skipif(GPUS < 2, reason="needs two GPUs")
@pytest.mark.parametrize("name", ["fasttext", "bilstm"])
def test_two_gpus_train_the_model_that_one_does(datasets, trained, tmp_path, name):
    train(datasets["words"].root, tmp_path, nproc=2, device="cuda", **settings_of(name))
    assert_same_predictions(name, tmp_path, trained(name, "cuda"))
