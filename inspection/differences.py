"""What changed from one dataset to another."""

from dataclasses import asdict
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gramshard.inspection.findings import unknown_share
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.statistics import load_statistics

_TOKENS_SHOWN = 10
Facts = dict[str, Any]


def compare(before: Dataset, after: Dataset) -> dict[str, Any]:
    """By topic, each fact that differs, as its two values. One that a side lacks is None there."""
    ours, theirs = _facts(before), _facts(after)
    changes: dict[str, Any] = {
        topic: {
            name: [facts.get(name), theirs[topic].get(name)]
            for name in facts | theirs[topic]
            if facts.get(name) != theirs[topic].get(name)
        }
        for topic, facts in ours.items()
    }
    if not (before.manifest.statistics and after.manifest.statistics):
        changes["lengths"] = {name: x for name, x in changes["lengths"].items() if "%" not in name}
    same_ids = before.manifest.vocab.checksum == after.manifest.vocab.checksum
    words = [
        pa.array([], pa.string()) if same_ids else x.vocabulary().tokens for x in (before, after)
    ]
    return {
        "same": before.manifest.fingerprint == after.manifest.fingerprint,
        **changes,
        "tokens_removed": _lacking(words[0], words[1]),
        "tokens_added": _lacking(words[1], words[0]),
    }


def _facts(dataset: Dataset) -> dict[str, Facts]:
    manifest = dataset.manifest
    statistics = load_statistics(dataset.root, manifest)
    rows: Facts = {}
    labels: Facts = {}
    lengths: Facts = {}
    vocabulary = manifest.vocab.model_dump(exclude={"path", "bytes"})
    for name, split in manifest.splits.items():
        rows |= {name: split.rows, f"{name}, truncated": split.truncated}
        rows |= {f"{name}, rejected ({why})": n for why, n in split.rejected_by_reason.items()}
        labels |= {f"{name}: {label}": n for label, n in split.label_counts.items() if n}
        vocabulary[f"unknown share of {name}"] = round(unknown_share(split), 4)
        lengths[f"{name}, mean"] = round(split.tokens / split.rows, 1)
        lengths[f"{name}, bucket bounds"] = [bucket.max_length for bucket in split.buckets]
        percentiles = statistics.lengths[name].percentiles if statistics else {}
        lengths |= {f"{name}, {at}%": percentiles[at] for at in (50, 95, 100) if percentiles}
    return {
        "settings": asdict(manifest.settings),
        "inputs": {
            f"{x.split}: {x.path}": f"{x.bytes:,} bytes, {x.columns.summary()}"
            for x in manifest.inputs
        },
        "rows": rows,
        "labels": labels,
        "vocabulary": vocabulary,
        "lengths": lengths,
    }


def _lacking(words: pa.StringArray, others: pa.StringArray) -> dict[str, Any]:
    only = words.filter(pc.invert(pc.is_in(words, others)))
    return {"count": len(only), "commonest": only[:_TOKENS_SHOWN].to_pylist()}
