"""Beam's options, and builds on a real Dask cluster."""

import json
import os
import signal
import sys

import psutil
import pytest
from helpers import (
    SUPPORT,
    content_of,
    json_lines,
    run_command,
    start_command,
    wait_until,
    write_csv,
)
from processes import family_of, listening_addresses
from servers import dask_cluster, free_ports

from gramshard.pipelines import build
from gramshard.pipelines.engine.dask_clusters import wake_when_workers_die
from gramshard.schemas.dataset import Dataset


def on_dask(address):
    return ["--", "--runner=DaskRunner", f"--dask_client_address={address}"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("dask")) as started:
        yield started


def test_dask_gives_the_same_bytes_and_uses_both_workers(
    cli, cluster, large_file, large_dataset, tmp_path, monkeypatch
):
    address, scheduler, workers = cluster
    monkeypatch.chdir(large_file.parent)  # the workers are in another folder
    written = [psutil.Process(worker.pid).io_counters().write_chars for worker in workers]
    done = cli("build", large_file.name, "-o", tmp_path / "out", "--json", *on_dask(address))
    assert done.status == 0, done.err
    assert json.loads(done.out)["parts"] == 3 and "Tokenize" in done.err
    assert content_of(Dataset(tmp_path / "out")) == content_of(large_dataset)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    for worker, before in zip(workers, written, strict=True):
        assert psutil.Process(worker.pid).io_counters().write_chars - before > 5e6
    processes = [each for process in (scheduler, *workers) for each in family_of(process)]
    assert listening_addresses(processes) == {"127.0.0.1"}


def test_an_error_on_a_dask_worker_is_one_line(cli, cluster, tmp_path):
    one = write_csv(tmp_path / "one.csv", [("a", "x"), ("b", "x")])
    done = cli("build", one, "-o", tmp_path / "out", *on_dask(cluster[0]))
    assert done.status == 1
    assert done.err.startswith("Error: Only one class") and done.err.endswith("pass --label.\n")
    assert [path.name for path in tmp_path.iterdir()] == ["one.csv"]


def test_dask_with_everything_in_s3_outlives_a_killed_worker(
    s3, large_file, large_dataset, tmp_path
):
    (s3 / "large.csv").put(large_file.read_bytes())
    with dask_cluster(tmp_path) as (address, _, workers):
        process = start_command("build", s3 / "large.csv", "-o", s3 / "out", *on_dask(address))
        work = wait_until(lambda: [path for path in s3.iterdir() if ".work-" in path.name])[0]
        wait_until((work / "done/tokenize").exists)
        workers[0].kill()
        assert "Built s3://" in process.communicate(timeout=120)[1]
    assert content_of(Dataset(s3 / "out")) == content_of(large_dataset)
    assert sorted(path.name for path in s3.iterdir()) == ["large.csv", "out"]


def test_what_a_dead_worker_lost_does_not_stay_in_dasks_queue(tmp_path):
    """It dies while the other worker's slots are full of tasks that wait for its results."""
    from distributed import Client, wait

    with dask_cluster(tmp_path) as (address, *_), Client(address) as client:
        wake_when_workers_die(client)
        (dying, pid), (living, _) = client.run(os.getpid).items()
        roots = client.map(abs, range(8))
        on_dying = {"workers": dying, "allow_other_workers": True}
        lost = [client.submit(sum, roots, n, **on_dying) for n in (0, 1)]
        del roots
        wait(lost)
        wait_until(lambda: sum(map(len, client.has_what().values())) == len(lost))
        os.kill(pid, signal.SIGSTOP)
        ends = [client.submit(pow, x, n, workers=living) for x in lost for n in (1, 2)]
        wait_until(lambda: len(client.processing()[living]) == len(ends))
        os.kill(pid, signal.SIGKILL)
        assert [end.result(timeout=60) for end in ends] == [28, 28**2, 29, 29**2]


def test_dask_without_an_address_listens_on_loopback_alone(corpus, dataset, tmp_path):
    words = [corpus / "train.csv", "--test", corpus / "test.csv", "-o", tmp_path / "out"]
    process = start_command("build", *words, "--", "--runner", "dask")
    wait_until(lambda: list(tmp_path.glob(".*/done/read.json")) or process.poll())
    assert listening_addresses(family_of(process)) == {"127.0.0.1"}
    assert "Traceback" not in process.communicate(timeout=120)[1]
    assert Dataset(tmp_path / "out").manifest == dataset.manifest


def test_a_runner_that_is_not_built_in_gets_the_same_pipeline(corpus, dataset, tmp_path):
    options = ["--runner=BundleBasedDirectRunner"]
    files = {"train": corpus / "train.csv", "test": corpus / "test.csv"}
    build(**files, output=tmp_path / "out", beam_options=options, shared_disk=True)
    assert Dataset(tmp_path / "out").manifest == dataset.manifest


def test_beams_own_process_mode_still_opens_no_port(large_file, tmp_path):
    options = ["--runner=DirectRunner", "--direct_running_mode=multi_processing"]
    process = start_command("build", large_file, "-o", tmp_path / "out", "--", *options)
    wait_until(lambda: list(tmp_path.glob(".*/done/read.json")) or process.poll())
    assert listening_addresses(family_of(process)) == set()
    process.kill()
    process.communicate()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--runner=DataflowRunner --project=p", "(--work-dir) is local"),
        ("--runner=FlinkRunner", "(--work-dir) is local"),
        ("--runner=DaskRunner --dask_client_address=tcp://far.invalid:1", "(--work-dir) is local"),
        ("--runner=Nonesuch", "--runner=Nonesuch"),
        ("--runer=DaskRunner", "--runer=DaskRunner is not one of Beam's options"),
        ("--min-count 3", "Ours go before the --"),
        ("--direct_num_workers=many", "invalid int"),
        ("--dask_client_address=127.0.0.1:1", "needs --runner=DaskRunner"),
    ],
)
def test_what_cannot_work_is_refused_before_any_work(cli, corpus, tmp_path, options, message):
    done = cli("build", corpus / "train.csv", "-o", tmp_path / "out", "--", *options.split())
    assert done.status == 2
    assert message in done.err and len(done.err.splitlines()) == 1
    assert list(tmp_path.iterdir()) == []


def test_a_scheduler_that_does_not_answer_is_named(cli, corpus, tmp_path):
    address = f"tcp://127.0.0.1:{free_ports(1)[0]}"
    words = [*on_dask(address), "--dask_connection_timeout=1"]
    done = cli("build", corpus / "train.csv", "-o", tmp_path / "out", *words)
    assert done.status == 1 and f"No Dask scheduler answers at {address}" in done.err


@pytest.fixture
def on_flink(tmp_path, monkeypatch):
    """The words that send a build to Beam's FlinkRunner, with a stand-in for its job server."""
    launcher = tmp_path / "java"
    launcher.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{SUPPORT / "job_server.py"}" "$@"\n')
    launcher.chmod(0o755)
    monkeypatch.setenv("JOB_SERVER_LOG", str(tmp_path / "log"))
    (tmp_path / "log").touch()
    return [
        *("-o", tmp_path / "out", "--shared-disk", "--", "--runner=FlinkRunner"),
        *(f"--job_server_java_launcher={launcher}", f"--flink_job_server_jar={launcher}"),
        "--environment_type=beam:env:embedded_python:v1",
    ]


def test_ctrl_c_cancels_a_flink_job(corpus, tmp_path, on_flink):
    (tmp_path / "hold").touch()
    process = start_command("build", corpus / "test.csv", *on_flink, start_new_session=True)
    wait_until(lambda: "watched" in (tmp_path / "log").read_text())
    os.killpg(process.pid, signal.SIGINT)
    assert "Stopped. Run the same command to continue." in process.communicate(timeout=60)[1]
    first, *_, last = json_lines((tmp_path / "log").read_text())
    assert last == {"cancelled": True}
    assert first["options"]["beam:option:sdk_worker_parallelism:v1"] == "0"


def test_a_lasting_error_on_flink_is_not_called_retryable(tmp_path, on_flink):
    one = write_csv(tmp_path / "one.csv", [("a", "x"), ("b", "x")])
    lines = run_command("build", one, *on_flink).stderr.splitlines()  # among Beam's own log
    (error,) = (line for line in lines if line.startswith("Error:"))
    assert error.startswith("Error: Only one class") and error.endswith("pass --label.")
    assert not list(tmp_path.glob(".*.work-*"))
