"""The fastText model, which is the default."""

import math
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gramshard.inference.bags import Bags
from gramshard.inference.features import Features
from gramshard.runtime.hashing import random_ints, splitmix64
from gramshard.runtime.ragged import Array, Ragged
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.shards.loaded_rows import LoadedRows
from gramshard.schemas.train_settings import TrainSettings
from gramshard.trainer.data.batch import Batch
from gramshard.trainer.layers.damping import Averaging, Damping
from gramshard.trainer.layers.heads import Softmax
from gramshard.trainer.layers.sampled_softmax import SampledSoftmax
from gramshard.trainer.layers.sparse_embedding import SparseEmbedding, TensorBags
from gramshard.trainer.models.base import FusedStep, Model, Spec, Tensors
from gramshard.trainer.models.fasttext_defaults import default_settings
from gramshard.trainer.models.feature_weights import FeatureCounts, feature_weights
from gramshard.trainer.optim.fused_step import FusedSGD
from gramshard.trainer.optim.optimizers import Optimizer
from gramshard.trainer.optim.sparse_sgd import SparseSGD

_SAMPLED_TOKENS = 3_000_000  # what the build did not count is counted in about this many
_MAX_WEIGHT, _MAX_REGRESSION_WEIGHT = 24, 4  # a heavier row's own step would overshoot
_CACHED_TOKENS = 1_500_000  # with character n-grams, their bags take up to about 250 MB
_VECTOR_LENGTH = 0.7  # beside the n-grams' length of 1; tuned on held-out rows
_MUTED = 1e-3  # not 0, as damping reads the n-grams' relative weights
_GPU_HEAD_FLOATS = 2**17  # with a smaller linear layer CPUs are quicker: see docs/performance.md


class FastText(Model):
    """fastText's architecture. By default it weights the features, where fastText averages them."""

    PADS, IS_LINEAR, EMBEDS_NGRAMS = False, True, True
    feature_weights: Tensor
    vector_moments: Tensor | None  # the sentence vectors' mean, and their scale

    @classmethod
    def defaults(cls, settings: TrainSettings, manifest: Manifest) -> dict[str, Any]:
        return default_settings(settings, manifest)

    @classmethod
    def gains_from_gpu(cls, settings: TrainSettings, manifest: Manifest) -> bool:
        clips = settings.clip or settings.max_grad_norm
        is_plain = settings.optimizer in (None, "sgd") and not clips
        head_floats = len(manifest.trained_labels) * (settings.dim or 0)
        has_large_head = settings.loss == "softmax" and head_floats >= _GPU_HEAD_FLOATS
        return not is_plain or settings.precision == "bf16" or has_large_head

    @classmethod
    def configure(cls, dataset: Dataset) -> dict[str, Any] | None:
        return {"vector_width": width} if (width := dataset.manifest.vector_width) else None

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        assert spec.settings.dim
        self.register_buffer("feature_weights", torch.zeros(spec.vocabulary.size))
        self.vector_width = width = (spec.config or {}).get("vector_width", 0)
        self.register_buffer("vector_moments", torch.zeros(2, width) if width else None)
        self.table = SparseEmbedding(spec.vocabulary.size + width, spec.settings.dim)
        is_sampled, dim = spec.settings.loss == "sampled", spec.settings.dim
        self.head = SampledSoftmax(dim, spec.labels) if is_sampled else spec.head(dim)
        # The training rows' bags by row number, if they are few enough to keep.
        self._training_bags: Callable[[], Bags] | None = None
        # The table alone can express any linear model, and these losses would grow the head.
        grows = not is_sampled and bool(spec.settings.margin or self._is_regression)
        self._has_frozen_head = self._is_sgd and spec.labels <= dim and grows
        self.head.requires_grad_(not self._has_frozen_head)

    def initialize(self, dataset: Dataset) -> list[str]:
        self._initialize_from(dataset)
        remark = f"the loss was a sampled softmax over the {self.spec.labels:,} labels"
        return [remark] if isinstance(self.head, SampledSoftmax) else []

    def _initialize_from(self, dataset: Dataset) -> None:
        vocabulary, train = self.spec.vocabulary, dataset.split("train")
        counts = FeatureCounts.stored_in(vocabulary, train.rows)
        if self._is_regression:  # the build has no classes to contrast
            counts = FeatureCounts(train.rows, np.zeros(0), np.zeros(0))
        is_counted = len(counts.documents) == vocabulary.size
        if is_counted and not self.vector_width and train.tokens > _CACHED_TOKENS:
            self._reset(counts)
            return
        blocks = dataset.blocks("train")[:: max(train.tokens // _SAMPLED_TOKENS, 1)]
        rows = LoadedRows.from_blocks(list(dataset.read_blocks("train", blocks)))
        self._measure_vectors(rows)
        self._reset(counts if is_counted else counts.extended(self._count_features(rows)))
        if len(rows.numbers) == train.rows:
            self._keep_bags(rows.take(np.argsort(rows.numbers)))

    def initialize_on(self, rows: LoadedRows) -> None:
        """Prepare to train on these rows, numbered from 0, and ignore the dataset's statistics."""
        self._measure_vectors(rows)
        self._reset(self._count_features(rows))
        self._keep_bags(rows)

    def forget_rows(self) -> None:
        """Free what was kept for training."""
        self._training_bags = None

    def _keep_bags(self, rows: LoadedRows) -> None:
        if len(rows.tokens.values) <= _CACHED_TOKENS and not self.vector_width:
            # They are made on first use, since a checkpoint may yet bring other feature weights.
            self._training_bags = cache(partial(self._features.bags, rows.tokens, rows.bigrams))

    def _measure_vectors(self, rows: LoadedRows) -> None:
        """Centre the vectors, since some encoders give all texts nearly the same direction."""
        if self.vector_moments is not None and (vectors := rows.vectors()) is not None:
            mean = vectors.mean(axis=0, dtype=np.float64)
            spread = math.sqrt(max(1 - mean @ mean, 1e-4))  # as each vector has unit length
            self.vector_moments[0] = torch.from_numpy(mean)
            self.vector_moments[1] = _VECTOR_LENGTH / spread

    def _count_features(self, rows: LoadedRows) -> FeatureCounts:
        """Return the statistics that these rows give each id."""
        ids = rows.tokens.joined(self._features.with_subwords(rows.tokens, rows.bigrams))
        if not self._is_regression:
            return FeatureCounts.of_rows(ids, rows.labels, self.spec.vocabulary, self.spec.labels)
        targets = rows.columns["target"].to_numpy()
        is_high = Ragged(
            (targets > targets.mean(dtype=float)).astype(np.int32), np.arange(len(ids) + 1)
        )
        return FeatureCounts.of_rows(ids, is_high, self.spec.vocabulary, 2)

    @torch.no_grad()
    def _reset(self, counts: FeatureCounts) -> None:
        """Set the first weights, for training on rows with these statistics."""
        spec = self.spec
        weights = feature_weights(counts, spec.vocabulary, spec.labels)
        self.feature_weights.copy_(torch.from_numpy(weights))
        self.table.weight.zero_()
        if self._is_sgd and self._is_regression:
            self.table.averaging = Averaging(spec.vocabulary.size, self.vector_width)
        elif self._is_sgd and spec.settings.feature_weights is not False:
            self.table.damping = Damping(
                counts.documents, self.vector_width, bool(spec.vocabulary.subwords)
            )
        torch.default_generator.manual_seed(spec.settings.seed)
        if self._has_frozen_head:
            nn.init.eye_(self.head.get_parameter("weight"))  # the fused step then needs no product
        elif spec.settings.feature_weights is not False or not isinstance(self.head, Softmax):
            self.head.spread()
        else:
            nn.init.xavier_uniform_(self.head.weight)

    def prepare(self, tokens: Ragged, bigrams: Ragged, vectors: Array | None = None) -> Tensors:
        return TensorBags.of(self._features.bags(tokens, bigrams, vectors))

    def example(self, batch: Batch, epoch: int | None) -> tuple[Tensors, Tensors]:
        if self._training_bags and epoch is not None:
            bags = self._training_bags().take(batch.rows.numpy())
        else:
            vectors = batch.vectors.numpy() if self.vector_width else None
            bags = self._features.bags(batch.tokens, batch.bigrams, vectors)
        targets = self.head.targets_of(batch)
        if self.spec.settings.margin and epoch is not None:
            damping, every = self.table.damping, np.ones(len(targets[0]), np.float32)
            targets += (torch.from_numpy(damping.margin_shares(bags) if damping else every),)
            bags = self._with_dropout(bags, batch, epoch) if self.vector_width else bags
        return TensorBags.of(bags), targets

    def _with_dropout(self, bags: Bags, batch: Batch, epoch: int) -> Bags:
        """Mute the n-grams of half the rows, or they would leave the vectors little to learn."""
        (seed,) = random_ints(1, self.spec.settings.seed, epoch, "dropout")
        is_muted = np.repeat(splitmix64(batch.rows.numpy() + seed) % 2 == 0, np.diff(bags.offsets))
        bags.weights[is_muted & (bags.ids < self.spec.vocabulary.size)] *= _MUTED
        return bags

    def encode(self, *inputs: Tensor) -> Tensor:
        return self.table.sum(TensorBags(*inputs))

    def optimizer(self) -> Optimizer:
        return SparseSGD(self.table, self.head) if self._is_sgd else super().optimizer()

    def fused_step(self) -> FusedStep | None:
        return FusedSGD(self.table, self.head) if self._is_sgd else None

    @property
    def max_row_weight(self) -> float:
        if not self._is_sgd:
            return super().max_row_weight
        return _MAX_REGRESSION_WEIGHT if self._is_regression else _MAX_WEIGHT

    @property
    def _is_regression(self) -> bool:
        return self.spec.task == "regression"

    @property
    def _is_sgd(self) -> bool:
        return self.spec.settings.optimizer in (None, "sgd")

    @cached_property
    def _features(self) -> Features:
        """It shares the weights that `_reset` sets, until the model moves to a GPU."""
        weights = self.feature_weights.cpu().numpy()
        moments = None if self.vector_moments is None else self.vector_moments.cpu().numpy()
        return Features(self.spec.vocabulary, self.spec.settings, weights, moments)
