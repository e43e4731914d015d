"""`manifest.json`: what a dataset holds and what made it. See docs/format.md."""

from typing import ClassVar, Literal

from pydantic import Field, field_validator

from gramshard.runtime.errors import GramshardError
from gramshard.runtime.messages import listed
from gramshard.schemas.settings import BuildSettings, TextSettings
from gramshard.storage.document import Document
from gramshard.storage.files import PathText, StoredFile, Struct

EMPTY_LABEL_SETS = "empty-label-sets"
FEATURES = (EMPTY_LABEL_SETS,)  # of format version 3: those that this release reads


class LabelForm(Struct):
    """How a file writes its labels, where that is not plain."""

    bracketed: bool = False  # as a printed list or mapping
    flags: int = 0  # the length of a vector of 0 and 1, with a place for each label
    columns: list[int] = Field(default_factory=list)  # if several hold labels, or flags
    verdict: int | None = None  # a column that accepts or rejects each row's label
    partition: str | None = None  # the key of the folder whose name holds the label


class Columns(Struct):
    """Where a table keeps its text and its label. Positions count from 0."""

    width: int
    names: list[str] | None  # the header, if there is one
    text: list[int]
    label: int | None
    label_form: LabelForm = LabelForm()
    # Passed over as the label because their first rows are alike, which the rest must bear out.
    constants: list[int] = Field(default_factory=list, exclude=True)

    @property
    def labels(self) -> list[int]:
        return list(self.label_form.columns) or ([] if self.label is None else [self.label])

    @property
    def used(self) -> list[int]:
        verdict = self.label_form.verdict
        return sorted({*self.text, *self.labels, *([] if verdict is None else [verdict])})

    def describe(self, position: int) -> str:
        name = self.names[position] if self.names else ""
        return f'"{name}"' if name else f"column {position + 1}"

    def summary(self) -> str:
        label = "" if self.label is None else f", label from {self.describe(self.label)}"
        if several := list(map(self.describe, self.label_form.columns)):
            kind = "0/1 columns" if self.label_form.flags else "columns"
            label = f", labels from the {kind} {listed(several)}"
        elif key := self.label_form.partition:
            label = f', label from the folder "{key}="'
        return f"text from {' and '.join(map(self.describe, self.text))}{label}"


class InputFile(Struct):
    path: PathText
    split: str
    bytes: int
    format: str
    columns: Columns
    remarks: list[PathText]  # on what in it was not read


class Shard(StoredFile):
    rows: int
    bucket: int  # a position in the split's buckets


class Bucket(Struct):
    max_length: int
    rows: int


class Split(Struct):
    rows_read: int
    rows: int
    rejected: int
    rejected_by_reason: dict[str, int]
    truncated: int
    tokens: int
    unknown_tokens: int
    label_counts: dict[str, int]
    rows_without_labels: int = 0  # to which none applies
    padding_fraction: float
    buckets: list[Bucket]
    shards: list[Shard]
    index: StoredFile


class VocabularyFile(StoredFile):
    size: int  # all ids: the reserved, and then those counted below
    tokens: int
    bigrams: int
    trigrams: int = 0
    subwords: int = 0

    @property
    def first_bigram(self) -> int:
        return self.size - self.bigrams - self.trigrams - self.subwords


def version_needed(text: TextSettings, labels: str) -> int:
    """A reader of version 1 would misread what the others hold."""
    is_plain = text.clean != "letters" and text.ngrams < 3 and not text.char_ngrams
    return 1 if text.uses_spacy and is_plain and labels == "one" else 2


class Manifest(Document):
    KIND: ClassVar[str] = "dataset"
    FILE_NAME: ClassVar[str] = "manifest.json"
    VERSION: ClassVar[int] = 3

    format: Literal["gramshard-dataset"] = "gramshard-dataset"
    features: list[str] = Field(default_factory=list)  # all of which a reader must know
    fingerprint: str
    settings: BuildSettings
    inputs: list[InputFile]
    labels: list[str]  # the training labels, then those that only other splits hold
    label_values: list[list[str]]  # for each, the values that stand for it in a file
    label_separator: str | None = None
    tokenizer: StoredFile
    vocab: VocabularyFile
    rejects: StoredFile
    statistics: StoredFile | None = None
    splits: dict[str, Split]

    @field_validator("features")
    @classmethod
    def _refuse_unknown(cls, features: list[str]) -> list[str]:
        if unknown := [feature for feature in features if feature not in FEATURES]:
            raise GramshardError(f"This dataset uses {listed(unknown)}. Upgrade gramshard.")
        return features

    @property
    def trained_labels(self) -> list[str]:
        """A model's outputs. Under `--vocab-from`, some of them may have no training row."""
        counts = self.splits["train"].label_counts
        last = max(at for at, label in enumerate(self.labels) if counts[label])
        return self.labels[: last + 1]

    def files(self) -> list[StoredFile]:
        files = [self.tokenizer, self.vocab, self.rejects, *filter(None, [self.statistics])]
        for split in self.splits.values():
            files += [split.index, *split.shards]
        return files
