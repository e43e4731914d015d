"""`score` as real jobs: killed and resumed, on Dask and in buckets, with each kind of model."""

import gzip
import json
import os
import signal

import pytest
from fasttext_files import FastTextModel
from helpers import json_lines, run_command, start_command, wait_until
from scoring import contents_of, corpus_rows, score_directly, write_json_lines
from servers import dask_cluster

from gramshard.inspection.scores import load_scores
from gramshard.pipelines import score
from gramshard.trainer import load_model, train

NAMES = [f"{n}.jsonl" for n in range(3)]
CHOSEN = ["--keep=food", "--top=0.5"]
# It stops at the last file while `hold` exists, so that a test can kill a job in mid-course.
HOLD = """
import os, pathlib, time

def at_last_file(batch):
    folder = pathlib.Path({folder!r})
    while int(batch["id"][0].as_py()) >= 2000 and (folder / "hold").exists():
        (folder / f"held-{{os.getpid()}}").touch()
        time.sleep(0.02)
    return batch
"""


@pytest.fixture
def crawl(tmp_path):
    for seed, name in enumerate(NAMES):
        write_json_lines(tmp_path / "crawl" / name, corpus_rows(120, seed))
    return tmp_path / "crawl"


@pytest.fixture
def holding(tmp_path):
    (tmp_path / "hold").touch()
    (tmp_path / "step.py").write_text(HOLD.format(folder=str(tmp_path)))
    return f"--transform={tmp_path / 'step.py'}:at_last_file"


def held_processes(folder):
    return {int(path.name.partition("-")[2]) for path in folder.glob("held-*")}


def test_a_killed_job_keeps_its_finished_files(model, crawl, tmp_path, holding):
    words = ["score", model, crawl, "-o", tmp_path / "out", holding, "--json"]
    process = start_command(*words, start_new_session=True)
    wait_until(lambda: held_processes(tmp_path))
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert sorted(path.name for path in (tmp_path / "out").glob("[!.]*")) == NAMES[:2]
    assert "unfinished" in run_command("inspect", tmp_path / "out").stderr
    (tmp_path / "hold").unlink()
    assert json.loads(run_command(*words).stdout)["files_reused"] == 2
    score_directly(model, crawl, tmp_path / "direct")
    assert contents_of(tmp_path / "out") == contents_of(tmp_path / "direct")
    assert not list(tmp_path.glob(".*.work-*"))


def test_dask_and_s3_outlive_a_killed_worker_and_a_killed_job(s3, model, crawl, tmp_path, holding):
    for name in NAMES:
        (s3 / "crawl" / name).put((crawl / name).read_bytes())
    for path in model.rglob("*.*"):
        (s3 / "model" / path.relative_to(model).as_posix()).put(path.read_bytes())
    with dask_cluster(tmp_path) as (address, _, workers):
        words = ["score", s3 / "model", s3 / "crawl", "-o", s3 / "out", *CHOSEN, holding, "--json"]
        words += ["--", "--runner=DaskRunner", f"--dask_client_address={address}"]
        first = start_command(*words)
        (held,) = wait_until(lambda: held_processes(tmp_path))
        next(worker for worker in workers if worker.pid == held).kill()
        wait_until(lambda: held_processes(tmp_path) - {held})  # the other worker took over
        first.kill()
        first.communicate()
        (tmp_path / "hold").unlink()
        second = run_command(*words)
    assert second.returncode == 0, second.stderr
    assert json.loads(second.stdout)["files_reused"] >= 2
    score_directly(model, crawl, tmp_path / "direct", keep="food", top=0.5)
    written = {name: (s3 / "out" / name).read_bytes() for name in NAMES}
    assert written == contents_of(tmp_path / "direct") and load_scores(s3 / "out").rows == 180
    assert sorted(path.name for path in s3.iterdir()) == ["crawl", "model", "out"]


def test_a_fasttext_file_scores_the_text_column_in_gcs(gs, tmp_path):
    model = FastTextModel(minn=2, maxn=3)
    rows = [{"title": "a fine film", "text": text} for text in ("dull", "naïve 日本語 film", "")]
    lines = write_json_lines(tmp_path / "a.jsonl", rows).read_bytes()
    (gs / "crawl/a.jsonl.gz").put(gzip.compress(lines))
    (gs / "model.bin").put(model.to_bytes())
    score(gs / "model.bin", gs / "crawl", gs / "out", keep="pos", min_probability=0)
    written = json_lines(gzip.decompress((gs / "out/a.jsonl.gz").read_bytes()).decode())
    expected = [model.probabilities(row["text"])[0] for row in rows]
    assert [row["score"] for row in written] == pytest.approx(expected, abs=1e-4)


def test_a_torch_model_scores_as_it_predicts(dataset, crawl, tmp_path):
    train(dataset.root, tmp_path / "bag", model="bag", epochs=1)
    score(tmp_path / "bag", crawl / NAMES[0], tmp_path / "out")
    written = json_lines((tmp_path / "out" / NAMES[0]).read_text())
    expected = load_model(tmp_path / "bag").predict([row["text"] for row in written])
    assert [row["predicted_label"] for row in written] == [x.label for x in expected]
    probabilities = [x.probability for x in expected]
    assert [row["probability"] for row in written] == pytest.approx(probabilities, abs=1e-5)
