"""What a user can choose. Each field is a command-line flag and a keyword of the Python API."""

import io
import math
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeVar

from gramshard.runtime.errors import UsageError, require, require_at_least, require_choice

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

SPLITS = ("train", "valid", "test")
CLEAN_MODES = ("standard", "news", "letters", "none")
DEVICES = ("auto", "cpu", "cuda")
LABEL_MODES = ("one", "several", "none")
LOSSES = ("softmax", "hierarchical")
MODELS = ("fasttext", "bag", "bilstm", "bert", "fill-mask")
OPTIMIZERS = ("sgd", "adam", "adamw")
POOLINGS = ("mean", "ends")
PRECISIONS = ("fp32", "bf16")
SCHEDULES = ("linear", "cosine", "constant")
SHARD_FORMATS = ("arrow", "webdataset")

A = TypeVar("A", bound="DataclassInstance")
B = TypeVar("B")
T = TypeVar("T")


def split_keywords(keywords: dict[str, Any], first: type[A], second: type[B]) -> tuple[A, B]:
    """Settings of two kinds from one set of keywords."""
    names = keywords.keys() & {each.name for each in fields(first)}
    others = keywords.keys() - names
    return first(**{n: keywords[n] for n in names}), second(**{n: keywords[n] for n in others})


def optional(default: T) -> T:
    """A field that counts towards keys and fingerprints only where it is not at its default.

    Every field that stored outputs may lack is one, so that those outputs keep their keys.
    """
    return field(default=default, metadata={"optional": True})


def identity_of(settings: "DataclassInstance") -> dict[str, Any]:
    values = asdict(settings)
    unused = {f.name for f in fields(settings) if f.metadata and values[f.name] == f.default}
    return {name: value for name, value in values.items() if name not in unused}


def has_optional(settings: "DataclassInstance") -> bool:
    return any(f.metadata and f.name in identity_of(settings) for f in fields(settings))


@dataclass(frozen=True, kw_only=True)
class ReadSettings:
    """How to read a file. What is left unset is found from the file."""

    text: Sequence[str] = ()  # column names, or positions from 1
    label: str | Sequence[str] | None = None  # or several, such as a 0/1 column for each label
    header: bool | None = None
    delimiter: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    label_separator: str | None = optional(None)  # between the labels of one cell
    rows: str | None = optional(None)  # the key that holds a JSON file's rows
    quote: str | None = optional(None)
    max_rejected: float = 0.01  # of malformed rows: a share or, above 1, a number

    def __post_init__(self) -> None:
        require(self.max_rejected >= 0, "--max-rejected must be a share, or a number of rows.")
        columns = [self.text] if isinstance(self.text, str | int) else self.text or ()
        object.__setattr__(self, "text", tuple(map(str, columns)))
        labels = [self.label] if isinstance(self.label, str | int) else self.label or ()
        names = tuple(dict.fromkeys(map(str, labels)))
        object.__setattr__(self, "label", names if len(names) > 1 else next(iter(names), None))
        require(
            self.quote in (None, "none") or re.fullmatch(r"[!-/:-@\[-`{-~]", self.quote or ""),
            '--quote must be "none" or one ASCII punctuation mark.',
        )
        require(not self.quote or self.quote != self.delimiter, "--quote is the delimiter too.")
        if self.delimiter in ("tab", "\\t"):
            object.__setattr__(self, "delimiter", "\t")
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
class TextSettings:
    """How a text becomes ids. A model keeps these, so that serving matches training."""

    tokenizer: str = "auto"  # chosen from the first training rows
    clean: str = "standard"
    lowercase: bool = True
    ngrams: int = 2
    max_length: int | None = None  # in tokens
    char_ngrams: Sequence[int] | None = optional(None)  # the shortest and the longest

    def __post_init__(self) -> None:
        require(
            re.fullmatch(r"auto|characters|basic-english|spacy:[a-z]{2,3}|hf:.+", self.tokenizer),
            f"--tokenizer cannot be {self.tokenizer}. Choose from: auto, characters, "
            "basic-english, a spaCy language as in spacy:en, or hf:NAME for a Hugging Face model.",
        )
        require_choice("--clean", self.clean, CLEAN_MODES)
        require_choice("--ngrams", self.ngrams, (1, 2, 3))
        require_at_least("--max-length", self.max_length, 3 if self.pretrained else 1)
        if (lengths := self.char_ngrams) is not None:
            object.__setattr__(self, "char_ngrams", tuple(lengths))
            require(
                len(lengths) == 2 and 1 <= lengths[0] <= lengths[1] <= 10,
                "--char-ngrams must be two lengths from 1 to 10, such as 3,6.",
            )
            require(not self.pretrained, "Word pieces leave no word unknown. Omit --char-ngrams.")

    @property
    def uses_spacy(self) -> bool:
        return not (self.pretrained or self.tokenizer == "basic-english")

    @property
    def pretrained(self) -> str | None:
        """The name of the Hugging Face model whose tokenizer this is."""
        return self.tokenizer.removeprefix("hf:") if self.tokenizer.startswith("hf:") else None


@dataclass(frozen=True, kw_only=True)
class BuildSettings(TextSettings):
    """All that shapes a dataset's content, given its rows."""

    valid_fraction: float | None = None  # None: chosen from the number of rows
    test_fraction: float = 0.0
    min_count: int = 2  # occurrences in the training rows
    max_vocab: int = 2_000_000  # tokens, bigrams and the reserved ids together
    buckets: Sequence[int] | None = None  # upper bounds in tokens; None: chosen from the lengths
    limit: int | None = None  # rows read from each split's files
    min_chars: int = 0  # shorter rows of the training files are dropped
    format: str = "arrow"
    dedupe: bool = optional(False)
    labels: str = optional("one")  # to a row; unless given, judged from the first rows

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("--format", self.format, SHARD_FORMATS)
        require_choice("--labels", self.labels, LABEL_MODES)
        fractions = (self.valid_fraction or 0.0, self.test_fraction)
        require(
            min(fractions) >= 0 and sum(fractions) < 1,
            "--valid-fraction and --test-fraction must be 0 or more, and add up to less than 1.",
        )
        require_at_least("--min-count", self.min_count, 1)
        require_at_least("--max-vocab", self.max_vocab, 6)  # five ids are reserved
        require_at_least("--min-chars", self.min_chars, 0)
        require_at_least("--limit", self.limit, 1)
        if self.buckets is not None:
            object.__setattr__(self, "buckets", tuple(self.buckets))
            require(
                all(low < high for low, high in pairwise([0, *self.buckets])),
                "--buckets must be auto, or rising lengths such as 64,128,467.",
            )

    @property
    def text_settings(self) -> TextSettings:
        return TextSettings(**{f.name: getattr(self, f.name) for f in fields(TextSettings)})


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    """All that shapes a model's weights, given a dataset. None: chosen from the dataset."""

    model: str = "fasttext"
    epochs: int | None = None
    batch_size: int | None = None  # summed over ranks
    lr: float | None = None  # under fastText's SGD, for each row
    dim: int | None = None
    seed: int = 0
    patience: int | None = None  # epochs without a lower validation loss before stopping
    schedule: str = "linear"
    clip: float | None = None  # the longest that any one parameter's gradient may be
    precision: str = "fp32"
    optimizer: str | None = optional(None)
    loss: str = optional("softmax")
    class_weights: str | None = optional(None)  # "balanced", or as in "spam=3,ham=0.5"
    # Each of the rest is taken by some models only.
    feature_weights: bool | None = optional(None)
    layers: int | None = optional(None)
    width: int | None = optional(None)  # of an LSTM's state in each direction
    pooling: str | None = optional(None)
    dense: int | None = optional(None)  # the width of a layer before the output; 0 for none
    vectors: str | None = optional(None)  # a file of word vectors
    freeze: bool | None = optional(None)  # whether what was pretrained stays as it is
    mask_position: int | None = optional(None)  # None: at random

    def __post_init__(self) -> None:
        if not re.fullmatch(r".+\.py:\w+", self.model):
            require_choice("--model", self.model, (*MODELS, "FILE.py:CLASS"))
        require_choice("--optimizer", self.optimizer or "sgd", OPTIMIZERS)
        require_choice("--loss", self.loss, LOSSES)
        require_choice("--pooling", self.pooling or "mean", POOLINGS)
        for flag, number in (("--layers", self.layers), ("--width", self.width)):
            require(number is None or 1 <= number <= 8_192, f"{flag} must be from 1 to 8,192.")
        require(0 <= (self.dense or 0) <= 65_536, "--dense must be from 0 to 65,536.")
        require_at_least("--mask-position", self.mask_position, 1)
        if self.vectors is not None:
            object.__setattr__(self, "vectors", str(self.vectors))
        require_at_least("--epochs", self.epochs, 1)
        require_at_least("--batch-size", self.batch_size, 1)
        require_at_least("--dim", self.dim, 1)
        require(0 <= self.seed < 2**63, f"--seed must be from 0 to {2**63 - 1}.")
        require_at_least("--patience", self.patience, 1)
        require_choice("--schedule", self.schedule, SCHEDULES)
        require_choice("--precision", self.precision, PRECISIONS)
        for flag, value in (("--lr", self.lr), ("--clip", self.clip)):
            require(value is None or 0 < value <= 1e38, f"{flag} must be above 0 and at most 1e38.")


@dataclass(frozen=True, kw_only=True)
class LaunchSettings:
    """Where training runs. These change a model by rounding at most."""

    nproc: int | None = None
    device: str = "auto"
    checkpoint_seconds: float = 300.0

    def __post_init__(self) -> None:
        require_at_least("--nproc", self.nproc, 1)
        require_choice("--device", self.device, DEVICES)
        require(0 <= self.checkpoint_seconds < math.inf, "--checkpoint-seconds must be 0 or more.")
