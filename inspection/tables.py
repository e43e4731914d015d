"""Descriptions of a dataset or a model, as lines and tables for the terminal and for HTML."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from rich.filesize import decimal

from gramshard.inspection.findings import unknown_share
from gramshard.runtime.messages import counted, listed
from gramshard.schemas.manifest import Manifest, Split
from gramshard.schemas.model_manifest import ModelManifest, TrainingSummary
from gramshard.schemas.setting_fields import Settings
from gramshard.schemas.statistics import Statistics

_LONGEST_BAR = 30
_RANKINGS = {"average_precision": "AP", "roc_auc": "ROC AUC"}


class ReportTable(NamedTuple):
    """A titled table of formatted cells."""

    title: str
    header: list[str]
    rows: list[list[str]]
    is_text: bool = False  # text is left-aligned, and numbers are right-aligned


def text_bar(rows: int, most: int) -> str:
    """Return a histogram's bar, where the longest has `most` rows. Only an empty bin has none."""
    return "#" * -(-rows * _LONGEST_BAR // most)


def describe_vocabulary(manifest: Manifest) -> str:
    vocab = manifest.vocab
    size = f"{counted(vocab.tokens, 'token')} and {counted(vocab.bigrams, 'bigram')}"
    size += f", with {counted(vocab.trigrams, 'trigram')}" if vocab.trigrams else ""
    size += f", with {vocab.subwords:,} ids for character n-grams" if vocab.subwords else ""
    size += f" (since {vocab.subwords_reason})" if vocab.subwords_reason else ""
    return f"vocabulary: {size}, by the tokenizer {manifest.settings.tokenizer}"


def describe_target(manifest: Manifest) -> str:
    train = manifest.splits["train"]
    return f"target: mean {train.target_mean:.4g}, standard deviation {train.target_std:.4g}"


def describe_dataset(manifest: Manifest) -> list[str]:
    coverage = 1 - unknown_share(manifest.splits["train"])
    return [
        f"format version {manifest.format_version}, fingerprint {manifest.fingerprint}",
        f"settings: {_settings(manifest.settings)}",
        f"{describe_vocabulary(manifest)}; it covers {coverage:.1%} of the training text",
    ]


def describe_model(model: ModelManifest) -> list[str]:
    summary = model.training
    kind = f"quantized {model.settings.model}" if model.quantized else model.settings.model
    size = decimal(sum(file.bytes for file in model.files()))
    outputs = f"{counted(len(model.labels), 'label')}: {listed(model.labels)}"
    if model.task == "regression" and model.base_rates:
        outputs = f"regression, on a target whose mean in training was {model.base_rates[0]:.4g}"
    return [
        f"a {kind} model, format version {model.format_version}, {size}",
        f"trained on the dataset {model.dataset_fingerprint}, with {model.columns.summary()}",
        outputs,
        f"text settings: {_settings(model.text)}",
        f"training settings: {_settings(model.settings)}",
        *describe_validation(summary),
        *summary.remarks,
    ]


def describe_validation(summary: TrainingSummary) -> Iterator[str]:
    """Yield what the held-out rows showed, and what was chosen on them."""
    # Only a multi-label model has a threshold. `eval` would call its exact matches the accuracy.
    score = "precision at 1" if summary.threshold else "accuracy"
    figure = _figure(summary.valid_accuracy, summary.valid_rmse, "validation ", score)
    yield f"kept epoch {summary.best_epoch} of {summary.epochs}{figure}"
    if (refit := summary.refit) and refit.folds:
        held_out = f"{counted(refit.folds, 'fold')} and {counted(refit.held_out_rows, 'row')}"
        yield f"cross-validated on {held_out}{_figure(refit.accuracy, refit.rmse, '', score)}"
    if refit and figure:
        yield f"then trained again on all {refit.rows:,} training and validation rows"
    if summary.threshold:
        yield f"predicts labels from a probability of {summary.threshold:g}, or less for rare ones"


def _figure(accuracy: float | None, rmse: float | None, rows: str, score: str) -> str:
    if rmse is not None:
        return f", with {'a' if rows else 'an'} {rows}RMSE of {rmse:.4g}"
    return "" if accuracy is None else f", with {accuracy:.2%} {rows}{score}"


def scores_table(
    scores: Mapping[Any, Mapping[str, Any]], name: str = "label", support: str = "rows"
) -> ReportTable:
    """Return a table of the `classes` of `eval --json`, or of other scores in their form."""
    rankings = [key for key in _RANKINGS if any(key in x for x in scores.values())]
    rows = [
        [
            str(label),
            *(f"{x[key]:.2%}" for key in ("precision", "recall", "f1")),
            f"{x['support']:,}",
            *("" if x[key] is None else f"{x[key]:.3f}" for key in rankings),
        ]
        for label, x in scores.items()
    ]
    header = [name, "precision", "recall", "F1", support, *(_RANKINGS[key] for key in rankings)]
    return ReportTable("Classes", header, rows)


def dataset_tables(manifest: Manifest, statistics: Statistics | None) -> list[ReportTable]:
    """Return the tables of a dataset's report, without the empty ones."""
    splits = manifest.splits
    header = ["split", "rows", "rejected", "truncated", "tokens", "unknown", "padding", "shards"]
    rejected = [
        [reason, name, f"{rows:,}"]
        for name, split in splits.items()
        for reason, rows in split.rejected_by_reason.items()
    ]
    targets = [
        [name, *(f"{n:.6g}" for n in (split.target_mean, split.target_std, x.lowest, x.highest))]
        for name, split in splits.items()
        if statistics and statistics.targets and (x := statistics.targets[name])
    ]
    weights = [
        [name, f"{split.weight_sum:,.6g}", f"{split.weight_sum / split.rows:.6g}"]
        for name, split in splits.items()
        if split.weight_sum is not None
    ]
    kept = [[name, kind] for name, kind in manifest.kept_columns.items()]
    tables = [
        ReportTable(
            "Splits, with padding in batches of 64",
            [*header, "size"],
            [_split_row(*each) for each in splits.items()],
        ),
        ReportTable("Classes", ["label", *splits, "share of train"], list(_class_rows(manifest))),
        ReportTable("Targets", ["split", "mean", "std", "lowest", "highest"], targets),
        ReportTable("Weights", ["split", "sum", "mean"], weights),
        ReportTable("Kept columns", ["name", "type"], kept, is_text=True),
        *([_length_table(statistics)] if statistics else ()),
        _bucket_table(splits["train"], statistics),
        *(_ngram_tables(statistics) if statistics else ()),
        ReportTable("Rejected rows", ["reason", "split", "rows"], rejected),
        _input_table(manifest),
    ]
    return [table for table in tables if table.rows]


def _settings(settings: Settings) -> str:
    return ", ".join(f"{name} {x}" for name, x in settings.identity().items() if x is not None)


def _split_row(name: str, split: Split) -> list[str]:
    return [
        name,
        *(f"{n:,}" for n in (split.rows, split.rejected, split.truncated, split.tokens)),
        f"{unknown_share(split):.1%}",
        f"{'' if split.padding_batch_size else '≤ '}{split.padding_fraction:.1%}",
        f"{len(split.shards):,}",
        decimal(sum(shard.bytes for shard in split.shards)),
    ]


def _class_rows(manifest: Manifest) -> Iterator[list[str]]:
    train = manifest.splits["train"]
    for label in manifest.labels if manifest.settings.labels != "none" else ():
        counts = (f"{split.label_counts[label]:,}" for split in manifest.splits.values())
        yield [label, *counts, f"{train.label_counts[label] / train.rows:.1%}"]
    if any(empty := [split.rows_without_labels for split in manifest.splits.values()]):
        counts = (f"{rows:,}" for rows in empty)
        yield ["(no label applies)", *counts, f"{empty[0] / train.rows:.1%}"]


def _length_table(statistics: Statistics) -> ReportTable:
    lengths, names = statistics.lengths, {0: "shortest", 50: "median", 100: "longest"}
    header = ["split", *(names.get(at, f"{at}%") for at in lengths["train"].percentiles)]
    rows = [[name, *(f"{n:,}" for n in x.percentiles.values())] for name, x in lengths.items()]
    return ReportTable("Lengths in tokens", header, rows)


def _bucket_table(train: Split, statistics: Statistics | None) -> ReportTable:
    rows = []
    for at, bucket in enumerate(train.buckets):
        sizes = [shard.bytes for shard in train.shards if shard.bucket == at]
        padding = f"{statistics.lengths['train'].bucket_padding[at]:.1%}" if statistics else ""
        shards = f"{len(sizes):,}", decimal(max(sizes, default=0))
        rows.append([f"up to {bucket.max_length:,}", f"{bucket.rows:,}", padding, *shards])
    header = ["tokens", "rows", "padding", "shards", "largest shard"]
    return ReportTable("Length buckets in train", header, rows)


def _input_table(manifest: Manifest) -> ReportTable:
    rows = [
        [x.path, x.split, x.format, decimal(x.bytes), "; ".join([x.columns.summary(), *x.remarks])]
        for x in manifest.inputs
    ]
    return ReportTable("Inputs", ["file", "split", "format", "size", "columns"], rows, is_text=True)


def _ngram_tables(statistics: Statistics) -> Iterator[ReportTable]:
    for title, kind in (("Most distinctive", "telling"), ("Most frequent", "commonest")):
        rows = [
            [label, " | ".join(ngram.text for ngram in getattr(ngrams, kind))]
            for label, ngrams in statistics.ngrams.items()
        ]
        yield ReportTable(f"{title} n-grams", ["label", "n-grams"], rows, is_text=True)
