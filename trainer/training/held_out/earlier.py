"""What a model takes over from the one that `--init` names, if no unseen rows can judge it."""

from typing import NamedTuple

import numpy as np
import torch

from gramshard.readers.labels import label_key
from gramshard.schemas.shards.loaded_rows import LoadedRows
from gramshard.trainer.data.batch import Batch
from gramshard.trainer.models.base import Model
from gramshard.trainer.models.warm_start import earlier_model
from gramshard.trainer.training.held_out.calibration import Sample, sample_size
from gramshard.trainer.training.held_out.seen_rows import SeenRows
from gramshard.trainer.training.setup import untrained_model


class Inherited(NamedTuple):
    """What stands in for the findings on held-out rows."""

    samples: list[Sample]
    threshold: float | None
    precisions: dict[float, float]


def inherit(model: Model, seen: SeenRows) -> Inherited | None:
    """Return what the earlier model found, unless it predicted other things than this one."""
    settings, manifest = model.spec.settings, seen.dataset.manifest
    earlier, split = earlier_model(str(settings.init)), seen.affected_splits()[0]
    keys, counts = {*map(label_key, earlier.labels)}, seen.label_rows(split)[1]
    is_known = np.array([label_key(label) in keys for label in manifest.labels], bool)
    was_tree, is_tree = (x.loss == "hierarchical" for x in (earlier.settings, settings))
    kind = earlier.task, earlier.labels_to_a_row, was_tree
    is_alike = kind == (manifest.settings.task, manifest.settings.labels, is_tree)
    if not is_alike or 2 * counts[is_known].sum() < counts.sum():
        return None
    # Training with a margin undoes the calibration that came with the earlier weights.
    samples = [_sample(model, seen, split)] if settings.margin else []
    precisions = earlier.precisions if earlier.labels == manifest.trained_labels else {}
    return Inherited(samples, earlier.training.threshold, precisions)


@torch.no_grad()
def _sample(model: Model, seen: SeenRows, split: str) -> Sample:
    """Return the logits of seen rows, with the earlier model's probabilities as their targets."""
    dataset, numbers = seen.dataset, np.flatnonzero(seen.mask(split))
    is_chosen = np.zeros(dataset.split(split).rows, bool)
    is_chosen[numbers[:: -(-len(numbers) // sample_size(model.head))]] = True
    blocks = dataset.read_blocks(split, dataset.blocks(split))
    rows = LoadedRows.from_blocks([x.filter(is_chosen[x["row"].to_numpy()]) for x in blocks])
    count, (earlier, _) = len(rows.numbers), untrained_model(dataset, model.spec.settings)
    batch = Batch(rows, np.arange(count), count, {})
    own, before = (
        x.eval().encode(*x.on_device(x.example(batch, None)[0])) for x in (model, earlier)
    )
    targets = earlier.head.probabilities(before).double(), torch.ones(count)
    return Sample(model.head.logits(own).cpu(), targets)
