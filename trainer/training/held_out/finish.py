"""After the last epoch: cross-validate, calibrate, choose thresholds, and train on all rows."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gramshard.inference.held_out import HeldOut, hash_rows
from gramshard.inference.thresholds import ThresholdSearch
from gramshard.runtime.errors import GramshardError
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.model_manifest import Refit
from gramshard.trainer.models.base import Model
from gramshard.trainer.training.held_out.calibration import fit_calibration
from gramshard.trainer.training.held_out.cross_validation import CrossValidation
from gramshard.trainer.training.held_out.validation import Totals, Validation
from gramshard.trainer.training.setup import class_weights, label_rows


class Finished(NamedTuple):
    """The model to store, and what its held-out rows showed."""

    model: Model
    search: ThresholdSearch
    figures: dict[str, Any]  # fields of the `TrainingSummary`
    held_out: HeldOut | None = None


def finish(
    model: Model, dataset: Dataset, valid: Validation | None, epochs: int, epoch_steps: int
) -> Finished:
    """Return the final model, given the one that was trained for `epochs` on the `train` split."""
    manifest, settings = dataset.manifest, model.spec.settings
    counts, train = label_rows(manifest), manifest.splits["train"]
    weights = class_weights(settings, manifest) if settings.class_weights else None
    search = ThresholdSearch(
        counts, weights, model.spec.several_labels, not train.rows_without_labels
    )
    if not settings.model_entry.needs_labels:
        return Finished(model, search, {})
    validations, final = [valid] if valid else [], model
    if cross := settings.refit and CrossValidation(dataset, model.spec, epochs, epoch_steps):
        folds, refitted = cross.run(refits=valid is not None)
        validations += folds
        counts, final = cross.label_rows(cross.rows), refitted or model
        if not all(x.is_finite() for x in (final, *(fold.model for fold in folds))):
            raise GramshardError(f"Cross-validation has diverged. Lower --lr from {settings.lr:g}.")
    if validations:
        scale, shift, _ = fit_calibration(model.head, [x.sample() for x in validations], counts)
        for each in {final, *(x.model for x in validations)}:
            each.head.rescale(scale, shift)
    totals = [validation.count(search) for validation in validations]
    figures = {
        f"valid_{name}": x for name, x in _headline(manifest, totals[:1] if valid else []).items()
    }
    figures["threshold"] = search.threshold()
    if not cross:
        return Finished(model, search, figures)
    sizes = {"rows": len(cross.rows.numbers), "held_out_rows": sum(x.rows for x in totals)}
    figures["refit"] = Refit(folds=len(folds), **sizes, **_headline(manifest, totals))
    return Finished(final, search, figures, _held_out(cross.validation(model)) if valid else None)


def _headline(manifest: Manifest, totals: Sequence[Totals]) -> dict[str, Any]:
    if not totals:
        return {}
    mean = sum(x.right for x in totals) / sum(x.rows for x in totals)
    return {"rmse": math.sqrt(mean)} if manifest.settings.is_regression else {"accuracy": mean}


def _held_out(validation: Validation) -> HeldOut:
    pieces = [(hash_rows(x.tokens, x.bigrams), values) for x, values in validation.predictions()]
    return HeldOut.of(*map(np.concatenate, zip(*pieces, strict=True)))
