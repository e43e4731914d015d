"""Ranks the counts of all hash ranges, and keeps the commonest n-grams as the vocabulary."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.pipelines.engine.reduction import Reduction
from gramshard.pipelines.job import BuildJob
from gramshard.pipelines.planning.base_vocabulary import VOCABULARY_FILE
from gramshard.pipelines.steps.plan_splits import range_numbers
from gramshard.pipelines.steps.tokenize import job_tokenizer
from gramshard.pipelines.steps.vocabulary.aggregate import most_common
from gramshard.pipelines.steps.vocabulary.subwords import subword_metadata
from gramshard.runtime.errors import GramshardError
from gramshard.schemas.manifest import VocabularyFile
from gramshard.schemas.tables import table_from_bytes, table_to_bytes
from gramshard.schemas.vocabulary import RESERVED, STATISTICS, Vocabulary
from gramshard.storage.files import store

KINDS = ("token", "bigram", "trigram")
_NGRAMS_PER_SLICE = 2**17  # a few megabytes


def totals_file(kind: str, hash_range: int) -> str:
    return f"{kind}-totals/{hash_range}.arrow"


def totals(kind: str) -> Reduction:
    """Return the statistics of every hash range's n-grams of one kind."""
    return Reduction.of_files(
        f"{kind}-totals", partial(totals_file, kind), range_numbers, _shortlist
    )


def rank_ngrams(kind: str, job: BuildJob) -> None:
    """Save the commonest n-grams of one kind, in order."""
    ranked = _commonest(job, totals(kind).load(job))
    if kind == "token":
        if not len(ranked) and not subword_metadata(job, ranked, 0):
            raise GramshardError(
                f"No token occurs {job.settings.min_count} times in the training rows, so nothing "
                "could be learned. Add rows, or lower --min-count."
            )
        if job.settings.pretrained:
            ranked = _in_order_of(job_tokenizer(job).fixed_vocabulary, ranked)
    job.save_bytes(f"ranked-{kind}s.arrow", table_to_bytes(ranked))


def vocabulary_so_far(job: BuildJob, longest: int) -> Vocabulary:
    """Return a vocabulary of the ranked n-grams up to length `longest`, before the final cap."""
    return Vocabulary.from_ranked(*_ranked(job, longest), **_metadata(job))


def write_vocabulary(job: BuildJob) -> None:
    """Save the vocabulary: the commonest n-grams of all lengths, up to `--max-vocab` in all."""
    tables = _ranked(job, job.settings.ngrams)
    counts = [table["count"].to_numpy() for table in tables]
    capacity = _capacity(job)
    if job.settings.pretrained:  # every piece keeps its id
        counts[0] = np.full(len(counts[0]), 2**62)
        capacity = max(job.settings.max_vocab, len(counts[0]))
    # Shorter n-grams win ties, so the parts of every kept n-gram are kept too.
    kept = np.argsort(-np.concatenate(counts), kind="stable")[:capacity]
    kinds = np.searchsorted(np.cumsum(list(map(len, counts))), kept, side="right")
    sizes = np.bincount(kinds, minlength=len(tables))
    truncated = [table[:size] for table, size in zip(tables, sizes, strict=True)]
    if len(truncated) == 3:  # the bigrams' ids fall by the number of tokens that were dropped
        shifted = pc.subtract(truncated[2]["ngram"], (len(tables[0]) - len(truncated[0])) << 32)
        truncated[2] = truncated[2].set_column(0, "ngram", shifted)
    metadata = _metadata(job) | subword_metadata(job, truncated[0], len(kept))
    vocabulary = Vocabulary.from_ranked(*truncated, **metadata)
    job.save_bytes(VOCABULARY_FILE, table_to_bytes(vocabulary.table))


def store_vocabulary(job: BuildJob) -> tuple[Vocabulary, VocabularyFile]:
    """Copy the vocabulary into the dataset, and return it with its entry in the manifest."""
    data = job.load_bytes(VOCABULARY_FILE)
    vocabulary = Vocabulary.from_bytes(data)
    return vocabulary, VocabularyFile(
        **store(job.data, "vocab.arrow", data).model_dump(),
        size=vocabulary.size,
        tokens=vocabulary.first_bigram - vocabulary.reserved,
        bigrams=len(vocabulary) - vocabulary.first_bigram - vocabulary.trigrams,
        trigrams=vocabulary.trigrams,
        subwords=vocabulary.size - len(vocabulary),
        subwords_reason=vocabulary.subwords_reason,
    )


def _metadata(job: BuildJob) -> dict[str, Any]:
    return {"word_pieces": True} if job.settings.pretrained else {}


def _ranked(job: BuildJob, longest: int) -> list[pa.Table]:
    return [table_from_bytes(job.load_bytes(f"ranked-{kind}s.arrow")) for kind in KINDS[:longest]]


def _capacity(job: BuildJob) -> int:
    return job.settings.max_vocab - len(RESERVED)


def _shortlist(job: BuildJob, ranges: Iterable[bytes]) -> Iterator[bytes]:
    """Yield, in slices, the n-grams of these hash ranges that may be among the commonest of all."""
    ranked = _commonest(job, ranges)
    for start in range(0, max(len(ranked), 1), _NGRAMS_PER_SLICE):
        yield bytes(table_to_bytes(ranked[start : start + _NGRAMS_PER_SLICE]))


def _commonest(job: BuildJob, ranges: Iterable[bytes]) -> pa.Table:
    """Return the commonest n-grams, holding little more than the cap and a few ranges in memory."""
    buffer: list[pa.Table] = []
    capacity, floor = _capacity(job), 0
    for counts in map(table_from_bytes, ranges):
        if sum(map(len, buffer)) > 1.25 * capacity:
            buffer = [most_common(pa.concat_tables(buffer), capacity)]
            floor = buffer[0]["count"][-1]
        buffer.append(counts.filter(pc.greater_equal(counts["count"], floor)))
    return most_common(pa.concat_tables(buffer), capacity)


def _in_order_of(pieces: pa.StringArray, ranked: pa.Table) -> pa.Table:
    """Return the statistics in the order of a pretrained tokenizer's pieces, with 0 if unseen."""
    found = ranked.take(pc.index_in(pieces, ranked["ngram"].combine_chunks()))
    columns = {name: found[name].fill_null(0) for name in STATISTICS[:3]}
    return pa.table({"ngram": pieces, **columns, "contrast_label": found["contrast_label"]})
