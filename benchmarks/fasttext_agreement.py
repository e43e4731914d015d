"""How far gramshard's probabilities are from fastText's, for the models that fastText writes.

python benchmarks/fasttext_agreement.py [MODEL]... [--texts FILE]

Without a MODEL, fastText trains one of every kind on generated text. FILE holds one text per line,
and by default the texts are generated, in many scripts. It needs the `fasttext` package, and exits
with 1 if a model disagrees. The speeds are in CPU time, on one core, for the likeliest label.

fastText's probabilities are capped at 1 first. With the ova and ns losses, those that rounding puts
on the next step of its table of the sigmoid are counted apart.
"""

import argparse
import random
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import fasttext
import numpy as np
import pyarrow as pa

from gramshard.trainer import load_model

TOLERANCE = 1e-4
LARGEST_STEP = 1 / 128  # of the table that fastText reads its sigmoid from
# The first letter of each script, and how many follow it.
SCRIPTS = [
    *[("a", 26), ("à", 23), ("\u03b1", 24), ("\u0430", 32), ("\u0561", 38), ("א", 27), ("ب", 19)],
    *[
        ("क", 37),
        ("ক", 20),
        ("ก", 46),
        ("ა", 33),
        ("\u1200", 70),
        ("ぁ", 86),
        ("一", 300),
        ("가", 300),
    ],
    ("😀", 60),
]
AWKWARD = [
    *["", " ", "</s>", "a </s> b", "a</s>", "__label__0 a", "a __label__new b", "#0 a", "a\0b"],
    *["a\nb\r\nc", "a\tb\vc\fd", "a\xa0b\u3000c\x1fd", "< > <>", "x" * 300, "a " * 300],
]
# A float32 sum of the same few rows, thousands of times over, drifts. So these are reported apart.
REPETITIVE = ["x" * 5_000, "a " * 5_000]
NGRAMS = {
    "words": {},
    "word 3-grams": {"wordNgrams": 3},
    "bigrams, characters 1-4": {"wordNgrams": 2, "minn": 1, "maxn": 4},
}
COMPRESSIONS = {
    "quantized": {},
    "pruned, qnorm": {"cutoff": 2_000, "qnorm": True, "dsub": 3},
    "pruned, qnorm, qout": {"cutoff": 500, "qnorm": True, "qout": True},
}


def generated_rows(count, labels, seed):
    """Yield labels with texts. A label has its own words, and the first labels are commonest."""
    rng, words = random.Random(0), []
    for first, letters in SCRIPTS * 100:
        size = rng.randint(1, 9)
        words.append("".join(chr(ord(first) + rng.randrange(letters)) for _ in range(size)))
    rng = random.Random(seed)
    for row in range(count):
        label = row if row < labels else int(labels * rng.random() ** 3)
        own = rng.choices(words[label::labels], k=rng.randint(1, 12))
        rare = [rng.choice(own) + rng.choice(own)] * (seed > 0)
        yield label, " ".join(own + rare + rng.choices(words, k=rng.randint(0, 4)))


def train(file, loss, ngrams, prefix, saved):
    """Save a model, and its compressed copies. fastText quantizes only 256 rows or more."""
    settings = {"dim": 10, "bucket": 3_000, "epoch": 8, "lr": 0.5, "thread": 12, "verbose": 0}
    model = fasttext.train_supervised(str(file), loss=loss, label=prefix, **settings, **ngrams)
    model.save_model(f"{saved}.bin")
    for name, compression in COMPRESSIONS.items():
        if len(model.labels) >= 256 or not compression.get("qout"):
            small = fasttext.load_model(f"{saved}.bin")
            small.quantize(**compression)
            small.save_model(f"{saved}, {name}.ftz")


def trained_models(folder):
    """Yield the path of each kind of model. With 300 labels, the output layer is not folded."""
    for labels, prefix in ((2, "__label__"), (7, "#"), (300, "__label__")):
        rows = generated_rows(3_000, labels, seed=0)
        file = folder / "train.txt"
        file.write_text("".join(f"{prefix}{label} {text}\n" for label, text in rows), "utf-8")
        for loss, ngrams in product(("softmax", "hs", "ova", "ns"), NGRAMS):
            saved = folder / f"{labels} labels, {loss}, {ngrams}"
            train(file, loss, NGRAMS[ngrams], prefix, saved)
            for path in sorted(folder.glob(f"{saved.name}[.,]*")):
                yield path
                path.unlink()


def timed(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def compare(path, texts):
    """Print how the two differ on one model, and return whether they agree."""
    theirs, ours = fasttext.load_model(str(path)), load_model(path)
    texts = texts + AWKWARD + REPETITIVE
    lines, fields = [text.replace("\n", " ") + "\n" for text in texts], [pa.array(texts)]
    found = np.concatenate(list(ours.field_probabilities(fields)))
    # fastText leaves out a label that its tree gives less than 1e-5.
    expected, places = np.zeros_like(found), {x: at for at, x in enumerate(theirs.labels)}
    for row, line in enumerate(lines):
        for probability, label in theirs.f.predict(line, -1, 0.0, "strict"):
            expected[row, places[label]] = probability
    gaps, drifts = np.split(np.abs(found - np.minimum(expected, 1)), [-len(REPETITIVE)])
    is_stepped = theirs.f.getArgs().loss.name in ("ova", "ns")
    on_next_step = (gaps > TOLERANCE) & (gaps < LARGEST_STEP + TOLERANCE) & is_stepped
    largest, megabytes = gaps[~on_next_step].max(), fields[0].nbytes / 1e6
    their_time = timed(lambda: theirs.f.multilinePredict(lines, 1, 0.0, "strict"))
    our_time = timed(lambda: [x.argmax(axis=1) for x in ours.field_probabilities(fields)])
    print(
        f"{path.name}: differs by {largest:.1e}; {on_next_step.sum()} of {gaps.size:,} on the next "
        f"step; {drifts.max():.1e} if repetitive; fastText's highest is {expected.max():.5f}; "
        f"{megabytes / our_time:.0f} MB/s against {megabytes / their_time:.1f}",
        flush=True,
    )
    return largest <= TOLERANCE and on_next_step.mean() < 0.002


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, metavar="MODEL")
    parser.add_argument("--texts", type=Path, metavar="FILE")
    given = parser.parse_args()
    texts = [text for _, text in generated_rows(1_000, len(SCRIPTS), seed=1)]
    if given.texts:
        texts = given.texts.read_text("utf-8").split("\n")
    with tempfile.TemporaryDirectory() as folder:
        agreed = [compare(x, texts) for x in given.models or trained_models(Path(folder))]
    print(f"{sum(agreed)} of {len(agreed)} models agree.")
    sys.exit(not all(agreed))


if __name__ == "__main__":
    main()
