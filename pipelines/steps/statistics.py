"""The statistics that `inspect` shows, gathered from what the stages left."""

from collections import defaultdict
from functools import lru_cache
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.pipelines.engine.stages import Step
from gramshard.pipelines.job import BuildJob
from gramshard.pipelines.steps.deduplicate import (
    EXAMPLES,
    REPEATED_FILE,
    Findings,
    Found,
    RepeatedTexts,
    findings_file,
)
from gramshard.pipelines.steps.plan_shards import load_shard_plan
from gramshard.pipelines.steps.plan_splits import load_plan, load_reads
from gramshard.pipelines.steps.row_metadata import load_part
from gramshard.pipelines.steps.vocabulary.rank import KINDS, vocabulary_so_far
from gramshard.schemas.settings import SPLITS
from gramshard.schemas.statistics import (
    ClassNgrams,
    DuplicateCount,
    DuplicateExample,
    Duplicates,
    Ngram,
    RowOrigin,
    Statistics,
)
from gramshard.schemas.vocabulary import Vocabulary

NGRAMS_SHOWN = 10
_CLASSES_SHOWN = 100
_EXAMPLE_CHARS = 200
_DUPLICATES_FILE = "duplicates.json"


def shown_labels(job: BuildJob) -> list[int]:
    """The largest classes of the training rows."""
    if job.has_vocabulary or job.settings.labels == "none":
        return []
    rows = np.array(load_shard_plan(job).splits["train"].label_rows)
    return sorted(int(at) for at in np.argsort(-rows, kind="stable")[:_CLASSES_SHOWN] if rows[at])


def top_ngrams_file(kind: str, hash_range: int) -> str:
    return f"top-ngrams/{kind}-{hash_range}.arrow"


def _describe_duplicates(job: BuildJob) -> None:
    totals: dict[str, Found] = defaultdict(lambda: Found(rows=0, pairs=[]))
    repeated: tuple[float, ...] = ()
    for findings in job.load_each(map(findings_file, range(load_plan(job).ranges)), Findings):
        repeated += tuple(findings.repeated)
        for kind, found in findings.by_kind.items():
            pairs = sorted(totals[kind].pairs + found.pairs, key=lambda pair: pair[1])
            totals[kind] = Found(rows=totals[kind].rows + found.rows, pairs=pairs[:EXAMPLES])
    described = {
        kind: DuplicateCount(
            rows=found.rows, examples=[_example(job, x, repeated) for x in found.pairs]
        )
        for kind, found in totals.items()
    }
    _part.cache_clear()
    duplicates = Duplicates(
        conflicts=described.pop("conflicts"),
        within={split: described.pop(split) for split in SPLITS},
        across=described,
    )
    job.save(_DUPLICATES_FILE, duplicates)
    job.save(REPEATED_FILE, RepeatedTexts(draws=list(repeated)))


def gather_statistics(job: BuildJob, vocabulary: Vocabulary) -> Statistics:
    labels, names = shown_labels(job), load_plan(job).labels.names
    commonest = _commonest(job) if labels else {}
    return Statistics(
        lengths={name: split.lengths for name, split in load_shard_plan(job).splits.items()},
        ngrams={
            names[at]: ClassNgrams(commonest=commonest[at], telling=_telling(vocabulary, at))
            for at in labels
        },
        duplicates=job.load(_DUPLICATES_FILE, Duplicates),
        fragile_share=0.0
        if job.has_vocabulary or job.settings.pretrained
        else _fragile_share(job, vocabulary),
    )


def _fragile_share(job: BuildJob, vocabulary: Vocabulary) -> float:
    counts, documents = (
        vocabulary.table[x][: vocabulary.first_bigram].to_numpy() for x in ("count", "documents")
    )
    is_fragile = (counts == job.settings.min_count) | (documents == 1)
    return float(counts[is_fragile].sum() / load_shard_plan(job).splits["train"].tokens)


_part = lru_cache(maxsize=4)(load_part)


def _example(job: BuildJob, pair: tuple[int, int], repeated: tuple[float, ...]) -> DuplicateExample:
    places, files, names = [], load_reads(job).files, load_plan(job).labels.names
    for part, row in (divmod(place, 1 << 32) for place in pair):
        texts, facts = _part(job, part, repeated)
        (found,) = facts[row : row + 1].to_pylist()
        places.append(
            RowOrigin(
                file=files[found["file"]].path,
                record=found["record"],
                split=SPLITS[found["split"]],
                label=", ".join(names[label] for label in found["labels"]),
            )
        )
    text = " ".join(field[row].as_py() for field in texts).strip()
    return DuplicateExample(text=text[:_EXAMPLE_CHARS], places=places)


def _commonest(job: BuildJob) -> dict[int, list[Ngram]]:
    """By label: the tokens and bigrams that the most of its rows hold."""
    words, best = vocabulary_so_far(job, 1).tokens, defaultdict[int, list[Ngram]](list)
    floors = np.zeros(len(load_plan(job).labels.names), np.int64)
    for kind, hash_range in product(
        KINDS[: min(job.settings.ngrams, 2)], range(load_plan(job).ranges)
    ):
        found = job.load_batch(top_ngrams_file(kind, hash_range))
        could_lead = found["documents"].to_numpy() >= floors[found["label"].to_numpy()]
        for entry in found.filter(could_lead).to_pylist():
            text = entry["ngram"]
            if kind == "bigram":
                text = " ".join(words[at].as_py() for at in divmod(text, 1 << 32))
            best[entry["label"]].append(Ngram(text=text, rows=entry["documents"]))
        for label, ngrams in best.items():
            ngrams[:] = sorted(ngrams, key=lambda x: (-x.rows, x.text))[:NGRAMS_SHOWN]
            floors[label] = ngrams[-1].rows if len(ngrams) == NGRAMS_SHOWN else 0
    return best


def _telling(vocabulary: Vocabulary, label: int) -> list[Ngram]:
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


DESCRIBE_DUPLICATES = Step(_describe_duplicates, reads=["duplicates", "text"])
