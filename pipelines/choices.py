"""The settings that are judged from the first training rows, and the tokenizer's rules."""

from dataclasses import replace
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gramshard.readers.layout import Layout
from gramshard.readers.rejects import SEVERAL_LABELS, is_too_many
from gramshard.readers.rows import Rows, read_rows
from gramshard.readers.sample import SAMPLE_ROWS
from gramshard.schemas.errors import GramshardError
from gramshard.schemas.settings import BuildSettings, ReadSettings, require
from gramshard.schemas.tokenizer_rules import BasicRules, Rules
from gramshard.text.scripts import count_unspaced
from gramshard.text.word_pieces import fetch_rules

_TELLING_SHARE = 0.05  # of all characters; a name or a quotation here and there stays below it


def with_tokenizer_defaults(keywords: dict[str, Any]) -> dict[str, Any]:
    if not str(keywords.get("tokenizer")).startswith("hf:"):
        return keywords
    require(not keywords.get("lowercase"), "An hf: tokenizer settles the case. Omit --lowercase.")
    return {"clean": "none", "lowercase": False} | keywords


def judge_settings(
    settings: BuildSettings, reading: ReadSettings, first: Layout, judge_labels: bool
) -> BuildSettings:
    sample = list(islice(read_rows(first, SAMPLE_ROWS, batch_chars=2**18), 4))
    if judge_labels and (reading.label_separator or _has_several_labels(sample, reading)):
        settings = replace(settings, labels="several")
        first = first.model_copy(update={"labels": "several"})
        sample = list(islice(read_rows(first, SAMPLE_ROWS, batch_chars=2**18), 4))
    texts = pa.chunked_array((field for rows in sample for field in rows.texts), pa.string())
    characters = pc.sum(pc.utf8_length(texts), min_count=0).as_py()
    is_unspaced = count_unspaced(texts.combine_chunks()) > _TELLING_SHARE * characters
    if is_unspaced and settings.tokenizer == "basic-english":
        raise GramshardError(
            f"{first.path} is in a script without spaces, of which basic-english would make one "
            "token a sentence. Pass --tokenizer characters."
        )
    if settings.tokenizer == "auto":
        # Any such letter in any training row makes it `characters`, once all are read.
        return replace(settings, tokenizer="characters" if is_unspaced else "spacy:en")
    return settings


def rules_to_ship(settings: BuildSettings) -> Rules | None:
    """None for spaCy's, which a worker takes from its own spaCy."""
    if settings.pretrained:
        return fetch_rules(settings.pretrained)
    return BasicRules() if settings.tokenizer == "basic-english" else None


def _has_several_labels(sample: list[Rows], reading: ReadSettings) -> bool:
    """A few such rows among many are slips, and are rejected. More are how the file is meant."""
    rows = sum(map(len, sample))
    several = sum(r.reason == SEVERAL_LABELS for batch in sample for r in batch.rejects)
    in_one_cell = sum(
        "__label__" in label.lstrip()[1:] for x in sample for label in x.batch["label"].to_pylist()
    )
    found = several + in_one_cell
    return 2 * found > rows or is_too_many(found, rows, max(reading.max_rejected, 0.01))
