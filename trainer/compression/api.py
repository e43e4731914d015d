"""`export`: a small copy of a model, for serving."""

import json
from dataclasses import dataclass, replace

import pyarrow as pa
import safetensors.numpy

from gramshard.inference.stored_model import StoredModel
from gramshard.runtime.errors import GramshardError, require, require_at_least
from gramshard.schemas.keywords import naming_keywords
from gramshard.schemas.model_manifest import ModelManifest, Quantized
from gramshard.schemas.tables import table_to_bytes
from gramshard.storage.files import checksum, read_stored, remove_unfinished, store
from gramshard.storage.output import Output, needs_writing
from gramshard.storage.paths import AnyPath, StrPath, as_path
from gramshard.trainer.compression.quantize import quantize_matrices, shrink_fasttext

MAX_VOCAB = 250_000
_CODEC = pa.Codec("zstd", compression_level=12)


@dataclass(frozen=True)
class ExportSummary:
    source_bytes: int
    bytes: int
    source_ids: int
    ids: int
    up_to_date: bool  # the output already held this copy, and nothing was done


@naming_keywords()
def export(
    model: StrPath, output: StrPath, *, max_vocab: int | None = None, overwrite: bool = False
) -> ExportSummary:
    """Quantize. Of a fastText model, keep the `max_vocab` ids that matter most, and their parts."""
    require_at_least("--max-vocab", max_vocab, 1)
    source, root = as_path(model), as_path(output)
    require(source.resolve() != root.resolve(), "Give -o another folder. The full model stays.")
    stored = StoredModel.load(source)
    full = stored.manifest
    if full.quantized:
        raise GramshardError(f"{source} is quantized already. Export the full model.")
    require(
        not max_vocab or full.settings.model == "fasttext", "--max-vocab is for a fastText model."
    )
    key = checksum(json.dumps([full.key, full.weights.checksum, max_vocab]).encode())
    target = Output.of(root, ModelManifest, key)
    if is_due := needs_writing(root, ModelManifest, key, overwrite):
        with target.locked():
            target.commit(_write(stored, target.data, key, max_vocab or MAX_VOCAB))
            remove_unfinished(target.data)
    small = StoredModel.load(root)
    sizes = [sum(file.bytes for file in x.manifest.files()) for x in (stored, small)]
    return ExportSummary(
        sizes[0], sizes[1], stored.vocabulary.size, small.vocabulary.size, not is_due
    )


def _write(stored: StoredModel, folder: AnyPath, key: str, max_vocab: int) -> ModelManifest:
    full, vocabulary, settings = stored.manifest, stored.vocabulary, stored.manifest.settings
    if settings.model == "fasttext":
        vocabulary, arrays = shrink_fasttext(stored, max_vocab)
        settings = replace(settings, dim=arrays["table.weight"].shape[1])
        weights = safetensors.numpy.save(arrays)
    else:
        weights = _quantize_module(stored)
    changes = {
        "format_version": 3,
        "key": key,
        "settings": settings,
        "quantized": Quantized(source_vocab=full.vocab.checksum),
        "tokenizer": store(folder, "tokenizer.json", read_stored(stored.root, full.tokenizer)),
        "vocab": store(folder, "vocab.arrow", table_to_bytes(vocabulary.table, _CODEC)),
        "weights": store(folder, "weights.safetensors.zst", _CODEC.compress(weights)),
        "metrics": [],
    }
    return full.model_copy(update=changes)


def _quantize_module(stored: StoredModel) -> bytes:
    """Tensors that are not float32 stay as they are. NumPy has no type for some, as bfloat16."""
    import safetensors.torch
    import torch

    tensors = stored.weights(safetensors.torch.load)
    floats = {name: x.numpy() for name, x in tensors.items() if x.dtype == torch.float32}
    quantized = {name: torch.from_numpy(x) for name, x in quantize_matrices(floats).items()}
    return safetensors.torch.save(tensors | quantized)
