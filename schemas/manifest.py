"""`manifest.json`: what a dataset holds and what made it. See docs/format.md."""

from typing import ClassVar, Literal

from pydantic import Field, field_validator

from gramshard.runtime.errors import GramshardError
from gramshard.runtime.messages import listed
from gramshard.schemas.settings import BuildSettings, TextSettings
from gramshard.storage.document import Document
from gramshard.storage.files import PathText, StoredFile, Struct

EMPTY_LABEL_SETS = "empty-label-sets"
REWRITTEN_TEXT = "rewritten-text"
CHARACTER_RUNS = "character-runs"
# Each of these settings, when it is not at its default, makes a dataset use a feature.
FEATURE_OF_SETTING = {
    "task": "regression",
    "weight": "row-weights",
    "keep_column": "kept-columns",
    "pair": "sentence-pairs",
    "encoder": "sentence-vectors",
}
# The features of format version 3 that this release can read.
FEATURES = (EMPTY_LABEL_SETS, REWRITTEN_TEXT, CHARACTER_RUNS, *FEATURE_OF_SETTING.values())
FOLDS, MOST_FOLDED_ROWS = 5, 100_000
KeptType = Literal["bool", "int64", "uint64", "float64", "string"]


class LabelForm(Struct):
    """How a file encodes its labels, if not as one plain value in one column."""

    bracketed: bool = False  # whether labels are written as a printed list or mapping
    flags: int = 0  # the length of a multi-hot vector, which has a 0 or 1 for each label
    columns: list[int] = Field(default_factory=list)  # if several hold labels or 0/1 flags
    verdict: int | None = None  # a column that accepts or rejects each row's label
    partition: str | None = None  # the key of the folder whose name holds the label


class Columns(Struct):
    """Which columns of a table hold its text and its label. Positions count from 0."""

    width: int
    names: list[str] | None  # the header, if there is one
    text: list[int]
    label: int | None
    label_form: LabelForm = LabelForm()
    weight: int | None = None
    kept: dict[str, int] = Field(default_factory=dict)  # by the name that each is stored under
    decimal_marks: dict[int, str] = Field(default_factory=dict)  # where a column's numbers show one
    # Columns ruled out as the label because their first rows are equal. The rest must be equal too.
    constants: list[int] = Field(default_factory=list, exclude=True)

    @property
    def labels(self) -> list[int]:
        """The positions of the columns that hold labels."""
        return list(self.label_form.columns) or ([] if self.label is None else [self.label])

    @property
    def used(self) -> list[int]:
        """The positions of all the columns whose cells are interpreted."""
        others = (at for at in (self.label_form.verdict, self.weight) if at is not None)
        return sorted({*self.text, *self.labels, *others})

    @property
    def wanted(self) -> list[int]:
        """The positions of all the columns that must be read: the used ones and the kept ones."""
        return sorted({*self.used, *self.kept.values()})

    def describe(self, position: int) -> str:
        """Return a column's name in quotes, or its number if it has no name."""
        name = self.names[position] if self.names else ""
        return f'"{name}"' if name else f"column {position + 1}"

    def summary(self) -> str:
        """Return a phrase that says where the text, the label and any other values come from."""
        label = "" if self.label is None else f", label from {self.describe(self.label)}"
        if several := list(map(self.describe, self.label_form.columns)):
            kind = "0/1 columns" if self.label_form.flags else "columns"
            label = f", labels from the {kind} {listed(several)}"
        elif key := self.label_form.partition:
            label = f', label from the folder "{key}="'
        weight = "" if self.weight is None else f", weight from {self.describe(self.weight)}"
        kept = listed(list(map(self.describe, self.kept.values())))
        texts = " and ".join(map(self.describe, self.text))
        return f"text from {texts}{label}{weight}{kept and f', keeping {kept}'}"


class InputFile(Struct):
    """One input file, and how it was read."""

    path: PathText
    split: str
    bytes: int
    format: str
    columns: Columns
    remarks: list[PathText]  # notes on the parts of the file that were not read


class TransformInfo(Struct):
    """The user's function that the rows went through. Its code is not stored."""

    name: PathText
    checksum: str
    rewrote_text: bool


class Shard(StoredFile):
    """One shard file of a split."""

    rows: int
    bucket: int  # a position in the split's buckets
    content: str | None = None  # with sentence vectors, a checksum that leaves them out


class Bucket(Struct):
    """A group of rows of similar length."""

    max_length: int
    rows: int


class Split(Struct):
    """A split's counts and files."""

    rows_read: int
    rows: int
    rejected: int
    rejected_by_reason: dict[str, int]
    truncated: int
    tokens: int
    unknown_tokens: int
    label_counts: dict[str, int]
    rows_without_labels: int = 0  # multi-label rows to which no label applies
    target_mean: float | None = None  # in regression; this and the next ignore the weights
    target_std: float | None = None
    weight_sum: float | None = None
    padding_fraction: float
    padding_batch_size: int | None = None  # if None, `padding_fraction` is only an upper bound
    buckets: list[Bucket]
    shards: list[Shard]
    index: StoredFile


class VocabularyFile(StoredFile):
    """`vocab.arrow`, with the number of ids of each kind."""

    size: int  # the number of ids: the reserved ones, and those counted below
    tokens: int
    bigrams: int
    trigrams: int = 0
    subwords: int = 0
    subwords_reason: str | None = None  # why the build added them, if it was not told to

    @property
    def first_bigram(self) -> int:
        return self.size - self.bigrams - self.trigrams - self.subwords


class EncoderFile(StoredFile):
    """`encoder.safetensors`: a frozen sentence encoder, with its config and its tokenizer."""

    width: int


class FoldsFile(StoredFile):
    """`folds.arrow`: each training row's cross-validation fold. Near-duplicates share theirs."""

    # False if the user gave or asked for validation rows, which a model must then never train on.
    may_refit: bool


def version_needed(text: TextSettings, labels: str) -> int:
    """Return the format version for these settings: 2 if a version 1 reader would misread them."""
    is_plain = text.clean != "letters" and text.ngrams < 3 and not text.char_ngrams
    return 1 if text.uses_spacy and is_plain and labels == "one" else 2


class Manifest(Document):
    """A dataset's settings, inputs, labels and files."""

    KIND: ClassVar[str] = "dataset"
    FILE_NAME: ClassVar[str] = "manifest.json"
    VERSION: ClassVar[int] = 3

    format: Literal["gramshard-dataset"] = "gramshard-dataset"
    features: list[str] = Field(default_factory=list)  # a reader must support all of these
    fingerprint: str
    settings: BuildSettings
    inputs: list[InputFile]
    labels: list[str]  # the training labels, then those that only other splits hold
    label_values: list[list[str]]  # for each label, the values that represent it in a file
    label_separator: str | None = None
    kept_columns: dict[str, KeptType] = Field(default_factory=dict)
    transform: TransformInfo | None = None
    tokenizer: StoredFile
    vocab: VocabularyFile
    encoder: EncoderFile | None = None
    rejects: StoredFile
    statistics: StoredFile | None = None
    folds: FoldsFile | None = None  # if there are at most `MOST_FOLDED_ROWS` training rows
    splits: dict[str, Split]

    @field_validator("features")
    @classmethod
    def _refuse_unknown(cls, features: list[str]) -> list[str]:
        if unknown := [feature for feature in features if feature not in FEATURES]:
            raise GramshardError(f"This dataset uses {listed(unknown)}. Upgrade gramshard.")
        return features

    @property
    def trained_labels(self) -> list[str]:
        """The labels that a model predicts. With `--vocab-from`, some may have no training row."""
        counts = self.splits["train"].label_counts
        last = max((at for at, label in enumerate(self.labels) if counts[label]), default=-1)
        return self.labels[: last + 1]

    @property
    def may_refit(self) -> bool:
        """True if a model may also train on the validation rows, and has outputs for them."""
        counts = self.splits["valid"].label_counts if "valid" in self.splits else {}
        has_others = any(map(counts.get, self.labels[len(self.trained_labels) :]))
        return bool(self.folds and self.folds.may_refit) and not has_others

    @property
    def vector_width(self) -> int:
        return self.encoder.width if self.encoder else 0

    def files(self) -> list[StoredFile]:
        files = [
            self.tokenizer,
            self.vocab,
            self.rejects,
            *filter(None, [self.encoder, self.statistics, self.folds]),
        ]
        for split in self.splits.values():
            files += [split.index, *split.shards]
        return files
