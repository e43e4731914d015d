"""Decides whether a vocabulary gets character n-grams, and into how many ids they are hashed."""

from typing import Any

import pyarrow as pa

from gramshard.pipelines.job import BuildJob
from gramshard.pipelines.steps.plan_shards import load_shard_plan
from gramshard.pipelines.steps.plan_splits import load_plan
from gramshard.schemas.vocabulary import RESERVED

_LENGTHS = (2, 5)
# An unseen n-gram that shares an id with a seen one is noise, so a narrow table gets more ids.
_IDS_PER_WORD, _SPARE_IDS_PER_WORD, _SMALL_TABLE_FLOATS = 8, 32, 2**22
_FEWEST_IDS, _MOST_IDS = 8_000, 2_000_000
# Character n-grams make training about five times as slow. These say where they are worth that.
_TINY_CORPUS_TOKENS, _SMALL_CORPUS_TOKENS = 300_000, 3_000_000
_SHORT_ROW_TOKENS, _LONG_ROW_TOKENS = 32, 128
_RARE_SHARE = 0.03


def subword_metadata(job: BuildJob, tokens: pa.Table, ngrams: int) -> dict[str, Any]:
    """Return the vocabulary's metadata on character n-grams, which is empty if it has none.

    `tokens` are those that the vocabulary keeps, and `ngrams` counts them with the longer ones.
    """
    settings, train = job.settings, load_shard_plan(job).splits["train"]
    unknown = train.tokens - int(tokens["count"].to_numpy().sum())
    ids = _ids(len(tokens) + unknown, len(train.label_rows))
    # Under that tokenizer a token is one character, so longer n-grams must span tokens.
    spans = [True] if load_plan(job).tokenizer == "characters" else []
    if settings.char_ngrams is not None:
        is_off = settings.char_ngrams == "off"
        return (
            {}
            if is_off
            else {"subwords": [*settings.char_ngrams, ids, *spans], "alphabet": train.alphabet}
        )
    ids = min(ids, settings.max_vocab - len(RESERVED) - ngrams)
    if settings.pretrained or settings.ngrams == 1 or ids < _FEWEST_IDS or not train.tokens:
        return {}
    reason = _reason(train.first_rows[-1], train.tokens, unknown, bool(spans))
    metadata = {"subwords": [*_LENGTHS, ids, *spans], "alphabet": train.alphabet}
    return metadata | {"subwords_reason": reason} if reason else {}


def _ids(words: int, labels: int) -> int:
    spare = min(_SPARE_IDS_PER_WORD * words, _SMALL_TABLE_FLOATS // max(labels, 16))
    return min(max(_IDS_PER_WORD * words, spare, _FEWEST_IDS), _MOST_IDS)


def _reason(rows: int, tokens: int, unknown: int, is_unspaced: bool) -> str | None:
    is_small, is_long = tokens <= _SMALL_CORPUS_TOKENS, tokens > _LONG_ROW_TOKENS * rows
    if tokens <= _SHORT_ROW_TOKENS * rows:
        return "the texts are short"
    if unknown >= _RARE_SHARE * tokens and (is_small or not is_long):
        return "many words are rare"
    if is_small and is_unspaced:
        return "a script has no spaces"
    is_tiny = tokens <= _TINY_CORPUS_TOKENS
    return "the corpus is small" if is_tiny or (is_small and not is_long) else None
