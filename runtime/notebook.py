"""Tables in HTML, which results show in a notebook. Every cell is shown as text."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape

from gramshard.runtime.messages import printable

_MOST_ROWS, _LONGEST_CELL = 50, 300
# Without these classes, Jupyter typesets whatever stands between two dollar signs as a formula.
_TABLE = '<table class="tex2jax_ignore mathjax_ignore">'


def html_table(title: str, header: Sequence[str], rows: Sequence[Iterable[object]]) -> str:
    """Return a table of the first rows. Its title says so if there are more."""
    if len(rows) > _MOST_ROWS:
        title += f" (the first {_MOST_ROWS} of {len(rows):,})"
    body = "".join(_row(row, "td") for row in rows[:_MOST_ROWS])
    return (
        f'{_TABLE}<caption style="caption-side: top; text-align: left">{_text(title)}</caption>'
        f"<thead>{_row(header, 'th')}</thead><tbody>{body}</tbody></table>"
    )


def html_figures(title: str, figures: Mapping[str, object]) -> str:
    """Return a table of one row, without the figures that are None."""
    known = {name: value for name, value in figures.items() if value is not None}
    return html_table(title, list(known), [known.values()])


def _row(cells: Iterable[object], tag: str) -> str:
    def cell(value: object) -> str:
        side = "right" if isinstance(value, int | float) else "left"
        return f'<{tag} style="text-align: {side}">{_text(value)}</{tag}>'

    return f"<tr>{''.join(map(cell, cells))}</tr>"


def _text(value: object) -> str:
    # A float that is a whole number may be an id, so it keeps all its digits.
    is_rounded = isinstance(value, float) and not value.is_integer() and abs(value) < 1_000
    text = "" if value is None else f"{value:.4g}" if is_rounded else str(value)
    return escape(printable(text[:_LONGEST_CELL])) + ("…" if len(text) > _LONGEST_CELL else "")
