"""Score and calibrate a model on the `valid` split, whose rows are divided among the ranks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
import xxhash
from torch import Tensor

from gramshard.inference.priors import featureless_rows
from gramshard.inference.thresholds import ThresholdCounts
from gramshard.runtime.ragged import Array, Ragged, offsets_of
from gramshard.schemas.dataset import Dataset
from gramshard.trainer.data.batch import Batch
from gramshard.trainer.distributed.collectives import all_gather_concat
from gramshard.trainer.distributed.process_group import ProcessGroup
from gramshard.trainer.models.base import Model
from gramshard.trainer.training.calibration import calibrate
from gramshard.trainer.training.checkpoints import ValidationScore
from gramshard.trainer.training.prefetch import PreparedBatch, open_stream, prefetch
from gramshard.trainer.training.setup import class_priors, label_rows

_ROWS, _PADDED_ROWS = 1_024, 64  # batch sizes, the second for a model that pads
# Calibration takes as many rows as give this many logits, within these bounds.
_LOGITS, _MIN_ROWS, _MAX_ROWS = 2**21, 256, 20_000


class _RowWeights(NamedTuple):
    by_row: Array  # a text's copies share a weight of 1; a row with no known feature has 0
    priors: Array
    prior_hits: int  # how many of the latter rows the class priors predict correctly


@dataclass(frozen=True)
class Validation:
    """Runs a model over the validation rows. Every rank must make the same calls."""

    model: Model
    dataset: Dataset
    encoded: Array | None  # the rows' vectors, if the encoder is frozen
    group: ProcessGroup

    @torch.no_grad()
    def score(self, thresholds: ThresholdCounts | None = None) -> ValidationScore | None:
        """Return the loss and accuracy, or None if no row has a known label and feature.

        The predictions of all ranks are also counted into `thresholds`, if that is given.
        """
        if "valid" not in self.dataset.manifest.splits:
            return None
        head = self.model.head
        sums = torch.zeros(4, dtype=torch.float64, device=self.group.device)
        for (batch, _, targets), features in self._steps():
            hits, loss = head.hits(features, *targets), head.loss(features, *targets)
            sums += torch.stack([loss, targets[1].sum(), hits.sum(), torch.ones_like(hits).sum()])
            if thresholds:
                thresholds.add(*self._predictions(batch, features, targets[0]))
        if thresholds:
            thresholds.counts[:] = [
                self.group.sum_over_ranks(x) for x in thresholds.counts.tolist()
            ]
        loss_sum, weight, right, total = self.group.sum_over_ranks(sums.tolist())
        right += self._weights.prior_hits if self._weights else 0
        return ValidationScore(loss=loss_sum / weight, accuracy=right / total) if weight else None

    @torch.no_grad()
    def calibrate(self) -> None:
        """Calibrate the head on a sample of the rows. Every rank fits its copy to the same ones."""
        assert self._weights
        wanted = min(max(_LOGITS // self.model.head.labels, _MIN_ROWS), _MAX_ROWS)
        stride, pieces = math.ceil(self.dataset.split("valid").rows / wanted), []
        for step, features in self._steps():
            numbers = step.batch.rows.numpy()
            chosen = np.flatnonzero(numbers % stride == 0)
            labels = step.batch.label_sets.take(chosen)
            arrays = numbers[chosen], labels.values, labels.lengths
            integers = (torch.tensor(x, dtype=torch.int32) for x in arrays)
            pieces.append([features.cpu()[chosen].flatten(), *integers])
        flat, rows, values, lengths = self._gather(pieces)
        head, features = self.model.head, flat.view(len(lengths), -1).to(self.group.device)
        targets = head.targets(Ragged(values.numpy(), offsets_of(lengths.numpy())))
        targets = self._weighted(self.model.on_device(targets), rows)
        calibrate(head, features, targets, label_rows(self.dataset.manifest))

    def _predictions(self, batch: Batch, features: Tensor, target: Tensor) -> tuple[Array, Array]:
        """Return the probabilities that a threshold applies to, and whether each is right.

        These are as `eval` would count them: copies too, and priors for a row with no feature.
        """
        assert self._weights
        probabilities = self.model.head.probabilities(features).cpu().numpy()
        probabilities[self._weights.by_row[batch.rows.numpy()] == 0] = self._weights.priors
        if self.model.spec.several_labels:
            return probabilities, target.cpu().numpy() > 0
        return probabilities.max(axis=1), probabilities.argmax(axis=1) == batch.label_sets.values

    def _gather(self, batches: list[list[Tensor]]) -> list[Tensor]:
        """Concatenate each of a batch's tensors over all batches and all ranks."""
        own = [torch.cat(parts) for parts in zip(*batches, strict=True)]
        return all_gather_concat(own, self.group.size)

    def _steps(self) -> Iterator[tuple[PreparedBatch, Tensor]]:
        model = self.model.eval()
        size = _PADDED_ROWS if model.PADS else _ROWS
        stream = open_stream(self.dataset, "valid", size, 0, self.group)
        for step in prefetch(stream, model, None, self.encoded):
            step = step._replace(targets=self._weighted(step.targets, step.batch.rows))
            yield step, model.features(step.inputs, step.targets, self.encoded is not None)

    def _weighted(self, targets: tuple[Tensor, ...], rows: Tensor) -> tuple[Tensor, ...]:
        if not self._weights:
            return targets
        weights = torch.from_numpy(self._weights.by_row[rows.numpy()]).to(self.group.device)
        return targets[0], targets[1] * weights, *targets[2:]

    @cached_property
    def _weights(self) -> _RowWeights | None:
        """The rows' weights, or None for a model without labels.

        Without them, one much-repeated text could decide which epoch is best.
        """
        if (priors := class_priors(self.model, self.dataset.manifest)) is None:
            return None
        pieces, hits = [], 0
        for batch in open_stream(self.dataset, "valid", _ROWS, 0, self.group):
            tokens = batch.tokens
            featureless = featureless_rows(tokens, batch.bigrams, self.model.spec.rules)
            labels = batch.label_sets.take(featureless)
            hits += int((labels.values == priors.argmax()).sum())
            if priors.max() < 0.5:
                hits += int((labels.lengths == 0).sum())
            hashes = _hash_rows(tokens)
            hashes[featureless] = 0
            pieces.append([batch.rows.int(), torch.tensor(hashes.view(np.int32))])
        rows, halves = (x.numpy() for x in self._gather(pieces))
        hashes = halves.view(np.uint64)
        _, texts, copies = np.unique(hashes, return_inverse=True, return_counts=True)
        by_row = np.empty(len(rows), np.float32)
        by_row[rows] = (hashes != 0) / copies[texts]
        return _RowWeights(by_row, priors, int(self.group.sum_over_ranks([hits])[0]))


def _hash_rows(ids: Ragged) -> Array:
    rows = (ids.values.data[start:stop] for start, stop in pairwise(ids.offsets.tolist()))
    return np.fromiter(map(xxhash.xxh3_64_intdigest, rows), np.uint64)
