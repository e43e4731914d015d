"""Time gramshard beside its peers, as whole processes, in turns.

python benchmarks/beside_peers.py TRAIN.tsv TEST.tsv [--rounds 3] [--only build epoch ...]

Both files are `text<TAB>label`, uncompressed and with no header. Every contender has all cores.
"""

import argparse
import json
import os
import shutil
import tempfile
from collections import Counter
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

from commands import PEERS, fasttext, ours, python
from timing import print_ratios, time_in_turns

TEXT = "a fine film, with a wonderful cast."
CALLS = 5_000
TIME_CALLS = """
import json, sys, timeit
from gramshard.trainer import load_model
predict = load_model(sys.argv[1]).predict
predict(["(A <b>caf\\xe9</b> &amp; zqxjk\\u2019s)"])  # which loads spaCy and the compiled loops
texts = json.load(open(sys.argv[2]))
print(timeit.timeit(lambda: [predict([text]) for text in texts], number=1) / len(texts))
"""


def bytes_of(path):
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())


class Contests:
    def __init__(self, train, test, folder, rounds):
        self.train, self.test, self.folder, self.rounds = train, test, folder, rounds
        self.output = folder / "output"
        with train.open("rb") as lines:
            labels = Counter(line.rpartition(b"\t")[2].strip() for line in lines)
        self.rows, self.fasttext = labels.total(), partial(fasttext, len(labels))

    def race(self, title, contenders, rows=None):
        seconds = time_in_turns(contenders, self.rounds, before=self.clear)
        print_ratios(title, seconds, rows)
        return seconds

    def clear(self):
        shutil.rmtree(self.output, ignore_errors=True)
        self.output.mkdir()
        os.sync()  # or one contender would wait for what another left unwritten

    @cached_property
    def trained(self):
        """Our dataset and model, and fastText's model. It also fills numba's cache."""
        run, saved = self.folder / "run", self.folder / "fasttext.bin"
        ours("run", self.train, "--test", self.test, "-o", run)
        self.fasttext("run", self.train, self.test, saved)
        return run / "dataset", run / "model", saved

    @cached_property
    def cleaned(self):
        paths = self.folder / "train.txt", self.folder / "test.txt"
        self.fasttext("clean", self.train, paths[0])
        self.fasttext("clean", self.test, paths[1])
        return paths

    def build(self):
        ours("build", self.test, "-o", self.folder / "warm-up")
        peer = PEERS / "datasets_build.py", self.train, self.output
        contenders = {
            "gramshard build": lambda: ours("build", self.train, "-o", self.output),
            "the tutorial's way": lambda: python(PEERS / "tutorial_build.py", self.train),
            "datasets.map with spaCy": lambda: python(*peer),
            "the same, rewritten in NumPy": lambda: python(*peer, "--tuned"),
        }
        self.race("Build", contenders, self.rows)

    def epoch(self):
        dataset, text = self.trained[0], self.cleaned[0]

        def contenders(epochs):
            flags = "--epochs", epochs, "--device", "cpu"
            return {
                "gramshard train": lambda: ours("train", dataset, "-o", self.output, *flags),
                "fastText": lambda: self.fasttext("train", text, self.output / "model", epochs),
            }

        one = self.race("Train for one epoch, and save", contenders(1), self.rows)
        five = self.race("Train for five epochs, and save", contenders(5), self.rows)
        each = {x: [(b - a) / 4 for a, b in zip(one[x], five[x], strict=True)] for x in one}
        print_ratios("Each further epoch", each, self.rows)

    def run(self):
        accuracies = {"gramshard run": [], "fastText": []}

        def run_ours():
            printed = ours("run", self.train, "--test", self.test, "-o", self.output, "--json")
            accuracies["gramshard run"].append(json.loads(printed)["accuracy"])

        def run_peer():
            printed = self.fasttext("run", self.train, self.test, self.output / "model")
            accuracies["fastText"].append(float(printed))

        contenders = {"gramshard run": run_ours, "fastText": run_peer}
        self.race("Raw files to an evaluated model", contenders, self.rows)
        for name, found in accuracies.items():
            print(f"  {name}: accuracy {min(found):.2%} to {max(found):.2%}")

    def predict(self):
        _, model, saved = self.trained
        contenders = {
            "gramshard predict --file": lambda: ours("predict", model, "--file", self.train),
            "fastText": lambda: self.fasttext("predict", saved, self.train),
        }
        self.race("Predict a file", contenders, self.rows)
        rows = self.output / "rows.tsv"
        contenders = {
            "gramshard predict -o": lambda: ours(
                "predict", model, "--file", self.train, "-o", rows
            ),
            "fastText": lambda: self.fasttext("predict", saved, self.train, rows),
        }
        self.race("Save a file's rows with their predictions", contenders, self.rows)
        with self.test.open(encoding="utf-8") as lines:
            starts = [line[: len(TEXT)].rpartition(" ")[0] for line in islice(lines, CALLS)]
        for title, texts in {"the same text": [TEXT] * CALLS, "new texts": starts}.items():
            (listed := self.folder / "texts.json").write_text(json.dumps(texts))
            calls = {"gramshard": [], "fastText": []}
            for _ in range(self.rounds):
                calls["gramshard"].append(float(python("-c", TIME_CALLS, model, listed)))
                calls["fastText"].append(float(self.fasttext("time_calls", saved, listed)))
            print_ratios(f"One call from Python, warm, on {title}", calls)

    def start(self):
        (_, model, saved), few = self.trained, self.folder / "few.tsv"
        contenders = {
            "gramshard predict": lambda: ours("predict", model, TEXT),
            "the same, on a text for spaCy": lambda: ours("predict", model, f"({TEXT})"),
            "fastText, from Python": lambda: self.fasttext("predict_text", saved, TEXT),
        }
        self.race("One text from the shell", contenders)
        with self.train.open("rb") as lines:
            few.write_bytes(b"".join(islice(lines, 0, None, max(self.rows // 100, 1))))
        contenders = {
            "gramshard build": lambda: ours("build", few, "-o", self.output),
            "the tutorial's way": lambda: python(PEERS / "tutorial_build.py", few),
        }
        self.race("Build 100 rows", contenders)

    def quantize(self):
        (dataset, model, saved), (train, test) = self.trained, self.cleaned
        small, peer = self.folder / "small", self.folder / "fasttext.ftz"
        contenders = {
            "gramshard export": lambda: ours(
                "export", model, "-o", small, "--quantize", "--overwrite"
            ),
            "fastText": lambda: self.fasttext("quantize", saved, train, peer),
        }
        self.race("Quantize", contenders)
        for path in (model, small):
            accuracy = json.loads(ours("eval", path, dataset, "--json"))["accuracy"]
            print(
                f"  gramshard, {path.name}: {bytes_of(path) / 1e6:.2f} MB, accuracy {accuracy:.2%}"
            )
        for path in (saved, peer):
            accuracy = float(self.fasttext("test", path, test))
            print(f"  {path.name}: {bytes_of(path) / 1e6:.2f} MB, accuracy {accuracy:.2%}")


def main():
    names = ["build", "epoch", "run", "predict", "start", "quantize"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        contests = Contests(args.train, args.test, Path(folder), args.rounds)
        for name in args.only:
            getattr(contests, name)()


if __name__ == "__main__":
    main()
