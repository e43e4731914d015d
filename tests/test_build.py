"""`build` through real Beam and real worker processes."""

import json
import os
import signal
import subprocess
import sys

import pytest
from helpers import (
    family_of,
    is_gone,
    listening_addresses,
    run_command,
    start_command,
    topic_rows,
    wait_until,
    write_csv,
)

from gramshard.inspection.verification import find_faults
from gramshard.pipelines import build
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.errors import GramshardError


@pytest.fixture(scope="module")
def large_file(tmp_path_factory):
    """Several parts, each slow enough to interrupt."""
    rows = [
        (f"{text} ({n}-x) ({n}-y)", label)
        for n, (text, label) in enumerate(topic_rows(9_000, longest=600))
    ]
    return write_csv(tmp_path_factory.mktemp("large") / "large.csv", rows)


def start_and_reach_tokenizing(large_file, output):
    process = start_command("build", large_file, "-o", output, start_new_session=True)
    wait_until(lambda: list(output.parent.glob(".*.work-*/tokens/*.json")))
    return process, family_of(process)


@pytest.mark.parametrize("workers", [1, 3])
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
    with pytest.raises(GramshardError, match="Pass --overwrite"):
        build(train, output, min_count=3)
    one_class = write_csv(tmp_path / "one.csv", [("a", "x"), ("b", "x")])
    with pytest.raises(GramshardError, match=r"^Only one class.*--label\.$"):
        build(one_class, output, overwrite=True)
    assert Dataset(output).manifest == old
    assert find_faults(Dataset(output)) == []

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


def test_a_killed_build_leaves_no_process_or_dataset_and_continues(large_file, tmp_path):
    process, family = start_and_reach_tokenizing(large_file, tmp_path / "out")
    assert listening_addresses(family) == set()
    process.kill()
    process.communicate()
    wait_until(lambda: all(map(is_gone, family)), seconds=10)
    with pytest.raises(GramshardError, match="not a gramshard dataset"):
        Dataset(tmp_path / "out")

    again = run_command("build", large_file, "-o", tmp_path / "out", "--json")
    assert json.loads(again.stdout)["parts_reused"] >= 1
    build(large_file, tmp_path / "unbroken")
    assert Dataset(tmp_path / "out").manifest == Dataset(tmp_path / "unbroken").manifest


def test_ctrl_c_stops_a_build_with_one_line(large_file, tmp_path):
    process, family = start_and_reach_tokenizing(large_file, tmp_path / "out")
    with pytest.raises(GramshardError, match="already running"):
        build(large_file, tmp_path / "out")
    os.killpg(process.pid, signal.SIGINT)
    assert process.communicate(timeout=20)[1] == "Stopped. Run the same command to continue.\n"
    assert process.returncode == 130
    wait_until(lambda: all(map(is_gone, family)), seconds=10)

    build(write_csv(tmp_path / "other.csv", topic_rows(9)), tmp_path / "out")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["other.csv", "out"]


def test_a_killed_worker_stops_a_build_with_one_line(large_file, tmp_path):
    process, family = start_and_reach_tokenizing(large_file, tmp_path / "out")
    next(child for child in family if "popen_loky" in " ".join(child.cmdline())).kill()
    (line,) = process.communicate(timeout=20)[1].splitlines()
    assert line.startswith("Error: A worker process died")
    assert process.returncode == 1
