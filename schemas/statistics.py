"""`statistics.json`: a summary of a dataset's rows, whose size does not grow with their number."""

from gramshard.schemas.manifest import Manifest
from gramshard.storage.files import PathText, Struct, read_stored
from gramshard.storage.paths import AnyPath


class Lengths(Struct):
    """The distribution of a split's row lengths, in tokens."""

    histogram: list[tuple[int, int]]  # each bin's maximum length, and its row count
    percentiles: dict[int, int]
    bucket_padding: list[float]


class Targets(Struct):
    """The distribution of a split's regression targets."""

    lowest: float
    highest: float
    histogram: list[tuple[float, int]]  # each bin's start and row count; all splits share the bins


class Ngram(Struct):
    """An n-gram that is common in a class, or distinctive of it."""

    text: str
    rows: int  # rows that hold it: in the class if it is common, and overall if it is distinctive
    contrast: float | None = None


class ClassNgrams(Struct):
    """A class's most common n-grams, and its most distinctive ones (`telling`)."""

    commonest: list[Ngram]
    telling: list[Ngram]


class RowOrigin(Struct):
    """Where a row came from."""

    file: PathText
    record: int
    split: str
    label: str


class DuplicateExample(Struct):
    """A text, and two of the rows that have it, or nearly."""

    text: str  # only its beginning, or the stretch where two near-duplicates first differ
    places: list[RowOrigin]
    twin_text: str | None = None  # for near-duplicates, that stretch of the first row's text


class DuplicateCount(Struct):
    """How many duplicates of one kind there are, with examples."""

    rows: int = 0
    examples: list[DuplicateExample] = []  # noqa: RUF012  (pydantic copies it)


class Duplicates(Struct):
    """The duplicates among the rows as they were read, before any `--dedupe`."""

    within: dict[str, DuplicateCount]  # by split: rows that repeat an earlier row's text
    across: dict[str, DuplicateCount]  # such as "test in train": test rows whose text is in train
    conflicts: DuplicateCount  # texts, not rows, with more than one label


class NearDuplicates(Struct):
    """The rows that have a near-duplicate, and that `Duplicates` does not count already."""

    within: dict[str, DuplicateCount]
    across: dict[str, DuplicateCount]


class Statistics(Struct):
    """The statistics that a build collects.

    `fragile_share` is the share of training tokens that would be unknown with one row fewer. The
    share of unknown tokens in new text of the same kind exceeds the training split's by about that
    much.
    """

    lengths: dict[str, Lengths]  # by split
    ngrams: dict[str, ClassNgrams]  # for the largest classes
    duplicates: Duplicates
    near_duplicates: NearDuplicates | None = None  # None if they were not looked for
    fragile_share: float
    targets: dict[str, Targets] | None = None  # by split, in regression


def load_statistics(root: AnyPath, manifest: Manifest) -> Statistics | None:
    """Return the dataset's statistics, or None if it has none, as when 0.1.0 built it."""
    if manifest.statistics is None:
        return None
    return Statistics.model_validate_json(read_stored(root, manifest.statistics))
