"""Turn a user's settings and a dataset into a model that is ready to train."""

import os
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch

from gramshard.readers.labels import label_key
from gramshard.readers.word_vectors import vector_width
from gramshard.runtime.errors import GramshardError, UsageError, require
from gramshard.runtime.ragged import Array
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.manifest import MOST_FOLDED_ROWS, Manifest
from gramshard.schemas.train_settings import TrainSettings
from gramshard.storage.paths import as_path
from gramshard.trainer.layers.heads import Regression
from gramshard.trainer.models import model_class
from gramshard.trainer.models.base import Model, Spec
from gramshard.trainer.models.warm_start import inherited_settings, warm_start

_PATIENCE = 2
# The optional settings that every model takes.
_COMMON = (
    "optimizer",
    "class_weights",
    "max_tokens",
    "accumulate",
    "warmup",
    "max_grad_norm",
    "init",
)


def fill_defaults(settings: TrainSettings, manifest: Manifest) -> TrainSettings:
    """Fill in the defaults, and refuse settings that this model or dataset cannot take."""
    settings = inherited_settings(settings, manifest.trained_labels)
    require(
        manifest.settings.pretrained or not settings.model_entry.needs_encoder,
        f"--model {settings.model} needs a dataset built with --tokenizer hf:NAME, which also "
        "names its encoder.",
    )
    defaults = model_class(settings.model).defaults(settings, manifest)
    defaults = {"loss": "softmax", **defaults}
    for field in settings.declared():
        if field.optional and field.name not in (*defaults, *_COMMON):
            is_unset = getattr(settings, field.name) is None
            require(is_unset, f"--model {settings.model} takes no {field.flag}.")
    _check_labels(settings, manifest)
    require(
        not settings.refit or manifest.may_refit,
        f"--refit needs a dataset of up to {MOST_FOLDED_ROWS:,} rows, built by this release "
        "without --valid or --valid-fraction.",
    )
    if settings.vectors:
        defaults["dim"] = width = vector_width(as_path(settings.vectors))
        require(settings.dim in (None, width), f"--dim must be {width}, as in {settings.vectors}.")
    if settings.max_tokens:
        require(not settings.batch_size, "Give --batch-size or --max-tokens, but not both.")
        defaults["batch_size"] = None
    filled = replace(
        settings, **{n: x for n, x in defaults.items() if getattr(settings, n) is None}
    )
    stops_early = not (settings.epochs or settings.patience or filled.keeps_last_epoch)
    return replace(filled, patience=_PATIENCE) if stops_early else filled


def check_fits_in_memory(settings: TrainSettings, manifest: Manifest, ranks: int) -> None:
    """Raise if the embeddings, or an LSTM's longest batch, exceed this machine's memory."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    vocab = manifest.vocab
    ids = vocab.size if model_class(settings.model).EMBEDS_NGRAMS else vocab.first_bigram
    copies = 1 if settings.optimizer in (None, "sgd") else 3  # Adam keeps two more
    needed = (ranks * copies + 1) * ids * (settings.dim or 0) * 4  # one more for the best epoch
    if needed > memory:
        raise GramshardError(
            f"The embeddings would take {needed / 1e9:,.0f} GB, more than this machine has. "
            "Lower --dim or --nproc, or build with a lower --max-vocab."
        )
    last = manifest.splits["train"].buckets[-1]
    padded = last.max_length * min(last.rows, settings.batch_size or 0)
    padded = padded or max(last.max_length, settings.max_tokens or 0)
    # An LSTM keeps at least its gates and states, in each direction, for the backward pass.
    if (needed := padded * (settings.layers or 0) * (settings.width or 0) * 12 * 4) > memory:
        raise GramshardError(
            f"A batch of the longest rows, of {last.max_length:,} tokens, would take "
            f"{needed / 1e9:,.0f} GB. Build with --max-length, or lower --batch-size."
        )


def untrained_model(dataset: Dataset, settings: TrainSettings) -> tuple[Model, list[str]]:
    """Return a new model, identical on every rank, and its remarks. This reseeds torch."""
    manifest, config = dataset.manifest, model_class(settings.model).configure(dataset)
    outputs = 1 if manifest.settings.is_regression else len(manifest.trained_labels)
    several, task = manifest.settings.labels == "several", manifest.settings.task
    spec = Spec(settings, dataset.vocabulary(), dataset.rules(), outputs, several, config, task)
    model = blank_model(spec, manifest, label_rows(manifest), dataset.split("train").rows)
    return model, [*model.initialize(dataset), *warm_start(model, dataset)]


def blank_model(spec: Spec, manifest: Manifest, counts: Array, rows: int) -> Model:
    """Return a model whose head is set up for `rows` rows, with these counts of each label."""
    settings, train = spec.settings, manifest.splits["train"]
    torch.default_generator.manual_seed(settings.seed)
    model = model_class(settings.model)(spec)
    if isinstance(model.head, Regression):
        model.head.moments.copy_(torch.tensor([train.target_mean, train.target_std]))
    elif settings.model_entry.needs_labels:
        model.head.class_weights.copy_(torch.from_numpy(class_weights(settings, manifest)))
        model.head.learn_prior(counts, rows)
        if settings.margin:
            model.head.set_margin(settings.margin, counts)
    return model


def base_rates(manifest: Manifest) -> Array:
    """Return the prediction for a text with no known feature: the class priors, or the mean."""
    train = manifest.splits["train"]
    if manifest.settings.is_regression:
        return np.array([train.target_mean])
    return np.asarray(label_rows(manifest) / train.rows)


def _check_labels(settings: TrainSettings, manifest: Manifest) -> None:
    mode, is_softmax = manifest.settings.labels, settings.loss in (None, "softmax")
    if not settings.model_entry.needs_labels:
        is_plain = is_softmax and not settings.class_weights
        require(is_plain, f"--model {settings.model} takes no --loss or --class-weights.")
        require(not manifest.settings.weight, f"--model {settings.model} takes no row weights.")
        return
    if manifest.settings.is_regression:
        is_plain = is_softmax and not (settings.class_weights or settings.margin)
        require(is_plain, "Regression takes no --loss, --class-weights or --margin.")
        if not manifest.splits["train"].target_std:
            raise GramshardError("The training rows all have the same target, so nothing varies.")
        return
    require(mode != "none", "This dataset has no labels, so only --model fill-mask can learn it.")
    require(
        is_softmax or mode == "one",
        f"This dataset is multi-label, so it cannot use --loss {settings.loss}.",
    )
    if settings.loss == "sampled":
        require(settings.model == "fasttext", "--loss sampled needs --model fasttext.")
    if settings.loss == "hierarchical":
        require(
            not (settings.margin or settings.refit),
            "--loss hierarchical takes no --margin or --refit.",
        )
    if np.count_nonzero([*label_rows(manifest), manifest.splits["train"].rows_without_labels]) < 2:
        raise GramshardError("The training rows hold only one class, and a classifier needs two.")
    class_weights(settings, manifest)


def label_rows(manifest: Manifest) -> Array:
    """Return the number of training rows that have each label."""
    return np.array([manifest.splits["train"].label_counts[x] for x in manifest.trained_labels])


def class_weights(settings: TrainSettings, manifest: Manifest) -> Array:
    """Return the weight that `--class-weights` gives each label."""
    rows = label_rows(manifest)
    weights = np.ones(len(rows), np.float32)
    if settings.class_weights == "balanced":
        weights[:] = rows.sum() / np.count_nonzero(rows) / np.maximum(rows, 1)
    elif settings.class_weights:
        label_ids = {label_key(label): at for at, label in enumerate(manifest.trained_labels)}
        for entry in settings.class_weights.split(","):
            label, _, number = entry.rpartition("=")
            require(
                label_key(label) in label_ids,
                f'--class-weights must be "balanced", or as in {manifest.labels[0]}=2 with commas '
                f'between. "{entry}" names no training label.',
            )
            weights[label_ids[label_key(label)]] = _parse_class_weight(number)
    return weights


def _parse_class_weight(number: str) -> float:
    with suppress(ValueError):
        if 1e-6 <= float(number) <= 1e6:
            return float(number)
    raise UsageError(f'A class weight must be a number from 0.000001 to 1000000, not "{number}".')
