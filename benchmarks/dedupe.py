"""`build --dedupe` beside datatrove's MinHash stages, and the default build beside no search.

python benchmarks/dedupe.py CORPUS [--peer-python PYTHON] [--rounds 3] [--peer-rounds 1]

CORPUS is Parquet or gzipped JSON Lines, with the columns `text` and `label`. It is rewritten as one
file for each core, with edited copies of some rows. Each copy has a Jaccard similarity of 0.9 to
its row, or just over, on shingles of five words. Every other dropped row counts as unrelated, so
the corpus should have no duplicates of its own.
"""

import argparse
import gzip
import json
import os
import random
import re
import shutil
import string
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq
from timing import print_ratios, time_in_turns

PEER = Path(__file__).parent / "peers/datatrove_minhash.py"
SIMILARITY, PLANTED_SHARE, BATCH_ROWS = 0.9, 0.01, 2_000
TOKENIZERS = ["whitespace", "spacy"]  # the fastest for datatrove, and its default
SCHEMA = pa.schema([("text", pa.string()), ("label", pa.string()), ("id", pa.string())])


def batches_of(path):
    if path.suffix == ".parquet":
        return pq.ParquetFile(path).iter_batches(BATCH_ROWS)
    return pyarrow.json.open_json(path)


def shingles(words):
    words = re.findall(r"[^\W_]+", " ".join(words).casefold())
    return set(zip(*(words[at:] for at in range(5)), strict=False))


def near_copy(text, rng):
    """The text with random words replaced, or None if no such copy is just over the similarity."""
    words, similarity = text.split(), 1.0
    original = shingles(words)
    for _ in range(len(words) if original else 0):
        trial = words.copy()
        trial[rng.randrange(len(words))] = "".join(rng.choices(string.ascii_lowercase, k=7))
        changed = shingles(trial)
        if (found := len(original & changed) / len(original | changed)) >= SIMILARITY:
            words, similarity = trial, found
        if similarity < SIMILARITY + 0.01:
            return " ".join(words)
    return None


def open_writer(stack, path):
    """A function that appends rows to a new file."""
    if path.suffix == ".parquet":
        writer = stack.enter_context(pq.ParquetWriter(path, SCHEMA))
        return lambda rows: writer.write_table(pa.Table.from_pylist(rows, SCHEMA))
    sink = stack.enter_context(gzip.open(path, "wt", compresslevel=1))  # noqa: SIM115
    return lambda rows: sink.writelines(json.dumps(row) + "\n" for row in rows)


def plant(corpus, folder):
    """Write the files. Return each one's ids in order, and the planted pairs of ids."""
    suffix = ".parquet" if corpus.suffix == ".parquet" else ".jsonl.gz"
    paths = [folder / f"{at:03}{suffix}" for at in range(len(os.sched_getaffinity(0)))]
    rng, ids, pairs, count = random.Random(0), {str(path): [] for path in paths}, [], 0
    folder.mkdir()
    with ExitStack() as stack:
        writers = [open_writer(stack, path) for path in paths]
        for batch in batches_of(corpus):
            rows = [
                {"text": row["text"], "label": str(row["label"]), "id": str(count + at)}
                for at, row in enumerate(batch.to_pylist())
            ]
            count += len(rows)
            for row in rng.sample(rows, round(PLANTED_SHARE * len(rows))):
                if copy := near_copy(row["text"], rng):
                    pairs.append((row["id"], f"copy of {row['id']}"))
                    rows.append(row | {"text": copy, "id": pairs[-1][1]})
            rng.shuffle(rows)
            for at, (path, write) in enumerate(zip(paths, writers, strict=True)):
                write(share := rows[at :: len(paths)])
                ids[str(path)] += (row["id"] for row in share)
    return ids, pairs


def dropped_by_us(dataset, ids):
    rejects = json.loads((dataset / "manifest.json").read_text())["rejects"]["path"]
    with (dataset / rejects).open() as lines:
        return {ids[x["file"]][x["record"] - 1] for x in map(json.loads, lines) if "twin" in x}


def dropped_by_peer(output, ids):
    batches = (batch for path in (output / "kept").iterdir() for batch in batches_of(path))
    kept = {name for batch in batches for name in batch["id"].to_pylist()}
    return {name for names in ids.values() for name in names} - kept


def print_quality(name, dropped, pairs, rows):
    found = sum(not dropped.isdisjoint(pair) for pair in pairs)
    others = len(dropped - {row for pair in pairs for row in pair})
    print(
        f"  {name:<34} found {found / max(len(pairs), 1):.2%} of {len(pairs):,} planted pairs, and "
        f"dropped {others:,} unrelated rows ({others / (rows - 2 * len(pairs)):.3%})"
    )


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)


def compare(chosen, folder):
    ids, pairs = plant(chosen.corpus, folder / "input")
    rows, output = sum(map(len, ids.values())), folder / "output"

    def clear():
        shutil.rmtree(output, ignore_errors=True)

    def build(*flags):
        columns = "--text", "text", "--label", "label"
        run(sys.executable, "-m", "gramshard.cli", "build", *ids, *columns, "-o", output, *flags)

    def peer(tokenizer):
        run(chosen.peer_python, PEER, folder / "input", output, "--tokenizer", tokenizer)

    build("--dedupe")  # untimed, so that the loops are compiled
    dropped = {"gramshard build --dedupe": dropped_by_us(output, ids)}
    ours = {
        "gramshard build --dedupe": lambda: build("--dedupe"),
        "gramshard build": build,
        "--near-duplicates off": lambda: build("--near-duplicates", "off"),
    }
    seconds = list(time_in_turns(ours, chosen.rounds, clear).items())
    print_ratios("The cost of the default search", dict(seconds[1:]), rows)
    peers = {}
    for tokenizer in chosen.tokenizers if chosen.peer_rounds else ():
        name = f"datatrove, {tokenizer} words"
        peers |= time_in_turns({name: partial(peer, tokenizer)}, chosen.peer_rounds, clear)
        dropped[name] = dropped_by_peer(output, ids)
    print_ratios("Removing near-duplicates", dict(seconds[:1]) | peers, rows)
    for name, names in dropped.items():
        print_quality(name, names, pairs, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--peer-python", default=sys.executable, help="one that has datatrove")
    parser.add_argument("--tokenizers", nargs="+", choices=TOKENIZERS, default=TOKENIZERS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer-rounds", type=int, default=1)
    with tempfile.TemporaryDirectory() as temporary:
        compare(parser.parse_args(), Path(temporary))
