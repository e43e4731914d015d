"""`tokenizer.json`: a tokenizer's rules as data, so that no upgrade changes a token."""

from gramshard.schemas.settings import TextSettings
from gramshard.storage.files import Struct


class Pattern(Struct):
    """A regular expression for Python's `re`."""

    pattern: str
    flags: int


class TokenizerRules(Struct):
    """spaCy's."""

    language: str
    prefix: Pattern | None
    suffix: Pattern | None
    infix: Pattern | None
    token_match: Pattern | None
    url_match: Pattern | None
    special_cases: dict[str, list[str]]
    sentence_enders: list[str]
    max_chunk_chars: int
    lone_characters: str | None  # an RE2 class of characters that are each a chunk


class BasicRules(Struct):
    """`basic-english` has no rules but those in the code, which must not change."""

    name: str = "basic-english"


class PieceRules(Struct):
    """A Hugging Face tokenizer's."""

    definition: str  # the JSON that `tokenizers.Tokenizer.from_str` reads
    markers: tuple[int, int]  # how many it puts before a text, and after it
    unknown: int | None
    mask: int | None


Rules = TokenizerRules | BasicRules | PieceRules


def markers_of(rules: Rules) -> tuple[int, int]:
    """How many tokens the tokenizer itself puts before a text, and after it."""
    return rules.markers if isinstance(rules, PieceRules) else (0, 0)


def parse_rules(settings: TextSettings, data: bytes) -> Rules:
    if settings.tokenizer == "basic-english":
        return BasicRules()
    return (PieceRules if settings.pretrained else TokenizerRules).model_validate_json(data)
