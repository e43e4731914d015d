"""Each flag has an effect, or the command says that it has none."""

import json

import pytest
from helpers import build_directly, json_lines, topic_rows, write_csv
from writers import write

from gramshard.trainer import evaluate, load_model, train


def test_a_threshold_abstains(cli, model, corpus, tmp_path):
    texts = ["soup and bread", "qqq"]
    sure, unsure = json_lines(cli("predict", model, *texts, "--threshold=0.6", "--json").out)
    assert (sure["label"], unsure["label"]) == ("food", None)
    assert unsure["probability"] == unsure["top"][0]["probability"] < 0.6
    lines = cli("predict", model, *texts, "--threshold=0.6").out.splitlines()
    assert [line.split("\t")[0] for line in lines] == ["food", ""]
    assert load_model(model).predict(["qqq"])[0].label is not None

    source = write_csv(tmp_path / "a.csv", [[text] for text in texts], ["text"])
    cli("predict", model, "--file", source, "-o", tmp_path / "out.jsonl", "--threshold=0.6")
    saved = json_lines((tmp_path / "out.jsonl").read_text())
    assert [row["predicted_label"] for row in saved] == ["food", None]


def test_eval_gives_the_coverage_at_a_threshold(cli, model, dataset):
    rows = topic_rows(300, seed=1, noise=0.1)
    answers = load_model(model).predict([text for text, _ in rows], threshold=0.9)
    answered = [x.label == label for x, (_, label) in zip(answers, rows, strict=True) if x.label]
    assert 0 < len(answered) < 300
    result = json.loads(cli("eval", model, dataset.root, "--threshold=0.9", "--json").out)
    assert result["coverage"] == len(answered) / 300
    assert result["answered_accuracy"] == sum(answered) / len(answered)
    assert result["accuracy"] == evaluate(model, dataset.root).accuracy
    assert "coverage 0.00%" in cli("eval", model, dataset.root, "--threshold=1").out
    assert "coverage" not in cli("eval", model, dataset.root, "--json").out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("build CSV -o OUT --encoding utf-8 --encoding cp1252", "--encoding takes one value"),
        ("build CSV -o OUT --header --no-header", "--header/--no-header takes one"),
        ("build CSV -o OUT --output other", "-o/--output takes one"),
        ("train DATASET -o OUT --epochs=1 --epochs 2", "--epochs takes one"),
        ("predict MODEL --file CSV --file PARQUET", "--file takes one"),
        ("build CSV -o OUT --sheet Rows", "--sheet does not apply to CSV"),
        ("build PARQUET -o OUT --delimiter ,", "--delimiter does not apply to Parquet"),
        ("build CSV -o OUT --labels one --label-separator |", "--label-separator is only"),
        ("build CSV -o OUT --labels none --label-names CSV", "--label-names needs"),
        ("build CSV -o OUT --workers 2 -- --direct_num_workers=3", "--workers or"),
        ("build CSV -o OUT --workers 2 -- --runner=FlinkRunner", "--workers has no effect"),
        ("eval MODEL DATASET --text body", "--text is for a file"),
        ("eval MODEL DATASET --top-k 3", "--top-k is for a multi-label model"),
        ("eval MODEL PARQUET --no-header", "--header does not apply"),
        ("predict MODEL soup --delimiter ;", "--delimiter is for --file"),
        ("predict MODEL soup --overwrite", "--overwrite is for -o"),
        ("predict MODEL --file CSV --max-rejected 5", "--max-rejected is for labelled rows"),
        ("show DATASET --seed 3", "--seed is for --sample"),
        ("show DATASET --all --limit 3", "--limit or --all"),
    ],
)
def test_a_flag_that_would_be_lost_is_refused(
    cli, corpus, dataset, model, tmp_path, words, message
):
    places = {"CSV": corpus / "test.csv", "DATASET": dataset.root, "MODEL": model}
    places |= {"OUT": tmp_path / "out", "PARQUET": write(tmp_path, "a.parquet", topic_rows(9))}
    done = cli(*(places.get(word, word) for word in words.split()))
    assert done.status == 2 and message in " ".join(done.err.replace("│", "").split())
    assert not (tmp_path / "out").exists()


def test_a_repeat_of_one_value_and_a_flag_for_one_file_of_two_are_fine(
    cli, corpus, model, tmp_path
):
    assert cli("predict", model, "soup", "--top-k=2", "--top-k", 2, "--json", "--json").status == 0
    files = [corpus / "test.csv", write(tmp_path, "a.parquet", topic_rows(9))]
    assert (
        build_directly(tmp_path / "d", files, delimiter=",", valid_fraction=0).split("train").rows
        == 309
    )


def test_predict_keeps_a_named_label_out_of_the_text(cli, model, tmp_path):
    (tmp_path / "a.tsv").write_text("the soup\ta goal and a team\nthe salt\ta match or a pitch\n")
    lines = cli("predict", model, "--file", tmp_path / "a.tsv", "--label=2").out.splitlines()
    assert [line.split("\t")[0] for line in lines] == ["food", "food"]


def test_the_summary_names_settings_that_this_dataset_gives_no_use(tmp_path):
    dataset = build_directly(tmp_path / "d", write_csv(tmp_path / "a.csv", topic_rows(30)))
    summary = train(dataset.root, tmp_path / "m", patience=1, cache_dir=tmp_path).summary
    assert [remark.split()[0] for remark in summary.remarks] == ["--patience", "--cache-dir"]
    assert not train(dataset.root, tmp_path / "plain").summary.remarks
