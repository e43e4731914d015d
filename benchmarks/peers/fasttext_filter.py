"""A peer: fastText 0.9.3 filtering a folder of Parquet or gzipped JSON Lines, in a process pool.

python fasttext_filter.py MODEL FOLDER OUTPUT LABEL MIN_PROBABILITY [--clean]

The model is loaded once, and the forked workers share it. Each predicts whole batches, parses JSON
with orjson, and gzips at level 1, the quickest. `--clean` adds the clean-up of fastText's tutorial.
"""

import argparse
import gzip
import multiprocessing
import os
from itertools import compress
from pathlib import Path

import fasttext
import orjson
import pyarrow as pa
from pyarrow import parquet

BATCH_BYTES, BATCH_ROWS = 2**22, 4_096


def cleaned(texts):
    data = "\0".join(texts).encode().lower()
    for mark in b".!?,'/()":
        data = data.replace(bytes([mark]), b" %c " % mark)
    return data.decode().split("\0")


def predict(texts):
    """Return a mask of the rows to keep, and their new columns."""
    texts = [text.replace("\n", " ") for text in (cleaned(texts) if args.clean else texts)]
    # The threshold spares it listing every label of every row.
    labels, probabilities = model.predict(texts, k=-1, threshold=args.min_probability)
    wanted = f"__label__{args.label}"
    kept = [wanted in found for found in labels]
    found = list(compress(zip(labels, probabilities, strict=True), kept))
    return kept, {
        "predicted_label": [x[0].removeprefix("__label__") for x, _ in found],
        "probability": [float(p[0]) for _, p in found],
        "score": [float(p[x.index(wanted)]) for x, p in found],
    }


def filter_parquet(path, output):
    writer = None
    for batch in parquet.ParquetFile(path).iter_batches(BATCH_ROWS, use_threads=False):
        kept, columns = predict(batch["text"].to_pylist())
        batch = batch.filter(kept)
        for name, values in columns.items():
            kind = pa.string() if name == "predicted_label" else pa.float64()
            batch = batch.append_column(name, pa.array(values, kind))
        writer = writer or parquet.ParquetWriter(output, batch.schema)
        writer.write_batch(batch)
    writer.close()


def filter_json_lines(path, output):
    with gzip.open(path) as source, gzip.open(output, "wb", compresslevel=1) as sink:
        while data := source.read(BATCH_BYTES) + source.readline():
            rows = list(map(orjson.loads, data.splitlines()))
            kept, columns = predict([row["text"] for row in rows])
            added = (
                dict(zip(columns, x, strict=True)) for x in zip(*columns.values(), strict=True)
            )
            pairs = zip(compress(rows, kept), added, strict=True)
            sink.write(b"".join([orjson.dumps(row | more) + b"\n" for row, more in pairs]))


def filter_file(path):
    work = filter_parquet if path.suffix == ".parquet" else filter_json_lines
    work(path, args.output / path.name)


parser = argparse.ArgumentParser(description=__doc__)
for name, kind in {"model": str, "folder": Path, "output": Path, "label": str}.items():
    parser.add_argument(name, type=kind)
parser.add_argument("min_probability", type=float)
parser.add_argument("--clean", action="store_true")
args = parser.parse_args()
model = fasttext.load_model(args.model)
args.output.mkdir()
with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
    pool.map(filter_file, sorted(args.folder.iterdir()), chunksize=1)
