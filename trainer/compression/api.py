"""`export`, which writes a small copy of a model, or one that transformers loads."""

import json
from dataclasses import dataclass, replace
from typing import Literal, get_args

import pyarrow as pa
import safetensors.numpy

from gramshard.inference.fasttext.detection import refuse_fasttext_file
from gramshard.inference.stored_model import StoredModel
from gramshard.runtime.errors import GramshardError, require, require_at_least, require_choice
from gramshard.schemas.keywords import naming_keywords
from gramshard.schemas.model_manifest import ModelManifest, Quantized
from gramshard.schemas.tables import table_to_bytes
from gramshard.storage.files import checksum, copy_stored, remove_unfinished, store
from gramshard.storage.output import Output, needs_writing
from gramshard.storage.paths import AnyPath, StrPath, as_path
from gramshard.trainer.compression.quantize import quantize_matrices, shrink_fasttext

ExportFormat = Literal["gramshard", "huggingface"]
MAX_VOCAB = 250_000
_CODEC = pa.Codec("zstd", compression_level=12)
_MOST_BYTES_FOR_SLOW_CODEC = 2**24  # level 3 is 13 times as fast, for a file that is 7% larger


@dataclass(frozen=True)
class ExportSummary:
    """The result of `export`.

    Attributes:
        source_bytes: The size of the full model's files.
        bytes: The size of the copy's files.
        source_ids: The number of ids in the full model's vocabulary.
        ids: The number of ids that the copy keeps.
        up_to_date: True if the output already held this copy, so that nothing was done.
    """

    source_bytes: int
    bytes: int
    source_ids: int
    ids: int
    up_to_date: bool


@naming_keywords()
def export(
    model: StrPath,
    output: StrPath,
    *,
    format: ExportFormat = "gramshard",
    max_vocab: int | None = None,
    overwrite: bool = False,
) -> ExportSummary:
    """Write a quantized copy of a model to the folder `output`. It loads as the full model does.

    A fastText model is also pruned to its `max_vocab` most important ids (250,000 by default), plus
    the ids that those n-grams are made of. Other models do not take `max_vocab`.

    With `format="huggingface"`, a `bert` model is instead written at full precision, for
    `AutoModelForSequenceClassification` and `AutoTokenizer`, which give the same probabilities.

    Calling it again does nothing if the copy is up to date. Another model in `output` is replaced
    only with `overwrite=True`.

        summary = export("model", "small-model", max_vocab=100_000)
        print(summary.source_bytes, summary.bytes)
    """
    require_at_least("--max-vocab", max_vocab, 1)
    require_choice("--format", format, get_args(ExportFormat))
    source, root = as_path(model), as_path(output)
    refuse_fasttext_file(source, "`export`")
    is_separate = source.resolve() != root.resolve()
    require(is_separate, "Give -o another folder. The copy cannot replace the full model.")
    stored = StoredModel.load(source)
    full = stored.manifest
    if max_vocab:
        require(full.settings.model == "fasttext", "--max-vocab applies only to a fastText model.")
    key = checksum(json.dumps([full.key, full.weights.checksum, max_vocab]).encode())
    if format == "huggingface":
        return _export_for_transformers(stored, root, key, overwrite)
    if full.quantized:
        raise GramshardError(f"{source} is quantized already. Export the full model.")
    target = Output.of(root, ModelManifest, key)
    if is_due := needs_writing(root, ModelManifest, key, overwrite):
        with target.locked():
            target.commit(_write(stored, target.data, key, max_vocab or MAX_VOCAB))
            remove_unfinished(target.data)
    small = StoredModel.load(root)
    before, after = (sum(file.bytes for file in x.manifest.files()) for x in (stored, small))
    return ExportSummary(before, after, stored.vocabulary.size, small.vocabulary.size, not is_due)


def _export_for_transformers(
    stored: StoredModel, root: AnyPath, key: str, overwrite: bool
) -> ExportSummary:
    from gramshard.trainer.compression.hugging_face import FILES, export_encoder  # imports torch

    was_due, ids = export_encoder(stored.root, root, key, overwrite), stored.vocabulary.size
    before = sum(file.bytes for file in stored.manifest.files())
    after = sum((root / file).stat().st_size for file in FILES)
    return ExportSummary(before, after, ids, ids, not was_due)


def _write(stored: StoredModel, folder: AnyPath, key: str, max_vocab: int) -> ModelManifest:
    full, vocabulary, settings = stored.manifest, stored.vocabulary, stored.manifest.settings
    if settings.model == "fasttext":
        vocabulary, arrays = shrink_fasttext(stored, max_vocab)
        settings = replace(settings, dim=arrays["table.weight"].shape[1])
        weights = safetensors.numpy.save(arrays)
    else:
        weights = _quantize_module(stored)
    codec = _CODEC if len(weights) <= _MOST_BYTES_FOR_SLOW_CODEC else pa.Codec("zstd", 3)
    changes = {
        "format_version": max(full.format_version, 3),
        "key": key,
        "settings": settings,
        "quantized": Quantized(source_vocab=full.vocab.checksum),
        "tokenizer": copy_stored(stored.root, full.tokenizer, folder),
        "encoder": full.encoder and copy_stored(stored.root, full.encoder, folder),
        "vocab": store(folder, "vocab.arrow", table_to_bytes(vocabulary.table, _CODEC)),
        "weights": store(folder, "weights.safetensors.zst", codec.compress(weights)),
        "held_out": None,
        "left_out": full.left_out and copy_stored(stored.root, full.left_out, folder),
        "seen_rows": None,
        "metrics": [],
    }
    return full.model_copy(update=changes)


def _quantize_module(stored: StoredModel) -> bytes:
    """Quantize only the float32 tensors. NumPy has no type for some others, such as bfloat16."""
    import safetensors.torch
    import torch

    tensors = stored.weights(safetensors.torch.load)
    floats = {name: x.numpy() for name, x in tensors.items() if x.dtype == torch.float32}
    quantized = {name: torch.from_numpy(x) for name, x in quantize_matrices(floats).items()}
    return safetensors.torch.save(tensors | quantized)
