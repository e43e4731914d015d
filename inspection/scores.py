"""Describing a scored corpus, so that a user can check it and choose a threshold."""

from collections import Counter
from collections.abc import Iterator
from itertools import accumulate

from rich.filesize import decimal

from gramshard.inspection.tables import ReportTable, text_bar
from gramshard.runtime.errors import GramshardError
from gramshard.runtime.messages import counted
from gramshard.schemas.score_manifest import METADATA_FOLDER, Band, ScoreManifest
from gramshard.storage.paths import AnyPath

_EXAMPLE_CHARS = 100


def is_scored_corpus(root: AnyPath) -> bool:
    return (root / METADATA_FOLDER).is_dir()


def load_scores(root: AnyPath) -> ScoreManifest:
    if not ScoreManifest.exists_in(root / METADATA_FOLDER):
        raise GramshardError(
            f"The job that writes {root} is unfinished. Run it again to resume it."
        )
    return ScoreManifest.load(root / METADATA_FOLDER)


def describe_outcome(scores: ScoreManifest) -> Iterator[str]:
    """Yield a few lines on what was read, and on what became of every row."""
    columns = Counter(" and ".join(x.text_columns) for x in scores.outputs if x.text_columns)
    for names, files in columns.items():
        yield f'text from "{names}" in {counted(files, "file")}'
    share = scores.rows / max(scores.rows_read, 1)
    yield (
        f"{counted(scores.rows_read, 'row')} read: {scores.rows:,} written ({share:.1%}), "
        f"{scores.filtered:,} filtered, {scores.rejected:,} rejected"
    )
    if scores.transform:
        yield f"{scores.transform} dropped {scores.dropped_by_transform:,} of the filtered rows"
    if scores.threshold is not None:
        top = "" if scores.settings.top is None else f"the top {100 * scores.settings.top:g}%: "
        yield f"kept {top}rows where {_ranked_by(scores)} is at least {scores.threshold:g}"


def _ranked_by(scores: ScoreManifest) -> str:
    if scores.task == "regression":
        return "the score"
    keep = scores.settings.keep
    return "the probability of " + ("the predicted label" if keep is None else f'"{keep}"')


def _band_name(scores: ScoreManifest, band: Band) -> str:
    if scores.task != "regression":
        return f"{band.low:.2f} to {band.high:.2f}"
    if band is scores.histogram[0]:
        return f"below {band.high:g}"
    return f"{band.low:g} " + ("or more" if band is scores.histogram[-1] else f"to {band.high:g}")


def score_tables(scores: ScoreManifest) -> list[ReportTable]:
    name, form = ("score", ".6g") if scores.task == "regression" else ("probability", ".3f")
    bands = scores.histogram[::-1]
    scored = max(sum(band.rows for band in bands), 1)
    most = max(1, *(band.rows for band in bands))
    histogram = [
        [_band_name(scores, x), f"{x.rows:,}", f"{above / scored:.1%}", text_bar(x.rows, most)]
        for x, above in zip(bands, accumulate(band.rows for band in bands), strict=True)
    ]
    examples = [
        [
            f"{row.score:{form}}",
            f"{row.file}:{row.record}",
            " ".join(row.text.split())[:_EXAMPLE_CHARS],
        ]
        for band in bands
        for row in band.examples[:1]
    ]
    labels = [[x, f"{n:,}", f"{n / scored:.1%}"] for x, n in scores.label_counts.most_common()]
    files = [
        [
            x.name,
            *(f"{n:,}" for n in (x.rows_read, x.rows, x.filtered, x.rejected)),
            decimal(x.bytes),
        ]
        for x in scores.outputs
    ]
    tables = [
        ReportTable(
            f"Rows by {_ranked_by(scores)}",
            [name, "rows", "this or higher", ""],
            histogram,
            True,
        ),
        ReportTable("A row from each band", [name, "from", "text"], examples, True),
        ReportTable("Predicted labels", ["label", "rows", "share"], labels),
        ReportTable("Files", ["file", "read", "written", "filtered", "rejected", "size"], files),
        ReportTable(
            "Files that failed", ["file", "error"], list(map(list, scores.failures.items())), True
        ),
    ]
    return [table for table in tables if table.rows]
