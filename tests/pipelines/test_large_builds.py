"""A large build merges what its single steps read, and gives the same bytes as any other."""

import runpy
from pathlib import Path

import pytest
from helpers import build_directly, prepare_build, run_stages, topic_rows, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st

from gramshard.inspection.verification import find_faults
from gramshard.pipelines import build
from gramshard.pipelines.engine import reduction, tasks
from gramshard.pipelines.engine.reduction import Reduction, merge_stages
from gramshard.schemas.dataset import Dataset

SIZES = {"part_chars": 6_000, "shard_bytes": 20_000, "piece_bytes": 6_000}


@pytest.fixture
def train(tmp_path):
    rows = topic_rows(150, longest=50)
    copies = [*rows[::3], *((f"{text} so", label) for text, label in rows[::4])]
    form = [(f"same text {number % 9}", "food") for number in range(600)]
    return write_csv(tmp_path / "a.csv", [("no label", ""), *rows, *copies, *form, ("none", "")])


@pytest.fixture
def make_large(monkeypatch):
    def make():
        monkeypatch.setattr("gramshard.pipelines.request.MOST_PARTS_WITHOUT_MERGING", 0)
        monkeypatch.setattr("gramshard.pipelines.request._MOST_PARTS_OF_SMALL_JOB", 0)
        monkeypatch.setattr(reduction, "_PACK_BYTES", 500)
        monkeypatch.setattr("gramshard.pipelines.steps.vocabulary.rank._NGRAMS_PER_SLICE", 7)

    return make


@settings(max_examples=20)
@given(st.lists(st.lists(st.binary(max_size=9), max_size=3), max_size=40), st.booleans())
def test_a_reduction_keeps_every_result_in_order(tmp_path_factory, corpus, sources, is_large):
    job = prepare_build(tmp_path_factory.mktemp("reduction") / "out", corpus / "test.csv")
    job = job.model_copy(update={"is_large": is_large})
    results = Reduction("results", "unused", lambda _: sources, lambda _, source: source)
    for stage in merge_stages(job, "Merge", results):
        run_stages(job, [stage])
    assert list(results.load(job)) == [result for source in sources for result in source]


@pytest.mark.parametrize(
    "chosen",
    [
        {"dedupe": True, "ngrams": 3, "max_vocab": 40, "test_fraction": 0.1},
        {"near_duplicates": "off", "min_count": 150},
    ],
)
def test_merging_changes_no_byte(train, tmp_path, make_large, chosen):
    direct = build_directly(tmp_path / "direct", train, sizes=SIZES, **chosen)
    make_large()
    merged = build_directly(tmp_path / "merged", train, sizes=SIZES, **chosen)
    assert merged.manifest == direct.manifest


@pytest.mark.parametrize("options", [[], ["--runner=DaskRunner"]], ids=["direct", "dask"])
def test_a_large_build_runs_on_beam_in_worker_processes(train, tmp_path, make_large, options):
    small = build_directly(tmp_path / "small", train)
    make_large()
    build(train, tmp_path / "large", workers=2, beam_options=options)
    assert Dataset(tmp_path / "large").manifest.fingerprint == small.manifest.fingerprint


def test_only_a_large_build_has_the_stages(train, tmp_path):
    for part_chars, is_large in ((4_000_000, False), (2_000, False), (100, True)):
        job = prepare_build(tmp_path / "out", train, sizes={"part_chars": part_chars})
        assert ("Rank tokens" in [stage.name for stage in tasks.stages_of(job)]) == is_large


def test_a_lost_merged_file_is_made_again(train, tmp_path, make_large):
    make_large()
    job, lost = prepare_build(tmp_path / "out", train, sizes=SIZES), set()
    for stage in tasks.stages_of(job):
        run_stages(job, [stage])
        for path in (x for folder in stage.writes for x in job.work.glob(f"{folder}/0-0")):
            path.write_bytes(b"")
            lost.add(stage.name)
    tasks.finish(job)
    unbroken = build_directly(tmp_path / "unbroken", train, sizes=SIZES)
    assert len(lost) == 7 and Dataset(tmp_path / "out").manifest == unbroken.manifest


def test_shards_that_a_rerun_writes_elsewhere_are_merged_again(train, tmp_path, make_large):
    make_large()
    job = prepare_build(tmp_path / "out", train, sizes=SIZES)
    run_stages(job)
    tasks.finish(job)
    rerun = build_directly(tmp_path / "out", train, sizes=SIZES)  # into the spare data folder
    assert not job.data.exists() and find_faults(rerun) == []


def test_serial_reads_grow_no_faster_than_the_root_of_the_parts(tmp_path):
    script = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/serial_reads.py"))
    few, many = (script["count_requests"](_folder(tmp_path, n), n)[0] for n in (512, 4_608))
    assert sum(many.values()) <= 210
    assert all(many[step] <= 3 * few[step] for step in many)


def _folder(parent, name):
    (folder := parent / str(name)).mkdir()
    return folder
