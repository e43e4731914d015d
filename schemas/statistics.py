"""`statistics.json`: what a build learnt of its rows. Its size does not grow with theirs."""

from gramshard.schemas.manifest import Manifest
from gramshard.storage.files import PathText, Struct, read_stored
from gramshard.storage.paths import AnyPath


class Lengths(Struct):
    """In tokens."""

    histogram: list[tuple[int, int]]  # each bin's longest length, and its rows
    percentiles: dict[int, int]
    bucket_padding: list[float]


class Ngram(Struct):
    text: str
    rows: int  # that hold it: of the class for a common one, and of all for a telling one
    contrast: float | None = None


class ClassNgrams(Struct):
    commonest: list[Ngram]
    telling: list[Ngram]


class RowOrigin(Struct):
    file: PathText
    record: int
    split: str
    label: str


class DuplicateExample(Struct):
    """A text, and two of the rows that have it."""

    text: str  # its start
    places: list[RowOrigin]


class DuplicateCount(Struct):
    rows: int = 0
    examples: list[DuplicateExample] = []  # noqa: RUF012  (pydantic copies it)


class Duplicates(Struct):
    """In the rows as they were read, before any `--dedupe`."""

    within: dict[str, DuplicateCount]  # by split: rows whose text an earlier row of it has
    across: dict[str, DuplicateCount]  # such as "test in train": test rows whose text is in train
    conflicts: DuplicateCount  # texts, not rows, with more than one label


class Statistics(Struct):
    lengths: dict[str, Lengths]  # by split
    ngrams: dict[str, ClassNgrams]  # for the largest classes
    duplicates: Duplicates
    # Of the training text, the tokens that would be unknown but for one row. New text of the same
    # kind has about that many more unknown tokens than train has.
    fragile_share: float


def load_statistics(root: AnyPath, manifest: Manifest) -> Statistics | None:
    """None for a dataset that has none, as those of 0.1.0."""
    if manifest.statistics is None:
        return None
    return Statistics.model_validate_json(read_stored(root, manifest.statistics))
