"""The jobs that `sizes.py` times on one corpus at one size, and the files that they read."""

import json
import os
import re
import shutil
from functools import cached_property, partial
from pathlib import Path

import pyarrow as pa
from commands import PEERS, fasttext, ours, python
from corpora import UNSPACED
from pyarrow import parquet

NAMES = ["run", "build", "train", "eval", "predict", "save", "score", "look", "export", "stream"]
PEER_SECONDS = 30  # a peer that would take longer is left out
BATCH_SIZE, FILES_PER_CORE = 100, 2
CHARACTER = re.compile(f"([{UNSPACED}])")

call = partial(python, Path(__file__).with_name("python_calls.py"))


class Split:
    """Rows as files. Each is written when it is first asked for, which is never timed."""

    def __init__(self, rows, stem, label_ids, is_multi_label):
        self.stem, self.label_ids, self.is_multi_label = stem, label_ids, is_multi_label
        self.texts = [re.sub(r"[\t\r\n]", " ", text) for text, _ in rows]
        self.label_sets = [labels for _, labels in rows]
        self.labels = self.label_sets if is_multi_label else [x for (x,) in self.label_sets]

    @cached_property
    def file(self):
        """Our input, which is `text<TAB>label` as fastText's is, unless the labels are lists."""
        if self.is_multi_label:
            return self.json_lines
        return self._write(".tsv", map("{}\t{}".format, self.texts, self.labels))

    @cached_property
    def json_lines(self):
        rows = ({"text": x, "label": y} for x, y in zip(self.texts, self.labels, strict=True))
        return self._write(".jsonl", (json.dumps(row, ensure_ascii=False) for row in rows))

    @cached_property
    def table(self):
        return self._write_tables(".table", {"text": self.texts, "label": self.labels})

    @cached_property
    def peer_texts(self):
        """The peers that split at spaces are given Chinese with its characters already apart."""
        return [
            x if x.isascii() else " ".join(filter(None, CHARACTER.split(x))) for x in self.texts
        ]

    @cached_property
    def peer_file(self):
        """Labels are numbers, which no clean-up changes."""
        labels = (" ".join(self.label_ids[x] for x in own) for own in self.label_sets)
        return self._write(".peer", map("{}\t{}".format, self.peer_texts, labels))

    @cached_property
    def peer_table(self):
        return self._write_tables(".peer-table", {"text": self.peer_texts, "label": self.labels})

    def _write(self, suffix, lines):
        with (path := self.stem.with_suffix(suffix)).open("w", encoding="utf-8") as sink:
            sink.writelines(f"{line}\n" for line in lines)
        return path

    def _write_tables(self, suffix, columns):
        """A folder of Parquet files, since a peer's pool takes one file at a time."""
        (folder := self.stem.with_suffix(suffix)).mkdir()
        table = pa.table(columns)
        size = -(-len(table) // (FILES_PER_CORE * len(os.sched_getaffinity(0))))
        for start in range(0, len(table), size):
            parquet.write_table(table.slice(start, size), folder / f"{start:09}.parquet", 10_000)
        return folder


class Jobs:
    """Each method in `NAMES` returns our contenders and their peers. A peer left out is None."""

    def __init__(self, splits, is_multi_label, folder, has_limit):
        labels = sorted({label for rows in splits for _, own in rows for label in own})
        label_ids = {label: str(at) for at, label in enumerate(labels)}
        self.known, self.unknown = (
            Split(rows, folder / name, label_ids, is_multi_label)
            for rows, name in zip(splits, ("train", "test"), strict=True)
        )
        self.folder, self.output, self.has_limit = folder, folder / "output", has_limit
        self.fasttext = partial(fasttext, len(labels), *["--ova"] * is_multi_label)

    def clear(self):
        """Empty the output folder, but keep the first models that `run` made for the other jobs."""
        for name in ("run", "fasttext.bin"):
            if (self.output / name).exists() and not (self.folder / name).exists():
                (self.output / name).rename(self.folder / name)
        shutil.rmtree(self.output, ignore_errors=True)
        self.output.mkdir()
        os.sync()  # or one contender would wait for what another left unwritten

    @cached_property
    def trained(self):
        """Our dataset and model, and fastText's model."""
        self.clear()
        if not (self.folder / "fasttext.bin").exists():
            contenders, peers = self.run()
            contenders["run"]()
            peers["fastText"]()
            self.clear()
        return self.folder / "run/dataset", self.folder / "run/model", self.folder / "fasttext.bin"

    @cached_property
    def cleaned(self):
        self.fasttext("clean", self.known.peer_file, self.folder / "cleaned.txt")
        return self.folder / "cleaned.txt"

    def is_quick(self, microseconds_per_byte):
        """Estimate a peer's time from its speed on two cores, as measured on public corpora."""
        seconds = self.known.file.stat().st_size * microseconds_per_byte / 1e6
        return seconds <= PEER_SECONDS or not self.has_limit

    def run(self):
        train, test, output = self.known, self.unknown, self.output
        peer = "run", train.peer_file, test.peer_file, output / "fasttext.bin"
        peers = {"fastText": partial(self.fasttext, *peer), "SVM": None}
        if self.is_quick(3.5 + 0.04 * len(train.label_ids)):
            peers["SVM"] = partial(python, PEERS / "svm.py", train.json_lines, test.json_lines)
        return {
            "run": partial(ours, "run", train.file, "--test", test.file, "-o", output / "run"),
            "TextClassifier": partial(call, "fit_and_predict", train.table, test.table),
        }, peers

    def build(self):
        peer = PEERS / "datasets_build.py", self.known.peer_file, self.output, "--tuned"
        return {
            "build": partial(ours, "build", self.known.file, "-o", self.output),
            "build(DataFrame)": partial(call, "build_frame", self.known.table, self.output),
        }, {"datasets.map": partial(python, *peer) if self.is_quick(0.4) else None}

    def train(self):
        own = partial(ours, "train", self.trained[0], "-o", self.output, "--device", "cpu")
        peer = partial(self.fasttext, "train", self.cleaned, self.output / "model", 5)
        return {"train": own}, {"fastText": peer}

    def eval(self):
        _, model, saved = self.trained
        peer = partial(self.fasttext, "evaluate", saved, self.known.peer_file)
        return {"eval": partial(ours, "eval", model, self.known.file)}, {"fastText": peer}

    def predict(self):
        _, model, saved = self.trained
        return {
            "predict --file": partial(ours, "predict", model, "--file", self.known.file),
            "predict(list)": partial(call, "predict_list", model, self.known.table),
        }, {"fastText": partial(self.fasttext, "predict", saved, self.known.peer_file)}

    def save(self):
        (_, model, saved), rows = self.trained, self.output / f"rows{self.known.file.suffix}"
        own = partial(ours, "predict", model, "--file", self.known.file, "-o", rows)
        peer = partial(self.fasttext, "predict", saved, self.known.peer_file, rows)
        return {"predict --file -o": own}, {"fastText": peer}

    def score(self):
        (_, model, saved), rows, kept = self.trained, self.known, self.output / "kept"
        label = next(filter(None, rows.label_sets))[0]
        own = model, rows.table, "-o", kept, "--keep", label, "--min-probability", 0.5
        peer = saved, rows.peer_table, kept, rows.label_ids[label], 0.5, "--clean"
        return {"score": partial(ours, "score", *own)}, {
            "fastText": partial(python, PEERS / "fasttext_filter.py", *peer)
        }

    def look(self):
        return {x: partial(ours, x, self.trained[0]) for x in ("inspect", "show", "verify")}, {}

    def export(self):
        (_, model, saved), small = self.trained, self.output / "small"
        own = partial(ours, "export", model, "-o", small, "--quantize")
        peer = partial(self.fasttext, "quantize", saved, self.cleaned, small)
        return {"export --quantize": own}, {"fastText": peer}

    def stream(self):
        from stream_speed import save_for_datasets  # which imports torch

        dataset, saved = self.trained[0], self.folder / "saved"
        save_for_datasets(dataset, saved)
        peer = partial(python, PEERS / "datasets_stream.py", saved, BATCH_SIZE)
        return {"ShardStream": partial(call, "stream", dataset, BATCH_SIZE)}, {"datasets": peer}
