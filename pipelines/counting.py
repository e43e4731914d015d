"""The vocabulary, from training rows alone. Tokens are counted first, then pairs of their ids.

A bigram is never commoner than its tokens, so pairing only the tokens that were kept loses none.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.pipelines.borrowing import VOCABULARY_FILE
from gramshard.pipelines.census import load_census
from gramshard.pipelines.job import Job, kept_for_stage
from gramshard.pipelines.planning import load_plan
from gramshard.pipelines.tallies import add_up, combine, commonest, tally
from gramshard.pipelines.tokenizing import TRAIN, load_tokens, tally_shuffle
from gramshard.schemas.errors import GramshardError
from gramshard.schemas.ordering import scramble
from gramshard.schemas.ragged import Ragged
from gramshard.schemas.tables import table_to_bytes
from gramshard.schemas.vocabulary import RESERVED, Vocabulary
from gramshard.text.encoding import Encoder, bigram_pairs

_TOKENS_FILE = "ranked-tokens.arrow"


def list_merges(kind: str, job: Job) -> list[float]:
    return [1] * tally_shuffle(job, kind).merges


def merge_tallies(kind: str, job: Job, task: int) -> None:
    tally_shuffle(job, kind).merge(task, combine)


def list_ranges(job: Job) -> list[float]:
    return [1] * load_plan(job).ranges


def count_range(kind: str, job: Job, hash_range: int) -> None:
    label_rows = np.array(load_census(job).splits["train"].label_rows)
    tallies = tally_shuffle(job, kind).gather(hash_range)
    job.save_batch(
        _counts_file(kind, hash_range), add_up(tallies, label_rows, job.settings.min_count)
    )


def rank_tokens(job: Job) -> None:
    tokens = _rank(job, "token")
    if not len(tokens):
        raise GramshardError(
            f"No token occurs {job.settings.min_count} times in the training rows, so nothing "
            "could be learned. Add rows, or lower --min-count."
        )
    job.save_batch(_TOKENS_FILE, *tokens.combine_chunks().to_batches())


def tally_bigrams(job: Job, part: int) -> None:
    tokens, rows = load_tokens(job, part)
    is_train = rows["split"].to_numpy() == TRAIN
    pairs = Ragged.empty(len(rows), np.int64)
    if is_train.any():
        pairs = bigram_pairs(_token_encoder(job).token_ids(tokens), tokens.new_sentence)
    distinct = pa.array(pairs.values).dictionary_encode()
    ids = pairs.with_values(distinct.indices.to_numpy())
    counted = tally(ids, distinct.dictionary, rows["label"].to_numpy(), is_train)
    shuffle = tally_shuffle(job, "bigram")
    shuffle.scatter(part, counted, scramble(counted["ngram"].to_numpy()) % shuffle.targets)


def write_vocabulary(job: Job) -> None:
    tokens, bigrams = _ranked_tokens(job), None
    if job.settings.ngrams > 1:
        bigrams = _rank(job, "bigram")
        # Tokens win ties, so the cut keeps both tokens of each bigram that it keeps.
        counts = np.concatenate([tokens["count"].to_numpy(), bigrams["count"].to_numpy()])
        kept = np.argsort(-counts, kind="stable")[: _room(job)]
        kept_tokens = int((kept < len(tokens)).sum())
        tokens, bigrams = tokens[:kept_tokens], bigrams[: len(kept) - kept_tokens]
    job.save_bytes(VOCABULARY_FILE, table_to_bytes(Vocabulary.from_ranked(tokens, bigrams).table))


def _counts_file(kind: str, hash_range: int) -> str:
    return f"{kind}-counts/{hash_range}.arrow"


def _room(job: Job) -> int:
    return job.settings.max_vocab - len(RESERVED)


def _rank(job: Job, kind: str) -> pa.Table:
    """The commonest n-grams of all ranges, holding little more than the cap and one range."""
    held: list[pa.Table] = []
    room, floor = _room(job), 0
    for hash_range in range(load_plan(job).ranges):
        if sum(map(len, held)) > 1.25 * room:
            held = [commonest(pa.concat_tables(held), room)]
            floor = held[0]["count"][-1]
        counts = pa.table(job.load_batch(_counts_file(kind, hash_range)))
        held.append(counts.filter(pc.greater_equal(counts["count"], floor)))
    return commonest(pa.concat_tables(held), room)


def _ranked_tokens(job: Job) -> pa.Table:
    return pa.table(job.load_batch(_TOKENS_FILE))


@kept_for_stage
def _token_encoder(job: Job) -> Encoder:
    return Encoder(Vocabulary.from_ranked(_ranked_tokens(job)))
