"""The guide for notebooks, and the examples in docs/python.md, run as they stand."""

import random
import re
import shutil
from pathlib import Path

import pandas as pd
from helpers import GRAMSHARD, topic_rows, wait_until
from servers import running

from gramshard.trainer import load_model

DOCS = Path(__file__).parents[2] / "docs"


def blocks_of(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.S)


def write_tickets():
    """Some have no subject, and a fifth say nothing about their team."""
    rng, vague = random.Random(0), ["it was very old", "the new a and so", "near today"]
    tickets = pd.DataFrame(topic_rows(750, longest=8, noise=0.02), columns=["body", "team"])
    tickets.loc[::5, "body"] = [" ".join(rng.choices(vague, k=3)) for _ in tickets[::5].index]
    tickets["subject"] = rng.choices(["Help", "A question", None], k=len(tickets))
    tickets.assign(id=[f"T-{n}" for n in tickets.index]).to_csv("tickets.csv", index=False)


def test_from_a_frame_of_tickets_to_a_served_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tickets()
    *cells, request = blocks_of("guides/from-a-notebook.md", "python")
    (command,) = blocks_of("guides/from-a-notebook.md", "sh")
    exec("\n".join(cells), names := {})

    test, sure = names["test"], names["sure"]
    assert names["scores"].mean() > 0.8
    wrong = test.index[names["classifier"].predict(test) != test["team"]]
    assert sorted(names["mistakes"].index) == sorted(wrong) != []
    assert 0.6 < sure.coverage < 1 and sure.answered_accuracy > max(0.9, sure.accuracy)

    log = tmp_path / "server.log"
    with running([GRAMSHARD, *command.replace("8000", "0").split()[1:]], log) as server:
        wait_until(lambda: "/docs" in log.read_text() or server.poll() is not None, 120)
        port = re.search(r"127.0.0.1:(\d+)", log.read_text())
        assert port, log.read_text()
        exec(request.replace("8000", port[1]), names)
        server.terminate()
        assert server.wait() == 0
    expected = load_model("model").predict(test.head(100), threshold=sure.threshold)
    assert names["teams"] == [x.label for x in expected] and None in names["teams"]


def test_the_examples_for_tables_and_scikit_learn(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("train.csv", "test.csv"):
        shutil.copy(corpus / "test.csv", name)
    exec("\n".join(blocks_of("python.md", "python")), names := {})
    held_out = names["held_out"]
    assert (held_out["answer"] == held_out["label"]).mean() == names["result"].accuracy
    assert load_model("best").predict(["soup and bread"])[0].label == "food"
