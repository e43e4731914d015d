"""The ranks of a training run: how they find each other, and the small messages between them."""

import json
import os
import re
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from gramshard.runtime.errors import GramshardError
from gramshard.runtime.threads import usable_cores
from gramshard.trainer.distributed.devices import choose_device

# A dead process is noticed at once, so this timeout is only for a machine that vanishes. It must
# be longer than it takes to write a checkpoint.
_TIMEOUT = timedelta(minutes=10)
_LOST_PEER = re.compile(
    r"Connection (closed|reset)|Broken pipe|Timed out waiting|remote process exited", re.IGNORECASE
)
_STDOUT = 1
_groups_joined = count()


class PeerLostError(GramshardError):
    """Raised on a rank that stops only because another rank failed."""


@dataclass(frozen=True)
class ProcessGroup:
    """This process's rank and device, and the collectives that work for any number of ranks."""

    rank: int
    size: int
    device: torch.device

    @property
    def is_main(self) -> bool:
        """True on rank 0. Only it uses the model's folder, so other machines need no access."""
        return self.rank == 0

    def sum_over_ranks(self, numbers: Sequence[float]) -> list[float]:
        totals = torch.tensor(numbers, dtype=torch.float64)
        if self.size > 1:
            dist.all_reduce(totals)
        return totals.tolist()

    def broadcast_bytes(self, own: bytes) -> bytes:
        """Return rank 0's bytes on every rank. torch's object collectives would use pickle."""
        if self.size == 1:
            return own
        (length,) = self.sum_over_ranks([len(own) if self.is_main else 0])
        data = torch.empty(int(length), dtype=torch.uint8)
        if self.is_main:
            data.numpy()[:] = memoryview(own)
        dist.broadcast(data, src=0)
        return data.numpy().tobytes()

    def run_on_main(self, work: Callable[[], Any]) -> Any:
        """Run `work` on rank 0. Every rank gets its JSON-safe result, or raises its error."""
        reply = {}
        if self.is_main:
            try:
                reply["result"] = work()
            except GramshardError as error:
                self._broadcast_json({"error": str(error)})
                raise
        reply = self._broadcast_json(reply)
        if "error" in reply:
            raise PeerLostError(f"Rank 0 stopped: {reply['error']}")
        return reply["result"]

    def _broadcast_json(self, message: dict[str, Any]) -> dict[str, Any]:
        return dict(json.loads(self.broadcast_bytes(json.dumps(message).encode())))


def launched_ranks() -> int | None:
    """Return the world size if a launcher such as torchrun started this process, or else None."""
    return int(os.environ["WORLD_SIZE"]) if {"RANK", "WORLD_SIZE"} <= os.environ.keys() else None


@contextmanager
def join_group(wanted_device: str, store_file: str | None = None) -> Iterator[ProcessGroup]:
    """Join the ranks that the environment describes, or form a group of one if there are none."""
    size = launched_ranks() or 1
    environment = dict(os.environ) if size > 1 else {}
    rank, local_rank = int(environment.get("RANK", 0)), int(environment.get("LOCAL_RANK", 0))
    local_ranks = int(environment.get("LOCAL_WORLD_SIZE", 1))
    device = torch.device("cpu")
    if choose_device(wanted_device, local_ranks) == "cuda":
        device = torch.device("cuda", local_rank)
        torch.cuda.set_device(device)
    group = ProcessGroup(rank, size, device)
    if size == 1:
        yield group
        return
    torch.set_num_threads(max(1, usable_cores() // local_ranks))
    store = dist.FileStore(store_file, size) if store_file else _launcher_store(rank, size)
    # A script may train many times, and a group must not find the previous group's addresses.
    with torch_process_group(group, dist.PrefixStore(f"group-{next(_groups_joined)}", store)):
        yield group


@contextmanager
def torch_process_group(group: ProcessGroup, store: dist.Store) -> Iterator[None]:
    """Set up torch's default group: gloo for tensors on the host, and NCCL for those on a GPU."""
    backend = "cpu:gloo,cuda:nccl" if group.device.type == "cuda" else "gloo"
    if group.device.type == "cuda":
        # When NCCL loses a peer, torch waits four times this long to exit: a minute by default.
        os.environ.setdefault("TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC", "500")
    with explaining_collectives(group.rank):
        with _stdout_dropped():  # in torch 2.9 gloo prints a banner, ahead of our JSON
            dist.init_process_group(
                backend, store=store, rank=group.rank, world_size=group.size, timeout=_TIMEOUT
            )
        try:
            yield
        except BaseException:
            if group.device.type == "cuda" and dist.group.WORLD:
                dist.group.WORLD.abort()  # or NCCL's unfinished work crashes the process's exit
            raise
    dist.destroy_process_group()


@contextmanager
def explaining_collectives(rank: int) -> Iterator[None]:
    """Explain gloo's and NCCL's errors. They are quoted whole, as NCCL names the cause last."""
    try:
        yield
    except RuntimeError as error:
        message = " ".join(str(error).partition("Exception raised from")[0].split())
        if _LOST_PEER.search(message):
            raise PeerLostError(
                f"Rank {rank} lost contact with another rank, which died or failed. Run the same "
                f"command again to continue. ({message})"
            ) from error
        if re.search("gloo|NCCL", message, re.IGNORECASE):
            raise GramshardError(f"Rank {rank} cannot reach the other ranks: {message}") from error
        raise


@contextmanager
def _stdout_dropped() -> Iterator[None]:
    sys.stdout.flush()
    saved = os.dup(_STDOUT)
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), _STDOUT)
    try:
        yield
    finally:
        os.dup2(saved, _STDOUT)
        os.close(saved)


@cache
def _launcher_store(rank: int, size: int) -> dist.Store:
    """Return the store at MASTER_ADDR and MASTER_PORT, through which launched ranks meet."""
    host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    uses_agent_store = os.getenv("TORCHELASTIC_USE_AGENT_STORE") == "True"
    if uses_agent_store or host not in ("localhost", "127.0.0.1"):
        store: dist.Store = next(dist.rendezvous("env://", rank, size, timeout=_TIMEOUT))[0]
        return store
    # torch's own store would listen on every interface, even for a job on one machine.
    listener = socket.create_server(("127.0.0.1", port)).detach() if rank == 0 else None
    return dist.TCPStore("127.0.0.1", port, size, rank == 0, _TIMEOUT, master_listen_fd=listener)
