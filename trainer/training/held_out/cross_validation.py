"""Cross-validate the fastText model on a small corpus, and then train it on all the rows.

This takes seconds, so every rank does all of it alone, in memory and on its CPU.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from gramshard.runtime.hashing import permutation
from gramshard.runtime.ragged import Array
from gramshard.runtime.threads import map_ahead
from gramshard.schemas.manifest import FOLDS
from gramshard.schemas.shards.loaded_rows import LoadedRows
from gramshard.trainer.data.batch import Batch
from gramshard.trainer.distributed.process_group import ProcessGroup
from gramshard.trainer.models.base import Model, Spec
from gramshard.trainer.models.fasttext import FastText
from gramshard.trainer.models.warm_start import warm_start
from gramshard.trainer.training.held_out.seen_rows import SeenRows
from gramshard.trainer.training.held_out.validation import Validation
from gramshard.trainer.training.prefetch import mean_weight, prepare
from gramshard.trainer.training.setup import blank_model
from gramshard.trainer.training.updates import Updater

_ALONE = ProcessGroup(0, 1, torch.device("cpu"))
_ENOUGH_ROWS = 500  # held out, not counting those of the commonest class
_FOLD_BUDGET = 400_000_000  # tokens times `dim`, over all folds


class CrossValidation:
    """Trains models on parts of the `train` and `valid` splits.

    Each is trained as the first was on `train`, which took `epochs` epochs of `epoch_steps` steps.
    """

    def __init__(self, seen: SeenRows, spec: Spec, epochs: int, epoch_steps: int) -> None:
        self._seen, dataset = seen, seen.dataset
        self._dataset, self._spec, self._epochs = dataset, spec, epochs
        train_rows = dataset.split("train").rows
        self._batch_size = spec.settings.batch_size or -(-train_rows // epoch_steps)
        splits = [x for x in ("train", "valid") if x in dataset.manifest.splits]
        blocks = [block for x in splits for block in dataset.read_blocks(x, dataset.blocks(x))]
        rows = LoadedRows.from_blocks(blocks)
        # Row order, unlike the order in the shards, does not depend on the format or the buckets.
        is_valid = np.arange(len(rows.numbers)) >= train_rows
        self.rows = rows.take(np.lexsort((rows.numbers, is_valid)))
        self._folds = np.append(dataset.folds(), [FOLDS] * is_valid.sum())
        self._is_seen = np.concatenate(list(map(seen.mask, splits)))

    def run(self, refits: bool) -> tuple[list[Validation], Model | None]:
        """Return each fold's validation and, if asked for, a model that trained on all rows."""
        folds = self._needed_folds()
        subsets = [*([self._folds >= 0] if refits else []), *(~chosen for chosen in folds)]
        # Models are set up one by one, as that seeds torch, and then train side by side.
        jobs, threads = list(map(self._set_up, subsets)), torch.get_num_threads()
        models = list(map_ahead(self._fit, jobs, threads, depth=len(jobs)))
        final = models.pop(0) if refits else None
        return list(map(self.validation, models, folds)), final

    def _needed_folds(self) -> list[Array]:
        """Return masks of one fold after another, until they hold enough of the rarer classes."""
        cost = len(self.rows.tokens.values) * (self._spec.settings.dim or 0)
        is_rare, is_held_out = self._is_rare() & ~self._is_seen, self._folds == FOLDS
        folds: list[Array] = []
        for fold in range(min(FOLDS, max(_FOLD_BUDGET // max(cost, 1), 1))):
            chosen = self._folds == fold
            is_useful = (chosen & ~self._is_seen).any() and not chosen.all()
            if is_useful and is_rare[is_held_out].sum() < _ENOUGH_ROWS:
                folds.append(chosen)
                is_held_out |= chosen
        is_seen = self._is_seen[is_held_out & (self._folds < FOLDS)]
        return folds if self._seen.leaves_enough(is_seen) else []

    def validation(self, model: Model, chosen: Array | None = None) -> Validation:
        """Return a model's validation on the chosen rows, or by default on the `valid` split."""
        chosen = self._folds == FOLDS if chosen is None else chosen
        rows, group = self._renumbered(chosen), replace(_ALONE, device=model.device)
        batches = partial(_batches, rows, rows.numbers)
        return Validation(model, self._dataset.manifest, batches, ~self._is_seen[chosen], group)

    def _set_up(self, chosen: Array) -> tuple[FastText, LoadedRows]:
        rows = self._renumbered(chosen)
        counts = self.label_rows(rows)
        model = blank_model(self._spec, self._dataset.manifest, counts, len(rows.numbers))
        assert isinstance(model, FastText)
        # The vocabulary's own statistics would tell the model the labels of the held-out rows.
        model.initialize_on(rows)
        warm_start(model, self._dataset)
        return model, rows

    def _fit(self, job: tuple[FastText, LoadedRows]) -> Model:
        model, rows = job
        manifest, settings, count = self._dataset.manifest, self._spec.settings, len(rows.numbers)
        epoch_steps = -(-count // self._batch_size)
        update = Updater(model, model, model.optimizer(), _ALONE, epoch_steps, count, False)
        for epoch in range(self._epochs):
            order = permutation(count, settings.seed, epoch, "refit")
            batches = _batches(rows, order, self._batch_size)
            steps = (prepare(x, model, epoch, None, mean_weight(manifest)) for x in batches)
            deque(update.run(steps, epoch * epoch_steps), maxlen=0)
        model.forget_rows()
        return model

    def label_rows(self, rows: LoadedRows) -> Array:
        """Return the number of these rows that have each label."""
        return np.bincount(rows.labels.values, minlength=self._spec.labels)

    def _renumbered(self, chosen: Array) -> LoadedRows:
        return replace(self.rows.take(np.flatnonzero(chosen)), numbers=np.arange(chosen.sum()))

    def _is_rare(self) -> Array:
        """Return whether each row has other labels than just the commonest, or than none."""
        labels, counts = self.rows.labels, self.label_rows(self.rows)
        if self._spec.task == "regression":
            return np.ones(len(labels), bool)
        if (labels.lengths == 0).sum() > counts.max():
            return labels.lengths > 0
        is_common = labels.keep_values(labels.values == counts.argmax()).lengths > 0
        return np.asarray(~is_common | (labels.lengths > 1))


def _batches(rows: LoadedRows, order: Array, size: int) -> Iterator[Batch]:
    for start in range(0, len(order), size):
        chosen = order[start : start + size]
        yield Batch(rows, chosen, len(chosen), {})
