"""Datasets and training runs, laid out for people."""

from collections.abc import Iterator
from pathlib import Path

from rich.filesize import decimal

from gramshard.cli.terminal import counted, say, say_table
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.model_manifest import TrainingSummary
from gramshard.schemas.paths import AnyPath
from gramshard.schemas.settings import identity_of

_MOST_LISTED = 30


def describe_build(root: AnyPath) -> Iterator[str]:
    """A few lines on what was read, and on what became of every row."""
    manifest = Manifest.load(root)
    yield from _describe_inputs(manifest)
    for name, split in manifest.splits.items():
        facts = [counted(split.rows, "row")]
        facts += (f"{rows:,} rejected ({why})" for why, rows in split.rejected_by_reason.items())
        facts += [f"{split.truncated:,} cut to --max-length"] if split.truncated else []
        yield f"{name}: {', '.join(facts)}"
    if manifest.rejects.bytes:
        yield f"rejected rows are kept in {root / manifest.rejects.path}"
    trained = manifest.trained_labels
    several = ", several to a row" * (manifest.settings.labels == "several")
    if manifest.settings.labels != "none":
        yield f"{counted(len(trained), 'label')}{several}: {_listed(trained)}"
    if unseen := manifest.labels[len(trained) :]:
        yield f"in no training row, so never answered: {_listed(unseen)}"
    yield _describe_vocabulary(manifest)


def describe_training(root: AnyPath, summary: TrainingSummary) -> Iterator[str]:
    resumed = f", from step {summary.resumed_from_step:,}" if summary.resumed_from_step else ""
    where = f"{counted(summary.nproc, 'process')} on {summary.device}"
    yield f"Trained {root} in {summary.seconds:.1f} s{resumed}, with {where}."
    length = f"{counted(summary.epochs, 'epoch')}, {counted(summary.steps, 'step')}"
    yield f"{length}, last training loss {summary.loss:.3f}"
    if summary.valid_accuracy is not None:
        yield f"kept epoch {summary.best_epoch}, with {summary.valid_accuracy:.2%} on validation"
    yield from summary.remarks


def print_manifest(manifest: Manifest) -> None:
    splits = manifest.splits
    say(f"format version {manifest.format_version}, fingerprint {manifest.fingerprint}")
    for line in _describe_inputs(manifest):
        say(line)
    given = {
        name: value for name, value in identity_of(manifest.settings).items() if value is not None
    }
    say("settings: " + ", ".join(f"{name} {value}" for name, value in given.items()))
    say(_describe_vocabulary(manifest))
    say()
    say_table(
        ["split", "rows", "rejected", "cut", "tokens", "unknown", "padding", "shards", "size"],
        (
            [
                name,
                *(f"{n:,}" for n in (split.rows, split.rejected, split.truncated, split.tokens)),
                f"{split.unknown_tokens / max(split.tokens, 1):.1%}",
                f"{split.padding_fraction:.1%}",
                f"{len(split.shards):,}",
                decimal(sum(shard.bytes for shard in split.shards)),
            ]
            for name, split in splits.items()
        ),
    )
    say()
    print_by_label(
        ["label", *splits],
        [[x, *(f"{s.label_counts[x]:,}" for s in splits.values())] for x in manifest.labels],
    )
    say()
    buckets = splits["train"].buckets
    say_table(
        ["tokens", "train rows"], ([f"up to {b.max_length:,}", f"{b.rows:,}"] for b in buckets)
    )


def print_by_label(header: list[str], rows: list[list[str]]) -> None:
    say_table(header, rows[:_MOST_LISTED])
    if len(rows) > _MOST_LISTED:
        say(f"and {len(rows) - _MOST_LISTED:,} more, which --json gives")


def _describe_inputs(manifest: Manifest) -> Iterator[str]:
    by_columns: dict[str, list[str]] = {}
    for source in manifest.inputs:
        by_columns.setdefault(source.columns.summary(), []).append(Path(source.path).name)
    for summary, names in by_columns.items():
        yield f"{_listed(names, 3)}: {summary}"
    for source in manifest.inputs:
        yield from (f"{source.path}: {remark}" for remark in source.remarks)


def _describe_vocabulary(manifest: Manifest) -> str:
    vocab = manifest.vocab
    size = f"{counted(vocab.tokens, 'token')} and {counted(vocab.bigrams, 'bigram')}"
    size += f", with {counted(vocab.trigrams, 'trigram')}" * bool(vocab.trigrams)
    size += f", with {vocab.subwords:,} ids for character n-grams" * bool(vocab.subwords)
    return f"vocabulary: {size}, by the tokenizer {manifest.settings.tokenizer}"


def _listed(names: list[str], most: int = 8) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
