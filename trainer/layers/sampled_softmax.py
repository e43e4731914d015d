"""The default output layer for very many labels."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gramshard.runtime.hashing import random_ints
from gramshard.runtime.ragged import Array
from gramshard.trainer.layers.heads import Softmax

_NEGATIVES = 512  # tuned on held-out rows


class SampledSoftmax(Softmax):
    """A softmax whose training loss sets each row's label against a sample of the other labels.

    All the rows of a step share the sample. Outside training, this is the plain softmax.
    """

    negatives: Tensor  # the labels drawn for this step, some of them more than once
    log_draws: Tensor  # the logarithm of how often each label is drawn in a step, on average

    def __init__(self, width: int, labels: int) -> None:
        super().__init__(width, labels)
        self.register_buffer("negatives", torch.arange(0), persistent=False)
        self.register_buffer("log_draws", torch.zeros(labels), persistent=False)

    def learn_prior(self, label_rows: Array, rows: int) -> None:
        """Draw the commoner labels more often, since they compete for more rows."""
        super().learn_prior(label_rows, rows)
        draws = np.sqrt(label_rows + 1)
        draws *= _NEGATIVES / draws.sum()
        self._bounds = draws.cumsum()[:-1]
        self.log_draws.copy_(torch.from_numpy(np.log(draws)))

    def start_step(self, seed: int, step: int) -> None:
        """Draw the step's negatives by systematic sampling, which spreads them over the labels."""
        start = random_ints(1, seed, step, "negatives") / 2**40
        drawn = np.searchsorted(self._bounds, start + np.arange(_NEGATIVES))
        self.negatives = torch.from_numpy(drawn).to(self.bias.device)

    def loss(self, features: Tensor, *targets: Tensor) -> Tensor:
        if not self.training:
            return super().loss(features, *targets)
        (labels, weights, *shares), drawn = targets, self.negatives
        own = (features * self.weight[labels]).sum(dim=1) + self.bias[labels]
        if shares:
            own = own - self.margins[labels] * shares[0]
        # With this correction, the sample's odds sum to those of all other labels, on average.
        bias = self.bias[drawn] - self.log_draws[drawn]
        others = functional.linear(features, self.weight[drawn], bias)
        others = others.masked_fill(labels[:, None] == drawn, -math.inf)
        logits = torch.cat([own[:, None], others], dim=1)
        return self.loss_of(logits, torch.zeros_like(labels), weights)
