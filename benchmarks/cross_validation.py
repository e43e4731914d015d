"""Five-fold cross-validation with `TextClassifier`, beside TF-IDF and a linear SVM.

    python benchmarks/cross_validation.py TRAIN.jsonl[.gz] [--rows 10000] [--rounds 3]

The file has a `text` and a single `label` in each row, and a seeded sample of it is used. The first
round is listed apart, because it includes importing torch and spaCy. It needs the `sklearn` extra.
"""

import argparse
import random
import time
from functools import partial
from statistics import median

from peers import svm
from sklearn.model_selection import StratifiedKFold, cross_val_score
from timing import print_ratios, time_in_turns

from gramshard.integrations.sklearn import TextClassifier


def sample(path, count):
    rows = svm.read_json_lines(path)
    rows = random.Random(0).sample(rows, min(count, len(rows)))
    return [row["text"] for row in rows], [row["label"] for row in rows]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    texts, labels = sample(options.file, options.rows)
    estimators = {"TextClassifier": TextClassifier(), "TF-IDF and LinearSVC": svm.pipeline()}
    accuracy, cpu_seconds = {}, {name: [] for name in estimators}

    def cross_validate(name):
        started, folds = time.process_time(), StratifiedKFold(5, shuffle=True, random_state=0)
        accuracy[name] = cross_val_score(estimators[name], texts, labels, cv=folds).mean()
        cpu_seconds[name].append(time.process_time() - started)

    contenders = {name: partial(cross_validate, name) for name in estimators}
    print_ratios("Five folds, in a new process", time_in_turns(contenders, 1), len(texts))
    print_ratios("Five folds, again", time_in_turns(contenders, options.rounds), len(texts))
    print()
    for name, seconds in cpu_seconds.items():
        print(f"  {name:<34} accuracy {accuracy[name]:.2%}, {median(seconds[1:]):.3g} CPU seconds")


if __name__ == "__main__":
    main()
