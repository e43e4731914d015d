"""Score a model on rows that it did not train on, which are divided among the ranks."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from gramshard.inference.held_out import hash_rows
from gramshard.inference.priors import featureless_rows
from gramshard.inference.thresholds import ThresholdSearch
from gramshard.runtime.ragged import Array
from gramshard.schemas.manifest import Manifest
from gramshard.trainer.data.batch import Batch
from gramshard.trainer.distributed.collectives import all_gather_concat
from gramshard.trainer.distributed.process_group import ProcessGroup
from gramshard.trainer.models.base import Model
from gramshard.trainer.training.checkpoints import ValidationScore
from gramshard.trainer.training.held_out.calibration import Sample, fit_calibration, sample_size
from gramshard.trainer.training.held_out.seen_rows import SeenRows
from gramshard.trainer.training.prefetch import PreparedBatch, mean_weight, open_stream, prefetch
from gramshard.trainer.training.setup import base_rates, label_rows

_ROWS, _PADDED_ROWS = 1_024, 64  # batch sizes, the second for a model that pads
_BATCH_LOGITS = 2**22  # a larger array costs more in page faults than in arithmetic
_KEPT_TOKENS, _KEPT_ROWS, _KEPT_LOGITS = 1_000_000, 30_000, 2**24  # fewer stay in memory


class Totals(NamedTuple):
    """Sums over held-out rows. In regression, `right` sums their squared errors."""

    right: float
    rows: int


@dataclass
class Validation:
    """Runs a model over held-out rows, numbered from 0. Every rank must make the same calls."""

    model: Model
    manifest: Manifest
    batches: Callable[[int], Iterable[Batch]]  # this rank's, given the global batch size
    is_counted: Array  # for each row: not if the model that this one started from trained on it
    group: ProcessGroup
    encoded: Array | None = None  # the rows' vectors, if the encoder is frozen
    is_in_memory: bool = True
    _kept: list[tuple[PreparedBatch, Tensor]] = field(default_factory=list)

    @classmethod
    def of_split(
        cls, model: Model, seen: SeenRows, group: ProcessGroup, encoded: Array | None
    ) -> Self | None:
        """Return the validation on the dataset's `valid` split, if it has enough unseen rows."""
        dataset, budget = seen.dataset, model.spec.settings.max_tokens
        split = dataset.manifest.splits.get("valid")
        if not (split and seen.leaves_enough(seen.mask("valid"))):
            return None
        stream = partial(open_stream, dataset, "valid", seed=0, group=group, max_tokens=budget)
        # Opening a stream takes longer than scoring a few rows does.
        is_small = split.tokens <= _KEPT_TOKENS
        batches = cache(lambda size: list(stream(size))) if is_small else stream
        return cls(model, dataset.manifest, batches, ~seen.mask("valid"), group, encoded, is_small)

    @torch.no_grad()
    def encode(self) -> None:
        """Keep the rows' vectors if they are few. Until the next call, only the head may change."""
        rows, self._kept = len(self.is_counted), []
        if self.is_in_memory and rows <= min(_KEPT_ROWS, _KEPT_LOGITS // self.model.head.labels):
            self._kept = [(step._replace(inputs=()), features) for step, features in self._steps()]

    @torch.no_grad()
    def score(self) -> ValidationScore | None:
        """Return the loss and accuracy, or None if no row has a known label and feature.

        A margin makes a model overconfident, so such a model's loss is taken after calibration.
        """
        head, has_margin = self.model.head, self.model.spec.settings.margin
        if has_margin:
            self.encode()
        sums = torch.zeros(4, dtype=torch.float64, device=self.group.device)
        for (_, _, targets), features in self._steps():
            hits, loss = head.score(features, *targets)
            counts = (hits & (targets[1] > 0)).sum(), torch.ones_like(hits).sum()
            sums += torch.stack([loss, targets[1].sum(), *counts])
        loss_sum, weight, right, total = self.group.sum_over_ranks(sums.tolist())
        total -= np.count_nonzero(~self.is_counted)
        if not weight:
            return None
        mean = loss_sum / weight
        if has_margin:
            mean = fit_calibration(head, [self.sample()], label_rows(self.manifest)).loss
        is_regression = self.manifest.settings.is_regression
        return ValidationScore(loss=mean, accuracy=None if is_regression else right / total)

    @torch.no_grad()
    def sample(self) -> Sample:
        """Return the logits of a sample of the rows, which is the same on every rank."""
        head, counted, pieces = self.model.head, np.flatnonzero(self.is_counted), []
        is_chosen = torch.zeros(len(self.is_counted), dtype=torch.bool)
        is_chosen[counted[:: math.ceil(len(counted) / sample_size(head))]] = True
        for (batch, _, targets), features in self._steps():
            chosen = is_chosen[batch.rows]
            pieces.append([x.cpu()[chosen] for x in (features, *targets[:2])])
        features, *own = map(torch.cat, zip(*pieces, strict=True))
        (flat,), targets = head.gather_targets([features.flatten()], own, self.group.size)
        features, *on_device = self.model.on_device((flat.view(-1, features.shape[1]), *targets))
        return Sample(head.logits(features, *on_device).cpu(), targets)

    @torch.no_grad()
    def predictions(self) -> Iterator[tuple[Batch, Array]]:
        """Yield this rank's batches with their probabilities, as a stored model would give them."""
        rates = base_rates(self.manifest)
        for step, features in self._steps():
            probabilities = self.model.head.probabilities(features).cpu().numpy()
            probabilities[self._copies[step.batch.rows.numpy()] == 0] = rates
            yield step.batch, probabilities

    def count(self, search: ThresholdSearch) -> Totals:
        """Count every row once, as `eval` would, and add the predictions to `search`."""
        own, right = search.emptied(), 0.0
        for batch, probabilities in self.predictions():
            rows = np.flatnonzero(self.is_counted[batch.rows.numpy()])
            if self.manifest.settings.is_regression:
                errors = probabilities[:, 0] - batch.targets.numpy()
                right += np.square(errors[rows], dtype=float).sum()
            else:
                right += own.add(probabilities[rows], batch.label_sets.take(rows))
        right, *counts = self.group.sum_over_ranks([right, *own.counts.ravel()])
        search.counts += np.reshape(counts, search.counts.shape)
        return Totals(right, int(self.is_counted.sum()))

    def _steps(self) -> Iterator[tuple[PreparedBatch, Tensor]]:
        if self._kept:
            yield from self._kept
            return
        model = self.model.eval()
        rows = min(max(_BATCH_LOGITS // model.head.labels, _PADDED_ROWS), _ROWS)
        batches = self.batches(_PADDED_ROWS if model.PADS else rows)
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
        shares *= self.is_counted
        return shares
