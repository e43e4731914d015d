"""Small corpora, and ways to run the product on them."""

import csv
import json
import random
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import patch

import pyarrow as pa

from gramshard.pipelines.engine import tasks
from gramshard.pipelines.engine.work_folder import start_work
from gramshard.pipelines.request import BuildRequest, prepare
from gramshard.readers.detection import detect_layout
from gramshard.readers.rows import BATCH_CHARS, read_rows
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.settings import ReadSettings
from gramshard.schemas.train_settings import TrainSettings
from gramshard.trainer.training.setup import fill_defaults, untrained_model

SUPPORT = Path(__file__).parent
GRAMSHARD = str(Path(sys.executable).with_name("gramshard"))
TINY_BERT = "google/bert_uncased_L-2_H-128_A-2"
TOPICS = {
    "food": ["soup", "bread", "salt", "oven", "taste", "butter"],
    "sport": ["goal", "match", "coach", "score", "team", "pitch"],
    "tech": ["chip", "code", "server", "cable", "screen", "laptop"],
}
FILLER = ["the", "a", "was", "very", "and", "today", "it's", "near", "old", "new", "Well,", "so."]


def topic_rows(count, seed=0, longest=30, noise=0.0):
    """(text, label) rows, sorted by label as real files often are. `noise` of them are wrong."""
    rng = random.Random(seed)
    rows = []
    for number in range(count):
        topic = list(TOPICS)[number % len(TOPICS)]
        words = rng.choices(FILLER, k=rng.randint(1, longest)) + rng.choices(TOPICS[topic], k=2)
        rng.shuffle(words)
        label = rng.choice(list(TOPICS)) if rng.random() < noise else topic
        rows.append((" ".join(words), label))
    return sorted(rows, key=lambda row: row[1])


def write_csv(path, rows, header=("text", "label"), **dialect):
    with path.open("w", newline="", encoding="utf-8") as sink:
        csv.writer(sink, **dialect).writerows([header, *rows] if header else rows)
    return path


def read_file(path, like=None, batch_chars=BATCH_CHARS, **settings):
    """A file's (text, label) rows, and its rejects."""
    found, rejects = [], []
    layout = detect_layout(path, ReadSettings(**settings), like)
    for rows in read_rows(layout, batch_chars=batch_chars):
        texts = map(" ".join, zip(*(field.to_pylist() for field in rows.texts), strict=True))
        found += zip(texts, rows.batch["label"].to_pylist(), strict=True)
        rejects += rows.rejects
    return found, rejects


def prepare_build(output, train, valid=(), test=(), sizes=None, **settings):
    """The job, with its work folder started."""
    files = {"train": train, "valid": valid, "test": test}
    files = {split: [paths] if isinstance(paths, Path) else paths for split, paths in files.items()}
    named = {name: settings.pop(name, None) for name in ("label_names", "vocab_from")}
    request = BuildRequest(files=files, output=output, settings=settings, **named, **sizes or {})
    with patch("gramshard.pipelines.request._MOST_PARTS_OF_SMALL_JOB", 8):  # to reach every stage
        prepared = prepare(request)
    start_work(prepared.job, prepared.first_files)
    return prepared.job


def run_stages(job, chosen=None):
    for stage in chosen or tasks.stages_of(job):
        for task in range(len(tasks.open_stage(job, stage))):
            tasks.run_task(job, stage, task)


def build_directly(output, *files, **settings):
    """The build's steps in this process: the same bytes as through Beam, without its start-up."""
    job = prepare_build(output, *files, **settings)
    run_stages(job)
    tasks.finish(job)
    return Dataset(output)


def new_model(dataset, **chosen):
    return untrained_model(dataset, fill_defaults(TrainSettings(**chosen), dataset.manifest))[0]


def stored_rows(dataset, split="train"):
    """A split's rows in row order, read with plain pyarrow."""
    shards = dataset.split(split).shards
    tables = [pa.ipc.open_file(dataset.root / shard.path).read_all() for shard in shards]
    return pa.concat_tables(tables).sort_by("row").to_pylist()


def content_of(dataset):
    """All of the manifest that does not tell where the inputs were."""
    manifest = dataset.manifest.model_dump(
        exclude={"key": True, "statistics": True, "inputs": {"__all__": {"path"}}}
    )
    return json.loads(json.dumps(manifest).replace(dataset.manifest.key, ""))


def flip_bit(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def run_command(*words, **options):
    command = [GRAMSHARD, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=180, **options)


def start_command(*words, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([GRAMSHARD, *map(str, words)], **pipes, **options)


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the awaited state never came"
        time.sleep(0.01)
    return found


def write_encoder(folder, words, **sizes):
    """A BERT with random weights, whose pieces are these words. Returns its `--tokenizer`."""
    import torch
    import transformers

    pieces = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])
    vocabulary = {piece: at for at, piece in enumerate(pieces)}
    transformers.logging.disable_progress_bar()
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(pieces), **sizes)
    transformers.BertModel(config).save_pretrained(folder)
    return f"hf:{folder}"


def write_tiny_encoder(folder):
    words = [word for topic in TOPICS.values() for word in topic] + FILLER + ["keyboards"]
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "intermediate_size": 128}
    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    return write_encoder(folder, words, num_attention_heads=2, **sizes, **no_dropout)
