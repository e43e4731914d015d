"""The statistics that `inspect` shows, gathered from the work files of earlier stages."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.pipelines.engine.reduction import Reduction
from gramshard.pipelines.job import BuildJob
from gramshard.pipelines.steps.deduplicate import load_duplicates
from gramshard.pipelines.steps.extra_columns import ExtraTotals
from gramshard.pipelines.steps.plan_shards import load_shard_plan
from gramshard.pipelines.steps.plan_splits import load_plan, range_numbers
from gramshard.pipelines.steps.vocabulary.aggregate import top_by_label
from gramshard.pipelines.steps.vocabulary.rank import KINDS, vocabulary_so_far
from gramshard.schemas.statistics import ClassNgrams, Ngram, Statistics
from gramshard.schemas.tables import table_from_bytes, table_to_bytes
from gramshard.schemas.vocabulary import Vocabulary

NGRAMS_SHOWN = 10
_CLASSES_SHOWN = 100
KINDS_SHOWN = KINDS[:2]


def shown_labels(job: BuildJob) -> list[int]:
    """Return the ids of the largest training classes, whose top n-grams are recorded."""
    if job.has_vocabulary or job.settings.labels == "none":
        return []
    rows = np.array(load_shard_plan(job).splits["train"].label_rows)
    return sorted(int(at) for at in np.argsort(-rows, kind="stable")[:_CLASSES_SHOWN] if rows[at])


def top_ngrams_file(kind: str, hash_range: int) -> str:
    return f"top-ngrams/{kind}-{hash_range}.arrow"


def top_ngrams(kind: str) -> Reduction:
    """Return every hash range's n-grams of one kind that are in the most rows of a label."""
    return Reduction.of_files(
        f"top-{kind}s", partial(top_ngrams_file, kind), range_numbers, _top_of
    )


def _top_of(job: BuildJob, ranges: Iterable[bytes]) -> list[bytes]:
    found = pa.concat_tables(map(table_from_bytes, ranges))
    return [bytes(table_to_bytes(top_by_label(found, shown_labels(job), NGRAMS_SHOWN)))]


def gather_statistics(
    job: BuildJob, vocabulary: Vocabulary, extras: Mapping[str, ExtraTotals]
) -> Statistics:
    labels, names = shown_labels(job), load_plan(job).labels.names
    commonest = _commonest(job) if labels else {}
    has_fixed_vocabulary = job.has_vocabulary or job.settings.pretrained
    duplicates, plan = load_duplicates(job), load_plan(job).extras
    targets = {name: x.describe_targets(plan) for name, x in extras.items() if plan.target_edges}
    return Statistics(
        lengths={name: split.lengths for name, split in load_shard_plan(job).splits.items()},
        ngrams={
            names[at]: ClassNgrams(commonest=commonest[at], telling=_distinctive(vocabulary, at))
            for at in labels
        },
        duplicates=duplicates.exact,
        near_duplicates=duplicates.near,
        fragile_share=0.0 if has_fixed_vocabulary else _fragile_share(job, vocabulary),
        targets=targets or None,
    )


def _fragile_share(job: BuildJob, vocabulary: Vocabulary) -> float:
    """Return the share of training tokens that only just reach `--min-count`, or are in one row."""
    tokens = vocabulary.table[: vocabulary.first_bigram]
    counts, documents = tokens["count"].to_numpy(), tokens["documents"].to_numpy()
    is_fragile = (counts == job.settings.min_count) | (documents == 1)
    return float(counts[is_fragile].sum() / load_shard_plan(job).splits["train"].tokens)


def _commonest(job: BuildJob) -> dict[int, list[Ngram]]:
    """Return, for each label, the tokens and bigrams that appear in the most of its rows."""
    words, best = vocabulary_so_far(job, 1).tokens, defaultdict[int, list[Ngram]](list)
    floors = np.zeros(len(load_plan(job).labels.names), np.int64)
    kinds = KINDS_SHOWN[: job.settings.ngrams]
    for kind, found in (
        (x, table_from_bytes(data)) for x in kinds for data in top_ngrams(x).load(job)
    ):
        is_candidate = found["documents"].to_numpy() >= floors[found["label"].to_numpy()]
        for entry in found.filter(is_candidate).to_pylist():
            text = entry["ngram"]
            if kind == "bigram":
                text = " ".join(words[at].as_py() for at in divmod(text, 1 << 32))
            best[entry["label"]].append(Ngram(text=text, rows=entry["documents"]))
        for label, ngrams in best.items():
            ngrams[:] = sorted(ngrams, key=lambda x: (-x.rows, x.text))[:NGRAMS_SHOWN]
            floors[label] = ngrams[-1].rows if len(ngrams) == NGRAMS_SHOWN else 0
    return best


def _distinctive(vocabulary: Vocabulary, label: int) -> list[Ngram]:
    """Return the n-grams that best distinguish this label from the others."""
    table = vocabulary.table
    ids = pc.indices_nonzero(pc.equal(table["contrast_label"], label)).to_numpy().astype(np.int64)
    contrasts = table["contrast"].take(ids).to_numpy()
    ids = ids[np.argsort(-contrasts, kind="stable")[:NGRAMS_SHOWN]]
    entries = zip(ids.tolist(), table.take(pa.array(ids)).to_pylist(), strict=True)
    return [
        Ngram(text=vocabulary.text_of(at), rows=x["documents"], contrast=round(x["contrast"], 3))
        for at, x in entries
        if x["contrast"] > 0
    ]
