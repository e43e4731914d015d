"""Time `gramshard score` beside fastText and datatrove, as whole processes, in turns.

python benchmarks/score.py TRAIN.tsv CORPUS.tsv [--files 8] [--rounds 1] [--formats parquet gzip]

Both are files of `text<TAB>label`. TRAIN trains a fastText model with 100 dimensions and bigrams,
and our default model. CORPUS is saved as Parquet and as gzipped JSON Lines. Each contender keeps
the rows whose first label has a probability of 0.5 or more. Memory is the peak proportional set
size, summed over a contender's processes, so that a shared model counts once.
"""

import argparse
import gzip
import json
import os
import random
import shutil
import sys
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pyarrow as pa
from pyarrow import parquet
from timing import print_ratios, time_in_turns

PEERS = Path(__file__).with_name("peers")
OURS = [sys.executable, "-m", "gramshard.cli"]
TRAIN_FASTTEXT = """
import fasttext, sys
model = fasttext.train_supervised(sys.argv[1], dim=100, wordNgrams=2, epoch=5, lr=0.5)
model.save_model(sys.argv[2])
"""
SECONDS_BETWEEN_SAMPLES = 0.5


def run(command, peaks=None, name=None):
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen(list(map(str, command)), stdout=log, stderr=log)
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                if peaks is not None:
                    used = sum(each.memory_full_info().pss for each in family)
                    peaks[name] = max(peaks.get(name, 0), used)
                process.wait(SECONDS_BETWEEN_SAMPLES)
        if process.wait():
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read().decode()[-3000:]}")


def prepare(args, folder):
    """Write the two corpora and the models, unless an earlier run left them in the folder."""
    if (folder / "ours/model").exists():
        return
    lines = args.corpus.read_text("utf-8").removesuffix("\n").split("\n")
    size = -(-len(lines) // args.files)
    for kind in ("parquet", "gzip"):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    for start in range(0, len(lines), size):
        rows = [
            {"id": f"doc-{n}", "url": f"https://example.org/{n}", "text": line.rpartition("\t")[0]}
            for n, line in enumerate(lines[start : start + size], start)
        ]
        parquet.write_table(pa.Table.from_pylist(rows), folder / f"parquet/{start}.parquet", 10_000)
        data = "".join([json.dumps(row) + "\n" for row in rows]).encode()
        (folder / f"gzip/{start}.jsonl.gz").write_bytes(gzip.compress(data, 4))
    run([sys.executable, PEERS / "fasttext_job.py", "clean", args.train, folder / "train.txt"])
    cleaned = (folder / "train.txt").read_bytes().splitlines(keepends=True)
    random.Random(0).shuffle(cleaned)  # fastText learns nothing from rows sorted by label
    (folder / "train.txt").write_bytes(b"".join(cleaned))
    run([sys.executable, "-c", TRAIN_FASTTEXT, folder / "train.txt", folder / "model.bin"])
    run([*OURS, "run", args.train, "-o", folder / "ours"])


def race(folder, kind, rounds, peer_python):
    corpus, output, model = folder / kind, folder / "output", folder / "model.bin"
    label = json.loads((folder / "ours/model/model.json").read_text())["labels"][0]
    ours = [corpus, "-o", output, "--keep", label, "--min-probability", 0.5]
    theirs = [model, corpus, output, label, 0.5]
    pool = [sys.executable, PEERS / "fasttext_filter.py", *theirs]
    datatrove = {"datatrove": [peer_python, PEERS / "datatrove_filter.py", *theirs]}
    contests = {
        "a fastText model": {
            "gramshard": [*OURS, "score", model, *ours],
            "fastText in a pool": pool,
            **(datatrove if peer_python else {}),
        },
        "our default model": {
            "gramshard": [*OURS, "score", folder / "ours/model", *ours],
            "fastText with its clean-up": [*pool, "--clean"],
        },
    }

    def clear():
        shutil.rmtree(output, ignore_errors=True)
        os.sync()  # or one contender would wait for what another left unwritten

    for title, commands in contests.items():
        clear()
        run(commands["gramshard"])  # which fills numba's cache and the page cache
        peaks = {}
        contenders = {name: partial(run, x, peaks, name) for name, x in commands.items()}
        print_ratios(f"score {kind} with {title}", time_in_turns(contenders, rounds, clear))
        print("  peak memory:", ", ".join(f"{x} {y / 1e6:,.0f} MB" for x, y in peaks.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--files", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--formats", nargs="*", default=["parquet", "gzip"])
    parser.add_argument("--peer-python", help="One that has datatrove, which is else left out.")
    parser.add_argument("--folder", type=Path, help="Keep the corpora and the models here.")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        prepare(args, folder := args.folder or Path(scratch))
        for kind in args.formats:
            race(folder, kind, args.rounds, args.peer_python)


if __name__ == "__main__":
    main()
