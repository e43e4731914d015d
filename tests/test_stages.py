"""Stages can be repeated, continued and raced, and their work files stay few."""

import shutil

import numpy as np
import pyarrow as pa
import pytest
from helpers import build_directly, content_of, prepare_build, run_stages, topic_rows, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st

from gramshard.inspection.verification import find_faults
from gramshard.pipelines import build, stages
from gramshard.pipelines.shuffle import Shuffle
from gramshard.pipelines.work_folder import start_work
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.errors import GramshardError

SMALL = {"part_chars": 5_000, "shard_bytes": 20_000, "piece_bytes": 30_000}


@pytest.fixture
def train(corpus):
    return corpus / "train.csv"


@settings(max_examples=12)
@given(st.integers(1, 300), st.integers(1, 40))
def test_a_shuffle_delivers_each_row_once(tmp_path_factory, corpus, parts, targets):
    job = prepare_build(tmp_path_factory.mktemp("shuffle") / "out", corpus / "test.csv")
    shuffle, aims = Shuffle(job, "rows", parts, targets), np.arange(3 * parts) ** 2 % targets
    for part, numbers in enumerate(np.arange(3 * parts).reshape(parts, 3)):
        shuffle.scatter(part, pa.record_batch({"n": numbers}), aims[numbers])
    for task in range(shuffle.merges):
        shuffle.merge(task)
    for target in range(targets):
        found = sorted(shuffle.gather(target)["n"].to_pylist())
        assert found == np.flatnonzero(aims == target).tolist()
    assert len(list(job.work.glob("*rows/*"))) <= 1.2 * parts + 3


def test_one_hop_and_two_give_the_same_bytes(train, tmp_path, monkeypatch):
    chosen = {"sizes": SMALL, "dedupe": True, "ngrams": 3}
    one = build_directly(tmp_path / "one", train, **chosen)
    monkeypatch.setattr("gramshard.pipelines.shuffle._MOST_PARTS_FOR_ONE_HOP", 0)
    two = build_directly(tmp_path / "two", train, **chosen)
    assert content_of(one) == content_of(two)
    assert one.manifest.statistics.checksum == two.manifest.statistics.checksum


@pytest.mark.parametrize("ngrams", [1, 2])
def test_starting_over_after_each_stage_changes_no_byte(train, tmp_path, ngrams):
    job = prepare_build(tmp_path / "out", train, sizes=SMALL, ngrams=ngrams)
    for reached in range(len(stages.stages_of(job))):
        run_stages(job, stages.stages_of(job)[: reached + 1])
    stages.finish(job)
    stages.finish(job)
    unbroken = build_directly(tmp_path / "unbroken", train, sizes=SMALL, ngrams=ngrams)
    assert Dataset(tmp_path / "out").manifest == unbroken.manifest


def test_work_files_go_once_nothing_reads_them(train, tmp_path):
    job = prepare_build(tmp_path / "out", train, sizes=SMALL)
    run_stages(job)
    assert {path.parent.name for path in job.work.glob("*/*.arrow")} == {
        "merged-encoded",
        "token-leaders",
        "bigram-leaders",
    }


def test_shards_deleted_between_two_runs_are_written_again(train, tmp_path):
    job = prepare_build(tmp_path / "out", train)
    run_stages(job)
    shutil.rmtree(tmp_path / "out")
    with pytest.raises(GramshardError, match="deleted during the build"):
        stages.finish(job)
    summary = build(train, tmp_path / "out")
    assert summary.parts_reused == summary.parts == 1
    assert find_faults(Dataset(tmp_path / "out")) == []


def test_a_damaged_work_file_stops_the_build_and_the_next_starts_afresh(train, tmp_path):
    job = prepare_build(tmp_path / "out", train)
    run_stages(job, stages.stages_of(job)[:6])
    (job.work / "tokens/0.arrow").write_bytes(b"")
    with pytest.raises(GramshardError, match=r"work file .* missing or damaged"):
        build(train, tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


def test_of_two_racing_builds_the_second_is_refused_and_the_first_stays_whole(train, tmp_path):
    first, second = (prepare_build(tmp_path / "out", train, min_count=n) for n in (2, 3))
    run_stages(first)
    run_stages(second)
    stages.finish(first)
    with pytest.raises(GramshardError, match="other inputs or settings"):
        stages.finish(second)
    assert Dataset(tmp_path / "out").manifest.key == first.key
    assert find_faults(Dataset(tmp_path / "out")) == []

    assert build(train, tmp_path / "out").up_to_date  # and it tidies up, as the first never did
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        first.data.name,
        "manifest.json",
    }


def test_an_input_that_changes_under_a_build_stops_it(tmp_path):
    job = prepare_build(tmp_path / "out", write_csv(tmp_path / "a.csv", topic_rows(30)))
    write_csv(tmp_path / "a.csv", topic_rows(33))
    with pytest.raises(GramshardError, match=r"a\.csv changed while it was read"):
        run_stages(job)


def test_a_worker_with_another_spacy_is_refused(train, tmp_path):
    job = prepare_build(tmp_path / "out", train)
    with pytest.raises(GramshardError, match=r"A worker has spacy .* started with 1\.0"):
        run_stages(job.model_copy(update={"versions": job.versions | {"spacy": "1.0"}}))


def test_work_left_by_other_versions_is_not_continued(train, tmp_path):
    job = prepare_build(tmp_path / "out", train)
    run_stages(job)
    start_work(job, {})
    assert stages.finished_tasks(job, stages.TOKENIZE) == [0]
    start_work(job.model_copy(update={"versions": job.versions | {"pyarrow": "1.0"}}), {})
    assert stages.finished_tasks(job, stages.TOKENIZE) == []
