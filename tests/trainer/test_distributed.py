"""Training on several real processes, and killing them."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import (
    SUPPORT,
    build_directly,
    flip_bit,
    json_lines,
    start_command,
    topic_rows,
    wait_until,
    write_csv,
)
from processes import family_of, is_gone, listening_addresses
from servers import free_ports

from gramshard.runtime.errors import GramshardError
from gramshard.trainer import evaluate, load_model, train
from gramshard.trainer.training.checkpoints import Checkpoint
from gramshard.trainer.training.spawn import loopback_environment

LONG_RUN = {"epochs": 6, "batch_size": 16, "lr": 0.05, "device": "cpu"}
LONG_FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in LONG_RUN.items()]


def assert_same_model(first, second):
    a, b = load_model(first), load_model(second)
    torch.testing.assert_close(a.model.state_dict(), b.model.state_dict(), rtol=1e-4, atol=1e-5)
    if not a.manifest.settings.clip:  # the step is fused
        assert torch.equal(a.model.table.weight, b.model.table.weight)
    for name in ("steps", "epochs", "best_epoch", "loss", "valid_accuracy"):
        expected = pytest.approx(getattr(b.manifest.training, name), rel=1e-5)
        assert getattr(a.manifest.training, name) == expected


def checkpoint_step(output):
    paths = list(output.glob("data-*/checkpoint.safetensors"))
    return Checkpoint.parse(paths[0].read_bytes(), paths[0]).state.step if paths else 0


def logged_steps(output):
    return sum(path.read_text().count("\n") for path in output.glob("data-*/metrics.jsonl"))


def start_training(dataset, output, nproc, *flags):
    words = ["train", dataset.root, "-o", output, "--nproc", nproc, *LONG_FLAGS, *flags]
    return start_command(*words, start_new_session=True)


def start_agents(dataset, folder, *flags_of_each):
    """Two torchrun agents, as two machines would run them, that meet through a file."""
    launcher = [
        *(sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"),
        *("--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--rdzv-id=test"),
        *(f"--rdzv-endpoint={folder / 'rendezvous'}", "--local-addr=127.0.0.1"),
    ]
    environment = os.environ | loopback_environment() | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    command = [*launcher, "-m", "gramshard.cli", "train", dataset.root, "--json", *LONG_FLAGS]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return [subprocess.Popen(command + own, env=environment, **pipes) for own in flags_of_each]


@pytest.fixture(scope="module")
def unbroken(dataset, tmp_path_factory):
    output = tmp_path_factory.mktemp("unbroken")
    train(dataset.root, output, **LONG_RUN)
    return output


@pytest.mark.parametrize("nproc", [2, 3])
def test_any_number_of_ranks_gives_the_same_model(dataset, model, tmp_path, nproc):
    summary = train(dataset.root, tmp_path, nproc=nproc, device="cpu").summary
    assert summary.nproc == nproc
    assert_same_model(tmp_path, model)
    assert summary.valid_accuracy == evaluate(tmp_path, dataset.root, "valid").accuracy


@pytest.mark.parametrize("clip", [None, 0.5], ids=["fused", "autograd"])
def test_ranks_with_no_rows_change_nothing(tmp_path, clip):
    file = write_csv(tmp_path / "a.csv", topic_rows(9))
    valid = write_csv(tmp_path / "b.csv", topic_rows(2, seed=1))
    dataset = build_directly(tmp_path / "dataset", file, valid=valid, format="webdataset")
    for nproc in (1, 3):
        train(
            dataset.root, tmp_path / str(nproc), nproc=nproc, batch_size=2, clip=clip, device="cpu"
        )
    assert_same_model(tmp_path / "1", tmp_path / "3")


def test_bytes_exchanged_follow_the_batch_and_not_the_vocabulary(tmp_path):
    script = SUPPORT / "count_exchanged_bytes.py"
    environment = os.environ | loopback_environment()
    ranks = [
        subprocess.Popen(
            [sys.executable, script, tmp_path / "meeting", rank],
            env=environment,
            stdout=subprocess.PIPE,
        )
        for rank in "01"
    ]
    usual, large_vocabulary, large_batch = json.loads(
        ranks[0].communicate(timeout=60)[0].splitlines()[-1]
    )
    assert ranks[1].wait() == 0
    assert large_vocabulary == pytest.approx(usual, rel=0.1)
    assert large_batch == pytest.approx(10 * usual, rel=0.3)


def test_two_torchrun_agents_on_loopback_with_no_shared_model_folder(dataset, unbroken, tmp_path):
    outputs = [tmp_path / "a", tmp_path / "b"]
    agents = start_agents(dataset, tmp_path, *(["-o", output] for output in outputs))
    wait_until(lambda: any(map(logged_steps, outputs)))
    assert listening_addresses(p for agent in agents for p in family_of(agent)) == {"127.0.0.1"}
    (summary,) = json_lines("".join(agent.communicate(timeout=120)[0] for agent in agents))
    assert [agent.returncode for agent in agents] == [0, 0]
    assert summary["nproc"] == 2
    (written,) = filter(Path.exists, outputs)
    assert_same_model(written, unbroken)


def test_under_torchrun_a_rank_says_that_it_lost_its_peer(dataset, tmp_path):
    agents = start_agents(dataset, tmp_path, *[["-o", tmp_path / "model"]] * 2)
    wait_until(lambda: logged_steps(tmp_path / "model"))
    family_of(agents[0])[1].kill()
    errors = [agent.communicate(timeout=30)[1] for agent in agents]
    assert "lost contact with another rank" in errors[1]


def test_ranks_with_unlike_settings_are_refused(dataset, tmp_path):
    agents = start_agents(
        dataset, tmp_path, *(["-o", tmp_path / "m", f"--seed={n}"] for n in (0, 1))
    )
    errors = "".join(agent.communicate(timeout=60)[1] for agent in agents)
    assert "Rank 1 has another dataset or other settings" in errors


def test_after_kills_at_random_moments_any_ranks_reach_the_unbroken_model(
    dataset, unbroken, tmp_path
):
    rng = random.Random(0)
    for nproc in (2, 1, 3):
        goal = checkpoint_step(tmp_path) + rng.randrange(60, 130)
        process = start_training(dataset, tmp_path, nproc, "--checkpoint-seconds", 0)
        wait_until(lambda goal=goal: logged_steps(tmp_path) > goal)
        family = family_of(process)
        assert listening_addresses(family) == ({"127.0.0.1"} if nproc > 1 else set())
        process.kill()
        process.communicate()
        wait_until(lambda family=family: all(map(is_gone, family)), seconds=10)
    step = checkpoint_step(tmp_path)

    assert train(dataset.root, tmp_path, **LONG_RUN).summary.resumed_from_step == step > 180
    assert_same_model(tmp_path, unbroken)
    entries = json_lines(next(tmp_path.rglob("metrics.jsonl")).read_text())
    steps = [entry["step"] for entry in entries if "loss" in entry]
    assert steps == sorted(set(steps))
    assert [entry["epoch"] for entry in entries if "valid_loss" in entry] == [1, 2, 3, 4, 5, 6]
    assert not list(tmp_path.rglob("*checkpoint*"))


@pytest.mark.parametrize(
    ("nproc", "send"),
    [
        (1, lambda process: process.terminate()),
        (2, lambda process: process.terminate()),
        (2, lambda process: os.killpg(process.pid, signal.SIGINT)),
    ],
    ids=["SIGTERM", "SIGTERM to a parent", "Ctrl-C"],
)
def test_a_signal_writes_a_checkpoint(dataset, unbroken, tmp_path, nproc, send):
    process = start_training(dataset, tmp_path, nproc)
    wait_until(lambda: logged_steps(tmp_path))
    send(process)
    (line,) = process.communicate(timeout=20)[1].splitlines()
    step = checkpoint_step(tmp_path)
    assert line.startswith(f"Stopped after step {step}, with a checkpoint.")
    assert process.returncode == 130

    path = next(tmp_path.glob("data-*/checkpoint.safetensors"))
    flip_bit(path, -5)
    with pytest.raises(GramshardError, match=r"checkpoint\.safetensors is damaged"):
        train(dataset.root, tmp_path, **LONG_RUN)
    flip_bit(path, -5)
    assert train(dataset.root, tmp_path, **LONG_RUN).summary.resumed_from_step == step > 0
    assert_same_model(tmp_path, unbroken)


def test_when_a_rank_dies_the_others_stop_and_say_why(dataset, tmp_path):
    process = start_training(dataset, tmp_path, 3)
    wait_until(lambda: logged_steps(tmp_path))
    family = family_of(process)
    next(rank for rank in family[1:] if rank.environ()["RANK"] == "1").kill()
    assert "Error: Rank 1 was killed by SIGKILL" in process.communicate(timeout=15)[1]
    assert process.returncode == 1
    assert all(map(is_gone, family))


def test_a_damaged_shard_stops_every_rank_with_its_name(dataset, tmp_path):
    root = shutil.copytree(dataset.root, tmp_path / "copy")
    shard = dataset.split("train").shards[1].path
    flip_bit(root / shard, 3_000)
    with pytest.raises(GramshardError, match=f"{shard} is damaged"):
        train(root, tmp_path / "model", nproc=2, device="cpu")
    assert not (tmp_path / "model" / "model.json").exists()


def test_a_launched_script_can_train_twice(dataset, tmp_path):
    script = "import sys; from gramshard.trainer import train\n"
    script += "for n in range(3): train(sys.argv[1], f'{sys.argv[2]}/{n}', epochs=1, seed=n)"
    common = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_ports(1)[0])}
    command = [sys.executable, "-c", script, dataset.root, tmp_path]
    environment = os.environ | loopback_environment() | common
    ranks = [subprocess.Popen(command, env=environment | {"RANK": rank}) for rank in "01"]
    try:
        assert [rank.wait(timeout=60) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    assert [load_model(tmp_path / n).manifest.training.nproc for n in "012"] == [2, 2, 2]
