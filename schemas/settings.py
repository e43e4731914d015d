"""What a user can choose. Each field is a command-line flag and a keyword of the Python API."""

import io
import math
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeVar

from gramshard.schemas.errors import UsageError

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

SPLITS = ("train", "valid", "test")
CLEAN_MODES = ("standard", "news", "none")
DEVICES = ("auto", "cpu", "cuda")
MODELS = ("fasttext",)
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


def require(holds: object, message: str) -> None:
    if not holds:
        raise UsageError(message)


def require_choice(flag: str, value: object, choices: Sequence[object]) -> None:
    listed = ", ".join(map(str, choices))
    require(value in choices, f"{flag} cannot be {value}. Choose from: {listed}.")


def require_at_least(flag: str, value: int | None, least: int) -> None:
    require(value is None or value >= least, f"{flag} must be {least} or more, not {value}.")


@dataclass(frozen=True, kw_only=True)
class ReadSettings:
    """How to read a file. What is left unset is found from the file."""

    text: Sequence[str] = ()  # column names, or positions from 1
    label: str | None = None
    header: bool | None = None
    delimiter: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    max_rejected: float = 0.01  # of malformed rows: a share or, above 1, a number

    def __post_init__(self) -> None:
        require(self.max_rejected >= 0, "--max-rejected must be a share, or a number of rows.")
        columns = [self.text] if isinstance(self.text, str | int) else self.text or ()
        object.__setattr__(self, "text", tuple(map(str, columns)))
        if self.label is not None:
            object.__setattr__(self, "label", str(self.label))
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


@dataclass(frozen=True, kw_only=True)
class TextSettings:
    """How a text becomes ids. A model keeps these, so that serving matches training."""

    tokenizer: str = "auto"  # chosen from the first training rows
    clean: str = "standard"
    lowercase: bool = True
    ngrams: int = 2
    max_length: int | None = None  # in tokens

    def __post_init__(self) -> None:
        require(
            re.fullmatch(r"auto|characters|spacy:[a-z]{2,3}", self.tokenizer),
            f"--tokenizer cannot be {self.tokenizer}. Choose from: auto, characters, or a spaCy "
            "language as in spacy:en.",
        )
        require_choice("--clean", self.clean, CLEAN_MODES)
        require_choice("--ngrams", self.ngrams, (1, 2))
        require_at_least("--max-length", self.max_length, 1)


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

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("--format", self.format, SHARD_FORMATS)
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
    lr: float | None = None  # for each row, as fastText's is
    dim: int | None = None
    seed: int = 0
    patience: int | None = None  # epochs without a lower validation loss before stopping
    schedule: str = "linear"
    clip: float | None = None  # the longest that any one parameter's gradient may be
    precision: str = "fp32"

    def __post_init__(self) -> None:
        require_choice("--model", self.model, MODELS)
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
