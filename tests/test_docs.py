"""The docs' Python examples run as they stand, and their links lead somewhere."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from helpers import build_directly

from gramshard.inspection.rows import decode_rows
from gramshard.schemas.dataset import Dataset
from gramshard.trainer import ShardStream

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def run_example(page, number=0):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)
    names = {}
    exec(examples[number], names)
    return names


@pytest.fixture(autouse=True)
def users_folder(corpus, tmp_path, monkeypatch):
    for name in ("train.csv", "test.csv"):
        shutil.copy(corpus / name, tmp_path)
    monkeypatch.chdir(tmp_path)


def build(**chosen):
    return build_directly(Path("dataset"), Path("train.csv"), test=Path("test.csv"), **chosen)


@pytest.mark.parametrize(("number", "shards"), [(0, "arrow"), (0, "webdataset"), (2, "webdataset")])
def test_a_users_own_loop_learns(number, shards):
    build(format=shards)
    torch.manual_seed(0)
    model = run_example("docs/streaming.md", number)["model"]
    batches = ShardStream("dataset", "test")
    right = torch.cat([model(batch.padded()[0]).argmax(1) == batch.labels for batch in batches])
    assert right.float().mean() > 0.8


def test_the_resuming_example():
    build()
    assert run_example("docs/streaming.md", 1)["state"]["step"] == 1


def test_the_building_and_training_examples(capsys):
    run_example("docs/building.md")
    assert Dataset("dataset").manifest.settings.min_count == 3
    run_example("docs/training.md")
    accuracy, label = capsys.readouterr().out.split()
    assert float(accuracy) > 0.9 and label in ("food", "sport", "tech")


def test_the_model_in_the_docs_is_the_example_that_the_tests_train():
    (shown,) = re.findall(
        r"```python\n(import torch.*?)```", (ROOT / "docs/models.md").read_text(), re.S
    )
    assert shown in (ROOT / "examples/convolution.py").read_text()


def test_the_reader_in_the_format_page_gives_every_row(capsys):
    rows = decode_rows(build(), "train")
    run_example("docs/format.md")
    expected = [f"{row['row']} {[row['label']]} {' '.join(row['tokens'])}" for row in rows]
    assert sorted(capsys.readouterr().out.splitlines()) == sorted(expected)


@pytest.mark.parametrize("sets", [[["a"], ["b"]], [["a", "b"], [], ["b"]]])
def test_the_reader_in_the_format_page_gives_each_rows_labels(capsys, sets):
    rows = [{"text": f"some {'more ' * n}text", "labels": x} for n, x in enumerate(sets * 3)]
    Path("a.json").write_text(json.dumps(rows))
    build_directly(Path("dataset"), Path("a.json"))
    run_example("docs/format.md")
    expected = [f"{n} {row['labels']} {row['text']}" for n, row in enumerate(rows)]
    assert sorted(capsys.readouterr().out.splitlines()) == sorted(expected)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_pages_and_headings(page):
    for path, anchor in re.findall(
        r"\]\(([\w./]+\.md|LICENSE)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")
    ):
        headings = re.findall(r"^#+ (.*)", (page.parent / path).read_text(encoding="utf-8"), re.M)
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]
