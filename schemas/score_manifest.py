"""The manifest of a scored corpus, which accounts for every row. See docs/format.md."""

from collections import Counter
from typing import ClassVar, Literal

from gramshard.schemas.settings import ScoreSettings
from gramshard.storage.document import Document
from gramshard.storage.files import PathText, StoredFile, Struct

# Globs, pyarrow and Spark all pass over a hidden folder, so the output reads as a plain corpus.
METADATA_FOLDER = ".gramshard"
BANDS = 20  # of equal width, from 0 to 1 or, in regression, around the training targets' mean


class ScoredRow(Struct):
    """A row that was drawn at random from one band of scores."""

    file: PathText
    record: int
    predicted_label: str | None  # None in regression
    score: float
    text: str  # its start


class Band(Struct):
    """One bar of the histogram. It counts the rows that were scored, whether kept or not.

    In regression, the first and the last band also count the scores beyond them.
    """

    low: float
    high: float
    rows: int
    examples: list[ScoredRow]


class RowCounts(Struct):
    """What became of the rows. `rows_read` is the sum of `rows`, `filtered` and `rejected`."""

    rows_read: int
    rows: int
    filtered: int
    rejected: int
    dropped_by_transform: int  # these count as filtered, and have no score


class ScoredFile(RowCounts):
    """One input, and the output that was written for it."""

    name: PathText  # relative to the output folder
    source: PathText
    text_columns: list[str]
    bytes: int
    checksum: str


class ScoreManifest(Document, RowCounts):
    """What `score` wrote. Its counts are the sums over `outputs`."""

    KIND: ClassVar[str] = "scores"
    FILE_NAME: ClassVar[str] = "scores.json"
    VERSION: ClassVar[int] = 2  # which only a regression model's scores need

    format: Literal["gramshard-scores"] = "gramshard-scores"
    model: PathText
    task: str = "classification"
    settings: ScoreSettings
    transform: PathText | None
    threshold: float | None  # the lowest score that is kept
    label_counts: Counter[str]  # by predicted label, over the scored rows
    histogram: list[Band]
    outputs: list[ScoredFile]
    failures: dict[PathText, PathText]  # by input: why it has no output

    def files(self) -> list[StoredFile]:
        return []
