"""The settings of training. Each is a command-line flag and a keyword of the Python API."""

import math
import re
from dataclasses import dataclass
from typing import Any, Literal

from gramshard.runtime.errors import require, require_choice
from gramshard.schemas.registry import MODELS, ModelEntry
from gramshard.schemas.setting_fields import PathName, Settings, setting

Device = Literal["auto", "cpu", "cuda"]
Loss = Literal["softmax", "sampled", "hierarchical"]
OptimizerName = Literal["sgd", "adam", "adamw"]
Pooling = Literal["mean", "ends", "cls"]
Precision = Literal["auto", "fp32", "bf16"]
Schedule = Literal["linear", "cosine", "constant"]


@dataclass(frozen=True, kw_only=True)
class TrainSettings(Settings):
    """Everything that shapes a model's weights. What is left unset is chosen for the dataset."""

    TITLE = "Training"
    model: str = setting("fasttext", "NAME", f"One of {', '.join(MODELS)}, or FILE.py:CLASS.")
    epochs: int | None = setting(None, "N", "Epochs. All run, unless --patience is given.", least=1)
    batch_size: int | None = setting(None, "N", "Rows in a step, over all processes.", least=1)
    lr: float | None = setting(None, "RATE", "The learning rate. With fasttext's SGD, per row.")
    dim: int | None = setting(None, "N", "The size of an embedding.", least=1)
    seed: int = setting(0, "N", "Seeds the weights and the order of rows.", least=0, most=2**63 - 1)
    patience: int | None = setting(
        None, "N", "Stop early, after N epochs without a lower validation loss.", least=1
    )
    schedule: Schedule = setting("linear", "NAME", "The learning rate schedule.")
    clip: float | None = setting(None, "NORM", "Clip each parameter's gradient to this norm.")
    precision: Precision = setting(
        "auto", "NAME", "The dense layers' precision. auto is bf16 to tune an encoder on a GPU."
    )
    optimizer: OptimizerName | None = setting(None, "NAME", "The optimizer.", optional=True)
    loss: Loss | None = setting(
        None, "NAME", "The loss. fasttext samples its softmax above 1,024 classes.", optional=True
    )
    class_weights: str | None = setting(
        None, "WEIGHTS", "Either balanced, or weights such as spam=3,ham=0.5.", optional=True
    )
    max_tokens: int | None = setting(
        None,
        "N",
        "Fill each batch up to N padded tokens, in place of --batch-size.",
        least=1,
        optional=True,
    )
    accumulate: int | None = setting(
        None, "N", "Sum the gradients of N batches for each update.", least=1, optional=True
    )
    warmup: float | None = setting(
        None,
        "F",
        "Warm up over this share of the updates or, from 1, their number.",
        least=0,
        optional=True,
    )
    max_grad_norm: float | None = setting(
        None,
        "NORM",
        "Clip the global gradient norm to this. 0 turns it off.",
        least=0,
        optional=True,
    )
    init: str | None = setting(None, "MODEL", "Start from this model's weights.", optional=True)
    # A model takes those of the rest that its `defaults` name.
    feature_weights: bool | None = setting(
        None, None, "fasttext: whether to weight the features.", off="--plain-mean", optional=True
    )
    margin: float | None = setting(
        None,
        "M",
        "fasttext: the margin in the loss. 0 turns it off.",
        least=0,
        most=20,
        optional=True,
    )
    refit: bool | None = setting(
        None,
        None,
        "fasttext: whether to cross-validate, and then train on all rows.",
        off="--no-refit",
        optional=True,
    )
    layers: int | None = setting(None, "N", "bilstm: layers.", least=1, most=8_192, optional=True)
    width: int | None = setting(
        None, "N", "bilstm: the hidden size in each direction.", least=1, most=8_192, optional=True
    )
    pooling: Pooling | None = setting(
        None,
        "NAME",
        "The states to pool: mean, or ends for bilstm and cls for bert.",
        optional=True,
    )
    dense: int | None = setting(
        None, "N", "bilstm: the size of an extra dense layer.", least=0, most=65_536, optional=True
    )
    vectors: str | None = setting(
        None, "FILE", "bag, bilstm: GloVe, word2vec or fastText vectors, as text.", optional=True
    )
    freeze: bool | None = setting(
        None, None, "Whether pretrained weights are frozen.", off="--tune", optional=True
    )
    head_lr: float | None = setting(
        None,
        "RATE",
        "bert: the output layer's learning rate. 0 means that of the rest.",
        least=0,
        most=1_000,
        optional=True,
    )
    mask_position: int | None = setting(
        None, "N", "fill-mask: mask this position, not random ones.", least=1, optional=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.fullmatch(r".+\.py:\w+", self.model):
            require_choice("--model", self.model, [*MODELS, "FILE.py:CLASS"])
        self._normalize("vectors", self.vectors and str(self.vectors))
        self._normalize("init", self.init and str(self.init))
        if self.precision == "auto" and (self.freeze or not self.model_entry.needs_encoder):
            self._normalize("precision", "fp32")
        for flag, value in (("--lr", self.lr), ("--clip", self.clip)):
            require(value is None or 0 < value <= 1e38, f"{flag} must be above 0 and at most 1e38.")

    def identity(self) -> dict[str, Any]:
        """Leave out the softmax, as do the keys of the runs that are already stored."""
        return {
            name: x for name, x in super().identity().items() if (name, x) != ("loss", "softmax")
        }

    @property
    def keeps_last_epoch(self) -> bool:
        """True if the last epoch is kept, and not the one with the lowest validation loss."""
        return bool(self.margin or self.refit) and not self.patience

    @property
    def model_entry(self) -> ModelEntry:
        return MODELS.get(self.model, ModelEntry(self.model))


@dataclass(frozen=True, kw_only=True)
class LaunchSettings(Settings):
    """Where training runs. These change a model by rounding at most."""

    TITLE = "Running the training"
    nproc: int | None = setting(
        None, "N", "Processes on this machine. By default one, or the GPUs that help.", least=1
    )
    device: Device = setting("auto", "NAME", "The device. auto takes a GPU where that is faster.")
    checkpoint_seconds: float = setting(300.0, "S", "The time between checkpoints.", least=0)
    cache_dir: PathName | None = setting(
        None, "DIR", "Keep a local copy of the shards that are read from object storage."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.checkpoint_seconds < math.inf, "--checkpoint-seconds must be finite.")
