"""`--init`: start from an earlier model's weights. Ids are matched by text, and labels by name."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from gramshard.inference.fasttext.detection import refuse_fasttext_file
from gramshard.inference.stored_model import StoredModel
from gramshard.readers.labels import label_key
from gramshard.runtime.errors import require
from gramshard.runtime.messages import listed
from gramshard.runtime.ragged import Array
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.model_manifest import ModelManifest
from gramshard.schemas.registry import MODELS
from gramshard.schemas.train_settings import TrainSettings
from gramshard.schemas.vocabulary import UNKNOWN, Vocabulary, pack_pairs
from gramshard.storage.paths import as_path
from gramshard.text.encoding import Encoder
from gramshard.text.kernels.key_table import ABSENT
from gramshard.text.subwords import subword_ids
from gramshard.trainer.layers.sparse_embedding import SparseEmbedding
from gramshard.trainer.models.base import Model
from gramshard.trainer.models.fasttext_defaults import MOST_FULL_RANK_LABELS, NARROW_DIM

Weights = dict[str, Tensor]
_WIDENED = ("table.weight", "head.weight")
_SHAPES = ("dim", "layers", "width", "dense")


def earlier_model(init: str) -> ModelManifest:
    """Return the manifest of the model that `--init` names."""
    refuse_fasttext_file(as_path(init), "--init")
    return ModelManifest.load(as_path(init))


def inherited_keywords(init: str) -> dict[str, str]:
    """Return the model and the loss to use if none is given. A model's own code is never named."""
    earlier = earlier_model(init).settings
    is_default = earlier.model in MODELS and earlier.model_entry.needs_labels
    keywords = {"model": earlier.model} if is_default else {}
    # The other losses share one output layer, so the number of labels chooses between them.
    return keywords | ({"loss": "hierarchical"} if earlier.loss == "hierarchical" else {})


def inherited_settings(settings: TrainSettings, labels: list[str]) -> TrainSettings:
    """Fill in the settings that give the earlier weights their shapes and their meaning."""
    if not settings.init:
        return settings
    manifest = earlier_model(settings.init)
    earlier = manifest.settings
    require(
        _kind(earlier) == _kind(settings),
        f"--model {settings.model} cannot start from {settings.init}, which was trained with "
        f"--model {earlier.model}.",
    )
    require(
        not (manifest.quantized and earlier.model == "fasttext"),
        f"{settings.init} is quantized, and has lost its embeddings. Give --init the full model.",
    )
    if earlier.model != settings.model:
        return settings
    for name in _SHAPES:
        size = getattr(earlier, name)
        fits = size is None or getattr(settings, name) in (None, size)
        require(fits, f"--{name} must be {size}, as in {settings.init}, or be left out.")
    values = {name: getattr(earlier, name) for name in (*_SHAPES, "pooling", "feature_weights")}
    if earlier.model == "bert":
        values["pooling"] = earlier.pooling or "cls"
    is_linear = earlier.model == "fasttext" and earlier.loss != "hierarchical"
    if is_linear and manifest.outputs <= values["dim"]:
        # Each label had a direction of its own, and so will each new one, if that is affordable.
        count = len({*map(label_key, [*manifest.labels, *labels])})
        values["dim"] = max(values["dim"], count if count <= MOST_FULL_RANK_LABELS else NARROW_DIM)
    return replace(settings, **{n: x for n, x in values.items() if getattr(settings, n) is None})


@torch.no_grad()
def warm_start(model: Model, dataset: Dataset) -> list[str]:
    """Copy the earlier weights into an initialized model, and return remarks on what was reused."""
    if not (init := model.spec.settings.init):
        return []
    stored = StoredModel.load(as_path(init))
    weights, vocabulary = stored.weights(safetensors.torch.load), model.spec.vocabulary
    if model.spec.settings.model_entry.needs_encoder:
        families = {
            (x or {}).get("model_type") for x in (model.spec.config, stored.manifest.config)
        }
        require(
            len(families) == 1 and stored.vocabulary.tokens.equals(vocabulary.tokens),
            f"{init} has another encoder. Build with --tokenizer {stored.manifest.text.tokenizer}.",
        )
    if more := (model.spec.settings.dim or 0) - (stored.manifest.settings.dim or 0):
        weights |= {x: functional.pad(weights[x], (0, more)) for x in _WIDENED if x in weights}
    ids = _earlier_ids(vocabulary, stored.vocabulary)
    if model.vector_width or stored.manifest.encoder:
        own, earlier = dataset.manifest.encoder, stored.manifest.encoder
        require(
            own and earlier and own.checksum == earlier.checksum,
            f"{init} and this dataset differ in their --encoder. Build with the same one.",
        )
    dense = stored.vocabulary.size + np.arange(model.vector_width)
    _copy_body(model, stored, weights, np.append(ids, dense))
    known = np.count_nonzero(ids[vocabulary.reserved : len(vocabulary)] != ABSENT)
    total = len(vocabulary) - vocabulary.reserved
    remarks = [f"started from {init}, which knew {known:,} of these {total:,} tokens and n-grams"]
    if lost := len(stored.vocabulary) - stored.vocabulary.reserved - known:
        remarks.append(
            f"{lost:,} of its own are not in this dataset, and were dropped: a build with "
            "--vocab-from keeps them all, but adds no new ones"
        )
    if dataset.manifest.settings.text_settings != stored.manifest.text:
        remarks.append("that model had other text settings, so only equal tokens were matched")
    return remarks + _copy_head(model, stored.manifest, weights, dataset)


def _kind(settings: TrainSettings) -> str:
    """Name the models that share weights. A classifier can start from a fill-mask model."""
    if settings.model_entry.needs_encoder:
        return "encoder"
    return settings.model if settings.model in MODELS else "own"


def _earlier_ids(vocabulary: Vocabulary, earlier: Vocabulary) -> Array:
    """Return the id that each id's text had in the earlier vocabulary, or `ABSENT`."""
    encoder, first, pairs = Encoder(earlier), vocabulary.first_bigram, vocabulary.pairs()
    ids = np.full(vocabulary.size, ABSENT, np.int64)
    ids[:first] = encoder.ids_of(vocabulary.tokens)
    ids[ids == UNKNOWN] = ABSENT
    if not earlier.reserved:  # among word pieces, that id is an ordinary one
        ids[:first][vocabulary.tokens.to_numpy(False) == earlier.text_of(UNKNOWN)] = UNKNOWN
    shared = min(vocabulary.reserved, earlier.reserved)
    ids[: vocabulary.reserved] = ABSENT
    ids[:shared] = np.arange(shared)
    for _ in ("bigrams", "trigrams"):
        left, right = (ids[side] for side in np.divmod(pairs, 1 << 32))
        packed = np.where((left == ABSENT) | (right == ABSENT), ABSENT, pack_pairs(left, right))
        ids[first : len(vocabulary)] = encoder.ids_of_pairs(packed)
    if vocabulary.subwords == earlier.subwords:
        ids[len(vocabulary) :] = np.arange(len(earlier), earlier.size)
    elif (
        vocabulary.subwords and earlier.subwords and vocabulary.subwords[:2] == earlier.subwords[:2]
    ):
        # Hash the known words both ways. Where several share an id, the commonest here comes last.
        words = pa.concat_arrays([x.tokens[x.reserved :] for x in (vocabulary, earlier)])[::-1]
        own, old = (
            subword_ids(words, x.with_any_characters()).values for x in (vocabulary, earlier)
        )
        ids[own] = old
    return ids


def _copy_body(model: Model, stored: StoredModel, weights: Weights, ids: Array) -> None:
    """Copy embedding tables by id, and the rest by name. Statistics of ids stay the dataset's."""
    new, old = model.spec.vocabulary, stored.vocabulary
    by_id = {(new.size, old.size), (new.first_bigram, old.first_bigram)}
    by_id.add((new.size + model.vector_width, old.size + model.vector_width))
    if model.spec.settings.model_entry.needs_encoder:
        by_id = set()
    modules, buffers = model.named_modules(), dict(model.named_buffers())
    tables = {f"{n}.weight" for n, x in modules if isinstance(x, SparseEmbedding | nn.Embedding)}
    for name, tensor in model.state_dict().items():
        if name.startswith("head."):
            continue
        source = weights.get(name, torch.zeros(0))
        is_by_id = (*tensor.shape[:1], *source.shape[:1]) in by_id
        if is_by_id and name in tables and tensor.shape[1:] == source.shape[1:]:
            _copy_rows(tensor, source, ids[: len(tensor)])
        elif not (is_by_id and name in buffers and "." not in name):
            require(
                tensor.shape == source.shape,
                f"The weights in {stored.root} do not fit this model, at {name}. "
                "Use the same settings and encoder, or leave --init out.",
            )
            tensor.copy_(source)


def _copy_head(
    model: Model, earlier: ModelManifest, weights: Weights, dataset: Dataset
) -> list[str]:
    """Copy a linear head's rows by label. Any other head is copied whole, or not at all."""
    settings, manifest = model.spec.settings, dataset.manifest
    head = model.head.state_dict(prefix="head.")
    fresh = ["its output layer did not fit these labels or settings, so a new one was trained"]
    fits = all(x in weights and weights[x].shape[1:] == head[x].shape[1:] for x in head)
    needs_labels, task = settings.model_entry.needs_labels, model.spec.task
    if not fits or (earlier.settings.model_entry.needs_labels, earlier.task) != (
        needs_labels,
        task,
    ):
        return fresh
    if not needs_labels or task == "regression":
        model.load_state_dict({name: weights[name] for name in head}, strict=False)
        return []
    labels, places = (
        manifest.trained_labels,
        {label_key(x): n for n, x in enumerate(earlier.labels)},
    )
    rows = np.array([places.get(label_key(label), ABSENT) for label in labels])
    if earlier.labels_to_a_row != manifest.settings.labels:
        return fresh
    if labels == earlier.labels:
        model.load_state_dict({name: weights[name] for name in head}, strict=False)
    elif settings.loss != "hierarchical":
        for name, tensor in head.items():
            _copy_rows(tensor, weights[name], rows)
        if model.EMBEDS_NGRAMS:
            _give_free_directions(head["head.weight"], weights["head.weight"], rows == ABSENT)
    else:
        return fresh
    remarks = [f"it knew {np.count_nonzero(rows != ABSENT):,} of these {len(labels):,} labels"]
    if lost := [earlier.labels[at] for at in np.setdiff1d(np.arange(len(earlier.labels)), rows)]:
        remarks.append(f"its labels that have no rows here were dropped: {listed(lost)}")
    return remarks


def _give_free_directions(head: Tensor, earlier: Tensor, is_new: Array) -> None:
    """Make new labels' rows orthogonal to the earlier ones, where the width allows.

    The fastText model trains this layer little or not at all, so it could not part them later.
    """
    free = torch.linalg.svd(earlier, full_matrices=len(earlier) < earlier.shape[1]).Vh[
        len(earlier) :
    ]
    new = torch.from_numpy(np.flatnonzero(is_new))[: len(free)]
    head[new] = free[: len(new)] * earlier.norm(dim=1).mean()


def _copy_rows(target: Tensor, source: Tensor, rows: Array) -> None:
    """Set each row of `target` to the row of `source` that `rows` gives, unless it is `ABSENT`."""
    found = np.flatnonzero(rows != ABSENT)
    target[torch.from_numpy(found)] = source[torch.from_numpy(rows[found])].to(target.dtype)
