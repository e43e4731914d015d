import json
import shutil
import subprocess
import sys

import pytest
from helpers import (
    GRAMSHARD,
    build_directly,
    flip_bit,
    json_lines,
    run_command,
    start_command,
    topic_rows,
    write_csv,
)

from gramshard.trainer import train


def test_run_builds_trains_and_evaluates(corpus, tmp_path):
    words = ["run", corpus / "train.csv", "--test", corpus / "test.csv", "-o", "my out"]
    done = run_command(*words, "--buckets", "10,20", "--keep-case", "--epochs", 3, cwd=tmp_path)
    assert done.returncode == 0
    assert "on 300 rows of test" in done.stdout
    assert 'text from "text", label from "label"' in done.stderr
    assert "rows/s" in done.stderr and "3 epochs" in done.stderr
    assert done.stderr.endswith("Next: gramshard predict 'my out/model' 'some text'\n")
    settings = json.loads((tmp_path / "my out/dataset/manifest.json").read_text())["settings"]
    assert (settings["buckets"], settings["lowercase"]) == ([10, 20], False)
    assert sorted(path.name for path in (tmp_path / "my out").iterdir()) == ["dataset", "model"]


def test_run_without_a_test_split_says_so_and_a_rerun_does_nothing(cli, corpus, tmp_path):
    first, again = (cli("run", corpus / "train.csv", "-o", tmp_path, "--json") for _ in range(2))
    assert json.loads(first.out)["source"] == "valid"
    assert "reports on the validation rows" in first.err
    assert (again.out, again.err.count("Nothing was done")) == (first.out, 2)


def test_run_on_a_tiny_file_says_that_nothing_was_held_out(cli, tmp_path):
    done = cli("run", write_csv(tmp_path / "a.csv", topic_rows(12)), "-o", tmp_path / "out")
    assert (done.status, done.out) == (0, "")
    assert "not evaluated" in done.err


def test_names_that_are_not_utf8_work(tmp_path):
    file = write_csv(tmp_path / "caf\udce9.csv", [*topic_rows(12), ("no label", "")])
    done = run_command("run", file, "--test", file, "-o", tmp_path / "\udce9", "--nproc", 2)
    assert "on 12 rows of test" in done.stdout
    assert "caf\\xe9.csv: text from" in done.stderr


def test_json_of_train_and_eval(cli, dataset, tmp_path):
    trained = json.loads(cli("train", dataset.root, "-o", tmp_path, "--epochs", 2, "--json").out)
    assert (trained["epochs"], trained["resumed_from_step"]) == (2, 0)
    assert trained["steps"] > 0 and 0 < trained["loss"] < 1 and trained["seconds"] > 0
    scored = json.loads(cli("eval", tmp_path, dataset.root, "--split", "train", "--json").out)
    assert scored["rows"] == sum(map(sum, scored["confusion"])) == dataset.split("train").rows
    supports = {label: scores["support"] for label, scores in scored["classes"].items()}
    assert supports == dataset.split("train").label_counts


def test_inspect(cli, dataset):
    report = json.loads(cli("inspect", dataset.root, "--json").out)
    assert (report["format_version"], report["labels"]) == (2, ["food", "sport", "tech"])
    assert report["vocab"]["size"] == dataset.vocabulary().size
    assert sum(split["rows_read"] for split in report["splits"].values()) == 1_800
    for split in report["splits"].values():
        assert split["rows"] == sum(bucket["rows"] for bucket in split["buckets"])
        assert split["rows"] == sum(shard["rows"] for shard in split["shards"])
        assert all((dataset.root / s["path"]).stat().st_size == s["bytes"] for s in split["shards"])
    assert f"{dataset.split('train').rows:,}" in cli("inspect", dataset.root).out


def test_show(cli, tmp_path):
    rows = [(f"A fine film, no. {n}", "xy"[n % 2]) for n in range(12)]
    root = build_directly(tmp_path / "out", write_csv(tmp_path / "a.csv", rows)).root

    def numbers(*flags):
        return [row["row"] for row in json_lines(cli("show", root, "--json", *flags).out)]

    assert (
        cli("show", root, "--row", 3).out == f"3\ty\ta fine film , no . <unk>\t{tmp_path}/a.csv:5\n"
    )
    assert numbers() == list(range(10))
    assert numbers("--all") == list(range(12))
    assert numbers("--row", 10, "--limit", 5) == [10, 11]
    assert cli("show", root, "--row", 12).err == "Error: train has rows 0 to 11, and no row 12.\n"


def test_show_pipes_into_head(dataset):
    command = f"'{GRAMSHARD}' show '{dataset.root}' --all --json | head -1"
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert (json.loads(done.stdout)["row"], done.stderr) == (0, "")


def test_verify(cli, dataset, tmp_path):
    copy = shutil.copytree(dataset.root, tmp_path / "copy")
    assert "is valid: 1,800 rows" in cli("verify", copy).out
    flip_bit(copy / dataset.manifest.vocab.path, 99)
    failed = cli("verify", copy)
    assert failed.status == 1 and "vocab.arrow is damaged" in failed.err


def test_predict_texts(cli, model):
    answers = json_lines(cli("predict", model, "soup", "goal", "--top-k", 2, "--json").out)
    assert [(a["label"], len(a["top"])) for a in answers] == [("food", 2), ("sport", 2)]
    assert cli("predict", model, "soup").out == f"food\t{answers[0]['probability']:.4f}\n"


def test_predict_answers_each_line_of_stdin_as_it_comes(model):
    process = start_command("predict", model, stdin=subprocess.PIPE)
    process.stdin.write("soup\r\n")
    process.stdin.flush()
    assert process.stdout.readline().startswith("food\t")
    rest = process.communicate("\ngoal\u2028team\nchip")[0].splitlines()
    assert [line.split("\t")[0] for line in rest[1:]] == ["sport", "tech"]


def test_users_text_stays_text_in_the_terminal(cli, tmp_path):
    label = "\x1b[31m[bold]x"
    file = write_csv(tmp_path / "a.csv", [("\x1b]0;title\x07 [/red]", label), ("b b", "y")] * 3)
    root = build_directly(tmp_path / "dataset", file, clean="none").root
    train(root, tmp_path / "model")
    model = tmp_path / "model"
    for words in (
        ["inspect", root],
        ["show", root],
        ["eval", model, file],
        ["predict", model, "red"],
    ):
        done = cli(*words, *(["--top-k", 2] if words[0] == "predict" else []))
        assert "\\x1b[31m[bold]x" in done.out
        assert not {"\x1b", "\x07"} & {*done.out, *done.err}


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("build missing.csv -o out", 1, "missing.csv: no such file."),
        ("build empty.csv -o out", 1, "empty.csv is empty."),
        ("build header.csv -o out", 1, "header.csv has a header and no rows."),
        ("build one.csv -o out", 1, 'Only one class, "x"'),
        ("build good.csv -o out --label stars", 1, 'no column "stars". It has: text, label.'),
        ("build good.csv -o out --text 3", 1, 'no column "3"'),
        ("build good.csv -o mine --overwrite", 1, "mine holds something else (manifest.json)"),
        ("run good.csv -o mine --overwrite", 1, "mine holds something else"),
        ("build good.csv -o good.csv/out", 1, "good.csv is a file."),
        ("build good.csv -o out --work-dir good.csv", 1, "Pass another --work-dir."),
        ("build good.csv -o out --buckets 9,3", 2, "increasing lengths"),
        ("build good.csv -o out --buckets many", 2, "increasing lengths"),
        ("build good.csv -o out --clean hard", 2, "Choose from: standard, news, letters, none."),
        ("build good.csv -o out --valid-fraction 1", 2, "less than 1"),
        ("build good.csv -o out --encoding rot13", 2, "not a text encoding"),
        ("build good.csv -o out --tokenizer spacy:qq", 2, "no rule-based tokenizer"),
        ("run good.csv -o out --epochs 0", 2, "--epochs must be 1 or more"),
        ("run good.csv -o out --lr nan", 2, "--lr must be above 0"),
        ("inspect out", 1, "out is not a gramshard dataset: it does not exist."),
        ("train mine -o out", 1, "is not gramshard's"),
        ("predict mine text", 1, "mine is not a gramshard model"),
        ("predict mine text --file good.csv", 2, "not both"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(
    cli, tmp_path, monkeypatch, words, status, message
):
    monkeypatch.chdir(tmp_path)
    write_csv(tmp_path / "good.csv", topic_rows(9))
    write_csv(tmp_path / "one.csv", [("a b", "x"), ("b c", "x")])
    write_csv(tmp_path / "header.csv", [])
    (tmp_path / "empty.csv").write_text("\n")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/manifest.json").write_text("{}")
    before = sorted(tmp_path.rglob("*"))

    done = cli(*words.split())
    (line,) = done.err.splitlines()
    assert (done.status, done.out) == (status, "")
    assert line.startswith("Error: ") and message in line
    assert sorted(tmp_path.rglob("*")) == before
    assert (tmp_path / "mine/manifest.json").read_text() == "{}"


@pytest.mark.parametrize("command", ["--help", "inspect"])
def test_quick_commands_import_nothing_heavy(dataset, command):
    words = [sys.executable, "-X", "importtime", "-m", "gramshard.cli", command, dataset.root]
    log = subprocess.run(words, capture_output=True, text=True, check=True).stderr
    imported = {line.split("|")[-1].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "apache_beam", "spacy", "pyarrow", "numpy"}
