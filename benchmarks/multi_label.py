"""Time a multi-label epoch beside fastText's one-vs-all, on the same rows and cores.

python benchmarks/multi_label.py FILE [--rows 250000] [--char-ngrams] [--rounds 3]

FILE is JSON Lines, perhaps gzipped, with `text` and a list as `label`. `--rows` repeats its rows
up to that number. Both sides get words and bigrams, and `--char-ngrams` adds ours if the build
would. An epoch's time is a tenth of what ten more epochs add, so it leaves out all set-up.
fastText's dimension is its default of 100, or ours if that is lower, which is quicker.
"""

import argparse
import gzip
import json
import os
import re
import subprocess
import sys
import tempfile
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from timing import print_ratios, time_in_turns

from gramshard.pipelines import build
from gramshard.runtime.tuning import tune_process
from gramshard.schemas.model_manifest import ModelManifest
from gramshard.trainer import train

MORE_EPOCHS = 10


def write_corpus(source, path, count):
    """Write the rows in fastText's format, cleaned as in its tutorial, and return their number."""
    with (gzip.open if source.endswith(".gz") else open)(source, "rt", encoding="utf-8") as lines:
        rows = list(map(json.loads, lines))
    with path.open("w", encoding="utf-8") as sink:
        for row in islice(cycle(rows), count or len(rows)):
            words = re.sub(r"([.!?,'/()])", r" \1 ", row["text"].lower()).split()
            print(*(f"__label__{label}" for label in row["label"]), *words, file=sink)
    return count or len(rows)


def train_peer(text, dim, epochs):
    """It gets a new process, since it reported NaN when it shared ours."""
    settings = {"loss": "ova", "wordNgrams": 2, "dim": dim, "bucket": 200_000, "lr": 0.5}
    settings |= {"epoch": epochs, "thread": len(os.sched_getaffinity(0)), "verbose": 0}
    code = f"import fasttext; fasttext.train_supervised({str(text)!r}, **{settings})"
    subprocess.run([sys.executable, "-c", code], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--char-ngrams", action="store_true")
    for name, default in {"rows": 0, "rounds": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    tune_process()  # as the command does
    with tempfile.TemporaryDirectory() as name:
        text, dataset, model = (Path(name) / x for x in ("rows.txt", "dataset", "model"))
        rows = write_corpus(args.file, text, args.rows)
        build(text, dataset, valid_fraction=0.01, char_ngrams=None if args.char_ngrams else "off")
        train(dataset, model, epochs=1)  # which loads the compiled loops
        dim = min(ModelManifest.load(model).settings.dim, 100)
        trainers = {
            "gramshard": lambda epochs: train(dataset, model, epochs=epochs, overwrite=True),
            "fastText": partial(train_peer, text, dim),
        }
        contenders = {
            (name, epochs): partial(run, epochs)
            for name, run in trainers.items()
            for epochs in (1, 1 + MORE_EPOCHS)
        }
        seconds = time_in_turns(contenders, args.rounds)
    epochs = {
        name: [(x - min(seconds[name, 1])) / MORE_EPOCHS for x in seconds[name, 1 + MORE_EPOCHS]]
        for name in trainers
    }
    print_ratios("A multi-label epoch", epochs, rows)


if __name__ == "__main__":
    main()
