"""Any stored model as its torch module, for serving."""

from typing import Any

import numpy as np
import safetensors.torch
import torch

from gramshard.schemas.errors import GramshardError
from gramshard.schemas.ragged import Array, Ragged
from gramshard.trainer.models import model_class
from gramshard.trainer.models.base import Spec
from gramshard.trainer.stored_model import StoredModel

_PADDED_TOKENS = 4_096  # in one call of a model that pads


class TorchNetwork:
    def __init__(
        self, stored: StoredModel, code: str | None, arrays: dict[str, Array] | None = None
    ) -> None:
        """`arrays` are the weights, if they have been read."""
        manifest = stored.manifest
        name = code or manifest.settings.model
        spec = Spec(
            settings=manifest.settings,
            vocabulary=stored.vocabulary,
            rules=stored.rules,
            labels=len(manifest.labels),
            several_labels=stored.several_labels,
            config=manifest.config,
        )
        with torch.random.fork_rng([]):
            model = model_class(name)(spec)
        weights: dict[str, Any] = arrays or stored.weights(safetensors.torch.load)
        try:
            model.load_state_dict({k: torch.as_tensor(x) for k, x in weights.items()}, assign=True)
        except RuntimeError as error:
            detail = " ".join(str(error).split())[:300]
            raise GramshardError(
                f"The weights in {stored.root} do not fit {name}: {detail}"
            ) from error
        # A sum of embeddings is quicker than the copy to a GPU would be.
        self.model = model.to("cuda" if model.PADS and torch.cuda.is_available() else "cpu").eval()
        self.outputs = model.head.labels

    @torch.no_grad()
    def features(self, tokens: Ragged, extras: Ragged) -> Array:
        model = self.model
        groups = like_lengths(tokens.lengths) if model.PADS else [np.arange(len(tokens))]
        vectors = []
        for rows in groups:
            inputs = model.prepare(tokens.take(rows), extras.take(rows))
            vectors.append(model.encode(*model.on_device(inputs))[: len(rows)])
        return torch.cat(vectors).cpu().numpy()[np.argsort(np.concatenate(groups))]

    encode = features

    @torch.no_grad()
    def probabilities(self, features: Array) -> Array:
        on_device = torch.from_numpy(features).to(self.model.device)
        return self.model.head.probabilities(on_device).cpu().numpy()

    @torch.no_grad()
    def word_vectors(self, tokens: Ragged, subwords: Ragged) -> Array:
        return self.model.embed_words(tokens, subwords).cpu().numpy()


def like_lengths(lengths: Array) -> list[Array]:
    """Groups of rows, at least one, that each pad to few tokens."""
    order, starts = np.argsort(-lengths, kind="stable"), [0]
    while starts[-1] < len(order):
        starts.append(starts[-1] + max(1, _PADDED_TOKENS // max(1, lengths[order[starts[-1]]])))
    return np.split(order, starts[1:-1])
