"""From a user's settings and a dataset to a model that is ready to train."""

import os
from dataclasses import replace

import numpy as np
import torch

from gramshard.inference.priors import base_rates
from gramshard.readers.labels import label_key
from gramshard.readers.word_vectors import vector_width
from gramshard.runtime.errors import GramshardError, UsageError, require
from gramshard.runtime.ragged import Array
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.settings import TrainSettings
from gramshard.storage.paths import as_path
from gramshard.trainer.models import model_class
from gramshard.trainer.models.base import Model, Spec

_PATIENCE = 2
_COMMON = ("optimizer", "loss", "class_weights")  # of the optional settings


def fill_defaults(settings: TrainSettings, manifest: Manifest) -> TrainSettings:
    """Also refuses what this model, or this dataset, cannot take."""
    require(
        manifest.settings.pretrained or not settings.model_entry.needs_encoder,
        f"--model {settings.model} needs a dataset built with --tokenizer hf:NAME, which also "
        "names its encoder.",
    )
    defaults = model_class(settings.model).defaults(settings, manifest)
    for field in settings.declared():
        is_taken = not field.optional or field.name in (*defaults, *_COMMON)
        require(
            is_taken or getattr(settings, field.name) is None,
            f"--model {settings.model} takes no {field.flag}.",
        )
    _check_labels(settings, manifest)
    if settings.vectors:
        defaults["dim"] = width = vector_width(as_path(settings.vectors))
        require(settings.dim in (None, width), f"--dim must be {width}, as in {settings.vectors}.")
    defaults["patience"] = None if settings.epochs else _PATIENCE
    return replace(settings, **{n: x for n, x in defaults.items() if getattr(settings, n) is None})


def check_fits_in_memory(settings: TrainSettings, manifest: Manifest, ranks: int) -> None:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    vocab = manifest.vocab
    ids = vocab.size if model_class(settings.model).EMBEDS_NGRAMS else vocab.first_bigram
    copies = 1 if settings.optimizer in (None, "sgd") else 3  # Adam keeps two more
    needed = (ranks * copies + 1) * ids * (settings.dim or 0) * 4  # and one is the best epoch's
    if needed > memory:
        raise GramshardError(
            f"The embeddings would take {needed / 1e9:,.0f} GB, more than this machine has. "
            "Lower --dim or --nproc, or build with a lower --max-vocab."
        )
    last = manifest.splits["train"].buckets[-1]
    padded = last.max_length * min(last.rows, settings.batch_size or 0)
    # An LSTM keeps at least its gates and states, in each direction, for the backward pass.
    if (needed := padded * (settings.layers or 0) * (settings.width or 0) * 12 * 4) > memory:
        raise GramshardError(
            f"A batch of the longest rows, of {last.max_length:,} tokens, would take "
            f"{needed / 1e9:,.0f} GB. Build with --max-length, or lower --batch-size."
        )


def untrained_model(dataset: Dataset, settings: TrainSettings) -> tuple[Model, list[str]]:
    """The same on every rank; with its remarks. It moves torch's random state."""
    kind, manifest = model_class(settings.model), dataset.manifest
    spec = Spec(
        settings=settings,
        vocabulary=dataset.vocabulary(),
        rules=dataset.rules(),
        labels=len(manifest.trained_labels),
        several_labels=manifest.settings.labels == "several",
        config=kind.configure(dataset),
    )
    torch.default_generator.manual_seed(settings.seed)
    model = kind(spec)
    if settings.model_entry.needs_labels:
        model.head.class_weights = _class_weights(settings, manifest)
        model.head.learn_prior(label_rows(manifest), dataset.split("train").rows)
    return model, model.initialize(dataset)


def base_rates_of(model: Model, manifest: Manifest) -> Array | None:
    """None for a model without labels."""
    if not model.spec.settings.model_entry.needs_labels:
        return None
    rows, weights = manifest.splits["train"].rows, model.head.class_weights
    return base_rates(label_rows(manifest), weights, rows, model.spec.several_labels)


def _check_labels(settings: TrainSettings, manifest: Manifest) -> None:
    mode = manifest.settings.labels
    if not settings.model_entry.needs_labels:
        is_plain = settings.loss == "softmax" and not settings.class_weights
        require(is_plain, f"--model {settings.model} takes no --loss or --class-weights.")
        return
    require(mode != "none", "This dataset has no labels, so only --model fill-mask can learn it.")
    require(
        mode == "one" or settings.loss == "softmax",
        "--loss hierarchical gives one label to a row, and this dataset has several.",
    )
    if np.count_nonzero([*label_rows(manifest), manifest.splits["train"].rows_without_labels]) < 2:
        raise GramshardError("The training rows hold only one class, and a classifier needs two.")
    _class_weights(settings, manifest)


def label_rows(manifest: Manifest) -> Array:
    return np.array([manifest.splits["train"].label_counts[x] for x in manifest.trained_labels])


def _class_weights(settings: TrainSettings, manifest: Manifest) -> Array:
    rows = label_rows(manifest)
    weights = np.ones(len(rows), np.float32)
    if settings.class_weights == "balanced":
        weights[:] = rows.sum() / np.count_nonzero(rows) / np.maximum(rows, 1)
    elif settings.class_weights:
        places = {label_key(label): at for at, label in enumerate(manifest.trained_labels)}
        for entry in settings.class_weights.split(","):
            label, _, number = entry.rpartition("=")
            require(
                label_key(label) in places,
                f'--class-weights must be "balanced", or as in {manifest.labels[0]}=2 with commas '
                f'between. "{entry}" names no training label.',
            )
            weights[places[label_key(label)]] = _positive(number)
    return weights


def _positive(number: str) -> float:
    try:
        if 1e-6 <= float(number) <= 1e6:
            return float(number)
    except ValueError:
        pass
    raise UsageError(f'A class weight must be a number from 0.000001 to 1000000, not "{number}".')
