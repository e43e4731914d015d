"""A model of your own. Train it with `--model examples/convolution.py:Convolution`."""

import torch
from torch import Tensor, nn

from gramshard.trainer import Model, Spec


class Convolution(Model):
    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        dim = spec.settings.dim or 0
        self.embed = nn.Embedding(spec.vocabulary.first_bigram, dim, padding_idx=0)
        self.filters = nn.Conv1d(dim, 64, kernel_size=3, padding=1)
        self.head = spec.head(64)

    def encode(self, ids: Tensor, lengths: Tensor) -> Tensor:
        is_token = torch.arange(ids.shape[1], device=ids.device) < lengths[:, None]
        responses = self.filters(self.embed(ids).transpose(1, 2)).relu()  # [rows, 64, positions]
        return (responses * is_token[:, None]).amax(dim=2)
