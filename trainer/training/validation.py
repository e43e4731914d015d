"""Passes over the `valid` split, shared out over the ranks, to score and to calibrate a model."""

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
from gramshard.runtime.ragged import Array, Ragged, offsets_of
from gramshard.schemas.dataset import Dataset
from gramshard.trainer.distributed.collectives import all_gather_concat
from gramshard.trainer.distributed.process_group import ProcessGroup
from gramshard.trainer.models.base import Model
from gramshard.trainer.training.calibration import calibrate
from gramshard.trainer.training.checkpoints import ValidationScore
from gramshard.trainer.training.prefetch import PreparedBatch, prefetch, stream_of
from gramshard.trainer.training.setup import base_rates_of, label_rows

_ROWS, _PADDED_ROWS = 1_024, 64
# Calibration takes as many rows as give this many logits, within these bounds.
_LOGITS, _FEWEST_ROWS, _MOST_ROWS = 2**21, 256, 20_000


class _RowWeights(NamedTuple):
    by_row: Array  # 1 shared among the copies of a text; 0 where the base rates are the answer
    base_rate_hits: int  # those of the latter rows that this answer gets right


@dataclass(frozen=True)
class Validation:
    model: Model
    dataset: Dataset
    encoded: Array | None  # the rows' vectors, if the encoder is frozen
    group: ProcessGroup

    @torch.no_grad()
    def score(self) -> ValidationScore | None:
        """None if there are no such rows, or training saw none of their labels or features."""
        if "valid" not in self.dataset.manifest.splits:
            return None
        head = self.model.head
        totals = torch.zeros(4, dtype=torch.float64, device=self.group.device)
        for (_, _, targets), features in self._steps():
            hits, loss = head.hits(features, *targets), head.loss(features, *targets)
            totals += torch.stack([loss, targets[1].sum(), hits.sum(), torch.ones_like(hits).sum()])
        loss_sum, weight, right, answers = self.group.add_up(totals.tolist())
        right += self._weights.base_rate_hits if self._weights else 0
        return ValidationScore(loss=loss_sum / weight, accuracy=right / answers) if weight else None

    @torch.no_grad()
    def calibrate(self) -> None:
        """Every rank fits its own head to the same rows."""
        assert self._weights
        wanted = min(max(_LOGITS // self.model.head.labels, _FEWEST_ROWS), _MOST_ROWS)
        stride, pieces = math.ceil(self.dataset.split("valid").rows / wanted), []
        for step, features in self._steps():
            numbers = step.batch.rows.numpy()
            chosen = np.flatnonzero(numbers % stride == 0)
            labels = step.batch.label_sets.take(chosen)
            facts = numbers[chosen], labels.values, labels.lengths
            counts = (torch.tensor(x, dtype=torch.int32) for x in facts)
            pieces.append([features.cpu()[chosen].flatten(), *counts])
        own = [torch.cat(parts) for parts in zip(*pieces, strict=True)]
        flat, rows, values, lengths = all_gather_concat(own, self.group.size)
        head = self.model.head
        targets = head.targets(Ragged(values.numpy(), offsets_of(lengths.numpy())))
        calibrate(
            head,
            flat.view(len(lengths), -1).to(self.group.device),
            self._weighted(self.model.on_device(targets), rows),
            label_rows(self.dataset.manifest),
        )

    def _steps(self) -> Iterator[tuple[PreparedBatch, Tensor]]:
        model = self.model.eval()
        size = _PADDED_ROWS if model.PADS else _ROWS
        stream = stream_of(self.dataset, "valid", size, 0, self.group)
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
        """Or one much-repeated text would choose the epoch. None for a model without labels."""
        if (rates := base_rates_of(self.model, self.dataset.manifest)) is None:
            return None
        pieces, hits = [], 0
        for batch in stream_of(self.dataset, "valid", _ROWS, 0, self.group):
            tokens = batch.tokens
            featureless = featureless_rows(tokens, batch.bigrams, self.model.spec.rules)
            labels = batch.label_sets.take(featureless)
            hits += int((labels.values == rates.argmax()).sum())
            hits += int((labels.lengths == 0).sum()) if rates.max() < 0.5 else 0
            hashes = _hash_rows(tokens)
            hashes[featureless] = 0
            pieces.append([batch.rows.int(), torch.tensor(hashes.view(np.int32))])
        own = [torch.cat(parts) for parts in zip(*pieces, strict=True)]
        rows, halves = (x.numpy() for x in all_gather_concat(own, self.group.size))
        hashes = halves.view(np.uint64)
        _, texts, copies = np.unique(hashes, return_inverse=True, return_counts=True)
        by_row = np.empty(len(rows), np.float32)
        by_row[rows] = (hashes != 0) / copies[texts]
        return _RowWeights(by_row, int(self.group.add_up([hits])[0]))


def _hash_rows(ids: Ragged) -> Array:
    rows = (ids.values.data[start:stop] for start, stop in pairwise(ids.offsets.tolist()))
    return np.fromiter(map(xxhash.xxh3_64_intdigest, rows), np.uint64)
