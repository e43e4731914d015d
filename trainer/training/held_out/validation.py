"""Score a model on rows that it did not train on, which are divided among the ranks."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from gramshard.inference.held_out import hash_rows
from gramshard.inference.priors import featureless_rows
from gramshard.inference.thresholds import ThresholdSearch
from gramshard.runtime.ragged import Array
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.manifest import Manifest
from gramshard.trainer.data.batch import Batch
from gramshard.trainer.distributed.collectives import all_gather_concat
from gramshard.trainer.distributed.process_group import ProcessGroup
from gramshard.trainer.models.base import Model
from gramshard.trainer.training.checkpoints import ValidationScore
from gramshard.trainer.training.held_out.calibration import Sample, fit_calibration
from gramshard.trainer.training.prefetch import PreparedBatch, mean_weight, open_stream, prefetch
from gramshard.trainer.training.setup import base_rates, label_rows

_ROWS, _PADDED_ROWS = 1_024, 64  # batch sizes, the second for a model that pads
_KEPT_TOKENS = 1_000_000
# Calibration takes as many rows as give this many logits, within these bounds.
_LOGITS, _MIN_ROWS, _MAX_ROWS = 2**21, 256, 20_000


class Totals(NamedTuple):
    """Sums over held-out rows. In regression, `right` sums their squared errors."""

    right: float
    rows: int


@dataclass(frozen=True)
class Validation:
    """Runs a model over held-out rows, numbered from 0. Every rank must make the same calls."""

    model: Model
    manifest: Manifest
    batches: Callable[[int], Iterable[Batch]]  # this rank's, given the global batch size
    rows: int
    group: ProcessGroup
    encoded: Array | None = None  # the rows' vectors, if the encoder is frozen

    @classmethod
    def of_split(
        cls, model: Model, dataset: Dataset, group: ProcessGroup, encoded: Array | None
    ) -> Self | None:
        """Return the validation on the dataset's `valid` split, if it has one."""
        if not (split := dataset.manifest.splits.get("valid")):
            return None
        budget = model.spec.settings.max_tokens
        stream = partial(open_stream, dataset, "valid", seed=0, group=group, max_tokens=budget)
        # Opening a stream takes longer than scoring a few rows does.
        batches = cache(lambda size: list(stream(size))) if split.tokens <= _KEPT_TOKENS else stream
        return cls(model, dataset.manifest, batches, split.rows, group, encoded)

    @torch.no_grad()
    def score(self) -> ValidationScore | None:
        """Return the loss and accuracy, or None if no row has a known label and feature.

        A margin makes a model overconfident, so such a model's loss is taken after calibration.
        """
        head = self.model.head
        sums = torch.zeros(4, dtype=torch.float64, device=self.group.device)
        for (_, _, targets), features in self._steps():
            hits, loss = head.hits(features, *targets), head.loss(features, *targets)
            counts = (hits & (targets[1] > 0)).sum(), torch.ones_like(hits).sum()
            sums += torch.stack([loss, targets[1].sum(), *counts])
        loss_sum, weight, right, total = self.group.sum_over_ranks(sums.tolist())
        if not weight:
            return None
        mean = loss_sum / weight
        if self.model.spec.settings.margin:
            mean = fit_calibration(head, [self.sample()], label_rows(self.manifest)).loss
        is_regression = self.manifest.settings.is_regression
        return ValidationScore(loss=mean, accuracy=None if is_regression else right / total)

    @torch.no_grad()
    def sample(self) -> Sample:
        """Return the logits of a sample of the rows, which is the same on every rank."""
        head, wanted = (
            self.model.head,
            min(max(_LOGITS // self.model.head.labels, _MIN_ROWS), _MAX_ROWS),
        )
        stride, pieces = math.ceil(self.rows / wanted), []
        for (batch, _, targets), features in self._steps():
            chosen = batch.rows % stride == 0
            pieces.append([x.cpu()[chosen] for x in (features, *targets[:2])])
        features, *own = map(torch.cat, zip(*pieces, strict=True))
        (flat,), targets = head.gather_targets([features.flatten()], own, self.group.size)
        features, *on_device = self.model.on_device((flat.view(-1, features.shape[1]), *targets))
        return Sample(head.logits(features, *on_device).cpu(), targets)

    @torch.no_grad()
    def predictions(self) -> Iterator[tuple[Batch, Array]]:
        """Yield this rank's batches with their probabilities, as a stored model would give them."""
        for step, features in self._steps():
            probabilities = self.model.head.probabilities(features).cpu().numpy()
            probabilities[self._copies[step.batch.rows.numpy()] == 0] = base_rates(self.manifest)
            yield step.batch, probabilities

    def count(self, search: ThresholdSearch) -> Totals:
        """Count every row once, as `eval` would, and add the predictions to `search`."""
        own, right = search.emptied(), 0.0
        for batch, probabilities in self.predictions():
            if self.manifest.settings.is_regression:
                right += np.square(probabilities[:, 0] - batch.targets.numpy(), dtype=float).sum()
            else:
                right += own.add(probabilities, batch.label_sets)
        right, *counts = self.group.sum_over_ranks([right, *own.counts.ravel()])
        search.counts += np.reshape(counts, search.counts.shape)
        return Totals(right, self.rows)

    def _steps(self) -> Iterator[tuple[PreparedBatch, Tensor]]:
        model = self.model.eval()
        batches = self.batches(_PADDED_ROWS if model.PADS else _ROWS)
        for step in prefetch(batches, model, None, self.encoded, mean_weight(self.manifest)):
            if model.spec.settings.model_entry.needs_labels:
                labels, weights, *others = step.targets
                shares = torch.from_numpy(self._copies[step.batch.rows.numpy()]).to(weights.device)
                step = step._replace(targets=(labels, weights * shares, *others))
            yield step, model.features(step.inputs, step.targets, self.encoded is not None)

    @cached_property
    def _copies(self) -> Array:
        """Each row's share of a weight of 1, which its copies split. Without a feature it has 0.

        Otherwise one much-repeated text could decide the calibration and the best epoch.
        """
        spec, pieces = self.model.spec, []
        for batch in self.batches(_ROWS):
            tokens, extras = batch.tokens, batch.bigrams
            hashes = hash_rows(tokens, extras)
            ngrams = extras if spec.settings.model_entry.reads_ngrams else None
            hashes[featureless_rows(tokens, ngrams, spec.rules, self.model.vector_width > 0)] = 0
            pieces.append([batch.rows.int(), torch.tensor(hashes.view(np.int32))])
        own = list(map(torch.cat, zip(*pieces, strict=True)))
        rows, halves = (x.numpy() for x in all_gather_concat(own, self.group.size))
        hashes = halves.view(np.uint64)
        _, texts, copies = np.unique(hashes, return_inverse=True, return_counts=True)
        shares = np.empty(len(rows), np.float32)
        shares[rows] = (hashes != 0) / copies[texts]
        return shares
