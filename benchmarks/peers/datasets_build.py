"""A peer: a dataset of token and bigram ids from Hugging Face `datasets.map` and spaCy.

python datasets_build.py TRAIN.tsv OUTPUT [--tuned]

Both ways use all cores, batches and a blank pipeline, and never import torch. They write shuffled
rows, and a vocabulary of what occurs twice. They do without our duplicates, contrast and checksums.

The usual way keeps tokens as strings and counts them with `Counter`. `--tuned` is the quickest that
we could write: spaCy's cache has no limit, and tokens are its hashes, in NumPy throughout.
"""

import argparse
import csv
import os
import re
import sys
import tempfile
from collections import Counter
from functools import cache
from itertools import pairwise

import numpy as np
import pyarrow as pa

os.environ["USE_TORCH"], sys.modules["torch"] = "0", None
import datasets  # noqa: E402
import spacy  # noqa: E402

del sys.modules["torch"]

CORES = len(os.sched_getaffinity(0))
TAG = re.compile(r"</?[A-Za-z][^<>]*>")
START, SENTENCE, END = range(2, 5)


@cache
def pipeline(tuned):
    nlp = spacy.blank("en")
    if tuned:
        nlp.tokenizer.max_cache_size = 10**9
    else:
        nlp.add_pipe("sentencizer")
    return nlp


def docs_of(texts, tuned):
    return pipeline(tuned).pipe(" ".join(TAG.sub(" ", text).split()) for text in texts)


def tokenize_strings(texts):
    rows = {"tokens": [], "bigrams": []}
    for doc in docs_of(texts, tuned=False):
        tokens, marked = [token.lower_ for token in doc], ["<start>"]
        for sentence in doc.sents:
            marked += [*tokens[sentence.start : sentence.end], "<sentence>"]
        rows["tokens"].append(tokens)
        rows["bigrams"].append([f"{a} {b}" for a, b in pairwise([*marked[:-1], "<end>"])])
    return rows


def count_strings(batch):
    counts = Counter()
    for row in (*batch["tokens"], *batch["bigrams"]):
        counts.update(row)
    return {"ngram": list(counts), "count": list(counts.values())}


def tokenize_hashes(texts):
    enders = [spacy.strings.hash_string(mark) for mark in ".!?"]
    tokens = [doc.to_array("LOWER") for doc in docs_of(texts, tuned=True)]
    bigrams = []
    for row in tokens:
        is_ender = (row == enders[0]) | (row == enders[1]) | (row == enders[2])
        marked = np.insert(row, np.flatnonzero(is_ender[:-1] & ~is_ender[1:]) + 1, SENTENCE)
        marked = np.concatenate([np.uint64([START]), marked, np.uint64([END])])
        bigrams.append(marked[:-1] * np.uint64(0x9E3779B97F4A7C15) + marked[1:])
    return {"tokens": tokens, "bigrams": bigrams}


def count_hashes(batch):
    flat = [batch[name].combine_chunks().flatten().to_numpy() for name in ("tokens", "bigrams")]
    return pa.table(np.unique(np.concatenate(flat), return_counts=True), ["ngram", "count"])


def encode_strings(rows, ngrams):
    ids = {ngram: at for at, ngram in enumerate(ngrams.to_pylist(), END + 1)}

    def encode(batch):
        return {
            "tokens": [[ids.get(token, 1) for token in row] for row in batch["tokens"]],
            "bigrams": [[ids[pair] for pair in row if pair in ids] for row in batch["bigrams"]],
        }

    return rows.map(encode, **options(rows, "encoded", "int32"))


def encode_hashes(rows, ngrams):
    import pandas as pd

    index = pd.Index(ngrams.to_numpy())

    def encode(batch):
        columns = {"label": batch["label"]}
        for name in ("tokens", "bigrams"):
            lists = batch[name].combine_chunks()
            ids = index.get_indexer(lists.flatten().to_numpy()).astype(np.int32) + END + 1
            offsets = lists.offsets.to_numpy() - lists.offsets[0].as_py()
            columns[name] = pa.ListArray.from_arrays(offsets, ids)
        return pa.table(columns)

    return rows.with_format("arrow").map(encode, **options(rows, "encoded", "int32"))


def options(rows, name, kind):
    """A given fingerprint saves hashing the function and its vocabulary."""
    lists = datasets.List(datasets.Value(kind))
    features = {"label": rows.features["label"], "tokens": lists, "bigrams": lists}
    return {
        "batched": True,
        "num_proc": CORES,
        "features": datasets.Features(features),
        "new_fingerprint": name,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("output")
    parser.add_argument("--tuned", action="store_true")
    args = parser.parse_args()
    tokenize, count, encode, kind = (
        (tokenize_hashes, count_hashes, encode_hashes, "uint64")
        if args.tuned
        else (tokenize_strings, count_strings, encode_strings, "string")
    )
    datasets.disable_progress_bars()
    with tempfile.TemporaryDirectory() as folder:
        dialect = {"sep": "\t", "names": ["text", "label"], "quoting": csv.QUOTE_NONE}
        rows = datasets.Dataset.from_csv(args.train, cache_dir=folder, **dialect)
        rows = rows.map(
            tokenize, input_columns="text", remove_columns="text", **options(rows, "tokens", kind)
        )
        tallies = rows.with_format("arrow" if args.tuned else None).map(
            count, batched=True, batch_size=10_000, num_proc=CORES, remove_columns=rows.column_names
        )
        counts = tallies.data.table.group_by("ngram").aggregate([("count", "sum")])
        counts = counts.filter(counts["count_sum"].to_numpy() >= 2)
        vocabulary = counts.sort_by([("count_sum", "descending")])
        encode(rows, vocabulary["ngram"]).shuffle(0).save_to_disk(args.output, num_proc=CORES)
        datasets.Dataset(vocabulary).save_to_disk(f"{args.output}/vocabulary")
    print(f"{len(rows):,} rows, {len(vocabulary):,} ids")


if __name__ == "__main__":
    main()
