"""Accuracy and calibration with no flags, beside TF-IDF with a linear SVM and beside fastText.

python benchmarks/accuracy.py TRAIN TEST

Each peer gets the best of its settings on a fifth of the training rows, and then trains on all.
"""

import argparse
import os
import random
import re
import tempfile
from pathlib import Path

import fasttext
from peers.tutorial_build import labelled_texts
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.svm import LinearSVC

from gramshard.pipelines import build
from gramshard.trainer import evaluate, export, train

TOKEN = re.compile(r"[\u4e00-\u9fff]|[^\W\u4e00-\u9fff]+|[^\w\s]")  # Chinese goes by character


def tokenized(path):
    rows = labelled_texts(path)
    return [
        (" ".join(TOKEN.findall(text.lower())), "_".join(label.split())) for text, label in rows
    ]


def svm_accuracy(rows, held_out, cost):
    (texts, labels), (other_texts, other_labels) = (zip(*x, strict=True) for x in (rows, held_out))
    vectorizer = TfidfVectorizer(token_pattern=r"\S+", ngram_range=(1, 2), sublinear_tf=True)
    svm = LinearSVC(C=cost, random_state=0).fit(vectorizer.fit_transform(texts), labels)
    return svm.score(vectorizer.transform(other_texts), other_labels)


def fasttext_accuracy(rows, held_out, rate_and_epochs):
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.writelines(f"__label__{label} {text}\n" for text, label in rows)
        file.flush()
        rate, epochs = rate_and_epochs
        dim = min(max(len({label for _, label in rows}), 16), 100)  # many labels need its default
        settings = {"lr": rate, "epoch": epochs, "dim": dim, "wordNgrams": 2, "verbose": 0}
        settings["thread"] = len(os.sched_getaffinity(0))
        model = fasttext.train_supervised(file.name, **settings)
    answers, _ = model.predict([text for text, _ in held_out])
    pairs = zip(answers, held_out, strict=True)
    return sum(answer == [f"__label__{label}"] for answer, (_, label) in pairs) / len(held_out)


def report_ours(train_file, test_file):
    with tempfile.TemporaryDirectory() as name:
        dataset, model, small = (Path(name, x) for x in ("dataset", "model", "small"))
        build(train_file, dataset, test=test_file)
        train(dataset, model)
        sizes = export(model, small)
        for title, path, size in (("", model, sizes.source_bytes), (", small", small, sizes.bytes)):
            valid, test = (evaluate(path, dataset, split) for split in ("valid", "test"))
            print(
                f"gramshard{title}: {test.accuracy:.2%}, {size / 1e6:.2f} MB; calibration error "
                f"{test.calibration_error:.3f}, and {valid.calibration_error:.3f} on validation"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    args = parser.parse_args()
    report_ours(args.train, args.test)
    rows, test = tokenized(args.train), tokenized(args.test)
    random.Random(0).shuffle(rows)
    rest, held_out = rows[len(rows) // 5 :], rows[: len(rows) // 5]
    peers = {
        "TF-IDF and a linear SVM": (svm_accuracy, [0.3, 1, 3]),
        "fastText": (fasttext_accuracy, [(0.1, 5), (0.5, 5), (0.5, 25), (1, 25)]),
    }
    for name, (accuracy, choices) in peers.items():
        best = max(choices, key=lambda choice: accuracy(rest, held_out, choice))
        print(f"{name}, at {best}: {accuracy(rows, test, best):.2%}")


if __name__ == "__main__":
    main()
