import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gramshard.text import cleaning
from gramshard.text.cleaning import clean
from gramshard.text.html_tags import blank_tags


def cleaned(mode, *fields):
    return " ".join(clean([pa.array([field]) for field in fields], mode)[0].as_py().split())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("end.<br /><br />Next", "end. Next"),
        ('see<A HREF="http://x.org/?a=1">this</A>now', "see this now"),
        ("<p class='x'>one</p><P>two</P>", "one two"),
        ("fish &amp; chips &#39;n&#x27; caf&eacute;", "fish & chips 'n' café"),
        ("\x1b[1;31mred\x1b[0m", "red"),
        ("xe\u0301 " * 400, " ".join(["xé"] * 400)),
        ("&amp;amp;", "&amp;"),
        ("cafe\u0301 cafe&#769;", "café café"),
        ("nul\0bell\x07gap\u200bend&#1;x", "nul bell gap end x"),
    ],
)
def test_standard_cleaning(text, expected):
    assert cleaned("standard", text) == expected


@pytest.mark.parametrize(
    "text",
    [
        r"C:\Users\new",
        "List<String> and Set<Label> and #include <map>",
        "a < b and c > d",
        "a<b and c>d",
        "AT&T, R&D; x.org/?a=1&copy=2 &notes;",
        "Haiti #39;s",
        "I <3 it -> yes",
        "👩\u200d💻",
    ],
)
def test_standard_cleaning_leaves_alone(text):
    assert cleaned("standard", text) == text


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ([" Oil rises ", " Again today "], "Oil rises. Again today"),
        (["Why?", "Because", "More"], "Why? Because More"),
        (["", "No title"], "No title"),
        (["A lone field"], "A lone field"),
        ([r"A second\team"], "A second team"),
        (["Haiti #39;s AT amp;T said  quot;no quot;"], 'Haiti\'s AT&T said "no"'),
        (["News", "quot;Yes"], 'News. "Yes'),
        (["x&lt;ticker id=3&gt;GOOG&lt;/ticker&gt;y"], "x GOOG y"),
        (["a < b and c > d"], "a < b and c > d"),
    ],
)
def test_news_cleaning(fields, expected):
    assert cleaned("news", *fields) == expected


def test_no_cleaning_only_joins_the_fields():
    assert cleaned("none", "a<br>&amp;", "e\u0301") == "a<br>&amp; e\u0301"


PIECES = st.sampled_from(
    [
        "<b>",
        "&lt;",
        "b>",
        "&#1;",
        "&#769;",
        "&#8203;",
        "e",
        " ",
        *"\u0301\u200b\ufeff\x1b\x85\x7f<&",
    ]
)


@given(st.lists(st.lists(PIECES | st.text(max_size=1), max_size=5).map("".join), max_size=6))
def test_skipping_the_rows_that_a_step_cannot_change_changes_nothing(texts):
    fields = [pa.array(texts, pa.string())]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cleaning, "_flags_of", lambda rows: (np.full(len(rows), 255), 255))
        expected = clean(fields, "standard")
    assert clean(fields, "standard") == expected


TAG_PIECES = st.sampled_from(["<b", "</x", "<a href=", "/>", *">< =é\t\n\v\xa0", "&amp;", "\x9f"])


@pytest.mark.parametrize("mode", ["standard", "news"])
@given(st.lists(st.lists(TAG_PIECES, max_size=6).map("".join), max_size=6))
def test_a_row_is_cleaned_alike_in_a_small_batch_and_a_large_one(mode, texts):
    large = clean([pa.array([*texts, "x" * 2 * cleaning.SMALL_BATCH_BYTES])], mode)
    assert clean([pa.array(texts, pa.string())], mode) == large[:-1]


@pytest.mark.parametrize("pattern", [cleaning._KNOWN_TAG, cleaning._ANY_TAG])
@given(
    st.lists(
        st.lists(st.sampled_from(["<b", "<br />", "<x>", " a=", *"<>/ \né"]), max_size=8).map(
            "".join
        ),
        min_size=2,
    )
)
def test_tags_are_those_that_the_pattern_finds_in_the_whole_text(pattern, texts):
    rows = pa.array(texts)[1:]
    assert blank_tags(rows, pattern) == pc.replace_substring_regex(rows, pattern, " ")
