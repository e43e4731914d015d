"""Counting what became of rows, in a form that adds up from blocks to files to the corpus."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash
from pydantic import BaseModel, Field

from gramshard.inference.predictions import shortest
from gramshard.pipelines.scoring.job import ModelSource
from gramshard.readers.rejects import Reject
from gramshard.runtime.ragged import Array
from gramshard.schemas.score_manifest import BANDS, Band, RowCounts, ScoredRow

_EXAMPLES, _EXAMPLE_CHARS = 2, 200  # for each band


class Scores(NamedTuple):
    """A model's results for some rows."""

    label: Array  # the position of the likeliest
    probability: Array
    score: Array  # the probability of `--keep`; else the likeliest label's, or the predicted value


class Totals(BaseModel):
    """Record numbers count from the start of the first block that was added."""

    records: int = 0
    rows: int = 0
    filtered: int = 0  # by their score
    dropped: int = 0  # by the transform
    rejected: int = 0
    rejects: list[Reject] = Field(default_factory=list)
    labels: Counter[str] = Field(default_factory=Counter)
    histogram: Counter[int] = Field(default_factory=Counter)
    examples: dict[int, list[ScoredRow]] = Field(default_factory=dict)

    def add(self, other: "Totals") -> None:
        """Add the rows that follow these in their file, or those of another file."""
        self.rows += other.rows
        self.filtered += other.filtered
        self.dropped += other.dropped
        self.rejected += other.rejected
        self.rejects += (x._replace(record=x.record + self.records) for x in other.rejects)
        self.labels += other.labels
        self.histogram += other.histogram
        for band, rows in other.examples.items():
            moved = (x.model_copy(update={"record": x.record + self.records}) for x in rows)
            # The lowest hashes make a random sample that does not depend on the order of adding.
            drawn = sorted([*self.examples.get(band, ()), *moved], key=_draw)
            self.examples[band] = drawn[:_EXAMPLES]
        self.records += other.records

    def describe_scores(
        self, file: str, model: ModelSource, scores: Scores, records: Array, texts: list[pa.Array]
    ) -> None:
        """Fill in the labels, the histogram and the examples of one block."""
        if labels := model.labels:
            self.labels = Counter({labels[x]: n for x, n in Counter(scores.label.tolist()).items()})
        bands = np.digitize(scores.score, model.band_edges[1:-1])
        for band in np.unique(bands).tolist():
            rows = np.flatnonzero(bands == band)
            self.histogram[band] = len(rows)
            self.examples[band] = [
                ScoredRow(
                    file=file,
                    record=records[at],
                    predicted_label=labels[scores.label[at]] if labels else None,
                    score=shortest(scores.score[at]),
                    text=" ".join(field[at].as_py()[:_EXAMPLE_CHARS] for field in texts),
                )
                for at in rows[:: -(-len(rows) // _EXAMPLES)]
            ]

    @property
    def counts(self) -> RowCounts:
        filtered = self.filtered + self.dropped
        return RowCounts(
            rows_read=self.rows + filtered + self.rejected,
            rows=self.rows,
            filtered=filtered,
            rejected=self.rejected,
            dropped_by_transform=self.dropped,
        )

    def bands(self, edges: list[float]) -> list[Band]:
        return [
            Band(
                low=edges[band],
                high=edges[band + 1],
                rows=self.histogram[band],
                examples=self.examples.get(band, []),
            )
            for band in range(BANDS)
        ]


def _draw(row: ScoredRow) -> int:
    return xxhash.xxh3_64_intdigest(row.text.encode())
