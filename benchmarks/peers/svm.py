"""A peer: scikit-learn's TF-IDF with a linear SVM, untuned. It prints its micro and macro F1.

python svm.py TRAIN.jsonl[.gz] TEST.jsonl[.gz]

Each row has a `text` and a `label`. If that is a list, each label gets an SVM, on all cores.
"""

import gzip
import json
import sys

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC

TOKEN = r"[\u3400-\u9fff]|[^\W\u3400-\u9fff]+|[^\w\s]"  # Chinese goes by character


def features():
    """Word unigrams and bigrams, and character 2- to 5-grams."""
    words = TfidfVectorizer(token_pattern=TOKEN, ngram_range=(1, 2), sublinear_tf=True)
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True, min_df=2)
    return make_union(words, letters)


def pipeline(is_multi_label=False):
    weights = "balanced" if is_multi_label else None
    svm = LinearSVC(C=0.5, tol=0.01, class_weight=weights, random_state=0)
    return make_pipeline(features(), OneVsRestClassifier(svm, n_jobs=-1) if is_multi_label else svm)


def f1_scores(train, test, is_multi_label):
    """Return micro and macro F1. A split is its texts, and a list of labels for each."""
    columns = MultiLabelBinarizer().fit(train[1] + test[1])
    targets, truth = columns.transform(train[1]), columns.transform(test[1])
    targets = targets if is_multi_label else targets.argmax(axis=1)
    answers = pipeline(is_multi_label).fit(train[0], targets).predict(test[0])
    if not is_multi_label:
        answers = np.eye(len(columns.classes_), dtype=int)[answers]
    occurring = np.flatnonzero((truth | answers).any(axis=0))  # as `eval` defines macro F1
    return [f1_score(truth, answers, labels=occurring, average=x) for x in ("micro", "macro")]


def read_json_lines(path):
    with (gzip.open if path.endswith(".gz") else open)(path, "rt", encoding="utf-8") as lines:
        return list(map(json.loads, lines))


def main():
    splits = list(map(read_json_lines, sys.argv[1:]))
    is_multi_label = isinstance(splits[0][0]["label"], list)
    train, test = (
        ([x["text"] for x in rows], [x["label"] if is_multi_label else [x["label"]] for x in rows])
        for rows in splits
    )
    print(*f1_scores(train, test, is_multi_label))


if __name__ == "__main__":
    main()
