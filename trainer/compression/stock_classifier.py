"""Express our pooling and linear head as the weights of transformers' own sequence classifier.

A stock head is a dense layer, an activation and a linear layer, on the first position. We set the
dense layer so that the activation has no effect. A mean takes one more transformer layer, whose
attention is uniform. Each construction is a candidate, which the caller checks on real inputs.
"""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

_SMALL = 2.0**-10  # tanh is linear to within float32 rounding, and float16 still holds the inverse
_TINY = 2.0**-20  # a LayerNorm is linear where the variance is far below its epsilon
_DWARFS_RESIDUAL, _DWARFS_LOGITS = 2.0**24, 2.0**40
_LINEARS_IN_A_LAYER = 6  # query, key, value, the attention's output, and two that feed forward


@torch.no_grad()
def candidates(
    transformers: Any, encoder: Any, weight: Tensor, is_mean: bool, **options: Any
) -> Iterator[tuple[Any, nn.Linear]]:
    """Yield classifiers whose logits may be a multiple of `weight` times the pooled states.

    Each comes with its last layer, whose bias is 0. `options` are set in the config.
    """
    config = copy.deepcopy(encoder.config)
    config.update(options)
    if hasattr(config, "classifier_pooling"):
        start = "bos" if config.model_type == "eurobert" else "cls"
        config.classifier_pooling, is_mean = "mean" if is_mean else start, False
    config.num_hidden_layers += is_mean
    stock = transformers.AutoModelForSequenceClassification.from_config(
        config, trust_remote_code=False
    ).eval()
    stock.base_model.load_state_dict(encoder.state_dict(), strict=False)
    trained = {f"{stock.base_model_prefix}.{name}" for name, _ in encoder.named_modules()}
    new = {n: x for n, x in stock.named_modules() if isinstance(x, nn.Linear) and n not in trained}
    for linear in new.values():
        for parameter in linear.parameters():
            parameter.zero_()
    layer = [x for name, x in new.items() if f".{config.num_hidden_layers - 1}." in name]
    *inner, last = (x for x in new.values() if x not in layer)
    if is_mean:
        if len(layer) < _LINEARS_IN_A_LAYER or 2 * len(weight) + 2 > weight.shape[1]:
            return
        weight = _average(layer[2], layer[-3], weight)
    if not inner:
        last.weight.copy_(weight)
        yield stock, last
        return
    for first, second in _factors(weight):
        if max(len(first), second.shape[1]) <= inner[0].out_features:
            _fill(inner[0].weight, first)
            _fill(last.weight, second)
            yield stock, last


def _factors(weight: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the matrices to put before and after an activation, to get a multiple of `weight`."""
    # ReLU and GELU have f(x) - f(-x) = x.
    mirrored, difference = torch.cat([weight, -weight]), _difference(len(weight))
    yield mirrored, difference
    yield _SMALL * torch.eye(weight.shape[1]), weight
    yield _TINY * mirrored, difference


def _average(value: nn.Linear, output: nn.Linear, weight: Tensor) -> Tensor:
    """Make a layer write the mean state's logits to each position. Return what reads them.

    Queries and keys of 0 attend evenly. Two huge constants fix the variance, and the mirrored
    logits fix the mean, so that the layer's LayerNorms only scale them.
    """
    _fill(value.weight, torch.cat([weight, -weight]))
    _fill(output.weight, _DWARFS_RESIDUAL * torch.eye(2 * len(weight)))
    output.bias[-2:] = torch.tensor([_DWARFS_LOGITS, -_DWARFS_LOGITS])
    return _fill(torch.empty_like(weight), _difference(len(weight)))


def _difference(size: int) -> Tensor:
    """Return the matrix that subtracts the second `size` numbers of a vector from the first."""
    return torch.cat([torch.eye(size), -torch.eye(size)], dim=1)


def _fill(target: Tensor, corner: Tensor) -> Tensor:
    """Set the matrix to `corner` at its top left, and to 0 elsewhere."""
    target.zero_()[: corner.shape[0], : corner.shape[1]] = corner
    return target
