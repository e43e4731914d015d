"""`model.json`: a model's settings, labels and files. See docs/format.md."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from gramshard.schemas.manifest import Columns
from gramshard.schemas.settings import TextSettings, TrainSettings
from gramshard.storage.document import Document
from gramshard.storage.files import PathText, StoredFile, Struct


class TrainingSummary(Struct):
    steps: int
    epochs: int
    resumed_from_step: int
    loss: float  # the mean over the rows of the last epoch
    seconds: float
    best_epoch: int  # the one whose weights were kept, counted from 1
    valid_accuracy: float | None
    device: str
    nproc: int
    remarks: Sequence[PathText] = ()  # such as how many words the pretrained vectors cover


class Quantized(Struct):
    """Of the model that `export --quantize` made this one from."""

    source_vocab: str  # its vocabulary's checksum


class ModelManifest(Document):
    KIND: ClassVar[str] = "model"
    FILE_NAME: ClassVar[str] = "model.json"
    VERSION: ClassVar[int] = 3

    format: Literal["gramshard-model"] = "gramshard-model"
    dataset_fingerprint: str
    text: TextSettings
    settings: TrainSettings  # as used: nothing is left to be chosen
    columns: Columns  # of the first training file
    labels: list[str]
    label_values: list[list[str]]
    base_rates: list[float] | None = None  # the answer for a text with no known feature
    labels_to_a_row: str = "one"
    label_separator: str | None = None
    config: dict[str, Any] | None = None  # what else the model needs to rebuild itself
    quantized: Quantized | None = None
    tokenizer: StoredFile
    vocab: StoredFile
    weights: StoredFile
    metrics: list[StoredFile]
    training: TrainingSummary

    def needs_torch(self, device: str) -> bool:
        """Whether predicting takes torch. NumPy serves the fastText model's linear layer."""
        return (self.settings.model, self.settings.loss) != (
            "fasttext",
            "softmax",
        ) or device == "cuda"

    def files(self) -> list[StoredFile]:
        return [self.tokenizer, self.vocab, self.weights, *self.metrics]
