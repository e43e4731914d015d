"""Accuracy, macro F1, calibration and time, beside scikit-learn's TF-IDF with a linear SVM.

python benchmarks/accuracy.py TRAIN TEST [--no-svm] [--fasttext] [--quantize] [FLAGS OF RUN]

For multi-label files, micro F1 takes the place of accuracy. The SVM is untuned, as gramshard is.
With `--task regression`, the figure is the RMSE, and the peer is ridge regression on its features.
fastText gets the best of its settings on a fifth of the training rows, and then trains on all.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import FeatureUnion
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC

from gramshard.readers.detection import detect_layout
from gramshard.readers.labels import split_labels
from gramshard.readers.rows import read_rows
from gramshard.schemas.settings import ReadSettings
from gramshard.trainer import evaluate, export

TOKEN = r"[\u3400-\u9fff]|[^\W\u3400-\u9fff]+|[^\w\s]"  # Chinese goes by character
RIDGE_PENALTIES = (0.3, 1, 3)
FASTTEXT_CHOICES = [(0.1, 5), (0.5, 5), (0.5, 25), (1, 25)]  # learning rates and epochs


def read(path, is_multi_label):
    """Return the texts, and a list of labels for each."""
    texts, label_sets, mode = [], [], "several" if is_multi_label else "one"
    for rows in read_rows(detect_layout(path, ReadSettings(), labels=mode)):
        own = [[] for _ in range(len(rows.batch))]
        labels, label_rows = split_labels(rows.batch["label"], is_multi_label)
        for row, label in zip(label_rows, labels.to_pylist(), strict=True):
            own[row].append(label)
        texts += map(" ".join, zip(*(field.to_pylist() for field in rows.texts), strict=True))
        label_sets += own
    return texts, label_sets


def report(name, micro, macro, seconds, more=""):
    print(f"{name}: {micro:.2%}, macro F1 {macro:.2%}, in {seconds:.1f} s{more}", flush=True)


def report_ours(args, flags, folder):
    """Time `gramshard run` as a whole process. Return whether the corpus is multi-label."""
    words = ["run", args.train, "--test", args.test, "-o", folder, "--json", *flags]
    command, started = [sys.executable, "-m", "gramshard.cli", *words], time.monotonic()
    scores = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    if args.task:
        print(f"gramshard: RMSE {scores['rmse']:.4f}, in {time.monotonic() - started:.1f} s")
        return False
    micro = scores["micro"]["f1"] if "micro" in scores else scores["accuracy"]
    more = f"; calibration error {scores['calibration_error']:.3f}"
    report("gramshard", micro, scores["macro_f1"], time.monotonic() - started, more)
    if args.quantize:
        sizes = export(folder / "model", folder / "small")
        accuracy = evaluate(folder / "small", folder / "dataset").accuracy
        print(f"quantized: {accuracy:.2%}; {sizes.source_bytes:,} to {sizes.bytes:,} bytes")
    return "micro" in scores


def peer_features():
    words = TfidfVectorizer(token_pattern=TOKEN, ngram_range=(1, 2), sublinear_tf=True)
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True, min_df=2)
    return FeatureUnion([("words", words), ("letters", letters)])


def report_ridge(train, test):
    features = peer_features()
    known, unknown = features.fit_transform(train[0]), features.transform(test[0])
    targets, truth = (np.array(split[1], float)[:, 0] for split in (train, test))
    for alpha in RIDGE_PENALTIES:
        errors = Ridge(alpha).fit(known, targets).predict(unknown) - truth
        print(f"ridge, with alpha {alpha}: RMSE {np.sqrt(np.mean(errors**2)):.4f}")


def report_svm(train, test, is_multi_label):
    started, features = time.monotonic(), peer_features()
    columns = MultiLabelBinarizer().fit(train[1] + test[1])
    targets, truth = columns.transform(train[1]), columns.transform(test[1])
    weights = "balanced" if is_multi_label else None
    svm = LinearSVC(C=0.5, tol=0.01, class_weight=weights, random_state=0)
    if is_multi_label:
        svm = OneVsRestClassifier(svm, n_jobs=-1)
    svm.fit(features.fit_transform(train[0]), targets if is_multi_label else targets.argmax(axis=1))
    answers = svm.predict(features.transform(test[0]))
    if not is_multi_label:
        answers = np.eye(len(columns.classes_), dtype=int)[answers]
    occurring = np.flatnonzero((truth | answers).any(axis=0))  # as `eval` defines macro F1
    scores = (f1_score(truth, answers, labels=occurring, average=x) for x in ("micro", "macro"))
    report("SVM", *scores, time.monotonic() - started)


def fasttext_accuracy(rows, held_out, rate_and_epochs):
    import fasttext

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


def report_fasttext(*splits):
    rows, test = (
        [
            (" ".join(re.findall(TOKEN, x.lower())), "_".join(y.split()))
            for x, (y,) in zip(*split, strict=True)
        ]
        for split in splits
    )
    random.Random(0).shuffle(rows)
    rest, held_out = rows[len(rows) // 5 :], rows[: len(rows) // 5]
    best = max(FASTTEXT_CHOICES, key=lambda choice: fasttext_accuracy(rest, held_out, choice))
    print(f"fastText, at {best}: {fasttext_accuracy(rows, test, best):.2%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--task", choices=["regression"])
    parser.add_argument("--no-svm", action="store_true")
    parser.add_argument("--fasttext", action="store_true", help="For single-label files.")
    parser.add_argument("--quantize", action="store_true")
    args, flags = parser.parse_known_args()
    flags += ["--task", args.task] if args.task else []
    with tempfile.TemporaryDirectory() as folder:
        is_multi_label = report_ours(args, flags, Path(folder))
    splits = read(args.train, is_multi_label), read(args.test, is_multi_label)
    if args.task:
        report_ridge(*splits)
    elif not args.no_svm:
        report_svm(*splits, is_multi_label)
    if args.fasttext:
        report_fasttext(*splits)


if __name__ == "__main__":
    main()
