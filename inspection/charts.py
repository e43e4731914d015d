"""Charts as SVG, sized so that their text is legible on a phone."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, StrMethodFormatter

from gramshard.runtime.messages import printable

_COLOURS = ["#2f6fb3", "#e08a1e", "#3f9a5c", "#c2443b", "#8561b5", "#6b6b6b"]
_LONGEST_NAME = 18
_PERCENT = FuncFormatter(lambda share, _: f"{100 * share:.3g}%")
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # the browser renders the text, in any writing system
    "svg.hashsalt": "gramshard",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={_COLOURS})",
    "legend.frameon": False,
}


def bars(names: Sequence[str], series: Mapping[str, Sequence[float]], shares: bool) -> Markup:
    """Return a horizontal bar chart with a group for each name. `shares` shows percentages."""
    with _chart(height=0.9 + len(names) * (0.1 + 0.1 * len(series))) as (axes, svg):
        thickness = 0.8 / len(series)
        for at, (title, values) in enumerate(series.items()):
            axes.barh(np.arange(len(names)) + at * thickness, values, thickness, label=title)
        axes.set_yticks(np.arange(len(names)) + 0.4 - thickness / 2, list(map(_short, names)))
        axes.invert_yaxis()
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=not shares))
        axes.xaxis.set_major_formatter(_PERCENT if shares else StrMethodFormatter("{x:,.0f}"))
        axes.figure.legend(loc="outside upper right", ncols=len(series))
    return svg[0]


def curves(series: Mapping[str, Sequence[tuple[float, float]]], shares: bool) -> Markup:
    """Return a line chart of values by training step. `shares` shows percentages."""
    with _chart(height=2.6) as (axes, svg):
        for title, points in series.items():
            colour = _COLOURS[0 if title == "training" else 1]
            steps, values = zip(*points, strict=True)
            axes.plot(steps, values, marker="o", markersize=3, label=title, color=colour)
        axes.set_xlabel("step")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        if shares:
            low, high = axes.get_ylim()
            axes.set_ylim(max(low - 0.02, 0), min(high + 0.02, 1.002))  # so noise looks small
            axes.yaxis.set_major_formatter(_PERCENT)
        axes.figure.legend(loc="outside upper right", ncols=len(series))
    return svg[0]


def confusion(names: Sequence[str], counts: Sequence[Sequence[int]]) -> Markup:
    """Return a confusion matrix. Each cell is shaded by its share of the true label's rows."""
    with _chart(height=min(2 + 0.3 * len(names), 4.4)) as (axes, svg):
        shares = np.array(counts) / np.maximum(np.sum(counts, axis=1, keepdims=True), 1)
        axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1.15)
        font_size = min(9, 80 / len(names))
        for (row, column), share in np.ndenumerate(shares):
            if count := counts[row][column]:
                style = {"color": "white" if share > 0.6 else "black", "size": font_size}
                axes.text(column + 0.5, row + 0.5, f"{count:,}", ha="center", va="center", **style)
        ticks, shown = np.arange(len(names)) + 0.5, list(map(_short, names))
        axes.set_xticks(ticks, shown, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(ticks, shown)
        axes.set(xlabel="predicted", ylabel="true")
        axes.invert_yaxis()
    return svg[0]


def precision_recall(series: Mapping[str, Sequence[tuple[float, float]]]) -> Markup:
    """Return each label's precision against its recall."""
    with _chart(height=3.4) as (axes, svg):
        # Each precision holds back to the previous recall, as in average precision.
        lines = [
            axes.step(*zip((0, points[0][1]), *points, strict=True), where="pre")[0]
            for points in series.values()
        ]
        _shares_on_both_axes(axes, "recall", "precision")
        axes.figure.legend(lines, list(map(_short, series)), loc="outside upper right", ncols=2)
    return svg[0]


def reliability(bins: Sequence[tuple[float, float, int]]) -> Markup:
    """Return accuracy against confidence, with dots sized by their rows. The diagonal is ideal."""
    with _chart(height=3.0) as (axes, svg):
        confidence, accuracy, rows = np.array(bins).T
        axes.plot([0, 1], [0, 1], color=_COLOURS[-1], linestyle=":")
        axes.plot(confidence, accuracy, color=_COLOURS[0])
        axes.scatter(confidence, accuracy, 10 + 150 * rows / rows.sum(), _COLOURS[0], clip_on=False)
        _shares_on_both_axes(axes, "confidence", "accuracy")
    return svg[0]


def predicted_against_true(points: Sequence[tuple[float, float]]) -> Markup:
    """Return a dot for each row's target and score. The diagonal is ideal."""
    with _chart(height=3.4) as (axes, svg):
        targets, scores = np.array(points).T
        ends = [targets.min(), targets.max()]
        axes.plot(ends, ends, color=_COLOURS[-1], linestyle=":")
        axes.scatter(targets, scores, 12, _COLOURS[0], alpha=0.35, linewidths=0)
        axes.set(xlabel="true", ylabel="predicted")
    return svg[0]


def _shares_on_both_axes(axes: Any, horizontal: str, vertical: str) -> None:
    axes.set(xlabel=horizontal, ylabel=vertical, xlim=(0, 1.02), ylim=(0, 1.02))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(_PERCENT.func))


@contextmanager
def _chart(height: float) -> Iterator[tuple[Any, list[Markup]]]:
    """Yield the axes, and a list that holds the SVG on exit. matplotlib escapes the SVG's text."""
    svg: list[Markup] = []
    # matplotlib warns of glyphs that its fonts lack, but it uses them only to measure text.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        figure = Figure((4.4, height), layout="constrained")
        yield figure.add_subplot(), svg
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text := io.StringIO(), format="svg", metadata=no_metadata, transparent=True)
    svg.append(Markup(text.getvalue()[text.getvalue().index("<svg") :]))


def _short(name: str) -> str:
    name = printable(name)
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"
