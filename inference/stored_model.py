"""A model's files, read and checked."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa
import safetensors

from gramshard.runtime.errors import DamagedFileError
from gramshard.schemas.model_manifest import ModelManifest
from gramshard.schemas.tokenizer_rules import TokenizerRules
from gramshard.schemas.vocabulary import Vocabulary
from gramshard.storage.files import read_stored
from gramshard.storage.paths import AnyPath
from gramshard.text.sentence_vectors import SentenceVectors

STEP_SUFFIX = ".step"  # names the tensor that holds a quantized tensor's scale


@dataclass(frozen=True)
class StoredModel:
    """A model's manifest, vocabulary and tokenizer rules. Its weights are read on request."""

    root: AnyPath
    manifest: ModelManifest
    vocabulary: Vocabulary
    rules: TokenizerRules
    sentence_vectors: SentenceVectors | None

    @classmethod
    def load(cls, root: AnyPath) -> Self:
        manifest = ModelManifest.load(root)
        vocabulary = Vocabulary.from_bytes(read_stored(root, manifest.vocab))
        rules = TokenizerRules.model_validate_json(read_stored(root, manifest.tokenizer))
        file = manifest.encoder
        vectors = SentenceVectors(read_stored(root, file), manifest.text.clean) if file else None
        return cls(root, manifest, vocabulary, rules, vectors)

    @property
    def multi_label(self) -> bool:
        return self.manifest.labels_to_a_row == "several"

    def weights(self, parse: Callable[[bytes], dict[str, Any]]) -> dict[str, Any]:
        """Return the dequantized tensors by name. `parse` is safetensors' NumPy or torch `load`."""
        data = read_stored(self.root, self.manifest.weights)
        try:
            if not self.manifest.quantized:
                return parse(data)
            tensors = parse(pa.CompressedInputStream(pa.BufferReader(data), "zstd").read())
        except (safetensors.SafetensorError, OSError) as error:
            raise DamagedFileError(f"The weights in {self.root} are damaged: {error}") from error
        for name in [name for name in tensors if name + STEP_SUFFIX in tensors]:
            tensors[name] = tensors[name] * tensors.pop(name + STEP_SUFFIX)
        return tensors
