"""Converting spaCy's tokenizer to stored rules and back. spaCy is imported only when needed."""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from gramshard.runtime.errors import UsageError
from gramshard.storage.files import Struct

# spaCy's time is quadratic in a chunk's length, so longer chunks are split into pieces.
MAX_CHUNK_CHARS = 500
_SUFFIX_CHARS = 24  # longer than any suffix, except a run such as `.....`
_CHARS_PER_TOKENIZER = 4_000_000  # it is then rebuilt, since its string store only grows

SpacyCall = Callable[[str], str]


class Pattern(Struct):
    """A regular expression for Python's `re`."""

    pattern: str
    flags: int


class SpacyRules(Struct):
    """What `tokenizer.json` holds for a spaCy tokenizer."""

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


@cache
def installed_rules(tokenizer_name: str) -> SpacyRules:
    """Return the rules that the installed spaCy has for a name such as `spacy:en`."""
    from spacy import symbols, util
    from spacy.pipeline import Sentencizer

    from gramshard.text.scripts import LONE_CHARACTERS  # imports Arrow, unlike `Spacy`

    by_character = tokenizer_name == "characters"
    language = "en" if by_character else tokenizer_name.removeprefix("spacy:")
    refusal = UsageError(
        f'--tokenizer {tokenizer_name}: spaCy has no rule-based tokenizer for "{language}". '
        "Pass spacy:xx if it puts spaces between words, and characters if it does not."
    )
    try:  # `spacy.blank` would also import every installed plug-in, and torch with some
        kind = util.get_lang_class(language)
    except ImportError as error:
        raise refusal from error
    if kind.default_config["nlp"]["tokenizer"]["@tokenizers"] != "spacy.Tokenizer.v1":
        raise refusal
    own = kind.Defaults
    return SpacyRules(
        language=language,
        prefix=_pattern_of(own.prefixes and util.compile_prefix_regex(own.prefixes).search),
        suffix=_pattern_of(own.suffixes and util.compile_suffix_regex(own.suffixes).search),
        infix=_pattern_of(own.infixes and util.compile_infix_regex(own.infixes).finditer),
        token_match=_pattern_of(own.token_match),
        url_match=_pattern_of(own.url_match),
        special_cases={
            chunk: [piece.get(symbols.ORTH) or piece["ORTH"] for piece in pieces]
            for chunk, pieces in sorted(own.tokenizer_exceptions.items())
        },
        sentence_enders=sorted(Sentencizer.default_punct_chars),
        max_chunk_chars=MAX_CHUNK_CHARS,
        lone_characters=LONE_CHARACTERS if by_character else None,
    )


class Spacy:
    """A callable that returns a text's tokens, joined by spaces. It loads spaCy on first use."""

    def __init__(self, rules: SpacyRules) -> None:
        self._rules, self._characters = rules, 0
        self._tokenizer: Callable[[str], Any] | None = None

    def __call__(self, text: str) -> str:
        if not self._tokenizer or self._characters > _CHARS_PER_TOKENIZER:
            self._tokenizer, self._characters = _tokenizer_of(self._rules), 0
        self._characters += len(text)
        return " ".join([token.text for token in self._tokenizer(text)])


def _tokenizer_of(rules: SpacyRules) -> Callable[[str], Any]:
    from spacy.tokenizer import Tokenizer
    from spacy.vocab import Vocab

    special_cases = rules.special_cases.items()
    suffix_search = _method_of(rules.suffix, "search")
    return Tokenizer(  # type: ignore[no-any-return]
        Vocab(),  # a language's own Vocab would compute shapes and flags for every new word
        rules={chunk: [{"ORTH": piece} for piece in pieces] for chunk, pieces in special_cases},
        prefix_search=_method_of(rules.prefix, "search"),
        suffix_search=suffix_search and partial(_search_near_end, suffix_search),
        infix_finditer=_method_of(rules.infix, "finditer"),
        token_match=_method_of(rules.token_match, "match"),
        url_match=_method_of(rules.url_match, "match"),
    )


def _search_near_end(search: Any, chunk: str) -> Any:
    """Search the chunk's end first, since spaCy would scan all of it again for each suffix."""
    start = len(chunk) - _SUFFIX_CHARS
    match = search(chunk, start)
    return search(chunk) if match and match.start() == start else match


def _pattern_of(method: Any) -> Pattern | None:
    if not method:
        return None
    return Pattern(pattern=method.__self__.pattern, flags=method.__self__.flags)


def _method_of(pattern: Pattern | None, name: str) -> Any:
    return pattern and getattr(re.compile(pattern.pattern, pattern.flags), name)
