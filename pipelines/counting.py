"""Steps 4 and 5: the vocabulary, from training rows alone. Tokens first, then pairs of their ids.

A bigram is never commoner than its tokens, so pairing only the tokens that were kept loses none.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import pyarrow as pa

from gramshard.pipelines.census import Census, take_census
from gramshard.pipelines.job import Job
from gramshard.pipelines.planning import load_plan
from gramshard.pipelines.tallies import add_up, commonest, tally
from gramshard.pipelines.tokenizing import TRAIN, load_tokens, token_tally_file
from gramshard.schemas.errors import GramshardError
from gramshard.schemas.files import store
from gramshard.schemas.manifest import VocabularyFile
from gramshard.schemas.ordering import scramble
from gramshard.schemas.ragged import Ragged
from gramshard.schemas.tables import table_to_bytes
from gramshard.schemas.vocabulary import RESERVED, Vocabulary
from gramshard.text.encoding import Encoder, bigram_pairs

VOCABULARY_ENTRY = "vocab.json"
_TOKENS_FILE = "ranked-tokens.arrow"


def plan_token_ranges(job: Job) -> list[int]:
    take_census(job)
    return list_ranges(job)


def list_ranges(job: Job) -> list[int]:
    return [1] * load_plan(job).ranges


def count_tokens(job: Job, hash_range: int) -> None:
    _count_range(job, token_tally_file, "token", hash_range)


def rank_tokens(job: Job) -> list[int]:
    tokens = _rank(job, "token")
    if not len(tokens):
        raise GramshardError(
            f"No token occurs {job.settings.min_count} times in the training rows, so nothing "
            "could be learned. Add rows, or lower --min-count."
        )
    job.save_batches(_TOKENS_FILE, *tokens.combine_chunks().to_batches())
    return load_plan(job).part_rows


def tally_bigrams(job: Job, part: int) -> None:
    tokens, rows = load_tokens(job, part)
    is_train = rows["split"].to_numpy() == TRAIN
    pairs = Ragged.empty(len(rows), np.int64)
    if job.settings.ngrams > 1 and is_train.any():
        pairs = bigram_pairs(_token_encoder(job).token_ids(tokens), tokens.new_sentence)
    distinct = pa.array(pairs.values).dictionary_encode()
    ids = pairs.with_values(distinct.indices.to_numpy())
    counted = tally(ids, distinct.dictionary, rows["label"].to_numpy(), is_train)
    ranges = load_plan(job).ranges
    job.scatter(
        _bigram_tally_file(part), counted, scramble(counted["ngram"].to_numpy()) % ranges, ranges
    )


def count_bigrams(job: Job, hash_range: int) -> None:
    _count_range(job, _bigram_tally_file, "bigram", hash_range)


def write_vocabulary(job: Job) -> list[int]:
    tokens, bigrams = _ranked_tokens(job), _rank(job, "bigram")
    # Tokens win ties, so the cut keeps both tokens of each bigram that it keeps.
    counts = np.concatenate([tokens["count"].to_numpy(), bigrams["count"].to_numpy()])
    kept = np.argsort(-counts, kind="stable")[: _room(job)]
    kept_tokens = int((kept < len(tokens)).sum())
    kept_bigrams = len(kept) - kept_tokens
    vocabulary = Vocabulary.from_ranked(tokens[:kept_tokens], bigrams[:kept_bigrams])
    file = store(job.data, "vocab.arrow", table_to_bytes(vocabulary.table))
    entry = VocabularyFile(
        **file.model_dump(), size=len(vocabulary), tokens=kept_tokens, bigrams=kept_bigrams
    )
    job.save(VOCABULARY_ENTRY, entry)
    return load_plan(job).part_rows


def _bigram_tally_file(part: int) -> str:
    return f"bigram-tallies/{part}.arrow"


def _room(job: Job) -> int:
    return job.settings.max_vocab - len(RESERVED)


def _count_range(job: Job, tally_file: Callable[[int], str], kind: str, hash_range: int) -> None:
    tallies = job.gather(map(tally_file, range(len(load_plan(job).parts))), hash_range)
    label_rows = np.array(Census.load(job).splits["train"].label_rows)
    counted = add_up(tallies, label_rows, job.settings.min_count)
    job.save_batches(f"{kind}-counts/{hash_range}.arrow", counted)


def _rank(job: Job, kind: str) -> pa.Table:
    """The commonest n-grams of all ranges, holding no more than twice the cap and one range."""
    held: list[pa.Table] = []
    for hash_range in range(load_plan(job).ranges):
        if sum(map(len, held)) > 2 * _room(job):
            held = [commonest(pa.concat_tables(held), _room(job))]
        held.append(pa.table(job.load_batch(f"{kind}-counts/{hash_range}.arrow")))
    return commonest(pa.concat_tables(held), _room(job))


def _ranked_tokens(job: Job) -> pa.Table:
    return pa.table(job.load_batch(_TOKENS_FILE))


@lru_cache(maxsize=1)
def _token_encoder(job: Job) -> Encoder:
    return Encoder(Vocabulary.from_ranked(_ranked_tokens(job)))
