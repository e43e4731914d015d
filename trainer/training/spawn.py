"""`--nproc`: ranks as child processes. They meet through a file and listen on loopback alone."""

import json
import os
import signal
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
from gramshard.trainer.distributed.process_group import (
    PeerLostError,
    join_group,
    loopback_environment,
)
from gramshard.trainer.training.job import TrainJob
from gramshard.trainer.training.loop import run_rank

_SECONDS_FOR_LAST_WORDS = 2.0


def spawn_ranks(job: TrainJob, count: int) -> TrainingSummary:
    with tempfile.TemporaryDirectory(prefix="gramshard-") as name, catch_stop_requests() as stop:
        folder = Path(name)
        (folder / "job.json").write_text(job.model_dump_json())
        ranks = [_start(folder, rank, count) for rank in range(count)]
        try:
            _wait(ranks, stop)
            return _outcome(folder, [rank.returncode for rank in ranks], stop.made)
        finally:
            for rank in ranks:
                rank.kill()
                rank.wait()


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


def _start(folder: Path, rank: int, count: int) -> Process:
    places = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
    environment = loopback_environment() | {name: str(x) for name, x in places.items()}
    return start_process(_run_child, folder, environment)  # `_wait` passes Ctrl-C on as SIGTERM


def _wait(ranks: list[Process], stop: StopRequest) -> None:
    """Until all have ended, or shortly after one has failed."""
    deadline, stopping = float("inf"), False
    while None in (codes := [rank.poll() for rank in ranks]) and time.monotonic() < deadline:
        if any(codes):
            deadline = min(deadline, time.monotonic() + _SECONDS_FOR_LAST_WORDS)
        if stop.made and not stopping:
            stopping = True
            for rank in ranks:
                rank.terminate()
        time.sleep(0.02)


def _outcome(folder: Path, codes: list[int | None], stopped: bool) -> TrainingSummary:
    paths = [folder / f"outcome-{rank}.json" for rank in range(len(codes))]
    said: dict[str, str] = {}
    for path in filter(Path.exists, reversed(paths)):
        said |= json.loads(path.read_bytes())
    if "summary" in said:
        return TrainingSummary.model_validate_json(said["summary"])
    if "cause" in said:
        raise GramshardError(said["cause"])
    if stopped or "interrupted" in said:
        raise Interrupted(said.get("interrupted", ""))
    for rank, (code, path) in enumerate(zip(codes, paths, strict=True)):
        if code and not path.exists():
            how = f"was killed by {signal.Signals(-code).name}" if code < 0 else "crashed"
            raise GramshardError(
                f"Rank {rank} {how}, so the others were stopped. Run the same command to continue."
            )
    raise GramshardError(said["consequence"])
