"""Self-contained HTML reports on a dataset and on an evaluation. They need no network."""

import base64
import hashlib
import json
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from gramshard.inference.evaluation.metrics import AnyEvaluation, MaskEvaluation
from gramshard.inference.evaluation.mistakes import AnyMistake, Residual, shown_mistakes
from gramshard.inference.evaluation.regression import RegressionEvaluation
from gramshard.inspection import charts
from gramshard.inspection.findings import find_problems, unknown_share
from gramshard.inspection.padding import load_with_real_padding
from gramshard.inspection.rows import extra_texts, label_text, sample_rows
from gramshard.inspection.tables import (
    ReportTable,
    dataset_tables,
    describe_dataset,
    describe_model,
    scores_table,
)
from gramshard.runtime.errors import GramshardError
from gramshard.runtime.messages import printable
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.model_manifest import ModelManifest
from gramshard.schemas.statistics import Statistics
from gramshard.storage.files import read_stored
from gramshard.storage.output_guard import guarded_file, version_of
from gramshard.storage.paths import AnyPath

_SIGNATURE = b'<meta name="generator" content="gramshard">'
_SAMPLE_ROWS, _SAMPLE_TOKENS = 200, 150  # rows per split, and tokens per row
_SAMPLE_VALUE_CHARS = 200
_CHARTED_LABELS, _CURVE_POINTS, _TABLE_ROWS = 15, 200, 500
_DOTS = 1_000
Chart = tuple[str, Markup]


def check_page_path(path: AnyPath) -> None:
    """Raise unless the path is free, an empty file, or a page that gramshard wrote."""
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as source:
            if _SIGNATURE in (start := source.read(256)) or not start:
                return
    raise GramshardError(f"{path} exists, and is not a gramshard report. Give --html a new name.")


def write_dataset_page(dataset: Dataset, path: AnyPath) -> None:
    manifest, statistics = load_with_real_padding(dataset.root)
    header = ["split", "row", "label" if manifest.labels else "target", "tokens", "source"]
    sample = list(map(_sample_cells, sample_rows(dataset, _SAMPLE_ROWS)))
    _write(
        path,
        title=f"Dataset {dataset.root}",
        headline=", ".join(f"{x.rows:,} {name} rows" for name, x in manifest.splits.items()),
        description=describe_dataset(manifest),
        findings=find_problems(manifest, statistics),
        charts=list(_dataset_charts(manifest, statistics)),
        tables=dataset_tables(manifest, statistics),
        searchable=ReportTable("A sample of rows", header, sample),
    )


def write_evaluation_page(
    root: AnyPath, summary: list[str], result: AnyEvaluation, path: AnyPath
) -> None:
    """Write a model's report, under the lines of `summary`."""
    model, scores = ModelManifest.load(root), result.to_json()
    by_class = scores_table(scores.get("classes", {}))
    _write(
        path,
        title=f"Model {root}",
        headline=summary[0],
        description=[*summary[1:], *describe_model(model)],
        findings=None,
        charts=[*_learning_curves(root, model), *_confusion_chart(scores), *_score_charts(result)],
        tables=[by_class] if by_class.rows else [],
        searchable=_mistakes_table(result),
    )


def _mistakes_table(result: AnyEvaluation) -> ReportTable:
    rows = [
        [*_verdict_cells(x), x.text, _source(x.place, vars(x))]
        for x in shown_mistakes(getattr(result, "mistakes", ()))
    ]
    if isinstance(result, RegressionEvaluation):
        return ReportTable("Largest errors", [*Residual.CELL_TYPES, "text", "source"], rows)
    header = ["label", "predicted", "confidence", "text", "source"]
    return ReportTable("Most confident mistakes (often label errors)", header, rows)


def _verdict_cells(mistake: AnyMistake) -> list[str]:
    if isinstance(mistake, Residual):
        return [f"{value:.6g}" for value in mistake.cells()]
    return [mistake.label, mistake.answer, f"{mistake.probability:.2%}"]


def _dataset_charts(manifest: Manifest, statistics: Statistics | None) -> Iterator[Chart]:
    splits, counts = manifest.splits, manifest.splits["train"].label_counts
    if statistics and (targets := statistics.targets):
        starts = [f"from {start:.4g}" for start, _ in targets["train"].histogram]
        shares = {x: [n / splits[x].rows for _, n in targets[x].histogram] for x in splits}
        yield "Rows by target", charts.bars(starts, shares, shares=True)
    elif manifest.settings.labels != "none":
        labels = sorted(manifest.labels, key=lambda label: -counts[label])[:_CHARTED_LABELS]
        shares = {
            name: [x.label_counts[label] / x.rows for label in labels] for name, x in splits.items()
        }
        caption = f"Class balance{_largest_note(len(manifest.labels))}"
        yield caption, charts.bars(labels, shares, shares=True)
    if statistics:
        bounds, rows = zip(*statistics.lengths["train"].histogram, strict=True)
        names = [f"up to {bound:,}" for bound in bounds]
        yield "Rows by length in tokens", charts.bars(names, {"train": rows}, shares=False)
    wasted = {
        "unknown tokens": list(map(unknown_share, splits.values())),
        "padding": [split.padding_fraction for split in splits.values()],
    }
    yield "Unknown tokens and padding", charts.bars(list(splits), wasted, shares=True)


def _learning_curves(root: AnyPath, model: ModelManifest) -> Iterator[Chart]:
    if not model.metrics:  # an exported model has none
        return
    entries = list(map(json.loads, read_stored(root, model.metrics[0]).splitlines()))

    def points(name: str) -> list[tuple[float, float]]:
        found = [(entry["step"], entry[name]) for entry in entries if name in entry]
        return found[:: max(1, len(found) // _CURVE_POINTS)]

    losses = {"training": points("loss"), "validation": points("valid_loss")}
    yield "Loss", charts.curves({name: x for name, x in losses.items() if x}, shares=False)
    if accuracy := points("valid_accuracy"):
        yield "Accuracy", charts.curves({"validation": accuracy}, shares=True)


def _confusion_chart(scores: dict[str, Any]) -> Iterator[Chart]:
    if matrix := scores.get("confusion"):
        by_size = sorted(range(len(matrix)), key=lambda at: -sum(matrix[at]))
        largest = sorted(by_size[:_CHARTED_LABELS])
        counts = [[matrix[row][column] for column in largest] for row in largest]
        names = [scores["labels"][at] for at in largest]
        yield f"Confusion matrix{_largest_note(len(matrix))}", charts.confusion(names, counts)


def _score_charts(result: AnyEvaluation) -> Iterator[Chart]:
    if isinstance(result, RegressionEvaluation):
        note = f": {_DOTS:,} random rows of {result.rows:,}" if result.rows > _DOTS else ""
        yield f"Predicted against true{note}", charts.predicted_against_true(result.sample(_DOTS))
    elif not isinstance(result, MaskEvaluation):
        if curves := result.curves:
            caption = f"Precision and recall{_largest_note(len(result.classes), len(curves))}"
            yield caption, charts.precision_recall(curves)
        if bins := result.reliability:
            yield "Reliability of the likeliest label", charts.reliability(bins)


def _largest_note(labels: int, shown: int = _CHARTED_LABELS) -> str:
    return f": the {shown} largest of {labels:,}" if labels > shown else ""


def _sample_cells(row: dict[str, Any]) -> list[str]:
    tokens, source = row["tokens"], _source(f"{row['file']}, row {row['record']}", row)
    text = " ".join(tokens[:_SAMPLE_TOKENS]) + (" …" if len(tokens) > _SAMPLE_TOKENS else "")
    return [row["split"], f"{row['row']:,}", label_text(row), text, source]


def _source(place: str, row: dict[str, Any]) -> str:
    return ", ".join([place, *(text[:_SAMPLE_VALUE_CHARS] for text in extra_texts(row))])


def _write(path: AnyPath, **content: Any) -> None:
    templates = files("gramshard.inspection") / "templates"
    page, style, script = (
        (templates / name).read_text(encoding="utf-8")
        for name in ("page.html", "page.css", "search.js")
    )
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    html = environment.from_string(page).render(
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        max_rows=_TABLE_ROWS,
        **content,
    )
    with guarded_file(path, version_of(path)) as sink:
        sink.write(html.encode())
