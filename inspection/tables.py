"""A dataset's or a model's description as titled tables, for a terminal and for a page alike."""

from collections.abc import Iterator
from typing import NamedTuple

from rich.filesize import decimal

from gramshard.inspection.findings import unknown_share
from gramshard.runtime.messages import counted, listed
from gramshard.schemas.manifest import Manifest, Split
from gramshard.schemas.model_manifest import ModelManifest
from gramshard.schemas.setting_fields import Settings
from gramshard.schemas.statistics import Statistics


class ReportTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    of_words: bool = False  # and not of numbers, which are set right


def describe_vocabulary(manifest: Manifest) -> str:
    vocab = manifest.vocab
    size = f"{counted(vocab.tokens, 'token')} and {counted(vocab.bigrams, 'bigram')}"
    size += f", with {counted(vocab.trigrams, 'trigram')}" if vocab.trigrams else ""
    size += f", with {vocab.subwords:,} ids for character n-grams" if vocab.subwords else ""
    return f"vocabulary: {size}, by the tokenizer {manifest.settings.tokenizer}"


def dataset_facts(manifest: Manifest) -> list[str]:
    coverage = 1 - unknown_share(manifest.splits["train"])
    return [
        f"format version {manifest.format_version}, fingerprint {manifest.fingerprint}",
        f"settings: {_settings(manifest.settings)}",
        f"{describe_vocabulary(manifest)}; it covers {coverage:.1%} of the training text",
    ]


def model_facts(model: ModelManifest) -> list[str]:
    summary, score = model.training, model.training.valid_accuracy
    return [
        f"a {'quantized ' if model.quantized else ''}{model.settings.model} model, "
        f"format version {model.format_version}, of "
        f"{decimal(sum(file.bytes for file in model.files()))}",
        f"trained on the dataset {model.dataset_fingerprint}, with {model.columns.summary()}",
        f"{counted(len(model.labels), 'label')}: {listed(model.labels)}",
        f"text settings: {_settings(model.text)}",
        f"training settings: {_settings(model.settings)}",
        f"kept epoch {summary.best_epoch} of {summary.epochs}"
        + ("" if score is None else f", with {score:.2%} on validation"),
        *summary.remarks,
    ]


def dataset_tables(manifest: Manifest, statistics: Statistics | None) -> list[ReportTable]:
    splits = manifest.splits
    header = ["split", "rows", "rejected", "cut", "tokens", "unknown", "padding", "shards", "size"]
    tables = [
        ReportTable(
            "Splits", header, [[name, *_split_cells(split)] for name, split in splits.items()]
        ),
        ReportTable("Classes", ["label", *splits, "of train"], list(_class_rows(manifest))),
        *(_length_tables(statistics) if statistics else ()),
        ReportTable(
            "Buckets of train",
            ["tokens", "rows", "padding", "shards", "largest"],
            list(_bucket_rows(splits["train"], statistics)),
        ),
        *(_ngram_tables(statistics) if statistics else ()),
        ReportTable(
            "Rejected rows",
            ["reason", "split", "rows"],
            [
                [why, name, f"{n:,}"]
                for name, x in splits.items()
                for why, n in x.rejected_by_reason.items()
            ],
        ),
        ReportTable(
            "Inputs",
            ["file", "split", "format", "size", "columns"],
            [
                [
                    x.path,
                    x.split,
                    x.format,
                    decimal(x.bytes),
                    "; ".join([x.columns.summary(), *x.remarks]),
                ]
                for x in manifest.inputs
            ],
            of_words=True,
        ),
    ]
    return [table for table in tables if table.rows]


def _settings(settings: Settings) -> str:
    return ", ".join(f"{name} {x}" for name, x in settings.identity().items() if x is not None)


def _split_cells(split: Split) -> list[str]:
    return [
        *(f"{n:,}" for n in (split.rows, split.rejected, split.truncated, split.tokens)),
        f"{unknown_share(split):.1%}",
        f"{split.padding_fraction:.1%}",
        f"{len(split.shards):,}",
        decimal(sum(shard.bytes for shard in split.shards)),
    ]


def _class_rows(manifest: Manifest) -> Iterator[list[str]]:
    train = manifest.splits["train"]
    for label in manifest.labels if manifest.settings.labels != "none" else ():
        counts = (f"{split.label_counts[label]:,}" for split in manifest.splits.values())
        yield [label, *counts, f"{train.label_counts[label] / train.rows:.1%}"]
    if any(empty := [split.rows_without_labels for split in manifest.splits.values()]):
        yield [
            "(no label applies)",
            *(f"{rows:,}" for rows in empty),
            f"{empty[0] / train.rows:.1%}",
        ]


def _length_tables(statistics: Statistics) -> Iterator[ReportTable]:
    lengths = statistics.lengths
    names = {0: "shortest", 50: "median", 100: "longest"}
    yield ReportTable(
        "Lengths in tokens",
        ["split", *(names.get(at, f"{at}%") for at in lengths["train"].percentiles)],
        [[name, *(f"{n:,}" for n in x.percentiles.values())] for name, x in lengths.items()],
    )


def _bucket_rows(train: Split, statistics: Statistics | None) -> Iterator[list[str]]:
    sizes: list[list[int]] = [[] for _ in train.buckets]
    for shard in train.shards:
        sizes[shard.bucket].append(shard.bytes)
    for at, (bucket, own) in enumerate(zip(train.buckets, sizes, strict=True)):
        padding = f"{statistics.lengths['train'].bucket_padding[at]:.1%}" if statistics else ""
        shards = f"{len(own):,}", decimal(max(own, default=0))
        yield [f"up to {bucket.max_length:,}", f"{bucket.rows:,}", padding, *shards]


def _ngram_tables(statistics: Statistics) -> Iterator[ReportTable]:
    for title, kind in (("Most telling n-grams", "telling"), ("Commonest n-grams", "commonest")):
        rows = [
            [label, " | ".join(ngram.text for ngram in getattr(ngrams, kind))]
            for label, ngrams in statistics.ngrams.items()
        ]
        yield ReportTable(title, ["label", "n-grams"], rows, of_words=True)
