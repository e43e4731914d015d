"""Stages can be repeated, continued and raced, and their work files stay few."""

import shutil

import numpy as np
import pyarrow as pa
import pytest
from helpers import build_directly, content_of, prepare_build, run_stages, topic_rows, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st

from gramshard.inspection.verification import find_faults
from gramshard.pipelines import build
from gramshard.pipelines.engine import shuffle as shuffle_module
from gramshard.pipelines.engine import tasks
from gramshard.pipelines.engine.job import Job
from gramshard.pipelines.engine.markers import finished_tasks
from gramshard.pipelines.engine.shuffle import Shuffle
from gramshard.pipelines.engine.stages import Step
from gramshard.pipelines.engine.work_folder import start_work, using_work_folder
from gramshard.pipelines.steps import write_shards
from gramshard.runtime.errors import GramshardError, RetryableError
from gramshard.schemas.dataset import Dataset

SMALL = {"part_chars": 5_000, "shard_bytes": 20_000, "piece_bytes": 30_000}


def through_tokenize(job):
    stages = tasks.stages_of(job)
    return stages[: [stage.name for stage in stages].index("Tokenize") + 1]


@pytest.fixture
def train(corpus):
    return corpus / "train.csv"


@settings(max_examples=12)
@given(st.integers(1, 300), st.integers(1, 40))
def test_a_shuffle_delivers_each_row_once(tmp_path_factory, corpus, parts, targets):
    job = prepare_build(tmp_path_factory.mktemp("shuffle") / "out", corpus / "test.csv")
    job = job.model_copy(update={"is_small": False})
    shuffle, aims = Shuffle("rows", lambda _: (parts, targets)), np.arange(3 * parts) ** 2 % targets
    for part, numbers in enumerate(np.arange(3 * parts).reshape(parts, 3)):
        shuffle.scatter(job, part, pa.record_batch({"n": numbers}), aims[numbers])
    run_stages(job, [shuffle.merge_stage("Merge")])
    for target in range(targets):
        found = sorted(shuffle.gather(job, target)["n"].to_pylist())
        assert found == np.flatnonzero(aims == target).tolist()
    assert len(list(job.work.glob("*rows/*"))) <= 1.2 * parts + 3


def test_a_small_build_has_no_merge_stages(train, tmp_path):
    for sizes, merges in ((None, False), (SMALL, True)):
        stages = tasks.stages_of(prepare_build(tmp_path / "out", train, sizes=sizes))
        assert any(stage.name.startswith("Merge") for stage in stages) == merges


def test_one_hop_and_two_give_the_same_bytes(train, tmp_path, monkeypatch):
    chosen = {"sizes": SMALL, "dedupe": True, "ngrams": 3}
    one = build_directly(tmp_path / "one", train, **chosen)
    monkeypatch.setattr("gramshard.pipelines.engine.shuffle._MOST_PARTS_FOR_ONE_HOP", 0)
    two = build_directly(tmp_path / "two", train, **chosen)
    assert content_of(one) == content_of(two)
    assert one.manifest.statistics.checksum == two.manifest.statistics.checksum


@pytest.mark.parametrize("ngrams", [1, 2])
def test_starting_over_after_each_stage_changes_no_byte(train, tmp_path, ngrams):
    job = prepare_build(tmp_path / "out", train, sizes=SMALL, ngrams=ngrams)
    for reached in range(len(tasks.stages_of(job))):
        run_stages(job, tasks.stages_of(job)[: reached + 1])
    tasks.finish(job)
    tasks.finish(job)
    unbroken = build_directly(tmp_path / "unbroken", train, sizes=SMALL, ngrams=ngrams)
    assert Dataset(tmp_path / "out").manifest == unbroken.manifest


def test_work_files_go_once_nothing_reads_them(train, tmp_path):
    job = prepare_build(tmp_path / "out", train, sizes=SMALL)
    run_stages(job)
    assert {path.parent.name for path in job.work.glob("*/*.arrow")} == {
        "folds",
        "merged-encoded",
        "top-ngrams",
    }


@pytest.mark.parametrize("most_parts_for_one_hop", [0, 128])
def test_each_step_uses_only_the_folders_it_declares(
    train, tmp_path, monkeypatch, most_parts_for_one_hop
):
    """An undeclared read would find its folder removed, and be made again in silence."""
    monkeypatch.setattr(shuffle_module, "_MOST_PARTS_FOR_ONE_HOP", most_parts_for_one_hop)
    job = prepare_build(tmp_path / "out", train, sizes=SMALL, dedupe=True, ngrams=3)
    job = job.model_copy(update={"is_large": not most_parts_for_one_hop})
    used = {"loading": set(), "create": set()}

    def spy(method):
        real = getattr(Job, method)
        monkeypatch.setattr(
            Job, method, lambda job, name: used[method].add(name) or real(job, name)
        )

    def folders(method):
        names, used[method] = used[method], set()
        return {name.partition("/")[0] for name in names if "/" in name}

    spy("loading"), spy("create")
    for item in job.workflow(job):
        if isinstance(item, Step):
            item.run(job)
        else:
            for task in range(len(item.list_tasks(job))):
                item.run(job, task)
        assert folders("loading") <= {*item.reads} and folders("create") <= {*item.writes}, item
    assert find_faults(Dataset(tmp_path / "out")) == []


def test_shards_deleted_between_two_runs_are_written_again(train, tmp_path):
    job = prepare_build(tmp_path / "out", train)
    run_stages(job)
    shutil.rmtree(tmp_path / "out")
    with pytest.raises(GramshardError, match="deleted or damaged during the build"):
        tasks.finish(job)
    summary = build(train, tmp_path / "out")
    assert summary.parts_reused == summary.parts == 1
    assert find_faults(Dataset(tmp_path / "out")) == []


@pytest.fixture
def steps_run(monkeypatch):
    steps, run_marked = [], tasks.run_and_mark

    def noting(job, step, work):
        mark = run_marked(job, step, work)
        steps.append(step)
        return mark

    monkeypatch.setattr(tasks, "run_and_mark", noting)
    return steps


def test_a_lost_work_file_costs_only_the_tasks_that_made_it(train, tmp_path, steps_run):
    job = prepare_build(tmp_path / "out", train, sizes=SMALL)
    *earlier, encode, merge, write = tasks.stages_of(job)
    run_stages(job, earlier)
    (job.work / "tokens/1.arrow").write_bytes(b"")
    steps_run.clear()
    run_stages(job, [encode, merge, write])
    redone = [step for step in steps_run if step.stage not in (encode.slug, merge.slug, write.slug)]
    assert redone == [("read", 0), ("tokenize", 1)]  # its text had been removed


def test_a_build_through_beam_keeps_its_parts_when_a_file_is_lost(train, dataset, corpus, tmp_path):
    job = prepare_build(tmp_path / "out", train, test=corpus / "test.csv")
    run_stages(job, through_tokenize(job))
    (job.work / "tokens/0.arrow").unlink()
    assert build(train, tmp_path / "out", test=corpus / "test.csv").parts_reused == 2
    assert Dataset(tmp_path / "out").manifest == dataset.manifest


@settings(max_examples=40)
@given(st.data())
def test_any_damage_to_the_work_folder_changes_no_byte(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("damage")
    file = write_csv(folder / "a.csv", [*topic_rows(240, longest=3), ("no label", "")])
    chosen = {"sizes": {"part_chars": 3_000, "piece_bytes": 4_000}, "dedupe": True}
    job = prepare_build(folder / "out", file, **chosen)
    run_stages(job, tasks.stages_of(job)[: data.draw(st.integers(1, len(tasks.stages_of(job))))])
    files = sorted(x for x in job.work.rglob("*") if x.is_file() and "done" not in x.parts)
    for path in data.draw(st.sets(st.sampled_from(files), min_size=1, max_size=4)):
        kept = data.draw(st.sampled_from([None, 0, path.stat().st_size // 2]))
        path.unlink() if kept is None else path.write_bytes(path.read_bytes()[:kept])
    rebuilt, unbroken = (build_directly(folder / x, file, **chosen) for x in ("out", "unbroken"))
    assert rebuilt.manifest == unbroken.manifest


@pytest.mark.parametrize("sizes", [None, {"part_chars": 1_000}])
@pytest.mark.parametrize("lost", ["states", "local-pairs", "merged-keys", "groups", "rejects"])
def test_lost_files_of_the_search_for_near_duplicates_are_made_again(tmp_path, sizes, lost):
    rows = topic_rows(120, longest=60)
    file = write_csv(tmp_path / "a.csv", [*rows, *((f"{x} so", y) for x, y in rows), ("a", "")])
    job = prepare_build(tmp_path / "out", file, sizes=sizes, dedupe=True)
    for stage in tasks.stages_of(job):
        run_stages(job, [stage])
        if files := list(job.work.glob(f"{lost}/0*")):
            files[0].write_bytes(b"")
            break
    rebuilt, unbroken = (
        build_directly(tmp_path / x, file, sizes=sizes, dedupe=True) for x in ("out", "unbroken")
    )
    assert files and rebuilt.manifest == unbroken.manifest


def test_a_lost_file_with_a_damaged_mark_takes_one_more_run(train, tmp_path):
    job = prepare_build(tmp_path / "out", train)
    run_stages(job, through_tokenize(job))
    for name in ("tokens/0.arrow", "done/tokenize/0"):
        (job.work / name).write_bytes(b"")
    with pytest.raises(
        RetryableError, match=r"0\.arrow is missing or damaged\. Finished work is kept"
    ):
        run_stages(job)
    assert find_faults(build_directly(tmp_path / "out", train)) == []


def test_an_error_of_arrows_own_keeps_the_work(train, tmp_path, monkeypatch):
    job = prepare_build(tmp_path / "out", train)
    monkeypatch.setattr(write_shards, "load_tokens", lambda *_: pa.array(["x"]).cast(pa.int8()))
    with pytest.raises(RetryableError, match="Encode failed"), using_work_folder(job, {}):
        run_stages(job)
    assert finished_tasks(job, "tokenize") == [0]


def test_of_two_racing_builds_the_second_is_refused_and_the_first_stays_whole(train, tmp_path):
    first, second = (prepare_build(tmp_path / "out", train, min_count=n) for n in (2, 3))
    run_stages(first)
    run_stages(second)
    tasks.finish(first)
    with pytest.raises(GramshardError, match="Another command wrote"):
        tasks.finish(second)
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
    assert finished_tasks(job, "tokenize") == [0]
    start_work(job.model_copy(update={"versions": job.versions | {"pyarrow": "1.0"}}), {})
    assert finished_tasks(job, "tokenize") == []
