"""`tokenizer.json`: spaCy's rules as data, so that an upgrade of spaCy changes no token."""

from gramshard.schemas.files import Record


class Pattern(Record):
    """A regular expression for Python's `re`."""

    pattern: str
    flags: int


class TokenizerRules(Record):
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
