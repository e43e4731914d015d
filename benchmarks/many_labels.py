"""Time an epoch under the hierarchical softmax beside one under the full softmax.

python benchmarks/many_labels.py [--labels 5000] [--rows 200000] [--words 12] [--rounds 3]

The rows are made up: a few words that tell the label, among common ones. Labels follow Zipf's law.
"""

import argparse
import json
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from timing import print_ratios, time_in_turns

from gramshard.pipelines import build
from gramshard.trainer import train


def write_corpus(path, labels, rows, words):
    rng = np.random.default_rng(0)
    odds = 1 / (np.arange(labels) + 50)
    drawn = rng.choice(labels, rows, p=odds / odds.sum())
    telling = (drawn[:, None] * 7 + rng.integers(0, 12, (rows, 3))) % (5 * labels)
    common = rng.zipf(1.3, (rows, words - 3)) % 20_000
    with path.open("w") as sink:
        for label, own, others in zip(drawn, telling.tolist(), common.tolist(), strict=True):
            text = " ".join([*(f"k{n}" for n in own), *(f"w{n}" for n in others)])
            sink.write(f"__label__c{label} {text}\n")


def epoch_seconds(model):
    """From the log, whose first entry is of one full batch, and whose last is the validation's."""
    first, *_, last = map(json.loads, next(model.rglob("metrics.jsonl")).read_text().splitlines())
    return last["time"] - first["time"] + 256 / first["rows_per_second"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"labels": 5_000, "rows": 200_000, "words": 12, "rounds": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, accuracy, epochs = Path(name), {}, defaultdict(list)
        write_corpus(folder / "rows.txt", args.labels, args.rows, args.words)
        build(folder / "rows.txt", folder / "dataset", valid_fraction=0.01)

        def epoch(loss):
            result = train(folder / "dataset", folder / loss, loss=loss, epochs=1, overwrite=True)
            accuracy[loss] = result.summary.valid_accuracy
            epochs[loss].append(epoch_seconds(folder / loss))

        contenders = {loss: partial(epoch, loss) for loss in ("hierarchical", "softmax")}
        print_ratios("All of `train`", time_in_turns(contenders, args.rounds), args.rows)
        print_ratios("The epoch, with its validation", epochs, args.rows)
        print("validation accuracy:", ", ".join(f"{loss} {x:.1%}" for loss, x in accuracy.items()))


if __name__ == "__main__":
    main()
