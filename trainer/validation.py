"""Passes over the `valid` split, shared out over the ranks, to score and to calibrate a model."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gramshard.schemas.dataset import Dataset
from gramshard.schemas.ragged import Array, Ragged, offsets_of
from gramshard.trainer.calibration import calibrate
from gramshard.trainer.checkpoints import Score
from gramshard.trainer.creation import label_rows
from gramshard.trainer.feeding import Step, feed, stream_of
from gramshard.trainer.group import Group
from gramshard.trainer.models.base import Model
from gramshard.trainer.models.sparse_table import concatenate_over_ranks

_ROWS, _PADDED_ROWS = 1_024, 64
# Calibration takes as many rows as give this many logits, within these bounds.
_LOGITS, _FEWEST_ROWS, _MOST_ROWS = 2**21, 256, 20_000


@dataclass(frozen=True)
class Validation:
    model: Model
    dataset: Dataset
    encoded: Array | None  # the rows' vectors, if the encoder is frozen
    group: Group

    @torch.no_grad()
    def score(self) -> Score | None:
        """None if there are no such rows, or training saw none of their labels."""
        if "valid" not in self.dataset.manifest.splits:
            return None
        head = self.model.head
        totals = torch.zeros(4, dtype=torch.float64, device=self.group.device)
        for (_, _, targets), features in self._steps():
            hits, loss = head.hits(features, *targets), head.loss(features, *targets)
            totals += torch.stack([loss, targets[1].sum(), hits.sum(), torch.ones_like(hits).sum()])
        loss_sum, weight, right, answers = self.group.add_up(totals.tolist())
        return Score(loss=loss_sum / weight, accuracy=right / answers) if weight else None

    @torch.no_grad()
    def calibrate(self) -> None:
        """Every rank fits its own head to the same rows."""
        wanted = min(max(_LOGITS // self.model.head.labels, _FEWEST_ROWS), _MOST_ROWS)
        stride, pieces = math.ceil(self.dataset.split("valid").rows / wanted), []
        for step, features in self._steps():
            chosen = np.flatnonzero(step.batch.rows.numpy() % stride == 0)
            labels = step.batch.label_sets.take(chosen)
            counts = (torch.tensor(x, dtype=torch.int32) for x in (labels.values, labels.lengths))
            pieces.append([features.cpu()[chosen].flatten(), *counts])
        own = [torch.cat(parts) for parts in zip(*pieces, strict=True)]
        flat, values, lengths = concatenate_over_ranks(own, self.group.size)
        calibrate(
            self.model.head,
            flat.view(len(lengths), -1).to(self.group.device),
            Ragged(values.numpy(), offsets_of(lengths.numpy())),
            label_rows(self.dataset.manifest),
        )

    def _steps(self) -> Iterator[tuple[Step, Tensor]]:
        model = self.model.eval()
        size = _PADDED_ROWS if model.PADS else _ROWS
        stream = stream_of(self.dataset, "valid", size, 0, self.group)
        for step in feed(stream, model, None, self.encoded):
            yield step, model.features(step.inputs, step.targets, self.encoded is not None)
