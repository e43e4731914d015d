"""What is wrong with a dataset, in plain words, from its manifest and statistics alone."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from gramshard.runtime.messages import counted, listed
from gramshard.schemas.manifest import Manifest, Split
from gramshard.schemas.statistics import DuplicateExample, Duplicates, Statistics

_HEAVY_IMBALANCE = 10  # times the rows of the smallest class, in the largest
_UNKNOWN_FACTOR, _UNKNOWN_MARGIN = 1.5, 0.02  # over what like text would have
_MOST_UNKNOWN = 0.2


@dataclass(frozen=True)
class Finding:
    kind: str
    count: int
    summary: str
    advice: str
    examples: list[str] = field(default_factory=list)


def find_problems(manifest: Manifest, statistics: Statistics | None) -> list[Finding]:
    findings = list(_repeated_texts(manifest, statistics.duplicates)) if statistics else []
    if manifest.settings.labels != "none":
        findings += [*_missing_labels(manifest), *_imbalance(manifest)]
    return [*findings, *_unknown_tokens(manifest, statistics), *_truncation(manifest)]


def unknown_share(split: Split) -> float:
    return split.unknown_tokens / max(split.tokens, 1)


def _repeated_texts(manifest: Manifest, duplicates: Duplicates) -> Iterator[Finding]:
    deduped = manifest.settings.dedupe
    has_valid_files = any(source.split == "valid" for source in manifest.inputs)
    for pair, repeats in duplicates.across.items():
        held_out, _, other = pair.split()
        dedupe_mends = other == "train" or not has_valid_files
        if repeats.rows and not (deduped and dedupe_mends):
            advice = f"Build with --dedupe to drop them from {other}."
            yield Finding(
                "overlap",
                repeats.rows,
                f"{_of_split(repeats.rows, manifest, held_out)} also stand in {other}.",
                f"That flatters the score. {advice if dedupe_mends else 'Mend one of the files.'}",
                list(map(_describe, repeats.examples)),
            )
    for split, repeats in duplicates.within.items():
        if repeats.rows and not deduped:
            yield Finding(
                "duplicates",
                repeats.rows,
                f"{_of_split(repeats.rows, manifest, split)} are duplicates of an earlier one.",
                "Each copy counts again. Build with --dedupe to keep the first of each.",
                list(map(_describe, repeats.examples)),
            )
    if texts := duplicates.conflicts.rows:
        yield Finding(
            "conflicting labels",
            texts,
            f"{counted(texts, 'text')} came with conflicting labels.",
            "At most one can be right. Mend them in the files: --dedupe keeps the first, unjudged.",
            list(map(_describe, duplicates.conflicts.examples)),
        )


def _missing_labels(manifest: Manifest) -> Iterator[Finding]:
    for name, split in manifest.splits.items():
        # A label that train lacks is reported there, and not once more for each other split.
        expected = manifest.labels if name == "train" else manifest.trained_labels
        if missing := [label for label in expected if not split.label_counts[label]]:
            yield Finding(
                "missing label",
                len(missing),
                f"{counted(len(missing), 'label')} missing from {name}: {listed(missing)}.",
                "A model cannot learn them. Add training rows, or check their spelling."
                if name == "train"
                else "Nothing there shows how well they are learnt. Hold out more rows.",
            )


def _imbalance(manifest: Manifest) -> Iterator[Finding]:
    counts = {label: rows for label, rows in manifest.splits["train"].label_counts.items() if rows}
    largest, smallest = (pick(counts, key=counts.__getitem__) for pick in (max, min))
    if (ratio := counts[largest] // counts[smallest]) >= _HEAVY_IMBALANCE:
        yield Finding(
            "imbalance",
            ratio,
            f'Heavy imbalance: "{largest}" has {ratio:,} times the training rows of "{smallest}" '
            f"({counts[largest]:,} against {counts[smallest]:,}).",
            "Judge by macro F1 and not by accuracy, and try train --class-weights balanced.",
        )


def _unknown_tokens(manifest: Manifest, statistics: Statistics | None) -> Iterator[Finding]:
    """Held-out rows always have more of them than the rows that the vocabulary came from."""
    usual = unknown_share(manifest.splits["train"])
    expected = usual + (statistics.fragile_share if statistics else usual)
    for name, split in manifest.splits.items():
        share = unknown_share(split)
        if share > expected * _UNKNOWN_FACTOR + _UNKNOWN_MARGIN:
            yield Finding(
                "unknown tokens",
                split.unknown_tokens,
                f"Unknown tokens jump from {usual:.1%} in train to {share:.1%} in {name}.",
                "It may be of another source, language or encoding. Look with: gramshard show "
                f"--split {name} --token '<unk>'",
            )
    if usual > _MOST_UNKNOWN:
        yield Finding(
            "unknown tokens",
            manifest.splits["train"].unknown_tokens,
            f"{usual:.1%} of the tokens in train are unknown.",
            "Check --tokenizer, lower --min-count, raise --max-vocab, or leave out --vocab-from.",
        )


def _truncation(manifest: Manifest) -> Iterator[Finding]:
    for name, split in manifest.splits.items():
        if split.truncated:
            yield Finding(
                "truncation",
                split.truncated,
                f"{_of_split(split.truncated, manifest, name)} were truncated to "
                f"{counted(manifest.settings.max_length or 0, 'token')}.",
                "A model never sees their ends. Raise --max-length if those matter.",
            )


def _of_split(rows: int, manifest: Manifest, split: str) -> str:
    return f"{rows:,} of the {manifest.splits[split].rows:,} {split} rows"


def _describe(repeat: DuplicateExample) -> str:
    places = (f"{x.file}, row {x.record} ({x.label})" for x in repeat.places)
    return f"{' and '.join(places)}: {repeat.text[:80]}"
