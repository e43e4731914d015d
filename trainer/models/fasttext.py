"""The fastText model, which is the default."""

import math
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from gramshard.inference.features import Features
from gramshard.runtime.ragged import Ragged
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.shards.loaded_rows import LoadedRows
from gramshard.schemas.train_settings import TrainSettings
from gramshard.trainer.layers.damping import Damping
from gramshard.trainer.layers.heads import Softmax
from gramshard.trainer.layers.sparse_embedding import SparseEmbedding, TensorBags
from gramshard.trainer.models.base import FusedStep, Model, Spec, Tensors
from gramshard.trainer.models.feature_weights import FeatureCounts, feature_weights
from gramshard.trainer.optim.fused_step import FusedSGD
from gramshard.trainer.optim.optimizers import Optimizer
from gramshard.trainer.optim.sparse_sgd import SparseSGD

# These were all tuned on validation rows: see docs/models.md.
_BATCH_SIZE = 256
_EPOCHS, _SMALL_CORPUS_EPOCHS, _SMALL_CORPUS_ROWS = 5, 15, 3_000
_ADAM_LR = 0.02
_REFIT_TOKENS, _REFIT_PROBABILITIES = 5_000_000, 2**22
_SAMPLED_TOKENS = 3_000_000  # character n-grams are counted in about this many
_TABLE_FLOATS, _HEAD_FLOATS = 2**26, 2**18  # `dim` exceeds 128 only within these sizes
_GPU_HEAD_FLOATS = 2**17  # with a smaller linear layer CPUs are quicker: see docs/performance.md


class FastText(Model):
    """fastText's architecture. By default it weights the features, where fastText averages them."""

    PADS, IS_LINEAR, EMBEDS_NGRAMS = False, True, True
    feature_weights: Tensor

    @classmethod
    def defaults(cls, settings: TrainSettings, manifest: Manifest) -> dict[str, Any]:
        labels, train = max(len(manifest.trained_labels), 1), manifest.splits["train"]
        # A plain mean's gradients are too small for SGD at these learning rates. None means SGD.
        optimizer = settings.optimizer or ("adam" if settings.feature_weights is False else None)
        sgd_lr = round(min(max(math.sqrt(labels) / 4, 0.5), 4.0), 2)
        affordable = min(_TABLE_FLOATS // manifest.vocab.size, _HEAD_FLOATS // labels) // 16 * 16
        widest = max(affordable, 128) if settings.loss == "softmax" else 128
        defaults = {
            "epochs": _SMALL_CORPUS_EPOCHS if train.rows < _SMALL_CORPUS_ROWS else _EPOCHS,
            "batch_size": _BATCH_SIZE,
            "optimizer": optimizer,
            "lr": sgd_lr if optimizer in (None, "sgd") else _ADAM_LR,
            "dim": min(max(labels, 16), widest),
            **dict.fromkeys(("feature_weights", "margin", "refit")),
        }
        if not (manifest.folds and optimizer in (None, "sgd") and settings.loss == "softmax"):
            return defaults
        valid_rows = manifest.splits["valid"].rows if "valid" in manifest.splits else 0
        is_cheap = train.tokens <= _REFIT_TOKENS and valid_rows * labels <= _REFIT_PROBABILITIES
        refits = manifest.folds.may_refit and is_cheap if settings.refit is None else settings.refit
        defaults["refit"] = refits or None
        # A margin makes a model overconfident, so there must be rows to calibrate it on.
        if settings.margin != 0 and (refits or valid_rows) and not manifest.settings.is_regression:
            several = manifest.settings.labels == "several"
            defaults |= {"margin": 3.0, "lr": 4.0} if several else {"margin": 2.0, "lr": 2 * sgd_lr}
        return defaults

    @classmethod
    def gains_from_gpu(cls, settings: TrainSettings, manifest: Manifest) -> bool:
        clips = settings.clip or settings.max_grad_norm
        is_plain = settings.optimizer in (None, "sgd") and not clips
        head_floats = len(manifest.trained_labels) * (settings.dim or 0)
        has_large_head = settings.loss == "softmax" and head_floats >= _GPU_HEAD_FLOATS
        return not is_plain or settings.precision == "bf16" or has_large_head

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        assert spec.settings.dim
        self.register_buffer("feature_weights", torch.zeros(spec.vocabulary.size))
        self.table = SparseEmbedding(spec.vocabulary.size, spec.settings.dim)
        self.head = spec.head(spec.settings.dim)

    def initialize(self, dataset: Dataset) -> list[str]:
        spec, train = self.spec, dataset.split("train")
        counts = FeatureCounts.stored_in(spec.vocabulary, train.rows)
        if spec.vocabulary.subwords:
            blocks = dataset.blocks("train")[:: max(train.tokens // _SAMPLED_TOKENS, 1)]
            sample = LoadedRows.from_blocks(list(dataset.read_blocks("train", blocks)))
            counts = counts.extended(self.count_features(sample))
        self.reset(counts)
        return []

    def count_features(self, rows: LoadedRows) -> FeatureCounts:
        """Return the statistics that these rows give each id."""
        ids = rows.tokens.joined(self._features.with_subwords(rows.tokens, rows.bigrams))
        return FeatureCounts.of_rows(ids, rows.labels, self.spec.vocabulary, self.spec.labels)

    @torch.no_grad()
    def reset(self, counts: FeatureCounts) -> None:
        """Set the first weights, for training on rows with these statistics."""
        spec = self.spec
        weights = feature_weights(counts, spec.vocabulary, spec.labels)
        self.feature_weights.copy_(torch.from_numpy(weights))
        self.table.weight.zero_()
        if self._is_sgd and spec.settings.feature_weights is not False:
            self.table.damping = Damping(counts.documents)
        torch.default_generator.manual_seed(spec.settings.seed)
        if spec.settings.feature_weights is not False or not isinstance(self.head, Softmax):
            self.head.spread()
        else:
            nn.init.xavier_uniform_(self.head.weight)

    def prepare(self, tokens: Ragged, bigrams: Ragged) -> Tensors:
        return TensorBags.of(self._features.bags(tokens, bigrams))

    def encode(self, *inputs: Tensor) -> Tensor:
        return self.table.sum(TensorBags(*inputs))

    def optimizer(self) -> Optimizer:
        return SparseSGD(self.table, self.head) if self._is_sgd else super().optimizer()

    def fused_step(self) -> FusedStep | None:
        return FusedSGD(self.table, self.head) if self._is_sgd else None

    @property
    def _is_sgd(self) -> bool:
        return self.spec.settings.optimizer in (None, "sgd")

    @cached_property
    def _features(self) -> Features:
        """It shares the weights that `reset` sets, until the model moves to a GPU."""
        weights = self.feature_weights.cpu().numpy()
        return Features(self.spec.vocabulary, self.spec.settings, weights)
