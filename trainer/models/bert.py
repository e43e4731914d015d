"""BERT and the other pretrained encoders."""

import math
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from gramshard.inference.bags import mean_bags
from gramshard.runtime.errors import GramshardError, require
from gramshard.runtime.messages import listed
from gramshard.runtime.ragged import Ragged
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.train_settings import TrainSettings
from gramshard.text.encoders import architectures
from gramshard.text.tokenizers.hugging_face import fetching
from gramshard.trainer.layers.heads import Head
from gramshard.trainer.layers.sparse_embedding import TensorBags
from gramshard.trainer.models.base import Model, Spec, Tensors
from gramshard.trainer.optim.optimizers import Optimizer, TorchOptimizer

# docs/encoders.md gives the accuracy that these reach.
_SMALL_CORPUS_ROWS = 2_000
_TUNED_UPDATES, _FROZEN_UPDATES = 200, 1_000  # a small corpus gets the epochs to make this many
_TUNED_EPOCHS, _FROZEN_EPOCHS = 20, 100  # but no more than these


class Bert(Model):
    """A pretrained encoder from Hugging Face, with a linear head on its pooled states."""

    SCALES_OVER_GPUS = True
    DEFAULTS: ClassVar[dict[str, Any]] = {"optimizer": "adamw", "dim": None, "freeze": False}

    @classmethod
    def defaults(cls, settings: TrainSettings, manifest: Manifest) -> dict[str, Any]:
        require(settings.pooling != "ends", "--model bert takes --pooling mean or --pooling cls.")
        train = manifest.splits["train"]
        is_small = train.rows < _SMALL_CORPUS_ROWS
        batch_size = settings.batch_size or (16 if is_small else 32)
        batches = train.tokens / settings.max_tokens if settings.max_tokens else 0
        updates = math.ceil((batches or train.rows / batch_size) / (settings.accumulate or 1))
        common = cls.fixed_defaults(settings) | {"batch_size": batch_size}
        if settings.freeze:
            epochs = min(max(math.ceil(_FROZEN_UPDATES / updates), 5), _FROZEN_EPOCHS)
            return common | {"epochs": epochs, "lr": 0.01, "pooling": "mean", "head_lr": None}
        epochs = settings.epochs or min(max(math.ceil(_TUNED_UPDATES / updates), 2), _TUNED_EPOCHS)
        lr = settings.lr or (5e-5 if is_small else 2e-5)
        # A new head has the same distance to go, however few the updates are.
        head_lr = max(lr, float(f"{min(1 / (epochs * updates), 0.01):.1g}"))
        schedule = {"epochs": epochs, "lr": lr, "head_lr": head_lr, "warmup": 0.1}
        # The mean is more accurate on few rows. The first position is quicker, and exports plainly.
        is_mean = is_small and not settings.pooling and _exports_mean(manifest)
        return common | schedule | {"max_grad_norm": 1.0, "pooling": "mean" if is_mean else "cls"}

    @classmethod
    def fixed_defaults(cls, settings: TrainSettings) -> dict[str, Any]:
        """Return the customary settings for BERT-base, which do not depend on the dataset."""
        require(settings.dim is None, f"--model {settings.model} takes no --dim.")
        lr = 1e-3 if settings.freeze else 2e-5
        return cls.DEFAULTS | {"epochs": 2, "batch_size": 32, "lr": lr}

    @classmethod
    def configure(cls, dataset: Dataset) -> dict[str, Any]:
        return _fetch_config(dataset.manifest)

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        assert spec.config
        self.rules = spec.rules
        with fetching("The encoder") as transformers, torch.no_grad():
            self.encoder = architectures.build_encoder(transformers, spec.config)
            self._ignores_padding = architectures.ignores_padding(self.encoder)
        self.encoder.requires_grad_(not spec.settings.freeze)
        self.longest = architectures.longest_row(self.encoder)
        self.head = self._make_head(self.encoder.config.hidden_size)

    def _make_head(self, width: int) -> Head:
        return self.spec.head(width)

    def initialize(self, dataset: Dataset) -> list[str]:
        name = str(dataset.manifest.settings.pretrained)
        remarks = [] if self.spec.settings.init else self._load_pretrained(name)
        if self.spec.vocabulary.first_bigram > self.encoder.config.vocab_size:
            raise GramshardError(f"The tokenizer of {name} has pieces that its encoder lacks.")
        if not self.spec.settings.freeze:
            architectures.freeze_unused(self.encoder)
        if dataset.split("train").buckets[-1].max_length > self.longest:
            limit = f"the encoder reads no more than {self.longest} pieces of a row"
            remarks.append(f"{limit}, in predict too")
        return remarks

    def _load_pretrained(self, name: str) -> list[str]:
        with fetching(name) as transformers:
            missing = architectures.load_pretrained(transformers, self.encoder, name)
        if missing:
            return [f"{name} lacks weights, which started at random: {listed(missing)}"]
        return []

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.encoder.train(mode and not self.spec.settings.freeze)  # no dropout when frozen
        return self

    @property
    def is_fixed(self) -> bool:
        return bool(self.spec.settings.freeze)

    @property
    def reads_segments(self) -> bool:
        """True if the rows are pairs, and both the tokenizer and the encoder have segment ids."""
        pair, kinds = self.rules.pair, getattr(self.encoder.config, "type_vocab_size", 0)
        return bool(pair and 0 < pair.second_segment < kinds)

    def optimizer(self) -> Optimizer:
        return _TwoRates(self) if self.spec.settings.head_lr else super().optimizer()

    def prepare(self, tokens: Ragged, bigrams: Ragged) -> Tensors:
        """Return the ids and the lengths, and for pairs the segment ids if the encoder has any."""
        tokens, pair = self.truncate(tokens), self.rules.pair
        ids, lengths = super().prepare(tokens, bigrams)
        if not (pair and self.reads_segments and len(tokens)):
            return ids, lengths
        return ids, lengths, torch.from_numpy(pair.segment_ids(tokens))

    def truncate(self, tokens: Ragged) -> Ragged:
        """Truncate the rows to the encoder's maximum length, as the tokenizer would."""
        if self.rules.pair:
            return self.rules.pair.truncate(tokens, self.longest)
        return tokens.truncate(self.longest, last_kept=self.rules.markers[1])

    def encode(self, *inputs: Tensor) -> Tensor:
        if self.spec.settings.pooling == "mean":
            return architectures.mean_state(self.states(*inputs), inputs[1])
        if architectures.has_bert_layers(self.encoder):
            return architectures.first_state(self.encoder, *inputs)
        return self.states(*inputs)[:, 0]

    def embed_words(self, tokens: Ragged, subwords: Ragged) -> Tensor:
        """Return the mean of the input embeddings of each word's pieces."""
        before, after = self.rules.markers
        positions = np.arange(len(tokens.values)) - tokens.offsets[tokens.value_rows()]
        lengths = np.repeat(tokens.lengths, tokens.lengths)
        is_piece = (lengths == 1) | ((positions >= before) & (positions < lengths - after))
        bags = mean_bags(tokens.keep_values(is_piece))
        ids, weights, offsets = self.on_device(TensorBags.of(bags))
        table = self.encoder.get_input_embeddings().weight
        return embedding_bag(ids, table, offsets[:-1], mode="sum", per_sample_weights=weights)

    def states(self, *inputs: Tensor) -> Tensor:
        """Return the encoder's last hidden states, shaped `[rows, positions, width]`."""
        if self._ignores_padding:
            return architectures.padded_states(self.encoder, *inputs)
        return architectures.unpadded_states(self.encoder, *inputs)


def _fetch_config(manifest: Manifest) -> dict[str, Any]:
    name = str(manifest.settings.pretrained)
    with fetching(name) as transformers:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        return architectures.plain_config(transformers, config.to_dict())


def _exports_mean(manifest: Manifest) -> bool:
    """Return whether transformers' own classifier can express mean pooling for this dataset."""
    config = _fetch_config(manifest)
    width = config.get("hidden_size") or config.get("dim", 0)
    has_room = 2 * max(len(manifest.trained_labels), 1) + 2 <= width
    return config["model_type"] in architectures.EXPORTS_MEAN and has_room


class _TwoRates(Optimizer):
    """Updates the encoder at the usual learning rate, and the head at `head_lr`."""

    def __init__(self, model: Bert) -> None:
        settings = model.spec.settings
        assert settings.head_lr
        self._head_lr = settings.head_lr
        modules = {"head": model.head} | ({} if settings.freeze else {"encoder": model.encoder})
        self._parts = {name: TorchOptimizer(x, settings) for name, x in modules.items()}

    def step(self, lr: float, decay: float) -> None:
        for name, part in self._parts.items():
            part.step(self._head_lr if name == "head" else lr, decay)

    def state(self) -> dict[str, Tensor]:
        parts = self._parts.items()
        return {f"{name}.{key}": x for name, part in parts for key, x in part.state().items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        for name, part in self._parts.items():
            own = (key for key in state if key.startswith(f"{name}."))
            part.restore({key.partition(".")[2]: state[key] for key in own})
