"""Time training with each loss on very many labels, and compare their accuracy.

python benchmarks/many_labels.py [--labels 5000] [--rows 200000] [--words 12] [--offset 1]
                                 [--losses sampled hierarchical softmax] [--rounds 1]

The rows are made up: a few words that tell the label, among common ones. Labels follow Zipf's law,
so that the nth has the odds 1 / (n + offset). A higher offset makes them more even.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from timing import print_ratios, time_in_turns

from gramshard.pipelines import build
from gramshard.runtime.tuning import tune_process
from gramshard.trainer import train

LOSSES = ["sampled", "hierarchical", "softmax"]


def write_corpus(path, labels, rows, words, offset):
    """Write the rows. Every label has at least one."""
    rng = np.random.default_rng(0)
    odds = 1 / (np.arange(labels) + offset)
    drawn = np.append(np.arange(labels), rng.choice(labels, rows - labels, p=odds / odds.sum()))
    telling = (drawn[:, None] * 7 + rng.integers(0, 12, (rows, 3))) % (5 * labels)
    common = rng.zipf(1.3, (rows, words - 3)) % 20_000
    with path.open("w") as sink:
        for label, own, others in zip(drawn, telling.tolist(), common.tolist(), strict=True):
            text = " ".join([*(f"k{n}" for n in own), *(f"w{n}" for n in others)])
            sink.write(f"__label__c{label} {text}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    sizes = {"labels": 5_000, "rows": 200_000, "words": 12, "offset": 1, "rounds": 1}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--losses", nargs="+", choices=LOSSES, default=LOSSES)
    args = parser.parse_args()
    tune_process()  # as the command does
    with tempfile.TemporaryDirectory() as name:
        folder, accuracy = Path(name), {}
        write_corpus(folder / "rows.txt", args.labels, args.rows, args.words, args.offset)
        build(folder / "rows.txt", folder / "dataset", char_ngrams="off")

        def run(loss):
            result = train(folder / "dataset", folder / "model", loss=loss, overwrite=True)
            accuracy[loss] = result.summary.valid_accuracy

        contenders = {loss: partial(run, loss) for loss in args.losses}
        print_ratios("All of `train`", time_in_turns(contenders, args.rounds), args.rows)
        print("validation accuracy:", ", ".join(f"{loss} {x:.1%}" for loss, x in accuracy.items()))


if __name__ == "__main__":
    main()
