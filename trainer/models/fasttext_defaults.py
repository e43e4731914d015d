"""The fastText model's default settings. All were tuned on held-out rows: see docs/models.md."""

import math
from typing import Any

from gramshard.schemas.manifest import MOST_FOLDED_ROWS, Manifest
from gramshard.schemas.train_settings import TrainSettings

_BATCH_SIZE, _ENCODER_BATCH_SIZE = 256, 64  # all rows of a batch step on a sentence vector's ids
_EPOCHS, _SMALL_CORPUS_EPOCHS, _SMALL_CORPUS_ROWS = 5, 15, 3_000
_LARGE_CORPUS_EPOCHS, _AMPLE_CLASS_ROWS = 2, 2_000
_ADAM_LR, _REGRESSION_LR = 0.02, 0.3
NARROW_DIM = 128
_TABLE_FLOATS, _HEAD_FLOATS = 2**26, 2**18  # `dim` exceeds `NARROW_DIM` only within these sizes
MOST_FULL_RANK_LABELS = 1_024  # with more, the softmax is sampled
_REFIT_TOKENS, _REFIT_PROBABILITIES = 5_000_000, 2**22
_CHEAP_EPOCH = 20_000_000  # tokens times `dim`
_MARGIN, _MULTI_LABEL_MARGIN, _ENCODER_MARGIN = 2.0, 3.0, 4.0
_CACHE_LINE = 16  # floats in a cache line


def default_settings(settings: TrainSettings, manifest: Manifest) -> dict[str, Any]:
    defaults = released_defaults(settings, manifest)
    if defaults["optimizer"] in (None, "sgd"):
        defaults |= _shortcuts(defaults, manifest)
    return defaults


def released_defaults(settings: TrainSettings, manifest: Manifest) -> dict[str, Any]:
    """Return the defaults without the shortcuts, as stored runs of earlier releases have them."""
    labels, train = _outputs(manifest), manifest.splits["train"]
    # A plain mean's gradients are too small for SGD at these learning rates. None means SGD.
    optimizer = settings.optimizer or ("adam" if settings.feature_weights is False else None)
    is_sgd, loss = optimizer in (None, "sgd"), settings.loss or "softmax"
    affordable = min(_TABLE_FLOATS // manifest.vocab.size, _HEAD_FLOATS // labels) // 16 * 16
    widest = NARROW_DIM if loss == "hierarchical" else max(affordable, NARROW_DIM)
    defaults = {
        "epochs": _SMALL_CORPUS_EPOCHS if train.rows < _SMALL_CORPUS_ROWS else _EPOCHS,
        "batch_size": _ENCODER_BATCH_SIZE if manifest.encoder else _BATCH_SIZE,
        "optimizer": optimizer,
        "loss": loss,
        "lr": _sgd_lr(labels) if is_sgd else _ADAM_LR,
        "dim": min(max(labels, 16), widest),
        **dict.fromkeys(("feature_weights", "margin", "refit")),
    }
    if manifest.settings.is_regression and is_sgd:
        defaults |= {"epochs": _EPOCHS, "lr": _REGRESSION_LR}
    if not (manifest.folds and is_sgd and loss != "hierarchical"):
        return defaults
    valid_rows = manifest.splits["valid"].rows if "valid" in manifest.splits else 0
    is_cheap = train.tokens <= _REFIT_TOKENS and valid_rows * labels <= _REFIT_PROBABILITIES
    refits = manifest.may_refit and is_cheap if settings.refit is None else settings.refit
    defaults["refit"] = refits or None
    # A margin makes a model overconfident, so there must be rows to calibrate it on.
    if settings.margin != 0 and (refits or valid_rows) and not manifest.settings.is_regression:
        defaults |= _with_margin(manifest, labels, defaults["dim"])
    return defaults


def _shortcuts(defaults: dict[str, Any], manifest: Manifest) -> dict[str, Any]:
    """Return the changes to SGD's defaults that save time, and cost no accuracy."""
    labels, train = _outputs(manifest), manifest.splits["train"]
    changes: dict[str, Any] = {}
    if defaults["loss"] == "softmax" and labels <= defaults["dim"]:
        # SGD keeps the embeddings within the span of the labels' directions, so any `dim` from
        # `labels` up gives the same model. The quickest is one that does not straddle cache lines.
        unit = min(2 ** (labels - 1).bit_length(), _CACHE_LINE)
        changes["dim"] = math.ceil(labels / unit) * unit
    if manifest.settings.labels != "one" or manifest.settings.is_regression:
        return changes
    if labels > MOST_FULL_RANK_LABELS:
        changes["loss"] = "sampled"
    rarer_rows = train.rows - max(train.label_counts.values(), default=0)
    is_large = train.rows > MOST_FOLDED_ROWS and rarer_rows >= _AMPLE_CLASS_ROWS * (labels - 1)
    if is_large and not manifest.encoder:
        changes["epochs"] = _LARGE_CORPUS_EPOCHS
    return changes


def _with_margin(manifest: Manifest, labels: int, dim: Any) -> dict[str, Any]:
    train = manifest.splits["train"]
    if labels <= min(_TABLE_FLOATS // manifest.vocab.size, MOST_FULL_RANK_LABELS):
        dim = max(dim, labels)
    return {
        "margin": _margin(manifest),
        "epochs": 8 if train.tokens * dim <= _CHEAP_EPOCH else _EPOCHS,
        "lr": min(round(1.5 * _sgd_lr(labels), 2), 4.0),
        "dim": dim,
    }


def _margin(manifest: Manifest) -> float:
    if manifest.encoder:
        return _ENCODER_MARGIN
    return _MULTI_LABEL_MARGIN if manifest.settings.labels == "several" else _MARGIN


def _outputs(manifest: Manifest) -> int:
    return max(len(manifest.trained_labels), 1)


def _sgd_lr(labels: int) -> float:
    return round(min(max(math.sqrt(labels) / 4, 0.5), 4.0), 2)
