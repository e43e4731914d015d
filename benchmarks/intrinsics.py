"""What each hand-written LLVM instruction gains, against the plain numba code that it replaces.

python benchmarks/intrinsics.py FILE [--rounds 5]

FILE holds text<TAB>label lines. Each variant is a process with its own cache of compiled code, and
the variants take turns. The times are for one training epoch, and for predicting every text.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

INSTRUCTIONS = ("prefetch", "word_at", "add_scaled")


def prefetch(array, at):
    pass


def word_at(data, at):
    word = np.uint64(0)
    for place in range(8):
        word |= np.uint64(data[np.uint64(at + place)]) << np.uint64(8 * place)
    return word


def add_scaled(target, source, scale):
    for at in range(len(target)):
        target[at] += scale * source[at]


def serve(replaced, folder, file):
    """Time both jobs once for each line of stdin."""
    import numba

    from gramshard.runtime import jit, numba_backend  # noqa: F401  (it registers the originals)

    if replaced in INSTRUCTIONS:
        options = {"forceinline": True, "fastmath": {"reassoc", "contract"}, "_nrt": False}
        setattr(jit, replaced, numba.njit(**options)(globals()[replaced]))
    from gramshard.trainer import load_model, train

    texts = [line.rpartition("\t")[0] for line in Path(file).read_text("utf-8").split("\n")]
    for turn, _ in enumerate(sys.stdin):
        model = f"{folder}/{replaced}-{turn}"
        seconds = train(f"{folder}/dataset", model, epochs=3).summary.seconds / 3
        classifier = load_model(model)
        classifier.predict(texts)  # which fills its cache of spaCy's tokens
        started = time.perf_counter()
        classifier.predict(texts)
        print(seconds, time.perf_counter() - started, flush=True)


def start(replaced, folder, file):
    command = [sys.executable, __file__, file, "--serve", replaced, folder]
    environment = os.environ | {"NUMBA_CACHE_DIR": f"{folder}/cache-{replaced}"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=environment, **pipes)


def time_once(process):
    print(file=process.stdin, flush=True)
    return list(map(float, process.stdout.readline().split()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        return serve(*args.serve, args.file)
    from gramshard.pipelines import build

    with tempfile.TemporaryDirectory() as folder:
        build(args.file, f"{folder}/dataset")
        variants = {name: start(name, folder, args.file) for name in ("none", *INSTRUCTIONS)}
        rounds = [{x: time_once(variants[x]) for x in variants} for _ in range(args.rounds + 1)][1:]
        for process in variants.values():
            process.communicate()
    for name in INSTRUCTIONS:
        epoch, predict = (median(x[name][job] / x["none"][job] for x in rounds) for job in (0, 1))
        print(f"without {name}: an epoch takes {epoch:.2f} x as long, predicting {predict:.2f} x")
    return None


if __name__ == "__main__":
    main()
