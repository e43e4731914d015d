"""Rows a second of `train --model bert --max-tokens`, beside Hugging Face's `Trainer`.

python benchmarks/beside_trainer.py FILE [--encoder NAME] [--rows N] [--device cuda]

FILE holds text<TAB>label lines, as IMDB does, and may be gzipped. Both sides get the same rows,
tokenized beforehand, and the same precision, fused AdamW and clipping. `Trainer` pads each batch
to its longest row, and is run again with batches grouped by length. Our budget is the tokens of an
average `Trainer` batch, so that both make about as many updates. The second of two epochs is timed.
"""

import argparse
import gzip
import math
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers
from gpu_speed import second_epoch

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from helpers import TINY_BERT, build_directly, write_csv


class EpochClock(transformers.TrainerCallback):
    def __init__(self):
        self.ends = []

    def on_epoch_end(self, *_, **__):
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.ends.append(time.perf_counter())


def read_rows(path, count):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
        rows = [line.rstrip("\n").rsplit("\t", 1) for line in lines]
    return random.Random(0).sample(rows, min(count, len(rows)))


def trainer_speed(rows, given, folder, sampling):
    tokenizer = transformers.AutoTokenizer.from_pretrained(given.encoder)
    labels = sorted({label for _, label in rows})
    examples = [
        {**tokenizer(text, truncation=True, max_length=given.max_length), "label": labels.index(y)}
        for text, y in rows
    ]
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        given.encoder, num_labels=len(labels)
    )
    on_gpu, clock = given.device == "cuda", EpochClock()
    arguments = transformers.TrainingArguments(
        output_dir=folder,
        num_train_epochs=2,
        per_device_train_batch_size=given.batch_size,
        train_sampling_strategy=sampling,
        optim="adamw_torch_fused",
        bf16=given.precision == "bf16",
        use_cpu=not on_gpu,
        dataloader_num_workers=2 if on_gpu else 0,
        dataloader_persistent_workers=on_gpu,
        dataloader_pin_memory=on_gpu,
        logging_nan_inf_filter=False,  # it would wait for the GPU at each step
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    collator = transformers.DataCollatorWithPadding(tokenizer)
    trainer = transformers.Trainer(model, arguments, collator, examples, callbacks=[clock])
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    return len(rows) / (clock.ends[1] - clock.ends[0])


def report(rows, given, folder):
    text = {"tokenizer": f"hf:{given.encoder}", "max_length": given.max_length}
    file = write_csv(folder / "rows.csv", rows)
    dataset = build_directly(folder / "dataset", file, valid_fraction=0, **text)
    split = dataset.split("train")
    budget = given.max_tokens or math.ceil(given.batch_size * split.tokens / split.rows)
    settings = {"model": "bert", "max_tokens": budget, "precision": given.precision}
    speeds = {}
    for pooling in ("cls", "mean"):
        chosen = settings | {"pooling": pooling}
        speed, waiting = second_epoch(dataset, folder / "model", given.device, chosen)
        speeds[f"--max-tokens {budget} --pooling {pooling} ({waiting:.0%} waiting)"] = speed
    peer = speeds["Trainer, dynamic padding"] = trainer_speed(rows, given, folder, "random")
    speeds["Trainer, grouped by length"] = trainer_speed(rows, given, folder, "group_by_length")
    machine = torch.cuda.get_device_name() if given.device == "cuda" else "CPU"
    print(f"\n{machine}, {torch.get_num_threads()} threads, {given.precision}, {given.encoder}")
    print(f"{len(rows):,} rows of up to {given.max_length} tokens, {given.batch_size} to a batch")
    for name, speed in speeds.items():
        print(f"{name:<52}{speed:>9,.1f} rows/s{speed / peer:>7.2f}x")


def main():
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")  # or `Trainer` would take every GPU
    has_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--encoder", default=TINY_BERT)
    parser.add_argument("--rows", type=int, default=25_000)
    parser.add_argument("--max-length", type=int, default=512)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--max-tokens", type=int)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if has_gpu else "cpu")
    parser.add_argument("--precision", choices=["fp32", "bf16"])
    given = parser.parse_args()
    given.precision = given.precision or ("bf16" if given.device == "cuda" else "fp32")
    transformers.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as folder:
        report(read_rows(given.file, given.rows), given, Path(folder))


if __name__ == "__main__":
    main()
