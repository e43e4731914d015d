"""A peer: fastText 0.9.3 with bigrams, on all cores, for files of `text<TAB>label`.

Its clean-up is that of its tutorial: lower case, and spaces around `.!?,'/()`. Here that runs on
every core, which is quicker than the tutorial's `sed` and `tr`. So does prediction, for which
fastText itself has one thread. Its default of 100 dimensions is slow, so `--dim` sets fewer.
With `--ova`, a row has any number of labels, between spaces, and the loss is one-vs-all.
"""

import argparse
import json
import multiprocessing
import os
import shutil
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import fasttext

CORES = len(os.sched_getaffinity(0))
PIECE_BYTES = 2**22
RATE = 0.1  # its default, and its most accurate of 0.05 to 1 on IMDB grown ten times
model = None  # a forked process shares it


def pieces_of(path):
    return range(0, Path(path).stat().st_size, PIECE_BYTES)


def lines_of(path, start):
    """The lines that begin in this piece."""
    with Path(path).open("rb") as source:
        if start:
            source.seek(start - 1)
            source.readline()
        data = source.read(max(start + PIECE_BYTES - source.tell(), 0))
        data += b"" if data[-1:] in (b"", b"\n") else source.readline()
    return [line for line in data.split(b"\n") if line]


def cleaned(lines, labelled):
    rows = (line.rpartition(b"\t") for line in lines)
    if labelled and args.ova:
        rows = ((x, tab, labels.replace(b" ", b" __label__")) for x, tab, labels in rows)
    lines = [b"__label__%s %s\n" % (label, x) if labelled else x + b"\n" for x, _, label in rows]
    data = b"".join(lines).lower()
    for mark in b".!?,'/()":
        data = data.replace(bytes([mark]), b" %c " % mark)
    return data


def write_cleaned(path, output, start):
    Path(f"{output}.{start}").write_bytes(cleaned(lines_of(path, start), labelled=True))
    return Path(f"{output}.{start}")


def clean(path, output):
    with multiprocessing.get_context("fork").Pool(CORES) as pool, Path(output).open("wb") as sink:
        for piece in pool.imap(partial(write_cleaned, path, output), pieces_of(path)):
            with piece.open("rb") as source:
                shutil.copyfileobj(source, sink, PIECE_BYTES)
            piece.unlink()


def train(path, output, epochs):
    settings = {"dim": args.dim, "wordNgrams": 2, "epoch": int(epochs), "lr": RATE}
    settings |= {"minCount": 2, "loss": "ova" if args.ova else "softmax"}
    trained = fasttext.train_supervised(path, thread=CORES, verbose=0, **settings)
    trained.save_model(output)
    return trained


def run(path, test, output):
    with tempfile.TemporaryDirectory() as folder:
        clean(path, f"{folder}/train")
        clean(test, f"{folder}/test")
        print(train(f"{folder}/train", output, 5).test(f"{folder}/test")[1])


def answers(path, with_rows, start):
    rows = lines_of(path, start)
    texts = cleaned(rows, labelled=False).decode().split("\n")[:-1]
    found = zip(*model.predict(texts), strict=True)
    lines = [f"{label[0]}\t{probability[0]:.4f}\n".encode() for label, probability in found]
    return b"".join(map(b"\t".join, zip(rows, lines, strict=True)) if with_rows else lines)


def predict(saved, path, output=None):
    """Print the answers or, given `output`, save each after its row, with no quoting."""
    global model
    model = fasttext.load_model(saved)
    with (
        multiprocessing.get_context("fork").Pool(CORES) as pool,
        Path(output).open("wb") if output else sys.stdout.buffer as sink,
    ):
        sink.writelines(pool.imap(partial(answers, path, bool(output)), pieces_of(path)))


def predict_text(saved, text):
    print(fasttext.load_model(saved).predict([text]))


def time_calls(saved, listed):
    call, texts = fasttext.load_model(saved).predict, json.loads(Path(listed).read_text())
    print(timeit.timeit(lambda: [call([text]) for text in texts], number=1) / len(texts))


def quantize(saved, cleaned_train, output):
    """With the options of its own example for small models."""
    small = fasttext.load_model(saved)
    options = {"cutoff": 100_000, "qnorm": True, "retrain": True, "epoch": 1}
    small.quantize(input=cleaned_train, thread=CORES, verbose=0, **options)
    small.save_model(output)


def test(saved, cleaned_test):
    print(fasttext.load_model(saved).test(cleaned_test)[1])


def evaluate(saved, path):
    with tempfile.TemporaryDirectory() as folder:
        clean(path, f"{folder}/test")
        test(saved, f"{folder}/test")


if __name__ == "__main__":
    jobs = clean, train, run, predict, predict_text, time_calls, quantize, test, evaluate
    jobs = {job.__name__: job for job in jobs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("arguments", nargs="*")
    parser.add_argument("--ova", action="store_true")
    parser.add_argument("--dim", type=int, default=16)
    args = parser.parse_args()
    jobs[args.job](*args.arguments)
