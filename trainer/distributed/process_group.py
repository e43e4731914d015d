"""The ranks of one training run: how they meet, and the little that they tell each other."""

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

# A dead process is noticed at once. This is for a machine that vanishes, and it must outlast the
# writing of a checkpoint.
_TIMEOUT = timedelta(minutes=10)
_LOST_PEER = re.compile(
    r"Connection (closed|reset)|Broken pipe|Timed out waiting|remote process exited", re.IGNORECASE
)
_STDOUT = 1
_groups_joined = count()


class PeerLostError(GramshardError):
    """A consequence of another rank's failure, not a cause."""


@dataclass(frozen=True)
class ProcessGroup:
    rank: int
    size: int
    device: torch.device

    @property
    def leads(self) -> bool:
        """Only rank 0 touches the model's folder, so other machines need not see it."""
        return self.rank == 0

    def add_up(self, numbers: Sequence[float]) -> list[float]:
        totals = torch.tensor(numbers, dtype=torch.float64)
        if self.size > 1:
            dist.all_reduce(totals)
        return totals.tolist()

    def share_bytes(self, own: bytes) -> bytes:
        """Rank 0's, on every rank. torch's own object collectives use pickle."""
        if self.size == 1:
            return own
        (length,) = self.add_up([len(own) if self.leads else 0])
        data = torch.empty(int(length), dtype=torch.uint8)
        if self.leads:
            data.numpy()[:] = memoryview(own)
        dist.broadcast(data, src=0)
        return data.numpy().tobytes()

    def ask_leader(self, work: Callable[[], Any]) -> Any:
        """Run `work` on rank 0. Every rank gets its JSON-safe result, or raises its error."""
        reply = {}
        if self.leads:
            try:
                reply["result"] = work()
            except GramshardError as error:
                self._share({"error": str(error)})
                raise
        reply = self._share(reply)
        if "error" in reply:
            raise PeerLostError(f"Rank 0 stopped: {reply['error']}")
        return reply["result"]

    def _share(self, message: dict[str, Any]) -> dict[str, Any]:
        return dict(json.loads(self.share_bytes(json.dumps(message).encode())))


def launched_ranks() -> int | None:
    """The number of ranks, if torchrun or a launcher like it started this process as one."""
    return int(os.environ["WORLD_SIZE"]) if {"RANK", "WORLD_SIZE"} <= os.environ.keys() else None


@contextmanager
def join_group(wanted_device: str, meeting_file: str | None = None) -> Iterator[ProcessGroup]:
    """Join the ranks that the environment describes, or stand alone if it describes none."""
    size = launched_ranks() or 1
    rank, local_rank = (
        int(os.getenv(name, 0)) if size > 1 else 0 for name in ("RANK", "LOCAL_RANK")
    )
    local_ranks = int(os.getenv("LOCAL_WORLD_SIZE", 1)) if size > 1 else 1
    device = torch.device("cpu")
    if choose_device(wanted_device, local_ranks) == "cuda":
        device = torch.device("cuda", local_rank)
        torch.cuda.set_device(device)
    group = ProcessGroup(rank, size, device)
    if size == 1:
        yield group
        return
    torch.set_num_threads(max(1, usable_cores() // local_ranks))
    store = dist.FileStore(meeting_file, size) if meeting_file else _launcher_store(rank, size)
    # A script may train many times, and no group must find the addresses of the one before.
    with torch_process_group(group, dist.PrefixStore(f"group-{next(_groups_joined)}", store)):
        yield group


@contextmanager
def torch_process_group(group: ProcessGroup, store: dist.Store) -> Iterator[None]:
    """torch's default group: gloo for tensors on the host, and NCCL for those on a GPU."""
    backend = "cpu:gloo,cuda:nccl" if group.device.type == "cuda" else "gloo"
    if group.device.type == "cuda":
        # When NCCL loses a peer, torch waits four times this long, a minute, to end the process.
        os.environ.setdefault("TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC", "500")
    with explaining_collectives(group.rank):
        with _stdout_dropped():  # where gloo announces itself in torch 2.9, ahead of our JSON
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
    """NCCL names the cause in its last line, so the whole message is kept."""
    try:
        yield
    except RuntimeError as error:
        said = " ".join(str(error).partition("Exception raised from")[0].split())
        if _LOST_PEER.search(said):
            raise PeerLostError(
                f"Rank {rank} lost contact with another rank, which died or failed. Run the same "
                f"command again to continue. ({said})"
            ) from error
        if re.search("gloo|NCCL", said, re.IGNORECASE):
            raise GramshardError(f"Rank {rank} cannot reach the other ranks: {said}") from error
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


def loopback_environment() -> dict[str, str]:
    """Left alone, gloo and NCCL listen on the address that the host name resolves to."""
    interface = "lo0" if sys.platform == "darwin" else "lo"
    return {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": interface}


@cache
def _launcher_store(rank: int, size: int) -> dist.Store:
    host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    is_agents = os.getenv("TORCHELASTIC_USE_AGENT_STORE") == "True"
    if is_agents or host not in ("localhost", "127.0.0.1"):
        store: dist.Store = next(dist.rendezvous("env://", rank, size, timeout=_TIMEOUT))[0]
        return store
    # torch's own store would listen on every interface, even for a job on one machine.
    listener = socket.create_server(("127.0.0.1", port)).detach() if rank == 0 else None
    return dist.TCPStore("127.0.0.1", port, size, rank == 0, _TIMEOUT, master_listen_fd=listener)
