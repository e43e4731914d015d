"""`model.json`: a model's settings, labels and files. See docs/format.md."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from pydantic import Field

from gramshard.schemas.manifest import Columns, EncoderFile, TransformInfo
from gramshard.schemas.settings import TextSettings
from gramshard.schemas.train_settings import TrainSettings
from gramshard.storage.document import Document
from gramshard.storage.files import PathText, StoredFile, Struct


class Refit(Struct):
    """The cross-validation that came before a model was trained again, on all rows."""

    rows: int  # that the final model trained on
    folds: int  # of the training rows that were held out in turn, besides the validation rows
    held_out_rows: int
    accuracy: float | None = None  # on those, each scored by a model that did not train on it
    rmse: float | None = None


class DecisionRule(Struct):
    """How a model's probabilities become its predicted labels."""

    class_weights: list[float] | None = None  # single-label: the largest weighted probability wins
    thresholds: list[float] | None = None  # multi-label: one for each label
    at_least_one: bool = False  # multi-label: if no label reaches its threshold, take the likeliest


class TrainingSummary(Struct):
    """How the training run went."""

    steps: int
    epochs: int
    resumed_from_step: int
    loss: float  # the mean over the rows of the last epoch
    seconds: float
    best_epoch: int  # the epoch whose weights were kept, counted from 1
    valid_accuracy: float | None
    valid_rmse: float | None = None  # in regression
    threshold: float | None = None  # of a multi-label model, for a label of typical frequency
    refit: Refit | None = None
    device: str
    nproc: int
    remarks: Sequence[PathText] = ()  # such as how many words the pretrained vectors cover


class Quantized(Struct):
    """Identifies the full model from which `export --quantize` made this one."""

    source_vocab: str  # the checksum of that model's vocabulary


class ModelManifest(Document):
    """Describes a saved model, and lists its files."""

    KIND: ClassVar[str] = "model"
    FILE_NAME: ClassVar[str] = "model.json"
    VERSION: ClassVar[int] = 5

    format: Literal["gramshard-model"] = "gramshard-model"
    dataset_fingerprint: str
    text: TextSettings
    settings: TrainSettings  # as used, with every automatic value resolved
    columns: Columns  # of the first training file
    labels: list[str]
    label_values: list[list[str]]
    base_rates: list[float] | None = None  # class priors, predicted if no feature is known
    precisions: dict[float, float] = Field(default_factory=dict)  # in validation, by threshold
    decision: DecisionRule = DecisionRule()
    task: str = "classification"
    labels_to_a_row: str = "one"
    label_separator: str | None = None
    transform: TransformInfo | None = None
    config: dict[str, Any] | None = None  # what else the model needs to rebuild itself
    quantized: Quantized | None = None
    tokenizer: StoredFile
    vocab: StoredFile
    encoder: EncoderFile | None = None
    weights: StoredFile
    held_out: StoredFile | None = None  # predictions for the validation rows, from before a refit
    left_out: StoredFile | None = None  # the validation rows that the `init` model had trained on
    seen_rows: StoredFile | None = None  # the rows that this model and those before it trained on
    metrics: list[StoredFile]
    training: TrainingSummary

    @property
    def outputs(self) -> int:
        return 1 if self.task == "regression" else len(self.labels)

    def runs_in_numpy(self, device: str) -> bool:
        """Return whether NumPy can run the trained weights, as it can fastText's linear layer."""
        is_linear = self.settings.model == "fasttext" and self.settings.loss != "hierarchical"
        return is_linear and device != "cuda"

    def needs_torch(self, device: str) -> bool:
        return bool(self.encoder) or not self.runs_in_numpy(device)

    def files(self) -> list[StoredFile]:
        optional = filter(None, [self.encoder, self.held_out, self.left_out, self.seen_rows])
        return [self.tokenizer, self.vocab, self.weights, *optional, *self.metrics]
