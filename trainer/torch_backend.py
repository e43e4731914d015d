"""Serve any stored model through its torch module."""

import copy
from typing import Any

import numpy as np
import safetensors.torch
import torch

from gramshard.inference.linear_backend import LinearTerms
from gramshard.inference.stored_model import StoredModel
from gramshard.runtime.errors import GramshardError
from gramshard.runtime.per_process import per_process
from gramshard.runtime.ragged import Array, Ragged, group_by_length
from gramshard.text.encoders import fork_safety  # noqa: F401
from gramshard.trainer.distributed.devices import choose_device, explaining_gpu_memory
from gramshard.trainer.layers.heads import LinearHead
from gramshard.trainer.models import model_class
from gramshard.trainer.models.base import Model, Spec

_MEMORY_ADVICE = "Pass --device cpu."


class TorchBackend:
    """Computes a stored model's features and probabilities with torch, on a CPU or a GPU."""

    def __init__(
        self, stored: StoredModel, code: str | None, device: str, arrays: dict[str, Any] | None
    ) -> None:
        """Build the module. Pass its weights as `arrays` if they have already been read."""
        self._stored, self._code, self._device = stored, code, device
        manifest, vocabulary, rules = stored.manifest, stored.vocabulary, stored.rules
        name, labels = code or manifest.settings.model, manifest.outputs
        multi_label = stored.multi_label
        spec = Spec(
            manifest.settings,
            vocabulary,
            rules,
            labels,
            multi_label,
            manifest.config,
            manifest.task,
        )
        with torch.random.fork_rng([]):
            model = model_class(name)(spec)
        weights: dict[str, Any] = arrays or stored.weights(safetensors.torch.load)
        try:
            model.load_state_dict({k: torch.as_tensor(x) for k, x in weights.items()}, assign=True)
        except RuntimeError as error:
            detail = " ".join(str(error).split())[:300]
            message = f"The weights in {stored.root} do not fit {name}: {detail}"
            raise GramshardError(message) from error
        self._on_host, self.outputs = model.eval(), model.head.labels

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the weights and not the module, as a class from a user's file is unimportable."""
        weights = safetensors.torch.save(self._on_host.state_dict())
        return _unpickle, (self._stored, self._code, self._device, weights)

    @per_process
    def model(self) -> Model:
        """The model on its device.

        CUDA starts on first use. The host keeps a copy, because a forked child cannot inherit CUDA.
        """
        # A sum of embeddings is quicker than the copy to a GPU would be.
        is_light = self._device == "auto" and not self._on_host.PADS
        if is_light or choose_device(self._device) == "cpu":
            return self._on_host
        shared = {id(self._on_host.spec): self._on_host.spec}
        with explaining_gpu_memory(_MEMORY_ADVICE):
            return copy.deepcopy(self._on_host, shared).cuda()

    @torch.no_grad()
    @explaining_gpu_memory(_MEMORY_ADVICE)
    def features(self, tokens: Ragged, extras: Ragged, *dense: Array) -> Array:
        """Return each row's vector, which is the input of the head."""
        model = self.model
        groups = group_by_length(tokens.lengths) if model.PADS else [np.arange(len(tokens))]
        vectors = []
        for rows in groups:
            inputs = model.prepare(tokens.take(rows), extras.take(rows), *(x[rows] for x in dense))
            vectors.append(model.encode(*model.on_device(inputs))[: len(rows)])
        return torch.cat(vectors).cpu().numpy()[np.argsort(np.concatenate(groups))]

    encode = features

    @torch.no_grad()
    def probabilities(self, features: Array) -> Array:
        on_device = torch.from_numpy(features).to(self.model.device)
        return self.model.head.probabilities(on_device).cpu().numpy()

    def linear_terms(self, tokens: Ragged, extras: Ragged, *dense: Array) -> LinearTerms | None:
        """Return the terms of one row's logits, or None if the model is not linear."""
        model = self._on_host
        if not (model.IS_LINEAR and isinstance(model.head, LinearHead)):
            return None
        ids, weights, _ = model.prepare(tokens, extras, *dense)
        vectors = model.get_parameter("table.weight")[ids] * weights[:, None]
        terms = ids, vectors, model.head.weight, model.head.bias
        return LinearTerms(*(tensor.detach().numpy() for tensor in terms))

    @torch.no_grad()
    def word_vectors(self, tokens: Ragged, subwords: Ragged) -> Array:
        return self.model.embed_words(tokens, subwords).cpu().numpy()


def _unpickle(stored: StoredModel, code: str | None, device: str, weights: bytes) -> TorchBackend:
    return TorchBackend(stored, code, device, safetensors.torch.load(weights))
