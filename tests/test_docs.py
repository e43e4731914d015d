"""The docs' Python examples run as they stand, and their links lead somewhere."""

import json
import re
import runpy
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from helpers import build_directly, prepare_build, run_stages

from gramshard import pipelines, trainer
from gramshard.inspection.rows import decode_rows
from gramshard.pipelines.engine.tasks import finish, stages_of
from gramshard.readers.formats import FORMATS
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.registry import MODELS, TOKENIZERS, ModelEntry
from gramshard.trainer import ShardStream

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), ROOT / "CHANGELOG.md"]


def run_example(page, number=0, **names):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)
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


@pytest.mark.filterwarnings("ignore")
def test_the_lightning_example():
    manifest = build().manifest
    example = runpy.run_path(str(ROOT / "examples/lightning_classifier.py"))
    model = example["BagOfWords"](manifest.vocab.size, len(manifest.labels))
    assert run_example("docs/streaming.md", 3, model=model)["data"].state_dict()["epoch"] == 2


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
        r"\]\(([\w./-]+\.md|LICENSE|)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")
    ):
        target = page.parent / path if path else page
        headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
        anchors = [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]
        assert not anchor or anchor in anchors, f"{path}#{anchor}"


def test_the_api_example_runs_and_the_page_names_all_that_is_exported(capsys):
    run_example("docs/api.md")
    accuracy, label = capsys.readouterr().out.split()
    assert float(accuracy) > 0.9 and label == "food"
    code = re.findall(r"`[^`\n]+`", (ROOT / "docs/api.md").read_text())
    named = set(re.findall(r"\w+", " ".join(code)))
    assert {*pipelines.__all__, *trainer.__all__} <= named


def test_the_settings_page_is_current(capsys):
    runpy.run_path(str(ROOT / "docs/generate_settings.py"))
    assert capsys.readouterr().out == (ROOT / "docs/settings.md").read_text(), "Run `make docs`."


def as_module(monkeypatch, name, number):
    module = SimpleNamespace(**run_example("docs/development.md", number))
    monkeypatch.setitem(sys.modules, f"gramshard.{name}", module)


def test_a_format_is_one_file_and_one_line():
    tagged = run_example("docs/development.md", 0)["TAGGED"]
    Path("a.txt").write_text("[sport] a late goal\nno tag here\n[food] a hot soup\n")
    with patch.dict(FORMATS, {"tagged": tagged} | FORMATS, clear=True):
        dataset = build_directly(Path("dataset"), Path("a.txt"))
    assert [row["label"] for row in decode_rows(dataset, "train")] == ["sport", "food"]
    assert dataset.split("train").rejected_by_reason == {"no tag": 1}


def test_a_tokenizer_and_a_model_are_each_one_file_and_one_line(monkeypatch):
    as_module(monkeypatch, "text.tokenizers.whitespace", 1)
    as_module(monkeypatch, "trainer.models.max_pool", 2)
    monkeypatch.setitem(TOKENIZERS, "whitespace", "text.tokenizers.whitespace:Whitespace")
    monkeypatch.setitem(MODELS, "max-pool", ModelEntry("trainer.models.max_pool:MaxPool"))
    assert "well," in build(tokenizer="whitespace").vocabulary().tokens.to_pylist()
    trainer.train("dataset", "model", model="max-pool")
    trainer.export("model", "small")
    assert trainer.evaluate("small", "test.csv").accuracy > 0.85


def test_a_stage_keeps_its_input_alive_and_its_output_is_cleaned_up():
    longest = run_example("docs/development.md", 3)["LONGEST"]
    job = prepare_build(Path("dataset"), Path("train.csv"))
    *before, merge, write, commit = job.workflow(job)
    job = job.model_copy(update={"workflow": lambda _: [*before, merge, longest, write, commit]})
    run_stages(job, stages_of(job)[:-1])
    found = int(job.load_bytes("longest/0"))
    assert not (job.work / "text").exists()  # as it would be, had the tokens been made again
    run_stages(job)
    finish(job)
    assert not (job.work / "longest").exists()
    splits = Dataset("dataset").manifest.splits.values()
    assert found == max(split.buckets[-1].max_length for split in splits)


def test_the_transform_example():
    run_example("docs/transforms.md")
    manifest = Dataset("dataset").manifest
    assert manifest.transform.name == "mask_numbers" and manifest.splits["train"].rejected > 0
