"""`--nproc`: run ranks as child processes, which meet through a file and listen on loopback."""

import json
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

from gramshard.runtime.errors import GramshardError
from gramshard.runtime.processes import Process, start_process
from gramshard.runtime.signals import Interrupted, StopRequest, catch_stop_requests
from gramshard.runtime.tuning import blocked_imports
from gramshard.schemas.model_manifest import TrainingSummary
from gramshard.schemas.registry import MODELS
from gramshard.storage.files import atomic_file
from gramshard.trainer.distributed.process_group import PeerLostError, join_group
from gramshard.trainer.training.job import TrainJob
from gramshard.trainer.training.loop import run_rank

_GRACE_SECONDS = 2.0  # after one rank fails, the others have this long to report


def spawn_ranks(job: TrainJob, count: int) -> TrainingSummary:
    """Train on `count` child processes, and return the summary or raise the root cause."""
    with tempfile.TemporaryDirectory(prefix="gramshard-") as name, catch_stop_requests() as stop:
        folder = Path(name)
        (folder / "job.json").write_text(job.model_dump_json())
        ranks = [start_process(_run_child, folder, _environment(n, count)) for n in range(count)]
        try:
            _wait(ranks, stop)
            return _outcome(folder, [rank.returncode for rank in ranks], stop.requested)
        finally:
            for rank in ranks:
                rank.kill()
                rank.wait()


def _environment(rank: int, count: int) -> dict[str, str]:
    variables = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
    return loopback_environment() | {name: str(value) for name, value in variables.items()}


def loopback_environment() -> dict[str, str]:
    """Return variables that keep gloo and NCCL on loopback, and off the host name's address."""
    interface = "lo0" if sys.platform == "darwin" else "lo"
    return {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": interface}


def _run_child(name: str) -> None:
    """Train as one rank, and leave the outcome in a file for the parent."""
    folder = Path(name)
    job = TrainJob.model_validate_json((folder / "job.json").read_bytes())
    unneeded = ("pandas", "scipy") if job.settings.model in MODELS else ()
    try:
        with blocked_imports(*unneeded), join_group(job.device, str(folder / "meeting")) as group:
            outcome = {"summary": run_rank(job, group).model_dump_json()}
    except Interrupted as error:
        outcome = {"interrupted": str(error)}
    except PeerLostError as error:
        outcome = {"consequence": str(error)}
    except (GramshardError, OSError) as error:
        outcome = {"cause": str(error)}
    with atomic_file(folder / f"outcome-{os.environ['RANK']}.json") as sink:
        sink.write(json.dumps(outcome).encode())
    os._exit(0 if "summary" in outcome else 1)  # a broken process group can hang a normal exit


def _wait(ranks: list[Process], stop: StopRequest) -> None:
    """Wait until all ranks have exited, or until shortly after one has failed.

    A request to stop, such as Ctrl-C, is passed on to the ranks as SIGTERM.
    """
    deadline, stopping = float("inf"), False
    while None in (codes := [rank.poll() for rank in ranks]) and time.monotonic() < deadline:
        if any(codes):
            deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
        if stop.requested and not stopping:
            stopping = True
            for rank in ranks:
                rank.terminate()
        time.sleep(0.02)


def _outcome(folder: Path, codes: list[int | None], stopped: bool) -> TrainingSummary:
    """Return the ranks' summary, or raise the most informative of their errors."""
    paths = [folder / f"outcome-{rank}.json" for rank in range(len(codes))]
    reported: dict[str, str] = {}
    for path in filter(Path.exists, reversed(paths)):
        reported |= json.loads(path.read_bytes())
    if "summary" in reported:
        return TrainingSummary.model_validate_json(reported["summary"])
    if "cause" in reported:
        raise GramshardError(reported["cause"])
    if stopped or "interrupted" in reported:
        raise Interrupted(reported.get("interrupted", ""))
    for rank, (code, path) in enumerate(zip(codes, paths, strict=True)):
        if code and not path.exists():
            how = f"was killed by {signal.Signals(-code).name}" if code < 0 else "crashed"
            raise GramshardError(
                f"Rank {rank} {how}, so the others were stopped. Run the same command to continue."
            )
    raise GramshardError(reported["consequence"])
