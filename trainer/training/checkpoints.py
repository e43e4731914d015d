"""Checkpoints: one safetensors file, replaced atomically, with the run's state in its header."""

import json
from typing import NamedTuple

import safetensors
import safetensors.torch
import torch
import xxhash

from gramshard.runtime.errors import DamagedFileError, GramshardError
from gramshard.storage.files import Struct, atomic_file
from gramshard.storage.paths import AnyPath

StateDict = dict[str, torch.Tensor]
VERSION = "1"


class ValidationScore(Struct):
    loss: float
    accuracy: float | None


class RunState(Struct):
    """What a run needs to resume, apart from its tensors. It is the same on every rank."""

    step: int = 0  # steps done, over all epochs
    epochs_done: int = 0  # epochs that were both trained and validated
    loss_sum: float = 0.0  # over the rows of this epoch so far
    last_loss: float = 0.0  # the mean of the last whole epoch
    best_epoch: int = 0  # counted from 1
    best: ValidationScore | None = None


class Checkpoint(NamedTuple):
    """A run's state, its current and best weights, and its optimizer's state."""

    state: RunState
    current: StateDict
    best: StateDict  # the weights of the best epoch so far
    optimizer: StateDict

    def save(self, path: AnyPath) -> None:
        tensors = {
            f"{kind}.{name}": tensor.cpu().contiguous()
            for kind, group in zip(self._fields[1:], self[1:], strict=True)
            for name, tensor in group.items()
        }
        state = self.state.model_dump_json()
        header = {"format_version": VERSION, "state": state, "checksum": _checksum(state, tensors)}
        with atomic_file(path, durable=True) as sink:
            sink.write(safetensors.torch.save(tensors, header))

    @classmethod
    def parse(cls, data: bytes, path: AnyPath | str) -> "Checkpoint":
        """Check and decode a checkpoint file's contents. `path` is only named in errors."""
        damaged = DamagedFileError(f"{path} is damaged. Delete it to train from the start.")
        try:
            tensors = safetensors.torch.load(data)
        except safetensors.SafetensorError as error:
            raise damaged from error
        # safetensors reads metadata only from a path, and only if that path is valid UTF-8.
        header_size = int.from_bytes(data[:8], "little")
        header = json.loads(data[8 : 8 + header_size]).get("__metadata__", {})
        if header.get("format_version", VERSION) != VERSION:
            raise GramshardError(f"{path} has another format version. Upgrade gramshard.")
        if header.get("checksum") != _checksum(header.get("state", ""), tensors):
            raise damaged
        groups: dict[str, StateDict] = {kind: {} for kind in cls._fields[1:]}
        for key, tensor in tensors.items():
            kind, _, name = key.partition(".")
            groups[kind][name] = tensor
        return cls(RunState.model_validate_json(header["state"]), **groups)


def _checksum(state: str, tensors: StateDict) -> str:
    digest = xxhash.xxh3_64(state.encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
