"""The settings of reading, building and scoring, and the list of all settings.

Each is declared once, and is a command-line flag and a keyword of the Python API.
"""

import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

from gramshard.runtime.errors import UsageError, require, require_at_least
from gramshard.schemas.registry import TOKENIZERS, tokenizer_path
from gramshard.schemas.setting_fields import PathName, Settings, setting
from gramshard.schemas.train_settings import LaunchSettings, TrainSettings

SPLITS = ("train", "valid", "test")
CleanMode = Literal["standard", "news", "letters", "none"]
LabelMode = Literal["one", "several", "none"]
ShardFormat = Literal["arrow", "webdataset"]
Task = Literal["classification", "regression"]
_TOKENIZER_NAMES = ", ".join(["auto", *TOKENIZERS])


@dataclass(frozen=True, kw_only=True)
class ReadSettings(Settings):
    """How to read a file. What is left unset is detected from the file."""

    TITLE = "Reading files"
    text: Sequence[str] = setting((), "COL", "A text column, by name or by position from 1.")
    label: str | Sequence[str] | None = setting(
        None, "COL", "The label column, or each of several, such as 0/1 columns."
    )
    header: bool | None = setting(None, None, "Whether the file has a header.", off="--no-header")
    delimiter: str | None = setting(None, "CHAR", 'The field separator: one character, or "tab".')
    encoding: str | None = setting(None, "NAME", "The encoding, such as cp1252, if not UTF-8.")
    sheet: str | None = setting(None, "NAME", "The sheet of an Excel workbook.")
    label_separator: str | None = setting(
        None, "TEXT", "The separator between the labels in one cell, such as |.", optional=True
    )
    rows: str | None = setting(
        None, "KEY", "The JSON key of the rows. For class folders: lines or files.", optional=True
    )
    quote: str | None = setting(None, "CHAR", 'The quote character, or "none".', optional=True)
    max_rejected: float = setting(
        0.01, "F", "The largest share of malformed rows or, above 1, their number.", least=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        labels = tuple(dict.fromkeys(column_names(self.label)))
        self._normalize("text", column_names(self.text))
        self._normalize("label", labels if len(labels) > 1 else next(iter(labels), None))
        require(
            self.quote in (None, "none") or re.fullmatch(r"[!-/:-@\[-`{-~]", self.quote or ""),
            '--quote must be "none" or one ASCII punctuation mark.',
        )
        require(not self.quote or self.quote != self.delimiter, "--quote is the delimiter too.")
        if self.delimiter in ("tab", "\\t"):
            self._normalize("delimiter", "\t")
        require(
            self.delimiter is None or re.fullmatch(r"[\x01-\t !#-~]", self.delimiter),
            '--delimiter must be "tab" or one ASCII character other than a quote.',
        )
        try:
            io.TextIOWrapper(io.BytesIO(), encoding=self.encoding or "utf-8")
        except LookupError as error:
            raise UsageError(f"--encoding {self.encoding} is not a text encoding.") from error

    @property
    def label_columns(self) -> Sequence[str]:
        return [self.label] if isinstance(self.label, str) else self.label or ()


@dataclass(frozen=True, kw_only=True)
class TextSettings(Settings):
    """How a text becomes ids. A model stores these, so that serving matches training."""

    tokenizer: str = setting("auto", "NAME", f"One of {_TOKENIZER_NAMES}.")
    clean: CleanMode = setting("standard", "MODE", "How to clean the text (none for hf:NAME).")
    lowercase: bool = setting(True, None, "Whether to lower-case the tokens.", off="--keep-case")
    ngrams: Literal[1, 2, 3] = setting(2, "N", "The longest word n-gram in the vocabulary.")
    max_length: int | None = setting(
        None, "N", "Truncate rows to this many tokens, when predicting too.", least=1
    )
    char_ngrams: Sequence[int] | str | None = setting(
        None,
        "MIN,MAX",
        "The lengths of character n-grams, such as 2,5, or auto or off.",
        optional=True,
    )
    pair: bool = setting(False, None, "Encode two text columns as a sentence pair.", optional=True)
    encoder: str | None = setting(
        None,
        "hf:NAME",
        "Add this frozen sentence encoder's vector to each row's features.",
        optional=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.tokenizer == "auto" or tokenizer_path(self.tokenizer),
            f"--tokenizer cannot be {self.tokenizer}. Choose from: {_TOKENIZER_NAMES}.",
        )
        require(
            self.encoder is None or re.fullmatch("hf:.+", self.encoder),
            "--encoder must be hf:NAME, such as hf:sentence-transformers/all-MiniLM-L6-v2.",
        )
        require(not self.pair or self.pretrained, "--pair needs --tokenizer hf:NAME.")
        if self.pretrained:  # it adds a special token at each end
            require_at_least("--max-length", self.max_length, 3)
        if self.char_ngrams == "auto":
            self._normalize("char_ngrams", None)
        if (given := self.char_ngrams) is not None and given != "off":
            lengths = () if isinstance(given, str) else tuple(given)
            self._normalize("char_ngrams", lengths)
            require(
                len(lengths) == 2 and 1 <= lengths[0] <= lengths[1] <= 10,
                "--char-ngrams must be auto, off, or two lengths from 1 to 10, such as 2,5.",
            )
            require(not self.pretrained, "An hf: tokenizer splits rare words. Omit --char-ngrams.")

    @property
    def uses_spacy(self) -> bool:
        return self.tokenizer.partition(":")[0] in ("auto", "characters", "spacy")

    @property
    def pretrained(self) -> str | None:
        """The name of the Hugging Face model whose tokenizer this is."""
        return self.tokenizer.removeprefix("hf:") if self.tokenizer.startswith("hf:") else None


@dataclass(frozen=True, kw_only=True)
class BuildSettings(TextSettings):
    """Everything that shapes a dataset's content, given its rows."""

    TITLE = "Building the dataset"
    valid_fraction: float | None = setting(
        None, "F", "The share of training rows to validate on. Without --valid: up to 0.05."
    )
    test_fraction: float = setting(0.0, "F", "The share of training rows to test on.")
    min_count: int = setting(2, "N", "Drop n-grams that occur less often in training.", least=1)
    max_vocab: int = setting(2_000_000, "N", "The most ids, with the five reserved.", least=6)
    buckets: Sequence[int] | None = setting(
        None, "BOUNDS", "The length buckets: auto, or upper bounds such as 64,128,467."
    )
    limit: int | None = setting(None, "N", "Read only each split's first N rows.", least=1)
    min_chars: int = setting(0, "N", "Drop shorter rows from the training files.", least=0)
    format: ShardFormat = setting("arrow", "NAME", "The format of the shards.")
    dedupe: bool = setting(
        False, None, "Drop duplicate texts, and training texts that are held out.", optional=True
    )
    near_duplicates: float | str = setting(
        0.8, "T", "The Jaccard similarity from which texts are duplicates, or off.", optional=True
    )
    labels: LabelMode = setting(
        "one", "HOW_MANY", "Labels per row, if detection should not decide.", optional=True
    )
    task: Task = setting(
        "classification", "NAME", "With regression, the label is a number.", optional=True
    )
    keep_column: Sequence[str] = setting(
        (), "COL", "A column, such as an id, to store with each row.", optional=True
    )
    weight: str | None = setting(
        None, "COL", "The column of each row's weight in the loss.", optional=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._normalize("keep_column", column_names(self.keep_column))
        self._normalize("weight", None if self.weight is None else str(self.weight))
        require(
            not self.is_regression or self.labels == "one",
            "--task regression predicts one number for each row, so leave out --labels.",
        )
        if self.near_duplicates != "off":
            is_number = re.fullmatch(r"\d*\.?\d+", str(self.near_duplicates))
            require(
                is_number and 0.5 <= float(self.near_duplicates) <= 1,
                "--near-duplicates must be a similarity from 0.5 to 1, or off.",
            )
            self._normalize("near_duplicates", float(self.near_duplicates))
        fractions = (self.valid_fraction or 0.0, self.test_fraction)
        require(
            min(fractions) >= 0 and sum(fractions) < 1,
            "--valid-fraction and --test-fraction must be 0 or more, and add up to less than 1.",
        )
        if self.buckets is not None:
            self._normalize("buckets", tuple(self.buckets))
            require(
                all(low < high for low, high in pairwise([0, *self.buckets])),
                "--buckets must be auto, or increasing lengths such as 64,128,467.",
            )

    @property
    def is_regression(self) -> bool:
        return self.task == "regression"

    @property
    def text_settings(self) -> TextSettings:
        return TextSettings.take_from(vars(self))


@dataclass(frozen=True, kw_only=True)
class BuildFiles(Settings):
    """What a build reads besides its training files."""

    TITLE = "Other inputs"
    valid: PathName | Sequence[PathName] = setting((), "FILE", "Validation rows.")
    test: PathName | Sequence[PathName] = setting((), "FILE", "Test rows.")
    label_names: PathName | None = setting(
        None, "FILE", "Names for the labels, one a line, in the labels' sorted order."
    )
    vocab_from: PathName | None = setting(
        None, "DIR", "Reuse the text settings, vocabulary and labels of this dataset or model."
    )


@dataclass(frozen=True, kw_only=True)
class TransformSettings(Settings):
    """A function of your own, which is given each batch of rows as it is read."""

    TITLE = "Your own step"
    transform: str | Callable[[Any], Any] | None = setting(
        None, "FILE.py:FUNCTION", "Filter or rewrite each pyarrow.RecordBatch with this function."
    )


@dataclass(frozen=True, kw_only=True)
class ScoreSettings(Settings):
    """Which rows `score` keeps, and what it adds to them."""

    TITLE = "Scoring a corpus"
    keep: str | None = setting(None, "LABEL", "Filter the rows by this label's probability.")
    min_probability: float | None = setting(
        None, "P", "Keep the rows where that probability is at least P.", least=0, most=1
    )
    top: float | None = setting(
        None, "FRACTION", "Keep this share of all rows, those that score highest.", least=0, most=1
    )
    prefix: str = setting("", "TEXT", "Put this before the name of each added column.")

    def __post_init__(self) -> None:
        super().__post_init__()
        has_both = self.min_probability is not None and self.top is not None
        require(not has_both, "Give --min-probability or --top, but not both.")


@dataclass(frozen=True, kw_only=True)
class RunnerSettings(Settings):
    """Where a Beam job runs. These change no byte of its output."""

    TITLE = "Running the job"
    workers: int | None = setting(None, "N", "Worker processes. By default, one a core.", least=1)
    work_dir: PathName | None = setting(
        None, "DIR", "The folder for temporary files. By default, the output's parent."
    )
    shared_disk: bool = setting(False, None, "Declare that a cluster's workers see local paths.")
    beam_options: Sequence[str] = setting((), "OPTION", "A Beam option, as is each word after --.")


BUILD_GROUPS = (ReadSettings, BuildFiles, BuildSettings, TransformSettings, RunnerSettings)
TRAIN_GROUPS = (TrainSettings, LaunchSettings)
SCORE_GROUPS = (ScoreSettings, ReadSettings, TransformSettings, RunnerSettings)
GROUPS = (*BUILD_GROUPS, *TRAIN_GROUPS, ScoreSettings)
SETTINGS = {each.name: each for group in GROUPS for each in group.declared()}


def column_names(given: str | int | Sequence[str | int] | None) -> tuple[str, ...]:
    """Return one or several columns, given by name or by position, as a tuple of strings."""
    return tuple(map(str, [given] if isinstance(given, str | int) else given or ()))
