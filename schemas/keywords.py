"""Settings as Python keywords: typed signatures, and messages that name keywords and not flags.

Messages are written once, with flags, and reworded as they leave a public function.
"""

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from functools import wraps
from typing import Any, TypeVar, cast

from gramshard.runtime.errors import GramshardError, UnknownKeywordError, flag_of
from gramshard.schemas.settings import SETTINGS

F = TypeVar("F", bound=Callable[..., Any])
IN_SHELL = ContextVar("in_shell", default=False)
_OTHERS = ("code", "mistakes", "recipe", "split", "target_precision", "threshold", "top_k")
_KEYWORDS = {flag_of(x): x for x in (*SETTINGS, *_OTHERS)}
_SWITCHES = {"-o": "`output`", "--overwrite": "`overwrite=True`"}
_SWITCHES |= {x.flag: f"`{x.name}=True`" for x in SETTINGS.values() if bool in x.types}
_SWITCHES |= {x.off: f"`{x.name}=False`" for x in SETTINGS.values() if x.off}
_TAKE_A_WORD = (
    "code|delimiter|encoding|label(_separator)?|model|rows|split|text|tokenizer|transform"
)
# Words that may follow such a flag in a sentence without being its value.
_PROSE = "a|and|cannot|does|for|is|must|name|needs|one|or|out|takes|that|with"
# Text in double quotes is the user's own, so it is skipped.
_FLAG = re.compile(
    r'"[^"]*"|(?<!\S)(?P<flag>-o|--[a-z-]+)(?![\w=])'
    r"(?P<value> '[^']*'| (?!--)\S+?(?=[.,;:]?(?:\s|$)))?"
)
_REPEATED = re.compile(r"`(\w+)='[^']*'`(?: `\1='[^']*'`)+")


def as_keywords(message: str) -> str:
    """Reword a message for Python, so that `--labels one` reads `labels='one'`."""
    return message if IN_SHELL.get() else _REPEATED.sub(_as_list, _FLAG.sub(_as_keyword, message))


@contextmanager
def naming_keywords() -> Iterator[None]:
    """Reword the errors that leave a public function. It is used as a decorator."""
    try:
        yield
    except GramshardError as error:
        message, *rest = str(error).partition("\nTraceback")  # which is the user's own code
        error.args = (as_keywords(message) + "".join(rest),)
        raise


def implemented_by(implementation: Callable[..., Any]) -> Callable[[F], F]:
    """Give a function of `**keywords` the signature and the docstring of the decorated one.

    The implementation receives only the arguments that the caller gave, since those override a
    recipe's settings and defaults do not. None also means "not given", unless it is the setting's
    own default.
    """

    def decorate(declaration: F) -> F:
        signature = inspect.signature(declaration)

        @wraps(declaration)
        @naming_keywords()
        def call(*arguments: Any, **keywords: Any) -> Any:
            for name in (name for name in keywords if name not in signature.parameters):
                close = get_close_matches(name, signature.parameters, n=1)
                advice = f"Did you mean `{close[0]}`?" if close else "`help` lists its keywords."
                raise UnknownKeywordError(f"{call.__name__}() has no keyword `{name}`. {advice}")
            given = signature.bind(*arguments, **keywords).arguments
            defaulted = {name for name, each in SETTINGS.items() if each.default is not None}
            given = {x: y for x, y in given.items() if y is not None or x not in defaulted}
            return implementation(**given)

        return cast(F, call)

    return decorate


def _as_keyword(match: re.Match[str]) -> str:
    flag, following = match["flag"], match["value"] or ""
    if flag in _SWITCHES:
        return _SWITCHES[flag] + following
    if (name := _KEYWORDS.get(flag)) is None:
        return match[0]
    word = following[1:]
    is_choice = name in SETTINGS and word in SETTINGS[name].choices
    if is_choice or (word and re.fullmatch(_TAKE_A_WORD, name) and not re.fullmatch(_PROSE, word)):
        return f"`{name}={word.strip(chr(39))!r}`"
    return f"`{name}`{following}"


def _as_list(match: re.Match[str]) -> str:
    values = re.findall("'[^']*'", match[0])
    return f"`{match[1]}=[{', '.join(values)}]`"
