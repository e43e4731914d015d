"""After the last epoch: cross-validate, calibrate, choose thresholds, and train on all rows."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gramshard.inference.held_out import HeldOut, hash_rows
from gramshard.inference.thresholds import ThresholdSearch
from gramshard.runtime.errors import GramshardError
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.model_manifest import DecisionRule, Refit
from gramshard.trainer.models.base import Model
from gramshard.trainer.training.held_out.calibration import fit_calibration
from gramshard.trainer.training.held_out.cross_validation import CrossValidation
from gramshard.trainer.training.held_out.earlier import Inherited, inherit
from gramshard.trainer.training.held_out.seen_rows import SeenRows
from gramshard.trainer.training.held_out.validation import Totals, Validation
from gramshard.trainer.training.setup import label_rows

_NO_FIGURE = "the other rows are too few, or of too different labels, to score this model, so "
_INHERITED = "it keeps the earlier calibration and thresholds"


class Finished(NamedTuple):
    """The model to store, and what its held-out rows showed."""

    model: Model
    decision: DecisionRule
    precisions: dict[float, float]
    figures: dict[str, Any]  # fields of the `TrainingSummary`
    remarks: list[str]
    held_out: HeldOut | None = None


def finish(
    model: Model, seen: SeenRows, valid: Validation | None, epochs: int, epoch_steps: int
) -> Finished:
    """Return the final model, given the one that was trained for `epochs` on the `train` split."""
    manifest, settings = seen.dataset.manifest, model.spec.settings
    counts, train = label_rows(manifest), manifest.splits["train"]
    weights = model.head.class_weights.cpu().numpy() if settings.class_weights else None
    search = ThresholdSearch(
        counts, weights, model.spec.several_labels, not train.rows_without_labels
    )
    if not settings.model_entry.needs_labels:
        return Finished(model, search.decision_rule(None), {}, {}, [])
    folds, final, first = list[Validation](), model, valid
    if cross := settings.refit and CrossValidation(seen, model.spec, epochs, epoch_steps):
        first = cross.validation(model) if "valid" in manifest.splits else None
        folds, refitted = cross.run(refits=first is not None)
        counts, final = cross.label_rows(cross.rows), refitted or model
        if not all(x.is_finite() for x in (final, *(fold.model for fold in folds))):
            raise GramshardError(f"Cross-validation has diverged. Lower --lr from {settings.lr:g}.")
    validations = [first, *folds] if first and valid else folds
    remarks, inherited = list(seen.remarks()), None
    if seen.affected_splits() and not validations:
        inherited = inherit(final, seen)
        remarks.append(_NO_FIGURE + (_INHERITED if inherited else "it is not calibrated"))
    for validation in validations:
        validation.encode()
    if samples := inherited.samples if inherited else [x.sample() for x in validations]:
        scale, shift, _ = fit_calibration(model.head, samples, counts)
        for each in {model, final, *(x.model for x in folds)}:
            each.head.rescale(scale, shift)
    totals = [validation.count(search) for validation in validations]
    _, threshold, precisions = inherited or Inherited([], search.threshold(), search.precisions())
    figures = {
        f"valid_{name}": x for name, x in _headline(manifest, totals[:1] if valid else []).items()
    }
    figures["threshold"] = threshold
    if cross:
        sizes = {"rows": len(cross.rows.numbers), "held_out_rows": sum(x.rows for x in totals)}
        figures["refit"] = Refit(folds=len(folds), **sizes, **_headline(manifest, totals))
    held_out = _held_out(first) if cross and first else None
    return Finished(final, search.decision_rule(threshold), precisions, figures, remarks, held_out)


def _headline(manifest: Manifest, totals: Sequence[Totals]) -> dict[str, Any]:
    if not totals:
        return {}
    mean = sum(x.right for x in totals) / sum(x.rows for x in totals)
    return {"rmse": math.sqrt(mean)} if manifest.settings.is_regression else {"accuracy": mean}


def _held_out(validation: Validation) -> HeldOut:
    pieces = [(hash_rows(x.tokens, x.bigrams), values) for x, values in validation.predictions()]
    return HeldOut.of(*map(np.concatenate, zip(*pieces, strict=True)))
