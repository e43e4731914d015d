"""Enforce a GPU's placement rules on the CPU, by tagging each storage as the host's or the GPU's.

It does not model streams, NCCL, cuDNN or autocast, which `make gpu-check` tests.
"""

from contextlib import contextmanager
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gramshard.trainer.distributed import devices
from gramshard.trainer.layers.sparse_embedding import _SumEmbeddings
from gramshard.trainer.training import prefetch

GPU, HOST, EITHER = torch.device("cuda", 0), torch.device("cpu"), None
_MAY_MIX = ("copy_", "index", "index_put_", "_index_put_impl_")  # a GPU takes the host's indices
_WAITS = ("_local_scalar_dense", "nonzero", "_coalesce", "equal")


def _storage(tensor):
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


class Placement:
    """Records where each storage is, and which operations mixed devices or made the host wait."""

    def __init__(self):
        self._tags, self.mix_ups, self.waits = WeakKeyDictionary(), [], []

    def of(self, tensor):
        return self._tags.get(_storage(tensor), HOST)

    def put(self, result, place):
        for tensor in (x for x in tree_leaves(result) if isinstance(x, Tensor)):
            self._tags[_storage(tensor)] = place
        return result


class _Moves(TorchFunctionMode):
    """Intercepts the Python calls that name a device, or that move a tensor to one."""

    def __init__(self, placement):
        super().__init__()
        self._placement = placement

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords, placement = dict(keywords or {}), self._placement
        if function == Tensor.device.__get__:
            return placement.of(arguments[0]) or HOST
        if function is Tensor.numpy and placement.of(arguments[0]) == GPU:
            placement.mix_ups.append("numpy")
        if function in (Tensor.to, Tensor.cpu, Tensor.cuda):
            return self._move(function, *arguments, **keywords)
        named = keywords.get("device") and torch.device(keywords["device"]).type
        result = function(*arguments, **keywords | ({"device": HOST} if named == "cuda" else {}))
        is_factory = not any(isinstance(x, Tensor) for x in tree_leaves((arguments, keywords)))
        return (
            placement.put(result, GPU if named == "cuda" else HOST)
            if named or is_factory
            else result
        )

    def _move(self, function, tensor, *arguments, **keywords):
        place, dtype = GPU if function is Tensor.cuda else HOST, None
        if function is Tensor.to:
            keywords.pop("copy", None)
            place, dtype, *_ = torch._C._nn._parse_to(*arguments, **keywords)
            place = (
                self._placement.of(arguments[0]) if torch.is_tensor([*arguments, 0][0]) else place
            )
        if place is None:
            return tensor.to(dtype)
        return self._placement.put(
            tensor.to(dtype=dtype, copy=True), GPU if place.type == "cuda" else HOST
        )


class _Operations(TorchDispatchMode):
    """Checks the devices of each operation's arguments, and tags its result."""

    def __init__(self, placement):
        super().__init__()
        self._placement = placement

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        placement, name = self._placement, operation.overloadpacket.__name__
        tensors = [x for x in tree_leaves((arguments, keywords)) if isinstance(x, Tensor)]
        places = {placement.of(x) for x in tensors if x.ndim or placement.of(x) == GPU}
        is_allowed = name in _MAY_MIX and (name == "copy_" or placement.of(tensors[0]) == GPU)
        if {GPU, HOST} <= places and not is_allowed:
            placement.mix_ups.append(name)
        if GPU in places and name in _WAITS:
            placement.waits.append(name)
        with torch._C.DisableTorchFunction():
            result = operation(*arguments, **keywords or {})
        place = GPU if GPU in places else HOST if HOST in places else EITHER
        return result if operation._schema.is_mutable else placement.put(result, place)


@contextmanager
def pretend_gpu(monkeypatch):
    """Make "cuda" usable without a GPU inside the block, and yield the `Placement`."""
    placement, backward = Placement(), _SumEmbeddings.backward

    def watched_backward(*arguments):  # autograd turns the function mode off
        with _Moves(placement):
            return backward(*arguments)

    def copy_to_gpu(steps, device):
        return (step.mapped(lambda tensor: tensor.to(device)) for step in steps)

    monkeypatch.setattr(_SumEmbeddings, "backward", staticmethod(watched_backward))
    monkeypatch.setattr(devices, "usable_gpus", lambda: 1)
    monkeypatch.setattr(prefetch, "_copy_to_gpu", copy_to_gpu)
    monkeypatch.setattr(Tensor, "pin_memory", lambda tensor: tensor)
    for name in ("set_device", "manual_seed", "get_rng_state", "set_rng_state"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: None)
    with _Moves(placement), _Operations(placement):
        yield placement
