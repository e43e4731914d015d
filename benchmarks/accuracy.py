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
import tempfile
import time
from pathlib import Path

import numpy as np
from commands import ours
from corpora import read
from peers import svm
from sklearn.linear_model import Ridge

from gramshard.trainer import evaluate, export

RIDGE_PENALTIES = (0.3, 1, 3)
FASTTEXT_CHOICES = [(0.1, 5), (0.5, 5), (0.5, 25), (1, 25)]  # learning rates and epochs


def report(name, micro, macro, seconds, more=""):
    print(f"{name}: {micro:.2%}, macro F1 {macro:.2%}, in {seconds:.1f} s{more}", flush=True)


def report_ours(args, flags, folder):
    """Time `gramshard run` as a whole process. Return whether the corpus is multi-label."""
    words = ["run", args.train, "--test", args.test, "-o", folder, "--json", *flags]
    started, scores = time.monotonic(), json.loads(ours(*words))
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


def report_ridge(train, test):
    features = svm.features()
    known, unknown = features.fit_transform(train[0]), features.transform(test[0])
    targets, truth = (np.array(split[1], float)[:, 0] for split in (train, test))
    for alpha in RIDGE_PENALTIES:
        errors = Ridge(alpha).fit(known, targets).predict(unknown) - truth
        print(f"ridge, with alpha {alpha}: RMSE {np.sqrt(np.mean(errors**2)):.4f}")


def report_svm(train, test, is_multi_label):
    started = time.monotonic()
    report("SVM", *svm.f1_scores(train, test, is_multi_label), time.monotonic() - started)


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
            (" ".join(re.findall(svm.TOKEN, x.lower())), "_".join(y.split()))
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
