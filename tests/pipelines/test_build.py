"""`build` through real Beam and real worker processes."""

import json
import os
import re
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
from helpers import GRAMSHARD, run_command, start_command, topic_rows, wait_until, write_csv
from processes import family_of, is_gone, listening_addresses

from gramshard.inspection.verification import find_faults
from gramshard.pipelines import build
from gramshard.pipelines.engine.workers import has_pool, run_with_pool
from gramshard.runtime.errors import GramshardError
from gramshard.schemas.dataset import Dataset


def start_and_reach_tokenizing(large_file, output):
    process = start_command("build", large_file, "-o", output, start_new_session=True)
    wait_until(lambda: list(output.parent.glob(".*.work-*/done/tokenize/[0-9]*")))
    return process, family_of(process)


@pytest.mark.parametrize("workers", [1, 2, 5])
def test_beam_gives_the_bytes_of_the_plain_steps(corpus, dataset, tmp_path, workers):
    summary = build(
        corpus / "train.csv", tmp_path / "out", test=corpus / "test.csv", workers=workers
    )
    assert Dataset(tmp_path / "out").manifest == dataset.manifest
    assert (summary.parts, summary.parts_reused) == (2, 0)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_script_needs_no_main_guard_and_hears_nothing_from_beam(corpus, tmp_path):
    (tmp_path / "script.py").write_text(
        "import logging, sys\n"
        "from gramshard.pipelines import build\n"
        f"build(train=[{str(corpus / 'train.csv')!r}], output='dataset')\n"
        "print(logging.root.handlers, 'torch' in sys.modules)\n"
    )
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("[] False\n", "")
    assert find_faults(Dataset(tmp_path / "dataset")) == []


def test_only_overwrite_replaces_and_only_our_own_files(corpus, tmp_path):
    output, train = tmp_path / "out", corpus / "train.csv"
    build(train, output)
    old = Dataset(output).manifest
    own_files = [output / "notes.txt", (output / old.vocab.path).with_name("mine.arrow")]
    for path in own_files:
        path.write_text("mine")

    assert build(train, output).up_to_date
    with pytest.raises(GramshardError, match="Pass `overwrite=True`"):
        build(train, output, min_count=3)
    one_class = write_csv(tmp_path / "one.csv", [("a", "x"), ("b", "x")])
    with pytest.raises(GramshardError) as caught:
        build(one_class, output, overwrite=True)
    assert re.fullmatch(r"Only one class.*pass `label`\.", str(caught.value))
    assert Dataset(output).manifest == old
    assert [fault.partition(" is a stray")[0] for fault in find_faults(Dataset(output))] == sorted(
        map(str, own_files)
    )

    build(train, output, min_count=3, overwrite=True)
    assert Dataset(output).manifest.settings.min_count == 3
    assert not any((output / file.path).exists() for file in old.files())
    assert [path.read_text() for path in own_files] == ["mine", "mine"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["one.csv", "out"]


def test_a_changed_input_is_noticed(tmp_path):
    train = write_csv(tmp_path / "train.csv", topic_rows(30))
    build(train, tmp_path / "out", work_dir=tmp_path / "scratch")
    assert list((tmp_path / "scratch").iterdir()) == []
    write_csv(train, topic_rows(30)[::-1])
    with pytest.raises(GramshardError, match="other inputs or settings"):
        build(train, tmp_path / "out")


def test_a_killed_build_leaves_no_process_or_dataset_and_continues(
    large_file, large_dataset, tmp_path
):
    process, family = start_and_reach_tokenizing(large_file, tmp_path / "out")
    assert listening_addresses(family) == set()
    process.kill()
    process.communicate()
    wait_until(lambda: all(map(is_gone, family)), seconds=10)
    with pytest.raises(GramshardError, match="not a gramshard dataset"):
        Dataset(tmp_path / "out")

    again = run_command("build", large_file, "-o", tmp_path / "out", "--json")
    assert json.loads(again.stdout)["parts_reused"] >= 1
    assert Dataset(tmp_path / "out").manifest == large_dataset.manifest
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_pipeline_that_fails_leaves_no_pool_for_the_next_job(tmp_path):
    job = SimpleNamespace(work=tmp_path, blocked_imports=(), preloads=tuple)
    with pytest.raises(ZeroDivisionError):
        run_with_pool(job, 1, None, lambda: 1 / (not has_pool(job)))
    assert not has_pool(job)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_stops_a_build_with_one_line(large_file, tmp_path, number):
    process, family = start_and_reach_tokenizing(large_file, tmp_path / "out")
    for other in ({}, {"min_count": 3, "work_dir": tmp_path / "elsewhere"}):
        with pytest.raises(GramshardError, match="already running"):
            build(large_file, tmp_path / "out", **other)
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
    assert process.communicate(timeout=20)[1] == "Stopped. Run the same command to continue.\n"
    assert process.returncode == 130
    wait_until(lambda: all(map(is_gone, family)), seconds=10)

    build(write_csv(tmp_path / "other.csv", topic_rows(9)), tmp_path / "out")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["other.csv", "out"]


def test_a_killed_worker_stops_a_build_with_one_line(large_file, tmp_path):
    process, family = start_and_reach_tokenizing(large_file, tmp_path / "out")
    next(child for child in family if "_run_child" in " ".join(child.cmdline())).kill()
    (line,) = process.communicate(timeout=20)[1].splitlines()
    assert line.startswith("Error: A worker process died")
    assert process.returncode == 1


def on_small_disk(folder, megabytes, script):
    """Runs a shell script in `folder`, where `disk` is a file system of that size."""
    (folder / "disk").mkdir()
    mount = f"mount -t tmpfs -o size={megabytes}m none disk"
    shell = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if subprocess.run([*shell, mount], cwd=folder).returncode:
        pytest.skip("this system lets no test mount a small disk")
    environment = os.environ | {"gramshard": GRAMSHARD}
    options = {"cwd": folder, "env": environment, "capture_output": True, "text": True}
    return subprocess.run([*shell, f"{mount} && {script}"], timeout=180, **options)


def test_too_little_room_is_reported_before_any_work(large_file, tmp_path):
    done = on_small_disk(tmp_path, 20, f'"$gramshard" build {large_file} -o out --work-dir disk')
    assert done.returncode == 1
    assert re.fullmatch(
        r"Error: .* too little space for the work files.*--work-dir.\n", done.stderr
    )
    assert [path.name for path in tmp_path.iterdir()] == ["disk"]


def test_a_build_continues_after_the_disk_filled_up(large_file, large_dataset, tmp_path):
    script = f"""
        "$gramshard" build {large_file} -o out --work-dir disk --workers 1 2>first.log &
        until ls disk/.*/done/tokenize/[0-9]* >/dev/null 2>&1; do sleep 0.02; done
        while kill -0 $! 2>/dev/null; do cat /dev/zero >>disk/filler 2>/dev/null; sleep 0.02; done
        ls out
        rm disk/filler
        "$gramshard" build {large_file} -o out --work-dir disk --json
    """
    done = on_small_disk(tmp_path, 200, script)
    assert re.fullmatch(r"Error: The disk is full, at .*\n", (tmp_path / "first.log").read_text())
    assert json.loads(done.stdout)["parts_reused"] >= 1
    assert Dataset(tmp_path / "out").manifest == large_dataset.manifest
