"""The cleaning modes of `--clean`. Removed text leaves a space, so words never run together."""

import html
import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import partial
from html.entities import html5

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.runtime.jit import Bytes, Ints, OutBytes, compiled
from gramshard.runtime.ragged import Array
from gramshard.text.html_tags import blank_tags
from gramshard.text.kernels.spans import Spans

# Tags that are just as common in source code (`<map>`, `<object>`, `<time>`) are left out.
_TAG_NAMES = (
    "a|abbr|article|aside|b|big|blockquote|body|br|button|caption|center|cite|code|dd|del|div|dl|"
    "dt|em|figcaption|figure|font|footer|form|h1|h2|h3|h4|h5|h6|head|header|hr|html|i|iframe|img|"
    "input|ins|kbd|li|link|main|mark|meta|nav|nobr|noscript|ol|p|pre|q|s|script|section|small|"
    "span|strike|strong|style|sub|sup|table|tbody|td|tfoot|th|thead|title|tr|tt|u|ul|wbr"
)
# A tag's first attribute must have a value. That distinguishes a tag from `a<b and c>d`.
# Arrow and Python must read it alike, and their `\s` differs.
_TAG_END = r"(?:\s+[\w:-]+\s*=[^<>]*|\s*/?)>".replace(r"\s", r"[\t\n\f\r ]")
_KNOWN_TAG = f"</?(?:{_TAG_NAMES}|{_TAG_NAMES.upper()}|Br){_TAG_END}"
_ANY_TAG = rf"</?[A-Za-z][\w.:-]*{_TAG_END}"
# Colour codes, control characters that are not whitespace, the zero-width space and a stray BOM.
_CONTROL = r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f-\x9f\x{200b}\x{feff}]"
_ENTITY = r"&(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,31});"
_NO_LETTER = r"""[^\pL\pM\pN.'"():-]"""
_PIECE = re.compile(r"(?s).{1,500}\S{0,500}")
# AG News has a space where an entity's `&` was: `Haiti #39;s`.
_BROKEN_ENTITY = r"(?:^| )(#[0-9]{2,4}|quot|amp|apos|lt|gt|nbsp|hellip|[mn]dash|[lr][sd]quo);"

SMALL_BATCH_BYTES = 2**15  # up to here, the fixed costs of Arrow's and NumPy's calls dominate
# One pass over the bytes flags the rows that each step could change, so most steps are skipped.
_AMPERSAND, _BRACKET, _UNPRINTABLE, _PAST_LATIN = 1, 2, 4, 8


def clean(fields: Sequence[pa.StringArray], mode: str) -> pa.StringArray:
    """Join each row's text fields with spaces, and clean the result."""
    if mode == "news":
        fields = _repair_news_fields(fields)
    texts = fields[0] if len(fields) == 1 else pc.binary_join_element_wise(*fields, " ")
    if mode == "none":
        return texts
    flags, in_any = _flags_of(texts)
    if in_any & _AMPERSAND:
        texts = rewrite_rows(
            texts, flags & _AMPERSAND > 0, partial(re.sub, _ENTITY, _decode_entity)
        )
        flags, in_any = _flags_of(texts)
    if in_any & _BRACKET:
        texts = _without_tags(texts, _ANY_TAG if mode == "news" else _KNOWN_TAG)
    if in_any & _UNPRINTABLE:
        texts = _replace_in_rows(texts, flags & _UNPRINTABLE > 0, _CONTROL, " ")
    if in_any & _PAST_LATIN:
        texts = rewrite_rows(texts, flags & _PAST_LATIN > 0, _compose_accents)
    return pc.replace_substring_regex(texts, _NO_LETTER, " ") if mode == "letters" else texts


def _repair_news_fields(fields: Sequence[pa.StringArray]) -> list[pa.StringArray]:
    repaired = [pc.utf8_trim_whitespace(field) for field in fields]
    if len(repaired) > 1:  # the first field is a title
        repaired[0] = pc.replace_substring_regex(repaired[0], r"([^.?!])$", r"\1.")
    return [
        pc.replace_substring(pc.replace_substring_regex(field, _BROKEN_ENTITY, r"&\1;"), "\\", " ")
        for field in repaired
    ]


def _without_tags(texts: pa.StringArray, pattern: str) -> pa.StringArray:
    if texts.get_total_buffer_size() > SMALL_BATCH_BYTES:
        return blank_tags(texts, pattern)
    blank = partial(re.compile(pattern, re.ASCII).sub, " ")
    return pa.array([text and blank(text) for text in texts.to_pylist()], pa.string())


def _flags_of(texts: pa.StringArray) -> tuple[Array, int]:
    """Return the bit flags of the cleaning steps that could change each row, and their union."""
    flags = np.empty(len(texts), np.uint8)
    return flags, _find_flags(*Spans.of(texts), flags)


@compiled
def _may_have_entity(row: Bytes) -> bool:
    """Return whether a `;` follows an `&`, with no space between them."""
    is_open = False
    for byte in row:
        if is_open and byte == 0x3B:
            return True
        is_open = byte == 0x26 or (is_open and byte != 0x20)
    return False


@compiled
def _has_wide_control(row: Bytes) -> bool:
    """Return whether the row has one of the characters of `_CONTROL` that take several bytes."""
    last = 0
    for byte in row:
        last = (last << 8 | byte) & 0xFFFFFF
        if 0xC280 <= last & 0xFFFF <= 0xC29F or last == 0xE2808B or last == 0xEFBBBF:
            return True
    return False


@compiled
def _find_flags(data: Bytes, starts: Ints, ends: Ints, flags: OutBytes) -> int:
    """Set each row's flags. Comparisons take 32 bytes at once, which a lookup table cannot."""
    in_any = 0
    for row in range(len(flags)):
        has_ampersand = has_bracket = has_control = has_lead = is_past_latin = False
        for at in range(np.uint64(starts[row]), np.uint64(ends[row])):
            byte = data[at]
            has_ampersand |= byte == 0x26
            has_bracket |= byte == 0x3C
            has_control |= (byte < 0x09) | (np.uint8(byte - 0x0E) < 0x12) | (byte == 0x7F)
            has_lead |= (byte == 0xC2) | (byte == 0xE2) | (byte == 0xEF)  # UTF-8 lead bytes
            is_past_latin |= byte >= 0xCC  # below U+0300, every character is composed
        own = data[starts[row] : ends[row]]
        flags[row] = (
            _AMPERSAND * (has_ampersand and _may_have_entity(own))
            + _BRACKET * has_bracket
            + _UNPRINTABLE * (has_control or (has_lead and _has_wide_control(own)))
            + _PAST_LATIN * is_past_latin
        )
        in_any |= flags[row]
    return in_any


def _replace_in_rows(
    texts: pa.StringArray, chosen: Array, pattern: str, new: str
) -> pa.StringArray:
    """Replace a pattern that is known to occur only in the rows where `chosen` is true."""
    if not (share := np.count_nonzero(chosen) / max(len(texts), 1)):
        return texts
    if share > 0.5:
        return pc.replace_substring_regex(texts, pattern, new)
    return _with_rows(texts, chosen, pc.replace_substring_regex(texts.filter(chosen), pattern, new))


def rewrite_rows(
    texts: pa.StringArray, chosen: Array, rewrite: Callable[[str], str]
) -> pa.StringArray:
    """Apply a Python function to the rows where `chosen` is true."""
    rows = texts.filter(chosen).to_pylist()
    if (rewritten := list(map(rewrite, rows))) == rows:
        return texts
    return _with_rows(texts, chosen, pa.array(rewritten, pa.string()))


def _with_rows(texts: pa.StringArray, chosen: Array, rows: pa.StringArray) -> pa.StringArray:
    """Replace the chosen rows. This is several times as fast as Arrow's `replace_with_mask`."""
    places = np.arange(len(texts))
    places[chosen] = len(texts) + np.arange(len(rows))
    return pa.concat_arrays([texts, rows]).take(places)


def _decode_entity(match: re.Match[str]) -> str:
    entity = match[0]
    if entity[1] == "#":
        return html.unescape(entity) or " "
    return html5.get(entity[1:], entity)  # html.unescape would find `&not` in `&notes;`


def _compose_accents(text: str) -> str:
    """Normalize to NFC in pieces, since Python takes quadratic time on combining marks."""
    return "".join([unicodedata.normalize("NFC", piece) for piece in _PIECE.findall(text)])
