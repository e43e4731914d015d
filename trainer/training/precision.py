"""`--precision`: when to use bf16, and autocast that avoids what cuDNN does badly under it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from gramshard.schemas.train_settings import TrainSettings

# cuDNN's attention is left out: it plans anew for each batch width, which is slower than the step.
_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def uses_bf16(settings: TrainSettings, device: torch.device) -> bool:
    """Return whether to train in bf16. `auto` does so on the GPUs that need not emulate it."""
    if settings.precision == "auto":
        return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return settings.precision == "bf16"


@contextmanager
def in_bf16(device: torch.device) -> Iterator[None]:
    with torch.autocast(device.type, torch.bfloat16), sdpa_kernel(_ATTENTION):
        yield


def keep_recurrent_layers_in_fp32(model: nn.Module) -> None:
    """Exempt RNNs from autocast, under which cuDNN always uses fp16 and small gradients vanish."""
    for layer in model.modules():
        if isinstance(layer, nn.RNNBase):
            layer.forward = partial(_in_fp32, layer.forward)


def _in_fp32(forward: Callable[..., Any], inputs: Any, hx: Any = None) -> Any:
    if hx is not None:
        hx = tuple(state.float() for state in hx) if isinstance(hx, tuple) else hx.float()
    with torch.autocast("cuda", enabled=False):
        return forward(inputs.float(), hx)
