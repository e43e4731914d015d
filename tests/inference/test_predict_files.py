import csv

import pytest
from helpers import json_lines, read_file, topic_rows, write_csv
from writers import WRITERS, write, write_workbook

from gramshard.trainer import load_model


def assert_answers(cli, model, path, texts, *flags):
    answers = json_lines(cli("predict", model, "--file", path, "--json", *flags).out)
    expected = load_model(model).predict(texts)
    assert [a["label"] for a in answers] == [e.label for e in expected]
    assert [a["probability"] for a in answers] == pytest.approx([e.probability for e in expected])


@pytest.mark.parametrize("name", WRITERS)
def test_one_answer_for_each_row_of_any_format(cli, model, tmp_path, name):
    rows = [("", "food"), *topic_rows(9)]
    assert_answers(cli, model, write(tmp_path, name, rows), [text for text, _ in rows])


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        (
            "a.txt",
            'soup, salt\n\n"goal, team\ntext, chip',
            ["soup, salt", "", '"goal, team', "text, chip"],
        ),
        ("a.txt", "text\nsoup\n", ["text", "soup"]),
        ("a.csv", 'text\n"soup,\nsalt"\n""\n\ngoal, team\n', ["soup, salt", "", "", "goal, team"]),
        ("a.csv", "soup and salt\ngoal, team\nchip\n", ["soup and salt", "goal, team", "chip"]),
        (
            "a.csv",
            "Soup, said the coach\nGoal, said the chip\n",
            ["Soup said the coach", "Goal said the chip"],
        ),
        (
            "a.csv",
            "id,text\n1,soup\n2,\n3,goal,team\n4,chip\n",
            ["soup", "", "3,goal,team", "chip"],
        ),
        ("a.csv", "7,the soup was new\n8,a goal today\n", ["the soup was new", "a goal today"]),
        ("a.tsv", "the soup\tfood\nthe goal\tsport\n", ["the soup", "the goal"]),
        ("a.jsonl", '{"text": "soup"}\n{"text": null}\ngoal\n{}\n', ["soup", "", "goal", ""]),
        ("a.json", '["soup", "", "goal"]', ["soup", "", "goal"]),
    ],
)
def test_files_without_labels(cli, model, tmp_path, name, content, texts):
    (tmp_path / name).write_text(content)
    assert_answers(cli, model, tmp_path / name, texts)


def test_an_empty_cell_of_a_lone_excel_column_gets_an_answer(cli, model, tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", Rows=[["text"], ["soup"], [], ["goal"]])
    assert_answers(cli, model, path, ["soup", "", "goal"])


def test_reader_flags_apply(cli, model, tmp_path):
    (tmp_path / "a.csv").write_bytes("text~other\nsoup~goal é\n".encode("cp1252"))
    flags = ["--text", "other", "--delimiter", "~", "--encoding", "cp1252"]
    assert_answers(cli, model, tmp_path / "a.csv", ["goal é"], *flags)


def test_answers_stand_beside_the_columns_and_text_stays_text(cli, model, tmp_path):
    rows = [("-5", "=SUM(soup) salt", "@me"), ("007", " +goal\nteam", "é"), ("9", "", "-x")]
    source = write_csv(tmp_path / "a.csv", rows, ("id", "text", "=note"))
    cli("predict", model, "--file", source, "-o", tmp_path / "out.csv", "--top-k", 2)
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as saved:
        header, *found = csv.reader(saved)

    assert header == [
        "id",
        "text",
        "'=note",
        "predicted_label",
        "probability",
        "predicted_label_2",
        "probability_2",
    ]
    assert [row[:3] for row in found] == [
        ["-5", "'=SUM(soup) salt", "'@me"],
        ["007", "' +goal\nteam", "é"],
        ["9", "", "'-x"],
    ]
    expected = load_model(model).predict(row[1] for row in rows)
    assert [row[3] for row in found] == [answer.label for answer in expected]
    assert [float(row[4]) for row in found] == pytest.approx(
        [a.probability for a in expected], abs=1e-6
    )


def test_answers_replace_only_earlier_answers_and_only_when_asked(cli, model, tmp_path):
    source, other = (write_csv(tmp_path / name, topic_rows(3)) for name in ("a.csv", "b.csv"))
    words = ["predict", model, "--file", source, "-o"]
    before = other.read_bytes()
    assert "is an input or an unrelated file" in cli(*words, other, "--overwrite").err
    assert other.read_bytes() == before
    statuses = [
        cli(*words, tmp_path / "out.csv", *flags).status for flags in ([], [], ["--overwrite"])
    ]
    assert statuses == [0, 1, 0]


def test_a_large_file_gets_the_answers_that_its_texts_get(cli, model, large_file):
    texts = [text for text, _ in read_file(large_file)[0]]
    expected = load_model(model).predict(texts)
    found = cli("predict", model, "--file", large_file).out.split()
    assert found[::2] == [answer.label for answer in expected]
    assert list(map(float, found[1::2])) == pytest.approx(
        [x.probability for x in expected], abs=1e-4
    )
