"""Accuracy of `--model bert` on few rows, beside mean pooling with logistic regression.

python benchmarks/few_rows.py TRAIN.jsonl.gz [--test TEST.jsonl.gz] [--samples 5]

Each sample has 20 labels of 25 rows. It is scored on those labels' other rows in the training file,
or on their rows in --test. The peer needs scikit-learn, and gets the best of its vectors as they
are and at unit length, and of four strengths of regularization, chosen on the scored rows.
"""

import argparse
import gzip
import json
import random
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from transformers import AutoModel, AutoTokenizer

from gramshard.trainer import load_model, train

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from helpers import build_directly, write_csv

LABELS, ROWS = 20, 25


def read_rows(path):
    with gzip.open(path, "rt") as lines:
        return [(row["text"], row["label"]) for row in map(json.loads, lines)]


def draw(rows, test_rows, seed):
    """Return a sample's training rows, and the rows that score it."""
    rng = random.Random(seed)
    labels = rng.sample(sorted({label for _, label in rows}), LABELS)
    chosen = [x for label in labels for x in rng.sample([x for x in rows if x[1] == label], ROWS)]
    return chosen, [x for x in test_rows or rows if x[1] in labels and x not in chosen]


@torch.no_grad()
def peer_accuracy(name, chosen, scored):
    tokenizer, encoder = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)

    def mean_states(rows):
        inputs = tokenizer([text for text, _ in rows], padding=True, return_tensors="pt")
        mask = inputs.attention_mask[:, :, None]
        return ((encoder(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1)).numpy()

    def encode(rows):
        rows = sorted(rows, key=lambda row: len(row[0]))
        vectors = [mean_states(rows[at : at + 64]) for at in range(0, len(rows), 64)]
        return np.concatenate(vectors), [label for _, label in rows]

    (known, labels), (new, answers) = encode(chosen), encode(scored)
    return max(
        LogisticRegression(C=c, max_iter=1_000).fit(scale(known), labels).score(scale(new), answers)
        for scale, c in product((np.asarray, normalize), (0.1, 1, 10, 100))
    )


def our_accuracy(dataset, scored, settings):
    model = dataset.root.with_name("model")
    train(dataset.root, model, model="bert", overwrite=True, **settings)
    predictions = load_model(model).predict([text for text, _ in scored])
    return np.mean([x.label == label for x, (_, label) in zip(predictions, scored, strict=True)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", help="gzipped JSON lines with text and label, such as CLINC150's")
    parser.add_argument("--test")
    parser.add_argument("--samples", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--settings", nargs="+", default=["{}", '{"freeze": true}'], help="as JSON")
    given = parser.parse_args()
    rows, test_rows = read_rows(given.train), given.test and read_rows(given.test)
    print("sample", "peer", *given.settings, sep="\t")
    for seed in range(given.first_seed, given.first_seed + given.samples):
        chosen, scored = draw(rows, test_rows, seed)
        with tempfile.TemporaryDirectory() as folder:
            file = write_csv(Path(folder) / "train.csv", chosen)
            dataset = build_directly(Path(folder) / "data", file, tokenizer=f"hf:{given.encoder}")
            print(seed, f"{peer_accuracy(given.encoder, chosen, scored):.2%}", sep="\t", end="")
            for settings in map(json.loads, given.settings):
                print(f"\t{our_accuracy(dataset, scored, settings):.2%}", end="", flush=True)
        print()


if __name__ == "__main__":
    main()
