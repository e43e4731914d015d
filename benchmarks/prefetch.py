"""What the hand-written prefetch instruction gains, against compiled loops without it.

python benchmarks/prefetch.py FILE [--rounds 5]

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


def serve(variant, folder, file):
    """Time both jobs once for each line of stdin."""
    import numba

    from gramshard.runtime import jit, numba_backend  # noqa: F401  (it registers the real one)

    if variant == "without":
        jit.prefetch = numba.njit(forceinline=True, _nrt=False)(lambda array, at: None)
    from gramshard.trainer import load_model, train

    texts = [line.rpartition("\t")[0] for line in Path(file).read_text("utf-8").split("\n")]
    for turn, _ in enumerate(sys.stdin):
        model = f"{folder}/{variant}-{turn}"
        seconds = train(f"{folder}/dataset", model, epochs=3).summary.seconds / 3
        classifier = load_model(model)
        classifier.predict(texts)  # which fills its cache of spaCy's tokens
        started = time.perf_counter()
        classifier.predict(texts)
        print(seconds, time.perf_counter() - started, flush=True)


def start(variant, folder, file):
    command = [sys.executable, __file__, file, "--serve", variant, folder]
    environment = os.environ | {"NUMBA_CACHE_DIR": f"{folder}/cache-{variant}"}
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
        variants = {name: start(name, folder, args.file) for name in ("with", "without")}
        rounds = [{x: time_once(variants[x]) for x in variants} for _ in range(args.rounds + 1)][1:]
        for process in variants.values():
            process.communicate()
    epoch, predict = (median(x["without"][job] / x["with"][job] for x in rounds) for job in (0, 1))
    print(f"Without it, an epoch takes {epoch:.2f} times as long, and predicting {predict:.2f}.")
    return None


if __name__ == "__main__":
    main()
