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
VERSION = 1


class ValidationScore(Struct):
    loss: float
    accuracy: float


class RunState(Struct):
    """All but the weights that a run needs to continue. It is the same on every rank."""

    step: int = 0  # steps done, over all epochs
    epochs_done: int = 0  # and validated
    loss_sum: float = 0.0  # over the rows of this epoch so far
    last_loss: float = 0.0  # the mean of the last whole epoch
    best_epoch: int = 0  # counted from 1
    best: ValidationScore | None = None


class Checkpoint(NamedTuple):
    state: RunState
    current: StateDict
    best: StateDict  # the weights of the best epoch so far
    optimizer: StateDict


def save_checkpoint(path: AnyPath, checkpoint: Checkpoint) -> None:
    tensors = {
        f"{kind}.{name}": tensor.cpu().contiguous()
        for kind, group in zip(Checkpoint._fields[1:], checkpoint[1:], strict=True)
        for name, tensor in group.items()
    }
    text = checkpoint.state.model_dump_json()
    header = {"format_version": str(VERSION), "state": text, "checksum": _checksum(text, tensors)}
    with atomic_file(path, durable=True) as sink:
        sink.write(safetensors.torch.save(tensors, header))


def parse_checkpoint(data: bytes, path: AnyPath | str) -> Checkpoint:
    damaged = DamagedFileError(f"{path} is damaged. Delete it to train from the start.")
    try:
        tensors = safetensors.torch.load(data)
        # The library gives metadata only for a path, and only for one that is UTF-8.
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")]).get(
            "__metadata__", {}
        )
    except safetensors.SafetensorError as error:
        raise damaged from error
    if header.get("format_version", str(VERSION)) != str(VERSION):
        raise GramshardError(f"{path} is of another format version. Upgrade gramshard.")
    if header.get("checksum") != _checksum(header.get("state", ""), tensors):
        raise damaged
    groups = (
        {name.removeprefix(kind): t for name, t in tensors.items() if name.startswith(kind)}
        for kind in (f"{field}." for field in Checkpoint._fields[1:])
    )
    return Checkpoint(RunState.model_validate_json(header["state"]), *groups)


def _checksum(state: str, tensors: StateDict) -> str:
    digest = xxhash.xxh3_64(state.encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
