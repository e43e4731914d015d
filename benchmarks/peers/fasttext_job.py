"""A peer: fastText 0.9.3 with bigrams, on all cores, for files of `text<TAB>label`.

Its clean-up is that of its tutorial: lower case, and spaces around `.!?,'/()`. Here that runs on
every core, which is quicker than the tutorial's `sed` and `tr`. So does prediction, for which
fastText itself has one thread. The dimension is ours, 16; its default of 100 is slower.
"""

import argparse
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


def cleaned(path, start, labelled):
    """The lines that begin in this piece."""
    with Path(path).open("rb") as source:
        if start:
            source.seek(start - 1)
            source.readline()
        data = source.read(max(start + PIECE_BYTES - source.tell(), 0))
        data += b"" if data[-1:] in (b"", b"\n") else source.readline()
    rows = (line.rpartition(b"\t") for line in data.split(b"\n") if line)
    lines = [b"__label__%s %s\n" % (label, x) if labelled else x + b"\n" for x, _, label in rows]
    data = b"".join(lines).lower()
    for mark in b".!?,'/()":
        data = data.replace(bytes([mark]), b" %c " % mark)
    return data


def write_cleaned(path, output, start):
    Path(f"{output}.{start}").write_bytes(cleaned(path, start, labelled=True))
    return Path(f"{output}.{start}")


def clean(path, output):
    with multiprocessing.get_context("fork").Pool(CORES) as pool, Path(output).open("wb") as sink:
        for piece in pool.imap(partial(write_cleaned, path, output), pieces_of(path)):
            with piece.open("rb") as source:
                shutil.copyfileobj(source, sink, PIECE_BYTES)
            piece.unlink()


def train(path, output, epochs):
    settings = {"dim": 16, "wordNgrams": 2, "epoch": int(epochs), "lr": RATE, "minCount": 2}
    trained = fasttext.train_supervised(path, thread=CORES, verbose=0, **settings)
    trained.save_model(output)
    return trained


def run(path, test, output):
    with tempfile.TemporaryDirectory() as folder:
        clean(path, f"{folder}/train")
        clean(test, f"{folder}/test")
        print(train(f"{folder}/train", output, 5).test(f"{folder}/test")[1])


def answers(path, start):
    lines = cleaned(path, start, labelled=False).decode().split("\n")[:-1]
    found = zip(*model.predict(lines), strict=True)
    return "".join([f"{label[0]}\t{probability[0]:.4f}\n" for label, probability in found])


def predict(saved, path):
    global model
    model = fasttext.load_model(saved)
    with multiprocessing.get_context("fork").Pool(CORES) as pool:
        sys.stdout.writelines(pool.imap(partial(answers, path), pieces_of(path)))


def predict_text(saved, text):
    print(fasttext.load_model(saved).predict([text]))


def time_call(saved, text):
    call = partial(fasttext.load_model(saved).predict, [text])
    print(timeit.timeit(call, number=2_000) / 2_000)


def quantize(saved, cleaned_train, output):
    """With the options of its own example for small models."""
    small = fasttext.load_model(saved)
    options = {"cutoff": 100_000, "qnorm": True, "retrain": True, "epoch": 1}
    small.quantize(input=cleaned_train, thread=CORES, verbose=0, **options)
    small.save_model(output)


def test(saved, cleaned_test):
    print(fasttext.load_model(saved).test(cleaned_test)[1])


if __name__ == "__main__":
    jobs = clean, train, run, predict, predict_text, time_call, quantize, test
    jobs = {job.__name__: job for job in jobs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("arguments", nargs="*")
    args = parser.parse_args()
    jobs[args.job](*args.arguments)
