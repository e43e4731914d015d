"""Time each command and Python call at several sizes, beside its peer, as whole processes in turns.

python benchmarks/sizes.py TRAIN TEST [TRAIN TEST ...] [--rows 1000 all] [--only run ...]

TRAIN, in any format, is sampled or grown to each size, and TEST to a fifth of that. `--rows all`
takes both as they are, and leaves out no peer. `eval`, `predict` and `score` read the training
rows. gramshard has its defaults, and fastText has five epochs, which are too few for it to learn a
small corpus. So this compares times alone, and `accuracy.py` compares accuracy.

Some jobs cover more than their name: `run` has `TextClassifier`, `build` and `predict` have their
Python calls, `save` is `predict -o`, and `look` is `inspect`, `show` and `verify`.

It prints a Markdown table, and its progress on stderr.
"""

import argparse
import sys
import tempfile
from contextlib import redirect_stdout, suppress
from pathlib import Path
from statistics import median

from commands import ours
from corpora import read, resize
from size_jobs import NAMES, PEER_SECONDS, Jobs
from timing import print_ratios, time_in_turns

TEST_SHARE, WARM_UP_ROWS = 0.2, 1_000
LEGEND = f"""
Each cell has gramshard's median time and, in brackets, the peer's time divided by that.
A dash marks a peer that was left out, as it would take more than about {PEER_SECONDS} s."""


def read_corpus(paths):
    """Return the rows of each split, and whether the labels are lists."""
    is_multi_label = any(len(labels) != 1 for labels in read(paths[0], True)[1])
    return [list(zip(*read(x, is_multi_label), strict=True)) for x in paths], is_multi_label


def resized(splits, size):
    counts = map(len, splits) if size == "all" else (size, max(int(size * TEST_SHARE), 1))
    return list(map(resize, splits, counts))


def warm_up(splits, is_multi_label):
    """Fill numba's cache and the page cache. If this fails, so will the jobs, which say why."""
    with tempfile.TemporaryDirectory() as folder, suppress(SystemExit):
        jobs = Jobs(resized(splits, WARM_UP_ROWS), is_multi_label, Path(folder), has_limit=True)
        ours("run", jobs.known.file, "-o", jobs.output)


def race(jobs, name, rounds, title):
    """Return the table's cell for each pair of a job and a peer."""
    contenders, peers = getattr(jobs, name)()
    present = {peer: work for peer, work in peers.items() if work}
    seconds = time_in_turns(contenders | present, rounds, before=jobs.clear)
    with redirect_stdout(sys.stderr):
        print_ratios(f"{title}: {name}", seconds)
    times, cells = {name: median(own) for name, own in seconds.items()}, {}
    for job in contenders:
        for peer in peers or [""]:
            speed_up = f" ({times[peer] / times[job]:.2f})" if peer in present else " (-)"
            cells[f"`{job}`", peer] = f"{times[job]:.1f} s{speed_up if peer else ''}"
    return cells


def measure(args):
    """Yield each column's heading and cells, and go on after a job that fails."""
    for paths in zip(args.files[::2], args.files[1::2], strict=True):
        splits, is_multi_label = read_corpus(paths)
        warm_up(splits, is_multi_label)
        for size in args.rows:
            rows, cells = resized(splits, size), {}
            title = f"{paths[0].parent.name}/{paths[0].name.partition('.')[0]}, {len(rows[0]):,}"
            title = title.replace("/train,", ",").lstrip("/")
            with tempfile.TemporaryDirectory() as folder:
                jobs = Jobs(rows, is_multi_label, Path(folder), has_limit=size != "all")
                for name in filter(args.only.__contains__, NAMES):
                    try:
                        cells |= race(jobs, name, args.rounds, title)
                    except SystemExit as failure:
                        print(failure, file=sys.stderr)
                        cells[name, ""] = "failed"
            yield title, cells


def print_table(columns):
    lines = dict.fromkeys(line for _, cells in columns for line in cells)
    rows = [["Job", "Peer", *(title for title, _ in columns)], ["---"] * (len(columns) + 2)]
    rows += [[*line, *(cells.get(line, "") for _, cells in columns)] for line in lines]
    print(*(f"| {' | '.join(row)} |" for row in rows), LEGEND, sep="\n")


def row_count(word):
    return word if word == "all" else int(word)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="TRAIN TEST")
    parser.add_argument("--rows", nargs="+", type=row_count, default=[1_000, 25_000, 250_000])
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    args = parser.parse_args()
    if len(args.files) % 2 or not all(path.is_file() for path in args.files):
        parser.error("Pass a training file and a test file for each corpus.")
    print_table(columns := list(measure(args)))
    sys.exit(any("failed" in cells.values() for _, cells in columns))


if __name__ == "__main__":
    main()
