"""Problems in a dataset, such as leakage, found from its manifest and statistics alone."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from gramshard.runtime.messages import counted, listed
from gramshard.schemas.manifest import Manifest, Split
from gramshard.schemas.statistics import (
    DuplicateCount,
    DuplicateExample,
    Duplicates,
    NearDuplicates,
    Statistics,
)

_HEAVY_IMBALANCE = 10  # the ratio of the largest class to the smallest
_UNKNOWN_FACTOR, _UNKNOWN_MARGIN = 1.5, 0.02  # above the rate expected for similar text
_MAX_UNKNOWN = 0.2
_MINOR_SHARE = 0.01  # which can move a score by a point at most


@dataclass(frozen=True)
class Finding:
    """A problem in a dataset. `count` is its size: rows, texts, labels, tokens or a ratio.

    `share` is the part of its split that it affects, in rows, tokens or labels.
    """

    kind: str
    count: int
    share: float
    summary: str
    advice: str
    examples: list[str] = field(default_factory=list)

    @property
    def is_minor(self) -> bool:
        return self.share < _MINOR_SHARE


def find_problems(manifest: Manifest, statistics: Statistics | None) -> list[Finding]:
    """Return every finding, the most important first. Finding duplicates takes statistics.

    Leakage leads, unless it is minor, since it makes the scores wrong. The rest go by their share.
    """
    findings = list(_repeated_texts(manifest, statistics.duplicates)) if statistics else []
    if statistics and statistics.near_duplicates:
        findings += _similar_texts(manifest, statistics.near_duplicates)
    if manifest.settings.labels != "none" and manifest.labels:
        findings += [*_missing_labels(manifest), *_imbalance(manifest)]
    findings += [*_unknown_tokens(manifest, statistics), *_truncation(manifest)]
    return sorted(findings, key=lambda x: (x.is_minor, "overlap" not in x.kind, -x.share))


def unknown_share(split: Split) -> float:
    return split.unknown_tokens / max(split.tokens, 1)


def _leaks(
    manifest: Manifest, across: dict[str, DuplicateCount], kind: str, relation: str
) -> Iterator[Finding]:
    has_valid_files = any(source.split == "valid" for source in manifest.inputs)
    for pair, repeats in across.items():
        held_out, _, other = pair.split()
        dedupe_fixes = other == "train" or not has_valid_files
        if repeats.rows and not (manifest.settings.dedupe and dedupe_fixes):
            summary = f"Leakage: {_of_split(repeats.rows, manifest, held_out)} {relation} {other}."
            fix = "Build with --dedupe to drop" if dedupe_fixes else "Edit the files to remove"
            advice = f"This inflates the {held_out} score. {fix} them from {other}."
            share = repeats.rows / manifest.splits[held_out].rows
            yield Finding(kind, repeats.rows, share, summary, advice, _quoted(repeats.examples))


def _repeats(
    manifest: Manifest, within: dict[str, DuplicateCount], kind: str, each: str
) -> Iterator[Finding]:
    for split, repeats in within.items():
        if repeats.rows and not manifest.settings.dedupe:
            summary = f"{_of_split(repeats.rows, manifest, split)} are {kind} of earlier rows."
            advice = f"Every {each} is counted. Build with --dedupe to keep only the first."
            share = repeats.rows / manifest.splits[split].rows
            yield Finding(kind, repeats.rows, share, summary, advice, _quoted(repeats.examples))


def _similar_texts(manifest: Manifest, near: NearDuplicates) -> Iterator[Finding]:
    yield from _leaks(manifest, near.across, "near overlap", "have a near-duplicate in")
    yield from _repeats(manifest, near.within, "near-duplicates", "one")


def _repeated_texts(manifest: Manifest, duplicates: Duplicates) -> Iterator[Finding]:
    yield from _leaks(manifest, duplicates.across, "overlap", "are also in")
    yield from _repeats(manifest, duplicates.within, "duplicates", "copy")
    if texts := duplicates.conflicts.rows:
        kind = "targets" if manifest.settings.is_regression else "labels"
        summary = f"Conflicting {kind} were found for {counted(texts, 'text')}."
        advice = "Fix them in the files. --dedupe keeps the first row, even if its label is wrong."
        examples = _quoted(duplicates.conflicts.examples)
        share = min(2 * texts / sum(split.rows for split in manifest.splits.values()), 1)
        yield Finding(f"conflicting {kind}", texts, share, summary, advice, examples)


def _missing_labels(manifest: Manifest) -> Iterator[Finding]:
    for name, split in manifest.splits.items():
        # A label that train lacks is reported only there, not again for each other split.
        expected = manifest.labels if name == "train" else manifest.trained_labels
        if missing := [label for label in expected if not split.label_counts[label]]:
            summary = f"{counted(len(missing), 'label')} missing from {name}: {listed(missing)}."
            advice = f"The {name} score says nothing about them. Hold out more rows."
            if name == "train":
                advice = "A model cannot learn them. Add training rows, or check their spelling."
            yield Finding(
                "missing label", len(missing), len(missing) / len(expected), summary, advice
            )


def _imbalance(manifest: Manifest) -> Iterator[Finding]:
    counts = {label: rows for label, rows in manifest.splits["train"].label_counts.items() if rows}
    largest, smallest = (pick(counts, key=counts.__getitem__) for pick in (max, min))
    if (ratio := counts[largest] // counts[smallest]) >= _HEAVY_IMBALANCE:
        summary = (
            f'Class imbalance: "{largest}" has {ratio:,} times the training rows of "{smallest}" '
            f"({counts[largest]:,} against {counts[smallest]:,})."
        )
        advice = "Compare models by macro F1, not accuracy, and try train --class-weights balanced."
        rare = sum(rows * _HEAVY_IMBALANCE <= counts[largest] for rows in counts.values())
        yield Finding("imbalance", ratio, rare / len(counts), summary, advice)


def _unknown_tokens(manifest: Manifest, statistics: Statistics | None) -> Iterator[Finding]:
    """Report high out-of-vocabulary rates, allowing for held-out rows always having more."""
    train = manifest.splits["train"]
    usual = unknown_share(train)
    expected = usual + (statistics.fragile_share if statistics else usual)
    for name, split in manifest.splits.items():
        if (share := unknown_share(split)) > expected * _UNKNOWN_FACTOR + _UNKNOWN_MARGIN:
            summary = f"Unknown tokens jump from {usual:.1%} in train to {share:.1%} in {name}."
            command = f"gramshard show --split {name} --token '<unk>'"
            advice = f"Its source, language or encoding may differ. See the rows with: {command}"
            yield Finding("unknown tokens", split.unknown_tokens, share, summary, advice)
    if usual > _MAX_UNKNOWN:
        summary = f"{usual:.1%} of the tokens in train are unknown (out of vocabulary)."
        advice = "Check --tokenizer, lower --min-count, raise --max-vocab, or omit --vocab-from."
        yield Finding("unknown tokens", train.unknown_tokens, usual, summary, advice)


def _truncation(manifest: Manifest) -> Iterator[Finding]:
    limit = counted(manifest.settings.max_length or 0, "token")
    for name, split in manifest.splits.items():
        if split.truncated:
            summary = f"{_of_split(split.truncated, manifest, name)} were truncated to {limit}."
            advice = "A model never sees their ends. Raise --max-length if those matter."
            yield Finding(
                "truncation", split.truncated, split.truncated / split.rows, summary, advice
            )


def _of_split(rows: int, manifest: Manifest, split: str) -> str:
    return f"{rows:,} of the {manifest.splits[split].rows:,} {split} rows"


def _quoted(examples: Iterable[DuplicateExample]) -> list[str]:
    return [
        " and ".join(f"{x.file}, row {x.record} ({x.label})" for x in example.places)
        + ": "
        + " ~ ".join(text[:80] for text in (example.twin_text, example.text) if text)
        for example in examples
    ]
