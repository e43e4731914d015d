"""The HTML pages, in headless Chromium."""

import os
import shutil

import pytest
from helpers import build_directly, topic_rows, write_csv
from playwright.sync_api import sync_playwright

from gramshard.trainer import train

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
PLANTED = "</td><script>document.title='ran'</script><img/src=x>$x^$\x1b[2J"
LABEL = "<b>$\\x$</svg>&"


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        assert not os.getenv("CI"), "CI must install Chromium"
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    rows = [(text, LABEL if label == "tech" else label) for text, label in topic_rows(150)]
    train_file = write_csv(folder / "train.csv", rows + [(PLANTED, "food")] * 2)
    test = write_csv(
        folder / "test.csv", [*rows[::5], (f"soup bread salt oven {PLANTED}", "sport")]
    )
    chosen = {"clean": "none", "tokenizer": "basic-english", "valid": test, "min_count": 1}
    train(
        build_directly(folder / "dataset", train_file, test=test, **chosen).root, folder / "model"
    )
    return folder


def visit(browser, path, width):
    """The page, once it is shown to fit, to fetch nothing, and to run nothing of the rows'."""
    page, events = browser.new_page(viewport={"width": width, "height": 800}, offline=True), []
    for kind in ("request", "pageerror", "console"):
        page.on(kind, lambda event: events.append(getattr(event, "url", event)))
    page.goto(path.as_uri())
    assert events == [path.as_uri()]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("script").count() == 1 and page.locator("img, b").count() == 0
    assert LABEL in page.locator("svg text").all_text_contents()
    return page


@pytest.mark.parametrize("width", [1_280, 375])
def test_the_dataset_page(cli, browser, folder, width):
    assert cli("inspect", folder / "dataset", "--html", folder / "dataset.html").status == 0
    page = visit(browser, folder / "dataset.html", width)
    assert page.locator("figure svg").count() == 3
    findings = page.locator("#findings").text_content()
    assert (
        "test rows are also in train" in findings and PLANTED.replace("\x1b", "\\x1b") in findings
    )

    rows = page.locator("#rows tbody tr:visible")
    assert rows.count() == 214
    page.get_by_label("Search the rows").fill("SCRIPT sport")
    assert rows.count() == 2 and "</td><script>" in rows.first.text_content()
    assert page.locator("#shown").text_content() == "2 of 214 rows"


@pytest.mark.parametrize(("source", "place"), [("dataset", "test row 30"), ("test.csv", "row 32")])
def test_the_evaluation_page(cli, browser, folder, source, place):
    done = cli("eval", folder / "model", folder / source, "--html", folder / "eval.html")
    page = visit(browser, folder / "eval.html", 375)
    assert page.locator(".headline").text_content() == done.out.splitlines()[0]
    assert page.locator("figcaption").all_text_contents() == [
        "Loss",
        "Accuracy",
        "Confusion matrix",
        "Precision and recall",
        "Reliability of the likeliest label",
    ]
    label, answer, _, text, origin = (
        page.locator("#rows tbody tr").first.locator("td").all_text_contents()
    )
    assert (label, answer) == ("sport", "food") and "<script>" in text and origin.endswith(place)


def test_a_page_replaces_no_other_file(cli, folder):
    before = (folder / "test.csv").read_bytes()
    assert (
        "is not a gramshard report"
        in cli("inspect", folder / "dataset", "--html", folder / "test.csv").err
    )
    assert (folder / "test.csv").read_bytes() == before
