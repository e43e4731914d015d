"""Rows a second, and the share of time spent waiting for data, on a GPU and on the CPUs.

python benchmarks/gpu_speed.py [FILE]

Without a file the rows are made up, with the lengths of film reviews. The encoder has the size of
BERT-base and random weights, and reads 128 pieces. The second of two epochs is timed.
"""

import argparse
import json
import os
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import torch

from gramshard.trainer import train

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from helpers import build_directly, write_csv, write_encoder  # which need no Beam or spaCy

ROWS = 25_000
# The settings, and the rows for a GPU and for the CPUs.
MODELS = {
    "fasttext": ({}, ROWS, ROWS),
    "fasttext, hierarchical": ({"loss": "hierarchical"}, ROWS, ROWS),
    "bag": ({"model": "bag"}, ROWS, ROWS),
    "bilstm": ({"model": "bilstm"}, 8_192, 1_024),
    "bert, fp32": ({"model": "bert", "precision": "fp32"}, 2_048, 64),
    "bert, bf16": ({"model": "bert", "precision": "bf16"}, 2_048, 0),
    "bert, bf16, budget": ({"model": "bert", "precision": "bf16", "max_tokens": 8_192}, 8_192, 0),
    "bert, frozen": ({"model": "bert", "freeze": True}, 8_192, 0),
    "fill-mask, bf16": ({"model": "fill-mask", "precision": "bf16"}, 2_048, 0),
}


def write_corpus(path):
    rng = np.random.default_rng(0)
    words = np.array([f"w{n}" for n in range(100_000)], object)
    lengths = rng.lognormal(5.35, 0.6, ROWS).astype(int) + 1
    texts = (" ".join(words[rng.zipf(1.15, length) % len(words)]) for length in lengths)
    return write_csv(path, [(f"{text} k{n % 2}", f"c{n % 2}") for n, text in enumerate(texts)])


def shuffled(source, path):
    """So that the first rows of a file that is sorted by label hold each."""
    lines = source.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[at] for at in np.random.default_rng(0).permutation(len(lines))))
    return path


def second_epoch(dataset, output, device, settings):
    """Rows a second, and the share of that time in which the step waited for a batch."""
    train(dataset.root, output, device=device, nproc=1, epochs=2, overwrite=True, **settings)
    entries = list(map(json.loads, next(output.rglob("metrics.jsonl")).read_text().splitlines()))
    first, second = ([entry for entry in entries if entry["epoch"] == n] for n in (1, 2))
    seconds = second[-1]["time"] - first[-1]["time"]
    waited = sum(entry["data_wait_seconds"] for entry in second)
    return dataset.split("train").rows / seconds, waited / seconds


def report(folder, file):
    @cache
    def dataset(rows, is_encoded):
        tokens = {"tokenizer": "basic-english"}
        if is_encoded:
            tokens = {"tokenizer": encoder(), "max_length": 128}
        name = f"{rows}-{is_encoded}"
        return build_directly(folder / name, file, limit=rows, valid_fraction=0, **tokens)

    @cache
    def encoder():
        words = dataset(ROWS, False).vocabulary().tokens[:30_000].to_pylist()
        return write_encoder(folder / "encoder", words)

    cores = len(os.sched_getaffinity(0))
    print(f"\n{torch.cuda.get_device_name()}, {cores} cores, torch {torch.__version__}")
    print(f"{'':<24}{'GPU rows/s':>12}{'waiting':>9}{'CPU rows/s':>12}{'waiting':>9}{'GPU/CPU':>9}")
    for name, (settings, *sizes) in MODELS.items():
        is_encoded = settings.get("model") in ("bert", "fill-mask")
        figures = [
            second_epoch(dataset(rows, is_encoded), folder / "model", device, settings)
            for device, rows in zip(("cuda", "cpu"), sizes, strict=True)
            if rows
        ]
        cells = "".join(f"{rate:>12,.0f}{waiting:>9.0%}" for rate, waiting in figures)
        ratio = f"{figures[0][0] / figures[1][0]:>9.2f}" if len(figures) > 1 else ""
        print(f"{name:<24}{cells}{ratio}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, nargs="?", help="text<TAB>label lines, with no header")
    file = parser.parse_args().file
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        report(
            folder,
            shuffled(file, folder / "rows.tsv") if file else write_corpus(folder / "rows.csv"),
        )


if __name__ == "__main__":
    main()
