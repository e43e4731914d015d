"""What changed from one dataset to another."""

from dataclasses import asdict
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gramshard.inspection.findings import unknown_share
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.statistics import load_statistics

_TOKENS_SHOWN = 10
Properties = dict[str, Any]


def compare(before: Dataset, after: Dataset) -> dict[str, Any]:
    """Return `[before, after]` for each property that differs, by topic. A missing one is None."""
    old, new = _properties(before), _properties(after)
    changes = {topic: _changed(old[topic], new[topic]) for topic in old}
    if not (before.manifest.statistics and after.manifest.statistics):
        changes["lengths"] = {name: x for name, x in changes["lengths"].items() if "%" not in name}
    same_ids = before.manifest.vocab.checksum == after.manifest.vocab.checksum
    empty = pa.array([], pa.string())
    words = [empty if same_ids else x.vocabulary().tokens for x in (before, after)]
    return {
        "same": before.manifest.fingerprint == after.manifest.fingerprint,
        **changes,
        "tokens_removed": _tokens_only_in(words[0], words[1]),
        "tokens_added": _tokens_only_in(words[1], words[0]),
    }


def _changed(old: Properties, new: Properties) -> Properties:
    return {x: [old.get(x), new.get(x)] for x in old | new if old.get(x) != new.get(x)}


def _properties(dataset: Dataset) -> dict[str, Properties]:
    manifest = dataset.manifest
    statistics = load_statistics(dataset.root, manifest)
    rows: Properties = {}
    labels: Properties = {}
    lengths: Properties = {}
    vocabulary = manifest.vocab.model_dump(exclude={"path", "bytes"})
    for name, split in manifest.splits.items():
        rows |= {name: split.rows, f"{name}, truncated": split.truncated}
        rows |= {f"{name}, rejected ({why})": n for why, n in split.rejected_by_reason.items()}
        labels |= {f"{name}: {label}": n for label, n in split.label_counts.items() if n}
        for figure in ("target_mean", "target_std", "weight_sum"):
            labels[f"{name}, {figure.replace('_', ' ')}"] = getattr(split, figure)
        vocabulary[f"unknown share of {name}"] = round(unknown_share(split), 4)
        lengths[f"{name}, mean"] = round(split.tokens / split.rows, 1)
        lengths[f"{name}, bucket bounds"] = [bucket.max_length for bucket in split.buckets]
        percentiles = statistics.lengths[name].percentiles if statistics else {}
        lengths |= {f"{name}, {at}%": percentiles[at] for at in (50, 95, 100) if percentiles}
    inputs = {
        f"{x.split}: {x.path}": f"{x.bytes:,} bytes, {x.columns.summary()}" for x in manifest.inputs
    }
    return {
        "settings": asdict(manifest.settings),
        "inputs": inputs,
        "rows": rows,
        "labels": labels,
        "vocabulary": vocabulary,
        "lengths": lengths,
    }


def _tokens_only_in(words: pa.StringArray, others: pa.StringArray) -> dict[str, Any]:
    only = words.filter(pc.invert(pc.is_in(words, others)))
    return {"count": len(only), "commonest": only[:_TOKENS_SHOWN].to_pylist()}
