"""`tokenizer.json`: a tokenizer's rules as data, so that no upgrade changes a token."""

from pydantic import ConfigDict

from gramshard.schemas.vocabulary import UNKNOWN
from gramshard.storage.files import Struct


class TokenizerRules(Struct):
    """The keys that all tokenizers share. Each tokenizer stores its own rules in extra keys."""

    model_config = ConfigDict(extra="allow")

    markers: tuple[int, int] = (0, 0)  # how many special tokens it puts before and after a text
    unknown: int | None = UNKNOWN
    mask: int | None = None
